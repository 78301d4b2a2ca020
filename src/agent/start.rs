//! A turn's life round its loop: take the lease, store the operation, run, store the end, let go.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::cache::Loaded;
use super::event::{Decision, Event, Status};
use super::feed::Updates;
use super::log::Log;
use super::setup::{self, Setup};
use super::turn::Turn;
use super::{Caller, Engine, Op, Running};
use crate::connectors::Owner;
use crate::error::{Code, Error, Result};
use crate::providers::Image;
use crate::store::Durability;
use crate::tools::Grant;
use crate::usage::Allowance;
use crate::{telemetry, text};

const MAX_IMAGES: usize = 20;
const GO_ON: &str = "You were stopped before you had finished. Go on with the task from where you were.";

impl Engine {
    /// Begins a turn. Once this returns, a message is stored; on an error, nothing is.
    pub fn start(self: &Arc<Self>, id: Uuid, op: Op, caller: Caller) -> BoxFuture<'static, Result<Updates>> {
        let (engine, (acknowledge, acknowledged)) = (self.clone(), oneshot::channel());
        // A task from the first step on, so that a client that hangs up cannot strand a lease.
        self.tasks.spawn(telemetry::carry(async move {
            if matches!(op, Op::Abandon) {
                return drop(acknowledge.send(engine.abandon(id, &caller).await));
            }
            let compact_only = matches!(op, Op::Compact);
            match engine.begin(id, op, caller).await {
                Err(error) => drop(acknowledge.send(Err(error))),
                Ok(turn) => {
                    engine.running().insert(id, Running { feed: turn.log.feed.clone(), stop: turn.stop.clone() });
                    drop(acknowledge.send(Ok(turn.log.feed.updates())));
                    engine.drive(turn, compact_only).await;
                }
            }
        }));
        acknowledged
            .map(|answer| answer.unwrap_or_else(|_| Err(Code::Internal.error("the turn did not start"))))
            .boxed()
    }

    /// Needs nothing but the log, so it works when the agent, its model or its directory is gone.
    async fn abandon(self: &Arc<Self>, id: Uuid, caller: &Caller) -> Result<Updates> {
        let sessions = self.sessions(caller);
        let loaded = self.load(sessions, id).await?;
        let (lease, tail) = sessions.lease(loaded.bookmark, None).await?;
        let mut log = Log::new(
            Loaded::advance(Some(loaded.state), tail),
            lease,
            self.services.store.journal.clone(),
            caller.actor,
        );
        if log.state.approval.is_none() || log.state.mid_turn {
            return log.lease.release().await.and(Err(Code::AlreadyDecided.error("no approval is pending")));
        }
        self.give_up(&mut log, caller, "the turn was cancelled");
        let feed = log.feed.clone();
        feed.publish(log.close(Status::Cancelled).await.0);
        feed.close();
        Ok(feed.updates())
    }

    /// Denies what is pending, and closes the calls that waited behind it.
    fn give_up(self: &Arc<Self>, log: &mut Log, caller: &Caller, why: &str) {
        if let Some(child) = log.state.open.first().and_then(|open| open.child) {
            drop(self.start(child, Op::Abandon, caller.clone()));
        }
        log.decide(Decision::Deny, None);
        log.close_calls(why);
    }

    async fn begin(self: &Arc<Self>, id: Uuid, op: Op, caller: Caller) -> Result<Box<Turn>> {
        if caller.ceiling.is_none() {
            self.ensure_open()?;
        }
        let title = check(&op)?;
        let (services, sessions) = (&self.services, self.sessions(&caller));
        // Two rounds of reads, each side by side: on a database every round is a wait.
        let (loaded, settings, models, ()) = tokio::try_join!(
            self.load(sessions, id),
            services.settings(),
            services.models(),
            services.store.prepare()
        )?;
        let info = loaded.bookmark.info.clone();
        if let Some(parent) = info.parent.filter(|_| caller.ceiling.is_none()) {
            return Err(Error::invalid(format_args!(
                "this session is driven by the one that delegated to it, {parent}"
            )));
        }
        models.ensure_any()?;
        let notebooks = async {
            if loaded.state.context.is_none() { setup::notebooks(services, &info).await } else { Ok(String::new()) }
        };
        let rest = async {
            tokio::try_join!(
                Setup::load(&self.finder, &settings, &models, &info, &caller),
                notebooks,
                Allowance::load(&services.store, settings.budget)
            )
        };
        let (leased, rest) = tokio::join!(sessions.lease(loaded.bookmark.clone(), title), rest);
        let (lease, tail) = leased?;

        let log =
            Log::new(Loaded::advance(Some(loaded.state), tail), lease, services.store.journal.clone(), caller.actor);
        let lease = log.lease.clone();
        let begun = async {
            let (setup, notebooks, allowance) = rest?;
            let stop =
                caller.stop.as_ref().map_or_else(|| self.interrupt.child_token(), CancellationToken::child_token);
            let mut turn = Box::new(Turn { engine: self.clone(), info, caller, setup, log, allowance, stop });
            turn.apply(op, notebooks).await.map(|()| turn)
        };
        let begun = begun.await;
        if begun.is_err() {
            let _ = lease.release().await;
        }
        begun
    }

    async fn drive(self: &Arc<Self>, mut turn: Box<Turn>, compact_only: bool) {
        let (lease, stop) = (turn.log.lease.clone(), turn.stop.clone());
        let measured = telemetry::turn(&turn.info.agent, turn.info.id);
        let work = async {
            if !compact_only {
                return turn.run().await;
            }
            turn.compact(0).await.map(|_| if stop.is_cancelled() { Status::Cancelled } else { Status::Completed })
        };
        let outcome = tokio::select! {
            outcome = AssertUnwindSafe(measured.within(work)).catch_unwind() => outcome.unwrap_or_else(|_| Err(Code::Internal.error("the turn panicked"))),
            lost = lease.keep(|| stop.cancel()) => Err(lost),
        };

        let Turn { mut log, info, caller, .. } = *turn;
        let status = match &outcome {
            Ok(Status::Cancelled) if self.interrupt.is_cancelled() => Status::Interrupted,
            Ok(status) => *status,
            Err(_) => Status::Failed,
        };
        if status != Status::AwaitingApproval {
            log.close_calls(&format!(
                "the turn {}",
                if status == Status::Failed { "failed".into() } else { format!("was {}", text::spelling(status)) }
            ));
        }
        if let Err(error) = &outcome {
            stop.cancel();
            log.record(error.into());
        }
        let (feed, had_result) = (log.feed.clone(), log.state.result.is_some());
        let (last_events, loaded) = measured.within(log.close(status)).await;
        measured.label("muaz.turn.status", text::spelling(status)).end(outcome.err().map(|error| error.code));
        if let Some(loaded) = loaded.filter(|_| caller.scratch.is_none()) {
            self.cache.put(loaded);
        }
        // The lease is free by now, so the entry may already be a newer turn's.
        self.running().retain(|_, running| !Arc::ptr_eq(&running.feed, &feed));
        // Someone has decided a step's approval, or talked it to its end.
        if let Some(run) = info.run.filter(|_| status == Status::Completed && !had_result && !caller.drives_run) {
            drop(self.go_on_in_background(run, caller.clone()));
        }
        feed.publish(last_events);
        feed.close();
        // Nothing will come back to a session that was not stored, or to one that has done its one task.
        if caller.scratch.is_some() || (info.parent.or(info.run).is_some() && status != Status::AwaitingApproval) {
            self.connectors.close(|owner, _| *owner == Owner::Session(info.id)).await;
        }
    }
}

impl Turn {
    async fn apply(&mut self, op: Op, notebooks: String) -> Result<()> {
        if self.log.state.mid_turn {
            self.recover().await?;
        }
        let pending = self.log.state.approval.clone();
        match op {
            Op::Message { text, images } => self.take_message(text, images, notebooks).await?,
            Op::Task { text } => match self.log.state.last_status {
                status if self.log.state.result.is_some() || status == Some(Status::AwaitingApproval) => {
                    return Err(Code::AlreadyDecided.error("the step is done"));
                }
                _ if self.log.state.context.is_none() => self.take_message(text, Vec::new(), notebooks).await?,
                _ => self.take_message(GO_ON.into(), Vec::new(), notebooks).await?,
            },
            Op::Decide { approval, decision }
                if let Some(pending) = pending.as_ref().filter(|pending| pending.id == approval) =>
            {
                if self.log.state.offers_grant() {
                    self.settle_grant(pending, decision).await?;
                }
                let call = self.setup.toolbox.parse(&pending.name, &pending.arguments).ok();
                self.log.decide(
                    decision,
                    call.filter(|_| decision == Decision::AllowSession).as_ref().map(Grant::for_session),
                );
                self.log.flush(Durability::Written).await?;
            }
            Op::Decide { approval, .. } if self.log.state.approvals_asked.contains(&approval) => {
                return Err(Code::AlreadyDecided.error(format_args!("approval {approval} has already been decided")));
            }
            Op::Decide { approval, .. } => {
                return Err(Error::not_found(format_args!("there is no approval {}", text::head(&approval, 200))));
            }
            Op::Compact if pending.is_some() => {
                return Err(Error::invalid("an approval is pending").hint("decide it first"));
            }
            Op::Compact | Op::Abandon => {}
        }
        Ok(())
    }

    async fn take_message(&mut self, text: String, images: Vec<Image>, notebooks: String) -> Result<()> {
        let previous = self.log.state.context.as_ref();
        let context = Some(self.setup.context(previous, notebooks, &self.caller).await?);
        let context = context.filter(|context| Some(context) != previous);
        let mut notices = if context.is_some() { self.setup.toolbox.skills.warnings.clone() } else { Vec::new() };
        if self.setup.has_moved(previous) {
            let (old, new) = (self.info.working_dir.display(), self.setup.toolbox.workspace.dir().display());
            notices.push(format!("{old} cannot be used here, so the session goes on in {new}."));
        }
        self.engine.give_up(&mut self.log, &self.caller, "the user sent a new message");
        self.log.record(Event::User { text, images, context });
        // Where people share a scope, the one who approves a call need not be the one who asked for it.
        if matches!(self.caller.actor, crate::audit::Actor::Named(_)) {
            self.log.audit("message", &self.info.agent, "ok");
        }
        notices.into_iter().for_each(|message| self.log.record(Event::Notice { message }));
        self.log.flush(Durability::Synced).await
    }

    /// Ends the turn that a dead process left. Its events belong to that turn, so this one's stream omits them.
    async fn recover(&mut self) -> Result<()> {
        self.log.close_calls("the turn was interrupted");
        self.log.record(Event::Done { status: Status::Interrupted });
        self.log.store(Durability::Written).await.map(drop)
    }
}

/// Refuses a message that is empty or too large, and gives the title that it suggests.
fn check(op: &Op) -> Result<Option<String>> {
    let Op::Message { text, images } = op else { return Ok(None) };
    text::check_message(text.len())?;
    if images.len() > MAX_IMAGES {
        Err(Code::TooLarge.error(format_args!("a message has at most {MAX_IMAGES} images")))
    } else if text.trim().is_empty() && images.is_empty() {
        Err(Error::invalid("the message is empty"))
    } else {
        Ok(Some(text::one_line(text, 60)).filter(|title| !title.is_empty()))
    }
}
