//! Waiting until an engine has nothing left to do.
//!
//! A drain looks at all queues and consumers again and again, with growing pauses, so that no message's way has to look
//! out for a drain. An async drain is also woken whenever a queue or a consumer falls idle. It therefore needs no real
//! time to pass, which matters under a runtime whose clock is paused.

use super::Core;
use crate::clock::{Clock, Timer};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::wait::caller;
use crate::sync::{Ticket, WaitList, fence};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{future::poll_fn, thread};

/// The pauses between looks start short, for an engine that is nearly done. The longest keeps a long drain cheap.
const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// The subscribers of queues that lose messages count as stalled when none of them has taken a message for so long.
const STALL: Duration = Duration::from_millis(200);

fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(FIRST_PAUSE), |&pause| Some(LONGEST_PAUSE.min(2 * pause)))
}

/// What a look has found when no work is left but, perhaps, that of lossy subscribers.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Idle {
    /// How many messages lie in queues.
    pub(in crate::engine) left: u64,
    /// If a lossy subscriber has work left: how many messages all lossy subscribers have taken so far.
    lagging: Option<u64>,
}

/// Waits for lossy subscribers for as long as they make progress.
struct StallDetector {
    longest_stall: Duration,
    last_progress: Option<(u64, Instant)>,
}

impl StallDetector {
    fn is_done(&mut self, idle: &Idle) -> bool {
        let Some(taken) = idle.lagging else { return true };
        self.last_progress.take_if(|&mut (taken_before, _)| taken_before != taken);
        let &mut (_, since) = self.last_progress.get_or_insert_with(|| (taken, Instant::now()));
        since.elapsed() >= self.longest_stall
    }
}

/// A place among the drains that wait. Dropping it leaves the line.
struct Waiting<'a>(&'a WaitList, Option<Ticket>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.1 {
            self.0.leave(ticket, || 0);
        }
    }
}

impl<T> Core<T> {
    pub(in crate::engine) fn drain(&self, deadline: Option<Instant>) -> Option<u64> {
        let mut stall_detector = StallDetector { longest_stall: STALL, last_progress: None };
        for pause in pauses() {
            let idle = self.check_idle(&[caller(false), caller(true)]);
            let time_left = deadline.map_or(pause, |deadline| deadline.saturating_duration_since(Instant::now()));
            // Lossy subscribers do not make a drain miss its deadline either.
            if time_left.is_zero() || idle.is_some_and(|idle| stall_detector.is_done(&idle)) {
                return idle.map(|idle| idle.left);
            }
            thread::sleep(pause.min(time_left));
        }
        unreachable!("the pauses never end")
    }

    pub(in crate::engine) async fn drain_async(&self) -> u64 {
        // Under a manual clock, no outcome may depend on how much real time passes.
        let longest_stall = if self.rules.clock.is_real() { STALL } else { Duration::ZERO };
        let mut stall_detector = StallDetector { longest_stall, last_progress: None };
        let (mut waiting, mut pauses, mut _timer) = (Waiting(&self.watchers.drains, None), pauses(), None::<Timer>);
        poll_fn(|context| {
            waiting.1 = Some(waiting.0.wait(waiting.1, 1, context.waker()));
            if let Some(idle) = self.check_idle(&[caller(false)]).filter(|idle| stall_detector.is_done(idle)) {
                return Poll::Ready(idle.left);
            }
            _timer = Some(Clock::system().wake_after(pauses.next().unwrap_or(LONGEST_PAUSE), context.waker().clone()));
            Poll::Pending
        })
        .await
    }

    /// Returns `None` if a message is on its way. `callers` stand for the thread that drains: that thread cannot be
    /// forwarding a message, so the consumers that it has received from count as idle.
    ///
    /// A message is always seen in one place before it is missed in the last, and the places are read in the order of
    /// its way. A message that moves against that order has been counted as an arrival meanwhile.
    pub(in crate::engine) fn check_idle(&self, callers: &[usize]) -> Option<Idle> {
        let (arrivals, view) = (self.arrivals(), self.view());
        let (mut left, mut is_lagging, mut taken_by_lossy) = (0, false, 0);
        for queue in self.all_queues(&view) {
            let backlog = queue.backlog();
            let is_awaited = backlog.waiting() > 0 && queue.consumers() > 0;
            let is_lossy_subscription = !queue.limits.blocks() && !queue.is_shared();
            let will_be_passed_on = backlog.may_expire && queue.entry.settings.dead_letter_exchange.is_some();
            if backlog.held > 0 || will_be_passed_on || (is_awaited && !is_lossy_subscription) {
                return None;
            }
            left += backlog.waiting();
            is_lagging |= is_awaited;
            taken_by_lossy += if is_lossy_subscription { queue.delivered() } else { 0 };
        }
        for consumer in self.all_consumers() {
            let busy_with = consumer.busy_with.load(Relaxed);
            if busy_with != 0 && !callers.contains(&busy_with) {
                if consumer.has_only_lossy_queues.load(Relaxed) {
                    is_lagging = true;
                } else {
                    return None;
                }
            }
        }
        // Pairs with the Release that ends a hold or a consumer's work, so that what was forwarded meanwhile is seen.
        fence::acquire();
        let has_full_ring = self.budget.has_lent() && !self.has_ended();
        (!has_full_ring && self.arrivals() == arrivals)
            .then_some(Idle { left, lagging: is_lagging.then_some(taken_by_lossy) })
    }
}
