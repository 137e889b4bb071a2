//! Changing the topology while publishers and consumers are running.
//!
//! An edit takes the writer's lock, commits its changes, and swaps in a new view. It then releases the lock before it
//! empties deleted queues and wakes the threads that the change affects.
//!
//! An auto-delete queue is *abandoned* when its last consumer is dropped. Dropping a consumer must not wait for the
//! writer's lock. So the queue's id goes into an inbox, and the queue is deleted either at once or by the lock's
//! present holder.

use super::Core;
use crate::engine::credit::ExchangeSet;
use crate::engine::queue::Queue;
use crate::engine::topology::{Consequences, View, Writer};
use crate::sync::{MutexGuard, epoch, fence, lock, try_lock};
use crate::{Edit, Topology, TopologyError};
use std::{convert::Infallible, sync::Arc};

/// Deletes the queues that were abandoned while the writer's lock was held. It does so on drop, in case the edit
/// panics.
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

    /// Changes a queue's capacity, and wakes publishers if that has made room. If a queue that drops its oldest
    /// messages is now over its capacity, the caller must remove the excess.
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

    /// Takes the writer's lock, after deleting any queue that was abandoned before this call.
    fn lock_writer(&self) -> MutexGuard<'_, Writer> {
        let writer = lock(&self.writer);
        if self.abandoned_queues.is_empty() {
            return writer;
        }
        self.commit_abandoned_queues(writer);
        lock(&self.writer)
    }

    /// Removes a consumer from a queue. If that abandons an auto-delete queue, the queue is deleted now, or else as
    /// soon as the edit that is under way ends. Never waits for that edit.
    pub(in crate::engine) fn detach(&self, queue: &Arc<Queue<T>>) {
        let is_abandoned = queue.detach();
        fence::after_rmw();
        if queue.is_deleted() {
            self.forget_deleted(queue);
            // The consumer may have begun to take a run of messages just as the queue was deleted. The rest of that run
            // is then still in the queue.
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
            // Either the thread that abandons a queue gets the lock, or the lock's last holder sees the queue in the
            // inbox.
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
        // Wakers, hooks and destructors run without the lock, since they may edit the topology too.
        drop(writer);
        self.follow_up(consequences);
        epoch::collect();
        Ok(output)
    }

    /// Does the part of a commit that can run the program's code: it empties deleted queues, wakes consumers and
    /// publishers, and reports ignored settings.
    fn follow_up(&self, Consequences { ignored, deleted, unbound, rerouted }: Consequences<T>) {
        // Payloads are dropped last, so that a destructor that panics or waits delays no wake-up.
        let _purged = Vec::from_iter(deleted.iter().map(|queue| {
            let purged = queue.delete(&self.rules);
            self.count_as_dropped(queue, &purged);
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
