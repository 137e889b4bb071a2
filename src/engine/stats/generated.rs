//! One row of statistics for all the queues with generated names.
//!
//! Such queues come and go with their subscribers, so a row for each would make a monitoring system keep an unbounded
//! number of series. The row sums the existing queues and the final counts of the deleted ones.

use super::{Metrics, QueueStats, is_gauge};
use crate::topology::GENERATED_PREFIX;
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Default)]
pub(in crate::engine) struct GeneratedQueues(Mutex<GeneratedTotals>);

#[derive(Default)]
struct GeneratedTotals {
    /// The sum of the deleted queues' counts of events.
    deleted: Option<QueueStats>,
    /// The last row that was reported. No count of events may fall below it.
    reported: QueueStats,
}

impl GeneratedQueues {
    pub(in crate::engine) fn is_generated(name: &str) -> bool {
        name.starts_with(GENERATED_PREFIX)
    }

    /// Adds a deleted queue's final counts to the row, if the queue's name was generated. Call this only after the
    /// queue has been removed from the topology, so that [`sum`](Self::sum) does not count the queue twice.
    pub(in crate::engine) fn note_deleted(&self, name: &str, stats: impl FnOnce() -> QueueStats) {
        if Self::is_generated(name) {
            let (stats, mut totals) = (stats(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
            totals.deleted =
                Some(totals.deleted.unwrap_or_default().combined(stats, |it| !is_gauge(it), u64::saturating_add));
        }
    }

    /// The row's name and statistics, or `None` if there has never been such a queue.
    ///
    /// `living` returns the statistics of the existing queues. It is called after the deleted queues have been read, so
    /// that no queue is counted twice. A queue that is just being deleted may be missed, so each count of events is
    /// raised to at least its last reported value.
    pub(in crate::engine) fn sum(&self, living: impl FnOnce() -> Vec<QueueStats>) -> Option<(Arc<str>, QueueStats)> {
        let totals = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let deleted = totals().deleted;
        let sum = deleted.into_iter().chain(living()).reduce(QueueStats::plus);
        let mut totals = totals();
        let sum = sum.or((totals.reported != QueueStats::default()).then(QueueStats::default))?;
        totals.reported = sum.combined(totals.reported, |field| !is_gauge(field), u64::max);
        Some((Metrics::GENERATED_QUEUES.into(), totals.reported))
    }
}
