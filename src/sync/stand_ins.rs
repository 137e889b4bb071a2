//! What the models use in place of the parts that loom cannot see into.

/// Loom's own `unpark` also wakes a thread that is blocked on a mutex or a join, and orders memory before the target
/// has parked. This one does neither, and `park` may return spuriously, as the real one may.
pub(crate) mod thread {
    pub(crate) use loom::thread::{JoinHandle, ThreadId, yield_now};
    use std::sync::Arc;

    /// In words. Unoptimised code overflows the default.
    const STACK_SIZE: usize = 1 << 15;

    loom::thread_local!(static TOKEN: Arc<loom::sync::Notify> = Arc::default());

    pub(crate) struct Thread(ThreadId, Arc<loom::sync::Notify>);

    impl Thread {
        pub(crate) fn id(&self) -> ThreadId {
            self.0
        }

        pub(crate) fn unpark(&self) {
            self.1.notify();
        }
    }

    pub(crate) fn current() -> Thread {
        Thread(loom::thread::current().id(), TOKEN.with(Arc::clone))
    }

    pub(crate) fn park() {
        current().1.wait();
    }

    pub(crate) enum Builder {}

    impl Builder {
        #[expect(clippy::new_ret_no_self, reason = "it is called in place of the standard one")]
        pub(crate) fn new() -> loom::thread::Builder {
            loom::thread::Builder::new().stack_size(STACK_SIZE)
        }
    }
}

/// The calls of the `rtrb` crate that the engine makes, with the order that it promises: each side moves its position
/// with Release, and reads the other's with Acquire.
pub(crate) mod rtrb {
    use loom::sync::atomic::AtomicUsize;
    use loom::sync::atomic::Ordering::{Acquire, Release};
    use std::collections::VecDeque;
    use std::sync::{Arc, Mutex};

    pub(crate) mod chunks {
        #[derive(Debug)]
        pub(crate) enum ChunkError {
            TooFewSlots(usize),
        }
    }
    use chunks::ChunkError;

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
            (Producer { ring: Arc::clone(&ring), written: 0, seen_read: 0 }, Consumer { ring, read: 0 })
        }
    }

    pub(crate) struct Producer<T> {
        ring: Arc<RingBuffer<T>>,
        written: usize,
        seen_read: usize,
    }

    impl<T> Producer<T> {
        pub(crate) fn slots(&self) -> usize {
            self.ring.capacity + self.ring.read.load(Acquire) - self.written
        }

        pub(crate) fn write_chunk_uninit(&mut self, wanted: usize) -> Result<&mut Self, ChunkError> {
            if self.ring.capacity + self.seen_read - self.written < wanted {
                self.seen_read = self.ring.read.load(Acquire);
            }
            let free = self.ring.capacity + self.seen_read - self.written;
            if free < wanted { Err(ChunkError::TooFewSlots(free)) } else { Ok(self) }
        }

        pub(crate) fn fill_from_iter(&mut self, items: impl IntoIterator<Item = T>) {
            for item in items {
                self.ring.items.lock().unwrap().push_back(item);
                self.written += 1;
            }
            self.ring.written.store(self.written, Release);
        }

        pub(crate) fn push(&mut self, item: T) -> Result<(), ChunkError> {
            self.write_chunk_uninit(1).map(|chunk| chunk.fill_from_iter([item]))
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

        /// There must be so many.
        pub(crate) fn read_chunk(&mut self, count: usize) -> Result<impl IntoIterator<Item = T>, ChunkError> {
            Ok(ReadChunk { end: self.read + count, consumer: self })
        }
    }

    /// Hands its slots back when it is dropped.
    struct ReadChunk<'a, T> {
        consumer: &'a mut Consumer<T>,
        end: usize,
    }

    impl<T> Iterator for ReadChunk<'_, T> {
        type Item = T;

        fn next(&mut self) -> Option<T> {
            let Consumer { ring, read } = self.consumer;
            (*read < self.end).then(|| *read += 1).and_then(|()| ring.items.lock().unwrap().pop_front())
        }
    }

    impl<T> Drop for ReadChunk<'_, T> {
        fn drop(&mut self) {
            self.consumer.ring.read.store(self.consumer.read, Release);
        }
    }
}
