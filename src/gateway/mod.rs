//! The HTTP front end: the API, the OpenAI-compatible API, the MCP endpoints and the browser UI, for one scope.

pub(crate) mod access;
mod api;
mod credentials;
pub(crate) mod entrance;
mod mcp;
mod openai;
mod presence;
mod reply;
mod request;
mod routes;
pub(crate) mod server;
mod tenant;
mod ui;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::sleep;

pub use self::credentials::{Credentials, TokenSource};
use self::entrance::Entrance;
pub use self::presence::{Presence, reachable};
use self::server::Stop;
pub use self::server::listen;
pub use self::tenant::serve_hub;
pub use self::ui::markdown;
use crate::agent::Engine;
use crate::error::{Code, Result};
use crate::identity::SignIn;
use crate::mcp_gateway::McpGateway;
use crate::services::Services;

/// An idle gateway learns of a purge within this. No write depends on it.
const PURGE_POLL: Duration = Duration::from_secs(5);
const RETENTION_POLL: Duration = Duration::from_hours(1);

/// What every handler is given.
type App = Arc<Shared>;

struct Shared {
    engine: Arc<Engine>,
    services: Arc<Services>,
    credentials: Credentials,
    mcp: Arc<McpGateway>,
    running: mcp::Running,
    entrance: Entrance,
    sign_in: SignIn,
    /// The emails of the hub's visitors that this process has stored.
    remembered: Mutex<HashSet<Option<String>>>,
}

pub struct Gateway {
    app: App,
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Gateway {
    pub fn new(services: Arc<Services>, credentials: Credentials, socket: (TcpListener, SocketAddr)) -> Result<Self> {
        let (listener, address) = socket;
        let (on_loopback, deployment) = (address.ip().is_loopback(), &services.deployment);
        if deployment.store.is_database() && !on_loopback && !deployment.scope_is_set {
            return Err(Code::InvalidEnvironment
                .error("MUAZ_SCOPE is not set, so every gateway on this database would share one tenant")
                .hint("set it, to `local` if that is what you mean"));
        }
        Ok(Self { app: Shared::new(services, credentials, on_loopback), listener, address })
    }

    /// Serves until SIGTERM or SIGINT, or until the scope is purged. `ready` is called once signals are heard.
    pub async fn run(self, ready: impl FnOnce(&Credentials)) -> Result<()> {
        let (Self { app, listener, address }, stop) = (self, Stop::listen()?);
        ready(&app.credentials);
        // Left open until the process ends, which is what `muaz gateway stop` waits for.
        std::mem::forget(Presence::announce(&app.services.deployment, address));
        let watch = async {
            loop {
                sleep(PURGE_POLL).await;
                let _ = app.services.store.check().await;
            }
        };
        server::serve(listener, routes::connections(&app), app.lifetime(stop, watch)).await
    }
}

impl Shared {
    fn new(services: Arc<Services>, credentials: Credentials, on_loopback: bool) -> App {
        let (engine, deployment) = (Engine::new(services.clone()), &services.deployment);
        Arc::new(Self {
            mcp: McpGateway::new(engine.finder.clone()),
            running: mcp::Running::default(),
            entrance: Entrance { public_url: deployment.public_url.clone(), on_loopback },
            sign_in: SignIn::new(&deployment.sign_in, &services.egress),
            remembered: Mutex::default(),
            engine,
            services,
            credentials,
        })
    }

    /// Lasts until a signal, a purge or the end of `duty`, and then until the turns have drained. Requests are still
    /// answered meanwhile: probes, cancels, and clients picking a turn up again.
    async fn lifetime(&self, mut stop: Stop, duty: impl Future<Output = ()>) -> Result<()> {
        let outcome = tokio::select! {
            () = stop.asked() => Ok(()),
            () = duty => Ok(()),
            purged = self.services.store.purged() => Err(purged),
            never = retain(&self.engine) => never,
        };
        let grace = if outcome.is_ok() { self.services.deployment.shutdown_grace } else { Duration::ZERO };
        tokio::select! {
            () = self.engine.shut_down(grace) => {}
            () = stop.insisted() => self.engine.shut_down(Duration::ZERO).await,
        }
        outcome
    }
}

async fn retain(engine: &Engine) -> Result<()> {
    // Not at once, so that it stays out of the first request's way.
    sleep(Duration::from_secs(2)).await;
    crate::plugins::mirror::tidy(&engine.services).await;
    loop {
        if let Err(error) = engine.apply_retention().await {
            tracing::warn!("old sessions were not deleted: {error}");
        }
        sleep(RETENTION_POLL).await;
    }
}
