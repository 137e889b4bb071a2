//! Turning a queue's settings into the limits that the engine applies.
//!
//! [`Limits`] holds one queue's capacity and overflow policy, and the [`Flavour`] of storage that those allow.
//! [`Rules`] holds what all the queues of an engine have in common, such as the clock and the default capacity.

use crate::clock::{Clock, NEVER, Time, nanoseconds};
use crate::settings::Priorities;
use crate::{Overflow, QueueId, QueueOptions, QueueSettings, QueueType};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

/// A queue of up to this capacity has no [slack](Limits::slack): every message is checked for room before it is
/// accepted, so credit never overfills the queue. A program that sets such a small capacity usually means it exactly,
/// and the slack would be too small to gain much speed.
const EXACT_CAPACITY: u64 = if cfg!(leveret_loom) { 2 } else { 1024 };

/// How many delayed messages a blocking queue with the built-in capacity holds in addition to that capacity. The
/// program has not sized such a queue, so a burst of retries or scheduled messages should not stop its publishers while
/// its consumers are idle. Such a queue then holds four times the built-in capacity at most, which is a sixteenth of
/// the engine's default limit on messages.
const DELAY_ALLOWANCE: u64 = 3 * QueueOptions::DEFAULT_CAPACITY as u64;

/// The program's function that tells a payload's size in bytes.
pub(in crate::engine) type Weigher<T> = Box<dyn Fn(&T) -> u64 + Send + Sync>;

/// Is called when a queue's timer fires, to release the queue's delayed messages and remove its expired ones.
pub(in crate::engine) trait TimerHandler: Send + Sync {
    fn on_due(&self, queue: QueueId);
}

/// The settings that all of an engine's queues share.
pub(in crate::engine) struct Rules<T> {
    pub(in crate::engine) default_capacity: usize,
    pub(in crate::engine) weigher: Option<Weigher<T>>,
    pub(in crate::engine) clock: Arc<Clock>,
    pub(in crate::engine) timer_handler: Weak<dyn TimerHandler>,
}

/// The waker of a queue's timer. The reference is weak so that a pending timer does not keep the engine alive.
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

/// How a queue stores its ordinary messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Flavour {
    /// In the lock-free list, where one slot can hold a run of many messages. For large blocking queues.
    Runs,
    /// In the lock-free list, with a slot for each message, so that the capacity can be enforced exactly.
    Slots,
    /// In the store, because the queue was declared with a TTL, a limit in bytes or priorities.
    Locked,
}

pub(in crate::engine) struct Limits {
    capacity: AtomicU64,
    has_delay_allowance: AtomicBool,
    pub(in crate::engine) overflow: Overflow,
    pub(in crate::engine) flavour: Flavour,
    /// Whether the queue has a limit in bytes, and the engine has a weigher to apply it with.
    pub(in crate::engine) is_weighed: bool,
}

impl Limits {
    pub(super) fn new<T>(settings: &QueueSettings, rules: &Rules<T>) -> Self {
        let is_weighed = settings.max_bytes.is_some() && rules.weigher.is_some();
        let (capacity, overflow) = match (settings.capacity, settings.max_bytes) {
            (Some(capacity), _) => (capacity, settings.overflow),
            (None, Some(_)) if is_weighed => (usize::MAX, settings.overflow),
            // The overflow policy was meant for a limit in bytes, which has no effect without a weigher. The program
            // did not ask for messages to be lost at the default capacity.
            (None, Some(_)) => (rules.default_capacity, Overflow::Block),
            (None, None) => (rules.default_capacity, settings.overflow),
        };
        let capacity = countable(capacity);
        // Every quorum queue has priorities, and most never get a message with one. So only a classic queue is locked
        // for having priorities.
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

    /// The caller must hold the topology writer's lock, since the capacity decides the [slack](Self::slack), and the
    /// writer keeps count of how many queues have each slack.
    pub(in crate::engine) fn set_capacity(&self, capacity: usize) {
        self.capacity.store(countable(capacity), Relaxed);
        self.has_delay_allowance.store(false, Relaxed);
    }

    /// How many delayed messages the queue can hold in addition to its capacity.
    pub(super) fn delay_allowance(&self) -> u64 {
        if self.has_delay_allowance.load(Relaxed) { DELAY_ALLOWANCE } else { 0 }
    }

    #[inline(always)]
    pub(in crate::engine) fn blocks(&self) -> bool {
        self.overflow == Overflow::Block
    }

    /// Whether this is the usual kind of queue: one that is lock-free, and never drops or refuses a message.
    #[inline(always)]
    pub(in crate::engine) fn is_plain(&self) -> bool {
        self.blocks() && self.flavour != Flavour::Locked
    }

    #[inline(always)]
    pub(in crate::engine) fn refuses(&self) -> bool {
        matches!(self.overflow, Overflow::RejectPublish | Overflow::RejectPublishDlx)
    }

    /// The queue's *slack*: how many messages may be on their way to the queue on credit, which means without a check
    /// for room. Those messages can overfill a blocking queue by that many, and can reach any other queue in one burst.
    /// The slack is a third of the capacity, so such a burst fits as long as the consumer keeps up. A small queue, or
    /// one with a limit in bytes, has no slack.
    #[inline(always)]
    pub(in crate::engine) fn slack(&self) -> u64 {
        let capacity = self.capacity();
        if capacity > EXACT_CAPACITY && !self.is_weighed { capacity / 3 } else { 0 }
    }
}

/// Caps a capacity, so that adding a count of messages to it cannot overflow.
fn countable(capacity: usize) -> u64 {
    (capacity as u64).min(u64::MAX / 2)
}

/// A TTL in the clock's units, or [`NEVER`] if there is none.
pub(super) fn ttl(ttl: Option<Duration>) -> Time {
    ttl.map_or(NEVER, nanoseconds)
}
