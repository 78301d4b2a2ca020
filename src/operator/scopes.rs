//! The scopes in a store, as an operator knows them.

use serde::Serialize;

use crate::error::Result;
use crate::identity::record::Record;
use crate::store::{ScopeSummary, Site};

#[derive(Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub summary: ScopeSummary,
    /// Of the person who last reached it through a hub.
    pub email: Option<String>,
    /// What a hub's `--upstream` has in place of `{scope}`.
    pub dns_name: String,
}

pub async fn list(site: &Site) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for summary in site.scopes().await? {
        let email = Record::read(&site.open(&summary.scope)?).await?.email;
        listed.push(Listed { dns_name: summary.scope.dns_name(), email, summary });
    }
    Ok(listed)
}
