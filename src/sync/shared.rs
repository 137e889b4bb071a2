//! A reference-counted box for messages.
//!
//! Unlike `Arc`, it is split into all its copies with one plain store, a sole copy is dropped without a
//! read-modify-write, and its memory can be used again without a trip through the allocator.

#![allow(unsafe_code)]

use super::UnsafeCell;
use super::atomic::AtomicUsize;
use super::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::{marker::PhantomData, ops::Deref, ptr::NonNull};

#[repr(C)]
struct Inner<T> {
    copies: AtomicUsize,
    value: UnsafeCell<MaybeUninit<T>>,
}

/// The memory for a [`Shared`], with nothing in it. Its count is one.
pub(crate) struct Blank<T>(Box<Inner<T>>);

// SAFETY: it holds no `T`.
unsafe impl<T> Send for Blank<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Blank<T> {}

impl<T> Blank<T> {
    pub(crate) fn new() -> Self {
        Self(Box::new(Inner { copies: AtomicUsize::new(1), value: UnsafeCell::new(MaybeUninit::uninit()) }))
    }

    pub(crate) fn address(&self) -> *const u8 {
        std::ptr::from_ref(&*self.0).cast()
    }

    /// Stores a value, and lets `finish` complete it where it lies.
    #[inline(always)]
    pub(crate) fn fill(self, value: T, finish: impl FnOnce(&mut T)) -> Shared<T> {
        // SAFETY: the box is ours alone.
        self.0.value.with_mut(|place| finish(unsafe { &mut *place }.write(value)));
        Shared { inner: NonNull::from(Box::leak(self.0)), owns: PhantomData }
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

    /// The value to change, unless there are other copies.
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        // SAFETY: there is no other copy, this one is borrowed exclusively, and the value is initialised.
        self.is_sole().then(|| self.inner().value.with_mut(|value| unsafe { (*value).assume_init_mut() }))
    }

    /// Turns a sole copy into one for each of `recipients`, of which there must be some.
    #[inline(always)]
    pub(crate) fn distribute<R>(self, recipients: &[R], mut give: impl FnMut(&R, Self)) {
        assert!(self.is_sole() && !recipients.is_empty());
        let this = ManuallyDrop::new(self);
        if recipients.len() > 1 {
            this.inner().copies.store(recipients.len(), Relaxed);
        }
        recipients.iter().for_each(|recipient| give(recipient, Self { inner: this.inner, owns: PhantomData }));
    }

    /// The value, unless there are other copies.
    pub(crate) fn try_unwrap(self) -> Result<T, Self> {
        if !self.is_sole() {
            return Err(self);
        }
        // SAFETY: this was the last copy and is forgotten, so the box is ours. The value is read out once.
        Ok(unsafe {
            let inner = Box::from_raw(ManuallyDrop::new(self).inner.as_ptr());
            inner.value.with_mut(|value| (*value).assume_init_read())
        })
    }

    /// Drops this copy. If it was the last, drops the value and returns the memory.
    #[inline(always)]
    pub(crate) fn recycle(self) -> Option<Blank<T>> {
        // SAFETY: `self` is forgotten.
        unsafe { ManuallyDrop::new(self).give_up() }
    }

    /// # Safety
    ///
    /// `self` must not be used or dropped afterwards.
    #[inline(always)]
    unsafe fn give_up(&mut self) -> Option<Blank<T>> {
        if !self.is_sole() {
            // AcqRel: our reads come before the last copy's drop, and if we are that one, everyone's before ours.
            if self.inner().copies.fetch_sub(1, AcqRel) != 1 {
                return None;
            }
            self.inner().copies.store(1, Relaxed);
        }
        // SAFETY: this was the last copy, so the box is ours, and its value is still initialised.
        unsafe {
            let blank = Blank(Box::from_raw(self.inner.as_ptr()));
            blank.0.value.with_mut(|value| (*value).assume_init_drop());
            Some(blank)
        }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the value is initialised while a copy lives, and is written only through a sole, exclusive one.
        self.inner().value.with(|value| unsafe { (*value).assume_init_ref() })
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
