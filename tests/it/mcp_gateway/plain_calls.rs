//! Calls that skip rmcp, on either side of the gateway.

use super::*;

async fn direct() -> (Home, Scripted, Gateway, Mcp) {
    let home = Home::new().await;
    let (server, gateway) = (enabled(&home, usual_tools()).await, home.gateway().await);
    let mcp = Mcp::open(&gateway, "/mcp/direct", TOKEN).await;
    (home, server, gateway, mcp)
}

#[tokio::test]
async fn a_plain_call_is_answered_as_rmcp_answers_it() {
    let (_home, _server, _gateway, mcp) = direct().await;
    let text = json!([{"type": "text", "text": "é\n\"", "annotations": {"priority": 0.5}}]);
    let results = [
        json!({"content": text, "isError": false, "_meta": {"n": 9_007_199_254_740_993_u64}}),
        json!({"content": text, "resultType": "complete"}),
        json!({"content": [], "structuredContent": [1, 2]}),
        json!({"structuredContent": {"a": 0.1}}),
        json!({"isError": true}),
        json!({"content": 7}),
    ];
    let others = [json!({"name": "nothing"}), json!({"name": "s__forecast", "arguments": {"city": 1}})];
    let calls = results.map(|result| json!({"name": "s__forecast", "arguments": {"result": result}}));
    for plain in calls.into_iter().chain(others) {
        let mut watched = plain.clone();
        watched["_meta"] = json!({"progressToken": 1});
        assert_eq!(mcp.ask("tools/call", plain.clone()).await, mcp.ask("tools/call", watched).await, "{plain}");
    }
}

#[tokio::test]
async fn an_odd_answer_reaches_its_own_call_and_the_server_lives_on() {
    let (_home, server, _gateway, mcp) = direct().await;
    let answered = async |line: &str| mcp.call("s__forecast", json!({"line": line})).await;
    let result = r#""result":{"content":[{"type":"text","text":"here"}]}"#;
    assert_eq!(said(&answered(&format!(r#"{{"jsonrpc":"2.0","id":"ID",{result}}}"#)).await), "here");
    assert_eq!(said(&answered(&format!("{{{result},\"id\":ID,\"jsonrpc\":\"2.0\"}}\r")).await), "here");
    assert_eq!(said(&answered(&format!("\u{feff}{{\"jsonrpc\":\"2.0\",\"id\":ID,{result}}}")).await), "here");
    let half_a_character = r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"\ud83d"}]}}"#;
    assert_has(said(&answered(half_a_character).await), "its result cannot be read");
    assert_has(said(&answered(r#"{"result": {"id": 1, "n": NaN}, "id": ID}"#).await), "its result cannot be read");
    assert_has(said(&answered(r#"{"id":ID,"error":"boom"}"#).await), r#"with the error "boom""#);
    assert_has(said(&answered(r#"{"id":ID,"result":null,"error":{"code":1,"message":"no"}}"#).await), "error 1: no");
    assert_has(said(&mcp.call("s__forecast", json!({"bytes": 17 << 20})).await), "16777216");

    let numbered = (0..50).map(async |n| {
        let result = json!({"content": [{"type": "text", "text": n.to_string()}]});
        assert_eq!(mcp.call("s__forecast", json!({"result": result})).await, result);
    });
    futures_util::future::join_all(numbered).await;
    assert_eq!(server.starts(), 2, "once to learn its tools, and once for every call");
}

#[tokio::test]
async fn a_plain_call_outlives_its_connection_until_a_notice_cancels_it() {
    let (home, server, _gateway, mcp) = direct().await;
    let params = json!({"name": "s__forecast", "arguments": {"ignore": true}});
    tokio::select! {
        _ = mcp.post(json!({"id": 7, "method": "tools/call", "params": params})) => panic!("it was answered"),
        () = eventually("the call arrives", async || server.heard("tools/call").len() == 1) => {}
    }
    assert_eq!(said(&mcp.call("s__forecast", json!({})).await), "forecast ran");
    assert!(server.heard("notifications/cancelled").is_empty());

    mcp.post(json!({"method": "notifications/cancelled", "params": {"requestId": 7}})).await;
    eventually("the server hears of it", async || server.heard("notifications/cancelled").len() == 1).await;
    assert_eq!(server.heard("notifications/cancelled")[0]["params"]["requestId"], server.heard("tools/call")[0]["id"]);
    eventually("both are audited", async || home.read("state/audit/audit.jsonl").matches("gateway.call").count() == 2)
        .await;
}

#[tokio::test]
async fn records_go_to_a_new_audit_file_once_the_old_one_is_rotated() {
    let (home, _server, _gateway, mcp) = direct().await;
    let mut calls = 0;
    let mut call = async || {
        mcp.call("s__forecast", json!({})).await;
        calls += 1;
    };
    call().await;
    std::fs::rename(home.path("state/audit/audit.jsonl"), home.path("old.jsonl")).unwrap();
    while !home.path("state/audit/audit.jsonl").exists() {
        call().await;
    }
    let both = home.read("old.jsonl") + &home.read("state/audit/audit.jsonl");
    assert_eq!(both.matches("gateway.call").count(), calls);
}
