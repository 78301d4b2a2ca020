//! The built-in tools, and the decision on who may call them.
//!
//! A call that fails is a result for the model to read, never the end of a turn.

mod access;
mod call;
pub mod command_line;
mod connector;
mod custom;
pub mod edit;
mod finding;
mod grant;
pub mod html;
pub mod memory;
mod read;
mod search;
mod shell;
mod web;
mod web_search;

use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub use self::access::Access;
pub use self::call::{Call, definition};
pub use self::grant::Grant;
use crate::connectors::{CallOptions, Entry, Known, Owner, Terms, Tool};
use crate::error::{Code, Error, Result, blocking};
use crate::plugins::agents::ToolSearch;
use crate::plugins::skills::Skills;
use crate::process::Allowance;
use crate::providers::{Image, ToolDefinition};
use crate::ranking::{EXECUTE, FIND, Finder};
use crate::services::Services;
use crate::settings::{BuiltIn, Level, ToolName};
use crate::workspace::Workspace;

/// The most of a tool's output that is stored.
pub const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// The most of it that the model is given.
pub const MAX_RESULT_CHARS: usize = 50_000;

#[derive(Clone, Debug)]
pub struct Output {
    pub text: String,
    pub images: Vec<Image>,
    pub is_error: bool,
}

/// One agent's tools in one directory.
pub struct Toolbox {
    pub services: Arc<Services>,
    pub access: Arc<Access>,
    pub workspace: Arc<Workspace>,
    pub skills: Skills,
    pub agent_name: String,
    pub session: uuid::Uuid,
    pub finder: Arc<Finder>,
    pub tool_search: ToolSearch,
    /// None for an agent that names no connector. An error here must not stop its other tools.
    pub known: Option<Result<Arc<Known>>>,
    /// Variables that hold providers' keys.
    pub withheld: Vec<String>,
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self { text, images: Vec::new(), is_error: false }
    }
}

impl From<Error> for Output {
    fn from(error: Error) -> Self {
        Self::error(error.to_string())
    }
}

impl Output {
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..text.into().into() }
    }
}

impl Toolbox {
    /// The tools that the model is shown.
    pub fn definitions(&self) -> Vec<ToolDefinition> {
        let built_in =
            BuiltIn::ALL.into_iter().filter(|tool| self.access.level(&ToolName::BuiltIn(*tool)) > Level::Off);
        let connectors = if self.searches() {
            self.search_definitions().into()
        } else {
            self.connector_tools().map(|tool| tool.for_model()).collect::<Vec<_>>()
        };
        built_in.map(definition).chain(connectors).collect()
    }

    pub fn parse(&self, name: &str, arguments: &Value) -> Result<Call> {
        match self.known().and_then(|known| known.tool(name)) {
            Some(tool) => Ok(Call::Connector {
                tool: tool.clone(),
                arguments: arguments.as_object().cloned().unwrap_or_default(),
            }),
            None if name == FIND && self.searches() => call::read(arguments, name).map(Call::Find),
            None if name == EXECUTE && self.searches() => self.chosen(arguments),
            None => Call::parse(name, arguments),
        }
    }

    /// Learns the tools of the agent's connectors that have none remembered. Gives what is wrong with any of them.
    pub async fn attach(&mut self) -> Vec<Error> {
        let known = match &self.known {
            None => return Vec::new(),
            Some(Err(error)) => return vec![error.clone()],
            Some(Ok(known)) => known.clone(),
        };
        let (mut unlearnt, mut problems) = (Vec::<Arc<Entry>>::new(), Vec::new());
        for name in self.access.connectors() {
            match known.entry(name) {
                Ok(entry) if entry.tools.is_none() && (entry.is_on() || entry.connector.is_err()) => {
                    unlearnt.push(entry.clone())
                }
                Ok(_) => {}
                Err(error) => problems.push(error),
            }
        }
        if !unlearnt.is_empty() {
            problems.extend(self.finder.connectors.learn(&unlearnt, &self.terms()).await);
            self.known = Some(self.finder.connectors.known().await);
        }
        let is_stray = |known: &Known, server: &str, id: &str| {
            known.entries.get(server).is_some_and(|entry| !entry.usable_tools().is_empty()) && known.tool(id).is_none()
        };
        let strays = self
            .access
            .named_tools()
            .filter(|(server, id)| self.known().is_some_and(|known| is_stray(known, server, id)));
        problems.extend(strays.map(|(_, id)| {
            Error::not_found(format_args!("the agent has a rule for `{id}`, but there is no such tool"))
                .hint("`muaz mcp tools` lists them")
        }));
        problems
    }

    fn known(&self) -> Option<&Known> {
        self.known.as_ref()?.as_deref().ok()
    }

    fn connector_tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        let entries = self.access.connectors().filter_map(|name| self.known()?.entries.get(name));
        entries
            .flat_map(|entry| entry.usable_tools())
            .filter(|tool| self.access.level(&ToolName::Connector(tool.id.clone())) > Level::Off)
    }

    fn terms(&self) -> Terms {
        let network = self.access.chain().map(|access| access.settings.network).max().unwrap_or_default();
        Terms {
            settings: self.access.settings.for_agent(network, &Default::default()),
            dir: Some(self.workspace.dir().into()),
        }
    }

    /// The diff that an edit would make. An error means that the call could not succeed, so nobody need be asked.
    pub async fn preview(&self, call: &Call) -> Result<Option<String>> {
        if !matches!(call, Call::WriteFile { .. } | Call::EditFile { .. } | Call::PatchFile { .. }) {
            return Ok(None);
        }
        let (workspace, call) = (self.workspace.clone(), call.clone());
        blocking(move || edit::preview(&workspace, &call)).await.map(Some)
    }

    /// Runs a call that [`Access::decide`] or a person has allowed.
    pub async fn run(&self, call: Call, stop: &CancellationToken) -> Output {
        let stopped = || Output::error("stopped before it finished");
        let measured = crate::telemetry::tool_call(&String::from(call.tool()));
        let output = if call.is_read_only() {
            stop.run_until_cancelled(measured.within(self.dispatch(call, stop))).await.unwrap_or_else(|| Ok(stopped()))
        } else {
            measured.within(self.dispatch(call, stop)).await
        };
        measured.end_call(output.as_ref().map(|output| output.is_error));
        output.unwrap_or_else(Output::from)
    }

    async fn dispatch(&self, call: Call, stop: &CancellationToken) -> Result<Output> {
        let (services, access, workspace) = (&self.services, &self.access, self.workspace.clone());
        match call {
            Call::ReadFile { path, offset, limit } => {
                let (workspace, path) = self.reader(path);
                blocking(move || read::read_file(&workspace, &path, offset, limit)).await
            }
            Call::ListDir { .. } => {
                let (workspace, path) = self.reader(call.subject().text().into());
                blocking(move || read::list_dir(&workspace, &path)).await
            }
            Call::Search { pattern, path, glob } => {
                let ((workspace, path), stop) = (self.reader(path.unwrap_or_default()), stop.clone());
                blocking(move || search::search(&workspace, &pattern, &path, glob.as_deref(), &stop)).await
            }
            Call::WriteFile { .. } | Call::EditFile { .. } | Call::PatchFile { .. } => {
                blocking(move || edit::apply(&workspace, &call)).await
            }
            Call::Shell { command, timeout_secs } => {
                shell::run(&services.deployment, &self.allowance(), workspace.dir(), &command, timeout_secs, stop).await
            }
            Call::FetchWebpage { url, format } => web::fetch_webpage(&services.egress, access, &url, format).await,
            Call::WebSearch { query } => web_search::search(services, access, &query).await,
            Call::Memory { notebook, action, text } => {
                let path = notebook.document(&self.agent_name, workspace.dir());
                memory::run(&services.store.documents, &path, action, &text.unwrap_or_default()).await
            }
            Call::Connector { tool, arguments } => {
                let known = self.known().ok_or_else(|| Error::not_found("the agent has no connectors"))?;
                let (owner, options) =
                    (Owner::Session(self.session), CallOptions { stop: stop.clone(), progress: None });
                let result = self
                    .finder
                    .connectors
                    .call(
                        &owner,
                        (known, &tool),
                        || Ok(arguments),
                        &Arc::new(self.terms()),
                        options,
                        || async { Ok(()) },
                    )
                    .await?;
                Ok(connector::output(&result.read()?))
            }
            Call::Find(query) => self.find(&query).await,
            Call::Delegate { .. } => Err(Code::Internal.error("only the turn loop can delegate")),
        }
    }

    /// The agent's own skills are the one thing that it may read outside its working directory.
    fn reader(&self, path: String) -> (Arc<Workspace>, String) {
        let outside = !self.skills.all.is_empty() && self.workspace.resolve(&path).is_err();
        let in_skill = outside.then(|| self.skills.reader(&self.workspace, &path)).flatten();
        in_skill.map_or_else(|| (self.workspace.clone(), path), |(reader, path)| (reader.into(), path))
    }

    fn allowance(&self) -> Allowance {
        let settings = &self.access.settings;
        let search_key = settings.web_search.api_key.iter().flat_map(|key| crate::secrets::names_in(key));
        Allowance {
            workspace: settings.boundary().unwrap_or(self.workspace.dir()).into(),
            network: self.access.chain().all(|access| access.settings.shell_has_network()),
            tcp_ports: settings.sandbox_ports().into(),
            scratch: self.services.deployment.shell_home(&self.services.deployment.scope),
            read: self.skills.dirs(),
            withheld: self.withheld.iter().cloned().chain(search_key.map(String::from)).collect(),
        }
    }
}
