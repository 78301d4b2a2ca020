//! Anthropic's Messages API, with prompt caching.

use serde::Serialize;
use serde_json::{Value, json};

use super::draft::{Kind, REASONING, TEXT};
use super::message::{Parameters, alternating, assemble, field, unless_blank};
use super::{Draft, Failure, Flow, Frame, Image, Message, Native, Part, Request, Stop, Wire, non_empty, set, string};
use crate::settings::models::{Effort, Model};

pub const VERSION: &str = "2026-10-21";
/// The API wants a limit, and every current model allows this one.
const DEFAULT_MAX_TOKENS: u32 = 32_000;

pub struct Messages;

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Parameters,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: &'a str,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a Value,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: Vec<Block<'a>>,
        is_error: bool,
    },
    #[serde(untagged)]
    Other(Value),
}

/// People write the base URL both with `/v1` and without.
pub fn path(model: &Model, endpoint: &str) -> String {
    let versioned = model.base_url.as_ref().is_some_and(|url| url.path().trim_end_matches('/').ends_with("/v1"));
    if versioned { endpoint.into() } else { format!("v1/{endpoint}") }
}

/// The fields that turn thinking on, here and on Bedrock.
pub fn thinking(effort: Effort) -> Value {
    json!({"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}})
}

pub fn stop(reason: &str) -> Stop {
    match reason {
        "max_tokens" | "model_context_window_exceeded" => Stop::TokenLimit,
        "refusal" | "content_filtered" | "guardrail_intervened" => Stop::Refused,
        "pause_turn" => Stop::Paused,
        _ => Stop::Finished,
    }
}

impl Wire for Messages {
    fn path(&self, model: &Model) -> String {
        path(model, "messages")
    }

    fn body(&self, model: &Model, origin: &str, request: Request) -> Vec<u8> {
        let marker = || json!({"type": "ephemeral"});
        let mut body = model.profile.reasoning.map_or_else(|| json!({}), thinking);
        body["model"] = model.id.as_str().into();
        body["max_tokens"] = model.profile.max_output_tokens.map_or(DEFAULT_MAX_TOKENS, Into::into).into();
        body["stream"] = true.into();
        // One marker after the tools and prompt, which sessions share, and one that moves with the conversation.
        let system =
            unless_blank(request.system).map(|text| json!([{"type": "text", "text": text, "cache_control": marker()}]));
        set(&mut body, "system", system);
        let tools = non_empty(request.tools.iter().map(|tool| Tool {
            name: &tool.name,
            description: &tool.description,
            input_schema: &tool.parameters,
        }));
        let mut turns = alternating(request.messages, |message| blocks(message, origin));
        if let Some(last) = turns.iter_mut().rfind(|turn| turn.role == "user").and_then(|turn| turn.content.last_mut())
        {
            let mut marked = crate::text::to_value(&*last);
            marked["cache_control"] = marker();
            *last = Block::Other(marked);
        }
        assemble(body, tools.map(|tools| field("tools", tools)), field("messages", turns))
    }

    fn decode(&self, frame: &Frame, draft: &mut Draft) -> Result<Flow, Failure> {
        let event: Value = frame.parse()?;
        let (key, delta) = (event["index"].to_string(), &event["delta"]);
        match event["type"].as_str().unwrap_or(&frame.event) {
            "message_start" => take_usage(&event["message"]["usage"], draft),
            "content_block_start" => begin(&key, &event["content_block"], draft),
            "content_block_delta" => match string(&delta["type"]) {
                "text_delta" => draft.extend(&key, TEXT, string(&delta["text"])),
                "thinking_delta" => draft.extend(&key, REASONING, string(&delta["thinking"])),
                "input_json_delta" => draft.extend(&key, Kind::Call, string(&delta["partial_json"])),
                "signature_delta" => {
                    let signature = &mut draft.block(&key, REASONING).native["signature"];
                    *signature = format!("{}{}", string(signature), string(&delta["signature"])).into();
                }
                _ => {}
            },
            "message_delta" => {
                draft.stop = delta["stop_reason"].as_str().map_or(draft.stop, stop);
                take_usage(&event["usage"], draft);
            }
            "message_stop" => return Ok(Flow::End),
            "error" => return Err(Failure::in_stream("", &event)),
            "ping" => return Ok(Flow::KeepAlive),
            _ => {}
        }
        Ok(Flow::Progress)
    }
}

fn blocks<'a>(message: &'a Message, origin: &str) -> Vec<Block<'a>> {
    match message {
        Message::User { text, images } => content(text, images),
        Message::ToolResult { id, output, images, is_error } => {
            vec![Block::ToolResult { tool_use_id: id, content: content(output, images), is_error: *is_error }]
        }
        Message::Assistant { parts } => {
            let block = |part: &'a Part| match part {
                Part::Text { text, .. } => unless_blank(text).map(|text| Block::Text { text }),
                Part::Call(call) => Some(Block::ToolUse { id: &call.id, name: &call.name, input: &call.arguments }),
                Part::Reasoning { text, native } => {
                    let mut block = Native::data_for(native, origin)?.clone();
                    if block["type"] == "thinking" {
                        block["thinking"] = text.as_str().into();
                    }
                    Some(Block::Other(block))
                }
            };
            parts.iter().filter_map(block).collect()
        }
    }
}

fn content<'a>(text: &'a str, images: &[Image]) -> Vec<Block<'a>> {
    let images = images.iter().map(|image| {
        json!({"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}})
    });
    images.map(Block::Other).chain(unless_blank(text).map(|text| Block::Text { text })).collect()
}

fn begin(key: &str, block: &Value, draft: &mut Draft) {
    match string(&block["type"]) {
        "text" => draft.extend(key, TEXT, string(&block["text"])),
        "tool_use" => {
            let call = draft.open(key, Kind::Call);
            (call.id, call.name) = (string(&block["id"]).into(), string(&block["name"]).into());
            // Empty from Anthropic; some compatible servers put the whole input here.
            if block["input"].as_object().is_some_and(|input| !input.is_empty()) {
                call.text = block["input"].to_string();
            }
        }
        "thinking" => {
            draft.open(key, REASONING).native = json!({"type": "thinking", "signature": string(&block["signature"])});
            draft.extend(key, REASONING, string(&block["thinking"]));
        }
        "redacted_thinking" => draft.open(key, REASONING).native = block.clone(),
        _ => {}
    }
}

/// The counts are running totals, each given only when known, and `input_tokens` leaves the cache out.
fn take_usage(usage: &Value, draft: &mut Draft) {
    let tokens = &mut draft.tokens;
    let latest = |name: &str, known: u64| usage[name].as_u64().unwrap_or(known);
    let fresh = latest(
        "input_tokens",
        tokens.input_tokens.saturating_sub(tokens.cached_tokens).saturating_sub(tokens.cache_write_tokens),
    );
    tokens.cached_tokens = latest("cache_read_input_tokens", tokens.cached_tokens);
    tokens.cache_write_tokens = latest("cache_creation_input_tokens", tokens.cache_write_tokens);
    tokens.output_tokens = latest("output_tokens", tokens.output_tokens);
    tokens.input_tokens = fresh.saturating_add(tokens.cached_tokens).saturating_add(tokens.cache_write_tokens);
}
