use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::HeaderMap;
use reqwest::{Method, RequestBuilder};
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::{Home, Model, PATIENCE, TOKEN, Value, calls, client, eventually, json, says};

pub struct Gateway {
    pub url: String,
    pub client: reqwest::Client,
    /// The credentials that each request is sent with.
    headers: HeaderMap,
    /// `None` in another caller's view of a server.
    child: Option<tokio::process::Child>,
    log: Arc<Mutex<String>>,
    model: Model,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: Option<u64>,
    pub name: String,
    pub data: Value,
}

/// An event stream, and what has been read from it.
pub struct Events {
    stream: BoxStream<'static, Result<sse_stream::Sse, sse_stream::Error>>,
    pub seen: Vec<Event>,
}

impl Gateway {
    pub async fn start(home: &Home) -> Self {
        Self::run(home, &["gateway", "--port", "0"]).await
    }

    /// Starts a gateway or a hub.
    pub async fn run(home: &Home, arguments: &[&str]) -> Self {
        let mut child = home.command(arguments).spawn().unwrap();
        let log = Arc::new(Mutex::new(String::new()));
        tokio::spawn(collect(child.stdout.take().unwrap(), log.clone()));
        tokio::spawn(collect(child.stderr.take().unwrap(), log.clone()));
        let headers = header_map(&[("authorization", &format!("Bearer {TOKEN}"))]);
        let mut gateway =
            Self { url: String::new(), client: client(), headers, child: Some(child), log, model: home.model.clone() };
        eventually("the gateway listens", async || {
            ["listening on ", "error:"].iter().any(|sign| gateway.log().contains(sign))
        })
        .await;
        let log = gateway.log();
        gateway.url = log.split_once("listening on ").expect(&log).1.lines().next().unwrap().into();
        gateway
    }

    /// The same server, as a caller with these credentials sees it.
    pub fn with(&self, headers: &[(&str, &str)]) -> Self {
        let (url, log, model) = (self.url.clone(), self.log.clone(), self.model.clone());
        Self { url, client: self.client.clone(), headers: header_map(headers), child: None, log, model }
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id().unwrap()
    }

    /// The most memory that it has used. Linux only.
    pub fn peak_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    pub async fn kill(mut self) {
        self.child.as_mut().unwrap().kill().await.unwrap();
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        tokio::time::timeout(PATIENCE, self.child.as_mut().unwrap().wait()).await.unwrap().unwrap().code()
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).headers(self.headers.clone())
    }

    /// `route` is a method and a path. A null body is left out.
    pub async fn call(&self, route: &str, body: Value) -> (u16, Value) {
        let (method, path) = route.split_once(' ').unwrap();
        let request = self.request(method.parse().unwrap(), path);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        (response.status().as_u16(), serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default())
    }

    pub async fn ok(&self, route: &str, body: Value) -> Value {
        let (status, body) = self.call(route, body).await;
        assert!((200..300).contains(&status), "{route}: {status} {body}");
        body
    }

    /// Checks a refusal's status and code, and gives its message.
    pub async fn refused(&self, route: &str, body: Value, status: u16, code: &str) -> String {
        let (actual, body) = self.call(route, body).await;
        assert_eq!((actual, &body["error"]["code"]), (status, &json!(code)), "{route}: {body}");
        body["error"]["message"].as_str().unwrap().into()
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    /// Opens a session, and gives its path.
    pub async fn session(&self) -> String {
        self.session_with(json!({})).await
    }

    pub async fn session_with(&self, body: Value) -> String {
        format!("/api/sessions/{}", self.ok("POST /api/sessions", body).await["id"].as_str().unwrap())
    }

    /// Sends a message, without waiting for its turn.
    pub async fn send(&self, session: &str, text: &str) -> Events {
        Events::of(self.request(Method::POST, &format!("{session}/messages")).json(&json!({"text": text}))).await
    }

    pub async fn say(&self, session: &str, text: &str) -> Events {
        self.send(session, text).await.end().await
    }

    pub async fn decide(&self, session: &str, asked: &Events, decision: &str) -> Events {
        let path = format!("{session}/approvals/{}", asked.one("approval_required")["id"].as_str().unwrap());
        Events::of(self.request(Method::POST, &path).json(&json!({"decision": decision}))).await.end().await
    }

    pub async fn follow(&self, session: &str, after: u64) -> Events {
        Events::of(self.request(Method::GET, &format!("{session}/events")).header("last-event-id", after)).await
    }

    /// Has the model make one call in a new session. Gives its output, as an error if it failed.
    pub async fn tool(&self, name: &str, arguments: Value) -> Result<String, String> {
        self.model.script([calls([(name, arguments)]), says("ok")]);
        let events = self.say(&self.session().await, "go").await;
        assert_eq!(events.status(), "completed", "{:?}", events.seen);
        let result = events.one("tool_result");
        let output = result["output"].as_str().unwrap().into();
        if result["is_error"] == true { Err(output) } else { Ok(output) }
    }

    pub async fn shell(&self, command: &str) -> Result<String, String> {
        self.tool("shell", json!({"command": command})).await
    }
}

fn header_map(headers: &[(&str, &str)]) -> HeaderMap {
    headers.iter().map(|(name, value)| (name.parse::<http::HeaderName>().unwrap(), value.parse().unwrap())).collect()
}

async fn collect(pipe: impl AsyncRead + Unpin, log: Arc<Mutex<String>>) {
    let mut lines = BufReader::new(pipe).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        *log.lock().unwrap() += &format!("{line}\n");
    }
}

impl Events {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200, "{}", response.text().await.unwrap());
        Self { stream: sse_stream::SseByteStream::new(response.bytes_stream()).boxed(), seen: Vec::new() }
    }

    /// Reads up to and including the next event with this name.
    pub async fn until(mut self, name: &str) -> Self {
        while let Some(event) = tokio::time::timeout(PATIENCE, self.stream.next()).await.expect(name) {
            let sse_stream::Sse { id, event: Some(event), data, .. } = event.unwrap() else { continue };
            let data = serde_json::from_str(&data.unwrap()).unwrap();
            if self.seen.push_mut(Event { id: id.map(|id| id.parse().unwrap()), name: event, data }).name == name {
                return self;
            }
        }
        assert_eq!(name, "", "the stream ended early: {:?}", self.seen);
        self
    }

    pub async fn end(self) -> Self {
        self.until("").await
    }

    pub fn all(&self, name: &str) -> Vec<&Value> {
        self.seen.iter().filter(|event| event.name == name).map(|event| &event.data).collect()
    }

    #[track_caller]
    pub fn one(&self, name: &str) -> &Value {
        let all = self.all(name);
        assert_eq!(all.len(), 1, "one {name} in {:?}", self.seen);
        all[0]
    }

    pub fn ids(&self) -> Vec<u64> {
        self.seen.iter().filter_map(|event| event.id).collect()
    }

    pub fn text(&self) -> String {
        self.all("text_delta").iter().map(|delta| delta["text"].as_str().unwrap()).collect()
    }

    /// From the last event, which must be `done`.
    #[track_caller]
    pub fn status(&self) -> &str {
        let last = self.seen.last().unwrap();
        assert_eq!(last.name, "done");
        last.data["status"].as_str().unwrap()
    }
}
