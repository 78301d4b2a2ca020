//! Which code answers a request.
//!
//! The probes and the MCP endpoints are matched by hand, and the rest is built at its first use. So a gateway is ready
//! before it has a router, and one that only passes calls on never has one.

use std::sync::{Arc, OnceLock};

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Router, middleware};
use http::header::ALLOW;
use http::{Method, StatusCode};

use super::server::{self, Connections};
use super::{App, access, api, mcp, openai, ui};
use crate::error::{Error, Result};
use crate::telemetry;

struct Routes {
    app: App,
    rest: OnceLock<Router>,
}

pub(super) fn connections(app: &App) -> Connections {
    let routes = Arc::new(Routes { app: app.clone(), rest: OnceLock::new() });
    Connections::new(move |request| {
        let routes = routes.clone();
        Box::pin(async move {
            let answer = |request| async { routes.answer(request).await.into_response() };
            telemetry::observe(request, |request| access::guard(&routes.app, request, answer)).await
        })
    })
}

impl Routes {
    async fn answer(&self, request: Request) -> Result<Response> {
        let (app, path) = (&self.app, request.uri().path());
        match path {
            "/mcp" | "/mcp/direct" => {
                telemetry::name_route(path);
                let ((_, client), direct) = (app.caller(request.headers(), path).await?, path != "/mcp");
                match *request.method() {
                    Method::POST => app.until_revoked(client.clone(), mcp::serve(app, client, direct, request)).await,
                    _ => Ok(only("POST")),
                }
            }
            "/healthz" | "/readyz" => {
                telemetry::name_route(path);
                match *request.method() {
                    Method::GET | Method::HEAD if path == "/healthz" => Ok(server::liveness().await.into_response()),
                    Method::GET | Method::HEAD => {
                        app.engine.ensure_open()?;
                        Ok(server::readiness(app.services.store.check().await).into_response())
                    }
                    _ => Ok(only("GET,HEAD")),
                }
            }
            _ => Ok(server::through(self.rest.get_or_init(|| router(app)), request).await),
        }
    }
}

fn only(methods: &'static str) -> Response {
    (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, methods)]).into_response()
}

fn router(app: &App) -> Router {
    let routes = api::router()
        .merge(openai::router())
        .route("/metrics", get(telemetry::metrics))
        .route_layer(middleware::from_fn_with_state(app.clone(), access::authenticate))
        .merge(ui::router())
        .fallback(async || Error::not_found("there is no such route"))
        .with_state(app.clone());
    telemetry::name_routes(routes)
}
