//! Hub tokens, the proxy's header, and the hub's assertions.

use jiff::{SignedDuration, Timestamp};
use muaz::deployment::{Keys, Scope};
use muaz::identity::{HubToken, Visitor};
use muaz::mcp_gateway::clients::Role;

use super::*;

fn scope(name: &str) -> Scope {
    name.to_owned().try_into().unwrap()
}

fn master() -> Keys {
    Keys { master: Some(Box::new([b'A'; 32]).into()), ..Keys::default() }
}

/// All that one tenant's gateway holds.
fn keys_of(name: &str) -> Keys {
    Keys { scope: Some(muaz::secrets::scope_key(&master().master.unwrap(), &scope(name))), ..Keys::default() }
}

fn assertion(keys: &Keys, name: &str) -> String {
    let visitor = Visitor { name: "user:test".into(), email: None, role: Role::Admin, through_hub: true };
    visitor.assert(keys, &scope(name)).unwrap()
}

#[tokio::test]
async fn forged_expired_and_other_tenants_credentials_get_401_and_start_nothing() {
    let home = deployment().await;
    let hub = hub(&home, "").await;
    let real = home.ok("hub token user:alice --role admin").await;
    let record: Value = serde_json::from_str(&home.read("state.scopes/user%3aalice/state/hub.json")).unwrap();
    let claims = HubToken {
        id: "x".into(),
        role: Role::Admin,
        generation: record["generation"].as_str().unwrap().parse().unwrap(),
    };
    let token = |keys: &Keys, name, seconds| {
        claims.sign(keys, &scope(name), Timestamp::now() + SignedDuration::from_secs(seconds)).unwrap()
    };
    let tokens = [
        TOKEN.into(),
        "muaz_hub.".into(),
        real.trim()[..real.len() - 3].into(),
        token(&master(), "user:alice", -1),
        token(&master(), "user:nobody", 60),
        token(&keys_of("user:bob"), "user:alice", 60),
        format!("muaz_hub.{}", assertion(&master(), "user:alice")),
        home.with("MUAZ_MASTER_KEY", KEY_B).ok("hub token user:alice --role admin").await,
    ];
    let (user, secret) = (("x-forwarded-user", "alice"), ("x-muaz-proxy-secret", PROXY_SECRET));
    let others = [
        hub.with(&[]),
        hub.with(&[user]),
        hub.with(&[secret]),
        hub.with(&[user, ("x-muaz-proxy-secret", "not-the-secret-of-the-proxy")]),
        hub.with(&[user, ("x-forwarded-user", "bob"), secret]),
        hub.with(&[("x-forwarded-user", &"a".repeat(200)), secret]),
        // As a proxy might pass on a request that it let past its sign-in.
        hub.with(&[user, secret, ("authorization", "bearer anything")]),
        hub.with(&[("x-muaz-assertion", &assertion(&master(), "user:alice"))]),
    ];
    for caller in tokens.iter().map(|token| bearer(&hub, token)).chain(others) {
        for route in ["GET /", "GET /api/sessions", "POST /mcp", "GET /v1/models", "GET /oauth/callback"] {
            caller.refused(route, Value::Null, 401, "UNAUTHORIZED").await;
        }
    }
    assert_eq!(metric(&hub, "gateway_starts_total").await, 0);
    assert_lacks(home.dump("state.workspaces") + &home.dump("state.scopes"), "nobody");

    assert_eq!(status(&bearer(&hub, &token(&master(), "user:alice", 60)), "GET /api/sessions").await, 200);
    assert_eq!(status(&bearer(&hub, &real), "GET /metrics").await, 401);
    assert_eq!(metric(&hub, "gateway_starts_total").await, 1);
}

#[tokio::test]
async fn a_token_has_its_role_and_dies_with_a_revocation_or_a_purge() {
    let home = deployment().await;
    let hub = hub(&home, &format!("--workspaces {}", home.text_path("volume"))).await;
    let agent = bearer(&hub, &home.ok("hub token user:alice").await);
    let chatter = bearer(&hub, &home.ok("hub token user:alice --role chat").await);
    let bob = bearer(&hub, &home.ok("hub token user:bob --role admin").await);
    for (caller, route) in [(&agent, "GET /api/sessions"), (&agent, "GET /"), (&chatter, "POST /api/hub/tokens")] {
        caller.refused(route, Value::Null, 403, "FORBIDDEN").await;
    }
    assert_eq!(metric(&hub, "gateway_starts_total").await, 0);
    let find = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "find_tool", "arguments": {"task": "x"}}});
    let found = agent.request(http::Method::POST, "/mcp").header("accept", "application/json, text/event-stream");
    assert_has(found.json(&find).send().await.unwrap().text().await.unwrap(), "no_match");
    chat(&home, &chatter, &chatter.session().await, "hello").await;

    home.ok("hub revoke user:alice").await;
    assert_has(home.fails("hub revoke user:Alice").await, "has no hub tokens");
    let alice = person(&hub, "alice");
    let made = alice.ok("POST /api/hub/tokens", json!({"role": "chat", "days": 1})).await;
    let own = bearer(&hub, made["token"].as_str().unwrap());
    for (caller, expected) in [(&chatter, 401), (&own, 200), (&bob, 200)] {
        assert_eq!(status(caller, "GET /api/sessions").await, expected);
    }
    alice.refused("POST /api/hub/tokens", json!({"days": 0}), 400, "INVALID_REQUEST").await;
    let audit = alice.get("/api/audit").await.to_string();
    ["user:alice <alice@example.com>", "hub.revoke", "client:token:"].iter().for_each(|part| assert_has(&audit, part));
    let listed = async || home.json("scopes list").await[0].clone();
    eventually("the email is listed", async || listed().await["email"] == "alice@example.com").await;
    assert_eq!(listed().await["dns_name"], "user-alice-dabd1db8d35ab1310627");

    let (as_alice, pid) = (home.with("MUAZ_SCOPE", "user:alice"), pid_of(&hub, "alice").await);
    as_alice.ok("export backup").await;
    assert!(home.path("volume/user-alice-dabd1db8d35ab1310627").exists());
    with_shell(&hub, "alice").await.shell("echo alice > ~/note").await.unwrap();
    assert_eq!(home.read("volume/.scratch/user-alice-dabd1db8d35ab1310627/shell/note"), "alice\n");
    as_alice.ok("purge-scope --yes").await;
    assert_lacks(home.dump("volume") + &home.dump("state.scopes") + &home.dump("state.scratch"), "alice");
    assert_eq!(status(&own, "GET /api/sessions").await, 401);
    assert_eq!(alice.get("/api/sessions").await["items"], json!([]));
    eventually("the old gateway stops", async || !is_alive(&pid)).await;
    as_alice.ok("import backup").await;
    assert_eq!(alice.get("/api/sessions").await["items"].as_array().unwrap().len(), 1);
    assert_eq!(status(&own, "GET /api/sessions").await, 401);

    bob.ok("DELETE /api/hub/tokens", Value::Null).await;
    assert_eq!(status(&bob, "GET /api/sessions").await, 401);
}

#[tokio::test]
async fn a_revocation_ends_the_tokens_open_streams_and_nobody_elses() {
    let home = deployment().await;
    let (hub, gateway) = (hub(&home, "").await, home.gateway().await);
    home.ok("client add talker --role chat").await;
    for (server, token, owner, revoke) in [
        (&hub, home.ok("hub token user:alice --role chat").await, person(&hub, "alice"), "hub revoke user:alice"),
        (&gateway, home.ok("token talker").await, bearer(&gateway, TOKEN), "client revoke talker"),
    ] {
        let holder = bearer(server, &token);
        let session = holder.session().await;
        let (held, gate) = stalled_turn(&home, &holder, &session).await;
        let owners = owner.follow(&session, 0).await;
        home.ok(revoke).await;
        let held = held.end().await;
        assert_eq!((&*held.text(), held.all("done").len()), ("first", 0));
        gate.cancel();
        assert_eq!(owners.end().await.status(), "completed");
    }
}

#[tokio::test]
async fn tokens_and_secrets_outlast_a_rotation_of_the_master_key() {
    let home = deployment().await;
    let token = home.ok("hub token user:alice --role admin").await;
    let old = hub(&home, "").await;
    let made = bearer(&old, &token).ok("POST /api/clients", json!({"name": "c"})).await;
    let new = hub(&home.with("MUAZ_MASTER_KEY", KEY_B).with("MUAZ_MASTER_KEY_PREVIOUS", KEY_A), "").await;
    assert_eq!(bearer(&new, &token).get("/api/clients/c/token").await, made);
}

#[tokio::test]
async fn a_gateway_takes_only_its_own_scopes_assertion() {
    let home = deployment().await.with("MUAZ_SCOPE", "user:alice");
    let own_key = home.without("MUAZ_MASTER_KEY").with("MUAZ_SCOPE_KEY", home.ok("scope-key").await.trim());
    let token = home.ok("hub token user:alice --role admin").await;
    for gateway in [home.gateway().await, own_key.gateway().await] {
        for (assertion, expected) in [
            (assertion(&master(), "user:alice"), 200),
            (assertion(&master(), "user:bob"), 401),
            (assertion(&keys_of("user:bob"), "user:alice"), 401),
            (assertion(&keys_of("user:alice"), "user:bob"), 401),
            (token.trim().trim_start_matches("muaz_hub.").into(), 401),
        ] {
            assert_eq!(status(&gateway.with(&[("x-muaz-assertion", &assertion)]), "GET /api/config").await, expected);
        }
    }
}

#[tokio::test]
async fn a_teams_gateway_signs_people_in_and_its_audit_log_names_them() {
    let home = deployment().await.with("MUAZ_AUTH_GROUPS", "staff, guests");
    let gateway = home.gateway().await;
    let secret = ("x-muaz-proxy-secret", PROXY_SECRET);
    let carol = gateway.with(&[("x-forwarded-user", "carol"), ("x-forwarded-groups", "a, staff"), secret]);
    assert_eq!(status(&carol, "GET /").await, 200);
    carol.ok("PUT /api/secrets", json!({"name": "KEY", "value": "the-value"})).await;
    carol.tool("list_dir", json!({})).await.unwrap();
    for record in gateway.get("/api/audit").await["items"].as_array().map(|items| &items[..2]).unwrap() {
        assert_eq!(record["actor"], "user:carol", "{record}");
    }
    assert_has(carol.refused("POST /api/hub/tokens", json!({}), 403, "FORBIDDEN").await, "POST /api/clients");
    person(&gateway, "dave").refused("GET /api/config", Value::Null, 403, "FORBIDDEN").await;
    assert_eq!(status(&gateway.with(&[("x-forwarded-user", "carol")]), "GET /api/config").await, 401);
    let cross_site = carol.request(http::Method::POST, "/api/sessions").header("origin", "https://other.example");
    assert_eq!(cross_site.send().await.unwrap().status(), 403);
}

#[tokio::test]
async fn a_hub_refuses_to_start_on_what_would_not_keep_tenants_apart() {
    let home = deployment().await;
    for (home, named) in [
        (home.without("MUAZ_MASTER_KEY"), "MUAZ_MASTER_KEY"),
        (home.with("MUAZ_STORE", "memory"), "MUAZ_STORE"),
        (home.with("MUAZ_SANDBOX", "external"), "MUAZ_SANDBOX"),
        (home.with("MUAZ_WORKSPACE_ROOT", &home.text_path("work")), "--workspaces"),
        (home.without("MUAZ_AUTH_PROXY_SECRET"), "MUAZ_AUTH_PROXY_SECRET: must be set"),
        (home.with("MUAZ_AUTH_JWKS_URL", "https://issuer.test/keys"), "MUAZ_AUTH_AUDIENCE: must be set"),
        (home.with("MUAZ_AUTH_JWKS_URL", "http://issuer.test/keys"), "must be an https URL"),
    ] {
        assert_has(home.fails("hub --port 0").await, named);
    }
    for line in ["hub --upstream http://one.test", "hub --upstream http://{scope}.test --max-live 2", "hub token local"]
    {
        assert_eq!(home.run(line, "").await.code, 2, "{line}");
    }
    assert_has(home.without("MUAZ_MASTER_KEY").fails("hub token user:a").await, "MUAZ_MASTER_KEY");
}
