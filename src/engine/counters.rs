//! Counting without a cache line that every thread writes. No thread synchronises through these.

use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use thread_local::ThreadLocal;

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
pub(super) struct Tally {
    counts: Counts,
    /// Which of a [`Meter`]'s stripes this thread writes.
    stripe: usize,
    /// Copies that this thread has queued, less those that it has taken, and not yet reported to the budget.
    pub(super) unreported: AtomicI64,
}

impl Tally {
    /// Needs no read-modify-write, as no other thread writes here.
    #[inline(always)]
    pub(super) fn add(&self, count: Count, amount: u64) {
        self.counts.0[count as usize].store(self.counts.get(count) + amount, Relaxed);
    }
}

pub(super) struct Tallies {
    threads: ThreadLocal<CachePadded<Tally>>,
    threads_seen: AtomicUsize,
    stripes: usize,
}

impl Tallies {
    const MOST_STRIPES: usize = 8;

    pub(super) fn new(cores: usize) -> Self {
        Self { threads: ThreadLocal::new(), threads_seen: AtomicUsize::new(0), stripes: cores.min(Self::MOST_STRIPES) }
    }

    #[inline(always)]
    pub(super) fn mine(&self) -> &Tally {
        self.threads.get_or(|| {
            let stripe = self.threads_seen.fetch_add(1, Relaxed) % self.stripes;
            Tally { counts: Counts::default(), stripe, unreported: AtomicI64::new(0) }.into()
        })
    }

    pub(super) fn get(&self, count: Count) -> u64 {
        self.threads.iter().map(|tally| tally.counts.get(count)).sum()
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
