//! Keeping a long conversation inside the model's window.

use crate::support::*;

fn too_long() -> Reply {
    Reply::json(400, json!({"error": {"code": "context_length_exceeded", "message": "Too long"}}))
}

#[tokio::test]
async fn near_the_window_older_history_is_summarised_and_the_log_stays_whole() {
    let home = Home::new().await;
    home.profile("type: openai-compatible, context_window: 4000");
    home.agent("starter", "max_steps: 2");
    home.write("work/f", "line\n".repeat(1000));
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 2500, "completion_tokens": 10}});
    let read =
        delta(json!({"tool_calls": [{"id": "c", "function": {"name": "read_file", "arguments": "{\"path\":\"f\"}"}}]}));
    home.model.script([
        says("noted"),
        read.then(Reply::events([usage])).then(Reply::stream("data: [DONE]\n\n")),
        says("THE SUMMARY"),
        says("ok"),
    ]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    gateway.say(&session, "the oldest words").await;
    let events = gateway.say(&session, "read it").await;

    assert_eq!((&*events.text(), &events.one("compacted")["summary"]), ("ok", &json!("THE SUMMARY")));
    assert_has(&home.model.requests()[2].raw, "the oldest words");
    let messages = home.model.messages();
    assert_eq!(messages.iter().map(|message| &message["role"]).collect::<Vec<_>>(), ["user", "assistant", "tool"]);
    assert_has(&messages[0], "THE SUMMARY\\n\\nThe user's last message was:\\n\\nread it");
    assert_has(gateway.get(&session).await, "the oldest words");

    home.model.script([says("ok")]);
    home.gateway().await.say(&session, "in another process").await;
    assert_eq!(home.model.messages()[..3], messages);
}

#[tokio::test]
async fn an_overflow_shrinks_the_history_and_the_summary_request_too() {
    let home = Home::new().await;
    home.model.script([
        says("a"),
        says("b"),
        too_long(),
        too_long(),
        says("first half"),
        says("middle"),
        says("both halves"),
        says("ok"),
    ]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    gateway.say(&session, &"one ".repeat(2000)).await;
    gateway.say(&session, &"two ".repeat(1500)).await;
    let events = gateway.say(&session, "three").await;

    assert_eq!(events.status(), "completed", "{:?}", events.seen);
    let requests = home.model.requests();
    assert!(requests[4].raw.len() < requests[3].raw.len() * 2 / 3);
    assert_has(&requests[5].raw, "first half");
    assert_eq!(home.model.messages().last().unwrap()["content"], "three");
    assert_lacks(home.model.last().raw, "one one");
}

#[tokio::test]
async fn if_nothing_fits_it_is_said_once() {
    let home = Home::new().await;
    home.model.script(vec![too_long(); 5]);
    let gateway = home.gateway().await;
    let events = gateway.say(&gateway.session().await, "far too much").await;
    assert_eq!((&events.one("error")["code"], home.model.requests().len()), (&json!("CONTEXT_OVERFLOW"), 1));
}

#[tokio::test]
async fn ollama_is_never_sent_what_it_would_drop_unseen() {
    let home = Home::empty().await;
    let set = format!("models set ollama --type openai-compatible --model m --base-url {}/v1", home.model.url);
    home.ok(&set).await;
    home.model.script([says("short"), says("long")]);
    assert_eq!(home.ok("run hello").await, "short\n");
    let long = format!("run {}", "word ".repeat(6000));
    assert_has(home.fails(&long).await, "Ollama would drop all but 4096 tokens");
    assert_eq!(home.model.requests().len(), 1);

    home.ok(&format!("{set} --context-window 32768")).await;
    assert_eq!(home.ok(&long).await, "long\n");
}
