//! Responses that every route shares: errors and event streams.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, Stream, StreamExt};
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{Code, Error};

/// Well inside the minute after which proxies drop a quiet connection.
const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Serialize, ToSchema)]
pub struct ErrorBody {
    error: ErrorDetail,
}

#[derive(Serialize, ToSchema)]
struct ErrorDetail {
    code: Code,
    message: String,
}

impl From<&Error> for ErrorBody {
    fn from(error: &Error) -> Self {
        Self { error: ErrorDetail { code: error.code, message: error.to_string() } }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        use Code::*;
        let status = match self.code {
            InvalidRequest
            | InvalidSettings
            | Pinned
            | NoModel
            | CredentialMissing
            | OauthLoginRequired
            | ContextOverflow
            | MaxSteps
            | InvalidArguments
            | InvalidOrExpiredSelection => StatusCode::BAD_REQUEST,
            Unauthorized => StatusCode::UNAUTHORIZED,
            Forbidden | Untrusted => StatusCode::FORBIDDEN,
            NotFound | UnknownTool => StatusCode::NOT_FOUND,
            MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            AlreadyExists | AlreadyDecided | TurnRunning | LeaseLost | SchemaChangedRediscover => StatusCode::CONFLICT,
            ScopePurged => StatusCode::GONE,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            BudgetExceeded => StatusCode::TOO_MANY_REQUESTS,
            Network | ConnectorFailed | BadChecksum | ProviderUnavailable | ProviderRefused | ProviderStream => {
                StatusCode::BAD_GATEWAY
            }
            StoreUnavailable | SecretsUnavailable | SandboxUnavailable | ShuttingDown | Unavailable => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            InvalidEnvironment | WrongKey | StoreDamaged | ServiceStartFailed | Io | Internal => {
                tracing::warn!("a request failed: {self}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        let mut response = (status, Json(ErrorBody::from(&self))).into_response();
        if matches!(self.code, ShuttingDown | Unavailable) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("2"));
        }
        if self.code == Unauthorized {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Puts the framework's own refusals, which are plain text, into the API's error format.
pub async fn in_error_format(response: Response) -> Response {
    let plain =
        response.headers().get(header::CONTENT_TYPE).is_none_or(|value| value.as_bytes().starts_with(b"text/plain"));
    if !response.status().is_client_error() || !plain {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let error = match head.status {
        StatusCode::METHOD_NOT_ALLOWED => Code::MethodNotAllowed.error("this route does not take that method"),
        _ => Error::invalid(String::from_utf8_lossy(&to_bytes(body, 4096).await.unwrap_or_default())),
    };
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.remove(header::CONTENT_TYPE);
    (head, Json(ErrorBody::from(&error))).into_response()
}

/// One server-sent event. JSON has no line breaks, so the data cannot end the event early.
pub fn event(id: Option<u64>, name: Option<&str>, data: &impl Serialize) -> Vec<u8> {
    let id = id.map(|id| format!("id: {id}\n")).unwrap_or_default();
    let name = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
    [id.as_bytes(), name.as_bytes(), b"data: ", &crate::text::to_json(data), b"\n\n"].concat()
}

/// A stream of encoded events, with comments while it is quiet, that proxies are told not to buffer.
pub fn event_stream(chunks: impl Stream<Item = Vec<u8>> + Send + 'static) -> Response {
    let chunks = chunks.filter(|chunk| std::future::ready(!chunk.is_empty())).boxed();
    let body = stream::unfold(chunks, async |mut chunks| {
        let chunk =
            tokio::time::timeout(HEARTBEAT, chunks.next()).await.unwrap_or_else(|_| Some(b": waiting\n\n".into()));
        Some((Ok::<_, Infallible>(chunk?), chunks))
    });
    let headers = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(body)).into_response()
}
