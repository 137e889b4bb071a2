//! [`Publisher`] and its calls.
//!
//! Each call wraps its messages in an [`Offer`]. A [`Waiter`] then repeats [`Admission::attempt`] until the messages
//! are accepted or refused. The blocking, non-blocking and async calls differ only in how the waiter waits.

use super::admission::Admission;
use super::offer::{Batch, Offer, SendResult, count_refusal, hand_back, only_payload};
use super::waiter::{Waiter, WhenFull};
use crate::ExchangeRef;
use crate::engine::core::Core;
use crate::engine::deliver::Flushed;
use crate::engine::error::{EngineError, PublishError, Refusal};
use crate::engine::message::{Message, Returned};
use crate::sync::wait::{COST_OF_PUBLISHING, deadline_after, spend};
use std::task::{Context, Poll, ready};
use std::{fmt, future::poll_fn, sync::Arc, time::Duration};

/// Publishes messages as fast as the engine can take them. Publishers are cheap, so give each thread or task its own.
///
/// One publisher's messages reach each queue in order, routed by the topology that was in force when they were
/// accepted. A publisher that sends so fast that delivering would take much of its time is called *busy*. One of the
/// engine's worker threads then routes its messages, so they may arrive after the call has returned. They still arrive
/// if the publisher is dropped.
///
/// By default, a full queue makes its publishers wait. **A thread that consumes its own messages must therefore use
/// [`try_send`](Self::try_send)**, since nobody would make room while it waits.
///
/// ```
/// use leveret::{Engine, Message, QueueOptions, Refusal};
///
/// let engine = Engine::start()?;
/// engine.declare_queue_with("jobs", QueueOptions::default().capacity(1))?;
/// let mut publisher = engine.publisher();
/// publisher.publish("", "jobs", "first")?;
///
/// let error = publisher.try_send(Message::new("", "jobs", "second")).unwrap_err();
/// assert_eq!(error.refusal, Refusal::QueueFull("jobs".into()));
/// assert_eq!(error.message.payload, "second");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Publisher<T> {
    pub(super) core: Arc<Core<T>>,
    pub(super) admission: Admission<T>,
    /// See [`Waiter::overtakes`].
    pub(super) overtakes: u64,
}

impl<T> Publisher<T> {
    pub(in crate::engine) fn new(core: Arc<Core<T>>) -> Self {
        Self { admission: Admission::new(&core), core, overtakes: 0 }
    }

    /// [`send`](Self::send) for a message with no headers. A refusal hands the payload back.
    #[inline]
    pub fn publish<'e>(
        &mut self,
        exchange: impl Into<ExchangeRef<'e>>,
        routing_key: &str,
        payload: T,
    ) -> Result<(), PublishError<T>> {
        self.send(Message::new(exchange.into(), routing_key, payload)).map_err(only_payload)
    }

    /// [`publish`](Self::publish) if there is room now. Never waits.
    #[inline]
    pub fn try_publish<'e>(
        &mut self,
        exchange: impl Into<ExchangeRef<'e>>,
        routing_key: &str,
        payload: T,
    ) -> Result<(), PublishError<T>> {
        self.try_send(Message::new(exchange.into(), routing_key, payload)).map_err(only_payload)
    }

    /// The async form of [`publish`](Self::publish). It works on any runtime.
    #[inline]
    pub fn publish_async<'e>(
        &mut self,
        exchange: impl Into<ExchangeRef<'e>>,
        routing_key: &'e str,
        payload: T,
    ) -> impl Future<Output = Result<(), PublishError<T>>> {
        self.send_one_async(Message::new(exchange, routing_key, payload), only_payload)
    }

    /// Publishes a message, waiting for room.
    #[inline]
    pub fn send(&mut self, message: Message<T>) -> SendResult<(), T> {
        self.send_one(message, WhenFull::WaitUntil(None))
    }

    /// Publishes a message if there is room now. Never waits.
    #[inline]
    pub fn try_send(&mut self, message: Message<T>) -> SendResult<(), T> {
        self.send_one(message, WhenFull::Refuse)
    }

    /// Publishes a message, waiting at most `timeout` for room. If the time runs out, the error tells what was still
    /// full.
    pub fn send_timeout(&mut self, message: Message<T>, timeout: Duration) -> SendResult<(), T> {
        self.send_one(message, WhenFull::WaitUntil(deadline_after(timeout)))
    }

    /// Publishes a message, waiting for room on any runtime.
    ///
    /// If the future is dropped before it is ready, the message has not been published, and is dropped with the future.
    /// [`send_batch_async`](Self::send_batch_async) leaves unpublished messages with you.
    #[inline]
    pub fn send_async(&mut self, message: Message<'_, T>) -> impl Future<Output = SendResult<(), T>> {
        self.send_one_async(message, |error| error)
    }

    /// Publishes messages in order, waiting for room.
    ///
    /// Accepted messages leave the `Vec`. After a refusal, the first one left is the one refused.
    ///
    /// ```
    /// use leveret::{Engine, Message, Refusal, RouteError};
    ///
    /// let engine = Engine::start()?;
    /// let mut publisher = engine.publisher();
    /// let mut messages = vec![Message::new("amq.topic", "a", 1), Message::new("misspelt", "b", 2)];
    /// let refusal = publisher.send_batch(&mut messages).unwrap_err();
    /// assert_eq!(refusal, Refusal::Route(RouteError::UnknownExchange("misspelt".into())));
    /// assert_eq!(messages, [Message::new("misspelt", "b", 2)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn send_batch(&mut self, messages: &mut Vec<Message<T>>) -> Result<(), Refusal> {
        self.send_many(messages, WhenFull::WaitUntil(None))
    }

    /// Publishes as many of the messages as there is room for now. Never waits.
    pub fn try_send_batch(&mut self, messages: &mut Vec<Message<T>>) -> Result<(), Refusal> {
        self.send_many(messages, WhenFull::Refuse)
    }

    /// [`send_batch`](Self::send_batch), waiting at most `timeout` in all.
    pub fn send_batch_timeout(&mut self, messages: &mut Vec<Message<T>>, timeout: Duration) -> Result<(), Refusal> {
        self.send_many(messages, WhenFull::WaitUntil(deadline_after(timeout)))
    }

    /// The async form of [`send_batch`](Self::send_batch). It works on any runtime. If the future is dropped, the `Vec`
    /// holds exactly the messages that were not published.
    pub async fn send_batch_async(&mut self, messages: &mut Vec<Message<'_, T>>) -> Result<(), Refusal> {
        let (mut offer, mut waiter) = (Batch::new(messages), Waiter::new(&self.core, Some(&mut self.overtakes)));
        let sent = poll_fn(|context| poll_offer(&mut self.admission, &mut offer, &mut waiter, context)).await;
        sent.inspect_err(|_| count_refusal(&self.core, &offer))
    }

    /// Waits until all that this publisher has sent is in its queues, and tells what became of the messages since the
    /// last flush. It may wait for a worker, but never for a consumer. It fails if a worker has panicked and some of
    /// the messages have not been delivered.
    ///
    /// ```
    /// let engine = leveret::Engine::start()?;
    /// engine.declare_queue("jobs")?;
    /// let mut publisher = engine.publisher();
    /// publisher.publish("", "jobs", 1)?;
    /// publisher.publish("", "no such queue", 2)?;
    /// let flushed = publisher.flush()?;
    /// assert_eq!((flushed.routed, flushed.unroutable), (1, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn flush(&mut self) -> Result<Flushed, EngineError> {
        let Self { core, admission, .. } = self;
        core.settings.wait.until(None, |waker| admission.poll_flush(core, waker)).expect("there is no deadline")
    }

    /// The async form of [`flush`](Self::flush). If the future is dropped, the next flush reports the counts.
    pub async fn flush_async(&mut self) -> Result<Flushed, EngineError> {
        poll_fn(|context| self.admission.poll_flush(&self.core, Some(context.waker()))).await
    }

    /// The mandatory messages that no queue has taken, in order.
    ///
    /// While 65,536 returned messages wait to be collected, further mandatory messages are refused.
    ///
    /// ```
    /// let engine = leveret::Engine::start()?;
    /// let mut publisher = engine.publisher();
    /// publisher.send(leveret::Message::new("amq.direct", "nobody", 7).mandatory())?;
    /// let returned = publisher.take_returned().remove(0);
    /// assert_eq!(returned.routing_key(), "nobody");
    /// assert_eq!(returned.into_payload(), 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn take_returned(&mut self) -> Vec<Returned<T>> {
        std::mem::take(&mut self.admission.feedback.returned)
    }

    #[inline(always)]
    fn send_one(&mut self, message: Message<T>, when_full: WhenFull) -> SendResult<(), T> {
        let mut offer = Some(message);
        self.offer(&mut offer, when_full).map_err(|refusal| hand_back(&self.core, refusal, offer.take()))
    }

    /// Not an `async fn`, which would copy the message twice more.
    #[inline(always)]
    fn send_one_async<E>(
        &mut self,
        message: Message<'_, T>,
        to_error: impl Fn(PublishError<Message<'static, T>>) -> E,
    ) -> impl Future<Output = Result<(), E>> {
        let Self { core, admission, overtakes } = self;
        let (mut offer, mut waiter) = (Some(message), Waiter::new(core, Some(overtakes)));
        poll_fn(
            #[inline(always)]
            move |context| {
                let sent = ready!(poll_offer(admission, &mut offer, &mut waiter, context));
                // Leave the wait list now and not on drop, since the caller may keep a future that has finished.
                waiter.leave();
                Poll::Ready(sent.map_err(|refusal| to_error(hand_back(waiter.core, refusal, offer.take()))))
            },
        )
    }

    fn send_many(&mut self, messages: &mut Vec<Message<T>>, when_full: WhenFull) -> Result<(), Refusal> {
        let mut offer = Batch::new(messages);
        self.offer(&mut offer, when_full).inspect_err(|_| count_refusal(&self.core, &offer))
    }

    #[inline(always)]
    fn offer<'a>(&mut self, offer: &mut impl Offer<'a, T>, when_full: WhenFull) -> Result<(), Refusal> {
        let may_open_ring = when_full != WhenFull::Refuse;
        Waiter::new(&self.core, Some(&mut self.overtakes)).run(
            when_full,
            #[inline(always)]
            |waiter| self.admission.attempt(offer, waiter, may_open_ring),
        )
    }
}

/// Makes an attempt for an async call. A task must yield to its runtime after a certain number of messages, so this
/// also counts the messages that were accepted.
#[inline(always)]
pub(super) fn poll_offer<'a, T>(
    admission: &mut Admission<T>,
    offer: &mut impl Offer<'a, T>,
    waiter: &mut Waiter<T>,
    context: &Context<'_>,
) -> Poll<Result<(), Refusal>> {
    let offered = offer.len();
    // A message with headers on the heap opens no ring. A runtime runs a consumer's task on the core that woke the
    // task, so the headers stay in one core's cache if the publisher delivers the message itself. A worker would have
    // to fetch them to another core.
    let may_open_ring = offer.first().is_none_or(|message| message.headers.heap_bytes() == 0);
    let sent = waiter.poll(
        context,
        #[inline(always)]
        |waiter| admission.attempt(offer, waiter, may_open_ring),
    );
    let cost = if admission.has_ring() { 1 } else { COST_OF_PUBLISHING };
    spend(cost * (offered - offer.len()).max(sent.is_ready().into()));
    if sent.is_pending() && waiter.place.is_none() {
        admission.pause();
    }
    sent
}

impl<T> Clone for Publisher<T> {
    /// Makes another publisher on the same engine. Its messages are not ordered relative to this publisher's, and it is
    /// flushed separately.
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.core))
    }
}

impl<T> fmt::Debug for Publisher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
