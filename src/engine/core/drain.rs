//! Draining: waiting until an engine has no work left. [`Engine::drain`](crate::Engine::drain) lists what counts as
//! work.
//!
//! A drain polls all queues and consumers, with growing pauses in between, so that publishing and consuming need not
//! report to it. An async drain is also woken whenever a queue or a consumer becomes idle. It therefore needs no real
//! time to pass, which matters under a runtime whose clock is paused.
//!
//! A *lossy subscriber* is the sole consumer of a queue that drops or refuses messages when it is full. Such a queue
//! was chosen so that a slow consumer holds nobody up. So a drain waits for lossy subscribers only while they keep
//! taking messages.

use super::Core;
use crate::clock::{Clock, Timer};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::wait::caller;
use crate::sync::{Ticket, WaitList, fence};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{future::poll_fn, thread};

/// The pauses between checks start short, so that a drain returns promptly if the engine is nearly done.
const FIRST_PAUSE: Duration = Duration::from_micros(250);
/// The pauses double up to this length, which keeps a long drain cheap without making it return noticeably late.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// Lossy subscribers count as stalled when none of them has taken a message for this long. That outlasts a pre-emption,
/// but adds little to a shutdown.
const STALL: Duration = Duration::from_millis(200);

fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(FIRST_PAUSE), |&pause| Some(LONGEST_PAUSE.min(2 * pause)))
}

/// The result of a check that has found no work left, except perhaps for lossy subscribers.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Idle {
    /// How many messages are left in queues.
    pub(in crate::engine) left: u64,
    /// If a lossy subscriber has work left: how many messages all lossy subscribers have taken so far.
    lagging: Option<u64>,
}

/// Tells when lossy subscribers have finished, or have stopped making progress.
struct StallDetector {
    longest_stall: Duration,
    /// The count of messages that they had taken at the last check, and when that count was first seen.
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

/// An async drain's place in the wait list of drains. Dropping it leaves the list.
struct Waiting<'a>(&'a WaitList, Option<Ticket>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.1 {
            self.0.leave(ticket, || 0);
        }
    }
}

impl<T> Core<T> {
    /// Blocks until no work is left, and returns how many messages remain in queues. Returns `None` if the deadline
    /// comes first.
    pub(in crate::engine) fn drain(&self, deadline: Option<Instant>) -> Option<u64> {
        let mut stall_detector = StallDetector { longest_stall: STALL, last_progress: None };
        for pause in pauses() {
            let idle = self.check_idle(&[caller(false), caller(true)]);
            let time_left = deadline.map_or(pause, |deadline| deadline.saturating_duration_since(Instant::now()));
            // At the deadline, the drain succeeds if only lossy subscribers have work left.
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

    /// Checks once whether any work is left, and returns `None` if so. `callers` identify the thread that drains. A
    /// consumer normally counts as busy after it has received a message, because the program may still publish
    /// something in response. The thread that drains is not doing so, and so the consumers that this thread has
    /// received from count as idle.
    ///
    /// The check takes no lock on the whole engine, so messages move while it runs. It misses none, for two reasons:
    ///
    /// - A consumer becomes busy, or begins to hold a message, before the message leaves its queue. The check reads the
    ///   queues first, and the holds and consumers afterwards.
    /// - If a message enters a queue that has been read already, the count of [arrivals](Self::arrivals) changes.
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
        // Pairs with the Release that ends a hold or makes a consumer idle, so that the messages which that consumer
        // has published are seen.
        fence::acquire();
        let is_credit_outstanding = self.budget.has_lent() && !self.has_ended();
        (!is_credit_outstanding && self.arrivals() == arrivals)
            .then_some(Idle { left, lagging: is_lagging.then_some(taken_by_lossy) })
    }
}
