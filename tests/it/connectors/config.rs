//! Adding and importing connectors, and the references in them.

use super::scripted::{Scripted, register};
use super::*;

#[tokio::test]
async fn another_hosts_file_imports_with_its_keys_moved_into_the_secret_store() {
    let home = Home::new().await;
    let server = Scripted::new(&home, "s", json!({}));
    home.write("My Tools/run", "#!/bin/sh\nexec python3 scripted.py s \"$@\"\n");
    std::fs::set_permissions(home.path("My Tools/run"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let file = r#"{
      // Mine.
      "servers": {
        "s": {"type": "stdio", "command": "ROOT/My Tools/run", "args": ["--dir", "a (b)",], "env": {"KEY": "literal-key-value"}},
        "a": {"type": "http", "url": "https://a.test//mcp", "headers": {"Authorization": "Bearer literal-token-value"}},
        "b": {"type": "streamable-http", "url": "https://b.test/"}, /* and */
        "c": {"type": "streamableHttp", "url": "https://c.test/"},
        "d": {"url": "https://d.test/"},
        "old": {"type": "sse", "url": "https://e.test/"},
        "asks": {"command": "x", "env": {"KEY": "${input:key}"}},
        "plain": {"url": "http://f.test/"},
      },
    }"#;
    home.write("work/theirs.json", format!("\u{feff}{}", file.replace("ROOT", home.root.to_str().unwrap())));
    let ran = home.run("mcp import theirs.json", "").await;
    assert_eq!((ran.code, ran.stdout.lines().count()), (0, 6), "{}", ran.stderr);
    ["`sse`", "${input:key}", "must be HTTPS"].iter().for_each(|reason| assert_has(&ran.stderr, reason));
    let saved = home.read("state/mcp.json");
    assert_has(&saved, "https://a.test//mcp");
    assert_lacks(&saved, "literal-");
    assert_lacks(home.json("mcp list").await, "literal-");

    home.ok("mcp discover s").await;
    let start = &server.heard("start")[0];
    assert_eq!((&start["argv"], &start["env"]["KEY"]), (&json!(["--dir", "a (b)"]), &json!("literal-key-value")));
    assert_has(home.fails("mcp import theirs.json").await, "there is already a connector `s`");
    assert_eq!(home.read("state/mcp.json"), saved);

    assert_has(home.ok("secret list").await, "mcp/s/");
    home.ok("mcp remove s").await;
    let secrets = home.ok("secret list").await;
    assert!(secrets.contains("mcp/a/") && !secrets.contains("mcp/s/"), "{secrets}");
}

#[tokio::test]
async fn references_resolve_at_each_connect_and_a_server_gets_nothing_else_of_muazs() {
    let home = Home::new().await.with("FROM_ENV", "the-variable").with("UNRELATED", "not-for-servers");
    let server = Scripted::only(&home, json!({}));
    register(&home, []);
    let gateway = home.gateway().await;
    let entry = server.entry_with("env", json!({"A": "Bearer ${STORED}", "B": "${env:FROM_ENV}"}));
    let report =
        gateway.ok("POST /api/catalog/import", json!({"text": json!({"mcpServers": {"s": entry}}).to_string()})).await;
    assert_eq!(report, json!({"added": ["s"], "skipped": []}));
    let shown = gateway.get("/api/connectors/s").await;
    assert_eq!((&shown["status"], &shown["missing_secrets"]), (&json!("missing_secret"), &json!(["STORED"])));
    assert_has(home.fails("mcp discover s").await, "${STORED} is not set");
    assert_eq!(server.starts(), 0);

    let session = gateway.session().await;
    for value in ["the-first-value", "the-second-value"] {
        home.secret("STORED", value).await;
        call(&home, &gateway, &session, "s__act", json!({})).await.unwrap();
        let env = &server.heard("start").pop().unwrap()["env"];
        assert_eq!([&env["A"], &env["B"]], [&format!("Bearer {value}"), "the-variable"]);
        ["MUAZ_", "AWS_", "UNRELATED", "FROM_ENV"].iter().for_each(|name| assert_lacks(env, name));
    }
    eventually("the server with the old value ends", async || server.running() == 1).await;
    assert_lacks(home.read("state/mcp.json"), "the-");
}

#[tokio::test]
async fn a_registry_that_does_not_parse_is_reported_and_left_as_it_is() {
    let home = Home::new().await;
    let broken = "[\n{\"name\": \"s\" \"command\": \"x\"}]";
    home.write("state/mcp.json", broken);
    attach(&home, &["s"]);
    assert_has(home.fails("mcp add stdio t -- x").await, "mcp.json:2");
    assert_eq!(home.read("state/mcp.json"), broken);
    home.model.script([says("ok")]);
    let gateway = home.gateway().await;
    let events = gateway.say(&gateway.session().await, "go").await;
    assert_has(events.one("notice"), "mcp.json:2");
    assert_eq!(events.status(), "completed");
}

#[tokio::test]
async fn add_json_takes_references_only() {
    let home = Home::new().await;
    home.write("work/literal.json", r#"{"id": "a", "type": "stdio", "command": "x", "env": {"K": "a-key-value"}}"#);
    assert_has(home.fails("mcp add json literal.json").await, "takes only references");
    home.write("work/refs.json", r#"{"id": "a", "type": "stdio", "command": "x", "envRefs": {"K": "env:V"}}"#);
    home.ok("mcp add json refs.json").await;
    assert_eq!(home.json("mcp list").await[0]["entry"]["env"], json!({"K": "${V}"}));
}

#[tokio::test]
async fn an_added_server_keeps_its_own_script_and_each_of_its_variables() {
    let home = Home::new().await;
    let server = Scripted::new(&home, "s", json!({}));
    home.ok("mcp add stdio s --env Key=first-value --env KEY=second-value -- python3 scripted.py s").await;
    home.write("elsewhere/scripted.py", "raise SystemExit('the wrong script')");
    assert!(
        home.command(&["mcp", "discover"]).current_dir(home.path("elsewhere")).output().await.unwrap().status.success()
    );
    let env = &server.heard("start")[0]["env"];
    assert_eq!((&env["Key"], &env["KEY"]), (&json!("first-value"), &json!("second-value")));
}

#[tokio::test]
async fn a_slip_is_not_taken_for_a_package_or_for_a_rule() {
    let home = Home::new().await;
    assert_has(home.fails("mcp install filesytem").await, "did you mean `filesystem`");
    assert_has(home.fails("mcp install mcp.example.com/mcp").await, "begins with https://");
    assert_eq!(home.json("mcp list").await, json!([]));

    Scripted::only(&home, json!({}));
    home.agent("starter", "tools: {mcp: {s: {level: auto, tools: {atc: off}}}}");
    home.model.script([says("ok")]);
    let gateway = home.gateway().await;
    assert_has(gateway.say(&gateway.session().await, "go").await.all("notice")[0], "a rule for `s/atc`");
}
