//! The budget: the engine's limit on queued copies, and the credit that is lent against that limit.
//!
//! **The limit.** A *blocking* queue makes its publishers wait when it is full. Only copies in such queues count. To
//! *charge* a copy is to count it against the limit. Each thread adds up its own charges, and reports them to the
//! shared total only once they reach a threshold, the *step*. So the total is written rarely, and is never far off.
//!
//! **Credit.** A message that goes to a worker, or is delivered as part of a batch, is accepted without checking its
//! queues for room. So its publisher must first borrow [`Credit`]. The budget assumes the worst: that each such message
//! goes to every queue in its [`Reach`]. It lends only while all of this holds:
//!
//! - No blocking queue in reach is full.
//! - The messages on credit, from all publishers together, fit in the least *slack* of the queues in reach. A queue's
//!   slack is how many messages may be on their way to it unchecked, and is a fixed share of its capacity. Queues with
//!   no slack are left out here, because publishers send nothing to them on credit.
//! - The copies that those messages could make fit in the engine's limit plus a small margin.

use super::reach::{ExchangeSet, Reach};
use crate::engine::stats::Tally;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};
use crate::sync::{WaitList, Waiters, fence};
use crossbeam_utils::CachePadded;

/// The smallest credit that is lent, unless the publisher asks for less. Lending and repaying write several times to
/// totals that all threads share, and for fewer messages those writes cost more than the credit saves.
const LEAST_CREDIT: u64 = if cfg!(leveret_loom) { 1 } else { 8 };

/// Permission to enqueue a number of messages without checking for room. It must be [repaid](Budget::repay).
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct Credit {
    pub(in crate::engine) messages: u64,
    /// The most copies that those messages can make, which the budget has set aside for them.
    copies: i64,
}

impl std::ops::AddAssign for Credit {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.copies += other.copies;
    }
}

#[derive(Default)]
struct Totals {
    /// The copies that are queued, plus those that are set aside for credit. They share one count, so that a charge and
    /// a loan that race cannot both take the last of the room.
    committed: AtomicI64,
    /// The part of `committed` that is set aside for credit.
    lent_copies: AtomicI64,
    /// The messages of all the credit that has not been repaid.
    lent_messages: AtomicU64,
}

pub(in crate::engine) struct Budget {
    limit: i64,
    /// How far credit, or a message with many copies, may pass the limit. The engine promises to pass its limit by a
    /// tenth at most. This is a sixteenth, which leaves the rest for the changes that threads have not reported.
    margin: i64,
    /// How many copies a thread may leave unreported. A thousand threads then hide about 3% of the limit at most.
    step: i64,
    totals: CachePadded<Totals>,
    /// For each bit of an [`ExchangeSet`]: how many full queues are bound to an exchange that has this bit.
    full_queues: [AtomicU32; ExchangeSet::SIZE],
    /// Publishers that wait because the engine has reached its limit.
    pub(in crate::engine) waiting: Waiters,
    /// Publishers whose message has more copies than there is room for. They are all woken together, because the first
    /// one's message may not fit where a later one's does.
    pub(in crate::engine) waiting_with_wide_message: WaitList,
}

impl Budget {
    pub(in crate::engine) fn new(limit: usize) -> Self {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX).min(i64::MAX / 4);
        Self {
            limit,
            margin: limit / 16,
            step: (limit / 32_768).clamp(1, 256),
            totals: CachePadded::default(),
            full_queues: std::array::from_fn(|_| AtomicU32::new(0)),
            waiting: Waiters::default(),
            waiting_with_wide_message: WaitList::default(),
        }
    }

    pub(in crate::engine) fn has_room(&self) -> bool {
        self.allows(self.totals.committed.load(Relaxed), 1)
    }

    #[inline(always)]
    fn allows(&self, committed: i64, copies: i64) -> bool {
        let queued = committed - self.totals.lent_copies.load(Relaxed);
        // `committed <= self.margin` means that the engine is nearly empty. Any message is allowed then, because one
        // with more copies than the whole limit would otherwise wait for ever.
        queued < self.limit && (committed + copies <= self.limit + self.margin || committed <= self.margin)
    }

    /// Counts copies that are about to be queued. Returns `false`, and counts nothing, if the limit does not allow
    /// them.
    #[inline(always)]
    pub(in crate::engine) fn try_charge(&self, tally: &Tally, copies: u64) -> bool {
        let (copies, committed) = (copies as i64, &self.totals.committed);
        let unreported = tally.unreported.load(Relaxed) + copies;
        if unreported < self.step {
            let is_allowed = copies == 0 || self.allows(committed.load(Relaxed), copies);
            tally.unreported.store(if is_allowed { unreported } else { unreported - copies }, Relaxed);
            return is_allowed;
        }
        let report = |total| self.allows(total, copies).then_some(total + unreported);
        committed.fetch_update(Relaxed, Relaxed, report).map(|_| tally.unreported.store(0, Relaxed)).is_ok()
    }

    /// Counts copies that have been queued, whatever the limit says. A negative number counts copies that have left,
    /// which may wake publishers.
    #[inline(always)]
    pub(in crate::engine) fn charge(&self, tally: &Tally, copies: i64) {
        let unreported = tally.unreported.load(Relaxed) + copies;
        if unreported.abs() < self.step {
            tally.unreported.store(unreported, Relaxed);
        } else {
            tally.unreported.store(0, Relaxed);
            self.report(unreported);
        }
    }

    /// Adds to the shared total, and wakes publishers if that has made room.
    fn report(&self, copies: i64) {
        self.totals.committed.fetch_add(copies, Relaxed);
        fence::after_rmw();
        // One wake-up is enough, because each publisher wakes the next as it leaves the wait list.
        let has_sleepers = || self.waiting.has_sleepers() || self.waiting_with_wide_message.has_sleepers();
        if copies < 0 && has_sleepers() && self.has_room() {
            self.waiting.wake(1);
            self.waiting_with_wide_message.wake(u64::MAX);
        }
    }

    /// Wakes all the publishers that wait for the limit, so that they route their messages again.
    pub(in crate::engine) fn wake_publishers(&self) {
        self.waiting.wake_all();
        self.waiting_with_wide_message.wake(u64::MAX);
    }

    /// Lends credit for up to `most` messages with this reach. Returns `None` if it is not safe to lend any.
    ///
    /// The copies are set aside first, and then the messages. If the second step fails, the first is undone.
    pub(in crate::engine) fn lend(&self, reach: Reach, most: u64) -> Option<Credit> {
        let Totals { committed, lent_copies, lent_messages } = &*self.totals;
        let (width, least) = (reach.width.max(1) as i64, LEAST_CREDIT.min(most).max(1));
        // Lend half of what is left. One publisher then cannot starve the others, and can get its next credit while its
        // worker is still delivering the last.
        let share = |left: u64| Some(left.div_ceil(2).min(most)).filter(|&share| share >= least);

        let mut messages = 0;
        let take_copies = |total: i64| {
            let lent = lent_copies.load(Relaxed);
            let headroom = self.limit - (total - lent);
            // All credit together may use three quarters of the room below the limit, or the margin if that is more.
            let left = ((headroom / 4 * 3).max(self.margin) - lent).min(self.limit + self.margin - total);
            messages = share((left / width).max(0) as u64).filter(|_| headroom > 0)?;
            Some(total + messages as i64 * width)
        };
        if share(reach.slack.saturating_sub(lent_messages.load(Relaxed))).is_none() || self.reaches_full_queue(reach) {
            return None;
        }
        committed.fetch_update(Relaxed, Relaxed, take_copies).ok()?;
        let mut credit = Credit { messages: 0, copies: messages as i64 * width };
        lent_copies.fetch_add(credit.copies, Relaxed);

        let take_messages = |lent: u64| {
            messages = share(reach.slack.saturating_sub(lent))?.min(messages);
            Some(lent + messages)
        };
        // Acquire: pairs with the Release in `repay`, so this thread sees each queue that the repaid messages have
        // filled.
        if lent_messages.fetch_update(Acquire, Relaxed, take_messages).is_ok() {
            credit.messages = messages;
        }
        if credit.messages == 0 || self.reaches_full_queue(reach) {
            self.repay(credit);
            return None;
        }
        Some(credit)
    }

    /// Returns credit to the budget, which may wake publishers. Call this once the credit's messages are in their
    /// queues and have been charged.
    pub(in crate::engine) fn repay(&self, credit: Credit) {
        if credit.copies > 0 {
            self.totals.lent_messages.fetch_sub(credit.messages, Release);
            self.totals.lent_copies.fetch_sub(credit.copies, Relaxed);
            self.report(-credit.copies);
        }
    }

    /// Whether any credit is outstanding, so that an accepted message may not have reached its queues yet.
    pub(in crate::engine) fn has_lent(&self) -> bool {
        self.totals.lent_messages.load(Acquire) > 0
    }

    fn reaches_full_queue(&self, reach: Reach) -> bool {
        reach.exchanges.bits().any(|bit| self.full_queues[bit].load(Relaxed) > 0)
    }

    pub(in crate::engine) fn add_full_queue(&self, bound_to: ExchangeSet) {
        bound_to.bits().for_each(|bit| _ = self.full_queues[bit].fetch_add(1, Relaxed));
    }

    pub(in crate::engine) fn remove_full_queue(&self, bound_to: ExchangeSet) {
        bound_to.bits().for_each(|bit| _ = self.full_queues[bit].fetch_sub(1, Relaxed));
    }
}
