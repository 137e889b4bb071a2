//! The calls of `crossbeam-epoch` that the engine makes.
//!
//! Each thread counts its guards in an atomic of its own. A guard is therefore ordered against [`synchronize`], and not
//! against the guards of other threads. Retired values are kept until the model ends.

use super::thread;
use loom::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use loom::sync::atomic::{AtomicUsize, fence};
use std::cell::{Cell, RefCell};

loom::lazy_static!(static ref GUARDS: [AtomicUsize; loom::MAX_THREADS] = Default::default(););

// Loom runs all the threads of a model on one real thread, so they share these.
thread_local! {
    /// Makes a thread's outermost guard a full fence, as it is in crossbeam. The engine does not rely on that fence.
    pub(in crate::sync) static IS_FULLY_FENCED: Cell<bool> = const { Cell::new(false) };
    static RETIRED: RefCell<Vec<Box<dyn FnOnce()>>> = const { RefCell::new(Vec::new()) };
}

/// Holds the number of its thread.
pub(crate) struct Guard(usize);

impl Guard {
    pub(crate) fn defer(&self, free: impl FnOnce() + Send + 'static) {
        // SAFETY: any thread may call `free`, at any time.
        unsafe { self.defer_unchecked(free) };
    }

    /// # Safety
    ///
    /// It must be sound to call `free` on another thread, at the end of the model.
    pub(crate) unsafe fn defer_unchecked(&self, free: impl FnOnce()) {
        // SAFETY: only the lifetime changes, and the caller promises that `free` outlives the model.
        let free = unsafe { std::mem::transmute::<Box<dyn FnOnce() + '_>, Box<dyn FnOnce()>>(Box::new(free)) };
        RETIRED.with_borrow_mut(|retired| retired.push(free));
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            GUARDS[self.0].fetch_sub(1, Release);
        }
    }
}

pub(crate) fn pin() -> Guard {
    let thread = thread::number();
    if GUARDS[thread].fetch_add(1, Acquire) == 0 && IS_FULLY_FENCED.get() {
        fence(SeqCst);
    }
    Guard(thread)
}

pub(crate) fn collect() {}

pub(crate) fn synchronize() {
    for guards in GUARDS.iter() {
        while guards.fetch_add(0, AcqRel) > 0 {
            thread::yield_now();
        }
    }
}

/// Frees all retired values. Call it once the model's other threads have been joined.
#[cfg(test)]
pub(in crate::sync) fn free_retired() {
    while let Some(free) = RETIRED.with_borrow_mut(Vec::pop) {
        free();
    }
}
