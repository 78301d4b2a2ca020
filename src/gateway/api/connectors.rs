//! Connectors, and their tools at the MCP gateway.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::audit::Actor;
use crate::connectors::Connector;
use crate::connectors::catalog::{self, Listing};
use crate::error::Result;
use crate::gateway::App;
use crate::gateway::request::{JsonBody, Paging};
use crate::manage::connectors::{self, ConnectorView, Discovery, ImportReport, Literals};
use crate::manage::gateway_tools::{self, ConnectorTool};
use crate::store::Page;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Install {
    /// A catalog name, a URL, an npm package, or `uvx:PACKAGE`.
    spec: String,
    name: Option<String>,
    /// For the server's command.
    arguments: Option<Vec<String>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pasted {
    /// The content of another host's file.
    text: String,
}

#[derive(Serialize, ToSchema)]
pub struct Authorization {
    /// Where to send the user's browser.
    url: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Enablement {
    /// `server/tool` or `server/*`
    tools: Vec<String>,
    enabled: bool,
}

/// List the connectors, with their status
#[utoipa::path(get, path = "/api/connectors", tag = "connectors", params(Paging), responses((status = 200, description = "A page", body = Page<ConnectorView>)))]
pub async fn list_connectors(
    State(app): State<App>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ConnectorView>>> {
    paging.of(connectors::list(&app.engine.connectors).await?).map(Json)
}

/// Add a connector from an entry of mcp.json; literal values move into the secret store
#[utoipa::path(post, path = "/api/connectors", tag = "connectors", request_body = Object, responses((status = 201, description = "The connector", body = ConnectorView)))]
pub async fn add_connector(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    JsonBody(entry): JsonBody<Value>,
) -> Result<(StatusCode, Json<ConnectorView>)> {
    add(&app, actor, Connector::read(None, &entry)?, Literals::MoveToSecrets).await
}

/// Show a connector
#[utoipa::path(get, path = "/api/connectors/{name}", tag = "connectors", responses((status = 200, description = "The connector", body = ConnectorView)))]
pub async fn show_connector(State(app): State<App>, Path(name): Path<String>) -> Result<Json<ConnectorView>> {
    connectors::show(&app.engine.connectors, &name).await.map(Json)
}

/// Remove a connector
#[utoipa::path(delete, path = "/api/connectors/{name}", tag = "connectors", responses((status = 204, description = "Removed")))]
pub async fn remove_connector(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    connectors::remove(&app.engine.connectors, actor, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Connect now, and refresh its tools
#[utoipa::path(post, path = "/api/connectors/{name}/discover", tag = "connectors", responses((status = 200, description = "What was found", body = Discovery)))]
pub async fn discover(State(app): State<App>, Path(name): Path<String>) -> Result<Json<Discovery>> {
    connectors::discover(&app.engine.connectors, &name).await.map(Json)
}

/// Begin a sign-in, which comes back to /oauth/callback
#[utoipa::path(post, path = "/api/connectors/{name}/authorize", tag = "connectors", responses((status = 200, description = "The address to open", body = Authorization)))]
pub async fn authorize(
    State(app): State<App>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Json<Authorization>> {
    let url =
        connectors::authorize(&app.engine.connectors, &name, &app.outside_url(&headers, "oauth/callback")?).await?;
    Ok(Json(Authorization { url: url.into() }))
}

/// List a connector's tools, with their original definitions
#[utoipa::path(get, path = "/api/connectors/{name}/tools", tag = "connectors", params(Paging), responses((status = 200, description = "A page", body = Page<ConnectorTool>)))]
pub async fn list_connector_tools(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ConnectorTool>>> {
    paging.of(gateway_tools::list(&app.engine.connectors, Some(&name)).await?).map(Json)
}

/// Enable or disable tools at the MCP gateway
#[utoipa::path(patch, path = "/api/tools", tag = "mcp gateway", request_body = Enablement, responses((status = 204, description = "Saved")))]
pub async fn enable_tools(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    JsonBody(change): JsonBody<Enablement>,
) -> Result<StatusCode> {
    gateway_tools::set_enabled(&app.engine.connectors, actor, &change.tools, change.enabled)
        .await
        .map(|_| StatusCode::NO_CONTENT)
}

/// List the catalog, core entries first
#[utoipa::path(get, path = "/api/catalog", tag = "connectors", params(Paging), responses((status = 200, description = "A page", body = Page<Listing>)))]
pub async fn list_catalog(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<Listing>>> {
    paging.of(catalog::all(&app.services).await?).map(Json)
}

/// Add a connector by catalog name, URL or package
#[utoipa::path(post, path = "/api/catalog/install", tag = "connectors", request_body = Install, responses((status = 201, description = "The connector", body = ConnectorView)))]
pub async fn install(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    JsonBody(new): JsonBody<Install>,
) -> Result<(StatusCode, Json<ConnectorView>)> {
    let connector =
        catalog::resolve(&app.services, &new.spec, new.name.as_deref(), &new.arguments.unwrap_or_default()).await?;
    add(&app, actor, connector, Literals::Keep).await
}

/// Add every server in another host's file
#[utoipa::path(post, path = "/api/catalog/import", tag = "connectors", request_body = Pasted, responses((status = 200, description = "What was added and skipped", body = ImportReport)))]
pub async fn import(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    JsonBody(pasted): JsonBody<Pasted>,
) -> Result<Json<ImportReport>> {
    connectors::import(
        &app.engine.connectors,
        actor,
        "the pasted text",
        pasted.text.as_bytes(),
        Literals::MoveToSecrets,
    )
    .await
    .map(Json)
}

async fn add(
    app: &App,
    actor: Actor,
    connector: Connector,
    literals: Literals,
) -> Result<(StatusCode, Json<ConnectorView>)> {
    let name = connector.name.clone();
    connectors::add(&app.engine.connectors, actor, connector, literals).await?;
    Ok((StatusCode::CREATED, Json(connectors::show(&app.engine.connectors, &name).await?)))
}
