//! The pages that anyone may open: signing in and out, and the end of a connector's sign-in.

use std::sync::atomic::{AtomicI64, Ordering};

use askama::Template;
use axum::extract::{Query, State};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use cookie::{Cookie, SameSite};
use http::StatusCode;
use http::header::SET_COOKIE;
use serde::Deserialize;

use super::page::render;
use super::{assets, show};
use crate::audit::{Actor, Audit};
use crate::connectors::oauth::{self, Callback};
use crate::error::Result;
use crate::gateway::App;
use crate::gateway::credentials::Pass;

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    base: &'a str,
    next: &'a str,
    refusal: Option<&'a str>,
}

#[derive(Template)]
#[template(path = "callback.html")]
struct CallbackPage<'a> {
    base: &'a str,
    /// The connector's name.
    outcome: Result<String>,
}

#[derive(Deserialize)]
struct Link {
    code: Option<String>,
    /// The page that was asked for, from the gateway's root.
    #[serde(default)]
    next: String,
}

#[derive(Deserialize)]
struct Login {
    token: String,
    #[serde(default)]
    next: String,
}

pub fn routes() -> Router<App> {
    Router::new()
        .route("/login", get(follow_link).post(submit_token))
        .route("/logout", post(async |State(app): State<App>| with_cookie(&app, String::new(), 0, "")))
        .route("/oauth/callback", get(oauth_callback))
}

fn base(app: &App) -> &str {
    app.public_path().unwrap_or("./")
}

fn login_page(app: &App, next: &str, refusal: Option<&str>) -> Result<Html<String>> {
    render(&LoginPage { base: base(app), next, refusal }).map(Html)
}

/// Open to anyone, as the browser arrives from another site: the single-use state is what guards it.
async fn oauth_callback(State(app): State<App>, Query(callback): Query<Callback>) -> Result<Response> {
    let outcome = oauth::complete(&app.engine.connectors, Actor::Browser, &callback).await;
    let status = if outcome.is_ok() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    Ok((status, Html(render(&CallbackPage { base: app.public_path().unwrap_or("../"), outcome })?)).into_response())
}

async fn follow_link(State(app): State<App>, Query(link): Query<Link>) -> Result<Response> {
    let Some(code) = link.code else { return Ok(login_page(&app, &link.next, None)?.into_response()) };
    let accepted = app.credentials.accepts(Pass::Link, &code);
    sign_in(&app, "link", accepted, &link.next, "That link has expired, or is for another gateway.").await
}

async fn submit_token(State(app): State<App>, Form(login): Form<Login>) -> Result<Response> {
    sign_in(&app, "token", app.credentials.is_token(&login.token), &login.next, "That is not this gateway's token.")
        .await
}

async fn sign_in(app: &App, means: &str, accepted: bool, next: &str, refusal: &str) -> Result<Response> {
    let journal = &app.services.store.journal;
    if accepted {
        Audit::new(Actor::Browser, "login", means, "ok").write(journal).await?;
        return Ok(with_cookie(app, app.credentials.issue(Pass::Cookie), Pass::Cookie.lifetime().as_secs(), next));
    }
    // Anyone can fail to sign in, so at most one failure a second is written down.
    static LAST_FAILURE: AtomicI64 = AtomicI64::new(0);
    let now = jiff::Timestamp::now().as_second();
    if LAST_FAILURE.swap(now, Ordering::Relaxed) != now {
        let written = Audit::new(Actor::Anonymous, "login", means, "refused").write(journal).await;
        written.unwrap_or_else(|error| tracing::warn!("a failed sign-in was not recorded: {error}"));
    }
    Ok((StatusCode::UNAUTHORIZED, login_page(app, next, Some(refusal))?).into_response())
}

/// Sets the cookie and goes to `next`, or to the chat page if that could be another site's address.
fn with_cookie(app: &App, value: String, seconds: i64, next: &str) -> Response {
    let is_own = next.starts_with(char::is_alphanumeric) && next.bytes().all(|byte| byte.is_ascii_graphic());
    let page = format!("{}{}", base(app), if is_own { next } else { "" });
    let public = app.services.deployment.public_url.as_ref();
    let path = app.public_path().map(|path| path.trim_end_matches('/')).filter(|path| !path.is_empty());
    let cookie = Cookie::build((app.credentials.cookie_name(), value))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(public.is_some_and(|url| url.scheme() == "https"))
        .path(path.unwrap_or("/"))
        .max_age(cookie::time::Duration::seconds(seconds));
    ([(SET_COOKIE, cookie.to_string())], Redirect::to(&page)).into_response()
}
