//! The built-in tools as the model sees them, and a call of one with its arguments checked.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::memory::{Action, Notebook};
use crate::connectors::Tool;
use crate::error::{Error, Result};
use crate::providers::ToolDefinition;
use crate::ranking::{FIND, Query};
use crate::settings::config::PageFormat;
use crate::settings::{BuiltIn, ToolName};
use crate::text;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    ReadFile {
        path: String,
        offset: Option<usize>,
        limit: Option<usize>,
    },
    ListDir {
        path: Option<String>,
    },
    Search {
        pattern: String,
        path: Option<String>,
        glob: Option<String>,
    },
    WriteFile {
        path: String,
        content: String,
    },
    EditFile {
        path: String,
        old: String,
        new: String,
        all: Option<bool>,
    },
    PatchFile {
        path: String,
        patch: String,
    },
    Shell {
        command: String,
        timeout_secs: Option<u64>,
    },
    FetchWebpage {
        url: String,
        format: Option<PageFormat>,
    },
    WebSearch {
        query: String,
    },
    Memory {
        notebook: Notebook,
        action: Action,
        text: Option<String>,
    },
    Delegate {
        agent: String,
        task: String,
    },
    #[serde(skip)]
    Connector {
        tool: Arc<Tool>,
        arguments: Map<String, Value>,
    },
    #[serde(skip)]
    Find(Query),
}

/// What a pattern is matched against.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Path(&'a str),
    Command(&'a str),
    Url(&'a str),
    Text(&'a str),
}

impl Call {
    pub(super) fn parse(name: &str, arguments: &Value) -> Result<Self> {
        BuiltIn::named(name).map_err(Error::invalid)?;
        match read(&json!({name: arguments}), "")? {
            // Taken for empty, it would erase the notebook.
            Self::Memory { action: Action::Replace, text: None, .. } => Err(Error::invalid("`text` is missing")),
            call => Ok(call),
        }
    }

    pub fn tool(&self) -> ToolName {
        self.describe().0
    }

    pub fn subject(&self) -> Subject<'_> {
        self.describe().1
    }

    /// It changes nothing, so it may run beside others and needs no mark before it starts.
    pub fn is_read_only(&self) -> bool {
        matches!(
            self,
            Self::ReadFile { .. }
                | Self::ListDir { .. }
                | Self::Search { .. }
                | Self::Memory { action: Action::Read, .. }
        ) || matches!(self, Self::FetchWebpage { .. } | Self::WebSearch { .. } | Self::Find(_))
    }

    fn describe(&self) -> (ToolName, Subject<'_>) {
        let (tool, subject) = match self {
            Self::ReadFile { path, .. } => (BuiltIn::ReadFile, Subject::Path(path)),
            Self::ListDir { path } => (BuiltIn::ListDir, Subject::Path(path.as_deref().unwrap_or("."))),
            Self::Search { path, .. } => (BuiltIn::Search, Subject::Path(path.as_deref().unwrap_or("."))),
            Self::WriteFile { path, .. } => (BuiltIn::WriteFile, Subject::Path(path)),
            Self::EditFile { path, .. } => (BuiltIn::EditFile, Subject::Path(path)),
            Self::PatchFile { path, .. } => (BuiltIn::PatchFile, Subject::Path(path)),
            Self::Shell { command, .. } => (BuiltIn::Shell, Subject::Command(command)),
            Self::FetchWebpage { url, .. } => (BuiltIn::FetchWebpage, Subject::Url(url)),
            Self::WebSearch { query } => (BuiltIn::WebSearch, Subject::Text(query)),
            Self::Memory { notebook, .. } => (BuiltIn::Memory, Subject::Text(notebook.name())),
            Self::Delegate { agent, .. } => (BuiltIn::Delegate, Subject::Text(agent)),
            Self::Find(query) => return (ToolName::Connector(FIND.into()), Subject::Text(&query.task)),
            Self::Connector { tool, arguments } => {
                // Its main argument is the first that its schema requires.
                let main = tool.schema()["required"][0].as_str().and_then(|name| arguments.get(name)?.as_str());
                return (ToolName::Connector(tool.id.clone()), Subject::Text(main.unwrap_or_default()));
            }
        };
        (ToolName::BuiltIn(tool), subject)
    }
}

/// `name` is the tool's, unless the path to the fault begins with it.
pub(super) fn read<'a, T: Deserialize<'a>>(arguments: &'a Value, name: &str) -> Result<T> {
    serde_path_to_error::deserialize(arguments).map_err(|error| {
        Error::invalid(format_args!("wrong arguments for {}", text::one_line(&format!("{name} {error}"), 400)))
    })
}

impl<'a> Subject<'a> {
    pub fn text(self) -> &'a str {
        let (Self::Path(text) | Self::Command(text) | Self::Url(text) | Self::Text(text)) = self;
        text
    }
}

/// Every word here is sent with every request, so there are few.
pub fn definition(tool: BuiltIn) -> ToolDefinition {
    let (text, number) = (|| json!({"type": "string"}), || json!({"type": "integer"}));
    let one_of = |words: &[&str]| json!({"type": "string", "enum": words});
    let (description, required, optional) = match tool {
        BuiltIn::ReadFile => (
            "Read a text file or an image. offset is the first line, from 1; limit is a count of lines.",
            vec![("path", text())],
            vec![("offset", number()), ("limit", number())],
        ),
        BuiltIn::ListDir => ("List a directory.", vec![("path", text())], vec![]),
        BuiltIn::Search => (
            "Search files for a regular expression, obeying ignore files. glob picks files, such as *.rs.",
            vec![("pattern", text())],
            vec![("path", text()), ("glob", text())],
        ),
        BuiltIn::WriteFile => ("Create or replace a whole file.", vec![("path", text()), ("content", text())], vec![]),
        BuiltIn::EditFile => (
            "Replace the exact text old with new. old must match once, unless all is true.",
            vec![("path", text()), ("old", text()), ("new", text())],
            vec![("all", json!({"type": "boolean"}))],
        ),
        BuiltIn::PatchFile => {
            ("Apply a unified diff to one file: all hunks or none.", vec![("path", text()), ("patch", text())], vec![])
        }
        BuiltIn::Shell => (
            "Run a shell command with no input. Background jobs end with it. The default timeout is 120 s.",
            vec![("command", text())],
            vec![("timeout_secs", number())],
        ),
        BuiltIn::FetchWebpage => {
            ("Fetch a web page's main content.", vec![("url", text())], vec![("format", one_of(&["markdown", "text"]))])
        }
        BuiltIn::WebSearch => ("Search the web.", vec![("query", text())], vec![]),
        BuiltIn::Memory => (
            "Keep notes for later sessions. remove deletes the line that holds text; replace rewrites the notebook.",
            vec![
                ("notebook", one_of(&["global", "agent", "project"])),
                ("action", one_of(&["read", "append", "remove", "replace"])),
            ],
            vec![("text", text())],
        ),
        BuiltIn::Delegate => (
            "Give a task to another agent, which sees nothing else, and get its answer.",
            vec![("agent", text()), ("task", text())],
            vec![],
        ),
    };
    let names: Vec<&str> = required.iter().map(|(name, _)| *name).collect();
    let properties: Value = required.into_iter().chain(optional).collect();
    let parameters = json!({"type": "object", "properties": properties, "required": names});
    ToolDefinition { name: text::spelling(tool), description: description.into(), parameters: parameters.into() }
}
