//! A publisher as a `Sink`.
//!
//! `start_send` may not wait, so the sink keeps a message that finds no room. `poll_ready` and `poll_flush` then retry
//! that message until it is accepted.

use super::offer::hand_back;
use super::publisher::{Publisher, poll_offer};
use super::waiter::{Place, Waiter, WhenFull};
use crate::engine::error::Refusal;
use crate::engine::message::Message;
use std::task::{Context, Poll, ready};
use std::{fmt, pin::Pin};

/// A [`Publisher`] as a [`Sink`](futures_sink::Sink) of messages. The sink keeps at most one message that is waiting
/// for room. The sink's error is only a [`Refusal`], so a refused message is dropped.
///
/// ```
/// use futures_util::{SinkExt, StreamExt, stream};
/// use leveret::{Engine, Message};
///
/// let engine = Engine::start()?;
/// engine.declare_queue("numbers")?;
/// let numbers = stream::iter(1..=3).map(|number| Ok(Message::new("", "numbers", number)));
/// futures_lite::future::block_on(numbers.forward(engine.publisher().into_sink()))?;
/// assert_eq!(engine.stats().depth, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct PublishSink<T> {
    publisher: Publisher<T>,
    waiting: Option<Message<'static, T>>,
    place: Option<Box<Place<T>>>,
}

impl<T> Publisher<T> {
    /// Turns the publisher into a [`Sink`](futures_sink::Sink).
    pub fn into_sink(self) -> PublishSink<T> {
        PublishSink { publisher: self, waiting: None, place: None }
    }
}

impl<T> PublishSink<T> {
    /// The publisher, to [take returned messages](Publisher::take_returned) from. A message sent directly through the
    /// publisher can overtake the one that the sink keeps, so flush the sink first.
    pub fn publisher(&mut self) -> &mut Publisher<T> {
        &mut self.publisher
    }

    fn poll_waiting(&mut self, context: &Context<'_>) -> Poll<Result<(), Refusal>> {
        let Publisher { core, admission, overtakes } = &mut self.publisher;
        let mut waiter = Waiter::of_sink(core, overtakes, self.place.take());
        let sent = poll_offer(admission, &mut self.waiting, &mut waiter, context);
        if sent.is_pending() {
            self.place = waiter.place.take();
        }
        sent.map_err(|refusal| hand_back(core, refusal, self.waiting.take()).refusal)
    }
}

/// Nothing in the sink is pinned.
impl<T> Unpin for PublishSink<T> {}

impl<'a, T> futures_sink::Sink<Message<'a, T>> for PublishSink<T> {
    type Error = Refusal;

    fn poll_ready(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.get_mut().poll_waiting(context)
    }

    fn start_send(self: Pin<&mut Self>, message: Message<'a, T>) -> Result<(), Refusal> {
        let Self { publisher: Publisher { core, admission, overtakes }, waiting, .. } = self.get_mut();
        assert!(waiting.is_none(), "start_send was called without poll_ready");
        let mut offer = Some(message);
        match Waiter::new(core, Some(overtakes))
            .run(WhenFull::Refuse, |waiter| admission.attempt(&mut offer, waiter, true))
        {
            Err(refusal) if !refusal.is_full() => return Err(hand_back(core, refusal, offer).refusal),
            _ => *waiting = offer.map(Message::into_owned),
        }
        Ok(())
    }

    /// Ready once every message is in its queues.
    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let sink = self.get_mut();
        if sink.waiting.is_some() {
            ready!(sink.poll_waiting(context))?;
        }
        let Publisher { core, admission, .. } = &mut sink.publisher;
        admission.poll_flush(core, Some(context.waker())).map(|flushed| flushed.map(drop).map_err(|_| Refusal::Closed))
    }

    fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.poll_flush(context)
    }
}

impl<T> Drop for PublishSink<T> {
    fn drop(&mut self) {
        drop(Waiter::of_sink(&self.publisher.core, &mut 0, self.place.take()));
    }
}

impl<T> fmt::Debug for PublishSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PublishSink").finish_non_exhaustive()
    }
}
