//! Scripts, styles and the icon. Their addresses hold a digest of them all, so a browser fetches each once.

use std::sync::LazyLock;

use axum::response::IntoResponse;
use http::Uri;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

macro_rules! files {
    ($($name:literal $(= $($part:literal)+)?,)+) => { &[$(($name, files!(@content $name $($($part)+)?))),+] };
    (@content $name:literal) => { include_str!(concat!("static/", $name)) };
    (@content $name:literal $($part:literal)+) => { concat!($(files!(@content $part)),+) };
}

static FILES: &[(&str, &str)] = files![
    "app.css" = "base.css" "icons.css" "shell.css" "forms.css" "pages.css" "chat.css" "prose.css",
    "app.js",
    "attachments.js",
    "chat.js",
    "dom.js",
    "files.js",
    "forms.js",
    "server.js",
    "theme.js",
    "transcript.js",
    "icon.svg",
];

static VERSION: LazyLock<String> = LazyLock::new(|| {
    hex::encode(&FILES.iter().fold(Sha256::new(), |digest, (_, content)| digest.chain_update(content)).finalize()[..6])
});

/// Where the files are, for a page whose way to the gateway's root is `base`.
pub fn folder(base: &str) -> String {
    format!("{base}static/{}/", *VERSION)
}

pub async fn serve(uri: Uri) -> Result<impl IntoResponse> {
    let (folder, name) = uri.path().rsplit_once('/').unwrap_or_default();
    let (_, content) =
        FILES.iter().find(|(own, _)| *own == name).ok_or_else(|| Error::not_found("there is no such file"))?;
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    // During an upgrade, a page from one release may ask a process of another.
    let caching = if folder.ends_with(&*VERSION) { "max-age=31536000, immutable" } else { "no-store" };
    Ok(([(CONTENT_TYPE, media_type), (CACHE_CONTROL, caching)], *content))
}
