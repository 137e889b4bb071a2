//! One queue, as its sole consumer reads it.
//!
//! A [`Subscription`] takes messages from the queue's lock-free list or from its locked store, whichever has the next
//! one. It counts each message as delivered, and works out how many messages the queue lost before that one.

use crate::engine::core::Core;
use crate::engine::deliver::Dispatcher;
use crate::engine::error::ConsumeError;
use crate::engine::message::{Delivery, QueueName, Sealed};
use crate::engine::queue::{Chunk, Queue, Queued, Reader};
use crate::{DeathReason, QueueId};
use std::sync::Arc;

/// The sole right to consume a queue. Dropping the subscription deletes the queue if that is auto-delete.
pub(super) struct Subscription<T> {
    pub(super) queue: Arc<Queue<T>>,
    pub(super) reader: Reader,
    pub(super) name: QueueName,
    pub(super) id: QueueId,
    /// How many messages the queue lost just before the ones that were last taken.
    pub(super) missed: u64,
    core: Arc<Core<T>>,
}

/// Looks up a queue, and registers a sole or a shared consumer with it.
pub(super) fn attach<T>(core: &Core<T>, name: &str, is_sole: bool) -> Result<Arc<Queue<T>>, ConsumeError> {
    let queue = core.queue_named(name).ok_or_else(|| ConsumeError::UnknownQueue(name.into()))?;
    if queue.attach(is_sole) { Ok(queue) } else { Err(ConsumeError::InUse(name.into())) }
}

/// Dead-letters or drops a message that a consumer has found expired before the queue's timer did.
#[cold]
pub(super) fn expire<T>(core: &Core<T>, queue: &Arc<Queue<T>>, queued: Queued<T>) {
    core.free_room(queue, 1);
    Dispatcher::run(core, |dispatcher, _| dispatcher.evict(queue, queued.message, DeathReason::Expired));
}

impl<T> Subscription<T> {
    pub(super) fn new(core: &Arc<Core<T>>, name: &str) -> Result<Self, ConsumeError> {
        let queue = attach(core, name, true)?;
        let (reader, name, id) = (Reader::new(), QueueName::new(&queue.entry), queue.id());
        Ok(Self { queue, reader, name, id, missed: 0, core: Arc::clone(core) })
    }

    /// Takes the oldest message, unless that message is in the queue's store.
    #[inline(always)]
    pub(super) fn take_unlocked(&mut self, core: &Core<T>) -> Option<Sealed<T>> {
        let message = self.queue.take(&mut self.reader)?;
        self.took(core, 1);
        Some(message)
    }

    /// Takes the next message. Only a pointer is returned, since that is cheaper to pass up through the callers than a
    /// whole [`Delivery`]. [`deliver`](Self::deliver) makes the delivery at the end.
    #[inline(always)]
    pub(super) fn take(&mut self, core: &Core<T>) -> Option<Sealed<T>> {
        self.take_unlocked(core).or_else(|| if self.queue.has_used_store() { self.take_any(core) } else { None })
    }

    /// Takes the next message from the store or the list. It loops because messages can move from the list to the store
    /// between two checks.
    #[inline(never)]
    fn take_any(&mut self, core: &Core<T>) -> Option<Sealed<T>> {
        while self.queue.is_worth_another_try(&mut self.reader) {
            let message = if self.queue.has_locked() { self.take_locked(core) } else { self.take_unlocked(core) };
            if message.is_some() {
                return message;
            }
        }
        None
    }

    fn take_locked(&mut self, core: &Core<T>) -> Option<Sealed<T>> {
        // An expired message becomes a dead letter. The hold keeps drains and other consumers waiting until that has
        // arrived.
        let has_dead_letters = self.queue.entry.settings.dead_letter_exchange.is_some();
        let _hold = has_dead_letters.then(|| core.hold(&self.queue));
        while let Some((queued, outflow)) = self.queue.pop_locked(&core.rules) {
            if !queued.has_expired(&core.rules) {
                core.count_received(&self.queue, 1);
                self.missed = self.queue.missed(outflow, queued.refusals);
                return Some(queued.message);
            }
            expire(core, &self.queue, queued);
        }
        None
    }

    /// Takes up to `most` of the oldest messages.
    #[inline]
    pub(super) fn take_chunk(&mut self, core: &Core<T>, most: usize, singles: &mut Vec<Sealed<T>>) -> Option<Chunk<T>> {
        let most = if self.queue.has_unreported_refusals() { 1 } else { most };
        let Some(chunk) = self.queue.take_chunk(&mut self.reader, most, singles) else {
            singles.push(self.queue.has_used_store().then(|| self.take_any(core))??);
            return Some(Chunk::Singles(1));
        };
        self.took(core, chunk.len() as u64);
        Some(chunk)
    }

    #[inline(always)]
    fn took(&mut self, core: &Core<T>, count: u64) {
        core.count_received(&self.queue, count);
        self.missed = self.queue.missed_in_list(&self.reader, count);
    }

    #[inline(always)]
    pub(super) fn deliver(&self, message: Sealed<T>, missed: u64) -> Delivery<T> {
        Delivery { message, queue: self.name.clone(), queue_id: self.id, missed }
    }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.queue.notifier.disconnect();
        self.core.detach(&self.queue);
    }
}
