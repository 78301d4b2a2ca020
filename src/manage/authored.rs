//! Showing, saving and removing agents, pipelines and commands. Only the user's own plugin is ever written.

use serde::Serialize;
use utoipa::ToSchema;

use crate::audit::Actor;
use crate::error::{Code, Error, Result};
use crate::plugins::agents::{Agent, AgentFile};
use crate::plugins::pipelines::{Pipeline, Step};
use crate::plugins::skills::Skills;
use crate::plugins::{Kind, LOCAL, Source};
use crate::services::Services;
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
            let mut warnings = Skills::load(services, &agent, here.as_ref()).await?.warnings;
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
        Kind::Command => FileView {
            description: crate::plugins::commands::Command::parse(source)?.description,
            ..Default::default()
        },
    })
}

/// Saves a file that loads. With `replace` off, one of the user's own with that name is an error.
pub async fn save(
    services: &Services,
    actor: Actor,
    kind: Kind,
    name: &str,
    yaml: String,
    replace: bool,
) -> Result<()> {
    let source = Source::local(services, kind, name, yaml.into()).await?;
    if kind == Kind::Agent && replace {
        adopt(services, &source).await?;
    }
    load(services, &source).await?;
    let saved = put(services, &source.location(), &source.bytes, (&kind.to_string(), name), replace).await;
    services.audited(actor, &format!("{kind}.save"), name, saved).await
}

/// Readies the user's first version of a plugin's agent: it needs that agent's prompt file, and must not gain by
/// oversight what the plugin was not trusted with.
async fn adopt(services: &Services, copy: &Source) -> Result<()> {
    let Ok(original) = Agent::load(services, &copy.name).await else { return Ok(()) };
    let (file, plugin) = (copy.parse(|_: &AgentFile| None)?, &original.plugin);
    let wishes = file.wishes();
    if !plugin.entry.trusted && !wishes.is_empty() && wishes == original.file.wishes() {
        return Err(untrusted_copy(&plugin.name, &wishes.join(", ")));
    }
    if let Some(path) =
        file.prompt_file.filter(|path| plugin.name != LOCAL && original.file.prompt_file.as_ref() == Some(path))
    {
        let document = copy.plugin.locate(path.trim_start_matches("../").trim_start_matches("./"));
        // If that is no document's path, loading the copy says what is wrong.
        let _ = services.store.documents.swap(&document, None, Some(original.prompt.into())).await;
    }
    Ok(())
}

pub(super) fn untrusted_copy(plugin: &str, wishes: &str) -> Error {
    Code::Untrusted
        .error(format_args!("as your own, this would get what the untrusted `{plugin}` asks for: {wishes}"))
        .hint("take that out, or trust the plugin first")
}

pub async fn remove(services: &Services, actor: Actor, kind: Kind, name: &str) -> Result<()> {
    let own = format!("@{LOCAL}/{}", name.strip_prefix("@local/").unwrap_or(name));
    let removed = services.store.documents.delete(&Source::find(services, kind, &own).await?.location()).await;
    services.audited(actor, &format!("{kind}.remove"), name, removed.map(drop)).await
}

pub(super) async fn put(
    services: &Services,
    path: &str,
    bytes: &[u8],
    (kind, name): (&str, &str),
    replace: bool,
) -> Result<()> {
    let write = |old: Option<&[u8]>| match old {
        Some(_) if !replace => Err(Code::AlreadyExists
            .error(format_args!("you already have the {kind} `{name}`"))
            .hint(format_args!("change it with `muaz {kind}s edit {name}`"))),
        _ => Ok(Some(bytes.to_vec())),
    };
    services.store.documents.update(path, write).await
}
