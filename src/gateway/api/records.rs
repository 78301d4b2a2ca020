//! Usage and the audit log.

use axum::Json;
use axum::extract::{Query, State};

use crate::audit::Audit;
use crate::error::Result;
use crate::gateway::App;
use crate::gateway::request::Paging;
use crate::store::{Entry, Page, Stream};
use crate::usage::{Day, by_day};

/// Tokens and cost by day and model, newest first
#[utoipa::path(get, path = "/api/usage", tag = "records", params(Paging), responses((status = 200, description = "A page", body = Page<Day>)))]
pub async fn usage(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<Day>>> {
    paging.of(by_day(&app.services.store).await?).map(Json)
}

/// The audit log, newest first
#[utoipa::path(get, path = "/api/audit", tag = "records", params(Paging), responses((status = 200, description = "A page", body = Page<Entry<Audit>>)))]
pub async fn audit(State(app): State<App>, Query(paging): Query<Paging>) -> Result<Json<Page<Entry<Audit>>>> {
    app.services.store.journal.page(Stream::Audit, paging.cursor(), paging.limit()?).await.map(Json)
}
