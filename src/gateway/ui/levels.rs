//! The fields for tools' levels, which an agent and the global settings have alike.

use serde_json::{Value, json};

use super::form::{Field, Group};
use super::input::Input;
use crate::settings::keys::{self, Tree};
use crate::settings::{BuiltIn, Level, Settings, ToolName};
use crate::text::spelling;

pub const LEVELS: [(&str, &str); 3] = [("off", "Off"), ("ask", "Ask"), ("auto", "Auto")];
pub const EXPLAINED: &str =
    "Off hides a tool from the model. Ask waits for your approval, and can have exceptions. Auto runs it unasked.";

/// The level of a rule, as a file has it: a word, or a mapping. Empty if it names none.
pub fn level(rule: &Value) -> &str {
    rule.as_str().or(rule["level"].as_str()).unwrap_or_default()
}

/// A tool's rule that has only exceptions asks.
pub fn of_tool(rule: &Value) -> &str {
    if rule.is_object() && level(rule).is_empty() { "ask" } else { level(rule) }
}

/// The levels, after a choice of none.
pub fn or_else(label: &str) -> impl Iterator<Item = (&str, &str)> {
    [("", label)].into_iter().chain(LEVELS)
}

/// `inherited` is the level that the tool has without a rule.
pub fn field(settings: &Settings, tool: BuiltIn, rule: &Value, inherited: Level) -> Field {
    let (name, key) = (spelling(tool), key(tool));
    let (what, example) = match tool {
        BuiltIn::ReadFile => ("Read a file", "dir=docs"),
        BuiltIn::ListDir => ("List a directory", "dir=docs"),
        BuiltIn::Search => ("Search in files", "dir=docs"),
        BuiltIn::WriteFile => ("Create or replace a file", "dir=drafts"),
        BuiltIn::EditFile => ("Change part of a file", "dir=drafts"),
        BuiltIn::PatchFile => ("Apply a diff", "dir=drafts"),
        BuiltIn::Shell => ("Run a command", "git status*"),
        BuiltIn::FetchWebpage => ("Read a web page", "https://docs.example.com/*"),
        BuiltIn::WebSearch => ("Search the web", ""),
        BuiltIn::Memory => ("Keep notes for later chats", ""),
        BuiltIn::Delegate => ("Hand a task to another agent", ""),
    };
    let usual = format!("Default ({})", spelling(inherited));
    let field = Field::select(&key, &name, or_else(&usual)).spread().code().help(what);
    if settings.blocks(&ToolName::BuiltIn(tool)) {
        let pinned = settings.pins().list().iter().find(|pin| match &*pin.key {
            "tools.blocked" => pin.value.as_array().is_some_and(|tools| tools.contains(&json!(name))),
            key => key == "network" && pin.value == "none" && tool.uses_web(),
        });
        let by = pinned.map_or_else(|| "Blocked in Settings".into(), |pin| format!("Pinned by `{}`", pin.source));
        return field.value("off").locked(true).pin(by);
    }
    let patterns: Vec<&str> = rule["allow_when"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let title = if patterns.is_empty() { "Exceptions".into() } else { format!("Exceptions ({})", patterns.len()) };
    let exceptions = Field::area(format!("{key}.allow_when"), format!("Calls of {name} that need no approval"), 2)
        .value(patterns.join("\n"))
        .placeholder(example)
        .code()
        .help("One a line: a glob, `dir=PATH`, or `program=NAME`, which allows all that the program can launch.");
    let wanted = !example.is_empty() || !patterns.is_empty();
    field.value(of_tool(rule)).more(Group::new(title, wanted.then_some(exceptions)))
}

/// Each built-in tool whose fields were changed, by its key, with the rule that it now has. `saved` is the file.
pub fn read(input: &Input, saved: &Tree) -> impl Iterator<Item = (String, Option<Value>)> {
    BuiltIn::ALL.into_iter().map(key).filter_map(|key| {
        let (old, exceptions) = (keys::get(saved, &key).unwrap_or(&Value::Null), format!("{key}.allow_when"));
        input.edited(&key).or(input.edited(&exceptions))?;
        let patterns = match input.edited(&exceptions) {
            Some(_) => input.lines(&exceptions).into_iter().map(Value::from).collect(),
            None => old["allow_when"].as_array().cloned().unwrap_or_default(),
        };
        let rule = match (input.edited(&key).unwrap_or(of_tool(old)), patterns) {
            ("", patterns) if patterns.is_empty() => None,
            (level, patterns) if patterns.is_empty() => Some(json!(level)),
            ("", patterns) => Some(json!({"level": "ask", "allow_when": patterns})),
            (level, patterns) => Some(json!({"level": level, "allow_when": patterns})),
        };
        Some((key, rule))
    })
}

pub fn key(tool: BuiltIn) -> String {
    format!("tools.built_in.{}", spelling(tool))
}
