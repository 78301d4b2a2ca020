//! Amazon Bedrock's ConverseStream.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Response;
use serde::Serialize;
use serde_json::{Value, json};

use super::draft::{Kind, REASONING, TEXT};
use super::frames::{self, Frames};
use super::message::{Field, Parameters, alternating, assemble, field, unless_blank};
use super::{
    Draft, Failure, Flow, Frame, Image, Message, Native, Part, Request, ToolDefinition, Wire, anthropic, count,
    non_empty, set, string,
};
use crate::settings::models::Model;
use crate::usage::Tokens;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Converse;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: Field<&'a Parameters>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Block<'a> {
    Text(&'a str),
    ToolUse {
        tool_use_id: &'a str,
        name: &'a str,
        input: &'a Value,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: Vec<Block<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<&'static str>,
    },
    #[serde(untagged)]
    Other(Value),
}

impl Wire for Converse {
    fn path(&self, model: &Model) -> String {
        format!("model/{}/converse-stream", utf8_percent_encode(&model.id, RESERVED))
    }

    fn body(&self, model: &Model, origin: &str, request: Request) -> Vec<u8> {
        // Other families refuse a cache point.
        let caches = ["anthropic.", "amazon.nova"].iter().any(|family| model.id.contains(family));
        let cache_point = || caches.then(|| json!({"cachePoint": {"type": "default"}}));
        let mut turns = alternating(request.messages, |message| blocks(message, origin));
        if let Some(last) = turns.iter_mut().rfind(|turn| turn.role == "user") {
            last.content.extend(cache_point().map(Block::Other));
        }
        let mut body = json!({});
        let system = unless_blank(request.system).map(|text| [json!({"text": text})].into_iter().chain(cache_point()));
        set(&mut body, "system", system.map(Value::from_iter));
        set(&mut body, "inferenceConfig", model.profile.max_output_tokens.map(|limit| json!({"maxTokens": limit})));
        set(&mut body, "additionalModelRequestFields", model.profile.reasoning.map(anthropic::thinking));

        // The list may not be empty, yet must be there once the history has used a tool.
        let used = || request.messages.iter().any(|message| matches!(message, Message::ToolResult { .. }));
        let stand_in = (request.tools.is_empty() && used()).then(|| ToolDefinition {
            name: "no_tools".into(),
            description: "No tools are available. Do not call this.".into(),
            parameters: json!({"type": "object"}).into(),
        });
        let tools = non_empty(request.tools.iter().chain(&stand_in).map(tool_spec));
        assemble(body, tools.map(|tools| field("toolConfig", field("tools", tools))), field("messages", turns))
    }

    fn frames(&self, response: Response) -> Frames {
        frames::aws_event_stream(response)
    }

    fn decode(&self, frame: &Frame, draft: &mut Draft) -> Result<Flow, Failure> {
        let event: Value = frame.parse()?;
        let key = event["contentBlockIndex"].to_string();
        match &*frame.event {
            "contentBlockStart" if let Some(start) = event["start"].get("toolUse") => {
                let call = draft.open(&key, Kind::Call);
                (call.id, call.name) = (string(&start["toolUseId"]).into(), string(&start["name"]).into());
            }
            "contentBlockDelta" => {
                let (delta, reasoning) = (&event["delta"], &event["delta"]["reasoningContent"]);
                draft.extend(&key, TEXT, string(&delta["text"]));
                draft.extend(&key, Kind::Call, string(&delta["toolUse"]["input"]));
                draft.extend(&key, REASONING, string(&reasoning["text"]));
                for field in ["signature", "redactedContent"].into_iter().filter(|field| reasoning[field].is_string()) {
                    let known = &mut draft.block(&key, REASONING).native[field];
                    *known = format!("{}{}", string(known), string(&reasoning[field])).into();
                }
            }
            "messageStop" => (draft.stop, draft.closed) = (anthropic::stop(string(&event["stopReason"])), true),
            "metadata" => {
                let usage = &event["usage"];
                let (read, written) = (count(&usage["cacheReadInputTokens"]), count(&usage["cacheWriteInputTokens"]));
                draft.tokens = Tokens {
                    input_tokens: count(&usage["inputTokens"]).saturating_add(read).saturating_add(written),
                    output_tokens: count(&usage["outputTokens"]),
                    cached_tokens: read,
                    cache_write_tokens: written,
                };
                return Ok(if draft.closed { Flow::End } else { Flow::Progress });
            }
            exception if exception.ends_with("Exception") => return Err(Failure::in_stream(exception, &event)),
            _ => {}
        }
        Ok(Flow::Progress)
    }
}

fn tool_spec(ToolDefinition { name, description, parameters }: &ToolDefinition) -> Field<Tool<'_>> {
    field("toolSpec", Tool { name, description, input_schema: field("json", parameters) })
}

fn blocks<'a>(message: &'a Message, origin: &str) -> Vec<Block<'a>> {
    match message {
        Message::User { text, images } => content(text, images),
        Message::ToolResult { id, output, images, is_error } => {
            let status = is_error.then_some("error");
            vec![Block::ToolResult { tool_use_id: id, content: content(output, images), status }]
        }
        Message::Assistant { parts } => {
            let block = |part: &'a Part| match part {
                Part::Text { text, .. } => unless_blank(text).map(Block::Text),
                Part::Call(call) => {
                    Some(Block::ToolUse { tool_use_id: &call.id, name: &call.name, input: &call.arguments })
                }
                Part::Reasoning { text, native } => {
                    let data = Native::data_for(native, origin)?;
                    let signed = |signature| json!({"reasoningText": {"text": text, "signature": signature}});
                    let reasoning = data.get("signature").map_or_else(|| data.clone(), signed);
                    Some(Block::Other(json!({"reasoningContent": reasoning})))
                }
            };
            parts.iter().filter_map(block).collect()
        }
    }
}

fn content<'a>(text: &'a str, images: &[Image]) -> Vec<Block<'a>> {
    let images = images.iter().map(|image| {
        json!({"image": {"format": image.media_type.trim_start_matches("image/"), "source": {"bytes": image.data}}})
    });
    unless_blank(text).map(Block::Text).into_iter().chain(images.map(Block::Other)).collect()
}
