//! `/mcp` and `/mcp/direct`. No process keeps a session, so any process of the scope can take any request.

use std::borrow::Cow;
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use rmcp::model::{CustomResult, ProtocolVersion, RequestId, RequestMetaObject, ServerJsonRpcMessage, ServerResult};
use rmcp::service::RequestContext;
use rmcp::transport::common::http_header::JSON_MIME_TYPE;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::{App, request};
use crate::connectors::{CallOptions, Tool};
use crate::error::{Code, Error, Result, lock};
use crate::mcp_gateway::clients::Client;
use crate::mcp_gateway::{Backend, Caller, Handler, reply, the_two_tools};
use crate::{telemetry, text};

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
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

/// Work that goes on in a task if it is dropped, as a call in a session does when its connection is lost.
struct Lasting<T: Send + 'static>(Option<BoxFuture<'static, T>>);

/// A request's id, a tool's name, and the arguments.
type PlainCall = (RequestId, String, Map<String, Value>);

/// The little of a message that is needed before rmcp reads it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope<'a> {
    jsonrpc: &'a str,
    id: Option<RequestId>,
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    request_id: Option<RequestId>,
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(rename = "_meta")]
    meta: Option<RequestMetaObject>,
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
    let (endpoint, caller) = (Endpoint { app: app.clone(), direct, called: None }, Caller { client, session });
    let envelope: Envelope = serde_json::from_slice(&body).unwrap_or_default();
    match envelope.plain_call(&head.headers).filter(|_| caller.session.is_some()) {
        Some(call) => Ok(endpoint.answer(caller, call, head.headers).await),
        None => {
            let Envelope { method, params: Params { request_id, name, .. }, .. } = envelope;
            let method = method.into_owned();
            if let Some(call) = caller.session.clone().zip(request_id).filter(|_| method == "notifications/cancelled") {
                app.running.calls().get(&call).inspect(|stop| stop.cancel());
            }
            let request = Request::from_parts(head, body.into());
            Box::pin(endpoint.pass_to_rmcp(caller, method == "initialize", name, request)).await
        }
    }
}

impl Envelope<'_> {
    /// Most messages are a call that wants only its result. Anything else or amiss is for rmcp, which starts a whole
    /// service for each request.
    fn plain_call(&self, headers: &HeaderMap) -> Option<PlainCall> {
        let only = |name: HeaderName| {
            let mut values = headers.get_all(name).into_iter();
            values.next().filter(|_| values.next().is_none())?.to_str().ok()
        };
        let has_sessions = |version: &str| {
            ProtocolVersion::KNOWN_VERSIONS.iter().any(|known| known.as_str() == version && known.has_initialize())
        };
        let asks_more = |meta: &RequestMetaObject| {
            meta.get_progress_token().is_some() || meta.get_traceparent().is_some() || meta.protocol_version().is_some()
        };
        let plain = (self.jsonrpc, &*self.method) == ("2.0", "tools/call")
            && !self.params.meta.as_ref().is_some_and(asks_more)
            && only(ACCEPT)? == "application/json, text/event-stream"
            && only(CONTENT_TYPE)? == JSON_MIME_TYPE
            && has_sessions(only(VERSION)?)
            && only(SESSION).is_some();
        let arguments = self.params.arguments.map_or("{}", RawValue::get);
        plain.then(|| Some((self.id.clone()?, self.params.name.clone()?, serde_json::from_str(arguments).ok()?)))?
    }
}

impl Endpoint {
    async fn answer(self, caller: Caller, (id, name, arguments): PlainCall, mut headers: HeaderMap) -> Response {
        let call = async move {
            let outcome = self.run(&caller, &id, &name, arguments, CallOptions::default()).await;
            text::to_json(&match for_a_session(outcome) {
                Ok(result) => ServerJsonRpcMessage::response(result, id),
                Err(error) => ServerJsonRpcMessage::error(error, Some(id)),
            })
        };
        let body = Lasting(Some(Box::pin(call))).await;
        // The request's map has room for the response's headers.
        headers.clear();
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static(JSON_MIME_TYPE) });
        let mut response = Response::new(Body::from(body));
        *response.headers_mut() = headers;
        response
    }

    async fn pass_to_rmcp(
        mut self,
        caller: Caller,
        begins: bool,
        name: Option<String>,
        mut request: Request,
    ) -> Result<Response> {
        let mcp = self.app.mcp.clone();
        let begun = if begins { mcp.selections.new_session(&caller.client).await?.parse().ok() } else { None };
        if let Some(name) = name.filter(|_| self.direct && caller.session.is_none()) {
            self.called = mcp.tool(&caller.client, &name).await?;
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
        let mut response = service.handle(request).await.into_response();
        if let Some(id) = begun.filter(|_| response.status().is_success()) {
            response.headers_mut().insert(SESSION, id);
        }
        Ok(response)
    }

    async fn run(
        &self,
        caller: &Caller,
        id: &RequestId,
        name: &str,
        arguments: Map<String, Value>,
        mut options: CallOptions,
    ) -> Result<Value> {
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
        options: CallOptions,
    ) -> Result<Value> {
        self.run(caller(context)?, &context.id, name, arguments, options).await
    }

    fn is_direct(&self) -> bool {
        self.direct
    }

    fn definition(&self) -> Option<&Value> {
        Some(&self.called.as_ref()?.definition)
    }
}

/// A result as the revisions that have sessions take it.
fn for_a_session(outcome: Result<Value>) -> Result<ServerResult, ErrorData> {
    let fits = |result: &Value| {
        result["content"].is_array()
            && result.get("resultType").is_none()
            && result.get("structuredContent").is_none_or(Value::is_object)
    };
    match outcome {
        Ok(result) if fits(&result) => Ok(ServerResult::CustomResult(CustomResult(result))),
        outcome => {
            let mut result = ServerResult::CallToolResult(reply(outcome)?);
            result.strip_result_type_for_legacy_peer();
            result.strip_non_object_output_for_legacy_peer();
            Ok(result)
        }
    }
}

impl<T: Send + 'static> Future for Lasting<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        // It is out of its place while it runs, so one that panics is not taken up again.
        let mut work = self.0.take().expect("it is not polled after it has ended");
        let outcome = work.as_mut().poll(context);
        self.0 = outcome.is_pending().then_some(work);
        outcome
    }
}

impl<T: Send + 'static> Drop for Lasting<T> {
    fn drop(&mut self) {
        self.0.take().map(|work| tokio::spawn(telemetry::carry(work)));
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
