//! The receiving calls.

use super::collector::Collector;
use super::membership::Subscription;
use super::{Batch, ConsumeError, Delivery, Membership, RecvError};
use crate::sync::deadline_after;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, future::poll_fn, pin::Pin};

/// Receives from any number of queues, as their only consumer. Idle queues cost it nothing, and busy ones take turns.
///
/// A queue keeps its messages between consumers. Every async call is cancel-safe, and the consumer is a
/// [`Stream`](futures_core::Stream).
///
/// ```
/// use leveret::{Engine, RecvError};
///
/// let engine = Engine::start()?;
/// let mut consumer = engine.consumer();
/// for queue in ["mail", "sms"] {
///     engine.declare_queue(queue)?;
///     consumer.join(queue)?;
/// }
/// engine.publisher().publish("", "sms", "hello")?;
/// engine.shutdown()?;
///
/// let delivery = consumer.recv()?;
/// assert_eq!((delivery.queue(), *delivery.payload()), ("sms", "hello"));
/// assert_eq!(consumer.recv().unwrap_err(), RecvError::Closed);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Consumer<T>(pub(super) Collector<T>);

impl<T> Consumer<T> {
    /// Adds a queue that has no consumer.
    pub fn join(&mut self, queue: &str) -> Result<(), ConsumeError> {
        self.0.handle_requests();
        Subscription::new(&self.0.hub, queue).map(|subscription| self.0.queues.add(subscription))
    }

    /// Gives up a queue, which keeps its messages unless it is auto-delete. Returns whether this consumer had it.
    pub fn leave(&mut self, queue: &str) -> bool {
        self.0.handle_requests();
        self.0.hub.channel_named(queue).is_some_and(|channel| self.0.leave(&channel))
    }

    /// A handle through which other threads can add and remove queues.
    pub fn membership(&self) -> Membership<T> {
        Membership::new(&self.0.desk, &self.0.hub)
    }

    /// Waits for a message.
    #[inline]
    pub fn recv(&mut self) -> Result<Delivery<T>, RecvError> {
        self.wait_for(None, Collector::take_one)
    }

    /// Takes a message if there is one. Never waits.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Delivery<T>, RecvError> {
        now(self.0.poll(None, Collector::take_one))
    }

    /// Waits at most so long for a message.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Delivery<T>, RecvError> {
        self.wait_for(deadline_after(timeout), Collector::take_one)
    }

    /// Waits for a message on any runtime.
    pub async fn recv_async(&mut self) -> Result<Delivery<T>, RecvError> {
        poll_fn(|context| self.0.poll(Some(context.waker()), Collector::take_one)).await
    }

    /// Waits for a message, then takes up to `most` (one at least) that are ready. This is the fastest way.
    pub fn recv_batch(&mut self, most: usize) -> Result<Batch<'_, T>, RecvError> {
        self.wait_for(None, many(most)).map(|len| self.batch(len))
    }

    /// Takes up to `most` messages if there are any. Never waits.
    pub fn try_recv_batch(&mut self, most: usize) -> Result<Batch<'_, T>, RecvError> {
        now(self.0.poll(None, many(most))).map(|len| self.batch(len))
    }

    /// [`recv_batch`](Self::recv_batch), waiting at most so long.
    pub fn recv_batch_timeout(&mut self, most: usize, timeout: Duration) -> Result<Batch<'_, T>, RecvError> {
        self.wait_for(deadline_after(timeout), many(most)).map(|len| self.batch(len))
    }

    /// [`recv_batch`](Self::recv_batch) on any runtime.
    pub async fn recv_batch_async(&mut self, most: usize) -> Result<Batch<'_, T>, RecvError> {
        poll_fn(|context| self.0.poll(Some(context.waker()), many(most))).await.map(|len| self.batch(len))
    }

    /// Waits for each message in turn, and ends when no more will come.
    pub fn iter(&mut self) -> impl Iterator<Item = Delivery<T>> {
        std::iter::from_fn(|| self.recv().ok())
    }

    /// The messages that are ready. Never waits.
    pub fn try_iter(&mut self) -> impl Iterator<Item = Delivery<T>> {
        std::iter::from_fn(|| self.try_recv().ok())
    }

    #[inline]
    fn wait_for<R>(
        &mut self,
        deadline: Option<Instant>,
        take: impl FnMut(&mut Collector<T>) -> Option<R> + Copy,
    ) -> Result<R, RecvError> {
        self.0.hub.settings.wait.until(deadline, |waker| self.0.poll(waker, take)).unwrap_or(Err(RecvError::Empty))
    }

    fn batch(&mut self, len: usize) -> Batch<'_, T> {
        Batch { collector: &mut self.0, len }
    }
}

fn many<T>(most: usize) -> impl FnMut(&mut Collector<T>) -> Option<usize> + Copy {
    move |collector| collector.take_many(most.max(1))
}

#[inline]
fn now<R>(poll: Poll<Result<R, RecvError>>) -> Result<R, RecvError> {
    match poll {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(RecvError::Empty),
    }
}

/// Nothing in it is pinned: messages live on the heap.
impl<T> Unpin for Consumer<T> {}

impl<T> futures_core::Stream for Consumer<T> {
    type Item = Delivery<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Delivery<T>>> {
        self.0.poll(Some(context.waker()), Collector::take_one).map(Result::ok)
    }
}

impl<T> fmt::Debug for Consumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").finish_non_exhaustive()
    }
}
