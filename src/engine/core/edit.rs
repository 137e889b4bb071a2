//! Changing the topology under publishers and consumers.

use super::Core;
use crate::engine::credit::ExchangeSet;
use crate::engine::queue::Queue;
use crate::engine::topology::{Consequences, View, Writer};
use crate::sync::{MutexGuard, epoch, fence, lock, try_lock};
use crate::{Edit, Topology, TopologyError};
use std::{convert::Infallible, sync::Arc};

/// Deletes the queues that were abandoned while the writer's lock was held, even if that ended in a panic.
struct DeleteAbandonedOnDrop<'a, T>(&'a Core<T>);

impl<T> Drop for DeleteAbandonedOnDrop<'_, T> {
    fn drop(&mut self) {
        self.0.delete_abandoned_queues();
    }
}

impl<T> Core<T> {
    pub(in crate::engine) fn edit<R, E>(&self, changes: impl FnOnce(&mut Edit) -> Result<R, E>) -> Result<R, E> {
        let _delete_abandoned = DeleteAbandonedOnDrop(self);
        self.commit(self.lock_writer(), changes)
    }

    pub(in crate::engine) fn topology(&self) -> Topology {
        let _delete_abandoned = DeleteAbandonedOnDrop(self);
        self.lock_writer().editor.topology()
    }

    /// Changes a queue's capacity, and tells the publishers. The caller sees to a queue that now has to drop messages.
    pub(in crate::engine) fn resize(&self, name: &str, capacity: usize) -> Result<Arc<Queue<T>>, TopologyError> {
        let _delete_abandoned = DeleteAbandonedOnDrop(self);
        let mut writer = self.lock_writer();
        let queue = self.queue_named(name).ok_or_else(|| TopologyError::UnknownQueue(name.into()))?;
        if capacity == 0 && queue.limits.blocks() {
            return Err(TopologyError::NoCapacity(name.into()));
        }
        let mut view = self.with_view(View::clone);
        writer.resize(&mut view, &queue, capacity);
        self.swap_view(view);
        drop(writer);
        fence::full();
        queue.report_if_full(&self.budget);
        queue.report_room(u64::MAX, &self.budget);
        Ok(queue)
    }

    /// A queue that was abandoned before this call is gone by the time that it has the lock.
    fn lock_writer(&self) -> MutexGuard<'_, Writer> {
        let writer = lock(&self.writer);
        if self.abandoned_queues.is_empty() {
            return writer;
        }
        self.commit_abandoned_queues(writer);
        lock(&self.writer)
    }

    /// Gives up a consumer's place on a queue. Never waits: an auto-delete queue goes now, or else as soon as the
    /// edit that is under way is over.
    pub(in crate::engine) fn detach(&self, queue: &Arc<Queue<T>>) {
        let is_abandoned = queue.detach();
        fence::after_rmw();
        if queue.is_deleted() {
            self.forget_deleted(queue);
            // The consumer may have been in the middle of a run that the deletion did not see.
            self.purge(queue);
        } else if is_abandoned {
            self.abandoned_queues.push(queue.id());
            self.delete_abandoned_queues();
        }
        self.purge_if_ownerless([queue]);
        self.note_progress(queue);
    }

    fn delete_abandoned_queues(&self) {
        loop {
            // Either whoever abandons a queue gets the lock, or whoever held it sees the queue.
            fence::full();
            let writer = if self.abandoned_queues.is_empty() { None } else { try_lock(&self.writer) };
            match writer {
                Some(writer) => self.commit_abandoned_queues(writer),
                None => return,
            }
        }
    }

    fn commit_abandoned_queues(&self, writer: MutexGuard<Writer>) {
        let Ok(()) = self.commit(writer, |edit| {
            self.abandoned_queues.drain().for_each(|queue| edit.destroy_queue(queue));
            Ok::<_, Infallible>(())
        });
    }

    fn commit<R, E>(
        &self,
        mut writer: MutexGuard<Writer>,
        changes: impl FnOnce(&mut Edit) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut edit = writer.editor.begin();
        let output = changes(&mut edit)?;
        let Some(events) = edit.commit() else { return Ok(output) };
        let mut view = self.with_view(View::clone);
        let consequences = writer.update(&mut view, events, &self.rules, &self.budget);
        self.swap_view(view);
        // Wakers, hooks and destructors run without the lock, as they may edit too.
        drop(writer);
        self.follow_up(consequences);
        epoch::collect();
        Ok(output)
    }

    fn follow_up(&self, Consequences { ignored, deleted, unbound, rerouted }: Consequences<T>) {
        // Payloads are dropped last, so that one that panics or waits keeps nobody from hearing of the change.
        let _purged = Vec::from_iter(deleted.iter().map(|queue| {
            let purged = queue.delete(&self.rules);
            self.write_off(queue, &purged);
            self.generated_queues.note_deleted(queue.name(), || queue.stats());
            self.forget_deleted(queue);
            queue.wake_consumers();
            self.note_progress(queue);
            purged
        }));
        deleted.iter().chain(&unbound).for_each(|queue| queue.wake_publishers());
        if rerouted != ExchangeSet::default() {
            self.wake_publishers(rerouted);
        } else if !deleted.is_empty() || !unbound.is_empty() {
            self.budget.wake_publishers();
        }
        ignored.iter().for_each(|(name, setting)| (self.on_ignored)(name, setting));
    }
}
