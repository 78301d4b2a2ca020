//! `muaz agents`

use super::output::Format;
use super::{ACTOR, authored, prompt};
use crate::error::Result;
use crate::manage::{self, Replacing};
use crate::plugins::{self, Kind, check_name};
use crate::services::Services;
use crate::settings::yaml;

const TOOLS_HELP: &str = "\
# tools:
#   built_in:                # off, ask or auto; the rest follow config.yaml
#     shell: {level: ask, allow_when: [\"git status*\"]}
#     write_file: off
# skills:
#   allow: [verify-and-debug]
";

/// List, show and write agents
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "\
Examples:
  muaz agents create triage --prompt 'You sort new bug reports.'
  muaz agents edit starter      save your own version of a built-in agent
  muaz --agent triage")]
pub enum Command {
    /// List the agents
    List(Format),
    /// Print an agent's file
    Show {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Write a new agent; on a terminal, it asks for what is left out
    Create {
        name: Option<String>,
        /// What it is for, in a line
        #[arg(long)]
        description: Option<String>,
        /// Its system prompt
        #[arg(long)]
        prompt: Option<String>,
    },
    /// Open an agent in $EDITOR, and save it once it loads
    Edit { name: String },
    /// Remove one of your own agents
    Remove { name: String },
}

pub async fn run(services: &Services, command: Command) -> Result<()> {
    match command {
        Command::List(format) => authored::list(format, "AGENT", &plugins::agents::list(services).await?),
        Command::Show { name, format } => {
            authored::show(format, manage::authored::show(services, Kind::Agent, &name).await?)
        }
        Command::Create { name, description, prompt } => create(services, name, description, prompt).await?,
        Command::Edit { name } => authored::edit(services, Kind::Agent, &name).await?,
        Command::Remove { name } => authored::remove(services, Kind::Agent, &name).await?,
    }
    Ok(())
}

async fn create(
    services: &Services,
    name: Option<String>,
    description: Option<String>,
    system: Option<String>,
) -> Result<()> {
    let asks = prompt::has_terminal() && (name.is_none() || system.is_none());
    if name.is_none() && !asks {
        super::misuse("give the new agent's NAME");
    }
    let fill = |given, question| prompt::fill(given, asks, question);
    let name = fill(name, "Name")?;
    check_name("agent", &name)?;
    let file = serde_json::json!({"name": name, "description": fill(description, "Description")?, "prompt": fill(system, "Prompt")?});
    manage::authored::save(services, ACTOR, Kind::Agent, &name, yaml::render(&file)? + TOOLS_HELP, &Replacing::Nothing)
        .await?;
    note!("Created `{name}`. Change it with `muaz agents edit {name}`, and use it with `muaz --agent {name}`.");
    Ok(())
}
