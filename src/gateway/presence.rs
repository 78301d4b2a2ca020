//! How commands on this machine find the running gateway: a file that it keeps locked.
//!
//! The kernel names the lock's holder and drops the lock with it, so no stale pid is ever trusted.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, fcntl_getlk};
use serde::{Deserialize, Serialize};

use crate::deployment::{Deployment, SERVICE_RECORD, StoreLocation};
use crate::store::local_files;
use crate::text;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub pid: i32,
    /// Where this machine reaches it.
    pub address: SocketAddr,
}

impl Presence {
    pub fn dir(deployment: &Deployment) -> PathBuf {
        deployment.state_dir().unwrap_or_else(|| deployment.home.clone())
    }

    /// It lasts while the file is open. `None` if another gateway was first, or there is nowhere to write.
    pub(super) fn announce(deployment: &Deployment, address: SocketAddr) -> Option<File> {
        let dir = Self::dir(deployment);
        if matches!(deployment.store, StoreLocation::Files(_)) {
            local_files::create_dir(&dir).ok()?;
        }
        let mut file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(dir.join(SERVICE_RECORD)).ok()?;
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).ok()?;
        let presence = Self { pid: rustix::process::getpid().as_raw_pid(), address: reachable(address) };
        // Spaces cover what is left of the last record, since to empty a file takes a tenth of a millisecond.
        let mut record = text::to_json(&presence);
        record.resize(record.len().max(file.metadata().ok()?.len() as usize), b' ');
        file.write_all(&record).ok().map(|()| file)
    }

    pub fn find(deployment: &Deployment) -> Option<Self> {
        let file = File::open(Self::dir(deployment).join(SERVICE_RECORD)).ok()?;
        let holder = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()??.pid?;
        serde_json::from_reader(std::io::BufReader::new(file))
            .ok()
            .filter(|presence: &Self| presence.pid == holder.as_raw_pid())
    }
}

/// Loopback, for an address that stands for every interface.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
