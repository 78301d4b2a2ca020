//! Putting secrets under the current key.

use serde::Serialize;

use crate::deployment::Scope;
use crate::error::{Code, Error, Result};
use crate::secrets::{Rotation, Vault};
use crate::services::Services;
use crate::store::Site;

#[derive(Serialize)]
pub struct Report {
    pub scope: Scope,
    #[serde(flatten)]
    pub rotation: Rotation,
    /// One scope's trouble does not stop the others.
    pub error: Option<String>,
}

pub async fn rotate(services: &Services, site: &Site, all_scopes: bool, check_only: bool) -> Result<Vec<Report>> {
    let deployment = &services.deployment;
    if services.vault.keyring().fingerprint().is_none() {
        return Err(Code::SecretsUnavailable
            .error("there is no key to rotate to")
            .hint("set MUAZ_MASTER_KEY or MUAZ_KMS_KEY_ID"));
    }
    if all_scopes && deployment.keys.scope.is_some() {
        return Err(Error::invalid("MUAZ_SCOPE_KEY belongs to one scope").hint("--all-scopes needs MUAZ_MASTER_KEY"));
    }
    let scopes = match all_scopes {
        true => site.scopes().await?.into_iter().filter(|found| !found.purging).map(|found| found.scope).collect(),
        false => vec![deployment.scope.clone()],
    };
    let mut reports = Vec::new();
    for scope in scopes {
        let outcome =
            Vault::new(deployment, &services.egress, site, &scope, &site.open(&scope)?).rotate(check_only).await;
        reports.push(Report {
            scope,
            error: outcome.as_ref().err().map(Error::to_string),
            rotation: outcome.unwrap_or_default(),
        });
    }
    Ok(reports)
}
