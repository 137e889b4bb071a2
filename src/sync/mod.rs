//! The lock-free parts that the engine is made of.
//!
//! Atomics, cells, rings and threads come from here, so that under `--cfg leveret_loom` the models check the shipped
//! code.
//!
//! Every wake-up follows one pattern. One side writes its news, [fences](fence), and reads whether anyone waits. The
//! other writes that it waits, fences, and reads the news. Whichever fence comes second sees the other's write.

pub(crate) mod epoch;
pub(crate) mod fence;
mod heap_hint;
mod inbox;
mod line;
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

pub(crate) use heap_hint::HeapHint;
pub(crate) use inbox::Inbox;
pub(crate) use line::{Line, Ticket, Waiters};
pub(crate) use list::{Cursor, Item, List, NoSingle};
pub(crate) use per_thread::{PerThread, ThreadId};
pub(crate) use ready::{Bell, Board, ReadySet};
pub(crate) use run::{Opened, Run, Values};
pub(crate) use shared::{DropInSteps, LateDrop, Shared, Unique};
pub(crate) use signal::{Signal, Wakeup};
pub(crate) use try_lock::{TryLock, TryLockGuard};
pub use wait::Wait;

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

/// None of our mutexes guards anything that a panic leaves half done, so poison is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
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

    #[inline(always)]
    fn into_inner(self) -> T {
        self.0.into_inner()
    }
}
