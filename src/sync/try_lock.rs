//! A lock that costs one compare-and-swap to take and a plain store to release.
//!
//! It guards values that one thread uses for every message and that other threads hardly ever need. The frequent user
//! only ever tries the lock, so it never waits. Unlike a `Mutex`, the lock keeps no list of waiters, which is why
//! releasing it needs no read-modify-write.

#![allow(unsafe_code)]

use super::atomic::AtomicBool;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::{UnsafeCell, fence, thread};
use std::ops::{Deref, DerefMut};

pub(crate) struct TryLock<T> {
    is_locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time has the value, as with a mutex.
unsafe impl<T: Send> Sync for TryLock<T> {}

/// Lends the value, and releases the lock when it is dropped.
pub(crate) struct TryLockGuard<'a, T> {
    lock: &'a TryLock<T>,
    /// Makes the guard `Sync` only if `T` is.
    lends: std::marker::PhantomData<&'a mut T>,
}

impl<T> TryLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { is_locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// Takes the lock and fences, unless another thread has the lock. Never waits.
    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<TryLockGuard<'_, T>> {
        // Acquire: pairs with the Release in the guard's destructor.
        if self.is_locked.compare_exchange(false, true, Acquire, Relaxed).is_err() {
            return None;
        }
        fence::after_rmw();
        Some(TryLockGuard { lock: self, lends: std::marker::PhantomData })
    }

    /// Takes the lock, yielding for as long as another thread has it.
    pub(crate) fn lock(&self) -> TryLockGuard<'_, T> {
        loop {
            match self.try_lock() {
                Some(guard) => return guard,
                None => thread::yield_now(),
            }
        }
    }

    /// Whether a thread has the lock. If no thread has, the caller sees everything that was done under the lock.
    pub(crate) fn is_locked(&self) -> bool {
        self.is_locked.load(Acquire)
    }
}

impl<T> Deref for TryLockGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: no other thread has the value until this guard is dropped.
        self.lock.value.with(|value| unsafe { &*value })
    }
}

impl<T> DerefMut for TryLockGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and the guard is borrowed exclusively.
        self.lock.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Drop for TryLockGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.is_locked.store(false, Release);
    }
}
