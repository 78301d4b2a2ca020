//! The turn loop: ask the model, run its calls, go round again. It knows nothing of HTTP or terminals.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::event::{Context, Cut, Event, Status};
use super::log::Log;
use super::setup::Setup;
use super::state::BYTES_PER_TOKEN;
use super::{Caller, Engine};
use crate::error::{Code, Error, Result};
use crate::providers::{Channel, Draft, Message, Part, Request, Stop};
use crate::store::{Durability, SessionInfo};
use crate::usage::{Allowance, Tokens, Usage};

pub struct Turn {
    pub engine: Arc<Engine>,
    pub info: SessionInfo,
    pub caller: Caller,
    pub setup: Setup,
    pub log: Log,
    pub allowance: Allowance,
    pub stop: CancellationToken,
}

impl Turn {
    /// Runs until the model stops, an approval is needed, or the turn is stopped.
    pub async fn run(&mut self) -> Result<Status> {
        if self.log.state.steps == 0 && self.setup.toolbox.known.is_some() {
            self.attach().await;
        }
        loop {
            self.run_calls().await?;
            if self.log.state.approval.is_some() {
                return Ok(Status::AwaitingApproval);
            }
            if self.stop.is_cancelled() {
                return Ok(Status::Cancelled);
            }
            let (steps, limit) = (self.log.state.steps, self.setup.agent.max_steps());
            if steps >= limit {
                let cause = format!("the agent took its {limit} steps without finishing");
                return Err(Code::MaxSteps.error(cause).hint("send a message to go on, or raise its `max_steps`"));
            }
            self.allowance.check()?;
            self.log.flush(Durability::Written).await?;
            match self.reply().await? {
                None => return Ok(Status::Cancelled),
                Some(Stop::Paused) if self.log.state.steps > steps => {}
                Some(_) if !self.log.state.open.is_empty() => {}
                Some(stop) => return Ok(self.complete(stop)),
            }
        }
    }

    /// Brings in the tools of connectors that are new. One that fails is named, and the turn goes on without it.
    async fn attach(&mut self) {
        let before = self.setup.toolbox.known.clone().and_then(Result::ok);
        for problem in self.stop.run_until_cancelled(self.setup.toolbox.attach()).await.unwrap_or_default() {
            self.log.record(Event::Notice { message: problem.to_string() });
        }
        if !matches!((&before, &self.setup.toolbox.known), (Some(before), Some(Ok(now))) if Arc::ptr_eq(before, now)) {
            let tools = self.setup.toolbox.definitions();
            if self.log.state.context.as_ref().is_none_or(|context| context.tools != tools) {
                self.log.record(Event::Tools { tools });
            }
        }
    }

    /// Gets one reply into the log, shrinking the context or changing provider if that is what it takes.
    /// `None` if the turn was stopped.
    async fn reply(&mut self) -> Result<Option<Stop>> {
        let (mut overflows, mut overflow) = (0, None);
        loop {
            let asked = match self.make_room(overflows).await {
                Ok(false) if let Some(error) = overflow.take() => Err((error, false)),
                Ok(_) => self.ask().await,
                Err(error) => Err((error, false)),
            };
            match asked {
                Err((error, false)) if error.code == Code::ContextOverflow && overflows < 2 => {
                    (overflows, overflow) = (overflows + 1, Some(error));
                }
                Err((error, false)) if error.code == Code::ProviderUnavailable && self.setup.models.len() > 1 => {
                    self.setup.models.remove(0);
                    (overflows, overflow) = (0, None);
                    let (name, id) = (&self.setup.models[0].profile_name, &self.setup.models[0].id);
                    let message = format!("Falling back to profile `{name}` ({id}), because of {}", error.message);
                    self.log.record(Event::Notice { message });
                    self.log.flush(Durability::Written).await?;
                }
                Err((error, _)) if error.code == Code::ContextOverflow => {
                    return Err(error
                        .within("the conversation does not fit the model")
                        .hint("send less, or use a model with more room"));
                }
                outcome => return outcome.map_err(|(error, _)| error),
            }
        }
    }

    /// One call of the model. An error comes with whether any of the reply was shown.
    async fn ask(&mut self) -> Result<Option<Stop>, (Error, bool)> {
        let (feed, state) = (self.log.feed.clone(), &self.log.state);
        let (model, window) = (&self.setup.models[0], self.setup.models[0].context_window());
        if model.is_ollama() && state.estimate() > window {
            let cause = format!("Ollama would drop all but {window} tokens, which is the profile's `context_window`");
            return Err((Code::ContextOverflow.error(cause), false));
        }
        let show = move |channel: Channel, text: &str| feed.delta(channel, text);
        let mut draft = Draft::new(&show);
        let system = state.context.as_ref().map(Context::system).unwrap_or_default();
        let tools = state.context.as_ref().map_or(&[][..], |context| &context.tools);
        let request = Request { system: &system, tools, messages: &state.messages };
        let outcome = self
            .stop
            .run_until_cancelled(self.engine.providers.stream(&self.setup.models[0], request, &mut draft))
            .await;

        let (stop, mut tokens, shown, written) = (draft.stop, draft.tokens, draft.shown, draft.bytes());
        let finished = matches!(outcome, Some(Ok(())));
        // Counts come at a reply's end, and one that is cut short has been paid for all the same.
        if written > 0 && (!finished || tokens.total() == 0) {
            tokens.output_tokens = tokens.output_tokens.max(written.div_ceil(BYTES_PER_TOKEN) as u64);
            tokens.input_tokens = if tokens.input_tokens == 0 { state.estimate() as u64 } else { tokens.input_tokens };
        }
        // Of an unfinished reply only the text is kept: its calls may be partial and its reasoning unsigned.
        let parts =
            if finished { draft.into_parts() } else { draft.into_text().into_iter().map(Part::plain).collect() };
        self.record_reply(parts);
        if finished || tokens.total() > 0 {
            self.meter(tokens);
        }
        outcome.map(|outcome| outcome.map(|()| stop).map_err(|error| (error, shown))).transpose()
    }

    fn record_reply(&mut self, parts: Vec<Part>) {
        let (mut prose, mut calls) = (Vec::new(), Vec::new());
        for (position, part) in parts.into_iter().enumerate() {
            match part {
                Part::Call(call) => calls.push((position, call)),
                part => prose.push(part),
            }
        }
        if !prose.is_empty() {
            self.log.record(Event::Assistant { parts: prose });
        }
        for (position, mut call) in calls {
            // An id must be new to the session, and one that every provider accepts.
            let sound = call.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            if !sound || !(1..=64).contains(&call.id.len()) || self.log.state.call_ids.contains(&call.id) {
                call.id = format!("call_{}", &Uuid::new_v4().simple().to_string()[..24]);
            }
            self.log.record(Event::ToolCall { call, position });
        }
    }

    pub(super) fn meter(&mut self, tokens: Tokens) {
        self.allowance.spend(tokens);
        self.log.meter(Usage::new(&self.setup.models[0], tokens));
    }

    fn complete(&mut self, stop: Stop) -> Status {
        match stop {
            Stop::TokenLimit => self.log.record(Event::CutShort(Cut::TokenLimit)),
            Stop::Refused => self.log.record(Event::CutShort(Cut::Refusal)),
            _ if matches!(self.log.state.messages.last(), Some(Message::User { .. })) => {
                self.log.record(Event::Notice { message: "The model's reply was empty.".into() })
            }
            Stop::Finished | Stop::Paused => {}
        }
        Status::Completed
    }
}
