//! Approvals given in advance, and the patterns in which `--allow` and a skill's `allowed-tools` write them.

use serde::{Deserialize, Serialize};

use super::call::{Call, Subject};
use crate::error::{Error, Result};
use crate::settings::{BuiltIn, Pattern, ToolName};

/// It turns `ask` into `auto`, and never lifts `off`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    Tool(ToolName),
    Matching(ToolName, Pattern),
    ExactCommand(String),
}

impl Grant {
    /// What `allow_session` approves: the tool, or for the shell that one command.
    pub fn for_session(call: &Call) -> Self {
        match call.subject() {
            Subject::Command(command) => Self::ExactCommand(command.trim().into()),
            _ => Self::Tool(call.tool()),
        }
    }

    /// A skill's grant, with its folder in the place of any name for that.
    pub fn in_folder(self, dir: &std::path::Path) -> Self {
        let Self::Matching(tool, Pattern::Glob(glob)) = self else { return self };
        let dir = globset::escape(&dir.to_string_lossy());
        let names = ["${SKILL_DIR}", "${CLAUDE_SKILL_DIR}", "{baseDir}"];
        Self::Matching(tool, Pattern::Glob(names.iter().fold(glob, |glob, name| glob.replace(name, &dir))))
    }

    /// The first pattern that cannot be read is an error.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        Self::parse_each(list).into_iter().collect()
    }

    /// Parses `tool` and `tool:glob` patterns. A word that begins no new pattern continues the one
    /// before, so `shell:git * read_file` is two. Other hosts' `Bash(git:*)` and `Read` are understood.
    pub fn parse_each(list: &str) -> Vec<Result<Self>> {
        let separator = |c: char| c == ',' || c.is_whitespace();
        let (mut found, mut rest) = (Vec::new(), list.trim_start_matches(separator));
        while !rest.is_empty() {
            let (name, after) = rest.split_at(rest.find(|c| separator(c) || ":(".contains(c)).unwrap_or(rest.len()));
            let matching = |glob: String| {
                let pattern = Pattern::try_from(glob).map_err(Error::invalid);
                Ok(Self::Matching(tool_named(name)?, pattern?))
            };
            rest = match after.split_at_checked(1) {
                Some(("(", inner)) => {
                    let (written, after) = inner.split_once(')').unwrap_or((inner, ""));
                    let each = written.split_inclusive(":*,").map(|one| one.trim().trim_end_matches(','));
                    found.extend(each.flat_map(foreign_globs).map(matching));
                    after
                }
                Some((":", inner)) => {
                    let (glob, after) = inner.split_at(glob_length(inner));
                    found.push(matching(glob.trim().into()));
                    after
                }
                _ => {
                    found.push(tool_named(name).map(Self::Tool));
                    after
                }
            }
            .trim_start_matches(separator);
        }
        found
    }
}

/// How much of what follows `tool:` is its glob.
fn glob_length(text: &str) -> usize {
    let begins_a_pattern = |at: usize| {
        let (before, rest) = (text[..at].trim_end(), text[at + 1..].trim_start());
        let (word, after) = rest.split_at(rest.find([':', '(', ',', ' ']).unwrap_or(rest.len()));
        let after_comma = text[at..].starts_with(',');
        // In `shell:git search`, reading `search` as a tool would approve more than was meant.
        let ordinary =
            word.contains('/') || (["search", "shell", "memory", "delegate"].contains(&word) && !before.ends_with('*'));
        let in_braces = before.rfind('{') > before.rfind('}');
        match tool_named(word) {
            _ if in_braces => false,
            _ if after_comma && !text[at + 1..].starts_with(|c: char| c != ' ') => true,
            Ok(_) => after_comma || after.starts_with([':', '(']) || !ordinary,
            Err(_) => false,
        }
    };
    text.match_indices([' ', ',']).map(|(at, _)| at).find(|at| begins_a_pattern(*at)).unwrap_or(text.len())
}

/// What another host means by `Tool(written)`.
fn foreign_globs(written: &str) -> Vec<String> {
    match (written.strip_suffix(":*"), written.strip_prefix("domain:")) {
        (_, Some(host)) => vec![format!("https://{host}/*")],
        (Some(prefix), _) => vec![prefix.into(), format!("{prefix} *")],
        _ => vec![written.into()],
    }
}

fn tool_named(name: &str) -> Result<ToolName> {
    let tool = match name {
        "Bash" => BuiltIn::Shell,
        "Read" => BuiltIn::ReadFile,
        "Write" => BuiltIn::WriteFile,
        "Edit" | "MultiEdit" => BuiltIn::EditFile,
        "Grep" => BuiltIn::Search,
        "Glob" | "LS" => BuiltIn::ListDir,
        "WebFetch" => BuiltIn::FetchWebpage,
        "WebSearch" => BuiltIn::WebSearch,
        _ => {
            let connector = name.strip_prefix("mcp__").map(|rest| rest.split_once("__").unwrap_or((rest, "*")));
            let name = connector.map_or_else(|| name.into(), |(server, tool)| format!("{server}/{tool}"));
            return ToolName::try_from(name).map_err(Error::invalid);
        }
    };
    Ok(ToolName::BuiltIn(tool))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn glob(tool: BuiltIn, glob: &str) -> Grant {
        Grant::Matching(ToolName::BuiltIn(tool), Pattern::Glob(glob.into()))
    }

    fn whole(name: &str) -> Grant {
        Grant::Tool(name.to_owned().try_into().unwrap())
    }

    #[test]
    fn patterns_are_read_as_people_write_them() {
        let (shell, read) = (BuiltIn::Shell, whole("read_file"));
        let cases = [
            ("shell", vec![whole("shell")]),
            ("github/* shell:cat src/a", vec![whole("github/*"), glob(shell, "cat src/a")]),
            ("shell:git * fetch_webpage:*", vec![glob(shell, "git *"), glob(BuiltIn::FetchWebpage, "*")]),
            ("shell:git log, read_file", vec![glob(shell, "git log"), read.clone()]),
            ("shell:git *,read_file", vec![glob(shell, "git *"), read.clone()]),
            ("shell:cut -d,a {b,search},", vec![glob(shell, "cut -d,a {b,search}")]),
            ("shell:cp * backup/dir", vec![glob(shell, "cp * backup/dir")]),
            ("Bash(a:*, b)", vec![glob(shell, "a"), glob(shell, "a *"), glob(shell, "b")]),
            ("shell:nix shell *", vec![glob(shell, "nix shell *")]),
            ("shell:ls * search", vec![glob(shell, "ls *"), whole("search")]),
            ("Bash(git status:*) Read", vec![glob(shell, "git status"), glob(shell, "git status *"), read]),
            ("mcp__gh__get_issue mcp__db", vec![whole("gh/get_issue"), whole("db/*")]),
            ("WebFetch(domain:a.example)", vec![glob(BuiltIn::FetchWebpage, "https://a.example/*")]),
        ];
        for (list, expected) in cases {
            assert_eq!(Grant::parse_list(list).unwrap(), expected, "{list}");
        }
        assert_eq!(Grant::parse_list("shel").unwrap_err().message, "there is no tool `shel`; did you mean `shell`?");
        assert!(Grant::parse_list("*").is_err());
    }

    #[test]
    fn a_tool_that_only_another_host_has_spoils_no_other_pattern() {
        let known: Vec<Grant> =
            Grant::parse_each("TodoWrite Bash(ls) Skill(a Write) * Read").into_iter().flatten().collect();
        assert_eq!(known, [glob(BuiltIn::Shell, "ls"), whole("read_file")]);
    }
}
