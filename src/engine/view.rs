//! A snapshot together with the queues and counters that its ids stand for.

use super::counters::Tallies;
use super::queue::Queue;
use super::reach::{ExchangeSet, Reach};
use crate::persistent::Slab;
use crate::snapshot::ExchangeEntry;
use crate::{ExchangeId, QueueId, Snapshot};
use std::sync::Arc;

pub(super) struct View<T> {
    /// Higher for each commit.
    pub(super) version: u64,
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) queues: Slab<Arc<Queue<T>>>,
    pub(super) meters: Slab<Arc<Tallies>>,
    /// That of each exchange whose bindings all lead to queues.
    pub(super) reaches: Slab<Reach>,
    /// That of all bindings together, and that of the default exchange.
    pub(super) bound_reach: Reach,
    pub(super) default_reach: Reach,
    pub(super) queue_count: u64,
    /// A bit for the index, modulo 64, of each queue that has no slack.
    pub(super) small_queues: u64,
    /// Whether an `x-delayed-message` exchange has ever been declared. If not, no message's headers need a look.
    pub(super) has_delayed_exchange: bool,
    /// How many queues have a dead-letter exchange.
    pub(super) dead_lettering_queues: i64,
    /// The version of the last commit that may have opened a new way for a message.
    pub(super) last_addition: u64,
}

impl<T> View<T> {
    /// A queue that this view's snapshot named.
    #[inline(always)]
    pub(super) fn queue(&self, id: QueueId) -> &Arc<Queue<T>> {
        self.queues.get(id.index()).expect("the view has each of its snapshot's queues")
    }

    /// The queue with this id, unless that is stale.
    #[inline]
    pub(super) fn find_queue(&self, id: QueueId) -> Option<&Arc<Queue<T>>> {
        self.queues.get(id.index()).filter(|queue| queue.id() == id)
    }

    pub(super) fn queue_named(&self, name: &str) -> Option<&Arc<Queue<T>>> {
        self.snapshot.queue_id(name).map(|id| self.queue(id))
    }

    /// The counters of an exchange that this view's snapshot named.
    #[inline(always)]
    pub(super) fn meter(&self, id: ExchangeId) -> &Tallies {
        self.meters.get(id.index()).expect("the view has a meter for each of its snapshot's exchanges")
    }

    /// Whether any of these queues has no slack, so that a message for them cannot be accepted on credit.
    #[inline(always)]
    pub(super) fn has_small_queue(&self, queues: &[QueueId]) -> bool {
        let may_be_small = |id: &&QueueId| self.small_queues >> (id.index() % 64) & 1 == 1;
        queues.iter().filter(may_be_small).any(|&id| self.queue(id).limits.slack() == 0)
    }

    /// The reach of a message with no `CC` or `BCC`, or `None` if routing it might fail.
    pub(super) fn reach(&self, exchange: &ExchangeEntry) -> Option<Reach> {
        let own = self.reaches.get(exchange.id.index()).filter(|_| exchange.declared.alternate().is_none());
        let reach = match (own, exchange.matcher.most_matches()) {
            _ if exchange.is_default() => Reach { width: 1, ..self.default_reach },
            (Some(own), Some(most)) => Reach { width: own.width.min(most), ..*own },
            _ if self.snapshot.plugin_count > 0 => return None,
            _ => Reach { exchanges: ExchangeSet::DEFAULT, ..self.bound_reach },
        };
        Some(Reach { width: reach.width.min(self.queue_count), ..reach })
    }
}

impl<T> Clone for View<T> {
    fn clone(&self) -> Self {
        let (snapshot, queues) = (Arc::clone(&self.snapshot), self.queues.clone());
        Self { snapshot, queues, meters: self.meters.clone(), reaches: self.reaches.clone(), ..*self }
    }
}
