//! A tool's result, kept as its server wrote it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::connection::failed;
use crate::error::Result;

pub struct ToolResult {
    json: Box<RawValue>,
    pub is_error: bool,
    /// Every revision of MCP takes it as it is, and it is on one line.
    is_universal: bool,
}

/// Each field's JSON, or nothing.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields<'a> {
    #[serde(deserialize_with = "unread")]
    content: &'a str,
    #[serde(deserialize_with = "unread")]
    structured_content: &'a str,
    #[serde(deserialize_with = "unread")]
    is_error: &'a str,
    result_type: Option<String>,
}

fn unread<'de, D: Deserializer<'de>>(field: D) -> Result<&'de str, D::Error> {
    <&RawValue>::deserialize(field).map(RawValue::get)
}

impl ToolResult {
    pub fn new(json: Box<RawValue>) -> Result<Self> {
        let unfit = || failed("its answer is not a tool's result");
        let fields = Some(json.get()).filter(|json| json.starts_with('{')).ok_or_else(unfit)?;
        let Fields { content, structured_content: structured, is_error, result_type } =
            serde_json::from_str(fields).map_err(|_| unfit())?;
        let has_parts = match content {
            "" | "null" => !structured.is_empty() || matches!(is_error, "true" | "false"),
            content => content.starts_with('['),
        };
        let is_universal = content.starts_with('[')
            && result_type.is_none()
            && (structured.is_empty() || structured.starts_with('{'))
            && memchr::memchr2(b'\r', b'\n', fields.as_bytes()).is_none();
        match result_type.as_deref() {
            Some("input_required") => Err(failed("the tool asks for further input, which muaz cannot give")),
            None | Some("complete") if has_parts => Ok(Self { is_error: is_error == "true", is_universal, json }),
            _ => Err(unfit()),
        }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.json.get())
            .map_err(|error| failed(format_args!("the tool has run, but its result cannot be read: {error}")))
    }

    /// Its JSON, if that can go to any client unchanged.
    pub fn universal(&self) -> Option<&RawValue> {
        self.is_universal.then_some(&self.json)
    }
}
