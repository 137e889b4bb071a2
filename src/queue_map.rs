//! From queue ids to the caller's own values.

use crate::QueueId;
use crate::persistent::Slab;
use arc_swap::ArcSwap;
use smallvec::SmallVec;
use std::{fmt, sync::Arc};

/// The values of the queues that have, or have had, one index. There is nearly always one.
type Holders<V> = SmallVec<[(QueueId, Arc<V>); 1]>;

/// A map from a [`QueueId`] to whatever stands for that queue in your program, for threads to share.
///
/// A reader of a [`Router`](crate::Router) may get an id whose queue is deleted a moment later, and whose
/// [`index`](QueueId::index) goes to a new queue. An array indexed by it would then give the message to the wrong
/// subscriber. This map compares whole ids, so a stale one finds its own value or none.
///
/// Reading takes no lock and never waits. A change copies a few small pages and swaps them in.
///
/// Insert a queue's value inside the [edit](crate::Router::edit) that declares it, so that it is there before any
/// message can be routed to the queue. Remove it after deleting the queue.
///
/// ```
/// use leveret::{QueueMap, Router};
///
/// let (router, clients) = (Router::new(), QueueMap::new());
/// let ada = router.declare_queue("ada")?;
/// clients.insert(ada, "Ada's socket");
///
/// router.delete_queue("ada")?;
/// clients.remove(ada);
/// let bob = router.declare_queue("bob")?;
/// clients.insert(bob, "Bob's socket");
///
/// assert_eq!(ada.index(), bob.index());
/// let mut reached = Vec::new();
/// clients.for_each(&[ada, bob], |_, socket| reached.push(*socket));
/// assert_eq!(reached, ["Bob's socket"]);
/// # Ok::<(), leveret::TopologyError>(())
/// ```
pub struct QueueMap<V> {
    newest: ArcSwap<Slab<Holders<V>>>,
}

#[inline]
fn find<V>(values: &Slab<Holders<V>>, queue: QueueId) -> Option<&Arc<V>> {
    values.get(queue.index())?.iter().find(|(holder, _)| *holder == queue).map(|(_, value)| value)
}

impl<V> QueueMap<V> {
    /// An empty one.
    pub fn new() -> Self {
        Self { newest: ArcSwap::default() }
    }

    /// Visits the value of each of these queues that has one, as the map was when the call began.
    ///
    /// This is the way to deliver what [`Reader::route`](crate::Reader::route) returns: it touches no reference
    /// count. `visit` may change the map.
    #[inline]
    pub fn for_each(&self, queues: &[QueueId], mut visit: impl FnMut(QueueId, &V)) {
        if queues.is_empty() {
            return;
        }
        let values = self.newest.load();
        for &queue in queues {
            if let Some(value) = find(&values, queue) {
                visit(queue, value);
            }
        }
    }

    /// One queue's value, to keep: across an `.await`, for instance.
    pub fn get(&self, queue: QueueId) -> Option<Arc<V>> {
        find(&self.newest.load(), queue).cloned()
    }

    /// Gives a queue a value, and returns the one that it had. No other id is affected.
    pub fn insert(&self, queue: QueueId, value: V) -> Option<Arc<V>> {
        self.replace(queue, Some(Arc::new(value)))
    }

    /// Takes a queue's value out. It is dropped once the calls that are reading the map at this moment have returned.
    pub fn remove(&self, queue: QueueId) -> Option<Arc<V>> {
        self.replace(queue, None)
    }

    fn replace(&self, queue: QueueId, value: Option<Arc<V>>) -> Option<Arc<V>> {
        let before = self.newest.rcu(|values| {
            let mut values = Slab::clone(values);
            values.update(queue.index(), |place| {
                let mut holders = place.take().unwrap_or_default();
                holders.retain(|(holder, _)| *holder != queue);
                holders.extend(value.clone().map(|value| (queue, value)));
                *place = (!holders.is_empty()).then_some(holders);
            });
            values
        });
        find(&before, queue).cloned()
    }
}

impl<V> Default for QueueMap<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V: fmt::Debug> fmt::Debug for QueueMap<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.newest.load().iter().flatten().map(|(queue, value)| (queue, value))).finish()
    }
}
