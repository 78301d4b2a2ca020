//! Documents as files, and small records as the keys of one JSON file.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use rustix::fs::{AtFlags, Mode, OFlags, Stat, statat};
use serde_json::value::RawValue;

use super::files::{self, Lock};
use super::kept::Kept;
use crate::error::{Code, IoContext, Result, blocking};
use crate::store::documents::{Document, DocumentPort, ROOTS, check_size};
use crate::text;

const SMALL: u64 = 64 << 10;
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(20);

pub struct Folder {
    root: Arc<Path>,
    opened: Kept<OwnedFd>,
}

pub struct JsonFile {
    pub root: Arc<Path>,
    pub name: &'static str,
}

type Records = BTreeMap<String, Box<RawValue>>;

impl Folder {
    pub fn new(root: Arc<Path>) -> Self {
        Self { root, opened: Kept::default() }
    }
}

fn document(bytes: Bytes) -> Document {
    Document { bytes, version: String::new() }
}

/// What tells one state of a file from another.
#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
fn marks(file: &Stat, now: Timestamp) -> [u64; 4] {
    let age = Timestamp::new(file.st_mtime as i64, file.st_mtime_nsec as i32).map(|at| now.duration_since(at));
    // Within one tick of the filesystem's clock, a file could change again and look the same.
    if age.is_ok_and(|age| (SignedDuration::ZERO..CLOCK_TICK).contains(&age)) {
        return rand::random();
    }
    [file.st_ino as u64, file.st_size as u64, file.st_ctime as u64, file.st_ctime_nsec as u64]
}

fn lock(root: &Path) -> Result<Lock> {
    files::create_dir(root)?;
    Lock::dir(root)
}

fn read(root: &Path, path: &str) -> Result<Option<Bytes>> {
    let file = root.join(path);
    let Some(metadata) = files::if_present(file.metadata()).at("read", &file)? else { return Ok(None) };
    check_size(path, metadata.len())?;
    files::read(&file)
}

#[async_trait]
impl DocumentPort for Folder {
    fn root(&self) -> Option<&Path> {
        Some(&self.root)
    }

    /// One `stat` each, made in place and from the open root: it is on the path of every call to the MCP gateway.
    async fn stamp(&self, paths: &[&str]) -> Result<Vec<u8>> {
        let open = || Ok(rustix::fs::open(&*self.root, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?);
        let stamp = self.opened.with(open, |root| {
            let (now, mut stamp) = (Timestamp::now(), Vec::with_capacity(paths.len() * 32));
            for path in paths {
                let found = files::if_present(statat(&*root, *path, AtFlags::empty()).map_err(io::Error::from));
                let found = found.or_else(|error| Err(error).at("read", self.root.join(path)))?;
                stamp.extend(found.map_or([0; 4], |found| marks(&found, now)).map(u64::to_le_bytes).as_flattened());
            }
            Ok(stamp)
        });
        files::if_present(stamp).at("read", &self.root)?.unwrap_or_else(|| Ok(vec![0; paths.len() * 32]))
    }

    async fn mark(&self, path: &str) -> Result<bool> {
        let file = self.root.join(path);
        let create = || std::fs::File::options().write(true).create_new(true).mode(0o600).open(&file);
        let created = match create() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                files::create_dir(file.parent().unwrap_or(&self.root)).map(|()| create())?
            }
            created => created,
        };
        match created {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            outcome => outcome.map(|_| true).at("create", &file),
        }
    }

    async fn unmark(&self, path: &str) -> Result<()> {
        let file = self.root.join(path);
        files::if_present(tokio::fs::remove_file(&file).await).map(drop).at("remove", &file)
    }

    /// A small one is read in place, which takes less than a change of thread.
    async fn get(&self, path: &str) -> Result<Option<Document>> {
        let file = self.root.join(path);
        match files::if_present(file.metadata()).at("read", &file)? {
            None => Ok(None),
            Some(found) if found.is_file() && found.len() <= SMALL => Ok(files::read(&file)?.map(document)),
            Some(_) => {
                let (root, path) = (self.root.clone(), path.to_owned());
                blocking(move || Ok(read(&root, &path)?.map(document))).await
            }
        }
    }

    async fn swap(&self, path: &str, seen: Option<&Document>, new: Option<Bytes>) -> Result<bool> {
        let (root, path, seen) = (self.root.clone(), path.to_owned(), seen.map(|seen| seen.bytes.clone()));
        blocking(move || {
            let _lock = lock(&root)?;
            if read(&root, &path)? != seen {
                return Ok(false);
            }
            let file = root.join(path);
            match new {
                Some(bytes) => files::replace(&file, &bytes)?,
                None => files::erase(&file)?,
            }
            Ok(true)
        })
        .await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let (root, prefix) = (self.root.clone(), prefix.to_owned());
        blocking(move || {
            let starts = prefix.rsplit_once('/').map_or_else(|| ROOTS.to_vec(), |(dir, _)| vec![dir]);
            let mut paths = Vec::new();
            for start in starts.into_iter().map(|start| root.join(start)).filter(|start| start.exists()) {
                for entry in ignore::WalkBuilder::new(start).standard_filters(false).follow_links(true).build() {
                    match entry {
                        Ok(entry) if entry.path().is_file() && !files::is_temporary(entry.path()) => {
                            let path = entry.path().strip_prefix(&root).ok().and_then(Path::to_str);
                            paths.extend(path.filter(|path| path.starts_with(&prefix)).map(String::from));
                        }
                        Ok(_) => {}
                        Err(error) => tracing::warn!("skipped {error}"),
                    }
                }
            }
            paths.sort();
            Ok(paths)
        })
        .await
    }
}

fn records(file: &Path) -> Result<Records> {
    let Some(bytes) = files::read(file)? else { return Ok(Records::new()) };
    // The parser's own message could quote a value.
    serde_json::from_str(&text::decode(&bytes)).map_err(|error| {
        Code::StoreDamaged.error(format_args!("{}:{}: not a JSON object of records", file.display(), error.line()))
    })
}

#[async_trait]
impl DocumentPort for JsonFile {
    /// Read in place: the file is small, and a search or a connector's call may ask for a secret each time.
    async fn get(&self, name: &str) -> Result<Option<Document>> {
        let record = records(&self.root.join(self.name))?.remove(name);
        Ok(record.map(|record| document(record.get().to_owned().into())))
    }

    async fn swap(&self, name: &str, seen: Option<&Document>, new: Option<Bytes>) -> Result<bool> {
        let (root, file) = (self.root.clone(), self.root.join(self.name));
        let (name, seen) = (name.to_owned(), seen.map(|seen| seen.bytes.clone()));
        blocking(move || {
            let _lock = lock(&root)?;
            let mut records = records(&file)?;
            if records.remove(&name).as_ref().map(|record| record.get().as_bytes()) != seen.as_deref() {
                return Ok(false);
            }
            let internal = |error| Code::Internal.error(error);
            if let Some(bytes) = new {
                records.insert(name, serde_json::from_slice(&bytes).map_err(internal)?);
            }
            if records.is_empty() {
                files::erase(&file)?;
            } else {
                files::replace(&file, &serde_json::to_vec_pretty(&records).map_err(internal)?)?;
            }
            Ok(true)
        })
        .await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let file = self.root.join(self.name);
        Ok(blocking(move || records(&file)).await?.into_keys().filter(|name| name.starts_with(prefix)).collect())
    }
}
