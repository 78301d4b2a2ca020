//! Other hosts' variables and projects, and keys wherever people put them.

use super::scripted::{Scripted, register};
use super::*;

fn saved(home: &Home) -> Value {
    serde_json::from_str(&home.read("state/mcp.json")).unwrap()
}

#[tokio::test]
async fn a_projects_file_keeps_its_paths_and_its_inputs_become_secrets() {
    let home = Home::new().await;
    let server = Scripted::new(&home, "s", json!({}));
    let entry = json!({
        "command": "python3",
        "args": ["scripted.py", "s", "${workspaceFolder}${/}docs", "${userHome}"],
        "env": {"KEY": "${input:token}", "LEVEL": "${LEVEL:-the-default}", "NONE": "${UNSET:-}"},
    });
    home.write("work/.vscode/mcp.json", json!({"inputs": [], "servers": {"acme/notes": entry}}).to_string());
    home.secret("token", "another-servers-token").await;
    let ran = home.run("mcp import .vscode/mcp.json", "").await;
    assert_eq!(ran.stdout, "Added `acme-notes`.\n", "{}", ran.stderr);
    assert_has(ran.stderr, "${input:token} needs its value: run `muaz secret set mcp/acme-notes/input.token`");
    assert_has(home.fails("mcp discover acme-notes").await, "input.token} is not set");
    assert_eq!(server.starts(), 0);
    assert_lacks(saved(&home), "the-default");

    home.secret("mcp/acme-notes/input.token", "its-own-token").await;
    home.write("elsewhere/scripted.py", "raise SystemExit('the wrong script')");
    for (home, level) in [(home.clone(), "the-default"), (home.with("LEVEL", "debug"), "debug")] {
        let ran = home.command(&["mcp", "discover"]).current_dir(home.path("elsewhere")).output().await.unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        let start = server.heard("start").pop().unwrap();
        assert_eq!(start["argv"], json!([home.path("work/docs"), home.root]));
        assert_eq!(["KEY", "LEVEL", "NONE"].map(|name| &start["env"][name]), ["its-own-token", level, ""]);
    }

    home.write(".cursor/mcp.json", r#"{"mcpServers": {"any": {"command": "x", "args": ["${workspaceFolder}"]}}}"#);
    let import = format!("mcp import {}", home.text_path(".cursor/mcp.json"));
    assert_has(home.fails(&import).await, "${workspaceFolder} is a variable of another program");
}

#[tokio::test]
async fn claude_codes_own_file_gives_the_servers_of_every_project() {
    let home = Home::new().await.with("SET", "https://set.test");
    let (shared, db) = (json!({"command": "shared"}), |name: &str| json!({"command": "db", "args": [name]}));
    let (usual, set) = (json!({"url": "${BASE:-https://a.test}/mcp"}), json!({"url": "${SET:-https://a.test}/mcp"}));
    let projects = json!({
        "/p/shop": {"mcpServers": {"shared": shared, "db": db("shop"), "own": {"command": "./serve"}}},
        "/p/blog": {"mcpServers": {"shared": shared, "db": db("blog")}, "disabledMcpServers": ["db"]},
        "/p/apis": {"mcpServers": {"usual": usual, "set": set}, "history": ["x".repeat(2 << 20)]},
        "/p/none": {},
    });
    home.write("work/claude.json", json!({"numStartups": 3, "projects": projects}).to_string());
    let ran = home.run("mcp import claude.json", "").await;
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert_has(ran.stderr, "the URL can refer to ${SET} only in its query");
    let expected = json!([
        {"name": "shared", "transport": "stdio", "command": ["shared"]},
        {"name": "db", "transport": "stdio", "command": ["db", "shop"]},
        {"name": "own", "transport": "stdio", "command": ["./serve"], "cwd": "/p/shop"},
        {"name": "db-blog", "transport": "stdio", "command": ["db", "blog"], "enabled": false},
        {"name": "usual", "transport": "http", "url": "https://a.test/mcp"},
    ]);
    assert_eq!(saved(&home), expected);
}

#[tokio::test]
async fn keys_among_arguments_reach_the_server_and_neither_the_file_nor_a_listing() {
    let home = Home::new().await;
    let server = Scripted::new(&home, "s", json!({}));
    let words = [
        "--api-key",
        "hunter-1",
        "--token=hunter-2",
        "--env=DB_PASSWORD=hunter-3",
        "Authorization: Bearer hunter-4",
        "postgresql://me:hunter%405@db/x?ssl=1&password=hunter-6",
        "--max-tokens",
        "100",
        "--no-token",
        "-v",
    ];
    home.ok(&format!("mcp add stdio s -- python3 scripted.py s {}", shlex::try_join(words).unwrap())).await;
    assert_lacks(saved(&home), "hunter");
    assert_eq!(saved(&home)[0]["command"].as_array().unwrap()[9..], words[6..]);
    home.ok("mcp discover s").await;
    assert_eq!(server.heard("start")[0]["argv"], json!(words));
    home.ok("mcp remove s").await;
    assert_lacks(home.ok("secret list").await, "mcp/s/");

    let mut by_hand = server.entry_with("args", json!(words));
    by_hand["env"] = json!({"KEY": "${KEY:-hunter-7}"});
    register(&home, [by_hand]);
    assert_lacks(home.json("mcp list").await, "hunter");
}

#[tokio::test]
async fn a_key_in_a_url_is_stored_as_a_secret_and_sent_as_it_was_given() {
    let (home, server) = (Home::new().await, Model::start().await);
    server.script(vec![Reply::raw(401, "text/plain", "no"); 4]);
    home.ok(&format!("mcp add http r '{}/mcp?flag&api_key=hunter%2B1&region=eu'", server.url)).await;
    assert_eq!(saved(&home)[0]["url"], format!("{}/mcp?flag&api_key=${{mcp/r/api_key}}&region=eu", server.url));
    let error = home.fails("mcp discover r").await;
    assert_eq!(server.requests()[0].target, "/mcp?flag&api_key=hunter%2B1&region=eu");
    assert_has(&error, "the server refused its key");
    assert_lacks(error, "hunter");
    assert_ne!(home.json("mcp list").await[0]["status"], "needs_sign_in");
}

#[tokio::test]
async fn a_directory_that_is_named_from_here_is_saved_in_full() {
    let home = Home::new().await;
    home.write("work/docs/f", "");
    home.ok("mcp add stdio s -- server . ./docs docs").await;
    assert_eq!(saved(&home)[0]["command"], json!(["server", home.path("work"), home.path("work/docs"), "docs"]));
}
