//! `muaz runtime`

use super::output::Format;
use crate::connectors::Runtime;
use crate::deployment::Deployment;
use crate::downloads;
use crate::error::Result;
use crate::services::Services;
use crate::text;

/// Fetch the programs that connectors need, ahead of time
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  muaz runtime install\n  MUAZ_RUNTIME_DIR=/opt/muaz-runtimes muaz runtime install node"
)]
pub enum Command {
    /// Fetch one; without a name, node and uv
    Install { runtime: Option<Runtime> },
    /// Show each one's pinned version, and whether it is installed
    List(Format),
}

pub async fn run(deployment: Deployment, command: Command) -> Result<()> {
    match command {
        Command::Install { runtime } => {
            let (services, _) = Services::connect(deployment).await?;
            for runtime in runtime.map_or(Runtime::ALL.into(), |runtime| vec![runtime]) {
                runtime.install(&services, &downloads::reporter(&runtime.folder())).await?;
                say!("{}", services.deployment.runtimes().join(runtime.folder()).display());
            }
        }
        Command::List(format) => {
            let describe = |runtime: Runtime| serde_json::json!({"name": runtime, "version": runtime.version(), "installed": runtime.installed(&deployment)});
            format.list(&Runtime::ALL.map(describe), "", ["RUNTIME", "PINNED", "INSTALLED"], |row| {
                ["name", "version", "installed"]
                    .map(|field| row[field].as_str().map_or_else(|| "no".into(), text::spelling))
            });
        }
    }
    Ok(())
}
