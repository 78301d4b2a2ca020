//! Management actions. Each is one function, which the CLI, the API and the UI all call, and each
//! change is audited.

pub mod agents;
pub mod authored;
pub mod config;
pub mod connectors;
pub mod gateway_tools;
pub mod hub_tokens;
pub mod installs;
pub mod models;
pub mod notebooks;
pub mod plugins;
mod replacing;
pub mod secrets;
pub mod skills;

pub use self::replacing::{Replacing, version};
use crate::error::Result;
use crate::services::Services;
use crate::settings::keys::Tree;
use crate::settings::yaml;

/// Changes a settings file, keeping its comments, and losing nothing that another process saves
/// meanwhile. A file that does not parse is left as it is.
async fn edit_yaml(services: &Services, file: &str, edit: impl Fn(&mut Tree) -> Result<()> + Sync) -> Result<()> {
    let change = |old: Option<&[u8]>| {
        let mut tree = yaml::parse_mapping(file, old.unwrap_or_default())?;
        edit(&mut tree)?;
        let new = yaml::rewrite(file, old.unwrap_or_default(), &tree)?;
        Ok((old.is_some() || !new.is_empty()).then_some(new))
    };
    services.store.documents.update(file, change).await
}
