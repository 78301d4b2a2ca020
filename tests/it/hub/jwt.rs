//! JWTs, from an issuer that the test runs.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::routing::get;
use base64::engine::GeneralPurpose;
use base64::prelude::{BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, EncodingKey};
use rcgen::{KeyPair, SigningKey};

use super::*;

const PLAIN: GeneralPurpose = BASE64_URL_SAFE_NO_PAD;

struct Signer(&'static str, KeyPair);

#[derive(Clone, Default)]
struct Issuer {
    keys: Arc<Mutex<Value>>,
    asked: Arc<AtomicUsize>,
}

impl Signer {
    fn new(kid: &'static str) -> Self {
        let kind = if kid == "rsa" { &rcgen::PKCS_RSA_SHA256 } else { &rcgen::PKCS_ECDSA_P256_SHA256 };
        Self(kid, KeyPair::generate_for(kind).unwrap())
    }

    fn jwk(&self) -> Value {
        let part = |range: std::ops::Range<usize>| PLAIN.encode(&self.1.public_key_raw()[range]);
        match self.0 {
            "rsa" => json!({"kid": "rsa", "kty": "RSA", "alg": "RS256", "use": "sig", "n": part(9..265), "e": "AQAB"}),
            kid => json!({"kid": kid, "kty": "EC", "crv": "P-256", "x": part(1..33), "y": part(33..65)}),
        }
    }

    fn jwt(&self, changes: Value) -> String {
        let alg = if self.0 == "rsa" { "RS256" } else { "ES256" };
        self.sign(&PLAIN, &message(&PLAIN, json!({"alg": alg, "kid": self.0}), changes))
    }

    fn sign(&self, base64: &GeneralPurpose, message: &str) -> String {
        let signature = if self.0 == "rsa" {
            self.1.sign(message.as_bytes()).unwrap()
        } else {
            let key = EncodingKey::from_ec_der(&self.1.serialize_der());
            PLAIN.decode(jsonwebtoken::crypto::sign(message.as_bytes(), &key, Algorithm::ES256).unwrap()).unwrap()
        };
        format!("{message}.{}", base64.encode(signature))
    }
}

impl Issuer {
    async fn serve(&self, keys: Value) -> Home {
        let issuer = self.clone();
        *self.keys.lock().unwrap() = keys;
        let answer = async move || {
            issuer.asked.fetch_add(1, Ordering::Relaxed);
            json!({"keys": *issuer.keys.lock().unwrap()}).to_string()
        };
        trusting(&serve(axum::Router::new().route("/", get(answer))).await).await
    }
}

async fn trusting(url: &str) -> Home {
    let home = deployment().await.with("MUAZ_AUTH_JWKS_URL", url);
    home.with("MUAZ_AUTH_ISSUER", "https://issuer.test").with("MUAZ_AUTH_AUDIENCE", "muaz")
}

fn in_seconds(seconds: i64) -> i64 {
    jiff::Timestamp::now().as_second() + seconds
}

/// Sound claims, with these changes; a null takes one out.
fn message(base64: &GeneralPurpose, header: Value, changes: Value) -> String {
    let mut claims = json!({"iss": "https://issuer.test", "aud": "muaz", "sub": "alice", "exp": in_seconds(600), "groups": ["staff"]});
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    format!("{}.{}", base64.encode(header.to_string()), base64.encode(claims.to_string()))
}

#[tokio::test]
async fn a_jwt_needs_the_issuers_signature_its_audience_its_time_and_a_group() {
    let (issuer, rsa, ec) = (Issuer::default(), Signer::new("rsa"), Signer::new("ec"));
    let shared = json!({"kid": "shared", "kty": "oct", "k": PLAIN.encode([7; 32])});
    let home =
        issuer.serve(json!([{"kty": "new"}, rsa.jwk(), ec.jwk(), shared])).await.with("MUAZ_AUTH_GROUPS", "staff");
    let hub = hub(&home, "").await;
    let with_hmac = |kid: &str, key: &[u8]| {
        let message = message(&PLAIN, json!({"alg": "HS256", "kid": kid}), json!({}));
        let key = EncodingKey::from_secret(key).unwrap();
        format!("{message}.{}", jsonwebtoken::crypto::sign(message.as_bytes(), &key, Algorithm::HS256).unwrap())
    };
    let (sound, of_bob) = (ec.jwt(json!({})), ec.jwt(json!({"sub": "bob"})));
    let refused = [
        (Signer::new("ec").jwt(json!({})), "not signed"),
        (format!("{}.{}", sound.rsplit_once('.').unwrap().0, of_bob.rsplit_once('.').unwrap().1), "not signed"),
        (with_hmac("rsa", rsa.1.public_key_raw()), "not signed"),
        (with_hmac("shared", &[7; 32]), "not signed"),
        (message(&PLAIN, json!({"alg": "none", "kid": "ec"}), json!({})) + ".", "malformed"),
        (ec.jwt(json!({"exp": in_seconds(-1)})), "expired"),
        (ec.jwt(json!({"exp": null})), "expired"),
        (ec.jwt(json!({"nbf": in_seconds(300)})), "not valid yet"),
        (rsa.jwt(json!({"iss": "https://other.test"})), "another issuer"),
        (rsa.jwt(json!({"aud": ["other"]})), "another audience"),
        (rsa.jwt(json!({"aud": null})), "another audience"),
        (rsa.jwt(json!({"sub": ""})), "has no `sub`"),
        (rsa.jwt(json!({"sub": "a\nb"})), "cannot name a scope"),
    ];
    for (jwt, cause) in refused {
        assert_has(bearer(&hub, &jwt).refused("GET /api/sessions", Value::Null, 401, "UNAUTHORIZED").await, cause);
    }
    bearer(&hub, &ec.jwt(json!({"groups": ["other"]}))).refused("GET /", Value::Null, 403, "FORBIDDEN").await;
    assert_eq!(metric(&hub, "gateway_starts_total").await, 0);

    let session = bearer(&hub, &rsa.jwt(json!({"aud": ["other", "muaz"], "groups": "staff"}))).session().await;
    assert_eq!(status(&bearer(&hub, &sound), &format!("GET {session}")).await, 200);
    assert_eq!(status(&bearer(&hub, &of_bob), &format!("GET {session}")).await, 404);
}

#[tokio::test]
async fn new_keys_are_fetched_but_not_for_every_unknown_one() {
    let (issuer, old, new) = (Issuer::default(), Signer::new("old"), Signer::new("new"));
    let home = issuer.serve(json!([old.jwk()])).await.with("MUAZ_AUTH_JWT_HEADER", "Cf-Access-Jwt-Assertion");
    let gateway = home.with("MUAZ_AUTH_CLAIM", "email").gateway().await;
    let with = |signer: &Signer, verified: bool| {
        let jwt = signer.jwt(json!({"email": "alice@example.com", "email_verified": verified}));
        gateway.with(&[("cf-access-jwt-assertion", &jwt)])
    };
    let began = std::time::Instant::now();
    assert_eq!(status(&with(&old, true), "GET /api/config").await, 200);
    assert_eq!(status(&with(&old, false), "GET /api/config").await, 401);
    for _ in 0..20 {
        assert_eq!(status(&with(&new, true), "GET /api/config").await, 401);
    }
    assert!(issuer.asked.load(Ordering::Relaxed) as u64 <= 1 + began.elapsed().as_secs() / 3);

    *issuer.keys.lock().unwrap() = json!([new.jwk()]);
    eventually("the new key is known", async || status(&with(&new, true), "GET /api/config").await == 200).await;
    assert_eq!(status(&with(&old, true), "GET /api/config").await, 401);
    with(&new, true).ok("PUT /api/config", json!({"network": "none"})).await;
    assert_eq!(gateway.get("/api/audit").await["items"][0]["actor"], "user:alice@example.com");

    let broken = Issuer::default().serve(json!([])).await.gateway().await;
    assert_has(
        bearer(&broken, &old.jwt(json!({}))).refused("GET /", Value::Null, 502, "NETWORK").await,
        "issuer's keys",
    );
}

#[tokio::test]
async fn aws_load_balancer_has_a_pem_for_each_key_padding_and_a_signer() {
    let signer = Signer::new("1234-abcd");
    let pem = signer.1.public_key_pem();
    let keys = serve(axum::Router::new().route("/1234-abcd", get(async move || pem))).await;
    let home = trusting(&format!("{keys}/{{kid}}")).await.with("MUAZ_AUTH_JWT_HEADER", "x-amzn-oidc-data");
    let gateway = home.with("MUAZ_AUTH_AUDIENCE", "arn:ours").gateway().await;
    for (balancer, expiry, expected) in [("arn:ours", 60, 200), ("arn:theirs", 60, 401), ("arn:ours", -1, 401)] {
        let header = json!({"alg": "ES256", "kid": signer.0, "signer": balancer, "iss": "https://issuer.test", "exp": in_seconds(expiry)});
        let claims = json!({"iss": null, "exp": null, "aud": "arn:ours"});
        let jwt = signer.sign(&BASE64_URL_SAFE, &message(&BASE64_URL_SAFE, header, claims));
        assert!(jwt.ends_with("=="));
        assert_eq!(status(&gateway.with(&[("x-amzn-oidc-data", &jwt)]), "GET /api/config").await, expected);
    }
}
