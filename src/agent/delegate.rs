//! `delegate`: another agent's turn in a child session, with the caller's access as its ceiling.
//!
//! An approval that the child needs becomes the parent's, so it is as durable as any other.

use futures_util::StreamExt;
use uuid::Uuid;

use super::event::{Approval, Cut, Event, Status, handed_on};
use super::feed::{Update, Updates};
use super::state::OpenCall;
use super::turn::Turn;
use super::{Caller, Op};
use crate::error::{Error, Result};
use crate::providers::Part;
use crate::store::Durability;
use crate::tools::Output;
use crate::usage::Tokens;

const MAX_DEPTH: usize = 3;

/// What a turn came to, for a caller that does not watch it.
#[derive(Default)]
pub struct Outcome {
    pub status: Option<Status>,
    /// The last thing that the agent said.
    pub reply: String,
    pub approval: Option<Approval>,
    pub error: Option<Error>,
    pub tokens: Tokens,
    pub cut: Option<Cut>,
}

impl Outcome {
    pub async fn of(mut updates: Updates) -> Self {
        let mut outcome = Self::default();
        while let Some(batch) = updates.next().await {
            batch.iter().for_each(|update| outcome.observe(update));
        }
        outcome
    }

    pub fn observe(&mut self, update: &Update) {
        let Update::Event(logged) = update else { return };
        match &logged.event {
            Event::Assistant { parts } => self.reply = parts.iter().filter_map(Part::text).collect(),
            Event::ApprovalRequired(approval) => self.approval = Some(approval.clone()),
            Event::CutShort(cut) => self.cut = Some(*cut),
            Event::Usage(tokens) => self.tokens.add(*tokens),
            Event::Error { code, message } => self.error = Some(code.error(message)),
            Event::Done { status } => self.status = Some(*status),
            _ => {}
        }
    }
}

impl Turn {
    pub(super) async fn delegate(&mut self, open: &OpenCall, agent: &str, task: String) -> Result<()> {
        let call = &open.call;
        let (child, op) = match open.child.zip(open.decided.clone()) {
            Some((child, (id, decision))) => {
                (child, Op::Decide { approval: id.split_once('.').map_or("", |(_, own)| own).into(), decision })
            }
            None => match self.open_child(agent).await {
                Ok(child) => (child, Op::Message { text: task, images: Vec::new() }),
                Err(error) => {
                    self.log.answer(call, error.into(), None);
                    return Ok(());
                }
            },
        };
        self.log.record(Event::ToolStarted { id: call.id.clone(), child: Some(child) });
        self.log.flush(Durability::Synced).await?;

        let ceiling = Some(self.setup.toolbox.access.clone());
        let caller =
            Caller { ceiling, stop: Some(self.stop.clone()), instructions: String::new(), ..self.caller.clone() };
        let outcome = match self.engine.start(child, op, caller).await {
            Ok(updates) => Outcome::of(updates).await,
            Err(error) => Outcome { error: Some(error), ..Outcome::default() },
        };
        self.allowance.spend(outcome.tokens);
        match outcome {
            Outcome { status: Some(Status::AwaitingApproval), approval: Some(approval), .. } => {
                self.log.record(Event::ApprovalRequired(Approval {
                    id: format!("{}.{}", call.id, approval.id),
                    ..approval
                }));
            }
            Outcome { status: Some(Status::Completed), reply, cut, .. } => {
                self.log.answer(call, handed_on(reply, cut).into(), None)
            }
            Outcome { error, .. } => {
                let cause = error.map_or_else(|| "it was stopped".into(), |error| error.to_string());
                self.log.answer(
                    call,
                    Output::error(format!("{agent} did not finish, and its work may have taken effect: {cause}")),
                    None,
                );
            }
        }
        Ok(())
    }

    async fn open_child(&self, agent: &str) -> Result<Uuid> {
        if self.setup.toolbox.access.depth >= MAX_DEPTH {
            return Err(Error::invalid(format_args!("delegation goes at most {MAX_DEPTH} agents deep")));
        }
        let described = self.engine.describe(Some(agent), Some(&self.info.working_dir)).await;
        let mut info = match described {
            Ok(info) => info,
            Err(error) => {
                let agents = crate::plugins::agents::list(&self.engine.services).await?;
                let names: Vec<String> =
                    agents.into_iter().filter(|agent| agent.error.is_none()).map(|agent| agent.name).collect();
                return Err(error.hint(format_args!("the agents are: {}", names.join(", "))));
            }
        };
        info.parent = Some(self.info.id);
        self.engine.sessions(&self.caller).create(info.clone(), Vec::new()).await.map(|_| info.id)
    }
}
