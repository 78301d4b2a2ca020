//! Messages that skip rmcp, on either side of the gateway.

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
async fn a_session_begins_and_lists_as_it_does_with_rmcp() {
    let home = Home::new().await;
    let mut tools = usual_tools();
    (tools[0]["outputSchema"], tools[1]["outputSchema"]) = (json!({"type": "array"}), json!({"type": "object"}));
    let (_server, gateway) = (enabled(&home, tools).await, home.gateway().await);
    for path in ["/mcp", "/mcp/direct"] {
        let mcp = Mcp::open(&gateway, path, TOKEN).await;
        let session = [("mcp-session-id", mcp.session.as_deref().unwrap()), ("mcp-protocol-version", "2025-06-18")];
        let compare = async |headers: &[(&str, &str)], mut message: Value| {
            message["jsonrpc"] = "2.0".into();
            // Only the usual spelling of this header is answered without rmcp.
            let [plain, by_rmcp] =
                ["application/json, text/event-stream", "text/event-stream, application/json"].map(async |accept| {
                    let request = client().post(&mcp.url).bearer_auth(TOKEN).json(&message).header("accept", accept);
                    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
                    let response = request.send().await.unwrap();
                    let begins = response.headers().contains_key("mcp-session-id");
                    (
                        response.status(),
                        begins,
                        response.headers().get("content-type").cloned(),
                        response.text().await.unwrap(),
                    )
                });
            assert_eq!(plain.await, by_rmcp.await, "{path} {headers:?} {message}");
        };
        for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28", "1999-01-01"] {
            let mut params = hello();
            params["protocolVersion"] = version.into();
            for headers in [&[][..], &session[1..], &session] {
                compare(headers, json!({"id": "a", "method": "initialize", "params": params})).await;
            }
        }
        compare(&[], json!({"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}})).await;
        compare(&session, json!({"method": "notifications/initialized"})).await;
        compare(&session, json!({"id": null, "method": "notifications/initialized"})).await;
        compare(&session, json!({"id": 1, "method": "tools/list"})).await;
        compare(&session, json!({"id": 1, "method": "tools/list", "params": {"cursor": "1"}})).await;
        home.write("state/config.yaml", "port: [");
        compare(&session, json!({"id": 1, "method": "tools/list", "params": {}})).await;
        home.write("state/config.yaml", "");
    }
}

#[tokio::test]
async fn calls_larger_than_a_pipe_arrive_whole() {
    let (_home, server, _gateway, mcp) = direct().await;
    let city = |n: usize| n.to_string().repeat(if n.is_multiple_of(2) { 200_000 } else { 1 });
    let call = async |n| assert_eq!(said(&mcp.call("s__forecast", json!({"city": city(n)})).await), "forecast ran");
    for alone in 0..2 {
        call(alone).await;
    }
    futures_util::future::join_all((2..10).map(call)).await;
    let heard = server.heard("tools/call");
    let mut cities: Vec<_> = heard.iter().map(|call| call["params"]["arguments"]["city"].as_str().unwrap()).collect();
    cities.sort_unstable();
    assert!(cities.into_iter().eq((0..10).map(city)));
}

#[tokio::test]
async fn a_first_call_with_wrong_arguments_leaves_its_server_for_the_next() {
    let (_home, server, _gateway, mcp) = direct().await;
    assert_refused(&mcp.call("s__forecast", json!({"city": 1})).await, "INVALID_ARGUMENTS");
    assert_eq!((server.running(), server.heard("tools/call").len()), (1, 0));
    assert_eq!(said(&mcp.call("s__forecast", json!({})).await), "forecast ran");
    assert_eq!(server.starts(), 2);
}

#[tokio::test]
async fn a_call_that_waits_for_a_new_list_of_tools_can_be_cancelled() {
    let (_home, server, _gateway, mcp) = direct().await;
    mcp.call("s__forecast", json!({"tools": usual_tools(), "script": {"deaf_to": "tools/list"}})).await;
    eventually("the list is asked for", async || server.heard("tools/list").len() == 3).await;
    let cancel = async {
        loop {
            mcp.post(json!({"method": "notifications/cancelled", "params": {"requestId": 1}})).await;
        }
    };
    let result = tokio::select! { result = mcp.call("s__forecast", json!({})) => result, never = cancel => never };
    assert_has(said(&result), "cancelled before it was sent");
    assert_eq!(server.heard("tools/call").len(), 1);
}

#[tokio::test]
async fn a_home_that_is_replaced_is_the_one_that_counts() {
    let (home, _server, _gateway, mcp) = direct().await;
    assert_eq!(mcp.listed().await.len(), 2);
    std::fs::rename(home.path("state"), home.path("old")).unwrap();
    eventually("its tools are gone", async || mcp.listed().await.is_empty()).await;
    std::fs::rename(home.path("old"), home.path("state")).unwrap();
    assert_eq!(mcp.listed().await.len(), 2);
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
