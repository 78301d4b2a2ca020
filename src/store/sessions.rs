//! Sessions: an append-only log of records each, with one writer at a time.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use uuid::Uuid;

use super::fence::Fence;
use super::{Page, bad_cursor};
use crate::error::{Code, Error, Result, blocking};
use crate::telemetry::store_call;

pub(super) const BULKY_BYTES: u64 = 32 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SessionInfo {
    pub id: Uuid,
    pub agent: String,
    #[schema(value_type = String)]
    pub working_dir: PathBuf,
    pub title: Option<String>,
    /// The session that delegated to this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Uuid>,
    /// The pipeline's run of which it is a step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Uuid>,
    /// An untrusted plugin's pipeline wrote its task, so its agent gets no more than the global settings give.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

/// One event of a log. The store does not look inside it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub seq: u64,
    pub at: Timestamp,
    pub event: Box<RawValue>,
}

/// How far a log has been read, so that the next read costs only what is new.
#[derive(Clone, Debug)]
pub struct Bookmark {
    pub info: SessionInfo,
    /// The last record's number; 0 before the first.
    pub seq: u64,
    /// A live process held the lease when this was read.
    pub running: bool,
    /// The backend's own note of the place.
    pub(super) place: String,
}

pub struct Tail {
    pub records: Vec<Record>,
    /// The records are the whole log, not a continuation of the bookmark given.
    pub from_start: bool,
    pub bookmark: Bookmark,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Survives the death of the process.
    Written,
    /// Survives a power cut.
    Synced,
}

#[async_trait]
pub(super) trait SessionPort: Send + Sync {
    /// Tells whether the id was free.
    async fn create(&self, info: SessionInfo, records: Vec<Record>) -> Result<bool>;
    async fn read(&self, id: Uuid, from: Option<Bookmark>) -> Result<Tail>;
    /// Up to `count` sessions, by descending [`SessionInfo::recency`], from below `before`.
    async fn recent(&self, before: Option<String>, count: usize) -> Result<Vec<SessionInfo>>;
    /// Every session, from the records themselves rather than an index.
    async fn ids(&self) -> Result<Vec<Uuid>>;
    async fn rename(&self, id: Uuid, title: String) -> Result<SessionInfo>;
    async fn delete(&self, id: Uuid) -> Result<()>;
    async fn lease(&self, from: Bookmark, first_title: Option<String>) -> Result<(Box<dyn LeasePort>, Tail)>;
    /// Tells whether a turn was running.
    async fn request_cancel(&self, id: Uuid) -> Result<bool>;
    /// How often it is reasonable to ask this backend what another process has done.
    fn poll_interval(&self) -> Duration;
}

#[async_trait]
pub(super) trait LeasePort: Send + Sync {
    fn ensure_held(&self) -> Result<()>;
    async fn append(&self, records: Vec<Record>, durability: Durability) -> Result<()>;
    /// Renews the lease if that is due, and tells whether a cancel has been asked for.
    async fn poll(&self) -> Result<bool>;
    /// Gives a bookmark at the end of the log, where one is known.
    async fn release(&self) -> Result<Option<Bookmark>>;
}

#[derive(Clone)]
pub struct Sessions {
    pub(super) port: Arc<dyn SessionPort>,
    pub(super) fence: Arc<Fence>,
}

/// The right to append to one session.
pub struct Lease {
    port: Box<dyn LeasePort>,
    fence: Arc<Fence>,
    poll_interval: Duration,
}

impl SessionInfo {
    /// Sorts by last activity, as text.
    pub(super) fn recency(&self) -> String {
        format!("{:020}-{}", self.updated_at.as_microsecond(), self.id)
    }
}

impl Sessions {
    /// Tells whether the id was free; nothing is overwritten.
    pub async fn create(&self, info: SessionInfo, records: Vec<Record>) -> Result<bool> {
        self.fence.admit().await?;
        store_call("sessions.create", self.port.create(info, records)).await
    }

    pub async fn read(&self, id: Uuid, from: Option<Bookmark>) -> Result<Tail> {
        store_call("sessions.read", self.port.read(id, from)).await
    }

    /// Newest activity first.
    pub async fn list(&self, cursor: Option<String>, limit: usize) -> Result<Page<SessionInfo>> {
        let sound = |cursor: &String| cursor.split_once('-').is_some_and(|(_, id)| Uuid::try_parse(id).is_ok());
        if !cursor.iter().all(sound) {
            return Err(bad_cursor());
        }
        Ok(Page::of(
            store_call("sessions.recent", self.port.recent(cursor, limit + 1)).await?,
            limit,
            SessionInfo::recency,
        ))
    }

    /// The sessions with no activity since `cutoff`, some at a time.
    pub async fn idle_since(&self, cutoff: Timestamp) -> Result<Vec<SessionInfo>> {
        store_call("sessions.recent", self.port.recent(Some(format!("{:020}", cutoff.as_microsecond())), 500)).await
    }

    pub async fn ids(&self) -> Result<Vec<Uuid>> {
        store_call("sessions.ids", self.port.ids()).await
    }

    pub async fn rename(&self, id: Uuid, title: String) -> Result<SessionInfo> {
        self.fence.admit().await?;
        store_call("sessions.rename", self.port.rename(id, title)).await
    }

    pub async fn delete(&self, id: Uuid) -> Result<()> {
        self.fence.admit().await?;
        store_call("sessions.delete", self.port.delete(id)).await
    }

    /// Takes the lease, and gives whatever was appended after the bookmark. `first_title` is kept if
    /// the session has no title yet.
    pub async fn lease(&self, from: Bookmark, first_title: Option<String>) -> Result<(Lease, Tail)> {
        self.fence.admit().await?;
        let (port, tail) = store_call("sessions.lease", self.port.lease(from, first_title)).await?;
        Ok((Lease { port, fence: self.fence.clone(), poll_interval: self.poll_interval() }, tail))
    }

    /// Asks whichever process runs the session's turn to cancel it; tells whether one does.
    pub async fn request_cancel(&self, id: Uuid) -> Result<bool> {
        self.fence.admit().await?;
        store_call("sessions.request_cancel", self.port.request_cancel(id)).await
    }

    pub fn poll_interval(&self) -> Duration {
        self.port.poll_interval()
    }
}

impl Lease {
    pub fn ensure_held(&self) -> Result<()> {
        self.port.ensure_held()
    }

    pub async fn append(&self, records: Vec<Record>, durability: Durability) -> Result<()> {
        self.fence.admit().await?;
        self.ensure_held()?;
        store_call("sessions.append", self.port.append(records, durability)).await
    }

    /// Keeps the lease alive, calling `on_cancel` when another process asks. Returns only when it is lost.
    pub async fn keep(&self, on_cancel: impl Fn()) -> Error {
        loop {
            tokio::time::sleep(self.poll_interval).await;
            let polled = async {
                self.ensure_held()?;
                self.fence.refresh().await?;
                self.port.poll().await
            };
            match polled.await {
                Ok(true) => on_cancel(),
                Err(error) if matches!(error.code, Code::LeaseLost | Code::ScopePurged) => return error,
                // The store may be back before the lease runs out.
                Ok(false) | Err(_) => {}
            }
        }
    }

    pub async fn release(&self) -> Result<Option<Bookmark>> {
        self.fence.admit().await?;
        store_call("sessions.release", self.port.release()).await
    }
}

/// Whether reading or writing these would keep other tasks waiting.
pub fn is_bulky(records: &[Record]) -> bool {
    records.iter().map(|record| record.event.get().len() as u64).sum::<u64>() > BULKY_BYTES
}

/// Does quick work in place, since a change of thread would cost more.
pub async fn blocking_if<T: Send + 'static>(
    slow: bool,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if slow { blocking(work).await } else { work() }
}

pub(super) fn no_session(id: Uuid) -> Error {
    Error::not_found(format_args!("there is no session {id}"))
}

pub(super) fn turn_running(id: Uuid) -> Error {
    Code::TurnRunning.error(format_args!("a turn is running in session {id}")).hint("wait for it, or cancel it")
}

pub(super) fn lease_lost(id: Uuid) -> Error {
    Code::LeaseLost.error(format_args!("this process no longer holds session {id}"))
}
