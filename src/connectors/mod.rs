//! muaz as an MCP client: the registry of connectors, and one pool that serves agents and the MCP gateway alike.
//!
//! A server starts at its first call, since its tools are remembered. A call is sent once, whatever happens.

mod arguments;
pub mod catalog;
mod connection;
mod entry;
mod files;
mod http;
mod known;
mod launch;
mod learning;
pub mod oauth;
mod pace;
mod pipes;
mod pool;
pub mod registry;
mod result;
mod runtimes;
mod stdio;
mod tool;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Map, Value};

use self::connection::Failure;
pub use self::connection::{CallOptions, Connection};
pub use self::entry::{Connector, OAuthClient, Transport};
pub use self::http::connect as connect_http;
pub use self::known::{Entry, Known, Memory, announce};
use self::launch::Plan;
pub use self::launch::{Terms, admit};
use self::learning::Attempt;
use self::oauth::SignIn;
pub use self::pool::Owner;
use self::pool::{Busy, Live, Pool, Slot, too_slow};
pub use self::result::ToolResult;
pub use self::runtimes::Runtime;
use self::stdio::Server;
pub use self::tool::{Tool, slug};
use crate::error::{Code, Error, Result, lock};
use crate::redact::Secret;
use crate::services::Services;
use crate::store::Cached;

/// The first start of an `npx` or `uvx` server installs its package.
const START_SECS: u32 = 120;
const CALL_SECS: u32 = 300;

pub struct Connectors {
    pub services: Arc<Services>,
    known: Cached<Known>,
    pool: Pool,
    /// Why each connector last failed to connect in this process.
    failures: Mutex<HashMap<String, Error>>,
    attempts: Mutex<HashMap<String, Attempt>>,
    /// Runtimes that could not be fetched, for which the ones on `PATH` stand in.
    unfetchable: tokio::sync::Mutex<Vec<Runtime>>,
}

impl Connectors {
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        let (known, pool, failures, attempts, unfetchable) = Default::default();
        Arc::new(Self { services, known, pool, failures, attempts, unfetchable })
    }

    pub async fn known(&self) -> Result<Arc<Known>> {
        let documents = &self.services.store.documents;
        let load = || async {
            let known = Known::load(&self.services).await?;
            // Another process may have removed one. Other calls do not wait for its server to end.
            tokio::spawn(self.pool.close(&|_, name| !known.entries.contains_key(name)));
            Ok(known)
        };
        match self.known.last() {
            Some(last) => self.known.get(documents, &last.sources, load).await,
            None => self.known.get(documents, &known::SOURCES, load).await,
        }
    }

    /// Calls a tool, and gives the server's result as it came. If the call has had to wait, for a connection or for
    /// a new list of tools, `check` is asked first whether it may still be made. `arguments` is called while a server
    /// starts, since the first check of a schema takes a millisecond; if it fails, the start is given up.
    pub async fn call<F: Future<Output = Result<()>>>(
        self: &Arc<Self>,
        owner: &Owner,
        (known, tool): (&Known, &Tool),
        arguments: impl FnOnce() -> Result<Map<String, Value>>,
        terms: &Arc<Terms>,
        options: CallOptions,
        check: impl FnOnce() -> F,
    ) -> Result<ToolResult> {
        let entry = known.entry(&tool.server)?;
        let lease = options.stop.run_until_cancelled(self.lease(owner, entry, terms));
        let (leased, arguments) = tokio::try_join!(biased; lease.map(Ok), async { arguments() })?;
        let cancelled = || named(entry, connection::failed("the call was cancelled before it was sent"));
        let (busy, waited) = leased.ok_or_else(cancelled)??;
        if waited {
            Box::pin(check()).await?;
        }
        let timeout = entry.connector.as_ref().map_err(Error::clone)?.timeout(CALL_SECS);
        match busy.0.connection.call(&tool.name, arguments, timeout, options).await {
            Ok(result) => Ok(result),
            Err(failure) => Err(Box::pin(self.explain_call(entry, &busy.0, failure)).await),
        }
    }

    pub fn is_connected(&self, name: &str) -> bool {
        self.pool.is_connected(name)
    }

    pub fn last_failure(&self, name: &str) -> Option<Error> {
        lock(&self.failures).get(name).cloned()
    }

    /// Ends the connections that `wanted` picks, by owner and connector.
    pub async fn close(&self, wanted: impl Fn(&Owner, &str) -> bool) {
        let closing = self.pool.close(&wanted);
        closing.await;
    }

    /// A connection whose tools are as remembered. Also tells whether it had to wait for that.
    async fn lease(self: &Arc<Self>, owner: &Owner, entry: &Arc<Entry>, terms: &Arc<Terms>) -> Result<(Busy, bool)> {
        let slot = self.pool.slot(owner, &entry.name);
        let stands = |live: &&Arc<Live>| live.is_open() && live.is_based_on(entry, terms);
        let standing = slot.try_lock().ok().and_then(|live| live.as_ref().filter(stands).map(Live::busy));
        let (busy, waited) = match standing {
            Some(busy) => (busy, false),
            None => {
                // Boxed, like all that is rare on a call's path: a future is as large as its largest branch.
                let (busy, waited) = Box::pin(self.lease_by_plan(owner, entry, terms, slot)).await?;
                if entry.connector.as_ref().is_ok_and(|connector| connector.references().next().is_none()) {
                    *lock(&busy.0.basis) = (Arc::downgrade(entry), Arc::downgrade(terms));
                }
                (busy, waited)
            }
        };
        let relisting = busy.0.relisting.try_lock().is_err();
        if relisting {
            drop(busy.0.relisting.lock().await);
        }
        Ok((busy, waited || relisting))
    }

    /// A new plan shows whether a secret or a setting has changed since the connection was made.
    async fn lease_by_plan(
        self: &Arc<Self>,
        owner: &Owner,
        entry: &Arc<Entry>,
        terms: &Terms,
        slot: Slot,
    ) -> Result<(Busy, bool)> {
        let plan = Plan::new(&self.services, entry, terms).await.map_err(|error| named(entry, error))?;
        let waited = slot.try_lock().is_err();
        let mut slot = slot.lock().await;
        if let Some(live) = slot.as_ref().filter(|live| live.is_open() && live.digest == plan.digest()) {
            return Ok((live.busy(), waited));
        }
        // A call may still be running on it; its server ends when the last one lets go.
        slot.take().inspect(|stale| stale.closed.cancel());
        let (idle, process) = (
            Duration::from_secs(terms.settings.mcp_idle_timeout_secs.min(1 << 30)),
            matches!(plan, Plan::Stdio { .. }),
        );
        self.pool.make_room(process, !process || !idle.is_zero()).await.map_err(|error| named(entry, error))?;
        let (live, tools) = self.open(entry, plan, terms, entry.tools.is_some() && entry.memory.legacy).await?;
        if process && !idle.is_zero() {
            tokio::spawn(Live::close_when_idle(Arc::downgrade(&live), live.closed.clone(), idle));
        }
        // The gateway's consent is to a definition, so it must know of a change. An agent's list stays until `discover`.
        if matches!(owner, Owner::Client(_)) {
            self.remember(entry, &live, tools).await?;
            self.follow_changes(entry.clone(), live.clone());
        }
        Ok((slot.insert(live).busy(), true))
    }

    /// A new connection, and the tools that it lists.
    async fn open(&self, entry: &Entry, plan: Plan, terms: &Terms, legacy: bool) -> Result<(Arc<Live>, Vec<Value>)> {
        let patience = entry.connector.as_ref().map_err(Error::clone)?.timeout(START_SECS);
        let opened = async {
            let (connection, server) = self.connect(entry, &plan, terms, legacy, patience).await?;
            let live = Live::new(connection, server, plan.digest());
            match tokio::time::timeout(patience, live.connection.list_tools(patience))
                .await
                .unwrap_or_else(|_| Err(too_slow(patience)))
            {
                Ok(tools) => Ok((live, tools)),
                Err(failure) if let Some(server) = &live.server => {
                    Err(Failure { error: server.explain(failure.error).await, ..failure })
                }
                Err(failure) => Err(failure),
            }
        };
        match Box::pin(opened).await {
            Ok(opened) => {
                lock(&self.failures).remove(&entry.name);
                Ok(opened)
            }
            Err(failure) => {
                let error = self.explain(entry, failure).await;
                lock(&self.failures).insert(entry.name.clone(), error.clone());
                Err(error)
            }
        }
    }

    async fn connect(
        &self,
        entry: &Entry,
        plan: &Plan,
        terms: &Terms,
        legacy: bool,
        patience: Duration,
    ) -> Result<(Connection, Option<Server>), Failure> {
        let services = &self.services;
        match plan {
            Plan::Http { url, headers, reach } => {
                let sign_in = SignIn::new(services, entry, &terms.settings).ok();
                let connect = http::connect(&services.egress, url, headers.clone(), *reach, sign_in, legacy);
                Ok((tokio::time::timeout(patience, connect).await.map_err(|_| too_slow(patience))??, None))
            }
            Plan::Stdio { argv, env, dir, allowance } => {
                let argv: Vec<&str> = argv.iter().map(Secret::expose).collect();
                let bin = self.runtime(argv[0], allowance.network).await?;
                let path = bin.map(|bin| {
                    format!(
                        "{}:{}",
                        bin.display(),
                        services.deployment.environment.get("PATH").unwrap_or("/usr/bin:/bin")
                    )
                });
                let offline =
                    [("npm_config_offline", "true"), ("UV_OFFLINE", "1")].into_iter().filter(|_| !allowance.network);
                let own = env.iter().map(|(name, value)| (name.as_str(), value.expose()));
                let env: Vec<(&str, &str)> =
                    path.as_deref().map(|path| ("PATH", path)).into_iter().chain(offline).chain(own).collect();
                let start =
                    |legacy| Server::start(&services.deployment, allowance, dir, (&argv, &env), legacy, patience);
                let (connection, server) = match start(legacy).await {
                    // Some old servers exit at a request that they do not know, and some new ones refuse `initialize`.
                    Err(failure) if failure.fatal => start(!legacy).await.map_err(|_| failure)?,
                    outcome => outcome?,
                };
                Ok((connection, Some(server)))
            }
        }
    }

    /// Where a managed runtime's programs are, fetching it if need be; `None` to go by `PATH`.
    async fn runtime(&self, program: &str, online: bool) -> Result<Option<std::path::PathBuf>> {
        let (Some(runtime), deployment) = (Runtime::providing(program), &self.services.deployment) else {
            return Ok(None);
        };
        let mut unfetchable = self.unfetchable.lock().await;
        if runtime.installed(deployment).is_none() && !unfetchable.contains(&runtime) {
            let fetch = async {
                if !online {
                    return Err(Error::invalid(format_args!(
                        "{} cannot be fetched under `network: none`",
                        runtime.folder()
                    )));
                }
                runtime.install(&self.services, &crate::downloads::reporter(&runtime.folder())).await
            };
            match fetch.await {
                Err(error) if error.code != Code::BadChecksum && runtime.is_on_path(deployment) => {
                    tracing::warn!("using the {program} on PATH: {error}");
                    unfetchable.push(runtime);
                }
                outcome => outcome.map_err(|error| error.hint("see `muaz runtime install`"))?,
            }
        }
        Ok(runtime.installed(deployment))
    }

    async fn explain_call(&self, entry: &Entry, live: &Live, mut failure: Failure) -> Error {
        if let Some(server) = live.server.as_ref().filter(|_| failure.fatal) {
            failure.error = server.explain(failure.error).await;
        }
        let error = self.explain(entry, failure).await;
        let refused = matches!(error.code, Code::OauthLoginRequired | Code::CredentialMissing);
        if refused { error } else { error.hint("the call was sent, so the action may have happened") }
    }

    /// A failure as the user should read it. A demand for sign-in is noted for the next one.
    async fn explain(&self, entry: &Entry, Failure { error, challenge, .. }: Failure) -> Error {
        let Some(challenge) = challenge else { return named(entry, error) };
        named(entry, oauth::login_required(&self.services, entry, challenge).await)
    }
}

fn named(entry: &Entry, error: Error) -> Error {
    error.within(format_args!("connector `{}`", entry.name))
}
