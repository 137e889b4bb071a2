//! What a queue's settings come to in this engine.

use crate::clock::{Clock, NEVER, Time, nanoseconds};
use crate::settings::Priorities;
use crate::{Overflow, QueueId, QueueOptions, QueueSettings, QueueType};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

/// A queue of up to this capacity is never overfilled.
const EXACT_CAPACITY: u64 = if cfg!(leveret_loom) { 2 } else { 1024 };

/// Nobody has sized a queue that has the built-in capacity, and a burst of retries or scheduled messages should not stop
/// such a queue's publishers while its consumers are idle. So it keeps this many delayed messages beside its capacity.
/// Sixteen such queues can be full before they reach the engine's default limit.
const DELAY_ALLOWANCE: u64 = 3 * QueueOptions::DEFAULT_CAPACITY as u64;

pub(in crate::engine) type Weigher<T> = Box<dyn Fn(&T) -> u64 + Send + Sync>;

/// Whoever takes what has fallen due out of a queue.
pub(in crate::engine) trait TimerHandler: Send + Sync {
    fn on_due(&self, queue: QueueId);
}

/// What all of an engine's queues go by.
pub(in crate::engine) struct Rules<T> {
    pub(in crate::engine) default_capacity: usize,
    pub(in crate::engine) weigher: Option<Weigher<T>>,
    pub(in crate::engine) clock: Arc<Clock>,
    pub(in crate::engine) timer_handler: Weak<dyn TimerHandler>,
}

struct TimerWaker(Weak<dyn TimerHandler>, QueueId);

impl Wake for TimerWaker {
    fn wake(self: Arc<Self>) {
        if let Some(timer_handler) = self.0.upgrade() {
            timer_handler.on_due(self.1);
        }
    }
}

impl<T> Rules<T> {
    pub(in crate::engine) fn weigh(&self, payload: &T) -> u64 {
        self.weigher.as_ref().map_or(0, |weigh| weigh(payload))
    }

    pub(super) fn timer_waker(&self, queue: QueueId) -> Waker {
        Arc::new(TimerWaker(self.timer_handler.clone(), queue)).into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Flavour {
    /// Lock-free, and takes many messages as one run. It blocks when full, and is large.
    Runs,
    /// Lock-free, with a slot for each message, so that it can hold its capacity exactly.
    Slots,
    /// Under a lock, because it was declared with a TTL, a limit in bytes or priorities.
    Locked,
}

pub(in crate::engine) struct Limits {
    capacity: AtomicU64,
    has_delay_allowance: AtomicBool,
    pub(in crate::engine) overflow: Overflow,
    pub(in crate::engine) flavour: Flavour,
    pub(in crate::engine) is_weighed: bool,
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
        let capacity = countable(capacity);
        // Every quorum queue has priorities, and most never see one.
        let has_priorities = settings.priorities != Priorities::Ignored && settings.queue_type == QueueType::Classic;
        let flavour = if is_weighed || has_priorities || ttl(settings.message_ttl) != NEVER {
            Flavour::Locked
        } else if overflow == Overflow::Block && capacity > EXACT_CAPACITY {
            Flavour::Runs
        } else {
            Flavour::Slots
        };
        let is_unsized = settings.capacity.is_none() && capacity == QueueOptions::DEFAULT_CAPACITY as u64;
        let has_delay_allowance = (is_unsized && overflow == Overflow::Block).into();
        Self { capacity: capacity.into(), has_delay_allowance, overflow, flavour, is_weighed }
    }

    #[inline(always)]
    pub(in crate::engine) fn capacity(&self) -> u64 {
        self.capacity.load(Relaxed)
    }

    /// Only whoever has the writer's lock may call this, since the writer counts queues by their slack.
    pub(in crate::engine) fn set_capacity(&self, capacity: usize) {
        self.capacity.store(countable(capacity), Relaxed);
        self.has_delay_allowance.store(false, Relaxed);
    }

    /// How many delayed messages take up none of the capacity.
    pub(super) fn delay_allowance(&self) -> u64 {
        if self.has_delay_allowance.load(Relaxed) { DELAY_ALLOWANCE } else { 0 }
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
        let capacity = self.capacity();
        if capacity > EXACT_CAPACITY && !self.is_weighed { capacity / 3 } else { 0 }
    }
}

/// Cuts a capacity so that a count of messages can be added to it.
fn countable(capacity: usize) -> u64 {
    (capacity as u64).min(u64::MAX / 2)
}

pub(super) fn ttl(ttl: Option<Duration>) -> Time {
    ttl.map_or(NEVER, nanoseconds)
}
