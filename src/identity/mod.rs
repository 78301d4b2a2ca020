//! Who is calling: a sign-in proxy's word, a hub token, or the hub's assertion to a gateway.

mod jwks;
mod jwt;
mod proxy;
pub mod record;
mod revocation;
mod signed;

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use uuid::Uuid;

pub use self::proxy::SignIn;
pub use self::revocation::while_authorized;
use crate::audit::Actor;
use crate::deployment::{Keys, Scope};
use crate::error::{Code, Error, Result};
use crate::mcp_gateway::clients::{Client, Role};
use crate::redact::Secret;

pub const ASSERTION_HEADER: HeaderName = HeaderName::from_static("x-muaz-assertion");
/// Long enough for a pod that starts from nothing.
const ASSERTION_LIFETIME: SignedDuration = SignedDuration::from_secs(60);
const ASSERTION: &str = "muaz hub assertion v1";
const TOKEN: &str = "muaz hub token v1";
const TOKEN_PREFIX: &str = "muaz_hub.";

/// A caller for whom a sign-in proxy or the hub vouches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visitor {
    /// `user:<identity>` for a person, and `token:<id>` for a hub token.
    pub name: String,
    pub email: Option<String>,
    pub role: Role,
    #[serde(skip)]
    pub through_hub: bool,
}

/// What a hub token says.
#[derive(Serialize, Deserialize)]
pub struct HubToken {
    pub id: String,
    pub role: Role,
    /// The token lives while the scope's record has this.
    pub generation: Uuid,
}

impl Visitor {
    pub fn actor(&self) -> Actor {
        match self.email.as_ref().filter(|email| !self.name.ends_with(*email)) {
            Some(email) => Actor::named(&format!("{} <{email}>", self.name)),
            None => Actor::named(&self.name),
        }
    }

    pub fn client(&self) -> Arc<Client> {
        Client::vouched_for(&self.name, self.role)
    }

    /// The hub's word for this visitor, which only `scope`'s gateway accepts.
    pub fn assert(&self, keys: &Keys, scope: &Scope) -> Result<String> {
        signed::sign(keys, scope, ASSERTION, Timestamp::now() + ASSERTION_LIFETIME, self)
    }

    /// The visitor that a request asserts to `scope`'s gateway, if it asserts any.
    pub fn asserted(headers: &HeaderMap, keys: &Keys, scope: &Scope) -> Result<Option<Self>> {
        let Some(assertion) = only(headers, &ASSERTION_HEADER)? else { return Ok(None) };
        match signed::verify::<Self>(keys, ASSERTION, assertion) {
            Some((named, visitor)) if named == *scope => Ok(Some(Self { through_hub: true, ..visitor })),
            _ => Err(refuse("the hub's assertion has expired, or is not for this gateway")
                .hint("check this gateway's MUAZ_SCOPE, its MUAZ_SCOPE_KEY and its clock")),
        }
    }
}

impl HubToken {
    pub fn sign(&self, keys: &Keys, scope: &Scope, expiry: Timestamp) -> Result<String> {
        Ok(format!("{TOKEN_PREFIX}{}", signed::sign(keys, scope, TOKEN, expiry, self)?))
    }

    /// The request's hub token, if it has one. Whether it has been revoked is for [`record`] to say.
    pub fn sent(headers: &HeaderMap, keys: &Keys) -> Result<Option<(Scope, Self)>> {
        let Some(text) = bearer(headers).and_then(|token| token.strip_prefix(TOKEN_PREFIX)) else { return Ok(None) };
        signed::verify(keys, TOKEN, text).map(Some).ok_or_else(Self::refusal)
    }

    pub fn refusal() -> Error {
        refuse("this hub token has expired, has been revoked, or is not this hub's")
            .hint("make another in the browser UI, or with `muaz hub token SCOPE`")
    }

    pub fn visitor(&self) -> Visitor {
        Visitor { name: format!("token:{}", self.id), email: None, role: self.role, through_hub: true }
    }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// In constant time.
pub fn is_secret(given: &str, secret: &Secret) -> bool {
    Sha256::digest(given.trim()).ct_eq(&Sha256::digest(secret.expose())).into()
}

/// A header that must not be sent twice, since a proxy may have added its own to the caller's.
fn only<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a str>> {
    let mut values = headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()));
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(value)), None) => Ok(Some(value).filter(|value| !value.is_empty())),
        _ => Err(refuse(format_args!("the header {name} must be sent once, in UTF-8"))),
    }
}

fn refuse(cause: impl std::fmt::Display) -> Error {
    Code::Unauthorized.error(cause)
}
