//! A container's first process inherits every orphan, and gets no signal that it does not handle. So as PID 1 muaz
//! starts itself again, and stays behind to reap and to pass signals on.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::{Command, ExitCode};

use rustix::process::{self, Pid, Signal};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::supervisor::{exit_code, reap};

/// Gives the exit status, if this process is PID 1.
pub fn run_as_init(arguments: &[OsString]) -> Option<ExitCode> {
    (std::process::id() == 1).then(|| {
        watch_over(arguments).unwrap_or_else(|error| {
            eprintln!("muaz: cannot start under its own PID 1: {error}");
            ExitCode::FAILURE
        })
    })
}

fn watch_over(arguments: &[OsString]) -> io::Result<ExitCode> {
    let mut signals = Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT])?;
    let program = std::env::current_exe()?;
    // Its environment has the operator's keys too.
    super::shield();
    let child = Pid::from_child(&Command::new(program).args(arguments).spawn()?);
    // A terminal signals the child as well, and a second interrupt means "do not drain".
    let from_terminal = |signal| matches!(signal, SIGINT | SIGQUIT) && io::stdin().is_terminal();
    let mut status = None;
    for signal in &mut signals {
        reap(child, &mut status);
        match Signal::from_named_raw(signal) {
            _ if status.is_some() => break,
            Some(named) if signal != SIGCHLD && !from_terminal(signal) => _ = process::kill_process(child, named),
            _ => {}
        }
    }
    Ok(exit_code(status))
}
