//! A bounded set of spare objects that any thread may add to or take from.

use super::Stack;
use super::atomic::{AtomicUsize, Ordering::Relaxed};

/// Each shelf holds about one object, so taking one hides no others from other threads.
pub(crate) struct Pool<T> {
    shelves: Box<[Stack<T>]>,
    /// Roughly how many shelves are filled. The one filled last is the warmest.
    filled: AtomicUsize,
}

impl<T> Pool<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { shelves: (0..capacity).map(|_| Stack::default()).collect(), filled: AtomicUsize::new(0) }
    }

    /// Drops the object if there is no room.
    pub(crate) fn put(&self, object: T) {
        let (below, above) = self.shelves.split_at(self.filled.load(Relaxed));
        if let Some((at, shelf)) =
            (below.len()..).zip(above).chain((0..).zip(below)).find(|(_, shelf)| shelf.is_empty())
        {
            shelf.push(object);
            self.filled.store(at + 1, Relaxed);
        }
    }

    pub(crate) fn take(&self) -> Option<T> {
        let filled = self.filled.load(Relaxed);
        (0..filled).rev().chain(filled..self.shelves.len()).find_map(|at| {
            let object = self.shelves[at].take_all().next()?;
            self.filled.store(at, Relaxed);
            Some(object)
        })
    }
}
