//! Memory for messages, passed from the threads that free it back to those that allocate.
//!
//! These are Bonwick's magazines. Each thread keeps a stack of free blocks of each size, and trades them with a depot
//! a magazine at a time. An allocator would write to a block as it is freed, and read it as it is reused: two cache
//! misses in a row when the threads differ. Here freeing does not touch the block, and reuse is prefetched.
//! `results/unsafe.md` has the gain.

#![allow(unsafe_code)]

use crate::cpu::{each_line, prefetch_for_write};
use std::alloc::{self, Layout};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{cell::RefCell, ptr::NonNull, sync::Mutex};

const LINE: usize = 64;
/// Blocks of up to so many cache lines are kept. Memory checkers need to see each one freed.
const SIZES: usize = if cfg!(any(leveret_loom, leveret_unpooled)) { 0 } else { 16 };
const MAGAZINE: usize = 128;
/// What the depot keeps, of all sizes together: about what piles up while a consumer waits for a core.
const DEPOT_BYTES: usize = 16 << 20;
const PREFETCH_AHEAD: usize = 6;

/// Free blocks of one size.
struct Blocks {
    lines: usize,
    free: Vec<NonNull<u8>>,
}

// SAFETY: it owns the blocks, and nothing lives in them.
unsafe impl Send for Blocks {}

/// Only ever tried, so nobody waits for it.
static DEPOT: [Mutex<Vec<Blocks>>; SIZES] = [const { Mutex::new(Vec::new()) }; SIZES];

static BYTES_IN_DEPOT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static STACKS: [RefCell<Blocks>; SIZES] = const { [const { RefCell::new(Blocks { lines: 0, free: Vec::new() }) }; SIZES] };
}

/// Whole cache lines, so that neighbours share none.
const fn layout_of<T>() -> Layout {
    match Layout::new::<T>().align_to(LINE) {
        Ok(layout) => layout.pad_to_align(),
        Err(_) => panic!("the type is too large"),
    }
}

/// The size of the blocks for a `T` in cache lines, if those are kept.
const fn lines_of<T>() -> Option<usize> {
    let layout = layout_of::<T>();
    assert!(layout.size() > 0);
    if layout.align() == LINE && layout.size() <= SIZES * LINE { Some(layout.size() / LINE) } else { None }
}

/// Uninitialised memory for a `T`.
#[inline(always)]
pub(super) fn allocate<T>() -> NonNull<T> {
    let reuse = |lines: usize| STACKS.try_with(|stacks| stacks[lines - 1].borrow_mut().pop(lines)).ok().flatten();
    const { lines_of::<T>() }.and_then(reuse).unwrap_or_else(|| allocate_new(layout_of::<T>())).cast()
}

fn allocate_new(layout: Layout) -> NonNull<u8> {
    // SAFETY: `lines_of` has checked that the size is not zero.
    NonNull::new(unsafe { alloc::alloc(layout) }).unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

/// # Safety
///
/// `block` must come from [`allocate`] for the same type, and must not be used again.
#[inline(always)]
pub(super) unsafe fn free<T>(block: NonNull<T>) {
    let keep = |lines: usize| STACKS.try_with(|stacks| stacks[lines - 1].borrow_mut().push(block.cast(), lines)).ok();
    if const { lines_of::<T>() }.and_then(keep).is_none() {
        // SAFETY: every block for a `T` was allocated with this layout.
        unsafe { alloc::dealloc(block.as_ptr().cast(), layout_of::<T>()) };
    }
}

/// Gives the allocator back what the depot and this thread keep.
pub(crate) fn trim() {
    let _ = STACKS.try_with(|stacks| stacks.iter().for_each(|stack| drop(stack.replace(Blocks::none()))));
    for magazines in &DEPOT {
        let taken = magazines.try_lock().map(|mut magazines| std::mem::take(&mut *magazines)).unwrap_or_default();
        BYTES_IN_DEPOT.fetch_sub(taken.iter().map(Blocks::bytes).sum(), Relaxed);
    }
}

impl Blocks {
    fn none() -> Self {
        Self { lines: 0, free: Vec::new() }
    }

    fn bytes(&self) -> usize {
        self.free.len() * self.lines * LINE
    }

    #[inline(always)]
    fn pop(&mut self, lines: usize) -> Option<NonNull<u8>> {
        if self.free.is_empty() {
            self.refill(lines);
        }
        let block = self.free.pop()?;
        // With few left, the next one still has the time until the next call.
        if let Some(later) = self.free.get(self.free.len().saturating_sub(PREFETCH_AHEAD)) {
            each_line(later.as_ptr(), lines * LINE, prefetch_for_write);
        }
        Some(block)
    }

    #[inline(always)]
    fn push(&mut self, block: NonNull<u8>, lines: usize) {
        if self.free.len() == self.free.capacity() {
            self.make_room(lines);
        }
        self.free.push(block);
    }

    #[cold]
    fn refill(&mut self, lines: usize) {
        if let Some(magazine) = DEPOT[lines - 1].try_lock().ok().and_then(|mut magazines| magazines.pop()) {
            BYTES_IN_DEPOT.fetch_sub(magazine.bytes(), Relaxed);
            *self = magazine;
            for block in self.free.iter().rev().take(PREFETCH_AHEAD) {
                each_line(block.as_ptr(), lines * LINE, prefetch_for_write);
            }
        }
    }

    /// Swaps a full magazine for an empty one.
    #[cold]
    fn make_room(&mut self, lines: usize) {
        let full = std::mem::replace(self, Self { lines, free: Vec::with_capacity(MAGAZINE) });
        if !full.free.is_empty()
            && BYTES_IN_DEPOT.load(Relaxed) < DEPOT_BYTES
            && let Ok(mut magazines) = DEPOT[lines - 1].try_lock()
        {
            BYTES_IN_DEPOT.fetch_add(full.bytes(), Relaxed);
            magazines.push(full);
        }
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        let layout = Layout::from_size_align(self.lines * LINE, LINE).expect("a few cache lines");
        // SAFETY: we own the blocks, which were allocated with this layout.
        self.free.iter().for_each(|block| unsafe { alloc::dealloc(block.as_ptr(), layout) });
    }
}
