//! The engine's limit on queued copies, and the credit under which messages are accepted before they are routed.
//!
//! Only copies in blocking queues count. Each thread reports its changes in steps, so the shared count is written
//! rarely and is never far off.
//!
//! A message in a ring has been accepted, yet nobody has checked its queues for room. Credit bounds what all such
//! messages together can do, were each to go to every queue in its [`Reach`]. None is given while one of those is full.

use super::reach::{ExchangeSet, Reach};
use crate::engine::stats::Tally;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};
use crate::sync::{WaitList, Waiters, fence};
use crossbeam_utils::CachePadded;

/// Less credit than this is not worth having.
const LEAST_CREDIT: u64 = if cfg!(leveret_loom) { 1 } else { 8 };

/// The right to enqueue so many messages without looking for room. It must be [repaid](Budget::repay).
#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct Credit {
    pub(in crate::engine) messages: u64,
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
    /// Copies that are queued or lent. One count, so that charging and lending see each other.
    committed: AtomicI64,
    lent_copies: AtomicI64,
    lent_messages: AtomicU64,
}

pub(in crate::engine) struct Budget {
    limit: i64,
    /// How far a wide message or credit may pass the limit. The rest of a tenth is for what threads have not reported.
    margin: i64,
    step: i64,
    totals: CachePadded<Totals>,
    /// How many full queues are bound to the exchanges behind each bit of an [`ExchangeSet`].
    full_queues: [AtomicU32; ExchangeSet::SIZE],
    /// Publishers that the limit holds back.
    pub(in crate::engine) waiting: Waiters,
    /// Publishers whose message has more copies than there is room for. They are all woken together, because the first
    /// of them may not fit where a later one does.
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
        // A message wider than the whole limit has to get in some time.
        queued < self.limit && (committed + copies <= self.limit + self.margin || committed <= self.margin)
    }

    /// Counts copies that are about to be queued, if the limit allows.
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

    /// Counts copies that have come, or if negative gone, whatever the limit says. It may wake publishers.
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

    fn report(&self, copies: i64) {
        self.totals.committed.fetch_add(copies, Relaxed);
        fence::after_rmw();
        // Whoever is woken wakes the next as it leaves the line.
        let has_sleepers = || self.waiting.has_sleepers() || self.waiting_with_wide_message.has_sleepers();
        if copies < 0 && has_sleepers() && self.has_room() {
            self.waiting.wake(1);
            self.waiting_with_wide_message.wake(u64::MAX);
        }
    }

    /// Wakes all publishers that the limit holds back, to route their messages again.
    pub(in crate::engine) fn wake_publishers(&self) {
        self.waiting.wake_all();
        self.waiting_with_wide_message.wake(u64::MAX);
    }

    /// Credit for up to so many messages, if it is safe to give any.
    pub(in crate::engine) fn lend(&self, reach: Reach, most: u64) -> Option<Credit> {
        let Totals { committed, lent_copies, lent_messages } = &*self.totals;
        let (width, least) = (reach.width.max(1) as i64, LEAST_CREDIT.min(most).max(1));
        // Half of what is left, so that one publisher neither starves the others nor waits with an empty ring.
        let share = |left: u64| Some(left.div_ceil(2).min(most)).filter(|&share| share >= least);

        let mut messages = 0;
        let take_copies = |total: i64| {
            let lent = lent_copies.load(Relaxed);
            let headroom = self.limit - (total - lent);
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
        // Acquire: pairs with `repay`, so we see each queue that the repaid messages have filled.
        if lent_messages.fetch_update(Acquire, Relaxed, take_messages).is_ok() {
            credit.messages = messages;
        }
        if credit.messages == 0 || self.reaches_full_queue(reach) {
            self.repay(credit);
            return None;
        }
        Some(credit)
    }

    /// Call it once the messages are in their queues and charged. It may wake publishers.
    pub(in crate::engine) fn repay(&self, credit: Credit) {
        if credit.copies > 0 {
            self.totals.lent_messages.fetch_sub(credit.messages, Release);
            self.totals.lent_copies.fetch_sub(credit.copies, Relaxed);
            self.report(-credit.copies);
        }
    }

    /// Whether an accepted message may still be outside the queues.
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
