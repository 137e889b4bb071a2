//! Where a match leads, and the change that an edit makes to it.
//!
//! Most keys and patterns lead to one queue, so a [`Target`] is eight bytes that can hold a queue's id, and lies in the
//! matcher's own table entry. Several destinations make a [list](super::list) in a side table, and the target then
//! holds the list's number. That keeps the entries plain data, which is cheap to copy.

use crate::{ExchangeId, QueueId};

// An id has an index in its low 32 bits, and a generation in its high 32 bits. No real index needs the top two of its
// bits, so those tell the kind of a target. A queue has neither bit, so that a queue's target is its id unchanged.
const EXCHANGE: u32 = 1 << 31;
const LIST: u32 = 1 << 30;

/// The id of a queue or an exchange, or the number of a list in `Lists`. Two spare bits tell which of the three.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target(pub(super) u64);

impl Target {
    #[inline(always)]
    fn new(slot: u32, generation: u32) -> Self {
        Self(u64::from(generation) << 32 | u64::from(slot))
    }

    /// The index and the kind, without the generation.
    #[inline(always)]
    pub(crate) fn slot(self) -> u32 {
        self.0 as u32
    }

    /// The index in a [`slot`](Self::slot), and whether the slot names an exchange.
    pub(crate) fn parse_slot(slot: u32) -> (usize, bool) {
        ((slot & !EXCHANGE) as usize, slot & EXCHANGE != 0)
    }

    #[inline(always)]
    pub(crate) fn is_queue(self) -> bool {
        self.slot() & (EXCHANGE | LIST) == 0
    }

    pub(super) fn list(number: usize) -> Self {
        Self::new(number as u32 | LIST, 0)
    }

    #[inline(always)]
    pub(super) fn list_number(self) -> Option<usize> {
        (self.slot() & LIST != 0).then_some((self.slot() & !LIST) as usize)
    }

    /// The queue's id. An exchange or a list can be stored as a `QueueId` too, because `Target::from` gives the same
    /// target back.
    #[inline(always)]
    pub(crate) fn as_queue(self) -> QueueId {
        QueueId::from_bits(self.0)
    }

    #[inline(always)]
    pub(crate) fn as_exchange(self) -> ExchangeId {
        ExchangeId::new(self.slot() & !EXCHANGE, (self.0 >> 32) as u32)
    }

    /// The target as the key of a table. A key must not be zero and a target can be, so the bits are inverted.
    pub(super) fn member_key(self) -> u64 {
        !self.0
    }

    pub(super) fn from_member_key(key: u64) -> Self {
        Self(!key)
    }
}

impl From<QueueId> for Target {
    #[inline(always)]
    fn from(queue: QueueId) -> Self {
        Self(queue.to_bits())
    }
}

impl From<ExchangeId> for Target {
    fn from(exchange: ExchangeId) -> Self {
        Self::new(exchange.slot() | EXCHANGE, exchange.generation())
    }
}

/// Whether an edit adds a binding or removes one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Add,
    Remove,
}

impl Change {
    /// The change that turns `before` into `after`, or `None` if both are present or both are absent.
    pub(super) fn between<T>(before: Option<T>, after: Option<T>) -> Option<Self> {
        match (before, after) {
            (None, Some(_)) => Some(Self::Add),
            (Some(_), None) => Some(Self::Remove),
            _ => None,
        }
    }

    /// Raises or lowers a count by one.
    pub(super) fn tally(self, count: &mut usize) {
        *count = if self == Self::Add { *count + 1 } else { *count - 1 };
    }

    /// A count of bindings after the change, if any are left.
    pub(super) fn count(self, before: u32) -> Option<u32> {
        let after = if self == Self::Add { before + 1 } else { before - 1 };
        (after > 0).then_some(after)
    }
}
