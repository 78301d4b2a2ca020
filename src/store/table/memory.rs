//! A table that lasts as long as the process.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::Excluded;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use bytes::Bytes;

use super::{Database, Expect, Range, Row, Table};
use crate::deployment::Scope;
use crate::error::{Result, lock};

#[derive(Default)]
pub struct Memory(Mutex<HashMap<String, Arc<Scoped>>>);

#[derive(Default)]
struct Scoped(Mutex<State>);

#[derive(Default)]
struct State {
    rows: BTreeMap<String, Row>,
    keys_by_recency: BTreeMap<String, String>,
}

#[async_trait]
impl Database for Memory {
    fn describe(&self) -> String {
        "memory".into()
    }

    fn table(&self, scope: &Scope) -> Arc<dyn Table> {
        lock(&self.0).entry(scope.to_string()).or_default().clone()
    }

    async fn verify(&self) -> Result<()> {
        Ok(())
    }

    async fn every_scopes(&self, key: &str) -> Result<Vec<(String, Bytes)>> {
        let scopes = lock(&self.0);
        Ok(scopes
            .iter()
            .filter_map(|(name, scope)| Some((name.clone(), scope.state().rows.get(key)?.data.clone())))
            .collect())
    }
}

impl Scoped {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl State {
    fn remove_if(&mut self, key: &str, expect: Expect) -> bool {
        let held = match expect {
            Expect::Anything => true,
            Expect::Absent => !self.rows.contains_key(key),
            Expect::Version(version) => self.rows.get(key).is_some_and(|row| row.version == version),
        };
        if held && let Some(recency) = self.rows.remove(key).and_then(|row| row.recency) {
            self.keys_by_recency.remove(&recency);
        }
        held
    }
}

#[async_trait]
impl Table for Scoped {
    async fn get(&self, key: &str) -> Result<Option<Row>> {
        Ok(self.state().rows.get(key).cloned())
    }

    async fn put(&self, row: &Row, expect: Expect<'_>) -> Result<bool> {
        let mut state = self.state();
        let held = state.remove_if(&row.key, expect);
        if held {
            state.keys_by_recency.extend(row.recency.clone().map(|recency| (recency, row.key.clone())));
            state.rows.insert(row.key.clone(), row.clone());
        }
        Ok(held)
    }

    async fn add_all(&self, rows: Vec<Row>) -> Result<()> {
        for row in rows {
            self.put(&row, Expect::Absent).await?;
        }
        Ok(())
    }

    async fn delete(&self, key: &str, version: &str) -> Result<bool> {
        Ok(self.state().remove_if(key, Expect::Version(version)))
    }

    async fn delete_all(&self, keys: Vec<String>) -> Result<()> {
        let mut state = self.state();
        for key in keys {
            state.remove_if(&key, Expect::Anything);
        }
        Ok(())
    }

    async fn range(&self, range: &Range, count: usize) -> Result<Vec<Row>> {
        let state = self.state();
        let rows = state.rows.range::<str, _>((Excluded(&*range.above), Excluded(&*range.below)));
        let rows = rows.map(|(_, row)| row.clone());
        Ok(if range.descending { rows.rev().take(count).collect() } else { rows.take(count).collect() })
    }

    async fn recent(&self, before: &str, count: usize) -> Result<Vec<Row>> {
        let state = self.state();
        let keys = state.keys_by_recency.range(..before.to_owned()).rev().take(count);
        Ok(keys.map(|(_, key)| state.rows[key].clone()).collect())
    }
}
