//! The admin token, and the cookies and sign-in links that are derived from it.
//!
//! They are signed, not stored, so every process that has the scope's token accepts them, and changing
//! the token ends them all.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::{SignedDuration, Timestamp};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::deployment::{TOKEN_FILE, parse_token};
use crate::error::{Code, Result};
use crate::redact::Secret;
use crate::services::Services;
use crate::store::local_files;
use crate::text;

pub struct Credentials {
    token: Secret,
    scope: String,
    pub source: TokenSource,
}

#[derive(PartialEq, Eq)]
pub enum TokenSource {
    Kept,
    /// Made for this process alone, as there is nowhere to keep one.
    Unkept,
}

#[derive(Clone, Copy)]
pub(super) enum Pass {
    Link,
    Cookie,
}

impl Pass {
    pub fn lifetime(self) -> SignedDuration {
        match self {
            Self::Link => SignedDuration::from_mins(15),
            Self::Cookie => SignedDuration::from_hours(30 * 24),
        }
    }
}

impl Credentials {
    /// `MUAZ_GATEWAY_TOKEN`, or else the scope's token file, which is made if it is missing.
    pub async fn load(services: &Services) -> Result<Self> {
        let deployment = &services.deployment;
        let with = |token, source| Ok(Self { token, scope: deployment.scope.to_string(), source });
        if let Some(token) = &deployment.gateway_token {
            return with(token.clone(), TokenSource::Kept);
        }
        let fresh = Secret::new(hex::encode(rand::random::<[u8; 32]>()));
        // A hub's tenant hears from the hub alone.
        let dir = deployment.state_dir().filter(|_| deployment.tenant.is_none());
        let Some(file) = dir.map(|dir| dir.join(TOKEN_FILE)) else {
            return with(fresh, TokenSource::Unkept);
        };
        if !file.exists() {
            services.store.admit_write().await?;
            match local_files::create(&file, format!("{}\n", fresh.expose()).as_bytes()) {
                Err(_) if deployment.store.is_database() => return with(fresh, TokenSource::Unkept),
                outcome => outcome.map(drop)?,
            }
        }
        let saved = parse_token(text::decode(&local_files::read(&file)?.unwrap_or_default()).trim()).map_err(|cause| {
            Code::InvalidSettings
                .error(format_args!("{}: the token {cause}", file.display()))
                .hint("delete the file to get a new one")
        });
        with(saved?, TokenSource::Kept)
    }

    pub fn token(&self) -> &Secret {
        &self.token
    }

    /// An address that signs in for the next quarter of an hour. `base` ends in a slash.
    pub fn link(&self, base: &str) -> String {
        format!("{base}login?code={}", self.issue(Pass::Link))
    }

    pub(super) fn is_token(&self, given: &str) -> bool {
        crate::identity::is_secret(given, &self.token)
    }

    pub(super) fn issue(&self, pass: Pass) -> String {
        let expiry = (Timestamp::now() + pass.lifetime()).as_second().to_string();
        format!("{expiry}.{}", self.sign(pass as u8, &expiry))
    }

    pub(super) fn accepts(&self, pass: Pass, given: &str) -> bool {
        given.split_once('.').is_some_and(|(expiry, signature)| {
            let signed = self.sign(pass as u8, expiry).as_bytes().ct_eq(signature.as_bytes());
            bool::from(signed) && expiry.parse().is_ok_and(|expiry: i64| expiry > Timestamp::now().as_second())
        })
    }

    /// Browsers share cookies between the ports of a host, so each gateway's has a name of its own.
    pub(super) fn cookie_name(&self) -> String {
        format!("muaz_{}", &self.sign(u8::MAX, "")[..6])
    }

    fn sign(&self, purpose: u8, text: &str) -> String {
        let mac =
            Hmac::<Sha256>::new_from_slice(self.token.expose().as_bytes()).expect("HMAC takes a key of any length");
        let signature = mac.chain_update([purpose]).chain_update(&self.scope).chain_update([0]).chain_update(text);
        BASE64_URL_SAFE_NO_PAD.encode(signature.finalize().into_bytes())
    }
}
