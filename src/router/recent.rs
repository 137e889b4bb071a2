//! Lets queues that are declared with equal options share one copy of those options and of the settings that follow
//! from them. That saves memory and time when a topology has many queues.

use crate::snapshot::QueueEntry;
use crate::{QueueId, QueueOptions, Snapshot};
use std::collections::VecDeque;

/// How many different sets of options are remembered. Declarations usually alternate between a few, such as those of a
/// work queue, its retry queue and its dead-letter queue.
const KINDS: usize = 8;

/// The last queue that was declared with each set of options, newest first. It holds only ids, so it keeps nothing
/// alive.
#[derive(Default)]
pub(super) struct RecentQueues(VecDeque<QueueId>);

impl RecentQueues {
    /// Notes that `id` is being declared, and returns an earlier queue with the same options.
    pub(super) fn replace<'s>(
        &mut self,
        id: QueueId,
        options: &QueueOptions,
        snapshot: &'s Snapshot,
    ) -> Option<&'s QueueEntry> {
        let is_alike = |&other: &QueueId| snapshot.queue(other).is_some_and(|queue| queue.options == *options);
        let alike = self.0.iter().position(is_alike).and_then(|place| self.0.remove(place));
        self.0.truncate(KINDS - 1);
        self.0.push_front(id);
        snapshot.queue_entry(alike?)
    }
}
