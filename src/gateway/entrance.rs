//! What a gateway and a hub both do first and last: the Host and Origin checks, the sub-path, and the security headers.

use std::net::IpAddr;

use axum::extract::Request;
use axum::response::Response;
use http::header::{self, HeaderName};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};
use url::Url;

use crate::error::{Code, Result};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Entrance {
    pub public_url: Option<Url>,
    pub on_loopback: bool,
}

impl Entrance {
    pub fn admit(&self, request: &mut Request) -> Result<()> {
        self.check_provenance(request.headers()).map(|()| self.strip_prefix(request))
    }

    /// Shuts out other sites' pages, and names that have been pointed at this machine.
    fn check_provenance(&self, headers: &HeaderMap) -> Result<()> {
        let public = self.public_url.as_ref();
        let host = text(headers, header::HOST).unwrap_or_default();
        let name = host.parse::<Authority>().map(|authority| authority.host().to_lowercase()).unwrap_or_default();
        let loopback =
            name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let refuse = |what: &str| {
            Code::Forbidden
                .error(format_args!("muaz does not answer to that {what}"))
                .hint("behind a proxy, set MUAZ_PUBLIC_URL")
        };
        if self.on_loopback && !loopback && public.and_then(Url::host_str) != Some(&name) {
            return Err(refuse("Host"));
        }
        let Some(origin) = text(headers, header::ORIGIN) else { return Ok(()) };
        let same_host = origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
        let known = public.is_some_and(|public| public.origin().ascii_serialization() == origin);
        if known || (same_host && (loopback || public.is_none())) { Ok(()) } else { Err(refuse("Origin")) }
    }

    /// Some proxies take the sub-path off, and some leave it on.
    fn strip_prefix(&self, request: &mut Request) {
        let prefix = self.public_url.as_ref().map_or("", Url::path).trim_end_matches('/');
        let target = request.uri().path_and_query().map_or("", |target| target.as_str());
        let rest = target
            .strip_prefix(prefix)
            .filter(|rest| !prefix.is_empty() && (rest.is_empty() || rest.starts_with(['/', '?'])));
        if let Some(uri) = rest.and_then(|rest| format!("/{}", rest.trim_start_matches('/')).parse().ok()) {
            *request.uri_mut() = uri;
        }
    }
}

pub fn secure(mut response: Response) -> Response {
    let headers = response.headers_mut();
    // With `nosniff`, no browser takes JSON for a page.
    let may_be_a_page = headers.get(header::CONTENT_TYPE).is_none_or(|kind| kind != "application/json");
    let mut set = |name, value| _ = headers.entry(name).or_insert(value);
    set(header::X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
    set(header::CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
    if may_be_a_page {
        set(header::CONTENT_SECURITY_POLICY, const { HeaderValue::from_static(POLICY) });
        set(header::REFERRER_POLICY, const { HeaderValue::from_static("same-origin") });
    }
    response
}

pub(super) fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
