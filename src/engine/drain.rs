//! Waiting until an engine has nothing left to do.
//!
//! A drain looks again and again, so that no message's way has to look out for one.

use super::clock::{Clock, Timer, nanoseconds};
use super::core::{Core, Presence};
use super::counters::Count;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::fence;
use crate::sync::wait::caller;
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{future::poll_fn, sync::Arc, thread};

const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(FIRST_PAUSE), |&pause| Some(LONGEST_PAUSE.min(2 * pause)))
}

impl<T> Core<T> {
    pub(super) fn drain(&self, deadline: Option<Instant>) -> Option<u64> {
        for pause in pauses() {
            let left = self.left_at_rest(&[caller(false), caller(true)]);
            let time_left = deadline.map_or(pause, |deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_some() || time_left.is_zero() {
                return left;
            }
            thread::sleep(pause.min(time_left));
        }
        unreachable!("the pauses never end")
    }

    pub(super) async fn drain_async(&self) -> u64 {
        let (clock, mut pauses, mut _timer) = (Clock::real(), pauses(), None::<Timer>);
        poll_fn(|context| {
            let Some(left) = self.left_at_rest(&[caller(false)]) else {
                let due = clock.now() + nanoseconds(pauses.next().unwrap_or(LONGEST_PAUSE));
                _timer = Some(clock.wake_at(due, context.waker().clone()));
                return Poll::Pending;
            };
            Poll::Ready(left)
        })
        .await
    }

    /// If nothing is on its way, how many messages lie in queues that they will not leave.
    ///
    /// A message is always seen in one place before it is missed in the last, and the places are read in the order of
    /// its way. One that moves against that order has been counted as enqueued or requeued meanwhile.
    pub(super) fn left_at_rest(&self, callers: &[usize]) -> Option<u64> {
        let arrivals = || self.tallies.get(Count::Enqueued) + self.tallies.get(Count::Requeued);
        let arrivals_before = arrivals();
        // Pairs with the fence after each push, so that what has been counted is seen in its queue.
        fence::acquire();
        let (view, mut left) = (self.view(), 0);
        for queue in self.all_queues(&view) {
            let (stats, settings) = (queue.unbalanced_stats(), &queue.entry.settings);
            let passes_them_on = settings.message_ttl.is_some() && settings.dead_letter_exchange.is_some();
            if stats.held > 0 || (stats.depth > 0 && (queue.consumers() > 0 || passes_them_on)) {
                return None;
            }
            left += stats.depth;
        }
        // Whoever is here is not about to forward anything.
        let is_busy = |consumer: &Arc<Presence>| match consumer.busy_with.load(Relaxed) {
            0 => false,
            caller => !callers.contains(&caller),
        };
        let has_busy_consumer = self.all_consumers().iter().any(is_busy);
        // Pairs with the Release that ends a hold or a consumer's work, so that what was forwarded meanwhile is seen.
        fence::acquire();
        let has_full_ring = self.budget.has_lent() && !self.has_ended();
        (!has_busy_consumer && !has_full_ring && arrivals() == arrivals_before).then_some(left)
    }
}
