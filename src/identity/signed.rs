//! Claims that are signed for one scope and one purpose, with a key derived from the scope's.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::deployment::{Key, Keys, Scope};
use crate::error::{Code, Result};
use crate::secrets::{ScopeKeys, derive_key};
use crate::text;

#[derive(Serialize, Deserialize)]
struct Claims<T> {
    scope: Scope,
    exp: i64,
    #[serde(flatten)]
    rest: T,
}

pub fn sign(keys: &Keys, scope: &Scope, purpose: &str, expiry: Timestamp, rest: impl Serialize) -> Result<String> {
    let key = ScopeKeys::new(keys, scope).current.ok_or_else(|| {
        Code::SecretsUnavailable.error("there is no key to sign with").hint("set the hub's MUAZ_MASTER_KEY")
    })?;
    let claims = Claims { scope: scope.clone(), exp: expiry.as_second(), rest };
    let body = BASE64_URL_SAFE_NO_PAD.encode(text::to_json(&claims));
    Ok(format!("{body}.{}", BASE64_URL_SAFE_NO_PAD.encode(mac(&key, purpose, &body).finalize().into_bytes())))
}

/// A previous key is accepted too, so that a rotation interrupts nobody.
pub fn verify<T: DeserializeOwned>(keys: &Keys, purpose: &str, text: &str) -> Option<(Scope, T)> {
    let (body, signature) = text.split_once('.')?;
    let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
    let Claims { scope, exp, rest } = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(body).ok()?).ok()?;
    let signed = ScopeKeys::new(keys, &scope).all().any(|key| mac(key, purpose, body).verify_slice(&signature).is_ok());
    (signed && exp > Timestamp::now().as_second()).then_some((scope, rest))
}

fn mac(scope_key: &Key, purpose: &str, body: &str) -> Hmac<Sha256> {
    let key = derive_key(scope_key, "muaz signing key v1", purpose);
    Hmac::<Sha256>::new_from_slice(key.expose_secret()).expect("HMAC takes a key of any length").chain_update(body)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::secrets::scope_key;

    fn key(byte: u8) -> Key {
        Box::new([byte; 32]).into()
    }

    fn scope(name: &str) -> Scope {
        name.to_owned().try_into().unwrap()
    }

    fn signed(keys: &Keys, name: &str, seconds: i64) -> String {
        let expiry = Timestamp::now() + SignedDuration::from_secs(seconds);
        sign(keys, &scope(name), "purpose", expiry, json!({"role": "chat"})).unwrap()
    }

    #[test]
    fn claims_hold_for_their_scope_purpose_and_time() {
        let master = Keys { master: Some(key(1)), ..Keys::default() };
        let rotated = Keys { master: Some(key(2)), master_previous: Some(key(1)), ..Keys::default() };
        let of_a = Keys { scope: Some(scope_key(&key(1), &scope("a"))), ..Keys::default() };
        let holds = |keys, purpose, text: String| verify::<Value>(keys, purpose, &text).is_some();
        assert!([&master, &rotated, &of_a].iter().all(|keys| holds(keys, "purpose", signed(&master, "a", 60))));
        assert!(!holds(&master, "another", signed(&master, "a", 60)));
        assert!(!holds(&master, "purpose", signed(&master, "a", -1)));
        assert!(!holds(&master, "purpose", signed(&rotated, "a", 60)));
        assert!(!holds(&master, "purpose", signed(&of_a, "b", 60)));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn no_changed_character_is_accepted(at: prop::sample::Index, new in "[A-Za-z0-9_.=-]?") {
            let keys = Keys { master: Some(key(1)), ..Keys::default() };
            let original = signed(&keys, "a", 60);
            let (mut changed, at) = (original.clone(), at.index(original.len()));
            changed.replace_range(at..=at, &new);
            prop_assert_eq!(verify::<Value>(&keys, "purpose", &changed).is_some(), changed == original);
        }
    }
}
