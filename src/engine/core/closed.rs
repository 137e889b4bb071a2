//! Whether a message can still come to a queue of an engine that has ended.
//!
//! Nothing is published any more by then. But a message that is held or delayed can come back to its queue, and a
//! message in another queue can still be rejected or expire, and come as a dead letter.

use super::Core;
use super::dead_letter_graph::DeadLetterGraph;
use crate::QueueId;
use crate::engine::queue::Queue;
use crate::engine::topology::View;
use crate::sync::lock;
use std::sync::Arc;

impl<T> Core<T> {
    /// If it returns `true`, the queue's consumers are woken when the answer may have changed. If it returns `false`, one
    /// more look at the queue finds all that will ever come. Call it only once the engine has ended.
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
            if own.held + own.delayed > 0 || sources.iter().any(|source| may_give_up_on_a_message(source)) {
                return true;
            }
            if self.arrivals() == arrivals {
                return false;
            }
        }
    }

    fn sources_of_dead_letters<'v>(&self, view: &'v View<T>, queue: QueueId) -> Vec<&'v Arc<Queue<T>>> {
        if view.dead_lettering_queues == 0 {
            return Vec::new();
        }
        // A queue that is only read by a sole consumer, or by nobody, keeps a dead letter unless it has a limit.
        let passes_on = |id| {
            let queue = view.find_queue(id);
            queue.is_some_and(|it| it.is_shared() || !it.limits.blocks() || it.entry.settings.message_ttl.is_some())
        };
        let sources = self.dead_letter_graph_of(view).sources(queue, passes_on);
        sources.into_iter().filter_map(|id| view.find_queue(id)).collect()
    }

    fn dead_letter_graph_of(&self, view: &View<T>) -> Arc<DeadLetterGraph> {
        if let Some(graph) = lock(&self.dead_letter_graph).as_ref().filter(|it| it.version >= view.last_addition) {
            return Arc::clone(graph);
        }
        let graph = Arc::new(DeadLetterGraph::new(view.version, &view.snapshot, &self.topology()));
        *lock(&self.dead_letter_graph) = Some(Arc::clone(&graph));
        graph
    }
}

fn may_give_up_on_a_message<T>(queue: &Queue<T>) -> bool {
    let backlog = queue.backlog();
    backlog.held > 0 || backlog.may_expire || (backlog.waiting() > 0 && queue.is_shared())
}
