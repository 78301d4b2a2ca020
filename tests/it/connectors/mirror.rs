//! A mirror of the runtimes' releases, laid out as their makers do.

use std::collections::HashMap;
use std::env::consts::{ARCH, OS};
use std::path::PathBuf;

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use muaz::connectors::Runtime;
use sha2::{Digest, Sha256};

use crate::support::*;

/// By path.
pub type Files = HashMap<String, Bytes>;

/// A release that holds these files or directories, under these names.
pub fn release(runtime: Runtime, content: &[(&str, PathBuf)]) -> Files {
    let (version, processor) = (runtime.version(), if ARCH == "x86_64" { "x64" } else { "arm64" });
    let (system, target) = if OS == "linux" { ("linux", "unknown-linux-gnu") } else { ("darwin", "apple-darwin") };
    let (dir, stem) = match runtime {
        Runtime::Node => (format!("/v{version}"), format!("node-v{version}-{system}-{processor}")),
        Runtime::Uv => (format!("/{version}"), format!("uv-{ARCH}-{target}")),
    };
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
    tar.follow_symlinks(false);
    for (name, path) in content {
        let name = format!("{stem}/{name}");
        if path.is_dir() { tar.append_dir_all(name, path) } else { tar.append_path_with_name(path, name) }.unwrap();
    }
    let archive = tar.into_inner().unwrap().finish().unwrap();
    let line = format!("{}  {stem}.tar.gz\n", hex::encode(Sha256::digest(&archive)));
    let sums = match runtime {
        Runtime::Node => (format!("{dir}/SHASUMS256.txt"), format!("{}  {stem}.tar.xz\n{line}", "0".repeat(64)).into()),
        Runtime::Uv => (format!("{dir}/{stem}.tar.gz.sha256"), line.into()),
    };
    [(format!("{dir}/{stem}.tar.gz"), archive.into()), sums].into()
}

/// The same install, fetching its runtimes from these files.
pub async fn mirrored(home: &Home, files: Files) -> Home {
    let file = async move |uri: http::Uri| files.get(uri.path()).cloned().ok_or(http::StatusCode::NOT_FOUND);
    let url = serve(axum::Router::new().fallback(file)).await;
    home.with("MUAZ_NODE_MIRROR", &url).with("MUAZ_UV_MIRROR", &url)
}
