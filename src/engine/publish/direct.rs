//! The direct path: delivering one message on the caller's thread.
//!
//! The thread routes the message, checks each blocking queue for room, and reserves the copies against the engine's
//! limit. Only then does it push. So the message reaches all its queues or none, and a blocked message stays with the
//! caller unchanged.

use super::offer::Offer;
use super::waiter::{Obstacle, Reason, Stop};
use crate::engine::core::Core;
use crate::engine::credit::ExchangeSet;
use crate::engine::deliver::{Dispatcher, ExchangeDelay, Outcome};
use crate::engine::error::Refusal;
use crate::engine::local::workspace::Routing;
use crate::engine::message::{Fresh, Message, Returned};
use crate::engine::queue::Queue;
use crate::engine::topology::View;
use crate::snapshot::{ExchangeEntry, check_message, is_delayed};
use crate::{ExchangeId, QueueId, RouteError};
use std::sync::Arc;

/// What checking a message has found: the exchange that it enters by, and whether it needs special treatment.
#[derive(Clone, Copy)]
pub(super) struct CheckedMessage<'v> {
    pub(super) exchange: &'v ExchangeEntry,
    /// Whether the message has further routing keys in a `CC` or `BCC` header.
    pub(super) has_more_keys: bool,
    /// Whether the message has a priority, a TTL or a delay, or has an `x-delay` header that an exchange may act on.
    has_properties: bool,
    /// Whether the message can be accepted on credit: it has no further keys and no properties, and is not mandatory.
    pub(super) is_plain: bool,
}

impl<'v> CheckedMessage<'v> {
    #[inline(always)]
    pub(super) fn of<T>(message: &Message<T>, view: &'v View<T>) -> Result<Self, RouteError> {
        let exchange = view.snapshot.entrance(message.exchange.as_ref())?;
        let has_more_keys = check_message(message.routing_key.as_bytes(), &message.headers)?;
        let has_properties =
            message.properties.is_some() || (view.has_delayed_exchange && is_delayed(&message.headers));
        let is_plain = !has_more_keys && !has_properties && !message.mandatory;
        Ok(Self { exchange, has_more_keys, has_properties, is_plain })
    }
}

/// What a delivery tells its caller besides the outcome. Both fields are usually empty.
pub(super) struct Feedback<T> {
    /// Mandatory messages that no queue has taken.
    pub(super) returned: Vec<Returned<T>>,
    /// How many of the delivered messages went into a queue that other publishers were waiting for.
    pub(super) overtaking: u64,
}

impl<T> Default for Feedback<T> {
    #[inline(always)]
    fn default() -> Self {
        Self { returned: Vec::new(), overtaking: 0 }
    }
}

/// Delivers the first message to all its queues or to none. Never waits.
#[inline(never)]
pub(super) fn deliver<'a, T>(
    core: &Core<T>,
    offer: &mut impl Offer<'a, T>,
    feedback: &mut Feedback<T>,
) -> Result<Outcome, Stop<T>> {
    Dispatcher::run(
        core,
        #[inline(always)]
        |dispatcher, Routing { scratch, .. }| {
            if core.is_closed() {
                return Err(Reason::refused(Refusal::Closed));
            }
            let (view, message) = (dispatcher.view, offer.first().expect("there is a message"));
            let CheckedMessage { exchange, has_more_keys, has_properties, .. } =
                CheckedMessage::of(message, view).map_err(Reason::refused)?;
            let queues = view
                .snapshot
                .route_from(exchange, message.routing_key.as_bytes(), &message.headers, scratch)
                .map_err(Reason::refused)?;
            let room = match look_for_room(dispatcher, queues) {
                Ok(room) => room,
                Err(full) => return Err(blocked_by(full, exchange.id, scratch.passed())),
            };
            // Weigh before anything changes, since the program supplies the function that tells a payload's size, and
            // that function may panic.
            if room.needs_weight {
                dispatcher.bytes = core.rules.weigh(&message.payload);
            }
            if !dispatcher.try_reserve(room.copies) {
                return Err(Reason::blocked(Obstacle::Engine(core.budget.has_room())));
            }
            feedback.overtaking += u64::from(room.is_awaited);

            let is_mandatory = message.mandatory;
            let (envelope, exchange_delay) = match has_properties {
                false => (core.sealer.seal(offer.accept(), exchange, has_more_keys), None),
                true => seal_with_properties(core, view, offer.accept(), exchange, has_more_keys),
            };
            let mut outcome = Outcome::default();
            if is_mandatory && queues.is_empty() {
                feedback.returned.push(Returned { message: envelope, was_routed: false });
            } else if let Some(exchange_delay) = exchange_delay {
                outcome = dispatcher.deliver_with_properties(envelope, queues, &exchange_delay);
            } else {
                outcome = dispatcher.deliver(envelope, queues);
                dispatcher.expect_inflows(room.inflows);
            }
            dispatcher.count_outcome(exchange.id, outcome);
            dispatcher.count_passed(scratch.passed());
            if is_mandatory && outcome.is_refused() {
                feedback
                    .returned
                    .extend(dispatcher.take_refused(scratch).map(|message| Returned { message, was_routed: true }));
            }
            Ok(outcome)
        },
    )
}

#[inline(never)]
fn seal_with_properties<T>(
    core: &Core<T>,
    view: &View<T>,
    mut message: Message<T>,
    exchange: &ExchangeEntry,
    has_more_keys: bool,
) -> (Fresh<T>, Option<Box<ExchangeDelay>>) {
    let trace = || view.snapshot.trace(exchange.id, &*message.routing_key, &message.headers);
    let delay = ExchangeDelay::new(&view.snapshot, &message.headers, trace);
    if message.mandatory && delay.is_any() {
        message.properties.get_or_insert_default().published_headers = Some(message.headers.clone());
    }
    delay.mark_as_applied(&mut message.headers);
    (core.sealer.seal(message, exchange, has_more_keys), Some(Box::new(delay)))
}

/// What the check of a message's blocking queues has found, when all of them have room.
#[derive(Default)]
struct Room {
    /// How many blocking queues the message is bound for.
    copies: u64,
    /// The sum of the inflows that those queues will have after the push, unless another publisher pushes first. A
    /// queue's *inflow* is the number of messages that have ever entered it.
    inflows: u64,
    /// Whether other publishers are waiting for one of those queues.
    is_awaited: bool,
    /// Whether any of the message's queues has a limit in bytes.
    needs_weight: bool,
}

/// Checks the message's blocking queues for room, and fails with the first one that is full.
#[inline(always)]
fn look_for_room<'v, T>(dispatcher: &Dispatcher<'v, T>, queues: &[QueueId]) -> Result<Room, &'v Arc<Queue<T>>> {
    let mut room = Room::default();
    for queue in queues.iter().map(|&id| dispatcher.view.queue(id)) {
        room.needs_weight |= queue.limits.is_weighed;
        if queue.limits.blocks() {
            room.inflows = room.inflows.wrapping_add(queue.look_for_room(dispatcher.guard).ok_or(queue)?);
            room.copies += 1;
            room.is_awaited |= queue.extras_if_any().is_some_and(|extras| !extras.publishers.calls.is_empty());
        } else {
            queue.prefetch_to_push(dispatcher.guard);
        }
    }
    Ok(room)
}

#[cold]
fn blocked_by<T>(queue: &Arc<Queue<T>>, first: ExchangeId, passed: &[ExchangeId]) -> Stop<T> {
    let way =
        passed.iter().chain([&first]).fold(ExchangeSet::default(), |way, id| way.with(ExchangeSet::of(id.index())));
    Reason::blocked(Obstacle::Queue(Arc::clone(queue), way))
}
