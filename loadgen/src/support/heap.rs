//! Counts heap bytes while asked to. At other times an allocation pays one load of a flag that nobody writes.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

static COUNTING: AtomicBool = AtomicBool::new(false);
static GROWTH: AtomicIsize = AtomicIsize::new(0);

/// Wraps the global allocator, so that [`growth`] can count.
pub struct Metered<A>(pub A);

/// Runs `job` and tells by how many bytes the whole process's heap grew meanwhile, as requested from the allocator.
/// That is zero unless the global allocator is [`Metered`]. Calls must not overlap.
pub fn growth<T>(job: impl FnOnce() -> T) -> (T, isize) {
    GROWTH.store(0, Relaxed);
    COUNTING.store(true, Relaxed);
    let outcome = job();
    COUNTING.store(false, Relaxed);
    (outcome, GROWTH.load(Relaxed))
}

#[inline(always)]
fn count(added: usize, removed: usize) {
    if COUNTING.load(Relaxed) {
        std::hint::cold_path();
        GROWTH.fetch_add(added.cast_signed() - removed.cast_signed(), Relaxed);
    }
}

// SAFETY: every call goes unchanged to `A`, which keeps the contract, and counting neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Metered<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: our caller's promises are the ones that `A` asks for.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: as in `alloc`.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size, layout.size());
        // SAFETY: as in `alloc`; the block came from `A`, as all of ours do.
        unsafe { self.0.realloc(block, layout, new_size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: as in `realloc`.
        unsafe { self.0.dealloc(block, layout) }
    }
}
