use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::{Value, json, serve};

/// A server that gives scripted replies in order, and records what it was asked.
#[derive(Clone)]
pub struct Model {
    pub url: String,
    state: Arc<Mutex<(VecDeque<Reply>, Vec<Received>)>>,
}

#[derive(Clone)]
pub struct Received {
    pub target: String,
    pub headers: http::HeaderMap,
    pub body: Value,
    pub raw: String,
    pub at: std::time::Instant,
}

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    steps: Vec<Step>,
}

#[derive(Clone)]
enum Step {
    Send(Bytes),
    Wait(CancellationToken),
    Pause(Duration),
    Break,
}

impl Model {
    pub async fn start() -> Self {
        let state = Arc::new(Mutex::new((VecDeque::<Reply>::new(), Vec::new())));
        let shared = state.clone();
        let answer = async move |request: Request| {
            let (head, body) = request.into_parts();
            let raw = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
            let body: Value = serde_json::from_str(&raw).unwrap_or_default();
            let refusal = head.uri.path().ends_with("completions").then(|| fault_in_history(&body)).flatten();
            let mut state = shared.lock().unwrap();
            state.1.push(Received {
                target: head.uri.to_string(),
                headers: head.headers,
                body,
                raw,
                at: std::time::Instant::now(),
            });
            let reply = refusal.map_or_else(|| state.0.pop_front().ok_or("unscripted request"), Err);
            reply.unwrap_or_else(|message| Reply::json(400, json!({"error": {"message": message}}))).into_response()
        };
        Self { url: serve(axum::Router::new().fallback(answer)).await, state }
    }

    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.lock().unwrap().0.extend(replies);
    }

    pub fn requests(&self) -> Vec<Received> {
        self.state.lock().unwrap().1.clone()
    }

    pub fn last(&self) -> Received {
        self.requests().pop().unwrap()
    }

    /// The last request's messages after the system prompt.
    pub fn messages(&self) -> Vec<Value> {
        self.last().body["messages"].as_array().unwrap()[1..].to_vec()
    }
}

/// What a strict provider would refuse in a Chat Completions request.
fn fault_in_history(body: &Value) -> Option<&'static str> {
    let (mut waiting, mut used) = (Vec::<&Value>::new(), Vec::new());
    for message in body["messages"].as_array()? {
        let calls = message["tool_calls"].as_array().into_iter().flatten();
        if message["content"]
            .as_str()
            .map_or(message["content"].is_null() && calls.clone().count() == 0, |text| text.trim().is_empty())
        {
            return Some("blank content");
        }
        match waiting.iter().position(|id| **id == message["tool_call_id"]) {
            Some(at) => drop(waiting.remove(at)),
            None if message["role"] == "tool" || !waiting.is_empty() => {
                return Some("calls and results do not pair up");
            }
            None => {}
        }
        for call in calls {
            let arguments = serde_json::from_str::<serde_json::Map<_, _>>(call["function"]["arguments"].as_str()?);
            if arguments.is_err() || used.contains(&&call["id"]) {
                return Some("a call has bad arguments or a used id");
            }
            waiting.push(&call["id"]);
            used.push(&call["id"]);
        }
    }
    (!waiting.is_empty()).then_some("a call has no result")
}

impl Reply {
    pub fn raw(status: u16, media_type: &str, body: impl Into<Bytes>) -> Self {
        Self { status, headers: vec![("content-type", media_type.into())], steps: vec![Step::Send(body.into())] }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::raw(status, "application/json", body.to_string())
    }

    pub fn stream(text: impl Into<Bytes>) -> Self {
        Self::raw(200, "text/event-stream", text)
    }

    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        let event = |event: Value| {
            let name = event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
            format!("{name}data: {event}\n\n")
        };
        Self::stream(events.into_iter().map(event).collect::<String>())
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn then(mut self, next: Self) -> Self {
        self.steps.extend(next.steps);
        self
    }

    /// Ends a Chat Completions stream properly.
    pub fn finish(self, reason: &str) -> Self {
        let usage = json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}});
        self.then(Self::events([json!({"choices": [{"delta": {}, "finish_reason": reason}]}), usage]))
            .then(Self::stream("data: [DONE]\n\n"))
    }

    /// Sends nothing more until the gate is opened, by cancelling it.
    pub fn wait(self, gate: &CancellationToken) -> Self {
        self.step(Step::Wait(gate.clone()))
    }

    pub fn hang(self) -> Self {
        self.wait(&CancellationToken::new())
    }

    pub fn pause(self, millis: u64) -> Self {
        self.step(Step::Pause(Duration::from_millis(millis)))
    }

    pub fn break_off(self) -> Self {
        self.pause(50).step(Step::Break)
    }

    fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    fn into_response(self) -> Response {
        let chunks = stream::iter(self.steps).filter_map(async |step| {
            match step {
                Step::Send(bytes) => return Some(Ok(bytes)),
                Step::Break => return Some(Err(std::io::Error::other("broken off"))),
                Step::Wait(gate) => gate.cancelled().await,
                Step::Pause(time) => tokio::time::sleep(time).await,
            }
            None
        });
        let head = self
            .headers
            .iter()
            .fold(Response::builder().status(self.status), |head, (name, value)| head.header(*name, value));
        head.body(Body::from_stream(chunks)).unwrap()
    }
}

/// One Chat Completions chunk.
pub fn delta(delta: Value) -> Reply {
    Reply::events([json!({"choices": [{"index": 0, "delta": delta}]})])
}

pub fn says(text: &str) -> Reply {
    delta(json!({"content": text})).finish("stop")
}

pub fn calls<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Reply {
    let call = |(index, (name, arguments)): (usize, (&str, Value))| json!({"index": index, "id": format!("call_{index}"), "function": {"name": name, "arguments": arguments.to_string()}});
    delta(json!({"tool_calls": calls.into_iter().enumerate().map(call).collect::<Value>()})).finish("tool_calls")
}
