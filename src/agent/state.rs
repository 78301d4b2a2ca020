//! A session as its log leaves it: the model's context, and what is still open.
//!
//! Every prefix of a log folds to a valid state, since a process may die after any line.

use std::collections::HashSet;

use uuid::Uuid;

use super::event::{Approval, Context, Cut, Decision, Event, Logged, Status, handed_on};
use crate::error::Code;
use crate::providers::{Image, Message, Native, Part, ToolCall};
use crate::text;
use crate::tools::{Grant, MAX_RESULT_CHARS};
use crate::usage::Tokens;

const MAX_REQUEST_CHARS: usize = 2000;
pub const BYTES_PER_TOKEN: usize = 4;
const IMAGE_TOKENS: usize = 1600;

#[derive(Default)]
pub struct State {
    pub context: Option<Context>,
    pub messages: Vec<Message>,
    /// The event that each message came from; 0 for a summary.
    pub origins: Vec<u64>,
    /// The calls that have no result yet, in order.
    pub open: Vec<OpenCall>,
    /// Always for the first open call.
    pub approval: Option<Approval>,
    pub approvals_asked: HashSet<String>,
    pub call_ids: HashSet<String>,
    pub grants: Vec<Grant>,
    pub skills_read: HashSet<String>,
    pub children: Vec<Uuid>,
    /// Events have come since the last `done`.
    pub mid_turn: bool,
    pub last_status: Option<Status>,
    pub last_error: Option<String>,
    /// The reply that ended its first completed turn: a step's result, whatever is said afterwards.
    pub result: Option<String>,
    /// Replies since the user's last message.
    pub steps: u32,
    pub tokens: Tokens,
    /// The provider's last count of the context, and how many messages that covered.
    measured: Option<(usize, usize)>,
    in_reply: bool,
    /// What ended the latest reply early.
    cut: Option<Cut>,
    /// The user's last message, with its event, which is repeated word for word after a summary that covers it.
    request: Option<(u64, String)>,
}

#[derive(Clone)]
pub struct OpenCall {
    pub call: ToolCall,
    pub started: bool,
    /// A decision not yet acted on, with the approval's id.
    pub decided: Option<(String, Decision)>,
    pub child: Option<Uuid>,
    /// The diff that the person deciding was shown.
    pub shown: Option<String>,
}

impl State {
    pub fn apply(&mut self, logged: &Logged) {
        let seq = logged.seq.unwrap_or_default();
        self.mid_turn = true;
        if !matches!(logged.event, Event::ToolCall { .. }) {
            self.end_reply();
        }
        match &logged.event {
            Event::User { text, images, context } => {
                self.answer_lost_calls(seq);
                if let Some(context) = context {
                    self.context = Some(context.clone());
                    self.history_changed();
                }
                (self.steps, self.request) = (0, Some((seq, text::clip(text, MAX_REQUEST_CHARS).into())));
                self.push(seq, Message::User { text: text.clone(), images: images.clone() });
            }
            Event::Tools { tools } => {
                self.context.get_or_insert_default().tools.clone_from(tools);
                self.history_changed();
            }
            Event::Assistant { parts } => self.begin_reply(seq, parts.clone()),
            Event::ToolCall { call, position } => {
                if !self.in_reply {
                    self.begin_reply(seq, Vec::new());
                }
                if let Some(Message::Assistant { parts }) = self.messages.last_mut() {
                    parts.insert(parts.len().min(*position), Part::Call(call.clone()));
                }
                self.call_ids.insert(call.id.clone());
                self.open.push(OpenCall {
                    call: call.clone(),
                    started: false,
                    decided: None,
                    child: None,
                    shown: None,
                });
            }
            Event::ApprovalRequired(approval) => {
                self.approvals_asked.insert(approval.id.clone());
                self.approval = self.open.first().map(|_| approval.clone());
            }
            Event::ApprovalDecided { id, decision, grant } => {
                let for_the_call = !self.offers_grant();
                let shown = self.approval.take().and_then(|approval| approval.diff);
                self.grants.extend(grant.clone());
                if let Some(open) = self.open.first_mut().filter(|_| for_the_call) {
                    (open.decided, open.shown) = (Some((id.clone(), *decision)), shown);
                }
            }
            Event::ToolStarted { id, child } => {
                self.children.extend(child.filter(|child| !self.children.contains(child)));
                if let Some(open) = self.open.iter_mut().find(|open| open.call.id == *id) {
                    (open.started, open.decided, open.child) = (true, None, *child);
                }
            }
            Event::ToolResult { id, output, images, is_error, .. } => self.answer(seq, id, output, images, *is_error),
            Event::Usage(tokens) => {
                self.tokens.add(*tokens);
                self.measured = (tokens.input_tokens > 0).then(|| (tokens.total() as usize, self.messages.len()));
            }
            Event::Compacted { summary, kept_from } => {
                let cut = self.origins.partition_point(|origin| origin < kept_from);
                let request = self.request.as_ref().filter(|(origin, _)| origin < kept_from);
                let request =
                    request.map(|(_, text)| format!("\n\nThe user's last message was:\n\n{text}")).unwrap_or_default();
                let text = format!("The conversation so far, summarised to save room:\n\n{summary}{request}");
                self.messages.splice(..cut, [Message::User { text, images: Vec::new() }]);
                self.origins.splice(..cut, [0]);
                self.history_changed();
            }
            Event::SkillRead { name } => drop(self.skills_read.insert(name.clone())),
            Event::Error { code, message } => {
                self.last_error = Some(message.clone());
                if *code == Code::ProviderRefused {
                    self.drop_unanswered_images();
                }
            }
            Event::Notice { .. } => {}
            Event::CutShort(cut) => self.cut = Some(*cut),
            Event::Done { status } => {
                (self.mid_turn, self.last_status) = (false, Some(*status));
                if *status == Status::Completed && self.result.is_none() {
                    self.result = Some(handed_on(self.last_reply(), self.cut));
                }
            }
        }
    }

    /// Whether the pending approval is for a skill's grant, and not for the first open call.
    pub fn offers_grant(&self) -> bool {
        let pending = self.approval.as_ref().zip(self.open.first());
        pending.is_some_and(|(approval, open)| approval.name == super::SKILL_GRANT && approval.id != open.call.id)
    }

    /// What the agent last said since the user's last message.
    fn last_reply(&self) -> String {
        let replies = self.messages.iter().rev().take_while(|message| !matches!(message, Message::User { .. }));
        let texts = replies.map(|message| match message {
            Message::Assistant { parts } => parts.iter().filter_map(Part::text).collect(),
            _ => String::new(),
        });
        texts.into_iter().find(|text| !text.trim().is_empty()).unwrap_or_default()
    }

    /// Roughly how many tokens the next request holds.
    pub fn estimate(&self) -> usize {
        let (known, counted) = self.measured.unwrap_or_else(|| {
            let context = self.context.as_ref().map_or(0, |context| text::to_json(context).len());
            (context / BYTES_PER_TOKEN, 0)
        });
        known.saturating_add(self.messages[counted..].iter().map(estimate).sum())
    }

    /// Roughly how much memory it takes.
    pub fn bytes(&self) -> usize {
        let images = self.messages.iter().flat_map(images).map(|image| image.data.len());
        self.messages.iter().map(estimate).sum::<usize>() * BYTES_PER_TOKEN + images.sum::<usize>()
    }

    fn push(&mut self, seq: u64, message: Message) {
        self.messages.push(message);
        self.origins.push(seq);
    }

    fn begin_reply(&mut self, seq: u64, parts: Vec<Part>) {
        self.answer_lost_calls(seq);
        self.push(seq, Message::Assistant { parts });
        (self.in_reply, self.cut) = (true, None);
        self.steps += 1;
    }

    /// Drops a reply with neither text nor calls, which providers refuse to be sent.
    fn end_reply(&mut self) {
        let says_something =
            |part: &Part| part.call().is_some() || part.text().is_some_and(|text| !text.trim().is_empty());
        if std::mem::take(&mut self.in_reply)
            && matches!(self.messages.last(), Some(Message::Assistant { parts }) if !parts.iter().any(says_something))
        {
            self.messages.pop();
            self.origins.pop();
        }
    }

    fn answer(&mut self, seq: u64, id: &str, output: &str, images: &[Image], is_error: bool) {
        let Some(at) = self.open.iter().position(|open| open.call.id == id) else { return };
        self.open.remove(at);
        self.approval = None;
        let output =
            if output.trim().is_empty() { "(no output)".into() } else { text::clip(output, MAX_RESULT_CHARS).into() };
        self.push(seq, Message::ToolResult { id: id.into(), output, images: images.to_vec(), is_error });
    }

    /// The turn loop answers every call, so this finds one only where a line of the log was damaged.
    fn answer_lost_calls(&mut self, seq: u64) {
        while let Some(open) = self.open.first() {
            self.answer(seq, &open.call.id.clone(), "outcome unknown: the record of this call was lost", &[], true);
        }
    }

    /// An image that the provider will not take would otherwise spoil every later turn.
    fn drop_unanswered_images(&mut self) {
        for message in self.messages.iter_mut().rev() {
            let (Message::User { text, images } | Message::ToolResult { output: text, images, .. }) = message else {
                break;
            };
            if !std::mem::take(images).is_empty() {
                text.push_str("\n[an image was left out, after the provider refused the request]");
            }
        }
    }

    /// Drops the reasoning that was signed against a history that no longer stands.
    fn history_changed(&mut self) {
        self.measured = None;
        for message in &mut self.messages {
            if let Message::Assistant { parts } = message {
                parts.retain(|part| !matches!(part, Part::Reasoning { native, .. } if native.as_ref().is_some_and(Native::signs_history)));
            }
        }
    }
}

fn images(message: &Message) -> &[Image] {
    match message {
        Message::User { images, .. } | Message::ToolResult { images, .. } => images,
        Message::Assistant { .. } => &[],
    }
}

pub fn estimate(message: &Message) -> usize {
    let bytes = match message {
        Message::User { text, .. } | Message::ToolResult { output: text, .. } => text.len(),
        Message::Assistant { parts } => {
            let size = |part: &Part| match part {
                Part::Text { text, .. } | Part::Reasoning { text, .. } => text.len(),
                Part::Call(call) => text::to_json(&call.arguments).len(),
            };
            parts.iter().map(size).sum()
        }
    };
    bytes / BYTES_PER_TOKEN + images(message).len() * IMAGE_TOKENS + 10
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn event(kind: u8, n: usize) -> Event {
        let id = format!("c{n}");
        match kind {
            0 => Event::User { text: "hi".into(), images: vec![], context: None },
            1 => Event::Assistant { parts: vec![Part::plain("text".into())] },
            2 => Event::Assistant { parts: vec![Part::Reasoning { text: "hm".into(), native: None }] },
            3 | 4 => {
                let call =
                    ToolCall { id, name: "shell".into(), arguments: Default::default(), fault: None, native: None };
                Event::ToolCall { call, position: n }
            }
            5 | 6 => {
                let id = format!("c{}", n.saturating_sub(usize::from(kind - 4)));
                Event::ToolResult { id, name: "shell".into(), output: String::new(), images: vec![], is_error: false }
            }
            _ => Event::Usage(Tokens { input_tokens: 9, ..Tokens::default() }),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn whatever_lines_are_lost_calls_and_results_pair_up(kinds in prop::collection::vec(0u8..8, 0..30)) {
            let mut state = State::default();
            for (n, kind) in kinds.into_iter().chain([0]).enumerate() {
                state.apply(&Logged::now(Some(n as u64 + 1), event(kind, n)));
                prop_assert!(state.estimate() < 1000);
            }
            let mut waiting = HashSet::new();
            for message in &state.messages {
                match message {
                    Message::ToolResult { id, output, .. } => prop_assert!(waiting.remove(id) && !output.is_empty()),
                    Message::User { .. } => prop_assert!(waiting.is_empty()),
                    Message::Assistant { parts } => {
                        prop_assert!(waiting.is_empty() && parts.iter().any(|part| part.reasoning().is_none()));
                        waiting.extend(parts.iter().filter_map(Part::call).map(|call| call.id.clone()));
                    }
                }
            }
        }
    }
}
