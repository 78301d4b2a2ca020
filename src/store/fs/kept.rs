//! A file that is not opened again for each of a burst of uses.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::error::lock;

/// One that has been rotated, moved or removed is noticed within this.
const KEPT_OPEN: Duration = Duration::from_millis(10);

pub struct Kept<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Kept<T> {
    pub fn with<R>(&self, open: impl FnOnce() -> io::Result<T>, work: impl FnOnce(&mut T) -> R) -> io::Result<R> {
        let mut kept = lock(&self.0);
        let recent = kept.take().filter(|(at, _)| at.elapsed() < KEPT_OPEN);
        let (_, file) = kept.insert(recent.map_or_else(|| open().map(|file| (Instant::now(), file)), Ok)?);
        Ok(work(file))
    }
}
