//! A turn as the terminal shows it. Ctrl-C cancels it.

mod approval;
mod markdown;

use std::sync::Arc;

use futures_util::StreamExt;
use indicatif::ProgressBar;
use serde_json::Value;
use termimad::crossterm::style::Stylize;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::approval::ask;
pub use self::markdown::Markdown;
use super::output::{self, aside, styled};
use crate::agent::{Caller, Engine, Event, Op, Outcome, Status, Update};
use crate::error::{Code, Result};
use crate::providers::Channel;
use crate::text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The reply is shown as it is written.
    Live,
    /// Standard output is left to the caller.
    Script,
}

pub async fn take_turn(engine: &Arc<Engine>, id: Uuid, op: Op, mut caller: Caller, mode: Mode) -> Result<Outcome> {
    let (mut interrupt, stop) = (ctrl_c()?, CancellationToken::new());
    // This process may not be there for the rest of a pipeline.
    caller.drives_run = true;
    let mut updates = engine.start(id, op, caller.until(stop.clone())).await?;
    let (mut outcome, mut view) = (Outcome::default(), View { mode, markdown: Markdown::default(), spinner: None });
    view.wait("Thinking");
    loop {
        tokio::select! {
            _ = interrupt.recv() => stop.cancel(),
            batch = updates.next() => {
                let Some(batch) = batch else { return Ok(outcome) };
                for update in &batch {
                    outcome.observe(update);
                    view.show(update);
                }
            }
        }
    }
}

pub fn ctrl_c() -> Result<Signal> {
    signal(SignalKind::interrupt()).map_err(|error| Code::Io.error(error))
}

/// A call in one line: its name and its main argument.
pub fn describe(name: &str, arguments: &Value) -> String {
    let main = ["command", "pattern", "path", "url", "query", "agent", "notebook"]
        .iter()
        .find_map(|key| arguments[key].as_str());
    format!("{name} {}", text::one_line(main.unwrap_or_default(), 100))
}

struct View {
    mode: Mode,
    markdown: Markdown,
    spinner: Option<ProgressBar>,
}

impl View {
    fn wait(&mut self, doing: &'static str) {
        self.spinner = None;
        self.spinner = Some(output::spinner(doing));
    }

    fn show(&mut self, update: &Update) {
        let event = match update {
            Update::Delta(Channel::Text, text) if self.mode == Mode::Live => {
                self.spinner = None;
                return self.markdown.push(text);
            }
            Update::Delta(..) => return,
            Update::Event(logged) => &logged.event,
        };
        self.spinner = None;
        self.markdown.finish();
        let remark = |text: &str| aside(&styled(text, Stylize::dim));
        match event {
            Event::ToolCall { call, .. } => remark(&format!("> {}", describe(&call.name, &call.arguments))),
            Event::ToolResult { output, is_error: true, .. } => {
                aside(&styled(
                    &format!("  {}", text::one_line(output.lines().last().unwrap_or_default(), 200)),
                    Stylize::red,
                ));
            }
            Event::Notice { message } => remark(message),
            Event::CutShort(cut) => remark(cut.message()),
            Event::SkillRead { name } => remark(&format!("Using the skill `{name}`.")),
            Event::Compacted { .. } => remark("Earlier messages were summarised for the model."),
            Event::Done { status: Status::Cancelled } if self.mode == Mode::Live => return remark("Cancelled."),
            Event::Done { .. } => return,
            _ => {}
        }
        self.wait(if matches!(event, Event::ToolStarted { .. }) { "Running" } else { "Thinking" });
    }
}
