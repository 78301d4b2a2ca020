//! Locks this process in, then replaces it with the command.
//!
//! Landlock limits files, TCP ports and signals. A seccomp filter closes the ways round it that
//! Landlock does not see, and stands in for what an older kernel's Landlock lacks.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{Confinement, Files, Network};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Marks a call as one of the x32 ABI, which reaches the same calls by other numbers.
pub(super) const X32: i64 = 0x4000_0000;
const FILES_ABI: ABI = ABI::V9;
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/opt",
    "/nix/store",
    "/etc",
    "/sys/devices/system",
    "/sys/fs/cgroup",
    "/run/systemd/resolve",
];
/// All that a hub's tenant reads of the machine's `/proc`, where anyone could see another tenant's command lines.
const OF_PROC: &[&str] = &[
    "/proc/self",
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/sys",
    "/proc/uptime",
    "/proc/version",
];
/// Credentials that the system keeps among its readable files, which root owns and so could read.
const SYSTEM_SECRETS: &[&str] =
    &["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/secrets", "/etc/muaz"];
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Returns only on failure.
pub fn exec(plan: &Confinement, mut command: Command) -> io::Error {
    match lock_in(plan) {
        Ok(()) => command.exec(),
        Err(error) => io::Error::other(format!("the sandbox could not be set up: {error}")),
    }
}

pub fn landlock_support() -> Option<&'static str> {
    strict().handle_access(AccessFs::from_all(ABI::V1)).ok()?;
    Some(match (limits_ports(), scopes_signals()) {
        (true, true) => "files, TCP ports and signals are confined",
        (true, false) => "files and TCP ports are confined; on this kernel children can send no signals",
        _ => "files are confined; on this kernel children get no network and can send no signals",
    })
}

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

fn limits_ports() -> bool {
    strict().handle_access(AccessNet::ConnectTcp).is_ok()
}

fn scopes_signals() -> bool {
    strict().scope(Scope::Signal).is_ok()
}

fn lock_in(plan: &Confinement) -> Outcome {
    rustix::thread::set_no_new_privs(true)?;
    if let Some(limits) = plan.tenant {
        // Every tenant's gateway comes before any tenant's commands.
        let _ = rustix::process::nice(10);
        if limits.own_uid {
            super::tenant::lower(rustix::process::Resource::Nproc, limits.processes)?;
        }
    }
    if let Some(files) = &plan.files {
        if restrict(files, plan)? == RulesetStatus::NotEnforced && !plan.external {
            return Err("Landlock is not enforced".into());
        }
        // With capabilities, root could read the gateway's memory. No-new-privs keeps exec from restoring them.
        keep_capabilities(CapabilitySet::empty())?;
    }
    let refused = refused_calls(plan)?;
    if !refused.is_empty() {
        let denial = SeccompAction::Errno(libc::EACCES.cast_unsigned());
        let filter = SeccompFilter::new(refused, SeccompAction::Allow, denial, std::env::consts::ARCH.try_into()?)?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    }
    Ok(())
}

/// Drops this thread's others.
pub(super) fn keep_capabilities(wanted: CapabilitySet) -> io::Result<()> {
    let kept = rustix::thread::capabilities(None)?.permitted & wanted;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

fn restrict(files: &Files, plan: &Confinement) -> Outcome<RulesetStatus> {
    let network = &plan.network;
    let hidden: Vec<PathBuf> = files.hidden.iter().cloned().chain(SYSTEM_SECRETS.iter().map(PathBuf::from)).collect();
    let granted = |roots: &mut dyn Iterator<Item = &Path>| -> Vec<PathBuf> {
        roots.filter_map(|root| root.canonicalize().ok()).flat_map(|root| without(root, &hidden)).collect()
    };
    let processes = if plan.tenant.is_some_and(|limits| !limits.own_mounts) { OF_PROC } else { &["/proc"] };
    let read =
        granted(&mut SYSTEM.iter().chain(processes).map(Path::new).chain(files.read.iter().map(PathBuf::as_path)));
    let write = granted(&mut DEVICES.iter().map(Path::new).chain(files.write.iter().map(PathBuf::as_path)));

    let tcp = AccessNet::ConnectTcp | AccessNet::BindTcp;
    let mut ruleset =
        Ruleset::default().handle_access(AccessFs::from_all(FILES_ABI))?.scope(Scope::from_all(ABI::V6))?;
    if matches!(network, Network::TcpPorts(_)) {
        ruleset = ruleset.handle_access(tcp)?;
    }
    let mut rules = ruleset
        .create()?
        .add_rules(path_beneath_rules(read, AccessFs::from_read(FILES_ABI)))?
        .add_rules(path_beneath_rules(write, AccessFs::from_all(FILES_ABI)))?;
    if let Network::TcpPorts(ports) = network {
        for &port in ports {
            rules = rules.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
        }
    }
    Ok(rules.restrict_self()?.ruleset)
}

/// Paths that together cover `root` less the hidden ones. Landlock can only grant, never except.
fn without(root: PathBuf, hidden: &[PathBuf]) -> Vec<PathBuf> {
    if hidden.contains(&root) {
        return Vec::new();
    }
    if !hidden.iter().any(|path| path.starts_with(&root) && path.exists()) {
        return vec![root];
    }
    // A rule on a link would grant its target.
    let entries = root.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| !path.is_symlink()).flat_map(|path| without(path, hidden)).collect()
}

/// For each system call, the cases in which it is refused; no case means always.
fn refused_calls(plan: &Confinement) -> Outcome<BTreeMap<i64, Vec<SeccompRule>>> {
    let isolated = plan.files.is_some() && !plan.external;
    let mut refused = BTreeMap::new();
    match plan.network {
        Network::Any => return Ok(refused),
        Network::TcpPorts(_) if limits_ports() => {
            let sockets = vec![
                none_of(0, &[libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK])?,
                // SCTP and multipath TCP pass Landlock's port rules.
                none_of(2, &[0, libc::IPPROTO_TCP, libc::IPPROTO_UDP])?,
                masked(1, 0xf, libc::SOCK_SEQPACKET)?,
            ];
            refused.insert(libc::SYS_socket, sockets);
            // So does TCP Fast Open, which connects without `connect`.
            for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
                refused.insert(call, vec![masked(flags, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN)?]);
            }
        }
        _ => {
            refused.insert(libc::SYS_socket, if isolated { vec![] } else { vec![none_of(0, &[libc::AF_UNIX])?] });
        }
    }
    // A ring can open sockets without the calls above.
    let mut always = vec![libc::SYS_io_uring_setup];
    if isolated {
        always.extend([libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key]);
        // Landlock sees a port that is bound, and not one that `listen` picks.
        always.push(libc::SYS_listen);
        if strict().handle_access(AccessFs::Truncate).is_err() {
            always.push(libc::SYS_truncate);
        }
        refused.insert(libc::SYS_prlimit64, vec![none_of(0, &[0])?]);
        if !scopes_signals() {
            always.extend([libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_pidfd_send_signal]);
            always.extend([libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo]);
        }
    }
    if let Some(limits) = plan.tenant {
        if !limits.own_uid {
            // A watch passes Landlock, and would show the names of another tenant's files.
            always.extend([libc::SYS_inotify_add_watch, libc::SYS_fanotify_mark]);
        }
        // Tenants may share a UID, which is all that the kernel asks for before these act on another process.
        always.extend([libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_msgget, libc::SYS_semget]);
        for call in [
            libc::SYS_sched_setaffinity,
            libc::SYS_sched_setscheduler,
            libc::SYS_sched_setparam,
            libc::SYS_sched_setattr,
        ] {
            refused.insert(call, vec![none_of(0, &[0])?]);
        }
        for (call, one_process) in [(libc::SYS_setpriority, 0), (libc::SYS_ioprio_set, 1)] {
            refused.insert(call, vec![none_of(0, &[one_process])?, none_of(1, &[0])?]);
        }
    }
    refused.extend(always.into_iter().map(|call| (call, vec![])));
    if cfg!(target_arch = "x86_64") {
        // 518 and 538 are x32's sendmsg and sendmmsg.
        let aliases: Vec<i64> = refused.keys().chain(&[518, 538]).map(|call| call | X32).collect();
        refused.extend(aliases.into_iter().map(|call| (call, vec![])));
    }
    Ok(refused)
}

fn none_of(argument: u8, values: &[i32]) -> Outcome<SeccompRule> {
    let differs = values.iter().map(|&value| condition(argument, SeccompCmpOp::Ne, value));
    Ok(SeccompRule::new(differs.collect::<Outcome<_>>()?)?)
}

fn masked(argument: u8, mask: i32, value: i32) -> Outcome<SeccompRule> {
    Ok(SeccompRule::new(vec![condition(argument, SeccompCmpOp::MaskedEq(mask.try_into()?), value)?])?)
}

fn condition(argument: u8, operator: SeccompCmpOp, value: i32) -> Outcome<SeccompCondition> {
    Ok(SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value.try_into()?)?)
}
