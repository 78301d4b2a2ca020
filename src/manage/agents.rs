//! Showing, saving and removing agents. Only the user's own plugin is ever written.

use serde::Serialize;
use utoipa::ToSchema;

use crate::audit::Actor;
use crate::error::{Code, Error, Result};
use crate::plugins::LOCAL;
use crate::plugins::agents::{Agent, Source};
use crate::services::Services;
use crate::settings::{BuiltIn, Level};
use crate::text;
use crate::tools::{Access, definition};

#[derive(Serialize, ToSchema)]
pub struct AgentView {
    pub name: String,
    pub plugin: String,
    /// The agent's file.
    pub yaml: String,
    /// Why it does not load.
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ToolView {
    pub name: String,
    pub description: String,
    pub level: Level,
}

pub async fn show(services: &Services, address: &str) -> Result<AgentView> {
    let source = Source::find(services, address).await?;
    let loaded = source.parse(services).await;
    Ok(AgentView {
        name: source.name().into(),
        plugin: source.plugin().into(),
        yaml: text::decode(&source.bytes).into(),
        error: loaded.as_ref().err().map(Error::to_string),
        warnings: loaded.as_ref().map(Agent::warnings).unwrap_or_default(),
    })
}

/// Each tool with the level that an agent, or the default one, has for it.
pub async fn tools(services: &Services, agent: Option<&str>) -> Result<Vec<ToolView>> {
    let settings = services.settings().await?;
    let access = Access::new(&settings, &Agent::load(services, agent.unwrap_or(&settings.default_agent)).await?, None);
    let view = |tool: BuiltIn| ToolView {
        name: text::spelling(tool),
        description: definition(tool).description,
        level: access.level(&crate::settings::ToolName::BuiltIn(tool)),
    };
    Ok(BuiltIn::ALL.map(view).into())
}

/// Saves an agent that loads. With `replace` off, one of the user's own with that name is an error.
pub async fn save(services: &Services, actor: Actor, name: &str, yaml: String, replace: bool) -> Result<()> {
    let source = Source::local(name, yaml.into())?;
    source.parse(services).await?;
    let existing = own_document(services, source.name()).await.ok();
    let path = existing.clone().or(source.document()).unwrap_or_default();
    let write = |old: Option<&[u8]>| match old {
        Some(_) if !replace => Err(Code::AlreadyExists
            .error(format_args!("you already have an agent `{name}`"))
            .hint(format_args!("change it with `muaz agents edit {name}`"))),
        _ => Ok(Some(source.bytes.to_vec())),
    };
    services.audited(actor, "agent.save", name, services.store.documents.update(&path, write).await).await
}

pub async fn remove(services: &Services, actor: Actor, name: &str) -> Result<()> {
    let path = own_document(services, name.strip_prefix("@local/").unwrap_or(name)).await?;
    services.audited(actor, "agent.remove", name, services.store.documents.delete(&path).await.map(drop)).await
}

async fn own_document(services: &Services, name: &str) -> Result<String> {
    Ok(Source::find(services, &format!("@{LOCAL}/{name}")).await?.document().unwrap_or_default())
}
