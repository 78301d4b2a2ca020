//! Keeps a confined child from changing the mode, owner or times of a file that it may not write.
//!
//! Landlock covers none of these, so where tenants share a UID one could lock another out. A seccomp filter stops each
//! such call, and the supervisor makes the change in the child's place, on the very file that it has checked.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, Uid};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use super::Files;
use super::confine::keep_capabilities;
use super::listener::{Call, Listener};

const FCHMODAT2: i64 = 452;
const SETXATTRAT: i64 = 463;
const REMOVEXATTRAT: i64 = 466;
const FILE_SETATTR: i64 = 469;
const ANSWERED: &[i64] =
    &[libc::SYS_fchmodat, FCHMODAT2, libc::SYS_fchmod, libc::SYS_fchownat, libc::SYS_fchown, libc::SYS_utimensat];
/// An access control list is a mode too. Programs go on without attributes, as on a filesystem that has none.
const UNSUPPORTED: &[i64] = &[
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    SETXATTRAT,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    REMOVEXATTRAT,
    FILE_SETATTR,
];
/// The first three are answered. C libraries no longer make the others.
#[cfg(target_arch = "x86_64")]
const OLDER: &[i64] =
    &[libc::SYS_chmod, libc::SYS_chown, libc::SYS_lchown, libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[i64] = &[];

/// Paths that mean another file in each process, and their place in its directory in `/proc`.
const OF_THE_CALLER: &[(&str, &str)] = &[
    ("/proc/self", ""),
    ("/proc/thread-self", ""),
    ("/dev/fd", "fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];

enum Change {
    Mode(Mode),
    Owner(Option<Uid>, Option<Gid>),
    Times(Timestamps),
}

/// A file as a call names it: by a descriptor, or by the address of a path that begins there.
struct Target {
    descriptor: i32,
    path: Option<u64>,
    flags: i32,
}

/// Starts the command under the filter, and answers its calls for as long as this process lives.
pub fn spawn(command: &mut Command, mut files: Files) -> io::Result<Child> {
    files.write = files.write.iter().filter_map(|root| root.canonicalize().ok()).collect();
    let (hand_over, handed) = std::sync::mpsc::channel::<Listener>();
    std::thread::Builder::new().spawn(move || {
        // The kernel then refuses this thread whatever it would refuse the child.
        if let (Ok(()), Ok(listener)) = (keep_capabilities(CapabilitySet::SYS_PTRACE), handed.recv()) {
            listener.answer(|call| carry_out(call, &files));
        }
    })?;
    super::on_own_thread(move || {
        let listener = Listener::install([ANSWERED, UNSUPPORTED, OLDER].concat().into_iter());
        let _ =
            hand_over.send(listener.map_err(|error| io::Error::other(format!("files cannot be guarded: {error}")))?);
        command.spawn()
    })
}

fn carry_out(call: &Call, files: &Files) -> io::Result<()> {
    let (target, change) = decode(call)?;
    let file = target.open(call)?;
    call.confirm()?;
    let held = format!("/proc/self/fd/{}", file.as_raw_fd());
    let path = std::fs::read_link(&held)?;
    Ok(match change {
        Change::Times(_) if path == Path::new("/dev/null") => Ok(()),
        _ if !may_write(files, &path) => Err(Errno::PERM),
        Change::Mode(mode) if !mode.contains(Mode::RWXU) && must_stay_open(files, &path) => Err(Errno::PERM),
        Change::Mode(mode) => rustix::fs::chmodat(CWD, held, mode - Mode::SUID, AtFlags::empty()),
        Change::Owner(user, group) => rustix::fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH),
        Change::Times(times) => rustix::fs::utimensat(file, "", &times, AtFlags::EMPTY_PATH),
    }?)
}

fn may_write(files: &Files, path: &Path) -> bool {
    let is_hidden =
        |root: &Path| files.hidden.iter().any(|hidden| hidden.starts_with(root) && path.starts_with(hidden));
    files.write.iter().any(|root| path.starts_with(root) && !is_hidden(root))
}

/// With one of these shut, no command could start to open it again.
fn must_stay_open(files: &Files, dir: &Path) -> bool {
    files.write.iter().chain(&files.hidden).any(|needed| needed.starts_with(dir))
}

fn decode(call: &Call) -> io::Result<(Target, Change)> {
    let [first, second, third, fourth, fifth, _] = call.arguments;
    let held = Target { descriptor: first as i32, path: None, flags: 0 };
    let at = |flags: u64| Target { path: Some(second), flags: flags as i32, ..held };
    #[cfg(target_arch = "x86_64")]
    let named = |flags| Target { descriptor: AT_FDCWD, path: Some(first), flags };
    let mode = |bits: u64| Change::Mode(Mode::from_raw_mode(bits as u32 & 0o7777));
    let id = |raw: u64| Some(raw as u32).filter(|id| *id != u32::MAX);
    let owner = |user, group| Change::Owner(id(user).map(Uid::from_raw), id(group).map(Gid::from_raw));
    Ok(match call.number {
        libc::SYS_fchmod => (held, mode(second)),
        libc::SYS_fchmodat => (at(0), mode(third)),
        FCHMODAT2 => (at(fourth), mode(third)),
        libc::SYS_fchown => (held, owner(second, third)),
        libc::SYS_fchownat => (at(fifth), owner(third, fourth)),
        libc::SYS_utimensat => (if second == 0 { held } else { at(fourth) }, Change::Times(times(call, third)?)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (named(0), mode(second)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (named(0), owner(second, third)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (named(AT_SYMLINK_NOFOLLOW), owner(second, third)),
        _ => return Err(Errno::OPNOTSUPP.into()),
    })
}

fn times(call: &Call, address: u64) -> io::Result<Timestamps> {
    let mut numbers = [0, UTIME_NOW, 0, UTIME_NOW];
    if address != 0 {
        let mut room = [0; 32];
        let words: &[[u8; 8]; 4] = call.read(address, &mut room)?.as_chunks().0.try_into().map_err(|_| Errno::FAULT)?;
        numbers = words.map(i64::from_ne_bytes);
    }
    let time = |at: usize| Timespec { tv_sec: numbers[at], tv_nsec: numbers[at + 1] };
    Ok(Timestamps { last_access: time(0), last_modification: time(2) })
}

impl Target {
    /// Only as a path, so that opening it has no effect.
    fn open(&self, call: &Call) -> io::Result<OwnedFd> {
        let open = |path: &Path, more| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC | more, Mode::empty());
        let held =
            || open(&call.caller.join(format!("fd/{}", self.descriptor)), OFlags::empty()).map_err(no_descriptor);
        let Some(address) = self.path else { return Ok(held()?) };
        let start =
            || if self.descriptor == AT_FDCWD { open(&call.caller.join("cwd"), OFlags::empty()) } else { held() };
        let links = if self.flags & AT_SYMLINK_NOFOLLOW == 0 { OFlags::empty() } else { OFlags::NOFOLLOW };
        Ok(match call.read_path(address)? {
            path if path.is_absolute() => open(&as_seen_by(&call.caller, path), links),
            path if path == Path::new("") && self.flags & AT_EMPTY_PATH != 0 => start(),
            path => rustix::fs::openat(start()?, path, OFlags::PATH | OFlags::CLOEXEC | links, Mode::empty()),
        }?)
    }
}

fn no_descriptor(error: Errno) -> Errno {
    if error == Errno::NOENT { Errno::BADF } else { error }
}

fn as_seen_by(caller: &Path, path: PathBuf) -> PathBuf {
    let own = |(name, place): &(&str, &str)| {
        let rest = path.strip_prefix(name).ok()?;
        Some(caller.iter().chain(Path::new(place)).chain(rest).collect::<PathBuf>())
    };
    OF_THE_CALLER.iter().find_map(own).unwrap_or(path)
}
