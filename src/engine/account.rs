//! What routing tells one publisher.

use super::message::Returned;
use super::view::View;
use crate::QueueId;
use crate::sync::Stack;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crossbeam_utils::CachePadded;
use std::sync::Arc;

/// What became of the messages since the last [`flush`](crate::Publisher::flush).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flushed {
    /// Messages that were bound for a queue at least.
    pub routed: u64,
    /// Messages that were bound for none.
    pub unroutable: u64,
    /// Copies that full queues refused.
    pub rejected: u64,
}

impl Flushed {
    pub(super) fn since(self, earlier: Self) -> Self {
        Self {
            routed: self.routed - earlier.routed,
            unroutable: self.unroutable - earlier.unroutable,
            rejected: self.rejected - earlier.rejected,
        }
    }
}

#[derive(Default)]
struct Totals {
    settled: AtomicU64,
    unroutable: AtomicU64,
    rejected: AtomicU64,
}

/// One thread at a time routes a publisher's messages, and so writes here.
pub(super) struct Account<T> {
    /// Apart from the rest, which the publisher reads for every message.
    totals: CachePadded<Totals>,
    /// Blocking queues that this publisher's messages have left full.
    pub(super) filled: Stack<Vec<QueueId>>,
    returned: Stack<Returned<T>>,
    returned_ever: AtomicU64,
}

impl<T> Account<T> {
    pub(super) fn new() -> Self {
        let (totals, filled, returned, returned_ever) = Default::default();
        Self { totals, filled, returned, returned_ever }
    }

    /// Adds messages whose copies are all in their queues.
    #[inline]
    pub(super) fn settle(&self, outcome: Flushed) {
        let add = |total: &AtomicU64, amount, order| total.store(total.load(Relaxed) + amount, order);
        add(&self.totals.unroutable, outcome.unroutable, Relaxed);
        add(&self.totals.rejected, outcome.rejected, Relaxed);
        // Release: pairs with the Acquire in `totals_of`, so a flush comes after the pushes.
        add(&self.totals.settled, outcome.routed + outcome.unroutable, Release);
    }

    /// The totals, once all of so many messages are settled.
    pub(super) fn totals_of(&self, accepted: u64) -> Option<Flushed> {
        (self.totals.settled.load(Acquire) == accepted).then(|| {
            let unroutable = self.totals.unroutable.load(Relaxed);
            Flushed { routed: accepted - unroutable, unroutable, rejected: self.totals.rejected.load(Relaxed) }
        })
    }

    pub(super) fn hand_back(&self, message: Returned<T>) {
        self.returned_ever.fetch_add(1, Relaxed);
        self.returned.push(message);
    }

    pub(super) fn returned_ever(&self) -> u64 {
        self.returned_ever.load(Relaxed)
    }

    pub(super) fn take_returned(&self) -> Vec<Returned<T>> {
        self.returned.take_all().collect()
    }
}

/// Whose messages are being routed, and by which topology.
pub(super) struct Context<T> {
    pub(super) view: Arc<View<T>>,
    pub(super) account: Arc<Account<T>>,
}

impl<T> Context<T> {
    /// Whether only bindings have changed, so that copies from before and after can share a parcel.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.account, &earlier.account) && self.view.declarations == earlier.view.declarations
    }
}

impl<T> Clone for Context<T> {
    fn clone(&self) -> Self {
        Self { view: Arc::clone(&self.view), account: Arc::clone(&self.account) }
    }
}
