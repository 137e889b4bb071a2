//! The worst that a message can do to the queues, as far as can be told from its exchange without routing it.

use std::collections::BTreeMap;

/// Exchanges, as a small set that may hold more than was put in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::engine) struct ExchangeSet(pub(in crate::engine) u64);

impl ExchangeSet {
    pub(in crate::engine) const SIZE: usize = u64::BITS as usize;
    /// The default exchange, which leads to every queue. It has a bit to itself.
    pub(in crate::engine) const DEFAULT: Self = Self(1);
    pub(in crate::engine) const ALL: Self = Self(u64::MAX);

    pub(in crate::engine) fn of(index: usize) -> Self {
        if index == 0 { Self::DEFAULT } else { Self(2 << (index % (Self::SIZE - 1))) }
    }

    pub(in crate::engine) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(in crate::engine) fn insert(&mut self, other: Self) {
        *self = self.with(other);
    }

    pub(in crate::engine) fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(in crate::engine) fn bits(self) -> impl Iterator<Item = usize> {
        crate::cpu::ones(self.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) struct Reach {
    /// The least [slack](crate::engine::queue::Limits::slack) of the queues that it can get into, leaving out the queues that
    /// have none. Zero if no other queue is left.
    pub(in crate::engine) slack: u64,
    /// Whether it can get into a queue that has no slack. Only routing tells whether it does.
    pub(in crate::engine) has_small_queue: bool,
    /// It gets into no more queues than this.
    pub(in crate::engine) width: u64,
    /// Each of those queues is bound to one of these.
    pub(in crate::engine) exchanges: ExchangeSet,
}

impl Reach {
    pub(in crate::engine) const NOTHING: Self =
        Self { slack: u64::MAX, has_small_queue: false, width: 0, exchanges: ExchangeSet(0) };

    /// The reach of a message that may have either.
    pub(in crate::engine) fn or(self, other: Self) -> Self {
        Self {
            slack: self.slack.min(other.slack),
            has_small_queue: self.has_small_queue || other.has_small_queue,
            width: self.width.max(other.width),
            exchanges: self.exchanges.with(other.exchanges),
        }
    }
}

/// How many queues, or bindings to queues, there are of each slack.
#[derive(Default)]
pub(in crate::engine) struct SlackCounts {
    by_slack: BTreeMap<u64, i64>,
    total: i64,
}

impl SlackCounts {
    pub(in crate::engine) fn count(&mut self, slack: u64, change: i64) {
        self.total += change;
        let count = self.by_slack.entry(slack).or_default();
        *count += change;
        if *count == 0 {
            self.by_slack.remove(&slack);
        }
    }

    pub(in crate::engine) fn subtract(&mut self, part: &Self) {
        part.by_slack.iter().for_each(|(&slack, &count)| self.count(slack, -count));
    }

    pub(in crate::engine) fn total(&self) -> u64 {
        self.total as u64
    }

    pub(in crate::engine) fn reach(&self, exchanges: ExchangeSet) -> Reach {
        let has_small_queue = self.by_slack.contains_key(&0);
        let slack = match self.by_slack.range(1..).next() {
            Some((&slack, _)) => slack,
            None if has_small_queue => 0,
            None => u64::MAX,
        };
        // Rounded, so that most changes of bindings leave the reach as it is.
        Reach { slack, has_small_queue, width: self.total().next_power_of_two(), exchanges }
    }
}
