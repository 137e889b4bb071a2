//! The calls that act on the messages in queues without consuming them: peeking, purging, changing a capacity, and
//! taking all messages back at the end.

use super::Engine;
use crate::engine::deliver::Dispatcher;
use crate::engine::message::Delivery;
use crate::engine::queue::Queue;
use crate::engine::stats::Count;
use crate::sync::{Item, lock};
use crate::{Overflow, TopologyError};
use std::sync::Arc;

/// # Managing queues
impl<T> Engine<T> {
    /// Returns up to `most` of the messages that are ready in a queue, in the order of their delivery. They stay in the
    /// queue, and do not count as delivered. Delayed messages, and those that shared consumers hold, are left out.
    ///
    /// The returned deliveries share their payloads with the queue, so a consumer cannot move those payloads out while
    /// the deliveries exist.
    ///
    /// ```
    /// let engine = leveret::Engine::start()?;
    /// engine.declare_queue("jobs")?;
    /// (1..=3).try_for_each(|job| engine.publish("", "jobs", job).map(drop))?;
    /// assert!(engine.peek("jobs", 2)?.iter().map(|job| *job.payload()).eq([1, 2]));
    /// assert_eq!(engine.stats().depth, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn peek(&self, queue: &str, most: usize) -> Result<Vec<Delivery<T>>, TopologyError> {
        let queue = self.existing_queue(queue)?;
        let messages = queue.peek(most, &self.core().rules);
        Ok(messages.into_iter().map(|message| Delivery::without_consumer(message, &queue.entry)).collect())
    }

    /// Drops a queue's messages, including delayed ones, and returns how many there were. Messages that a
    /// [`Publisher`](crate::Publisher) has handed to a worker may still arrive afterwards, so
    /// [`flush`](crate::Publisher::flush) first if that matters.
    pub fn purge(&self, queue: &str) -> Result<u64, TopologyError> {
        self.existing_queue(queue).map(|queue| self.core().purge(&queue))
    }

    /// Resizes a queue, which keeps its consumers and its bindings. Waits for any edit of the topology to end. Fails if
    /// there is no such queue, or if the capacity is zero and the queue blocks when full.
    ///
    /// If the queue holds more than the new capacity and its policy is to drop its oldest messages, it drops them now.
    /// Any other queue keeps its messages, and takes no more until it has room. The [topology](Self::topology) still
    /// shows the queue as it was declared, and [`QueueStats::capacity`](crate::QueueStats::capacity) shows the new
    /// capacity.
    ///
    /// ```
    /// use leveret::{Engine, QueueOptions};
    ///
    /// let engine = Engine::start()?;
    /// engine.declare_queue_with("jobs", QueueOptions::default().capacity(1))?;
    /// engine.publish("", "jobs", 1)?;
    /// assert!(engine.try_publish("", "jobs", 2).is_err());
    /// engine.set_capacity("jobs", 100)?;
    /// assert!(engine.try_publish("", "jobs", 2).is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set_capacity(&self, queue: &str, capacity: usize) -> Result<(), TopologyError> {
        let queue = self.core().resize(queue, capacity)?;
        if queue.limits.overflow == Overflow::DropHead {
            let _hold = self.core().hold(&queue);
            Dispatcher::run(self.core(), |dispatcher, _| dispatcher.trim(&queue, queue.inflow()));
        }
        Ok(())
    }

    /// Takes every message out of every queue, to save it elsewhere. It [shuts the engine down](Self::shutdown) first,
    /// unless that has been done.
    ///
    /// Each queue's ready messages come in order, followed by its delayed messages and waiting retries. A message that
    /// a consumer still holds is not included. If the consumer puts that message back, only another call of
    /// `take_remaining` returns it, so stop the consumers first.
    ///
    /// ```
    /// use leveret::{Engine, Message};
    /// use std::time::Duration;
    ///
    /// let engine = Engine::start()?;
    /// engine.declare_queue("jobs")?;
    /// engine.send(Message::new("", "jobs", "tomorrow").delay(Duration::from_secs(86_400)))?;
    /// engine.publish("", "jobs", "today")?;
    /// engine.shutdown()?;
    /// assert!(engine.take_remaining().into_iter().map(|job| job.into_payload()).eq(["today", "tomorrow"]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn take_remaining(&self) -> Vec<Delivery<T>> {
        // A worker's panic is for `shutdown` to report, and is no reason to keep the messages.
        let _ = self.shutdown();
        let (core, view) = (self.core(), self.core().view());
        let timer_lock = lock(&core.timer_lock);
        let purged = Vec::from_iter(view.queues.iter().map(|queue| (queue, queue.purge(&core.rules))));
        drop(timer_lock);

        let mut remaining = Vec::new();
        for (queue, items) in purged.into_iter().filter(|(_, items)| !items.is_empty()) {
            let (before, deliver) = (remaining.len(), |message| Delivery::without_consumer(message, &queue.entry));
            for item in items {
                match item {
                    Item::One(message) => remaining.push(deliver(message)),
                    Item::Run(run) => remaining.extend(run.open().map(deliver)),
                }
            }
            let count = (remaining.len() - before) as u64;
            core.tallies.add(Count::Delivered, count);
            queue.count_handed_back(count);
            core.free_room(queue, count);
            core.note_progress(queue);
        }
        // A queue can look empty while it is being purged, so a consumer may have gone to sleep and must look again.
        view.queues.iter().for_each(|queue| queue.wake_consumers());
        remaining
    }

    fn existing_queue(&self, name: &str) -> Result<Arc<Queue<T>>, TopologyError> {
        self.core().queue_named(name).ok_or_else(|| TopologyError::UnknownQueue(name.into()))
    }
}
