//! The one way to make an HTTP request.
//!
//! Each request states its [`Reach`], which is checked against the addresses really connected to.
//! Redirects are never followed behind the caller's back. Clients are built at first use, and the
//! system's certificates are loaded only for TLS.

mod address;
pub mod aws;
mod tls;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Method, Proxy, Request, Response, StatusCode, header};
use url::{Host, Url};

pub use self::address::Reach;
use self::tls::Trust;
use crate::deployment::Proxies;
use crate::error::{Code, Error, Result, causes, lock};
use crate::redact;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 10;

#[derive(Clone)]
pub struct Egress {
    proxies: Proxies,
    clients: Arc<Mutex<HashMap<Route, Client>>>,
    trust: Arc<Trust>,
}

/// Each route has its own pool, so a connection made under a wide reach never serves a narrow one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Route {
    Direct(Reach),
    Proxied,
}

impl Egress {
    pub fn new(proxies: Proxies) -> Self {
        Self { proxies, clients: Arc::default(), trust: Trust::new() }
    }

    /// Sends one request. The caller bounds the time that it waits.
    pub async fn send(&self, request: Request, reach: Reach) -> Result<Response> {
        let url = request.url().clone();
        self.client_for(&url, reach).await?.execute(request).await.map_err(|error| failure(&url, error))
    }

    /// For a library that makes its own requests. It must send them to this URL's origin alone.
    pub async fn client_for(&self, url: &Url, reach: Reach) -> Result<Client> {
        if url.scheme() == "https" {
            self.trust.prepare();
        }
        self.client(self.route(url, reach).await?)
    }

    /// Sends a request and follows its redirects, each of which `admit` must pass.
    pub async fn follow(&self, mut request: Request, admit: impl Fn(&Url) -> Result<Reach>) -> Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let mut next = request.try_clone().ok_or_else(|| Code::Internal.error("a streamed body cannot repeat"))?;
            let reach = admit(request.url())?;
            let response = self.send(request, reach).await?;
            let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok(response) };
            let target = response.url().join(&String::from_utf8_lossy(location.as_bytes()));
            let target = target.map_err(|error| Code::Network.error(format_args!("bad redirect: {error}")))?;
            if target.origin() != next.url().origin() {
                let headers = next.headers().iter().filter(|(_, value)| !value.is_sensitive());
                *next.headers_mut() = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
            }
            if !matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT) {
                (*next.method_mut(), *next.body_mut()) = (Method::GET, None);
            }
            *next.url_mut() = target;
            request = next;
        }
        Err(Code::Network.error(format_args!("more than {MAX_REDIRECTS} redirects")))
    }

    async fn route(&self, url: &Url, reach: Reach) -> Result<Route> {
        let (host, literal) = match url.host().filter(|_| matches!(url.scheme(), "http" | "https")) {
            Some(Host::Domain(name)) => (name, None),
            Some(Host::Ipv4(address)) => ("", Some(IpAddr::V4(address))),
            Some(Host::Ipv6(address)) => ("", Some(IpAddr::V6(address))),
            None => return Err(Error::invalid(format_args!("{} is not an http or https URL", redact::url(url)))),
        };
        // The resolver never sees a literal address.
        if let Some(address) = literal {
            admit_address(&address.to_string(), address, reach)?;
        }
        let on_this_link = |address| matches!(Reach::needed_for("", address), Reach::ThisMachine | Reach::Operator);
        if host == "localhost" || literal.is_some_and(on_this_link) || !self.uses_proxy(url) {
            return Ok(Route::Direct(reach));
        }
        // The proxy does the connecting. A name that only it can resolve is its to judge.
        if literal.is_none() && reach != Reach::Operator {
            match resolve(host, reach).await {
                Err(error) if error.code == Code::Forbidden => return Err(error),
                _ => {}
            }
        }
        Ok(Route::Proxied)
    }

    fn uses_proxy(&self, url: &Url) -> bool {
        let proxy = if url.scheme() == "https" { &self.proxies.https } else { &self.proxies.http };
        proxy.as_ref().zip(url.origin().ascii_serialization().parse().ok()).is_some_and(|(proxy, origin)| {
            Matcher::builder()
                .all(proxy.expose())
                .no(self.proxies.except.as_str())
                .build_lossy()
                .intercept(&origin)
                .is_some()
        })
    }

    fn client(&self, route: Route) -> Result<Client> {
        let mut clients = lock(&self.clients);
        if let Some(client) = clients.get(&route) {
            return Ok(client.clone());
        }
        let tls = self.trust.config().map_err(|error| Code::Internal.error(error))?;
        let client = self.build(route, tls).map_err(|error| {
            Code::Network
                .error(format_args!("cannot set up the HTTP client: {}", causes(&error.without_url())))
                .hint("check the proxy variables")
        })?;
        Ok(clients.entry(route).or_insert(client).clone())
    }

    fn build(&self, route: Route, tls: rustls::ClientConfig) -> reqwest::Result<Client> {
        let mut builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("muaz/", env!("CARGO_PKG_VERSION")));
        match route {
            Route::Direct(reach) => builder = builder.dns_resolver(Guard(reach)),
            Route::Proxied => {
                if let Some(proxy) = &self.proxies.http {
                    builder = builder.proxy(Proxy::http(proxy.expose())?);
                }
                if let Some(proxy) = &self.proxies.https {
                    builder = builder.proxy(Proxy::https(proxy.expose())?);
                }
            }
        }
        builder.build()
    }
}

/// A response's body up to `limit` bytes, and whether there was more.
pub async fn read_capped(mut response: Response, limit: usize) -> Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| failure(response.url(), error))? {
        let room = limit - body.len();
        body.extend_from_slice(&chunk[..chunk.len().min(room)]);
        if chunk.len() > room {
            return Ok((body, true));
        }
    }
    Ok((body, false))
}

/// A header value that debug output hides and that a redirect does not carry to another origin.
pub fn sensitive_header(name: &str, value: &str) -> Result<header::HeaderValue> {
    let mut value = header::HeaderValue::from_str(value.trim()).map_err(|_| {
        Code::InvalidSettings.error(format_args!("the value for {name} has characters that a header cannot hold"))
    })?;
    value.set_sensitive(true);
    Ok(value)
}

/// How long a server asks to be left alone, in seconds or until a date.
pub fn retry_after(headers: &header::HeaderMap) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    match value.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            jiff::fmt::rfc2822::parse(value).ok()?.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()
        }
    }
}

pub fn failure(url: &Url, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let mut sources = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    if let Some(ours) = sources.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    let (url, cause) = (redact::url(url), causes(&error));
    if cause.contains("certificate") {
        return Code::Forbidden
            .error(format_args!("the TLS certificate of {url} is not trusted: {cause}"))
            .hint("add its CA to the system's store, or name it in SSL_CERT_FILE");
    }
    Code::Network.error(format_args!("cannot reach {url}: {cause}"))
}

fn admit_address(host: &str, address: IpAddr, reach: Reach) -> Result<()> {
    let needed = Reach::needed_for(host, address);
    if needed <= reach {
        return Ok(());
    }
    Err(Code::Forbidden.error(format_args!("{host} is {} address, which is not allowed here", needed.noun())))
}

async fn resolve(host: &str, reach: Reach) -> Result<Vec<SocketAddr>> {
    let found = tokio::net::lookup_host((host, 0)).await;
    admitted(host, found.map_err(|error| Code::Network.error(format_args!("cannot resolve {host}: {error}")))?, reach)
}

/// The addresses within reach; an error if there are none.
fn admitted(host: &str, found: impl Iterator<Item = SocketAddr>, reach: Reach) -> Result<Vec<SocketAddr>> {
    let (good, bad): (Vec<_>, Vec<_>) = found.partition(|found| Reach::needed_for(host, found.ip()) <= reach);
    if let (None, Some(first)) = (good.first(), bad.first()) {
        admit_address(host, first.ip(), reach)?;
    }
    Ok(good)
}

struct Guard(Reach);

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = self.0;
        Box::pin(async move { Ok(Box::new(resolve(name.as_str(), reach).await?.into_iter()) as Addrs) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deployment::{Deployment, Role};

    #[test]
    fn a_name_connects_only_to_its_admitted_addresses() {
        let found = |addresses: &[&str]| {
            let addresses = addresses.iter().map(|address| address.parse().unwrap());
            admitted("rebind.example", addresses, Reach::Public)
        };
        assert_eq!(found(&["10.0.0.1:0", "93.184.216.34:0"]).unwrap(), ["93.184.216.34:0".parse().unwrap()]);
        let refusal = found(&["169.254.169.254:0"]).unwrap_err();
        assert_eq!(refusal.message, "rebind.example is a link-local or metadata address, which is not allowed here");
    }

    #[tokio::test]
    async fn a_literal_address_is_judged_before_any_connection() {
        let egress = Egress::new(Proxies::default());
        for url in ["http://169.254.169.254/", "http://2852039166/", "http://[::ffff:a9fe:a9fe]/"] {
            let refusal = egress.route(&url.parse().unwrap(), Reach::Private).await.err().unwrap();
            assert_eq!(refusal.code, Code::Forbidden, "{url}");
        }
    }

    #[tokio::test]
    async fn loopback_and_excepted_hosts_bypass_the_proxy() {
        let environment = [("HOME", "/h"), ("all_proxy", "proxy.test:3128"), ("NO_PROXY", "other.test, .corp.test")];
        let deployment = Deployment::read(environment.into_iter().collect(), None, Role::Command).unwrap();
        let egress = Egress::new(deployment.proxies);
        let cases = [
            ("https://a.test", true),
            ("http://a.test", true),
            ("https://a.corp.test", false),
            ("http://localhost:1", false),
        ];
        for (url, proxied) in cases {
            let route = egress.route(&url.parse().unwrap(), Reach::Operator).await.unwrap();
            assert_eq!(route == Route::Proxied, proxied, "{url}");
        }
    }
}
