//! The files in a session's working directory, under the same rules as the file tools.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, Request, State};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use http::header;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;
use utoipa::ToSchema;

use crate::error::{IoContext, Result, blocking};
use crate::gateway::App;
use crate::gateway::request::{self, Paging, session_id};
use crate::store::Page;
use crate::workspace::DirEntry;

const MAX_UPLOAD_MIB: usize = 256;

#[derive(Serialize, ToSchema)]
pub struct Uploaded {
    path: String,
    size: usize,
}

/// List the working directory
#[utoipa::path(get, path = "/api/sessions/{id}/files", tag = "files", params(Paging), responses((status = 200, description = "A page", body = Page<DirEntry>)))]
pub async fn list_files(app: State<App>, Path(id): Path<String>, paging: Query<Paging>) -> Result<Response> {
    download(app, Path((id, ".".into())), paging).await
}

/// Download a file, or list a directory
#[utoipa::path(get, path = "/api/sessions/{id}/files/{path}", tag = "files", params(Paging), responses((status = 200, description = "The file, or a page of the directory", content((Page<DirEntry> = "application/json"), ("application/octet-stream")))))]
pub async fn download(
    State(app): State<App>,
    Path((id, path)): Path<(String, String)>,
    Query(paging): Query<Paging>,
) -> Result<Response> {
    paging.limit()?;
    let workspace = app.engine.workspace(session_id(&id)?).await?;
    blocking(move || {
        if workspace.resolve(&path)?.is_dir() {
            return Ok(Json(paging.of(workspace.list(&path)?)?).into_response());
        }
        let file = tokio::fs::File::from_std(workspace.open_file(&path)?);
        let name = utf8_percent_encode(path.rsplit('/').next().unwrap_or_default(), NON_ALPHANUMERIC);
        // Never shown as a page: an agent or a stranger may have written it.
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream".into()),
            (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        ];
        Ok((headers, Body::from_stream(ReaderStream::with_capacity(file, 256 << 10))).into_response())
    })
    .await
}

/// Upload a file, which appears whole or not at all
#[utoipa::path(put, path = "/api/sessions/{id}/files/{path}", tag = "files", request_body(content_type = "application/octet-stream"), responses((status = 200, description = "Stored", body = Uploaded)))]
pub async fn upload(
    State(app): State<App>,
    Path((id, path)): Path<(String, String)>,
    request: Request,
) -> Result<Json<Uploaded>> {
    let (head, body) = request.into_parts();
    let mut chunks = request::chunks(&head.headers, body, MAX_UPLOAD_MIB)?;
    let workspace = app.engine.workspace(session_id(&id)?).await?;
    app.services.store.admit_write().await?;
    let target = path.clone();
    let staged = blocking(move || workspace.stage(&target)).await?;
    let (mut file, mut size) = (tokio::fs::File::from_std(staged.file.try_clone().at("write", &path)?), 0);
    while let Some(chunk) = chunks.try_next().await? {
        file.write_all(&chunk).await.at("write", &path)?;
        size += chunk.len();
    }
    file.flush().await.at("write", &path)?;
    blocking(move || staged.commit()).await.map(|()| Json(Uploaded { path, size }))
}
