//! The messages that one call offers to the engine.
//!
//! The [`Offer`] trait lets the same code serve a single message and a batch. The engine accepts messages from the
//! front, and those that it does not accept stay with the caller.

use crate::engine::core::Core;
use crate::engine::error::{PublishError, Refusal};
use crate::engine::message::Message;
use crate::engine::stats::Count;
use std::collections::VecDeque;

pub(in crate::engine) type SendResult<R, T> = Result<R, PublishError<Message<'static, T>>>;

/// The messages of one call, in the order in which they must be accepted.
pub(super) trait Offer<'a, T> {
    /// The messages that have not been accepted yet.
    fn messages(&self) -> &[Message<'a, T>];

    /// Removes the first message, which the engine has accepted. Panics if the offer is empty.
    fn accept(&mut self) -> Message<'a, T>;

    #[inline(always)]
    fn len(&self) -> usize {
        self.messages().len()
    }

    #[inline(always)]
    fn first(&self) -> Option<&Message<'a, T>> {
        self.messages().first()
    }
}

impl<'a, T> Offer<'a, T> for Option<Message<'a, T>> {
    #[inline(always)]
    fn messages(&self) -> &[Message<'a, T>] {
        self.as_slice()
    }

    #[inline(always)]
    fn accept(&mut self) -> Message<'a, T> {
        self.take().expect("there is a message")
    }
}

/// A caller's `Vec` as an offer. The messages that are left go back into the `Vec`, even if the call is cancelled.
pub(super) struct Batch<'v, 'a, T> {
    rest: VecDeque<Message<'a, T>>,
    home: &'v mut Vec<Message<'a, T>>,
}

impl<'v, 'a, T> Batch<'v, 'a, T> {
    pub(super) fn new(home: &'v mut Vec<Message<'a, T>>) -> Self {
        Self { rest: std::mem::take(home).into(), home }
    }
}

impl<'a, T> Offer<'a, T> for Batch<'_, 'a, T> {
    #[inline(always)]
    fn messages(&self) -> &[Message<'a, T>] {
        // Nothing is ever pushed, so the deque does not wrap round.
        self.rest.as_slices().0
    }

    #[inline(always)]
    fn accept(&mut self) -> Message<'a, T> {
        self.rest.pop_front().expect("there is a message")
    }
}

impl<T> Drop for Batch<'_, '_, T> {
    fn drop(&mut self) {
        *self.home = std::mem::take(&mut self.rest).into();
    }
}

/// Counts the offer's first message as refused, for the engine and for the message's exchange.
#[cold]
pub(super) fn count_refusal<'a, T>(core: &Core<T>, offer: &impl Offer<'a, T>) {
    let view = core.view();
    core.tallies.add(Count::Refused, 1);
    let exchange = offer.first().and_then(|message| match message.exchange.as_ref() {
        crate::ExchangeRef::Name(name) => view.snapshot.exchange_id(name),
        crate::ExchangeRef::Id(id) => view.snapshot.exchange(id).map(|_| id),
    });
    if let Some(id) = exchange {
        view.counts_of(id).add(Count::Refused, 1);
    }
}

/// Counts a refusal, and makes the error that hands the message back to the caller.
#[cold]
pub(super) fn hand_back<T>(
    core: &Core<T>,
    refusal: Refusal,
    mut offer: Option<Message<T>>,
) -> PublishError<Message<'static, T>> {
    // `Unroutable` and `Rejected` return a mandatory message, whose outcome `direct::deliver` has already counted.
    if !matches!(refusal, Refusal::Unroutable | Refusal::Rejected) {
        count_refusal(core, &offer);
    }
    PublishError { refusal, message: offer.accept().into_owned() }
}

pub(in crate::engine) fn only_payload<T>(error: PublishError<Message<T>>) -> PublishError<T> {
    PublishError { refusal: error.refusal, message: error.message.payload }
}
