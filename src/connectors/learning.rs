//! Finding out what tools a connector has, and keeping that current.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, Shared, join_all};
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;

use super::launch::Plan;
use super::pool::Live;
use super::{Connectors, Entry, Memory, START_SECS, Terms, Tool, named};
use crate::error::{Code, Error, Result, lock};

/// How long a turn waits for a new connector. The attempt goes on after that, for a later turn.
const TURN_WAIT: Duration = Duration::from_secs(20);
/// A connector that has just failed is not tried again for every message.
const RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Attempt {
    /// Of the plan: a corrected secret or command deserves a new attempt at once.
    digest: [u8; 32],
    began: Instant,
    outcome: Shared<BoxFuture<'static, Result<()>>>,
}

impl Connectors {
    /// Connects now and replaces the remembered tools. Gives the reasons why any were left out.
    pub async fn discover(&self, entry: &Entry, terms: &Terms) -> Result<Vec<String>> {
        let plan = Plan::new(&self.services, entry, terms).await.map_err(|error| named(entry, error))?;
        let (live, tools) = self.open(entry, plan, terms, false).await?;
        let dropped = self.remember(entry, &live, tools).await;
        // The old connections are to the server as it was.
        tokio::join!(live.close(), self.close(|_, name| name == entry.name));
        dropped
    }

    /// Learns the tools of connectors that have none remembered, side by side. Gives what went wrong.
    pub async fn learn(self: &Arc<Self>, entries: &[Arc<Entry>], terms: &Terms) -> Vec<Error> {
        let one = async |entry: &Arc<Entry>| {
            let digest = Plan::new(&self.services, entry, terms).await.map_err(|error| named(entry, error))?.digest();
            let (attempt, wait) = self.attempt(entry, terms, digest);
            let late = || {
                named(entry, Code::ConnectorFailed.error("it has not started yet, so this turn goes without its tools"))
            };
            tokio::time::timeout(wait, attempt.outcome).await.unwrap_or_else(|_| Err(late()))
        };
        join_all(entries.iter().map(one)).await.into_iter().filter_map(Result::err).collect()
    }

    /// The attempt under way or just failed, or else a new one; and how long to wait for it.
    fn attempt(self: &Arc<Self>, entry: &Arc<Entry>, terms: &Terms, digest: [u8; 32]) -> (Attempt, Duration) {
        let mut attempts = lock(&self.attempts);
        let stands = |attempt: &&Attempt| match attempt.outcome.clone().now_or_never() {
            None => true,
            Some(Err(error)) => error.code != Code::OauthLoginRequired && attempt.began.elapsed() < RETRY_AFTER,
            Some(Ok(())) => false,
        };
        if let Some(attempt) = attempts.get(&entry.name).filter(|attempt| attempt.digest == digest).filter(stands) {
            return (attempt.clone(), TURN_WAIT.saturating_sub(attempt.began.elapsed()));
        }
        let (connectors, owned, terms) = (self.clone(), entry.clone(), terms.clone());
        let task =
            tokio::spawn(crate::telemetry::carry(async move { connectors.discover(&owned, &terms).await.map(drop) }));
        let outcome =
            task.map(|joined| joined.unwrap_or_else(|error| Err(Code::Internal.error(error)))).boxed().shared();
        let attempt = Attempt { digest, began: Instant::now(), outcome };
        attempts.insert(entry.name.clone(), attempt.clone());
        (attempt, TURN_WAIT)
    }

    pub(super) async fn remember(&self, entry: &Entry, live: &Live, listed: Vec<Value>) -> Result<Vec<String>> {
        let (mut tools, mut dropped, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for definition in listed {
            match Tool::new(&entry.name, definition) {
                Ok(tool) if names.insert(tool.name.clone()) => tools.push(tool.definition),
                Ok(tool) => dropped.push(format!("`{}` is listed twice", tool.name)),
                Err(reason) => dropped.push(reason),
            }
        }
        dropped.iter().for_each(|reason| tracing::warn!("connector `{}`: left out a tool: {reason}", entry.name));
        let (fingerprint, legacy) =
            (entry.connector.as_ref().map_err(Error::clone)?.fingerprint(), live.connection.is_legacy());
        let known = self.known().await?;
        let same = known.entries.get(&entry.name).is_some_and(|now| {
            now.memory.legacy == legacy
                && now.tools.as_ref().is_some_and(|known| known.iter().map(|tool| &tool.definition).eq(&tools))
        });
        // One that was removed meanwhile is not brought back.
        if !same && known.entries.contains_key(&entry.name) {
            let replace = |memory: &mut Memory| {
                (memory.fingerprint, memory.legacy, memory.tools) = (fingerprint.clone(), legacy, tools.clone())
            };
            Memory::change(&self.services, &entry.name, replace).await.map_err(|error| named(entry, error))?;
        }
        Ok(dropped)
    }

    /// Lists the tools again whenever the server says that they have changed, for as long as the connection lives.
    pub(super) fn follow_changes(self: &Arc<Self>, entry: Arc<Entry>, live: Arc<Live>) {
        let connectors = self.clone();
        tokio::spawn(async move {
            let mut changes = live.connection.tool_changes();
            let follow = async {
                loop {
                    changes.next().await;
                    let _relisting = live.relisting.lock().await;
                    let listed = live
                        .connection
                        .list_tools(Duration::from_secs(START_SECS.into()))
                        .await
                        .map_err(|failure| failure.error);
                    if let Err(error) = async { connectors.remember(&entry, &live, listed?).await }.await {
                        // What it offers now is unknown, so the next call must connect and compare afresh.
                        tracing::warn!("{}", named(&entry, error));
                        return live.close().await;
                    }
                }
            };
            live.closed.run_until_cancelled(follow).await;
        });
    }
}
