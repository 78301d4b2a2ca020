//! Sessions on rows. The lease is a field of the session's row, changed by compare-and-swap.
//!
//! Two things stop a process that has lost its lease. It stops itself by the clock, a little before
//! anyone else may take over. And each append is put-if-absent on its first sequence number, which
//! the new holder's first append takes.

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::rows::Rows;
use super::{Expect, Range, Row, SESSIONS};
use crate::error::{Code, Result, lock};
use crate::store::sessions::{LeasePort, SessionPort, lease_lost, no_session, turn_running};
use crate::store::{Bookmark, Durability, Record, SessionInfo, Tail};
use crate::text;

const LEASE: SignedDuration = SignedDuration::from_secs(20);
const RENEW_AFTER: SignedDuration = SignedDuration::from_secs(5);
/// How far machines' clocks may differ.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone)]
pub struct Logs(pub Rows);

#[derive(Clone, Serialize, Deserialize)]
struct Head {
    #[serde(flatten)]
    info: SessionInfo,
    /// The log's length when the lease was last released.
    last_seq: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lease: Option<Claim>,
    /// A delete has begun, so the log may have holes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    deleting: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Claim {
    holder: Uuid,
    expires_at: Timestamp,
    cancel: bool,
}

/// A head as it was read or written, which a bookmark carries so that a lease needs no further read.
#[derive(Clone, Serialize, Deserialize)]
struct Seen {
    version: String,
    head: Head,
}

struct Held {
    logs: Logs,
    holder: Uuid,
    state: Mutex<(Seen, u64)>,
}

fn parse<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| Code::StoreDamaged.error(format_args!("`{key}` is damaged: {error}")))
}

fn event_key(id: Uuid, seq: u64) -> String {
    format!("event/{id}/{seq:012}")
}

impl Head {
    fn running(&self) -> bool {
        self.lease.as_ref().is_some_and(|claim| claim.expires_at > Timestamp::now())
    }

    fn row(&self) -> Row {
        let row = Row::new(format!("{SESSIONS}{}", self.info.id), text::to_json(self));
        Row { recency: Some(self.info.recency()), ..row }
    }

    fn ensure_whole(&self) -> Result<()> {
        if self.deleting {
            let cause = format!("session {} is being deleted", self.info.id);
            return Err(Code::NotFound.error(cause).hint("if that was interrupted, delete it again"));
        }
        Ok(())
    }
}

impl Seen {
    fn bookmark(&self, seq: u64) -> Bookmark {
        let place = text::to_value(self).to_string();
        Bookmark { info: self.head.info.clone(), seq, running: self.head.running(), place }
    }
}

impl Logs {
    async fn head(&self, id: Uuid) -> Result<Seen> {
        let row = self.0.get(&format!("{SESSIONS}{id}")).await?.ok_or_else(|| no_session(id))?;
        Ok(Seen { head: parse(&row.key, &row.data)?, version: row.version })
    }

    /// Changes the head, starting from `known` if that is still current. Gives it before and after.
    async fn change(
        &self,
        id: Uuid,
        mut known: Option<Seen>,
        edit: impl Fn(&mut Head) -> Result<()>,
    ) -> Result<(Head, Seen)> {
        loop {
            let (fresh, seen) = match known.take() {
                Some(seen) => (false, seen),
                None => (true, self.head(id).await?),
            };
            let mut head = seen.head.clone();
            match edit(&mut head) {
                Err(error) if fresh => return Err(error),
                Err(_) => continue,
                Ok(()) => {}
            }
            let row = head.row();
            if self.0.put(&row, Expect::Version(&seen.version)).await? {
                return Ok((seen.head, Seen { version: row.version, head }));
            }
        }
    }

    async fn records(&self, id: Uuid, after: u64) -> Result<Vec<Record>> {
        let range = Range { above: event_key(id, after), ..Range::prefix(&format!("event/{id}/")) };
        let (mut rows, mut records) = (Vec::new(), Vec::<Record>::new());
        self.0.scan(range, |row| rows.push(row)).await?;
        for row in rows {
            // A range is no snapshot: it may pass an append and still meet the next one.
            if row.key != event_key(id, records.last().map_or(after, |last| last.seq) + 1) {
                break;
            }
            let value = self.0.value(&row).await?.ok_or_else(|| no_session(id))?;
            records.extend(parse::<Vec<Record>>(&row.key, &value)?);
        }
        Ok(records)
    }

    async fn append(&self, id: Uuid, records: &[Record], first_seq: u64, expect: Expect<'_>) -> Result<bool> {
        self.0.put(&Row::new(event_key(id, first_seq), text::to_json(&records)), expect).await
    }
}

fn tail(seen: &Seen, after: u64, records: Vec<Record>) -> Tail {
    let bookmark = seen.bookmark(records.last().map_or(after, |last| last.seq));
    Tail { records, from_start: after == 0, bookmark }
}

#[async_trait]
impl SessionPort for Logs {
    async fn create(&self, info: SessionInfo, records: Vec<Record>) -> Result<bool> {
        let head = Head { info, last_seq: records.last().map_or(0, |last| last.seq), lease: None, deleting: false };
        let row = head.row();
        if !records.is_empty() && self.0.get(&row.key).await?.is_some() {
            return Ok(false);
        }
        // The head goes last, so that the session appears whole.
        let mut first_seq = 1;
        for batch in records.chunks(100) {
            self.append(head.info.id, batch, first_seq, Expect::Anything).await?;
            first_seq = batch[batch.len() - 1].seq + 1;
        }
        self.0.put(&row, Expect::Absent).await
    }

    async fn read(&self, id: Uuid, from: Option<Bookmark>) -> Result<Tail> {
        let after = from.map_or(0, |from| from.seq);
        let (seen, records) = tokio::try_join!(self.head(id), self.records(id, after))?;
        seen.head.ensure_whole()?;
        let mut tail = tail(&seen, after, records);
        if !tail.bookmark.running && tail.bookmark.seq != seen.head.last_seq {
            // A turn began or ended between the two reads, or its process died. Reading in order tells which.
            let seen = self.head(id).await?;
            tail.records.extend(self.records(id, tail.bookmark.seq).await?);
            tail = self::tail(&seen, after, tail.records);
            tail.bookmark.running |= self.head(id).await?.version != seen.version;
        }
        Ok(tail)
    }

    async fn recent(&self, before: Option<String>, count: usize) -> Result<Vec<SessionInfo>> {
        let rows = self.0.0.recent(before.as_deref().unwrap_or("~"), count).await?;
        rows.iter().map(|row| Ok(parse::<Head>(&row.key, &row.data)?.info)).collect()
    }

    async fn ids(&self) -> Result<Vec<Uuid>> {
        let mut ids = Vec::new();
        let range = Range::prefix(SESSIONS).keys_only();
        self.0.scan(range, |row| ids.extend(Uuid::try_parse(&row.key[SESSIONS.len()..]))).await?;
        Ok(ids)
    }

    async fn rename(&self, id: Uuid, title: String) -> Result<SessionInfo> {
        let edit = |head: &mut Head| {
            (head.info.title, head.info.updated_at) = (Some(title.clone()), Timestamp::now());
            head.ensure_whole()
        };
        Ok(self.change(id, None, edit).await?.1.head.info)
    }

    async fn delete(&self, id: Uuid) -> Result<()> {
        let edit = |head: &mut Head| {
            head.deleting = true;
            if head.running() { Err(turn_running(id)) } else { Ok(()) }
        };
        self.change(id, None, edit).await?;
        self.0.delete_prefix(&format!("event/{id}/"), None).await?;
        self.0.delete_prefix(&format!("chunk/event/{id}/"), None).await?;
        self.0.0.delete_all(vec![format!("{SESSIONS}{id}")]).await
    }

    async fn lease(&self, from: Bookmark, first_title: Option<String>) -> Result<(Box<dyn LeasePort>, Tail)> {
        let (id, holder) = (from.info.id, Uuid::new_v4());
        let edit = |head: &mut Head| {
            if head.running() && head.lease.as_ref().is_some_and(|claim| claim.holder != holder) {
                return Err(turn_running(id));
            }
            let now = Timestamp::now();
            head.lease = Some(Claim { holder, expires_at: now + LEASE, cancel: false });
            head.info.updated_at = now;
            head.info.title = head.info.title.take().or_else(|| first_title.clone());
            head.ensure_whole()
        };
        let (before, seen) = self.change(id, serde_json::from_str(&from.place).ok(), edit).await?;
        let caught_up = before.lease.is_none() && before.last_seq == from.seq;
        let tail = tail(&seen, from.seq, if caught_up { Vec::new() } else { self.records(id, from.seq).await? });
        Ok((Box::new(Held { logs: self.clone(), holder, state: Mutex::new((seen, tail.bookmark.seq)) }), tail))
    }

    async fn request_cancel(&self, id: Uuid) -> Result<bool> {
        let seen = self.head(id).await?;
        if !seen.head.running() {
            return Ok(false);
        }
        let edit = |head: &mut Head| {
            head.lease.iter_mut().for_each(|claim| claim.cancel = true);
            Ok(())
        };
        self.change(id, Some(seen), edit).await.map(|_| true)
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_millis(500)
    }
}

impl Held {
    fn state(&self) -> std::sync::MutexGuard<'_, (Seen, u64)> {
        lock(&self.state)
    }

    fn claim<'a>(&self, head: &'a mut Head) -> Result<&'a mut Claim> {
        let id = head.info.id;
        let ours =
            |claim: &&mut Claim| claim.holder == self.holder && claim.expires_at - CLOCK_MARGIN > Timestamp::now();
        head.lease.as_mut().filter(ours).ok_or_else(|| lease_lost(id))
    }
}

#[async_trait]
impl LeasePort for Held {
    fn ensure_held(&self) -> Result<()> {
        self.claim(&mut self.state().0.head).map(drop)
    }

    async fn append(&self, records: Vec<Record>, _: Durability) -> Result<()> {
        let (id, seq) = {
            let state = self.state();
            (state.0.head.info.id, state.1)
        };
        let Some(last) = records.last() else { return Ok(()) };
        if !self.logs.append(id, &records, seq + 1, Expect::Absent).await? {
            return Err(lease_lost(id));
        }
        self.state().1 = last.seq;
        Ok(())
    }

    async fn poll(&self) -> Result<bool> {
        let id = self.state().0.head.info.id;
        let gone = |error: crate::error::Error| if error.code == Code::NotFound { lease_lost(id) } else { error };
        let mut seen = self.logs.head(id).await.map_err(gone)?;
        let claim = self.claim(&mut seen.head)?.clone();
        if claim.expires_at - LEASE + RENEW_AFTER < Timestamp::now() {
            let renew = |head: &mut Head| self.claim(head).map(|claim| claim.expires_at = Timestamp::now() + LEASE);
            seen = self.logs.change(id, Some(seen), renew).await.map_err(gone)?.1;
        }
        self.state().0 = seen;
        Ok(claim.cancel)
    }

    async fn release(&self) -> Result<Option<Bookmark>> {
        let (seen, seq) = self.state().clone();
        let edit = |head: &mut Head| {
            self.claim(head)?;
            (head.lease, head.last_seq, head.info.updated_at) = (None, seq, Timestamp::now());
            Ok(())
        };
        Ok(Some(self.logs.change(seen.head.info.id, Some(seen), edit).await?.1.bookmark(seq)))
    }
}
