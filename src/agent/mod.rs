//! Sessions and turns. Every front end gives the [`Engine`] an [`Op`] and reads the updates.
//!
//! A turn runs as a task of its own, so it goes on whether or not anyone is reading.

mod cache;
mod calls;
mod compaction;
mod delegate;
mod event;
mod feed;
mod follow;
mod log;
mod runs;
mod sessions;
mod setup;
mod skill_use;
mod start;
mod state;
mod turn;
mod view;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use self::cache::Cache;
pub use self::delegate::Outcome;
pub use self::event::{Approval, Cut, Decision, Event, Logged, Status};
use self::feed::Feed;
pub use self::feed::{Update, Updates};
pub use self::runs::{Progress, RunView, StepView};
pub use self::skill_use::SKILL_GRANT;
pub use self::view::{EventView, SessionView};
use crate::audit::Actor;
use crate::connectors::Connectors;
use crate::error::{Code, Result, lock};
use crate::providers::{Image, Providers};
use crate::ranking::Finder;
use crate::services::Services;
use crate::store::Sessions;
use crate::tools::{Access, Grant};

pub enum Op {
    Message {
        text: String,
        images: Vec<Image>,
    },
    /// A message for a session that has had none. One that was cut short goes on; any other is `AlreadyDecided`.
    Task {
        text: String,
    },
    Decide {
        approval: String,
        decision: Decision,
    },
    Compact,
    /// Gives up on a pending approval.
    Abandon,
}

/// Who drives a turn, and on what terms.
#[derive(Clone)]
pub struct Caller {
    pub actor: Actor,
    /// Someone can be asked for approval. Otherwise a call at `ask` is denied.
    pub attended: bool,
    pub grants: Vec<Grant>,
    /// Added to the agent's prompt.
    pub instructions: String,
    /// Where the session is, if not in the scope's store.
    scratch: Option<Sessions>,
    ceiling: Option<Arc<Access>>,
    stop: Option<CancellationToken>,
    /// It will itself go on with the run of which the session is a step.
    pub drives_run: bool,
}

pub struct Engine {
    pub services: Arc<Services>,
    pub providers: Providers,
    pub connectors: Arc<Connectors>,
    pub finder: Arc<Finder>,
    cache: Cache,
    running: Mutex<HashMap<Uuid, Running>>,
    /// The runs of pipelines that go on in this process.
    driving: Mutex<Vec<(Uuid, Arc<CancellationToken>)>>,
    tasks: TaskTracker,
    /// Stops every turn, for a shutdown.
    interrupt: CancellationToken,
}

#[derive(Clone)]
struct Running {
    feed: Arc<Feed>,
    stop: CancellationToken,
}

impl Caller {
    pub fn attended(actor: Actor) -> Self {
        Self { attended: true, ..Self::unattended(actor) }
    }

    pub fn unattended(actor: Actor) -> Self {
        let (grants, instructions) = Default::default();
        Self {
            actor,
            attended: false,
            grants,
            instructions,
            scratch: None,
            ceiling: None,
            stop: None,
            drives_run: false,
        }
    }

    /// Has the turn cancelled when `stop` is.
    pub fn until(self, stop: CancellationToken) -> Self {
        Self { stop: Some(stop), ..self }
    }
}

impl Engine {
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        let (cache, running, driving, tasks, interrupt) = Default::default();
        let (providers, connectors) = (Providers::new(services.clone()), Connectors::new(services.clone()));
        Arc::new(Self {
            finder: Finder::new(connectors.clone()),
            providers,
            connectors,
            services,
            cache,
            running,
            driving,
            tasks,
            interrupt,
        })
    }

    /// Makes a shutdown wait for work that is not a turn, as it waits for turns.
    pub fn hold(&self) -> Result<impl Send + use<>> {
        self.ensure_open().map(|()| self.tasks.token())
    }

    /// Whether no turn is running, and nothing is held.
    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn ensure_open(&self) -> Result<()> {
        if self.tasks.is_closed() { Err(Code::ShuttingDown.error("this gateway is shutting down")) } else { Ok(()) }
    }

    /// Takes no more turns, lets the running ones finish for `grace`, and stores where the rest stood.
    pub async fn shut_down(&self, grace: Duration) {
        /// Enough to end children and store one event, and still exit within Docker's ten seconds.
        const LAST_WRITES: Duration = Duration::from_millis(1500);
        self.tasks.close();
        if tokio::time::timeout(grace, self.tasks.wait()).await.is_err() {
            self.interrupt.cancel();
            self.running().values().for_each(|running| running.stop.cancel());
        }
        let _ = tokio::time::timeout(LAST_WRITES, async {
            tokio::join!(self.tasks.wait(), self.connectors.close(|_, _| true))
        })
        .await;
    }

    fn running(&self) -> MutexGuard<'_, HashMap<Uuid, Running>> {
        lock(&self.running)
    }

    fn sessions<'a>(&'a self, caller: &'a Caller) -> &'a Sessions {
        caller.scratch.as_ref().unwrap_or(&self.services.store.sessions)
    }
}
