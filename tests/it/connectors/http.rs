//! Connectors over Streamable HTTP.

use super::remote::Remote;
use super::scripted::register;
use super::*;

async fn connected() -> (Home, Remote, Gateway, String) {
    let (home, remote) = (Home::new().await, Remote::start().await);
    register(&home, [json!({"name": "r", "url": remote.url})]);
    attach(&home, &["r"]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    assert_eq!(call(&home, &gateway, &session, "r__act", json!({})).await.unwrap(), "act ran");
    (home, remote, gateway, session)
}

#[tokio::test]
async fn an_expired_session_is_begun_again_and_the_call_runs_once() {
    let (home, remote, gateway, session) = connected().await;
    let before = remote.count("initialize");
    for round in 1..=2 {
        remote.state().sessions.clear();
        assert_eq!(call(&home, &gateway, &session, "r__act", json!({})).await.unwrap(), "act ran");
        assert_eq!((remote.count("initialize"), remote.count("tools/call")), (before + round, 1 + round));
    }
    remote.state().forgets_sessions = true;
    assert_has(call(&home, &gateway, &session, "r__act", json!({})).await.unwrap_err(), "connector `r`");
    assert_eq!((remote.count("initialize"), remote.count("tools/call")), (before + 3, 3));
}

#[tokio::test]
async fn a_call_with_a_broken_answer_fails_at_once_and_is_not_sent_again() {
    let (home, remote, gateway, session) = connected().await;
    let answers = [(500, "text/html"), (200, "text/html"), (200, "application/json"), (200, "text/event-stream")];
    for (status, kind) in answers {
        let before = remote.count("tools/call");
        let error =
            call(&home, &gateway, &session, "r__act", json!({"status": status, "type": kind})).await.unwrap_err();
        ["connector `r`", "may have happened"].iter().for_each(|part| assert_has(&error, part));
        assert_eq!(call(&home, &gateway, &session, "r__act", json!({})).await.unwrap(), "act ran");
        assert_eq!(remote.count("tools/call"), before + 2, "{status} {kind}");
    }
}

#[tokio::test]
async fn a_call_that_is_cancelled_or_times_out_is_reported_to_the_server() {
    let (home, remote, gateway, session) = connected().await;
    home.model.script([calls([("r__act", json!({"ignore": true}))])]);
    let events = gateway.send(&session, "go").await;
    eventually("the call arrives", async || remote.count("tools/call") == 2).await;
    gateway.ok(&format!("POST {session}/cancel"), Value::Null).await;
    assert_eq!(events.end().await.status(), "cancelled");
    register(&home, [json!({"name": "r", "url": remote.url, "timeout_secs": 2})]);
    let error = call(&home, &gateway, &session, "r__act", json!({"ignore": true})).await.unwrap_err();
    assert_has(error, "did not answer in 2 seconds");
    eventually("both notices arrive", async || remote.count("notifications/cancelled") == 2).await;
    call(&home, &gateway, &session, "r__act", json!({})).await.unwrap();
    assert_eq!(remote.count("tools/call"), 4);
}

#[tokio::test]
async fn a_header_is_sent_resolved_or_not_at_all() {
    let (home, remote) = (Home::new().await, Remote::start().await);
    remote.state().token = Some("the-right-token".into());
    home.ok(&format!("mcp add http r {} --header 'Authorization: Bearer ${{TOKEN}}'", remote.url)).await;
    assert_has(home.fails("mcp discover r").await, "${TOKEN} is not set");
    assert_has(home.with("TOKEN", "").fails("mcp discover r").await, "${TOKEN} is not set");
    home.secret("TOKEN", "the-wrong-token").await;
    assert_has(home.fails("mcp connect r").await, "refused its Authorization header");
    home.secret("TOKEN", "the-right-token").await;
    assert_eq!(home.ok("mcp connect r").await, "r: 1 tools\n");
}

#[tokio::test]
async fn an_address_that_is_no_such_server_says_what_it_is() {
    let home = Home::new().await;
    let greeting = async || ([("content-type", "text/event-stream")], "event: endpoint\ndata: /messages\n\n");
    let router = axum::Router::new()
        .route("/sse", axum::routing::get(greeting))
        .route("/shut", axum::routing::any(async || ::http::StatusCode::UNAUTHORIZED));
    let base = serve(router).await;
    let cases = [
        (format!("{base}/sse"), "legacy SSE"),
        (format!("{base}/nothing?key=in-the-query"), "404"),
        (format!("{base}/shut"), "muaz mcp login r"),
        ("http://127.0.0.1:1/mcp?key=in-the-query".into(), "refused"),
    ];
    for (url, cause) in cases {
        register(&home, [json!({"name": "r", "url": url})]);
        let error = home.fails("mcp discover r").await;
        ["connector `r`", cause].iter().for_each(|part| assert_has(&error, part));
        assert_lacks(error, "in-the-query");
    }
}
