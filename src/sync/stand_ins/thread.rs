//! The calls of `std::thread` that the engine makes.
//!
//! Loom's own `unpark` also wakes a thread that is blocked on a mutex or a join, and it orders memory before the target
//! has parked. The `unpark` here does neither. As in the standard library, `park` may return spuriously.

pub(crate) use loom::thread::{JoinHandle, ThreadId, yield_now};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{sync::Arc, time::Duration};

/// The size of a thread's stack, in words. Unoptimised code overflows loom's default.
const STACK_SIZE: usize = 1 << 15;

loom::lazy_static!(static ref THREADS_SEEN: AtomicUsize = AtomicUsize::new(0););
loom::thread_local! {
    static TOKEN: Arc<loom::sync::Notify> = Arc::default();
    static NUMBER: usize = THREADS_SEEN.fetch_add(1, Relaxed);
}

pub(crate) struct Thread(ThreadId, Arc<loom::sync::Notify>);

impl Thread {
    pub(crate) fn id(&self) -> ThreadId {
        self.0
    }

    pub(crate) fn unpark(&self) {
        self.1.notify();
        // A thread that wakes itself is spinning, and loom runs the other threads only if a spin loop yields.
        if self.0 == loom::thread::current().id() {
            yield_now();
        }
    }
}

pub(crate) fn current() -> Thread {
    Thread(loom::thread::current().id(), TOKEN.with(Arc::clone))
}

/// A number below [`loom::MAX_THREADS`] that no other thread of the model has.
pub(crate) fn number() -> usize {
    NUMBER.with(|&number| number)
}

pub(crate) fn park() {
    current().1.wait();
}

pub(crate) fn park_timeout(_: Duration) {
    yield_now();
}

pub(crate) fn sleep(_: Duration) {
    yield_now();
}

pub(crate) enum Builder {}

impl Builder {
    #[expect(clippy::new_ret_no_self, reason = "it is called in place of the standard one")]
    pub(crate) fn new() -> loom::thread::Builder {
        loom::thread::Builder::new().stack_size(STACK_SIZE)
    }
}
