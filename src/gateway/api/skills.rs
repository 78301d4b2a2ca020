//! Skills.

use std::path::PathBuf;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::audit::Actor;
use crate::error::Result;
use crate::gateway::App;
use crate::gateway::request::{JsonBody, Paging};
use crate::manage::Replacing;
use crate::manage::skills::{self, SkillSummary, SkillView};
use crate::store::Page;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSkill {
    /// Its `SKILL.md`.
    markdown: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Project {
    /// The directory whose own skills count; by default, that of a new session.
    #[param(value_type = Option<String>)]
    working_dir: Option<PathBuf>,
}

/// List the skills, and where each comes from
#[utoipa::path(get, path = "/api/skills", tag = "skills", params(Project, Paging), responses((status = 200, description = "A page", body = Page<SkillSummary>)))]
pub async fn list_skills(
    State(app): State<App>,
    Query(project): Query<Project>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<SkillSummary>>> {
    paging.of(skills::list(&app.services, project.working_dir.as_deref()).await?).map(Json)
}

/// Show a skill
#[utoipa::path(get, path = "/api/skills/{name}", tag = "skills", params(Project), responses((status = 200, description = "The skill", body = SkillView)))]
pub async fn show_skill(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(project): Query<Project>,
) -> Result<Json<SkillView>> {
    skills::show(&app.services, &name, project.working_dir.as_deref()).await.map(Json)
}

/// Add or replace one of the user's own skills
#[utoipa::path(put, path = "/api/skills/{name}", tag = "skills", request_body = NewSkill, responses((status = 200, description = "The skill", body = SkillView)))]
pub async fn save_skill(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
    JsonBody(new): JsonBody<NewSkill>,
) -> Result<Json<SkillView>> {
    skills::save(&app.services, actor, &name, new.markdown, &Replacing::Anything).await?;
    skills::show(&app.services, &name, None).await.map(Json)
}

/// Remove one of the user's own skills
#[utoipa::path(delete, path = "/api/skills/{name}", tag = "skills", responses((status = 204, description = "Removed")))]
pub async fn remove_skill(
    State(app): State<App>,
    Extension(actor): Extension<Actor>,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    skills::remove(&app.services, actor, &name).await.map(|()| StatusCode::NO_CONTENT)
}
