//! Keeps a confined child from changing the mode of a file that it may not write.
//!
//! Landlock does not cover modes, so where tenants share a UID one could lock another out. A seccomp filter stops each
//! such call, and the supervisor makes the change in the child's place, on the very file that it has checked.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::Files;

const FCHMODAT2: i64 = 452;
const SETXATTRAT: i64 = 463;
const X32: i64 = 0x4000_0000;
#[cfg(target_arch = "x86_64")]
const CHMOD: i64 = libc::SYS_chmod;
#[cfg(not(target_arch = "x86_64"))]
const CHMOD: i64 = libc::SYS_fchmodat;
const MODE_CALLS: [i64; 4] = [libc::SYS_fchmodat, FCHMODAT2, libc::SYS_fchmod, CHMOD];
/// An access control list is a mode too. Programs go on without one, as on a filesystem that has none.
const ATTRIBUTE_CALLS: [i64; 4] = [libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr, SETXATTRAT];

/// Starts the command under the filter, and answers its calls for as long as this process lives.
pub fn spawn(command: &mut Command, files: Files) -> io::Result<Child> {
    // A filter binds only the thread that installs it, and what that thread starts.
    std::thread::scope(|scope| {
        let (hand_over, handed) = std::sync::mpsc::channel();
        std::thread::Builder::new().spawn(move || handed.recv().map(|listener| answer(&listener, &files)))?;
        let start = move || {
            let _ = hand_over
                .send(listen().map_err(|error| io::Error::other(format!("modes cannot be guarded: {error}")))?);
            command.spawn()
        };
        std::thread::Builder::new().spawn_scoped(scope, start)?.join().map_err(|_| io::ErrorKind::Other)?
    })
}

#[expect(unsafe_code, reason = "no safe library asks seccomp for a listener")]
fn listen() -> Result<OwnedFd, Box<dyn std::error::Error>> {
    let calls = MODE_CALLS.into_iter().chain(ATTRIBUTE_CALLS).flat_map(|call| [(call, vec![]), (call | X32, vec![])]);
    // seccompiler has no word for a notification, so another action holds its place.
    let filter = SeccompFilter::new(
        calls.collect(),
        SeccompAction::Allow,
        SeccompAction::Trace(0),
        std::env::consts::ARCH.try_into()?,
    );
    let mut program = BpfProgram::try_from(filter?)?;
    for step in
        program.iter_mut().filter(|step| u32::from(step.code) == libc::BPF_RET && step.k == libc::SECCOMP_RET_TRACE)
    {
        step.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    let program = libc::sock_fprog { len: program.len().try_into()?, filter: program.as_mut_ptr().cast() };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: `program` points to `len` instructions in the kernel's layout, which outlive the call.
    let fd = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
            &raw const program,
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error().into());
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else holds it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd.try_into()?) })
}

#[expect(unsafe_code, reason = "no safe library speaks to a seccomp listener")]
fn answer(listener: &OwnedFd, files: &Files) {
    let roots: Vec<PathBuf> = files.write.iter().filter_map(|root| root.canonicalize().ok()).collect();
    let may_write = |path: &Path| {
        let is_hidden =
            |root: &Path| files.hidden.iter().any(|hidden| hidden.starts_with(root) && path.starts_with(hidden));
        roots.iter().any(|root| path.starts_with(root) && !is_hidden(root))
    };
    loop {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: this request fills in one `seccomp_notif`.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } != 0 {
            // A signal came, or the caller has gone. Once every caller has, the supervisor is about to end.
            match Errno::from_io_error(&io::Error::last_os_error()) {
                Some(Errno::INTR | Errno::NOENT) => std::thread::sleep(std::time::Duration::from_millis(1)),
                _ => return,
            }
            continue;
        }
        let error = change(&call, may_write).err().map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EPERM));
        let mut reply = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags: 0 };
        // SAFETY: this request reads one `seccomp_notif_resp`.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut reply) };
    }
}

fn change(call: &libc::seccomp_notif, may_write: impl Fn(&Path) -> bool) -> io::Result<()> {
    let (process, [first, second, third, fourth, ..]) = (PathBuf::from(format!("/proc/{}", call.pid)), call.data.args);
    let (dir, path, mode, flags) = match i64::from(call.data.nr) {
        libc::SYS_fchmodat => (first as i32, Some(second), third, 0),
        FCHMODAT2 => (first as i32, Some(second), third, fourth as i32),
        libc::SYS_fchmod => (first as i32, None, second, 0),
        number if number == CHMOD => (libc::AT_FDCWD, Some(first), second, 0),
        _ => return Err(Errno::OPNOTSUPP.into()),
    };
    let dir = process.join(if dir == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{dir}") });
    let (target, follow) = match path.map(|address| read_path(&process, address)).transpose()? {
        // That is how the C library changes a file that it holds open only as a path.
        Some(path) if path.starts_with("/proc/self") => (process.join(path.iter().skip(3).collect::<PathBuf>()), true),
        Some(path) if path != Path::new("") => (dir.join(path), flags & libc::AT_SYMLINK_NOFOLLOW == 0),
        Some(_) if flags & libc::AT_EMPTY_PATH == 0 => return Err(Errno::NOENT.into()),
        _ => (dir, true),
    };
    let links = if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
    let file = rustix::fs::open(target, OFlags::PATH | OFlags::CLOEXEC | links, Mode::empty())?;
    let held = format!("/proc/self/fd/{}", file.as_raw_fd());
    if !may_write(&std::fs::read_link(&held)?) {
        return Err(Errno::PERM.into());
    }
    std::fs::set_permissions(held, Permissions::from_mode(mode as u32 & 0o7777 & !libc::S_ISUID))
}

fn read_path(process: &Path, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let count = File::open(process.join("mem"))?.read_at(&mut bytes, address)?;
    let end = memchr::memchr(0, &bytes[..count]).ok_or(Errno::NAMETOOLONG)?;
    Ok(std::ffi::OsStr::from_bytes(&bytes[..end]).into())
}
