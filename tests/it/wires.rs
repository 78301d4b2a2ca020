//! Each wire format through a turn with reasoning, a tool call and an image, resumed by another process.

use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

/// Runs a turn that reads an image, then a second turn in a new process. Gives the first turn's events.
async fn converse(home: &Home, first: Reply, answer: Reply) -> (String, Events) {
    home.write("work/p.png", BASE64_STANDARD.decode(PNG).unwrap());
    home.model.script([first, answer.clone(), answer]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    let events = gateway.say(&session, "look").await;
    assert_eq!((events.status(), &*events.text()), ("completed", "Seen"), "{:?}", events.seen);
    assert_eq!(events.one("tool_call")["arguments"], json!({"path": "p.png"}));
    assert_eq!(events.all("reasoning_delta")[0]["text"], "hm");
    gateway.kill().await;
    assert_eq!(home.gateway().await.say(&session, "more").await.status(), "completed");
    (session, events)
}

fn anthropic(blocks: &[(Value, Vec<Value>)], stop: &str) -> Reply {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1});
    let mut events = vec![json!({"type": "message_start", "message": {"usage": usage}}), json!({"type": "ping"})];
    for (index, (block, deltas)) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 15}}));
    Reply::events(events.into_iter().chain([json!({"type": "unheard_of"}), json!({"type": "message_stop"})]))
}

async fn anthropic_session() -> (Home, String, Events, Reply) {
    let home = Home::new().await.with("KEY", "the-api-key");
    home.profile("type: anthropic, api_key: '${KEY}', reasoning: high");
    let thinking = |text: &str, signature: &str| {
        let deltas = vec![
            json!({"type": "thinking_delta", "thinking": text}),
            json!({"type": "signature_delta", "signature": signature}),
        ];
        (json!({"type": "thinking", "thinking": "", "signature": ""}), deltas)
    };
    let arguments =
        ["", "{\"path\":", "\"p.png\"}"].map(|part| json!({"type": "input_json_delta", "partial_json": part}));
    let call = (json!({"type": "tool_use", "id": "toolu_1", "name": "read_file", "input": {}}), arguments.to_vec());
    let first = anthropic(
        &[thinking("hm", "s1"), (json!({"type": "redacted_thinking", "data": "r"}), vec![]), call, thinking("", "s2")],
        "tool_use",
    );
    let answer = anthropic(
        &[(json!({"type": "text", "text": ""}), vec![json!({"type": "text_delta", "text": "Seen"})])],
        "end_turn",
    );
    let (session, events) = converse(&home, first, answer.clone()).await;
    (home, session, events, answer)
}

#[tokio::test]
async fn anthropic_messages() {
    let (home, _, events, _) = anthropic_session().await;
    assert_eq!(*events.all("usage")[0], json!({"input_tokens": 125, "output_tokens": 15, "cached_tokens": 100}));
    let (first, last) = (home.model.requests().remove(0).body, home.model.last());
    assert_eq!([&last.headers["x-api-key"], &last.headers["anthropic-version"]], ["the-api-key", "2026-10-21"]);
    assert_eq!((&last.body["system"], &last.body["tools"]), (&first["system"], &first["tools"]));
    assert_eq!((&first["thinking"]["type"], &first["output_config"]["effort"]), (&json!("adaptive"), &json!("high")));
    let messages = &last.body["messages"];
    let replayed = json!([
        {"type": "thinking", "thinking": "hm", "signature": "s1"},
        {"type": "redacted_thinking", "data": "r"},
        {"type": "tool_use", "id": "toolu_1", "name": "read_file", "input": {"path": "p.png"}},
        {"type": "thinking", "thinking": "", "signature": "s2"},
    ]);
    assert_eq!(messages[1]["content"], replayed);
    assert_eq!(
        messages[2]["content"][0]["content"][0]["source"],
        json!({"type": "base64", "media_type": "image/png", "data": PNG})
    );
    assert_eq!(
        messages[4]["content"],
        json!([{"type": "text", "text": "more", "cache_control": {"type": "ephemeral"}}])
    );
    assert_eq!(last.raw.matches("cache_control").count(), 2);
}

#[tokio::test]
async fn signed_thinking_goes_only_to_its_provider_and_only_with_the_history_it_signed() {
    let (home, session, _, answer) = anthropic_session().await;
    let gateway = home.gateway().await;
    let anthropic = home.read("state/models.yaml");
    home.profile("type: openai-compatible");
    home.model.script([says("other"), answer.clone(), answer]);
    assert_eq!(gateway.say(&session, "elsewhere").await.text(), "other");
    assert_lacks(home.model.last().raw, "\"s1\"");

    home.write("state/models.yaml", anthropic);
    gateway.say(&session, "back").await;
    assert_has(home.model.last().raw, "\"s1\"");
    home.config("tools: {blocked: [shell]}");
    gateway.say(&session, "with other tools").await;
    assert_lacks(home.model.last().raw, "signature");
}

#[tokio::test]
async fn an_overload_inside_an_anthropic_stream_is_retried_and_a_missing_end_is_an_error() {
    let home = Home::new().await;
    home.profile("type: anthropic");
    let text = json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "part"}});
    home.model.script([
        Reply::events([json!({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})]),
        Reply::events([text]),
    ]);
    assert_has(home.fails("run hi").await, "ended without its closing event");
    assert_eq!(home.model.requests().len(), 2);
}

#[tokio::test]
async fn openai_responses() {
    let home = Home::new().await;
    home.profile("type: openai, api_key: a-literal-key");
    let item = |stage: &str, index: u32, item: Value| json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item});
    let usage = json!({"input_tokens": 125, "input_tokens_details": {"cached_tokens": 100}, "output_tokens": 15});
    let completed = json!({"type": "response.completed", "response": {"usage": usage}});
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "hm"}], "encrypted_content": "whole"});
    let call = |arguments: &str| json!({"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "read_file", "arguments": arguments});
    let first = Reply::events([
        item("added", 0, json!({"type": "reasoning", "id": "rs_1", "encrypted_content": "part"})),
        json!({"type": "response.reasoning_summary_text.delta", "output_index": 0, "delta": "hm"}),
        item("done", 0, reasoning.clone()),
        item("added", 1, call("")),
        json!({"type": "response.function_call_arguments.delta", "output_index": 1, "delta": "{\"path\":"}),
        item("done", 1, call("{\"path\":\"p.png\"}")),
        completed.clone(),
    ]);
    let message =
        json!({"type": "message", "phase": "final_answer", "content": [{"type": "output_text", "text": "Seen"}]});
    let answer = Reply::events([
        json!({"type": "response.output_text.delta", "output_index": 0, "delta": "Seen"}),
        item("done", 0, message),
        completed,
    ]);
    let (_, events) = converse(&home, first, answer).await;

    assert_eq!(*events.all("usage")[0], json!({"input_tokens": 125, "output_tokens": 15, "cached_tokens": 100}));
    let last = home.model.last();
    assert_eq!(last.headers["authorization"], "Bearer a-literal-key");
    assert_eq!([&last.body["store"], &last.body["tools"][0]["strict"]], [false, false]);
    let input = &last.body["input"];
    assert_eq!(input[1], reasoning);
    assert_eq!([&input[2]["call_id"], &input[3]["call_id"], &input[4]["phase"]], ["call_1", "call_1", "final_answer"]);
    assert_eq!(input[3]["output"][1]["image_url"], format!("data:image/png;base64,{PNG}"));
}

#[tokio::test]
async fn chat_completions() {
    let home = Home::new().await.with("TEAM", "team-seven");
    home.profile("type: openai-compatible, max_output_tokens: 99, headers: {X-Team: 'id ${TEAM}'}");
    let (details, extra) =
        (json!([{"type": "reasoning.encrypted", "data": "e"}]), json!({"google": {"thought_signature": "t"}}));
    let call = json!({"id": "c", "function": {"name": "read_file", "arguments": "{\"path\":\"p.png\"}"}, "extra_content": extra});
    let first = delta(json!({"reasoning_content": "hm", "reasoning_details": details}))
        .then(delta(json!({"tool_calls": [call]})));
    converse(&home, first.finish("stop"), says("Seen")).await;

    let (last, messages) = (home.model.last(), home.model.messages());
    assert_eq!((&last.body["max_tokens"], last.headers["x-team"].to_str().unwrap()), (&json!(99), "id team-seven"));
    assert_eq!([&messages[1]["reasoning_content"], &messages[1]["reasoning_details"]], [&json!("hm"), &details]);
    assert_eq!(messages[1]["tool_calls"][0]["extra_content"], extra);
    assert_eq!(messages[3]["content"][1]["image_url"]["url"], format!("data:image/png;base64,{PNG}"));
}

fn bedrock(events: &[(&str, Value)]) -> Reply {
    let mut body = Vec::new();
    for (name, payload) in events {
        let kind = if name.ends_with("Exception") { "exception" } else { "event" };
        let header = |name: String, value: &str| Header::new(name, HeaderValue::String(value.to_owned().into()));
        let message = Message::new(payload.to_string()).add_header(header(":message-type".into(), kind));
        aws_smithy_eventstream::frame::write_message_to(
            &message.add_header(header(format!(":{kind}-type"), name)),
            &mut body,
        )
        .unwrap();
    }
    let [start, rest] =
        [&body[..7], &body[7..]].map(|part| Reply::raw(200, "application/vnd.amazon.eventstream", part.to_vec()));
    start.pause(5).then(rest)
}

#[tokio::test]
async fn bedrock_converse() {
    let home = Home::new().await;
    let home = home.with("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", &home.model.url);
    home.write(
        "state/models.yaml",
        "profiles: {b: {type: bedrock, region: eu-west-1, default_model: 'eu.anthropic.claude-v1:0'}}",
    );
    let piece = |index: u32, delta: Value| ("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}));
    let usage = json!({"inputTokens": 5, "cacheReadInputTokens": 100, "cacheWriteInputTokens": 20, "outputTokens": 15});
    let [stop, metadata] = [("messageStop", json!({"stopReason": "end_turn"})), ("metadata", json!({"usage": usage}))];
    let first = bedrock(&[
        piece(0, json!({"reasoningContent": {"text": "hm"}})),
        piece(0, json!({"reasoningContent": {"signature": "s1"}})),
        (
            "contentBlockStart",
            json!({"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "t1", "name": "read_file"}}}),
        ),
        piece(1, json!({"toolUse": {"input": "{\"path\":\"p.png\"}"}})),
        stop.clone(),
        metadata.clone(),
    ]);
    let answer = bedrock(&[piece(0, json!({"text": "Seen"})), stop, metadata]);
    home.model.script([bedrock(&[("throttlingException", json!({"message": "Too many tokens, please wait"}))])]);
    let (session, events) = converse(&home, first, answer.clone()).await;

    assert_eq!(*events.all("usage")[0], json!({"input_tokens": 125, "output_tokens": 15, "cached_tokens": 100}));
    let last = home.model.last();
    assert_eq!(last.target, "/model/eu.anthropic.claude-v1%3A0/converse-stream");
    assert_has(last.headers["authorization"].to_str().unwrap(), "/eu-west-1/bedrock/aws4_request");
    let messages = &last.body["messages"];
    assert_eq!(
        messages[1]["content"][0],
        json!({"reasoningContent": {"reasoningText": {"text": "hm", "signature": "s1"}}})
    );
    assert_eq!(
        messages[2]["content"][0]["toolResult"]["content"][1]["image"],
        json!({"format": "png", "source": {"bytes": PNG}})
    );
    assert_eq!(messages[4]["content"], json!([{"text": "more"}, {"cachePoint": {"type": "default"}}]));

    home.config("tools: {default: off, blocked: [read_file, list_dir, search, write_file, edit_file, patch_file, shell]}\nnetwork: none");
    home.model.script([answer]);
    home.with("AWS_BEARER_TOKEN_BEDROCK", "bedrock-key").gateway().await.say(&session, "with no tools").await;
    let last = home.model.last();
    assert_eq!(last.headers["authorization"], "Bearer bedrock-key");
    assert_eq!(last.body["toolConfig"]["tools"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_named_aws_profile_wins_over_keys_in_the_environment() {
    let home = Home::empty().await;
    home.write("credentials", "[work]\naws_access_key_id = AKIDWORK\naws_secret_access_key = another-dummy\n");
    home.write("state/models.yaml", "profiles: {b: {type: bedrock, profile: work, default_model: m}}");
    let home = home
        .with("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", &home.model.url)
        .with("AWS_SHARED_CREDENTIALS_FILE", &home.text_path("credentials"));
    home.fails("run hi").await;
    assert_has(home.model.last().headers["authorization"].to_str().unwrap(), "Credential=AKIDWORK/");
}

#[tokio::test]
async fn no_wire_is_sent_a_blank_text_or_result() {
    let home = Home::new().await;
    home.write("work/empty", "");
    let read = calls([("read_file", json!({"path": "empty"}))]);
    home.model.script([delta(json!({"content": " "})).then(read), says("\n")]);
    let gateway = home.gateway().await;
    let session = gateway.session().await;
    assert_eq!(gateway.say(&session, "one").await.status(), "completed");
    for kind in ["anthropic", "openai", "bedrock, region: us-east-1"] {
        home.profile(&format!("type: {kind}, api_key: a-key"));
        let asked = home.model.requests().len();
        gateway.say(&session, "more").await;
        let sent = &home.model.requests()[asked].raw;
        assert_has(sent, "(no output)");
        for blank in [r#""""#, r#"" ""#, r#""\n""#, "[]"] {
            ["text", "content"].iter().for_each(|key| assert_lacks(sent, &format!("\"{key}\":{blank}")));
        }
    }
}
