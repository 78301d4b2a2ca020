//! What a root hub mounts for one tenant alone, since the machine's own would be shared with the rest: a `/proc` that
//! shows a process only those that it may trace, a `/dev/shm`, and an account in `/etc/passwd` and `/etc/group`.
//!
//! They are in a mount namespace that ends with the tenant's gateway, so they leave nothing on the machine.

use std::ffi::CString;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::thread::UnshareFlags;

use super::{SHARED_MEMORY, USER_NAME};

/// As in a Docker container. Files there take memory that no process is charged for.
const SHARED_MEMORY_LIMITS: &str = "size=64m,nr_inodes=4096";

/// Runs `work` among the user's mounts, as does any process that it starts. It is handed the machine's whole `/proc`.
pub fn within<T: Send>(uid: u32, home: &Path, work: impl FnOnce(File) -> io::Result<T> + Send) -> io::Result<T> {
    super::on_own_thread(|| {
        let (all_processes, inert) = (File::open("/proc")?, libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC);
        leave_the_machines()?;
        mount("proc", "/proc", "proc", inert, "hidepid=ptraceable")?;
        mount("tmpfs", SHARED_MEMORY, "tmpfs", inert, &format!("{SHARED_MEMORY_LIMITS},mode=700,uid={uid},gid={uid}"))?;
        add_line("/etc/passwd", &format!("{USER_NAME}:x:{uid}:{uid}::{}:/bin/sh\n", home.display()))?;
        add_line("/etc/group", &format!("{USER_NAME}:x:{uid}:\n"))?;
        work(all_processes)
    })
}

/// Gives this thread a copy of the machine's mounts, from which no change goes back.
#[expect(unsafe_code, reason = "rustix has no safe way to unshare")]
fn leave_the_machines() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors is unsound, and this leaves it shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount("", "/", "", libc::MS_REC | libc::MS_SLAVE, "")
}

/// Covers a file with a copy that begins with `line`.
fn add_line(file: &str, line: &str) -> io::Result<()> {
    let copy = format!("{SHARED_MEMORY}/copy");
    std::fs::write(&copy, [line.as_bytes(), &std::fs::read(file)?].concat())?;
    std::fs::set_permissions(&copy, Permissions::from_mode(0o644))?;
    mount(&copy, file, "", libc::MS_BIND, "")?;
    std::fs::remove_file(copy)
}

#[expect(unsafe_code, reason = "rustix is built without its mount calls")]
fn mount(source: &str, target: &str, kind: &str, flags: libc::c_ulong, options: &str) -> io::Result<()> {
    let [from, to, kind, options] = [source, target, kind, options].map(CString::new);
    let (from, to, kind, options) = (from?, to?, kind?, options?);
    // SAFETY: each pointer is to a string that ends in NUL and outlives the call.
    if unsafe { libc::mount(from.as_ptr(), to.as_ptr(), kind.as_ptr(), flags, options.as_ptr().cast()) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    Err(io::Error::new(error.kind(), format!("cannot mount on {target}: {error}")))
}
