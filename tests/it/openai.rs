//! The OpenAI-compatible API.

use crate::support::*;

#[tokio::test]
async fn the_clients_history_is_used_tools_run_here_and_nothing_is_kept() {
    let home = Home::new().await;
    let step = calls([("list_dir", json!({})), ("shell", json!({"command": "touch f"}))]);
    home.model.script([
        delta(json!({"content": "Looking."})).then(step),
        delta(json!({"content": "Empty."})).finish("length"),
    ]);
    let gateway = home.gateway().await;
    let messages = json!([
        {"role": "system", "content": "Be terse."},
        {"role": "user", "content": "earlier"},
        {"role": "assistant", "content": "reply"},
        {"role": "user", "content": [{"type": "text", "text": "now"}]},
    ]);
    let answer = gateway
        .ok("POST /v1/chat/completions", json!({"model": "starter", "messages": messages, "temperature": 0}))
        .await;
    assert_eq!(
        (&answer["choices"][0]["message"]["content"], &answer["usage"]["total_tokens"]),
        (&json!("Looking.\n\nEmpty."), &json!(220))
    );

    assert_eq!(answer["choices"][0]["finish_reason"], "length");
    let sent = home.model.messages();
    assert_eq!([0, 1, 2].map(|at| &sent[at]["content"]), ["earlier", "reply", "now"]);
    assert_has(&home.model.last().body["messages"][0], "Be terse.");
    assert_has(&sent[5], "denied");
    assert!(!home.path("work/f").exists());
    assert_eq!(gateway.get("/api/sessions").await["items"], json!([]));
    assert_eq!(gateway.get("/api/audit").await["items"][0]["outcome"], "denied");
}

#[tokio::test]
async fn a_reply_that_was_cut_short_says_so_to_a_client_and_to_the_agent_that_delegated() {
    let home = Home::new().await;
    let half = |reason: &str| delta(json!({"content": "Half"})).finish(reason);
    let handed_over = calls([("delegate", json!({"agent": "starter", "task": "t"}))]);
    home.model.script([handed_over, half("length"), half("length"), half("content_filter")]);
    let ran = home.json("run --allow delegate go").await;
    assert_eq!(ran["cut_short"], "token_limit");
    assert_eq!(home.model.messages()[2]["content"], "Half\n\n[The reply stopped at the model's token limit.]");

    let request = json!({"model": "starter", "messages": [{"role": "user", "content": "go"}]});
    let answer = home.gateway().await.ok("POST /v1/chat/completions", request).await;
    assert_eq!(answer["choices"][0]["finish_reason"], "content_filter");
}

#[tokio::test]
async fn nothing_that_a_client_says_about_the_answer_is_dropped_unseen() {
    let home = Home::new().await;
    let gateway = home.gateway().await;
    let system = json!({"role": "system", "content": {"type": "text", "text": "Be terse."}});
    let user = json!({"role": "user", "content": "go"});
    let request = json!({"model": "starter", "messages": [system, user]});
    assert_has(gateway.refused("POST /v1/chat/completions", request, 400, "INVALID_REQUEST").await, "a list of parts");

    home.model.script([says("{}")]);
    let format = json!({"type": "json_schema", "json_schema": {"name": "n", "schema": {"required": ["city"]}}});
    let request = json!({"model": "starter", "messages": [user], "response_format": format});
    gateway.ok("POST /v1/chat/completions", request).await;
    assert_has(home.model.last().body["messages"][0]["content"].as_str().unwrap(), r#"schema: {"required":["city"]}"#);
}

#[tokio::test]
#[ignore = "needs the official Python client"]
async fn python_client() {
    let home = Home::new().await;
    let refusal = Reply::json(400, json!({"error": {"message": "Refused upstream"}}));
    home.model.script([
        says("whole"),
        delta(json!({"content": "in "})).pause(30).then(says("pieces")),
        refusal.clone(),
        refusal,
    ]);
    let gateway = home.gateway().await;
    let mut python = tokio::process::Command::new(provided("TEST_PYTHON"));
    python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/openai_client.py"))
        .args([&format!("{}/v1", gateway.url), TOKEN]);
    let output = python.env("NO_PROXY", "*").output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(home.model.requests().len(), 4, "the client must not repeat a failed turn");
}
