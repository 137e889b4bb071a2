//! Waking one waiting thread or task.
//!
//! The waiter stores its waker in a [`Signal`] and arms the signal. The first notifier that finds the signal armed
//! disarms it and gets a [`Wakeup`]. The [parent module](super) explains the fences that keep a wake-up from being
//! lost.

use super::atomic::AtomicBool;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::{AtomicWaker, fence};
use std::task::{Poll, Waker};

/// Wakes a waiter when it is dropped. A notifier can therefore keep the wake-up until it holds no lock or guard, and a
/// panic in between does not lose the wake-up.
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

/// Holds the waker of one waiter. While the waiter is awake, notifiers only read the signal, so they do not contend.
#[derive(Default)]
pub(crate) struct Signal {
    is_armed: AtomicBool,
    waker: AtomicWaker,
}

impl Signal {
    /// Calls `look` to check the waiter's condition. If that is pending and there is a waker, the next notification
    /// wakes the waker.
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

    /// Asks for the waker to be woken by the next notification. The caller must then check its condition once more.
    #[inline]
    pub(crate) fn arm(&self, waker: &Waker) {
        self.waker.register(waker);
        // Release: pairs with the Acquire in `take`, which must find the waker.
        self.is_armed.swap(true, Release);
        fence::after_rmw();
    }

    /// Takes the wake-up if the signal is armed. The caller must have fenced since the change that it is announcing.
    #[inline(always)]
    pub(crate) fn take(&self) -> Option<Wakeup> {
        if self.is_armed.load(Relaxed) && self.is_armed.swap(false, Acquire) {
            self.waker.take().map(Wakeup::from)
        } else {
            None
        }
    }

    /// Wakes the waiter, which then sees everything that this thread has done.
    pub(crate) fn notify(&self) {
        fence::full();
        drop(self.take());
    }

    /// Drops the stored waker, so that the signal does not keep the waker's task alive.
    pub(crate) fn clear(&self) {
        self.waker.take();
    }
}
