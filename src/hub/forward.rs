//! Passing a request to a gateway and its response back, as streams.

use std::str::FromStr;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Version};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use url::Url;

use crate::deployment::{Proxies, Scope};
use crate::egress::{Egress, Reach};
use crate::error::{Code, Error, Result, causes};
use crate::identity::ASSERTION_HEADER;

const SCOPE: &str = "{scope}";
/// The only headers that a gateway is sent, since a proxy may put the caller's credentials in any other.
const PASSED: &[&str] =
    &["cache-control", "host", "last-event-id", "origin", "range", "referer", "user-agent", "x-requested-with"];
const PASSED_FAMILIES: &[&str] = &["accept", "content-", "if-", "mcp-", "sec-fetch-"];
/// Those of one connection, and cookies, which are the proxy's on this origin.
const NOT_RETURNED: &[&str] = &["connection", "keep-alive", "set-cookie", "trailer", "transfer-encoding", "upgrade"];

/// Gateways that run elsewhere, each at an address that has its scope's DNS-safe name in it.
#[derive(Clone)]
pub struct Upstream {
    template: String,
    egress: Egress,
}

impl FromStr for Upstream {
    type Err = &'static str;

    fn from_str(template: &str) -> Result<Self, Self::Err> {
        // A cluster's services are reached directly, whatever proxy leads out of it.
        let upstream =
            Self { template: template.trim_end_matches('/').into(), egress: Egress::new(Proxies::default()) };
        let is_plain = |url: Url| matches!(url.scheme(), "http" | "https") && crate::redact::url(&url) == url.as_str();
        if template.contains(SCOPE) && upstream.base(&Scope::local()).is_ok_and(is_plain) {
            return Ok(upstream);
        }
        Err("expected an address with {scope} in it, such as http://muaz-{scope}.tenants.svc")
    }
}

impl Upstream {
    pub(super) async fn send(&self, scope: &Scope, request: Request) -> Result<Response> {
        let (base, (mut head, body)) = (self.base(scope)?, request.into_parts());
        let mut url = base.clone();
        // Alone first, so that `..` cannot climb out of the upstream's own path.
        url.set_path(head.uri.path());
        url.set_path(&format!("{}{}", base.path().trim_end_matches('/'), url.path()));
        url.set_query(head.uri.query());
        head.headers.remove(header::HOST);
        let mut request = reqwest::Request::new(head.method, url);
        *request.headers_mut() = head.headers;
        *request.body_mut() = (!body.is_end_stream()).then(|| reqwest::Body::wrap_stream(body.into_data_stream()));
        Ok(http::Response::from(self.egress.send(request, Reach::Private).await?).map(Body::new))
    }

    fn base(&self, scope: &Scope) -> Result<Url> {
        self.template.replace(SCOPE, &scope.dns_name()).parse().map_err(Error::invalid)
    }
}

/// The request as a gateway is to see it: with the hub's assertion in place of the caller's credentials.
pub fn request(mut request: Request, assertion: String) -> Result<Request> {
    let is_passed = |name: &HeaderName| {
        PASSED.contains(&name.as_str()) || PASSED_FAMILIES.iter().any(|start| name.as_str().starts_with(start))
    };
    let passed = request.headers().iter().filter(|(name, _)| is_passed(name));
    let mut headers: HeaderMap = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
    let mut assertion = HeaderValue::try_from(assertion).map_err(|error| Code::Internal.error(error))?;
    assertion.set_sensitive(true);
    headers.insert(ASSERTION_HEADER, assertion);
    crate::telemetry::propagate(&mut headers);
    (*request.headers_mut(), *request.version_mut()) = (headers, Version::HTTP_11);
    Ok(request)
}

/// The connection serves this one request, and closes when its response has been read or dropped.
pub async fn send(connection: UnixStream, request: Request) -> Result<Response> {
    let exchange = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    };
    exchange.await.map(|response| response.map(Body::new)).map_err(|error| Code::Network.error(causes(&error)))
}

/// The response as the caller is to see it. `held` lasts as long as its body.
pub fn response(scope: &Scope, response: Result<Response>, held: impl Send + 'static) -> Result<Response> {
    let mut response = response.map_err(|error| {
        tracing::warn!(%scope, "a gateway did not answer: {error}");
        Code::Network.error("your gateway did not answer, and may or may not have acted on this request")
    })?;
    for name in NOT_RETURNED {
        response.headers_mut().remove(*name);
    }
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _ = &held;
            error
        }))
    }))
}
