//! Small operations on text that several layers share.

use std::borrow::Cow;

use serde::Serialize;

/// Text from a file, as a byte-order mark says or else as UTF-8.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The first `chars` characters.
pub fn head(text: &str, chars: usize) -> &str {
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

/// How a unit enum variant is spelled in files and JSON.
pub fn spelling(variant: impl Serialize) -> String {
    to_value(variant).as_str().unwrap_or_default().to_owned()
}

/// JSON of one of muaz's own types, all of which have string keys.
pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the type serializes to JSON")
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
