//! Letting a ring fill while its consumers are behind anyway.
//!
//! A worker that keeps up with its publisher makes many small parcels. Those cost a consumer more for each message,
//! so one that has fallen behind never catches up. Its messages would only wait in the queue, so they may as well wait
//! in the ring and travel in larger parcels. That is never done to a few messages, nor once they stop coming.

use std::time::{Duration, Instant};

const LEAST_WAITING: usize = 8;
/// A publisher that has added nothing for so long has paused, or waits for a flush.
const LONGEST_GAP: Duration = Duration::from_micros(20);
const LONGEST_DELAY: Duration = Duration::from_micros(400);

struct Delay {
    began: Instant,
    waiting: usize,
    grew: Instant,
}

#[derive(Default)]
pub(super) struct Pacer {
    consumers_lag: bool,
    delay: Option<Delay>,
}

impl Pacer {
    /// Whether to pass over a ring with so many entries for now. `enough` of them are always served.
    #[inline]
    pub(super) fn defers(&mut self, waiting: usize, enough: usize) -> bool {
        if !self.consumers_lag || !(LEAST_WAITING..enough).contains(&waiting) {
            return false;
        }
        let now = Instant::now();
        let delay = self.delay.get_or_insert(Delay { began: now, waiting, grew: now });
        if waiting > delay.waiting {
            (delay.waiting, delay.grew) = (waiting, now);
        }
        now - delay.grew < LONGEST_GAP && now - delay.began < LONGEST_DELAY
    }

    #[inline]
    pub(super) fn served(&mut self, consumers_lag: bool) {
        *self = Self { consumers_lag, delay: None };
    }
}
