//! Small operations on text that several layers share.

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::Path;

use serde::Serialize;

use crate::error::{Code, Result};

pub const MAX_MESSAGE_BYTES: usize = 2 << 20;
pub const MAX_SETTINGS_BYTES: usize = 1 << 20;

pub fn check_message(bytes: usize) -> Result<()> {
    if bytes > MAX_MESSAGE_BYTES { Err(Code::TooLarge.error("a message's text is at most 2 MiB")) } else { Ok(()) }
}

/// Text from a file, as a byte-order mark says or else as UTF-8.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The same for a file that is obeyed or saved again, where a stand-in for a wrong byte would change what it says.
pub fn decode_exactly(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    if !damaged {
        return Ok(text);
    }
    let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
    Err(Code::InvalidSettings.error(format_args!("line {line} is not UTF-8")).hint("save the file as UTF-8"))
}

/// A file of settings or a key. A path that names something far larger by mistake costs no more.
pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    read_up_to(path, MAX_SETTINGS_BYTES)
}

pub fn read_up_to(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over the limit of {} MiB", limit >> 20),
        ));
    }
    Ok(bytes)
}

/// The first `chars` characters.
pub fn head(text: &str, chars: usize) -> &str {
    if text.len() <= chars {
        return text;
    }
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// At most `chars` characters on one line, with an ellipsis for the rest.
pub fn one_line(text: &str, chars: usize) -> String {
    let line = head(text.trim_start(), chars * 4).split_whitespace().collect::<Vec<_>>().join(" ");
    if head(&line, chars).len() == line.len() { line } else { format!("{}…", head(&line, chars - 1)) }
}

/// At most `chars` characters: the start and the end, with the cut marked.
pub fn clip(text: &str, chars: usize) -> Cow<'_, str> {
    const ROOM_FOR_MARKER: usize = 100;
    if text.len() <= chars || head(text, chars).len() == text.len() {
        return text.into();
    }
    let side = chars.saturating_sub(ROOM_FOR_MARKER) / 2;
    let start = head(text, side);
    let end = text.char_indices().rev().take(side).last().map_or(text.len(), |(at, _)| at);
    let cut = &text[start.len()..end];
    let first_line = start.matches('\n').count() + 1;
    let last_line = first_line + cut.matches('\n').count();
    let count = cut.chars().count();
    format!("{start}\n[… {count} characters cut, lines {first_line} to {last_line} …]\n{}", &text[end..]).into()
}

/// The known word that `word` is most likely a slip for, if any is close.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = head(word, 100).to_lowercase();
    let scored = known.into_iter().map(|other| (strsim::jaro_winkler(&word, &other.to_lowercase()), other));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

/// Splits a template into pairs of literal text and the name that follows it between `open` and `close`.
pub fn placeholders<'a>(
    template: &'a str,
    open: &'a str,
    close: &'a str,
) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
    pieces(template, open, close).map(|(literal, name)| (literal, name.map(str::trim)))
}

/// The template with each placeholder replaced, or left as it is where `value` gives `None`.
pub fn fill(template: &str, open: &str, close: &str, value: impl Fn(&str) -> Result<Option<String>>) -> Result<String> {
    let mut filled = String::new();
    for (literal, name) in pieces(template, open, close) {
        filled.push_str(literal);
        if let Some(name) = name {
            filled.push_str(&value(name.trim())?.unwrap_or_else(|| [open, name, close].concat()));
        }
    }
    Ok(filled)
}

fn pieces<'a>(template: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
    let mut rest = Some(template);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let found = text.split_once(open).and_then(|(literal, after)| Some((literal, after.split_once(close)?)));
        let Some((literal, (name, after))) = found else { return Some((text, None)) };
        rest = Some(after);
        Some((literal, Some(name)))
    })
}

/// How a unit enum variant is spelled in files and JSON.
pub fn spelling(variant: impl Serialize) -> String {
    match to_value(variant) {
        serde_json::Value::String(word) => word,
        _ => String::new(),
    }
}

/// JSON of one of muaz's own types, all of which have string keys.
pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the type serializes to JSON")
}

pub fn to_raw(value: &impl Serialize) -> Box<serde_json::value::RawValue> {
    serde_json::value::to_raw_value(value).expect("the type serializes to JSON")
}

pub fn to_value(value: impl Serialize) -> serde_json::Value {
    serde_json::to_value(value).expect("the type serializes to JSON")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn a_clip_fits_and_keeps_both_ends(text in "[a-zé😀\n]{0,600}", limit in 120usize..500) {
            let clipped = clip(&text, limit);
            prop_assert!(clipped.chars().count() <= limit);
            prop_assert_eq!(head(&clipped, 10), head(&text, 10));
            prop_assert_eq!(clipped.chars().last(), text.chars().last());
            prop_assert_eq!(clipped == text, text.chars().count() <= limit);
        }
    }
}
