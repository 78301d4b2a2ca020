//! A seccomp listener: chosen system calls stop in their caller, and wait for this process's answer.

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::confine::X32;

pub struct Listener(OwnedFd);

/// A system call that waits for its answer.
pub struct Call<'a> {
    listener: &'a Listener,
    id: u64,
    pub number: i64,
    pub arguments: [u64; 6],
    /// The calling thread's directory in `/proc`.
    pub caller: PathBuf,
}

impl Listener {
    /// The filter binds only this thread, and what it starts.
    pub fn install(calls: impl Iterator<Item = i64>) -> Result<Self, Box<dyn Error>> {
        let rules = calls.flat_map(|call| [(call, vec![]), (call | X32, vec![])]).collect();
        // seccompiler has no word for a notification, so another action holds its place.
        let (stand_in, arch) = (SeccompAction::Trace(0), std::env::consts::ARCH.try_into()?);
        let mut program = BpfProgram::try_from(SeccompFilter::new(rules, SeccompAction::Allow, stand_in, arch)?)?;
        for step in &mut program {
            if u32::from(step.code) == libc::BPF_RET && step.k == libc::SECCOMP_RET_TRACE {
                step.k = libc::SECCOMP_RET_USER_NOTIF;
            }
        }
        rustix::thread::set_no_new_privs(true)?;
        // Without this flag, which came with Linux 5.19, a signal can fail a call that has already been carried out.
        let steady = Self::load(&mut program, libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
        steady.or_else(|_| Self::load(&mut program, 0))
    }

    #[expect(unsafe_code, reason = "no safe library asks seccomp for a listener")]
    fn load(program: &mut BpfProgram, flags: libc::c_ulong) -> Result<Self, Box<dyn Error>> {
        let program = libc::sock_fprog { len: program.len().try_into()?, filter: program.as_mut_ptr().cast() };
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: `program` points to `len` instructions in the kernel's layout, which outlive the call.
        let fd = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
        if fd < 0 {
            return Err(io::Error::last_os_error().into());
        }
        // SAFETY: the kernel has just made this descriptor, and nothing else holds it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd.try_into()?) }))
    }

    /// Answers each call with the outcome of `act`. Should this return, every later call fails.
    #[expect(unsafe_code, reason = "no safe library speaks to a seccomp listener")]
    pub fn answer(self, act: impl Fn(&Call) -> io::Result<()>) {
        loop {
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut notice = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            // SAFETY: this request fills in one `seccomp_notif`.
            if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice) } != 0 {
                // A signal came, or the caller has gone. Once every caller has, the supervisor is about to end.
                match Errno::from_io_error(&io::Error::last_os_error()) {
                    Some(Errno::INTR | Errno::NOENT) => std::thread::sleep(Duration::from_millis(1)),
                    _ => return,
                }
                continue;
            }
            let libc::seccomp_notif { id, pid, data, .. } = notice;
            let caller = format!("/proc/{pid}").into();
            let outcome = act(&Call { listener: &self, id, number: data.nr.into(), arguments: data.args, caller });
            let error = outcome.err().map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EPERM));
            let mut reply = libc::seccomp_notif_resp { id, val: 0, error, flags: 0 };
            // SAFETY: this request reads one `seccomp_notif_resp`.
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut reply) };
        }
    }
}

impl Call<'_> {
    /// Passes if the caller still waits. Otherwise its id may be another process's by now, and so may all that has
    /// been read through `caller`.
    #[expect(unsafe_code, reason = "no safe library speaks to a seccomp listener")]
    pub fn confirm(&self) -> io::Result<()> {
        let fd = self.listener.0.as_raw_fd();
        // SAFETY: this request reads one `u64`.
        match unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const self.id) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Fills as much of `bytes` as the caller's memory has at `address`.
    pub fn read<'b>(&self, address: u64, bytes: &'b mut [u8]) -> io::Result<&'b [u8]> {
        let count = File::open(self.caller.join("mem"))?.read_at(bytes, address).map_err(|_| Errno::FAULT)?;
        Ok(&bytes[..count])
    }

    pub fn read_path(&self, address: u64) -> io::Result<PathBuf> {
        let mut room = [0; libc::PATH_MAX as usize];
        let bytes = self.read(address, &mut room)?;
        let end = memchr::memchr(0, bytes).ok_or(Errno::NAMETOOLONG)?;
        Ok(std::ffi::OsStr::from_bytes(&bytes[..end]).into())
    }
}
