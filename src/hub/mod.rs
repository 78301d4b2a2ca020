//! The front door to many gateways: it learns who is calling, and passes the request to that scope's gateway.
//!
//! It keeps nothing that matters, so replicas run side by side.

mod forward;
mod tenants;
mod users;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::HeaderMap;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

pub use self::forward::Upstream;
pub use self::tenants::Policy;
use self::tenants::Tenants;
pub use self::users::Uids;
use crate::deployment::{Deployment, Scope, StoreLocation};
use crate::error::{Code, Result};
use crate::gateway::access::authorize;
use crate::gateway::entrance::{self, Entrance};
use crate::gateway::server::{self, Connections, Stop};
use crate::identity::record::Record;
use crate::identity::{HubToken, SignIn, Visitor, bearer, is_secret, while_authorized};
use crate::services::Services;
use crate::store::Site;
use crate::telemetry::{self, Histogram, Operation};

static REACHING: Histogram =
    Histogram::seconds("muaz.hub.connect.duration", "Reaching a gateway on this machine, and waking it if need be");

/// Where the tenants' gateways are.
pub enum Placement {
    Upstream(Upstream),
    Local(Policy),
}

enum Gateways {
    Upstream(Upstream),
    Local(Arc<Tenants>),
}

type App = Arc<Shared>;

struct Shared {
    deployment: Arc<Deployment>,
    site: Site,
    entrance: Entrance,
    sign_in: SignIn,
    gateways: Gateways,
    /// The requests that are being passed on. It is closed once the hub drains.
    passing: TaskTracker,
}

pub struct Hub {
    app: App,
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Hub {
    pub async fn bind(deployment: Deployment, placement: Placement, host: &str, port: u16) -> Result<Self> {
        if deployment.keys.master.is_none() {
            return Err(Code::InvalidEnvironment
                .error("a hub needs MUAZ_MASTER_KEY, from which each scope's keys are derived")
                .hint("set it to the output of `openssl rand -base64 32`, and keep it"));
        }
        if matches!(deployment.store, StoreLocation::Memory) {
            return Err(Code::InvalidEnvironment.error("MUAZ_STORE: a hub and its gateways cannot share `memory`"));
        }
        let (services, site) = Services::connect(deployment).await?;
        let gateways = match placement {
            Placement::Upstream(upstream) => Gateways::Upstream(upstream),
            Placement::Local(policy) => Gateways::Local(Tenants::new(&services, policy)?),
        };
        site.check(&services.store).await?;
        let (listener, address) = server::listen(host, port).await?;
        let deployment = services.deployment.clone();
        let app = Shared {
            entrance: Entrance { public_url: deployment.public_url.clone(), on_loopback: address.ip().is_loopback() },
            sign_in: SignIn::new(&deployment.sign_in, &services.egress),
            passing: TaskTracker::new(),
            deployment,
            site,
            gateways,
        };
        Ok(Self { app: Arc::new(app), listener, address })
    }

    /// Serves until SIGTERM or SIGINT, and then drains. `ready` is called once signals are heard.
    pub async fn run(self, ready: impl FnOnce()) -> Result<()> {
        let (Self { app, listener, .. }, mut stop) = (self, Stop::listen()?);
        ready();
        let lifetime = async {
            stop.asked().await;
            app.passing.close();
            let drained = async {
                match &app.gateways {
                    Gateways::Local(tenants) => tenants.drain().await,
                    Gateways::Upstream(_) => {
                        _ = tokio::time::timeout(app.deployment.shutdown_grace, app.passing.wait()).await
                    }
                }
            };
            tokio::select! { () = drained => {}, () = stop.insisted() => {} }
        };
        server::serve(listener, connections(&app), lifetime).await;
        Ok(())
    }
}

fn connections(app: &App) -> Connections {
    let routes = Router::new()
        .route("/healthz", get(server::liveness))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .fallback(pass_on)
        .with_state(app.clone());
    let (app, routes) = (app.clone(), telemetry::name_routes(routes));
    Connections::new(move |request| {
        let (app, routes) = (app.clone(), routes.clone());
        Box::pin(telemetry::observe(request, async move |mut request| {
            entrance::secure(match app.entrance.admit(&mut request) {
                Ok(()) => server::through(&routes, request).await,
                Err(error) => error.into_response(),
            })
        }))
    })
}

async fn ready(State(app): State<App>) -> Result<Json<Value>> {
    if app.passing.is_closed() {
        return Err(shutting_down());
    }
    server::readiness(app.site.open(&Scope::local())?.check().await)
}

async fn metrics(State(app): State<App>, headers: HeaderMap) -> Result<Response> {
    if !bearer(&headers)
        .zip(app.deployment.gateway_token.as_ref())
        .is_some_and(|(given, token)| is_secret(given, token))
    {
        return Err(
            Code::Unauthorized.error("the hub's metrics take its MUAZ_GATEWAY_TOKEN, as `Authorization: Bearer TOKEN`")
        );
    }
    Ok(telemetry::metrics().await)
}

async fn pass_on(State(app): State<App>, request: Request) -> Result<Response> {
    if let Some(holder) = app.token_holder(request.headers()).await? {
        let sent = Arc::new((app.clone(), request.headers().clone()));
        let check = move || {
            let sent = sent.clone();
            async move { sent.0.token_holder(&sent.1).await.map(drop) }
        };
        return while_authorized(app.forward(holder, request), check).await;
    }
    let person = app.sign_in.person(request.headers()).await?.ok_or_else(|| {
        Code::Unauthorized
            .error("sign in through the proxy, or send a hub token as `Authorization: Bearer TOKEN`")
            .hint("`muaz hub token SCOPE` prints one")
    })?;
    app.forward(person, request).await
}

impl Shared {
    async fn forward(&self, (scope, visitor): (Scope, Visitor), request: Request) -> Result<Response> {
        authorize(visitor.role, request.uri().path())?;
        let (passing, assertion) = (self.passing.token(), || visitor.assert(&self.deployment.keys, &scope));
        match &self.gateways {
            Gateways::Upstream(upstream) => forward::response(
                &scope,
                upstream.send(&scope, forward::request(request, assertion()?)?).await,
                passing,
            ),
            Gateways::Local(tenants) => {
                let (connection, place) =
                    Operation::internal("connect", &REACHING).watch(tenants.connect(&scope)).await?;
                let response = forward::send(connection, forward::request(request, assertion()?)?).await;
                forward::response(&scope, response, (passing, place))
            }
        }
    }

    /// `None` if the request has no hub token; an error if it has one that does not hold.
    async fn token_holder(&self, headers: &HeaderMap) -> Result<Option<(Scope, Visitor)>> {
        let Some((scope, token)) = HubToken::sent(headers, &self.deployment.keys)? else { return Ok(None) };
        // Read each time, so that a revocation holds at once on every replica.
        let store = self.site.open(&scope)?;
        match tokio::try_join!(Record::read(&store), store.check()) {
            Ok((record, ())) if record.generation == Some(token.generation) => Ok(Some((scope, token.visitor()))),
            Err(error) if error.code != Code::ScopePurged => Err(error),
            _ => Err(HubToken::refusal()),
        }
    }
}

fn shutting_down() -> crate::error::Error {
    Code::ShuttingDown.error("this hub is shutting down")
}
