//! One queue: its messages, its limits, and who waits for it.
//!
//! Messages lie in a lock-free [`List`]. Only those that need more than that lie in the [locked](locked) part: all of
//! a queue with a TTL or a limit in bytes, and in any queue, those that a consumer has put back. They come first.
//!
//! The depth is what has flowed in less what has flowed out. The list's positions count its items, and `extra` on
//! either side counts the rest: further messages of runs, and those of the locked part.

mod limits;
mod locked;
mod put;
mod take;

pub(super) use limits::{Flavour, Limits, Rules, Timekeeper, Weigher};
pub(super) use locked::Queued;
pub(super) use take::{Purged, Reader, Stretch};

use super::budget::Budget;
use super::counters::{Count, Counts};
use super::message::Envelope;
use super::reach::ExchangeSet;
use super::stats::QueueStats;
use crate::QueueId;
use crate::ablation::Speedup;
use crate::snapshot::QueueEntry;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use crate::sync::{Bell, List, Opened, TryLock, Waiters, epoch, fence};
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
    pub(super) bell: Bell,
    /// The exchanges that it has ever been bound to.
    bound_to: AtomicU64,
    consumers: AtomicU32,
    is_deleted: AtomicBool,
    extras: OnceLock<Box<Extras<T>>>,
}

#[repr(C)]
struct Inflow {
    extra: AtomicU64,
    /// What had flowed out when a producer last looked. They look again only when the queue seems full.
    seen_outflow: AtomicU64,
    padding: [u64; 4],
}

const _: () = assert!(cfg!(leveret_loom) || size_of::<Inflow>() + List::<()>::TAIL_BYTES == 64);

struct Outflow<T> {
    extra: AtomicU64,
    /// Messages taken from open runs. It is written only under the lock below, so a plain store will do.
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
    /// Messages that shared consumers hold, or that wait for a retry.
    pub(super) held: AtomicU64,
    pub(super) counts: Counts,
    locked: Locked<T>,
}

impl<T> Queue<T> {
    pub(super) fn new(entry: Arc<QueueEntry>, rules: &Rules<T>) -> Self {
        let limits = Limits::new(&entry.settings, rules);
        let queue = Self {
            inflow: Inflow { extra: AtomicU64::new(0), seen_outflow: AtomicU64::new(0), padding: [0; 4] },
            list: List::new(),
            outflow: Outflow { extra: AtomicU64::new(0), from_runs: AtomicU64::new(0), opened: TryLock::new(None) },
            entry,
            limits,
            bell: Bell::new(),
            bound_to: AtomicU64::new(ExchangeSet::DEFAULT.0),
            consumers: AtomicU32::new(0),
            is_deleted: AtomicBool::new(false),
            extras: OnceLock::new(),
        };
        // It will count what it drops, and must not wait for another thread to allocate the counters then.
        // Loom cannot see how a `OnceLock` publishes them.
        if !limits.blocks() || cfg!(leveret_loom) {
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
            let (publishers, consumers, full_under, uncharged, held, counts) = Default::default();
            Box::new(Extras { publishers, consumers, full_under, uncharged, held, counts, locked: Locked::new() })
        })
    }

    #[inline(always)]
    pub(super) fn extras_if_any(&self) -> Option<&Extras<T>> {
        self.extras.get().map(|extras| &**extras)
    }

    #[inline(always)]
    fn outflow(&self) -> u64 {
        self.list.head() + self.outflow.extra.load(Relaxed) + self.outflow.from_runs.load(Relaxed)
    }

    /// Whether a message may yet be put back. If not, those that have been are visible.
    pub(super) fn has_held(&self) -> bool {
        self.extras_if_any().is_some_and(|extras| extras.held.load(Acquire) > 0)
    }

    pub(super) fn depth(&self) -> u64 {
        self.unbalanced_stats().depth
    }

    /// It can be too high while, or just after, producers race.
    #[inline]
    pub(super) fn rough_room(&self) -> u64 {
        let (outflow, inflow) = (self.outflow(), self.list.tail_hint() + self.inflow.extra.load(Relaxed));
        if self.is_too_heavy() { 0 } else { (self.limits.capacity + outflow).saturating_sub(inflow) }
    }

    pub(super) fn stats(&self) -> QueueStats {
        self.unbalanced_stats().balanced()
    }

    /// Its counters as they were read, without `delivered`.
    pub(super) fn unbalanced_stats(&self) -> QueueStats {
        let count = |count| self.extras_if_any().map_or(0, |extras| extras.counts.get(count));
        let [rejected, dropped, dead_lettered, requeued] =
            [Count::Rejected, Count::Dropped, Count::DeadLettered, Count::Requeued].map(count);
        let outflow = self.outflow();
        let inflow = self.list.tail(&epoch::pin()) + self.inflow.extra.load(Relaxed);
        // A message is held before it flows out, so reading in this order misses none.
        fence::acquire();
        let held = self.extras_if_any().map_or(0, |extras| extras.held.load(Relaxed));
        // What it dead-letters in place of refusing it counts as enqueued, though it never flows in.
        let enqueued = (inflow + count(Count::Bounced)).saturating_sub(requeued);
        let depth = inflow.saturating_sub(outflow);
        QueueStats { enqueued, delivered: 0, dropped, dead_lettered, rejected, requeued, held, depth }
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
    pub(super) fn delete(&self) -> Purged<T> {
        // The purge's fence pairs with the one after each push.
        self.is_deleted.store(true, Relaxed);
        self.purge()
    }

    #[inline(always)]
    pub(super) fn is_deleted(&self) -> bool {
        self.is_deleted.load(Relaxed)
    }

    /// Notes a binding before any message can take it.
    pub(super) fn note_binding(&self, exchange: ExchangeSet, budget: &Budget) {
        if self.bound_to.fetch_or(exchange.0, Relaxed) & exchange.0 == 0 {
            fence::after_rmw();
            if self.limits.blocks() && self.limits.slack() > 0 && self.rough_room() == 0 {
                self.report_full(budget);
            }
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
            budget.remove_full_queue(ExchangeSet(extras.full_under.swap(0, AcqRel)));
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
        let wakeup = self.bell.ring(&epoch::pin());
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
