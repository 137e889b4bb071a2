//! The ring: a bounded single-producer, single-consumer channel from a busy publisher to a worker.
//!
//! A publisher is *busy* when delivering its own messages would take much of its time. It then opens a ring, and hands
//! the reading end to a worker through that worker's [`Shard`]. The worker polls the ring, and closes it once it has
//! been empty for a while. So an idle publisher keeps no ring.
//!
//! Messages enter a ring without a check of their queues for room. The publisher needs [`Credit`] for that, which is
//! permission for a certain number of messages. It sends the credit ahead of those messages in a [`Grant`], and the
//! worker repays the credit after delivering them.
//!
//! The writing end is kept under a [`TryLock`], and the worker closes the ring by taking that end away. As long as the
//! publisher still finds its end there, the worker is polling, so a push needs no wake-up.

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

/// One item in a ring. Each variant's data fits in one machine word. With a wider variant, every push would copy the
/// entry through memory and stall the processor.
pub(super) enum Entry<T> {
    Message(Fresh<T>),
    /// The next messages are published to this exchange. This entry takes a slot, so it uses up credit as a message
    /// does.
    Exchange(ExchangeId),
    /// A grant comes ahead of the messages that it covers, so each message is routed by the topology that it was
    /// accepted under.
    Grant(Box<Grant<T>>),
}

/// The topology that the next messages are routed by, the credit under which they were accepted, and their exchange.
pub(super) struct Grant<T> {
    pub(super) view: Arc<View<T>>,
    pub(super) credit: Credit,
    pub(super) exchange: ExchangeId,
}

/// What a worker reports to a ring's publisher: how many messages it has delivered, and what became of them.
#[derive(Default)]
pub(super) struct Progress {
    delivered: AtomicU64,
    pub(super) counts: Counts,
    pub(super) signal: Signal,
}

impl Progress {
    /// Counts messages as delivered, and wakes the publisher if it is waiting. All their copies must be in their
    /// queues, and their outcomes in `counts`.
    pub(super) fn advance(&self, messages: u64) {
        // Release: pairs with the Acquire in `delivered`, so whatever the publisher does next comes after the worker's
        // pushes.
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
    /// The writing end, or `None` once the ring is closed.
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

/// The writing end, locked by the publisher. The worker cannot close the ring meanwhile, so it will deliver whatever is
/// pushed.
pub(super) struct Writing<'a, T>(TryLockGuard<'a, Option<rtrb::Producer<Entry<T>>>>);

pub(super) fn open<T>(messages: usize) -> (RingWriter<T>, RingReader<T>) {
    // One more slot, for the grant.
    let (producer, entries) = rtrb::RingBuffer::new(messages + 1);
    let link = Arc::new(Link { producer: TryLock::new(Some(producer)).into(), progress: Progress::default() });
    (RingWriter { link: Arc::clone(&link) }, RingReader { link, entries })
}

impl<T> RingWriter<T> {
    /// Locks the writing end. Returns `None` if the ring is closed, or if the worker is just trying to close it. Never
    /// waits.
    #[inline(always)]
    pub(super) fn write(&self) -> Option<Writing<'_, T>> {
        self.link.producer.try_lock().filter(|producer| producer.is_some()).map(Writing)
    }

    /// Whether the worker has closed the ring. If so, all the ring's messages have been delivered, unless the worker
    /// has panicked.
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
    /// Closes the ring, and drops the messages that are still in it.
    pub(super) fn abandon(self) {
        let _producer = self.link.producer.lock().take();
    }

    /// Closes the ring, unless it has entries or the publisher is writing one. Returns whether the ring was closed.
    /// Never waits.
    pub(super) fn try_close(&mut self) -> bool {
        self.link.producer.try_lock().and_then(|mut producer| producer.take_if(|_| self.entries.slots() == 0)).is_some()
    }
}

/// The state through which publishers reach one worker.
pub(super) struct Shard<T> {
    /// Rings that publishers have opened, and that the worker has not picked up yet.
    pub(super) new_rings: Inbox<RingReader<T>>,
    /// How many rings the worker has. A publisher picks the worker with the fewest.
    pub(super) open_rings: AtomicUsize,
    /// Wakes the worker for a new ring, or for the end of the engine.
    pub(super) signal: Signal,
}

impl<T> Shard<T> {
    pub(super) fn new() -> Self {
        Self { new_rings: Inbox::new(), open_rings: AtomicUsize::new(0), signal: Signal::default() }
    }
}
