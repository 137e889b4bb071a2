//! Settling a message that a shared consumer has taken and does not acknowledge. A message is *held* from when such a
//! consumer takes it until it is settled.
//!
//! A rejected message is dead-lettered or dropped, and so is one that has passed its queue's delivery limit. Any other
//! message goes back into its queue, either at once or after a delay. A consumer can also drop its `Held` value without
//! giving an answer, as when it panics. A message to which that keeps happening gets a growing delay, so that the
//! message cannot keep all consumers busy.

use super::Dispatcher;
use super::dead_letter::Departure;
use crate::DeathReason;
use crate::clock::Time;
use crate::engine::queue::{Queue, Queued, Return};
use crate::engine::stats::Count;
use crate::sync::fence;
use std::sync::Arc;

/// A message that is dropped unsettled is requeued without a delay this many times. A cancelled task or a crashed
/// consumer then costs no time, and only a message that keeps failing is delayed.
const PROMPT_RETURNS: u8 = 2;
/// The first delay is 10 ms, which is short in case the fault is temporary. Each further delay is twice the last.
const FIRST_BACKOFF: Time = 10_000_000;
/// The longest delay is 30 s. A bad message then costs next to nothing, and a good one is still retried soon after an
/// outage.
const LONGEST_BACKOFF: Time = 30_000_000_000;

/// How a consumer has settled a message, other than by acknowledging it.
pub(in crate::engine) enum Answer {
    /// Rejected, with the cause if the consumer gave one.
    Reject(Option<Box<str>>),
    Requeue,
    /// Requeued without counting towards the delivery limit.
    RequeueUncounted,
    RetryAfter(Time),
    /// The consumer has dropped the message without settling it.
    None,
}

impl<T> Dispatcher<'_, T> {
    /// Puts a held message back, or dead-letters or drops it. The caller ends the hold afterwards.
    pub(in crate::engine) fn settle(&mut self, queue: &Arc<Queue<T>>, mut queued: Queued<T>, answer: Answer) {
        let settings = &queue.entry.settings;
        let requeue = if settings.requeues_to_back { Return::ToBack } else { Return::InPlace };
        queued.returns = queued.returns.saturating_add(1);
        queued.failures = queued.failures.saturating_add(u32::from(!matches!(answer, Answer::RequeueUncounted)));
        let how = match answer {
            Answer::Reject(cause) => {
                return self.dead_letter_or_drop(queue, queued.message, Departure::Rejected(cause));
            }
            Answer::Requeue | Answer::RequeueUncounted => requeue,
            Answer::RetryAfter(0) => Return::ToBack,
            Answer::RetryAfter(delay) => Return::After(delay),
            Answer::None => {
                queued.abandonments = queued.abandonments.saturating_add(1);
                backoff(queued.abandonments).map_or(requeue, Return::After)
            }
        };
        if settings.delivery_limit.is_some_and(|limit| queued.failures > limit) {
            return self.evict(queue, queued.message, DeathReason::DeliveryLimit);
        }
        let inflow = queue.put_back(queued, how, &self.core.rules);
        // Pairs with the fence in `Core::arrivals`, so that a thread that sees the count also sees the message.
        fence::after_rmw();
        self.tally.add(Count::Requeued, 1);
        self.follow_inflow(queue, 1, inflow);
        if !matches!(how, Return::After(_)) {
            self.wake_consumers(queue, 1);
        }
    }
}

/// The delay for a message that has been dropped unsettled this many times, if it gets one.
fn backoff(abandonments: u8) -> Option<Time> {
    let doublings = abandonments.checked_sub(PROMPT_RETURNS + 1)?;
    Some(FIRST_BACKOFF.saturating_mul(2u64.saturating_pow(doublings.into())).min(LONGEST_BACKOFF))
}
