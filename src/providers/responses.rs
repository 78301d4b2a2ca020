//! OpenAI's Responses API, with nothing stored on OpenAI's side.

use serde_json::{Value, json};

use super::draft::{Kind, REASONING, TEXT};
use super::message::unless_blank;
use super::{
    Draft, Failure, Flow, Frame, Image, Message, Native, Part, Request, Stop, Wire, count, non_empty, set, string,
};
use crate::settings::models::Model;
use crate::usage::Tokens;

pub struct Responses;

impl Wire for Responses {
    fn path(&self, _: &Model) -> String {
        "responses".into()
    }

    fn body(&self, model: &Model, origin: &str, request: Request) -> Value {
        let mut body = json!({"model": model.id, "stream": true, "store": false});
        // Models from before reasoning refuse to be asked for it.
        let reasons = !model.id.starts_with("gpt-4") && !model.id.starts_with("gpt-3");
        set(&mut body, "include", reasons.then_some(["reasoning.encrypted_content"]));
        set(&mut body, "instructions", unless_blank(request.system));
        set(&mut body, "max_output_tokens", model.profile.max_output_tokens);
        set(&mut body, "reasoning", model.profile.reasoning.map(|effort| json!({"effort": effort, "summary": "auto"})));
        let tools = request.tools.iter().map(|tool| {
            json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": false})
        });
        set(&mut body, "tools", non_empty(tools));
        body["input"] = request.messages.iter().flat_map(|message| items(message, origin)).collect();
        body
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

fn items(message: &Message, origin: &str) -> Vec<Value> {
    match message {
        Message::User { text, images } => {
            vec![json!({"type": "message", "role": "user", "content": content(text, images)})]
        }
        Message::ToolResult { id, output, images, .. } => {
            let output = if images.is_empty() { output.as_str().into() } else { content(output, images) };
            vec![json!({"type": "function_call_output", "call_id": id, "output": output})]
        }
        Message::Assistant { parts } => {
            let item = |part: &Part| match part {
                Part::Reasoning { native, .. } => Native::data_for(native, origin).cloned(),
                Part::Call(call) => Some(
                    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments.to_string()}),
                ),
                Part::Text { text, native } => {
                    let content = json!([{"type": "output_text", "text": unless_blank(text)?, "annotations": []}]);
                    let mut item = json!({"type": "message", "role": "assistant", "content": content});
                    set(&mut item, "phase", Native::data_for(native, origin).and_then(|data| data.get("phase")));
                    Some(item)
                }
            };
            parts.iter().filter_map(item).collect()
        }
    }
}

fn content(text: &str, images: &[Image]) -> Value {
    let text = unless_blank(text).map(|text| json!({"type": "input_text", "text": text}));
    let images =
        images.iter().map(|image| json!({"type": "input_image", "image_url": image.data_url(), "detail": "auto"}));
    text.into_iter().chain(images).collect()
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
