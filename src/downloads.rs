//! Fetching what muaz keeps in the runtime directory: checked, and in place whole or not at all.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Method, Request, Response};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::egress::{Egress, Reach, read_capped};
use crate::error::{Code, Error, IoContext, Result, causes};
use crate::redact;
use crate::store::local_files;

const SILENCE: Duration = Duration::from_secs(60);
const MAX_FILE_BYTES: u64 = 1 << 30;

/// Told the bytes so far, and their total if it is known.
pub type Progress<'a> = &'a (dyn Fn(u64, Option<u64>) + Sync);

/// Makes `dir/folder` unless it is there. `fill` works in a new directory, and gives the path in it that is to
/// become the folder. When processes race, the first to finish wins and the others' work is dropped.
pub async fn install(dir: &Path, folder: &str, fill: impl AsyncFnOnce(&Path) -> Result<PathBuf>) -> Result<()> {
    let target = dir.join(folder);
    if target.exists() {
        return Ok(());
    }
    local_files::create_dir(dir.parent().unwrap_or(dir))?;
    // Not private: tenants with other UIDs may share it.
    std::fs::create_dir_all(dir).at("create", dir)?;
    let staging = tempfile::Builder::new().prefix(".partial-").tempdir_in(dir).at("write in", dir)?;
    let made = fill(staging.path()).await?;
    std::fs::set_permissions(&made, PermissionsExt::from_mode(0o755)).at("find", &made)?;
    std::fs::rename(&made, &target)
        .or_else(|error| if target.exists() { Ok(()) } else { Err(error) })
        .at("create", &target)
}

pub async fn text(egress: &Egress, url: &str) -> Result<String> {
    let (body, _) = timeout(SILENCE, read_capped(get(egress, url).await?, 1 << 20)).await.map_err(|_| silent())??;
    Ok(crate::text::decode(&body).into())
}

pub async fn file(egress: &Egress, url: &str, sha256: &str, path: &Path, progress: Progress<'_>) -> Result<()> {
    let mut response = get(egress, url).await?;
    let (total, mut done, mut digest) = (response.content_length(), 0, Sha256::new());
    let mut file = tokio::fs::File::create(path).await.at("write", path)?;
    let broken = |error: reqwest::Error| {
        Code::Network.error(format_args!("the download broke off: {}", causes(&error.without_url())))
    };
    while let Some(chunk) = timeout(SILENCE, response.chunk()).await.map_err(|_| silent())?.map_err(broken)? {
        done += chunk.len() as u64;
        if done > MAX_FILE_BYTES {
            return Err(Code::TooLarge.error("the download is over the limit of 1 GiB"));
        }
        digest.update(&chunk);
        file.write_all(&chunk).await.at("write", path)?;
        progress(done, total);
    }
    file.flush().await.at("write", path)?;
    if !hex::encode(digest.finalize()).eq_ignore_ascii_case(sha256) {
        let name = path.file_name().unwrap_or_default().display();
        return Err(Code::BadChecksum.error(format_args!("{name} does not match its checksum")));
    }
    Ok(())
}

async fn get(egress: &Egress, url: &str) -> Result<Response> {
    let request = Request::new(Method::GET, url.parse().map_err(Error::invalid)?);
    let response = timeout(SILENCE, egress.follow(request, |_| Ok(Reach::Private))).await.map_err(|_| silent())??;
    if !response.status().is_success() {
        return Err(Code::Network.error(format_args!(
            "{} answered with HTTP {}",
            redact::url(response.url()),
            response.status()
        )));
    }
    Ok(response)
}

fn silent() -> Error {
    Code::Network.error(format_args!("the download stalled for {} seconds", SILENCE.as_secs()))
}

/// Shows a download as a bar on a terminal, and otherwise as one line of the log.
pub fn reporter(what: &str) -> impl Fn(u64, Option<u64>) + Sync + use<> {
    let style = indicatif::ProgressStyle::with_template("Fetching {msg} {bar:30} {bytes}/{total_bytes}");
    let bar = indicatif::ProgressBar::no_length()
        .with_message(what.to_owned())
        .with_finish(indicatif::ProgressFinish::AndClear);
    style.into_iter().for_each(|style| bar.set_style(style));
    move |done, total| {
        if bar.position() == 0 && bar.is_hidden() {
            tracing::info!("fetching {}", bar.message());
        }
        bar.set_length(total.unwrap_or(done));
        bar.set_position(done);
    }
}
