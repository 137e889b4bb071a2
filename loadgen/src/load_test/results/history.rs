//! One queue's backlog over time, kept in bounded memory from readings of its depth.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// A curve starts at this step, in nanoseconds, and doubles it whenever it has this many points.
const FIRST_STEP: u64 = 10_000_000;
const MOST_POINTS: usize = 256;

/// Arrivals are grouped if they are closer than one part in this many of the time that the oldest has waited.
const WAIT_RESOLUTION: u64 = 2048;

#[derive(Clone, Debug, Default)]
pub struct History {
    pub depth: u64,
    pub peak: u64,
    /// When it was last at its peak, and when it was next empty.
    peak_at: u64,
    drained_at: Option<u64>,
    /// When it was last empty, if it is not now.
    pub waiting_since: u64,
    detail: Option<Box<Detail>>,
}

#[derive(Clone, Debug, Default)]
struct Detail {
    /// For each group of waiting copies: when it began to arrive, and how many copies had arrived by its end.
    arrivals: VecDeque<(u64, u64)>,
    departed: u64,
    longest_wait: u64,
    /// The greatest depth in each step.
    points: Vec<u64>,
    step: u64,
    latest: u64,
}

/// A queue's depth over time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    pub step_seconds: f64,
    /// The greatest depth in each step, from the start.
    pub depths: Vec<u64>,
}

impl History {
    /// One that also keeps the curve and the waits.
    pub fn detailed() -> Self {
        Self { detail: Some(Box::new(Detail { step: FIRST_STEP, ..Detail::default() })), ..Self::default() }
    }

    /// At `now`, `arrived` copies have come in all, and `depth` of them are waiting.
    #[inline]
    pub fn observe(&mut self, now: u64, depth: u64, arrived: u64) {
        if depth == 0 && self.depth == 0 {
            return;
        }
        if let Some(detail) = &mut self.detail {
            detail.follow_copies(now, depth, arrived);
            detail.plot(now, self.depth, depth);
        }
        if self.depth == 0 {
            self.waiting_since = now;
        }
        if depth >= self.peak {
            (self.peak, self.peak_at, self.drained_at) = (depth, now, None);
        } else if depth == 0 {
            self.drained_at.get_or_insert(now);
        }
        self.depth = depth;
    }

    /// Carries the last depth on to `end`.
    pub fn close(&mut self, end: u64) {
        let Some(detail) = self.detail.as_mut().filter(|_| self.peak > 0) else { return };
        detail.plot(end.max(detail.latest), self.depth, self.depth);
        detail.note_wait(end);
    }

    /// From the peak until it was next empty.
    pub fn drain_time(&self) -> Option<u64> {
        if self.peak == 0 { Some(0) } else { Some(self.drained_at? - self.peak_at) }
    }

    /// When the copy at the head came.
    #[inline]
    pub fn oldest_arrival(&self) -> Option<u64> {
        Some(self.detail.as_ref()?.arrivals.front()?.0)
    }

    /// Of any copy, given that they leave in the order in which they came.
    pub fn longest_wait(&self) -> u64 {
        self.detail.as_ref().map_or(0, |detail| detail.longest_wait)
    }

    pub fn curve(&self) -> Option<Curve> {
        let detail = self.detail.as_ref().filter(|_| self.peak > 0)?;
        Some(Curve { step_seconds: detail.step as f64 / 1e9, depths: detail.points.clone() })
    }
}

impl Detail {
    #[inline]
    fn follow_copies(&mut self, now: u64, depth: u64, arrived: u64) {
        let departed = arrived.saturating_sub(depth);
        if departed > self.departed || depth == 0 {
            self.note_wait(now);
            while self.arrivals.front().is_some_and(|&(_, through)| through <= departed || depth == 0) {
                self.arrivals.pop_front();
            }
        }
        self.departed = departed;

        let resolution = self.arrivals.front().map_or(0, |&(oldest, _)| (now - oldest) / WAIT_RESOLUTION);
        match self.arrivals.back_mut() {
            Some((began, through)) if *through >= arrived || now - *began <= resolution => *through = arrived,
            _ if depth > 0 => self.arrivals.push_back((now, arrived)),
            _ => {}
        }
    }

    #[inline]
    fn note_wait(&mut self, now: u64) {
        if let Some(&(oldest, _)) = self.arrivals.front() {
            self.longest_wait = self.longest_wait.max(now.saturating_sub(oldest));
        }
    }

    #[inline]
    fn plot(&mut self, now: u64, before: u64, depth: u64) {
        self.latest = now;
        while now >= self.step.saturating_mul(self.points.len() as u64) {
            if self.points.len() == MOST_POINTS {
                self.points = self.points.chunks(2).map(|pair| pair[0].max(pair[1])).collect();
                self.step *= 2;
            }
            self.points.push(before);
        }
        let last = self.points.last_mut().expect("the steps reach past now");
        *last = depth.max(*last);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn a_backlog_that_rises_and_falls_has_its_peak_wait_and_drain_time() {
        // Three copies come each second for 1,000 seconds, and one leaves each second.
        let mut history = History::detailed();
        for second in 1..=3000 {
            let arrived = 3 * second.min(1000);
            history.observe(second * SECOND, arrived - second, arrived);
        }
        history.close(4000 * SECOND);
        assert_eq!((history.peak, history.drain_time()), (2000, Some(2000 * SECOND)));
        assert_eq!(history.longest_wait(), 2000 * SECOND);

        let Curve { step_seconds, depths } = history.curve().unwrap();
        assert!(depths.len() <= MOST_POINTS && step_seconds * depths.len() as f64 >= 4000.0);
        assert_eq!((depths[(1000.0 / step_seconds) as usize], depths[depths.len() - 1]), (2000, 0));
    }

    #[test]
    fn what_never_leaves_waits_until_the_end_and_takes_little_memory() {
        let mut history = History::detailed();
        (1..=1_000_000).for_each(|copy| history.observe(copy * 1000, copy, copy));
        history.close(5 * SECOND);
        assert_eq!((history.drain_time(), history.longest_wait()), (None, 5 * SECOND - 1000));
        assert!(history.detail.unwrap().arrivals.len() < 20_000);
    }
}
