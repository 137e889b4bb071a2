//! What became of published messages: an [`Outcome`] for one message, and [`Flushed`] for the sum of many.

use crate::engine::stats::Count;

/// What became of one message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// How many queues took the message.
    pub queues: usize,
    /// How many queues were full, and refused the message.
    pub rejected: usize,
}

impl Outcome {
    /// Whether the message was routed to no queue.
    pub fn is_unroutable(self) -> bool {
        self.queues + self.rejected == 0
    }

    /// Whether the message was routed to at least one queue, and all its queues refused it.
    pub fn is_refused(self) -> bool {
        self.queues == 0 && self.rejected > 0
    }
}

/// What became of the messages since the last [`flush`](crate::Publisher::flush).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flushed {
    /// Messages that were routed to at least one queue.
    pub routed: u64,
    /// Messages that were routed to no queue.
    pub unroutable: u64,
    /// Routed messages that no queue took, because all their queues were full.
    pub refused: u64,
    /// Copies that full queues refused.
    pub rejected: u64,
}

impl Flushed {
    /// The counter behind each field, in the order of the fields.
    const COUNTS: [Count; 4] = [Count::Routed, Count::Unroutable, Count::Refused, Count::Rejected];

    #[inline(always)]
    pub(in crate::engine) fn counts(self) -> impl Iterator<Item = (Count, u64)> {
        Self::COUNTS.into_iter().zip([self.routed, self.unroutable, self.refused, self.rejected])
    }

    pub(in crate::engine) fn read(get: impl FnMut(Count) -> u64) -> Self {
        let [routed, unroutable, refused, rejected] = Self::COUNTS.map(get);
        Self { routed, unroutable, refused, rejected }
    }

    pub(in crate::engine) fn since(self, earlier: Self) -> Self {
        Self {
            routed: self.routed - earlier.routed,
            unroutable: self.unroutable - earlier.unroutable,
            refused: self.refused - earlier.refused,
            rejected: self.rejected - earlier.rejected,
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn add(&mut self, other: impl Into<Self>) {
        let other = other.into();
        self.routed += other.routed;
        self.unroutable += other.unroutable;
        self.refused += other.refused;
        self.rejected += other.rejected;
    }
}

impl From<Outcome> for Flushed {
    #[inline(always)]
    fn from(outcome: Outcome) -> Self {
        let unroutable = u64::from(outcome.is_unroutable());
        Self {
            routed: 1 - unroutable,
            unroutable,
            refused: outcome.is_refused().into(),
            rejected: outcome.rejected as u64,
        }
    }
}
