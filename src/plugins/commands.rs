//! Custom slash commands: a YAML file each, in a plugin's `commands/`.

use serde::Deserialize;

use super::{Kind, Plugin, Source, Summary};
use crate::error::Result;
use crate::services::Services;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct CommandFile {
    name: Option<String>,
    #[serde(default)]
    description: String,
    command: String,
}

pub struct Command {
    pub name: String,
    pub description: String,
    /// For `sh -c`.
    pub line: String,
    pub plugin: Plugin,
}

impl Command {
    pub async fn load(services: &Services, name: &str) -> Result<Self> {
        Self::parse(&Source::find(services, Kind::Command, name).await?)
    }

    pub fn parse(source: &Source) -> Result<Self> {
        let file = source.parse(|file: &CommandFile| Some(file.name.as_ref()?.trim_start_matches('/')))?;
        Ok(Self {
            name: source.name.clone(),
            description: file.description,
            line: file.command,
            plugin: source.plugin.clone(),
        })
    }
}

pub async fn list(services: &Services) -> Result<Vec<Summary>> {
    Source::list(services, Kind::Command, |source| async move { Ok(Command::parse(&source)?.description) }).await
}
