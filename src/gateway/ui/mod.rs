//! The browser UI. Pages are rendered here, and everything that they load is inside the binary.
//!
//! A form is posted by the page's script, which shows a refusal beside its field. So what was typed stays in the
//! browser, and no key is ever written back into a page.

mod agents;
mod assets;
mod chat;
mod connectors;
mod dashboard;
mod form;
mod highlight;
mod input;
mod levels;
mod library;
pub mod markdown;
mod page;
mod providers;
mod settings;
mod show;
mod sign_in;
mod usage;

use std::sync::{Arc, OnceLock};

use axum::extract::{Request, State};
use axum::routing::{any, get};
use axum::{Router, middleware};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tower_http::compression::CompressionLayer;

use super::App;
use crate::error::Error;

/// Takes every path that nothing else does. Its routes are built at the first visit, which many gateways never get.
pub fn router() -> Router<App> {
    let built = Arc::new(OnceLock::new());
    let serve = any(async move |State(app): State<App>, request: Request| {
        built.get_or_init(|| TowerToHyperService::new(routes(app))).call(request).await
    });
    Router::new().route("/", serve.clone()).route("/{*page}", serve)
}

fn routes(app: App) -> Router {
    let pages = [
        chat::routes(),
        agents::routes(),
        providers::routes(),
        connectors::routes(),
        library::routes(),
        dashboard::routes(),
        usage::routes(),
        settings::routes(),
    ];
    pages
        .into_iter()
        .fold(Router::new(), Router::merge)
        .route_layer(middleware::from_fn_with_state(app.clone(), page::admit))
        .merge(sign_in::routes())
        .route("/static/{*file}", get(assets::serve))
        .fallback(async || Error::not_found("there is no such route"))
        // It leaves event streams and images alone.
        .layer(CompressionLayer::new())
        .with_state(app)
}
