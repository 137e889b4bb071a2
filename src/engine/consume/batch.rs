//! Messages that are received together.
//!
//! A consumer takes the messages out of their queues into its own [`BatchBuffer`], in chunks from one queue each. A
//! [`Batch`] lends them to the program by reference, so no `Delivery` has to be made for each message.

use super::round_robin::RoundRobin;
use super::subscription::Subscription;
use crate::QueueId;
use crate::engine::message::{Delivery, Envelope, Sealed};
use crate::engine::queue::Chunk;
use std::fmt;

/// An envelope is prefetched this many messages before it is read, so that the cache miss overlaps the work in between.
const PREFETCH_AHEAD: usize = 12;
/// Between batches, a consumer keeps room for this many messages. Usual batches then allocate nothing, and one huge
/// batch does not keep its memory.
const KEPT_CAPACITY: usize = 4096;

/// Where a consumer keeps the messages of its current batch.
pub(super) struct BatchBuffer<T> {
    /// Each chunk, with its queue's token (the queue's index in the [`RoundRobin`]) and the number of messages that
    /// were missed before the chunk.
    chunks: Vec<(usize, Chunk<T>, u64)>,
    /// The messages of all the [`Chunk::Singles`], in order.
    singles: Vec<Sealed<T>>,
}

impl<T> BatchBuffer<T> {
    pub(super) fn new() -> Self {
        Self { chunks: Vec::new(), singles: Vec::new() }
    }

    /// Takes up to `most` messages, and returns how many.
    #[inline]
    pub(super) fn fill(&mut self, round_robin: &mut RoundRobin<T>, most: usize) -> Option<usize> {
        // A batch that was leaked with `mem::forget` has left its messages here.
        self.clear();
        let (mut len, mut may_start_round) = (0, true);
        while len < most {
            let taken = round_robin.serve(&mut may_start_round, |core, token, subscription| {
                let chunk = subscription.take_chunk(core, most - len, &mut self.singles)?;
                let count = chunk.len();
                self.chunks.push((token, chunk, subscription.missed));
                Some((count, count))
            });
            let Some(count) = taken else { break };
            len += count;
            round_robin.may_pause = false;
        }
        (len > 0).then_some(len)
    }

    fn clear(&mut self) {
        // If a destructor panics in one of the two lists, the other list is still emptied.
        drop((self.singles.drain(..), self.chunks.drain(..)));
        self.singles.shrink_to(KEPT_CAPACITY);
        self.chunks.shrink_to(KEPT_CAPACITY);
    }
}

/// Messages that have left their queues, and are lent to you until the batch is dropped. A batch is never empty.
///
/// ```
/// let engine = leveret::Engine::start()?;
/// engine.declare_queue("numbers")?;
/// (1..=3).try_for_each(|number| engine.publish("", "numbers", number).map(drop))?;
///
/// let mut consumer = engine.consume("numbers")?;
/// let batch = consumer.recv_batch(1024)?;
/// assert!(batch.groups().all(|group| group.queue() == "numbers"));
/// assert_eq!(batch.iter().map(|message| message.payload()).sum::<i32>(), 6);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Batch<'a, T> {
    pub(super) round_robin: &'a RoundRobin<T>,
    pub(super) buffer: &'a mut BatchBuffer<T>,
    pub(super) len: usize,
}

impl<'a, T> Batch<'a, T> {
    /// How many messages there are.
    #[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The messages, in groups from one queue each. If a queue has several groups, they come in that queue's order.
    #[inline]
    pub fn groups(&self) -> impl Iterator<Item = Group<'_, T>> {
        let mut singles = &self.buffer.singles[..];
        self.buffer.chunks.iter().map(move |&(token, ref chunk, missed)| {
            let (len, messages) = match chunk {
                Chunk::Run(run) => (run.as_slice().len(), run.as_slice()),
                Chunk::Singles(count) => {
                    let messages = singles;
                    singles = &messages[*count..];
                    (*count, messages)
                }
            };
            Group { subscription: subscription_at(self.round_robin, token), messages, len, missed }
        })
    }

    /// Every message, whatever its queue.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Envelope<T>> {
        self.groups().flat_map(|group| group.iter())
    }

    /// The messages as deliveries that can be kept. Those that the iterator does not reach are dropped.
    ///
    /// ```
    /// let engine = leveret::Engine::start()?;
    /// engine.declare_queue("words")?;
    /// engine.publisher().send_batch(&mut ["a", "b"].map(|word| leveret::Message::new("", "words", word)).into())?;
    /// let kept = Vec::from_iter(engine.consume("words")?.recv_batch(10)?.into_deliveries());
    /// assert!(kept.into_iter().map(leveret::Delivery::into_payload).eq(["a", "b"]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn into_deliveries(self) -> impl Iterator<Item = Delivery<T>> + use<'a, T> {
        let (mut deliveries, mut singles) = (Vec::with_capacity(self.len), self.buffer.singles.drain(..));
        for (token, chunk, mut missed) in self.buffer.chunks.drain(..) {
            let subscription = subscription_at(self.round_robin, token);
            let deliver = |message| subscription.deliver(message, std::mem::take(&mut missed));
            match chunk {
                Chunk::Singles(count) => deliveries.extend(singles.by_ref().take(count).map(deliver)),
                Chunk::Run(run) => deliveries.extend(run.open().map(deliver)),
            }
        }
        deliveries.into_iter()
    }
}

#[inline]
fn subscription_at<T>(round_robin: &RoundRobin<T>, token: usize) -> &Subscription<T> {
    round_robin.get(token).expect("no queue leaves while a batch is filled or lent")
}

impl<T> Drop for Batch<'_, T> {
    fn drop(&mut self) {
        self.buffer.clear();
    }
}

impl<T: fmt::Debug> fmt::Debug for Batch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.groups()).finish()
    }
}

/// Consecutive messages of one queue in a [`Batch`]. A group is never empty.
pub struct Group<'a, T> {
    subscription: &'a Subscription<T>,
    /// The first `len` messages are the group's own. The rest are only there to be prefetched.
    messages: &'a [Sealed<T>],
    len: usize,
    missed: u64,
}

impl<'a, T> Group<'a, T> {
    /// The queue's name.
    pub fn queue(&self) -> &'a str {
        &self.subscription.name
    }

    /// The queue's id.
    #[inline]
    pub fn queue_id(&self) -> QueueId {
        self.subscription.id
    }

    /// How many messages there are.
    #[expect(clippy::len_without_is_empty, reason = "a group is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// [`Delivery::missed`] for the group's first message.
    pub fn missed(&self) -> u64 {
        self.missed
    }

    /// The messages, oldest first.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a Envelope<T>> + use<'a, T> {
        let messages = self.messages;
        (0..self.len).map(move |index| {
            if let Some(later) = messages.get(index + PREFETCH_AHEAD) {
                Envelope::<T>::prefetch_to_receive(later.address());
            }
            if std::mem::needs_drop::<T>()
                && let Some(sooner) = messages.get(index + PREFETCH_AHEAD / 2)
            {
                sooner.heap_hint().prefetch();
            }
            &*messages[index]
        })
    }
}

impl<T: fmt::Debug> fmt::Debug for Group<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("queue", &self.queue()).field("messages", &Vec::from_iter(self.iter())).finish()
    }
}
