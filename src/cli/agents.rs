//! `muaz agents`

use std::io::Write;

use super::output::{self, Format};
use super::{ACTOR, prompt};
use crate::error::{IoContext, Result};
use crate::manage::agents;
use crate::plugins::{self, check_name};
use crate::services::Services;
use crate::settings::yaml;
use crate::{process, text};

const TOOLS_HELP: &str = "\
# tools:
#   built_in:                # off, ask or auto; the rest follow config.yaml
#     shell: {level: ask, allow_when: [\"git status*\"]}
#     write_file: off
";

/// List, show and write agents
#[derive(clap::Subcommand)]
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
        Command::List(format) => {
            format.list(&plugins::agents::list(services).await?, "", ["AGENT", "PLUGIN", "DESCRIPTION"], |agent| {
                let about = agent
                    .error
                    .as_ref()
                    .map_or_else(|| text::one_line(&agent.description, 80), |error| format!("broken: {error}"));
                [agent.name.clone(), agent.plugin.clone(), about]
            });
        }
        Command::Show { name, format } => format.show(agents::show(services, &name).await?, |agent| {
            say!("{}", agent.yaml.trim_end());
            agent.error.iter().chain(&agent.warnings).for_each(|problem| note!("warning: {problem}"));
        }),
        Command::Create { name, description, prompt } => create(services, name, description, prompt).await?,
        Command::Edit { name } => edit(services, &name).await?,
        Command::Remove { name } => {
            agents::remove(services, ACTOR, &name).await.map(|()| note!("Removed `{name}`."))?
        }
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
    let fill = |given: Option<String>, question: &str| {
        given.map_or_else(|| if asks { prompt::line(question, "") } else { Ok(String::new()) }, Ok)
    };
    let name = fill(name, "Name")?;
    check_name("agent", &name)?;
    let file = serde_json::json!({"name": name, "description": fill(description, "Description")?, "prompt": fill(system, "Prompt")?});
    agents::save(services, ACTOR, &name, yaml::render(&file)? + TOOLS_HELP, false).await?;
    note!("Created `{name}`. Change it with `muaz agents edit {name}`, and use it with `muaz --agent {name}`.");
    Ok(())
}

async fn edit(services: &Services, address: &str) -> Result<()> {
    let agent = agents::show(services, address).await?;
    let mut draft = tempfile::Builder::new()
        .prefix(&format!("{}-", agent.name))
        .suffix(".yaml")
        .tempfile()
        .at("write in", std::env::temp_dir())?;
    draft.write_all(agent.yaml.as_bytes()).at("write", draft.path())?;
    loop {
        process::edit(&services.deployment, draft.path())?;
        let yaml = text::decode(&std::fs::read(draft.path()).at("read", draft.path())?).into_owned();
        if yaml == agent.yaml {
            note!("Nothing changed.");
            return Ok(());
        }
        match agents::save(services, ACTOR, &agent.name, yaml, true).await {
            Ok(()) => {
                note!("Saved as @{}/{}.", plugins::LOCAL, agent.name);
                return Ok(());
            }
            Err(error) => {
                if prompt::has_terminal() {
                    output::report(&error);
                }
                if !prompt::has_terminal() || prompt::choose("What now?", ["Edit it again", "Give up"]) != Ok(0) {
                    draft.disable_cleanup(true);
                    note!("Your text is kept in {}.", draft.path().display());
                    return Err(error);
                }
            }
        }
    }
}
