//! Values as pages show them. Whatever here makes HTML escapes the text that it is given.

use std::fmt::Display;

use askama::filters::{Html, Safe, escape};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::store::SessionInfo;

pub fn escaped(text: &str) -> String {
    let Ok(text) = escape(text, Html);
    text.to_string()
}

/// Text in which backticks mark code.
pub fn prose(text: impl Display) -> Safe<String> {
    let text = escaped(&text.to_string());
    if text.matches('`').count() % 2 == 1 {
        return Safe(text);
    }
    let piece = |(at, piece): (usize, &str)| if at % 2 == 1 { format!("<code>{piece}</code>") } else { piece.into() };
    Safe(text.split('`').enumerate().map(piece).collect())
}

/// An error, less any advice to run a command: whoever reads a page may have no terminal.
pub fn problem(error: impl Display) -> Safe<String> {
    let whole = error.to_string();
    let cause = whole.rsplit_once("; ").filter(|(_, hint)| hint.contains("`muaz ")).map_or(&*whole, |(cause, _)| cause);
    let (first, rest) = cause.split_at(cause.find([' ', ':']).unwrap_or(0));
    match first.bytes().all(|byte| byte.is_ascii_lowercase()) && first != "muaz" && rest.starts_with(' ') {
        true => prose(capital(cause)),
        false => prose(cause),
    }
}

pub fn capital(text: impl Display) -> String {
    let text = text.to_string();
    let mut letters = text.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}

/// In UTC, until the page's script puts it in the reader's own zone.
pub fn time(at: &Timestamp) -> Safe<String> {
    Safe(format!("<time datetime=\"{at:.0}\">{}</time>", at.strftime("%Y-%m-%d %H:%M UTC")))
}

pub fn number(count: impl Display) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn counted(count: impl Display, noun: &str) -> String {
    let count = number(count);
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// A delegated session, or a pipeline's step, is reached from what began it.
pub fn is_chat(session: &SessionInfo) -> bool {
    session.parent.is_none() && session.run.is_none()
}

pub fn title(session: &SessionInfo) -> &str {
    session.title.as_deref().unwrap_or("Untitled")
}

/// For one part of an address.
pub fn encoded(text: impl Display) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(&text.to_string(), RESERVED).to_string()
}

/// The API's address for a session's working directory, with its trailing slash.
pub fn files(base: &str, session: uuid::Uuid) -> String {
    format!("{base}api/sessions/{session}/files/")
}

/// A unified diff, a line to an element.
pub fn diff(diff: &str) -> Safe<String> {
    let line = |line: &str| {
        let tag = match line.as_bytes().first() {
            Some(b'+') => "ins",
            Some(b'-') => "del",
            Some(b'@') => "b",
            _ => "span",
        };
        format!("<{tag}>{}</{tag}>", escaped(&visible(line)))
    };
    let hunks = diff.find("\n@@").filter(|_| diff.starts_with("---")).map_or(diff, |at| &diff[at + 1..]);
    Safe(format!("<pre class=\"diff\" tabindex=\"0\">{}</pre>", hunks.lines().map(line).collect::<String>()))
}

pub fn json(value: &serde_json::Value) -> String {
    visible(&format!("{value:#}"))
}

/// Spells out the characters that would hide or reorder what a person is asked to approve.
pub fn visible(text: &str) -> String {
    let hides = |c: char| {
        (c.is_control() && !"\n\t".contains(c))
            || matches!(c, '\u{200b}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
    };
    text.chars().map(|c| if hides(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_is_escaped_and_loses_only_advice_for_a_terminal() {
        assert_eq!(problem("there is no `<b>`; `muaz mcp list` shows them").0, "There is no <code>&#60;b&#62;</code>");
        assert_eq!(problem("config.yaml: one `; try again").0, "config.yaml: one `; try again");
    }

    #[test]
    fn a_diff_shows_what_would_be_hidden() {
        let shown = diff("--- a\n+++ b\n@@ -1 +1 @@\n--- x\n+\u{202e}<i>\n").0;
        assert!(shown.ends_with("<b>@@ -1 +1 @@</b><del>--- x</del><ins>+\\u{202e}&#60;i&#62;</ins></pre>"), "{shown}");
    }
}
