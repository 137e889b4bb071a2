//! The system allocator, counted.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]
#![allow(dead_code, reason = "each binary that includes this uses a part of it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static DEALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    /// An atomic, because a signal handler reads it.
    static IS_IN_ALLOCATOR: AtomicBool = const { AtomicBool::new(false) };
}

/// Bytes that the whole process has allocated and not freed.
pub fn live_bytes() -> usize {
    LIVE_BYTES.load(Relaxed)
}

/// How often this thread allocates during `work`.
pub fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

/// How often this thread frees memory during `work`.
pub fn deallocations(work: impl FnOnce()) -> usize {
    let before = DEALLOCATIONS.get();
    work();
    DEALLOCATIONS.get() - before
}

/// Tells a signal handler whether it has interrupted the system allocator, which may hold a lock.
pub fn is_in_allocator() -> bool {
    IS_IN_ALLOCATOR.with(|flag| flag.load(SeqCst))
}

fn in_allocator<R>(call: impl FnOnce() -> R) -> R {
    IS_IN_ALLOCATOR.with(|flag| flag.store(true, SeqCst));
    let output = call();
    IS_IN_ALLOCATOR.with(|flag| flag.store(false, SeqCst));
    output
}

struct Counted;

#[global_allocator]
static ALLOCATOR: Counted = Counted;

// SAFETY: every request goes to `System` unchanged, and the counters do not allocate.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's obligations are those of `System`.
        in_allocator(|| unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        DEALLOCATIONS.set(DEALLOCATIONS.get() + 1);
        // SAFETY: `alloc` got the block from `System`, with this layout.
        in_allocator(|| unsafe { System.dealloc(block, layout) })
    }
}
