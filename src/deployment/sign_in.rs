//! How a company's sign-in proxy says who is calling.

use std::net::IpAddr;

use http::HeaderName;
use url::Url;

use super::environment::Reader;
use super::parse_token;
use crate::redact::Secret;

#[derive(Clone, Default)]
pub struct SignInOptions {
    pub jwt: Option<JwtOptions>,
    pub header: Option<HeaderOptions>,
    /// With any, only their members are admitted.
    pub groups: Vec<String>,
}

#[derive(Clone)]
pub struct JwtOptions {
    /// A JWKS, or with `{kid}` in it a PEM file for each key, as AWS's load balancer has.
    pub keys_url: String,
    pub issuer: String,
    pub audience: String,
    pub header: HeaderName,
    pub claim: String,
    pub groups_claim: String,
}

#[derive(Clone)]
pub struct HeaderOptions {
    pub user: HeaderName,
    pub email: HeaderName,
    pub groups: HeaderName,
    pub secret: Secret,
}

pub(super) fn read(vars: &mut Reader) -> SignInOptions {
    let text = |vars: &mut Reader, name| vars.parse(name, str::parse::<String>);
    let header = |vars: &mut Reader, name| vars.parse(name, str::parse::<HeaderName>);

    let keys_url = vars.parse("MUAZ_AUTH_JWKS_URL", parse_keys_url);
    let (issuer, audience) = (text(vars, "MUAZ_AUTH_ISSUER"), text(vars, "MUAZ_AUTH_AUDIENCE"));
    vars.together(&["MUAZ_AUTH_JWKS_URL", "MUAZ_AUTH_ISSUER", "MUAZ_AUTH_AUDIENCE"]);
    let carrier = header(vars, "MUAZ_AUTH_JWT_HEADER").unwrap_or(http::header::AUTHORIZATION);
    let claim = text(vars, "MUAZ_AUTH_CLAIM").unwrap_or_else(|| "sub".into());
    let groups_claim = text(vars, "MUAZ_AUTH_GROUPS_CLAIM").unwrap_or_else(|| "groups".into());
    let jwt = keys_url.zip(issuer).zip(audience).map(|((keys_url, issuer), audience)| JwtOptions {
        keys_url,
        issuer,
        audience,
        header: carrier,
        claim,
        groups_claim,
    });

    let (user, secret) = (header(vars, "MUAZ_AUTH_USER_HEADER"), vars.mounted("MUAZ_AUTH_PROXY_SECRET", parse_token));
    vars.together(&["MUAZ_AUTH_USER_HEADER", "MUAZ_AUTH_PROXY_SECRET"]);
    let email = header(vars, "MUAZ_AUTH_EMAIL_HEADER").unwrap_or(HeaderName::from_static("x-forwarded-email"));
    let groups = header(vars, "MUAZ_AUTH_GROUPS_HEADER").unwrap_or(HeaderName::from_static("x-forwarded-groups"));
    let header = user.zip(secret).map(|(user, secret)| HeaderOptions { user, email, groups, secret });

    SignInOptions { jwt, header, groups: vars.list("MUAZ_AUTH_GROUPS").unwrap_or_default() }
}

/// Whoever can change the keys on their way can sign in as anyone.
fn parse_keys_url(value: &str) -> Result<String, &'static str> {
    let is_loopback = |host: &str| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    let is_safe =
        |url: Url| url.scheme() == "https" || (url.scheme() == "http" && url.host_str().is_some_and(is_loopback));
    if Url::parse(value).is_ok_and(is_safe) {
        Ok(value.into())
    } else {
        Err("must be an https URL, or http on loopback")
    }
}
