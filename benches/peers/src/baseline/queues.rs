//! A channel for each of one consumer's queues, and its way of finding the ones with messages.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Instant;

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::{Backoff, CachePadded};

use super::channels::Channel;

pub struct Queues<C> {
    channels: Vec<C>,
    /// The consumer visits every queue each 50 µs, in place of taking them from the ready list.
    sweep: bool,
    listed: Vec<CachePadded<AtomicBool>>,
    ready: ArrayQueue<usize>,
    done: CachePadded<AtomicBool>,
}

impl<C: Channel> Queues<C> {
    pub fn new(count: usize, capacity: usize, sweep: bool) -> Self {
        let channels = (0..count).map(|_| C::bounded(capacity)).collect();
        let listed = (0..count).map(|_| CachePadded::default()).collect();
        Self { channels, sweep, listed, ready: ArrayQueue::new(count), done: CachePadded::default() }
    }

    #[inline]
    pub fn send(&self, queue: u32, item: C::Item) {
        self.channels[queue as usize].send(item);
        if !self.sweep && !self.listed[queue as usize].swap(true, AcqRel) {
            self.ready.push(queue as usize).expect("a queue is listed once");
        }
    }

    pub fn close(&self) {
        self.done.store(true, Release);
    }

    /// Reads every item, until the queues are closed and empty.
    pub fn consume(&self, mut read: impl FnMut(C::Item)) {
        let backoff = Backoff::new();
        let mut drain = |queue: usize| std::iter::from_fn(|| self.channels[queue].try_recv()).for_each(&mut read);
        loop {
            let finished = self.done.load(Acquire);
            if self.sweep {
                (0..self.channels.len()).for_each(&mut drain);
                let rest = Instant::now();
                while rest.elapsed().as_micros() < 50 {}
            }
            while let Some(queue) = self.ready.pop() {
                self.listed[queue].swap(false, AcqRel);
                drain(queue);
                backoff.reset();
            }
            if finished {
                return;
            }
            backoff.snooze();
        }
    }
}
