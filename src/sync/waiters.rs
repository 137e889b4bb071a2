//! Waking any number of sleepers.

use super::atomic::{AtomicIsize, Ordering::Relaxed};
use super::{Stack, full_fence};
use std::sync::{Arc, Weak};
use std::task::Waker;

/// A wish to be woken. Dropping it withdraws the wish.
pub(crate) type Ticket = Arc<Waker>;

#[derive(Default)]
pub(crate) struct Waiters {
    tickets: Stack<Weak<Waker>>,
    /// How many more may enlist before withdrawn tickets are cleared out.
    until_sweep: AtomicIsize,
}

impl Waiters {
    /// Asks to be woken by the next [`wake_all`](Self::wake_all). The caller must then check its condition again.
    pub(crate) fn enlist(&self, ticket: &Ticket) {
        // Timeouts and cancelled futures would otherwise pile up on a queue that stays full. Those who still wait
        // wake, find nothing changed and enlist again, which costs each of them one wake-up per doubling.
        if self.until_sweep.fetch_sub(1, Relaxed) <= -16 {
            self.wake_all();
        }
        self.tickets.push(Arc::downgrade(ticket));
        full_fence();
    }

    /// Wakes everyone enlisted, so that they see all that this thread has done.
    #[inline]
    pub(crate) fn wake_all(&self) {
        full_fence();
        if !self.tickets.is_empty() {
            self.wake_enlisted();
        }
    }

    #[cold]
    fn wake_enlisted(&self) {
        let woken =
            self.tickets.take_all().filter_map(|ticket| ticket.upgrade()).map(|waker| waker.wake_by_ref()).count();
        self.until_sweep.store(4 * woken as isize, Relaxed);
    }
}
