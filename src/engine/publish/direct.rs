//! Delivering one message on the caller's thread, with a look at each of its queues first.

use super::offer::Offer;
use super::turn::{Obstacle, Stop, Turn};
use crate::engine::deliver::{Courier, Outcome};
use crate::engine::error::Refusal;
use crate::engine::message::{Envelope, Message, Returned};
use crate::engine::queue::Queue;
use crate::engine::reach::ExchangeSet;
use crate::engine::view::View;
use crate::snapshot::{ExchangeEntry, check_message};
use crate::{ExchangeId, QueueId, RouteError};
use std::sync::Arc;

/// Where a message enters, now that it has been checked.
#[derive(Clone, Copy)]
pub(super) struct Entrance<'v> {
    pub(super) exchange: &'v ExchangeEntry,
    pub(super) has_more_keys: bool,
    /// Whether the publisher needs nothing of its routing, so that it can be accepted on credit.
    pub(super) is_plain: bool,
}

impl<'v> Entrance<'v> {
    #[inline(always)]
    pub(super) fn of<T>(message: &Message<T>, view: &'v View<T>) -> Result<Self, RouteError> {
        let exchange = view.snapshot.entrance(message.exchange.as_ref())?;
        let has_more_keys = check_message(message.routing_key.as_bytes(), &message.headers)?;
        Ok(Self { exchange, has_more_keys, is_plain: !has_more_keys && !message.mandatory })
    }
}

/// Delivers the first message to all its queues or to none. If it is mandatory and none takes it, it comes back.
#[inline]
pub(super) fn deliver<'a, T>(
    view: &View<T>,
    entrance: Entrance,
    offer: &mut impl Offer<'a, T>,
    turn: &mut Turn<T>,
) -> Result<(Outcome, Option<Returned<T>>), Stop<T>> {
    let Entrance { exchange, has_more_keys, .. } = entrance;
    // Dropped only after the courier has finished.
    let mut unwanted = None;
    let delivered = Courier::run(turn.core, view, |courier, workspace| {
        if courier.core.is_closed() {
            return Err(Stop::Refused(Refusal::Closed));
        }
        let Message { routing_key, headers, mandatory, .. } = offer.first().expect("there is a message");
        let (scratch, is_mandatory) = (&mut workspace.scratch, *mandatory);
        let queues = view.snapshot.route_from(exchange, routing_key.as_bytes(), headers, scratch)?;
        match look_for_room(courier, queues) {
            Ok((copies, is_awaited)) if courier.try_reserve(copies) => *turn.lead += u64::from(is_awaited),
            Ok(_) => return Err(Stop::Blocked(Obstacle::Engine(courier.core.budget.has_room()))),
            Err(full) => return Err(blocked_by(full, exchange.id, scratch.passed())),
        }

        let (message, mut outcome, mut returned) = (offer.accept(), Outcome::default(), None);
        if !queues.is_empty() {
            outcome = courier.deliver(Envelope::new(message, exchange, has_more_keys), queues);
        } else if is_mandatory {
            returned = Some(Returned { message: Envelope::new(message, exchange, has_more_keys), was_routed: false });
        } else {
            unwanted = Some(message);
        }
        courier.count_published(exchange.id, outcome.into());
        courier.count_passed(scratch.passed());
        if is_mandatory && outcome.is_refused() {
            returned = courier.take_refused(workspace).map(|message| Returned { message, was_routed: true });
        }
        Ok((outcome, returned))
    })?;
    turn.leave();
    Ok(delivered)
}

/// How many of the queues block when full, and whether others wait for one of those. Or else one that is full.
#[inline(always)]
fn look_for_room<'v, T>(courier: &Courier<'v, T>, queues: &[QueueId]) -> Result<(u64, bool), &'v Arc<Queue<T>>> {
    let (mut blocking, mut is_awaited) = (0, false);
    for queue in queues.iter().map(|&id| courier.view.queue(id)) {
        courier.prefetch(queue);
        if queue.limits.blocks() {
            if !queue.has_room() {
                return Err(queue);
            }
            blocking += 1;
            is_awaited |= queue.extras_if_any().is_some_and(|extras| !extras.publishers.in_turn.is_empty());
        }
    }
    Ok((blocking, is_awaited))
}

#[cold]
fn blocked_by<T>(queue: &Arc<Queue<T>>, first: ExchangeId, passed: &[ExchangeId]) -> Stop<T> {
    let way =
        passed.iter().chain([&first]).fold(ExchangeSet::default(), |way, id| way.with(ExchangeSet::of(id.index())));
    Stop::Blocked(Obstacle::Queue(Arc::clone(queue), way))
}
