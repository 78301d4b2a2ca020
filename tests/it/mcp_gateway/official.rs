//! The official clients and Claude Code, in front of the real filesystem server.

use tokio::process::Command;

use super::*;

/// An install whose connector `files` serves `work/`, with Node.js and the npm packages on its `PATH`.
async fn with_files() -> Home {
    let path = format!("{}/node_modules/.bin:{}:/usr/bin:/bin", provided("TEST_NPM"), provided("TEST_NODE"));
    let home = Home::new().await.with("PATH", &path);
    home.write("work/note.txt", "words in a note");
    home.ok(&format!("mcp add stdio files -- mcp-server-filesystem {}", home.text_path("work"))).await;
    home.ok("mcp discover files").await;
    home.ok("mcp enable files/read_text_file files/list_directory files/move_file").await;
    home
}

async fn output(home: &Home, program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&home.env).current_dir(home.path("work")).kill_on_drop(true);
    let output = tokio::time::timeout(2 * PATIENCE, command.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The script prints, for HTTP and then the bridge, the revision and the file's text in an old revision and the new.
async fn reads_a_file(home: &Home, program: &str, script: &str) {
    let (gateway, token) = (home.gateway().await, home.ok("token agent").await);
    let arguments = [
        script,
        &format!("{}/mcp", gateway.url),
        token.trim(),
        env!("CARGO_BIN_EXE_muaz"),
        &home.text_path("work/note.txt"),
    ];
    assert_eq!(
        output(home, program, &arguments).await,
        "2025-11-25 words in a note\n2026-07-28 words in a note\n".repeat(2)
    );
}

#[tokio::test]
#[ignore = "needs the official Python SDK, and packages from npm"]
async fn npm_servers_serve_the_python_client() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/read_file.py");
    reads_a_file(&with_files().await, &provided("TEST_PYTHON"), script).await;
}

#[tokio::test]
#[ignore = "needs packages from npm"]
async fn npm_servers_serve_the_typescript_client() {
    let home = with_files().await;
    home.write("work/read_file.mjs", include_str!("../../clients/read_file.mjs"));
    std::os::unix::fs::symlink(format!("{}/node_modules", provided("TEST_NPM")), home.path("node_modules")).unwrap();
    reads_a_file(&home, "node", "read_file.mjs").await;
}

#[tokio::test]
#[ignore = "needs packages from npm"]
async fn npm_servers_serve_claude_code() {
    let home = with_files().await.with("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    home.write("work/.mcp.json", r#"{"mcpServers": {"other": {"command": "true"}}}"#);
    // What the user answers when Claude Code first starts in a project.
    let answers = json!({"hasTrustDialogAccepted": true, "enabledMcpjsonServers": ["muaz"]});
    home.write(".claude.json", json!({"projects": {home.text_path("work"): answers}}).to_string());
    for line in ["register-claude", "register-claude"] {
        home.ok(line).await;
    }
    let servers = serde_json::from_str::<Value>(&home.read("work/.mcp.json")).unwrap()["mcpServers"].take();
    assert_eq!(servers["other"]["command"], "true");
    assert_eq!(servers["muaz"]["args"], json!(["--home", home.path("state"), "bridge"]));

    assert_lacks(home.read("work/.mcp.json"), TOKEN);
    assert_connected(&home).await;

    std::fs::remove_file(home.path("work/.mcp.json")).unwrap();
    home.ok("register-claude --scope user").await;
    assert_connected(&home).await;
}

async fn assert_connected(home: &Home) {
    let listed = output(home, "claude", &["mcp", "list"]).await;
    assert!(listed.lines().any(|line| line.starts_with("muaz:") && line.ends_with("Connected")), "{listed}");
}
