//! The calls of the `rtrb` crate that the engine makes, with the ordering that the crate promises: each side moves its
//! own position with Release, and reads the other side's position with Acquire.

use loom::sync::atomic::AtomicUsize;
use loom::sync::atomic::Ordering::{Acquire, Release};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

pub(crate) struct RingBuffer<T> {
    /// Loom does not see this lock, so only the positions order anything.
    items: Mutex<VecDeque<T>>,
    capacity: usize,
    written: AtomicUsize,
    read: AtomicUsize,
}

impl<T> RingBuffer<T> {
    #[expect(clippy::new_ret_no_self, reason = "it is called in place of rtrb's")]
    pub(crate) fn new(capacity: usize) -> (Producer<T>, Consumer<T>) {
        let (items, written, read) = Default::default();
        let ring = Arc::new(Self { items, capacity, written, read });
        (Producer { ring: Arc::clone(&ring), written: 0 }, Consumer { ring, read: 0 })
    }
}

pub(crate) struct Producer<T> {
    ring: Arc<RingBuffer<T>>,
    written: usize,
}

impl<T> Producer<T> {
    pub(crate) fn slots(&self) -> usize {
        self.ring.capacity + self.ring.read.load(Acquire) - self.written
    }

    pub(crate) fn push(&mut self, item: T) -> Result<(), ()> {
        let mut items = self.ring.items.lock().unwrap();
        if items.len() == self.ring.capacity {
            return Err(());
        }
        items.push_back(item);
        drop(items);
        self.written += 1;
        self.ring.written.store(self.written, Release);
        Ok(())
    }
}

pub(crate) struct Consumer<T> {
    ring: Arc<RingBuffer<T>>,
    read: usize,
}

impl<T> Consumer<T> {
    pub(crate) fn slots(&self) -> usize {
        self.ring.written.load(Acquire) - self.read
    }

    /// The ring must hold at least `count` items.
    pub(crate) fn read_chunk(&mut self, count: usize) -> Result<Vec<T>, ()> {
        let chunk = self.ring.items.lock().unwrap().drain(..count).collect();
        self.read += count;
        self.ring.read.store(self.read, Release);
        Ok(chunk)
    }
}
