//! Who may make a request: the Host and Origin checks, then the token or the cookie.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cookie::Cookie;
use http::header::{self, HeaderName};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};

use super::credentials::Pass;
use super::{App, Shared, reply};
use crate::audit::Actor;
use crate::error::{Code, Result};
use crate::mcp_gateway::clients::{Client, Role};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Wraps every request.
pub async fn guard(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let mut response = match app.check_provenance(request.headers()) {
        Ok(()) => {
            app.strip_prefix(&mut request);
            reply::in_error_format(next.run(request).await).await
        }
        Err(error) => error.into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Wraps every route but the public ones, and tells handlers who is calling.
pub async fn authenticate(State(app): State<App>, mut request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let (actor, client) = match (app.identify(headers), bearer(headers)) {
        (Some(actor), _) => (actor, Some(Client::admin())),
        (None, Some(token)) => (Actor::Api, app.mcp.clients.with_token(token).await?),
        (None, None) => (Actor::Anonymous, None),
    };
    let client = client.ok_or_else(|| {
        Code::Unauthorized
            .error("send a token that has not been revoked, as `Authorization: Bearer TOKEN`")
            .hint("`muaz token NAME` prints one")
    })?;
    let path = request.uri().path();
    let under = |root: &str| path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    match client.role {
        Role::Agent if !under("/mcp") => return Err(Code::Forbidden.error("this token is for /mcp only")),
        Role::Chat if !under("/api/sessions") && !under("/v1") => {
            return Err(Code::Forbidden.error("this token is for /api/sessions and /v1 only"));
        }
        Role::Admin | Role::Agent | Role::Chat => {}
    }
    request.extensions_mut().insert(actor);
    request.extensions_mut().insert(client);
    Ok(next.run(request).await)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Shared {
    /// Only the admin is known here.
    pub(super) fn identify(&self, headers: &HeaderMap) -> Option<Actor> {
        if bearer(headers).is_some_and(|token| self.credentials.is_token(token)) {
            return Some(Actor::Api);
        }
        let mut cookies =
            Cookie::split_parse(String::from_utf8_lossy(headers.get(header::COOKIE)?.as_bytes())).flatten();
        let name = self.credentials.cookie_name();
        cookies
            .any(|cookie| cookie.name() == name && self.credentials.accepts(Pass::Cookie, cookie.value()))
            .then_some(Actor::Browser)
    }

    /// The path of the gateway's root as browsers see it, with its trailing slash.
    pub(super) fn public_path(&self) -> Option<&str> {
        self.services.deployment.public_url.as_ref().map(url::Url::path)
    }

    /// The address of one of this gateway's paths, as the caller's browser reaches it.
    pub(super) fn outside_url(&self, headers: &HeaderMap, path: &str) -> Result<url::Url> {
        let own = || {
            text(headers, header::ORIGIN)
                .map_or_else(|| format!("http://{}", text(headers, header::HOST).unwrap_or_default()), String::from)
        };
        let base = self.services.deployment.public_url.clone().map_or_else(|| own().parse(), Ok);
        base.and_then(|base: url::Url| base.join(path)).map_err(crate::error::Error::invalid)
    }

    /// Shuts out other sites' pages, and names that have been pointed at this machine.
    fn check_provenance(&self, headers: &HeaderMap) -> Result<()> {
        let public = self.services.deployment.public_url.as_ref();
        let host = text(headers, header::HOST).unwrap_or_default();
        let name = host.parse::<Authority>().map(|authority| authority.host().to_lowercase()).unwrap_or_default();
        let loopback =
            name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let refuse = |what: &str| {
            Code::Forbidden
                .error(format_args!("this gateway does not answer to that {what}"))
                .hint("behind a proxy, set MUAZ_PUBLIC_URL")
        };
        if self.on_loopback && !loopback && public.and_then(url::Url::host_str) != Some(&name) {
            return Err(refuse("Host"));
        }
        let Some(origin) = text(headers, header::ORIGIN) else { return Ok(()) };
        let same_host = origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
        let known = public.is_some_and(|public| public.origin().ascii_serialization() == origin);
        if known || (same_host && (loopback || public.is_none())) { Ok(()) } else { Err(refuse("Origin")) }
    }

    /// Some proxies take the sub-path off, and some leave it on.
    fn strip_prefix(&self, request: &mut Request) {
        let prefix = self.public_path().unwrap_or_default().trim_end_matches('/');
        let target = request.uri().path_and_query().map_or("", |target| target.as_str());
        let rest = target
            .strip_prefix(prefix)
            .filter(|rest| !prefix.is_empty() && (rest.is_empty() || rest.starts_with(['/', '?'])));
        if let Some(uri) = rest.and_then(|rest| format!("/{}", rest.trim_start_matches('/')).parse().ok()) {
            *request.uri_mut() = uri;
        }
    }
}
