//! Picking a session up again: what was missed, then a running turn to its end.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use uuid::Uuid;

use super::Engine;
use super::event::{Event, Logged, Status};
use super::feed::{Update, Updates};
use crate::error::Result;
use crate::store::{Bookmark, Sessions, Tail};

impl Engine {
    /// The events after number `after`, and then whatever the running turn adds.
    pub async fn follow(&self, id: Uuid, after: u64) -> Result<Updates> {
        let sessions = self.services.store.sessions.clone();
        // Joined before the log is read, so that nothing can fall between the two.
        let live = self.running().get(&id).map(|running| running.feed.join());
        let Tail { records, bookmark, .. } = sessions.read(id, None).await?;
        let mut events: Vec<Arc<Logged>> = records.into_iter().map(|record| Arc::new(Logged::parse(record))).collect();
        let rest = match live {
            Some((so_far, rest)) => {
                let first = so_far.first().and_then(|first| first.seq).unwrap_or(bookmark.seq + 1);
                events.retain(|logged| logged.seq < Some(first));
                events.extend(so_far);
                rest
            }
            None => poll(sessions, bookmark, events.last().is_none_or(|last| is_done(last))),
        };
        let missed: Vec<Update> = events.into_iter().map(Update::Event).collect();
        let is_new = move |update: &Update| !matches!(update, Update::Event(logged) if logged.seq.is_some_and(|seq| seq <= after));
        let batches =
            stream::iter(missed).chunks(16).chain(rest).map(move |batch| batch.into_iter().filter(is_new).collect());
        Ok(batches.filter(|batch: &Vec<Update>| std::future::ready(!batch.is_empty())).boxed())
    }
}

fn is_done(logged: &Logged) -> bool {
    matches!(logged.event, Event::Done { .. })
}

/// Follows a turn that another process runs, through the store. One whose process has died is shown to end.
fn poll(sessions: Sessions, bookmark: Bookmark, at_rest: bool) -> Updates {
    let updates = |events: Vec<Logged>| events.into_iter().map(|logged| Update::Event(Arc::new(logged))).collect();
    let unstored =
        move |events: Vec<Event>| updates(events.into_iter().map(|event| Logged::now(None, event)).collect());
    let step = move |place: Option<(Bookmark, bool)>| {
        let sessions = sessions.clone();
        async move {
            let (bookmark, at_rest) = place?;
            if !bookmark.running {
                return (!at_rest).then(|| (unstored(vec![Event::Done { status: Status::Interrupted }]), None));
            }
            tokio::time::sleep(sessions.poll_interval()).await;
            let seen = bookmark.seq;
            Some(match sessions.read(bookmark.info.id, Some(bookmark)).await {
                Ok(Tail { records, bookmark, .. }) => {
                    let mut events: Vec<Logged> =
                        records.into_iter().filter(|record| record.seq > seen).map(Logged::parse).collect();
                    let end = events.iter().position(is_done);
                    events.truncate(end.map_or(usize::MAX, |end| end + 1));
                    let at_rest = at_rest && events.is_empty();
                    (updates(events), end.is_none().then_some((bookmark, at_rest)))
                }
                Err(error) => (unstored(vec![(&error).into(), Event::Done { status: Status::Failed }]), None),
            })
        }
    };
    stream::unfold(Some((bookmark, at_rest)), step).boxed()
}
