//! What a provider's error means: try again, shrink the context, or give up.

use std::time::Duration;

use http::HeaderMap;
use serde_json::Value;

use crate::error::{Code, Error};
use crate::{redact, text};

const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "context length",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "input is too long",
    "input token count",
    "request_too_large",
];
const SPENT_QUOTA: &[&str] =
    &["insufficient_quota", "billing_hard_limit", "credit balance", "spend limit", "usage limits"];
/// Error types that arrive inside a 200, and the status that each stands for.
const IN_STREAM: &[(&str, u16)] = &[
    ("rate_limit", 429),
    ("throttling", 429),
    ("overloaded", 529),
    ("api_error", 500),
    ("server_error", 500),
    ("internalserver", 500),
    ("serviceunavailable", 503),
    ("modelstreamerror", 500),
    ("timeout", 408),
];

pub struct Failure {
    pub error: Error,
    pub retry: bool,
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn from_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let body = String::from_utf8_lossy(body);
        let body = serde_json::from_str(&body).unwrap_or(Value::String(body.into()));
        let mut failure = Self::classify(status, &format!("HTTP {status}"), &body);
        failure.retry = header("x-should-retry").and_then(|value| value.parse().ok()).unwrap_or(failure.retry);
        failure.retry_after = crate::egress::retry_after(headers);
        failure
    }

    /// An error event after the 200. `kind` is its type, where the body does not say.
    pub fn in_stream(kind: &str, body: &Value) -> Self {
        let described = format!("{kind} {body}").to_lowercase();
        let stated = body["error"]["code"].as_u64().and_then(|code| code.try_into().ok());
        let known = IN_STREAM.iter().find(|(word, _)| described.contains(word)).map(|(_, status)| *status);
        Self::classify(stated.or(known).unwrap_or(400), "an error in its stream", body)
    }

    pub fn garbled(cause: impl std::fmt::Display) -> Self {
        Code::ProviderStream.error(format_args!("the model's stream is garbled: {cause}")).into()
    }

    pub fn cut_off(cause: impl std::fmt::Display) -> Self {
        let error = Code::ProviderStream.error(format_args!("the model's reply was cut off: {cause}"));
        Self { error, retry: true, retry_after: None }
    }

    fn classify(status: u16, what: &str, body: &Value) -> Self {
        let whole = body.to_string().to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| whole.contains(phrase));
        let transient = matches!(status, 408 | 409 | 429 | 500..);
        let (code, retry) = match status {
            _ if status == 402 || mentions(SPENT_QUOTA) => (Code::ProviderUnavailable, false),
            413 => (Code::ContextOverflow, false),
            _ if status != 429 && mentions(OVERFLOW) => (Code::ContextOverflow, false),
            _ if transient => (Code::ProviderUnavailable, true),
            _ => (Code::ProviderRefused, false),
        };
        // Scrubbed before it is shortened, which could leave half a key.
        let message = text::one_line(&redact::scrub(message(body)), 600);
        let error = code.error(format_args!("the provider answered with {what}: {message}"));
        let error = match status {
            401 | 403 => error.hint("check the profile's key, with `muaz auth`"),
            300..=399 | 404 => {
                error.hint("check the profile's model and `base_url`, which for most servers ends in /v1")
            }
            _ => error,
        };
        Self { error, retry, retry_after: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let retry = error.code == Code::Network;
        let code = if retry { Code::ProviderUnavailable } else { error.code };
        Self { error: Error { code, ..error }, retry, retry_after: None }
    }
}

fn message(body: &Value) -> String {
    let inner = [body.get(0), body.get("error"), body.get("message"), body.get("Message"), body.get("detail")];
    match (body, inner.into_iter().flatten().find(|inner| !inner.is_null())) {
        (Value::String(text), _) => text.clone(),
        (_, Some(inner)) => message(inner),
        (other, None) => other.to_string(),
    }
}
