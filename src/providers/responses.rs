//! OpenAI's Responses API, with nothing stored on OpenAI's side.

use serde::Serialize;
use serde_json::{Value, json};

use super::draft::{Kind, REASONING, TEXT};
use super::message::{Content, assemble, field, unless_blank};
use super::{
    Draft, Failure, Flow, Frame, Image, Message, Native, Part, Request, Stop, ToolDefinition, Wire, count, non_empty,
    set, string,
};
use crate::settings::models::Model;
use crate::usage::Tokens;

pub struct Responses;

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    #[serde(flatten)]
    definition: &'a ToolDefinition,
    strict: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'static str,
        content: Vec<Piece<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a Value>,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: String,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: Content<'a, Piece<'a>>,
    },
    #[serde(untagged)]
    Reasoning(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Piece<'a> {
    InputText { text: &'a str },
    InputImage { image_url: String, detail: &'static str },
    OutputText { text: &'a str, annotations: [(); 0] },
}

impl Wire for Responses {
    fn path(&self, _: &Model) -> String {
        "responses".into()
    }

    fn body(&self, model: &Model, origin: &str, request: Request) -> Vec<u8> {
        let mut body = json!({"model": model.id, "stream": true, "store": false});
        // Models from before reasoning refuse to be asked for it.
        let reasons = !model.id.starts_with("gpt-4") && !model.id.starts_with("gpt-3");
        set(&mut body, "include", reasons.then_some(["reasoning.encrypted_content"]));
        set(&mut body, "instructions", unless_blank(request.system));
        set(&mut body, "max_output_tokens", model.profile.max_output_tokens);
        set(&mut body, "reasoning", model.profile.reasoning.map(|effort| json!({"effort": effort, "summary": "auto"})));
        let tools = non_empty(request.tools.iter().map(|definition| Tool { definition, strict: false }));
        let input: Vec<Item> = request.messages.iter().flat_map(|message| items(message, origin)).collect();
        assemble(body, tools.map(|tools| field("tools", tools)), field("input", input))
    }

    fn decode(&self, frame: &Frame, draft: &mut Draft) -> Result<Flow, Failure> {
        let event: Value = frame.parse()?;
        let (item, delta, response) = (&event["item"], string(&event["delta"]), &event["response"]);
        // Not every compatible server numbers its items.
        let names = [&event["output_index"], &event["item_id"], &item["id"], &item["call_id"]];
        let key = names.into_iter().find(|name| !name.is_null()).map(Value::to_string).unwrap_or_default();
        match event["type"].as_str().unwrap_or(&frame.event) {
            "response.output_text.delta" | "response.refusal.delta" => draft.extend(&key, TEXT, delta),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                draft.extend(&key, REASONING, delta)
            }
            "response.reasoning_summary_part.added" if count(&event["summary_index"]) > 0 => {
                draft.extend(&key, REASONING, "\n\n")
            }
            "response.function_call_arguments.delta" => draft.extend(&key, Kind::Call, delta),
            "response.output_item.added" if item["type"] == "function_call" => take(&key, item, draft),
            "response.output_item.done" => take(&key, item, draft),
            "response.completed" | "response.incomplete" => {
                draft.stop = match response["incomplete_details"]["reason"].as_str() {
                    Some("content_filter") => Stop::Refused,
                    _ if event["type"] == "response.incomplete" => Stop::TokenLimit,
                    _ => Stop::Finished,
                };
                let usage = &response["usage"];
                draft.tokens = Tokens {
                    input_tokens: count(&usage["input_tokens"]),
                    output_tokens: count(&usage["output_tokens"]),
                    cached_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
                    cache_write_tokens: count(&usage["input_tokens_details"]["cache_write_tokens"]),
                };
                return Ok(Flow::End);
            }
            "response.failed" => return Err(Failure::in_stream("", &json!({"error": response["error"]}))),
            "error" => return Err(Failure::in_stream("", &event)),
            "keepalive" | "ping" => return Ok(Flow::KeepAlive),
            _ => {}
        }
        Ok(Flow::Progress)
    }
}

fn items<'a>(message: &'a Message, origin: &str) -> Vec<Item<'a>> {
    match message {
        Message::User { text, images } => {
            vec![Item::Message { role: "user", content: content(text, images), phase: None }]
        }
        Message::ToolResult { id, output, images, .. } => {
            let output =
                if images.is_empty() { Content::Text(output) } else { Content::Parts(content(output, images)) };
            vec![Item::FunctionCallOutput { call_id: id, output }]
        }
        Message::Assistant { parts } => {
            let item = |part: &'a Part| match part {
                Part::Reasoning { native, .. } => Native::data_for(native, origin).map(Item::Reasoning),
                Part::Call(call) => Some(Item::FunctionCall {
                    call_id: &call.id,
                    name: &call.name,
                    arguments: call.arguments.to_string(),
                }),
                Part::Text { text, native } => Some(Item::Message {
                    role: "assistant",
                    content: vec![Piece::OutputText { text: unless_blank(text)?, annotations: [] }],
                    phase: Native::data_for(native, origin).and_then(|data| data.get("phase")),
                }),
            };
            parts.iter().filter_map(item).collect()
        }
    }
}

fn content<'a>(text: &'a str, images: &[Image]) -> Vec<Piece<'a>> {
    let images = images.iter().map(|image| Piece::InputImage { image_url: image.data_url(), detail: "auto" });
    unless_blank(text).map(|text| Piece::InputText { text }).into_iter().chain(images).collect()
}

/// Takes a whole item, which overrules the fragments that led up to it.
fn take(key: &str, item: &Value, draft: &mut Draft) {
    match string(&item["type"]) {
        "function_call" => {
            let call = draft.block(key, Kind::Call);
            (call.id, call.name) = (string(&item["call_id"]).into(), string(&item["name"]).into());
            call.text = string(&item["arguments"]).into();
        }
        // Without its content the item is only an id, which OpenAI has not stored and would refuse.
        "reasoning" if item["encrypted_content"].is_string() || item["content"].get(0).is_some() => {
            let mut item = item.clone();
            item.as_object_mut().and_then(|item| item.shift_remove("status"));
            draft.block(key, REASONING).native = item;
        }
        "message" => {
            if draft.block(key, TEXT).text.is_empty() {
                for part in item["content"].as_array().into_iter().flatten() {
                    draft.extend(key, TEXT, part["text"].as_str().unwrap_or(string(&part["refusal"])));
                }
            }
            if item["phase"].is_string() {
                draft.block(key, TEXT).native = json!({"phase": item["phase"]});
            }
        }
        _ => {}
    }
}
