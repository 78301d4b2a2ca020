//! Agents, and the tools that each has.

use serde::Serialize;
use utoipa::ToSchema;

use super::authored::{self, FileView};
use crate::audit::Actor;
use crate::error::Result;
use crate::plugins::Kind;
use crate::plugins::agents::Agent;
use crate::services::Services;
use crate::settings::{BuiltIn, Level, ToolName};
use crate::text;
use crate::tools::{Access, definition};

#[derive(Serialize, ToSchema)]
pub struct ToolView {
    pub name: String,
    pub description: String,
    pub level: Level,
}

pub async fn show(services: &Services, address: &str) -> Result<FileView> {
    authored::show(services, Kind::Agent, address).await
}

pub async fn save(services: &Services, actor: Actor, name: &str, yaml: String, replace: bool) -> Result<()> {
    authored::save(services, actor, Kind::Agent, name, yaml, replace).await
}

pub async fn remove(services: &Services, actor: Actor, name: &str) -> Result<()> {
    authored::remove(services, actor, Kind::Agent, name).await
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
