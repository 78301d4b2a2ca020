//! A turn's hold on its session's log. Events take effect at once, are stored a batch at a time, and
//! reach readers only once stored.

use std::sync::Arc;

use uuid::Uuid;

use super::cache::Loaded;
use super::event::{Event, Logged, Status};
use super::feed::Feed;
use super::state::State;
use crate::audit::{Actor, Audit};
use crate::error::{Error, Result};
use crate::store::{Durability, Entry, Journal, Lease, Stream};
use crate::usage::Usage;

pub struct Log {
    pub state: State,
    pub feed: Arc<Feed>,
    pub lease: Arc<Lease>,
    journal: Journal,
    session: Uuid,
    actor: Actor,
    seq: u64,
    events: Vec<Logged>,
    audits: Vec<Entry<Audit>>,
    usages: Vec<Entry<Usage>>,
    /// After a failed append nobody knows which numbers are taken, so nothing more is written.
    broken: Option<Error>,
}

impl Log {
    pub fn new(Loaded { state, bookmark }: Loaded, lease: Lease, journal: Journal, actor: Actor) -> Self {
        let (feed, events, audits, usages) = Default::default();
        let (session, seq, lease) = (bookmark.info.id, bookmark.seq, Arc::new(lease));
        Self { state, feed, lease, journal, session, actor, seq, events, audits, usages, broken: None }
    }

    pub fn next_seq(&self) -> u64 {
        self.seq + 1
    }

    pub fn record(&mut self, event: Event) {
        self.seq += 1;
        self.state.apply(self.events.push_mut(Logged::now(Some(self.seq), event)));
    }

    pub fn audit(&mut self, action: &str, target: &str, outcome: &str) {
        self.audits
            .push(Entry::now(Audit { session: Some(self.session), ..Audit::new(self.actor, action, target, outcome) }));
    }

    pub fn meter(&mut self, usage: Usage) {
        self.record(Event::Usage(usage.tokens));
        if usage.tokens.total() > 0 {
            self.usages.push(Entry::now(usage));
        }
    }

    pub async fn flush(&mut self, durability: Durability) -> Result<()> {
        let stored = self.store(durability).await?;
        self.feed.publish(stored);
        Ok(())
    }

    /// Stores what is pending, without showing it.
    pub async fn store(&mut self, durability: Durability) -> Result<Vec<Logged>> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        let events = std::mem::take(&mut self.events);
        if events.is_empty() {
            return Ok(events);
        }
        let (audits, usages) = (std::mem::take(&mut self.audits), std::mem::take(&mut self.usages));
        let write = async {
            self.lease.ensure_held()?;
            let records = events.iter().map(Logged::record).collect::<Result<_>>()?;
            let (appended, audited, metered) = tokio::join!(
                self.lease.append(records, durability),
                self.journal.append(Stream::Audit, &audits),
                self.journal.append(Stream::Usage, &usages),
            );
            appended.and(audited).and(metered)
        };
        write.await.inspect_err(|error| self.broken = Some(error.clone())).map(|()| events)
    }

    /// Stores the turn's end and frees the session. Gives the last events, for the caller to show once
    /// a new turn could begin, and the session as it now stands if that is known.
    pub async fn close(mut self, status: Status) -> (Vec<Logged>, Option<Loaded>) {
        self.record(Event::Done { status });
        let stored = self.store(Durability::Synced).await;
        let bookmark = self.lease.release().await.inspect_err(|error| tracing::debug!("{error}")).ok().flatten();
        match stored {
            Ok(events) => (events, bookmark.map(|bookmark| Loaded { state: self.state, bookmark })),
            Err(error) => {
                tracing::warn!("a turn of session {} could not be stored: {error}", self.session);
                let unstored = [Event::from(&error), Event::Done { status: Status::Failed }];
                (unstored.map(|event| Logged::now(None, event)).into(), None)
            }
        }
    }
}
