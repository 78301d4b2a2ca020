//! Staying awake for a server that answers at once. To sleep and be woken can take as long as such a server does.

use std::time::{Duration, Instant};

const QUICK: Duration = Duration::from_micros(100);
/// So many, that little is lost where staying awake is itself what makes an answer late, as on one core.
const STREAK: u32 = 16;

/// How many of a server's latest answers were quick.
#[derive(Default)]
pub struct Pace(u32);

impl Pace {
    pub fn note(&mut self, took: Duration) {
        self.0 = if took < QUICK { STREAK.min(self.0 + 1) } else { 0 };
    }

    pub fn is_quick(&self) -> bool {
        self.0 == STREAK
    }
}

/// Keeps the runtime polling until the answer has come or is no longer quick. Other tasks run meanwhile.
pub async fn stay_awake(sent_at: Instant, is_awaited: impl Fn() -> bool) {
    while sent_at.elapsed() < QUICK && is_awaited() {
        tokio::task::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_slow_answer_ends_the_polling() {
        let mut pace = Pace::default();
        for _ in 0..2 {
            for _ in 0..STREAK {
                assert!(!pace.is_quick());
                pace.note(QUICK / 2);
            }
            pace.note(QUICK / 2);
            assert!(pace.is_quick());
            let sent_at = Instant::now();
            stay_awake(sent_at, || true).await;
            pace.note(sent_at.elapsed());
        }
        assert!(!pace.is_quick());
    }
}
