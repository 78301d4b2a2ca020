//! Runs of pipelines.
//!
//! A run is one document, which names a session for each step. How far it has come is read from those sessions'
//! logs, and a step is begun under its session's lease. So any process can go on with a run at any time, even beside
//! another, and no step is done twice.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;
use uuid::Uuid;

use super::event::{Approval, Status};
use super::{Caller, Engine, Op, Outcome};
use crate::audit::Actor;
use crate::error::{Code, Error, Result, lock};
use crate::plugins::pipelines::{Pipeline, Step};
use crate::store::{Page, SessionInfo, bad_cursor};
use crate::text;
use crate::usage::Tokens;

const RUNS: &str = "state/runs/";
/// Between two steps nothing holds a lease, so for this long a run is taken to be going on in another process.
const BETWEEN_STEPS: SignedDuration = SignedDuration::from_secs(2);

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct Run {
    pipeline: String,
    input: String,
    working_dir: PathBuf,
    created_at: Timestamp,
    steps: Vec<(Step, Uuid)>,
    /// Why a step could not be begun, the last time that the run went on.
    error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// Of a step: not begun.
    Waiting,
    Running,
    Completed,
    AwaitingApproval,
    Cancelled,
    Interrupted,
    Failed,
}

#[derive(Serialize, ToSchema)]
pub struct RunView {
    pub id: Uuid,
    pub pipeline: String,
    /// The start of its input.
    pub title: String,
    #[schema(value_type = String)]
    pub working_dir: PathBuf,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub status: Progress,
    /// The last step's reply, once the run is complete.
    pub result: Option<String>,
    pub error: Option<String>,
    pub steps: Vec<StepView>,
}

#[derive(Serialize, ToSchema)]
pub struct StepView {
    pub id: String,
    pub agent: String,
    pub needs: Vec<String>,
    pub session: Uuid,
    pub status: Progress,
    pub reply: Option<String>,
    pub pending_approval: Option<Approval>,
    pub error: Option<String>,
    pub usage: Tokens,
    #[serde(skip)]
    updated_at: Timestamp,
}

fn document(id: Uuid) -> String {
    format!("{RUNS}{id}.json")
}

impl Engine {
    /// Stores a run, and begins none of its steps.
    pub async fn create_run(
        &self,
        actor: Actor,
        pipeline: &str,
        input: String,
        working_dir: Option<&Path>,
    ) -> Result<Uuid> {
        let (services, id) = (&self.services, Uuid::now_v7());
        text::check_message(input.len())?;
        let (pipeline, models) = tokio::try_join!(Pipeline::load(services, pipeline), services.models())?;
        models.ensure_any()?;
        let mut first_steps = pipeline.steps.iter().filter(|step| step.needs.is_empty());
        if let Some(step) =
            first_steps.find(|step| step.message(&input, &HashMap::new()).is_ok_and(|text| text.trim().is_empty()))
        {
            return Err(Error::invalid(format_args!(
                "the input is empty, so the step `{}` would have nothing to do",
                step.id
            )));
        }
        let described =
            try_join_all(pipeline.steps.iter().map(|step| self.describe(Some(&step.agent), working_dir))).await?;
        let sessions = pipeline.steps.iter().zip(described).map(|(step, info)| SessionInfo {
            title: Some(format!("{}: {}", pipeline.name, step.id)),
            run: Some(id),
            untrusted: !pipeline.trusted,
            ..info
        });
        let sessions: Vec<SessionInfo> = sessions.collect();
        try_join_all(sessions.iter().map(|info| services.store.sessions.create(info.clone(), Vec::new()))).await?;
        let run = Run {
            working_dir: sessions[0].working_dir.clone(),
            steps: pipeline.steps.into_iter().zip(sessions.iter().map(|info| info.id)).collect(),
            pipeline: pipeline.name,
            created_at: Timestamp::now(),
            error: None,
            input,
        };
        let stored = services.store.documents.put(&document(id), &text::to_json(&run)).await;
        services.audited(actor, "pipeline.run", &run.pipeline, stored.map(|()| id)).await
    }

    /// Runs every step that can run, side by side, until none can. `report` is told as each begins and ends.
    pub async fn go_on(self: &Arc<Self>, id: Uuid, caller: Caller, report: impl Fn(&str, Progress)) -> Result<RunView> {
        let stop = caller.stop.as_ref().unwrap_or(&self.interrupt).child_token();
        self.drive_run(Driving::new(self, id, stop), caller, report).await
    }

    /// The same, as a task of its own.
    pub fn go_on_in_background(self: &Arc<Self>, id: Uuid, caller: Caller) -> JoinHandle<Option<RunView>> {
        // Listed at once, so that it shows as running before the task has begun.
        let (engine, listed) = (self.clone(), Driving::new(self, id, self.interrupt.child_token()));
        self.tasks.spawn(crate::telemetry::carry(async move {
            let outcome = engine.drive_run(listed, caller, |_, _| ()).await;
            outcome.inspect_err(|error| tracing::warn!("run {id} stopped: {error}")).ok()
        }))
    }

    async fn drive_run(
        self: &Arc<Self>,
        listed: Driving,
        caller: Caller,
        report: impl Fn(&str, Progress),
    ) -> Result<RunView> {
        let (_open, id, stop) = (self.hold()?, listed.run, CancellationToken::clone(&listed.stop));
        let (run, caller) = (self.read_run(id).await?, Caller { drives_run: true, ..caller.until(stop.clone()) });
        let (mut steps, mut tried, mut failure) = (self.steps(&run).await?, HashSet::new(), None);
        let mut running = FuturesUnordered::new();
        loop {
            let replies: HashMap<&str, &str> =
                steps.iter().filter_map(|step| Some((&*step.id, step.reply.as_deref()?))).collect();
            for (at, (step, session)) in run.steps.iter().enumerate() {
                let can_run = !matches!(steps[at].status, Progress::Completed | Progress::AwaitingApproval)
                    && step.needs.iter().all(|id| replies.contains_key(&**id));
                if can_run && !stop.is_cancelled() && !self.tasks.is_closed() && tried.insert(at) {
                    report(&step.id, Progress::Running);
                    let (message, caller) = (step.message(&run.input, &replies), caller.clone());
                    running.push(async move { (at, self.take_step(*session, message, caller).await) });
                }
            }
            let Some((at, outcome)) = running.next().await else { break };
            steps[at] = self.step(&run.steps[at]).await?;
            report(&steps[at].id, if outcome.is_err() { Progress::Failed } else { steps[at].status });
            failure =
                failure.or(outcome.err().map(|error| error.within(format!("step `{}`", steps[at].id)).to_string()));
            if steps[at].status == Progress::Cancelled {
                stop.cancel();
            }
        }
        if failure != run.error {
            let edit = |old: Option<&[u8]>| {
                old.map(|old| Ok(text::to_json(&Run { error: failure.clone(), ..parse(id, old)? }))).transpose()
            };
            self.services.store.documents.update(&document(id), edit).await?;
        }
        drop(listed);
        drop(running);
        // Another process, or a decision made meanwhile, may have moved on those that were not finished here.
        for (at, step) in run.steps.iter().enumerate() {
            if steps[at].status != Progress::Completed {
                steps[at] = self.step(step).await?;
            }
        }
        Ok(view(id, &Run { error: failure, ..run }, steps, false))
    }

    /// Waits until the step's session is at rest, whichever process takes its turn.
    async fn take_step(self: &Arc<Self>, session: Uuid, message: Result<String>, caller: Caller) -> Result<()> {
        let (message, stop) = (message?, caller.stop.clone().unwrap_or_default());
        let text =
            if message.trim().is_empty() { "(The steps before this one gave no reply.)".into() } else { message };
        loop {
            match self.start(session, Op::Task { text: text.clone() }, caller.clone()).await {
                Ok(updates) => {
                    Outcome::of(updates).await;
                    return Ok(());
                }
                Err(error) if matches!(error.code, Code::AlreadyDecided | Code::ShuttingDown) => return Ok(()),
                Err(error) if error.code == Code::TurnRunning => {
                    let elsewhere = stop.run_until_cancelled(Outcome::of(self.follow(session, u64::MAX).await?)).await;
                    let (loaded, pause) = (
                        self.load(&self.services.store.sessions, session).await?,
                        self.services.store.sessions.poll_interval(),
                    );
                    // If that process died, or has only just taken the lease, the step is still to do.
                    let ended =
                        !loaded.state.mid_turn && !loaded.bookmark.running && loaded.state.last_status.is_some();
                    if elsewhere.is_none() || ended {
                        return Ok(());
                    }
                    tokio::time::sleep(pause).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn show_run(&self, id: Uuid) -> Result<RunView> {
        let driven = lock(&self.driving).iter().any(|(run, _)| *run == id);
        let run = self.read_run(id).await?;
        let steps = self.steps(&run).await?;
        let just_now =
            |step: &StepView| step.status == Progress::Completed && step.updated_at + BETWEEN_STEPS > Timestamp::now();
        let unhindered = steps.iter().all(|step| matches!(step.status, Progress::Completed | Progress::Waiting));
        let elsewhere = run.error.is_none() && unhindered && steps.iter().any(just_now);
        Ok(view(id, &run, steps, driven || elsewhere))
    }

    /// Newest first.
    pub async fn list_runs(&self, cursor: Option<&str>, limit: usize) -> Result<Page<RunView>> {
        let before = cursor.map(|cursor| Uuid::try_parse(cursor).map_err(|_| bad_cursor())).transpose()?;
        let ids = self.run_ids().await?.into_iter().rev().filter(|id| before.is_none_or(|before| *id < before));
        let Page { items, next } = Page::of(ids.take(limit + 1).collect(), limit, Uuid::to_string);
        let shown = futures_util::stream::iter(items).map(|id| self.show_run(id)).buffered(8).collect::<Vec<_>>().await;
        let shown = shown
            .into_iter()
            .filter(|run| !matches!(run, Err(error) if matches!(error.code, Code::NotFound | Code::StoreDamaged)));
        Ok(Page { items: shown.collect::<Result<_>>()?, next })
    }

    /// Oldest first.
    pub async fn run_ids(&self) -> Result<Vec<Uuid>> {
        let paths = self.services.store.documents.list(RUNS).await?;
        Ok(paths.iter().filter_map(|path| path[RUNS.len()..].strip_suffix(".json")?.parse().ok()).collect())
    }

    /// Stops its steps, in whichever process they run, and gives up on their pending approvals.
    pub async fn cancel_run(self: &Arc<Self>, id: Uuid, actor: Actor) -> Result<()> {
        lock(&self.driving).iter().filter(|(run, _)| *run == id).for_each(|(_, stop)| stop.cancel());
        let run = self.read_run(id).await?;
        let cancels = run.steps.iter().map(async |(_, session)| unless_gone(self.cancel(*session, actor).await));
        try_join_all(cancels).await.map(drop)
    }

    /// Deletes a run and its steps' sessions.
    pub async fn delete_run(&self, id: Uuid, actor: Actor) -> Result<()> {
        for (_, session) in self.read_run(id).await?.steps {
            unless_gone(self.delete(session, actor).await)?;
        }
        let deleted = self.services.store.documents.delete(&document(id)).await.map(drop);
        self.services.audited(actor, "pipeline.delete_run", &id.to_string(), deleted).await
    }

    /// Deletes the runs that are older than `cutoff` and whose sessions are all gone, as they hold their input.
    pub(super) async fn forget_runs(&self, cutoff: Timestamp) -> Result<()> {
        for id in self.run_ids().await? {
            let Ok(run) = self.read_run(id).await else { continue };
            if run.created_at >= cutoff {
                break;
            }
            let sessions = &self.services.store.sessions;
            let left = try_join_all(
                run.steps.iter().map(async |(_, session)| unless_gone(sessions.read(*session, None).await)),
            );
            if left.await?.iter().all(Option::is_none) {
                self.delete_run(id, Actor::Muaz).await?;
            }
        }
        Ok(())
    }

    async fn read_run(&self, id: Uuid) -> Result<Run> {
        let found = self.services.store.documents.get(&document(id)).await?;
        parse(id, &found.ok_or_else(|| Error::not_found(format_args!("there is no run {id}")))?.bytes)
    }

    async fn steps(&self, run: &Run) -> Result<Vec<StepView>> {
        try_join_all(run.steps.iter().map(|step| self.step(step))).await
    }

    async fn step(&self, (step, session): &(Step, Uuid)) -> Result<StepView> {
        let mut view = StepView {
            id: step.id.clone(),
            agent: step.agent.clone(),
            needs: step.needs.clone(),
            session: *session,
            status: Progress::Failed,
            reply: None,
            pending_approval: None,
            error: Some("its session has been deleted".into()),
            usage: Tokens::default(),
            updated_at: Timestamp::UNIX_EPOCH,
        };
        let Some(loaded) = unless_gone(self.load(&self.services.store.sessions, *session).await)? else {
            return Ok(view);
        };
        let state = &loaded.state;
        view.status = match state.last_status {
            _ if state.result.is_some() => Progress::Completed,
            _ if state.mid_turn && loaded.bookmark.running => Progress::Running,
            _ if state.mid_turn => Progress::Interrupted,
            None => Progress::Waiting,
            Some(Status::Completed) => Progress::Completed,
            Some(Status::AwaitingApproval) => Progress::AwaitingApproval,
            Some(Status::Cancelled) => Progress::Cancelled,
            Some(Status::Interrupted) => Progress::Interrupted,
            Some(Status::Failed) => Progress::Failed,
        };
        view.reply = state.result.clone();
        view.pending_approval = state.approval.clone().filter(|_| view.status == Progress::AwaitingApproval);
        view.error = state.last_error.clone().filter(|_| view.status == Progress::Failed);
        (view.usage, view.updated_at) = (state.tokens, loaded.bookmark.info.updated_at);
        self.cache.put(loaded);
        Ok(view)
    }
}

/// Lists a run as going on in this process, until it is dropped.
struct Driving {
    engine: Arc<Engine>,
    run: Uuid,
    stop: Arc<CancellationToken>,
}

impl Driving {
    fn new(engine: &Arc<Engine>, id: Uuid, stop: CancellationToken) -> Self {
        let stop = Arc::new(stop);
        lock(&engine.driving).push((id, stop.clone()));
        Self { engine: engine.clone(), run: id, stop }
    }
}

impl Drop for Driving {
    fn drop(&mut self) {
        lock(&self.engine.driving).retain(|(_, stop)| !Arc::ptr_eq(stop, &self.stop));
    }
}

fn view(id: Uuid, run: &Run, steps: Vec<StepView>, driven: bool) -> RunView {
    use Progress::*;
    let any = |status: Progress| steps.iter().any(|step| step.status == status);
    let status = match [Running, AwaitingApproval, Failed, Cancelled].into_iter().find(|status| any(*status)) {
        _ if steps.iter().all(|step| step.status == Completed) => Completed,
        _ if driven => Running,
        None | Some(Cancelled) if run.error.is_some() => Failed,
        status => status.unwrap_or(Interrupted),
    };
    let failed_step = steps.iter().find_map(|step| Some(format!("step `{}`: {}", step.id, step.error.as_ref()?)));
    RunView {
        result: steps.last().and_then(|step| step.reply.clone()).filter(|_| status == Completed),
        error: run.error.clone().or(failed_step).filter(|_| !matches!(status, Completed | Running)),
        pipeline: run.pipeline.clone(),
        title: text::one_line(&run.input, 80),
        working_dir: run.working_dir.clone(),
        created_at: run.created_at,
        id,
        status,
        steps,
    }
}

fn parse(id: Uuid, bytes: &[u8]) -> Result<Run> {
    serde_json::from_slice(bytes).map_err(|error| Code::StoreDamaged.error(format_args!("{}: {error}", document(id))))
}

fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code == Code::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
