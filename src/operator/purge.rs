//! Erasing a scope: its records, its keychain entries, and what muaz made for it on this machine.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::deployment::{SCRATCH, SERVICE_LOG, SERVICE_RECORD, Scope, TOKEN_FILE};
use crate::error::{Error, Result};
use crate::identity::record::Record;
use crate::services::Services;
use crate::store::{Census, Site, local_files};

#[derive(Serialize)]
pub struct Receipt {
    pub scope: Scope,
    #[serde(flatten)]
    pub census: Census,
    /// The token, caches and workspace on this machine.
    pub local_paths: Vec<PathBuf>,
}

/// What a purge would erase. A scope with nothing is an error, so that a mistyped name is not taken for an erasure.
pub async fn survey(services: &Services, site: &Site) -> Result<Receipt> {
    let (scope, local_paths) = (services.deployment.scope.clone(), local_paths(services).await?);
    match site.census(&scope).await? {
        None if local_paths.is_empty() => {
            Err(Error::not_found(format_args!("the scope `{scope}` has nothing stored in {}", site.describe()))
                .hint("names are case-sensitive; `muaz scopes list` shows them"))
        }
        census => Ok(Receipt { scope, census: census.unwrap_or_default(), local_paths }),
    }
}

pub async fn purge(services: &Services, site: &Site) -> Result<Receipt> {
    let (deployment, mut removed) = (&services.deployment, Vec::new());
    let elsewhere = async {
        services.vault.clear_keychain().await?;
        removed = local_paths(services).await?;
        for path in &removed {
            open_up(path);
            local_files::remove(path)?;
        }
        Ok(())
    };
    let census = site.purge(&deployment.scope, elsewhere).await?;
    // It stays if it holds anything that muaz did not make.
    if let Some(dir) = deployment.state_dir().filter(|_| !deployment.scope.is_local()) {
        let _ = std::fs::remove_dir(dir);
    }
    Ok(Receipt { scope: deployment.scope.clone(), census, local_paths: removed })
}

async fn local_paths(services: &Services) -> Result<Vec<PathBuf>> {
    let deployment = &services.deployment;
    let elsewhere = Record::read(&services.store).await?.workspaces.filter(|dir| *dir != deployment.workspaces());
    let elsewhere =
        elsewhere.into_iter().flat_map(|dir| [dir.join(SCRATCH), dir]).map(|dir| dir.join(deployment.scope.folder()));
    let own = deployment
        .state_dir()
        .into_iter()
        .flat_map(|dir| [TOKEN_FILE, SERVICE_RECORD, SERVICE_LOG, "cache"].map(|name| dir.join(name)));
    // Only the runtimes that no other scope can be sharing.
    let runtimes = (deployment.runtime_dir.is_none() && !deployment.scope.is_local()).then(|| deployment.runtimes());
    let made = own.chain(runtimes).chain([deployment.own_workspace(), deployment.scratch_dir()]).chain(elsewhere);
    Ok(made.filter(|path| path.exists()).collect())
}

/// Makes a tree's directories writable, as package managers leave some that are not.
fn open_up(root: &Path) {
    let mut pending = vec![root.to_owned()];
    while let Some(dir) = pending.pop() {
        if dir.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            let _ = std::fs::set_permissions(&dir, Permissions::from_mode(0o700));
            pending.extend(local_files::entries(&dir).unwrap_or_default());
        }
    }
}
