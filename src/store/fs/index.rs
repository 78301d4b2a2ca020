//! `sessions/index.json`: the sessions by recency, as a cache of the logs.
//!
//! It is valid JSON with one entry a line, oldest first. Activity appends an entry over the closing
//! bracket, and a listing reads from the end, so neither costs more as sessions pile up. Superseded
//! entries, and the spaces that a deletion leaves, are dropped whenever the file has doubled. If it is
//! torn, or older than its directory, it is rebuilt from the logs. If it cannot be written, as on a
//! full disk, muaz does without it, so that sessions can still be listed and deleted.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use uuid::Uuid;

use super::files::{self, Lock};
use super::lines::{self, Backwards};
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
    pub fn push(self, info: &SessionInfo) -> Result<()> {
        let entry = [b",", &*text::to_json(info), b"\n", TAIL].concat();
        let Content::Saved(file) = &self.content else { return self.remove_file() };
        let length = file.metadata().at("read", self.dir.join(NAME))?.len();
        if file.write_all_at(&entry, length - TAIL.len() as u64).is_err() {
            return self.remove_file();
        }
        // The first entry has no comma before it, so it too takes a rewrite.
        self.compact_if_due(file, length)
    }

    /// Removes a session's log, and every trace of it here.
    pub fn delete(self, id: Uuid, log: &Path) -> Result<()> {
        let torn = match &self.content {
            Content::Saved(file) => blank_out(file, id).ok().flatten().map(|end| (file, end)),
            Content::Unsaved(_) => None,
        };
        if torn.is_none() {
            self.remove_file()?;
        }
        files::remove(log)?;
        files::sync_parent(log)?;
        match torn {
            Some((file, end)) if file.write_all_at(TAIL, end).is_ok() => self.compact_if_due(file, end),
            // Missing or torn, it is rebuilt when it is next needed.
            _ => Ok(()),
        }
    }

    /// Each session's latest entry, newest first.
    pub fn entries(&self) -> Result<Entries<'_>> {
        Ok(match &self.content {
            Content::Saved(file) => Box::new(latest(file, self.dir)?.map(|entry| Ok(entry?.0))),
            Content::Unsaved(infos) => Box::new(infos.iter().rev().cloned().map(Ok)),
        })
    }

    /// So that a crash or a failed write leaves no stale index. What is open can still be read.
    fn remove_file(&self) -> Result<()> {
        files::remove(&self.dir.join(NAME)).map(drop)
    }

    /// Copies the latest entries to a new file. Only their places are held meanwhile, so memory hardly grows with them.
    fn compact_if_due(&self, file: &File, length: u64) -> Result<()> {
        if length <= compact_at(file) {
            return Ok(());
        }
        self.remove_file()?;
        let copy = || {
            let places =
                latest(file, self.dir)?.map(|entry| entry.map(|(info, place)| (info.updated_at, info.id, place)));
            let mut places = places.collect::<Result<Vec<_>>>()?;
            places.sort_unstable_by_key(|(at, id, _)| (at.as_microsecond(), *id));
            let bytes = places.iter().map(|(.., place)| (place.end - place.start) as usize).sum();
            let entries = places.into_iter().map(|(.., place)| {
                let mut line = vec![0; (place.end - place.start) as usize];
                file.read_exact_at(&mut line, place.start).map(|()| entry_in(&line).to_vec())
            });
            write(self.dir, bytes, entries)
        };
        let _ = copy().inspect_err(|error| tracing::warn!("{error}"));
        Ok(())
    }
}

/// Writes spaces over a session's entries, and over the closing bracket, so that a crash leaves the index torn and not
/// wrong. Gives where the bracket belongs, if any entry is left.
fn blank_out(file: &File, id: Uuid) -> io::Result<Option<u64>> {
    let blank = |at: u64, count: usize| file.write_all_at(&vec![b' '; count], at);
    let end = file.metadata()?.len() - TAIL.len() as u64;
    blank(end, TAIL.len())?;
    (&*file).rewind()?;
    let (mut reader, mut line) = (BufReader::with_capacity(SLACK_BYTES, file), Vec::new());
    let (own, mut any_left) = (format!("{{\"id\":\"{id}\""), false);
    let mut at = reader.skip_until(b'\n')? as u64;
    while reader.read_until(b'\n', &mut line)? > 0 {
        let entry = entry_in(&line);
        if entry.starts_with(own.as_bytes()) {
            blank(at, line.len() - 1)?;
        } else if !any_left && !entry.is_empty() {
            // It is now the first, which has no comma before it.
            blank(at, usize::from(line.starts_with(b",")))?;
            any_left = true;
        }
        at += line.len() as u64;
        line.clear();
    }
    file.sync_data().map(|()| any_left.then_some(end))
}

fn entry_in(line: &[u8]) -> &[u8] {
    let line = lines::trim(line);
    line.strip_prefix(b",").unwrap_or(line)
}

/// Each session's latest entry and where it lies, from the end of the file.
fn latest<'a>(file: &'a File, dir: &'a Path) -> Result<impl Iterator<Item = Result<(SessionInfo, Range<u64>)>>> {
    let (mut seen, mut end) = (HashSet::new(), 0);
    Ok(Backwards::from_end(file).at("read", dir.join(NAME))?.filter_map(move |line| match line {
        Ok((start, line)) => {
            let place = start..std::mem::replace(&mut end, start).max(start + line.len() as u64);
            let info: SessionInfo = serde_json::from_slice(entry_in(&line)).ok()?;
            seen.insert(info.id).then_some(Ok((info, place)))
        }
        Err(error) => Some(Err(error).at("read", dir.join(NAME))),
    }))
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

fn is_current(file: &File, dir: &File) -> io::Result<bool> {
    let metadata = file.metadata()?;
    let mut tail = [0; TAIL.len()];
    file.read_exact_at(&mut tail, metadata.len().saturating_sub(TAIL.len() as u64))?;
    Ok(tail == TAIL && metadata.modified()? >= dir.metadata()?.modified()?)
}

fn save(dir: &Path, mut infos: Vec<SessionInfo>) -> Content {
    infos.sort_by_cached_key(SessionInfo::recency);
    let bytes = infos.iter().map(|info| text::to_json(info).len()).sum();
    let written = write(dir, bytes, infos.iter().map(|info| Ok(text::to_json(info))));
    written.inspect_err(|error| tracing::warn!("{error}")).map_or(Content::Unsaved(infos), Content::Saved)
}

/// `bytes` is about the size of all the entries.
fn write(dir: &Path, bytes: usize, entries: impl Iterator<Item = io::Result<Vec<u8>>>) -> Result<File> {
    let compact_at = if bytes == 0 { 0 } else { bytes * 2 + SLACK_BYTES };
    files::remove_abandoned(dir);
    let (path, staged) = (dir.join(NAME), files::temporary_in(dir)?);
    let fill = |mut out: BufWriter<&File>| {
        writeln!(out, "{HEAD}{compact_at},\"sessions\":[")?;
        for (number, entry) in entries.enumerate() {
            out.write_all(&[&b","[..number.min(1)], &entry?, b"\n"].concat())?;
        }
        out.write_all(TAIL).and_then(|()| out.flush())
    };
    fill(BufWriter::new(staged.as_file())).at("write", &path)?;
    let file = staged.persist(&path).map_err(|error| error.error).at("write", &path)?;
    // The rename has just touched the directory, which must not look newer.
    let touched = dir.metadata().and_then(|metadata| metadata.modified()).unwrap_or_else(|_| SystemTime::now());
    file.set_modified(touched).at("write", &path)?;
    Ok(file)
}
