//! The HTTP front end: the API, the OpenAI-compatible API, the MCP endpoints and the browser UI, for one scope.

mod access;
mod api;
mod credentials;
mod mcp;
mod openai;
mod presence;
mod reply;
mod request;
mod server;
mod ui;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

pub use self::credentials::{Credentials, TokenSource};
pub use self::presence::{Presence, reachable};
use crate::agent::Engine;
use crate::error::{Code, Error, Result};
use crate::mcp_gateway::McpGateway;
use crate::services::Services;
use crate::telemetry;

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
    on_loopback: bool,
}

pub struct Gateway {
    app: App,
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Gateway {
    pub async fn bind(services: Arc<Services>, credentials: Credentials, host: &str, port: u16) -> Result<Self> {
        let failed = |error: std::io::Error| {
            Code::Io
                .error(format_args!("cannot listen on {host}:{port}: {error}"))
                .hint("choose another with --host or --port")
        };
        let listener = server::listen(host, port).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let (on_loopback, deployment) = (address.ip().is_loopback(), &services.deployment);
        if deployment.store.is_database() && !on_loopback && !deployment.scope_is_set {
            return Err(Code::InvalidEnvironment
                .error("MUAZ_SCOPE is not set, so every gateway on this database would share one tenant")
                .hint("set it, to `local` if that is what you mean"));
        }
        let engine = Engine::new(services.clone());
        let (mcp, running) = (McpGateway::new(engine.finder.clone()), mcp::Running::default());
        let app = Arc::new(Shared { engine, mcp, running, services, credentials, on_loopback });
        Ok(Self { app, listener, address })
    }

    /// Serves until SIGTERM or SIGINT, or until the scope is purged. `ready` is called once signals are heard.
    pub async fn run(self, ready: impl FnOnce(&Credentials)) -> Result<()> {
        let Self { app, listener, address } = self;
        let listen = |kind| signal(kind).map_err(|error| Code::Io.error(error));
        let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        ready(&app.credentials);
        // Left open until the process ends, which is what `muaz gateway stop` waits for.
        std::mem::forget(Presence::announce(&app.services.deployment, address));
        // Requests are still answered while turns drain: probes, cancels, and clients picking a turn up again.
        let lifetime = async {
            let outcome = tokio::select! {
                _ = terminate.recv() => Ok(()),
                _ = interrupt.recv() => Ok(()),
                purged = app.services.store.purged() => Err(purged),
                never = upkeep(&app) => never,
            };
            let grace = if outcome.is_ok() { app.services.deployment.shutdown_grace } else { Duration::ZERO };
            tokio::select! {
                () = app.engine.shut_down(grace) => {}
                _ = interrupt.recv() => app.engine.shut_down(Duration::ZERO).await,
            }
            outcome
        };
        server::serve(listener, router(&app), lifetime).await
    }
}

fn router(app: &App) -> Router {
    let private = api::router()
        .merge(openai::router())
        .merge(mcp::router(app))
        .route("/metrics", get(telemetry::metrics))
        .route_layer(middleware::from_fn_with_state(app.clone(), access::authenticate));
    let routes = Router::new()
        .route("/healthz", get(async || Json(json!({"status": "ok"}))))
        .route("/readyz", get(ready))
        .merge(private)
        .merge(ui::router())
        .fallback(async || Error::not_found("there is no such route"))
        .with_state(app.clone());
    let routes = telemetry::name_routes(routes);
    // Outside the routes, since it may change the path that they match.
    telemetry::observe(
        Router::new().fallback_service(routes).layer(middleware::from_fn_with_state(app.clone(), access::guard)),
    )
}

async fn ready(State(app): State<App>) -> Result<Json<Value>> {
    app.engine.ensure_open()?;
    // Anyone may ask, so the cause goes to the log.
    app.services.store.check().await.map_err(|error| {
        tracing::warn!("not ready: {error}");
        Code::StoreUnavailable.error("the store does not answer; the gateway's log says why")
    })?;
    Ok(Json(json!({"status": "ready"})))
}

async fn upkeep(app: &App) -> Result<()> {
    let watch = async {
        loop {
            sleep(PURGE_POLL).await;
            let _ = app.services.store.check().await;
        }
    };
    let retain = async {
        // Not at once, so that it stays out of the first request's way.
        sleep(Duration::from_secs(2)).await;
        loop {
            if let Err(error) = app.engine.apply_retention().await {
                tracing::warn!("old sessions were not deleted: {error}");
            }
            sleep(RETENTION_POLL).await;
        }
    };
    tokio::select! { never = watch => never, never = retain => never }
}
