//! `sessions/index.json`: the sessions by recency, as a cache of the logs.
//!
//! It is valid JSON with one entry a line, oldest first. Activity appends an entry over the closing
//! bracket, and a listing reads from the end, so neither costs more as sessions pile up. Superseded
//! entries are dropped whenever the file has doubled. It is never synced: if it is torn, or older
//! than its directory, it is rebuilt from the logs. If it cannot be written, as on a full disk, muaz
//! does without it, so that sessions can still be listed and deleted.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use uuid::Uuid;

use super::files::{self, Lock};
use super::lines::Backwards;
use super::sessions;
use crate::error::{IoContext, Result};
use crate::store::SessionInfo;
use crate::text;

const NAME: &str = "index.json";
const HEAD: &str = "{\"compact_at_bytes\":";
const TAIL: &[u8] = b"]}\n";
const SLACK_BYTES: usize = 64 << 10;

/// The index, current and locked against other processes.
pub struct Index<'a> {
    dir: &'a Path,
    content: Content,
    _lock: Lock,
}

enum Content {
    Saved(File),
    /// Oldest first.
    Unsaved(Vec<SessionInfo>),
}

type Entries<'a> = Box<dyn Iterator<Item = Result<SessionInfo>> + 'a>;

impl<'a> Index<'a> {
    pub fn lock(dir: &'a Path) -> Result<Self> {
        let lock = Lock::dir(dir)?;
        let content = match File::options().read(true).write(true).open(dir.join(NAME)) {
            Ok(file) if is_current(&file, &lock.0).unwrap_or(false) => Content::Saved(file),
            _ => save(dir, sessions::survey(dir)?),
        };
        Ok(Self { dir, content, _lock: lock })
    }

    /// Records activity that is newer than all the rest.
    pub fn push(&mut self, info: &SessionInfo) -> Result<()> {
        if let Content::Saved(file) = &self.content
            && let Some(length) = file.metadata().ok().map(|found| found.len()).filter(|n| *n <= compact_at(file))
            && file
                .write_all_at(&[b",", &*text::to_json(info), b"\n", TAIL].concat(), length - TAIL.len() as u64)
                .is_ok()
        {
            return Ok(());
        }
        let mut infos = self.take_out(info.id)?;
        infos.push(info.clone());
        self.content = save(self.dir, infos);
        Ok(())
    }

    /// Removes a session's log, and every trace of it here.
    pub fn delete(mut self, id: Uuid, log: &Path) -> Result<()> {
        let others = self.take_out(id)?;
        files::erase(log)?;
        save(self.dir, others);
        Ok(())
    }

    /// Each session's latest entry, newest first.
    pub fn entries(&self) -> Result<Entries<'_>> {
        let file = match &self.content {
            Content::Saved(file) => file,
            Content::Unsaved(infos) => return Ok(Box::new(infos.iter().rev().cloned().map(Ok))),
        };
        let mut seen = HashSet::new();
        let lines = Backwards::from_end(file).at("read", self.dir.join(NAME))?;
        Ok(Box::new(lines.filter_map(move |line| match line {
            Ok((_, line)) => {
                let info: SessionInfo = serde_json::from_slice(line.strip_prefix(b",").unwrap_or(&line)).ok()?;
                seen.insert(info.id).then_some(Ok(info))
            }
            Err(error) => Some(Err(error).at("read", self.dir.join(NAME))),
        })))
    }

    /// Gives all the sessions but one. It removes the file, so that a crash or a failed write leaves no stale one.
    fn take_out(&mut self, id: Uuid) -> Result<Vec<SessionInfo>> {
        let mut infos = self.entries()?.collect::<Result<Vec<_>>>()?;
        infos.retain(|info| info.id != id);
        self.content = Content::Unsaved(Vec::new());
        files::remove(&self.dir.join(NAME)).map(|_| infos)
    }
}

fn compact_at(file: &File) -> u64 {
    let mut digits = [0; 20];
    let _ = file.read_at(&mut digits, HEAD.len() as u64);
    String::from_utf8_lossy(&digits).split(',').next().and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// Has the next reader rebuild the index.
pub fn discard(dir: &Path) -> Result<()> {
    let _lock = Lock::dir(dir)?;
    files::remove(&dir.join(NAME)).map(drop)
}

fn is_current(file: &File, dir: &File) -> std::io::Result<bool> {
    let metadata = file.metadata()?;
    let mut tail = [0; TAIL.len()];
    file.read_exact_at(&mut tail, metadata.len().saturating_sub(TAIL.len() as u64))?;
    Ok(tail == TAIL && metadata.modified()? >= dir.metadata()?.modified()?)
}

fn save(dir: &Path, mut infos: Vec<SessionInfo>) -> Content {
    infos.sort_by_cached_key(SessionInfo::recency);
    write(dir, &infos).inspect_err(|error| tracing::warn!("{error}")).map_or(Content::Unsaved(infos), Content::Saved)
}

fn write(dir: &Path, infos: &[SessionInfo]) -> Result<File> {
    let entries = infos.iter().map(text::to_json).collect::<Vec<_>>().join(&b"\n,"[..]);
    // An empty index takes its first entry by a rewrite, since that one has no comma before it.
    let compact_at = if infos.is_empty() { 0 } else { entries.len() * 2 + SLACK_BYTES };
    let head = format!("{HEAD}{compact_at},\"sessions\":[\n");
    files::remove_abandoned(dir);
    let (path, mut staged) = (dir.join(NAME), files::temporary_in(dir)?);
    staged.write_all(&[head.as_bytes(), &entries, b"\n", TAIL].concat()).at("write", &path)?;
    let file = staged.persist(&path).map_err(|error| error.error).at("write", &path)?;
    // The rename has just touched the directory, which must not look newer.
    let touched = dir.metadata().and_then(|metadata| metadata.modified()).unwrap_or_else(|_| SystemTime::now());
    file.set_modified(touched).at("write", &path)?;
    Ok(file)
}
