//! Publishing with no [`Publisher`](crate::Publisher). Each message is delivered before the call returns, so calls that
//! follow one another keep their order, and each can tell its outcome.

use super::direct::{self, Entrance};
use super::offer::{Offer, SendResult, hand_back};
use super::turn::{Patience, Stop, Turn};
use crate::engine::core::Core;
use crate::engine::deliver::Outcome;
use crate::engine::error::{PublishError, Refusal};
use crate::engine::message::{Message, Returned};
use crate::sync::wait::spend;
use std::future::poll_fn;

type Delivered<T> = (Outcome, Option<Returned<T>>);

pub(in crate::engine) fn send<T>(core: &Core<T>, message: Message<T>, patience: Patience) -> SendResult<Outcome, T> {
    let mut offer = Some(message);
    let delivered = Turn::new(core, &mut 0).run(patience, |turn| attempt(&mut offer, turn));
    conclude(core, delivered, offer)
}

pub(in crate::engine) async fn send_async<T>(core: &Core<T>, message: Message<'_, T>) -> SendResult<Outcome, T> {
    let (mut offer, mut lead) = (Some(message), 0);
    let mut turn = Turn::new(core, &mut lead);
    let delivered = poll_fn(|context| turn.poll(context, |turn| attempt(&mut offer, turn))).await;
    spend(1);
    conclude(core, delivered, offer)
}

fn attempt<T>(offer: &mut Option<Message<T>>, turn: &mut Turn<T>) -> Result<Delivered<T>, Stop<T>> {
    if turn.core.is_closed() {
        return Err(Stop::Refused(Refusal::Closed));
    }
    let view = turn.core.view.load();
    let entrance = Entrance::of(offer.first().expect("there is a message"), &view)?;
    direct::deliver(&view, entrance, offer, turn)
}

fn conclude<T>(
    core: &Core<T>,
    delivered: Result<Delivered<T>, Refusal>,
    offer: Option<Message<T>>,
) -> SendResult<Outcome, T> {
    match delivered {
        Ok((outcome, None)) => Ok(outcome),
        Ok((_, Some(returned))) => {
            let refusal = if returned.is_unroutable() { Refusal::Unroutable } else { Refusal::Rejected };
            Err(PublishError { refusal, message: returned.into_message() })
        }
        Err(refusal) => Err(hand_back(core, refusal, offer)),
    }
}
