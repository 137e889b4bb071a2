//! A value for each thread, which other threads can read.
//!
//! The `thread_local` crate does this too, but aborts the process when it is used from a thread-local's destructor.

use std::sync::{Mutex, OnceLock, PoisonError};

/// Bucket `n` has the values of `FIRST_BUCKET << n` threads, which is enough for all that a process can have.
const BUCKETS: usize = 24;
const FIRST_BUCKET: usize = 4;

/// How many numbers have been given out, and those of threads that have exited.
static NUMBERS: Mutex<(usize, Vec<usize>)> = Mutex::new((0, Vec::new()));

/// A small number that no other running thread has.
struct Number(usize);

impl Number {
    fn take() -> Self {
        let (issued, free) = &mut *NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
        Self(free.pop().unwrap_or_else(|| std::mem::replace(issued, *issued + 1)))
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        NUMBERS.lock().unwrap_or_else(PoisonError::into_inner).1.push(self.0);
    }
}

thread_local!(static NUMBER: Number = Number::take());

pub(super) struct PerThread<T>([OnceLock<Box<[T]>>; BUCKETS]);

impl<T> PerThread<T> {
    pub(super) fn new() -> Self {
        Self([const { OnceLock::new() }; BUCKETS])
    }

    /// This thread's value, which may have been an earlier thread's, or `None` if the thread is exiting. `new` makes
    /// the value for the thread with a given number.
    #[inline(always)]
    pub(super) fn get_or(&self, new: impl Fn(usize) -> T) -> Option<&T> {
        let place = NUMBER.try_with(|number| number.0 + FIRST_BUCKET).ok()?;
        let (bucket, size) = ((place / FIRST_BUCKET).ilog2() as usize, 1 << place.ilog2());
        let values = self.0[bucket].get_or_init(|| (size..2 * size).map(|place| new(place - FIRST_BUCKET)).collect());
        values.get(place - size)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(OnceLock::get).flatten()
    }
}
