//! Stdio servers that behave badly.

use super::scripted::{Scripted, register};
use super::*;

#[tokio::test]
async fn noise_on_either_stream_does_not_end_the_connection() {
    let home = Home::new().await.with("MUAZ_LOG", "debug");
    let server = Scripted::only(&home, json!({"noisy": true}));
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    for _ in 0..3 {
        assert_eq!(call(&home, &gateway, &session, "s__act", json!({})).await.unwrap(), "act ran");
    }
    assert_eq!(server.starts(), 2);
    eventually("the noise is logged", async || gateway.log().contains("[INFO] ready")).await;
}

#[tokio::test]
async fn old_servers_work_even_if_they_exit_at_or_ignore_a_request_they_do_not_know() {
    for script in [
        json!({"revision": "2024-11-05", "on_unknown": "crash"}),
        json!({"revision": "2025-03-26", "on_unknown": "ignore"}),
    ] {
        let home = Home::new().await;
        let server = Scripted::only(&home, script);
        assert_eq!(home.gateway().await.tool("s__act", json!({})).await.unwrap(), "act ran");
        assert_eq!(server.heard("server/discover").len(), 1);
    }
}

#[tokio::test]
async fn a_server_that_does_not_start_is_named_with_its_cause_and_holds_up_no_other() {
    let home = Home::new().await;
    let good = Scripted::new(&home, "good", json!({}));
    let bad =
        ["freeze", "flood", "crash", "babble"].map(|fault| Scripted::new(&home, fault, json!({"on_start": fault})));
    let others = [json!({"name": "absent", "command": "no-such-program"}), json!({"name": "typo", "comand": "x"})];
    let silent = bad[..2].iter().map(|server| server.entry_with("timeout_secs", json!(2)));
    register(&home, bad[2..].iter().map(Scripted::entry).chain(silent).chain([good.entry()]).chain(others));
    attach(&home, &["good", "freeze", "crash", "babble", "flood", "absent", "typo", "unlisted"]);
    let gateway = home.gateway().await;
    home.model.script([calls([("good__act", json!({}))]), says("ok")]);
    let events = gateway.say(&gateway.session().await, "go").await;
    assert_eq!((events.status(), &events.one("tool_result")["output"]), ("completed", &json!("act ran")));

    let causes = [
        ("freeze", "did not start in 2 seconds"),
        ("crash", "(exit status 3); its error output ends:\n  the disk is on fire"),
        ("babble", "closed the connection (exit status 0)"),
        ("flood", "did not start in 2 seconds"),
        ("absent", "cannot run no-such-program"),
        ("typo", "did you mean `command`?"),
    ];
    let notices: Vec<&str> = events.all("notice").iter().map(|notice| notice["message"].as_str().unwrap()).collect();
    for (name, cause) in causes {
        assert_has(notices.iter().find(|notice| notice.contains(&format!("`{name}`"))).expect(name), cause);
        let shown = gateway.get(&format!("/api/connectors/{name}")).await;
        assert_eq!(shown["status"], "failed");
        assert_has(shown["detail"].as_str().unwrap(), cause);
    }
    assert_has(notices.concat(), "there is no connector `unlisted`");
    assert_eq!(bad.each_ref().map(Scripted::running), [0; 4]);
    assert_has(home.fails("mcp discover").await, "6 of 7 connectors failed");
}

#[tokio::test]
async fn a_call_that_ends_in_a_crash_or_a_flood_is_not_sent_again_and_the_next_works() {
    let home = Home::new().await;
    let server = Scripted::only(&home, json!({}));
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let faults = [(json!({"fault": "crash"}), "the disk is on fire", 0), (json!({"bytes": 20_000_000}), "length", 1)];
    for (order, cause, running) in faults {
        let error = call(&home, &gateway, &session, "s__act", order).await.unwrap_err();
        ["connector `s`", cause, "may have happened"].iter().for_each(|part| assert_has(&error, part));
        assert_eq!(server.running(), running);
        assert_eq!(call(&home, &gateway, &session, "s__act", json!({})).await.unwrap(), "act ran");
    }
    assert_eq!(server.heard("tools/call").len(), 4);
}

#[tokio::test]
async fn a_call_that_times_out_is_cancelled_and_its_late_reply_is_dropped() {
    let home = Home::new().await;
    let server = Scripted::only(&home, json!({}));
    home.ok("mcp discover").await;
    register(&home, [server.entry_with("timeout_secs", json!(4))]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let error = call(&home, &gateway, &session, "s__act", json!({"ignore": true})).await.unwrap_err();
    ["connector `s`", "did not answer in 4 seconds", "may have happened"]
        .iter()
        .for_each(|part| assert_has(&error, part));
    let with_progress = json!({"steps": 20});
    assert_eq!(call(&home, &gateway, &session, "s__act", with_progress).await.unwrap(), "act ran");
    assert_only_the_first_call_was_cancelled(&server);
}

#[tokio::test]
async fn cancelling_a_turn_cancels_its_call_and_keeps_the_server() {
    let home = Home::new().await;
    let server = Scripted::only(&home, json!({}));
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    home.model.script([calls([("s__act", json!({"ignore": true}))])]);
    let events = gateway.send(&session, "go").await;
    eventually("the call arrives", async || server.heard("tools/call").len() == 1).await;
    gateway.ok(&format!("POST {session}/cancel"), Value::Null).await;
    assert_eq!(events.end().await.status(), "cancelled");
    assert_eq!(call(&home, &gateway, &session, "s__act", json!({})).await.unwrap(), "act ran");
    assert_only_the_first_call_was_cancelled(&server);
}

#[tokio::test]
async fn a_frozen_server_that_reads_nothing_holds_up_neither_a_call_nor_its_removal() {
    let home = Home::new().await;
    let server = Scripted::only(&home, json!({}));
    home.ok("mcp discover").await;
    register(&home, [server.entry_with("timeout_secs", json!(3))]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    for order in [json!({"fault": "freeze"}), json!({"more than a pipe holds": "x".repeat(100_000)})] {
        assert_has(call(&home, &gateway, &session, "s__act", order).await.unwrap_err(), "did not answer");
    }
    gateway.ok("DELETE /api/connectors/s", Value::Null).await;
    server.ends().await;
}

#[tokio::test]
async fn a_servers_own_requests_are_answered_and_its_last_words_show_no_key() {
    let home = Home::new().await.with("KEY", "the-key-of-the-server");
    let server = Scripted::only(&home, json!({}));
    register(&home, [server.entry_with("env", json!({"KEY": "${KEY}"}))]);
    let gateway = home.gateway().await;
    gateway.tool("s__act", json!({"asks": ["ping", "sampling/createMessage", "made/up"]})).await.unwrap();
    let refused: Vec<bool> = server.heard("reply").iter().map(|reply| reply["error"].is_object()).collect();
    assert_eq!(refused, [false, true, true]);
    let error = gateway.tool("s__act", json!({"fault": "crash"})).await.unwrap_err();
    assert_has(&error, "the disk is on fire");
    assert_lacks(error + &gateway.log(), "the-key-of");
}

#[track_caller]
fn assert_only_the_first_call_was_cancelled(server: &Scripted) {
    let (calls, cancelled) = (server.heard("tools/call"), server.heard("notifications/cancelled"));
    assert_eq!((calls.len(), cancelled.len(), server.starts()), (2, 1, 2));
    assert_eq!(cancelled[0]["params"]["requestId"], calls[0]["id"]);
}
