//! Freeing what other threads may still be looking at, by crossbeam's epochs.
//!
//! The collector is our own, so that nobody else's guard can hold up [`synchronize`]. No waker and no destructor of a
//! payload runs under a guard.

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

    /// Keeps alive whatever is retired from now on.
    #[inline]
    pub(crate) fn pin() -> Guard {
        HANDLE.try_with(LocalHandle::pin).unwrap_or_else(|_| COLLECTOR.register().pin())
    }

    /// Frees what this thread has retired, unless another thread has a guard now. Never waits.
    pub(crate) fn collect() {
        // Each flush can advance the epoch by one, and what is retired is freed two epochs later.
        (0..3).for_each(|_| pin().flush());
    }

    /// Yields until every guard that exists now is gone. Later ones see all that this thread has done.
    pub(crate) fn synchronize() {
        let is_over = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_over);
        pin().defer(move || flag.store(true, Release));
        while !is_over.load(Acquire) {
            collect();
            std::thread::yield_now();
        }
    }
}

/// An optional `Arc` that can be replaced, and that is read without writing to shared memory.
pub(crate) struct Swap<T> {
    value: AtomicPtr<T>,
    /// Invariant, so that the bounds of [`new`](Self::new) hold for every value that is stored later.
    owns: PhantomData<*mut Arc<T>>,
}

// SAFETY: `new` asks for a `T` that is `Send` and `Sync`.
unsafe impl<T> Send for Swap<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Swap<T> {}

/// A value that a [`Swap`] held while a guard existed.
pub(crate) struct Loaded<'a, T>(NonNull<T>, PhantomData<&'a T>);

impl<'a, T> Loaded<'a, T> {
    #[inline(always)]
    pub(crate) fn get(&self) -> &'a T {
        // SAFETY: the swap's count of a value that is replaced is given up only after the guard has gone.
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
        // Acquire: pairs with the swap in `store`.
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
            // SAFETY: the pointer came from `Arc::into_raw`, and every reader has borrowed the swap.
            unsafe { Arc::decrement_strong_count(value) };
        }
    }
}
