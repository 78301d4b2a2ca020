//! What the commands for agents, pipelines and skills share: showing a file, and editing it.

use std::io::Write;

use super::output::{self, Format};
use super::{ACTOR, prompt};
use crate::error::{Code, IoContext, Result};
use crate::manage::Replacing;
use crate::manage::authored::{self, FileView};
use crate::plugins::{Kind, LOCAL, Summary};
use crate::services::Services;
use crate::{process, text};

const NEW_PIPELINE: &str = "\
description:
steps:
  - {id: draft, agent: starter, input: \"{{ input }}\"}
  - {id: check, agent: starter, input: \"Check and improve this: {{ steps.draft }}\"}
";
const NEW_COMMAND: &str = "description:\ncommand: git log --oneline \"$@\"\n";

/// List and write the REPL's custom slash commands
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[command(after_help = "Example:\n  muaz commands edit changes      adds /changes")]
pub enum Commands {
    /// List the custom commands
    List(Format),
    /// Write or change a command in $EDITOR
    Edit { name: String },
    /// Remove one of your own commands
    Remove { name: String },
}

pub async fn commands(services: &Services, command: Commands) -> Result<()> {
    match command {
        Commands::List(format) => {
            crate::plugins::commands::list(services).await.map(|all| list(format, "COMMAND", &all))
        }
        Commands::Edit { name } => edit(services, Kind::Command, &name).await,
        Commands::Remove { name } => remove(services, Kind::Command, &name).await,
    }
}

pub fn list(format: Format, heading: &str, all: &[Summary]) {
    format.list(all, "There are none.", [heading, "PLUGIN", "DESCRIPTION"], |one| {
        [one.name.clone(), one.plugin.clone(), about(&one.description, &one.error)]
    });
}

/// A description for a table, or why there is none.
pub fn about(description: &str, error: &Option<String>) -> String {
    error.as_ref().map_or_else(|| text::one_line(description, 80), |error| format!("broken: {error}"))
}

pub fn show(format: Format, file: FileView) {
    format.show(file, |file| print(&file.yaml, file.error.iter().chain(&file.warnings)));
}

pub fn print<'a>(content: &str, problems: impl Iterator<Item = &'a String>) {
    say!("{}", content.trim_end());
    problems.for_each(|problem| note!("warning: {problem}"));
}

pub async fn edit(services: &Services, kind: Kind, address: &str) -> Result<()> {
    let new = |yaml: &str| FileView { name: address.into(), yaml: yaml.into(), ..FileView::default() };
    let FileView { name, plugin, yaml, .. } = match (authored::show(services, kind, address).await, kind) {
        (Err(error), Kind::Pipeline) if error.code == Code::NotFound => new(NEW_PIPELINE),
        (Err(error), Kind::Command) if error.code == Code::NotFound => new(NEW_COMMAND),
        (shown, _) => shown?,
    };
    let replacing = Replacing::opened(&plugin, &yaml);
    let save = async |yaml| authored::save(services, ACTOR, kind, &name, yaml, &replacing).await;
    if edit_text(services, &format!("{name}.yaml"), &yaml, save).await? {
        note!("Saved as @{LOCAL}/{name}.");
    }
    Ok(())
}

pub async fn remove(services: &Services, kind: Kind, name: &str) -> Result<()> {
    authored::remove(services, ACTOR, kind, name).await.map(|()| note!("Removed `{name}`."))
}

/// Opens a draft in the user's editor until `save` takes it. Tells whether anything was changed.
pub async fn edit_text(
    services: &Services,
    name: &str,
    original: &str,
    save: impl AsyncFn(String) -> Result<()>,
) -> Result<bool> {
    let mut draft = tempfile::Builder::new()
        .prefix("muaz-")
        .suffix(&format!("-{name}"))
        .tempfile()
        .at("write in", std::env::temp_dir())?;
    draft.write_all(original.as_bytes()).at("write", draft.path())?;
    loop {
        process::edit(&services.deployment, draft.path())?;
        let content = text::decode(&std::fs::read(draft.path()).at("read", draft.path())?).into_owned();
        if content == original {
            note!("Nothing changed.");
            return Ok(false);
        }
        let Err(error) = save(content).await else { return Ok(true) };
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
