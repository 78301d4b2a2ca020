//! A conversation in no provider's shape. Each wire format converts it at the moment of the call.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::error::{Code, Error, Result};

/// Providers take 5 MB of base64.
pub const MAX_IMAGE_BYTES: usize = 3_750_000;

#[derive(Clone, Debug)]
pub enum Message {
    User { text: String, images: Vec<Image> },
    Assistant { parts: Vec<Part> },
    ToolResult { id: String, output: String, images: Vec<Image>, is_error: bool },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text {
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Native>,
    },
    Reasoning {
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Native>,
    },
    Call(ToolCall),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Always an object, and an empty one where there is a fault.
    pub arguments: Value,
    /// Why the call cannot run as the model wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
}

/// A provider's own data, such as a signature, which goes back to that provider alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Native {
    pub origin: String,
    pub data: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Image {
    pub media_type: String,
    /// Base64.
    pub data: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub parameters: Parameters,
}

/// A JSON Schema, kept as text: it is only copied, compared and sent, and a tree would make each of those slow.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Parameters(Box<RawValue>);

impl From<Value> for Parameters {
    fn from(schema: Value) -> Self {
        Self(serde_json::value::to_raw_value(&schema).expect("a value serializes to JSON"))
    }
}

impl PartialEq for Parameters {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolDefinition],
    pub messages: &'a [Message],
}

impl Native {
    pub(super) fn data_for<'a>(native: &'a Option<Self>, origin: &str) -> Option<&'a Value> {
        native.as_ref().filter(|native| native.origin == origin).map(|native| &native.data)
    }

    /// Whether it signs everything before it, and so is refused once any of that has changed.
    pub fn signs_history(&self) -> bool {
        self.origin.starts_with("anthropic ") || self.origin.starts_with("bedrock ")
    }
}

impl Part {
    pub fn plain(text: String) -> Self {
        Self::Text { text, native: None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text { text, .. } = self { Some(text) } else { None }
    }

    pub fn reasoning(&self) -> Option<&str> {
        if let Self::Reasoning { text, .. } = self { Some(text) } else { None }
    }

    pub fn call(&self) -> Option<&ToolCall> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }
}

impl Image {
    /// The type of an image that every provider takes, from its first bytes.
    pub fn sniff(bytes: &[u8]) -> Option<&'static str> {
        // Three letters are not enough to tell a GIF from a text about gifts.
        let media_type =
            infer::get(bytes).filter(|_| !bytes.starts_with(b"GIF") || bytes.starts_with(b"GIF8"))?.mime_type();
        matches!(media_type, "image/png" | "image/jpeg" | "image/gif" | "image/webp").then_some(media_type)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_IMAGE_BYTES {
            return Err(Code::TooLarge.error("an image is at most 3.75 MB"));
        }
        let media_type = Self::sniff(bytes).ok_or_else(|| Error::invalid("an image must be PNG, JPEG, GIF or WebP"))?;
        Ok(Self { media_type: media_type.into(), data: BASE64_STANDARD.encode(bytes) })
    }

    /// From base64, bare or in a `data:` URL.
    pub fn from_text(text: &str) -> Result<Self> {
        let encoded: String = text.rsplit(',').next().unwrap_or_default().split_whitespace().collect();
        let bytes = BASE64_STANDARD.decode(encoded);
        Self::from_bytes(&bytes.map_err(|_| Error::invalid("an image must be base64, bare or in a data: URL"))?)
    }

    pub fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.data)
    }
}

/// An object with one field.
pub(super) type Field<T> = BTreeMap<&'static str, T>;

pub(super) fn field<T>(name: &'static str, value: T) -> Field<T> {
    [(name, value)].into()
}

/// A request's body. Tools and history are its bulk, so they are written from borrowed parts, and not built as values.
pub(super) fn assemble(rest: Value, tools: Option<Field<impl Serialize>>, history: Field<impl Serialize>) -> Vec<u8> {
    #[derive(Serialize)]
    struct Body<T, H> {
        #[serde(flatten)]
        rest: Value,
        #[serde(flatten)]
        tools: T,
        #[serde(flatten)]
        history: H,
    }
    crate::text::to_json(&Body { rest, tools, history })
}

/// What OpenAI's APIs take as either a string or a list.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Content<'a, P> {
    Text(&'a str),
    Parts(Vec<P>),
}

#[derive(Serialize)]
pub(super) struct Said<B> {
    pub role: &'static str,
    pub content: Vec<B>,
}

/// Messages for an API that wants roles to alternate: neighbours of one role join, and empty ones go.
pub(super) fn alternating<'a, B>(messages: &'a [Message], blocks: impl Fn(&'a Message) -> Vec<B>) -> Vec<Said<B>> {
    let mut turns: Vec<Said<B>> = Vec::new();
    for message in messages {
        let role = if matches!(message, Message::Assistant { .. }) { "assistant" } else { "user" };
        match (turns.last_mut(), blocks(message)) {
            (Some(last), more) if last.role == role => last.content.extend(more),
            (_, content) if !content.is_empty() => turns.push(Said { role, content }),
            _ => {}
        }
    }
    turns
}

/// Blank text is refused by most providers, and would then be refused at every later request.
pub(super) fn unless_blank(text: &str) -> Option<&str> {
    (!text.trim().is_empty()).then_some(text)
}
