//! Sessions and their turns.

use std::path::PathBuf;

use axum::extract::{Path, Query, State};
use axum::response::Response;
use axum::{Extension, Json};
use futures_util::StreamExt;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::agent::{Caller, Decision, EventView, Op, SessionView, Update, Updates};
use crate::audit::Actor;
use crate::error::{Error, Result};
use crate::gateway::request::{JsonBody, Paging, session_id};
use crate::gateway::{App, reply};
use crate::providers::Image;
use crate::store::{Page, SessionInfo};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSession {
    /// `default_agent` if left out.
    agent: Option<String>,
    /// `workspace_root`, or else the gateway's own directory, if left out.
    #[schema(value_type = Option<String>)]
    working_dir: Option<PathBuf>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTitle {
    title: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    text: String,
    images: Option<Vec<NewImage>>,
}

/// PNG, JPEG, GIF or WebP, in base64: bare, in a `data:` URL, or as `data` in an object.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "an image is a base64 string, or an object with one as `data`")]
pub enum NewImage {
    Text(String),
    Object { data: String },
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDecision {
    decision: Decision,
}

#[derive(Serialize, ToSchema)]
pub struct Cancelled {
    /// False if there was nothing to cancel.
    cancelled: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Place {
    /// The last event that the client has. `Last-Event-ID` takes precedence.
    #[param(format = "uint64")]
    after: Option<u64>,
}

/// Open a session
#[utoipa::path(post, path = "/api/sessions", tag = "sessions", request_body = NewSession, responses((status = 201, description = "The session", body = SessionInfo)))]
pub async fn create_session(
    State(app): State<App>,
    JsonBody(new): JsonBody<NewSession>,
) -> Result<(StatusCode, Json<SessionInfo>)> {
    Ok((StatusCode::CREATED, Json(app.engine.create(new.agent.as_deref(), new.working_dir.as_deref()).await?)))
}

/// List sessions, newest activity first
#[utoipa::path(get, path = "/api/sessions", tag = "sessions", params(Paging), responses((status = 200, description = "A page", body = Page<SessionInfo>)))]
pub async fn list_sessions(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<SessionInfo>>> {
    app.services.store.sessions.list(paging.cursor().map(String::from), paging.limit()?).await.map(Json)
}

/// Show a session, with its events and pending approvals
#[utoipa::path(get, path = "/api/sessions/{id}", tag = "sessions", responses((status = 200, description = "The session", body = SessionView)))]
pub async fn show_session(State(app): State<App>, Path(id): Path<String>) -> Result<Json<SessionView>> {
    app.engine.show(session_id(&id)?).await.map(Json)
}

/// Rename a session
#[utoipa::path(patch, path = "/api/sessions/{id}", tag = "sessions", request_body = NewTitle, responses((status = 200, description = "The session", body = SessionInfo)))]
pub async fn rename_session(
    State(app): State<App>,
    Path(id): Path<String>,
    JsonBody(new): JsonBody<NewTitle>,
) -> Result<Json<SessionInfo>> {
    app.engine.rename(session_id(&id)?, &new.title).await.map(Json)
}

/// Delete a session
#[utoipa::path(delete, path = "/api/sessions/{id}", tag = "sessions", responses((status = 204, description = "Deleted")))]
pub async fn delete_session(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    app.engine.delete(session_id(&id)?, actor).await.map(|()| StatusCode::NO_CONTENT)
}

/// Send a message, and stream the turn
#[utoipa::path(post, path = "/api/sessions/{id}/messages", tag = "turns", request_body = NewMessage, responses((status = 200, description = "The turn's events", content_type = "text/event-stream")))]
pub async fn send_message(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(id): Path<String>,
    JsonBody(new): JsonBody<NewMessage>,
) -> Result<Response> {
    let images =
        new.images.iter().flatten().map(|(NewImage::Text(data) | NewImage::Object { data })| Image::from_text(data));
    let op = Op::Message { images: images.collect::<Result<_>>()?, text: new.text };
    Ok(stream(app.engine.start(session_id(&id)?, op, Caller::attended(actor)).await?))
}

/// Decide a pending approval, and stream the rest of the turn
#[utoipa::path(post, path = "/api/sessions/{id}/approvals/{approval_id}", tag = "turns", request_body = NewDecision, responses((status = 200, description = "The turn's events", content_type = "text/event-stream")))]
pub async fn decide(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path((id, approval_id)): Path<(String, String)>,
    JsonBody(new): JsonBody<NewDecision>,
) -> Result<Response> {
    let op = Op::Decide { approval: approval_id, decision: new.decision };
    Ok(stream(app.engine.start(session_id(&id)?, op, Caller::attended(actor)).await?))
}

/// Cancel the running turn, or give up on a pending approval
#[utoipa::path(post, path = "/api/sessions/{id}/cancel", tag = "turns", responses((status = 200, description = "The turn has ended", body = Cancelled)))]
pub async fn cancel(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(id): Path<String>,
) -> Result<Json<Cancelled>> {
    Ok(Json(Cancelled { cancelled: app.engine.cancel(session_id(&id)?, actor).await? }))
}

/// Summarise the history for the model now
#[utoipa::path(post, path = "/api/sessions/{id}/compact", tag = "turns", responses((status = 200, description = "The events", content_type = "text/event-stream")))]
pub async fn compact(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(id): Path<String>,
) -> Result<Response> {
    Ok(stream(app.engine.start(session_id(&id)?, Op::Compact, Caller::attended(actor)).await?))
}

/// Replay events, then follow a running turn to its end
#[utoipa::path(get, path = "/api/sessions/{id}/events", tag = "turns", params(Place), responses((status = 200, description = "The events", content_type = "text/event-stream")))]
pub async fn follow(
    State(app): State<App>,
    Path(id): Path<String>,
    Query(place): Query<Place>,
    headers: HeaderMap,
) -> Result<Response> {
    let last = headers.get("last-event-id").filter(|last| !last.is_empty()).map(|last| {
        last.to_str()
            .ok()
            .and_then(|last| last.parse().ok())
            .ok_or_else(|| Error::invalid("Last-Event-ID must be an event's number"))
    });
    let after = last.transpose()?.or(place.after).unwrap_or(0);
    Ok(stream(app.engine.follow(session_id(&id)?, after).await?))
}

fn stream(updates: Updates) -> Response {
    let encode = |update: &Update| {
        let EventView { id, event, data, .. } = update.into();
        reply::event(id, Some(event), &data)
    };
    reply::event_stream(updates.map(move |batch| batch.iter().map(encode).collect::<Vec<_>>().concat()))
}
