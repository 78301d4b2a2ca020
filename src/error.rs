//! The one error type: a code to branch on, the cause, and the next step.
//!
//! Every message is scrubbed of known secrets as it is made.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::redact;

pub type Result<T, E = Error> = std::result::Result<T, E>;

static SERVING: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    InvalidRequest,
    InvalidSettings,
    InvalidEnvironment,
    Pinned,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    AlreadyExists,
    AlreadyDecided,
    TurnRunning,
    TooLarge,
    NoModel,
    CredentialMissing,
    SecretsUnavailable,
    WrongKey,
    Network,
    ProviderUnavailable,
    ProviderRefused,
    ProviderStream,
    ContextOverflow,
    MaxSteps,
    BudgetExceeded,
    SandboxUnavailable,
    ConnectorFailed,
    OauthLoginRequired,
    UnknownTool,
    InvalidArguments,
    InvalidOrExpiredSelection,
    SchemaChangedRediscover,
    ServiceStartFailed,
    BadChecksum,
    Untrusted,
    StoreUnavailable,
    StoreDamaged,
    LeaseLost,
    ScopePurged,
    ShuttingDown,
    Unavailable,
    Io,
    Internal,
}

impl Code {
    pub fn error(self, message: impl Display) -> Error {
        Error { code: self, message: redact::scrub(message.to_string()), hint: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn invalid(message: impl Display) -> Self {
        Code::InvalidRequest.error(message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Code::NotFound.error(message)
    }

    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(redact::scrub(hint.to_string()));
        self
    }

    /// This error as one item's own, to be shown beside the others. A store that is down or purged says nothing
    /// about the item, so that is passed on.
    pub fn unless_outage(self) -> Result<Self> {
        if matches!(self.code, Code::StoreUnavailable | Code::ScopePurged) { Err(self) } else { Ok(self) }
    }

    /// For an error that names the operator's hosts or accounts. Once this process serves others it goes to the log,
    /// and they are told only `summary`.
    pub fn for_operator(self, summary: &str) -> Self {
        if !SERVING.load(Ordering::Relaxed) {
            return self;
        }
        tracing::warn!("{self}");
        self.code.error(format_args!("{summary}; the log says why"))
    }

    /// Says what was being done when this went wrong.
    pub fn within(self, context: impl Display) -> Self {
        Self { hint: self.hint, ..self.code.error(format_args!("{context}: {}", self.message)) }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

impl std::error::Error for Error {}

/// From now on, errors reach callers who may not be the operator.
pub fn begin_serving() {
    SERVING.store(true, Ordering::Relaxed);
}

/// Names the path in a failed file operation.
pub trait IoContext<T> {
    fn at(self, action: &str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn at(self, action: &str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| {
            let code = if error.kind() == io::ErrorKind::NotFound { Code::NotFound } else { Code::Io };
            code.error(format_args!("cannot {action} {}: {error}", path.as_ref().display()))
        })
    }
}

/// An error with all its sources: libraries often keep the useful part in the last one.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Runs blocking work off the runtime's one thread.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    // What it logs still names its request.
    let context = opentelemetry::Context::current();
    let work = move || {
        let _current = context.attach();
        work()
    };
    tokio::task::spawn_blocking(work).await.map_err(|error| Code::Internal.error(error))?
}

/// A panic in one task must not shut every other out of what they share.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
