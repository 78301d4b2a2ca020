//! `muaz bridge`, by itself and in front of a gateway.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use super::*;

struct Bridge(Child, Lines<BufReader<ChildStdout>>);

impl Bridge {
    async fn open(home: &Home, arguments: &[&str]) -> Self {
        let mut child = home.command(&[&["bridge"], arguments].concat()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut bridge = Self(child, lines);
        assert_has(&bridge.ask("initialize", hello()).await["instructions"], "find_tool");
        bridge.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
        bridge
    }

    async fn send(&mut self, message: Value) {
        self.0.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).await;
        let line = tokio::time::timeout(PATIENCE, self.1.next_line()).await.unwrap().unwrap().unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["result"].take()
    }

    async fn forecast(&mut self) -> Value {
        let found = self.ask("tools/call", json!({"name": "find_tool", "arguments": {"task": "weather"}})).await;
        let Some(found) = found.get("structuredContent") else { return found };
        self.ask("tools/call", json!({"name": "execute_tool", "arguments": choice(found, json!({}))})).await
    }
}

#[tokio::test]
async fn it_uses_the_gateway_while_there_is_one() {
    let home = Home::new().await;
    let (server, gateway) = (enabled(&home, usual_tools()).await, home.gateway().await);
    let (mut first, mut second, starts) =
        (Bridge::open(&home, &[]).await, Bridge::open(&home, &[]).await, server.starts());
    for bridge in [&mut first, &mut second] {
        assert_eq!(said(&bridge.forecast().await), "forecast ran");
    }
    assert_eq!(server.starts(), starts + 1, "both went through the gateway's one connection");
    assert_eq!(said(&Bridge::open(&home, &["--standalone"]).await.forecast().await), "forecast ran");
    assert_eq!(server.starts(), starts + 2);

    gateway.kill().await;
    assert_eq!(said(&first.forecast().await), "forecast ran");
    drop(first.0.stdin.take());
    assert!(first.0.wait().await.unwrap().success());
    server.ends().await;
}

#[tokio::test]
async fn a_revoked_client_is_refused_even_if_its_name_comes_back() {
    let home = Home::new().await;
    let server = enabled(&home, usual_tools()).await;
    home.ok("client add editor").await;
    let mut bridge = Bridge::open(&home, &["--client", "editor"]).await;
    home.ok("client revoke editor").await;
    home.ok("client add editor").await;
    assert_refused(&bridge.forecast().await, "UNAUTHORIZED");
    assert!(server.heard("tools/call").is_empty());
}
