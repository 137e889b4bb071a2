//! A pool of memory blocks for messages. It passes blocks from the threads that free them to the threads that allocate.
//!
//! An allocator writes to a block when the block is freed, and reads the block when it is reused. If different threads
//! do those two things, each is a cache miss. The pool does not touch a block to free it, and prefetches a block ahead
//! of its reuse.
//!
//! The design is Bonwick's magazines. A [`Magazine`] is a stack of free blocks of one size, and each thread has one for
//! every size. A thread puts a full magazine into the shared [`Depot`], and takes one from there when its own is empty.
//!
//! A free block may still hold a value that owns only *plain memory*: memory whose destructor does nothing but free it,
//! as with a `String`. Such a value is a [`Leftover`]. The thread that reuses the block drops the leftover, so the
//! allocator gets the memory back on the thread that is about to ask for more.
//!
//! While the depot has blocks, a trimming thread runs. Once no magazine has come for half a second, that thread frees
//! all the depot's blocks and exits.

#![allow(unsafe_code)]

use super::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use super::{HeapHint, Mutex, fence, thread, try_lock};
use crate::ablation::Speedup;
use crate::cpu::{each_line, prefetch_for_write};
use std::alloc::{self, Layout};
use std::{cell::RefCell, ptr::NonNull, time::Duration};

/// The size of a cache line, in bytes. Blocks are measured in cache lines.
const LINE: usize = 64;
/// Blocks of up to this many cache lines are kept. Larger payloads cost more to write than to allocate.
const SIZES: usize = 16;
/// The most blocks in a magazine. Passing a magazine to or from the depot costs about as much as ten messages, so a
/// magazine holds many more than ten.
const MAGAZINE: usize = if cfg!(leveret_loom) { 1 } else { 128 };
/// A magazine whose leftovers own this many bytes also counts as full, which bounds what an idle thread keeps.
const MAGAZINE_LEFTOVER_BYTES: usize = 32 << 10;
/// The most that the depot keeps, including the heap memory of leftovers. About this much piles up in the queues while
/// a consumer waits for a core.
const DEPOT_BYTES: usize = 16 << 20;
/// How long the depot keeps its blocks after the last magazine has come. A busy program sends magazines far more often.
const KEPT_FOR: Duration = Duration::from_millis(500);
/// A block is prefetched this many allocations before its reuse, which covers a miss to the farthest core. The heap
/// memory of its leftover is prefetched half as far ahead, because the address of that memory is read from the block.
const PREFETCH_AHEAD: usize = 12;

/// The header at the start of a block, which describes a value that may stay in the block after the block is freed.
#[repr(C, packed(4))]
pub(super) struct Leftover {
    /// How to drop the value. `None` means that the value is dropped before its block is freed.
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
        // SAFETY: the bit is set only by `free_with_leftover`, whose blocks start with a `Leftover`.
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
pub(super) struct Magazine {
    lines: usize,
    blocks: Vec<FreeBlock>,
    leftover_bytes: usize,
}

// SAFETY: the magazine owns the blocks, and any thread may drop their leftovers.
unsafe impl Send for Magazine {}

/// One thread's magazines, by the size of their blocks.
pub(super) type Magazines = [RefCell<Magazine>; SIZES];

/// The full magazines that all threads share.
#[cfg_attr(leveret_loom, derive(Default))]
pub(super) struct Depot {
    /// By the size of their blocks. The locks are only ever tried, so no thread waits for them.
    magazines: [Mutex<Vec<Magazine>>; SIZES],
    /// The size of all blocks in the depot, and of the heap memory that their leftovers own.
    bytes: AtomicUsize,
    /// Whether a magazine has come since the trimming thread last looked.
    has_new_magazine: AtomicBool,
    has_trimmer: AtomicBool,
}

#[cfg(leveret_loom)]
pub(super) mod stand_in;
#[cfg(leveret_loom)]
use stand_in::{MAGAZINES, depot, detach};
#[cfg(not(leveret_loom))]
use std::mem::drop as detach;

#[cfg(not(leveret_loom))]
thread_local!(static MAGAZINES: Magazines = const { [const { RefCell::new(Magazine::NONE) }; SIZES] });

/// The process's depot. Only a loom model can be without one.
#[cfg(not(leveret_loom))]
fn depot() -> Option<&'static Depot> {
    static DEPOT: Depot = Depot {
        magazines: [const { Mutex::new(Vec::new()) }; SIZES],
        bytes: AtomicUsize::new(0),
        has_new_magazine: AtomicBool::new(false),
        has_trimmer: AtomicBool::new(false),
    };
    Some(&DEPOT)
}

/// The layout of a block for a `T`. It takes whole cache lines, so that no two blocks share a line.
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

/// Returns uninitialised memory for a `T`.
#[inline(always)]
pub(super) fn allocate<T>() -> NonNull<T> {
    if let Some(lines) = lines_of::<T>()
        && let Some(magazine) = own_magazine(lines)
        && let Some(block) = { magazine.borrow_mut().pop(lines) }
    {
        // SAFETY: the block has left the magazine. The magazine is no longer borrowed, so the leftover may free blocks
        // too.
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

/// Frees a block with its value still in it. Returns `false` if the pool cannot keep the block: the caller must then
/// drop the value and [`free`] the block.
///
/// # Safety
///
/// As for [`free`]. The `T` must start with a [`Leftover`] whose steps drop it.
#[inline(always)]
pub(super) unsafe fn free_with_leftover<T>(block: NonNull<T>) -> bool {
    /// Drops the rest of the value and frees the block, if the first step panics.
    struct OnPanic<T>(NonNull<T>, &'static Steps);

    impl<T> Drop for OnPanic<T> {
        fn drop(&mut self) {
            // SAFETY: the first step leaves a valid value even if it panics, and nothing else frees the block then.
            unsafe {
                (self.1.later)(self.0.cast());
                free(self.0);
            }
        }
    }

    // SAFETY: the caller's promise.
    unsafe {
        let Leftover { steps, bytes, .. } = block.cast().read();
        if let Some(steps) = steps
            && let Some(now) = steps.now
        {
            let on_panic = OnPanic(block, steps);
            now(block.cast());
            std::mem::forget(on_panic);
        }
        keep::<T>(FreeBlock(block.cast::<u8>().add(1)), bytes as usize)
    }
}

/// Puts a block into this thread's magazine. Returns `false` if blocks for a `T` are not kept, or the thread is
/// exiting.
#[inline(always)]
fn keep<T>(block: FreeBlock, leftover_bytes: usize) -> bool {
    let Some(lines) = lines_of::<T>() else { return false };
    let Some(magazine) = own_magazine(lines) else { return false };
    if magazine.borrow().is_full() {
        make_room(magazine, lines);
    }
    let mut magazine = magazine.borrow_mut();
    magazine.leftover_bytes += leftover_bytes;
    magazine.blocks.push(block);
    true
}

/// This thread's magazine for blocks of one size, unless the thread is exiting. The caller must not keep the reference.
#[inline(always)]
fn own_magazine<'a>(lines: usize) -> Option<&'a RefCell<Magazine>> {
    // SAFETY: a thread-local is destroyed only between other destructors, never during a call on its thread. Using the
    // magazine inside `try_with` would make the closure too large to be inlined.
    MAGAZINES.try_with(std::ptr::from_ref).ok().map(|magazines| unsafe { &(*magazines)[lines - 1] })
}

/// Replaces a thread's full magazine with an empty one, and offers the full one to the depot.
#[cold]
fn make_room(magazine: &RefCell<Magazine>, lines: usize) {
    let blocks = Vec::<FreeBlock>::with_capacity(MAGAZINE);
    // Another core has probably freed the new list's memory, so writing to it would miss the cache.
    (0..MAGAZINE)
        .step_by(LINE / size_of::<FreeBlock>())
        .for_each(|at| prefetch_for_write(blocks.as_ptr().wrapping_add(at)));
    let full = magazine.replace(Magazine { lines, blocks, leftover_bytes: 0 });
    if !full.blocks.is_empty()
        && let Some(depot) = depot()
    {
        depot.put(full);
    }
}

/// Gives the blocks in the depot and in this thread's magazines back to the allocator.
pub(crate) fn trim() {
    if let Some(depot) = depot() {
        depot.clear();
    }
    // The depot comes first, because a leftover can own another block, which goes into one of this thread's magazines.
    let _ = MAGAZINES.try_with(|magazines| magazines.iter().for_each(|magazine| drop(magazine.take())));
}

impl Depot {
    /// Keeps a magazine. If the depot is full or another thread has its lock, the blocks go back to the allocator.
    fn put(&'static self, magazine: Magazine) {
        if self.bytes() < DEPOT_BYTES
            && let Some(mut magazines) = try_lock(&self.magazines[magazine.lines - 1])
        {
            self.bytes.fetch_add(magazine.bytes(), Relaxed);
            // Pairs with the fence in `trim_when_idle`.
            fence::after_rmw();
            magazines.push(magazine);
            drop(magazines);
            self.has_new_magazine.store(true, Relaxed);
            self.start_trimmer();
        }
    }

    /// Takes a magazine of blocks of this size, unless there is none or another thread has the lock.
    fn take(&self, lines: usize) -> Option<Magazine> {
        let magazine = try_lock(&self.magazines[lines - 1])?.pop()?;
        self.bytes.fetch_sub(magazine.bytes(), Relaxed);
        Some(magazine)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Frees all magazines, except those of a size whose lock another thread has.
    fn clear(&self) {
        for magazines in &self.magazines {
            let taken = try_lock(magazines).map(|mut magazines| std::mem::take(&mut *magazines)).unwrap_or_default();
            if !taken.is_empty() {
                self.bytes.fetch_sub(taken.iter().map(Magazine::bytes).sum(), Relaxed);
            }
        }
    }

    /// Starts the trimming thread, unless it is running.
    fn start_trimmer(&'static self) {
        if !self.has_trimmer.load(Relaxed) && !self.has_trimmer.swap(true, Relaxed) {
            // If the process may start no thread, the depot keeps its blocks until an engine is dropped.
            let _ = thread::Builder::new().name("leveret-pool".into()).spawn(|| self.trim_when_idle()).map(detach);
        }
    }

    /// The body of the trimming thread. It waits until no more magazines come, empties the depot, and exits.
    fn trim_when_idle(&self) {
        loop {
            self.has_new_magazine.store(false, Relaxed);
            thread::sleep(KEPT_FOR);
            if self.has_new_magazine.load(Relaxed) {
                continue;
            }
            trim();
            self.has_trimmer.swap(false, Relaxed);
            // Pairs with the fence in `put`: either that call finds no trimmer, or this thread finds its magazine.
            fence::full();
            if self.bytes() == 0 || self.has_trimmer.swap(true, Relaxed) {
                return;
            }
        }
    }
}

impl Default for Magazine {
    fn default() -> Self {
        Self::NONE
    }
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
        // SAFETY: the magazine owns the blocks that are still in it, and the caller owns the popped block.
        unsafe {
            if let Some(leftover) = ahead(PREFETCH_AHEAD / 2).and_then(|sooner| sooner.leftover()) {
                { leftover.heap }.prefetch_for_write();
            }
            self.leftover_bytes -= block.leftover().map_or(0, |leftover| leftover.bytes as usize);
        }
        Some(block)
    }

    /// Replaces this empty magazine with one from the depot, if there is one, and prefetches its first blocks.
    #[cold]
    fn refill(&mut self, lines: usize) {
        let Some(magazine) = depot().and_then(|depot| depot.take(lines)) else { return };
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

/// Tells AddressSanitizer which blocks are free, so that it reports a use after free although the pool keeps the
/// memory.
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
