//! The process between muaz and a child, which makes sure that nothing outlives either.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

/// A descendant that changed user cannot be killed, and must not hold up the turn for ever.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn run(
    parent: i32,
    mut command: Command,
    spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
) -> io::Result<ExitCode> {
    let mut signals = Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2])?;
    // A new session has no terminal, so nothing below can read the user's keys from /dev/tty.
    process::setsid()?;
    watch(parent)?;
    if Pid::as_raw(process::getppid()) != parent {
        return Ok(ExitCode::FAILURE);
    }
    let child = Pid::from_child(&spawn(command.process_group(0))?);

    let (mut status, mut over_limit) = (None, false);
    for signal in &mut signals {
        reap(child, &mut status);
        over_limit = signal == SIGUSR2;
        match signal {
            SIGCHLD if status.is_none() => {}
            SIGUSR1 if status.is_none() => _ = process::kill_process_group(child, Signal::TERM),
            _ => break,
        }
    }
    let began = Instant::now();
    let _ = process::kill_process_group(child, Signal::KILL);
    while reap(child, &mut status) && began.elapsed() < PATIENCE {
        for orphan in children_of("/proc", process::getpid()) {
            let _ = process::kill_process(orphan, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    if over_limit {
        eprintln!("muaz: killed, as this user is over the limit on memory or on processes");
    }
    Ok(exit_code(status))
}

pub(super) fn exit_code(status: Option<ExitStatus>) -> ExitCode {
    status.map_or(ExitCode::FAILURE, |status| ExitCode::from(super::shell_status(status) as u8))
}

/// Collects every child that has ended, and tells whether any is left.
pub(super) fn reap(child: Pid, status: &mut Option<ExitStatus>) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, ended))) if pid == child => *status = Some(ExitStatus::from_raw(ended.as_raw())),
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Has SIGTERM delivered when muaz dies, and adopts descendants that leave the process group.
#[cfg(target_os = "linux")]
fn watch(_parent: i32) -> io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))?;
    Ok(process::set_parent_process_death_signal(Some(Signal::TERM))?)
}

#[cfg(not(target_os = "linux"))]
fn watch(parent: i32) -> io::Result<()> {
    std::thread::Builder::new().spawn(move || {
        while Pid::as_raw(process::getppid()) == parent {
            std::thread::sleep(Duration::from_millis(500));
        }
        process::kill_process(process::getpid(), Signal::TERM)
    })?;
    Ok(())
}

/// `processes` is where the kernel's process filesystem is.
pub fn children_of(processes: &str, parent: Pid) -> Vec<Pid> {
    let pid = |text: &str| Pid::from_raw(text.parse().ok()?);
    let entries = |dir: &str| std::fs::read_dir(dir).into_iter().flatten().flatten();
    if std::path::Path::new("/proc/thread-self/children").exists() {
        let threads = entries(&format!("{processes}/{parent}/task"));
        let lists: String =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
        return lists.split_whitespace().filter_map(pid).collect();
    }
    // A kernel without those lists has every process looked at.
    let if_child = |entry: std::fs::DirEntry| {
        let (child, stat) = (pid(entry.file_name().to_str()?)?, std::fs::read(entry.path().join("stat")).ok()?);
        // The name in parentheses may hold anything; the state and the parent follow it.
        (pid(String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?)? == parent).then_some(child)
    };
    entries(processes).filter_map(if_child).collect()
}
