//! OpenAI's Chat Completions, as the many compatible servers really speak it.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::draft::{Block, Kind, REASONING, TEXT};
use super::message::{Content, assemble, field, unless_blank};
use super::{
    Draft, Failure, Flow, Frame, Image, Message, Native, Part, Request, Stop, ToolDefinition, Wire, count, non_empty,
    set, string,
};
use crate::settings::models::Model;
use crate::usage::Tokens;

pub struct Completions;

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Value>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    finish_reason: Option<Cow<'a, str>>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(default)]
    content: Value,
    refusal: Option<Cow<'a, str>>,
    reasoning: Option<Cow<'a, str>>,
    reasoning_content: Option<Cow<'a, str>>,
    reasoning_details: Option<Vec<Value>>,
    tool_calls: Option<Vec<Value>>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Sent<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Content<'a, Value>,
    },
    Assistant {
        content: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool_calls: Option<Vec<SentCall<'a>>>,
        #[serde(flatten)]
        reasoning: Option<Box<Value>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct SentCall<'a> {
    id: &'a str,
    function: Function<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: String,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: &'a ToolDefinition,
}

impl Wire for Completions {
    fn path(&self, _: &Model) -> String {
        "chat/completions".into()
    }

    fn body(&self, model: &Model, origin: &str, request: Request) -> Vec<u8> {
        let mut body = json!({"model": model.id, "stream": true, "stream_options": {"include_usage": true}});
        set(&mut body, "reasoning_effort", model.profile.reasoning);
        // OpenAI's own reasoning models refuse the older name, which is the only one that local servers know.
        let host = model.base_url.as_ref().and_then(|url| url.host_str()).unwrap_or_default();
        let at_openai = host == "api.openai.com" || host.ends_with(".openai.azure.com");
        set(&mut body, if at_openai { "max_completion_tokens" } else { "max_tokens" }, model.profile.max_output_tokens);
        let tools = non_empty(request.tools.iter().map(|function| Tool { function }));
        assemble(body, tools.map(|tools| field("tools", tools)), field("messages", messages(request, origin)))
    }

    fn decode(&self, frame: &Frame, draft: &mut Draft) -> Result<Flow, Failure> {
        if frame.data.trim() == "[DONE]" {
            close(draft);
            return Ok(Flow::End);
        }
        if matches!(&*frame.event, "ping" | "keepalive") {
            return Ok(Flow::KeepAlive);
        }
        let chunk: Chunk = frame.parse()?;
        if chunk.error.is_some() || frame.event == "error" {
            return Err(Failure::in_stream("", &frame.parse()?));
        }
        if let Some(usage) = chunk.usage {
            // Some servers count the reasoning only in the total, though it is paid for as output.
            let input_tokens = count(&usage["prompt_tokens"]);
            draft.tokens = Tokens {
                input_tokens,
                output_tokens: count(&usage["completion_tokens"])
                    .max(count(&usage["total_tokens"]).saturating_sub(input_tokens)),
                cached_tokens: count(&usage["prompt_tokens_details"]["cached_tokens"]),
                cache_write_tokens: count(&usage["prompt_tokens_details"]["cache_write_tokens"]),
            };
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(Flow::KeepAlive) };
        if let Some(delta) = choice.delta {
            take(delta, draft);
        }
        if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
            draft.stop = match &*reason {
                "length" => Stop::TokenLimit,
                "content_filter" => Stop::Refused,
                "error" => return Err(Failure::cut_off("the provider ended it with an error")),
                _ => Stop::Finished,
            };
            close(draft);
        }
        Ok(Flow::Progress)
    }
}

fn messages<'a>(request: Request<'a>, origin: &str) -> Vec<Sent<'a>> {
    let mut sent: Vec<Sent> =
        unless_blank(request.system).map(|content| Sent::System { content }).into_iter().collect();
    let mut held_back = Vec::new();
    for (at, message) in request.messages.iter().enumerate() {
        match message {
            Message::User { text, images } => sent.push(user(text, images)),
            Message::Assistant { parts } => sent.push(assistant(parts, origin)),
            Message::ToolResult { id, output, images, .. } => {
                sent.push(Sent::Tool { tool_call_id: id, content: output });
                // A tool message holds only text, and nothing may come between a step's results.
                held_back.extend_from_slice(images);
                if !held_back.is_empty() && !matches!(request.messages.get(at + 1), Some(Message::ToolResult { .. })) {
                    sent.push(user("The images from those tool results:", &std::mem::take(&mut held_back)));
                }
            }
        }
    }
    sent
}

fn user<'a>(text: &'a str, images: &[Image]) -> Sent<'a> {
    if images.is_empty() {
        return Sent::User { content: Content::Text(text) };
    }
    let text = unless_blank(text).map(|text| json!({"type": "text", "text": text}));
    let images = images.iter().map(|image| json!({"type": "image_url", "image_url": {"url": image.data_url()}}));
    Sent::User { content: Content::Parts(text.into_iter().chain(images).collect()) }
}

fn assistant<'a>(parts: &'a [Part], origin: &str) -> Sent<'a> {
    let text: String = parts.iter().filter_map(Part::text).collect();
    let calls = parts.iter().filter_map(Part::call).map(|call| SentCall {
        id: &call.id,
        function: Function { name: &call.name, arguments: call.arguments.to_string() },
        extra_content: Native::data_for(&call.native, origin),
    });
    let mut reasoning: Option<Box<Value>> = None;
    for part in parts {
        if let Part::Reasoning { text, native } = part
            && let Some(data) = Native::data_for(native, origin)
        {
            let fields: &mut Value = reasoning.get_or_insert_with(|| Box::new(json!({})));
            set(fields, string(&data["field"]), data.get("field").map(|_| text));
            set(fields, "reasoning_details", data.get("details"));
        }
    }
    let content = Some(text).filter(|text| unless_blank(text).is_some());
    Sent::Assistant { content, tool_calls: non_empty(calls), reasoning }
}

fn take(delta: Delta, draft: &mut Draft) {
    let fields = [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)];
    // A server that sends both sends the same text twice.
    if let Some((field, Some(text))) =
        fields.into_iter().find(|(_, text)| text.as_ref().is_some_and(|text| !text.is_empty()))
    {
        draft.extend("", REASONING, &text);
        draft.block("", REASONING).native["field"] = field.into();
    }
    for detail in delta.reasoning_details.into_iter().flatten() {
        match &mut draft.block("", REASONING).native["details"] {
            Value::Array(details) => details.push(detail),
            unset => *unset = json!([detail]),
        }
    }
    match &delta.content {
        Value::Array(parts) => parts.iter().for_each(|part| draft.extend("", TEXT, string(&part["text"]))),
        content => draft.extend("", TEXT, string(content)),
    }
    draft.extend("", TEXT, &delta.refusal.unwrap_or_default());
    delta.tool_calls.into_iter().flatten().for_each(|fragment| take_call(&fragment, draft));
}

/// Joins a fragment to its call. The index may be missing or the same for every call, and so may the id.
fn take_call(fragment: &Value, draft: &mut Draft) {
    let (index, id, name) =
        (fragment["index"].to_string(), string(&fragment["id"]), string(&fragment["function"]["name"]));
    let latest = |wanted: &dyn Fn(&Block) -> bool| {
        draft.blocks.iter().rposition(|block| block.kind == Kind::Call && wanted(block))
    };
    let found = latest(&|call| call.key == index && !id.is_empty() && call.id == id)
        .or_else(|| latest(&|call| call.key == index))
        .or_else(|| latest(&|_| index == "null" && name.is_empty()));
    let begins_another = |call: &Block| {
        let other_id = !id.is_empty() && !call.id.is_empty() && call.id != id;
        let whole = || call.text.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(&call.text).is_ok();
        !name.is_empty() && !call.name.is_empty() && (other_id || call.name != name || whole())
    };
    let call = match found.filter(|&at| !begins_another(&draft.blocks[at])) {
        Some(at) => &mut draft.blocks[at],
        None => draft.open(&index, Kind::Call),
    };
    for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
        if field.is_empty() {
            value.clone_into(field);
        }
    }
    match &fragment["function"]["arguments"] {
        Value::Null => {}
        Value::String(text) => call.text.push_str(text),
        object => call.text = object.to_string(),
    }
    if !fragment["extra_content"].is_null() {
        call.native = fragment["extra_content"].clone();
    }
}

fn close(draft: &mut Draft) {
    draft.closed = true;
    // A server that repeats the name in a last, empty fragment has not begun another call.
    draft.blocks.dedup_by(|later, earlier| {
        later.kind == Kind::Call
            && later.text.is_empty()
            && (&later.key, &later.id, &later.name) == (&earlier.key, &earlier.id, &earlier.name)
    });
}
