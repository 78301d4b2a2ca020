//! Append-only records that outlive their sessions: the audit log and token usage.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::Page;
use super::fence::Fence;
use crate::error::Result;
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
        Self { id: Uuid::now_v7(), at: Timestamp::now(), body }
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
