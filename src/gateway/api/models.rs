//! Model profiles, and which agent uses which.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::audit::Actor;
use crate::error::Result;
use crate::gateway::App;
use crate::gateway::request::{JsonBody, Paging};
use crate::manage::models::{self, ProfileView};
use crate::settings::models::{Binding, Profile};
use crate::settings::presets::{self, Preset};
use crate::store::Page;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileChange {
    default_model: Option<String>,
    /// True makes this the default profile.
    default: Option<bool>,
}

/// List the profiles
#[utoipa::path(get, path = "/api/models", tag = "models", params(Paging), responses((status = 200, description = "A page", body = Page<ProfileView>)))]
pub async fn list_profiles(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<ProfileView>>> {
    paging.of(models::list(&app.services).await?).map(Json)
}

/// Add or replace a profile
#[utoipa::path(put, path = "/api/models/{name}", tag = "models", request_body = Profile, responses((status = 204, description = "Saved")))]
pub async fn set_profile(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
    JsonBody(profile): JsonBody<Profile>,
) -> Result<StatusCode> {
    models::set(&app.services, actor, &name, profile).await.map(|()| StatusCode::NO_CONTENT)
}

/// Change a profile's model, or make it the default
#[utoipa::path(patch, path = "/api/models/{name}", tag = "models", request_body = ProfileChange, responses((status = 204, description = "Saved")))]
pub async fn change_profile(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
    JsonBody(change): JsonBody<ProfileChange>,
) -> Result<StatusCode> {
    app.services.models().await?.profile(&name)?;
    if let Some(model) = &change.default_model {
        models::set_model(&app.services, actor, &name, model).await?;
    }
    if change.default == Some(true) {
        models::set_default(&app.services, actor, &name).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a profile
#[utoipa::path(delete, path = "/api/models/{name}", tag = "models", responses((status = 204, description = "Removed")))]
pub async fn remove_profile(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    models::remove(&app.services, actor, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Check a profile, by asking its model for one word
#[utoipa::path(post, path = "/api/models/{name}/test", tag = "models", responses((status = 204, description = "The model answered")))]
pub async fn test_profile(State(app): State<App>, Path(name): Path<String>) -> Result<StatusCode> {
    models::test(&app.engine, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the providers that muaz knows
#[utoipa::path(get, path = "/api/presets", tag = "models", params(Paging), responses((status = 200, description = "A page", body = Page<Preset>)))]
pub async fn list_presets(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<Preset>>> {
    paging.of(presets::list(app.services.deployment.local_model_access)).map(Json)
}

/// Bind an agent to a profile
#[utoipa::path(put, path = "/api/agents/{name}/model", tag = "models", request_body = Binding, responses((status = 204, description = "Saved")))]
pub async fn bind_agent(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
    JsonBody(binding): JsonBody<Binding>,
) -> Result<StatusCode> {
    models::bind(&app.services, actor, &name, binding).await.map(|()| StatusCode::NO_CONTENT)
}

/// Return an agent to the default profile
#[utoipa::path(delete, path = "/api/agents/{name}/model", tag = "models", responses((status = 204, description = "Saved")))]
pub async fn unbind_agent(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    models::unbind(&app.services, actor, &name).await.map(|()| StatusCode::NO_CONTENT)
}
