//! Waking one sleeper, be it a thread or a task.

use super::atomic::AtomicUsize;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::full_fence;
use arc_swap::ArcSwapOption;
use std::{sync::Arc, task::Waker};

/// A notifier wakes first and lowers the flag afterwards. If it is paused between the two, the next one wakes the
/// sleeper again, where the usual order would leave it asleep.
#[derive(Default)]
pub(crate) struct Signal {
    /// Odd while the owner waits. Each wait has a new number, so that a late notifier cannot end the next one.
    state: AtomicUsize,
    waker: ArcSwapOption<Waker>,
}

impl Signal {
    /// Asks to be woken. The owner must then look for news once more before it sleeps.
    pub(crate) fn arm(&self, waker: &Waker) {
        if !self.waker.load().as_ref().is_some_and(|known| known.will_wake(waker)) {
            self.waker.store(Some(Arc::new(waker.clone())));
        }
        // Release: pairs with the Acquire in `notify`, which then finds the new waker.
        self.state.swap((self.state.load(Relaxed) | 1).wrapping_add(2), Release);
        full_fence();
    }

    /// Spares notifiers a needless wake-up. For the owner only.
    #[inline]
    pub(crate) fn disarm(&self) {
        self.lower(self.state.load(Relaxed));
    }

    /// Wakes the owner if it waits, so that it sees all that this thread has done.
    #[inline]
    pub(crate) fn notify(&self) {
        full_fence();
        let state = self.state.load(Acquire);
        if state & 1 == 1 {
            self.waker.load().iter().for_each(|waker| waker.wake_by_ref());
            self.lower(state);
        }
    }

    #[inline]
    fn lower(&self, state: usize) {
        if state & 1 == 1 {
            let _ = self.state.compare_exchange(state, state.wrapping_add(1), Relaxed, Relaxed);
        }
    }
}
