//! The reference servers, from their registries, on runtimes that muaz installs from a mirror.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use muaz::connectors::Runtime;

use super::mirror::{mirrored, release};
use super::*;

const EVERYTHING: &str = "@modelcontextprotocol/server-everything@2026.8.31";
/// The page that it fetches is on loopback.
const INSTALL_FETCH: &str = "mcp install fetch -- --allow-private-ips";

/// The same install, able to reach the package registries as this machine does.
async fn online(home: &Home, runtimes: &[Runtime]) -> Home {
    let (node, python) = (PathBuf::from(provided("TEST_NODE")), PathBuf::from(provided("TEST_PYTHON")));
    let files = runtimes.iter().flat_map(|runtime| match runtime {
        Runtime::Node => release(*runtime, &["bin", "lib"].map(|name| (name, node.with_file_name(name)))),
        Runtime::Uv => release(*runtime, &["uv", "uvx"].map(|name| (name, python.with_file_name(name)))),
    });
    mirrored(home, files.collect()).await.online()
}

/// Installs the connectors' packages, which may take longer than a test's usual patience.
async fn discover(home: &Home) {
    let output = home.command(&["mcp", "discover"]).output().await.unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !errors.contains("on PATH"), "{errors}");
}

async fn page() -> String {
    serve(axum::Router::new().route("/page", axum::routing::get(async || "words on a page"))).await + "/page"
}

#[tokio::test]
#[ignore = "needs Node.js and the npm registry"]
async fn real_servers_run_through_npx() {
    let home = online(&Home::new().await, &[Runtime::Node]).await;
    home.write("work/notes/a.txt", "a note");
    home.write("work/private.txt", "private words");
    for spec in ["filesystem notes", "memory", EVERYTHING] {
        home.ok(&format!("mcp install {spec}")).await;
    }
    discover(&home).await;
    attach(&home, &["filesystem", "memory", "everything"]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let run = async |tool: &str, arguments: Value| call(&home, &gateway, &session, tool, arguments).await;

    let read = async |path: &str| run("filesystem__read_text_file", json!({"path": home.path(path)})).await;
    assert_eq!(read("work/notes/a.txt").await.unwrap(), "a note");
    assert_has(read("work/private.txt").await.unwrap_err(), "Access denied");
    assert_has(run("everything__get-sum", json!({"a": 2, "b": 40})).await.unwrap(), "42");
    assert_has(run("everything__get-tiny-image", json!({})).await.unwrap(), "[image]");
    let slow = json!({"duration": 1, "steps": 2});
    assert_has(run("everything__trigger-long-running-operation", slow).await.unwrap(), "completed");
    let env = run("everything__get-env", json!({})).await.unwrap();
    assert_has(&env, &Runtime::Node.folder());
    assert_lacks(&env, "MUAZ_");
    let entities = json!({"entities": [{"name": "Ada", "entityType": "person", "observations": ["likes tea"]}]});
    run("memory__create_entities", entities).await.unwrap();
    assert_has(gateway.tool("memory__read_graph", json!({})).await.unwrap(), "likes tea");
}

#[tokio::test]
#[ignore = "needs uv and PyPI"]
async fn real_servers_run_through_uvx() {
    let home = online(&Home::new().await, &[Runtime::Uv]).await;
    home.ok(INSTALL_FETCH).await;
    discover(&home).await;
    attach(&home, &["fetch"]);
    let fetched = home.gateway().await.tool("fetch__fetch", json!({"url": page().await})).await;
    assert_has(fetched.unwrap(), "words on a page");
}

#[tokio::test]
#[ignore = "needs Node.js, uv and their registries"]
async fn real_servers_run_confined_on_runtimes_that_are_only_read() {
    let home = Home::hosted("a").await.with("MUAZ_MASTER_KEY", KEY_A);
    let home = online(&home.with("MUAZ_RUNTIME_DIR", &home.text_path("runtimes")), &Runtime::ALL).await;
    home.ok("runtime install").await;
    let set_mode = |mode| std::fs::set_permissions(home.path("runtimes"), PermissionsExt::from_mode(mode)).unwrap();
    let stamps = || {
        Vec::from_iter(home.walk("runtimes").iter().map(|path| path.symlink_metadata().unwrap().modified().unwrap()))
    };
    set_mode(0o555);
    let (before, page) = (stamps(), page().await);
    home.write("pins.yaml", format!("sandbox: {{tcp_ports: [{}]}}", url::Url::parse(&page).unwrap().port().unwrap()));
    home.write("outside/f", "the operator's words");
    let home = home.with("MUAZ_CONFIG_FILE", &home.text_path("pins.yaml"));
    let home = home.with("MUAZ_NODE_MIRROR", "http://127.0.0.1:1").with("MUAZ_UV_MIRROR", "http://127.0.0.1:1");
    // It is given all three, so that only the sandbox holds it back.
    let dirs = ["work", "runtimes", "outside"].map(|dir| home.text_path(dir));
    let package = "@modelcontextprotocol/server-filesystem@2026.8.31";
    // Unlike its makers' build, this Node.js would look for its TLS settings where it was first installed.
    let env = "--env OPENSSL_CONF=/dev/null --env NODE_OPTIONS=--use-bundled-ca";
    home.ok(&format!("mcp add stdio files {env} -- npx -y {package} {}", dirs.join(" "))).await;
    home.ok(INSTALL_FETCH).await;
    discover(&home).await;

    let gateway = home.gateway().await;
    gateway.ok("PUT /api/agents/starter", json!({"yaml": "tools: {mcp: {files: auto, fetch: auto}}"})).await;
    let session = gateway.session().await;
    let run = async |tool: &str, arguments: Value| call(&home, &gateway, &session, tool, arguments).await;
    let write = async |path: &str| run("files__write_file", json!({"path": home.path(path), "content": "x"})).await;
    write("work/f").await.unwrap();
    assert_eq!(home.read("work/f"), "x");
    assert_has(write("runtimes/f").await.unwrap_err(), "EACCES");
    assert_has(run("files__read_text_file", json!({"path": home.path("outside/f")})).await.unwrap_err(), "EACCES");
    assert_has(run("fetch__fetch", json!({"url": page})).await.unwrap(), "words on a page");
    assert!(stamps() == before && home.path("state.scratch/a/connectors/.npm").exists());
    assert_has(
        home.run("doctor", "").await.stdout,
        &Runtime::ALL.map(|runtime| runtime.folder() + " installed").join(", "),
    );
    set_mode(0o755);
}
