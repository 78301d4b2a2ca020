//! The tools that an agent has, and the settings that name it.

use serde::Serialize;
use utoipa::ToSchema;

use super::models;
use crate::audit::Actor;
use crate::error::{Code, Error, Result};
use crate::plugins::agents::Agent;
use crate::plugins::{Kind, Plugin, Source};
use crate::services::Services;
use crate::settings::models::{FILE, ModelsFile};
use crate::settings::{BuiltIn, Level, ToolName};
use crate::text;
use crate::tools::{Access, definition};

#[derive(Serialize, ToSchema)]
pub struct ToolView {
    pub name: String,
    pub description: String,
    pub level: Level,
}

/// Each tool with the level that an agent, or the default one, has for it.
pub async fn tools(services: &Services, agent: Option<&str>) -> Result<Vec<ToolView>> {
    let settings = services.settings().await?;
    let agent = Agent::load(services, agent.unwrap_or(&settings.default_agent)).await?;
    let access = Access::new(&settings, &agent, true, None);
    let view = |tool: BuiltIn| ToolView {
        name: text::spelling(tool),
        description: definition(tool).description,
        level: access.level(&ToolName::BuiltIn(tool)),
    };
    Ok(BuiltIn::ALL.map(view).into())
}

/// The agents that active plugins have under one name, in order of precedence.
pub(super) async fn namesakes(services: &Services, name: &str) -> Result<Vec<Source>> {
    let mut found = Vec::new();
    for plugin in Plugin::active(services).await? {
        match Source::find(services, Kind::Agent, &format!("@{}/{name}", plugin.name)).await {
            Ok(source) => found.push(source),
            Err(error) => drop(error.unless_outage()?),
        }
    }
    Ok(found)
}

/// Refuses to take away a plugin's agent, or with `None` all of them, if no new session could then begin.
pub(super) async fn ensure_default_stays(services: &Services, plugin: &str, agent: Option<&str>) -> Result<()> {
    let default = match services.settings().await {
        Ok(settings) => settings.default_agent.clone(),
        Err(error) => return error.unless_outage().map(drop),
    };
    let name = default.rsplit('/').next().unwrap_or_default();
    let mut candidates = namesakes(services, name).await?;
    candidates.retain(|source| name == default || source.address() == default);
    match &candidates[..] {
        [only] if only.plugin.name == plugin && agent.is_none_or(|agent| agent == name) => {
            Err(Error::invalid(format_args!("`{default}` is the default agent, so make another the default first"))
                .hint("run `muaz config set default_agent NAME`"))
        }
        _ => Ok(()),
    }
}

/// Takes a plugin's removed agents out of `models.yaml`, where they would keep their profiles from being removed.
pub(super) async fn unbind_removed(services: &Services, actor: Actor, plugin: &str, names: &[String]) -> Result<()> {
    let bound = match services.read::<ModelsFile>(FILE).await {
        Ok(file) => file.agents,
        Err(error) => return error.unless_outage().map(drop),
    };
    let keys: Vec<String> = names.iter().flat_map(|name| [name.clone(), format!("@{plugin}/{name}")]).collect();
    for key in keys {
        if bound.contains_key(&key)
            && Source::find(services, Kind::Agent, &key).await.is_err_and(|error| error.code == Code::NotFound)
        {
            models::unbind(services, actor, &key).await?;
        }
    }
    Ok(())
}
