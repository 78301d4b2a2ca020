//! `/v1`: agents as OpenAI models. The client keeps the history, and tools run here.

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::App;
use super::reply::{self, ErrorBody};
use super::request::JsonBody;
use crate::agent::{Caller, Cut, Event, Op, Outcome, Status, Update};
use crate::audit::Actor;
use crate::error::{Code, Error, Result};
use crate::plugins::agents::{self, Agent};
use crate::providers::{Channel, Image, Part};

/// Sampling options and the client's own tools are accepted and have no effect: the agent's profile and
/// tools decide.
#[derive(Deserialize)]
struct Completion {
    model: String,
    messages: Vec<ClientMessage>,
    stream: Option<bool>,
    #[serde(default)]
    stream_options: Value,
    #[serde(default)]
    response_format: Value,
}

#[derive(Deserialize)]
struct ClientMessage {
    role: String,
    #[serde(default)]
    content: Value,
}

/// Turns updates into the pieces of one answer.
struct Answer {
    head: Value,
    outcome: Outcome,
    /// Some text has been given.
    spoke: bool,
    new_step: bool,
    /// Nobody can pick this turn up again, so it ends when its client goes.
    _cancel: DropGuard,
}

pub fn router() -> Router<App> {
    Router::new()
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*id}", get(show_model))
        .route("/v1/chat/completions", post(complete))
}

fn model(id: &str) -> Value {
    json!({"id": id, "object": "model", "created": 0, "owned_by": "muaz"})
}

async fn list_models(State(app): State<App>) -> Result<Json<Value>> {
    let agents = agents::list(&app.services).await?;
    let models: Value = agents.iter().filter(|agent| agent.error.is_none()).map(|agent| model(&agent.name)).collect();
    Ok(Json(json!({"object": "list", "data": models})))
}

async fn show_model(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Value>> {
    Agent::load(&app.services, &id).await.map(|_| Json(model(&id)))
}

async fn complete(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    JsonBody(request): JsonBody<Completion>,
) -> Result<Response> {
    let stop = CancellationToken::new();
    let mut caller = Caller::unattended(actor).until(stop.clone());
    let mut history = convert(request.messages, &mut caller.instructions)?;
    caller.instructions.extend(form_of_reply(&request.response_format));
    let Some(Event::User { text, images, .. }) = history.pop() else {
        return Err(Error::invalid("the last of `messages` must be the user's"));
    };
    let id = format!("chatcmpl-{}", uuid::Uuid::new_v4().simple());
    let head = json!({"id": id, "created": jiff::Timestamp::now().as_second(), "model": request.model});
    let mut answer =
        Answer { head, outcome: Outcome::default(), spoke: false, new_step: false, _cancel: stop.drop_guard() };
    let mut updates = app.engine.start_unstored(&request.model, history, Op::Message { text, images }, caller).await?;

    if request.stream == Some(true) {
        let with_usage = request.stream_options["include_usage"] == true;
        let opening = answer.chunk(json!({"role": "assistant", "content": ""}), None);
        let chunks =
            updates.map(move |batch| batch.iter().flat_map(|update| answer.stream(update, with_usage)).collect());
        return Ok(reply::event_stream(futures_util::stream::iter([opening]).chain(chunks)));
    }
    let mut content = String::new();
    while let Some(batch) = updates.next().await {
        let deltas = batch.iter().filter_map(|update| answer.observe(update));
        content.extend(deltas.filter(|(channel, _)| *channel == Channel::Text).map(|(_, text)| text));
    }
    Ok(match answer.failure() {
        // Tools may have run, so a client must not send this again on its own.
        Some(error) => ([("x-should-retry", "false")], error).into_response(),
        None => {
            let choice = json!({"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": answer.finish_reason()});
            Json(answer.document("chat.completion", json!([choice]), true)).into_response()
        }
    })
}

/// `response_format`, in words for the agent, since not every provider has such an option.
fn form_of_reply(format: &Value) -> Option<String> {
    let shape = match format["type"].as_str()? {
        "json_object" => String::new(),
        "json_schema" => format!(" It must fit this schema: {}", format["json_schema"]["schema"]),
        _ => return None,
    };
    Some(format!("Write nothing but your final answer, as one JSON object with no code fence.{shape}"))
}

/// The client's messages as events, with its system messages added to `instructions`.
fn convert(messages: Vec<ClientMessage>, instructions: &mut String) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for ClientMessage { role, content } in messages {
        if !matches!(content, Value::Null | Value::String(_) | Value::Array(_)) {
            return Err(Error::invalid("a message's content is a string, or a list of parts"));
        }
        let (mut texts, mut images) = (Vec::from_iter(content.as_str()), Vec::new());
        for part in content.as_array().into_iter().flatten() {
            match (part["text"].as_str(), part["image_url"]["url"].as_str()) {
                (Some(text), _) => texts.push(text),
                (_, Some(url)) if url.starts_with("data:") => images.push(Image::from_text(url)?),
                _ => return Err(Error::invalid("a message's content can hold only text, and images as data: URLs")),
            }
        }
        let text = texts.join("\n");
        match &*role {
            "system" | "developer" => *instructions += &format!("{text}\n\n"),
            "user" | "assistant" if text.trim().is_empty() && images.is_empty() => {}
            "user" => events.push(Event::User { text, images, context: None }),
            "assistant" => events.push(Event::Assistant { parts: vec![Part::plain(text)] }),
            _ => return Err(Error::invalid(format_args!("the role `{role}` is not taken: tools run on the server"))),
        }
    }
    Ok(events)
}

impl Answer {
    /// The delta in an update, with a blank line between what is said before a tool call and after it.
    fn observe(&mut self, update: &Update) -> Option<(Channel, String)> {
        self.outcome.observe(update);
        match update {
            Update::Delta(Channel::Text, text) => {
                let gap = if std::mem::take(&mut self.new_step) && self.spoke { "\n\n" } else { "" };
                self.spoke = true;
                Some((Channel::Text, format!("{gap}{text}")))
            }
            Update::Delta(channel, text) => Some((*channel, text.clone())),
            Update::Event(_) => {
                self.new_step = true;
                None
            }
        }
    }

    fn stream(&mut self, update: &Update, with_usage: bool) -> Vec<u8> {
        match (self.observe(update), self.outcome.status) {
            (Some((Channel::Text, text)), _) => self.chunk(json!({"content": text}), None),
            (Some((Channel::Reasoning, text)), _) => self.chunk(json!({"reasoning_content": text}), None),
            (None, None) => Vec::new(),
            (None, Some(_)) if let Some(error) = self.failure() => reply::event(None, None, &ErrorBody::from(&error)),
            (None, Some(_)) => {
                let usage = with_usage
                    .then(|| reply::event(None, None, &self.document("chat.completion.chunk", json!([]), true)));
                [
                    self.chunk(json!({}), Some(self.finish_reason())),
                    usage.unwrap_or_default(),
                    b"data: [DONE]\n\n".into(),
                ]
                .concat()
            }
        }
    }

    fn finish_reason(&self) -> &'static str {
        match self.outcome.cut {
            Some(Cut::TokenLimit) => "length",
            Some(Cut::Refusal) => "content_filter",
            None => "stop",
        }
    }

    fn failure(&self) -> Option<Error> {
        let stopped = || Code::ShuttingDown.error("the turn was stopped before it finished");
        (self.outcome.status != Some(Status::Completed)).then(|| self.outcome.error.clone().unwrap_or_else(stopped))
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> Vec<u8> {
        let choices = json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]);
        reply::event(None, None, &self.document("chat.completion.chunk", choices, false))
    }

    fn document(&self, object: &str, choices: Value, with_usage: bool) -> Value {
        let (mut document, tokens) = (self.head.clone(), self.outcome.tokens);
        (document["object"], document["choices"]) = (object.into(), choices);
        if with_usage {
            document["usage"] = json!({
                "prompt_tokens": tokens.input_tokens,
                "completion_tokens": tokens.output_tokens,
                "total_tokens": tokens.total(),
                "prompt_tokens_details": {"cached_tokens": tokens.cached_tokens},
            });
        }
        document
    }
}
