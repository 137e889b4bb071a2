//! Which way each of a publisher's messages takes.
//!
//! | If | Then |
//! | --- | --- |
//! | the publisher is busy, and has or gets credit | the message goes down its ring |
//! | earlier ones are still in the ring | it waits for them, to keep the order |
//! | it is one of a batch, and there is credit | the publisher routes the batch, as a worker would |
//! | none of these | the publisher delivers it alone, if its queues have room |

use super::coverage::Coverage;
use super::direct::{self, Entrance};
use super::offer::Offer;
use super::stream::{Permit, Stream};
use super::turn::{Obstacle, Stop, Turn};
use crate::engine::budget::{Credit, LEAST_CREDIT};
use crate::engine::core::Core;
use crate::engine::deliver::{Courier, Flushed};
use crate::engine::error::{EngineError, Refusal};
use crate::engine::message::{Envelope, Message, Returned};
use crate::engine::pace::Pace;
use crate::engine::view::View;
use crate::snapshot::ExchangeEntry;
use std::sync::Arc;
use std::task::{Poll, Waker};

/// While so many returned messages are uncollected, mandatory ones are refused.
const MOST_RETURNED: usize = 65_536;
/// The most messages that a publisher routes in one go.
const MOST_IN_BULK: usize = 4096;

pub(super) struct Admission<T> {
    view: Arc<View<T>>,
    stream: Option<Stream<T>>,
    /// That of the last credit for a batch that was routed here.
    coverage: Option<Coverage>,
    pace: Pace,
    /// Since the last flush, without what the open stream has still to tell.
    outcomes: Flushed,
    pub(super) returned: Vec<Returned<T>>,
}

impl<T> Admission<T> {
    pub(super) fn new(core: &Core<T>) -> Self {
        let (outcomes, returned) = Default::default();
        Self { view: core.view.load_full(), stream: None, coverage: None, pace: Pace::new(), outcomes, returned }
    }

    /// Accepts messages until there is none left or one is stopped. Never waits.
    ///
    /// A caller that will not wait opens no ring, so that it is refused only for want of room in a queue.
    #[inline(always)]
    pub(super) fn attempt<'a>(
        &mut self,
        offer: &mut impl Offer<'a, T>,
        turn: &mut Turn<T>,
        may_open_ring: bool,
    ) -> Result<(), Stop<T>> {
        while let Some(message) = offer.first() {
            if let Some(permit) = self.reserve(message, turn.core) {
                permit.send(offer.accept());
                turn.leave();
                continue;
            }
            self.accept_otherwise(offer, turn, may_open_ring)?;
        }
        Ok(())
    }

    /// Room in the ring: the way of nearly all messages under sustained load.
    #[inline(always)]
    pub(super) fn reserve(&mut self, message: &Message<T>, core: &Core<T>) -> Option<Permit<'_, T>> {
        let stream = self.stream.as_mut().filter(|_| self.pace.is_busy() && core.is_current(&self.view))?;
        let entrance = Entrance::of(message, &self.view).ok().filter(|entrance| entrance.is_plain)?;
        let permit = stream.reserve(&self.view, entrance.exchange)?;
        self.pace.count(1, None);
        Some(permit)
    }

    /// Accepts a message at least, or gets the credit to.
    #[inline(never)]
    fn accept_otherwise<'a>(
        &mut self,
        offer: &mut impl Offer<'a, T>,
        turn: &mut Turn<T>,
        may_open_ring: bool,
    ) -> Result<(), Stop<T>> {
        let core = turn.core;
        if !core.is_current(&self.view) {
            self.refresh(core)?;
        }
        if self.stream.is_some() {
            self.forget_closed_stream();
        }
        let Self { view, stream, coverage, pace, outcomes, returned } = self;
        let message = offer.first().expect("there is a message");
        let entrance = Entrance::of(message, view)?;
        if message.mandatory && returned.len() >= MOST_RETURNED {
            return Err(Stop::Refused(Refusal::ReturnsUncollected));
        }

        if !entrance.is_plain {
            // Among such messages, each would have to wait for the ring to empty.
            pace.reset();
        } else if pace.is_busy() && get_credit(stream, core, view, entrance.exchange, may_open_ring) {
            return Ok(());
        }
        if let Some(stream) = stream {
            stream.forfeit();
            if !stream.is_delivered() {
                pace.interrupt();
                return Err(Stop::Blocked(Obstacle::Worker(Arc::clone(stream.link()))));
            }
        }

        let offered = offer.len();
        if offered as u64 >= LEAST_CREDIT.max(2) && entrance.is_plain {
            let started = pace.start_timing(offered);
            if let Some(delivered) = deliver_in_bulk(core, view, entrance.exchange, coverage, offer) {
                turn.leave();
                outcomes.add(delivered);
                pace.count(offered - offer.len(), started);
                return Ok(());
            }
        }
        let started = pace.start_timing(1);
        let (outcome, came_back) =
            direct::deliver(view, entrance, offer, turn).inspect_err(|_| pace.note_held_back())?;
        outcomes.add(outcome);
        returned.extend(came_back);
        pace.count(1, started);
        Ok(())
    }

    /// The publisher's task lets others run, though it has room.
    pub(super) fn pause(&mut self) {
        self.pace.interrupt();
        self.stream.iter_mut().for_each(|stream| stream.give_back(&self.view));
    }

    #[cold]
    fn refresh(&mut self, core: &Core<T>) -> Result<(), Stop<T>> {
        if core.is_closed() {
            return Err(Stop::Refused(Refusal::Closed));
        }
        self.stream.iter_mut().for_each(Stream::forfeit);
        self.view = core.view.load_full();
        Ok(())
    }

    fn forget_closed_stream(&mut self) {
        if let Some(mut stream) = self.stream.take_if(|stream| stream.is_closed() && stream.is_delivered()) {
            self.outcomes.add(stream.collect());
            self.pace.reset();
        }
    }

    /// Ready once all that has been accepted is in its queues.
    pub(super) fn poll_flush(&mut self, core: &Core<T>, waker: Option<&Waker>) -> Poll<Result<Flushed, EngineError>> {
        // One that flushes often would mostly wait for its worker.
        self.pace.reset();
        if let Some(stream) = &mut self.stream {
            let look = || match core.failure.get() {
                _ if stream.is_delivered() => Poll::Ready(Ok(())),
                Some(failure) => Poll::Ready(Err(failure.clone())),
                None => Poll::Pending,
            };
            std::task::ready!(stream.link().progress.signal.poll(waker, look))?;
            self.outcomes.add(stream.collect());
        }
        Poll::Ready(Ok(std::mem::take(&mut self.outcomes)))
    }
}

fn get_credit<T>(
    stream: &mut Option<Stream<T>>,
    core: &Core<T>,
    view: &Arc<View<T>>,
    exchange: &ExchangeEntry,
    may_open_ring: bool,
) -> bool {
    match stream {
        Some(stream) => stream.renew(core, view, exchange),
        None if may_open_ring => {
            *stream = Stream::open(core, view, exchange);
            stream.is_some()
        }
        None => false,
    }
}

/// Routes and delivers the first messages together, as many as one credit covers.
fn deliver_in_bulk<'a, T>(
    core: &Core<T>,
    view: &View<T>,
    first: &ExchangeEntry,
    last_coverage: &mut Option<Coverage>,
    offer: &mut impl Offer<'a, T>,
) -> Option<Flushed> {
    let (credit, coverage) = Coverage::borrow(core, view, first, *last_coverage, offer.len().min(MOST_IN_BULK))?;
    let coverage = last_coverage.insert(coverage);
    let _repayment = Repayment(core, credit);
    Courier::run(core, view, |courier, workspace| {
        if core.is_closed() {
            return None;
        }
        let mut messages = Vec::with_capacity(credit.messages as usize);
        while messages.len() < credit.messages as usize
            && let Some(message) = offer.first()
            && let Ok(Entrance { exchange, is_plain: true, .. }) = Entrance::of(message, view)
            && coverage.covers(view, exchange)
        {
            messages.push(Envelope::new(offer.accept(), exchange, false));
        }
        Some(courier.deliver_all(&mut messages, workspace))
    })
}

/// Repays a credit, also when a payload's destructor has panicked.
struct Repayment<'a, T>(&'a Core<T>, Credit);

impl<T> Drop for Repayment<'_, T> {
    fn drop(&mut self) {
        self.0.budget.repay(self.1);
    }
}
