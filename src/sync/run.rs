//! A run: consecutive messages that travel as one item, to one queue or to several.
//!
//! Each queue that gets the run is a *holder*, and each message's reference count includes one copy for every holder. A
//! holder either opens the run and takes its copies one by one, or drops the whole run.
//!
//! Dropping a run does not touch its messages. The run only counts the holders that have dropped it, and the last
//! holder releases all their copies, with one decrement for each message. This delays no destructor, because until then
//! the last holder has a copy of every message anyway.

#![allow(unsafe_code)]

use super::atomic::AtomicU64;
use super::atomic::Ordering::AcqRel;
use super::{Shared, Unique};
use smallvec::SmallVec;
use std::{mem::ManuallyDrop, ptr::NonNull};

/// How many messages a run holds without a further allocation. This many make its block two cache lines.
const INLINE: usize = 11;
/// The unit of the upper half of [`Contents::holders`].
const ONE_DROPPED: u64 = 1 << 32;

pub(crate) type Values<T> = SmallVec<[Shared<T>; INLINE]>;

struct Contents<T> {
    /// The lower half counts the holders that still have the run. The upper half counts those that have dropped it.
    holders: AtomicU64,
    values: SmallVec<[ManuallyDrop<Shared<T>>; INLINE]>,
}

pub(crate) struct Run<T>(Shared<Contents<T>>);

/// The copies that a holder has not taken out of a run yet.
pub(crate) struct Opened<T> {
    contents: Shared<Contents<T>>,
    next: u32,
    /// How many copies of each remaining value this owns. It is more than one only when the last holder releases the
    /// copies of the holders that dropped the run.
    copies: u32,
}

impl<T> Run<T> {
    /// A run for one holder.
    #[inline]
    pub(crate) fn new(values: Values<T>) -> Self {
        let values = values.into_iter().map(ManuallyDrop::new).collect();
        Self(Unique::new(|| Contents { holders: AtomicU64::new(1), values }).share())
    }

    /// Makes one run of the values, and returns a handle to it for each of the `holders`.
    pub(crate) fn split(values: impl Iterator<Item = Unique<T>>, holders: u32) -> impl Iterator<Item = Self> {
        let values = values.map(|value| value.split(holders as usize).into_pointer()).collect();
        let contents = Unique::new(|| Contents { holders: AtomicU64::new(holders.into()), values });
        // The handles are collected first, so that each one is dropped even if the caller stops early.
        Vec::from_iter(contents.split(holders as usize).map(Self)).into_iter()
    }

    #[inline(always)]
    pub(crate) fn as_slice(&self) -> &[Shared<T>] {
        // SAFETY: `ManuallyDrop` is transparent, and this holder's copies keep the values alive.
        unsafe { std::slice::from_raw_parts(self.0.values.as_ptr().cast(), self.0.values.len()) }
    }

    #[inline]
    pub(crate) fn open(self) -> Opened<T> {
        // SAFETY: the duplicate replaces `self`, which is forgotten.
        let opened = Opened { contents: unsafe { ManuallyDrop::new(self).0.duplicate() }, next: 0, copies: 1 };
        remove_holder(&opened.contents, 0);
        opened
    }

    #[inline(always)]
    pub(super) fn into_raw(self) -> NonNull<()> {
        // SAFETY: the duplicate replaces `self`, which is forgotten.
        unsafe { ManuallyDrop::new(self).0.duplicate() }.into_raw()
    }

    /// # Safety
    ///
    /// As for [`Shared::from_raw`].
    #[inline(always)]
    pub(super) unsafe fn from_raw(raw: NonNull<()>) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Shared::from_raw(raw) })
    }
}

/// Removes one holder, for which `dropped` is [`ONE_DROPPED`] if it dropped the run and zero if it opened the run. The
/// last holder releases the copies of all the holders that dropped the run.
#[inline]
fn remove_holder<T>(contents: &Shared<Contents<T>>, dropped: u64) {
    // AcqRel: each holder's reads come before the last holder drops the values.
    let change = dropped.wrapping_sub(1);
    let holders = contents.holders.fetch_add(change, AcqRel).wrapping_add(change);
    if holders > 0 && holders.is_multiple_of(ONE_DROPPED) {
        drop(Opened { contents: contents.clone(), next: 0, copies: (holders / ONE_DROPPED) as u32 });
    }
}

impl<T> Drop for Run<T> {
    #[inline]
    fn drop(&mut self) {
        remove_holder(&self.0, ONE_DROPPED);
    }
}

impl<T> Opened<T> {
    /// The value that comes `distance` places after the next one, for prefetching.
    #[inline(always)]
    pub(crate) fn ahead(&self, distance: usize) -> Option<&Shared<T>> {
        self.contents.values.get(self.next as usize + distance).map(|value| &**value)
    }

    #[inline(always)]
    fn advance(&mut self) -> Option<&Shared<T>> {
        let value = self.contents.values.get(self.next as usize)?;
        self.next += 1;
        Some(value)
    }

    fn release_rest(&mut self) {
        let copies = self.copies as usize;
        while let Some(value) = self.advance() {
            // SAFETY: `self` owns that many copies of each value that it has not passed yet.
            unsafe { value.release(copies) };
        }
    }
}

impl<T> Iterator for Opened<T> {
    type Item = Shared<T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Shared<T>> {
        // SAFETY: `self` owns a copy of each value that it has not passed yet.
        self.advance().map(|value| unsafe { value.duplicate() })
    }

    #[inline(always)]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.contents.values.len() - self.next as usize;
        (left, Some(left))
    }
}

impl<T> ExactSizeIterator for Opened<T> {}

impl<T> Drop for Opened<T> {
    fn drop(&mut self) {
        /// Releases the remaining values after one value's destructor has panicked, as a `Vec` does.
        struct Rest<'a, T>(&'a mut Opened<T>);

        impl<T> Drop for Rest<'_, T> {
            fn drop(&mut self) {
                self.0.release_rest();
            }
        }

        Rest(self).0.release_rest();
    }
}
