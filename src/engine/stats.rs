//! Counters. They can be read at any time, always add up, and are exact once the engine is at rest.

use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crossbeam_utils::CachePadded;

/// What an engine has done. The first three count messages, and the rest count copies.
///
/// `published == routed + unroutable`, and `enqueued == delivered + dropped + depth`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EngineStats {
    /// Messages that routing has dealt with. Those still in a ring do not count yet.
    pub published: u64,
    /// Those that were bound for a queue at least.
    pub routed: u64,
    /// Those that were bound for none.
    pub unroutable: u64,
    /// Copies that queues accepted.
    pub enqueued: u64,
    /// Copies that consumers received.
    pub delivered: u64,
    /// Copies that were dropped from the head of a full queue, purged, or deleted with their queue.
    pub dropped: u64,
    /// Copies that full queues refused.
    pub rejected: u64,
    /// Copies that are queued now.
    pub depth: u64,
}

/// The messages that were published to one exchange. `published == routed + unroutable`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeStats {
    /// Messages that routing has dealt with.
    pub published: u64,
    /// Those that were bound for a queue at least.
    pub routed: u64,
    /// Those that were bound for none.
    pub unroutable: u64,
}

/// The messages that were bound for one queue. `enqueued == delivered + dropped + depth`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Accepted.
    pub enqueued: u64,
    /// Received by a consumer.
    pub delivered: u64,
    /// Dropped from the head when it was full, or purged.
    pub dropped: u64,
    /// Refused when it was full.
    pub rejected: u64,
    /// Queued now.
    pub depth: u64,
}

/// `N` counters, with a stripe for each worker so that no two write to one cache line.
pub(super) struct Meter<const N: usize>(Box<[CachePadded<[AtomicU64; N]>]>);

/// Routed and unroutable messages.
pub(super) type MessageMeter = Meter<2>;
/// Enqueued, rejected and dropped copies.
pub(super) type CopyMeter = Meter<3>;

impl<const N: usize> Meter<N> {
    pub(super) fn new(stripes: usize) -> Self {
        Self((0..stripes).map(|_| std::array::from_fn(|_| AtomicU64::new(0)).into()).collect())
    }

    #[inline]
    pub(super) fn add(&self, stripe: usize, amounts: [u64; N]) {
        for (counter, amount) in self.0[stripe].iter().zip(amounts).filter(|&(_, amount)| amount > 0) {
            counter.fetch_add(amount, Relaxed);
        }
    }

    fn totals(&self) -> [u64; N] {
        std::array::from_fn(|at| self.0.iter().map(|stripe| stripe[at].load(Relaxed)).sum())
    }
}

impl ExchangeStats {
    pub(super) fn read(meter: &MessageMeter) -> Self {
        let [routed, unroutable] = meter.totals();
        Self { published: routed + unroutable, routed, unroutable }
    }
}

impl EngineStats {
    pub(super) fn read(messages: &MessageMeter, copies: &CopyMeter, depths: impl Iterator<Item = u64>) -> Self {
        let ExchangeStats { published, routed, unroutable } = ExchangeStats::read(messages);
        let [enqueued, rejected, dropped] = copies.totals();
        // A worker counts a batch after pushing it, so the queues may be ahead of `enqueued`.
        let dropped = dropped.min(enqueued);
        let depth = depths.sum::<u64>().min(enqueued - dropped);
        Self {
            published,
            routed,
            unroutable,
            enqueued,
            delivered: enqueued - dropped - depth,
            dropped,
            rejected,
            depth,
        }
    }
}
