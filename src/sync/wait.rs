//! How threads and tasks wait.
//!
//! Every blocking call is a non-blocking call that [`Wait::until`] polls. The thread first spins, then yields, and then
//! sleeps until its waker is woken.
//!
//! An async call that always finds work would never return to its runtime. So each thread has a budget of messages:
//! [`spend`] counts messages against the budget, and [`cooperate`] makes a task yield once the budget is used up.

use super::thread;
use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

/// How often a thread polls before it first yields. That takes about a microsecond, which covers a reply from another
/// core.
const SPINS: u32 = if cfg!(leveret_loom) { 0 } else { 32 };
/// How often a thread yields before it sleeps. Yielding lets the awaited thread run if the two share a core. The yields
/// also take longer than waking a thread does, or else two threads that answer each other would both sleep every time.
const YIELDS: u32 = if cfg!(leveret_loom) { 0 } else { 24 };

/// How many messages a thread's tasks may receive before one of them yields to the runtime.
const BUDGET: i32 = 1024;
/// How much of the budget a message uses when its publisher delivers it without a worker. Receiving a message uses only
/// one, so publishing tasks yield sooner than consuming tasks. That lets one consumer keep up with several publishers,
/// and receive their messages while those are still in a cache.
pub(crate) const COST_OF_PUBLISHING: usize = 8;
/// How many polls in a row yield once the budget is used up. One would not do, because a `select!` returns to the
/// runtime only if each of its branches is pending.
const YIELDING_POLLS: i32 = 4;
/// Once in this many renewals of the budget, one extra poll yields. If the same number of polls always yielded, the
/// same branch of a `join!` could get every new budget and starve the other branches. With the extra poll, 17 polls
/// yield in each cycle of renewals. That number is a prime, so the new budget goes to each branch in turn.
const RENEWALS_PER_CYCLE: u8 = 4;

/// What threads in blocking calls do while they wait. The setting does not apply to the engine's worker threads, which
/// poll while a publisher is busy and sleep otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    /// Spin for some microseconds, then sleep until woken. An idle engine uses no CPU.
    #[default]
    Sleep,
    /// Never sleep. This has the lowest latency if every waiting thread has a core of its own, but keeps that core
    /// fully busy.
    BusyPoll,
}

impl Wait {
    /// Polls until the answer is ready or the deadline has passed. Given a waker, `poll` must arrange for a wake-up.
    #[inline]
    pub(crate) fn until<R>(
        self,
        deadline: Option<Instant>,
        mut poll: impl FnMut(Option<&Waker>) -> Poll<R>,
    ) -> Option<R> {
        loop {
            match spin(deadline, || poll(None)) {
                None if has_passed(deadline) => return None,
                None if self == Self::BusyPoll => {}
                None => return self.sleep(deadline, |waker| poll(Some(waker))),
                answer => return answer,
            }
        }
    }

    /// Like [`until`](Self::until), but does not spin first.
    pub(crate) fn sleep<R>(self, deadline: Option<Instant>, mut poll: impl FnMut(&Waker) -> Poll<R>) -> Option<R> {
        let waker = waker_for_this_thread();
        loop {
            if let Poll::Ready(answer) = poll(&waker) {
                return Some(answer);
            }
            match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => return None,
                _ if self == Self::BusyPoll => thread::yield_now(),
                Some(time_left) => thread::park_timeout(time_left),
                None => thread::park(),
            }
        }
    }
}

/// Polls at least once and for at most some microseconds, first spinning and then yielding.
#[inline]
#[cfg_attr(leveret_loom, expect(clippy::absurd_extreme_comparisons, reason = "the models neither spin nor yield"))]
pub(crate) fn spin<R>(deadline: Option<Instant>, mut poll: impl FnMut() -> Poll<R>) -> Option<R> {
    let mut polls = 0;
    loop {
        if let Poll::Ready(answer) = poll() {
            return Some(answer);
        }
        if polls >= SPINS + YIELDS || has_passed(deadline) {
            return None;
        }
        if polls < SPINS {
            std::hint::spin_loop()
        } else {
            thread::yield_now()
        }
        polls += 1;
    }
}

/// Spins for the given time without touching shared memory.
pub(crate) fn pause(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {
        std::hint::spin_loop();
    }
}

#[inline]
fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

/// The time at which a timeout ends. It is `None`, which means no deadline, if that time is too far off to represent.
pub(crate) fn deadline_after(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

thread_local! {
    /// The rest of this thread's budget. Below zero, it counts the polls that have yielded.
    static BUDGET_LEFT: Cell<i32> = const { Cell::new(BUDGET) };
    /// The address in the waker of the task that has used up the budget. Only that task has to yield: a poll by any
    /// other task renews the budget.
    static YIELDING_TASK: Cell<usize> = const { Cell::new(0) };
    /// How often the budget has been renewed in this cycle.
    static RENEWALS: Cell<u8> = const { Cell::new(0) };
}

/// Returns `Pending` once the budget is used up, so that a task that never has to wait lets other tasks and timers run.
#[inline(always)]
pub(crate) fn cooperate(context: &Context<'_>) -> Poll<()> {
    if BUDGET_LEFT.get() > 0 { Poll::Ready(()) } else { yield_or_renew(context.waker()) }
}

#[cold]
fn yield_or_renew(waker: &Waker) -> Poll<()> {
    let (left, task) = (BUDGET_LEFT.get(), waker.data().addr());
    let polls = YIELDING_POLLS + i32::from(RENEWALS.get() == 0);
    if left <= -polls || (left < 0 && YIELDING_TASK.get() != task) {
        BUDGET_LEFT.set(BUDGET);
        RENEWALS.set((RENEWALS.get() + 1) % RENEWALS_PER_CYCLE);
        return Poll::Ready(());
    }
    BUDGET_LEFT.set(left - 1);
    YIELDING_TASK.set(task);
    waker.wake_by_ref();
    Poll::Pending
}

/// Puts this thread's budget back to how it was when the thread began.
pub(crate) fn reset_budget() {
    BUDGET_LEFT.set(BUDGET);
    RENEWALS.set(0);
}

/// Counts messages against this thread's budget, which [`cooperate`] checks.
#[inline]
pub(crate) fn spend(messages: usize) {
    let left = BUDGET_LEFT.get();
    if left > 0 {
        BUDGET_LEFT.with(|budget| budget.set(left - messages.min(left as usize) as i32));
    }
}

/// A number above zero that identifies the calling thread. A thread's async calls get another number than its blocking
/// ones.
#[inline(always)]
pub(crate) fn caller(is_async: bool) -> usize {
    BUDGET_LEFT.with(|budget| std::ptr::from_ref(budget).addr()) + usize::from(is_async)
}

struct Unparker(thread::Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.unpark();
    }
}

/// A waker that unparks the calling thread.
fn waker_for_this_thread() -> Waker {
    let make = || Waker::from(Arc::new(Unparker(thread::current())));
    thread_local!(static WAKER: std::cell::OnceCell<Waker> = const { std::cell::OnceCell::new() });
    // The threads of a loom model share one real thread's thread-locals, so they cannot cache a waker.
    if cfg!(leveret_loom) {
        make()
    } else {
        WAKER.try_with(|waker| waker.get_or_init(make).clone()).unwrap_or_else(|_| make())
    }
}
