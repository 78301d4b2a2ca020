//! The one decision on whether a tool call may run.

use std::path::Path;
use std::sync::Arc;

use globset::Glob;
use serde::{Deserialize, Serialize};

use super::Workspace;
use super::call::{Call, Subject};
use super::command_line::simple_command;
use crate::deployment::resolve_links;
use crate::error::{Error, Result};
use crate::plugins::agents::{Agent, AgentTools};
use crate::settings::{BuiltIn, Level, Pattern, Rule, Settings, ToolName, UrlGlob};

/// What one agent may do.
#[derive(Debug)]
pub struct Access {
    pub settings: Settings,
    own: AgentTools,
    /// The agent that delegated to this one, whose access is the ceiling.
    caller: Option<Arc<Access>>,
}

/// A person's approval in advance. It turns `ask` into `auto`, and never lifts `off`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    Tool(ToolName),
    Matching(ToolName, Pattern),
    ExactCommand(String),
}

impl Access {
    pub fn new(settings: &Settings, agent: &Agent, caller: Option<Arc<Self>>) -> Self {
        let settings = settings.for_agent(agent.file.network, &agent.file.web_tools);
        Self { settings, own: agent.file.tools.clone(), caller }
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

    /// `Auto` to run it, `Ask` to ask a person, `Off` to refuse it.
    pub fn decide<'a>(&self, call: &Call, workspace: &Workspace, grants: impl IntoIterator<Item = &'a Grant>) -> Level {
        // It shows only the tools that are not off.
        if matches!(call, Call::Find(_)) {
            return Level::Auto;
        }
        let matches = |pattern: &Pattern| self.matches(pattern, call.subject(), workspace);
        let levels = self.chain().map(|access| match access.rule(&call.tool()) {
            Rule { level: Level::Ask, allow_when } if allow_when.iter().any(matches) => Level::Auto,
            rule => rule.level,
        });
        let covers = |grant: &Grant| match grant {
            Grant::Tool(tool) => tool.covers(&call.tool()),
            Grant::Matching(tool, pattern) => tool.covers(&call.tool()) && matches(pattern),
            Grant::ExactCommand(_) => *grant == Grant::for_session(call),
        };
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
            (Pattern::Glob(pattern), Subject::Text(text)) => glob(pattern, Path::new(text)),
            (Pattern::Program(_) | Pattern::Dir(_), _) => false,
        }
    }
}

impl Grant {
    /// What `allow_session` approves: the tool, or for the shell that one command.
    pub fn for_session(call: &Call) -> Self {
        match call.subject() {
            Subject::Command(command) => Self::ExactCommand(command.trim().into()),
            _ => Self::Tool(call.tool()),
        }
    }

    /// Parses `tool` and `tool:glob` patterns. A word that begins no new pattern continues the one
    /// before, so `shell:git * read_file` is two. Other hosts' `Bash(git:*)` and `Read` are understood.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let mut found: Vec<(ToolName, Option<String>)> = Vec::new();
        let mut rest = list.trim_start_matches([' ', ',']).trim();
        while !rest.is_empty() {
            let (name, after) = rest.split_at(rest.find([':', '(', ',', ' ']).unwrap_or(rest.len()));
            rest = match (tool_named(name), after.split_at_checked(1)) {
                (Some(tool), Some(("(", inner))) if let Some((glob, after)) = inner.split_once(')') => {
                    let prefix = glob.strip_suffix(":*");
                    let globs = prefix.map_or(vec![glob.into()], |prefix| vec![prefix.into(), format!("{prefix} *")]);
                    found.extend(globs.into_iter().map(|glob| (tool.clone(), Some(glob))));
                    after
                }
                (Some(tool), Some((":", inner))) => {
                    let (word, after) = inner.split_once(' ').unwrap_or((inner, ""));
                    found.push((tool, Some(word.trim_end_matches(',').into())));
                    after
                }
                // In `shell:git search`, reading `search` as a tool would approve more than was meant.
                (Some(tool), _) if !continues(&found, list, rest) => {
                    found.push((tool, None));
                    after
                }
                _ => {
                    let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
                    let Some((_, Some(glob))) = found.last_mut() else {
                        return Err(Error::invalid(BuiltIn::named(name).err().unwrap_or_default()));
                    };
                    *glob = format!("{glob} {}", word.trim_end_matches(','));
                    after
                }
            }
            .trim_start_matches([' ', ',']);
        }
        let grant = |(tool, glob): (ToolName, Option<String>)| match glob {
            Some(glob) => Pattern::try_from(glob).map(|pattern| Self::Matching(tool, pattern)).map_err(Error::invalid),
            None => Ok(Self::Tool(tool)),
        };
        found.into_iter().map(grant).collect()
    }
}

/// Whether the tool's name at `rest` is only the next word of an unfinished glob: one with no wildcard
/// at its end and no comma after it.
fn continues(found: &[(ToolName, Option<String>)], list: &str, rest: &str) -> bool {
    let before = list.trim_end()[..list.trim_end().len() - rest.len()].trim_end();
    let common_word = ["search", "shell", "memory", "delegate"].iter().any(|word| rest.starts_with(word))
        || rest.split(' ').next().is_some_and(|word| word.contains('/'));
    common_word && matches!(found.last(), Some((_, Some(_)))) && !before.ends_with(['*', ',', ')'])
}

fn tool_named(name: &str) -> Option<ToolName> {
    let alias = match name {
        "Bash" => Some(BuiltIn::Shell),
        "Read" => Some(BuiltIn::ReadFile),
        "Write" => Some(BuiltIn::WriteFile),
        "Edit" => Some(BuiltIn::EditFile),
        "Grep" => Some(BuiltIn::Search),
        "Glob" | "LS" => Some(BuiltIn::ListDir),
        "WebFetch" => Some(BuiltIn::FetchWebpage),
        "WebSearch" => Some(BuiltIn::WebSearch),
        _ => None,
    };
    alias.map(ToolName::BuiltIn).or_else(|| ToolName::try_from(name.to_owned()).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_read_as_people_write_them() {
        let glob = |tool, glob: &str| Grant::Matching(ToolName::BuiltIn(tool), Pattern::Glob(glob.into()));
        let whole = |name: &str| Grant::Tool(name.to_owned().try_into().unwrap());
        let (shell, read) = (BuiltIn::Shell, whole("read_file"));
        let cases = [
            ("shell", vec![whole("shell")]),
            ("github/* shell:cat src/a", vec![whole("github/*"), glob(shell, "cat src/a")]),
            ("shell:git * fetch_webpage:*", vec![glob(shell, "git *"), glob(BuiltIn::FetchWebpage, "*")]),
            ("shell:git log, read_file", vec![glob(shell, "git log"), read.clone()]),
            ("shell:nix shell *", vec![glob(shell, "nix shell *")]),
            ("shell:ls * search", vec![glob(shell, "ls *"), whole("search")]),
            ("Bash(git status:*) Read", vec![glob(shell, "git status"), glob(shell, "git status *"), read]),
        ];
        for (list, expected) in cases {
            assert_eq!(Grant::parse_list(list).unwrap(), expected, "{list}");
        }
        assert_eq!(Grant::parse_list("shel").unwrap_err().message, "there is no tool `shel`; did you mean `shell`?");
        assert!(Grant::parse_list("*").is_err());
    }
}
