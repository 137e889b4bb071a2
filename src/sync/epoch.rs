//! Freeing memory that other threads may still be reading, with crossbeam's epoch-based reclamation.
//!
//! A reader holds a [`Guard`] while it follows shared pointers. A writer that unlinks a value retires the value, and
//! the collector frees it once every guard that existed at that time has been dropped.
//!
//! The library has a collector of its own, so that a guard held by other code in the process cannot delay
//! [`synchronize`]. For the same reason, the engine runs no waker and no payload's destructor while it holds a guard.

#![allow(unsafe_code)]

use super::atomic::AtomicPtr;
use super::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::ptr::{self, NonNull};
use std::{marker::PhantomData, sync::Arc};

#[cfg(leveret_loom)]
pub(crate) use super::stand_ins::epoch::{Guard, collect, pin, synchronize};
#[cfg(not(leveret_loom))]
pub(crate) use collector::{Guard, collect, pin, synchronize};

#[cfg(not(leveret_loom))]
mod collector {
    pub(crate) use crossbeam_epoch::Guard;
    use crossbeam_epoch::{Collector, LocalHandle};
    use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};
    use std::sync::{Arc, LazyLock};

    static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);
    thread_local!(static HANDLE: LocalHandle = COLLECTOR.register());

    /// Returns a guard. No value that is retired from now on is freed until the guard has been dropped.
    #[inline]
    pub(crate) fn pin() -> Guard {
        HANDLE.try_with(LocalHandle::pin).unwrap_or_else(|_| COLLECTOR.register().pin())
    }

    /// Frees the values that this thread has retired, unless another thread holds a guard now. Never waits.
    pub(crate) fn collect() {
        // Each flush can advance the epoch by one, and a retired value is freed two epochs later.
        (0..3).for_each(|_| pin().flush());
    }

    /// Yields until every guard that exists now has been dropped. A thread that takes a guard afterwards sees
    /// everything that this thread did before the call.
    pub(crate) fn synchronize() {
        let has_run = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_run);
        pin().defer(move || flag.store(true, Release));
        while !has_run.load(Acquire) {
            collect();
            std::thread::yield_now();
        }
    }
}

/// An optional `Arc` that any thread can replace. A reader holds a guard in place of a reference count, so reading
/// writes to no shared memory.
pub(crate) struct Swap<T> {
    value: AtomicPtr<T>,
    /// Makes the type invariant in `T`, so that the bounds on [`new`](Self::new) hold for every value stored later.
    owns: PhantomData<*mut Arc<T>>,
}

// SAFETY: `new` asks for a `T` that is `Send` and `Sync`.
unsafe impl<T> Send for Swap<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Swap<T> {}

/// A value that was loaded from a [`Swap`]. It stays valid for as long as the guard that it was loaded under.
pub(crate) struct Loaded<'a, T>(NonNull<T>, PhantomData<&'a T>);

impl<'a, T> Loaded<'a, T> {
    #[inline(always)]
    pub(crate) fn get(&self) -> &'a T {
        // SAFETY: if the value is replaced, its reference count is decremented only after the guard has been dropped.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn to_arc(&self) -> Arc<T> {
        // SAFETY: the pointer came from `Arc::into_raw`, and the value is alive, as in `get`.
        unsafe {
            Arc::increment_strong_count(self.0.as_ptr());
            Arc::from_raw(self.0.as_ptr())
        }
    }
}

impl<T> Swap<T> {
    pub(crate) fn new() -> Self
    where
        T: Send + Sync + 'static,
    {
        Self { value: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn load<'a>(&'a self, _: &'a Guard) -> Option<Loaded<'a, T>> {
        // Acquire: pairs with the swap in `store`, so the value is visible.
        NonNull::new(self.value.load(Acquire)).map(|value| Loaded(value, PhantomData))
    }

    pub(crate) fn store(&self, value: Option<Arc<T>>) {
        let guard = pin();
        let old = self.value.swap(value.map_or(ptr::null_mut(), |value| Arc::into_raw(value).cast_mut()), AcqRel);
        if !old.is_null() {
            // SAFETY: the pointer came from `Arc::into_raw`, and new guards cannot find it. `new` has asked for a `T`
            // that any thread may drop at any time.
            unsafe { guard.defer_unchecked(move || Arc::decrement_strong_count(old)) };
        }
    }
}

impl<T> Drop for Swap<T> {
    fn drop(&mut self) {
        let value = self.value.load(Relaxed);
        if !value.is_null() {
            // SAFETY: the pointer came from `Arc::into_raw`, and no reader is left, because readers borrow the `Swap`.
            unsafe { Arc::decrement_strong_count(value) };
        }
    }
}
