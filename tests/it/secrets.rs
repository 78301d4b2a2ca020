//! Where secrets rest, who can resolve them, and where they must never show.

use crate::support::*;

/// The key that a turn sends, with the profile's `api_key` set to `${NAME}`.
pub async fn key_sent(home: &Home, name: &str) -> Result<String, String> {
    home.ok(&format!(
        "models set keyed --type openai-compatible --model x --base-url {} --api-key '${{{name}}}'",
        home.model.url
    ))
    .await;
    home.ok("models default keyed").await;
    let ran = home.run("run hi", "").await;
    if ran.stderr.contains("unscripted") {
        Ok(home.model.last().headers["authorization"].to_str().unwrap()[7..].into())
    } else {
        Err(ran.stderr)
    }
}

#[tokio::test]
async fn a_reference_reads_the_store_then_the_environment_and_never_muazs_own() {
    let home = Home::empty().await.with("A", "from-environment");
    assert_eq!(key_sent(&home, "env:A").await.unwrap(), "from-environment");
    home.secret("A", "from-store\r\n").await;
    assert_eq!(key_sent(&home, "A").await.unwrap(), "from-store");
    assert_has(key_sent(&home, "service/none").await.unwrap_err(), "muaz secret set service/none");
    assert_has(key_sent(&home, "MUAZ_GATEWAY_TOKEN").await.unwrap_err(), "MUAZ_* is muaz's own");
    assert_eq!((home.ok("secret list").await, home.model.requests().len()), ("A\n".into(), 2));
}

#[tokio::test]
async fn when_hosted_the_environment_is_the_operators() {
    let home = Home::hosted("user")
        .await
        .with("OPERATORS", "operator-key")
        .with("OPENAI_API_KEY", "vendor-key")
        .with("THEIRS", "their-key");
    let home = home.with("MUAZ_USER_ENV", "THEIRS");
    home.write(
        "defaults/models.yaml",
        home.read("defaults/models.yaml").replace("type:", "api_key: '${OPERATORS}', type:"),
    );
    home.model.script([says("ok")]);
    home.ok("run hi").await;
    assert_eq!(home.model.last().headers["authorization"], "Bearer operator-key");
    assert_has(home.fails("models set-model main other").await, "comes from the deployment");

    for name in ["OPERATORS", "OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY"] {
        assert_has(key_sent(&home, name).await.unwrap_err(), "is not set");
    }
    assert_eq!(key_sent(&home, "THEIRS").await.unwrap(), "their-key");
    let bedrock = format!("models set b --type bedrock --model x --base-url {}", home.model.url);
    assert_has(home.fails(&bedrock).await, "only at AWS's own endpoint");
    assert_has(home.fails("models set b --type bedrock --model x --region s3").await, "not an AWS region");

    home.ok("models remove keyed").await;
    home.ok("models set vendor --type openai --model x").await;
    home.ok("doctor --offline").await;
}

#[tokio::test]
async fn a_key_that_a_provider_echoes_shows_nowhere() {
    let home = Home::empty().await.with("MUAZ_LOG", "trace");
    home.secret("KEY", "sk-very-secret").await;
    let profile = format!(
        "{{type: openai, default_model: x, base_url: '{}/v1?key=in-the-query', api_key: '${{KEY}}', headers: {{X: literal-header}}}}",
        home.model.url
    );
    home.write("state/models.yaml", format!("profiles: {{m: {profile}}}"));
    let echo = |status| {
        Reply::json(status, json!({"error": {"message": "Bad sk-very-secret, in-the-query or literal-header"}}))
            .header("retry-after", "0")
    };
    home.model.script([echo(500), echo(401), echo(401), echo(401)]);
    let gateway = home.gateway().await;
    let events = gateway.say(&gateway.session().await, "hi").await;
    assert_has(events.one("error"), "Bad [hidden], [hidden] or [hidden]");
    let doctor = home.run("doctor", "").await;
    let shown = [
        gateway.log(),
        doctor.stdout,
        doctor.stderr,
        home.ok("models list --json").await,
        home.dump("state/sessions"),
        home.dump("state/audit"),
    ];
    ["sk-very-secret", "in-the-query", "literal-header"].iter().for_each(|secret| assert_lacks(shown.concat(), secret));
}

#[tokio::test]
async fn a_record_opens_only_with_its_key_under_its_name_and_in_its_scope() {
    let home = Home::hosted("a").await.with("MUAZ_MASTER_KEY", KEY_A);
    home.secret("ONE", "the-value").await;
    let records = home.read("state.scopes/a/secrets.json");
    assert_lacks(home.dump(""), "the-value");

    let scope_key = home.ok("scope-key").await;
    home.write("mounted", &scope_key);
    let sandbox = home.without("MUAZ_MASTER_KEY").with("MUAZ_SCOPE_KEY_FILE", &home.text_path("mounted"));
    assert_eq!(key_sent(&sandbox, "ONE").await.unwrap(), "the-value");
    let wrong = key_sent(&home.with("MUAZ_MASTER_KEY", KEY_B), "ONE").await.unwrap_err();
    let fingerprint = serde_json::from_str::<Value>(&records).unwrap()["ONE"]["key"].clone();
    assert_has(wrong, &format!("is under key {}, and this process has key ", fingerprint.as_str().unwrap()));

    home.write("state.scopes/b/secrets.json", &records);
    assert_has(key_sent(&sandbox.with("MUAZ_SCOPE", "b"), "ONE").await.unwrap_err(), "does not open");
    home.write("state.scopes/a/secrets.json", records.replace("ONE", "TWO"));
    assert_has(key_sent(&home, "TWO").await.unwrap_err(), "does not open");
}

#[tokio::test]
async fn rotation_moves_every_scope_to_the_new_key() {
    let plain = Home::hosted("a").await;
    let old = plain.with("MUAZ_MASTER_KEY", KEY_A).with("MUAZ_SCOPE", "b");
    plain.secret("S", "value-of-a").await;
    old.secret("S", "value-of-b").await;
    let new = old.with("MUAZ_MASTER_KEY", KEY_B);
    assert_has(new.run("secret rotate", "").await.stdout, "is under key");

    let both = new.with("MUAZ_MASTER_KEY_PREVIOUS", KEY_A);
    assert_eq!(key_sent(&both, "S").await.unwrap(), "value-of-b");
    both.fails("secret rotate --all-scopes --check").await;
    both.ok("secret rotate --all-scopes").await;
    new.ok("secret rotate --all-scopes --check").await;
    assert_lacks(plain.dump(""), "value-of");
    assert_eq!(key_sent(&new.with("MUAZ_SCOPE", "a"), "S").await.unwrap(), "value-of-a");
}

#[tokio::test]
#[ignore = "needs a Secret Service"]
async fn keychain_holds_the_values_and_is_missed_when_out_of_reach() {
    let away = Home::hosted("a").await;
    let home = away.with("DBUS_SESSION_BUS_ADDRESS", &provided("TEST_KEYCHAIN"));
    let neighbour = home.with("MUAZ_SCOPE", "b");
    home.secret("S", "value-of-a").await;
    neighbour.secret("S", "value-of-b").await;
    assert_lacks(home.dump(""), "value-of");
    assert!(!home.path("state.scopes/a/secrets.json").exists());
    assert_eq!(key_sent(&home, "S").await.unwrap(), "value-of-a");

    assert_has(key_sent(&away.with("S", "from-environment"), "S").await.unwrap_err(), "keychain");
    assert_has(away.run("secret set T", "x").await.stderr, "cannot be reached");

    let names = home.read("state.scopes/a/keychain.json");
    home.ok("purge-scope --yes").await;
    home.write("state.scopes/a/keychain.json", names);
    assert_has(key_sent(&home, "S").await.unwrap_err(), "this one does not have it");
    assert_eq!(key_sent(&neighbour, "S").await.unwrap(), "value-of-b");
}

#[tokio::test]
async fn a_key_in_a_base_urls_query_is_moved_into_the_secret_store() {
    let home = Home::empty().await;
    home.ok(&format!("models set m --type openai --model x --base-url '{}/v1?v=1&key=a%2Bsecret'", home.model.url))
        .await;
    assert_has(home.read("state/models.yaml"), "/v1?v=1&key=${models/m/query/key}");
    home.fails("run hi").await;
    assert_eq!(home.model.last().target, "/v1/responses?v=1&key=a%2Bsecret");
}

#[cfg(feature = "kms")]
#[tokio::test]
async fn a_failure_of_kms_names_the_key_only_to_the_operator() {
    let key = "arn:aws:kms:us-east-1:111122223333:key/operators";
    let home = Home::hosted("a").await.with("MUAZ_KMS_KEY_ID", key);
    let gateway = home.gateway().await;
    let secret = json!({"name": "S", "value": "the-value"});
    let told = gateway.refused("PUT /api/secrets", secret, 503, "SECRETS_UNAVAILABLE").await;
    assert_eq!(told, "AWS KMS failed; the log says why");
    eventually("the cause is logged", async || gateway.log().contains(key)).await;
    assert_has(home.run("secret set S", "the-value").await.stderr, key);
}

#[test]
fn the_files_that_the_database_clients_sign_in_with_are_private() {
    use muaz::deployment::{Deployment, Role};
    let variables = [
        ("HOME", "/srv/operator"),
        ("MUAZ_STORE", "mongodb://a.test,b.test/muaz?tls=true&tlscertificatekeyfile=%2Fetc%2Fmongo%20client.pem"),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "/opt/pod-token"),
    ];
    let private = Deployment::read(variables.into_iter().collect(), None, Role::Gateway).unwrap().private_paths();
    for file in ["mongo client.pem", "pod-token", "operator/.aws"] {
        assert!(private.iter().any(|path| path.ends_with(file)), "{file} in {private:?}");
    }
}
