//! A value for each thread, which other threads can read.
//!
//! Each running thread has a small number, which indexes the values. When a thread exits, its number and its values pass
//! to a later thread. The `thread_local` crate works the same way, but aborts the process when it is used from a
//! thread-local's destructor.

use once_cell::race::OnceBox;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};

/// Values are allocated for this many threads at a time.
const CHUNK: usize = 8;
/// The first 256 threads find their values in one step. Each further 256 take one step more.
const CHUNKS: usize = 32;
const NO_NUMBER: usize = usize::MAX;

/// How many numbers have been given out, and the numbers of threads that have exited.
static NUMBERS: Mutex<(usize, Vec<usize>)> = Mutex::new((0, Vec::new()));

/// The right to a number. Dropping it frees the number for another thread.
struct Lease(usize);

impl Lease {
    fn take() -> Self {
        let (issued, free) = &mut *NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
        Self(free.pop().unwrap_or_else(|| std::mem::replace(issued, *issued + 1)))
    }
}

impl Drop for Lease {
    #[cold]
    fn drop(&mut self) {
        NUMBER.set(NO_NUMBER);
        NUMBERS.lock().unwrap_or_else(PoisonError::into_inner).1.push(self.0);
    }
}

thread_local! {
    static LEASE: Lease = Lease::take();
    /// A copy of the lease's number. It has no destructor, so reading it is a single load.
    static NUMBER: Cell<usize> = const { Cell::new(NO_NUMBER) };
}

/// Identifies the calling thread to a [`PerThread`]. No two threads have the same one at once.
pub(crate) struct ThreadId {
    number: usize,
    /// A thread that is exiting has lost its own lease, and borrows one for as long as it needs the id.
    _borrowed: Option<Box<Lease>>,
    stays_on_thread: PhantomData<*const ()>,
}

impl ThreadId {
    #[inline(always)]
    pub(crate) fn current() -> Self {
        let (number, _borrowed) = match NUMBER.get() {
            NO_NUMBER => first_or_last_number(),
            number => (number, None),
        };
        Self { number, _borrowed, stays_on_thread: PhantomData }
    }
}

#[cold]
fn first_or_last_number() -> (usize, Option<Box<Lease>>) {
    // The threads of a loom model share one real thread's thread-locals, so their numbers come from a stand-in.
    #[cfg(leveret_loom)]
    if true {
        return (super::thread::number(), None);
    }
    if let Ok(number) = LEASE.try_with(|lease| lease.0) {
        NUMBER.set(number);
        return (number, None);
    }
    let lease = Lease::take();
    (lease.0, Some(Box::new(lease)))
}

pub(crate) struct PerThread<T> {
    chunks: [OnceBox<[T; CHUNK]>; CHUNKS],
    /// The values of the threads with higher numbers.
    rest: OnceBox<Self>,
}

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        Self { chunks: [const { OnceBox::new() }; CHUNKS], rest: OnceBox::new() }
    }
}

impl<T: Default> PerThread<T> {
    /// The thread's value, which may have been an earlier thread's. Never waits.
    #[inline(always)]
    pub(crate) fn get<'a>(&'a self, thread: &'a ThreadId) -> &'a T {
        match self.chunks.get(thread.number / CHUNK).and_then(OnceBox::get) {
            Some(chunk) => &chunk[thread.number % CHUNK],
            None => self.get_or_allocate(thread.number),
        }
    }

    #[cold]
    fn get_or_allocate(&self, number: usize) -> &T {
        match self.chunks.get(number / CHUNK) {
            Some(chunk) => &chunk.get_or_init(Box::default)[number % CHUNK],
            None => self.rest.get_or_init(Box::default).get_or_allocate(number - CHUNKS * CHUNK),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        let tables = std::iter::successors(Some(self), |table| table.rest.get());
        tables.flat_map(|table| &table.chunks).filter_map(OnceBox::get).flatten()
    }
}
