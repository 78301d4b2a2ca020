//! The MCP gateway's clients, its activity, and a trial search.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::audit::{Actor, Audit};
use crate::error::Result;
use crate::gateway::App;
use crate::gateway::request::{JsonBody, Paging};
use crate::manage::gateway_tools;
use crate::mcp_gateway::clients::{Client, Grant};
use crate::ranking::{self, Found};
use crate::store::{Entry, Page};

#[derive(Serialize, ToSchema)]
pub struct Token {
    token: String,
}

/// List the clients
#[utoipa::path(get, path = "/api/clients", tag = "mcp gateway", params(Paging), responses((status = 200, description = "A page", body = Page<Grant>)))]
pub async fn list_clients(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<Grant>>> {
    paging.of(app.mcp.clients.list().await?).map(Json)
}

/// Add a client
#[utoipa::path(post, path = "/api/clients", tag = "mcp gateway", request_body = Grant, responses((status = 201, description = "Its token", body = Token)))]
pub async fn add_client(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    JsonBody(grant): JsonBody<Grant>,
) -> Result<(StatusCode, Json<Token>)> {
    let token = app.mcp.clients.add(actor, &*app.engine.connectors.known().await?, grant).await?;
    Ok((StatusCode::CREATED, Json(Token { token: token.expose().into() })))
}

/// Show a client's token. The admin's is never sent
#[utoipa::path(get, path = "/api/clients/{name}/token", tag = "mcp gateway", params(("name" = String, Path)), responses((status = 200, description = "Its token", body = Token)))]
pub async fn show_token(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<Json<Token>> {
    let token = gateway_tools::client_token(&app.services, &app.mcp.clients, actor, &name).await?;
    Ok(Json(Token { token: token.expose().into() }))
}

/// Revoke a client, at once
#[utoipa::path(delete, path = "/api/clients/{name}", tag = "mcp gateway", params(("name" = String, Path)), responses((status = 204, description = "Revoked")))]
pub async fn revoke_client(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    app.mcp.clients.revoke(actor, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Rank the enabled tools for a task, as `find_tool` would
#[utoipa::path(post, path = "/api/tools/find", tag = "mcp gateway", request_body = ranking::Query, responses((status = 200, description = "The candidates", body = Found)))]
pub async fn find_tool(State(app): State<App>, JsonBody(query): JsonBody<ranking::Query>) -> Result<Json<Found>> {
    app.mcp.search(&Client::admin(), &query).await.map(Json)
}

/// The latest searches and calls at the MCP gateway, newest first
#[utoipa::path(get, path = "/api/activity", tag = "mcp gateway", params(Paging), responses((status = 200, description = "A page", body = Page<Entry<Audit>>)))]
pub async fn activity(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<Entry<Audit>>>> {
    paging.of(gateway_tools::activity(&app.services).await?).map(Json)
}
