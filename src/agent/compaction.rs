//! Summarising older history for the model. The stored log stays whole.

use super::event::Event;
use super::state::{BYTES_PER_TOKEN, estimate};
use super::turn::Turn;
use crate::error::{Code, Result};
use crate::providers::{Draft, Message, Part, Request};
use crate::store::Durability;
use crate::text;

const SUMMARISER: &str = "You summarise a conversation between a user and an AI agent, so that the agent can carry on \
    from the summary alone. Keep the user's goals, constraints and latest request, decisions and their reasons, files, \
    names and values that matter, what is done, and what is left. Be concise. Write only the summary.";
/// A model that cannot take this much cannot be used at all.
const SMALLEST_PIECE_BYTES: usize = 1000;

impl Turn {
    /// Compacts if the context is nearly full, and harder for each time that the provider has said it is
    /// too long. Tells whether it did.
    pub(super) async fn make_room(&mut self, overflows: u32) -> Result<bool> {
        let (model, state) = (&self.setup.models[0], &self.log.state);
        let (window, used) = (model.context_window(), state.estimate());
        let output = model.profile.max_output_tokens.map_or(0, |limit| limit.get() as usize);
        match overflows {
            0 if used < window - output.clamp(window / 5, window / 2) => Ok(false),
            0 => {
                // The latest step is what the model needs most, so it may take more than the usual share.
                let start = state.messages.iter().rposition(|message| !matches!(message, Message::ToolResult { .. }));
                let step: usize = state.messages[start.unwrap_or(0)..].iter().map(estimate).sum();
                self.compact(step.clamp(window / 4, window / 2)).await
            }
            1 => self.compact(window.min(used) / 4).await,
            _ => self.compact(0).await,
        }
    }

    /// Summarises all but about `keep` tokens of the latest messages; tells whether there was anything to do.
    pub(super) async fn compact(&mut self, keep: usize) -> Result<bool> {
        let state = &self.log.state;
        let cut = cut(&state.messages, keep);
        if state.origins[..cut].iter().all(|origin| *origin == 0) {
            return Ok(false);
        }
        let kept_from = state.origins.get(cut).copied().unwrap_or(self.log.next_seq());
        let entries: Vec<String> = state.messages[..cut].iter().map(transcribe).collect();
        let Some(summary) = self.summarise(&entries).await? else { return Ok(true) };
        self.log.record(Event::Compacted { summary, kept_from });
        self.log.flush(Durability::Written).await.map(|()| true)
    }

    /// Folds the entries into a summary, in as many requests as it takes for each to fit. `None` if stopped.
    async fn summarise(&mut self, mut entries: &[String]) -> Result<Option<String>> {
        let mut room = (self.setup.models[0].context_window() * BYTES_PER_TOKEN * 2 / 5).max(SMALLEST_PIECE_BYTES);
        let mut summary = String::new();
        while !entries.is_empty() {
            self.allowance.check()?;
            let (mut piece, mut taken) = (String::new(), 0);
            while let Some(entry) = entries.get(taken).filter(|entry| taken == 0 || piece.len() + entry.len() <= room) {
                piece += &text::clip(entry, room);
                taken += 1;
            }
            let earlier = if summary.is_empty() {
                String::new()
            } else {
                format!("Summary of what came before:\n{}\n\n", text::clip(&summary, room / 2))
            };
            let messages = [Message::User {
                text: format!("{earlier}<conversation>\n{piece}</conversation>\nSummarise all of this."),
                images: Vec::new(),
            }];
            let (request, mut draft) =
                (Request { system: SUMMARISER, tools: &[], messages: &messages }, Draft::unseen());
            match self
                .stop
                .run_until_cancelled(self.engine.providers.stream(&self.setup.models[0], request, &mut draft))
                .await
            {
                None => return Ok(None),
                Some(Err(error))
                    if error.code == Code::ContextOverflow && room.min(piece.len()) > SMALLEST_PIECE_BYTES =>
                {
                    room = room.min(piece.len()) / 2;
                }
                Some(outcome) => {
                    outcome?;
                    self.meter(draft.tokens);
                    summary = draft
                        .into_text()
                        .ok_or_else(|| Code::ProviderRefused.error("the model wrote an empty summary"))?;
                    entries = &entries[taken..];
                }
            }
        }
        Ok(Some(summary))
    }
}

/// Where the kept messages begin: never between a call and its result, nor after an unanswered message.
fn cut(messages: &[Message], keep: usize) -> usize {
    let mut cut = messages.len() - usize::from(matches!(messages.last(), Some(Message::User { .. })));
    let mut size = 0;
    for (at, message) in messages.iter().enumerate().rev() {
        size += estimate(message);
        if size > keep {
            break;
        }
        if !matches!(message, Message::ToolResult { .. }) {
            cut = at;
        }
    }
    cut
}

fn transcribe(message: &Message) -> String {
    match message {
        Message::User { text, images } => format!("User: {text}{}\n\n", " [image]".repeat(images.len())),
        Message::ToolResult { output, is_error, .. } => {
            format!("Tool {}: {output}\n\n", if *is_error { "error" } else { "result" })
        }
        Message::Assistant { parts } => {
            let line = |part: &Part| match part {
                Part::Text { text, .. } => format!("Agent: {text}\n\n"),
                Part::Call(call) => format!("Agent calls {}: {}\n\n", call.name, call.arguments),
                Part::Reasoning { .. } => String::new(),
            };
            parts.iter().map(line).collect()
        }
    }
}
