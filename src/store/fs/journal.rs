//! `audit/audit.jsonl` and `audit/usage.jsonl`. A cursor is a byte offset.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use super::files::{self, Lock};
use super::kept::Kept;
use super::lines::{self, Backwards};
use crate::error::{IoContext, Result, blocking};
use crate::store::journal::JournalPort;
use crate::store::{Page, Stream, bad_cursor};

const SHORT: usize = 4096;

pub struct Files {
    root: Arc<Path>,
    /// Each stream's file, and where the last append to it ended.
    opened: [Kept<(File, u64)>; Stream::ALL.len()],
}

pub fn path(root: &Path, stream: Stream) -> PathBuf {
    root.join(format!("audit/{}.jsonl", stream.name()))
}

impl Files {
    pub fn new(root: Arc<Path>) -> Self {
        Self { root, opened: Default::default() }
    }

    /// `None` if the file is not there, or someone else is writing it.
    fn append_in_place(&self, stream: Stream, text: &[u8]) -> Option<io::Result<()>> {
        let open = || Ok((lines::for_appending().open(path(&self.root, stream))?, 0));
        let append = |(file, end): &mut (File, u64)| {
            file.try_lock().ok()?;
            let written = lines::append_after(file, *end, text).map(|now| *end = now);
            Some(written.and(file.unlock()))
        };
        self.opened[stream as usize].with(open, append).ok()?
    }
}

#[async_trait]
impl JournalPort for Files {
    /// Made in place unless it is long or must wait: it is not synced, and takes less than a change of thread.
    async fn append(&self, stream: Stream, entries: Vec<(Uuid, Bytes)>) -> Result<()> {
        let text = entries.iter().flat_map(|(_, entry)| [entry, &b"\n"[..]]).collect::<Vec<_>>().concat();
        if text.len() <= SHORT
            && let Some(written) = self.append_in_place(stream, &text)
        {
            return written.or_else(|error| Err(error).at("write", path(&self.root, stream)));
        }
        let (dir, path) = (self.root.join("audit"), path(&self.root, stream));
        blocking(move || {
            files::create_dir(&dir)?;
            let file = Lock(lines::for_appending().create(true).open(&path).at("open", &path)?);
            files::inherit_owner(&path)?;
            file.0.lock().and_then(|()| lines::append(&file.0, text)).at("write", &path)
        })
        .await
    }

    async fn newest(&self, stream: Stream, cursor: Option<&str>, limit: usize) -> Result<Page<Bytes>> {
        let path = path(&self.root, stream);
        let before = cursor.map_or(Ok(u64::MAX), str::parse).map_err(|_| bad_cursor())?;
        blocking(move || {
            let Some(file) = files::open(&path)? else { return Ok(Page { items: Vec::new(), next: None }) };
            let lines = Backwards::before(&file, before).and_then(|lines| lines.take(limit + 1).collect());
            let page = Page::of(lines.at("read", &path)?, limit, |(offset, _)| offset.to_string());
            Ok(page.map(|(_, line)| line.into()))
        })
        .await
    }
}
