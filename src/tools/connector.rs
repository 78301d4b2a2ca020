//! A connector's result, as something that a model can read.

use serde_json::Value;

use super::{MAX_OUTPUT_BYTES, Output};
use crate::providers::Image;
use crate::text;

const MAX_IMAGES: usize = 8;

/// What cannot be passed on is named, so that nothing looks empty and no base64 is sent as text.
pub fn output(result: &Value) -> Output {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for block in result["content"].as_array().into_iter().flatten() {
        let inner = block.get("resource").unwrap_or(block);
        let field = |name: &str| inner[name].as_str();
        let place = field("uri").map(|uri| format!(" {}", text::head(uri, 300))).unwrap_or_default();
        match (field("text"), field("data").or(field("blob"))) {
            (Some(text), _) if place.is_empty() => texts.push(text.to_owned()),
            (Some(text), _) => texts.push(format!("[resource{place}]\n{text}")),
            (_, Some(data)) => match Image::from_text(data).ok().filter(|_| images.len() < MAX_IMAGES) {
                Some(image) => {
                    texts.push(format!("[image{place}]"));
                    images.push(image);
                }
                None => texts.push(format!(
                    "[left out: {} bytes of {}{place}]",
                    data.len() / 4 * 3,
                    field("mimeType").unwrap_or("binary data")
                )),
            },
            _ if !place.is_empty() => {
                texts.push(format!("[link{place}] {}", field("description").or(field("name")).unwrap_or_default()))
            }
            _ => texts.push(format!("[left out: content of the type {}]", block["type"])),
        }
    }
    let has_text = result["content"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|block| block["text"].as_str().is_some_and(|text| !text.trim().is_empty()));
    texts.extend(result.get("structuredContent").filter(|_| !has_text).map(Value::to_string));
    let mut text = texts.join("\n");
    if text.len() > MAX_OUTPUT_BYTES {
        text = text::clip(&text, text[..text.floor_char_boundary(MAX_OUTPUT_BYTES)].chars().count()).into();
    }
    Output { text, images, is_error: result["isError"] == true }
}
