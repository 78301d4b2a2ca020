//! An issuer's public keys, fetched when they are first needed and again when one is unknown.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use reqwest::{Method, Request};
use serde_json::Value;

use crate::egress::{Egress, Reach, read_capped};
use crate::error::{Code, Error, Result, lock};

/// Anyone can name an unknown key, so the issuer is asked no more often than this.
const PAUSE: Duration = Duration::from_secs(3);
/// A key that the issuer has withdrawn is accepted for no longer, unless the issuer is down.
const FRESH: Duration = Duration::from_mins(10);
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;
const KID: &str = "{kid}";

pub struct KeySet {
    url: String,
    egress: Egress,
    known: Mutex<Vec<Arc<PublicKey>>>,
    /// When the issuer was last asked, and whether it answered. Held while it is asked.
    asked: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

pub struct PublicKey {
    id: Option<String>,
    /// Where the issuer fixes one.
    algorithm: Option<Algorithm>,
    key: DecodingKey,
    fetched: Instant,
}

impl PublicKey {
    pub fn signed(&self, algorithm: Algorithm, message: &str, signature: &str) -> bool {
        algorithm.family() == self.key.family()
            && self.algorithm.is_none_or(|fixed| fixed == algorithm)
            && jsonwebtoken::crypto::verify(signature, message.as_bytes(), &self.key, algorithm).unwrap_or(false)
    }

    /// `None` for a key that is not a public one for signatures.
    fn from_jwk(jwk: &Value) -> Option<Self> {
        let key = DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(jwk.clone()).ok()?).ok()?;
        let algorithm = jwk["alg"].as_str().map(str::parse).transpose().ok()?;
        let id = jwk["kid"].as_str().map(String::from);
        (key.family() != AlgorithmFamily::Hmac && jwk["use"] != "enc").then(|| Self {
            id,
            algorithm,
            key,
            fetched: Instant::now(),
        })
    }

    /// A P-256 key, whose point is the end of its encoding.
    fn from_pem(id: &str, pem: &[u8]) -> Option<Self> {
        let body: String = str::from_utf8(pem).ok()?.lines().filter(|line| !line.starts_with('-')).collect();
        let key = DecodingKey::from_ec_der(BASE64_STANDARD.decode(body).ok()?.last_chunk::<65>()?);
        Some(Self { id: Some(id.into()), algorithm: Some(Algorithm::ES256), key, fetched: Instant::now() })
    }
}

impl KeySet {
    pub fn new(url: String, egress: Egress) -> Self {
        Self { url, egress, known: Mutex::default(), asked: tokio::sync::Mutex::default() }
    }

    pub fn is_aws(&self) -> bool {
        self.url.contains(KID)
    }

    /// The keys that a JWT with this `kid` may be signed with.
    pub async fn find(&self, id: Option<&str>) -> Result<Vec<Arc<PublicKey>>> {
        let matching = || -> Vec<_> {
            lock(&self.known).iter().filter(|key| id.is_none() || key.id.as_deref() == id).cloned().collect()
        };
        let found = matching();
        let mut asked = match found.first() {
            None => self.asked.lock().await,
            // One request waits for the new list, and the rest go on with the old.
            Some(key) => match self.asked.try_lock() {
                Ok(asked) if key.fetched.elapsed() > FRESH => asked,
                _ => return Ok(found),
            },
        };
        if asked.is_none_or(|(at, _)| at.elapsed() > PAUSE) {
            // Noted first, as a caller who hangs up must not get round the pause.
            *asked = Some((Instant::now(), true));
            let silent = |_| Code::Network.error(format_args!("no answer in {} seconds", PATIENCE.as_secs()));
            let outcome = tokio::time::timeout(PATIENCE, self.fetch(id.unwrap_or_default())).await.map_err(silent);
            let outcome = outcome.flatten().inspect_err(|error| tracing::warn!("MUAZ_AUTH_JWKS_URL: {error}"));
            *asked = Some((Instant::now(), outcome.is_ok()));
        }
        let found = matching();
        if found.is_empty() && asked.is_some_and(|(_, answered)| !answered) {
            return Err(Code::Network.error("the issuer's keys cannot be fetched; the log says why"));
        }
        Ok(found)
    }

    async fn fetch(&self, id: &str) -> Result<()> {
        let is_plain = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if self.is_aws() && !is_plain {
            return Ok(());
        }
        let url = self.url.replace(KID, id).parse().map_err(Error::invalid)?;
        let response = self.egress.send(Request::new(Method::GET, url), Reach::Operator).await?;
        match response.status() {
            status if status.is_success() => {}
            status if status.is_client_error() && self.is_aws() => return Ok(()),
            status => return Err(Code::Network.error(format_args!("the issuer answered {status}"))),
        }
        let (body, _) = read_capped(response, MAX_BYTES).await?;
        let keys: Vec<PublicKey> = if self.is_aws() {
            PublicKey::from_pem(id, &body).into_iter().collect()
        } else {
            let set: Value = serde_json::from_slice(&body).unwrap_or_default();
            set["keys"].as_array().into_iter().flatten().filter_map(PublicKey::from_jwk).collect()
        };
        if keys.is_empty() {
            return Err(Code::Network.error("the issuer's answer has no public key for signatures"));
        }
        let mut known = lock(&self.known);
        known.retain(|key| self.is_aws() && key.id.as_deref() != Some(id));
        known.extend(keys.into_iter().map(Arc::new));
        Ok(())
    }
}
