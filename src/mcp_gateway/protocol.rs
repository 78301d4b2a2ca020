//! The gateway's tools in MCP's terms, on rmcp, for any transport.

use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ResultType, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use crate::connectors::{CallOptions, ToolResult};
use crate::error::{Code, Result};
use crate::ranking::{EXECUTE, FIND, Query};
use crate::text;

const INSTRUCTIONS: &str = "\
This gateway stands in front of many tools. For each step of your work, call find_tool with the step in plain words. \
Choose one of its candidates, write arguments that fit that candidate's input_schema, get your user's approval if \
the action needs it, and call execute_tool. A selection lasts five minutes and runs one call. A failed call is never \
retried for you: its error begins with a code, and says what to do.";

/// Reports of progress that wait for a slow client. Later ones are dropped.
pub const HELD_REPORTS: usize = 64;

/// Where calls go.
pub trait Backend: Send + Sync + 'static {
    /// Whether it lists the tools themselves, in place of `find_tool` and `execute_tool`.
    fn is_direct(&self) -> bool {
        false
    }

    fn tools(&self, _: &RequestContext<RoleServer>) -> impl Future<Output = Result<Vec<Value>>> + Send {
        async { Ok(the_two_tools()) }
    }

    fn call(
        &self,
        context: &RequestContext<RoleServer>,
        name: &str,
        arguments: Map<String, Value>,
        options: CallOptions,
    ) -> impl Future<Output = Result<ToolResult>> + Send;

    /// Of the tool that is being called, by which rmcp checks the `Mcp-Param-*` headers.
    fn definition(&self) -> Option<&Value> {
        None
    }
}

pub struct Handler<B>(pub B);

impl<B: Backend> ServerHandler for Handler<B> {
    fn get_info(&self) -> ServerConfig {
        let info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("muaz", env!("CARGO_PKG_VERSION")));
        if self.0.is_direct() { info } else { info.with_instructions(INSTRUCTIONS) }
    }

    fn get_tool(&self, _: &str) -> Option<rmcp::model::Tool> {
        serde::Deserialize::deserialize(self.0.definition()?).ok()
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.is_some_and(|page| page.cursor.is_some()) {
            return Err(ErrorData::invalid_params("the list has one page, so there is no such cursor", None));
        }
        listing(self.0.tools(&context).await)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let token = context.meta.get_progress_token();
        let (sender, mut reports) = mpsc::channel::<ProgressNotificationParam>(HELD_REPORTS);
        let options = CallOptions { stop: context.ct.clone(), progress: token.is_some().then_some(sender) };
        let relay = async {
            while let (Some(token), Some(mut report)) = (&token, reports.recv().await) {
                report.progress_token = token.clone();
                let _ = context.peer.notify_progress(report).await;
            }
        };
        let call = Box::pin(self.0.call(&context, &request.name, request.arguments.unwrap_or_default(), options));
        let served = context.extensions.get::<http::request::Parts>().map(|head| &head.extensions);
        let call = crate::telemetry::resume(served, context.meta.get_traceparent(), call);
        reply(tokio::join!(call, relay).0).map(Into::into)
    }
}

pub fn listing(tools: Result<Vec<Value>>) -> Result<ListToolsResult, ErrorData> {
    let tools = tools.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
    let tools = tools.into_iter().filter_map(|tool| serde_json::from_value(tool).ok());
    let list = ListToolsResult::with_all_items(tools.collect());
    Ok(ListToolsResult { ttl_ms: Some(0), cache_scope: Some(CacheScope::Private), ..list })
}

/// How a call ended, as its client is told. A failure is a result that a model can read, unless there is no such tool.
pub fn reply(outcome: Result<ToolResult>) -> Result<CallToolResult, ErrorData> {
    match outcome.and_then(|result| result.read::<CallToolResult>()) {
        Ok(mut result) => {
            result.result_type = Some(ResultType::COMPLETE);
            Ok(result)
        }
        Err(error) if error.code == Code::UnknownTool => Err(ErrorData::invalid_params(error.to_string(), None)),
        Err(error) => {
            Ok(CallToolResult::error(vec![ContentBlock::text(format!("{}: {error}", text::spelling(error.code)))]))
        }
    }
}

pub fn the_two_tools() -> Vec<Value> {
    let choice = json!({
        "selection_id": {"type": "string", "description": "From find_tool"},
        "tool_id": {"type": "string", "description": "One of that selection's candidates"},
        "arguments": {"type": "object", "description": "As the candidate's input_schema says"},
    });
    vec![
        json!({
            "name": FIND,
            "description": "Find the tool for one step of a task. Gives up to five candidates with their schemas, and a \
                selection_id for execute_tool. status is selected (the first is a clear choice), shortlist or no_match.",
            "inputSchema": Query::schema(),
            "annotations": {"readOnlyHint": true},
        }),
        json!({
            "name": EXECUTE,
            "description": "Run one candidate from find_tool, and get its result. It may change things. A selection runs once.",
            "inputSchema": {"type": "object", "properties": choice, "required": ["selection_id", "tool_id", "arguments"]},
        }),
    ]
}
