//! A bound on a table's requests under way. Each holds a connection and tens of kilobytes, so the rest wait here.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{AT_ONCE, Expect, Range, Row, TIMEOUT, Table};
use crate::error::{Code, Result};

pub struct Limited {
    table: Arc<dyn Table>,
    places: Semaphore,
}

impl Limited {
    pub fn new(table: Arc<dyn Table>) -> Self {
        Self { table, places: Semaphore::new(AT_ONCE as usize) }
    }

    async fn place(&self) -> Result<SemaphorePermit<'_>> {
        let place = tokio::time::timeout(TIMEOUT, self.places.acquire()).await.ok().and_then(Result::ok);
        place.ok_or_else(|| Code::StoreUnavailable.error("the database does not keep up with the requests to it"))
    }
}

#[async_trait]
impl Table for Limited {
    async fn get(&self, key: &str) -> Result<Option<Row>> {
        let _place = self.place().await?;
        self.table.get(key).await
    }

    async fn put(&self, row: &Row, expect: Expect<'_>) -> Result<bool> {
        let _place = self.place().await?;
        self.table.put(row, expect).await
    }

    async fn add_all(&self, rows: Vec<Row>) -> Result<()> {
        let _place = self.place().await?;
        self.table.add_all(rows).await
    }

    async fn delete(&self, key: &str, version: &str) -> Result<bool> {
        let _place = self.place().await?;
        self.table.delete(key, version).await
    }

    async fn delete_all(&self, keys: Vec<String>) -> Result<()> {
        let _place = self.place().await?;
        self.table.delete_all(keys).await
    }

    async fn range(&self, range: &Range, count: usize) -> Result<Vec<Row>> {
        let _place = self.place().await?;
        self.table.range(range, count).await
    }

    async fn recent(&self, before: &str, count: usize) -> Result<Vec<Row>> {
        let _place = self.place().await?;
        self.table.recent(before, count).await
    }
}
