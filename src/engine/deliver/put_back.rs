//! What becomes of a held message that a shared consumer does not acknowledge.

use super::Dispatcher;
use super::dead_letter::Departure;
use crate::DeathReason;
use crate::clock::Time;
use crate::engine::queue::{Queue, Queued, Return};
use crate::engine::stats::Count;
use std::sync::Arc;

/// A message that is dropped unanswered comes straight back this many times. A cancelled task or a crashed consumer then
/// costs no time, and only a message that keeps failing steps aside.
const PROMPT_RETURNS: u8 = 2;
/// The delay of a message that steps aside starts short, in case the fault is passing, and doubles each time.
const FIRST_BACKOFF: Time = 10_000_000;
/// At this delay a bad message costs next to nothing, and a good one is still taken up soon after an outage.
const LONGEST_BACKOFF: Time = 30_000_000_000;

/// What a consumer has said of a message.
pub(in crate::engine) enum Answer {
    /// With the cause, if it gave one.
    Reject(Option<Box<str>>),
    Requeue,
    RequeueUncounted,
    RetryAfter(Time),
    /// It has dropped the message.
    None,
}

impl<T> Dispatcher<'_, T> {
    pub(in crate::engine) fn settle(&mut self, queue: &Arc<Queue<T>>, mut queued: Queued<T>, answer: Answer) {
        let settings = &queue.entry.settings;
        let requeue = if settings.requeues_to_back { Return::ToBack } else { Return::InPlace };
        queued.returns = queued.returns.saturating_add(1);
        queued.failures = queued.failures.saturating_add(u32::from(!matches!(answer, Answer::RequeueUncounted)));
        let how = match answer {
            Answer::Reject(cause) => return self.depart(queue, queued.message, Departure::Rejected(cause)),
            Answer::Requeue | Answer::RequeueUncounted => requeue,
            Answer::RetryAfter(0) => Return::ToBack,
            Answer::RetryAfter(delay) => Return::After(delay),
            Answer::None => {
                queued.abandonments = queued.abandonments.saturating_add(1);
                backoff(queued.abandonments).map_or(requeue, Return::After)
            }
        };
        if settings.delivery_limit.is_some_and(|limit| queued.failures > limit) {
            return self.give_up(queue, queued.message, DeathReason::DeliveryLimit);
        }
        let inflow = queue.put_back(queued, how, &self.core.rules);
        self.tally.add(Count::Requeued, 1);
        self.follow_inflow(queue, 1, inflow);
        if !matches!(how, Return::After(_)) {
            self.wake_consumers(queue, 1);
        }
    }
}

/// How long a message steps aside for that has been dropped unanswered so many times.
fn backoff(abandonments: u8) -> Option<Time> {
    let doublings = abandonments.checked_sub(PROMPT_RETURNS + 1)?;
    Some(FIRST_BACKOFF.saturating_mul(2u64.saturating_pow(doublings.into())).min(LONGEST_BACKOFF))
}
