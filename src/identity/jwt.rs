//! Checks a JWT's signature, issuer, audience and times.
//!
//! The library's own decoder is not used, as it refuses the padded base64 that AWS's load balancer signs.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use jsonwebtoken::Algorithm;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::jwks::KeySet;
use super::proxy::Person;
use super::refuse;
use crate::deployment::JwtOptions;
use crate::egress::Egress;
use crate::error::Result;

/// How far the issuer's clock may be ahead.
const SKEW_SECONDS: f64 = 60.0;

pub struct Verifier {
    pub options: JwtOptions,
    keys: KeySet,
}

#[derive(Deserialize)]
struct Header {
    alg: Algorithm,
    kid: Option<String>,
    crit: Option<Value>,
    /// AWS's load balancer names itself here in place of an audience, and may put the next two here as well.
    #[serde(default)]
    signer: Value,
    iss: Option<Value>,
    exp: Option<Value>,
}

impl Verifier {
    pub fn new(options: JwtOptions, egress: Egress) -> Self {
        Self { keys: KeySet::new(options.keys_url.clone(), egress), options }
    }

    pub(super) async fn verify(&self, jwt: &str) -> Result<Person> {
        let parts = jwt.rsplit_once('.').and_then(|(message, signature)| {
            let (header, claims) = message.split_once('.')?;
            Some((segment::<Header>(header)?, segment::<Value>(claims)?, message, signature.trim_end_matches('=')))
        });
        let (header, claims, message, signature) = parts
            .filter(|(header, ..)| header.crit.is_none())
            .ok_or_else(|| refuse("the JWT is malformed, or of a kind that muaz does not know"))?;
        let keys = self.keys.find(header.kid.as_deref()).await?;
        if !keys.iter().any(|key| key.signed(header.alg, message, signature)) {
            return Err(refuse("the JWT is not signed by one of the issuer's keys"));
        }

        let options = &self.options;
        let (issuer, audience, expiry) = match self.keys.is_aws() {
            true => (header.iss.as_ref(), &header.signer, header.exp.as_ref()),
            false => (None, &claims["aud"], None),
        };
        let now = Timestamp::now().as_duration().as_secs_f64();
        let identity =
            texts(claim(&claims, &options.claim)).pop().filter(|_| !claim(&claims, &options.claim).is_array());
        let unverified = texts(&claims["email_verified"]) == ["false"] || claims["email_verified"] == false;
        let fault = if *issuer.unwrap_or(&claims["iss"]) != options.issuer {
            "is from another issuer"
        } else if !texts(audience).contains(&options.audience) {
            "is for another audience"
        } else if expiry.unwrap_or(&claims["exp"]).as_f64().is_none_or(|expiry| expiry <= now) {
            "has expired, or has no expiry"
        } else if claims["nbf"].as_f64().is_some_and(|start| start > now + SKEW_SECONDS) {
            "is not valid yet"
        } else if options.claim == "email" && unverified {
            "has an email that its issuer has not verified"
        } else {
            let identity = identity.ok_or_else(|| refuse(format_args!("the JWT has no `{}`", options.claim)))?;
            let email = claims["email"].as_str().map(String::from);
            return Ok(Person { identity, email, groups: texts(claim(&claims, &options.groups_claim)) });
        };
        Err(refuse(format_args!("the JWT {fault}")))
    }
}

fn segment<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?).ok()
}

/// The claim of that name, or else at that path, such as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, part| &value[part]))
}

/// A claim may be one value or a list.
fn texts(claim: &Value) -> Vec<String> {
    match claim {
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::String(text) if !text.is_empty() => vec![text.clone()],
        Value::Number(number) if !number.is_f64() => vec![number.to_string()],
        _ => Vec::new(),
    }
}
