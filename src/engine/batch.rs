//! Messages received together.

use super::collector::Collector;
use super::envelope::{Envelope, Sealed};
use super::message::Delivery;
use crate::QueueId;
use crate::snapshot::QueueEntry;
use std::{fmt, sync::Arc};

/// Messages that have left their queues and are lent until this is dropped. It is never empty.
///
/// ```
/// let engine = leveret::Engine::start()?;
/// engine.declare_queue("numbers")?;
/// let mut publisher = engine.publisher();
/// (1..=3).try_for_each(|number| publisher.publish("", "numbers", number))?;
/// publisher.flush()?;
///
/// let mut consumer = engine.consume("numbers")?;
/// let batch = consumer.recv_batch(1024)?;
/// assert!(batch.groups().all(|group| group.queue() == "numbers"));
/// assert_eq!(batch.iter().map(|message| message.payload()).sum::<i32>(), 6);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Batch<'a, T> {
    pub(super) collector: &'a mut Collector<T>,
    pub(super) len: usize,
}

impl<'a, T> Batch<'a, T> {
    /// How many messages there are.
    #[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The messages, in stretches from one queue each. A queue may have several, which are then in its order.
    #[inline]
    pub fn groups(&self) -> impl Iterator<Item = Group<'_, T>> {
        self.collector
            .parcels
            .iter()
            .map(|(seat, parcel)| Group { queue: self.queue_at(*seat), messages: parcel.newest_first() })
    }

    /// Every message, whatever its queue.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Envelope<T>> {
        self.groups().flat_map(|group| group.iter())
    }

    /// The messages as deliveries that can be kept. Those that the iterator does not reach are dropped.
    ///
    /// ```
    /// let engine = leveret::Builder::new().workers(0).start()?;
    /// engine.declare_queue("words")?;
    /// engine.publisher().send_batch(&mut ["a", "b"].map(|word| leveret::Message::new("", "words", word)).into())?;
    /// engine.publisher().publish("", "words", "c")?;
    /// let kept = Vec::from_iter(engine.consume("words")?.recv_batch(10)?.into_deliveries());
    /// assert!(kept.into_iter().map(leveret::Delivery::into_payload).eq(["a", "b", "c"]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn into_deliveries(self) -> impl Iterator<Item = Delivery<T>> + use<'a, T> {
        self.collector.parcels.reverse();
        std::iter::from_fn(move || {
            self.collector.parcels.pop().map(|(seat, parcel)| (Arc::clone(self.queue_at(seat)), parcel))
        })
        .flat_map(|(queue, mut parcel)| {
            std::iter::from_fn(move || parcel.take_oldest())
                .map(move |sealed| Delivery { sealed, queue: Arc::clone(&queue) })
        })
    }

    #[inline]
    fn queue_at(&self, seat: usize) -> &Arc<QueueEntry> {
        &self.collector.queues.get(seat).expect("no queue leaves while a batch is lent").channel.queue
    }
}

impl<T> Drop for Batch<'_, T> {
    fn drop(&mut self) {
        self.collector.release_parcels();
    }
}

impl<T: fmt::Debug> fmt::Debug for Batch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.groups()).finish()
    }
}

/// Consecutive messages of one queue in a [`Batch`]. It is never empty.
pub struct Group<'a, T> {
    queue: &'a QueueEntry,
    messages: &'a [Sealed<T>],
}

impl<'a, T> Group<'a, T> {
    /// The queue's name.
    pub fn queue(&self) -> &'a str {
        &self.queue.declared.name
    }

    /// The queue's id.
    #[inline]
    pub fn queue_id(&self) -> QueueId {
        self.queue.id
    }

    /// How many messages there are.
    #[expect(clippy::len_without_is_empty, reason = "a group is never empty")]
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// The messages, oldest first.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a Envelope<T>> + use<'a, T> {
        self.messages.iter().rev().map(|sealed| &**sealed)
    }
}

impl<T: fmt::Debug> fmt::Debug for Group<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("queue", &self.queue()).field("messages", &Vec::from_iter(self.iter())).finish()
    }
}
