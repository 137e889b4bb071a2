//! Memory for messages, passed from the threads that free it back to the threads that allocate.
//!
//! These are Bonwick's magazines. Each thread keeps a stack of free blocks of each size, and trades whole stacks with a
//! shared depot. An allocator writes to a block when it is freed and reads the block when it is reused, which is two
//! cache misses in a row if the threads differ. Here freeing does not touch the block, and reuse is prefetched.
//!
//! A free block may still hold a value that owns plain memory, such as a `String`: a [`Leftover`]. The thread that reuses
//! the block drops the value, so the allocator gets the memory back on the thread that is about to ask for more.
//!
//! While the depot has blocks, a thread watches it, and frees them all once no more have come for half a second.

#![allow(unsafe_code)]

use super::{HeapHint, Mutex, try_lock};
use crate::ablation::Speedup;
use crate::cpu::{each_line, prefetch_for_write};
use std::alloc::{self, Layout};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::{cell::RefCell, ptr::NonNull, time::Duration};

const LINE: usize = 64;
/// Blocks of up to this many cache lines are kept. Larger payloads cost more to write than to allocate.
const SIZES: usize = 16;
/// The most blocks in a magazine. A trade with the depot costs about as much as ten messages.
const MAGAZINE: usize = if cfg!(leveret_loom) { 1 } else { 128 };
/// A magazine whose leftovers own this many bytes is full too, which bounds what an idle thread keeps.
const MAGAZINE_LEFTOVER_BYTES: usize = 32 << 10;
/// What the depot keeps, leftovers included: about what piles up while a consumer waits for a core.
const DEPOT_BYTES: usize = 16 << 20;
/// How long the depot keeps its blocks after the last magazine has come.
const KEPT_FOR: Duration = Duration::from_millis(500);
/// A block is prefetched this many allocations before its reuse, which covers a miss to the farthest core. Its leftover's
/// heap memory is prefetched halfway, when the block has arrived and tells where that is.
const PREFETCH_AHEAD: usize = 12;

/// The start of a block whose value may be dropped late.
#[repr(C, packed(4))]
pub(super) struct Leftover {
    pub(super) steps: Option<&'static Steps>,
    pub(super) heap: HeapHint,
    /// How much heap memory the value owns.
    pub(super) bytes: u32,
}

impl Leftover {
    pub(super) const NONE: Self = Self { steps: None, heap: HeapHint(0), bytes: 0 };
}

/// How to drop the value in a block. Each function takes the block's address, and is called once.
pub(super) struct Steps {
    /// Runs when the block is freed.
    pub(super) now: Option<unsafe fn(NonNull<u8>)>,
    /// Runs when the block is reused or given back to the allocator, on any thread.
    pub(super) later: unsafe fn(NonNull<u8>),
}

/// The address of a free block. Its lowest bit is set if the block holds a leftover.
#[derive(Clone, Copy)]
struct FreeBlock(NonNull<u8>);

impl FreeBlock {
    #[inline(always)]
    fn address(self) -> NonNull<u8> {
        // SAFETY: blocks start on cache lines, so clearing the bit leaves the block's own address.
        unsafe { self.0.sub(self.0.addr().get() & 1) }
    }

    /// # Safety
    ///
    /// The caller must own the block.
    #[inline(always)]
    unsafe fn leftover<'a>(self) -> Option<&'a Leftover> {
        // SAFETY: the bit is set only by `free_with_leftover`, whose blocks start with one.
        (self.0.addr().get() & 1 == 1).then(|| unsafe { self.address().cast().as_ref() })
    }

    /// Drops the leftover, if there is one.
    ///
    /// # Safety
    ///
    /// The caller must own the block, and not use this handle again.
    #[inline(always)]
    unsafe fn clear(self, lines: usize) -> NonNull<u8> {
        // SAFETY: the caller's promise. The steps were made for the value in this block.
        unsafe {
            match self.leftover().and_then(|leftover| leftover.steps) {
                Some(steps) => (steps.later)(self.address()),
                None => sanitizer::allow(self.address(), lines * LINE),
            }
        }
        self.address()
    }
}

/// Free blocks of one size.
struct Magazine {
    lines: usize,
    blocks: Vec<FreeBlock>,
    leftover_bytes: usize,
}

// SAFETY: it owns the blocks, and any thread may drop their leftovers.
unsafe impl Send for Magazine {}

/// Full magazines of each size. The locks are only ever tried, so nobody waits for them.
type Depot = [Mutex<Vec<Magazine>>; SIZES];
type Stacks = [RefCell<Magazine>; SIZES];

#[cfg(not(leveret_loom))]
static DEPOT: Depot = [const { Mutex::new(Vec::new()) }; SIZES];
#[cfg(not(leveret_loom))]
thread_local!(static STACKS: Stacks = const { [const { RefCell::new(Magazine::NONE) }; SIZES] });
#[cfg(leveret_loom)]
use super::stand_ins::pool::{DEPOT, STACKS};

static BYTES_IN_DEPOT: AtomicUsize = AtomicUsize::new(0);
/// Whether a magazine has come to the depot since the watcher last looked, and whether there is a watcher.
static HAS_NEW_MAGAZINE: AtomicBool = AtomicBool::new(false);
static IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// Whole cache lines, so that neighbours share none.
const fn layout_of<T>() -> Layout {
    match Layout::new::<T>().align_to(LINE) {
        Ok(layout) => layout.pad_to_align(),
        Err(_) => panic!("the type is too large"),
    }
}

/// The size of the blocks for a `T` in cache lines, if such blocks are kept.
#[inline(always)]
fn lines_of<T>() -> Option<usize> {
    let layout = const { layout_of::<T>() };
    const { assert!(size_of::<T>() > 0) };
    (layout.align() == LINE && layout.size() <= SIZES * LINE && Speedup::Pool.is_on()).then_some(layout.size() / LINE)
}

/// Uninitialised memory for a `T`.
#[inline(always)]
pub(super) fn allocate<T>() -> NonNull<T> {
    if let Some(lines) = lines_of::<T>()
        && let Some(stack) = stack(lines)
        && let Some(block) = { stack.borrow_mut().pop(lines) }
    {
        // SAFETY: the block has left its magazine. The stack is no longer borrowed, so the leftover may free blocks too.
        return unsafe { block.clear(lines) }.cast();
    }
    allocate_new(const { layout_of::<T>() }).cast()
}

#[cold]
fn allocate_new(layout: Layout) -> NonNull<u8> {
    // SAFETY: `lines_of` has checked that the size is not zero.
    NonNull::new(unsafe { alloc::alloc(layout) }).unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

/// # Safety
///
/// `block` must come from [`allocate`] for the same type, and must not be used again.
#[inline(always)]
pub(super) unsafe fn free<T>(block: NonNull<T>) {
    sanitizer::forbid(block.cast(), const { layout_of::<T>().size() });
    if !keep::<T>(FreeBlock(block.cast()), 0) {
        // SAFETY: every block for a `T` was allocated with this layout.
        unsafe { alloc::dealloc(block.as_ptr().cast(), layout_of::<T>()) };
    }
}

/// Frees a block with its value still in it. Returns `false` if the pool cannot keep the block: the caller must then drop
/// the value and [`free`] the block.
///
/// # Safety
///
/// As for [`free`]. The `T` must start with a [`Leftover`] whose steps drop it.
#[inline(always)]
pub(super) unsafe fn free_with_leftover<T>(block: NonNull<T>) -> bool {
    /// Frees the block if the first step panics. The rest of the value is then lost, as in any destructor that panics.
    struct OnPanic<T>(NonNull<T>);

    impl<T> Drop for OnPanic<T> {
        fn drop(&mut self) {
            // SAFETY: the block is freed nowhere else once the step has panicked.
            unsafe { free(self.0) };
        }
    }

    // SAFETY: the caller's promise.
    unsafe {
        let Leftover { steps, bytes, .. } = block.cast().read();
        if let Some(now) = steps.and_then(|steps| steps.now) {
            let on_panic = OnPanic(block);
            now(block.cast());
            std::mem::forget(on_panic);
        }
        keep::<T>(FreeBlock(block.cast::<u8>().add(1)), bytes as usize)
    }
}

/// Puts a block on this thread's stack. Returns `false` if blocks for a `T` are not kept, or the thread is exiting.
#[inline(always)]
fn keep<T>(block: FreeBlock, leftover_bytes: usize) -> bool {
    let Some(lines) = lines_of::<T>() else { return false };
    let Some(stack) = stack(lines) else { return false };
    if stack.borrow().is_full() {
        make_room(stack, lines);
    }
    let mut stack = stack.borrow_mut();
    stack.leftover_bytes += leftover_bytes;
    stack.blocks.push(block);
    true
}

/// This thread's stack of blocks of one size, unless the thread is exiting. The caller must not keep the reference.
#[inline(always)]
fn stack<'a>(lines: usize) -> Option<&'a RefCell<Magazine>> {
    // SAFETY: a thread-local is destroyed only between other destructors, never during a call on its thread. Using it
    // inside `try_with` would make the closure too large to be inlined.
    STACKS.try_with(std::ptr::from_ref).ok().map(|stacks| unsafe { &(*stacks)[lines - 1] })
}

/// Swaps a thread's full magazine for an empty one.
#[cold]
fn make_room(stack: &RefCell<Magazine>, lines: usize) {
    let blocks = Vec::<FreeBlock>::with_capacity(MAGAZINE);
    // Another core has probably had this memory last.
    (0..MAGAZINE)
        .step_by(LINE / size_of::<FreeBlock>())
        .for_each(|at| prefetch_for_write(blocks.as_ptr().wrapping_add(at)));
    let full = stack.replace(Magazine { lines, blocks, leftover_bytes: 0 });
    if !full.blocks.is_empty()
        && BYTES_IN_DEPOT.load(Relaxed) < DEPOT_BYTES
        && let Some(mut magazines) = try_lock(&DEPOT[lines - 1])
    {
        BYTES_IN_DEPOT.fetch_add(full.bytes(), SeqCst);
        magazines.push(full);
        drop(magazines);
        watch_depot();
    }
}

/// Sees to it that the depot is emptied when no more magazines come.
fn watch_depot() {
    HAS_NEW_MAGAZINE.store(true, Relaxed);
    if cfg!(leveret_loom) || IS_WATCHED.load(SeqCst) || IS_WATCHED.swap(true, SeqCst) {
        return;
    }
    let watch = || {
        loop {
            while HAS_NEW_MAGAZINE.swap(false, Relaxed) {
                std::thread::sleep(KEPT_FOR);
            }
            trim();
            // SeqCst: either a thread that adds a magazine now finds no watcher, or this thread finds the magazine.
            IS_WATCHED.store(false, SeqCst);
            if BYTES_IN_DEPOT.load(SeqCst) == 0 || IS_WATCHED.swap(true, SeqCst) {
                return;
            }
            HAS_NEW_MAGAZINE.store(true, Relaxed);
        }
    };
    // If the process may start no thread, the depot stays until an engine is dropped.
    let _ = std::thread::Builder::new().name("leveret-pool".into()).spawn(watch);
}

/// Gives the allocator back what the depot and this thread keep.
pub(crate) fn trim() {
    for magazines in DEPOT.iter() {
        let taken = try_lock(magazines).map(|mut magazines| std::mem::take(&mut *magazines)).unwrap_or_default();
        BYTES_IN_DEPOT.fetch_sub(taken.iter().map(Magazine::bytes).sum(), SeqCst);
    }
    // A leftover can own a larger block, which comes to this thread's stack for that size.
    let _ = STACKS.try_with(|stacks| stacks.iter().for_each(|stack| drop(stack.replace(Magazine::NONE))));
}

impl Magazine {
    const NONE: Self = Self { lines: 0, blocks: Vec::new(), leftover_bytes: 0 };

    fn bytes(&self) -> usize {
        self.blocks.len() * self.lines * LINE + self.leftover_bytes
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.blocks.len() == self.blocks.capacity() || self.leftover_bytes >= MAGAZINE_LEFTOVER_BYTES
    }

    #[inline(always)]
    fn pop(&mut self, lines: usize) -> Option<FreeBlock> {
        if self.blocks.is_empty() {
            self.refill(lines);
        }
        let block = self.blocks.pop()?;
        let ahead = |distance: usize| self.blocks.get(self.blocks.len().wrapping_sub(distance));
        if let Some(later) = ahead(PREFETCH_AHEAD) {
            prefetch_block(*later, lines);
        }
        // SAFETY: the magazine owns the blocks that it has, and the caller the one that is popped.
        unsafe {
            if let Some(leftover) = ahead(PREFETCH_AHEAD / 2).and_then(|sooner| sooner.leftover()) {
                { leftover.heap }.prefetch_for_write();
            }
            self.leftover_bytes -= block.leftover().map_or(0, |leftover| leftover.bytes as usize);
        }
        Some(block)
    }

    #[cold]
    fn refill(&mut self, lines: usize) {
        let Some(magazine) = try_lock(&DEPOT[lines - 1]).and_then(|mut magazines| magazines.pop()) else { return };
        BYTES_IN_DEPOT.fetch_sub(magazine.bytes(), SeqCst);
        *self = magazine;
        self.blocks.iter().rev().take(PREFETCH_AHEAD).for_each(|&block| prefetch_block(block, lines));
        self.blocks.iter().step_by(LINE / size_of::<FreeBlock>()).for_each(|entry| crate::cpu::prefetch(entry));
        for block in self.blocks.iter().rev().take(PREFETCH_AHEAD / 2) {
            // SAFETY: the magazine owns the blocks that it has.
            unsafe { block.leftover() }.into_iter().for_each(|leftover| { leftover.heap }.prefetch_for_write());
        }
    }
}

#[inline(always)]
fn prefetch_block(block: FreeBlock, lines: usize) {
    each_line(block.0.as_ptr(), lines * LINE, prefetch_for_write);
}

impl Drop for Magazine {
    fn drop(&mut self) {
        let layout = Layout::from_size_align(self.lines * LINE, LINE).expect("a few cache lines");
        // SAFETY: the magazine owns the blocks, which were allocated with this layout.
        self.blocks.iter().for_each(|block| unsafe { alloc::dealloc(block.clear(self.lines).as_ptr(), layout) });
    }
}

/// Tells AddressSanitizer which blocks are free, so that it reports a use after free although the pool keeps the memory.
mod sanitizer {
    use std::ptr::NonNull;

    #[cfg(leveret_address_sanitizer)]
    unsafe extern "C" {
        safe fn __asan_poison_memory_region(start: NonNull<u8>, bytes: usize);
        safe fn __asan_unpoison_memory_region(start: NonNull<u8>, bytes: usize);
    }

    #[inline(always)]
    pub(super) fn forbid(_block: NonNull<u8>, _bytes: usize) {
        #[cfg(leveret_address_sanitizer)]
        __asan_poison_memory_region(_block, _bytes);
    }

    #[inline(always)]
    pub(super) fn allow(_block: NonNull<u8>, _bytes: usize) {
        #[cfg(leveret_address_sanitizer)]
        __asan_unpoison_memory_region(_block, _bytes);
    }
}
