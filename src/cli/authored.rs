//! What the commands for agents, pipelines and skills share: showing a file, and editing it.

use std::io::Write;

use super::output::{self, Format};
use super::{ACTOR, prompt};
use crate::error::{IoContext, Result};
use crate::manage::authored::{self, FileView};
use crate::plugins::{Kind, LOCAL, Summary};
use crate::services::Services;
use crate::{process, text};

pub fn list(format: Format, heading: &str, all: &[Summary]) {
    format.list(all, "", [heading, "PLUGIN", "DESCRIPTION"], |one| {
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
    let FileView { name, yaml, .. } = authored::show(services, kind, address).await?;
    let save = async |yaml| authored::save(services, ACTOR, kind, &name, yaml, true).await;
    if edit_text(services, &format!("{name}.yaml"), &yaml, save).await? {
        note!("Saved as @{LOCAL}/{name}.");
    }
    Ok(())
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
