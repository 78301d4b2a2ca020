//! Gateways that are this hub's children: started at the first request, and stopped when idle.
//!
//! A gateway is idle only by its own report, and only if that covers every connection that it has been handed. It is
//! taken off the list under the same lock as a request finds it there. So a stop can cut no turn, and lose no request.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::users::{Uids, Users};
use crate::deployment::{Deployment, Limits, Scope};
use crate::error::{Code, Result, blocking, lock};
use crate::process::channel::{Channel, socket_pair};
use crate::process::{self, tenant};
use crate::secrets::ScopeKeys;
use crate::services::Services;
use crate::store::refuse_mount_point;
use crate::telemetry::{Counter, Gauge};

/// At the cap, how long a request waits for some gateway to fall idle.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(250);
/// A gateway that takes no connection for this long is taken to hang, and is replaced.
const PATIENCE: Duration = Duration::from_secs(30);
/// What a gateway gets beyond its time to drain, before it is killed.
const LAST_WRITES: Duration = Duration::from_millis(1900);

static LIVE: Gauge = Gauge::new("muaz.hub.gateways.live", "Gateways that are running");
static IDLE: Gauge = Gauge::new("muaz.hub.gateways.idle", "Running gateways with no request and no turn");
static STARTS: Counter = Counter::new("muaz.hub.gateway.starts", "Gateways that have been started");
static FAILURES: Counter = Counter::new("muaz.hub.gateway.failures", "Gateways that crashed or did not start");
static EVICTIONS: Counter = Counter::new("muaz.hub.gateway.evictions", "Idle gateways that made way for another");
static REFUSALS: Counter = Counter::new("muaz.hub.refusals", "Requests that found no room for a gateway");

pub struct Policy {
    pub idle: Duration,
    pub max_live: usize,
    pub memory_mb: u64,
    pub max_processes: u64,
    pub max_requests: usize,
    pub uids: Uids,
}

pub struct Tenants {
    deployment: Arc<Deployment>,
    policy: Policy,
    users: Option<Users>,
    live: Mutex<HashMap<Scope, Live>>,
    /// A gateway has fallen idle, or has gone.
    room: Notify,
    draining: CancellationToken,
    keepers: TaskTracker,
    started: AtomicU64,
}

/// Dropping it stops the gateway.
struct Live {
    id: u64,
    arrivals: UnboundedSender<OwnedFd>,
    idle_since: Option<IdleSince>,
    /// Each request holds open files of the hub, which all tenants need.
    requests: Arc<Semaphore>,
}

/// Counted for as long as it lasts.
struct IdleSince(Instant);

impl IdleSince {
    fn now() -> Self {
        IDLE.add(1);
        Self(Instant::now())
    }
}

impl Drop for IdleSince {
    fn drop(&mut self) {
        IDLE.add(-1);
    }
}

impl Tenants {
    pub fn new(services: &Services, policy: Policy) -> Result<Arc<Self>> {
        let deployment = services.deployment.clone();
        if deployment.external_sandbox {
            return Err(Code::InvalidEnvironment
                .error("MUAZ_SANDBOX=external says that this machine serves one tenant, and a hub's children share it")
                .hint("unset it, or give each tenant a pod and use --upstream"));
        }
        if services.pins.pins_workspace() {
            return Err(Code::InvalidEnvironment
                .error("`workspace_root` is pinned, so every tenant would have the same workspace")
                .hint("remove that pin, and say where tenants' own workspaces go with --workspaces"));
        }
        refuse_mount_point(deployment.base_dir())?;
        if let Err(error) = process::sandbox_status(&deployment) {
            tracing::warn!("tenants get no shell and no stdio connectors: {}", error.message);
        }
        let users = Users::new(&deployment, policy.uids.clone())?;
        [&LIVE, &IDLE].iter().for_each(|gauge| gauge.set(0));
        [&STARTS, &FAILURES, &EVICTIONS, &REFUSALS].iter().for_each(|counter| counter.add(0));
        let (live, room, draining, keepers, started) = Default::default();
        Ok(Arc::new(Self { deployment, policy, users, live, room, draining, keepers, started }))
    }

    /// A connection on which the scope's gateway is waiting for a request, and that request's place among the tenant's.
    pub async fn connect(self: &Arc<Self>, scope: &Scope) -> Result<(UnixStream, OwnedSemaphorePermit)> {
        // Nothing has been sent yet, so a gateway that turns out to be dead costs only a second try.
        for _ in 0..2 {
            let (mut near, far) = socket_pair().map_err(|error| Code::Io.error(error))?;
            let (id, place) = self.hand_over(scope, far).await?;
            if let Ok(Ok(_)) = timeout(PATIENCE, near.read_u8()).await {
                return Ok((near, place));
            }
            self.dismiss(scope, id, |_| true);
        }
        Err(Code::Unavailable.error("your gateway could not be started; the hub's log says why"))
    }

    /// Starts no more gateways, has the live ones drain, and returns once they have gone.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.keepers.close();
        self.keepers.wait().await;
    }

    async fn hand_over(self: &Arc<Self>, scope: &Scope, connection: OwnedFd) -> Result<(u64, OwnedSemaphorePermit)> {
        let deadline = Instant::now() + WAIT_FOR_ROOM;
        loop {
            let room = self.room.notified();
            {
                let mut all = lock(&self.live);
                if !all.contains_key(scope) && self.make_room(&mut all)? {
                    let ((arrivals, arrived), id) = (unbounded_channel(), self.started.fetch_add(1, Ordering::Relaxed));
                    self.keepers.spawn(self.clone().keep(scope.clone(), id, arrived));
                    let requests = Arc::new(Semaphore::new(self.policy.max_requests));
                    all.insert(scope.clone(), Live { id, arrivals, idle_since: None, requests });
                }
                if let Some(live) = all.get_mut(scope) {
                    let place = live.requests.clone().try_acquire_owned().map_err(|_| {
                        Code::Unavailable.error(format_args!(
                            "you have the most requests open that the hub allows, {}",
                            self.policy.max_requests
                        ))
                    })?;
                    live.idle_since = None;
                    let _ = live.arrivals.send(connection);
                    return Ok((live.id, place));
                }
            }
            if timeout_at(deadline, room).await.is_err() {
                REFUSALS.add(1);
                return Err(Code::Unavailable.error("the hub has as many gateways as it may, and all are busy"));
            }
        }
    }

    /// Tells whether another gateway may start, having stopped the longest idle if need be.
    fn make_room(&self, all: &mut HashMap<Scope, Live>) -> Result<bool> {
        if self.draining.is_cancelled() {
            return Err(super::shutting_down());
        }
        if all.len() >= self.policy.max_live {
            let idle = all.iter().filter_map(|(scope, live)| Some((live.idle_since.as_ref()?.0, scope)));
            let Some(longest) = idle.min().map(|(_, scope)| scope.clone()) else { return Ok(false) };
            all.remove(&longest);
            EVICTIONS.add(1);
        }
        Ok(true)
    }

    /// Takes a gateway off the list, unless another has taken its place.
    fn dismiss(&self, scope: &Scope, id: u64, when: impl Fn(&Live) -> bool) {
        let mut all = lock(&self.live);
        if all.get(scope).is_some_and(|live| live.id == id && when(live)) {
            all.remove(scope);
            self.room.notify_waiters();
        }
    }

    /// One gateway's whole life.
    async fn keep(self: Arc<Self>, scope: Scope, id: u64, mut arrivals: UnboundedReceiver<OwnedFd>) {
        let (tenants, owner) = (self.clone(), scope.clone());
        let (mut child, channel) = match blocking(move || tenants.start(&owner)).await {
            Ok(started) => started,
            Err(error) => {
                FAILURES.add(1);
                tracing::error!(%scope, "a gateway cannot be started: {error}");
                return self.dismiss(&scope, id, |_| true);
            }
        };
        let pid = child.id();
        STARTS.add(1);
        LIVE.add(1);
        tracing::info!(%scope, pid, "a gateway has started");
        let grace = self.deployment.shutdown_grace + LAST_WRITES;
        let drain = async {
            self.draining.cancelled().await;
            pid.and_then(|pid| Pid::from_raw(pid.cast_signed())).map(|pid| kill_process(pid, Signal::TERM));
            sleep(grace).await;
        };
        let grace = tokio::select! {
            () = self.relay(&scope, id, &channel, &mut arrivals) => grace,
            () = drain => Duration::ZERO,
        };
        self.dismiss(&scope, id, |_| true);
        drop((channel, arrivals));
        if timeout(grace, child.wait()).await.is_err() {
            let _ = child.start_kill();
        }
        let ended = child.wait().await;
        LIVE.add(-1);
        match ended {
            Ok(status) if !status.success() => {
                FAILURES.add(1);
                tracing::warn!(%scope, pid, "a gateway has failed, with {status}");
            }
            _ => tracing::info!(%scope, pid, "a gateway has stopped"),
        }
    }

    fn start(&self, scope: &Scope) -> Result<(Child, Channel)> {
        let account = self.users.as_ref().map(|users| users.settle(scope)).transpose()?;
        let limits = Limits {
            memory_mb: self.policy.memory_mb,
            processes: self.policy.max_processes,
            own_uid: account.is_some(),
            own_mounts: account.as_ref().is_some_and(|account| account.own_mounts),
        };
        let ScopeKeys { current, previous } = ScopeKeys::new(&self.deployment.keys, scope);
        let environment = self.deployment.for_tenant(scope, current.as_ref(), previous.first(), limits);
        tenant::start(&environment, account.as_ref()).map_err(|error| Code::Io.error(error))
    }

    /// Hands connections to a gateway, until it is dismissed or has gone.
    async fn relay(&self, scope: &Scope, id: u64, channel: &Channel, arrivals: &mut UnboundedReceiver<OwnedFd>) {
        let (mut handed, mut idle) = (0, false);
        loop {
            tokio::select! {
                arrival = arrivals.recv() => {
                    let Some(connection) = arrival else { return };
                    let Ok(Ok(())) = timeout(PATIENCE, channel.hand_over(connection)).await else { return };
                    (handed, idle) = (handed + 1, false);
                }
                report = channel.idle_report() => {
                    let Some(taken) = report else { return };
                    let mut all = lock(&self.live);
                    idle = taken == handed && arrivals.is_empty();
                    if let Some(live) = all.get_mut(scope).filter(|live| idle && live.id == id) {
                        live.idle_since = Some(IdleSince::now());
                        self.room.notify_waiters();
                    }
                }
                () = sleep(self.policy.idle), if idle => {
                    idle = false;
                    self.dismiss(scope, id, |live| live.idle_since.is_some());
                }
            }
        }
    }
}
