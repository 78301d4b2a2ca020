//! Documents, journals and the sweep, on rows.

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use super::rows::Rows;
use super::{DOCUMENTS, Expect, KEYCHAIN, Range, Row, SECRETS, SESSIONS, scope_record_key};
use crate::error::Result;
use crate::store::documents::{Document, DocumentPort, Tree};
use crate::store::journal::JournalPort;
use crate::store::{Census, Page, Stream, Sweeper, bad_cursor};

pub struct Prefixed {
    pub rows: Rows,
    pub prefix: &'static str,
}

#[async_trait]
impl DocumentPort for Prefixed {
    async fn get(&self, path: &str) -> Result<Option<Document>> {
        let row = self.rows.get(&format!("{}{path}", self.prefix)).await?;
        Ok(row.map(|row| Document { bytes: row.data, version: row.version }))
    }

    async fn swap(&self, path: &str, seen: Option<&Document>, new: Option<Bytes>) -> Result<bool> {
        let key = format!("{}{path}", self.prefix);
        let write = async {
            match (seen, new) {
                (None, None) => Ok(self.rows.0.get(&key).await?.is_none()),
                (Some(seen), None) => self.rows.0.delete(&key, &seen.version).await,
                (None, Some(bytes)) => self.rows.put(&Row::new(key.clone(), bytes), Expect::Absent).await,
                (Some(Document { version, .. }), Some(bytes)) => {
                    self.rows.put(&Row::new(key.clone(), bytes).succeeding(version), Expect::Version(version)).await
                }
            }
        };
        let (version, length) = seen.map_or(("", 0), |old| (old.version.as_str(), old.bytes.len()));
        self.rows.minding(&key, version, length, write).await
    }

    async fn get_all(&self, prefix: &str) -> Result<Tree> {
        let (mut rows, mut tree) = (Vec::new(), Tree::new());
        self.rows.scan(Range::prefix(&format!("{}{prefix}", self.prefix)), |row| rows.push(row)).await?;
        for row in rows {
            let whole = if row.chunks == 0 { Some(row) } else { self.rows.get(&row.key).await? };
            tree.extend(whole.map(|row| (row.key[self.prefix.len() + prefix.len()..].to_owned(), row.data)));
        }
        Ok(tree)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        let range = Range::prefix(&format!("{}{prefix}", self.prefix)).keys_only();
        self.rows.scan(range, |row| paths.push(row.key[self.prefix.len()..].to_owned())).await?;
        Ok(paths)
    }
}

#[async_trait]
impl JournalPort for Rows {
    async fn append(&self, stream: Stream, entries: Vec<(Uuid, Bytes)>) -> Result<()> {
        let rows = entries.into_iter().map(|(id, entry)| Row::new(format!("{}/{id}", stream.name()), entry));
        self.0.add_all(rows.collect()).await
    }

    async fn newest(&self, stream: Stream, cursor: Option<&str>, limit: usize) -> Result<Page<Bytes>> {
        let prefix = format!("{}/", stream.name());
        let mut range = Range { descending: true, ..Range::prefix(&prefix) };
        if let Some(cursor) = cursor {
            range.below = format!("{prefix}{}", Uuid::try_parse(cursor).map_err(|_| bad_cursor())?);
        }
        let rows = self.0.range(&range, limit + 1).await?;
        Ok(Page::of(rows, limit, |row| row.key[prefix.len()..].to_owned()).map(|row| row.data))
    }
}

#[async_trait]
impl Sweeper for Rows {
    async fn census(&self) -> Result<Census> {
        let record = &scope_record_key();
        let count = |prefix: &'static str| async move {
            let mut count = 0;
            self.scan(Range::prefix(prefix).keys_only(), |row| count += u64::from(row.key != *record)).await?;
            Result::<u64>::Ok(count)
        };
        Ok(Census {
            documents: count(DOCUMENTS).await?,
            sessions: count(SESSIONS).await?,
            audit_records: count("audit/").await?,
            usage_records: count("usage/").await?,
            secrets: count(SECRETS).await? + count(KEYCHAIN).await?,
        })
    }

    async fn sweep(&self) -> Result<()> {
        self.delete_prefix("", Some(&scope_record_key())).await
    }

    async fn tidy(&self) -> Result<()> {
        self.settle_abandoned().await
    }
}
