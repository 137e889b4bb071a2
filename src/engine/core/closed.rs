//! Telling whether a queue can still get a message after the engine has ended. The queue's consumers get the error
//! `RecvError::Closed` only when it cannot.
//!
//! Nothing is published any more by then. But the queue's own held or delayed messages can still become ready. And a
//! message in another queue can still be rejected or expire, and arrive as a dead letter. The [`DeadLetterGraph`] tells
//! which other queues have to be checked.

use super::Core;
use super::dead_letter_graph::DeadLetterGraph;
use crate::QueueId;
use crate::engine::queue::Queue;
use crate::engine::topology::View;
use crate::sync::lock;
use std::sync::Arc;

impl<T> Core<T> {
    /// Whether the queue has a message, or may still get one. Call this only once the engine has ended.
    ///
    /// After `true`, the queue's consumers are woken when the answer may have changed. After `false`, the caller must
    /// check the queue once more, and will then find every message that will ever come.
    pub(in crate::engine) fn may_receive_more(&self, queue: &Arc<Queue<T>>) -> bool {
        if !self.is_anything_on_its_way(queue) {
            return false;
        }
        self.watchers.add(queue);
        self.is_anything_on_its_way(queue)
    }

    fn is_anything_on_its_way(&self, queue: &Queue<T>) -> bool {
        let view = self.view();
        let sources = self.sources_of_dead_letters(&view, queue.id());
        loop {
            let arrivals = self.arrivals();
            let own = queue.backlog();
            // A ready message counts too: another consumer may take it first, and then put it back.
            if own.held + own.waiting() > 0 || sources.iter().any(|source| may_dead_letter(source)) {
                return true;
            }
            if self.arrivals() == arrivals {
                return false;
            }
        }
    }

    /// The other queues whose dead letters can reach this queue.
    fn sources_of_dead_letters<'v>(&self, view: &'v View<T>, queue: QueueId) -> Vec<&'v Arc<Queue<T>>> {
        if view.dead_lettering_queues == 0 {
            return Vec::new();
        }
        // A queue passes a dead letter on only if a shared consumer can reject it, the queue can overflow, or the queue
        // has a TTL.
        let passes_on = |id| {
            let queue = view.find_queue(id);
            queue.is_some_and(|it| it.is_shared() || !it.limits.blocks() || it.entry.settings.message_ttl.is_some())
        };
        let sources = self.dead_letter_graph_of(view).sources(queue, passes_on);
        sources.into_iter().filter_map(|id| view.find_queue(id)).collect()
    }

    /// The cached graph, which is rebuilt if a commit may have added a route since.
    fn dead_letter_graph_of(&self, view: &View<T>) -> Arc<DeadLetterGraph> {
        if let Some(graph) = lock(&self.dead_letter_graph).as_ref().filter(|it| it.version >= view.last_addition) {
            return Arc::clone(graph);
        }
        let graph = Arc::new(DeadLetterGraph::new(view.version, &view.snapshot, &self.topology()));
        *lock(&self.dead_letter_graph) = Some(Arc::clone(&graph));
        graph
    }
}

/// Whether one of the queue's present messages may still be rejected or expire.
fn may_dead_letter<T>(queue: &Queue<T>) -> bool {
    let backlog = queue.backlog();
    backlog.held > 0 || backlog.may_expire || (backlog.waiting() > 0 && queue.is_shared())
}
