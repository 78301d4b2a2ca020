//! The ordinary messages of a session, answered in place. rmcp starts a whole service for each request, so it gets only
//! what is unusual or amiss.

use std::borrow::Cow;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use rmcp::model::{
    InitializeRequestParams, JsonRpcResponse, JsonRpcVersion2_0, ProgressNotification, ProgressNotificationParam,
    ProgressToken, ProtocolVersion, RequestId, RequestMetaObject, ServerJsonRpcMessage, ServerNotification,
    ServerResult,
};
use rmcp::transport::common::http_header::JSON_MIME_TYPE;
use rmcp::{ErrorData, ServerHandler};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::{Endpoint, SESSION};
use crate::connectors::{CallOptions, ToolResult};
use crate::error::Result;
use crate::gateway::reply::{event, event_stream};
use crate::mcp_gateway::{Caller, HELD_REPORTS, Handler, listing, reply};
use crate::{telemetry, text};

const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const USUAL_ACCEPT: [&str; 2] = ["application/json, text/event-stream", "text/event-stream, application/json"];

/// The little of a message that tells who answers it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Envelope<'a> {
    jsonrpc: &'a str,
    #[serde(deserialize_with = "never_null")]
    id: Option<RequestId>,
    #[serde(borrow)]
    pub method: Cow<'a, str>,
    #[serde(borrow)]
    pub params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Params<'a> {
    pub request_id: Option<RequestId>,
    pub name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(borrow)]
    cursor: Option<&'a RawValue>,
    #[serde(rename = "_meta")]
    meta: Option<RequestMetaObject>,
}

pub enum Plain {
    Initialize(RequestId, Box<InitializeRequestParams>),
    Initialized,
    List(RequestId),
    Call(Call),
}

pub struct Call {
    id: RequestId,
    name: String,
    arguments: Map<String, Value>,
    progress: Option<ProgressToken>,
}

#[derive(Deserialize)]
struct Hello {
    params: Box<InitializeRequestParams>,
}

/// Work that goes on in a task if it is dropped, as a call in a session does when its connection is lost.
struct Lasting<T: Send + 'static>(Option<BoxFuture<'static, T>>);

fn never_null<'de, D: Deserializer<'de>>(id: D) -> Result<Option<RequestId>, D::Error> {
    RequestId::deserialize(id).map(Some)
}

impl Envelope<'_> {
    /// `body` is what this was read from.
    pub fn plain(&self, headers: &HeaderMap, body: &[u8]) -> Option<Plain> {
        let only = |name: HeaderName| {
            let mut values = headers.get_all(name).into_iter();
            values.next().filter(|_| values.next().is_none())?.to_str().ok()
        };
        let has_sessions = |version: &str| {
            ProtocolVersion::KNOWN_VERSIONS.iter().any(|known| known.as_str() == version && known.has_initialize())
        };
        let asks_more =
            |meta: &RequestMetaObject| meta.get_traceparent().is_some() || meta.protocol_version().is_some();
        let usual = self.jsonrpc == "2.0"
            && !self.params.meta.as_ref().is_some_and(asks_more)
            && USUAL_ACCEPT.contains(&only(ACCEPT)?)
            && only(CONTENT_TYPE)? == JSON_MIME_TYPE;
        let in_session = only(SESSION).and(only(VERSION)).is_some_and(has_sessions);
        match (&*self.method, self.id.clone()) {
            _ if !usual => None,
            ("tools/call", Some(id)) if in_session => {
                let arguments = serde_json::from_str(self.params.arguments.map_or("{}", RawValue::get)).ok()?;
                let progress = self.params.meta.as_ref().and_then(RequestMetaObject::get_progress_token);
                Some(Plain::Call(Call { id, name: self.params.name.clone()?, arguments, progress }))
            }
            ("tools/list", Some(id)) if in_session && self.params.cursor.is_none() => Some(Plain::List(id)),
            ("notifications/initialized", None) if in_session => Some(Plain::Initialized),
            ("initialize", Some(id)) => {
                let Hello { params } = serde_json::from_slice(body).ok()?;
                let version = params.protocol_version.as_str();
                let agreed = has_sessions(version) && headers.get_all(VERSION).iter().all(|stated| stated == version);
                agreed.then_some(Plain::Initialize(id, params))
            }
            _ => None,
        }
    }
}

impl Plain {
    pub(super) async fn answer(self, endpoint: Endpoint, caller: Caller, mut headers: HeaderMap) -> Response {
        let answer = match self {
            Self::Initialized => return StatusCode::ACCEPTED.into_response(),
            Self::Initialize(id, hello) => {
                message(id, Handler(endpoint).negotiate_initialize(&hello).map(ServerResult::InitializeResult))
            }
            Self::List(id) => {
                message(id, listing(Box::pin(endpoint.list(&caller)).await).map(ServerResult::ListToolsResult))
            }
            Self::Call(mut call) => match call.progress.take() {
                None => call.run(endpoint, caller, CallOptions::default()).await,
                Some(token) => {
                    let (sender, mut reports) = mpsc::channel(HELD_REPORTS);
                    let options = CallOptions { progress: Some(sender), ..CallOptions::default() };
                    let mut running = call.run(endpoint, caller, options);
                    tokio::select! {
                        biased;
                        Some(first) = reports.recv() => return with_progress(token, first, reports, running),
                        answer = &mut running => answer,
                    }
                }
            },
        };
        // The request's map has room for the response's headers.
        headers.clear();
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static(JSON_MIME_TYPE) });
        let mut response = Response::new(Body::from(Box::<str>::from(answer).into_string()));
        *response.headers_mut() = headers;
        response
    }
}

impl Call {
    fn run(self, endpoint: Endpoint, caller: Caller, options: CallOptions) -> Lasting<Box<RawValue>> {
        Lasting(Some(Box::pin(telemetry::carry(async move {
            let outcome = endpoint.run(&caller, &self.id, &self.name, self.arguments, options).await;
            result_message(self.id, outcome)
        }))))
    }
}

/// The call goes on in a task, so that a client that does not read cannot hold it up.
fn with_progress(
    token: ProgressToken,
    first: ProgressNotificationParam,
    mut rest: mpsc::Receiver<ProgressNotificationParam>,
    call: Lasting<Box<RawValue>>,
) -> Response {
    let reports = stream::iter([first]).chain(stream::poll_fn(move |context| rest.poll_recv(context)));
    let notices = reports.map(move |mut report| {
        report.progress_token = token.clone();
        let notice = ServerNotification::ProgressNotification(ProgressNotification::new(report));
        text::to_raw(&ServerJsonRpcMessage::notification(notice))
    });
    let answer = stream::once(tokio::spawn(call)).filter_map(async |answer| answer.ok());
    event_stream(notices.chain(answer).map(|message| event(None, None, &message)))
}

fn result_message(id: RequestId, outcome: Result<ToolResult>) -> Box<RawValue> {
    match outcome.as_ref().ok().and_then(ToolResult::universal) {
        Some(result) => text::to_raw(&JsonRpcResponse { jsonrpc: JsonRpcVersion2_0, id, result }),
        None => message(id, reply(outcome).map(ServerResult::CallToolResult)),
    }
}

/// As the revisions that have sessions take it.
fn message(id: RequestId, outcome: Result<ServerResult, ErrorData>) -> Box<RawValue> {
    text::to_raw(&match outcome {
        Ok(mut result) => {
            result.strip_result_type_for_legacy_peer();
            result.strip_cache_hints_for_legacy_peer();
            result.strip_non_object_output_for_legacy_peer();
            ServerJsonRpcMessage::response(result, id)
        }
        Err(error) => ServerJsonRpcMessage::error(error, Some(id)),
    })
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
        self.0.take().map(tokio::spawn);
    }
}
