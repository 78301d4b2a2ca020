//! A value that cannot be printed, and the scrubber for text that comes back carrying one.
//!
//! The type keeps muaz's own code from showing a secret. The scrubber covers the other way out:
//! a provider or a driver that quotes the secret in its error.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{PoisonError, RwLock};

use secrecy::{ExposeSecret, SecretString};

/// Stands where a secret would be.
pub const HIDDEN: &str = "[hidden]";

/// A shorter value would match ordinary words, and blanking those would reveal it.
const SHORTEST_SCRUBBED: usize = 6;

static SEEN: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

#[derive(Clone)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        let value = value.into();
        remember(&value);
        Self(value.into())
    }

    /// A value that is not itself scrubbed: a container of secrets, or text that only stands beside them.
    pub fn unlisted(value: impl Into<String>) -> Self {
        Self(value.into().into())
    }

    /// A URL that may hold a password: only the password is scrubbed, so errors can still name the host.
    pub fn url(value: impl Into<String>) -> Self {
        let value = value.into();
        let user = value.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        if let Some((_, password)) = user.and_then(|(user, _)| user.split_once(':')) {
            remember(password);
            remember(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
        }
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

/// Has `value` scrubbed from every later error and log line.
pub fn remember(value: &str) {
    if value.len() >= SHORTEST_SCRUBBED {
        SEEN.write().unwrap_or_else(PoisonError::into_inner).insert(value.to_owned());
    }
}

pub fn scrub(mut text: String) -> String {
    // In reverse order a secret comes before any other that is its prefix.
    for secret in SEEN.read().unwrap_or_else(PoisonError::into_inner).iter().rev() {
        if text.contains(secret) {
            text = text.replace(secret, HIDDEN);
        }
    }
    text
}

/// A URL without the parts where credentials hide: user, password, query and fragment.
pub fn url(url: &url::Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
}

/// The parameters of a URL's query that are named like keys.
pub fn keys_in(url: &url::Url) -> impl Iterator<Item = (String, String)> {
    url.query_pairs().into_owned().filter(|(name, _)| is_key_parameter(name))
}

pub fn is_key_parameter(name: &str) -> bool {
    ["key", "token", "secret", "sig", "password"].iter().any(|word| name.to_lowercase().contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn an_error_that_quotes_a_secret_loses_it() {
        let (short, long) = (Secret::new("sk-echoed"), Secret::new("sk-echoed-and-longer"));
        let error = Error::invalid(format!("bad key {}", long.expose())).hint(short.expose());
        assert_eq!(format!("{error} {short:?}"), "bad key [hidden]; [hidden] [hidden]");
    }

    #[test]
    fn a_shown_url_has_no_credentials() {
        let parsed = "https://me:pw@host.example:8443/v1?key=k#f".parse().unwrap();
        assert_eq!(url(&parsed), "https://host.example:8443/v1");
    }
}
