//! A reference-counted box for messages.
//!
//! A value starts as a [`Unique`], which can be changed, and is then split into [`Shared`] copies. It differs from an
//! `Arc` in four ways:
//!
//! - One plain store sets the count for all the copies.
//! - Dropping a sole copy needs no read-modify-write.
//! - The memory comes from the [pool].
//! - A value can ask to be [dropped late](Unique::drop_late), by the thread that next uses its block.
//!
//! `results/unsafe.md` has the gain over `Arc`.

#![allow(unsafe_code)]

use super::atomic::AtomicU32;
use super::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use super::pool::{self, Leftover};
use super::{HeapHint, UnsafeCell};
use std::ops::{Deref, DerefMut};
use std::{marker::PhantomData, mem::ManuallyDrop, ptr::NonNull};

/// Half of the largest count, so that threads which clone at the same time cannot make the count wrap round.
const MOST_COPIES: usize = i32::MAX as usize;

#[repr(C)]
struct Inner<T> {
    /// This field comes first, because the pool reads it from the start of the block.
    leftover: Leftover,
    copies: AtomicU32,
    value: UnsafeCell<T>,
}

/// A value that is dropped in two steps. Its *plain memory*, whose destructor does nothing but free it, can be dropped
/// late. The program could observe the destructor of the other part, so that part must be dropped with the last copy.
pub(crate) trait DropInSteps {
    /// Drops everything but the plain memory.
    fn drop_observable_part(&mut self);
}

/// A way to drop a `T` late. Having one also proves that any thread may drop a `T`, at any time.
pub(crate) struct LateDrop<T> {
    steps: &'static pool::Steps,
    for_type: PhantomData<fn(T) -> T>,
}

impl<T: Send + 'static> LateDrop<T> {
    /// Drops the whole value late.
    pub(crate) const WHOLE: Self =
        Self { steps: &pool::Steps { now: None, later: drop_value::<T> }, for_type: PhantomData };
}

impl<T: DropInSteps + Send + 'static> LateDrop<T> {
    /// Drops the observable part with the last copy, and the rest late.
    pub(crate) const IN_STEPS: Self = Self {
        steps: &pool::Steps { now: Some(drop_observable_part::<T>), later: drop_value::<T> },
        for_type: PhantomData,
    };
}

/// One counted copy of a value.
pub(crate) struct Shared<T> {
    inner: NonNull<Inner<T>>,
    owns: PhantomData<T>,
}

// SAFETY: the same bounds as `Arc`, for the same reasons.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

/// The only copy of a value, which may therefore be changed.
pub(crate) struct Unique<T>(Shared<T>);

// SAFETY: the same bounds as `Box`: there is no other copy to see the value through.
unsafe impl<T: Send> Send for Unique<T> {}

/// The copies of a value that have not been handed out yet.
pub(crate) struct Copies<T> {
    value: ManuallyDrop<Shared<T>>,
    left: usize,
}

/// Returns a block to the pool, also when the destructor of its value has panicked.
struct FreeOnDrop<T>(NonNull<Inner<T>>);

impl<T> Drop for FreeOnDrop<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: a `FreeOnDrop` is made only from the last copy, which came from `Unique::new`.
        unsafe { pool::free(self.0) };
    }
}

/// # Safety
///
/// The block must hold an `Inner<T>` with no copy left, whose value has not been dropped.
unsafe fn drop_observable_part<T: DropInSteps>(block: NonNull<u8>) {
    // SAFETY: the caller's promise.
    unsafe { block.cast::<Inner<T>>().as_ref().value.with_mut(|value| (*value).drop_observable_part()) }
}

/// # Safety
///
/// As for [`drop_observable_part`].
#[inline(always)]
unsafe fn drop_value<T>(block: NonNull<u8>) {
    let inner = block.cast::<Inner<T>>();
    // SAFETY: the caller's promise.
    unsafe {
        // Loom counts this as a write, and checks that it comes after the other copies' reads.
        inner.as_ref().value.with_mut(|_| ());
        inner.drop_in_place();
    }
}

impl<T> Unique<T> {
    /// Takes a closure, so that the value is built in its block and not moved there.
    #[inline(always)]
    pub(crate) fn new(make: impl FnOnce() -> T) -> Self {
        let inner = pool::allocate::<Inner<T>>();
        // SAFETY: the block has just been allocated for an `Inner<T>`.
        unsafe {
            inner.write(Inner { leftover: Leftover::NONE, copies: AtomicU32::new(1), value: UnsafeCell::new(make()) });
        }
        Self(Shared { inner, owns: PhantomData })
    }

    /// Notes where the value's heap memory lies, so that other threads can prefetch that memory.
    #[inline(always)]
    pub(crate) fn set_heap_hint(&mut self, hint: HeapHint) {
        self.leftover().heap = hint;
    }

    /// Leaves the value in its block when its last copy goes, to be dropped by the thread that reuses the block.
    /// `bytes` is how much plain memory the value owns.
    #[inline(always)]
    pub(crate) fn drop_late(&mut self, how: &LateDrop<T>, bytes: u32) {
        let leftover = self.leftover();
        (leftover.steps, leftover.bytes) = (Some(how.steps), bytes);
    }

    /// Undoes [`drop_late`](Self::drop_late).
    pub(crate) fn drop_with_last_copy(&mut self) {
        self.leftover().steps = None;
    }

    #[inline(always)]
    fn leftover(&mut self) -> &mut Leftover {
        // SAFETY: this is the only copy, and it is borrowed exclusively.
        unsafe { &mut (*self.0.inner.as_ptr()).leftover }
    }

    pub(crate) fn into_inner(self) -> T {
        let block = FreeOnDrop(ManuallyDrop::new(self).0.inner);
        // SAFETY: this was the only copy, and it is forgotten.
        unsafe { block.0.read() }.value.into_inner()
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> *const u8 {
        self.0.address()
    }

    #[inline(always)]
    pub(crate) fn share(self) -> Shared<T> {
        self.0
    }

    /// Splits the value into `count` copies. `count` must be at least one.
    #[inline(always)]
    pub(crate) fn split(self, count: usize) -> Copies<T> {
        assert!((1..=MOST_COPIES).contains(&count));
        // A needless store would take the cache line away from the core that wrote the value.
        if count > 1 {
            self.0.inner().copies.store(count as u32, Relaxed);
        }
        Copies { value: ManuallyDrop::new(self.0), left: count }
    }
}

impl<T> Deref for Unique<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Unique<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only copy, and it is borrowed exclusively.
        self.0.inner().value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Copies<T> {
    /// Returns one pointer that stands for all the remaining copies. The caller must take each copy with
    /// [`Shared::duplicate`], or give it up with [`Shared::release`].
    #[inline(always)]
    pub(super) fn into_pointer(self) -> ManuallyDrop<Shared<T>> {
        // SAFETY: the duplicate replaces `self`, which is forgotten.
        ManuallyDrop::new(unsafe { ManuallyDrop::new(self).value.duplicate() })
    }
}

impl<T> Iterator for Copies<T> {
    type Item = Shared<T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Shared<T>> {
        self.left = self.left.checked_sub(1)?;
        // SAFETY: this copy was counted in `split`.
        Some(unsafe { self.value.duplicate() })
    }
}

impl<T> Drop for Copies<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.left > 0 {
            // SAFETY: that many copies were counted and never handed out.
            unsafe { self.value.release(self.left) };
        }
    }
}

impl<T> Shared<T> {
    /// How far into its block the value begins.
    pub(crate) const VALUE_OFFSET: usize = std::mem::offset_of!(Inner<T>, value);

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
    pub(crate) fn heap_hint(&self) -> HeapHint {
        self.inner().leftover.heap
    }

    /// Whether dropping the last copy runs no destructor that anybody could observe.
    #[inline(always)]
    pub(crate) fn is_plain_memory(&self) -> bool {
        self.inner().leftover.steps.is_some_and(|steps| steps.now.is_none())
    }

    /// Turns the only copy back into a [`Unique`]. Fails if there are other copies.
    #[inline]
    pub(crate) fn try_unique(self) -> Result<Unique<T>, Self> {
        if self.is_sole() { Ok(Unique(self)) } else { Err(self) }
    }

    #[inline(always)]
    pub(crate) fn is_sole(&self) -> bool {
        self.has_only(1)
    }

    #[inline(always)]
    fn has_only(&self, copies: usize) -> bool {
        // Acquire: pairs with the decrement in `release`, so the other copies' reads are over.
        self.inner().copies.load(Acquire) as usize == copies
    }

    /// Turns the copy into its block's address. That is a multiple of 64, so the caller may use the low bits.
    #[inline(always)]
    pub(super) fn into_raw(self) -> NonNull<()> {
        ManuallyDrop::new(self).inner.cast()
    }

    /// # Safety
    ///
    /// `raw` must come from [`into_raw`](Self::into_raw) for the same type, and be used once.
    #[inline(always)]
    pub(super) unsafe fn from_raw(raw: NonNull<()>) -> Self {
        Self { inner: raw.cast(), owns: PhantomData }
    }

    /// # Safety
    ///
    /// The caller must own a copy that has been counted and that nothing else stands for.
    #[inline(always)]
    pub(super) unsafe fn duplicate(&self) -> Self {
        Self { inner: self.inner, owns: PhantomData }
    }

    /// Gives up several copies at once, and drops the value if they were the last.
    ///
    /// # Safety
    ///
    /// The caller must own that many counted copies, and not use them again.
    #[inline(always)]
    pub(super) unsafe fn release(&self, copies: usize) {
        // AcqRel: every copy's reads come before the value is dropped, whichever thread drops it.
        if self.has_only(copies) || self.inner().copies.fetch_sub(copies as u32, AcqRel) as usize == copies {
            // SAFETY: no copy is left.
            unsafe { Self::destroy(self.inner) };
        }
    }

    /// # Safety
    ///
    /// No copy may be left.
    #[inline]
    unsafe fn destroy(inner: NonNull<Inner<T>>) {
        // SAFETY: no other thread has the block. `drop_late` has set the steps for a `T`, which any thread may drop at
        // any time.
        unsafe {
            if { inner.as_ref().leftover.steps }.is_none() || !pool::free_with_leftover(inner) {
                let _block = FreeOnDrop(inner);
                drop_value::<T>(inner.cast());
            }
        }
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
        // Relaxed: the copy that is being cloned keeps the value alive.
        if self.inner().copies.fetch_add(1, Relaxed) as usize > MOST_COPIES {
            std::process::abort();
        }
        Self { inner: self.inner, owns: PhantomData }
    }
}

impl<T> Drop for Shared<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is one copy, and its last use.
        unsafe { self.release(1) };
    }
}
