//! Agents: a YAML file each, in a plugin's `agents/`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use utoipa::ToSchema;

use super::{Plugin, check_name};
use crate::error::{Code, Error, IoContext, Result};
use crate::services::Services;
use crate::settings::config::{Network, WebOverrides};
use crate::settings::{BuiltIn, ConnectorRule, Level, Rule, yaml};
use crate::text;

const DEFAULT_MAX_STEPS: u32 = 100;
const MAX_PROMPT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentFile {
    name: Option<String>,
    pub description: String,
    prompt: Option<String>,
    prompt_file: Option<String>,
    pub tools: AgentTools,
    pub tool_search: ToolSearch,
    skills: Skills,
    pub web_tools: WebOverrides,
    pub network: Network,
    max_steps: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentTools {
    pub default: Option<Level>,
    pub built_in: BTreeMap<BuiltIn, Rule>,
    /// Only the connectors named here are attached.
    pub mcp: BTreeMap<String, ConnectorRule>,
}

/// Whether the model is shown `find_tool` and `execute_tool` in place of the connectors' tools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolSearch {
    #[default]
    Auto,
    #[serde(alias = "true")]
    On,
    #[serde(alias = "false")]
    Off,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Skills {
    allow: Vec<String>,
    paths: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Agent {
    pub name: String,
    /// `@plugin/name`
    pub address: String,
    pub prompt: String,
    pub file: AgentFile,
}

/// An agent's file, whether or not it loads.
pub struct Source {
    plugin: Plugin,
    name: String,
    path: String,
    pub bytes: Bytes,
}

#[derive(Serialize, ToSchema)]
pub struct AgentSummary {
    /// What to call it by: its name, or `@plugin/name` where another agent has taken that.
    pub name: String,
    pub plugin: String,
    pub description: String,
    /// Why it does not load.
    pub error: Option<String>,
}

impl Agent {
    pub async fn load(services: &Services, address: &str) -> Result<Self> {
        Source::find(services, address).await?.parse(services).await
    }

    pub fn max_steps(&self) -> u32 {
        self.file.max_steps.map_or(DEFAULT_MAX_STEPS, NonZeroU32::get)
    }

    /// What its file asks for and does not get.
    pub fn warnings(&self) -> Vec<String> {
        let Skills { allow, paths } = &self.file.skills;
        allow.iter().chain(paths).map(|name| format!("agent `{}`: there is no skill `{name}`", self.name)).collect()
    }
}

impl Source {
    pub async fn find(services: &Services, address: &str) -> Result<Self> {
        let qualified = address.strip_prefix('@').and_then(|rest| rest.split_once('/'));
        let name = qualified.map_or(address, |(_, name)| name);
        check_name("agent", name)?;
        for plugin in Plugin::all(services)? {
            if qualified.is_some_and(|(wanted, _)| wanted != plugin.name()) {
                continue;
            }
            let [yaml, yml] = ["yaml", "yml"].map(|extension| format!("agents/{name}.{extension}"));
            let (first, second) = tokio::try_join!(plugin.read(services, &yaml), plugin.read(services, &yml))?;
            if let Some((path, bytes)) = first.map(|bytes| (yaml, bytes)).or(second.map(|bytes| (yml, bytes))) {
                return Ok(Self { plugin, name: name.into(), path, bytes });
            }
        }
        Err(Error::not_found(format_args!("there is no agent `{address}`")).hint("`muaz agents list` shows them all"))
    }

    /// A file that the user means to save in their own plugin.
    pub fn local(name: &str, bytes: Bytes) -> Result<Self> {
        let name = name.strip_prefix("@local/").unwrap_or(name);
        check_name("agent", name)?;
        Ok(Self { plugin: Plugin::Local, name: name.into(), path: format!("agents/{name}.yaml"), bytes })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn plugin(&self) -> &str {
        self.plugin.name()
    }

    /// Its document's path, if it is the user's own.
    pub fn document(&self) -> Option<String> {
        matches!(self.plugin, Plugin::Local).then(|| self.plugin.locate(&self.path))
    }

    pub async fn parse(&self, services: &Services) -> Result<Agent> {
        let location = self.plugin.locate(&self.path);
        let invalid = |cause: String| Code::InvalidSettings.error(format_args!("{location}: {cause}"));
        let mut file: AgentFile = yaml::parse(&location, &self.bytes)?;
        if let Some(name) = file.name.as_ref().filter(|name| **name != self.name) {
            return Err(invalid(format!("`name` is `{name}`, but the file is named for `{}`", self.name))
                .hint("make them the same"));
        }
        let prompt = match (file.prompt.take(), &file.prompt_file) {
            (Some(_), Some(_)) => return Err(invalid("give `prompt` or `prompt_file`, not both".into())),
            (prompt, None) => prompt.unwrap_or_default(),
            (None, Some(path)) => {
                let read = self.read_prompt(services, path).await;
                read.map_err(|error| {
                    if error.code == Code::StoreUnavailable {
                        error
                    } else {
                        invalid(format!("`prompt_file`: {error}"))
                    }
                })?
            }
        };
        Ok(Agent { name: self.name.clone(), address: format!("@{}/{}", self.plugin(), self.name), prompt, file })
    }

    async fn read_prompt(&self, services: &Services, written: &str) -> Result<String> {
        let outside = services.pins.expand(Path::new(written));
        // People write it from the plugin's root, or from the agent's own folder.
        let inside = written.strip_prefix("../").or(written.strip_prefix("./")).unwrap_or(written);
        let bytes = if outside.is_absolute() && !services.deployment.hosted {
            std::fs::read(&outside).at("read", &outside)?.into()
        } else if outside.is_absolute() || inside.split('/').any(|part| part == "..") {
            return Err(Error::invalid(format_args!("{written} is outside the plugin")));
        } else {
            let missing = || Error::not_found(format_args!("there is no {}", self.plugin.locate(inside)));
            self.plugin.read(services, inside).await?.ok_or_else(missing)?
        };
        if bytes.len() > MAX_PROMPT_BYTES {
            return Err(Code::TooLarge.error("it is over the limit of 1 MiB"));
        }
        Ok(text::decode(&bytes).replace("\r\n", "\n"))
    }
}

/// Every agent. One that is broken is listed with the reason, and hides no other.
pub async fn list(services: &Services) -> Result<Vec<AgentSummary>> {
    let mut agents: Vec<AgentSummary> = Vec::new();
    for plugin in Plugin::all(services)? {
        let files = plugin.list(services, "agents").await?;
        let stems = files.iter().filter_map(|file| file.strip_suffix(".yaml").or(file.strip_suffix(".yml")));
        for stem in stems.filter(|stem| !stem.starts_with('.')).collect::<std::collections::BTreeSet<_>>() {
            let address = format!("@{}/{stem}", plugin.name());
            let loaded = Agent::load(services, &address).await;
            agents.push(AgentSummary {
                name: if agents.iter().any(|other| other.name == stem) { address } else { stem.into() },
                plugin: plugin.name().into(),
                error: loaded.as_ref().err().map(Error::to_string),
                description: loaded.map(|agent| agent.file.description).unwrap_or_default(),
            });
        }
    }
    Ok(agents)
}
