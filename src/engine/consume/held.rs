//! A message that a shared consumer has, until it says what became of it.

use crate::engine::clock::nanoseconds;
use crate::engine::core::Core;
use crate::engine::deliver::Dispatcher;
use crate::engine::message::Envelope;
use crate::engine::queue::{Queue, Queued};
use crate::{DeathReason, QueueId};
use std::{fmt, ops::Deref, sync::Arc, time::Duration};

/// A place among a queue's shared consumers. It lasts until the consumer and all that it holds are gone.
pub(super) struct Share<T> {
    pub(super) core: Arc<Core<T>>,
    pub(super) queue: Arc<Queue<T>>,
}

impl<T> Drop for Share<T> {
    fn drop(&mut self) {
        self.core.detach(&self.queue);
    }
}

/// Counts as one held message for as long as it lives.
pub(super) struct Hold<T>(Arc<Share<T>>);

impl<T> Hold<T> {
    #[inline]
    pub(super) fn new(share: &Arc<Share<T>>) -> Self {
        share.queue.begin_hold();
        Self(Arc::clone(share))
    }
}

impl<T> Drop for Hold<T> {
    #[inline]
    fn drop(&mut self) {
        self.0.core.end_holds(&self.0.queue, 1);
    }
}

/// A message from a [`SharedConsumer`](crate::SharedConsumer). It lends the [`Envelope`].
///
/// It belongs to its queue until it is acknowledged or rejected. **Dropping it puts it back**, also in a panic or when
/// a task is cancelled. None of these calls waits for room in any queue.
#[must_use = "dropping it puts the message back; call `ack` when it has been dealt with"]
pub struct Held<T> {
    /// Absent only once it has been settled.
    pub(super) queued: Option<Queued<T>>,
    pub(super) hold: Hold<T>,
}

impl<T> Held<T> {
    /// It has been dealt with.
    #[inline]
    pub fn ack(mut self) {
        self.queued = None;
    }

    /// Acknowledges it, and gives the payload: moved if no other copy is left, and cloned otherwise.
    pub fn into_payload(mut self) -> T
    where
        T: Clone,
    {
        Envelope::into_payload(self.take().message)
    }

    /// Acknowledges it and gives the payload, if no other copy is left. That is always so for a message that was routed
    /// to one queue. Otherwise it is still held.
    pub fn try_into_payload(mut self) -> Result<T, Self> {
        self.take().try_into_payload().map_err(|queued| {
            self.queued = Some(queued);
            self
        })
    }

    /// Gives up on it. It goes to its queue's dead-letter exchange, or without one is dropped and counted.
    pub fn reject(mut self) {
        self.settle(|dispatcher, queue, queued| dispatcher.give_up(queue, queued.message, DeathReason::Rejected));
    }

    /// Puts it back in its place, for any consumer. Past its queue's delivery limit, it is dead-lettered instead.
    pub fn requeue(self) {
        drop(self);
    }

    /// [`requeue`](Self::requeue), but only after a delay. The consumer is free meanwhile.
    ///
    /// ```
    /// use leveret::{Engine, ManualClock};
    /// use std::time::Duration;
    ///
    /// let clock = ManualClock::new();
    /// let engine = Engine::builder().clock(clock.clone()).start()?;
    /// engine.declare_queue("mail")?;
    /// engine.publish("", "mail", "hello")?;
    ///
    /// let mut worker = engine.share("mail")?;
    /// worker.recv()?.retry_after(Duration::from_secs(30));
    /// assert!(worker.try_recv().is_err());
    /// clock.advance(Duration::from_secs(30));
    /// assert_eq!(worker.try_recv()?.returns(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn retry_after(mut self, delay: Duration) {
        self.settle(|dispatcher, queue, queued| dispatcher.requeue(queue, queued, Some(nanoseconds(delay))));
    }

    /// How often it has been put back in this queue. Zero on its first delivery.
    pub fn returns(&self) -> u32 {
        self.queued().returns
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &str {
        self.hold.0.queue.name()
    }

    /// That queue's id.
    pub fn queue_id(&self) -> QueueId {
        self.hold.0.queue.id()
    }

    #[inline]
    fn queued(&self) -> &Queued<T> {
        self.queued.as_ref().expect("it has not been settled")
    }

    fn take(&mut self) -> Queued<T> {
        self.queued.take().expect("it has not been settled")
    }

    fn settle(&mut self, settle: impl FnOnce(&mut Dispatcher<T>, &Arc<Queue<T>>, Queued<T>)) {
        let (queued, Share { core, queue }) = (self.take(), &*self.hold.0);
        Dispatcher::run(core, |dispatcher, _| settle(dispatcher, queue, queued));
    }
}

impl<T> Drop for Held<T> {
    #[inline]
    fn drop(&mut self) {
        if self.queued.is_some() {
            self.settle(|dispatcher, queue, queued| dispatcher.requeue(queue, queued, None));
        }
    }
}

impl<T> Deref for Held<T> {
    type Target = Envelope<T>;

    #[inline]
    fn deref(&self) -> &Envelope<T> {
        &self.queued().message
    }
}

impl<T: fmt::Debug> fmt::Debug for Held<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held")
            .field("queue", &self.queue())
            .field("returns", &self.returns())
            .field("envelope", &**self)
            .finish()
    }
}
