//! A bound on a table's requests under way. Each holds a connection and tens of kilobytes, so the rest wait here.
//!
//! A read waits its turn for as long as the database is answering others. A write must land soon after the purge fence
//! has admitted it, so reads leave some places free.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use super::{AT_ONCE, Expect, Range, Row, TIMEOUT, Table, scope_record_key};
use crate::error::{Code, Error, Result, lock};

const READS_AT_ONCE: usize = AT_ONCE as usize * 3 / 4;

pub struct Limited {
    table: Arc<dyn Table>,
    places: Semaphore,
    readers: Semaphore,
    last_answer: Mutex<Instant>,
}

impl Limited {
    pub fn new(table: Arc<dyn Table>) -> Self {
        let (places, readers) = (Semaphore::new(AT_ONCE as usize), Semaphore::new(READS_AT_ONCE));
        Self { table, places, readers, last_answer: Instant::now().into() }
    }

    async fn urgent<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let _place = timeout(TIMEOUT, self.places.acquire()).await.map_err(|_| behind())?;
        request.await
    }

    async fn patient<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let (mut turn, mut since) = (pin!(self.readers.acquire()), Instant::now());
        let _turn = loop {
            match timeout_at(since + TIMEOUT, &mut turn).await {
                Ok(turn) => break turn,
                Err(_) => since = Some(*lock(&self.last_answer)).filter(|last| *last > since).ok_or_else(behind)?,
            }
        };
        self.urgent(request).await.inspect(|_| *lock(&self.last_answer) = Instant::now())
    }
}

fn behind() -> Error {
    Code::StoreUnavailable.error("the database does not keep up with the requests to it")
}

#[async_trait]
impl Table for Limited {
    async fn get(&self, key: &str) -> Result<Option<Row>> {
        // Every write waits for the fence to have read this one.
        match key == scope_record_key() {
            true => self.urgent(self.table.get(key)).await,
            false => self.patient(self.table.get(key)).await,
        }
    }

    async fn put(&self, row: &Row, expect: Expect<'_>) -> Result<bool> {
        self.urgent(self.table.put(row, expect)).await
    }

    async fn add_all(&self, rows: Vec<Row>) -> Result<()> {
        self.urgent(self.table.add_all(rows)).await
    }

    async fn delete(&self, key: &str, version: &str) -> Result<bool> {
        self.urgent(self.table.delete(key, version)).await
    }

    async fn delete_all(&self, keys: Vec<String>) -> Result<()> {
        self.urgent(self.table.delete_all(keys)).await
    }

    async fn range(&self, range: &Range, count: usize) -> Result<Vec<Row>> {
        self.patient(self.table.range(range, count)).await
    }

    async fn recent(&self, before: &str, count: usize) -> Result<Vec<Row>> {
        self.patient(self.table.recent(before, count)).await
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::FutureExt;
    use futures_util::future::{join_all, try_join_all};

    use super::*;
    use crate::deployment::Scope;
    use crate::store::table::Database;
    use crate::store::table::memory::Memory;

    fn limited() -> Limited {
        Limited::new(Memory::default().table(&Scope::local()))
    }

    #[tokio::test]
    async fn reads_wait_past_the_timeout_while_others_are_answered() {
        let (limited, rounds) = (limited(), 24);
        let slow = || tokio::time::sleep(TIMEOUT / 20).map(Ok);
        let reads = (0..READS_AT_ONCE * rounds).map(|_| limited.patient(async { slow().await }));
        assert_eq!(try_join_all(reads).await.map(|answers| answers.len()), Ok(READS_AT_ONCE * rounds));
    }

    #[tokio::test]
    async fn unanswered_reads_fail_those_behind_them_and_hold_up_no_write() {
        let limited = limited();
        let stuck = join_all((0..READS_AT_ONCE).map(|_| limited.patient::<()>(pending())));
        let others = async {
            // Lets the stuck ones take their places.
            tokio::time::sleep(TIMEOUT / 50).await;
            let row = Row::new(scope_record_key(), b"{}".to_vec());
            assert_eq!(limited.put(&row, Expect::Absent).await, Ok(true));
            assert!(limited.get(&row.key).await.unwrap().is_some());
            limited.get("doc/config.yaml").await
        };
        let behind_them = tokio::select! { _ = stuck => unreachable!(), outcome = others => outcome };
        assert_eq!(behind_them.unwrap_err(), behind());
    }
}
