//! Events as clients see them: the same in the event stream, a session's `events` and `--json`.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::event::{Approval, Event, Logged};
use super::feed::Update;
use crate::providers::{Channel, Part};
use crate::store::SessionInfo;
use crate::text;
use crate::usage::Tokens;

#[derive(Serialize, ToSchema)]
pub struct EventView {
    /// Its sequence number, if it is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub at: Option<Timestamp>,
    pub event: &'static str,
    #[schema(value_type = Object)]
    pub data: Value,
}

#[derive(Serialize, ToSchema)]
pub struct SessionView {
    #[serde(flatten)]
    pub info: SessionInfo,
    /// `new`, `running`, or how the last turn ended.
    pub status: String,
    pub usage: Tokens,
    pub pending_approvals: Vec<Approval>,
    pub events: Vec<EventView>,
}

impl From<&Logged> for EventView {
    fn from(logged: &Logged) -> Self {
        let (event, mut data) = match &logged.event {
            Event::User { text, images, .. } => ("message", json!({"role": "user", "text": text, "images": images})),
            Event::Tools { tools } => {
                ("notice", json!({"message": format!("The agent now has {} tools.", tools.len())}))
            }
            Event::Assistant { parts } => {
                let text: String = parts.iter().filter_map(Part::text).collect();
                let reasoning: String = parts.iter().filter_map(Part::reasoning).collect();
                ("message", json!({"role": "assistant", "text": text, "reasoning": reasoning}))
            }
            Event::ToolCall { call, .. } => {
                ("tool_call", json!({"id": call.id, "name": call.name, "arguments": call.arguments}))
            }
            Event::ApprovalRequired(approval) => ("approval_required", text::to_value(approval)),
            Event::ApprovalDecided { id, decision, .. } => {
                ("approval_decided", json!({"id": id, "decision": decision}))
            }
            Event::ToolStarted { id, child } => ("tool_started", json!({"id": id, "session": child})),
            Event::ToolResult { id, name, output, images, is_error } => (
                "tool_result",
                json!({"id": id, "name": name, "output": output, "is_error": is_error, "images": images}),
            ),
            Event::SkillRead { name } => ("notice", json!({"message": format!("Using the skill `{name}`.")})),
            Event::Usage(tokens) => ("usage", text::to_value(tokens)),
            Event::Compacted { summary, .. } => ("compacted", json!({"summary": summary})),
            Event::Notice { message } => ("notice", json!({"message": message})),
            Event::CutShort(cut) => ("notice", json!({"message": cut.message()})),
            Event::Error { code, message } => ("error", json!({"code": code, "message": message})),
            Event::Done { status } => ("done", json!({"status": status})),
        };
        if let Some(fields) = data.as_object_mut() {
            let empty = |value: &Value| value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty);
            fields.retain(|name, value| !(matches!(&**name, "images" | "reasoning" | "session") && empty(value)));
        }
        Self { id: logged.seq, at: Some(logged.at), event, data }
    }
}

impl From<&Update> for EventView {
    fn from(update: &Update) -> Self {
        match update {
            Update::Event(logged) => Self::from(&**logged),
            Update::Delta(channel, text) => {
                let event = if *channel == Channel::Text { "text_delta" } else { "reasoning_delta" };
                Self { id: None, at: None, event, data: json!({"text": text}) }
            }
        }
    }
}
