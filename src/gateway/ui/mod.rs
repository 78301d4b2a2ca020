//! The browser UI: signing in, and the chat page. Everything that it loads is inside the binary.

mod markdown;

use std::sync::atomic::{AtomicI64, Ordering};

use askama::Template;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use cookie::{Cookie, SameSite};
use http::header::{CONTENT_TYPE, SET_COOKIE};
use http::{HeaderMap, StatusCode};
use serde::Deserialize;

pub use self::markdown::render as render_markdown;
use super::App;
use super::credentials::Pass;
use crate::audit::{Actor, Audit};
use crate::connectors::oauth::{self, Callback};
use crate::error::{Code, Result};
use crate::plugins::{Summary, agents};

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    base: &'a str,
    refusal: Option<&'a str>,
}

#[derive(Template)]
#[template(path = "chat.html")]
struct ChatPage<'a> {
    base: &'a str,
    agents: Vec<Summary>,
    default_agent: String,
    /// Why a message could not be answered just now.
    problem: Option<String>,
}

#[derive(Template)]
#[template(path = "notice.html")]
struct NoticePage<'a> {
    base: &'a str,
    message: String,
    failed: bool,
}

#[derive(Deserialize)]
struct Link {
    code: Option<String>,
}

#[derive(Deserialize)]
struct Login {
    token: String,
}

pub fn router() -> Router<App> {
    let file =
        |media_type: &'static str, content: &'static str| get(async move || ([(CONTENT_TYPE, media_type)], content));
    Router::new()
        .route("/", get(chat))
        .route("/login", get(follow_link).post(submit_token))
        .route("/oauth/callback", get(oauth_callback))
        .route("/logout", post(async |State(app): State<App>| with_cookie(&app, String::new(), 0)))
        .route("/static/app.css", file("text/css; charset=utf-8", include_str!("static/app.css")))
        .route("/static/chat.js", file("text/javascript; charset=utf-8", include_str!("static/chat.js")))
        .route("/static/transcript.js", file("text/javascript; charset=utf-8", include_str!("static/transcript.js")))
        .route("/static/icon.svg", file("image/svg+xml", include_str!("static/icon.svg")))
}

/// Without a public address, links are relative, which works under any prefix.
fn base(app: &App) -> &str {
    app.public_path().unwrap_or("./")
}

fn page(template: &impl Template) -> Result<Response> {
    template.render().map(|html| Html(html).into_response()).map_err(|error| Code::Internal.error(error))
}

async fn chat(State(app): State<App>, headers: HeaderMap) -> Result<Response> {
    if app.identify(&headers).is_none() {
        return Ok(Redirect::to(&format!("{}login", base(&app))).into_response());
    }
    let services = &app.services;
    let (settings, models, agents) = tokio::join!(services.settings(), services.models(), agents::list(services));
    let problem = settings.as_ref().err().cloned().or(models.and_then(|models| models.for_agent(&[])).err());
    let default_agent = settings.map(|settings| settings.default_agent.clone()).unwrap_or_default();
    page(&ChatPage {
        base: base(&app),
        agents: agents?,
        default_agent,
        problem: problem.map(|error| error.to_string()),
    })
}

/// Open to anyone, as the browser arrives from another site: the single-use state is what guards it.
async fn oauth_callback(State(app): State<App>, Query(callback): Query<Callback>) -> Result<Response> {
    let outcome = oauth::complete(&app.engine.connectors, Actor::Browser, &callback).await;
    let (failed, status) = (outcome.is_err(), if outcome.is_ok() { StatusCode::OK } else { StatusCode::BAD_REQUEST });
    let message =
        outcome.map_or_else(|error| error.to_string(), |name| format!("Signed in to {name}. You can close this page."));
    Ok((status, page(&NoticePage { base: app.public_path().unwrap_or("../"), message, failed })?).into_response())
}

async fn follow_link(State(app): State<App>, Query(link): Query<Link>) -> Result<Response> {
    let Some(code) = link.code else { return page(&LoginPage { base: base(&app), refusal: None }) };
    sign_in(
        &app,
        "link",
        app.credentials.accepts(Pass::Link, &code),
        "That link has expired, or is for another gateway.",
    )
    .await
}

async fn submit_token(State(app): State<App>, Form(login): Form<Login>) -> Result<Response> {
    sign_in(&app, "token", app.credentials.is_token(&login.token), "That is not this gateway's token.").await
}

async fn sign_in(app: &App, means: &str, accepted: bool, refusal: &str) -> Result<Response> {
    let journal = &app.services.store.journal;
    if accepted {
        Audit::new(Actor::Browser, "login", means, "ok").write(journal).await?;
        return Ok(with_cookie(app, app.credentials.issue(Pass::Cookie), Pass::Cookie.lifetime().as_secs()));
    }
    // Anyone can fail to sign in, so at most one failure a second is written down.
    static LAST_FAILURE: AtomicI64 = AtomicI64::new(0);
    let now = jiff::Timestamp::now().as_second();
    if LAST_FAILURE.swap(now, Ordering::Relaxed) != now {
        let written = Audit::new(Actor::Anonymous, "login", means, "refused").write(journal).await;
        written.unwrap_or_else(|error| tracing::warn!("a failed sign-in was not recorded: {error}"));
    }
    Ok((StatusCode::UNAUTHORIZED, page(&LoginPage { base: base(app), refusal: Some(refusal) })?).into_response())
}

/// Sets the cookie and goes to the chat page.
fn with_cookie(app: &App, value: String, seconds: i64) -> Response {
    let public = app.services.deployment.public_url.as_ref();
    let path = app.public_path().map(|path| path.trim_end_matches('/')).filter(|path| !path.is_empty());
    let cookie = Cookie::build((app.credentials.cookie_name(), value))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(public.is_some_and(|url| url.scheme() == "https"))
        .path(path.unwrap_or("/"))
        .max_age(cookie::time::Duration::seconds(seconds));
    ([(SET_COOKIE, cookie.to_string())], Redirect::to(base(app))).into_response()
}
