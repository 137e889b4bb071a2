//! A channel for each of one consumer's queues, and its way of finding the ones with messages.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Instant;

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::{Backoff, CachePadded};

use super::channels::Channel;

/// How a consumer finds the queues with messages.
pub fn design_name(sweep: bool) -> &'static str {
    if sweep { "sweep" } else { "ready list" }
}

pub struct Queues<C> {
    channels: Vec<C>,
    /// The consumer visits every queue each 50 µs, in place of taking them from the ready list.
    sweep: bool,
    listed: Vec<CachePadded<AtomicBool>>,
    ready: ArrayQueue<usize>,
    done: CachePadded<AtomicBool>,
}

impl<C: Channel> Queues<C> {
    pub fn new(count: usize, sweep: bool, open: impl Fn() -> C) -> Self {
        let channels = (0..count).map(|_| open()).collect();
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

    /// The last queue gets the item itself, so that a single copy touches no reference count.
    #[inline(always)]
    pub fn send_to_each(&self, queues: &[u32], item: C::Item)
    where
        C::Item: Clone,
    {
        if let Some((&last, others)) = queues.split_last() {
            others.iter().for_each(|&queue| self.send(queue, item.clone()));
            self.send(last, item);
        }
    }

    pub fn close(&self) {
        self.done.store(true, Release);
    }

    /// Gives `read` each waiting item with the index of its queue. Returns whether any queue was on the ready list.
    #[inline]
    pub fn drain(&self, mut read: impl FnMut(usize, C::Item)) -> bool {
        let mut drain_one = |queue: usize| {
            while let Some(item) = self.channels[queue].try_recv() {
                read(queue, item);
            }
        };
        if self.sweep {
            (0..self.channels.len()).for_each(&mut drain_one);
        }
        let mut was_listed = false;
        while let Some(queue) = self.ready.pop() {
            self.listed[queue].swap(false, AcqRel);
            drain_one(queue);
            was_listed = true;
        }
        was_listed
    }

    /// Reads every item, until the queues are closed and empty.
    pub fn consume(&self, mut read: impl FnMut(usize, C::Item)) {
        let backoff = Backoff::new();
        loop {
            let finished = self.done.load(Acquire);
            let was_listed = self.drain(&mut read);
            if finished {
                return;
            } else if self.sweep {
                let rest = Instant::now();
                while rest.elapsed().as_micros() < 50 {}
            } else if was_listed {
                backoff.reset();
            } else {
                backoff.snooze();
            }
        }
    }
}
