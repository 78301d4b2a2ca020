//! `muaz runtime`

use super::output::Format;
use crate::connectors::Runtime;
use crate::deployment::Deployment;
use crate::downloads;
use crate::error::Result;
use crate::ranking::Model;
use crate::services::Services;
use crate::text;

/// Fetch the programs that connectors need, or the model of the semantic ranker
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(
    after_help = "Examples:\n  muaz runtime install\n  MUAZ_RUNTIME_DIR=/opt/muaz-runtimes muaz runtime install node"
)]
pub enum Command {
    /// Fetch one; without a name, node and uv
    Install { runtime: Option<Name> },
    /// Show each one's pinned version, and whether it is installed
    List(Format),
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Name {
    Node,
    Uv,
    Embeddings,
}

pub async fn run(deployment: Deployment, command: Command) -> Result<()> {
    match command {
        Command::Install { runtime } => {
            let (services, _) = Services::connect(deployment).await?;
            let runtimes = match runtime {
                None => &Runtime::ALL[..],
                Some(Name::Node) => &[Runtime::Node],
                Some(Name::Uv) => &[Runtime::Uv],
                Some(Name::Embeddings) => {
                    Model::install(&services).await?;
                    say!("{}", services.deployment.runtimes().join(Model::folder()).display());
                    &[]
                }
            };
            for runtime in runtimes {
                runtime.install(&services, &downloads::reporter(&runtime.folder())).await?;
                say!("{}", services.deployment.runtimes().join(runtime.folder()).display());
            }
        }
        Command::List(format) => {
            let describe = |runtime: Runtime| serde_json::json!({"name": runtime, "version": runtime.version(), "installed": runtime.installed(&deployment)});
            let model = serde_json::json!({"name": "embeddings", "version": Model::VERSION, "installed": Model::installed(&deployment)});
            format.list(
                &[&Runtime::ALL.map(describe)[..], &[model]].concat(),
                "",
                ["RUNTIME", "PINNED", "INSTALLED"],
                |row| {
                    ["name", "version", "installed"]
                        .map(|field| row[field].as_str().map_or_else(|| "no".into(), text::spelling))
                },
            );
        }
    }
    Ok(())
}
