//! Which connectors and tools an agent may use, and what the operator's pins leave of that.

use super::remote::Remote;
use super::scripted::{Scripted, having, register};
use super::*;

#[tokio::test]
async fn each_agent_has_its_own_level_for_each_tool() {
    let home = Home::new().await;
    let server = Scripted::only(&home, having(&["read", "write", "drop"]));
    home.agent("starter", "tools: {mcp: {s: {level: ask, tools: {read: auto, drop: off}}}}");
    home.agent("plain", "");
    let gateway = home.gateway().await;
    assert_eq!(names(&offered(&home, &gateway).await), ["s__read", "s__write"]);
    assert_eq!(gateway.tool("s__read", json!({})).await.unwrap(), "read ran");
    assert_has(gateway.tool("s__drop", json!({})).await.unwrap_err(), "turned off");
    let plain = gateway.session_with(json!({"agent": "plain"})).await;
    call(&home, &gateway, &plain, "s__read", json!({})).await.unwrap_err();
    assert_lacks(&home.model.last().body["tools"], "s__");

    home.model.script([calls([("s__write", json!({"id": 9007199254740993_u64}))]), says("ok")]);
    let session = gateway.session().await;
    let asked = gateway.say(&session, "go").await;
    assert_eq!((asked.status(), server.heard("tools/call").len()), ("awaiting_approval", 1));
    gateway.kill().await;
    let done = home.gateway().await.decide(&session, &asked, "allow").await;
    assert_eq!(done.one("tool_result")["output"], "write ran");
    assert_eq!(server.heard("tools/call")[1]["params"]["arguments"], json!({"id": 9007199254740993_u64}));
}

#[tokio::test]
async fn a_blocked_tool_or_a_disabled_connector_is_neither_shown_nor_run() {
    let home = Home::new().await;
    let [some, all, off] = ["some", "all", "off"].map(|name| Scripted::new(&home, name, having(&["a", "b"])));
    register(&home, [some.entry(), all.entry(), off.entry()]);
    home.ok("mcp discover").await;
    register(&home, [some.entry(), all.entry(), off.entry_with("enabled", json!(false))]);
    attach(&home, &["some", "all", "off"]);
    let gateway = home.with("MUAZ_BLOCKED_TOOLS", "some/a,all/*").gateway().await;
    assert_eq!(names(&offered(&home, &gateway).await), ["some__b"]);
    for tool in ["some__a", "all__b", "off__a"] {
        gateway.tool(tool, json!({})).await.unwrap_err();
    }
    assert_eq!([some, all, off].map(|server| server.starts()), [1; 3]);
    assert_eq!(status(&gateway, "off").await, "disabled");
}

#[tokio::test]
async fn only_pinned_commands_run_whether_added_or_written_by_hand() {
    let home = Home::new().await;
    let [listed, other] = ["listed", "other"].map(|name| Scripted::new(&home, name, json!({})));
    home.write(
        "pins.yaml",
        format!("mcp: {{allowed_commands: ['python3 {} listed']}}", home.text_path("work/scripted.py")),
    );
    let home = home.with("MUAZ_WORKSPACE_ROOT", &home.text_path("work"));
    let pinned = home.with("MUAZ_CONFIG_FILE", &home.text_path("pins.yaml"));
    attach(&home, &["listed"]);
    let gateway = pinned.gateway().await;
    for entry in
        [other.entry(), listed.entry_with("env", json!({"PYTHONPATH": "."})), listed.entry_with("cwd", json!("."))]
    {
        assert_has(gateway.refused("POST /api/connectors", entry, 400, "PINNED").await, "mcp.allowed_commands");
    }
    gateway.ok("POST /api/connectors", listed.entry()).await;
    assert_eq!(gateway.tool("listed__act", json!({})).await.unwrap(), "act ran");

    register(&home, [other.entry()]);
    for home in [pinned, home.with("MUAZ_BLOCKED_TOOLS", "shell"), home.with("MUAZ_NETWORK", "none")] {
        assert_has(home.fails("mcp discover other").await, "does not allow that command");
    }
    assert_eq!(other.starts(), 0);
}

#[tokio::test]
async fn pinned_urls_hold_for_http_connectors_and_the_operators_own_cannot_be_removed() {
    let (home, listed, other) = (Home::hosted("a").await, Remote::start().await, Remote::start().await);
    home.write("defaults/mcp.json", json!([{"name": "supplied", "url": listed.url}]).to_string());
    home.ok(&format!("mcp add http own {}", other.url)).await;
    let home = home.with("MUAZ_ALLOWED_URLS", &listed.url);
    assert_has(home.fails(&format!("mcp add http more {}", other.url)).await, "does not allow a connector at");
    assert_has(home.fails("mcp discover own").await, "does not allow a connector at");
    assert!(other.state().heard.is_empty());
    assert_eq!(home.ok("mcp discover supplied").await, "supplied: 1 tools\n");
    assert_has(home.fails("mcp remove supplied").await, "not from your mcp.json");
}

#[tokio::test]
async fn a_users_secret_cannot_redirect_a_server_that_holds_the_operators_key() {
    let home = Home::hosted("a").await.with("TOKEN", "operator-token").with("HOST", "operator-host");
    let server = Scripted::new(&home, "s", json!({}));
    let variables = json!({"TOKEN": "${TOKEN}", "HOST": "${HOST}", "MIRROR": "${MIRROR:-usual}", "TEAM": "${TEAM}"});
    let mut entry = server.entry_with("env", variables);
    entry["cwd"] = home.text_path("work").into();
    home.write("defaults/mcp.json", json!([entry]).to_string());
    let given = async || {
        home.ok("mcp discover s").await;
        let start = server.heard("start").pop().unwrap();
        ["TOKEN", "HOST", "MIRROR", "TEAM"].map(|name| start["env"][name].clone())
    };
    for name in ["HOST", "MIRROR", "TEAM"] {
        home.secret(name, "users").await;
    }
    assert_eq!(given().await, ["operator-token", "operator-host", "usual", "users"]);
    home.secret("TOKEN", "users").await;
    assert_eq!(given().await, ["users"; 4]);
}
