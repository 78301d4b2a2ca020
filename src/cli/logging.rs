//! The log, on standard error.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::output;
use crate::deployment::{Deployment, Role};
use crate::redact;

pub fn start(deployment: &Deployment, role: Role) {
    let level =
        deployment.log_level.unwrap_or(if role == Role::Gateway { LevelFilter::INFO } else { LevelFilter::WARN });
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| Scrubbed);
    let lines = if role == Role::Gateway { lines.boxed() } else { lines.without_time().boxed() };
    // Only muaz's own events, since libraries' can hold whole requests; and the lines of a server's output that were skipped.
    let noise = if level >= LevelFilter::DEBUG { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let targets = Targets::new().with_target("muaz", level).with_target("rmcp::transport::async_rw", noise);
    tracing_subscriber::registry().with(lines).with(targets).init();
}

/// Takes one whole line at a time.
struct Scrubbed;

impl Write for Scrubbed {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        output::aside(&output::printable(redact::scrub(String::from_utf8_lossy(line).into()).trim()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
