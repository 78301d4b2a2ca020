//! Tokens and roles.

use super::*;

#[tokio::test]
async fn each_role_reaches_only_its_own_routes() {
    let home = Home::new().await.with("MUAZ_MASTER_KEY", KEY_A);
    home.ok("init").await;
    home.ok("client add talker --role chat").await;
    let gateway = home.gateway().await;
    let routes =
        ["POST /mcp", "GET /api/sessions", "GET /v1/models", "GET /api/clients", "GET /api/secrets", "GET /api/config"];
    for (name, allowed) in [("admin", &routes[..]), ("agent", &routes[..1]), ("talker", &routes[1..3])] {
        let token = home.ok(&format!("token {name}")).await;
        for route in routes {
            let (method, path) = route.split_once(' ').unwrap();
            let request = client().request(method.parse().unwrap(), format!("{}{path}", gateway.url));
            let request = request.bearer_auth(token.trim()).header("accept", "application/json, text/event-stream");
            let status =
                request.json(&json!({"jsonrpc": "2.0", "id": 1, "method": "ping"})).send().await.unwrap().status();
            assert_eq!(status, if allowed.contains(&route) { 200 } else { 403 }, "{name} at {route}");
        }
        assert_lacks(home.dump("state") + &gateway.log() + &home.ok("client list").await, token.trim());
    }
    assert_has(home.fails("bridge --client talker").await, "chat client");
}

#[tokio::test]
async fn a_client_has_its_own_tools_until_it_is_revoked() {
    let home = Home::new().await;
    let (server, gateway) = (enabled(&home, usual_tools()).await, home.gateway().await);
    let token =
        gateway.ok("POST /api/clients", json!({"name": "editor", "tools": ["s/forecast"]})).await["token"].take();
    assert_eq!(home.ok("token editor").await.trim(), token);
    assert_eq!(gateway.get("/api/clients/editor/token").await["token"], token);
    let direct = Mcp::open(&gateway, "/mcp/direct", token.as_str().unwrap()).await;
    assert_eq!(direct.listed().await, ["s__forecast"]);
    assert_eq!(direct.ask("tools/call", json!({"name": "s__send_mail"})).await["error"]["code"], -32602);
    let mcp = Mcp::open(&gateway, "/mcp", token.as_str().unwrap()).await;
    assert_eq!(mcp.find("send an email").await["status"], "no_match");
    assert_eq!(gateway.ok("POST /api/tools/find", json!({"task": "send an email"})).await["status"], "selected");

    let found = mcp.find("weather").await;
    home.ok("client revoke editor").await;
    let refusal = mcp.ask("tools/call", json!({"name": "execute_tool", "arguments": choice(&found, json!({}))})).await;
    assert_eq!(refusal["error"]["code"], "UNAUTHORIZED");
    assert!(server.heard("tools/call").is_empty());
    assert_eq!(home.json("secret list").await, json!([]));
}

#[tokio::test]
async fn mistakes_are_named_and_racing_commands_agree_on_one_token() {
    let home = Home::new().await;
    let tokens = futures_util::future::join_all((0..6).map(|_| home.ok("token agent"))).await;
    assert!(tokens.iter().all(|token| *token == tokens[0] && token.trim().len() == 64));
    for (line, cause) in [
        ("client add agent", "already a client"),
        ("client add admin", "one admin"),
        ("client add 'a b'", "letters, digits"),
        ("client add x nowhere/tool", "no known tool `nowhere/tool`"),
        ("client revoke admin", "cannot be revoked"),
        ("token nobody", "no client `nobody`"),
    ] {
        assert_has(home.fails(line).await, cause);
    }
    assert_eq!(home.json("secret list").await.as_array().unwrap().len(), 1);
    home.gateway()
        .await
        .refused("POST /api/clients", json!({"name": "x", "role": "admin"}), 400, "INVALID_REQUEST")
        .await;
}
