//! One live MCP connection, on rmcp.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientConfig, ClientRequest, GetMeta,
    Implementation, ListToolsRequest, PaginatedRequestParams, ProgressNotificationParam, ProgressToken,
    ProtocolVersion, RequestId, RequestMetaObject, SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, PeerRequestOptions,
    RunningService,
};
use rmcp::transport::IntoTransport;
use rmcp::{ClientHandler, RoleClient, ServiceError};
use serde_json::{Map, Value};
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::ToolResult;
use super::pipes::Calls;
use crate::error::{Code, Error, causes, lock};
use crate::text;

const LONGEST_CALL: Duration = Duration::from_hours(1);
const MAX_TOOLS: usize = 20_000;

pub struct Connection {
    service: RunningService<RoleClient, Listener>,
    /// Where a stdio server's calls go.
    calls: Option<Calls>,
}

#[derive(Default)]
struct Listener {
    progress: Mutex<HashMap<ProgressToken, Watcher>>,
    tools_changed: Notify,
}

struct Watcher {
    heard_at: Instant,
    relay: Option<mpsc::Sender<ProgressNotificationParam>>,
}

/// Listens for a call's progress while it lives.
struct Watching<'a>(&'a Listener, ProgressToken);

/// What the caller of a tool wants besides its result.
#[derive(Default)]
pub struct CallOptions {
    pub stop: CancellationToken,
    pub progress: Option<mpsc::Sender<ProgressNotificationParam>>,
}

pub struct Failure {
    pub error: Error,
    /// The server wants a sign-in, or wider scopes: its `WWW-Authenticate`.
    pub challenge: Option<String>,
    /// The connection is of no more use.
    pub fatal: bool,
}

impl Connection {
    /// With `legacy`, it goes straight to `initialize`.
    pub async fn open<E, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
        calls: Option<Calls>,
        legacy: bool,
    ) -> Result<Self, Failure>
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        let legacy_version = Some(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let either = ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version };
        let opening = Listener::default()
            .serve_with_lifecycle(transport, if legacy { ClientLifecycleMode::Initialize } else { either });
        Box::pin(opening).await.map(|service| Self { service, calls }).map_err(|error| {
            let challenge =
                error.auth_challenge().map(String::from).or(error.is_authorization_required().then(String::new));
            let error = match &error {
                ClientInitializeError::LegacyFallbackFailed { fallback, .. } => fallback,
                error => error,
            };
            let error = match error {
                ClientInitializeError::TransportError { error, .. } => from_transport(&*error.error),
                ClientInitializeError::ConnectionClosed(_) => failed("it closed the connection"),
                error => failed(error),
            };
            Failure { error, challenge, fatal: true }
        })
    }

    pub fn is_legacy(&self) -> bool {
        self.service.peer_info().is_none_or(|info| info.protocol_version.has_initialize())
    }

    pub fn is_closed(&self) -> bool {
        self.service.is_closed() || self.service.is_transport_closed()
    }

    pub fn close(&self) {
        self.service.cancellation_token().cancel();
    }

    /// The definitions as JSON, so that one that rmcp cannot read does not hide the rest. Never from a cache.
    pub async fn list_tools(&self, timeout: Duration) -> Result<Vec<Value>, Failure> {
        let (mut tools, mut cursor) = (Vec::new(), None);
        if self.service.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
            return Ok(tools);
        }
        for _ in 0..MAX_TOOLS {
            let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let sent = self.service.send_request_with_option(
                ClientRequest::ListToolsRequest(request),
                PeerRequestOptions::with_timeout(timeout),
            );
            let mut page = text::to_value(sent.await?.await_response().await?);
            let Some(Value::Array(more)) = page.get_mut("tools").map(Value::take) else {
                return Err(failed("its list of tools is not a list").into());
            };
            tools.extend(more);
            cursor = page["nextCursor"].as_str().map(String::from);
            match cursor {
                _ if tools.len() > MAX_TOOLS => break,
                None => return Ok(tools),
                Some(_) => {}
            }
        }
        Err(failed(format_args!("its list of tools goes on past {MAX_TOOLS}")).into())
    }

    /// Sends the call once, whatever happens. `timeout` starts again at each report of progress.
    pub async fn call(
        &self,
        name: &str,
        arguments: Map<String, Value>,
        timeout: Duration,
        options: CallOptions,
    ) -> Result<ToolResult, Failure> {
        let mut meta = RequestMetaObject::default();
        if let Some(parent) = crate::telemetry::traceparent() {
            meta.set_traceparent(parent);
        }
        let (id, token, answer) = match &self.calls {
            Some(calls) => {
                if let Some(info) = self.service.peer_info().filter(|info| !info.protocol_version.has_initialize()) {
                    let own = self.service.service().get_info();
                    meta.set_protocol_version(info.protocol_version.clone());
                    meta.set_client_info(own.client_info);
                    meta.set_client_capabilities(own.capabilities);
                }
                let sent = calls.send(name, &arguments, &meta)?;
                (RequestId::Number(sent.id), ProgressToken(RequestId::Number(sent.id)), sent.answer().left_future())
            }
            None => {
                let params = CallToolRequestParams::new(name.to_owned()).with_arguments(arguments);
                let mut request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
                *request.get_meta_mut() = meta;
                let sent =
                    Box::pin(self.service.send_request_with_option(request, PeerRequestOptions::no_options())).await?;
                let (id, token) = (sent.id.clone(), sent.progress_token.clone());
                let answer = async { Ok(text::to_raw(&sent.await_response().await?)) };
                (id, token, Box::pin(answer).right_future())
            }
        };
        let relayed = options.progress.is_some();
        let watching = Watching::begin(self.service.service(), token, options.progress);
        let cause = tokio::select! {
            biased;
            answer = answer => {
                if relayed {
                    // Reports that came with the answer are in tasks that have yet to run.
                    tokio::task::yield_now().await;
                }
                return Ok(ToolResult::new(answer?)?);
            }
            () = options.stop.cancelled() => "the call was cancelled".into(),
            limit = watching.run_out(timeout) => format!("it did not answer in {} seconds", limit.as_secs()),
        };
        let notice = self.service.notify_cancelled(CancelledNotificationParam::new(Some(id), Some(cause.clone())));
        let _ = Box::pin(tokio::time::timeout(Duration::from_millis(500), notice)).await;
        Err(failed(cause).into())
    }

    /// Yields each time that the server says its tools have changed.
    pub fn tool_changes(&self) -> BoxStream<'_, ()> {
        let announces = self
            .service
            .peer_info()
            .is_some_and(|info| info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true)));
        let mut filter = SubscriptionFilter::default();
        filter.tools_list_changed = Some(true);
        // From 2026-07-28 on, notices come only to a subscription.
        let subscription =
            stream::iter((announces && !self.is_legacy()).then_some(filter)).then(|filter| self.service.listen(filter));
        let subscribed = subscription.flat_map(|subscription| {
            stream::unfold(subscription.ok(), |subscription| async {
                let mut subscription = subscription?;
                subscription.next().await.ok()?.map(|_| ((), Some(subscription)))
            })
        });
        stream::select(subscribed, stream::repeat(()).then(|()| self.service.service().tools_changed.notified()))
            .boxed()
    }
}

impl<'a> Watching<'a> {
    fn begin(
        listener: &'a Listener,
        token: ProgressToken,
        relay: Option<mpsc::Sender<ProgressNotificationParam>>,
    ) -> Self {
        lock(&listener.progress).insert(token.clone(), Watcher { heard_at: Instant::now(), relay });
        Self(listener, token)
    }

    /// Ends when the server has been silent for `timeout`, or the call has run too long. Gives the limit that it met.
    async fn run_out(&self, timeout: Duration) -> Duration {
        let heard_at = || lock(&self.0.progress)[&self.1].heard_at;
        let (began, longest) = (heard_at(), LONGEST_CALL.max(timeout));
        loop {
            let (deadline, limit) = (heard_at() + timeout, timeout).min((began + longest, longest));
            if deadline <= Instant::now() {
                return limit;
            }
            tokio::time::sleep_until(deadline).await;
        }
    }
}

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        lock(&self.0.progress).remove(&self.1);
    }
}

impl ClientHandler for Listener {
    /// No capabilities. Roots above all: they would replace the directories that a filesystem server was given.
    fn get_info(&self) -> ClientConfig {
        let config = ClientConfig::new(Default::default(), Implementation::new("muaz", env!("CARGO_PKG_VERSION")));
        config.with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_progress(&self, report: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        if let Some(watcher) = lock(&self.progress).get_mut(&report.progress_token) {
            watcher.heard_at = Instant::now();
            let _ = watcher.relay.as_ref().map(|relay| relay.try_send(report).is_ok());
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.notify_one();
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, challenge: None, fatal: false }
    }
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        let challenge =
            error.auth_challenge().map(String::from).or(error.is_authorization_required().then(String::new));
        let fatal = matches!(error, ServiceError::TransportClosed);
        let error = match error {
            ServiceError::TransportSend(error) => from_transport(&*error.error),
            ServiceError::TransportClosed => failed("it closed the connection"),
            ServiceError::Timeout { timeout } => {
                failed(format_args!("it did not answer in {} seconds", timeout.as_secs()))
            }
            ServiceError::McpError(error) => {
                failed(format_args!("it answered with error {}: {}", error.code.0, error.message))
            }
            error => failed(error),
        };
        Self { error, challenge, fatal }
    }
}

pub(super) fn failed(cause: impl std::fmt::Display) -> Error {
    Code::ConnectorFailed.error(text::clip(&crate::redact::scrub(cause.to_string()), 1000))
}

fn from_transport(error: &(dyn std::error::Error + 'static)) -> Error {
    use rmcp::transport::streamable_http_client::StreamableHttpError;
    match error.downcast_ref::<StreamableHttpError<Error>>() {
        Some(StreamableHttpError::Client(ours)) => ours.clone(),
        _ => failed(causes(error)),
    }
}
