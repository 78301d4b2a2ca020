//! Agents, their tools and their notebooks.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::settings::Named;
use crate::audit::Actor;
use crate::error::Result;
use crate::gateway::App;
use crate::gateway::request::{JsonBody, Paging};
use crate::manage::Replacing;
use crate::manage::agents::{self, ToolView};
use crate::manage::authored::{self, FileView};
use crate::manage::notebooks::{self, Notes};
use crate::plugins::agents::list;
use crate::plugins::{Kind, Summary};
use crate::store::Page;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFile {
    /// The whole file.
    pub yaml: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ForAgent {
    /// `default_agent` if left out.
    agent: Option<String>,
}

/// List the agents
#[utoipa::path(get, path = "/api/agents", tag = "agents", params(Paging), responses((status = 200, description = "A page", body = Page<Summary>)))]
pub async fn list_agents(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<Summary>>> {
    paging.of(list(&app.services).await?).map(Json)
}

/// Show an agent
#[utoipa::path(get, path = "/api/agents/{name}", tag = "agents", responses((status = 200, description = "The agent", body = FileView)))]
pub async fn show_agent(State(app): State<App>, Path(name): Path<String>) -> Result<Json<FileView>> {
    authored::show(&app.services, Kind::Agent, &name).await.map(Json)
}

/// Add or replace one of the user's own agents
#[utoipa::path(put, path = "/api/agents/{name}", tag = "agents", request_body = NewFile, responses((status = 200, description = "The agent", body = FileView)))]
pub async fn save_agent(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
    JsonBody(new): JsonBody<NewFile>,
) -> Result<Json<FileView>> {
    authored::save(&app.services, actor, Kind::Agent, &name, new.yaml, &Replacing::Anything).await?;
    authored::show(&app.services, Kind::Agent, &name).await.map(Json)
}

/// Remove one of the user's own agents
#[utoipa::path(delete, path = "/api/agents/{name}", tag = "agents", responses((status = 204, description = "Removed")))]
pub async fn remove_agent(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    authored::remove(&app.services, actor, Kind::Agent, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the tools, each with an agent's level for it
#[utoipa::path(get, path = "/api/tools", tag = "agents", params(ForAgent, Paging), responses((status = 200, description = "A page", body = Page<ToolView>)))]
pub async fn list_tools(
    State(app): State<App>,
    Query(wanted): Query<ForAgent>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ToolView>>> {
    paging.of(agents::tools(&app.services, wanted.agent.as_deref()).await?).map(Json)
}

/// List the notebooks
#[utoipa::path(get, path = "/api/memory", tag = "memory", params(Paging), responses((status = 200, description = "A page", body = Page<Named>)))]
pub async fn list_notebooks(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<Named>>> {
    Ok(Json(paging.of(notebooks::names(&app.services).await?)?.map(|name| Named { name })))
}

/// Read a notebook
#[utoipa::path(get, path = "/api/memory/{notebook}", tag = "memory", responses((status = 200, description = "Its text", body = Notes)))]
pub async fn read_notebook(State(app): State<App>, Path(notebook): Path<String>) -> Result<Json<Notes>> {
    notebooks::read(&app.services, &notebook).await.map(Json)
}

/// Replace a notebook's text
#[utoipa::path(put, path = "/api/memory/{notebook}", tag = "memory", request_body = Notes, responses((status = 204, description = "Saved")))]
pub async fn write_notebook(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(notebook): Path<String>,
    JsonBody(notes): JsonBody<Notes>,
) -> Result<StatusCode> {
    notebooks::write(&app.services, actor, &notebook, &notes.text, &Replacing::Anything)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Remove a notebook
#[utoipa::path(delete, path = "/api/memory/{notebook}", tag = "memory", responses((status = 204, description = "Removed")))]
pub async fn remove_notebook(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(notebook): Path<String>,
) -> Result<StatusCode> {
    notebooks::write(&app.services, actor, &notebook, "", &Replacing::Anything).await.map(|()| StatusCode::NO_CONTENT)
}
