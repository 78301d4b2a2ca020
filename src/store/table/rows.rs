//! Values of any size on a table whose rows are small, written so that a lost reply does no harm.
//!
//! A large value's chunks are written first, under its new version, and the row that names them
//! last. So a reader sees the old value or the new one, never a part.
//!
//! A write that may leave chunks that no row names first stores a note of them. If the writer is killed, whoever
//! finds the note later clears up.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::{Expect, Range, Row, Table};
use crate::error::{Code, Result};
use crate::text;

/// DynamoDB holds 400 KB in an item, keys included.
const CHUNK_BYTES: usize = 350_000;
pub const PAGE: usize = 500;
pub const CONCURRENCY: usize = 8;
/// How many of the writes before it a document's version names, and how many digits of each.
const ANCESTORS: usize = 32;
const ANCESTOR_DIGITS: usize = 16;
const NOTES: &str = "loose/";
/// A note this old has no writer, since a writer gives up in half the time.
const ABANDONED: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Rows(pub Arc<dyn Table>);

fn chunks_of_version(key: &str, version: &str) -> String {
    format!("chunk/{key}\t{}/", version.split('.').next().unwrap_or_default())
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
        let write = async {
            let head = if row.data.len() > CHUNK_BYTES { &Box::pin(self.put_chunks(row)).await? } else { row };
            // A driver that resends after a lost reply fails its own condition. The version tells that case apart.
            Ok(self.0.put(head, expect).await? || self.0.get(&row.key).await?.is_some_and(|now| now.includes(row)))
        };
        self.minding(&row.key, &row.version, row.data.len(), write).await
    }

    /// Gives the row that names them.
    async fn put_chunks(&self, row: &Row) -> Result<Row> {
        let (began, prefix) = (SystemTime::now(), chunks_of_version(&row.key, &row.version));
        let parts = row.data.chunks(CHUNK_BYTES).enumerate();
        let chunks: Vec<Row> =
            parts.map(|(n, part)| Row::new(format!("{prefix}{n:04}"), row.data.slice_ref(part))).collect();
        let head = Row { data: Bytes::new(), chunks: chunks.len() as u32, ..row.clone() };
        let put = |chunk: Row| async move { self.0.put(&chunk, Expect::Anything).await.map(drop) };
        stream::iter(chunks).map(put).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
        if began.elapsed().is_ok_and(|took| took > ABANDONED / 2) {
            return Err(Code::StoreUnavailable.error(format_args!("writing `{}` took too long", row.key)));
        }
        Ok(head)
    }

    /// Makes a write that stores or replaces one version of a value, and leaves its chunks only if its row names them.
    pub async fn minding(
        &self,
        key: &str,
        version: &str,
        length: usize,
        write: impl Future<Output = Result<bool>>,
    ) -> Result<bool> {
        if length <= CHUNK_BYTES {
            return write.await;
        }
        let note = Row::new(format!("{NOTES}{}", Uuid::now_v7()), format!("{key}\t{version}"));
        self.0.put(&note, Expect::Anything).await?;
        // After an error the write may yet land, so the note stays.
        let held = write.await?;
        Box::pin(self.settle(note)).await.unwrap_or_else(|error| tracing::warn!("{error}"));
        Ok(held)
    }

    async fn settle(&self, note: Row) -> Result<()> {
        let named = text::decode(&note.data).into_owned();
        if let Some((key, version)) = named.rsplit_once('\t')
            && self.0.get(key).await?.is_none_or(|now| now.version != version)
        {
            self.delete_prefix(&chunks_of_version(key, version), None).await?;
        }
        self.0.delete_all(vec![note.key]).await
    }

    /// Clears up after the writers that were killed.
    pub async fn settle_abandoned(&self) -> Result<()> {
        let cutoff = (jiff::Timestamp::now() - ABANDONED).as_millisecond().cast_unsigned();
        let below = format!("{NOTES}{}", uuid::Builder::from_unix_timestamp_millis(cutoff, &[0; 10]).into_uuid());
        for note in self.0.range(&Range { below, ..Range::prefix(NOTES) }, PAGE).await? {
            self.settle(note).await?;
        }
        Ok(())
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
        let (whole, mut after) = (Range::prefix(prefix).keys_only(), None);
        loop {
            // From where the last page ended: a database steps over the rows that it has just deleted, one by one.
            let from_start = after.is_none();
            let range = Range { above: after.unwrap_or_else(|| whole.above.clone()), ..whole.clone() };
            let rows = self.0.range(&range, PAGE).await?;
            after = rows.get(PAGE - 1).map(|last| last.key.clone());
            let keys: Vec<String> = rows.into_iter().map(|row| row.key).filter(|key| Some(&**key) != except).collect();
            if !keys.is_empty() {
                self.0.delete_all(keys).await?;
            } else if from_start {
                return Ok(());
            }
        }
    }
}
