//! The lock-free parts that the engine is made of.
//!
//! Atomics, cells, rings and threads come from here, so that under `--cfg leveret_loom` the models check the shipped code.
//!
//! Every wake-up follows one pattern. One side writes its news, [fences](full_fence), and reads whether anyone waits.
//! The other writes that it waits, fences, and reads the news. Whichever fence comes second sees the other's write.

mod claim;
#[cfg(all(test, leveret_loom))]
pub(crate) mod models;
mod pool;
mod roster;
mod shared;
mod signal;
mod stack;
#[cfg(leveret_loom)]
mod stand_ins;
mod wait;
mod waiters;

pub(crate) use claim::Claim;
pub(crate) use pool::Pool;
pub(crate) use roster::{Bell, Board, Roster};
pub(crate) use shared::{Shared, Unique};
pub(crate) use signal::Signal;
pub(crate) use stack::{Chain, Link, Stack};
pub use wait::Wait;
pub(crate) use wait::deadline_after;
pub(crate) use waiters::{Ticket, Waiters};

#[cfg(leveret_loom)]
pub(crate) use loom::{cell::UnsafeCell, sync::Mutex, sync::MutexGuard, sync::atomic};
#[cfg(leveret_loom)]
pub(crate) use stand_ins::{rtrb, thread};
#[cfg(not(leveret_loom))]
pub(crate) use std::{sync::Mutex, sync::MutexGuard, sync::atomic, thread};

#[inline(always)]
pub(crate) fn full_fence() {
    atomic::fence(atomic::Ordering::SeqCst);
}

/// Locks one of the mutexes off the message path. None of them guards anything that a panic leaves half done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The standard cell with loom's interface.
#[cfg(not(leveret_loom))]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(leveret_loom))]
impl<T> UnsafeCell<T> {
    #[inline(always)]
    fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
