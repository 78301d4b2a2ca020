//! The live connections: one for each owner and connector, made at first use.
//!
//! Servers hold state, so sessions and gateway clients never share one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Failure, failed};
use super::stdio::Server;
use super::{Entry, Terms};
use crate::error::{Code, Result, lock};

const MAX_PROCESSES: usize = 32;
const MAX_HTTP_SESSIONS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Session(uuid::Uuid),
    Client(String),
}

pub struct Live {
    pub connection: Connection,
    pub server: Option<Server>,
    /// Of the plan that it was made from.
    pub digest: [u8; 32],
    pub closed: CancellationToken,
    /// What that plan last came from, if the entry refers to nothing else.
    pub basis: Mutex<(Weak<Entry>, Weak<Terms>)>,
    /// Held from the server's notice that its tools have changed until the new ones are remembered.
    pub relisting: tokio::sync::Mutex<()>,
    /// The calls running, and when the last one ended.
    activity: Mutex<(usize, Instant)>,
}

/// A connection that is in use, and so will not be closed for being idle.
pub struct Busy(pub Arc<Live>);

/// Locked while its connection is being made, so that calls that race share one.
pub type Slot = Arc<tokio::sync::Mutex<Option<Arc<Live>>>>;

#[derive(Default)]
pub struct Pool(Mutex<HashMap<(Owner, String), Slot>>);

pub fn too_slow(patience: Duration) -> Failure {
    failed(format_args!("it did not start in {} seconds", patience.as_secs())).into()
}

impl Live {
    pub fn new(connection: Connection, server: Option<Server>, digest: [u8; 32]) -> Arc<Self> {
        Arc::new(Self {
            connection,
            server,
            digest,
            closed: CancellationToken::new(),
            basis: Mutex::default(),
            relisting: Default::default(),
            activity: Mutex::new((0, Instant::now())),
        })
    }

    pub fn is_open(&self) -> bool {
        !self.closed.is_cancelled() && !self.connection.is_closed()
    }

    pub fn is_based_on(&self, entry: &Arc<Entry>, terms: &Arc<Terms>) -> bool {
        let basis = lock(&self.basis);
        (basis.0.as_ptr(), basis.1.as_ptr()) == (Arc::as_ptr(entry), Arc::as_ptr(terms))
    }

    pub fn busy(self: &Arc<Self>) -> Busy {
        self.activity().0 += 1;
        Busy(self.clone())
    }

    pub async fn close(&self) {
        self.closed.cancel();
        self.connection.close();
        match &self.server {
            Some(server) => drop(server.stop().await),
            // Time for the DELETE that ends its session.
            None => tokio::time::sleep(Duration::from_millis(if self.connection.is_legacy() { 50 } else { 0 })).await,
        }
    }

    /// Closes it once no call has run for `idle`.
    pub async fn close_when_idle(live: Weak<Self>, closed: CancellationToken, idle: Duration) {
        let mut wake = Instant::now() + idle;
        while closed.run_until_cancelled(tokio::time::sleep_until(wake)).await.is_some() {
            let Some(live) = live.upgrade() else { return };
            wake = live.idle_since().unwrap_or_else(Instant::now) + idle;
            if wake <= Instant::now() {
                return live.close().await;
            }
        }
    }

    fn idle_since(&self) -> Option<Instant> {
        let (calls, since) = *self.activity();
        (calls == 0).then_some(since)
    }

    fn activity(&self) -> MutexGuard<'_, (usize, Instant)> {
        lock(&self.activity)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.activity();
        *activity = (activity.0 - 1, Instant::now());
    }
}

impl Pool {
    pub fn slot(&self, owner: &Owner, name: &str) -> Slot {
        self.slots().entry((owner.clone(), name.into())).or_default().clone()
    }

    pub fn is_connected(&self, name: &str) -> bool {
        self.open().iter().any(|((_, own), _)| own == name)
    }

    /// Makes room for one more connection, by closing the longest idle if it must and may.
    pub async fn make_room(&self, process: bool, may_close: bool) -> Result<()> {
        // Those being made count too, but for the caller's own.
        let opening = self.slots().values().filter(|slot| slot.try_lock().is_err()).count().saturating_sub(1);
        let same: Vec<Arc<Live>> =
            self.open().into_iter().map(|(_, live)| live).filter(|live| live.server.is_some() == process).collect();
        let limit = if process { MAX_PROCESSES } else { MAX_HTTP_SESSIONS };
        if same.len() + opening < limit {
            return Ok(());
        }
        let idle = same.iter().filter_map(|live| Some((live.idle_since()?, live))).min_by_key(|(since, _)| *since);
        let (_, oldest) = idle.filter(|_| may_close).ok_or_else(|| {
            Code::ConnectorFailed
                .error(format_args!("{limit} servers are running, which is the limit"))
                .hint("with `mcp_idle_timeout_secs: 0` none is ever closed")
        })?;
        oldest.close().await;
        Ok(())
    }

    pub fn close(&self, wanted: &dyn Fn(&Owner, &str) -> bool) -> impl Future<Output = Vec<()>> + Send + use<> {
        let closing = self.open().into_iter().filter(|((owner, name), _)| wanted(owner, name));
        join_all(closing.map(|(_, live)| async move { live.close().await }))
    }

    /// The open connections. Slots that hold nothing of use are dropped on the way.
    fn open(&self) -> Vec<((Owner, String), Arc<Live>)> {
        let mut open = Vec::new();
        self.slots().retain(|key, slot| {
            let live = slot.try_lock().ok().and_then(|live| live.clone()).filter(|live| live.is_open());
            let in_use = live.is_some() || Arc::strong_count(slot) > 1;
            open.extend(live.map(|live| (key.clone(), live)));
            in_use
        });
        open
    }

    fn slots(&self) -> MutexGuard<'_, HashMap<(Owner, String), Slot>> {
        lock(&self.0)
    }
}
