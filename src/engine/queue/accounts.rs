//! Counting a queue's messages: the inflow and the outflow, the messages that consumers hold, and those that they have
//! missed.
//!
//! The list's tail and head count the items that have been pushed and popped, at no extra cost. Counters beside the
//! list count the rest: the further messages of runs, and the messages of the store. A delayed message has flowed in
//! and not yet out, so it takes up room like any other.

use super::{Flavour, Queue, Reader, Rules};
use crate::clock::NEVER;
use crate::engine::stats::{Count, QueueStats};
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{epoch, fence};
use std::time::Duration;

/// The messages that a queue has accepted and is not yet done with.
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct Backlog {
    /// Messages that a consumer could take now.
    pub(in crate::engine) ready: u64,
    /// Messages that wait for a delay to end or for a retry.
    pub(in crate::engine) delayed: u64,
    /// Messages that shared consumers have taken and not yet settled.
    pub(in crate::engine) held: u64,
    /// Whether one of the messages may expire even if nothing is published and no new consumer attaches.
    pub(in crate::engine) may_expire: bool,
}

impl Backlog {
    /// How many messages take up room in the queue. Held messages do not.
    pub(in crate::engine) fn waiting(self) -> u64 {
        self.ready + self.delayed
    }
}

impl<T> Queue<T> {
    /// The part of the inflow that the list's tail does not count.
    #[inline(always)]
    pub(super) fn inflow_beside_list(&self) -> u64 {
        self.inflow.extra.load(Acquire) + self.inflow.returned.load(Acquire)
    }

    /// How many messages have come into the queue, including those that were put back.
    pub(in crate::engine) fn inflow(&self) -> u64 {
        self.list.tail(&epoch::pin()) + self.inflow_beside_list()
    }

    /// How many messages have left the queue. While messages move from the list to the store, the result is right only
    /// for a thread that holds the store's lock.
    #[inline(always)]
    pub(super) fn raw_outflow(&self) -> u64 {
        self.outflow_with_head(self.list.head())
    }

    #[inline(always)]
    fn outflow_with_head(&self, head: u64) -> u64 {
        let beside_list = self.extras_if_any().map_or(0, |extras| extras.outflow.load(Relaxed));
        head.wrapping_add(self.outflow.from_runs.load(Relaxed) >> 1).wrapping_add(beside_list)
    }

    /// How many messages have left the queue. This takes the store's lock if messages may be moving to the store, so
    /// the caller must not hold that lock.
    #[inline(always)]
    pub(super) fn outflow(&self) -> u64 {
        let (phase, outflow) = (self.phase(), self.raw_outflow());
        if self.is_settled_since(phase) { outflow } else { self.outflow_under_lock() }
    }

    #[cold]
    fn outflow_under_lock(&self) -> u64 {
        self.read_store(|_| self.raw_outflow())
    }

    /// Adds to the outflow the messages that neither the list's head nor the count of runs covers.
    pub(super) fn count_outflow(&self, messages: u64) {
        if messages > 0 {
            self.extras().outflow.fetch_add(messages, Release);
        }
    }

    /// How many more messages fit. The result can be too high while, or just after, producers race.
    #[inline]
    pub(in crate::engine) fn rough_room(&self) -> u64 {
        let (outflow, inflow) = (self.outflow(), self.list.tail_hint() + self.inflow_beside_list());
        if self.is_too_heavy() { 0 } else { (self.room_in_all() + outflow).saturating_sub(inflow) }
    }

    /// Counts a message as held. Call this before the message leaves the queue, so that a drain (a call that waits
    /// until no work is left) sees either the queued message or the hold.
    #[inline]
    pub(in crate::engine) fn begin_hold(&self) {
        self.extras().holds_begun.fetch_add(1, Relaxed);
        fence::release();
    }

    /// Ends a hold and fences. The message must already have been put back or dead-lettered, if it is to be.
    #[inline]
    pub(in crate::engine) fn end_hold(&self, is_acknowledged: bool) {
        let extras = self.extras();
        // Release: pairs with the Acquire in `held`. A thread that finds nothing held then sees all that was published
        // or put back during the hold.
        (if is_acknowledged { &extras.acknowledged } else { &extras.holds_ended }).fetch_add(1, Release);
        fence::after_rmw();
    }

    pub(in crate::engine) fn held(&self) -> u64 {
        let Some(extras) = self.extras_if_any() else { return 0 };
        let ended = extras.acknowledged.load(Acquire) + extras.holds_ended.load(Acquire);
        extras.holds_begun.load(Relaxed) - ended
    }

    /// Counts the ready, delayed and held messages. A message that a shared consumer takes meanwhile may be counted
    /// twice, but is never missed.
    pub(in crate::engine) fn backlog(&self) -> Backlog {
        let waiting = |outflow: u64| self.inflow().saturating_sub(outflow);
        let (phase, outflow) = (self.phase(), self.raw_outflow());
        let mut backlog = Backlog { ready: waiting(outflow), ..Backlog::default() };
        if self.has_locked() || !self.is_settled_since(phase) {
            backlog = self.read_store(|store| {
                let outflow = self.raw_outflow();
                // A message expires only at the front, and gets there only if a consumer takes the messages before it,
                // or those expire too.
                let moves_on = self.consumers() > 0 || store.next_due(outflow) != NEVER;
                let (delayed, may_expire) = (store.delayed_count, store.expiring_count > 0 && moves_on);
                Backlog { ready: waiting(outflow).saturating_sub(delayed), delayed, held: 0, may_expire }
            });
        }
        // Pairs with the fence in `begin_hold`.
        fence::acquire();
        Backlog { held: self.held(), ..backlog }
    }

    /// How many messages a sole consumer has received, or a shared consumer has acknowledged.
    pub(in crate::engine) fn delivered(&self) -> u64 {
        self.outflow.received.load(Relaxed) + self.extras_if_any().map_or(0, |it| it.acknowledged.load(Relaxed))
    }

    /// Counts messages that `take_remaining` has handed back to the program, as if a shared consumer had acknowledged
    /// them.
    pub(in crate::engine) fn count_handed_back(&self, messages: u64) {
        self.extras().holds_begun.fetch_add(messages, Relaxed);
        self.extras().acknowledged.fetch_add(messages, Release);
        fence::after_rmw();
    }

    /// Counts messages that the sole consumer has taken. Only that consumer writes the count.
    #[inline(always)]
    pub(in crate::engine) fn count_received(&self, messages: u64) {
        self.outflow.received.store(self.outflow.received.load(Relaxed) + messages, Relaxed);
    }

    pub(in crate::engine) fn stats(&self) -> QueueStats {
        let count = |count| self.extras_if_any().map_or(0, |extras| extras.counts.get(count));
        let Backlog { delayed, held, .. } = self.backlog();
        // A message that `RejectPublishDlx` has dead-lettered counts as enqueued, though it never entered the queue.
        let enqueued =
            self.list.tail(&epoch::pin()) + self.inflow.extra.load(Relaxed) + count(Count::RefusedAndDeadLettered);
        let stats = QueueStats {
            consumers: self.consumers().into(),
            capacity: self.limits.capacity(),
            enqueued,
            delivered: self.delivered(),
            dead_lettered: count(Count::DeadLettered),
            dropped: count(Count::Dropped),
            rejected: count(Count::Rejected),
            requeued: self.inflow.returned.load(Relaxed),
            held: 0,
            running: held,
            delayed,
            depth: 0,
        };
        stats.balanced()
    }

    /// How long the oldest ready message has been waiting, if there is one.
    pub(in crate::engine) fn oldest_age(&self, rules: &Rules<T>) -> Option<Duration> {
        let age = |stamp| rules.clock.age(stamp);
        let in_list = self.list.first_notes().map(|notes| age(notes.time));
        let in_store = self.has_locked().then(|| self.read_store(|store| store.oldest_stamps().map(age).max()));
        let has_open_run = self.outflow.from_runs.load(Relaxed) & 1 == 1;
        let in_run = has_open_run.then(|| age(self.inflow.open_run_time.load(Relaxed)));
        in_list.max(in_store.flatten()).max(in_run)
    }

    /// How many messages the queue has refused, whether or not they were then dead-lettered.
    #[inline(always)]
    pub(super) fn refusals(&self) -> u64 {
        self.extras_if_any().map_or(0, |extras| extras.refusals.load(Relaxed))
    }

    /// Makes the sole consumer count the messages that it misses from now on. Call this before taking out a message
    /// that may not be delivered.
    pub(super) fn note_possible_loss(&self) {
        if !self.may_lose.load(Relaxed) {
            self.may_lose.store(true, Relaxed);
            fence::release();
        }
    }

    /// Whether there are refusals that no consumer has been told of. The sole consumer must then take messages one by
    /// one, to find out which message was the first to be pushed after a refusal.
    #[inline(always)]
    pub(in crate::engine) fn has_unreported_refusals(&self) -> bool {
        self.limits.refuses() && self.refusals() > self.extras().reported_refusals.load(Relaxed)
    }

    /// [`missed`](Self::missed), for messages that the sole consumer has just taken from the list.
    #[inline(always)]
    pub(in crate::engine) fn missed_in_list(&self, reader: &Reader, taken: u64) -> u64 {
        if !self.may_lose.load(Relaxed) {
            return 0;
        }
        if self.limits.flavour == Flavour::Runs {
            return self.missed(self.outflow(), 0);
        }
        // Count from the reader's position and not from the head. The head may have moved on already, because
        // publishers drop later messages.
        let refusals =
            if self.limits.refuses() { self.refusals_in(reader.cursor.notes_at(reader.position)) } else { 0 };
        let (phase, outflow) = (self.phase(), self.outflow_with_head(reader.position + taken));
        self.missed(if self.is_settled_since(phase) { outflow } else { self.outflow() }, refusals)
    }

    /// How many messages were lost before those that the sole consumer has just taken and counted. Each loss is
    /// reported once, to whichever consumer comes next.
    ///
    /// `outflow` is the outflow up to and including the taken messages. `refusals` is the count of refusals when those
    /// messages were pushed.
    #[inline]
    pub(in crate::engine) fn missed(&self, outflow: u64, refusals: u64) -> u64 {
        let extras = self.extras();
        let lost = outflow.saturating_sub(self.delivered() + self.inflow.returned.load(Relaxed));
        let unreported = |reported: &AtomicU64, total: u64| {
            let new = total.saturating_sub(reported.load(Relaxed));
            if new > 0 {
                reported.store(total, Relaxed);
            }
            new
        };
        unreported(&extras.reported_losses, lost) + unreported(&extras.reported_refusals, refusals)
    }
}
