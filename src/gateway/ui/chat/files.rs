//! What a chat offers besides its text: the working directory's files, images, and a tool's whole output.

use askama::Template;
use axum::extract::Path;
use axum::response::{Html, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use serde::Deserialize;

use super::InSession;
use super::transcript::Links;
use crate::error::{Error, blocking};
use crate::gateway::request::session_id;
use crate::gateway::ui::input::Refusal;
use crate::gateway::ui::page::{Shown, Visit, render};
use crate::gateway::ui::show;
use crate::providers::Image;
use crate::workspace::{DirEntry, EntryKind};

const MAX_LISTED: usize = 1000;

#[derive(Template)]
#[template(path = "files.html")]
struct Listing {
    /// The API's address for the working directory.
    api: String,
    /// Empty, or with its trailing slash.
    dir: String,
    entries: Vec<DirEntry>,
    unlisted: usize,
}

#[derive(Deserialize)]
pub struct Part {
    id: String,
    seq: u64,
    /// `output`, or an image's place in the event.
    part: String,
}

pub async fn list(v: Visit, Path(session): Path<InSession>) -> Shown {
    let (id, dir) = (session.id()?, v.query("dir").unwrap_or_default());
    let (workspace, path) = (v.app.engine.workspace(id).await?, format!("./{dir}"));
    let mut entries = blocking(move || workspace.list(&path)).await?;
    entries.sort_by_key(|entry| entry.kind != EntryKind::Directory);
    let unlisted = entries.drain(entries.len().min(MAX_LISTED)..).count();
    let api = Links::below(&v, id).files();
    Ok(Html(render(&Listing { api, dir, entries, unlisted })?))
}

pub async fn part(v: Visit, Path(Part { id, seq, part }): Path<Part>) -> Result<Response, Refusal> {
    let events = v.app.engine.show(session_id(&id)?).await?.events;
    let data = events.into_iter().find(|event| event.id == Some(seq)).map(|event| event.data).unwrap_or_default();
    if let Some(output) = data["output"].as_str().filter(|_| part == "output") {
        return Ok(output.to_owned().into_response());
    }
    let encoded = part.parse().ok().and_then(|place: usize| data["images"][place]["data"].as_str());
    // Its type is read from its bytes, whatever a connector has called it.
    let image = Image::from_text(encoded.ok_or_else(|| Error::not_found("the session has no such image"))?)?;
    let headers = [(CONTENT_TYPE, image.media_type), (CACHE_CONTROL, "private, max-age=3600".into())];
    Ok((headers, BASE64_STANDARD.decode(image.data).map_err(Error::invalid)?).into_response())
}

impl Listing {
    fn parent(&self) -> &str {
        self.dir.trim_end_matches('/').rfind('/').map_or("", |slash| &self.dir[..=slash])
    }

    fn size(&self, entry: &DirEntry) -> String {
        indicatif::DecimalBytes(entry.size).to_string()
    }
}
