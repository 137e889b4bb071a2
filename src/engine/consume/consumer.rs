//! [`Consumer`], which has its queues to itself, and its receiving calls.
//!
//! A call for one message first tries to continue with the queue that gave the last message. Otherwise every call polls
//! the consumer's [`RoundRobin`]. The blocking, non-blocking and async calls differ only in what they do when that is
//! empty.

use super::batch::{Batch, BatchBuffer};
use super::membership::Membership;
use super::round_robin::RoundRobin;
use super::subscription::Subscription;
use crate::engine::core::Core;
use crate::engine::error::{ConsumeError, RecvError, RecvTimeoutError};
use crate::engine::message::{Delivery, Sealed};
use crate::sync::wait::{caller, cooperate, deadline_after, spend};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use std::{fmt, future::poll_fn, pin::Pin, sync::Arc};

/// Receives from any number of queues, as their only consumer. Idle queues cost nothing, and busy ones take turns.
///
/// A message leaves its queue for good in the call that returns it; for acknowledgements, see
/// [`SharedConsumer`](crate::SharedConsumer). A queue keeps its messages between consumers. Every async call is
/// cancel-safe, and the consumer is a [`Stream`](futures_core::Stream).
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
/// engine.publish("", "sms", "hello")?;
/// engine.shutdown()?;
///
/// let delivery = consumer.recv()?;
/// assert_eq!((delivery.queue(), *delivery.payload()), ("sms", "hello"));
/// assert_eq!(consumer.recv().unwrap_err(), RecvError::Closed);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Consumer<T> {
    pub(super) round_robin: RoundRobin<T>,
    buffer: BatchBuffer<T>,
    pub(super) bindings: crate::snapshot::SubscriberBindings,
}

impl<T> Consumer<T> {
    pub(in crate::engine) fn new(core: Arc<Core<T>>) -> Self {
        Self { round_robin: RoundRobin::new(core), buffer: BatchBuffer::new(), bindings: Default::default() }
    }

    /// Adds a queue that has no consumer.
    pub fn join(&mut self, queue: &str) -> Result<(), ConsumeError> {
        self.round_robin.handle_requests();
        Subscription::new(&self.round_robin.core, queue).map(|subscription| self.round_robin.add(subscription))
    }

    /// Gives up a queue, which keeps its messages unless it is auto-delete. Returns whether this consumer had it.
    pub fn leave(&mut self, queue: &str) -> bool {
        self.round_robin.handle_requests();
        self.round_robin.core.queue_named(queue).is_some_and(|queue| self.round_robin.leave(&queue))
    }

    /// The names of the consumer's queues, including any name that [`subscribe`](crate::Engine::subscribe) has
    /// generated.
    pub fn queues(&self) -> impl Iterator<Item = &str> {
        self.round_robin.subscriptions().map(|subscription| &*subscription.name)
    }

    /// A handle through which other threads can add and remove queues.
    pub fn membership(&self) -> Membership<T> {
        Membership::new(&self.round_robin.mailbox, &self.round_robin.core)
    }

    /// Waits for a message.
    #[inline(always)]
    pub fn recv(&mut self) -> Result<Delivery<T>, RecvError> {
        self.recv_until(None)
    }

    /// Takes a message if there is one. Never waits.
    #[inline(always)]
    pub fn try_recv(&mut self) -> Result<Delivery<T>, RecvError> {
        if let Some(delivery) = self.round_robin.continue_turn(caller(false)) {
            return Ok(delivery);
        }
        now(self.round_robin.poll(caller(false), None, take_one)).map(|message| self.round_robin.deliver(message))
    }

    /// Waits at most `timeout` for a message.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Delivery<T>, RecvTimeoutError> {
        self.recv_until(deadline_after(timeout)).map_err(RecvTimeoutError::after_waiting)
    }

    /// Waits for a message until `deadline` at the latest.
    pub fn recv_deadline(&mut self, deadline: Instant) -> Result<Delivery<T>, RecvTimeoutError> {
        self.recv_until(Some(deadline)).map_err(RecvTimeoutError::after_waiting)
    }

    /// Waits for a message on any runtime.
    #[inline]
    pub fn recv_async(&mut self) -> impl Future<Output = Result<Delivery<T>, RecvError>> {
        poll_fn(
            #[inline(always)]
            |context| self.poll_recv(context),
        )
    }

    /// [`recv_async`](Self::recv_async), for a future or stream of your own.
    #[inline(always)]
    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<Delivery<T>, RecvError>> {
        ready!(cooperate(context));
        if let Some(delivery) = self.round_robin.continue_turn(caller(true)) {
            spend(1);
            return Poll::Ready(Ok(delivery));
        }
        let received = ready!(self.round_robin.poll(caller(true), Some(context.waker()), take_one));
        spend(1);
        Poll::Ready(received.map(|message| self.round_robin.deliver(message)))
    }

    /// Waits for a message, then takes up to `most` messages that are ready. A `most` of zero counts as one.
    pub fn recv_batch(&mut self, most: usize) -> Result<Batch<'_, T>, RecvError> {
        wait_for(&mut self.round_robin, None, take_many(&mut self.buffer, most)).map(|len| self.batch(len))
    }

    /// Takes up to `most` messages if there are any. Never waits.
    pub fn try_recv_batch(&mut self, most: usize) -> Result<Batch<'_, T>, RecvError> {
        now(self.round_robin.poll(caller(false), None, take_many(&mut self.buffer, most))).map(|len| self.batch(len))
    }

    /// [`recv_batch`](Self::recv_batch), waiting at most `timeout`.
    pub fn recv_batch_timeout(&mut self, most: usize, timeout: Duration) -> Result<Batch<'_, T>, RecvTimeoutError> {
        let taken = wait_for(&mut self.round_robin, deadline_after(timeout), take_many(&mut self.buffer, most));
        taken.map(|len| self.batch(len)).map_err(RecvTimeoutError::after_waiting)
    }

    /// [`recv_batch`](Self::recv_batch) on any runtime.
    pub async fn recv_batch_async(&mut self, most: usize) -> Result<Batch<'_, T>, RecvError> {
        let poll = |context: &mut Context<'_>| {
            ready!(cooperate(context));
            self.round_robin.poll(caller(true), Some(context.waker()), take_many(&mut self.buffer, most))
        };
        let received = poll_fn(poll).await;
        spend(received.unwrap_or(1));
        received.map(|len| self.batch(len))
    }

    /// Waits for each message in turn, and ends when no more will come.
    pub fn iter(&mut self) -> impl Iterator<Item = Delivery<T>> {
        std::iter::from_fn(|| self.recv().ok())
    }

    /// The messages that are ready. Never waits.
    pub fn try_iter(&mut self) -> impl Iterator<Item = Delivery<T>> {
        std::iter::from_fn(|| self.try_recv().ok())
    }

    #[inline(always)]
    fn recv_until(&mut self, deadline: Option<Instant>) -> Result<Delivery<T>, RecvError> {
        if let Some(delivery) = self.round_robin.continue_turn(caller(false)) {
            return Ok(delivery);
        }
        wait_for(&mut self.round_robin, deadline, take_one).map(|message| self.round_robin.deliver(message))
    }

    fn batch(&mut self, len: usize) -> Batch<'_, T> {
        Batch { round_robin: &self.round_robin, buffer: &mut self.buffer, len }
    }
}

#[inline(never)]
fn take_one<T>(round_robin: &mut RoundRobin<T>) -> Option<Sealed<T>> {
    round_robin.serve(
        &mut true,
        #[inline(always)]
        |core, _, subscription| subscription.take(core).map(|message| (message, 1)),
    )
}

fn take_many<T>(buffer: &mut BatchBuffer<T>, most: usize) -> impl FnMut(&mut RoundRobin<T>) -> Option<usize> {
    move |round_robin| buffer.fill(round_robin, most.max(1))
}

#[inline(always)]
fn wait_for<T, R>(
    round_robin: &mut RoundRobin<T>,
    deadline: Option<Instant>,
    mut take: impl FnMut(&mut RoundRobin<T>) -> Option<R>,
) -> Result<R, RecvError> {
    round_robin.may_pause = true;
    let first_look = round_robin.poll(caller(false), None, &mut take);
    round_robin.may_pause = false;
    match first_look {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => block(round_robin, deadline, take),
    }
}

#[inline(never)]
fn block<T, R>(
    round_robin: &mut RoundRobin<T>,
    deadline: Option<Instant>,
    mut take: impl FnMut(&mut RoundRobin<T>) -> Option<R>,
) -> Result<R, RecvError> {
    let wait = round_robin.core.settings.wait;
    wait.until(deadline, |waker| round_robin.poll(caller(false), waker, &mut take)).unwrap_or(Err(RecvError::Empty))
}

/// The result of a call that does not wait.
#[inline(always)]
pub(super) fn now<R>(poll: Poll<Result<R, RecvError>>) -> Result<R, RecvError> {
    match poll {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(RecvError::Empty),
    }
}

/// Nothing in the consumer is pinned: messages live on the heap.
impl<T> Unpin for Consumer<T> {}

impl<T> futures_core::Stream for Consumer<T> {
    type Item = Delivery<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Delivery<T>>> {
        self.poll_recv(context).map(Result::ok)
    }
}

impl<T> fmt::Debug for Consumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").finish_non_exhaustive()
    }
}
