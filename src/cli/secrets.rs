//! `muaz secret`

use std::sync::Arc;

use super::output::{self, Format};
use super::{ACTOR, prompt};
use crate::error::{Code, Result};
use crate::manage::secrets;
use crate::operator::rotate::rotate;
use crate::redact::Secret;
use crate::secrets::{Place, check_name};
use crate::services::Services;
use crate::store::Site;

/// Store the values that files refer to as ${NAME}
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "\
Examples:
  muaz secret set BRAVE_KEY
  pass show brave | muaz secret set BRAVE_KEY
  muaz secret rotate --all-scopes --check")]
pub enum Command {
    /// Store a secret, read from a hidden prompt or standard input
    Set {
        name: String,
        /// Taken only to be refused without being echoed.
        #[arg(hide = true, allow_hyphen_values = true)]
        value: Vec<String>,
    },
    /// List the names
    List(Format),
    /// Remove a secret
    Remove { name: String },
    /// Put secrets under the current key; it can be stopped and run again
    Rotate {
        /// Every scope in the store, not just this one
        #[arg(long)]
        all_scopes: bool,
        /// Change nothing, and fail if any secret is under another key
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run((services, site): (Arc<Services>, Site), command: Command) -> Result<()> {
    match command {
        Command::Set { value, .. } if !value.is_empty() => {
            super::misuse("a secret's value is never an argument: give it at the prompt, or on standard input")
        }
        Command::Set { name, .. } => {
            check_name(&name)?;
            let place = match secrets::set(&services, ACTOR, &name, &Secret::new(prompt::secret(&name)?)).await? {
                Place::Keychain => "the OS keychain",
                Place::Encrypted => "the store, encrypted",
                Place::Plain => "the store, not encrypted, as there is no keychain and no MUAZ_MASTER_KEY",
            };
            note!("Stored ${{{name}}} in {place}.");
        }
        Command::List(format) => {
            format.show(services.vault.names().await?, |names| names.iter().for_each(|name| say!("{name}")))
        }
        Command::Remove { name } => {
            secrets::remove(&services, ACTOR, &name).await.map(|()| note!("Removed {name}."))?
        }
        Command::Rotate { all_scopes, check, format } => {
            let spinner = output::spinner("Going through the secrets");
            let reports = rotate(&services, &site, all_scopes, check).await?;
            drop(spinner);
            let header = ["SCOPE", "CURRENT", if check { "TO ROTATE" } else { "ROTATED" }, "ERROR"];
            format.list(&reports, "The store has no scopes.", header, |report| {
                let counts = &report.rotation;
                [
                    report.scope.to_string(),
                    counts.current.to_string(),
                    counts.stale.to_string(),
                    report.error.clone().unwrap_or_default(),
                ]
            });
            if reports.iter().any(|report| report.error.is_some() || (check && report.rotation.stale > 0)) {
                return Err(Code::WrongKey
                    .error("some secrets are not under the current key")
                    .hint("keep the old key until `muaz secret rotate --check` passes"));
            }
        }
    }
    Ok(())
}
