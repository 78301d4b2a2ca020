//! Reading requests within their limits, with errors that name the cause.

use std::time::Duration;

use axum::extract::{FromRequest, Request};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::CONTENT_LENGTH;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;
use uuid::Uuid;

use crate::error::{Code, Error, Result};
use crate::store::Page;
use crate::text;

const MAX_BODY_MIB: usize = 16;
const SILENCE: Duration = Duration::from_secs(60);
const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;

/// A JSON body, whatever its stated type. Only a POST may leave it out, since a PUT of nothing would erase.
pub struct JsonBody<T>(pub T);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most items to give; 50 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// The `next` of the previous page.
    cursor: Option<String>,
}

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        Self::read(request, false).await
    }
}

impl<T: DeserializeOwned> JsonBody<T> {
    /// Unless it `is_list`, an array is refused: serde would fill a struct from one, by position.
    pub async fn read(request: Request, is_list: bool) -> Result<Self> {
        let optional = request.method() == http::Method::POST;
        let (head, body) = request.into_parts();
        let bytes = whole(&head.headers, body, MAX_BODY_MIB).await?;
        let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
        let mut json =
            serde_json::Deserializer::from_slice(if optional && bytes.trim_ascii().is_empty() { b"{}" } else { bytes });
        let parsed = serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string());
        let parsed = parsed.and_then(|parsed| json.end().map(|()| Self(parsed)).map_err(|error| error.to_string()));
        let is_array = !is_list && bytes.trim_ascii_start().starts_with(b"[");
        let parsed = parsed.and_then(|parsed| if is_array { Err("it must be an object".into()) } else { Ok(parsed) });
        parsed.map_err(|cause| match text::one_line(&text::clip(&cause, 400), 400) {
            cause if cause.contains("recursion limit") => {
                Error::invalid("the body is nested past the limit of 128 levels")
            }
            cause => Error::invalid(format_args!("the body is not valid: {cause}")),
        })
    }
}

pub async fn whole(headers: &http::HeaderMap, body: axum::body::Body, limit_mib: usize) -> Result<Vec<u8>> {
    Ok(chunks(headers, body, limit_mib)?.try_collect::<Vec<Bytes>>().await?.concat())
}

/// A body's chunks. One that says it is too large is refused before any is read.
pub fn chunks(
    headers: &http::HeaderMap,
    body: axum::body::Body,
    limit_mib: usize,
) -> Result<BoxStream<'static, Result<Bytes>>> {
    let check = move |bytes: usize| match bytes > limit_mib << 20 {
        true => Err(Code::TooLarge.error(format_args!("the body is over the limit of {limit_mib} MiB"))),
        false => Ok(bytes),
    };
    check(headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0))?;
    let chunks = stream::try_unfold((body.into_data_stream(), 0), move |(mut body, total)| async move {
        let silent = |_| Error::invalid(format_args!("the body stopped arriving for {} seconds", SILENCE.as_secs()));
        let Some(chunk) = tokio::time::timeout(SILENCE, body.next()).await.map_err(silent)? else { return Ok(None) };
        let chunk = chunk.map_err(|error| Error::invalid(format_args!("the body was cut off: {error}")))?;
        let total = check(total + chunk.len())?;
        Ok(Some((chunk, (body, total))))
    });
    Ok(chunks.boxed())
}

impl Paging {
    pub fn limit(&self) -> Result<usize> {
        let limit = Some(self.limit.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
        limit.ok_or_else(|| Error::invalid(format_args!("`limit` is from 1 to {MAX_LIMIT}")))
    }

    pub fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref().filter(|cursor| !cursor.is_empty())
    }

    /// A page of a list that is small enough to have whole.
    pub fn of<T>(&self, items: Vec<T>) -> Result<Page<T>> {
        let start: usize = self.cursor().map_or(Ok(0), str::parse).map_err(|_| crate::store::bad_cursor())?;
        let (limit, total) = (self.limit()?, items.len());
        let next = Some(start.saturating_add(limit)).filter(|next| *next < total).map(|next| next.to_string());
        Ok(Page { items: items.into_iter().skip(start).take(limit).collect(), next })
    }
}

/// Text that is no UUID names no session, like any other unknown id.
pub fn session_id(text: &str) -> Result<Uuid> {
    Uuid::try_parse(text).map_err(|_| Error::not_found(format_args!("there is no session {}", text::head(text, 64))))
}

pub fn run_id(text: &str) -> Result<Uuid> {
    Uuid::try_parse(text).map_err(|_| Error::not_found("there is no such run"))
}
