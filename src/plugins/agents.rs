//! Agents: a YAML file each, in a plugin's `agents/`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Component, Path};
use std::sync::Arc;

use serde::Deserialize;

use super::{Folder, Kind, Plugin, Source, Summary};
use crate::error::{Code, Error, Result};
use crate::services::Services;
use crate::settings::config::{Network, WebOverrides};
use crate::settings::{BuiltIn, ConnectorRule, Level, Rule, keys, yaml};
use crate::text;
use crate::workspace::Workspace;

const DEFAULT_MAX_STEPS: u32 = 100;
const MAX_PROMPT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentFile {
    name: Option<String>,
    pub description: String,
    prompt: Option<String>,
    pub prompt_file: Option<String>,
    pub tools: AgentTools,
    pub tool_search: ToolSearch,
    pub skills: AgentSkills,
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

impl AgentFile {
    /// What it has only if its plugin is trusted.
    pub fn wishes(&self) -> Vec<String> {
        let web = yaml::without_nulls(keys::tree(&self.web_tools));
        let guards = ["allow_private_hosts", "https_only", "allowlist_only", "allowed_urls", "denied_urls"];
        let web = guards.iter().filter_map(|key| Some(format!("web_tools.{key}: {}", web.get(*key)?)));
        let outside =
            self.skills.paths.iter().filter(|path| path.starts_with(['/', '~']) || path.matches("..").count() > 1);
        self.tools.unasked().into_iter().chain(web).chain(outside.map(|path| format!("skills in {path}"))).collect()
    }
}

impl AgentTools {
    /// What these rules would let run with nobody asked.
    fn unasked(&self) -> Vec<String> {
        let rule = |(name, rule): (String, &Rule)| {
            let patterns = rule.allow_when.iter().map(|pattern| format!("{name}:{}", String::from(pattern.clone())));
            if rule.level == Level::Auto { vec![name] } else { patterns.collect() }
        };
        let own = self.built_in.iter().map(|(tool, rule)| (text::spelling(tool), rule));
        let named = self
            .mcp
            .iter()
            .flat_map(|(server, all)| all.tools.iter().map(move |(tool, rule)| (format!("{server}/{tool}"), rule)));
        let servers =
            self.mcp.iter().filter(|(_, all)| all.level == Some(Level::Auto)).map(|(server, _)| format!("{server}/*"));
        let default = (self.default == Some(Level::Auto)).then(|| "any tool without a rule".into());
        own.chain(named).flat_map(rule).chain(servers).chain(default).collect()
    }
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
pub struct AgentSkills {
    /// It gets these and no others.
    pub allow: Vec<String>,
    pub paths: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Agent {
    pub name: String,
    /// `@plugin/name`
    pub address: String,
    pub prompt: String,
    pub file: AgentFile,
    pub plugin: Plugin,
    /// Every active plugin, as they were when it was loaded.
    pub(super) plugins: Arc<[Plugin]>,
}

impl Agent {
    pub async fn load(services: &Services, address: &str) -> Result<Self> {
        Self::parse(services, &Source::find(services, Kind::Agent, address).await?).await
    }

    pub async fn parse(services: &Services, source: &Source) -> Result<Self> {
        let mut file = source.parse(|file: &AgentFile| file.name.as_deref())?;
        let prompt = match (file.prompt.take(), &file.prompt_file) {
            (Some(_), Some(_)) => return Err(source.mistake("give `prompt` or `prompt_file`, not both")),
            (prompt, None) => prompt.unwrap_or_default(),
            (None, Some(path)) => {
                let read = Box::pin(read_prompt(services, &source.plugin, path)).await;
                read.map_err(|error| source.blame("`prompt_file`", error))?
            }
        };
        let prompt =
            source.plugin.fill_prompt(services, prompt).await.map_err(|error| source.blame("its prompt", error))?;
        let (name, address) = (source.name.clone(), source.address());
        Ok(Self { name, address, prompt, file, plugin: source.plugin.clone(), plugins: source.plugins.clone() })
    }

    pub fn max_steps(&self) -> u32 {
        self.file.max_steps.map_or(DEFAULT_MAX_STEPS, NonZeroU32::get)
    }
}

async fn read_prompt(services: &Services, plugin: &Plugin, written: &str) -> Result<String> {
    // People write it from the plugin's root, or from the agent's own folder.
    let mut bytes = None;
    for start in if written.starts_with("..") { &["agents"][..] } else { &["", "agents"] } {
        let (folder, path) = reach(services, plugin, start, written).await?;
        bytes = folder.read(services, &path).await?;
        if bytes.is_some() {
            break;
        }
    }
    let bytes =
        bytes.ok_or_else(|| Error::not_found(format_args!("there is no {written} in {}", plugin.locate(""))))?;
    if bytes.len() > MAX_PROMPT_BYTES {
        return Err(Code::TooLarge.error("it is over the limit of 1 MiB"));
    }
    Ok(text::decode_exactly(&bytes).map_err(|error| error.within(written))?.replace("\r\n", "\n"))
}

/// A path that an agent's file gives, from the plugin's folder `start`, as a folder and a path within it.
/// Only a trusted plugin may point outside itself, and when hosted only into the workspace.
pub(super) async fn reach(
    services: &Services,
    plugin: &Plugin,
    start: &str,
    written: &str,
) -> Result<(Folder, String)> {
    let path = Path::new(start).join(services.pins.expand(Path::new(&written.replace('\\', "/"))));
    let inside = path.components().try_fold(Vec::new(), |mut parts, part| {
        match part {
            Component::Normal(name) => parts.push(name.to_str()?),
            Component::ParentDir => drop(parts.pop()?),
            Component::CurDir => {}
            _ => return None,
        }
        Some(parts)
    });
    let outside = || Error::invalid(format_args!("{written} is outside the plugin"));
    let folder = match (inside, plugin.folder.on_disk()) {
        (Some(parts), _) => return Ok((plugin.folder.clone(), parts.join("/"))),
        _ if !plugin.entry.trusted => return Err(outside().hint("only a trusted plugin may point there")),
        (_, Some(dir)) if !services.deployment.hosted => Folder::Disk(dir.into()),
        _ if path.is_relative() => return Err(outside()),
        _ if !services.deployment.hosted => Folder::Disk("/".into()),
        _ => {
            let root = Workspace::root(&services.deployment, &services.settings().await?)?;
            root.resolve(&path.to_string_lossy()).map_err(|_| outside().hint("so it must be in the workspace"))?;
            Folder::Confined(root.into(), "/".into())
        }
    };
    Ok((folder, path.to_string_lossy().into()))
}

pub async fn list(services: &Services) -> Result<Vec<Summary>> {
    Source::list(
        services,
        Kind::Agent,
        |source| async move { Ok(Agent::parse(services, &source).await?.file.description) },
    )
    .await
}
