//! The raw counters behind the statistics.
//!
//! A counter that every thread wrote would make its cache line move between cores for each message. So each thread has
//! a [`Tally`] of its own, and a reader sums the [`Tallies`]. All accesses are relaxed, and the counters order no other
//! memory.

use crate::sync::{PerThread, ThreadId};
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

/// The kinds of event that are counted. The fields of the public statistics say what each means.
#[derive(Clone, Copy)]
pub(in crate::engine) enum Count {
    Routed,
    Unroutable,
    Refused,
    Passed,
    RoutedByWorkers,
    Enqueued,
    Delivered,
    Rejected,
    /// A copy that a full queue with `RejectPublishDlx` has dead-lettered without taking it.
    RefusedAndDeadLettered,
    Dropped,
    DeadLettered,
    Requeued,
}

/// One counter for each kind of event, which any thread may add to.
#[derive(Default)]
pub(in crate::engine) struct Counts([AtomicU64; Count::Requeued as usize + 1]);

impl Counts {
    #[inline(always)]
    pub(in crate::engine) fn add(&self, count: Count, amount: u64) {
        if amount > 0 {
            self.0[count as usize].fetch_add(amount, Relaxed);
        }
    }

    #[inline]
    pub(in crate::engine) fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Relaxed)
    }
}

/// One thread's share of some counts. Only that thread writes it, so adding needs no read-modify-write.
#[derive(Default)]
pub(in crate::engine) struct Tally {
    counts: Counts,
    /// The copies that this thread has queued, less those that it has taken, since it last updated the total that the
    /// engine's limit on messages is checked against.
    pub(in crate::engine) unreported: AtomicI64,
}

impl Tally {
    #[inline(always)]
    pub(in crate::engine) fn add(&self, count: Count, amount: u64) {
        self.counts.0[count as usize].store(self.counts.get(count) + amount, Relaxed);
    }

    pub(in crate::engine) fn get(&self, count: Count) -> u64 {
        self.counts.get(count)
    }
}

/// The counts of the engine or of one exchange, kept for each thread and summed when they are read.
#[derive(Default)]
pub(in crate::engine) struct Tallies(PerThread<CachePadded<Tally>>);

impl Tallies {
    #[inline(always)]
    pub(in crate::engine) fn of<'a>(&'a self, thread: &'a ThreadId) -> &'a Tally {
        self.0.get(thread)
    }

    /// Adds to the calling thread's share.
    pub(in crate::engine) fn add(&self, count: Count, amount: u64) {
        self.of(&ThreadId::current()).add(count, amount);
    }

    pub(in crate::engine) fn get(&self, count: Count) -> u64 {
        self.0.iter().map(|tally| tally.counts.get(count)).sum()
    }
}
