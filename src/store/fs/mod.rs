//! The filesystem backend: a layout that people can read and edit.
//!
//! Processes exclude each other with `flock`, which the kernel drops when its holder dies, so a killed
//! process leaves no lock behind.

mod documents;
pub mod files;
mod index;
mod journal;
mod kept;
mod lines;
mod sessions;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use self::documents::{Folder, JsonFile};
use super::documents::{DocumentPort, ROOTS};
use super::fence::RECORD;
use super::{Backend, Census, Stream, Sweeper};
use crate::deployment::{Scope, scope_dir, sibling};
use crate::error::{Code, IoContext, Result, blocking};

const SECRETS: &str = "secrets.json";
const KEYCHAIN: &str = "keychain.json";

pub(super) fn open(base: &Path, scope: &Scope) -> Result<Backend> {
    if !scope.is_local() {
        refuse_mount_point(base)?;
    }
    let root: Arc<Path> = scope_dir(base, scope).into();
    Ok(Backend {
        documents: Arc::new(Folder::new(root.clone())),
        secret_records: Arc::new(JsonFile { root: root.clone(), name: SECRETS }),
        keychain_names: Arc::new(JsonFile { root: root.clone(), name: KEYCHAIN }),
        sessions: Arc::new(sessions::Logs::new(&root)),
        journal: Arc::new(journal::Files::new(root.clone())),
        sweeper: Arc::new(Layout(root)),
    })
}

pub(super) fn scope_records(base: &Path) -> Result<Vec<(String, Bytes)>> {
    let dirs = files::entries(&sibling(base, "scopes"))?.into_iter().chain([base.into()]).filter(|dir| dir.is_dir());
    let read =
        |dir: PathBuf| Result::Ok(files::read(&dir.join(RECORD))?.map(|bytes| (dir.display().to_string(), bytes)));
    dirs.map(read).filter_map(Result::transpose).collect()
}

/// Refuses a directory whose siblings would fall outside its volume.
pub fn refuse_mount_point(dir: &Path) -> Result<()> {
    let device = |path: &Path| path.metadata().map(|metadata| metadata.dev()).ok();
    let other_device = device(dir).is_some_and(|own| Some(own) != dir.parent().and_then(device));
    #[cfg(target_os = "linux")]
    let other_device = other_device || {
        use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
        // A bind mount may share its parent's device.
        let status = statx(CWD, dir, AtFlags::empty(), StatxFlags::empty());
        status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    };
    if !other_device {
        return Ok(());
    }
    let cause = format!("{} is a mount point, so what muaz keeps beside it would be outside the volume", dir.display());
    Err(Code::InvalidEnvironment
        .error(cause)
        .hint(format_args!("use a directory inside the volume, such as {}", dir.join("muaz").display())))
}

struct Layout(Arc<Path>);

#[async_trait]
impl Sweeper for Layout {
    async fn census(&self) -> Result<Census> {
        let root = self.0.clone();
        let mut secrets = 0;
        for name in [SECRETS, KEYCHAIN] {
            // A file that no longer parses still holds something.
            secrets += JsonFile { root: root.clone(), name }.list("").await.map_or(1, |names| names.len() as u64);
        }
        let documents = Folder::new(root.clone()).list("").await?.len() as u64;
        blocking(move || {
            let count = |stream| {
                let path = journal::path(&root, stream);
                let Some(file) = files::open(&path)? else { return Ok(0) };
                lines::Backwards::from_end(&file).map(|lines| lines.count() as u64).at("read", &path)
            };
            Ok(Census {
                documents,
                sessions: sessions::ids(&root.join("sessions"))?.len() as u64,
                audit_records: count(Stream::Audit)?,
                usage_records: count(Stream::Usage)?,
                secrets,
            })
        })
        .await
    }

    async fn sweep(&self) -> Result<()> {
        let root = self.0.clone();
        blocking(move || {
            let named = ROOTS.iter().chain(&["sessions", "audit", "cache", SECRETS, KEYCHAIN]);
            let left_by_crashes = files::entries(&root)?.into_iter().filter(|path| files::is_temporary(path));
            let paths: Vec<PathBuf> = named.map(|name| root.join(name)).chain(left_by_crashes).collect();
            paths.iter().try_for_each(|path| files::remove(path).map(drop))
        })
        .await
    }
}
