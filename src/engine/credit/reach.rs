//! An exchange's *reach*: the most that one message to that exchange can do to the queues, as far as can be told
//! without routing the message.
//!
//! The budget uses the reach to decide how many messages may be accepted on credit, that is, without a check for room.
//! Each queue tolerates a certain number of such messages, which is called its *slack*. The slack is a third of the
//! queue's capacity, and does not depend on how full the queue is. A queue with a low capacity or a limit in bytes has
//! no slack.
//!
//! The topology's writer keeps [`SlackCounts`] of each exchange's bindings, and derives the exchange's [`Reach`] from
//! them whenever the topology changes.

use std::collections::BTreeMap;

/// A set of exchanges in one word. Several exchanges share each bit, so the set may seem to hold an exchange that was
/// never added. That only costs some credit or a needless wake-up.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::engine) struct ExchangeSet(pub(in crate::engine) u64);

impl ExchangeSet {
    pub(in crate::engine) const SIZE: usize = u64::BITS as usize;
    /// The default exchange, which leads to every queue. It has a bit to itself.
    pub(in crate::engine) const DEFAULT: Self = Self(1);
    pub(in crate::engine) const ALL: Self = Self(u64::MAX);

    /// The set of the one exchange with this index.
    pub(in crate::engine) fn of(index: usize) -> Self {
        if index == 0 { Self::DEFAULT } else { Self(2 << (index % (Self::SIZE - 1))) }
    }

    pub(in crate::engine) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(in crate::engine) fn insert(&mut self, other: Self) {
        *self = self.with(other);
    }

    /// Whether the two sets may have an exchange in common.
    pub(in crate::engine) fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(in crate::engine) fn bits(self) -> impl Iterator<Item = usize> {
        crate::cpu::ones(self.0)
    }
}

/// Bounds on the queues that one message can get into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) struct Reach {
    /// The least [slack](crate::engine::queue::Limits::slack) among those queues that have any. It is zero if there are
    /// queues and none of them has slack.
    pub(in crate::engine) slack: u64,
    /// Whether one of the queues is *small*: it has no slack. Only routing tells whether a given message goes there.
    pub(in crate::engine) has_small_queue: bool,
    /// The most copies that the message can make.
    pub(in crate::engine) width: u64,
    /// Each of the queues is bound to one of these exchanges.
    pub(in crate::engine) exchanges: ExchangeSet,
}

impl Reach {
    /// The reach of an exchange that has no bindings.
    pub(in crate::engine) const NOTHING: Self =
        Self { slack: u64::MAX, has_small_queue: false, width: 0, exchanges: ExchangeSet(0) };

    /// The bounds for a message that may have either of the two reaches.
    pub(in crate::engine) fn or(self, other: Self) -> Self {
        Self {
            slack: self.slack.min(other.slack),
            has_small_queue: self.has_small_queue || other.has_small_queue,
            width: self.width.max(other.width),
            exchanges: self.exchanges.with(other.exchanges),
        }
    }
}

/// A histogram: for each value of slack, how many queues have that slack, or how many bindings lead to such a queue.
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
        // The width is rounded up, so that most changes of bindings leave the reach as it is.
        Reach { slack, has_small_queue, width: self.total().next_power_of_two(), exchanges }
    }
}
