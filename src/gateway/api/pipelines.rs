//! Pipelines and their runs.

use std::path::PathBuf;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::agents::NewFile;
use crate::agent::{Caller, RunView};
use crate::audit::Actor;
use crate::error::Result;
use crate::gateway::App;
use crate::gateway::request::{JsonBody, Paging, run_id};
use crate::manage::Replacing;
use crate::manage::authored::{self, FileView};
use crate::plugins::{Kind, Summary, pipelines};
use crate::store::Page;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    #[serde(default)]
    input: String,
    #[schema(value_type = Option<String>)]
    working_dir: Option<PathBuf>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Waiting {
    /// Answers only once the run has gone as far as it can. It goes on even if the client does not wait.
    wait: Option<bool>,
}

/// List the pipelines
#[utoipa::path(get, path = "/api/pipelines", tag = "pipelines", params(Paging), responses((status = 200, description = "A page", body = Page<Summary>)))]
pub async fn list_pipelines(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<Summary>>> {
    paging.of(pipelines::list(&app.services).await?).map(Json)
}

/// Show a pipeline
#[utoipa::path(get, path = "/api/pipelines/{name}", tag = "pipelines", responses((status = 200, description = "The pipeline", body = FileView)))]
pub async fn show_pipeline(State(app): State<App>, Path(name): Path<String>) -> Result<Json<FileView>> {
    authored::show(&app.services, Kind::Pipeline, &name).await.map(Json)
}

/// Add or replace one of the user's own pipelines
#[utoipa::path(put, path = "/api/pipelines/{name}", tag = "pipelines", request_body = NewFile, responses((status = 200, description = "The pipeline", body = FileView)))]
pub async fn save_pipeline(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
    JsonBody(new): JsonBody<NewFile>,
) -> Result<Json<FileView>> {
    authored::save(&app.services, actor, Kind::Pipeline, &name, new.yaml, &Replacing::Anything).await?;
    authored::show(&app.services, Kind::Pipeline, &name).await.map(Json)
}

/// Remove one of the user's own pipelines
#[utoipa::path(delete, path = "/api/pipelines/{name}", tag = "pipelines", responses((status = 204, description = "Removed")))]
pub async fn remove_pipeline(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    authored::remove(&app.services, actor, Kind::Pipeline, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Run a pipeline
#[utoipa::path(post, path = "/api/pipelines/{name}/runs", tag = "pipelines", params(Waiting), request_body = NewRun, responses((status = 201, description = "The run", body = RunView)))]
pub async fn start_run(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
    Query(waiting): Query<Waiting>,
    JsonBody(new): JsonBody<NewRun>,
) -> Result<(StatusCode, Json<RunView>)> {
    app.engine.ensure_open()?;
    let id = app.engine.create_run(actor, &name, new.input, new.working_dir.as_deref()).await?;
    Ok((StatusCode::CREATED, go_on(&app, actor, id, waiting).await?))
}

/// List the runs, newest first
#[utoipa::path(get, path = "/api/pipeline-runs", tag = "pipelines", params(Paging), responses((status = 200, description = "A page", body = Page<RunView>)))]
pub async fn list_runs(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<RunView>>> {
    app.engine.list_runs(paging.cursor(), paging.limit()?).await.map(Json)
}

/// Show a run, with each step's session, status and pending approval
#[utoipa::path(get, path = "/api/pipeline-runs/{id}", tag = "pipelines", responses((status = 200, description = "The run", body = RunView)))]
pub async fn show_run(State(app): State<App>, Path(id): Path<String>) -> Result<Json<RunView>> {
    app.engine.show_run(run_id(&id)?).await.map(Json)
}

/// Go on with a run, without repeating the steps that it has finished
#[utoipa::path(post, path = "/api/pipeline-runs/{id}/resume", tag = "pipelines", params(Waiting), responses((status = 200, description = "The run", body = RunView)))]
pub async fn resume_run(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(id): Path<String>,
    Query(waiting): Query<Waiting>,
) -> Result<Json<RunView>> {
    app.engine.ensure_open()?;
    go_on(&app, actor, app.engine.show_run(run_id(&id)?).await?.id, waiting).await
}

/// Stop a run, and give up on its pending approvals
#[utoipa::path(post, path = "/api/pipeline-runs/{id}/cancel", tag = "pipelines", responses((status = 200, description = "The run", body = RunView)))]
pub async fn cancel_run(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(id): Path<String>,
) -> Result<Json<RunView>> {
    app.engine.cancel_run(run_id(&id)?, actor).await?;
    app.engine.show_run(run_id(&id)?).await.map(Json)
}

/// Delete a run and its steps' sessions
#[utoipa::path(delete, path = "/api/pipeline-runs/{id}", tag = "pipelines", responses((status = 204, description = "Deleted")))]
pub async fn delete_run(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    app.engine.delete_run(run_id(&id)?, actor).await.map(|()| StatusCode::NO_CONTENT)
}

async fn go_on(app: &App, actor: Actor, id: Uuid, waiting: Waiting) -> Result<Json<RunView>> {
    let task = app.engine.go_on_in_background(id, Caller::attended(actor));
    if waiting.wait == Some(true)
        && let Ok(Some(run)) = task.await
    {
        return Ok(Json(run));
    }
    app.engine.show_run(id).await.map(Json)
}
