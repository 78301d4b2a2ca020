//! Append-only records that outlive their sessions: the audit log and token usage.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::{Builder, Uuid};

use super::Page;
use super::fence::Fence;
use crate::error::{Result, lock};
use crate::telemetry::store_call;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Audit,
    Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Entry<T> {
    /// A version 7 UUID, so that ids sort by time.
    pub id: Uuid,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    #[serde(flatten)]
    pub body: T,
}

#[async_trait]
pub(super) trait JournalPort: Send + Sync {
    async fn append(&self, stream: Stream, entries: Vec<(Uuid, Bytes)>) -> Result<()>;
    async fn newest(&self, stream: Stream, cursor: Option<&str>, limit: usize) -> Result<Page<Bytes>>;
}

#[derive(Clone)]
pub struct Journal {
    pub(super) port: Arc<dyn JournalPort>,
    pub(super) fence: Arc<Fence>,
}

impl Stream {
    pub const ALL: [Self; 2] = [Self::Audit, Self::Usage];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Audit => "audit",
            Self::Usage => "usage",
        }
    }
}

impl<T> Entry<T> {
    pub fn now(body: T) -> Self {
        // Version 7's twelve bits of finer time keep one process's ids in order. `Uuid::now_v7` makes two system calls.
        static LAST: Mutex<u64> = Mutex::new(0);
        let (at, mut last, mut rest) = (Timestamp::now(), lock(&LAST), rand::random::<[u8; 10]>());
        *last = ((at.as_microsecond() as u64) * 4096 / 1000).max(*last + 1);
        rest[..2].copy_from_slice(&(*last as u16).to_be_bytes());
        Self { id: Builder::from_unix_timestamp_millis(*last >> 12, &rest).into_uuid(), at, body }
    }
}

impl Journal {
    /// The records in a page, for one who reads them all.
    pub const BULK: usize = 1000;

    pub async fn append<T: Serialize + Sync>(&self, stream: Stream, entries: &[Entry<T>]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.fence.admit().await?;
        store_call(
            "journal.append",
            self.port.append(stream, entries.iter().map(|entry| (entry.id, text::to_json(entry).into())).collect()),
        )
        .await
    }

    /// Newest first. A record that a crash tore is left out.
    pub async fn page<T: DeserializeOwned>(
        &self,
        stream: Stream,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<Entry<T>>> {
        let Page { items, next } = store_call("journal.newest", self.port.newest(stream, cursor, limit)).await?;
        let intact = items.iter().filter_map(|bytes| {
            let parsed = serde_json::from_slice(bytes);
            parsed.inspect_err(|_| tracing::warn!("skipped a damaged {} record", stream.name())).ok()
        });
        Ok(Page { items: intact.collect(), next })
    }

    /// Visits records newest first, until there are no more or `visit` returns false.
    pub async fn walk<T: DeserializeOwned>(
        &self,
        stream: Stream,
        visit: impl FnMut(Entry<T>) -> Result<bool>,
    ) -> Result<()> {
        self.walk_from(stream, self.page(stream, None, Self::BULK).await?, visit).await
    }

    /// The same, from a page that has been read.
    pub async fn walk_from<T: DeserializeOwned>(
        &self,
        stream: Stream,
        mut page: Page<Entry<T>>,
        mut visit: impl FnMut(Entry<T>) -> Result<bool>,
    ) -> Result<()> {
        loop {
            for entry in page.items {
                if !visit(entry)? {
                    return Ok(());
                }
            }
            let Some(next) = page.next else { return Ok(()) };
            page = self.page(stream, Some(&next), Self::BULK).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_rise_and_carry_their_time() {
        let entries: Vec<Entry<()>> = (0..10_000).map(|_| Entry::now(())).collect();
        assert!(entries.is_sorted_by(|a, b| a.id < b.id));
        let (seconds, _) = entries[0].id.get_timestamp().unwrap().to_unix();
        assert!(entries[0].id.get_version_num() == 7 && seconds.abs_diff(entries[0].at.as_second() as u64) <= 1);
    }
}
