//! The engine's limit on all queued messages.

use crate::sync::Waiters;
use crate::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use crossbeam_utils::CachePadded;

pub(super) struct Budget {
    /// Each thread reports late, by less than `slack`, so this can even be negative.
    queued: CachePadded<AtomicI64>,
    /// Lets publishers keep off the busy line above until the limit is near.
    maybe_spent: AtomicBool,
    limit: i64,
    slack: i64,
    /// Publishers that the limit holds back.
    pub(super) waiters: Waiters,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let (queued, maybe_spent, waiters) = Default::default();
        Self { queued, maybe_spent, limit, slack: (limit >> 16).clamp(1, 64), waiters }
    }

    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        if !self.maybe_spent.load(Relaxed) {
            return false;
        }
        let is_spent = self.queued.load(Relaxed) >= self.limit;
        if !is_spent {
            // If this undoes a fresh warning, the next report renews it.
            self.maybe_spent.store(false, Relaxed);
        }
        is_spent
    }

    pub(super) fn report(&self, change: i64) {
        if self.queued.fetch_add(change, Relaxed) + change >= self.limit {
            self.maybe_spent.store(true, Relaxed);
        } else if change < 0 {
            self.waiters.wake_all();
        }
    }
}

/// One thread's changes that it has not reported yet.
#[derive(Default)]
pub(super) struct Tab(i64);

impl Tab {
    #[inline]
    pub(super) fn add(&mut self, change: i64, budget: &Budget) {
        self.0 += change;
        if self.0.abs() >= budget.slack || budget.maybe_spent.load(Relaxed) {
            self.settle(budget);
        }
    }

    #[inline]
    pub(super) fn settle(&mut self, budget: &Budget) {
        if self.0 != 0 {
            budget.report(std::mem::take(&mut self.0));
        }
    }
}
