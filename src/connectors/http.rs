//! Streamable HTTP through muaz's one client, with the connector's OAuth token if it has one.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use http::{HeaderName, HeaderValue, Method};
use rmcp::model::{ClientJsonRpcMessage, GetMeta};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use url::Url;

use super::connection::{Connection, Failure, failed};
use super::oauth::SignIn;
use crate::egress::{self, Egress, Reach};
use crate::error::{Error, causes};
use crate::redact::Secret;

type Headers = HashMap<HeaderName, HeaderValue>;
type Outcome<T> = Result<T, StreamableHttpError<Error>>;

#[derive(Clone)]
struct Client {
    inner: reqwest::Client,
    url: Arc<Url>,
    sign_in: Option<Arc<SignIn>>,
}

pub async fn connect(
    egress: &Egress,
    url: &Url,
    headers: Headers,
    reach: Reach,
    sign_in: Option<SignIn>,
    legacy: bool,
) -> Result<Connection, Failure> {
    let client =
        Client { inner: egress.client_for(url, reach).await?, url: url.clone().into(), sign_in: sign_in.map(Arc::new) };
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers.clone());
    let open = |legacy| {
        Connection::open(StreamableHttpClientTransport::with_client(client.clone(), config.clone()), None, legacy)
    };
    let outcome = match open(legacy).await {
        // The server may have been upgraded since, or may answer a request that it does not know with an empty result.
        Err(first) if first.challenge.is_none() => {
            open(!legacy).await.map_err(|second| if second.challenge.is_some() || legacy { second } else { first })
        }
        outcome => outcome,
    };
    match outcome {
        Err(failure) if failure.challenge.is_none() && is_legacy_sse(egress, url, headers, reach).await => {
            Err(failed("it speaks only the legacy SSE transport")
                .hint("use the server's Streamable HTTP address, often /mcp")
                .into())
        }
        outcome => outcome,
    }
}

/// Such a server greets a GET with an `endpoint` event.
async fn is_legacy_sse(egress: &Egress, url: &Url, headers: Headers, reach: Reach) -> bool {
    let mut request = reqwest::Request::new(Method::GET, url.clone());
    request
        .headers_mut()
        .extend(headers.into_iter().chain([(http::header::ACCEPT, HeaderValue::from_static("text/event-stream"))]));
    let greeting = async { egress.send(request, reach).await.ok()?.chunk().await.ok()? };
    let greeting =
        tokio::time::timeout(std::time::Duration::from_secs(2), greeting).await.ok().flatten().unwrap_or_default();
    String::from_utf8_lossy(&greeting).lines().any(|line| line.replace(' ', "") == "event:endpoint")
}

impl Client {
    /// Sends with the token, and once more with a new one after a 401, which means that nothing was done.
    async fn authorized<T, F>(&self, send: impl Fn(Option<String>) -> F) -> Outcome<T>
    where
        F: Future<Output = Result<T, StreamableHttpError<reqwest::Error>>>,
    {
        let token = async |rejected: Option<&Secret>| match &self.sign_in {
            Some(sign_in) => sign_in.token(rejected).await.map_err(StreamableHttpError::Client),
            None => Ok(None),
        };
        let text = |token: &Option<Secret>| token.as_ref().map(|token| token.expose().to_owned());
        let first = token(None).await?;
        let mut outcome = send(text(&first)).await.map_err(as_challenge);
        if let (Err(StreamableHttpError::AuthRequired(_)), Some(rejected)) = (&outcome, &first)
            && let second @ Some(_) = token(Some(rejected)).await?
        {
            outcome = send(text(&second)).await.map_err(as_challenge);
        }
        outcome.map_err(|error| match error {
            StreamableHttpError::AuthRequired(challenge) => StreamableHttpError::AuthRequired(challenge),
            StreamableHttpError::InsufficientScope(challenge) => StreamableHttpError::InsufficientScope(challenge),
            StreamableHttpError::SessionExpired => StreamableHttpError::SessionExpired,
            StreamableHttpError::ServerDoesNotSupportSse => StreamableHttpError::ServerDoesNotSupportSse,
            StreamableHttpError::HttpStatus(status) => StreamableHttpError::HttpStatus(status),
            StreamableHttpError::UnexpectedServerResponse(text) => StreamableHttpError::UnexpectedServerResponse(text),
            // Its own text has the whole URL, query and all.
            StreamableHttpError::Client(error) => StreamableHttpError::Client(egress::failure(&self.url, error)),
            other => StreamableHttpError::Client(failed(causes(&other))),
        })
    }
}

/// Many servers leave `WWW-Authenticate` off a 401, which rmcp then reports only in words.
fn as_challenge(error: StreamableHttpError<reqwest::Error>) -> StreamableHttpError<reqwest::Error> {
    match error {
        StreamableHttpError::UnexpectedServerResponse(text) if text.starts_with("HTTP 401") => {
            StreamableHttpError::AuthRequired(AuthRequiredError::new(String::new()))
        }
        error => error,
    }
}

impl StreamableHttpClient for Client {
    type Error = Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        mut headers: Headers,
    ) -> Outcome<StreamableHttpPostResponse> {
        // This runs in rmcp's own task, so only the message knows its trace.
        if let ClientJsonRpcMessage::Request(call) = &message
            && let Some(Ok(parent)) = call.request.get_meta().get_traceparent().map(str::parse)
        {
            headers.insert(HeaderName::from_static("traceparent"), parent);
        }
        self.authorized(|token| {
            self.inner.post_message(uri.clone(), message.clone(), session.clone(), token, headers.clone())
        })
        .await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Outcome<()> {
        self.authorized(|token| self.inner.delete_session(uri.clone(), session.clone(), token, headers.clone())).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Outcome<BoxStream<'static, Result<rmcp_sse::Sse, SseError>>> {
        self.authorized(|token| {
            self.inner.get_stream(uri.clone(), session.clone(), last_event.clone(), token, headers.clone())
        })
        .await
    }
}
