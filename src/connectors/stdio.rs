//! A server that runs as a child, and the end of what it has written to standard error.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::connection::{Connection, Failure};
use super::pipes::Pipes;
use crate::deployment::Deployment;
use crate::error::{Error, lock};
use crate::process::{Allowance, Child};
use crate::{redact, text};

const KEPT_BYTES: usize = 4096;
/// After its input closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_millis(400);

pub struct Server {
    child: tokio::sync::Mutex<Child>,
    errors: Arc<Mutex<VecDeque<u8>>>,
}

impl Server {
    pub async fn start(
        deployment: &Deployment,
        allowance: &Allowance,
        dir: &Path,
        (argv, env): (&[&str], &[(&str, &str)]),
        legacy: bool,
        patience: Duration,
    ) -> Result<(Connection, Self), Failure> {
        let (child, input, output, mut error_pipe) = Child::serve(deployment, allowance, dir, argv, env)?;
        let server = Self { child: child.into(), errors: Arc::default() };
        let errors = server.errors.clone();
        tokio::spawn(async move {
            let mut buffer = [0; 1024];
            while let Ok(count @ 1..) = error_pipe.read(&mut buffer).await {
                let mut errors = lock(&errors);
                errors.extend(&buffer[..count]);
                let excess = errors.len().saturating_sub(KEPT_BYTES);
                errors.drain(..excess);
            }
        });
        let (pipes, calls) = Pipes::new(output, input);
        let opened = timeout(patience, Connection::open(pipes, Some(calls), legacy)).await;
        match opened.unwrap_or_else(|_| Err(super::pool::too_slow(patience))) {
            Ok(connection) => Ok((connection, server)),
            Err(failure) => Err(Failure { error: server.explain(failure.error).await, ..failure }),
        }
    }

    /// Ends the server, and adds its status and last words to an error.
    pub async fn explain(&self, error: Error) -> Error {
        let status = self.stop().await.map(|status| format!(" (exit status {status})")).unwrap_or_default();
        // Lets the reader take in what is left in the pipe.
        tokio::time::sleep(Duration::from_millis(10)).await;
        let errors = Vec::from(lock(&self.errors).clone());
        let errors = redact::scrub(String::from_utf8_lossy(&errors).into());
        let last: Vec<String> = errors
            .trim()
            .lines()
            .rev()
            .filter(|line| !line.trim_start().starts_with("at "))
            .take(12)
            .map(|line| text::one_line(line, 300))
            .collect();
        let said = last.iter().rev().fold(String::new(), |said, line| format!("{said}\n  {line}"));
        let said = if said.is_empty() { said } else { format!("; its error output ends:{said}") };
        Error { message: format!("{}{status}{said}", error.message), ..error }
    }

    /// Once its input is closed: a wait, SIGTERM, a wait, SIGKILL. Gives its status if it left by itself.
    pub async fn stop(&self) -> Option<i32> {
        let mut child = self.child.lock().await;
        if let Ok(status) = timeout(GRACE, child.wait()).await {
            return status.ok();
        }
        child.ask_to_stop();
        if timeout(GRACE, child.wait()).await.is_err() {
            child.stop();
            let _ = timeout(GRACE, child.wait()).await;
        }
        None
    }
}
