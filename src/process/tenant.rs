//! A hub's tenant: starting its gateway, and holding that and all its descendants to their limits.
//!
//! The kernel holds each process to the limit on memory, and a tenant with its own UID to the limit on processes. The
//! sums are the gateway's to watch, which it does only while it has children.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::channel::Channel;
use super::supervisor::children_of;
use crate::deployment::{Environment, Limits};

const SOONEST: Duration = Duration::from_millis(50);
const LATEST: Duration = Duration::from_secs(1);
/// A process can hide from a tenant's own `/proc`. So the gateway, which prints nothing, holds the machine's in place
/// of its standard output.
const ALL_PROCESSES: &str = "/proc/self/fd/1";

pub(super) static CHILD_STARTED: Notify = Notify::const_new();

/// The user that a tenant runs as, where each has its own.
pub struct Account {
    pub uid: u32,
    pub home: PathBuf,
    pub own_mounts: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Usage {
    memory_kb: u64,
    threads: u64,
}

/// It has no supervisor: it drains and ends by itself when the channel closes, however the hub ended.
pub fn start(environment: &Environment, account: Option<&Account>) -> io::Result<(tokio::process::Child, Channel)> {
    let (channel, input) = Channel::new()?;
    let mut command = tokio::process::Command::new(super::own_program()?);
    // In its own group, so that Ctrl-C reaches the hub alone.
    command.arg0("muaz").arg("gateway").env_clear().envs(environment.iter()).process_group(0).stdin(input);
    if let Some(account) = account {
        command.uid(account.uid).gid(account.uid);
    }
    let runtime = Handle::current();
    let gateway = match account.filter(|account| account.own_mounts) {
        Some(account) => account.among_mounts(|all_processes| {
            let _entered = runtime.enter();
            command.stdout(all_processes).spawn()
        }),
        None => command.stdout(Stdio::null()).spawn(),
    };
    Ok((gateway?, channel))
}

impl Account {
    /// Fails, with the cause, where this hub cannot give tenants mounts of their own.
    pub fn try_mounts(uid: u32) -> io::Result<()> {
        Self { uid, home: "/".into(), own_mounts: true }.among_mounts(|_| Ok(()))
    }

    #[cfg(target_os = "linux")]
    fn among_mounts<T: Send>(&self, work: impl FnOnce(File) -> io::Result<T> + Send) -> io::Result<T> {
        super::mounts::within(self.uid, &self.home, work)
    }

    #[cfg(not(target_os = "linux"))]
    fn among_mounts<T>(&self, _: impl FnOnce(File) -> io::Result<T>) -> io::Result<T> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// For the gateway to call at its start, before it is shielded. Its children inherit both settings.
pub fn submit_to(limits: Limits) -> io::Result<()> {
    // Should the machine run out of memory all the same, the kernel ends a tenant's process rather than the hub.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"muaz")?;
    lower(Resource::Data, limits.memory_mb.saturating_mul(1 << 20))
}

pub(super) fn lower(resource: Resource, limit: u64) -> io::Result<()> {
    let limit = Some(getrlimit(resource).maximum.map_or(limit, |most| most.min(limit)));
    Ok(setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}

/// Ends the greediest child, with its descendants, whenever the tenant is over a limit.
pub async fn enforce(limits: Limits) -> Infallible {
    let processes = if limits.own_mounts { ALL_PROCESSES } else { "/proc" };
    let (mut pause, mut before) = (None, Usage::default());
    loop {
        match pause {
            Some(pause) => _ = tokio::time::timeout(pause, CHILD_STARTED.notified()).await,
            None => CHILD_STARTED.notified().await,
        }
        tokio::time::sleep(SOONEST).await;
        let trees: Vec<(Pid, Usage)> =
            children_of(processes, getpid()).into_iter().map(|pid| (pid, Usage::of_tree(processes, pid))).collect();
        let total = trees.iter().fold(Usage::of(processes, getpid()), |sum, (_, usage)| sum.plus(*usage));
        let greediest = if total.memory_kb >> 10 >= limits.memory_mb {
            trees.iter().max_by_key(|(_, usage)| usage.memory_kb)
        } else {
            trees.iter().max_by_key(|(_, usage)| usage.threads).filter(|_| total.threads > limits.processes)
        };
        if let Some((supervisor, _)) = greediest {
            let Usage { memory_kb, threads } = total;
            tracing::warn!(
                "ending a command or connector: the tenant has {} MB and {threads} processes",
                memory_kb >> 10
            );
            let _ = kill_process(*supervisor, Signal::USR2);
        }
        // An idle connector is looked at less and less often.
        let longer = pause.filter(|_| total == before).map_or(SOONEST, |pause: Duration| LATEST.min(pause * 2));
        (pause, before) = ((!trees.is_empty()).then_some(longer), total);
    }
}

impl Usage {
    fn of(processes: &str, pid: Pid) -> Self {
        let status = std::fs::read(format!("{processes}/{pid}/status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str| {
            let value =
                status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
            value.unwrap_or(0_u64)
        };
        Self { memory_kb: field("RssAnon:") + field("RssShmem:") + field("VmSwap:"), threads: field("Threads:") }
    }

    fn of_tree(processes: &str, root: Pid) -> Self {
        let (mut sum, mut pending) = (Self::default(), vec![root]);
        while let Some(pid) = pending.pop() {
            sum = sum.plus(Self::of(processes, pid));
            pending.extend(children_of(processes, pid));
        }
        sum
    }

    fn plus(self, other: Self) -> Self {
        Self { memory_kb: self.memory_kb + other.memory_kb, threads: self.threads + other.threads }
    }
}
