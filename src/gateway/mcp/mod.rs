//! `/mcp` and `/mcp/direct`. No process keeps a session, so any process of the scope can take any request.

mod envelope;
mod plain;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::HeaderName;
use rmcp::RoleServer;
use rmcp::model::RequestId;
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use self::envelope::{Envelope, Params};
use super::{App, request};
use crate::connectors::{CallOptions, Tool, ToolResult};
use crate::error::{Code, Error, Result, lock};
use crate::mcp_gateway::clients::Client;
use crate::mcp_gateway::{Backend, Caller, Handler, the_two_tools};
use crate::telemetry;

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const MAX_MESSAGE_MIB: usize = 16;

/// The calls that are running in sessions. There, a notice cancels one, and a lost connection does not.
#[derive(Default)]
pub struct Running(Mutex<HashMap<(String, RequestId), CancellationToken>>);

#[derive(Clone)]
struct Endpoint {
    app: App,
    direct: bool,
    called: Option<Arc<Tool>>,
}

pub async fn serve(app: &App, client: Arc<Client>, direct: bool, request: Request) -> Result<Response> {
    let session = request.headers().get(SESSION).map(|id| id.to_str().unwrap_or_default().to_owned());
    if let Some(id) = &session
        && !app.mcp.selections.is_session(&client, id).await?
    {
        return Err(Error::not_found("there is no such MCP session").hint("initialize again, without its id"));
    }
    let (head, body) = request.into_parts();
    let body = request::whole(&head.headers, body, MAX_MESSAGE_MIB).await?;
    let envelope = Envelope::read(&body);
    let begun = match &*envelope.method {
        "initialize" => Box::pin(app.mcp.selections.new_session(&client)).await?.parse().ok(),
        _ => None,
    };
    let (endpoint, caller) = (Endpoint { app: app.clone(), direct, called: None }, Caller { client, session });
    let mut response = match envelope.plain(&head.headers, &body) {
        Some(plain) => plain.answer(endpoint, caller, head.headers).await,
        None => {
            let Envelope { method, params: Params { request_id, name, .. }, .. } = envelope;
            if let Some(call) = caller.session.clone().zip(request_id).filter(|_| method == "notifications/cancelled") {
                app.running.calls().get(&call).inspect(|stop| stop.cancel());
            }
            Box::pin(endpoint.pass_to_rmcp(caller, name, Request::from_parts(head, body.into()))).await?
        }
    };
    if let Some(id) = begun.filter(|_| response.status().is_success()) {
        response.headers_mut().insert(SESSION, id);
    }
    Ok(response)
}

impl Endpoint {
    async fn pass_to_rmcp(mut self, caller: Caller, name: Option<String>, mut request: Request) -> Result<Response> {
        if let Some(name) = name.filter(|_| self.direct && caller.session.is_none()) {
            self.called = self.app.mcp.tool(&caller.client, &name).await?;
        }
        // Host and Origin have been checked, as for every route.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_MESSAGE_MIB << 20)
            .disable_allowed_hosts();
        let handler = move || Ok(Handler(self.clone()));
        let service = StreamableHttpService::new(handler, Arc::new(NeverSessionManager::default()), config);
        request.extensions_mut().insert(caller);
        telemetry::suspend(request.extensions_mut());
        Ok(service.handle(request).await.into_response())
    }

    async fn list(&self, caller: &Caller) -> Result<Vec<Value>> {
        if !self.direct {
            return Ok(the_two_tools());
        }
        let shelf = self.app.mcp.tools(&caller.client).await?;
        let renamed = shelf.tools.iter().map(|tool| {
            let mut definition = tool.definition.clone();
            definition["name"] = tool.wire_name.clone().into();
            definition
        });
        Ok(renamed.collect())
    }

    async fn run(
        &self,
        caller: &Caller,
        id: &RequestId,
        name: &str,
        arguments: Map<String, Value>,
        mut options: CallOptions,
    ) -> Result<ToolResult> {
        let (app, _held) = (&self.app, self.app.engine.hold()?);
        let call = caller.session.clone().map(|session| (session, id.clone()));
        if let Some(call) = &call {
            options.stop = CancellationToken::new();
            app.running.calls().insert(call.clone(), options.stop.clone());
        }
        let outcome = match self.direct {
            true => app.mcp.call_direct(caller, name, arguments, options).await,
            false => app.mcp.call(caller, name, arguments, options).await,
        };
        call.and_then(|call| app.running.calls().remove(&call));
        outcome
    }
}

impl Backend for Endpoint {
    async fn tools(&self, context: &RequestContext<RoleServer>) -> Result<Vec<Value>> {
        self.list(caller(context)?).await
    }

    async fn call(
        &self,
        context: &RequestContext<RoleServer>,
        name: &str,
        arguments: Map<String, Value>,
        options: CallOptions,
    ) -> Result<ToolResult> {
        self.run(caller(context)?, &context.id, name, arguments, options).await
    }

    fn is_direct(&self) -> bool {
        self.direct
    }

    fn definition(&self) -> Option<&Value> {
        Some(&self.called.as_ref()?.definition)
    }
}

impl Running {
    fn calls(&self) -> MutexGuard<'_, HashMap<(String, RequestId), CancellationToken>> {
        lock(&self.0)
    }
}

fn caller(context: &RequestContext<RoleServer>) -> Result<&Caller> {
    let head = context.extensions.get::<http::request::Parts>();
    head.and_then(|head| head.extensions.get()).ok_or_else(|| Code::Internal.error("a request has no caller"))
}
