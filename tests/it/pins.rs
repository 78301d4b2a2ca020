//! What the operator pins, and the doors that must stay shut.

use std::sync::Arc;

use muaz::deployment::{Deployment, Role};
use muaz::settings::config::{Network, WebOverrides};
use muaz::settings::{Pins, Settings, yaml};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::support::*;

fn pinned(home: &Home, yaml: &str) -> Home {
    home.write("pins.yaml", yaml);
    home.with("MUAZ_CONFIG_FILE", &home.text_path("pins.yaml"))
}

#[tokio::test]
async fn a_pin_that_would_not_hold_stops_the_start() {
    let home = Home::new().await;
    for (yaml, cause) in [
        ("port: 1", "pins.yaml:1: `port` is not a known key"),
        ("tools: {default: off}", "`tools.default` is not a known key"),
        ("tools: {blocked: [shel]}", "no tool `shel`"),
        ("web_tools: {allowlist_only: true}", "without `web_tools.allowed_urls`"),
        ("web_tools:\n  allowed_urls:\n", "`web_tools.allowed_urls` has no value"),
        ("workspace_root: here", "absolute"),
    ] {
        assert_has(pinned(&home, yaml).fails("gateway --port 0").await, cause);
    }
    for (variable, value, cause) in [
        ("MUAZ_BLOCKED_TOOLS", "shell github/*", "put a comma"),
        ("MUAZ_BLOCKED_TOOLS", "github/*;linear/*", "put a comma"),
        ("MUAZ_DENIED_URLS", "https://a.test/* https://b.test/*", "put a comma"),
        ("MUAZ_DENIED_URLS", "https://a.test/*;https://b.test/*", "put a comma"),
        ("MUAZ_DENIED_URLS", "\"a.test\"", "not a URL glob"),
        ("MUAZ_WORKSPACE_ROOT", "~/work", "`~` is not expanded"),
    ] {
        let error = home.with(variable, value).fails("gateway --port 0").await;
        [variable, cause].iter().for_each(|part| assert_has(&error, part));
    }
    let lines = home.with("MUAZ_BLOCKED_TOOLS", "shell\nWeb Search/*\n").json("config show").await;
    assert_eq!(lines["effective"]["tools"]["blocked"], json!(["shell", "Web Search/*"]));
    assert_has(home.with("MUAZ_CONFIG_FILE", "/no/pins.yaml").fails("gateway --port 0").await, "/no/pins.yaml");
    assert_has(
        home.with("MUAZ_BLOCKED_TOOLS", "search, shel").fails("gateway --port 0").await,
        "MUAZ_BLOCKED_TOOLS: there is no tool `shel`",
    );
}

#[tokio::test]
async fn loosening_is_refused_at_save_and_a_pin_is_never_saved_as_the_users() {
    let home = pinned(
        &Home::hosted("local").await,
        "network: full\ntools: {blocked: [shell]}\nbudget: {daily_tokens: 1000}\nretention_days: 30\nplugin_registries: []",
    );
    let home = home
        .with("MUAZ_NETWORK", "none")
        .with("MUAZ_ALLOWED_URLS", "")
        .with("MUAZ_WORKSPACE_ROOT", &home.text_path("work"));
    let gateway = home.gateway().await;
    let loosened = [
        ("network", json!("full")),
        ("workspace_root", json!("/")),
        ("budget.daily_tokens", json!(1001)),
        ("retention_days", json!(31)),
        ("web_tools.allowlist_only", json!(false)),
        ("web_tools.allowed_urls", json!(["*"])),
        ("web_tools.allow_private_hosts", json!(true)),
        ("plugin_registries", json!([{"name": "n", "index_url": "https://example.com/"}])),
    ];
    for (key, value) in loosened {
        let config = key.rsplit('.').fold(value, |inner, name| json!({name: inner}));
        assert_has(gateway.refused("PUT /api/config", config, 400, "PINNED").await, &format!("`{key}`"));
    }
    assert_has(home.fails("config set network full").await, "MUAZ_NETWORK pins it to \"none\"");
    assert_has(home.ok("config show").await, "pinned by MUAZ_NETWORK");

    let mut config = gateway.get("/api/config").await["effective"].clone();
    (config["budget"]["daily_tokens"], config["tools"]["blocked"]) = (json!(500), json!(["shell", "search"]));
    gateway.ok("PUT /api/config", config).await;
    let saved = home.json("config show").await["config"].clone();
    assert_eq!([&saved["budget"], &saved["tools"]["blocked"]], [&json!({"daily_tokens": 500}), &json!(["search"])]);
    ["network", "workspace_root", "retention_days", "allowlist_only"].iter().for_each(|key| assert_lacks(&saved, key));

    home.config("network: full\ntools: {blocked: [], built_in: {shell: auto}}");
    home.ok("config set port 1").await;
    assert_has(gateway.shell("true").await.unwrap_err(), "turned off");
}

#[tokio::test]
async fn sessions_and_prompts_stay_inside_the_root() {
    let home = Home::hosted("user").await;
    home.write("work/sub/f", "");
    std::os::unix::fs::symlink(&home.root, home.path("work/out")).unwrap();
    let gateway = home.gateway().await;
    for dir in ["/", "..", "out", "/no/such"] {
        let message = gateway.refused("POST /api/sessions", json!({"working_dir": dir}), 400, "INVALID_REQUEST").await;
        assert_has(message, &format!("`workspace_root`, which is {}", home.text_path("work")));
    }
    let session = gateway.session_with(json!({"working_dir": "sub"})).await;
    std::fs::remove_dir_all(home.path("work/sub")).unwrap();
    std::os::unix::fs::symlink(&home.root, home.path("work/sub")).unwrap();
    assert_lacks(gateway.get(&format!("{session}/files")).await, "defaults");
    for path in ["/proc/self/environ", "../../../config.yaml", "prompts/../../x"] {
        let agent = json!({"yaml": format!("prompt_file: {path}")});
        assert_has(gateway.refused("PUT /api/agents/a", agent, 400, "INVALID_SETTINGS").await, "outside the plugin");
    }

    let unpinned = home.without("MUAZ_WORKSPACE_ROOT").gateway().await;
    assert_eq!(
        unpinned.ok("POST /api/sessions", json!({})).await["working_dir"],
        home.text_path("state.workspaces/user")
    );
}

#[tokio::test]
async fn a_model_profile_is_no_way_round_pinned_egress() {
    let home = Home::hosted("user").await;
    let own = format!("models set own --type openai-compatible --model x --base-url {}/v1", home.model.url);
    let closed = home.with("MUAZ_NETWORK", "none");
    assert_has(closed.fails(&own).await, "does not allow a model at");
    closed.ok("models set vendor --type anthropic --model x").await;
    home.ok(&own).await;
    home.ok("models default own").await;
    assert_has(closed.fails("run hi").await, "does not allow a model at");

    let listed = pinned(&closed, &format!("models: {{allowed_base_urls: ['{}/v1']}}", home.model.url));
    home.model.script([says("ok")]);
    listed.ok("run hi").await;
    assert_has(listed.fails("models set vendor --type openai --model x").await, "does not allow a model at");
}

fn web() -> impl Strategy<Value = Value> {
    let globs = || subsequence(vec!["https://a.test/*", "*.b.test", "*"], 0..=3);
    (any::<bool>(), any::<bool>(), globs(), globs()).prop_map(|(private, only, allowed, denied)| {
        json!({"allow_private_hosts": private, "allowlist_only": only, "allowed_urls": allowed, "denied_urls": denied})
    })
}

/// Settings that may be pinned, with each key present or not.
fn settings() -> impl Strategy<Value = Value> {
    let parts =
        (select(vec!["full", "none"]), subsequence(vec!["shell", "search", "a/*"], 0..=3), web(), 1..9u32, 1..9u32);
    let root = select(vec!["/srv/w", "/srv/w/in", "/srv/wider", "/"]);
    (parts, root, any::<u16>()).prop_map(|((network, blocked, web, tokens, days), root, kept)| {
        let all = json!({
            "network": network, "workspace_root": root, "tools": {"blocked": blocked}, "web_tools": web,
            "budget": {"daily_tokens": tokens, "monthly_tokens": days}, "retention_days": days,
        });
        let mut tree = serde_json::Map::new();
        for (bit, (key, value)) in muaz::settings::keys::leaves(all.as_object().unwrap()).into_iter().enumerate() {
            muaz::settings::keys::set(&mut tree, &key, (kept >> bit & 1 == 1).then(|| value.clone()));
        }
        tree.into()
    })
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn no_user_or_agent_setting_is_looser_than_the_pins(pins in settings(), user in settings(), agent in web(), online in any::<bool>()) {
        prop_assume!(pins["web_tools"]["allowlist_only"] != true || pins["web_tools"]["allowed_urls"].is_array());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, pins.to_string()).unwrap();
        let environment = [("MUAZ_HOME", "/srv/home"), ("MUAZ_SCOPE", "user"), ("MUAZ_CONFIG_FILE", file.path().to_str().unwrap())];
        let deployment = Deployment::read(environment.into_iter().collect(), None, Role::Gateway).unwrap();
        let settings = Settings::new(yaml::parse("config", user.to_string().as_bytes()).unwrap(), Arc::new(Pins::load(&deployment).unwrap())).unwrap();
        let overrides: WebOverrides = serde_json::from_value(agent).unwrap();
        let effective = serde_json::to_value(&*settings.for_agent(if online { Network::Full } else { Network::None }, &overrides)).unwrap();

        let (web, pinned_web) = (&effective["web_tools"], &pins["web_tools"]);
        let includes = |all: &Value, some: &Value| some.as_array().into_iter().flatten().all(|item| all.as_array().unwrap().contains(item));
        prop_assert!(effective["network"] == "none" || (pins["network"] != "none" && user["network"] != "none"));
        prop_assert!(includes(&effective["tools"]["blocked"], &pins["tools"]["blocked"]) && includes(&web["denied_urls"], &pinned_web["denied_urls"]));
        prop_assert!(web["allow_private_hosts"] == false || pinned_web["allow_private_hosts"] == true);
        prop_assert!(pinned_web["allowed_urls"].is_null() || (web["allowed_urls"] == pinned_web["allowed_urls"] && web["allowlist_only"] == true));
        for limit in ["/budget/daily_tokens", "/budget/monthly_tokens", "/retention_days"] {
            let [own, pinned] = [&effective, &pins].map(|tree| tree.pointer(limit).and_then(Value::as_u64).unwrap_or(u64::MAX));
            prop_assert!(own <= pinned);
        }
        let root = pins["workspace_root"].as_str().unwrap_or("/srv/home.workspaces/user");
        prop_assert!(std::path::Path::new(effective["workspace_root"].as_str().unwrap()).starts_with(root));
    }
}
