//! A table with one value for each thread, in which any thread can read all the values.
//!
//! Each running thread has a small number, which is its index into every table. When a thread exits, a later thread
//! takes over its number, and with the number its values. The `thread_local` crate works the same way, but aborts the
//! process when it is used from a thread-local's destructor.

use once_cell::race::OnceBox;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};

/// Values are allocated for this many threads at a time, so that a program with few threads has small tables.
const CHUNK: usize = 8;
/// How many chunks one table has. The first 256 threads find their values in the first table, and each further 256
/// threads follow one more link.
const CHUNKS: usize = 32;
/// Stands for the number of a thread that has not asked for one yet, or is exiting.
const NO_NUMBER: usize = usize::MAX;

/// How many numbers have been given out, and the numbers of threads that have exited.
static NUMBERS: Mutex<(usize, Vec<usize>)> = Mutex::new((0, Vec::new()));

/// Owns a thread number. Dropping the lease frees the number for another thread.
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

/// Identifies the calling thread to a [`PerThread`]. No two threads have the same id at the same time.
pub(crate) struct ThreadId {
    number: usize,
    /// A thread that is exiting has lost its own lease, so it holds a temporary lease for as long as it has the id.
    _temporary_lease: Option<Box<Lease>>,
    stays_on_thread: PhantomData<*const ()>,
}

impl ThreadId {
    #[inline(always)]
    pub(crate) fn current() -> Self {
        let (number, _temporary_lease) = match NUMBER.get() {
            NO_NUMBER => lease_number(),
            number => (number, None),
        };
        Self { number, _temporary_lease, stays_on_thread: PhantomData }
    }
}

/// Finds the number of a thread that asks for the first time, or that is exiting.
#[cold]
fn lease_number() -> (usize, Option<Box<Lease>>) {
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
    /// The thread's value. It may still hold what an earlier thread with the same number left in it. Never waits.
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
