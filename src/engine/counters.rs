//! Counting without a cache line that every thread writes. No thread synchronises through these.

use super::per_thread::PerThread;
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

/// What is counted. The public statistics say what each means.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Routed,
    Unroutable,
    Refused,
    Passed,
    RoutedByWorkers,
    Enqueued,
    Rejected,
    /// Dead-lettered by a full queue in place of being rejected.
    Bounced,
    Dropped,
    DeadLettered,
    Requeued,
}

#[derive(Default)]
pub(super) struct Counts([AtomicU64; Count::Requeued as usize + 1]);

impl Counts {
    #[inline(always)]
    pub(super) fn add(&self, count: Count, amount: u64) {
        if amount > 0 {
            self.0[count as usize].fetch_add(amount, Relaxed);
        }
    }

    #[inline]
    pub(super) fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Relaxed)
    }
}

/// One thread's share of the engine's counts.
#[derive(Default)]
pub(super) struct Tally {
    counts: Counts,
    /// Which of a [`Meter`]'s stripes this thread writes.
    stripe: usize,
    /// Copies that this thread has queued, less those that it has taken, and not yet reported to the budget.
    pub(super) unreported: AtomicI64,
    /// It is the one for all threads that are exiting.
    pub(super) is_shared: bool,
}

impl Tally {
    /// Needs no read-modify-write where no other thread writes.
    #[inline(always)]
    pub(super) fn add(&self, count: Count, amount: u64) {
        if self.is_shared {
            return self.counts.add(count, amount);
        }
        self.counts.0[count as usize].store(self.counts.get(count) + amount, Relaxed);
    }
}

pub(super) struct Tallies {
    threads: PerThread<CachePadded<Tally>>,
    exiting: CachePadded<Tally>,
    stripes: usize,
}

impl Tallies {
    const MOST_STRIPES: usize = 8;

    pub(super) fn new(cores: usize) -> Self {
        let exiting = Tally { is_shared: true, ..Tally::default() }.into();
        Self { threads: PerThread::new(), exiting, stripes: cores.min(Self::MOST_STRIPES) }
    }

    #[inline(always)]
    pub(super) fn mine(&self) -> &Tally {
        let new = |thread| Tally { stripe: thread % self.stripes, ..Tally::default() }.into();
        self.threads.get_or(new).unwrap_or(&self.exiting)
    }

    pub(super) fn get(&self, count: Count) -> u64 {
        self.threads.iter().chain([&self.exiting]).map(|tally| tally.counts.get(count)).sum()
    }

    pub(super) fn new_meter(&self) -> Meter {
        Meter((0..self.stripes).map(|_| CachePadded::default()).collect())
    }
}

/// One exchange's counts.
pub(super) struct Meter(Box<[CachePadded<Counts>]>);

impl Meter {
    #[inline(always)]
    pub(super) fn stripe(&self, tally: &Tally) -> &Counts {
        &self.0[tally.stripe]
    }

    pub(super) fn get(&self, count: Count) -> u64 {
        self.0.iter().map(|stripe| stripe.get(count)).sum()
    }
}
