//! Showing, saving and removing agents, pipelines and commands. Only the user's own plugin is ever written.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Replacing, agents};
use crate::audit::Actor;
use crate::error::{Code, Error, Result};
use crate::plugins::agents::{Agent, AgentFile};
use crate::plugins::commands::Command;
use crate::plugins::pipelines::{Pipeline, Step};
use crate::plugins::skills::Skills;
use crate::plugins::{Kind, LOCAL, Source};
use crate::services::Services;
use crate::settings::yaml;
use crate::text;
use crate::workspace::Workspace;

#[derive(Default, Serialize, ToSchema)]
pub struct FileView {
    pub name: String,
    pub plugin: String,
    pub description: String,
    /// The file as it was written.
    pub yaml: String,
    /// Why it does not load.
    pub error: Option<String>,
    /// What it asks for and does not get.
    pub warnings: Vec<String>,
    /// A pipeline's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
}

pub async fn show(services: &Services, kind: Kind, address: &str) -> Result<FileView> {
    let source = Source::find(services, kind, address).await?;
    let loaded = match load(services, &source).await {
        Ok(loaded) => loaded,
        Err(error) => FileView { error: Some(error.unless_outage()?.to_string()), ..Default::default() },
    };
    Ok(FileView { yaml: text::decode(&source.bytes).into(), name: source.name, plugin: source.plugin.name, ..loaded })
}

async fn load(services: &Services, source: &Source) -> Result<FileView> {
    Ok(match source.kind {
        Kind::Agent => {
            let agent = Agent::parse(services, source).await?;
            let here = Workspace::open(&services.deployment, &services.settings().await?, None).ok();
            let mut warnings = Skills::problems(services, &agent, here.as_ref()).await?;
            if !agent.plugin.entry.trusted {
                let plugin = &agent.plugin.name;
                warnings.push(format!(
                    "`{plugin}` is not trusted, so its agents get no more than the global settings give"
                ));
            }
            FileView { description: agent.file.description, warnings, ..Default::default() }
        }
        Kind::Pipeline => {
            let Pipeline { description, steps, .. } = Pipeline::parse(services, source).await?;
            FileView { description, steps, ..Default::default() }
        }
        Kind::Command => FileView { description: Command::parse(source)?.description, ..Default::default() },
    })
}

/// Saves a file that loads.
pub async fn save(
    services: &Services,
    actor: Actor,
    kind: Kind,
    name: &str,
    yaml: String,
    replacing: &Replacing,
) -> Result<()> {
    let source = Source::local(services, kind, name, yaml.into()).await?;
    if kind == Kind::Agent {
        adopt(services, &source).await?;
    }
    load(services, &source).await?;
    let saved = put(services, &source.location(), &source.bytes, (&kind.to_string(), name), replacing).await;
    services.audited(actor, &format!("{kind}.save"), name, saved).await
}

/// Readies the user's first version of a plugin's agent, which needs that agent's prompt file.
async fn adopt(services: &Services, copy: &Source) -> Result<()> {
    let (file, originals) = (copy.parse(|_: &AgentFile| None)?, agents::namesakes(services, &copy.name).await?);
    let Some(first) = originals.first().filter(|first| first.plugin.name != LOCAL) else { return Ok(()) };
    for original in &originals {
        ensure_copy_gains_nothing(original, &copy.bytes)?;
    }
    if let Some(path) = file.prompt_file
        && let Ok(original) = Agent::parse(services, first).await
        && original.file.prompt_file.as_ref() == Some(&path)
    {
        let document = copy.plugin.locate(path.trim_start_matches("../").trim_start_matches("./"));
        // If that is no document's path, loading the copy says what is wrong.
        let _ = services.store.documents.swap(&document, None, Some(original.prompt.into())).await;
    }
    Ok(())
}

/// The user's own agents are trusted, so a copy must not get by oversight what its plugin was not trusted with.
pub fn ensure_copy_gains_nothing(original: &Source, copy: &[u8]) -> Result<()> {
    let wishes = |bytes: &[u8]| yaml::parse::<AgentFile>("", bytes).map(|file| file.wishes()).unwrap_or_default();
    let (theirs, mut kept) = (wishes(&original.bytes), wishes(copy));
    kept.retain(|wish| !original.plugin.entry.trusted && theirs.contains(wish));
    if kept.is_empty() { Ok(()) } else { Err(untrusted_copy(&original.plugin.name, &kept.join(", "))) }
}

pub(super) fn untrusted_copy(plugin: &str, wishes: &str) -> Error {
    Code::Untrusted
        .error(format_args!("as your own, this would get what the untrusted `{plugin}` asks for: {wishes}"))
        .hint("take that out, or trust the plugin first")
}

pub async fn remove(services: &Services, actor: Actor, kind: Kind, name: &str) -> Result<()> {
    let own = format!("@{LOCAL}/{}", name.strip_prefix("@local/").unwrap_or(name));
    let source = Source::find(services, kind, &own).await?;
    if kind == Kind::Agent {
        agents::ensure_default_stays(services, LOCAL, Some(source.name.as_str())).await?;
    }
    let removed = services.store.documents.delete(&source.location()).await;
    services.audited(actor, &format!("{kind}.remove"), name, removed).await?;
    if kind == Kind::Agent {
        agents::unbind_removed(services, actor, LOCAL, &[source.name]).await?;
    }
    Ok(())
}

pub(super) async fn put(
    services: &Services,
    path: &str,
    bytes: &[u8],
    (kind, name): (&str, &str),
    replacing: &Replacing,
) -> Result<()> {
    let saved = replacing.put(services, &format!("the {kind} `{name}`"), path, bytes).await;
    saved.map_err(|error| match error.code {
        Code::AlreadyExists => error.hint(format_args!("change it with `muaz {kind}s edit {name}`")),
        _ => error,
    })
}
