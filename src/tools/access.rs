//! The one decision on whether a tool call may run.

use std::path::Path;
use std::sync::Arc;

use globset::Glob;

use super::call::{Call, Subject};
use super::command_line::simple_command;
use super::{Grant, Workspace};
use crate::deployment::resolve_links;
use crate::plugins::agents::{Agent, AgentTools};
use crate::settings::{Level, Pattern, Rule, Settings, ToolName, UrlGlob};

/// What one agent may do.
#[derive(Debug)]
pub struct Access {
    pub settings: Settings,
    own: AgentTools,
    /// How many delegations lie above it.
    pub depth: usize,
    /// The ceiling: the agent that delegated to this one, or the global settings.
    caller: Option<Arc<Access>>,
}

impl Access {
    /// An agent that is not `trusted` can only lower what the global settings give: they become its ceiling.
    pub fn new(settings: &Settings, agent: &Agent, trusted: bool, caller: Option<Arc<Self>>) -> Self {
        let (own, depth) = (agent.file.tools.clone(), caller.as_ref().map_or(0, |caller| caller.depth + 1));
        let caller = if trusted && agent.plugin.entry.trusted {
            caller
        } else {
            let mcp = own.mcp.keys().map(|name| (name.clone(), Default::default())).collect();
            Some(Arc::new(Self {
                settings: settings.clone(),
                own: AgentTools { mcp, ..Default::default() },
                depth,
                caller,
            }))
        };
        Self { settings: settings.for_agent(agent.file.network, &agent.file.web_tools), own, depth, caller }
    }

    /// This agent and each one above it. A call needs the consent of all.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |access| access.caller.as_deref())
    }

    /// The connectors that the agent names, less those that it turns wholly off.
    pub fn connectors(&self) -> impl Iterator<Item = &str> {
        self.own
            .mcp
            .iter()
            .filter(|(_, rule)| rule.level != Some(Level::Off) || !rule.tools.is_empty())
            .map(|(name, _)| name.as_str())
    }

    /// The connectors' tools that the agent's rules name, as `server/tool`.
    pub fn named_tools(&self) -> impl Iterator<Item = (&str, String)> {
        self.own
            .mcp
            .iter()
            .flat_map(|(server, rule)| rule.tools.keys().map(move |tool| (server.as_str(), format!("{server}/{tool}"))))
    }

    pub fn level(&self, tool: &ToolName) -> Level {
        self.chain().map(|access| access.rule(tool).level).min().unwrap_or(Level::Off)
    }

    /// `Auto` to run it, `Ask` to ask a person, `Off` to refuse it. A person's `grants` hold against any ceiling, and
    /// those of the agent's `skills` only against its own rules.
    pub fn decide<'a>(
        &self,
        call: &Call,
        workspace: &Workspace,
        grants: impl IntoIterator<Item = &'a Grant>,
        skills: &[Grant],
    ) -> Level {
        // It shows only the tools that are not off.
        if matches!(call, Call::Find(_)) {
            return Level::Auto;
        }
        let matches = |pattern: &Pattern| self.matches(pattern, call.subject(), workspace);
        let covers = |grant: &Grant| match grant {
            Grant::Tool(tool) => tool.covers(&call.tool()),
            Grant::Matching(tool, pattern) => tool.covers(&call.tool()) && matches(pattern),
            Grant::ExactCommand(_) => *grant == Grant::for_session(call),
        };
        let levels = self.chain().enumerate().map(|(above, access)| match access.rule(&call.tool()) {
            Rule { level: Level::Ask, allow_when }
                if allow_when.iter().any(matches) || (above == 0 && skills.iter().any(covers)) =>
            {
                Level::Auto
            }
            rule => rule.level,
        });
        match levels.min().unwrap_or(Level::Off) {
            Level::Ask if grants.into_iter().any(covers) => Level::Auto,
            level => level,
        }
    }

    fn rule(&self, tool: &ToolName) -> Rule {
        let global = &self.settings.tools;
        let entry = match tool {
            _ if self.settings.blocks(tool) => Some(Level::Off.into()),
            ToolName::BuiltIn(tool) => self.own.built_in.get(tool).or(global.built_in.get(tool)).cloned(),
            ToolName::Connector(id) => {
                match id.split_once('/').and_then(|(server, name)| Some((self.own.mcp.get(server)?, name))) {
                    Some((rule, name)) => rule.tools.get(name).cloned().or(rule.level.map(Rule::from)),
                    None => Some(Level::Off.into()),
                }
            }
        };
        entry.unwrap_or_else(|| self.own.default.unwrap_or(global.default).into())
    }

    fn matches(&self, pattern: &Pattern, subject: Subject, workspace: &Workspace) -> bool {
        let glob = |glob: &str, text: &Path| Glob::new(glob).is_ok_and(|glob| glob.compile_matcher().is_match(text));
        match (pattern, subject) {
            (Pattern::Program(name), Subject::Command(command)) => {
                simple_command(command).is_some_and(|words| words.first() == Some(name))
            }
            (Pattern::Glob(pattern), Subject::Command(command)) => {
                simple_command(command).is_some() && glob(pattern, Path::new(command.trim()))
            }
            (Pattern::Dir(dir), Subject::Path(path)) => {
                let dir = resolve_links(&workspace.dir().join(self.settings.pins().expand(dir)));
                workspace.resolve(path).is_ok_and(|path| dir.is_ok_and(|dir| path.starts_with(dir)))
            }
            // The resolved path, so that `src/../secret` is not `src/*`.
            (Pattern::Glob(pattern), Subject::Path(path)) => workspace.resolve(path).is_ok_and(|path| {
                let pattern = pattern.strip_prefix("./").unwrap_or(pattern);
                glob(pattern, if pattern.starts_with('/') { &path } else { workspace.relative(&path) })
            }),
            (Pattern::Glob(pattern), Subject::Url(url)) => {
                UrlGlob::try_from(pattern.clone()).is_ok_and(|glob| url.parse().is_ok_and(|url| glob.admits(&url)))
            }
            // A connector's argument may be a path, which only its server can resolve.
            (Pattern::Glob(pattern), Subject::Text(text)) => {
                !text.split(['/', '\\']).any(|part| part == "..") && glob(pattern, Path::new(text))
            }
            (Pattern::Program(_) | Pattern::Dir(_), _) => false,
        }
    }
}
