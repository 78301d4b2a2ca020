//! The ordinary messages of a session, answered in place, since rmcp starts a whole service for each request.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use rmcp::model::{
    InitializeRequestParams, JsonRpcResponse, JsonRpcVersion2_0, ProgressNotification, ProgressNotificationParam,
    ProgressToken, RequestId, ServerJsonRpcMessage, ServerNotification, ServerResult,
};
use rmcp::transport::common::http_header::JSON_MIME_TYPE;
use rmcp::{ErrorData, ServerHandler};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::Endpoint;
use crate::connectors::{CallOptions, ToolResult};
use crate::error::Result;
use crate::gateway::reply::{event, event_stream};
use crate::mcp_gateway::{Caller, HELD_REPORTS, Handler, listing, reply};
use crate::{telemetry, text};

pub enum Plain {
    Initialize(RequestId, Box<InitializeRequestParams>),
    Initialized,
    List(RequestId),
    Call(Call),
}

pub struct Call {
    pub id: RequestId,
    pub name: String,
    pub arguments: Map<String, Value>,
    pub progress: Option<ProgressToken>,
}

/// Work that goes on in a task if it is dropped, as a call in a session does when its connection is lost.
struct Lasting<T: Send + 'static>(Option<BoxFuture<'static, T>>);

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
