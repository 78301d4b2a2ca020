//! muaz as an MCP server: every check between an outside client and a connector's tool.

pub mod clients;
mod protocol;
mod selection;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use self::clients::{Client, Clients};
pub use self::protocol::{Backend, HELD_REPORTS, Handler, listing, reply, the_two_tools};
use self::selection::{LIFETIME_SECS, Selections};
use crate::audit::{Actor, Audit};
use crate::connectors::{CallOptions, Known, Owner, Terms, Tool, ToolResult};
use crate::error::{Code, Error, Result, lock};
use crate::ranking::{Candidate, EXECUTE, FIND, Finder, Found, Query, Shelf, Verdict};
use crate::services::Services;
use crate::settings::{ToolName, config};
use crate::store::Cached;
use crate::text;

/// The audit log's actions for this gateway begin with this.
pub const ACTIVITY: &str = "gateway.";

pub struct McpGateway {
    pub clients: Clients,
    pub selections: Selections,
    services: Arc<Services>,
    finder: Arc<Finder>,
    terms: Cached<Terms>,
    /// By the clients' lists of tools.
    views: Mutex<HashMap<Vec<String>, Arc<View>>>,
}

/// Who is calling, and in which MCP session if its revision has them.
#[derive(Clone)]
pub struct Caller {
    pub client: Arc<Client>,
    pub session: Option<String>,
}

/// What a client may use, as things stand.
struct View {
    known: Arc<Known>,
    terms: Arc<Terms>,
    shelf: Arc<Shelf>,
}

#[derive(Deserialize)]
struct Choice {
    selection_id: String,
    tool_id: String,
    arguments: Option<Map<String, Value>>,
}

/// What `find_tool` gives.
#[derive(Serialize)]
struct Offer {
    status: Verdict,
    ranker: config::Ranker,
    #[serde(skip_serializing_if = "Option::is_none")]
    selection_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_in: Option<u32>,
    candidates: Vec<Candidate>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Structured<'a> {
    content: [Text<'a>; 1],
    structured_content: &'a RawValue,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
struct Text<'a> {
    text: &'a str,
}

impl McpGateway {
    pub fn new(finder: Arc<Finder>) -> Arc<Self> {
        let services = finder.connectors.services.clone();
        let (clients, selections) = (Clients::new(services.clone()), Selections::new(services.clone()));
        Arc::new(Self { clients, selections, services, finder, terms: Cached::default(), views: Mutex::default() })
    }

    pub async fn tools(&self, client: &Client) -> Result<Arc<Shelf>> {
        Ok(self.view(client).await?.shelf.clone())
    }

    /// One of [`Self::tools`], by the name that it is listed under.
    pub async fn tool(&self, client: &Client, name: &str) -> Result<Option<Arc<Tool>>> {
        let view = self.view(client).await?;
        Ok(view.by_wire_name(name).filter(|tool| admit(&view.known, &view.terms, client, tool).is_ok()).cloned())
    }

    pub async fn search(&self, client: &Client, query: &Query) -> Result<Found> {
        let view = self.view(client).await?;
        self.finder.find(&view.shelf, query, &view.terms.settings).await
    }

    /// `find_tool` or `execute_tool`.
    pub async fn call(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Map<String, Value>,
        options: CallOptions,
    ) -> Result<ToolResult> {
        match name {
            FIND => {
                let found = Box::pin(self.find(caller, arguments)).await;
                let word = found.as_ref().map(|(status, _)| status.as_str());
                self.record(caller, "find", "", word).await;
                let (_, found) = found?;
                let content = [Text { text: found.get() }];
                ToolResult::new(text::to_raw(&Structured { content, structured_content: &found }))
            }
            EXECUTE => {
                let Choice { selection_id, tool_id, arguments } = parse(arguments)?;
                let view = self.view(&caller.client).await?;
                let outcome = self
                    .execute(caller, &view, (&selection_id, &tool_id), arguments.unwrap_or_default(), options)
                    .await;
                self.record_call(caller, view.known.tool(&tool_id), outcome).await
            }
            _ => Err(no_such_tool(name)),
        }
    }

    /// A tool by its own name, with no selection.
    pub async fn call_direct(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Map<String, Value>,
        options: CallOptions,
    ) -> Result<ToolResult> {
        let view = self.view(&caller.client).await?;
        let tool = view.by_wire_name(name).ok_or_else(|| no_such_tool(name))?;
        let outcome = async {
            // To this client, one that it may not use is one that is not there.
            admit(&view.known, &view.terms, &caller.client, tool)
                .map_err(|error| if error.code == Code::Forbidden { no_such_tool(name) } else { error })?;
            self.run(caller, &view, tool, || tool.check(arguments), options).await
        };
        self.record_call(caller, Some(tool), outcome.await).await
    }

    /// Gives the search's status too.
    async fn find(&self, caller: &Caller, arguments: Map<String, Value>) -> Result<(String, Box<RawValue>)> {
        let found = self.search(&caller.client, &parse(arguments)?).await.map_err(|error| match error.code {
            Code::InvalidRequest => Error { code: Code::InvalidArguments, ..error },
            _ => error,
        })?;
        let Found { status, ranker, candidates } = found;
        let tools: Vec<&Tool> = candidates.iter().map(|candidate| &*candidate.tool).collect();
        let selection_id = if tools.is_empty() { None } else { Some(self.selections.issue(caller, &tools).await?) };
        let expires_in = selection_id.is_some().then_some(LIFETIME_SECS);
        Ok((text::spelling(status), text::to_raw(&Offer { status, ranker, selection_id, expires_in, candidates })))
    }

    async fn execute(
        &self,
        caller: &Caller,
        view: &View,
        (selection_id, tool_id): (&str, &str),
        arguments: Map<String, Value>,
        options: CallOptions,
    ) -> Result<ToolResult> {
        let selection = self.selections.open(caller, selection_id, tool_id).await?;
        let tool = view.known.tool(tool_id).ok_or_else(|| changed(tool_id))?;
        admit(&view.known, &view.terms, &caller.client, tool)?;
        if !selection.saw(tool) {
            return Err(changed(tool_id));
        }
        let arguments = tool.check(arguments)?;
        self.selections.spend(&selection).await?;
        self.run(caller, view, tool, || Ok(arguments), options).await
    }

    async fn run(
        &self,
        caller: &Caller,
        view: &View,
        tool: &Tool,
        arguments: impl FnOnce() -> Result<Map<String, Value>>,
        options: CallOptions,
    ) -> Result<ToolResult> {
        let still_admitted = || async {
            let (now, ()) = tokio::try_join!(self.view(&caller.client), self.clients.confirm(&caller.client))?;
            match now.known.tool(&tool.id) {
                Some(same) if same.digest() == tool.digest() => admit(&now.known, &now.terms, &caller.client, same),
                _ => Err(changed(&tool.id)),
            }
        };
        let owner = Owner::Client(caller.client.identity().into());
        let measured = crate::telemetry::tool_call(&tool.id);
        let outcome = measured
            .within(self.finder.connectors.call(
                &owner,
                (&view.known, tool),
                arguments,
                &view.terms,
                options,
                still_admitted,
            ))
            .await;
        measured.end_call(outcome.as_ref().map(|result| result.is_error));
        outcome
    }

    async fn view(&self, client: &Client) -> Result<Arc<View>> {
        let read = || async { Ok(Terms { settings: self.services.settings().await?, dir: None }) };
        let terms = self.terms.get(&self.services.store.documents, &[config::FILE], read);
        let (known, terms) = tokio::try_join!(self.finder.connectors.known(), terms)?;
        let mut views = lock(&self.views);
        let current = |view: &Arc<View>| Arc::ptr_eq(&view.known, &known) && Arc::ptr_eq(&view.terms, &terms);
        if let Some(view) = views.get(&client.tools).filter(|view| current(view)) {
            return Ok(view.clone());
        }
        views.retain(|_, view| current(view));
        let all = known.entries.values().flat_map(|entry| entry.usable_tools());
        let permitted = all.filter(|tool| may_use(&terms, client, tool) && tool.enabled);
        let view = Arc::new(View { shelf: self.finder.shelf(permitted.cloned().collect()), known, terms });
        views.insert(client.tools.clone(), view.clone());
        Ok(view)
    }

    async fn record_call(
        &self,
        caller: &Caller,
        tool: Option<&Arc<Tool>>,
        outcome: Result<ToolResult>,
    ) -> Result<ToolResult> {
        let word = outcome.as_ref().map(|result| if result.is_error { "error" } else { "ok" });
        self.record(caller, "call", tool.map_or("", |tool| &tool.id), word).await;
        outcome
    }

    /// A tool that has run must give its result, so a record that cannot be written is only logged.
    async fn record(&self, caller: &Caller, action: &str, target: &str, outcome: Result<&str, &Error>) {
        let audit = Audit::ended(Actor::Api, &[ACTIVITY, action].concat(), target, outcome);
        let audit = Audit { actor: ["client:", &caller.client.name].concat(), ..audit };
        if let Err(error) = audit.write(&self.services.store.journal).await {
            tracing::warn!("a call is missing from the audit log: {error}");
        }
    }
}

impl View {
    fn by_wire_name(&self, name: &str) -> Option<&Arc<Tool>> {
        self.known.tool(name).filter(|tool| tool.wire_name == name)
    }
}

fn may_use(terms: &Terms, client: &Client, tool: &Tool) -> bool {
    let name = ToolName::Connector(tool.id.clone());
    client.may_call(&name) && !terms.settings.blocks(&name)
}

fn admit(known: &Known, terms: &Terms, client: &Client, tool: &Tool) -> Result<()> {
    match may_use(terms, client, tool) {
        true if tool.enabled => Ok(()),
        true if known.enabled_as(tool).is_some() => Err(changed(&tool.id)),
        _ => Err(Code::Forbidden
            .error(format_args!("`{}` is not enabled for this client", tool.id))
            .hint("call find_tool again, or ask the gateway's owner to enable it")),
    }
}

fn changed(id: &str) -> Error {
    Code::SchemaChangedRediscover
        .error(format_args!("`{}` has changed or gone, so it did not run", text::head(id, 200)))
        .hint("look for it again once the gateway's owner has reviewed it with `muaz mcp tools` and enabled it")
}

fn no_such_tool(name: &str) -> Error {
    Code::UnknownTool.error(format_args!("there is no tool `{}`", text::head(name, 200)))
}

fn parse<T: serde::de::DeserializeOwned>(arguments: Map<String, Value>) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|error| {
        Code::InvalidArguments.error(text::one_line(&error.to_string(), 400)).hint("correct them, and call again")
    })
}
