//! Signing in to a server, and an authorization server, that the official Python SDK runs.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::*;

/// An install with that server as its connector `p`.
async fn protected() -> (Home, Child) {
    let mut command = Command::new(provided("TEST_PYTHON"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/protected.py"));
    let mut server = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let url = BufReader::new(server.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
    let home = Home::new().await.with("MUAZ_MASTER_KEY", KEY_A);
    home.ok(&format!("mcp add http p {url} --oauth")).await;
    attach(&home, &["p"]);
    (home, server)
}

/// Where the authorization server sends the browser back to.
async fn approve(url: &str) -> String {
    let response = client().get(url).send().await.unwrap();
    assert_eq!(response.status(), 302, "{}", response.text().await.unwrap());
    response.headers()["location"].to_str().unwrap().into()
}

async fn visit(url: &str) -> String {
    client().get(url).send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
#[ignore = "needs the Python SDK"]
async fn python_sdk_sign_in_begun_on_one_gateway_completes_on_another() {
    let (home, _server) = protected().await;
    let first = home.gateway().await;
    assert_eq!(status(&first, "p").await, "needs_sign_in");
    let begun = first.ok("POST /api/connectors/p/authorize", Value::Null).await;
    let back = approve(begun["url"].as_str().unwrap()).await;
    let query = back.strip_prefix(&format!("{}/oauth/callback?", first.url)).expect(&back);
    first.kill().await;

    let second = home.gateway().await;
    assert_has(visit(&format!("{}/oauth/callback?{query}", second.url)).await, "Signed in to p");
    let third = home.gateway().await;
    for (gateway, grant) in [(&third, "grant 1"), (&second, "grant 2"), (&third, "grant 3")] {
        assert_eq!(gateway.tool("p__spend", json!({})).await.unwrap(), grant);
    }
    let everything = home.dump("state") + &second.log() + &third.log();
    ["sdk-access", "sdk-refresh"].iter().for_each(|token| assert_lacks(&everything, token));
}

#[tokio::test]
#[ignore = "needs the Python SDK"]
async fn python_sdk_sign_in_from_the_terminal_outlasts_a_stray_callback() {
    let (home, _server) = protected().await;
    let mut login =
        home.command(&["mcp", "connect", "p", "--callback-port", "0"]).stderr(Stdio::inherit()).spawn().unwrap();
    let mut lines = BufReader::new(login.stdout.take().unwrap()).lines();
    let mut line = async || tokio::time::timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap();
    assert_has(line().await, "Open this address");
    let back = approve(&line().await).await;
    assert_has(visit(&back.replace("state=", "state=x")).await, "is unknown");
    assert_has(visit(&back).await, "Signed in");
    assert_eq!(line().await, "p: 1 tools");
    assert!(login.wait().await.unwrap().success());
    assert_eq!(home.gateway().await.tool("p__spend", json!({})).await.unwrap(), "grant 1");
    assert_eq!(home.ok("mcp login p").await, "p: 1 tools\n");
}
