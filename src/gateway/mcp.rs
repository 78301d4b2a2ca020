//! `/mcp` and `/mcp/direct`. No process keeps a session, so any process of the scope can take any request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use axum::{Extension, Router};

use rmcp::RoleServer;
use rmcp::model::RequestId;
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::{App, request};
use crate::connectors::{CallOptions, Tool};
use crate::error::{Code, Error, Result, lock};
use crate::mcp_gateway::clients::Client;
use crate::mcp_gateway::{Backend, Caller, Handler, the_two_tools};

const SESSION: &str = "mcp-session-id";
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

/// The little of a message that is needed before rmcp reads it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    method: String,
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    request_id: Option<RequestId>,
    name: Option<String>,
}

pub fn router(app: &App) -> Router<App> {
    Router::new().route("/mcp", endpoint(app, false)).route("/mcp/direct", endpoint(app, true))
}

fn endpoint(app: &App, direct: bool) -> MethodRouter<App> {
    let app = app.clone();
    post(async move |Extension(client): Extension<Arc<Client>>, request: Request| -> Result<Response> {
        let selections = &app.mcp.selections;
        let session = request.headers().get(SESSION).map(|id| id.to_str().unwrap_or_default().to_owned());
        if let Some(id) = &session
            && !selections.is_session(&client, id).await?
        {
            return Err(Error::not_found("there is no such MCP session").hint("initialize again, without its id"));
        }
        let (mut head, body) = request.into_parts();
        let body = request::whole(&head.headers, body, MAX_MESSAGE_MIB).await?;
        let Envelope { method, params } = serde_json::from_slice(&body).unwrap_or_default();
        if let Some(call) = session.clone().zip(params.request_id).filter(|_| method == "notifications/cancelled") {
            app.running.calls().get(&call).inspect(|stop| stop.cancel());
        }
        let begun = if method == "initialize" { selections.new_session(&client).await?.parse().ok() } else { None };
        let called = match params.name.filter(|_| direct && session.is_none()) {
            Some(name) => app.mcp.tool(&client, &name).await?,
            None => None,
        };
        let endpoint = Endpoint { app: app.clone(), direct, called };
        // Host and Origin have been checked, as for every route.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_MESSAGE_MIB << 20)
            .disable_allowed_hosts();
        let handler = move || Ok(Handler(endpoint.clone()));
        let service = StreamableHttpService::new(handler, Arc::new(NeverSessionManager::default()), config);
        head.extensions.insert(Caller { client, session });
        let mut response = Box::pin(service.handle(Request::from_parts(head, Body::from(body)))).await.into_response();
        if let Some(id) = begun.filter(|_| response.status().is_success()) {
            response.headers_mut().insert(SESSION, id);
        }
        Ok(response)
    })
}

impl Backend for Endpoint {
    async fn tools(&self, context: &RequestContext<RoleServer>) -> Result<Vec<Value>> {
        if !self.direct {
            return Ok(the_two_tools());
        }
        let shelf = self.app.mcp.tools(&caller(context)?.client).await?;
        let renamed = shelf.tools.iter().map(|tool| {
            let mut definition = tool.definition.clone();
            definition["name"] = tool.wire_name.clone().into();
            definition
        });
        Ok(renamed.collect())
    }

    async fn call(
        &self,
        context: &RequestContext<RoleServer>,
        name: &str,
        arguments: Map<String, Value>,
        mut options: CallOptions,
    ) -> Result<Value> {
        let (app, caller, _held) = (&self.app, caller(context)?, self.app.engine.hold()?);
        let call = caller.session.clone().map(|session| (session, context.id.clone()));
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
