//! A message that a shared consumer has received, and has not yet *settled*: acknowledged, rejected or put back.
//!
//! The queue counts the message as held until it is settled. That count keeps [`Engine::drain`](crate::Engine::drain)
//! waiting. After a shutdown, the count also keeps the queue's other consumers from getting `Closed` while the message
//! may still return.

use crate::QueueId;
use crate::clock::nanoseconds;
use crate::engine::core::Core;
use crate::engine::deliver::{Answer, Dispatcher};
use crate::engine::error::PublishError;
use crate::engine::message::Envelope;
use crate::engine::queue::{Queue, Queued};
use std::{fmt, ops::Deref, sync::Arc, time::Duration};

/// Counts as one of a queue's shared consumers, until the consumer and all the messages that it holds are gone.
pub(super) struct Attachment<T> {
    pub(super) core: Arc<Core<T>>,
    pub(super) queue: Arc<Queue<T>>,
}

impl<T> Drop for Attachment<T> {
    fn drop(&mut self) {
        self.core.detach(&self.queue);
    }
}

/// Counts as one held message in its queue, until it is dropped.
pub(super) struct Hold<T> {
    attachment: Arc<Attachment<T>>,
    is_acknowledged: bool,
}

impl<T> Hold<T> {
    #[inline]
    pub(super) fn new(attachment: &Arc<Attachment<T>>) -> Self {
        attachment.queue.begin_hold();
        Self { attachment: Arc::clone(attachment), is_acknowledged: false }
    }
}

impl<T> Drop for Hold<T> {
    #[inline]
    fn drop(&mut self) {
        self.attachment.core.end_hold(&self.attachment.queue, self.is_acknowledged);
    }
}

/// A message from a [`SharedConsumer`](crate::SharedConsumer). It dereferences to the [`Envelope`].
///
/// The message belongs to its queue until it is acknowledged or rejected. No method of a `Held` waits for room in any
/// queue.
///
/// **Dropping a `Held` puts the message back**, also after a `?`, in a panic or when a task is cancelled. The first two
/// times, the message is [requeued](Self::requeue). After that it is delayed so that other messages get their turn: it
/// is [retried](Self::retry_after) after 10 ms, and then after twice as long each time, up to 30 s. Each of these
/// returns counts towards the queue's delivery limit.
#[must_use = "dropping it puts the message back; call `ack` when it has been dealt with"]
pub struct Held<T> {
    /// `None` only once the message has been settled.
    pub(super) queued: Option<Queued<T>>,
    pub(super) hold: Hold<T>,
}

impl<T> Held<T> {
    /// Acknowledges the message: it has been dealt with, and leaves its queue for good.
    #[inline]
    pub fn ack(mut self) {
        self.hold.is_acknowledged = true;
        self.queued = None;
    }

    /// Acknowledges the message and returns the payload, which is moved if nothing else shares it, and cloned
    /// otherwise.
    pub fn into_payload(self) -> T
    where
        T: Clone,
    {
        // If cloning panics, the message is still held, and so goes back to its queue.
        self.try_into_payload().unwrap_or_else(|held| {
            let payload = held.payload().clone();
            held.ack();
            payload
        })
    }

    /// Acknowledges the message and returns the payload, if nothing else shares the payload. Otherwise the error hands
    /// the message back, still held.
    ///
    /// A payload can be shared with the message's copies in other queues, with their dead letters, and with deliveries
    /// from [`peek`](crate::Engine::peek).
    pub fn try_into_payload(mut self) -> Result<T, Self> {
        match self.take().try_into_payload() {
            Ok(payload) => {
                self.hold.is_acknowledged = true;
                Ok(payload)
            }
            Err(queued) => {
                self.queued = Some(queued);
                Err(self)
            }
        }
    }

    /// Gives up on the message. It goes to its queue's dead-letter exchange. If the queue has none, the message is
    /// dropped and counted.
    pub fn reject(mut self) {
        self.settle(Answer::Reject(None));
    }

    /// [`reject`](Self::reject), with a cause that the dead letter carries as its
    /// [`rejection_cause`](Envelope::rejection_cause).
    pub fn reject_with(mut self, cause: impl fmt::Display) {
        self.settle(Answer::Reject(Some(cause.to_string().into())));
    }

    /// Sends a dead letter back to the queue that last dead-lettered it, and acknowledges it here.
    ///
    /// The message joins the back of that queue, and of no other. It has the exchange and the routing key that it had
    /// there, and keeps its [`deaths`](Envelope::deaths). The error hands the message back, still held:
    ///
    /// | [`Refusal`](crate::Refusal) | Means |
    /// | --- | --- |
    /// | `QueueFull`, `EngineFull` | There is no room now |
    /// | `Unroutable` | The message is not a dead letter, or that queue has been deleted |
    /// | `Closed` | The engine has shut down |
    ///
    /// ```
    /// use leveret::{Engine, QueueOptions};
    ///
    /// let engine = Engine::start()?;
    /// engine.declare_queue("failed")?;
    /// engine.declare_queue_with("jobs", QueueOptions::default().dead_letter_exchange("").dead_letter_key("failed"))?;
    /// engine.publish("", "jobs", "resize the photo")?;
    /// let mut jobs = engine.share("jobs")?;
    /// jobs.recv()?.reject_with("the disk is full");
    ///
    /// let failure = engine.share("failed")?.recv()?;
    /// assert_eq!(failure.rejection_cause(), Some("the disk is full"));
    /// failure.replay()?;
    /// assert_eq!(jobs.recv()?.into_payload(), "resize the photo");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn replay(self) -> Result<(), PublishError<Self>> {
        match Dispatcher::run(&self.hold.attachment.core, |dispatcher, _| dispatcher.replay(&self.queued().message)) {
            Ok(()) => {
                self.ack();
                Ok(())
            }
            Err(refusal) => Err(PublishError { refusal, message: self }),
        }
    }

    /// Puts the message back for any consumer, at once. Past its queue's delivery limit, the message is dead-lettered
    /// instead.
    ///
    /// As in RabbitMQ, the message returns to its old place, except in a quorum queue with no delivery limit, where it
    /// goes to the back.
    pub fn requeue(mut self) {
        self.settle(Answer::Requeue);
    }

    /// [`requeue`](Self::requeue) for a message that is not at fault, so it does not count towards the delivery limit.
    /// This is `basic.nack` as of RabbitMQ 4.3.
    pub fn requeue_uncounted(mut self) {
        self.settle(Answer::RequeueUncounted);
    }

    /// Makes the message join the back of its queue after a delay. Past the queue's delivery limit, the message is
    /// dead-lettered instead.
    ///
    /// The consumer is free meanwhile. The message takes up room in its queue while it waits, so if every job fails,
    /// the queue fills and its publishers are held back.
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
    /// let mut consumer = engine.share("mail")?;
    /// consumer.recv()?.retry_after(Duration::from_secs(30));
    /// assert!(consumer.try_recv().is_err());
    /// clock.advance(Duration::from_secs(30));
    /// assert_eq!(consumer.try_recv()?.returns(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn retry_after(mut self, delay: Duration) {
        self.settle(Answer::RetryAfter(nanoseconds(delay)));
    }

    /// How often the message has been put back in this queue. Zero on its first delivery.
    pub fn returns(&self) -> u32 {
        self.queued().returns
    }

    /// The name of the queue that the message came from.
    pub fn queue(&self) -> &str {
        self.hold.attachment.queue.name()
    }

    /// The id of the queue that the message came from.
    pub fn queue_id(&self) -> QueueId {
        self.hold.attachment.queue.id()
    }

    #[inline]
    fn queued(&self) -> &Queued<T> {
        self.queued.as_ref().expect("it has not been settled")
    }

    fn take(&mut self) -> Queued<T> {
        self.queued.take().expect("it has not been settled")
    }

    fn settle(&mut self, answer: Answer) {
        let (queued, Attachment { core, queue }) = (self.take(), &*self.hold.attachment);
        Dispatcher::run(core, |dispatcher, _| dispatcher.settle(queue, queued, answer));
    }
}

impl<T> Drop for Held<T> {
    #[inline]
    fn drop(&mut self) {
        if self.queued.is_some() {
            self.settle(Answer::None);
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
