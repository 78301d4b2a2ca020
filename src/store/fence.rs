//! The scope's own record, and the rule that keeps a purged scope from being written back.
//!
//! A process writes only within [`TRUST`] of last seeing the record unmarked. A purge marks it, waits
//! longer than that, sweeps, and deletes it last. The record has a random id, so a process that slept
//! through a purge is shut out even if the scope has been used again since.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::documents::{Document, DocumentPort};
use crate::deployment::Scope;
use crate::error::{Code, Error, Result};
use crate::text;

pub(super) const RECORD: &str = "store.json";
const FORMAT: u32 = 1;
const TRUST: Duration = Duration::from_secs(2);
/// Time for a write that was admitted at the last moment to land.
const LANDING: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub(super) struct ScopeRecord {
    format: u32,
    pub scope: Scope,
    id: Uuid,
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub purging: bool,
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

pub(super) struct Fence {
    port: Arc<dyn DocumentPort>,
    scope: Scope,
    /// The record's id, and when it was last seen. Wall time, since a monotonic clock stops in a frozen machine.
    seen: Mutex<Option<(Uuid, SystemTime)>>,
    closed: CancellationToken,
}

impl ScopeRecord {
    fn new(scope: &Scope) -> Self {
        Self { format: FORMAT, scope: scope.clone(), id: Uuid::new_v4(), created_at: Timestamp::now(), purging: false }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let damaged = |error| {
            Code::StoreDamaged
                .error(format_args!("the store's {RECORD} is damaged: {error}"))
                .hint("restore it from a backup, or erase the scope with `muaz purge-scope`")
        };
        let Version { format } = serde_json::from_slice(bytes).map_err(damaged)?;
        if format > FORMAT {
            let cause = format!("the store has format {format}, and this muaz reads up to {FORMAT}");
            return Err(Code::StoreDamaged.error(cause).hint("upgrade muaz"));
        }
        serde_json::from_slice(bytes).map_err(damaged)
    }
}

impl Fence {
    pub fn new(port: Arc<dyn DocumentPort>, scope: Scope) -> Self {
        Self { port, scope, seen: Mutex::default(), closed: CancellationToken::new() }
    }

    pub async fn observe(&self) -> Result<()> {
        self.renew(Duration::ZERO, false).await
    }

    pub async fn refresh(&self) -> Result<()> {
        self.renew(TRUST / 2, false).await
    }

    /// Passes if a write may begin now. The first write of a scope makes its record.
    pub async fn admit(&self) -> Result<()> {
        self.renew(TRUST, true).await
    }

    pub async fn closed(&self) -> Error {
        self.closed.cancelled().await;
        self.refusal()
    }

    async fn read(&self) -> Result<Option<(Document, ScopeRecord)>> {
        let Some(document) = self.port.get(RECORD).await? else { return Ok(None) };
        let record = ScopeRecord::parse(&document.bytes)?;
        Ok(Some((document, record)))
    }

    /// A damaged record does not stand in a purge's way. One of a newer format does.
    pub async fn read_to_purge(&self) -> Result<Option<(Document, ScopeRecord)>> {
        let Some(document) = self.port.get(RECORD).await? else { return Ok(None) };
        let is_newer = serde_json::from_slice(&document.bytes).is_ok_and(|Version { format }| format > FORMAT);
        let record = match ScopeRecord::parse(&document.bytes) {
            Err(_) if !is_newer => ScopeRecord::new(&self.scope),
            parsed => parsed?,
        };
        Ok(Some((document, record)))
    }

    /// Marks the record, and returns once no process can still write.
    pub async fn shut(&self) -> Result<()> {
        loop {
            let (seen, record) = self.read_to_purge().await?.unzip();
            let marked = ScopeRecord { purging: true, ..record.unwrap_or_else(|| ScopeRecord::new(&self.scope)) };
            if self.port.swap(RECORD, seen.as_ref(), Some(text::to_json(&marked).into())).await? {
                tokio::time::sleep(TRUST + LANDING).await;
                return Ok(());
            }
        }
    }

    pub async fn remove(&self) -> Result<()> {
        while let Some((seen, ScopeRecord { purging: true, .. })) = self.read().await? {
            self.port.swap(RECORD, Some(&seen), None).await?;
        }
        Ok(())
    }

    async fn renew(&self, max_age: Duration, create: bool) -> Result<()> {
        let asked = SystemTime::now();
        let mut seen = self.seen.lock().await;
        while !self.closed.is_cancelled() {
            let fresh = |at: SystemTime| at.elapsed().is_ok_and(|age| age < max_age || (at >= asked && age < TRUST));
            if seen.is_some_and(|(_, at)| fresh(at)) {
                return Ok(());
            }
            let began = SystemTime::now();
            match self.read().await? {
                Some((_, record)) if !record.purging && seen.is_none_or(|(id, _)| id == record.id) => {
                    *seen = Some((record.id, began));
                    if !create {
                        return Ok(());
                    }
                }
                None if seen.is_none() && !create => return Ok(()),
                None if seen.is_none() => {
                    let record = ScopeRecord::new(&self.scope);
                    if self.port.swap(RECORD, None, Some(text::to_json(&record).into())).await? {
                        *seen = Some((record.id, began));
                    }
                }
                _ => self.closed.cancel(),
            }
            if began.elapsed().is_ok_and(|took| took >= TRUST) && asked.elapsed().is_ok_and(|took| took >= TRUST * 3) {
                return Err(Code::StoreUnavailable.error("the store takes more than 2 seconds to answer a read"));
            }
        }
        Err(self.refusal())
    }

    fn refusal(&self) -> Error {
        Code::ScopePurged
            .error(format_args!("the scope `{}` has been purged, or is being purged", self.scope))
            .hint("if a purge was interrupted, run `muaz purge-scope` again to finish it")
    }
}
