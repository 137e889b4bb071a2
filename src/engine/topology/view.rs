//! A view: one immutable version of the topology, with everything that delivering a message needs.
//!
//! Routing on the view's [`Snapshot`] yields ids. The view maps those ids to the live queues and counters, and holds
//! each exchange's [`Reach`]: bounds on the queues that one message to the exchange can get into. The reach decides how
//! many messages may be accepted *on credit*, without a check for room. Cloning a view is cheap, because a clone shares
//! the unchanged parts of its tables with the original.

use crate::engine::credit::{ExchangeSet, Reach};
use crate::engine::queue::Queue;
use crate::engine::stats::Tallies;
use crate::persistent::Slab;
use crate::snapshot::ExchangeEntry;
use crate::{ExchangeId, QueueId, Snapshot};
use std::sync::Arc;

pub(in crate::engine) struct View<T> {
    /// Rises by one with each commit.
    pub(in crate::engine) version: u64,
    pub(in crate::engine) snapshot: Arc<Snapshot>,
    pub(in crate::engine) queues: Slab<Arc<Queue<T>>>,
    pub(in crate::engine) exchange_counts: Slab<Arc<Tallies>>,
    /// The reach of each exchange that has no binding to another exchange.
    pub(in crate::engine) reaches: Slab<Reach>,
    /// The reach of all bindings to queues together. It stands in for an exchange that can pass messages to other
    /// exchanges.
    pub(in crate::engine) bound_reach: Reach,
    /// The reach of the default exchange, which leads to every queue.
    pub(in crate::engine) default_reach: Reach,
    pub(in crate::engine) queue_count: u64,
    /// A quick test for *small* queues, which have no slack and so take no message on credit. Each small queue sets the
    /// bit of its index modulo 64, so a queue whose bit is clear is not small.
    pub(in crate::engine) small_queues: u64,
    /// Whether an `x-delayed-message` exchange has ever been declared. If not, no message's headers need to be searched
    /// for a delay.
    pub(in crate::engine) has_delayed_exchange: bool,
    /// How many queues have a dead-letter exchange.
    pub(in crate::engine) dead_lettering_queues: i64,
    /// The version of the last commit that may have given a message a new route. The engine caches a graph of where
    /// each queue's dead letters can go, and must rebuild a graph that is older than this.
    pub(in crate::engine) last_addition: u64,
}

impl<T> View<T> {
    /// The queue with an id that came from this view's snapshot.
    #[inline(always)]
    pub(in crate::engine) fn queue(&self, id: QueueId) -> &Arc<Queue<T>> {
        self.queues.get(id.index()).expect("the view has each of its snapshot's queues")
    }

    /// The queue with this id, or `None` if that queue has been deleted.
    #[inline]
    pub(in crate::engine) fn find_queue(&self, id: QueueId) -> Option<&Arc<Queue<T>>> {
        self.queues.get(id.index()).filter(|queue| queue.id() == id)
    }

    pub(in crate::engine) fn queue_named(&self, name: &str) -> Option<&Arc<Queue<T>>> {
        self.snapshot.queue_id(name).map(|id| self.queue(id))
    }

    /// The counters of the exchange with an id that came from this view's snapshot.
    #[inline(always)]
    pub(in crate::engine) fn counts_of(&self, id: ExchangeId) -> &Tallies {
        self.exchange_counts.get(id.index()).expect("the view has counters for each of its snapshot's exchanges")
    }

    /// Whether any of these queues has no slack, so that a message for them cannot be accepted on credit.
    #[inline(always)]
    pub(in crate::engine) fn has_small_queue(&self, queues: &[QueueId]) -> bool {
        let may_be_small = |id: &&QueueId| self.small_queues >> (id.index() % 64) & 1 == 1;
        queues.iter().filter(may_be_small).any(|&id| self.queue(id).limits.slack() == 0)
    }

    /// The reach of a message to this exchange, provided that the message has no `CC` or `BCC` header. Returns `None`
    /// if routing might fail at an unsupported plugin exchange, since a message that is accepted on credit can no
    /// longer be refused.
    pub(in crate::engine) fn reach(&self, exchange: &ExchangeEntry) -> Option<Reach> {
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
        Self { snapshot, queues, exchange_counts: self.exchange_counts.clone(), reaches: self.reaches.clone(), ..*self }
    }
}
