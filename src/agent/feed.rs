//! A running turn's output, for any number of readers.
//!
//! The turn writes once, and each reader keeps only its place. So a slow or vanished reader holds up
//! nobody and costs no memory, and one that falls behind gets its deltas joined.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::event::Logged;
use crate::error::lock;
use crate::providers::Channel;

/// A reader gets deltas no more often than a screen could show them. The first is never held back.
const FRAME: Duration = Duration::from_millis(15);

#[derive(Clone, Debug)]
pub enum Update {
    Delta(Channel, String),
    Event(Arc<Logged>),
}

/// Updates in order, as many at a time as are ready.
pub type Updates = BoxStream<'static, Vec<Update>>;

#[derive(Default)]
pub struct Feed {
    content: Mutex<Content>,
    any_update: Notify,
    whole_event: Notify,
}

#[derive(Default)]
struct Content {
    items: Vec<Update>,
    closed: bool,
}

struct Reader {
    feed: Arc<Feed>,
    item: usize,
    /// How much of the delta at `item` has been given.
    offset: usize,
    not_before: Option<Instant>,
}

impl Feed {
    pub fn delta(&self, channel: Channel, text: &str) {
        let items = &mut self.content().items;
        match items.last_mut() {
            Some(Update::Delta(last, so_far)) if *last == channel => so_far.push_str(text),
            _ => items.push(Update::Delta(channel, text.into())),
        }
        self.any_update.notify_waiters();
    }

    pub fn publish(&self, events: impl IntoIterator<Item = Logged>) {
        self.content().items.extend(events.into_iter().map(|logged| Update::Event(Arc::new(logged))));
        self.any_update.notify_waiters();
        self.whole_event.notify_waiters();
    }

    pub fn close(&self) {
        self.content().closed = true;
        self.publish([]);
    }

    /// Everything, from the turn's start to its end.
    pub fn updates(self: &Arc<Self>) -> Updates {
        self.read_from(0)
    }

    /// The events so far, and what comes after the last of them: the reply being written, from its start.
    pub fn join(self: &Arc<Self>) -> (Vec<Arc<Logged>>, Updates) {
        let content = self.content();
        let events = content
            .items
            .iter()
            .filter_map(|item| if let Update::Event(logged) = item { Some(logged.clone()) } else { None });
        let next = content.items.iter().rposition(|item| matches!(item, Update::Event(_))).map_or(0, |last| last + 1);
        (events.collect(), self.read_from(next))
    }

    fn read_from(self: &Arc<Self>, item: usize) -> Updates {
        let reader = Reader { feed: self.clone(), item, offset: 0, not_before: None };
        stream::unfold(reader, async |mut reader| Some((reader.next().await?, reader))).boxed()
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        lock(&self.content)
    }
}

impl Reader {
    async fn next(&mut self) -> Option<Vec<Update>> {
        let feed = self.feed.clone();
        if let Some(moment) = self.not_before.take() {
            let event = feed.whole_event.notified();
            if feed.content().items.len() <= self.item + 1 {
                let _ = tokio::time::timeout_at(moment, event).await;
            }
        }
        loop {
            let update = feed.any_update.notified();
            match self.take() {
                Some(ready) if ready.is_empty() => update.await,
                ready => return ready,
            }
        }
    }

    /// What is ready, or `None` once there will be no more.
    fn take(&mut self) -> Option<Vec<Update>> {
        const BATCH: usize = 16;
        let content = self.feed.content();
        let mut ready = Vec::new();
        while let Some(item) = content.items.get(self.item).filter(|_| ready.len() < BATCH) {
            match item {
                Update::Event(_) => ready.push(item.clone()),
                Update::Delta(channel, text) => {
                    let new = &text[std::mem::replace(&mut self.offset, text.len())..];
                    ready.extend((!new.is_empty()).then(|| Update::Delta(*channel, new.into())));
                    if self.item + 1 == content.items.len() {
                        self.not_before = (!new.is_empty()).then(|| Instant::now() + FRAME);
                        break;
                    }
                }
            }
            (self.item, self.offset) = (self.item + 1, 0);
        }
        (!ready.is_empty() || !content.closed).then_some(ready)
    }
}
