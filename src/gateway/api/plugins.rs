//! Plugins and registries.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::audit::Actor;
use crate::error::Result;
use crate::gateway::App;
use crate::gateway::request::{JsonBody, Paging};
use crate::manage::installs::{self, Available, Updated};
use crate::manage::plugins::{self, Change, PluginSummary, PluginView};
use crate::store::Page;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPlugin {
    /// A name in a registry, a directory, an archive, or an archive's URL.
    source: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSetting {
    value: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// Words that the name or description must have.
    query: Option<String>,
}

/// List the plugins, in order of precedence
#[utoipa::path(get, path = "/api/plugins", tag = "plugins", params(Paging), responses((status = 200, description = "A page", body = Page<PluginSummary>)))]
pub async fn list_plugins(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<PluginSummary>>> {
    paging.of(plugins::list(&app.services).await?).map(Json)
}

/// List what the registries offer
#[utoipa::path(get, path = "/api/plugin-search", tag = "plugins", params(Search, Paging), responses((status = 200, description = "A page", body = Page<Available>)))]
pub async fn search_plugins(
    State(app): State<App>,
    Query(search): Query<Search>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Available>>> {
    paging.of(installs::search(&app.services, &search.query.unwrap_or_default()).await?).map(Json)
}

/// Install a plugin, untrusted
#[utoipa::path(post, path = "/api/plugins", tag = "plugins", request_body = NewPlugin, responses((status = 201, description = "The plugin", body = PluginView)))]
pub async fn install_plugin(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    JsonBody(new): JsonBody<NewPlugin>,
) -> Result<(StatusCode, Json<PluginView>)> {
    let name = installs::install(&app.services, actor, &new.source).await?;
    Ok((StatusCode::CREATED, Json(plugins::show(&app.services, &name).await?)))
}

/// Show what a plugin holds, and its settings
#[utoipa::path(get, path = "/api/plugins/{name}", tag = "plugins", responses((status = 200, description = "The plugin", body = PluginView)))]
pub async fn show_plugin(State(app): State<App>, Path(name): Path<String>) -> Result<Json<PluginView>> {
    plugins::show(&app.services, &name).await.map(Json)
}

/// Enable, trust or rank a plugin
#[utoipa::path(patch, path = "/api/plugins/{name}", tag = "plugins", request_body = Change, responses((status = 200, description = "The plugin", body = PluginView)))]
pub async fn change_plugin(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
    JsonBody(change): JsonBody<Change>,
) -> Result<Json<PluginView>> {
    plugins::change(&app.services, actor, &name, change).await?;
    plugins::show(&app.services, &name).await.map(Json)
}

/// Renew a plugin from where it came
#[utoipa::path(post, path = "/api/plugins/{name}/update", tag = "plugins", responses((status = 200, description = "What changed", body = Updated)))]
pub async fn update_plugin(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<Json<Updated>> {
    installs::update(&app.services, actor, &name).await.map(Json)
}

/// Remove a plugin and its settings
#[utoipa::path(delete, path = "/api/plugins/{name}", tag = "plugins", responses((status = 204, description = "Removed")))]
pub async fn remove_plugin(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    installs::remove(&app.services, actor, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Give one of a plugin's settings a value
#[utoipa::path(put, path = "/api/plugins/{name}/config/{key}", tag = "plugins", request_body = NewSetting, responses((status = 204, description = "Saved")))]
pub async fn set_plugin_setting(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path((name, key)): Path<(String, String)>,
    JsonBody(new): JsonBody<NewSetting>,
) -> Result<StatusCode> {
    plugins::configure(&app.services, actor, &name, &key, Some(&new.value)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Take a setting's value away
#[utoipa::path(delete, path = "/api/plugins/{name}/config/{key}", tag = "plugins", responses((status = 204, description = "Removed")))]
pub async fn unset_plugin_setting(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path((name, key)): Path<(String, String)>,
) -> Result<StatusCode> {
    plugins::configure(&app.services, actor, &name, &key, None).await.map(|()| StatusCode::NO_CONTENT)
}
