//! Models' streams, and logs with torn lines.

use std::sync::{Arc, Mutex};

use muaz::deployment::{Deployment, Role};
use muaz::providers::{Channel, Draft, Message, Part, Providers, Request};
use muaz::services::Services;
use muaz::store::{Entry, Stream};

use super::*;
use crate::support::{Home, Reply, Value, delta, json};

async fn services(home: &Home) -> Arc<Services> {
    let deployment = Deployment::read(home.env.clone().into_iter().collect(), None, Role::Command).unwrap();
    Services::connect(deployment).await.unwrap().0
}

/// The text that was shown, and the parts if the reply was finished.
async fn ask(home: &Home, services: &Arc<Services>, reply: Reply) -> (String, Option<Vec<Part>>) {
    home.model.script([reply]);
    let shown = Mutex::new(String::new());
    let show = |channel: Channel, text: &str| shown.lock().unwrap().extend((channel == Channel::Text).then_some(text));
    let (mut draft, messages) = (Draft::new(&show), [Message::User { text: "go".into(), images: Vec::new() }]);
    let model = services.models().await.unwrap().model("main", None).unwrap();
    let request = Request { system: "", tools: &[], messages: &messages };
    let outcome = Providers::new(services.clone()).stream(&model, request, &mut draft).await;
    let parts = outcome.ok().map(|()| draft.into_parts());
    (shown.into_inner().unwrap(), parts)
}

/// `start` shows some text, after which nothing is retried.
fn damaged_streams(kind: &str, start: &str, events: &[&str]) {
    let runtime = runtime();
    let home = runtime.block_on(Home::new());
    home.profile(&format!("type: {kind}, api_key: k"));
    let services = runtime.block_on(services(&home));
    let frame = |data: &str| format!("data: {data}\n\n");
    let (start, whole) = (frame(start), events.iter().map(|data| frame(data)).collect::<String>());
    let reply = |pieces: &[&[u8]]| {
        pieces.iter().fold(Reply::stream(start.clone()), |reply, piece| reply.then(Reply::stream(piece.to_vec())))
    };
    let parts = runtime.block_on(ask(&home, &services, reply(&[whole.as_bytes()]))).1.unwrap();
    assert_eq!(parts.iter().find_map(Part::call).unwrap().arguments, json!({"a": "é"}));

    let tokens = [JSON, &["data: ", "\n\n", "event: ", ": ping\n", "[DONE]"]].concat();
    check(40, (mutated_bytes(vec![whole.into_bytes()], &tokens), any::<Index>()), |(stream, cut)| {
        let (first, second) = stream.split_at(cut.index(stream.len() + 1));
        let (shown, parts) = runtime.block_on(ask(&home, &services, reply(&[&stream])));
        assert_eq!(runtime.block_on(ask(&home, &services, reply(&[first, second]))), (shown.clone(), parts.clone()));
        assert!(shown.starts_with("one"));
        for call in parts.iter().flatten().filter_map(Part::call) {
            assert!(call.arguments.is_object() && (call.fault.is_none() || call.arguments == json!({})));
            assert!((1..=64).contains(&call.name.len()) && call.name.bytes().all(|byte| byte.is_ascii_graphic()));
        }
    });
}

#[test]
fn a_chat_stream_reads_the_same_however_it_is_cut() {
    let events = [
        r#"{"choices":[{"delta":{"content":"twé","reasoning":"hm","reasoning_details":[{"a":1}]}}]}"#,
        r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c","function":{"name":"t","arguments":"{\"a\":"}}]}}]}"#,
        r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\"é\"}"}}]},"finish_reason":"stop"}]}"#,
        r#"{"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":1}}"#,
        "[DONE]",
    ];
    damaged_streams("openai-compatible", r#"{"choices":[{"delta":{"content":"one"}}]}"#, &events);
}

#[test]
fn an_anthropic_stream_reads_the_same_however_it_is_cut() {
    let events = [
        r#"{"type":"content_block_start","index":1,"content_block":{"type":"thinking","thinking":"","signature":""}}"#,
        r#"{"type":"content_block_delta","index":1,"delta":{"type":"signature_delta","signature":"s"}}"#,
        r#"{"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"c","name":"t","input":{}}}"#,
        r#"{"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":"{\"a\":\"é\"}"}}"#,
        r#"{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"input_tokens":7,"output_tokens":1}}"#,
        r#"{"type":"message_stop"}"#,
    ];
    let start = r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"one"}}"#;
    damaged_streams("anthropic", start, &events);
}

#[test]
fn a_responses_stream_reads_the_same_however_it_is_cut() {
    let events = [
        r#"{"type":"response.output_item.done","output_index":1,"item":{"type":"reasoning","id":"r","summary":[]}}"#,
        r#"{"type":"response.output_item.added","output_index":2,"item":{"type":"function_call","call_id":"c","name":"t"}}"#,
        r#"{"type":"response.output_item.done","output_index":2,"item":{"type":"function_call","call_id":"c","name":"t","arguments":"{\"a\":\"é\"}"}}"#,
        r#"{"type":"response.completed","response":{"usage":{"input_tokens":7,"output_tokens":1}}}"#,
    ];
    damaged_streams("openai", r#"{"type":"response.output_text.delta","output_index":0,"delta":"one"}"#, &events);
}

#[test]
fn interleaved_calls_keep_their_own_arguments() {
    let runtime = runtime();
    let home = runtime.block_on(Home::new());
    let services = runtime.block_on(services(&home));
    let (texts, turns) =
        (prop::collection::vec(soup(JSON, 5), 1..4), prop::collection::vec((0..3usize, 1..9usize), 0..20));
    check(40, (texts, turns, any::<bool>()), |(texts, turns, by_index)| {
        let arguments: Vec<Value> = texts.iter().map(|text| json!({"a": text})).collect();
        let mut left: Vec<String> = arguments.iter().map(Value::to_string).collect();
        let fragment = |call: usize, name: &str, text: &str| {
            let (index, id) = if by_index { (json!(call), String::new()) } else { (Value::Null, format!("c{call}")) };
            delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": text}}]}))
        };
        let mut reply = (0..left.len()).map(|call| fragment(call, "t", "")).reduce(Reply::then).unwrap();
        for (call, chars) in turns.into_iter().chain((0..3).map(|call| (call, usize::MAX))) {
            let call = call % left.len();
            let length = muaz::text::head(&left[call], chars).len();
            reply = reply.then(fragment(call, "", left[call].drain(..length).as_str()));
        }
        let parts = runtime.block_on(ask(&home, &services, reply.finish("tool_calls"))).1.unwrap();
        assert!(parts.iter().filter_map(Part::call).map(|call| &call.arguments).eq(&arguments), "{parts:?}");
    });
}

#[test]
fn a_log_gives_every_intact_line_and_takes_the_next() {
    let runtime = runtime();
    let home = runtime.block_on(Home::empty());
    let padding = prop_oneof![9 => 0..50usize, 1 => 32_000..34_000usize];
    let line = (padding, prop::option::weighted(0.3, any::<Index>()), 0..3usize);
    check(60, (prop::collection::vec(line, 0..12), any::<bool>(), 1..6usize), |(lines, ended, page)| {
        let (mut log, mut intact) = (Vec::new(), Vec::new());
        for (padding, torn, zeros) in lines {
            let entry = Entry::now(json!({"padding": "é".repeat(padding / 2)}));
            let bytes = muaz::text::to_json(&entry);
            log.extend(
                [&vec![0; zeros], &bytes[..torn.map_or(bytes.len(), |at| at.index(bytes.len()))], b"\n"].concat(),
            );
            intact.extend(torn.is_none().then_some(entry));
        }
        home.write("state/audit/audit.jsonl", &log[..log.len().saturating_sub(usize::from(!ended))]);
        // A new process, as after a crash.
        let services = runtime.block_on(services(&home));
        let (journal, next) = (&services.store.journal, [Entry::now(json!({"next": true}))]);
        runtime.block_on(journal.append(Stream::Audit, &next)).unwrap();
        let (mut read, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let found = runtime.block_on(journal.page::<Value>(Stream::Audit, cursor.as_deref(), page)).unwrap();
            read.extend(found.items);
            cursor = found.next;
            if cursor.is_none() {
                break;
            }
        }
        assert!(read.iter().rev().eq(intact.iter().chain(&next)));
    });
}
