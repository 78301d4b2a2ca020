//! A connector's result, as something that a model can read.

use std::collections::HashSet;

use serde_json::Value;

use super::{MAX_OUTPUT_BYTES, Output};
use crate::providers::Image;
use crate::text;

const MAX_IMAGES: usize = 8;

/// What cannot be passed on is named, so that nothing looks empty and no base64 is sent as text.
pub fn output(result: &Value) -> Output {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for (block, inner) in blocks(result) {
        let field = |name: &str| inner[name].as_str();
        let place = field("uri").map(|uri| format!(" {}", text::head(uri, 300))).unwrap_or_default();
        match (field("text"), base64_in(inner)) {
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
    let is_blank = texts.iter().all(|text| text.trim().is_empty());
    if let Some(structured) = result.get("structuredContent").filter(|data| is_blank || adds_to(result, data)) {
        let repeated = blocks(result).filter_map(|(_, inner)| base64_in(inner)).filter(|data| !data.is_empty());
        texts.push(repeated.fold(structured.to_string(), |json, data| json.replace(data, "[as above]")));
    }
    let mut text = texts.join("\n");
    if text.len() > MAX_OUTPUT_BYTES {
        text = text::clip(&text, text[..text.floor_char_boundary(MAX_OUTPUT_BYTES)].chars().count()).into();
    }
    Output { text, images, is_error: result["isError"] == true }
}

/// Each block, with the object that holds its data.
fn blocks(result: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    result["content"].as_array().into_iter().flatten().map(|block| (block, block.get("resource").unwrap_or(block)))
}

fn base64_in(inner: &Value) -> Option<&str> {
    inner["data"].as_str().or(inner["blob"].as_str())
}

/// Most servers give the same data both ways, and a model should not pay for it twice. Some give only a summary as text.
fn adds_to(result: &Value, structured: &Value) -> bool {
    let (mut said, mut data) = (HashSet::new(), HashSet::new());
    for (block, inner) in blocks(result) {
        collect_words(block, &mut said);
        if let Some(Ok(json)) = inner["text"].as_str().map(serde_json::from_str::<Value>) {
            collect_words(&json, &mut said);
        }
    }
    collect_words(structured, &mut data);
    !data.is_subset(&said)
}

/// Of the values, not the keys.
fn collect_words(value: &Value, words: &mut HashSet<String>) {
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter().for_each(|item| collect_words(item, words)),
        Value::Object(fields) => fields.values().for_each(|field| collect_words(field, words)),
        Value::String(text) => {
            words.extend(text.split([' ', '\n', ',', '"']).filter(|word| !word.is_empty()).map(String::from))
        }
        scalar => drop(words.insert(scalar.to_string())),
    }
}
