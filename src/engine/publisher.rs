//! The publishing calls.

use super::intake::Intake;
use super::offer::{Borrowed, Offer};
use super::{EngineError, Flushed, Message, PublishError, Refusal, Returned};
use crate::ExchangeRef;
use crate::sync::deadline_after;
use std::time::{Duration, Instant};
use std::{fmt, future::poll_fn};

/// Publishes messages. Give each thread or task its own: they are cheap.
///
/// One publisher's messages reach each queue in order, routed by the topology that was in force when they were
/// accepted. Dropping a publisher loses nothing.
///
/// A full queue holds back those who publish to it. **A thread that consumes its own messages must therefore use
/// [`try_send`](Self::try_send)**, since nobody would make room while it waits.
///
/// ```
/// use leveret::{Builder, Message, QueueOptions, Refusal};
///
/// let engine = Builder::new().workers(0).start()?;
/// engine.declare_queue_with("jobs", QueueOptions::default().capacity(1))?;
/// let mut publisher = engine.publisher();
/// publisher.publish("", "jobs", "first")?;
///
/// let error = publisher.try_send(Message::new("", "jobs", "second")).unwrap_err();
/// assert_eq!(error.refusal, Refusal::QueueFull("jobs".into()));
/// assert_eq!(error.message.payload, "second");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Publisher<T>(pub(super) Intake<T>);

type Sent<'a, T> = Result<(), PublishError<Message<'a, T>>>;

impl<T> Publisher<T> {
    /// [`send`](Self::send) for a message with no headers. A refusal hands the payload back.
    #[inline]
    pub fn publish<'e>(
        &mut self,
        exchange: impl Into<ExchangeRef<'e>>,
        routing_key: &str,
        payload: T,
    ) -> Result<(), PublishError<T>> {
        let sent = self.send(Message::new(exchange.into(), routing_key, payload));
        sent.map_err(|PublishError { refusal, message }| PublishError { refusal, message: message.payload })
    }

    /// Publishes a message, waiting for room.
    #[inline]
    pub fn send<'a>(&mut self, message: Message<'a, T>) -> Sent<'a, T> {
        let mut offer = Some(message);
        hand_back(self.wait_for(&mut offer, None), offer)
    }

    /// Publishes a message if there is room now. Never waits.
    #[inline]
    pub fn try_send<'a>(&mut self, message: Message<'a, T>) -> Sent<'a, T> {
        let mut offer = Some(message);
        hand_back(self.0.offer(&mut offer), offer)
    }

    /// Publishes a message, waiting at most so long for room. The refusal then tells what was still full.
    pub fn send_timeout<'a>(&mut self, message: Message<'a, T>, timeout: Duration) -> Sent<'a, T> {
        let mut offer = Some(message);
        hand_back(self.wait_for(&mut offer, deadline_after(timeout)), offer)
    }

    /// Publishes a message, waiting for room on any runtime.
    ///
    /// If the future is dropped before it is ready, the message has not been published, and is dropped with it.
    /// [`send_batch_async`](Self::send_batch_async) leaves it with you.
    pub async fn send_async<'a>(&mut self, message: Message<'a, T>) -> Sent<'a, T> {
        let mut offer = Some(message);
        hand_back(self.await_for(&mut offer).await, offer)
    }

    /// Publishes messages in order, waiting for room. This is the fastest way.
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
        self.wait_for(&mut Borrowed::new(messages), None)
    }

    /// Publishes as many of the messages as there is room for now. Never waits.
    pub fn try_send_batch(&mut self, messages: &mut Vec<Message<T>>) -> Result<(), Refusal> {
        self.0.offer(&mut Borrowed::new(messages))
    }

    /// [`send_batch`](Self::send_batch), waiting at most so long in all.
    pub fn send_batch_timeout(&mut self, messages: &mut Vec<Message<T>>, timeout: Duration) -> Result<(), Refusal> {
        self.wait_for(&mut Borrowed::new(messages), deadline_after(timeout))
    }

    /// [`send_batch`](Self::send_batch) on any runtime. If the future is dropped, the `Vec` holds exactly the
    /// messages that were not published.
    pub async fn send_batch_async(&mut self, messages: &mut Vec<Message<'_, T>>) -> Result<(), Refusal> {
        self.await_for(&mut Borrowed::new(messages)).await
    }

    /// Waits until all that this publisher has sent is in its queues, and tells what became of the messages since the
    /// last flush. It waits for a worker, never for a consumer.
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
        self.0.hub.settings.wait.until(None, |waker| self.0.poll_flush(waker)).expect("there is no deadline")
    }

    /// [`flush`](Self::flush) on any runtime. Dropping the future loses no counts.
    pub async fn flush_async(&mut self) -> Result<Flushed, EngineError> {
        poll_fn(|context| self.0.poll_flush(Some(context.waker()))).await
    }

    /// The mandatory messages that have come back so far, in order. [`flush`](Self::flush) first to get them all.
    ///
    /// While 65,536 wait to be collected, further mandatory messages are refused.
    ///
    /// ```
    /// let engine = leveret::Engine::start()?;
    /// let mut publisher = engine.publisher();
    /// publisher.send(leveret::Message::new("amq.direct", "nobody", 7).mandatory())?;
    /// publisher.flush()?;
    /// let returned = publisher.take_returned().remove(0);
    /// assert_eq!(returned.routing_key(), "nobody");
    /// assert_eq!(returned.into_payload(), 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn take_returned(&mut self) -> Vec<Returned<T>> {
        self.0.take_returned()
    }

    #[inline]
    fn wait_for<'a>(&mut self, offer: &mut impl Offer<'a, T>, deadline: Option<Instant>) -> Result<(), Refusal> {
        let mut obstacle = None;
        let outcome = self.0.hub.settings.wait.until(deadline, |waker| self.0.poll_offer(offer, waker, &mut obstacle));
        outcome.unwrap_or_else(|| Err(obstacle.expect("something was full")))
    }

    async fn await_for<'a>(&mut self, offer: &mut impl Offer<'a, T>) -> Result<(), Refusal> {
        poll_fn(|context| self.0.poll_offer(offer, Some(context.waker()), &mut None)).await
    }
}

#[inline]
fn hand_back<T>(outcome: Result<(), Refusal>, offer: Option<Message<T>>) -> Sent<T> {
    outcome.map_err(|refusal| PublishError { refusal, message: offer.expect("a refused message is not taken") })
}

impl<T> Clone for Publisher<T> {
    /// Another publisher on the same engine, with an order and counts of its own.
    fn clone(&self) -> Self {
        Self(Intake::new(self.0.hub.clone()))
    }
}

impl<T> fmt::Debug for Publisher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
