//! Recently used sessions, already folded, so that a turn reads only what is new in the log.

use std::collections::VecDeque;
use std::sync::Mutex;

use uuid::Uuid;

use super::event::Logged;
use super::state::State;
use crate::error::lock;
use crate::store::{Bookmark, Tail};

const MAX_SESSIONS: usize = 64;
const MAX_BYTES: usize = 16 << 20;

pub struct Loaded {
    pub state: State,
    pub bookmark: Bookmark,
}

/// Oldest first, each with its size.
#[derive(Default)]
pub struct Cache(Mutex<VecDeque<(Loaded, usize)>>);

impl Loaded {
    /// Folds a tail onto the state that it continues.
    pub fn advance(state: Option<State>, tail: Tail) -> Self {
        let mut state = state.filter(|_| !tail.from_start).unwrap_or_default();
        tail.records.into_iter().for_each(|record| state.apply(&Logged::parse(record)));
        Self { state, bookmark: tail.bookmark }
    }
}

impl Cache {
    pub fn take(&self, id: Uuid) -> Option<Loaded> {
        let mut entries = lock(&self.0);
        let at = entries.iter().rposition(|(loaded, _)| loaded.bookmark.info.id == id)?;
        entries.remove(at).map(|(loaded, _)| loaded)
    }

    pub fn put(&self, loaded: Loaded) {
        self.take(loaded.bookmark.info.id);
        let (size, mut entries) = (loaded.state.bytes(), lock(&self.0));
        while entries.len() >= MAX_SESSIONS
            || entries.iter().map(|(_, size)| size).sum::<usize>() > MAX_BYTES.saturating_sub(size)
        {
            entries.pop_front();
        }
        entries.push_back((loaded, size));
    }
}
