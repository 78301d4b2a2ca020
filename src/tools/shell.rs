//! `shell`.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{MAX_OUTPUT_BYTES, Output};
use crate::deployment::Deployment;
use crate::error::{Error, Result};
use crate::process::{Allowance, Child};

const DEFAULT_TIMEOUT_SECS: u64 = 120;
const MAX_TIMEOUT_SECS: u64 = 3600;
const HALF: usize = MAX_OUTPUT_BYTES / 2;

pub async fn run(
    deployment: &Deployment,
    allowance: &Allowance,
    dir: &Path,
    command: &str,
    timeout_secs: Option<u64>,
    stop: &CancellationToken,
) -> Result<Output> {
    let seconds = timeout_secs.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_TIMEOUT_SECS);
    if seconds > MAX_TIMEOUT_SECS {
        return Err(Error::invalid(format_args!("`timeout_secs` is at most {MAX_TIMEOUT_SECS}")));
    }
    // Models write bash, and approvals are parsed as bash.
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let (mut child, mut pipe) = Child::spawn(deployment, allowance, dir, &[shell, "-c", "--", command], &[])?;

    let mut captured = Captured::default();
    let reading = async {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
            captured.push(&buffer[..count]);
        }
    };
    let ending = async {
        let cut_short = tokio::select! {
            status = child.wait() => return status.map(|status| (format!("[exit status {status}]"), status != 0)),
            () = sleep(Duration::from_secs(seconds)) => format!("[timed out after {seconds} seconds, and was killed]"),
            () = stop.cancelled() => "[stopped before it finished; it may have taken effect]".into(),
        };
        child.stop();
        let _ = timeout(Duration::from_secs(3), child.wait()).await;
        Ok((cut_short, true))
    };
    let (verdict, is_error) = {
        tokio::pin!(reading, ending);
        tokio::select! {
            () = &mut reading => ending.await?,
            // The pipe closes with the last descendant, unless that one could not be killed.
            ended = &mut ending => {
                let _ = timeout(Duration::from_millis(500), reading).await;
                ended?
            }
        }
    };
    let text = captured.into_text();
    let separator = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    Ok(Output { is_error, ..format!("{text}{separator}{verdict}").into() })
}

/// The start and the end of an output of any length.
#[derive(Default)]
struct Captured {
    start: Vec<u8>,
    end: VecDeque<u8>,
    dropped: u64,
}

impl Captured {
    fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(HALF - self.start.len()));
        self.start.extend_from_slice(first);
        let excess = (self.end.len() + rest.len()).saturating_sub(HALF);
        self.end.drain(..excess);
        self.end.extend(rest);
        self.dropped += excess as u64;
    }

    fn into_text(mut self) -> String {
        if self.dropped > 0 {
            self.start.extend(format!("\n[… {} bytes of output dropped …]\n", self.dropped).bytes());
        }
        self.start.extend(self.end);
        String::from_utf8_lossy(&self.start).into()
    }
}
