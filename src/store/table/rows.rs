//! Values of any size on a table whose rows are small, written so that a lost reply does no harm.
//!
//! A large value's chunks are written first, under its new version, and the row that names them
//! last. So a reader sees the old value or the new one, never a part.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::{Expect, Range, Row, Table};
use crate::error::{Code, Result};

/// DynamoDB holds 400 KB in an item, keys included.
const CHUNK_BYTES: usize = 350_000;
pub const PAGE: usize = 500;
pub const CONCURRENCY: usize = 8;
/// How many of the writes before it a document's version names, and how many digits of each.
const ANCESTORS: usize = 32;
const ANCESTOR_DIGITS: usize = 16;

#[derive(Clone)]
pub struct Rows(pub Arc<dyn Table>);

pub fn chunks_of(key: &str) -> String {
    format!("chunk/{key}\t")
}

fn chunks_of_version(key: &str, version: &str) -> String {
    format!("{}{}/", chunks_of(key), version.split('.').next().unwrap_or_default())
}

/// The writes that a version names: its own, and then those before it.
fn lineage(version: &str) -> impl Iterator<Item = &str> {
    version.split('.').map(|write| write.get(..ANCESTOR_DIGITS).unwrap_or(write))
}

impl Row {
    pub fn new(key: String, data: impl Into<Bytes>) -> Self {
        Self { key, version: Uuid::new_v4().simple().to_string(), data: data.into(), chunks: 0, recency: None }
    }

    /// Has the version name the writes before it, so that their writers can still tell that they succeeded.
    pub fn succeeding(self, previous: &str) -> Self {
        let writes: Vec<&str> = [&*self.version].into_iter().chain(lineage(previous).take(ANCESTORS)).collect();
        Self { version: writes.join("."), ..self }
    }

    fn includes(&self, write: &Self) -> bool {
        lineage(&self.version).any(|named| Some(named) == lineage(&write.version).next())
    }
}

impl Rows {
    /// The row, with its whole value.
    pub async fn get(&self, key: &str) -> Result<Option<Row>> {
        let mut incomplete = None;
        loop {
            let Some(row) = self.0.get(key).await? else { return Ok(None) };
            if let Some(data) = self.value(&row).await? {
                return Ok(Some(Row { data, ..row }));
            }
            // Chunks go missing when their row is replaced. If it was not, they are lost.
            if incomplete.replace(row.version.clone()) == Some(row.version) {
                return Err(Code::StoreDamaged.error(format_args!("a part of the stored `{key}` is missing")));
            }
        }
    }

    /// A row's whole value, unless its chunks are gone.
    pub async fn value(&self, row: &Row) -> Result<Option<Bytes>> {
        if row.chunks == 0 {
            return Ok(Some(row.data.clone()));
        }
        let count = row.chunks as usize;
        let chunks = self.0.range(&Range::prefix(&chunks_of_version(&row.key, &row.version)), count).await?;
        let parts: Vec<&[u8]> = chunks.iter().map(|chunk| &*chunk.data).collect();
        Ok((parts.len() == count).then(|| parts.concat().into()))
    }

    /// Tells whether the expectation held.
    pub async fn put(&self, row: &Row, expect: Expect<'_>) -> Result<bool> {
        let mut head = row.clone();
        if row.data.len() > CHUNK_BYTES {
            let (parts, prefix) = (row.data.chunks(CHUNK_BYTES).enumerate(), chunks_of_version(&row.key, &row.version));
            let chunks: Vec<Row> =
                parts.map(|(n, part)| Row::new(format!("{prefix}{n:04}"), row.data.slice_ref(part))).collect();
            (head.data, head.chunks) = (Bytes::new(), chunks.len() as u32);
            self.put_all(chunks).await?;
        }
        // A driver that resends after a lost reply fails its own condition. The version tells that case apart.
        let stored =
            self.0.put(&head, expect).await? || self.0.get(&row.key).await?.is_some_and(|now| now.includes(row));
        if !stored {
            self.drop_chunks(&row.key, &row.version, row.data.len()).await?;
        }
        Ok(stored)
    }

    /// Writes small rows, whatever is there.
    pub async fn put_all(&self, rows: Vec<Row>) -> Result<()> {
        let put = |row: Row| async move { self.0.put(&row, Expect::Anything).await.map(drop) };
        stream::iter(rows).map(put).buffer_unordered(CONCURRENCY).try_collect().await
    }

    /// Removes the chunks, if any, of a value that no row names any more.
    pub async fn drop_chunks(&self, key: &str, version: &str, length: usize) -> Result<()> {
        if length <= CHUNK_BYTES {
            return Ok(());
        }
        self.delete_prefix(&chunks_of_version(key, version), None).await
    }

    /// Visits every row of an ascending range, a page at a time.
    pub async fn scan(&self, mut range: Range, mut visit: impl FnMut(Row)) -> Result<()> {
        loop {
            let rows = self.0.range(&range, PAGE).await?;
            let next = rows.last().filter(|_| rows.len() == PAGE).map(|last| last.key.clone());
            rows.into_iter().for_each(&mut visit);
            let Some(next) = next else { return Ok(()) };
            range.above = next;
        }
    }

    /// Deletes until a read finds nothing more, so that a write that lands meanwhile goes too.
    pub async fn delete_prefix(&self, prefix: &str, except: Option<&str>) -> Result<()> {
        loop {
            let rows = self.0.range(&Range::prefix(prefix).keys_only(), PAGE).await?;
            let keys: Vec<String> = rows.into_iter().map(|row| row.key).filter(|key| Some(&**key) != except).collect();
            if keys.is_empty() {
                return Ok(());
            }
            self.0.delete_all(keys).await?;
        }
    }
}
