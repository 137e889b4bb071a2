//! One queue: its messages, its limits, and the publishers and consumers that wait for it.
//!
//! Ordinary messages are kept in a lock-free [`List`]. Messages that need more than first-in, first-out order are kept
//! in a [`store`] under a mutex. Those are:
//!
//! - all the messages of a queue that has a TTL or a limit in bytes, and of a classic queue that has priorities;
//! - in any queue, the messages that have a TTL or a delay of their own, that the queue ranks above or below its
//!   default priority, or that a consumer has put back.
//!
//! A queue keeps no count of its depth, since both producers and consumers would have to write that count. Instead the
//! *inflow* counts the messages that have ever come in, the *outflow* counts those that have left, and the depth is
//! their difference.
//!
//! The comments in these modules use the following terms:
//!
//! - A *blocking* queue makes publishers wait when it is full. Other queues drop or refuse messages.
//! - A *sole* consumer has the queue to itself. *Shared* consumers compete for the queue's messages.
//! - An *item* is what one slot of the list holds: either one message, or a *run* of consecutive messages that were
//!   pushed together. Each item has a *position*, which counts the items that were pushed before it.
//! - The engine's [`Budget`] limits the number of messages in all blocking queues. It also lends publishers *credit*:
//!   permission to send a number of messages without checking their queues for room.
//!
//! | Module | Holds |
//! | --- | --- |
//! | [`put`], [`take`] | the producers' end and the consumers' end |
//! | [`store`], [`locked`] | the store, and how it works together with the list |
//! | [`accounts`] | the inflow, the outflow and the other counts |
//! | [`limits`] | the capacity and the other limits that follow from the queue's settings |

mod accounts;
mod limits;
mod locked;
mod put;
mod store;
mod take;

pub(super) use limits::{Flavour, Limits, Rules, TimerHandler, Weigher};
pub(super) use locked::{Arrival, Return};
pub(super) use store::Queued;
pub(super) use take::{Chunk, Purged, Reader};

use super::credit::{Budget, ExchangeSet};
use super::message::Envelope;
use super::stats::Counts;
use crate::QueueId;
use crate::ablation::Speedup;
use crate::snapshot::QueueEntry;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use crate::sync::{List, Notifier, Opened, TryLock, Waiters, epoch, fence};
use locked::Locked;
use std::sync::{Arc, OnceLock};

/// The value of [`Queue::consumers`] while one consumer has the queue to itself. No real count gets this high.
const SOLE: u32 = u32::MAX;

/// A queue. The fields are ordered to fill three cache lines: one that producers write, one that consumers write, and
/// one that both mostly read.
#[repr(C, align(64))]
pub(super) struct Queue<T> {
    inflow: Inflow,
    list: List<Envelope<T>>,
    outflow: Outflow<T>,
    pub(super) entry: Arc<QueueEntry>,
    pub(super) limits: Limits,
    pub(super) notifier: Notifier,
    /// The bits of an [`ExchangeSet`] with every exchange that the queue has ever been bound to.
    bound_to: AtomicU64,
    /// The number of shared consumers, or [`SOLE`].
    consumers: AtomicU32,
    is_deleted: AtomicBool,
    /// Whether a message may ever have left without being delivered. If not, the sole consumer need not work out how
    /// many messages it has missed.
    may_lose: AtomicBool,
    extras: OnceLock<Box<Extras<T>>>,
}

/// The counters on the producers' cache line.
#[repr(C)]
#[derive(Default)]
struct Inflow {
    /// New messages that the list's positions do not count: all but the first of each run, and those that went straight
    /// into the store.
    extra: AtomicU64,
    /// How many times a consumer has put a message back.
    returned: AtomicU64,
    /// The outflow when a producer last read it. Producers read the outflow again only when this value makes the queue
    /// look full, so they seldom touch the consumers' cache line.
    seen_outflow: AtomicU64,
    /// When the open run was pushed. Consumers write this field, but their cache line has no room for it.
    open_run_time: std::sync::atomic::AtomicU32,
    padding: [u32; 5],
}

const _: () = assert!(cfg!(leveret_loom) || size_of::<Inflow>() + List::<()>::TAIL_BYTES == 64);

/// The counters on the consumers' cache line, and the open run.
struct Outflow<T> {
    /// Messages that sole consumers have taken.
    received: AtomicU64,
    /// Twice the number of messages that have been taken from runs, not counting the first of each run, plus one while
    /// a run is open. It is written only under the lock of `opened`, so it needs no read-modify-write.
    from_runs: AtomicU64,
    /// The *open run*: the rest of the run that a sole consumer has begun to take. A purge or the store can take the
    /// run away, hence the lock.
    opened: TryLock<Option<Opened<Envelope<T>>>>,
}

/// State that is allocated on first use. An idle queue does not need it, and nor does a blocking queue that only passes
/// ordinary messages to one consumer.
pub(super) struct Extras<T> {
    /// Publishers that wait for room.
    pub(super) publishers: Waiters,
    /// Shared consumers that wait for a message.
    pub(super) consumers: Waiters,
    /// The bits of an [`ExchangeSet`]: the exchanges whose credit is stopped because this queue is full.
    full_under: AtomicU64,
    /// How many of the queue's messages the budget does not count. They are dead letters that found no room.
    uncharged: AtomicU64,
    /// The part of the outflow that neither the list's head nor `from_runs` counts. Moving a message from the list to
    /// the store advances the head, so one is subtracted here to make up for that, and the count can wrap below zero.
    outflow: AtomicU64,
    /// A *hold* begins when a shared consumer takes a message. The end of a hold is counted in `acknowledged` if the
    /// message was acknowledged, and otherwise in `holds_ended`. So `holds_begun` minus those two is the number of
    /// messages that are held now.
    holds_begun: AtomicU64,
    acknowledged: AtomicU64,
    holds_ended: AtomicU64,
    /// How many messages the queue has refused because it was full.
    refusals: AtomicU64,
    /// How many lost messages, and how many refused ones, consumers have been told of through
    /// [`Delivery::missed`](crate::Delivery::missed).
    reported_losses: AtomicU64,
    reported_refusals: AtomicU64,
    pub(super) counts: Counts,
    locked: Locked<T>,
}

impl<T> Queue<T> {
    pub(super) fn new(entry: Arc<QueueEntry>, rules: &Rules<T>) -> Self {
        let limits = Limits::new(&entry.settings, rules);
        let queue = Self {
            inflow: Inflow::default(),
            list: List::new(),
            outflow: Outflow { received: AtomicU64::new(0), from_runs: AtomicU64::new(0), opened: TryLock::new(None) },
            entry,
            may_lose: AtomicBool::new(!limits.blocks()),
            limits,
            notifier: Notifier::new(),
            bound_to: AtomicU64::new(ExchangeSet::DEFAULT.0),
            consumers: AtomicU32::new(0),
            is_deleted: AtomicBool::new(false),
            extras: OnceLock::new(),
        };
        // A queue that drops or refuses messages counts them in its extras. Allocating the extras now means that no
        // producer has to wait for another to allocate them. Loom needs them now too, because it cannot see how a
        // `OnceLock` synchronises.
        if !queue.limits.blocks() || cfg!(leveret_loom) {
            queue.extras();
        }
        queue
    }

    #[inline(always)]
    pub(super) fn id(&self) -> QueueId {
        self.entry.id
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.entry.declared.name
    }

    /// The names of the arguments and policy keys that have no effect on this queue.
    pub(super) fn ignored_settings(&self) -> Vec<&str> {
        let mut names = self.entry.declared.ignored_settings();
        names.extend(self.entry.settings.max_bytes.filter(|_| !self.limits.is_weighed).map(|_| "x-max-length-bytes"));
        names
    }

    #[inline]
    pub(super) fn extras(&self) -> &Extras<T> {
        self.extras.get_or_init(|| {
            Box::new(Extras {
                publishers: Waiters::default(),
                consumers: Waiters::default(),
                full_under: AtomicU64::new(0),
                uncharged: AtomicU64::new(0),
                outflow: AtomicU64::new(0),
                holds_begun: AtomicU64::new(0),
                acknowledged: AtomicU64::new(0),
                holds_ended: AtomicU64::new(0),
                refusals: AtomicU64::new(0),
                reported_losses: AtomicU64::new(0),
                reported_refusals: AtomicU64::new(0),
                counts: Counts::default(),
                locked: Locked::new(&self.entry.settings),
            })
        })
    }

    #[inline(always)]
    pub(super) fn extras_if_any(&self) -> Option<&Extras<T>> {
        self.extras.get().map(|extras| &**extras)
    }

    /// Adds a consumer. Returns `false` if a sole consumer would then have to share the queue.
    pub(super) fn attach(&self, is_sole: bool) -> bool {
        let join = |count: u32| match count {
            0 if is_sole => Some(SOLE),
            _ if is_sole => None,
            _ => count.checked_add(1).filter(|&count| count != SOLE),
        };
        // Acquire: pairs with the Release in `detach`.
        self.consumers.fetch_update(Acquire, Relaxed, join).is_ok()
    }

    /// Removes a consumer. Returns whether that was the last consumer of an auto-delete queue. The caller must then
    /// delete the queue, and no consumer can attach in the meantime.
    pub(super) fn detach(&self) -> bool {
        let auto_delete = self.entry.declared.options.auto_delete;
        let leave = |count| match count {
            1 | SOLE if auto_delete => Some(SOLE),
            SOLE => Some(0),
            _ => Some(count - 1),
        };
        matches!(self.consumers.fetch_update(AcqRel, Relaxed, leave), Ok(1 | SOLE)) && auto_delete
    }

    /// How many consumers the queue has.
    pub(super) fn consumers(&self) -> u32 {
        match self.consumers.load(Relaxed) {
            SOLE => 1,
            count => count,
        }
    }

    pub(super) fn is_shared(&self) -> bool {
        !matches!(self.consumers.load(Relaxed), 0 | SOLE)
    }

    /// Whether producers should push runs. Shared consumers take one message at a time, so runs would only slow them
    /// down.
    #[inline]
    pub(super) fn wants_runs(&self) -> bool {
        self.limits.flavour == Flavour::Runs && !self.is_shared() && Speedup::Runs.is_on()
    }

    /// Marks the queue as deleted, and takes out all its messages. A producer that pushes later sees the mark, and must
    /// [sweep](Self::sweep) the queue.
    pub(super) fn delete(&self, rules: &Rules<T>) -> Purged<T> {
        // The fence in `sweep` pairs with the fence after each push: either the purge sees the message, or its producer
        // sees this mark.
        self.is_deleted.store(true, Relaxed);
        self.purge(rules)
    }

    #[inline(always)]
    pub(super) fn is_deleted(&self) -> bool {
        self.is_deleted.load(Relaxed)
    }

    /// Records that the queue is bound to an exchange, so that the exchange gets no credit while the queue is full.
    /// Call this before any message can be routed by the binding.
    pub(super) fn note_binding(&self, exchange: ExchangeSet, budget: &Budget) {
        if self.bound_to.fetch_or(exchange.0, Relaxed) & exchange.0 == 0 {
            fence::after_rmw();
            self.report_if_full(budget);
        }
    }

    /// Calls [`report_full`](Self::report_full) if this is a blocking queue that takes messages on credit and is full.
    pub(super) fn report_if_full(&self, budget: &Budget) {
        if self.limits.blocks() && self.limits.slack() > 0 && self.rough_room() == 0 {
            self.report_full(budget);
        }
    }

    /// Stops credit for the exchanges that lead to this queue, until [`report_room`](Self::report_room) finds room.
    #[cold]
    pub(super) fn report_full(&self, budget: &Budget) {
        let full_under = &self.extras().full_under;
        let new = self.bound_to.load(Relaxed) & !full_under.load(Relaxed);
        if new != 0 {
            // Add to the budget's count before setting the bits, so that no credit is lent if this thread is pre-empted
            // in between. Bits that another thread has set first were counted twice, and are subtracted again. AcqRel:
            // a thread that clears the bits subtracts after this addition.
            budget.add_full_queue(ExchangeSet(new));
            budget.remove_full_queue(ExchangeSet(full_under.fetch_or(new, AcqRel) & new));
            fence::after_rmw();
            // A consumer may have made room without seeing the bits.
            self.report_room(0, budget);
        }
    }

    /// Records that the budget has not been charged for the next message.
    pub(super) fn exempt_one(&self) {
        self.extras().uncharged.fetch_add(1, Relaxed);
    }

    /// Given how many `messages` have left the queue, returns how many to subtract from the budget. The messages that
    /// were [exempted](Self::exempt_one) are taken to have left first.
    #[inline(always)]
    pub(super) fn charged(&self, messages: u64) -> u64 {
        let Some(Extras { uncharged, .. }) = self.extras_if_any() else { return messages };
        let take = |uncharged: u64| (uncharged > 0).then(|| uncharged.saturating_sub(messages));
        messages.saturating_sub(uncharged.fetch_update(Relaxed, Relaxed, take).unwrap_or(0))
    }

    /// Wakes publishers that wait for room, and lets credit be lent again. Call this after taking out `freed` messages
    /// and fencing.
    #[inline(always)]
    pub(super) fn report_room(&self, freed: u64, budget: &Budget) {
        if let Some(extras) = self.extras_if_any()
            && (extras.publishers.has_sleepers() || extras.full_under.load(Relaxed) != 0)
        {
            self.announce_room(extras, freed, budget);
        }
    }

    #[cold]
    fn announce_room(&self, extras: &Extras<T>, freed: u64, budget: &Budget) {
        let room = self.rough_room();
        if room > 0 {
            // Credit stays stopped while publishers wait, or one publisher could take all the room that the others are
            // waiting for. The last publisher to leave the wait list calls `report_room` again.
            if extras.publishers.is_empty() {
                budget.remove_full_queue(ExchangeSet(extras.full_under.swap(0, AcqRel)));
            }
            extras.publishers.wake(freed.min(room));
        }
    }

    #[inline(always)]
    pub(super) fn has_sleeping_shared_consumers(&self) -> bool {
        self.extras_if_any().is_some_and(|extras| extras.consumers.has_sleepers())
    }

    /// Wakes all the queue's consumers, for an event other than a new message, such as a purge or a deletion.
    pub(super) fn wake_consumers(&self) {
        fence::full();
        let wakeup = self.notifier.notify(&epoch::pin());
        drop(wakeup);
        self.wake_shared_consumers();
    }

    pub(super) fn wake_shared_consumers(&self) {
        self.extras_after_news().into_iter().for_each(|extras| extras.consumers.wake_all());
    }

    /// Wakes all the publishers that wait for room, so that they route their messages again.
    pub(super) fn wake_publishers(&self) {
        self.extras_after_news().into_iter().for_each(|extras| extras.publishers.wake_all());
    }

    /// Fences, and returns the extras if they exist. If they do not, there is nobody to wake: a thread that allocates
    /// them later in order to wait sees all that this thread has done.
    fn extras_after_news(&self) -> Option<&Extras<T>> {
        fence::full();
        self.extras_if_any()
    }
}
