//! One queue: its messages, its limits, and who waits for it.
//!
//! Ordinary messages lie in a lock-free [`List`]. Those that need more lie in a [store](store) under a lock: all the
//! messages of a queue that was declared with a TTL, priorities or a limit in bytes, and in any queue, those that have
//! a TTL, a priority or a delay of their own, or that a consumer has put back.
//!
//! | Module | Holds |
//! | --- | --- |
//! | `put`, `take` | the producers' end and the consumers' end |
//! | `store`, `locked` | the store, and how it works together with the list |
//! | `accounts` | the counts of what has come and gone, from which the depth follows |
//! | `limits` | what the queue's settings come to in this engine |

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

/// The count of consumers while one has the queue to itself.
const SOLE: u32 = u32::MAX;

/// Three cache lines: one that producers write, one that consumers write, and one that both mostly read.
#[repr(C, align(64))]
pub(super) struct Queue<T> {
    inflow: Inflow,
    list: List<Envelope<T>>,
    outflow: Outflow<T>,
    pub(super) entry: Arc<QueueEntry>,
    pub(super) limits: Limits,
    pub(super) notifier: Notifier,
    /// The exchanges that it has ever been bound to.
    bound_to: AtomicU64,
    consumers: AtomicU32,
    is_deleted: AtomicBool,
    /// Whether a message may ever have left without being delivered. If not, the consumer need not look for gaps.
    may_lose: AtomicBool,
    extras: OnceLock<Box<Extras<T>>>,
}

#[repr(C)]
#[derive(Default)]
struct Inflow {
    /// New messages that the list's positions do not count: all but the first of each run, and those of the store.
    extra: AtomicU64,
    /// How often a consumer has put a message back.
    returned: AtomicU64,
    /// What had flowed out when a producer last looked. Producers look again only when the queue seems full.
    seen_outflow: AtomicU64,
    /// When the open run was pushed. It belongs to the consumers' line, which has no room for it.
    open_run_time: std::sync::atomic::AtomicU32,
    padding: [u32; 5],
}

const _: () = assert!(cfg!(leveret_loom) || size_of::<Inflow>() + List::<()>::TAIL_BYTES == 64);

struct Outflow<T> {
    /// Messages that sole consumers have taken.
    received: AtomicU64,
    /// Twice the number of messages taken from open runs, plus one while a run is open. It is written only under the
    /// lock below, so a plain store will do.
    from_runs: AtomicU64,
    /// The rest of the run that a sole consumer is in the middle of. A purge takes it away.
    opened: TryLock<Option<Opened<Envelope<T>>>>,
}

/// What an idle queue, or one that just passes messages to one consumer, does without.
pub(super) struct Extras<T> {
    /// Publishers that wait for room.
    pub(super) publishers: Waiters,
    /// Shared consumers that wait for a message.
    pub(super) consumers: Waiters,
    /// The exchanges under which the budget counts this queue as full.
    full_under: AtomicU64,
    /// How many of its messages the budget does not count: dead letters that found no room.
    uncharged: AtomicU64,
    /// Messages that have left other than by the list's head or the open run. It wraps below zero while the store
    /// has messages that the head has counted.
    outflow: AtomicU64,
    /// Every hold on a message begins, and then is acknowledged or ends in another way.
    holds_begun: AtomicU64,
    acknowledged: AtomicU64,
    holds_ended: AtomicU64,
    refusals: AtomicU64,
    /// How many lost and refused messages consumers have been told of.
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
        // It will count what it drops, and must not wait for another thread to allocate the counters then.
        // Loom cannot see how a `OnceLock` publishes them.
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

    /// The arguments and policy keys that have no effect on it.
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

    /// Takes a place among the consumers, unless that would share the queue with a sole one.
    pub(super) fn attach(&self, is_sole: bool) -> bool {
        let join = |count: u32| match count {
            0 if is_sole => Some(SOLE),
            _ if is_sole => None,
            _ => count.checked_add(1).filter(|&count| count != SOLE),
        };
        // Acquire: pairs with the Release in `detach`.
        self.consumers.fetch_update(Acquire, Relaxed, join).is_ok()
    }

    /// Gives that place up. Returns whether the queue must now be deleted; nobody can attach to it then.
    pub(super) fn detach(&self) -> bool {
        let auto_delete = self.entry.declared.options.auto_delete;
        let leave = |count| match count {
            1 | SOLE if auto_delete => Some(SOLE),
            SOLE => Some(0),
            _ => Some(count - 1),
        };
        matches!(self.consumers.fetch_update(AcqRel, Relaxed, leave), Ok(1 | SOLE)) && auto_delete
    }

    /// How many consumers it has.
    pub(super) fn consumers(&self) -> u32 {
        match self.consumers.load(Relaxed) {
            SOLE => 1,
            count => count,
        }
    }

    pub(super) fn is_shared(&self) -> bool {
        !matches!(self.consumers.load(Relaxed), 0 | SOLE)
    }

    /// Whether a run would reach its consumer as one. Shared consumers take messages apart.
    #[inline]
    pub(super) fn wants_runs(&self) -> bool {
        self.limits.flavour == Flavour::Runs && !self.is_shared() && Speedup::Runs.is_on()
    }

    /// Takes everything out. Whoever pushes later sees that it is deleted, and must [sweep](Self::sweep) it.
    pub(super) fn delete(&self, rules: &Rules<T>) -> Purged<T> {
        // The purge's fence pairs with the one after each push.
        self.is_deleted.store(true, Relaxed);
        self.purge(rules)
    }

    #[inline(always)]
    pub(super) fn is_deleted(&self) -> bool {
        self.is_deleted.load(Relaxed)
    }

    /// Notes a binding before any message can take it.
    pub(super) fn note_binding(&self, exchange: ExchangeSet, budget: &Budget) {
        if self.bound_to.fetch_or(exchange.0, Relaxed) & exchange.0 == 0 {
            fence::after_rmw();
            self.report_if_full(budget);
        }
    }

    pub(super) fn report_if_full(&self, budget: &Budget) {
        if self.limits.blocks() && self.limits.slack() > 0 && self.rough_room() == 0 {
            self.report_full(budget);
        }
    }

    /// Stops credit for the exchanges that lead here.
    #[cold]
    pub(super) fn report_full(&self, budget: &Budget) {
        let full_under = &self.extras().full_under;
        let new = self.bound_to.load(Relaxed) & !full_under.load(Relaxed);
        if new != 0 {
            // Counted first, so that a thread that is paused here lets no credit through. AcqRel: so is it for whoever
            // takes the mark away.
            budget.add_full_queue(ExchangeSet(new));
            budget.remove_full_queue(ExchangeSet(full_under.fetch_or(new, AcqRel) & new));
            fence::after_rmw();
            // A consumer may have made room without seeing the mark.
            self.report_room(0, budget);
        }
    }

    /// Leaves the next message out of the budget.
    pub(super) fn exempt_one(&self) {
        self.extras().uncharged.fetch_add(1, Relaxed);
    }

    /// How many of so many messages that have left are to be taken off the budget.
    #[inline(always)]
    pub(super) fn charged(&self, messages: u64) -> u64 {
        let Some(Extras { uncharged, .. }) = self.extras_if_any() else { return messages };
        let take = |uncharged: u64| (uncharged > 0).then(|| uncharged.saturating_sub(messages));
        messages.saturating_sub(uncharged.fetch_update(Relaxed, Relaxed, take).unwrap_or(0))
    }

    /// Call it after taking messages out, and fencing. It may wake publishers.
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
            // Credit would let one publisher take all the room that others are waiting for. The last of them to leave
            // the line comes here again.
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

    /// Wakes its consumers, for news other than a message.
    pub(super) fn wake_consumers(&self) {
        fence::full();
        let wakeup = self.notifier.notify(&epoch::pin());
        drop(wakeup);
        self.wake_shared_consumers();
    }

    pub(super) fn wake_shared_consumers(&self) {
        self.extras_after_news().into_iter().for_each(|extras| extras.consumers.wake_all());
    }

    /// Wakes all who wait for room, to route their messages again.
    pub(super) fn wake_publishers(&self) {
        self.extras_after_news().into_iter().for_each(|extras| extras.publishers.wake_all());
    }

    /// Whoever makes them later, in order to wait, sees all that this thread has done.
    fn extras_after_news(&self) -> Option<&Extras<T>> {
        fence::full();
        self.extras_if_any()
    }
}
