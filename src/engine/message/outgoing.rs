//! A message as the program gets it from the engine: a [`Delivery`] from a queue, or a mandatory message that is
//! [`Returned`] to its publisher. Both dereference to the message's [`Envelope`].

use super::{Envelope, Fresh, Message, Sealed};
use crate::QueueId;
use crate::snapshot::QueueEntry;
use arrayvec::ArrayString;
use std::{fmt, ops::Deref, sync::Arc};

/// The name of a delivery's queue. A short name is copied, which costs less than counting a reference to it.
#[derive(Clone)]
pub(in crate::engine) struct QueueName {
    short: ArrayString<44>,
    long: Option<Arc<QueueEntry>>,
}

impl QueueName {
    pub(in crate::engine) fn new(queue: &Arc<QueueEntry>) -> Self {
        let short = ArrayString::from(&queue.declared.name).ok();
        Self { short: short.unwrap_or_default(), long: short.is_none().then(|| Arc::clone(queue)) }
    }
}

impl Deref for QueueName {
    type Target = str;

    fn deref(&self) -> &str {
        self.long.as_ref().map_or(&self.short, |queue| &queue.declared.name)
    }
}

/// One queue's copy of a message. It dereferences to the [`Envelope`], which has the payload, the key and the headers.
/// The payload is dropped with the message's last copy.
pub struct Delivery<T> {
    pub(in crate::engine) message: Sealed<T>,
    pub(in crate::engine) queue: QueueName,
    pub(in crate::engine) queue_id: QueueId,
    pub(in crate::engine) missed: u64,
}

impl<T> Delivery<T> {
    /// A delivery for `peek` or `take_remaining`, which report no missed messages.
    pub(in crate::engine) fn without_consumer(message: Sealed<T>, queue: &Arc<QueueEntry>) -> Self {
        Self { message, queue: QueueName::new(queue), queue_id: queue.id, missed: 0 }
    }

    /// The name of the queue that the message came from.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// The id of the queue that the message came from.
    pub fn queue_id(&self) -> QueueId {
        self.queue_id
    }

    /// How many of the queue's messages were dropped, were refused or expired between its previous delivery and this
    /// one. The previous delivery may have gone to an earlier consumer, so a client that reconnects learns how much it
    /// has lost.
    ///
    /// ```
    /// use leveret::{Engine, Overflow, QueueOptions};
    ///
    /// let engine = Engine::start()?;
    /// let latest_two = QueueOptions::default().capacity(2).overflow(Overflow::DropHead);
    /// let mut prices = engine.subscribe_with("amq.topic", ["price.*"], latest_two)?;
    /// (1..=5).try_for_each(|price| engine.publish("amq.topic", "price.gold", price).map(drop))?;
    ///
    /// let delivery = prices.recv()?;
    /// assert_eq!((delivery.missed(), *delivery.payload()), (3, 4));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn missed(&self) -> u64 {
        self.missed
    }

    /// The payload: moved if no other copy is left, and cloned otherwise.
    #[inline]
    pub fn into_payload(self) -> T
    where
        T: Clone,
    {
        Envelope::into_payload(self.message)
    }

    /// The payload, if no other copy is left. That is always so for a message that was routed to one queue, unless a
    /// copy has been made since, as [`peek`](crate::Engine::peek) does.
    #[inline]
    pub fn try_into_payload(self) -> Result<T, Self> {
        Envelope::try_into_payload(self.message).map_err(|message| Self { message, ..self })
    }
}

impl<T> Deref for Delivery<T> {
    type Target = Envelope<T>;

    #[inline]
    fn deref(&self) -> &Envelope<T> {
        &self.message
    }
}

impl<T: fmt::Debug> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("queue", &self.queue()).field("envelope", &**self).finish()
    }
}

/// A mandatory message that no queue took.
pub struct Returned<T> {
    pub(in crate::engine) message: Fresh<T>,
    pub(in crate::engine) was_routed: bool,
}

impl<T> Returned<T> {
    /// Whether the message was routed to no queue. Otherwise, all its queues were full and refused it.
    pub fn is_unroutable(&self) -> bool {
        !self.was_routed
    }

    /// The message, to publish again.
    pub fn into_message(self) -> Message<'static, T> {
        Envelope::into_message(self.message)
    }

    /// The payload.
    pub fn into_payload(self) -> T {
        self.into_message().payload
    }
}

impl<T> Deref for Returned<T> {
    type Target = Envelope<T>;

    fn deref(&self) -> &Envelope<T> {
        &self.message
    }
}

impl<T: fmt::Debug> fmt::Debug for Returned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Returned").field(&**self).finish()
    }
}
