//! A reply as it arrives. The caller owns it, so what came before a cancel or a failure is not lost.

use serde_json::Value;

use super::message::{Native, Part, ToolCall};
use crate::text;
use crate::usage::Tokens;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Text,
    Reasoning,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stop {
    #[default]
    Finished,
    TokenLimit,
    Refused,
    /// The provider wants the same conversation sent again.
    Paused,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Prose(Channel),
    Call,
}

pub(super) const TEXT: Kind = Kind::Prose(Channel::Text);
pub(super) const REASONING: Kind = Kind::Prose(Channel::Reasoning);

pub(super) struct Block {
    /// Whatever the wire format tells its blocks apart by.
    pub key: String,
    pub kind: Kind,
    /// The prose, or a call's arguments.
    pub text: String,
    pub id: String,
    pub name: String,
    pub native: Value,
}

pub struct Draft<'a> {
    show: &'a (dyn Fn(Channel, &str) + Sync),
    pub(super) origin: String,
    pub(super) blocks: Vec<Block>,
    /// The stream's closing event has come.
    pub(super) closed: bool,
    /// Someone has seen part of this reply, so it cannot be asked for again.
    pub shown: bool,
    pub stop: Stop,
    pub tokens: Tokens,
}

impl<'a> Draft<'a> {
    pub fn new(show: &'a (dyn Fn(Channel, &str) + Sync)) -> Self {
        let (origin, blocks, stop, tokens) = Default::default();
        Self { show, origin, blocks, closed: false, shown: false, stop, tokens }
    }

    pub fn unseen() -> Self {
        Self::new(&|_, _| {})
    }

    pub(super) fn restart(&mut self, origin: &str) {
        *self = Self { origin: origin.into(), ..Self::new(self.show) };
    }

    pub(super) fn open(&mut self, key: &str, kind: Kind) -> &mut Block {
        let (text, id, name, native) = Default::default();
        self.blocks.push_mut(Block { key: key.into(), kind, text, id, name, native })
    }

    /// The latest block with this key and kind, begun now if there is none.
    pub(super) fn block(&mut self, key: &str, kind: Kind) -> &mut Block {
        match self.blocks.iter().rposition(|block| block.kind == kind && block.key == key) {
            Some(at) => &mut self.blocks[at],
            None => self.open(key, kind),
        }
    }

    pub(super) fn extend(&mut self, key: &str, kind: Kind, fragment: &str) {
        if fragment.is_empty() {
            return;
        }
        self.block(key, kind).text.push_str(fragment);
        if let Kind::Prose(channel) = kind {
            self.shown = true;
            (self.show)(channel, fragment);
        }
    }

    /// How much the model has written so far.
    pub fn bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.text.len()).sum()
    }

    /// All the text so far, if there is any.
    pub fn into_text(self) -> Option<String> {
        let text: String = self.blocks.into_iter().filter(|block| block.kind == TEXT).map(|block| block.text).collect();
        (!text.trim().is_empty()).then_some(text)
    }

    /// The parts of a finished reply, in the order received.
    pub fn into_parts(self) -> Vec<Part> {
        let (count, cut) = (self.blocks.len(), self.stop == Stop::TokenLimit);
        let part = |(at, block): (usize, Block)| {
            let Block { text, id, name, kind, native, .. } = block;
            let native = (!native.is_null()).then(|| Native { origin: self.origin.clone(), data: native });
            match kind {
                TEXT => (!text.is_empty()).then_some(Part::Text { text, native }),
                REASONING => (!text.is_empty() || native.is_some()).then_some(Part::Reasoning { text, native }),
                Kind::Call => {
                    let parsed = parse_arguments(&text, cut && at + 1 == count);
                    let fault = parsed.as_ref().err().cloned();
                    let arguments = Value::Object(parsed.unwrap_or_default());
                    Some(Part::Call(ToolCall { id, name: sendable(&name), arguments, fault, native }))
                }
            }
        };
        self.blocks.into_iter().enumerate().filter_map(part).collect()
    }
}

fn parse_arguments(text: &str, at_token_limit: bool) -> Result<serde_json::Map<String, Value>, String> {
    // The stored event wraps the arguments, and must itself stay within the parser's 128 levels.
    let parsed = serde_json::from_str::<[[[[[[Value; 1]; 1]; 1]; 1]; 1]; 1]>(&format!("[[[[[[{text}]]]]]]"));
    match parsed.map(|[[[[[[value]]]]]]| value) {
        Ok(Value::Object(arguments)) if arguments.values().any(|value| is_rounded(value, text)) => {
            Err("the call did not run: an integer past 64 bits would be rounded; write it as a string".into())
        }
        Ok(Value::Object(arguments)) => Ok(arguments),
        _ if at_token_limit => {
            Err("the call was cut off at the output token limit, so it did not run; try again with less at once".into())
        }
        _ if matches!(text.trim(), "" | "null") => Ok(Default::default()),
        _ => Err(format!("the call did not run: its arguments are not a JSON object: {}", text::one_line(text, 200))),
    }
}

/// Whether a number that `text` gives digit by digit was too large to be kept as an integer.
fn is_rounded(value: &Value, text: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| is_rounded(item, text)),
        Value::Object(fields) => fields.values().any(|field| is_rounded(field, text)),
        Value::Number(number) if number.is_f64() && number.as_f64().is_some_and(|number| number.abs() > 9e18) => {
            text.split(|c: char| !c.is_ascii_digit() && c != '.').any(|run| run.len() >= 19 && !run.contains('.'))
        }
        _ => false,
    }
}

/// A name that providers accept back, whatever the model made up.
fn sendable(name: &str) -> String {
    let name = text::head(name.trim(), 64).replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if name.is_empty() { "unnamed".into() } else { name }
}
