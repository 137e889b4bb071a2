//! How a thread waits. Every blocking call is a non-blocking one, polled by [`Wait::until`].

use super::thread;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

/// Polls before the first yield: a few microseconds, which is about what a wake-up would cost.
const SPINS: u32 = if cfg!(leveret_loom) { 0 } else { 48 };
/// Yields before sleeping, so that the awaited thread can run if it shares this core. Linux lowers a thread's claim
/// with each one, and after many it would wait out a busy neighbour's whole time slice.
const YIELDS: u32 = if cfg!(leveret_loom) { 0 } else { 2 };

/// What workers, and threads in blocking calls, do when they have nothing to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    /// Spin for some microseconds, then sleep until woken. An idle engine uses no CPU.
    #[default]
    Sleep,
    /// Never sleep. This has the lowest latency if every waiting thread has a core of its own, and burns that core.
    BusyPoll,
}

impl Wait {
    /// Polls until the answer is ready or the deadline has passed. Given a waker, `poll` must arrange for a wake-up.
    #[inline]
    #[cfg_attr(leveret_loom, expect(clippy::absurd_extreme_comparisons, reason = "the models neither spin nor yield"))]
    pub(crate) fn until<R>(
        self,
        deadline: Option<Instant>,
        mut poll: impl FnMut(Option<&Waker>) -> Poll<R>,
    ) -> Option<R> {
        let (mut polls, mut waker) = (0_u32, None);
        loop {
            if let Poll::Ready(answer) = poll(waker.as_ref()) {
                return Some(answer);
            }
            let time_left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            polls += 1;
            match time_left {
                Some(Duration::ZERO) => return None,
                Some(time_left) if waker.is_some() => park_timeout(time_left),
                None if waker.is_some() => thread::park(),
                _ if polls <= SPINS => pause(2),
                _ if self == Self::BusyPoll => {
                    // Yielding now and then keeps things moving if the core is shared after all.
                    polls = 0;
                    thread::yield_now();
                }
                _ if polls <= SPINS + YIELDS => thread::yield_now(),
                _ => waker = Some(this_thread()),
            }
        }
    }
}

/// `None`, which means no deadline, if the time lies too far off to represent.
pub(crate) fn deadline_after(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

#[inline]
fn pause(spins: u32) {
    (0..spins).for_each(|_| std::hint::spin_loop());
}

#[cfg(not(leveret_loom))]
use std::thread::park_timeout;

#[cfg(leveret_loom)]
fn park_timeout(_: Duration) {
    thread::yield_now();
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

/// The same waker each time, so that a signal need not replace the one it has.
fn this_thread() -> Waker {
    let make = || Waker::from(Arc::new(Unparker(thread::current())));
    thread_local!(static WAKER: std::cell::OnceCell<Waker> = const { std::cell::OnceCell::new() });
    // Loom's threads share the real thread's locals.
    if cfg!(leveret_loom) {
        make()
    } else {
        WAKER.try_with(|waker| waker.get_or_init(make).clone()).unwrap_or_else(|_| make())
    }
}
