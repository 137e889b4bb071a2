//! What a queue's settings come to in this engine.

use crate::engine::clock::{Clock, NEVER, Time, nanoseconds};
use crate::{Overflow, QueueId, QueueSettings};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

/// A queue of up to this capacity is never overfilled.
const EXACT_CAPACITY: u64 = if cfg!(leveret_loom) { 2 } else { 1024 };

pub(in crate::engine) type Weigher<T> = Box<dyn Fn(&T) -> u64 + Send + Sync>;

/// Whoever takes what has fallen due out of a queue.
pub(in crate::engine) trait Timekeeper: Send + Sync {
    fn on_due(&self, queue: QueueId);
}

/// What all of an engine's queues go by.
pub(in crate::engine) struct Rules<T> {
    pub(in crate::engine) default_capacity: usize,
    pub(in crate::engine) weigher: Option<Weigher<T>>,
    pub(in crate::engine) clock: Arc<Clock>,
    pub(in crate::engine) timekeeper: Weak<dyn Timekeeper>,
}

struct Alarm(Weak<dyn Timekeeper>, QueueId);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if let Some(timekeeper) = self.0.upgrade() {
            timekeeper.on_due(self.1);
        }
    }
}

impl<T> Rules<T> {
    pub(super) fn alarm(&self, queue: QueueId) -> Waker {
        Arc::new(Alarm(self.timekeeper.clone(), queue)).into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Flavour {
    /// Lock-free, and takes many messages as one run. It blocks when full, and is large.
    Runs,
    /// Lock-free, with a slot for each message, so that it can hold its capacity exactly.
    Slots,
    /// Under a lock, for a TTL or a limit in bytes.
    Locked,
}

#[derive(Clone, Copy)]
pub(in crate::engine) struct Limits {
    pub(in crate::engine) capacity: u64,
    pub(in crate::engine) overflow: Overflow,
    pub(in crate::engine) flavour: Flavour,
    pub(super) is_weighed: bool,
}

impl Limits {
    pub(super) fn new<T>(settings: &QueueSettings, rules: &Rules<T>) -> Self {
        let is_weighed = settings.max_bytes.is_some() && rules.weigher.is_some();
        let (capacity, overflow) = match (settings.capacity, settings.max_bytes) {
            (Some(capacity), _) => (capacity, settings.overflow),
            (None, Some(_)) if is_weighed => (usize::MAX, settings.overflow),
            // Nobody asked for messages to be lost at the default capacity.
            (None, Some(_)) => (rules.default_capacity, Overflow::Block),
            (None, None) => (rules.default_capacity, settings.overflow),
        };
        // Leaves room to add a count to it.
        let capacity = (capacity as u64).min(u64::MAX / 2);
        let flavour = if is_weighed || ttl(settings) != NEVER {
            Flavour::Locked
        } else if overflow == Overflow::Block && capacity > EXACT_CAPACITY {
            Flavour::Runs
        } else {
            Flavour::Slots
        };
        Self { capacity, overflow, flavour, is_weighed }
    }

    #[inline(always)]
    pub(in crate::engine) fn blocks(&self) -> bool {
        self.overflow == Overflow::Block
    }

    /// Whether it is the usual queue: one that is lock-free, and never drops or refuses a message.
    #[inline(always)]
    pub(in crate::engine) fn is_plain(&self) -> bool {
        self.blocks() && self.flavour != Flavour::Locked
    }

    #[inline(always)]
    pub(in crate::engine) fn refuses(&self) -> bool {
        matches!(self.overflow, Overflow::RejectPublish | Overflow::RejectPublishDlx)
    }

    /// How many messages may be on their way to it without anybody having looked for room. A blocking queue can be
    /// overfilled by so many, and a quick consumer of one that drops can take so many in a burst.
    #[inline(always)]
    pub(in crate::engine) fn slack(&self) -> u64 {
        if self.capacity > EXACT_CAPACITY && !self.is_weighed { self.capacity / 3 } else { 0 }
    }
}

pub(super) fn ttl(settings: &QueueSettings) -> Time {
    settings.message_ttl.map_or(NEVER, nanoseconds)
}
