//! The lock-free building blocks of the engine.
//!
//! The engine takes its atomics, cells, rings and threads from this module. Under `--cfg leveret_loom` they are loom's,
//! so the *models*, which are the tests that run under loom, check the code that ships.
//!
//! | Modules | Provide |
//! | --- | --- |
//! | [`list`], [`inbox`] | lock-free queues, for messages and for other values |
//! | [`shared`], [`run`] | reference-counted messages, singly and in groups |
//! | [`pool`], [`heap_hint`] | memory for messages, and addresses to prefetch |
//! | [`signal`], [`wait_list`] | waking one waiter, or some of many |
//! | [`ready`] | telling a consumer which of its queues have messages |
//! | [`wait`] | spinning, sleeping, and yielding to an async runtime |
//! | [`epoch`] | freeing memory that other threads may still be reading |
//! | [`per_thread`], [`mod@try_lock`], [`fence`] | a value for each thread, a cheap lock, and memory fences |
//!
//! Every wake-up follows one pattern. The notifier makes its change, such as a push, then [fences](fence), then reads
//! whether a waiter is registered. The waiter registers, then fences, then looks for the change. The side whose fence
//! comes second sees the other side's write, so either the waiter finds the change or the notifier finds the waiter.

pub(crate) mod epoch;
pub(crate) mod fence;
mod heap_hint;
mod inbox;
mod list;
#[cfg(all(test, leveret_loom))]
pub(crate) mod models;
mod per_thread;
pub(crate) mod pool;
mod ready;
mod run;
mod shared;
mod signal;
#[cfg(leveret_loom)]
mod stand_ins;
mod try_lock;
pub(crate) mod wait;
mod wait_list;

pub(crate) use heap_hint::HeapHint;
pub(crate) use inbox::Inbox;
pub(crate) use list::{Cursor, Item, List, NoSingle, Notes};
pub(crate) use per_thread::{PerThread, ThreadId};
pub(crate) use ready::{Notifier, ReadySet, SharedReadySet};
pub(crate) use run::{Opened, Run, Values};
pub(crate) use shared::{DropInSteps, LateDrop, Shared, Unique};
pub(crate) use signal::{Signal, Wakeup};
pub(crate) use try_lock::{TryLock, TryLockGuard};
pub use wait::Wait;
pub(crate) use wait_list::{Ticket, WaitList, Waiters};

#[cfg(not(leveret_loom))]
pub(crate) use {
    ::rtrb,
    atomic_waker::AtomicWaker,
    std::{sync::Mutex, sync::MutexGuard, sync::atomic, thread},
};
#[cfg(leveret_loom)]
pub(crate) use {
    loom::{cell::UnsafeCell, sync::Mutex, sync::MutexGuard, sync::atomic},
    stand_ins::{AtomicWaker, rtrb, thread},
};

use std::sync::{PoisonError, TryLockError};

/// Locks a mutex and ignores poisoning. No mutex in the engine guards data that a panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like [`lock`], but returns `None` if another thread has the mutex.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// The standard library's `UnsafeCell` with the interface of loom's, so that one piece of code works with both.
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

    #[inline(always)]
    fn into_inner(self) -> T {
        self.0.into_inner()
    }
}
