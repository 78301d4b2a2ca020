//! What can be done to a session apart from taking a turn in it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::net::unix::pipe;
use uuid::Uuid;

use super::cache::Loaded;
use super::event::{Event, Logged, Status};
use super::feed::Updates;
use super::setup::Setup;
use super::state::State;
use super::view::SessionView;
use super::{Caller, Engine, Op, Outcome};
use crate::audit::Actor;
use crate::connectors::Owner;
use crate::deployment::Scope;
use crate::error::{Code, Error, Result, blocking};
use crate::plugins::agents::Agent;
use crate::plugins::commands::Command;
use crate::process::Child;
use crate::store::{SessionInfo, Sessions, Site, blocking_if, is_bulky};
use crate::text;
use crate::workspace::Workspace;

/// How long a cancel waits to see its turn end, so that the next message finds the session free.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

impl Engine {
    pub async fn create(&self, agent: Option<&str>, working_dir: Option<&Path>) -> Result<SessionInfo> {
        let info = self.describe(agent, working_dir).await?;
        self.services.store.sessions.create(info.clone(), Vec::new()).await.map(|_| info)
    }

    /// Takes one turn on top of a history that the client keeps. Only its audit and usage records are stored.
    pub async fn start_unstored(
        self: &Arc<Self>,
        agent: &str,
        history: Vec<Event>,
        op: Op,
        caller: Caller,
    ) -> Result<Updates> {
        let info = self.describe(Some(agent), None).await?;
        let scratch = Site::memory().open(&Scope::local())?.sessions;
        let events = history.into_iter().chain([Event::Done { status: Status::Completed }]);
        let records = events.zip(1..).map(|(event, seq)| Logged::now(Some(seq), event).record());
        scratch.create(info.clone(), records.collect::<Result<_>>()?).await?;
        self.start(info.id, op, Caller { scratch: Some(scratch), ..caller }).await
    }

    /// A session that is checked, and not yet stored.
    pub(super) async fn describe(&self, agent: Option<&str>, working_dir: Option<&Path>) -> Result<SessionInfo> {
        let (settings, ()) = tokio::try_join!(self.services.settings(), self.services.store.prepare())?;
        let agent = agent.unwrap_or(&settings.default_agent);
        Agent::load(&self.services, agent).await?;
        // A hosted user's workspace is made here, and must not come back after a purge.
        self.services.store.admit_write().await?;
        let working_dir = Workspace::open(&self.services.deployment, &settings, working_dir)?.dir().into();
        let now = Timestamp::now();
        Ok(SessionInfo {
            id: Uuid::new_v4(),
            agent: agent.into(),
            working_dir,
            title: None,
            parent: None,
            run: None,
            untrusted: false,
            created_at: now,
            updated_at: now,
        })
    }

    pub async fn show(&self, id: Uuid) -> Result<SessionView> {
        let tail = self.services.store.sessions.read(id, None).await?;
        blocking(move || {
            let (mut state, mut events) = (State::default(), Vec::new());
            for logged in tail.records.into_iter().map(Logged::parse) {
                state.apply(&logged);
                events.push((&logged).into());
            }
            let (info, running) = (tail.bookmark.info, tail.bookmark.running && state.mid_turn);
            if state.mid_turn && !running {
                state.last_status = Some(Status::Interrupted);
                events.push(
                    (&Logged { seq: None, at: info.updated_at, event: Event::Done { status: Status::Interrupted } })
                        .into(),
                );
            }
            let status =
                if running { "running".into() } else { state.last_status.map_or_else(|| "new".into(), text::spelling) };
            let pending_approvals = state.approval.filter(|_| !state.mid_turn).into_iter().collect();
            Ok(SessionView { info, status, usage: state.tokens, pending_approvals, events })
        })
        .await
    }

    pub async fn workspace(&self, id: Uuid) -> Result<Workspace> {
        let (loaded, settings) =
            tokio::try_join!(self.load(&self.services.store.sessions, id), self.services.settings())?;
        let workspace = Workspace::reopen(&self.services.deployment, &settings, &loaded.bookmark.info.working_dir);
        self.cache.put(loaded);
        workspace
    }

    /// Starts a custom command in a session. The caller has had it approved, if its plugin is not trusted.
    pub async fn start_command(
        &self,
        id: Uuid,
        actor: Actor,
        command: &Command,
        arguments: &[String],
    ) -> Result<(Child, pipe::Receiver)> {
        let (services, caller) = (&self.services, Caller::attended(actor));
        let (loaded, settings, models) =
            tokio::try_join!(self.load(&services.store.sessions, id), services.settings(), services.models())?;
        let setup = Setup::load(&self.finder, &settings, &models, &loaded.bookmark.info, &caller).await?;
        self.cache.put(loaded);
        let started = setup.toolbox.start_command(command, arguments, &setup.models[0].id).await;
        services.audited(caller.actor, "command.run", &command.name, started).await
    }

    pub async fn rename(&self, id: Uuid, title: &str) -> Result<SessionInfo> {
        if !(1..=200).contains(&title.trim().chars().count()) {
            return Err(Error::invalid("a title has 1 to 200 characters"));
        }
        self.services.store.sessions.rename(id, title.trim().into()).await
    }

    /// Deletes a session, and those that it delegated to.
    pub async fn delete(&self, id: Uuid, actor: Actor) -> Result<()> {
        let sessions = &self.services.store.sessions;
        let mut pending = vec![id];
        while let Some(next) = pending.pop() {
            // One that no longer loads can still be deleted.
            pending.extend(self.load(sessions, next).await.map(|loaded| loaded.state.children).unwrap_or_default());
            match sessions.delete(next).await {
                Err(error) if error.code == Code::NotFound && next != id => {}
                outcome => outcome?,
            }
            self.connectors.close(|owner, _| *owner == Owner::Session(next)).await;
        }
        self.services.audited(actor, "session.delete", &id.to_string(), Ok(())).await
    }

    /// Stops the session's turn, in whichever process runs it, or gives up on its pending approval.
    /// Tells whether there was anything to cancel.
    pub async fn cancel(self: &Arc<Self>, id: Uuid, actor: Actor) -> Result<bool> {
        let sessions = &self.services.store.sessions;
        let local = self.running().get(&id).map(|running| running.stop.clone());
        let was_running = match local {
            Some(stop) => {
                stop.cancel();
                true
            }
            None => sessions.request_cancel(id).await?,
        };
        if was_running {
            let _ = tokio::time::timeout(CANCEL_WAIT, Outcome::of(self.follow(id, u64::MAX).await?)).await;
        }
        let loaded = self.load(sessions, id).await?;
        let waiting = loaded.state.approval.is_some() && !loaded.state.mid_turn && !loaded.bookmark.running;
        self.cache.put(loaded);
        if waiting {
            Outcome::of(self.start(id, Op::Abandon, Caller::attended(actor)).await?).await;
        }
        Ok(was_running || waiting)
    }

    /// Deletes the sessions that have been idle for longer than `retention_days`, and what killed writers have left.
    pub async fn apply_retention(&self) -> Result<()> {
        let (settings, tidied) = tokio::join!(self.services.settings(), self.services.store.tidy());
        tidied.unwrap_or_else(|error| tracing::warn!("the store was not tidied: {error}"));
        let Some(days) = settings?.retention_days else { return Ok(()) };
        let Ok(cutoff) = Timestamp::now().checked_sub(SignedDuration::from_hours(i64::from(days.get()) * 24)) else {
            return Ok(());
        };
        let sessions = &self.services.store.sessions;
        loop {
            let mut deleted = false;
            for listed in sessions.idle_since(cutoff.max(Timestamp::UNIX_EPOCH)).await? {
                // A listing may lag, so the session itself has the last word.
                let in_use =
                    sessions.read(listed.id, None).await.is_ok_and(|tail| tail.bookmark.info.updated_at >= cutoff);
                deleted |= !in_use && self.delete(listed.id, Actor::Muaz).await.is_ok();
            }
            if !deleted {
                return self.forget_runs(cutoff).await;
            }
        }
    }

    /// The session as it stands, taken out of the cache if it is there.
    pub(super) async fn load(&self, sessions: &Sessions, id: Uuid) -> Result<Loaded> {
        let (state, bookmark) = self.cache.take(id).map(|loaded| (loaded.state, loaded.bookmark)).unzip();
        let tail = sessions.read(id, bookmark).await?;
        blocking_if(is_bulky(&tail.records), || Ok(Loaded::advance(state, tail))).await
    }
}
