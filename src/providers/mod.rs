//! Calls to models: one file for each wire format, and here what they share.
//!
//! A stream counts as a reply only once its closing event has come. A call is repeated only while
//! nobody has seen any of it.

mod anthropic;
mod bedrock;
mod chat;
mod draft;
mod failure;
mod frames;
mod message;
mod responses;
mod signing;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::StreamExt;
use http::header::{CONTENT_TYPE, HeaderName};
use http::{HeaderValue, Method};
use reqwest::Response;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

pub use self::draft::{Channel, Draft, Stop};
use self::failure::Failure;
use self::frames::{Frame, Frames};
pub use self::message::{Image, MAX_IMAGE_BYTES, Message, Native, Part, Request, ToolCall, ToolDefinition};
use self::signing::Signer;
use crate::egress::{read_capped, sensitive_header};
use crate::error::{Code, Error, Result};
use crate::services::Services;
use crate::settings::models::{Kind, Model};
use crate::{telemetry, text};

const RETRIES: usize = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// A provider that asks for a longer wait counts as down.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);

/// One wire format.
trait Wire: Sync {
    /// The path of the streaming call, below the base URL.
    fn path(&self, model: &Model) -> String;
    fn body(&self, model: &Model, origin: &str, request: Request) -> Vec<u8>;
    /// Takes in one event.
    fn decode(&self, frame: &Frame, draft: &mut Draft) -> Result<Flow, Failure>;

    fn frames(&self, response: Response) -> Frames {
        frames::server_sent(response)
    }
}

#[derive(PartialEq)]
enum Flow {
    Progress,
    KeepAlive,
    /// Nothing more will come.
    End,
}

pub struct Providers {
    services: Arc<Services>,
    signer: Signer,
}

impl Providers {
    pub fn new(services: Arc<Services>) -> Self {
        Self { signer: Signer::default(), services }
    }

    /// Streams one reply into `draft`, retrying what is transient. Dropping the future cancels the call.
    pub async fn stream(&self, model: &Model, request: Request<'_>, draft: &mut Draft<'_>) -> Result<()> {
        let provider = match model.profile.kind {
            Kind::Anthropic => "anthropic",
            Kind::OpenAi => "openai",
            Kind::OpenAiCompatible => "openai_compatible",
            Kind::Bedrock => "aws.bedrock",
        };
        let measured = telemetry::model_call(provider, &model.id);
        let outcome = measured.within(self.persist(model, request, draft)).await;
        let used = &draft.tokens;
        telemetry::tokens(
            &measured,
            used.input_tokens,
            used.output_tokens,
            (used.cached_tokens, used.cache_write_tokens),
        );
        measured.end(outcome.as_ref().err().map(|error| error.code));
        outcome
    }

    async fn persist(&self, model: &Model, request: Request<'_>, draft: &mut Draft<'_>) -> Result<()> {
        let mut pauses =
            ExponentialBuilder::new().with_jitter().with_min_delay(FIRST_BACKOFF).with_max_times(RETRIES).build();
        loop {
            let Err(failure) = self.attempt(model, request, draft).await else { return Ok(()) };
            let pause = pauses.next().map(|pause| failure.retry_after.unwrap_or(pause));
            match pause.filter(|pause| failure.retry && !draft.shown && *pause <= LONGEST_WAIT) {
                Some(pause) => {
                    tracing::info!("trying profile `{}` again in {pause:.1?}: {}", model.profile_name, failure.error);
                    sleep(pause).await;
                }
                None => return Err(in_profile(model, failure.error)),
            }
        }
    }

    /// Asks for one word, once, which proves the address, the key and the model's id together.
    pub async fn try_model(&self, model: &Model) -> Result<()> {
        let messages = [Message::User { text: "Reply with the one word: ready".into(), images: Vec::new() }];
        let seen = tokio::sync::Notify::new();
        let show = |_: Channel, _: &str| seen.notify_one();
        let (request, mut draft) = (Request { system: "", tools: &[], messages: &messages }, Draft::new(&show));
        tokio::select! {
            outcome = self.attempt(model, request, &mut draft) => outcome.map_err(|failure| in_profile(model, failure.error)),
            () = seen.notified() => Ok(()),
        }
    }

    /// The ids that the endpoint offers. Bedrock's runtime has no such list.
    pub async fn list_models(&self, model: &Model) -> Result<Vec<String>> {
        let path = match model.profile.kind {
            Kind::Anthropic => anthropic::path(model, "models"),
            Kind::OpenAi | Kind::OpenAiCompatible => "models".into(),
            Kind::Bedrock => return Err(Error::invalid("Bedrock's runtime does not list its models")),
        };
        let list = async {
            let (body, _) = read_capped(self.send(model, &path, None).await?, 16 << 20).await?;
            let list: Value = serde_json::from_slice(&body).map_err(Failure::garbled)?;
            let models = list["data"].as_array().into_iter().flatten();
            Ok(models.filter_map(|model| model["id"].as_str().map(String::from)).collect())
        };
        let list = timeout(PROBE_TIMEOUT, list).await.unwrap_or_else(|_| Err(stalled(PROBE_TIMEOUT)));
        list.map_err(|failure: Failure| in_profile(model, failure.error))
    }

    async fn attempt(&self, model: &Model, request: Request<'_>, draft: &mut Draft<'_>) -> Result<(), Failure> {
        let wire: &dyn Wire = match model.profile.kind {
            Kind::Anthropic => &anthropic::Messages,
            Kind::OpenAi => &responses::Responses,
            Kind::OpenAiCompatible => &chat::Completions,
            Kind::Bedrock => &bedrock::Converse,
        };
        let (origin, patience) = (origin(model), model.stall_timeout());
        draft.restart(&origin);
        let body = wire.body(model, &origin, request);
        let response = timeout(patience, self.send(model, &wire.path(model), Some(body))).await;
        let mut frames = wire.frames(expect_stream(response.map_err(|_| stalled(patience))??).await?);

        // One timer that is put off costs far less than a new one for each event.
        let mut deadline = pin!(sleep(patience));
        loop {
            let next = tokio::select! { biased; next = frames.next() => Some(next), () = &mut deadline => None };
            let flow = match next {
                Some(Some(Ok(frame))) => wire.decode(&frame, draft)?,
                _ if draft.closed => return Ok(()),
                Some(Some(Err(failure))) => return Err(failure),
                Some(None) => return Err(Failure::cut_off("the stream ended without its closing event")),
                None => return Err(stalled(patience)),
            };
            // Only the usage can still follow the closing event, and that is not worth a long wait.
            let wait = if draft.closed { patience.min(Duration::from_secs(5)) } else { patience };
            match flow {
                Flow::Progress => deadline.as_mut().reset(Instant::now() + wait),
                Flow::KeepAlive => {}
                Flow::End => {
                    // Reading to the end lets the connection be used again.
                    let _ = timeout(Duration::from_millis(50), frames.count()).await;
                    return Ok(());
                }
            }
        }
    }

    /// Posts `body`, or gets without one. Any answer but success is a failure.
    async fn send(&self, model: &Model, path: &str, body: Option<Vec<u8>>) -> Result<Response, Failure> {
        let Services { vault, egress, .. } = &*self.services;
        let base = match &model.base_url {
            Some(url) => vault.expand_query(url, model.author).await?,
            None => self.signer.endpoint(&self.services, model).await?,
        };
        let mut request =
            reqwest::Request::new(if body.is_some() { Method::POST } else { Method::GET }, join(base, path));
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if model.profile.kind == Kind::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(anthropic::VERSION));
        }
        if let Some((template, author)) = &model.api_key {
            let key = vault.expand(template, *author).await?;
            let (name, scheme) =
                if model.profile.kind == Kind::Anthropic { ("x-api-key", "") } else { ("authorization", "Bearer ") };
            headers.insert(name, sensitive_header("`api_key`", &format!("{scheme}{}", key.expose().trim()))?);
        }
        for (name, template) in &model.profile.headers {
            let bad_name = |_| Code::InvalidSettings.error(format_args!("`{name}` is not a header's name"));
            let value = sensitive_header(name, vault.expand(template, model.author).await?.expose())?;
            headers.insert(HeaderName::try_from(name).map_err(bad_name)?, value);
        }
        *request.body_mut() = body.map(Into::into);
        if model.profile.kind == Kind::Bedrock && model.api_key.is_none() {
            self.signer.sign(&self.services, model, &mut request).await?;
        }
        let response = egress.send(request, model.reach).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Err(Failure::from_response(status, &headers, &read_capped(response, 64 << 10).await.unwrap_or_default().0))
    }
}

/// Names the service whose signatures and encrypted reasoning a reply carries.
fn origin(model: &Model) -> String {
    let place = model.base_url.as_ref().map(crate::redact::url).or_else(|| model.profile.profile.clone());
    format!("{} {}", text::spelling(model.profile.kind), place.unwrap_or_default().trim_end_matches('/'))
}

/// Appends to the base's own path, and keeps its query.
fn join(mut base: Url, path: &str) -> Url {
    crate::redact::keys_in(&base).for_each(|(_, value)| crate::redact::remember(&value));
    base.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    base
}

/// Catches a 200 that is a web page or a JSON error, and says so.
async fn expect_stream(response: Response) -> Result<Response, Failure> {
    let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let Some(media_type) = ["application/json", "text/html"].into_iter().find(|other| media_type.starts_with(other))
    else {
        return Ok(response);
    };
    let body = timeout(PROBE_TIMEOUT, read_capped(response, 64 << 10)).await.map_err(|_| stalled(PROBE_TIMEOUT))??.0;
    Err(match serde_json::from_slice::<Value>(&body) {
        Ok(body) if !body["error"].is_null() => Failure::in_stream("", &body),
        _ => Code::ProviderStream
            .error(format_args!("the provider answered with {media_type} instead of a stream"))
            .hint("check the profile's `type` and `base_url`")
            .into(),
    })
}

fn stalled(patience: Duration) -> Failure {
    let cause = format!("the provider sent nothing for {} seconds", patience.as_secs());
    Code::ProviderUnavailable.error(cause).hint("a slow model needs a higher `stall_timeout_secs`").into()
}

fn in_profile(model: &Model, error: Error) -> Error {
    error.within(format_args!("profile `{}`", model.profile_name))
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Sets a field of a request only where there is something to say.
fn set(object: &mut Value, key: &str, value: Option<impl serde::Serialize>) {
    if let Some(value) = value {
        object[key] = text::to_value(value);
    }
}

fn non_empty<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
}
