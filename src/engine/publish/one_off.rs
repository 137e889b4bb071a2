//! Publishing through the `Engine` itself, with no [`Publisher`](crate::Publisher).
//!
//! These calls always take the direct path. Each message is in its queues before the call returns, so calls that follow
//! one another keep their order, and each call can report its outcome.

use super::direct::{self, Feedback};
use super::offer::{SendResult, hand_back};
use super::waiter::{Reason, Stop, Waiter, WhenFull};
use crate::engine::core::Core;
use crate::engine::deliver::Outcome;
use crate::engine::error::{PublishError, Refusal};
use crate::engine::message::Message;
use crate::sync::wait::{COST_OF_PUBLISHING, spend};
use std::future::poll_fn;
use std::task::{Poll, ready};

#[inline(always)]
pub(in crate::engine) fn send<T>(core: &Core<T>, message: Message<T>, when_full: WhenFull) -> SendResult<Outcome, T> {
    let mut offer = Some(message);
    let delivered = Waiter::new(core, None).run(
        when_full,
        #[inline(always)]
        |_| attempt(core, &mut offer),
    );
    delivered.map_err(|refusal| hand_back(core, refusal, offer.take()))
}

/// Not an `async fn`, which would copy the message twice more.
#[inline(always)]
pub(in crate::engine) fn send_async<T, E>(
    core: &Core<T>,
    message: Message<'_, T>,
    to_error: impl Fn(PublishError<Message<'static, T>>) -> E,
) -> impl Future<Output = Result<Outcome, E>> {
    let (mut offer, mut waiter) = (Some(message), Waiter::new(core, None));
    poll_fn(
        #[inline(always)]
        move |context| {
            let delivered = ready!(waiter.poll(
                context,
                #[inline(always)]
                |_| attempt(core, &mut offer)
            ));
            // Leave the wait list now and not on drop, since the caller may keep a future that has finished.
            waiter.leave();
            spend(COST_OF_PUBLISHING);
            Poll::Ready(delivered.map_err(|refusal| to_error(hand_back(core, refusal, offer.take()))))
        },
    )
}

/// Tries once to deliver the message. A mandatory message that no queue takes goes back into the offer.
#[inline(always)]
fn attempt<T>(core: &Core<T>, offer: &mut Option<Message<T>>) -> Result<Outcome, Stop<T>> {
    let mut feedback = Feedback::default();
    let outcome = direct::deliver(core, offer, &mut feedback)?;
    let Some(returned) = feedback.returned.pop() else { return Ok(outcome) };
    let refusal = if returned.is_unroutable() { Refusal::Unroutable } else { Refusal::Rejected };
    *offer = Some(returned.into_message());
    Err(Reason::refused(refusal))
}
