//! A reference-counted box for messages.
//!
//! Unlike `Arc`, it is split into all its copies with one plain store, a sole copy is dropped without a
//! read-modify-write, and the last copy can be had back for reuse. `results/unsafe.md` has the gain.

#![allow(unsafe_code)]

use super::UnsafeCell;
use super::atomic::AtomicUsize;
use super::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::ops::{Deref, DerefMut};
use std::{marker::PhantomData, mem::ManuallyDrop, ptr::NonNull};

/// Aligned, so that the value's layout decides which cache lines are touched, and neighbours share none.
#[repr(C, align(64))]
struct Inner<T> {
    copies: AtomicUsize,
    value: UnsafeCell<T>,
}

/// A value that has one owner, and room for a count. The count is one.
pub(crate) struct Unique<T>(Box<Inner<T>>);

// SAFETY: `&Unique` gives out nothing but `&T`.
unsafe impl<T: Sync> Sync for Unique<T> {}

impl<T> Unique<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Box::new(Inner { copies: AtomicUsize::new(1), value: UnsafeCell::new(value) }))
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> *const u8 {
        std::ptr::from_ref(&*self.0).cast()
    }

    #[inline(always)]
    pub(crate) fn share(self) -> Shared<T> {
        Shared { inner: NonNull::from(Box::leak(self.0)), owns: PhantomData }
    }

    /// Gives each of `recipients` a copy. There must be some, or the value leaks.
    #[inline(always)]
    pub(crate) fn distribute<R>(self, recipients: &[R], mut give: impl FnMut(&R, Shared<T>)) {
        debug_assert!(!recipients.is_empty());
        // A needless store would take the cache line away from the core that wrote the value.
        if recipients.len() > 1 {
            self.0.copies.store(recipients.len(), Relaxed);
        }
        let inner = NonNull::from(Box::leak(self.0));
        recipients.iter().for_each(|recipient| give(recipient, Shared { inner, owns: PhantomData }));
    }
}

impl<T> Deref for Unique<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the box is ours alone, and is borrowed.
        self.0.value.with(|value| unsafe { &*value })
    }
}

impl<T> DerefMut for Unique<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the box is ours alone, and is borrowed exclusively.
        self.0.value.with_mut(|value| unsafe { &mut *value })
    }
}

pub(crate) struct Shared<T> {
    inner: NonNull<Inner<T>>,
    owns: PhantomData<T>,
}

// SAFETY: the same bounds as `Arc`, for the same reasons.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    #[inline(always)]
    fn inner(&self) -> &Inner<T> {
        // SAFETY: this copy keeps the memory alive.
        unsafe { self.inner.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> *const u8 {
        self.inner.as_ptr().cast()
    }

    #[inline(always)]
    fn is_sole(&self) -> bool {
        // Acquire: pairs with the decrement in `give_up`, so the other copies' reads are over.
        self.inner().copies.load(Acquire) == 1
    }

    /// The value, unless there are other copies.
    pub(crate) fn try_unique(self) -> Result<Unique<T>, Self> {
        if self.is_sole() { Ok(self.release().expect("a sole copy stays sole")) } else { Err(self) }
    }

    /// Drops this copy, and returns the value if it was the last.
    #[inline(always)]
    pub(crate) fn release(self) -> Option<Unique<T>> {
        // SAFETY: `self` is forgotten.
        unsafe { ManuallyDrop::new(self).give_up() }
    }

    /// # Safety
    ///
    /// `self` must not be used or dropped afterwards.
    #[inline(always)]
    unsafe fn give_up(&mut self) -> Option<Unique<T>> {
        if !self.is_sole() {
            // AcqRel: our reads come before the last copy's writes, and if we are that one, everyone's before ours.
            if self.inner().copies.fetch_sub(1, AcqRel) != 1 {
                return None;
            }
            self.inner().copies.store(1, Relaxed);
        }
        // SAFETY: the pointer came from a box, and this was its last copy.
        Some(Unique(unsafe { Box::from_raw(self.inner.as_ptr()) }))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: only a `Unique` writes the value, and there is none while this copy lives.
        self.inner().value.with(|value| unsafe { &*value })
    }
}

impl<T> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        // Relaxed: the copy that we hold keeps the value alive. A message is cloned once for each of its queues at
        // most, so the count cannot overflow.
        self.inner().copies.fetch_add(1, Relaxed);
        Self { inner: self.inner, owns: PhantomData }
    }
}

impl<T> Drop for Shared<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the last use of `self`.
        unsafe { self.give_up() };
    }
}
