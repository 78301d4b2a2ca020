//! Where a scope's state rests: documents, sessions and the journals.
//!
//! A [`Store`] is bound to its scope when it is opened, and no method takes another. Checks that
//! hold on every backend (paths, sizes, the purge fence) are made in the types here; a backend
//! implements only the ports beneath them.

mod cached;
mod documents;
mod fence;
mod fs;
mod journal;
mod sessions;
mod site;
mod table;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde::Serialize;
use utoipa::ToSchema;

pub use self::cached::Cached;
use self::documents::DocumentPort;
pub use self::documents::{Document, Documents, Tree};
use self::fence::Fence;
pub use self::fs::{files as local_files, refuse_mount_point};
use self::journal::JournalPort;
pub use self::journal::{Entry, Journal, Stream};
use self::sessions::SessionPort;
pub use self::sessions::{Bookmark, Durability, Lease, Record, SessionInfo, Sessions, Tail, blocking_if, is_bulky};
pub use self::site::{Census, ScopeSummary, Site};
use crate::error::{Error, Result, lock};

const JUST_NOW: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Store {
    pub documents: Documents,
    pub sessions: Sessions,
    pub journal: Journal,
    /// For the vault alone: secrets' records, which the documents port cannot name.
    pub(crate) secret_records: Documents,
    /// For the vault alone: the names whose values are in the OS keychain.
    pub(crate) keychain_names: Documents,
    fence: Arc<Fence>,
    sweeper: Arc<dyn Sweeper>,
    checked_at: Arc<Mutex<Option<Instant>>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
}

/// One scope's ports on one backend.
struct Backend {
    documents: Arc<dyn DocumentPort>,
    secret_records: Arc<dyn DocumentPort>,
    keychain_names: Arc<dyn DocumentPort>,
    sessions: Arc<dyn SessionPort>,
    journal: Arc<dyn JournalPort>,
    sweeper: Arc<dyn Sweeper>,
}

#[async_trait]
trait Sweeper: Send + Sync {
    /// Counts what is stored without parsing it, so that damaged records count too.
    async fn census(&self) -> Result<Census>;
    /// Removes everything but the scope's own record.
    async fn sweep(&self) -> Result<()>;
    /// For a backend whose writers do not clear up after each other.
    async fn tidy(&self) -> Result<()> {
        Ok(())
    }
}

impl Store {
    /// Checks that the store answers, that its format is known, and that the scope is not being purged.
    pub async fn check(&self) -> Result<()> {
        if self.take_first_check() { Ok(()) } else { self.fence.observe().await }
    }

    /// Whether [`Site::check`] has only just passed. That answers one probe, so a gateway is ready a round trip sooner.
    fn take_first_check(&self) -> bool {
        lock(&self.checked_at).take().is_some_and(|at| at.elapsed() < JUST_NOW)
    }

    /// Renews the permission to write if it is due, so that a write soon after need not wait for that.
    pub async fn prepare(&self) -> Result<()> {
        self.take_first_check();
        self.fence.refresh().await
    }

    /// Removes what killed writers have left behind.
    pub async fn tidy(&self) -> Result<()> {
        self.sweeper.tidy().await
    }

    /// Call before writing one of the scope's files outside the store.
    pub async fn admit_write(&self) -> Result<()> {
        self.fence.admit().await
    }

    /// Resolves, with the reason, once this process has seen that the scope was purged.
    pub async fn purged(&self) -> Error {
        self.fence.closed().await
    }
}

impl<T> Page<T> {
    /// A page from up to `limit + 1` items: the extra one only shows that there are more.
    pub fn of(mut items: Vec<T>, limit: usize, cursor: impl Fn(&T) -> String) -> Self {
        let more = items.len() > limit;
        items.truncate(limit);
        Self { next: items.last().filter(|_| more).map(cursor), items }
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}

pub fn bad_cursor() -> Error {
    Error::invalid("`cursor` is not one that a previous page gave")
}
