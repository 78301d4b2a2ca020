//! `sessions/<id>.jsonl`: one log for each session.
//!
//! A line is a record, or `{"session": …}`, of which the last one counts. The lease is an exclusive
//! lock on the log.

use std::fs::{File, Metadata, TryLockError};
use std::io::{BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::files;
use super::index::{self, Index};
use super::lines;
use crate::error::{Code, IoContext, Result, blocking, lock};
use crate::store::sessions::{BULKY_BYTES, LeasePort, SessionPort, lease_lost, no_session, turn_running};
use crate::store::{Bookmark, Durability, Record, SessionInfo, Tail, blocking_if, is_bulky};
use crate::text;

#[derive(Clone)]
pub struct Logs {
    dir: Arc<Path>,
    /// Holds an empty file for each turn that another process wants cancelled.
    cancels: Arc<Path>,
}

#[derive(Serialize, Deserialize)]
struct InfoLine {
    session: SessionInfo,
}

struct Log {
    id: Uuid,
    path: PathBuf,
    file: File,
}

struct Held {
    log: Log,
    cancel: PathBuf,
    /// The end of the log, unless another process has written to it too.
    end: Mutex<Option<Bookmark>>,
    /// Where this holder's last append ended.
    whole: AtomicU64,
}

impl Logs {
    pub fn new(root: &Path) -> Self {
        Self { dir: root.join("sessions").into(), cancels: root.join("cache/cancel").into() }
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce(Self) -> Result<T> + Send + 'static) -> Result<T> {
        let logs = self.clone();
        blocking(move || work(logs)).await
    }
}

fn log_path(dir: &Path, id: Uuid) -> PathBuf {
    dir.join(format!("{id}.jsonl"))
}

pub fn ids(dir: &Path) -> Result<Vec<Uuid>> {
    let id = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".jsonl")?.parse().ok();
    Ok(files::entries(dir)?.iter().filter_map(id).collect())
}

/// Reads every log, for the index.
pub fn survey(dir: &Path) -> Result<Vec<SessionInfo>> {
    let infos = ids(dir)?.into_iter().filter_map(|id| {
        let tail = Log::open(dir, id).and_then(|log| log.read(None));
        Some(tail.inspect_err(|error| tracing::warn!("{error}")).ok()?.bookmark.info)
    });
    Ok(infos.collect())
}

fn to_lines(info: Option<&SessionInfo>, records: &[Record]) -> Vec<u8> {
    let info = info.map(|info| text::to_json(&InfoLine { session: info.clone() }));
    let mut text = Vec::new();
    for line in info.into_iter().chain(records.iter().map(text::to_json)) {
        text.extend_from_slice(&line);
        text.push(b'\n');
    }
    text
}

/// Names an offset in one particular file, so that a log that was replaced is read afresh.
fn place(inode: u64, offset: u64) -> String {
    format!("{inode}:{offset}")
}

/// The offset at which a read goes on, if the bookmark is one of this file's.
fn resume_at(from: &Bookmark, file: &Metadata) -> Option<u64> {
    from.place.strip_prefix(&format!("{}:", file.ino()))?.parse().ok().filter(|offset| *offset <= file.len())
}

impl Log {
    fn open(dir: &Path, id: Uuid) -> Result<Self> {
        let path = log_path(dir, id);
        let file = files::if_present(lines::for_appending().open(&path)).at("open", &path)?;
        Ok(Self { id, file: file.ok_or_else(|| no_session(id))?, path })
    }

    fn read(&self, from: Option<Bookmark>) -> Result<Tail> {
        let metadata = self.file.metadata().at("read", &self.path)?;
        let resumed = from.and_then(|from| Some((resume_at(&from, &metadata)?, from.seq, Some(from.info))));
        let (mut offset, mut seq, mut info) = resumed.unwrap_or((0, 0, None));
        let from_start = offset == 0;

        let (mut records, mut line) = (Vec::new(), Vec::new());
        let mut reader = BufReader::new(&self.file);
        reader.seek(SeekFrom::Start(offset)).at("read", &self.path)?;
        while reader.read_until(b'\n', &mut line).at("read", &self.path)? > 0 {
            let content = lines::trim(&line);
            if let Ok(record) = serde_json::from_slice::<Record>(content) {
                if record.seq > seq {
                    seq = record.seq;
                    records.push(record);
                }
            } else if let Ok(InfoLine { session }) = serde_json::from_slice(content) {
                info = Some(session);
            } else if !line.ends_with(b"\n") {
                // Torn, or still being written: leave it for the next read.
                break;
            } else if line.len() > 1 {
                tracing::warn!("skipped a damaged line at byte {offset} of {}", self.path.display());
            }
            offset += line.len() as u64;
            line.clear();
        }

        let damaged = || Code::StoreDamaged.error(format_args!("{} holds no session", self.path.display()));
        let mut info = SessionInfo { id: self.id, ..info.ok_or_else(damaged)? };
        info.updated_at = records.last().map_or(info.updated_at, |last| last.at.max(info.updated_at));
        let bookmark = Bookmark { info, seq, running: false, place: place(metadata.ino(), offset) };
        Ok(Tail { records, from_start, bookmark })
    }

    /// A whole line is known to end at `whole`. Gives the new length.
    fn append(&self, whole: u64, text: &[u8], durability: Durability) -> Result<u64> {
        let length = lines::append_after(&self.file, whole, text).at("write", &self.path)?;
        if durability == Durability::Synced {
            self.file.sync_data().at("sync", &self.path)?;
        }
        Ok(length)
    }

    fn is_leased(&self) -> Result<bool> {
        match self.file.try_lock_shared() {
            Ok(()) => self.file.unlock().map(|()| false).at("unlock", &self.path),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error).at("lock", &self.path),
        }
    }

    fn take(&self) -> Result<()> {
        loop {
            match self.file.try_lock() {
                Ok(()) => return self.ensure_linked().map_err(|_| no_session(self.id)),
                Err(TryLockError::Error(error)) => return Err(error).at("lock", &self.path),
                Err(TryLockError::WouldBlock) if self.is_leased()? => return Err(turn_running(self.id)),
                // Someone was only asking whether it is leased.
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(100)),
            }
        }
    }

    fn ensure_linked(&self) -> Result<()> {
        if self.file.metadata().at("read", &self.path)?.nlink() > 0 { Ok(()) } else { Err(lease_lost(self.id)) }
    }
}

impl Drop for Log {
    /// See [`files::Lock`].
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

#[async_trait]
impl SessionPort for Logs {
    async fn create(&self, info: SessionInfo, records: Vec<Record>) -> Result<bool> {
        self.run(move |Logs { dir, .. }| {
            files::create_dir(&dir)?;
            let (path, text) = (log_path(&dir, info.id), to_lines(Some(&info), &records));
            if !records.is_empty() || info.created_at.duration_until(Timestamp::now()).as_secs() > 0 {
                // A session from the past does not belong at the end of the index.
                return files::create(&path, &text).and_then(|created| index::discard(&dir).map(|()| created));
            }
            let index = Index::lock(&dir)?;
            let log = match lines::for_appending().create_new(true).open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
                file => Log { id: info.id, file: file.at("create", &path)?, path },
            };
            files::inherit_owner(&log.path)?;
            log.append(0, &text, Durability::Written).inspect_err(|_| drop(files::remove(&log.path)))?;
            index.push(&info)?;
            log.file.sync_all().at("sync", &log.path)?;
            files::sync_parent(&log.path).map(|()| true)
        })
        .await
    }

    async fn read(&self, id: Uuid, from: Option<Bookmark>) -> Result<Tail> {
        let log = Log::open(&self.dir, id)?;
        let metadata = log.file.metadata().at("read", &log.path)?;
        let unread = metadata.len() - from.as_ref().and_then(|from| resume_at(from, &metadata)).unwrap_or(0);
        blocking_if(unread > BULKY_BYTES, move || {
            // Asked on both sides of the read, so that a turn that begins or ends meanwhile does not look cut off.
            let was_leased = log.is_leased()?;
            let mut tail = log.read(from)?;
            let grew = || log.file.metadata().is_ok_and(|now| now.len() > (&log.file).stream_position().unwrap_or(0));
            tail.bookmark.running = was_leased || log.is_leased()? || grew();
            Ok(tail)
        })
        .await
    }

    async fn recent(&self, before: Option<String>, count: usize) -> Result<Vec<SessionInfo>> {
        self.run(move |Logs { dir, .. }| {
            if !dir.exists() {
                return Ok(Vec::new());
            }
            let wanted = |info: &SessionInfo| before.as_ref().is_none_or(|before| info.recency() < *before);
            Index::lock(&dir)?.entries()?.filter(|info| info.as_ref().map_or(true, wanted)).take(count).collect()
        })
        .await
    }

    async fn ids(&self) -> Result<Vec<Uuid>> {
        self.run(|logs| ids(&logs.dir)).await
    }

    async fn rename(&self, id: Uuid, title: String) -> Result<SessionInfo> {
        self.run(move |logs| {
            let log = Log::open(&logs.dir, id)?;
            let old = log.read(None)?.bookmark.info;
            let index = Index::lock(&logs.dir)?;
            log.ensure_linked().map_err(|_| no_session(id))?;
            let info = SessionInfo { title: Some(title), updated_at: Timestamp::now(), ..old };
            log.append(0, &to_lines(Some(&info), &[]), Durability::Synced)?;
            index.push(&info).map(|()| info)
        })
        .await
    }

    async fn delete(&self, id: Uuid) -> Result<()> {
        self.run(move |logs| {
            let log = Log::open(&logs.dir, id)?;
            log.take()?;
            Index::lock(&logs.dir)?.delete(id, &log.path)
        })
        .await
    }

    async fn lease(&self, from: Bookmark, first_title: Option<String>) -> Result<(Box<dyn LeasePort>, Tail)> {
        self.run(move |logs| {
            let log = Log::open(&logs.dir, from.info.id)?;
            log.take()?;
            let cancel = logs.cancels.join(log.id.to_string());
            files::remove(&cancel)?;
            let index = Index::lock(&logs.dir)?;
            let mut tail = log.read(Some(from))?;
            tail.bookmark.info.updated_at = Timestamp::now();
            let titled = tail.bookmark.info.title.is_none() && first_title.is_some();
            if titled {
                tail.bookmark.info.title = first_title;
            }
            let held = Held { log, cancel, end: Mutex::new(Some(tail.bookmark.clone())), whole: 0.into() };
            if titled {
                held.write(to_lines(Some(&tail.bookmark.info), &[]), None, Durability::Written)?;
            }
            index.push(&tail.bookmark.info)?;
            Ok((Box::new(Arc::new(held)) as Box<dyn LeasePort>, tail))
        })
        .await
    }

    async fn request_cancel(&self, id: Uuid) -> Result<bool> {
        self.run(move |logs| {
            let running = Log::open(&logs.dir, id)?.is_leased()?;
            if running {
                files::create(&logs.cancels.join(id.to_string()), &[])?;
            }
            Ok(running)
        })
        .await
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_millis(200)
    }
}

impl Held {
    fn write(&self, text: Vec<u8>, last: Option<&Record>, durability: Durability) -> Result<()> {
        let mut end = lock(&self.end);
        let (before, written) = (end.take(), text.len() as u64);
        self.log.ensure_linked()?;
        let whole = self.log.append(self.whole.load(Ordering::Relaxed), &text, durability)?;
        self.whole.store(whole, Ordering::Relaxed);
        let now = self.log.file.metadata().at("read", &self.log.path)?;
        *end = before.filter(|before| before.place == place(now.ino(), now.len().saturating_sub(written)));
        if let Some(end) = &mut *end {
            end.place = place(now.ino(), now.len());
            (end.seq, end.info.updated_at) = last.map_or((end.seq, end.info.updated_at), |last| (last.seq, last.at));
        }
        Ok(())
    }
}

#[async_trait]
impl LeasePort for Arc<Held> {
    /// The kernel holds the lock for as long as this process lives.
    fn ensure_held(&self) -> Result<()> {
        Ok(())
    }

    async fn append(&self, records: Vec<Record>, durability: Durability) -> Result<()> {
        let (held, slow) = (self.clone(), durability == Durability::Synced || is_bulky(&records));
        blocking_if(slow, move || held.write(to_lines(None, &records), records.last(), durability)).await
    }

    async fn poll(&self) -> Result<bool> {
        Ok(self.cancel.exists() && files::remove(&self.cancel)?)
    }

    async fn release(&self) -> Result<Option<Bookmark>> {
        self.log.file.unlock().at("unlock", &self.log.path)?;
        Ok(lock(&self.end).take())
    }
}
