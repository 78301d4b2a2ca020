//! One live MCP connection, on rmcp.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientConfig, ClientRequest, GetMeta,
    Implementation, ListToolsRequest, PaginatedRequestParams, ProgressNotificationParam, ProgressToken,
    ProtocolVersion, SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, PeerRequestOptions,
    RunningService,
};
use rmcp::transport::IntoTransport;
use rmcp::{ClientHandler, RoleClient, ServiceError};
use serde_json::{Map, Value};
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use crate::error::{Code, Error, causes, lock};
use crate::text;

const LONGEST_CALL: Duration = Duration::from_hours(1);
const MAX_TOOLS: usize = 20_000;

pub struct Connection(RunningService<RoleClient, Listener>);

#[derive(Default)]
struct Listener {
    progress: Mutex<HashMap<ProgressToken, mpsc::Sender<ProgressNotificationParam>>>,
    tools_changed: Notify,
}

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
    pub async fn open<E, A>(transport: impl IntoTransport<RoleClient, E, A>, legacy: bool) -> Result<Self, Failure>
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        let legacy_version = Some(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let either = ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version };
        let opening = Listener::default()
            .serve_with_lifecycle(transport, if legacy { ClientLifecycleMode::Initialize } else { either });
        Box::pin(opening).await.map(Self).map_err(|error| {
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
        self.0.peer_info().is_none_or(|info| info.protocol_version.has_initialize())
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed() || self.0.is_transport_closed()
    }

    pub fn close(&self) {
        self.0.cancellation_token().cancel();
    }

    /// The definitions as JSON, so that one that rmcp cannot read does not hide the rest. Never from a cache.
    pub async fn list_tools(&self, timeout: Duration) -> Result<Vec<Value>, Failure> {
        let (mut tools, mut cursor) = (Vec::new(), None);
        if self.0.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
            return Ok(tools);
        }
        for _ in 0..MAX_TOOLS {
            let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let sent = self.0.send_request_with_option(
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
    ) -> Result<Value, Failure> {
        let mut request = ClientRequest::CallToolRequest(CallToolRequest::new(
            CallToolRequestParams::new(name.to_owned()).with_arguments(arguments),
        ));
        if let Some(parent) = crate::telemetry::traceparent() {
            request.get_meta_mut().set_traceparent(parent);
        }
        let limits = PeerRequestOptions::with_timeout(timeout)
            .reset_timeout_on_progress()
            .with_max_total_timeout(LONGEST_CALL.max(timeout));
        let handle = self.0.send_request_with_option(request, limits).await?;
        let (id, token) = (handle.id.clone(), handle.progress_token.clone());
        let watchers = || lock(&self.0.service().progress);
        watchers().extend(options.progress.map(|sender| (token.clone(), sender)));
        let answer = options.stop.run_until_cancelled(handle.await_response()).await;
        if watchers().contains_key(&token) {
            // Reports that came with the answer are in tasks that have yet to run.
            tokio::task::yield_now().await;
        }
        watchers().remove(&token);
        let Some(answer) = answer else {
            let notice = self.0.notify_cancelled(CancelledNotificationParam::new(Some(id), Some("cancelled".into())));
            let _ = tokio::time::timeout(Duration::from_millis(500), notice).await;
            return Err(failed("the call was cancelled").into());
        };
        let result = text::to_value(answer?);
        match result["resultType"].as_str() {
            Some("input_required") => Err(failed("the tool asks for further input, which muaz cannot give").into()),
            None | Some("complete") if result["content"].is_array() || result.get("structuredContent").is_some() => {
                Ok(result)
            }
            _ => Err(failed("its answer is not a tool's result").into()),
        }
    }

    /// Yields each time that the server says its tools have changed.
    pub fn tool_changes(&self) -> BoxStream<'_, ()> {
        let announces = self
            .0
            .peer_info()
            .is_some_and(|info| info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true)));
        let mut filter = SubscriptionFilter::default();
        filter.tools_list_changed = Some(true);
        // From 2026-07-28 on, notices come only to a subscription.
        let subscription =
            stream::iter((announces && !self.is_legacy()).then_some(filter)).then(|filter| self.0.listen(filter));
        let subscribed = subscription.flat_map(|subscription| {
            stream::unfold(subscription.ok(), |subscription| async {
                let mut subscription = subscription?;
                subscription.next().await.ok()?.map(|_| ((), Some(subscription)))
            })
        });
        stream::select(subscribed, stream::repeat(()).then(|()| self.0.service().tools_changed.notified())).boxed()
    }
}

impl ClientHandler for Listener {
    /// No capabilities. Roots above all: they would replace the directories that a filesystem server was given.
    fn get_info(&self) -> ClientConfig {
        let config = ClientConfig::new(Default::default(), Implementation::new("muaz", env!("CARGO_PKG_VERSION")));
        config.with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_progress(&self, report: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        if let Some(watcher) = lock(&self.progress).get(&report.progress_token) {
            let _ = watcher.try_send(report);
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
