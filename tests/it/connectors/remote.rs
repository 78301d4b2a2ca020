//! A Streamable HTTP server with sessions and one tool, `act`, which is also its own authorization server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use http::{HeaderMap, StatusCode};

use crate::support::*;

#[derive(Clone)]
pub struct Remote {
    pub url: String,
    state: Arc<Mutex<Inner>>,
}

#[derive(Default)]
pub struct Inner {
    /// Its address, as it tells it.
    pub base: String,
    /// The messages that it accepted.
    pub heard: Vec<Value>,
    pub sessions: Vec<String>,
    /// The only bearer token that it accepts, if it wants one.
    pub token: Option<String>,
    /// The refresh token of each request for a new token.
    pub refreshes: Vec<String>,
    /// A status and an error code for requests for a token.
    pub refusal: Option<(StatusCode, &'static str)>,
    pub keeps_refresh_token: bool,
    pub omits_challenge: bool,
    /// It answers each call as if the session had expired.
    pub forgets_sessions: bool,
    /// The tokens that it issues are said to have no time left.
    pub short_lived: bool,
    issued: usize,
}

impl Remote {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<Inner>>::default();
        let register = async |Json(mut client): Json<Value>| {
            client["client_id"] = "registered".into();
            Json(client)
        };
        let router = Router::new()
            .route("/mcp", post(message))
            .route("/.well-known/oauth-protected-resource", get(resource))
            .route("/.well-known/oauth-authorization-server", get(issuer))
            .route("/register", post(register))
            .route("/token", post(token));
        let base = serve(router.with_state(state.clone())).await;
        state.lock().unwrap().base = base.clone();
        Self { url: format!("{base}/mcp"), state }
    }

    pub fn state(&self) -> MutexGuard<'_, Inner> {
        self.state.lock().unwrap()
    }

    pub fn count(&self, method: &str) -> usize {
        self.state().heard.iter().filter(|message| message["method"] == method).count()
    }

    /// From now on it wants a token that it has not issued yet.
    pub fn expire_token(&self) {
        self.state().token = Some("unknown".into());
    }
}

type Shared = State<Arc<Mutex<Inner>>>;

async fn message(State(state): Shared, headers: HeaderMap, Json(message): Json<Value>) -> Response {
    let response = answer(&mut state.lock().unwrap(), &headers, &message);
    if message["params"]["arguments"]["ignore"] == true { std::future::pending().await } else { response }
}

fn answer(state: &mut Inner, headers: &HeaderMap, message: &Value) -> Response {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap().to_owned());
    if state.token.as_ref().is_some_and(|token| header("authorization") != Some(format!("Bearer {token}"))) {
        let challenge = format!("Bearer resource_metadata=\"{}/.well-known/oauth-protected-resource\"", state.base);
        let challenge = (!state.omits_challenge).then_some([("www-authenticate", challenge)]);
        return (StatusCode::UNAUTHORIZED, challenge, ()).into_response();
    }
    let (method, order) = (message["method"].as_str().unwrap(), &message["params"]["arguments"]);
    let session = match header("mcp-session-id") {
        None if method == "initialize" => state.sessions.push_mut(uuid::Uuid::new_v4().to_string()).clone(),
        None => return (StatusCode::BAD_REQUEST, "no session").into_response(),
        Some(_) if state.forgets_sessions && method == "tools/call" => return StatusCode::NOT_FOUND.into_response(),
        Some(session) if state.sessions.contains(&session) => session,
        Some(_) => return StatusCode::NOT_FOUND.into_response(),
    };
    state.heard.push_mut(message.clone())["traceparent_header"] = header("traceparent").into();
    if let Some(status) = order["status"].as_u64() {
        let kind = [("content-type", order["type"].as_str().unwrap().to_owned())];
        return (StatusCode::from_u16(status as u16).unwrap(), kind, "<html>").into_response();
    }
    let result = match method {
        "initialize" => {
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "r", "version": "1"}})
        }
        "tools/list" => json!({"tools": [{"name": "act", "inputSchema": {"type": "object"}}]}),
        "tools/call" => json!({"content": [{"type": "text", "text": "act ran"}]}),
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    ([("mcp-session-id", session)], Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result})))
        .into_response()
}

async fn resource(State(state): Shared) -> Json<Value> {
    let base = &state.lock().unwrap().base;
    Json(json!({"resource": format!("{base}/mcp"), "authorization_servers": [base]}))
}

async fn issuer(State(state): Shared) -> Json<Value> {
    let base = &state.lock().unwrap().base;
    Json(json!({
        "issuer": base,
        "authorization_endpoint": format!("{base}/authorize"),
        "token_endpoint": format!("{base}/token"),
        "registration_endpoint": format!("{base}/register"),
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
    }))
}

async fn token(State(state): Shared, Form(form): Form<HashMap<String, String>>) -> Response {
    // Slow enough for callers that race to overlap.
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    let mut state = state.lock().unwrap();
    state.refreshes.extend(form.get("refresh_token").cloned());
    if let Some((status, error)) = state.refusal {
        return (status, Json(json!({"error": error}))).into_response();
    }
    state.issued += 1;
    state.token = Some(format!("access-token-{}", state.issued));
    let lifetime = if state.short_lived { 0 } else { 3600 };
    let mut answer = json!({"access_token": state.token, "token_type": "Bearer", "expires_in": lifetime});
    if !state.keeps_refresh_token {
        answer["refresh_token"] = format!("refresh-token-{}", state.issued).into();
    }
    Json(answer).into_response()
}
