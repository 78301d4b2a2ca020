//! The config and the secrets.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::audit::Actor;
use crate::error::Result;
use crate::gateway::App;
use crate::gateway::request::{JsonBody, Paging};
use crate::manage::config::{self, ConfigView};
use crate::manage::secrets;
use crate::redact::Secret;
use crate::settings::keys::Tree;
use crate::store::Page;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    name: String,
    value: String,
}

#[derive(Serialize, ToSchema)]
pub struct Named {
    pub name: String,
}

/// Show the saved config, the effective one, and the pins
#[utoipa::path(get, path = "/api/config", tag = "settings", responses((status = 200, description = "The settings", body = ConfigView)))]
pub async fn show_config(State(app): State<App>) -> Result<Json<ConfigView>> {
    config::show(&app.services).await.map(Json)
}

/// Replace the config
#[utoipa::path(put, path = "/api/config", tag = "settings", request_body = Object, responses((status = 200, description = "The settings", body = ConfigView)))]
pub async fn replace_config(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    JsonBody(new): JsonBody<Tree>,
) -> Result<Json<ConfigView>> {
    config::replace(&app.services, actor, new).await?;
    config::show(&app.services).await.map(Json)
}

/// List the secrets' names
#[utoipa::path(get, path = "/api/secrets", tag = "secrets", params(Paging), responses((status = 200, description = "A page", body = Page<Named>)))]
pub async fn list_secrets(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<Named>>> {
    Ok(Json(paging.of(app.services.vault.names().await?)?.map(|name| Named { name })))
}

/// Store a secret
#[utoipa::path(put, path = "/api/secrets", tag = "secrets", request_body = NewSecret, responses((status = 200, description = "Stored", body = Named)))]
pub async fn set_secret(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    JsonBody(new): JsonBody<NewSecret>,
) -> Result<Json<Named>> {
    secrets::set(&app.services, actor, &new.name, &Secret::new(new.value)).await?;
    Ok(Json(Named { name: new.name }))
}

/// Remove a secret
#[utoipa::path(delete, path = "/api/secrets/{name}", tag = "secrets", responses((status = 204, description = "Removed")))]
pub async fn remove_secret(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    secrets::remove(&app.services, actor, &name).await.map(|()| StatusCode::NO_CONTENT)
}
