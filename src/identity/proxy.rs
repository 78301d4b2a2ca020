//! The person that a sign-in proxy names, by a JWT or by a header and a shared secret.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};

use super::jwt::Verifier;
use super::{Visitor, bearer, is_secret, only, refuse};
use crate::deployment::{HeaderOptions, Scope, SignInOptions};
use crate::egress::Egress;
use crate::error::{Code, Result};
use crate::mcp_gateway::clients::Role;

const SECRET_HEADER: HeaderName = HeaderName::from_static("x-muaz-proxy-secret");
const MAX_EMAIL_BYTES: usize = 254;

pub struct SignIn {
    jwt: Option<Verifier>,
    header: Option<HeaderOptions>,
    groups: Vec<String>,
}

pub(super) struct Person {
    pub identity: String,
    pub email: Option<String>,
    pub groups: Vec<String>,
}

impl SignIn {
    pub fn new(options: &SignInOptions, egress: &Egress) -> Self {
        let SignInOptions { jwt, header, groups } = options.clone();
        Self { jwt: jwt.map(|jwt| Verifier::new(jwt, egress.clone())), header, groups }
    }

    pub fn is_set_up(&self) -> bool {
        self.jwt.is_some() || self.header.is_some()
    }

    /// The person and their scope. `None` if the request names nobody; an error if it does, and is not believed.
    pub async fn person(&self, headers: &HeaderMap) -> Result<Option<(Scope, Visitor)>> {
        let Some(Person { identity, email, groups }) = self.named(headers).await? else { return Ok(None) };
        let name = format!("user:{identity}");
        let scope = Scope::try_from(name.clone())
            .map_err(|cause| refuse(format_args!("this identity cannot name a scope: {cause}")))?;
        if !self.groups.is_empty() && !groups.iter().any(|group| self.groups.contains(group)) {
            return Err(Code::Forbidden
                .error(format_args!("{identity} is in none of the groups that are admitted here"))
                .hint("ask the operator for access"));
        }
        let email =
            email.filter(|email| (1..=MAX_EMAIL_BYTES).contains(&email.len()) && !email.contains(char::is_control));
        Ok(Some((scope, Visitor { name, email, role: Role::Admin, through_hub: false })))
    }

    async fn named(&self, headers: &HeaderMap) -> Result<Option<Person>> {
        // Proxies let a request with a token past their sign-in, so its other headers may be the caller's own.
        let has_token = headers
            .get_all(AUTHORIZATION)
            .iter()
            .any(|value| value.as_bytes().get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"bearer")));
        let as_jwt = bearer(headers).filter(|token| token.split('.').count() == 3 && token.starts_with("eyJ"));
        if let Some(verifier) = &self.jwt {
            let jwt = match &verifier.options.header {
                header if header == AUTHORIZATION => as_jwt,
                header => only(headers, header)?.filter(|_| !has_token || as_jwt.is_some()),
            };
            if let Some(jwt) = jwt {
                return verifier.verify(jwt).await.map(Some);
            }
        }
        self.header.as_ref().filter(|_| !has_token).map_or(Ok(None), |options| in_headers(options, headers))
    }
}

fn in_headers(options: &HeaderOptions, headers: &HeaderMap) -> Result<Option<Person>> {
    let Some(identity) = only(headers, &options.user)? else { return Ok(None) };
    if !only(headers, &SECRET_HEADER)?.is_some_and(|secret| is_secret(secret, &options.secret)) {
        return Err(refuse(format_args!("{} counts only with the proxy's secret, in {SECRET_HEADER}", options.user)));
    }
    let lists = headers.get_all(&options.groups).iter().filter_map(|list| str::from_utf8(list.as_bytes()).ok());
    Ok(Some(Person {
        identity: identity.into(),
        email: only(headers, &options.email)?.map(String::from),
        groups: lists.flat_map(|list| list.split(',')).map(|group| group.trim().into()).collect(),
    }))
}
