//! Waking one thread or task.

use super::atomic::AtomicBool;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::{AtomicWaker, fence};
use std::task::{Poll, Waker};

/// A wake-up that is owed, and happens when this is dropped. So it can be put off until no lock or guard is held, and
/// still not be lost to a panic.
pub(crate) struct Wakeup(Option<Waker>);

impl From<Waker> for Wakeup {
    fn from(waker: Waker) -> Self {
        Self(Some(waker))
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

/// Where one waiter sleeps. While it is awake, those who have news for it only read.
#[derive(Default)]
pub(crate) struct Signal {
    is_armed: AtomicBool,
    waker: AtomicWaker,
}

impl Signal {
    /// Polls for the news. With a waker, any that comes after the poll wakes it.
    #[inline(always)]
    pub(crate) fn poll<R>(&self, waker: Option<&Waker>, mut look: impl FnMut() -> Poll<R>) -> Poll<R> {
        let outcome = look();
        let Some(waker) = waker.filter(|_| outcome.is_pending()) else { return outcome };
        self.arm(waker);
        let outcome = look();
        if outcome.is_ready() {
            self.disarm();
        }
        outcome
    }

    #[inline]
    pub(crate) fn disarm(&self) {
        self.is_armed.swap(false, Relaxed);
    }

    /// The caller must then look once more for the news.
    #[inline]
    pub(crate) fn arm(&self, waker: &Waker) {
        self.waker.register(waker);
        // Release: pairs with the Acquire in `take`, which must find the waker.
        self.is_armed.swap(true, Release);
        fence::after_rmw();
    }

    /// The wake-up, if the waiter sleeps. The caller has fenced since writing its news.
    #[inline(always)]
    pub(crate) fn take(&self) -> Option<Wakeup> {
        if self.is_armed.load(Relaxed) && self.is_armed.swap(false, Acquire) {
            self.waker.take().map(Wakeup::from)
        } else {
            None
        }
    }

    /// Wakes the waiter, which will see all that this thread has done.
    pub(crate) fn notify(&self) {
        fence::full();
        drop(self.take());
    }

    /// Lets go of the last waker, and of the task behind it.
    pub(crate) fn clear(&self) {
        self.waker.take();
    }
}
