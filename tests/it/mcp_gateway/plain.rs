//! Messages that skip rmcp, on either side of the gateway.

use super::*;

async fn direct() -> (Home, Scripted, Gateway, Mcp) {
    let home = Home::new().await;
    let (server, gateway) = (enabled(&home, usual_tools()).await, home.gateway().await);
    let mcp = Mcp::open(&gateway, "/mcp/direct", TOKEN).await;
    (home, server, gateway, mcp)
}

/// Sends a message in the two usual ways and in one that only rmcp takes, and gives the messages that all three get.
async fn same_as_rmcp(mcp: &Mcp, headers: &[(&str, &str)], mut message: Value) -> Vec<Value> {
    message.as_object_mut().map(|fields| fields.insert("jsonrpc".into(), "2.0".into()));
    let send = async |accept: &str| {
        let request = client().post(&mcp.url).bearer_auth(TOKEN).json(&message).header("accept", accept);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = request.send().await.unwrap();
        let (status, kind) = (response.status(), response.headers().get("content-type").cloned());
        let (begins, body) = (response.headers().contains_key("mcp-session-id"), response.text().await.unwrap());
        let lines = body.lines().filter(|line| !line.is_empty()).map(|line| line.trim_start_matches("data: "));
        let messages: Vec<Value> =
            lines.map(|line| serde_json::from_str(line).unwrap_or_else(|_| line.into())).collect();
        (status, kind, begins, messages)
    };
    let by_rmcp = send("application/json, text/event-stream, */*").await;
    for accept in ["application/json, text/event-stream", "text/event-stream, application/json"] {
        assert_eq!(send(accept).await, by_rmcp, "{} {headers:?} {message}", mcp.url);
    }
    by_rmcp.3
}

fn session(mcp: &Mcp) -> [(&str, &str); 2] {
    [("mcp-session-id", mcp.session.as_deref().unwrap()), ("mcp-protocol-version", "2025-06-18")]
}

#[tokio::test]
async fn a_call_is_answered_as_rmcp_answers_it() {
    let (_home, _server, _gateway, mcp) = direct().await;
    let call = async |params: Value| {
        same_as_rmcp(&mcp, &session(&mcp), json!({"id": 1, "method": "tools/call", "params": params})).await
    };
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
    for mut params in calls.into_iter().chain(others) {
        let unwatched = call(params.clone()).await;
        params["_meta"] = json!({"progressToken": 1});
        assert_eq!(call(params).await, unwatched);
    }
    for (token, messages) in [(json!("mine"), 3), (json!(7), 3), (json!(null), 1)] {
        let params = json!({"name": "s__forecast", "arguments": {"steps": 2}, "_meta": {"progressToken": token}});
        assert_eq!(call(params).await.len(), messages);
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
        let session = session(&mcp);
        for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28", "1999-01-01"] {
            let mut params = hello();
            params["protocolVersion"] = version.into();
            for headers in [&[][..], &session[1..], &session] {
                same_as_rmcp(&mcp, headers, json!({"id": "a", "method": "initialize", "params": params})).await;
            }
        }
        let messages = [
            json!({"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}}),
            json!({"method": "notifications/initialized"}),
            json!({"id": null, "method": "notifications/initialized"}),
            json!({"id": 1, "method": "tools/list"}),
            json!(["2.0", 1, "tools/list"]),
            json!({"id": 1, "method": "tools/call", "params": [null, "s__forecast", {}, null, null]}),
            json!({"id": 1, "method": "tools/list", "params": {"cursor": "1"}}),
        ];
        for message in messages {
            same_as_rmcp(&mcp, &session, message).await;
        }
        home.write("state/config.yaml", "port: [");
        same_as_rmcp(&mcp, &session, json!({"id": 1, "method": "tools/list", "params": {}})).await;
        home.write("state/config.yaml", "");
    }
}

#[tokio::test]
async fn a_result_goes_on_byte_for_byte() {
    let (_home, _server, _gateway, mcp) = direct().await;
    let answered = async |result: &str, steps: u8, accept: &str| {
        let arguments = json!({"line": format!(r#"{{"id":ID,"result":{result}}}"#), "steps": steps});
        let params = json!({"name": "s__forecast", "arguments": arguments, "_meta": {"progressToken": 1}});
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let request = client().post(&mcp.url).bearer_auth(TOKEN).json(&message).header("accept", accept);
        let request = session(&mcp).into_iter().fold(request, |request, (name, value)| request.header(name, value));
        request.send().await.unwrap().text().await.unwrap()
    };
    let usual = "application/json, text/event-stream";
    let exact = r#"{"content": [], "structuredContent": {"n": 123456789012345678901234567890, "x": 1.10}, "own": 1}"#;
    let half_a_character = r#"{"content":[{"type":"text","text":"\ud83d"}]}"#;
    for (result, steps) in [(exact, 0), (exact, 1), (half_a_character, 0)] {
        assert_has(answered(result, steps, usual).await, &format!(r#""id":1,"result":{result}}}"#));
    }
    assert_has(
        answered(half_a_character, 0, &format!("{usual}, */*")).await,
        "the tool has run, but its result cannot be read",
    );
    assert_has(answered("{\"content\":\r[]}", 1, usual).await, r#""result":{"content":[]}"#);
    for unfit in ["[[]]", r#"{"content":[],"content":[]}"#, r#"{"content":[],"resultType":"other"}"#] {
        assert_has(answered(unfit, 0, usual).await, "not a tool's result");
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
async fn wrong_arguments_are_refused_without_waiting_for_the_server() {
    let (_home, server, _gateway, mcp) = direct().await;
    server.script(json!({"tools": usual_tools(), "waits_for": "never"}));
    assert_refused(&mcp.call("s__forecast", json!({"city": 1})).await, "INVALID_ARGUMENTS");
    server.ends().await;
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
async fn a_call_that_reports_progress_outlives_its_connection() {
    let (home, _server, _gateway, mcp) = direct().await;
    let params = json!({"name": "s__forecast", "arguments": {"steps": 3}, "_meta": {"progressToken": 1}});
    let response = mcp.post(json!({"id": 7, "method": "tools/call", "params": params})).await;
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    drop(response);
    let audited = r#""action":"gateway.call","target":"s/forecast","outcome":"ok""#;
    eventually("it ends well", async || home.read("state/audit/audit.jsonl").contains(audited)).await;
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
