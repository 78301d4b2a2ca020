//! Untidy, broken and refused streams from Chat Completions servers.

use std::time::Duration;

use crate::support::*;

async fn turn(replies: impl IntoIterator<Item = Reply>) -> (Home, Events) {
    let home = Home::new().await;
    home.write("work/a", "content of a");
    home.write("work/b", "content of b");
    home.model.script(replies);
    let gateway = home.gateway().await;
    let events = gateway.say(&gateway.session().await, "go").await;
    (home, events)
}

fn fragments(fragments: &[(Value, &str, &str, &str)]) -> Reply {
    let chunk = |(index, id, name, arguments): &(Value, &str, &str, &str)| {
        delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
    };
    fragments.iter().map(chunk).reduce(Reply::then).unwrap().finish("stop")
}

#[tokio::test]
async fn two_calls_keep_their_own_arguments_however_they_are_numbered() {
    let (none, read, a, b) = (|| Value::Null, "read_file", r#"{"path":"a"}"#, r#"{"path":"b"}"#);
    let shapes = [
        vec![(none(), "", read, a), (none(), "", read, b)],
        vec![(json!(0), "x", read, a), (json!(0), "y", read, b)],
        vec![
            (json!(0), "call_0", read, ""),
            (json!(0), "", "", a),
            (json!(0), "call_0", read, ""),
            (json!(0), "", "", b),
        ],
        vec![
            (json!(0), "x", read, &a[..5]),
            (json!(1), "y", read, &b[..5]),
            (json!(0), "", "", &a[5..]),
            (json!(1), "", "", &b[5..]),
        ],
        vec![
            (none(), "x", read, &a[..5]),
            (none(), "y", read, &b[..5]),
            (none(), "x", "", &a[5..]),
            (none(), "y", "", &b[5..]),
        ],
        vec![
            (json!(0), "x", read, &a[..5]),
            (json!(0), "x", read, &a[5..]),
            (json!(0), "x", read, ""),
            (json!(1), "a.b:c", read, b),
        ],
    ];
    for shape in shapes {
        // Twice, so that the second step repeats the first one's ids; the model refuses a history that does.
        let (_home, events) = turn([fragments(&shape), fragments(&shape), says("ok")]).await;
        assert_eq!(events.status(), "completed", "{shape:?}: {:?}", events.seen);
        let outputs: Vec<_> = events.all("tool_result").iter().map(|result| &result["output"]).collect();
        assert_eq!(outputs, ["content of a", "content of b", "content of a", "content of b"], "{shape:?}");
    }
}

#[tokio::test]
async fn untidy_framing_gives_the_same_answer() {
    let first = "\u{feff}: ping\r\n\r\ndata:{\"id\":\"meta\"}\r\n\r\ndata:\r\n\r\nretry: 5\n\ndata:{\"choices\":[{\"delta\":{\"content\":\"hé";
    let second = "llo\"}}]}\r\n\r\nevent: ping\ndata: pong\n\ndata: {\"choices\":null}\n\ndata: [DONE]";
    let (split, bytes) = (first.len() - 1, [first, second].concat().into_bytes());
    let (_home, events) =
        turn([Reply::stream(bytes[..split].to_vec()).pause(20).then(Reply::stream(bytes[split..].to_vec()))]).await;
    assert_eq!((&*events.text(), events.status()), ("héllo", "completed"));
}

#[tokio::test]
async fn either_ending_finishes_a_reply() {
    let finish = Reply::events([json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})]);
    for ending in [finish.clone(), finish.break_off(), Reply::stream("data: [DONE]\n\n").hang()] {
        let (_home, events) = turn([delta(json!({"content": "whole"})).then(ending)]).await;
        assert_eq!((&*events.text(), events.status()), ("whole", "completed"));
    }
}

#[tokio::test]
async fn a_reply_that_breaks_off_is_an_error_and_is_not_shown_twice() {
    let half = || delta(json!({"content": "half"}));
    for (reply, cause) in [
        (half(), "cut off"),
        (half().break_off(), "cut off"),
        (half().then(Reply::stream("data: {oops\n\n")), "garbled"),
    ] {
        let (home, events) = turn([reply, says("again")]).await;
        assert_eq!((&*events.text(), events.status(), home.model.requests().len()), ("half", "failed", 1));
        assert_has(events.one("error"), cause);
        assert_eq!(events.all("message")[1]["text"], "half");
    }
}

#[tokio::test]
async fn keep_alives_do_not_hold_off_the_stall_timeout() {
    let home = Home::new().await;
    home.profile("type: openai-compatible, stall_timeout_secs: 1");
    home.model.script([(0..2000).map(|_| Reply::stream(": ping\n\n").pause(100)).reduce(Reply::then).unwrap()]);
    assert_has(home.fails("run hi").await, "sent nothing for 1 seconds");
}

#[tokio::test]
async fn a_call_cut_off_by_the_token_limit_does_not_run() {
    let call =
        json!({"index": 0, "id": "c", "function": {"name": "write_file", "arguments": r#"{"path":"a","content":"ab"#}});
    let (home, events) = turn([delta(json!({"tool_calls": [call]})).finish("length"), says("sorry")]).await;
    assert_eq!((events.status(), &*home.read("work/a")), ("completed", "content of a"));
    assert_has(&home.model.messages()[2]["content"], "cut off at the output token limit");
}

#[tokio::test]
async fn running_totals_of_usage_count_once() {
    let total = |tokens: u32| json!({"choices": [{"delta": {"content": "x"}}], "usage": {"prompt_tokens": 7, "completion_tokens": tokens}});
    let (home, events) = turn([Reply::events([total(1), total(15)]).then(Reply::stream("data: [DONE]\n\n"))]).await;
    assert_eq!(*events.one("usage"), json!({"input_tokens": 7, "output_tokens": 15, "cached_tokens": 0}));
    assert_eq!(home.json("usage").await[0]["output_tokens"], 15);

    let last = json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 15}});
    let stop = json!({"choices": [{"delta": {"content": "x"}, "finish_reason": "stop"}]});
    let (home, events) = turn([Reply::events([stop, last])]).await;
    assert_eq!([&events.one("usage")["output_tokens"], &home.json("usage").await[0]["output_tokens"]], [15, 15]);
}

fn limited(seconds: &str) -> Reply {
    Reply::json(429, json!({"error": {"message": "slow down"}})).header("retry-after", seconds)
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_a_bounded_number_of_times() {
    let (home, events) =
        turn([limited("2"), Reply::events([json!({"error": {"code": 502, "message": "upstream"}})]), says("ok")]).await;
    let requests = home.model.requests();
    assert_eq!((&*events.text(), requests.len()), ("ok", 3));
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));

    let (home, events) = turn(vec![limited("0"); 9]).await;
    assert_eq!((&events.one("error")["code"], home.model.requests().len()), (&json!("PROVIDER_UNAVAILABLE"), 4));
}

#[tokio::test]
async fn a_wait_can_be_cancelled() {
    let home = Home::new().await;
    home.model.script([limited("59")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let events = gateway.send(&session, "go").await;
    eventually("the first request", async || home.model.requests().len() == 1).await;
    gateway.ok(&format!("POST {session}/cancel"), Value::Null).await;
    assert_eq!((events.end().await.status(), home.model.requests().len()), ("cancelled", 1));
}

#[tokio::test]
async fn what_cannot_succeed_is_not_retried_and_keeps_the_providers_words() {
    let quota = Reply::json(429, json!({"error": {"code": "insufficient_quota", "message": "No credit left"}}));
    let array = Reply::json(400, json!([{"error": {"message": "Unknown model"}}]));
    let told = Reply::json(500, json!({"message": "Do not retry"})).header("x-should-retry", "false");
    let page = Reply::raw(200, "text/html", "<html>");
    for (reply, words) in [
        (quota, "No credit left"),
        (array, "Unknown model"),
        (told, "Do not retry"),
        (page, "text/html instead of a stream"),
    ] {
        let (home, events) = turn([reply, says("ok")]).await;
        assert_has(&events.one("error")["message"], words);
        assert_eq!(home.model.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_profile_that_stays_down_falls_back_and_the_turn_says_so() {
    let home = Home::new().await;
    let profile = |model: &str, more: &str| {
        format!("{{type: openai-compatible, base_url: '{}', default_model: {model}{more}}}", home.model.url)
    };
    home.write(
        "state/models.yaml",
        format!("profiles:\n  a: {}\n  b: {}\n", profile("one", ", fallback: b"), profile("two", ", fallback: a")),
    );
    home.model.script([limited("3600"), says("from b")]);
    let ran = home.run("run hi", "").await;
    assert_eq!((&*ran.stdout, &home.model.last().body["model"]), ("from b\n", &json!("two")));
    assert_has(ran.stderr, "Falling back to profile `b` (two)");
    assert_eq!(home.json("usage").await[0]["profile"], "b");
}

#[tokio::test]
async fn a_base_url_keeps_its_path() {
    let cases = [
        ("openai-compatible", "/v1/", "/v1/chat/completions", "/v1/models"),
        (
            "openai-compatible",
            "/team/7/v1?api-version=1",
            "/team/7/v1/chat/completions?api-version=1",
            "/team/7/v1/models?api-version=1",
        ),
        ("openai", "/v1", "/v1/responses", "/v1/models"),
        ("anthropic", "", "/v1/messages", "/v1/models"),
        ("anthropic", "/team/7/v1/", "/team/7/v1/messages", "/team/7/v1/models"),
    ];
    for (kind, base, chat, list) in cases {
        let home = Home::empty().await;
        home.ok(&format!("models set m --type {kind} --model x --base-url {}{base}", home.model.url)).await;
        home.model.script([Reply::json(200, json!({"data": []}))]);
        home.ok("doctor").await;
        home.fails("run hi").await;
        assert_eq!(home.model.requests().iter().map(|request| &request.target).collect::<Vec<_>>(), [list, chat]);
    }
}

#[tokio::test]
async fn empty_replies_and_results_never_reach_the_provider_blank() {
    let home = Home::new().await;
    home.write("work/empty", "");
    home.model.script([
        calls([("read_file", json!({"path": "empty"}))]),
        delta(json!({"reasoning": "hm", "content": " "})).finish("stop"),
        says("ok"),
    ]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    gateway.say(&session, "one").await;
    assert_eq!(gateway.say(&session, "two").await.text(), "ok");
    assert_eq!(home.model.messages()[2]["content"], "(no output)");
}

#[tokio::test]
async fn a_demand_for_payment_falls_back_and_reasoning_that_only_the_total_counts_is_output() {
    let home = Home::new().await;
    let profile =
        json!({"type": "openai-compatible", "base_url": home.model.url, "default_model": "m", "fallback": "b"});
    home.write("state/models.yaml", json!({"profiles": {"a": profile, "b": profile}}).to_string());
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 42}});
    home.model.script([
        Reply::json(402, json!({"error": {"message": "Insufficient credits"}})),
        delta(json!({"content": "from b"})).then(Reply::events([usage])).then(Reply::stream("data: [DONE]\n\n")),
    ]);
    let ran = home.json("run hi").await;
    assert_eq!((&ran["text"], &ran["usage"]["output_tokens"]), (&json!("from b"), &json!(32)));
}
