//! A request's id, span and measure, and the headers that take them from one process to the next.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request};
use axum::middleware::{self};
use axum::response::{IntoResponse, Response};
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, header};
use http_body_util::BodyExt;
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{FutureExt, SpanKind, TraceContextExt, TraceId};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

use super::{Histogram, Operation, measures};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const TRACEPARENT: &str = "traceparent";
const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

static REQUESTS: Histogram = Histogram::seconds("http.server.request.duration", "Requests, to the end of the response");

struct Serving {
    id: HeaderValue,
    /// The pattern, since a path itself may hold a user's file name.
    route: OnceLock<String>,
}

/// Gives the current request its route's pattern.
pub fn name_route(pattern: &str) {
    serving().inspect(|serving| _ = serving.route.get_or_init(|| pattern.into()));
}

/// Does so for each of a router's routes.
pub fn name_routes<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    router.route_layer(middleware::map_request(async |request: Request| {
        request.extensions().get::<MatchedPath>().inspect(|route| name_route(route.as_str()));
        request
    }))
}

/// The handler of `GET /metrics`.
pub async fn metrics() -> Response {
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], measures::scrape()).into_response()
}

/// Wraps every request.
pub async fn observe<F: Future<Output = Response>>(request: Request, next: impl FnOnce(Request) -> F) -> Response {
    let serving = Arc::new(Serving { id: id_for(request.headers()), route: OnceLock::new() });
    let method = METHODS.into_iter().find(|known| request.method() == *known).unwrap_or("_OTHER");
    let mut operation = {
        let parent = request.headers().get(TRACEPARENT).and_then(|value| value.to_str().ok());
        let _current = continuing(Context::new().with_value(serving.clone()), parent).attach();
        let mut labels = Vec::with_capacity(4);
        labels.push(("http.request.method", method.into()));
        if ["/healthz", "/readyz", "/metrics"].contains(&request.uri().path()) {
            Operation::untraced(&REQUESTS, labels)
        } else {
            Operation::begin(format_args!("{method}"), SpanKind::Server, &REQUESTS, labels)
        }
    };
    operation.note("muaz.request.id", || serving.id.to_str().unwrap_or_default().to_owned());
    let mut response = operation.within(next(request)).await;

    let (status, route) = (response.status(), serving.route.get().map(String::as_str));
    if let Some(route) = route {
        operation.labels.push(("http.route", route.to_owned().into()));
        if operation.has_span {
            operation.context.span().update_name(format!("{method} {route}"));
        }
    }
    operation.labels.push(("http.response.status_code", status.as_str().to_owned().into()));
    operation.failure = status.is_server_error().then(|| status.as_str().to_owned().into());
    if tracing::enabled!(tracing::Level::DEBUG) {
        let _current = operation.context.clone().attach();
        tracing::debug!(method, route, status = status.as_u16(), "answered");
    }
    response.headers_mut().insert(REQUEST_ID, serving.id.clone());
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    // A stream owns its operation, which so ends with it.
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _ = &operation;
            error
        }))
    })
}

/// A proxy's id is kept if it looks like one.
fn id_for(headers: &HeaderMap) -> HeaderValue {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let given = headers.get(REQUEST_ID).filter(|id| (1..=64).contains(&id.len()) && id.as_bytes().iter().all(is_plain));
    let text = given.map_or_else(|| format!("{:016x}", rand::random::<u64>()).into(), |id| id.as_bytes().to_vec());
    HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static("unknown"))
}

/// `tracestate` and `baggage` are left behind: they are free text, which would end up in the operator's traces.
fn continuing(context: Context, traceparent: Option<&str>) -> Context {
    let Some(traceparent) = traceparent else { return context };
    let carrier = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&context, &carrier)
}

/// Lets [`resume`] find the current request in its extensions.
pub fn suspend(request: &mut Extensions) {
    request.insert(Context::current());
}

/// Takes a request up again in a task that a library started. A `traceparent` in the message itself comes first.
pub fn resume<F: Future>(
    request: Option<&Extensions>,
    traceparent: Option<&str>,
    work: F,
) -> impl Future<Output = F::Output> + use<F> {
    let context = request.and_then(Extensions::get::<Context>).cloned().unwrap_or_default();
    let named = continuing(context.clone(), traceparent);
    let same_trace = named.span().span_context().trace_id() == context.span().span_context().trace_id();
    work.with_context(if same_trace { context } else { named })
}

fn serving() -> Option<Arc<Serving>> {
    Context::map_current(|context| context.get().cloned())
}

pub fn request_id() -> Option<String> {
    serving()?.id.to_str().ok().map(String::from)
}

pub fn trace_id() -> Option<String> {
    let id = Context::map_current(|context| context.span().span_context().trace_id());
    (id != TraceId::INVALID).then(|| id.to_string())
}

/// The current span as a parent; or the caller's own, where this process exports none.
pub fn traceparent() -> Option<String> {
    trace_id()?;
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject(&mut carrier);
    carrier.remove(TRACEPARENT)
}

/// For a request that is passed on to another muaz.
pub fn propagate(headers: &mut HeaderMap) {
    headers.remove(TRACEPARENT);
    if let Some(parent) = traceparent().and_then(|parent| parent.parse().ok()) {
        headers.insert(TRACEPARENT, parent);
    }
    if let Some(serving) = serving() {
        headers.insert(REQUEST_ID, serving.id.clone());
    }
}
