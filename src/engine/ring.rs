//! The way from a busy publisher to a worker.
//!
//! A publisher opens a ring when it starts to stream, and the worker closes it when the stream has dried up. To close
//! it, the worker takes the publisher's end away, from under a [`TryLock`]. So a push needs no
//! wake-up: as long as the publisher has its end, the worker is looking. An idle publisher keeps no ring.

use super::credit::Credit;
use super::message::Fresh;
use super::stats::Counts;
use super::topology::View;
use crate::ExchangeId;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU64, AtomicUsize};
use crate::sync::{Inbox, Signal, TryLock, TryLockGuard, rtrb};
use crossbeam_utils::CachePadded;
use std::sync::Arc;

/// Each kind holds one word. With a wider one, every push would copy the entry through memory and stall.
pub(super) enum Entry<T> {
    Message(Fresh<T>),
    /// The next messages are published to this exchange. It uses up credit as a message does.
    Exchange(ExchangeId),
    /// Comes ahead of the messages that it covers, which is why changes to the topology take effect in order.
    Grant(Box<Grant<T>>),
}

/// The topology that the next messages are routed by, the credit under which they were accepted, and their exchange.
pub(super) struct Grant<T> {
    pub(super) view: Arc<View<T>>,
    pub(super) credit: Credit,
    pub(super) exchange: ExchangeId,
}

/// What a worker tells a publisher.
#[derive(Default)]
pub(super) struct Progress {
    delivered: AtomicU64,
    pub(super) counts: Counts,
    pub(super) signal: Signal,
}

impl Progress {
    /// Adds messages whose copies are all in their queues, and have been counted.
    pub(super) fn advance(&self, messages: u64) {
        // Release: pairs with the Acquire in `delivered`, so what the publisher does next comes after the pushes.
        self.delivered.store(self.delivered.load(Relaxed) + messages, Release);
        self.signal.notify();
    }

    #[inline]
    pub(super) fn delivered(&self) -> u64 {
        self.delivered.load(Acquire)
    }
}

/// What the two sides of a ring share.
pub(super) struct Link<T> {
    producer: CachePadded<TryLock<Option<rtrb::Producer<Entry<T>>>>>,
    pub(super) progress: Progress,
}

/// The publisher's side.
pub(super) struct RingWriter<T> {
    pub(super) link: Arc<Link<T>>,
}

/// The worker's side.
pub(super) struct RingReader<T> {
    pub(super) link: Arc<Link<T>>,
    pub(super) entries: rtrb::Consumer<Entry<T>>,
}

/// The publisher's end, while it writes. Whatever it pushes will be delivered.
pub(super) struct Writing<'a, T>(TryLockGuard<'a, Option<rtrb::Producer<Entry<T>>>>);

pub(super) fn open<T>(messages: usize) -> (RingWriter<T>, RingReader<T>) {
    // One more, for the grant.
    let (producer, entries) = rtrb::RingBuffer::new(messages + 1);
    let link = Arc::new(Link { producer: TryLock::new(Some(producer)).into(), progress: Progress::default() });
    (RingWriter { link: Arc::clone(&link) }, RingReader { link, entries })
}

impl<T> RingWriter<T> {
    /// `None` if the ring is closed, or the worker is about to see whether it can be. Never waits.
    #[inline(always)]
    pub(super) fn write(&self) -> Option<Writing<'_, T>> {
        self.link.producer.try_lock().filter(|producer| producer.is_some()).map(Writing)
    }

    /// If so, all its messages have been delivered, unless the worker has failed.
    pub(super) fn is_closed(&self) -> bool {
        self.link.producer.try_lock().is_some_and(|producer| producer.is_none())
    }
}

impl<T> Writing<'_, T> {
    pub(super) fn room(&self) -> usize {
        self.0.as_ref().map_or(0, rtrb::Producer::slots)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: Entry<T>) {
        let is_pushed = self.0.as_mut().is_some_and(|producer| producer.push(entry).is_ok());
        assert!(is_pushed, "a grant is for no more messages than the ring has room for");
    }
}

impl<T> RingReader<T> {
    /// Closes the ring, and drops what it holds.
    pub(super) fn abandon(self) {
        let _producer = self.link.producer.lock().take();
    }

    /// Closes the ring, unless it has entries or the publisher is writing one. Never waits.
    pub(super) fn try_close(&mut self) -> bool {
        self.link.producer.try_lock().and_then(|mut producer| producer.take_if(|_| self.entries.slots() == 0)).is_some()
    }
}

/// How publishers reach one worker.
pub(super) struct Shard<T> {
    pub(super) new_rings: Inbox<RingReader<T>>,
    pub(super) open_rings: AtomicUsize,
    pub(super) signal: Signal,
}

impl<T> Shard<T> {
    pub(super) fn new() -> Self {
        Self { new_rings: Inbox::new(), open_rings: AtomicUsize::new(0), signal: Signal::default() }
    }
}
