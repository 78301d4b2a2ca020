//! A request may last as long as a turn, and must not outlast its token.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures_util::StreamExt;
use http::header::CONTENT_TYPE;

use crate::error::{Code, Result};

const PAUSE: Duration = Duration::from_secs(2);

/// Gives up the answer, or ends its stream of events, once `check` says that the caller is no longer authorized.
pub async fn while_authorized<F: Future<Output = Result<()>> + Send + 'static>(
    answer: impl Future<Output = Result<Response>>,
    check: impl Fn() -> F + Send + 'static,
) -> Result<Response> {
    let mut refusal = Box::pin(async move {
        loop {
            tokio::time::sleep(PAUSE).await;
            // A store that is down has revoked nothing.
            let asked = check();
            if let Some(refusal) = asked.await.err().filter(|error| error.code == Code::Unauthorized) {
                return refusal;
            }
        }
    });
    let response = tokio::select! {
        biased;
        response = answer => response?,
        refusal = &mut refusal => return Err(refusal),
    };
    if !response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
        return Ok(response);
    }
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(refusal))))
}
