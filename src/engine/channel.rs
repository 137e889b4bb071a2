//! One queue's messages: many producers, one consumer.
//!
//! Producers push whole parcels on a lock-free stack and never wait. The consumer's end is a [`Claim`]. A producer
//! takes it only to drop messages, and if that is held, leaves the dropping to the holder.

use super::QueueStats;
use super::envelope::{Envelope, Sealed};
use super::parcel::{Contents, Parcel};
use super::spares::Spare;
use crate::cpu::{each_line, prefetch_for_write};
use crate::snapshot::QueueEntry;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use crate::sync::{Bell, Chain, Claim, Stack, Waiters, thread};
use crate::{Overflow, QueueOptions};
use std::sync::Arc;

/// They serve only for prefetching, and would multiply the orders that loom has to try.
const NOTED_PARCELS: usize = if cfg!(leveret_loom) { 0 } else { 4 };

/// Messages that a queue has dropped. They are carried out of the claim, so that no destructor runs inside it.
pub(super) type Discarded<T> = Vec<Parcel<T>>;

#[inline]
pub(super) fn count_messages<T>(parcels: &[Parcel<T>]) -> u64 {
    parcels.iter().map(|parcel| parcel.len() as u64).sum()
}

#[repr(C)]
pub(super) struct Channel<T> {
    inbox: Stack<Contents<T>>,
    /// Messages accepted. They are counted just before they are pushed.
    entered: AtomicU64,
    /// Messages received or dropped. Only the holder of the claim writes it.
    left: AtomicU64,
    outlet: Claim<Chain<Contents<T>>>,
    pub(super) bell: Bell,
    capacity: u64,
    overflow: Overflow,
    deleted: AtomicBool,
    has_consumer: AtomicBool,
    /// The addresses of the newest waiting parcels, then zeros. Following their links would take one cache miss after another.
    latest: [AtomicUsize; NOTED_PARCELS],
    /// Publishers that wait for room.
    pub(super) waiters: Waiters,
    dropped: AtomicU64,
    rejected: AtomicU64,
    pub(super) queue: Arc<QueueEntry>,
}

/// The consumer's end, while it is claimed.
pub(super) struct Outlet<'a, T> {
    inbox: &'a Stack<Contents<T>>,
    oldest: &'a mut Chain<Contents<T>>,
    taken: usize,
}

impl<T> Outlet<'_, T> {
    #[inline]
    fn front(&mut self) -> Option<&mut Contents<T>> {
        if self.oldest.is_empty() {
            *self.oldest = self.inbox.take_all();
        }
        self.oldest.front()
    }

    /// The oldest message, and its parcel if that is now empty.
    #[inline]
    pub(super) fn take_one(&mut self) -> Option<(Sealed<T>, Option<Parcel<T>>)> {
        let parcel = self.front()?;
        parcel.newest_first().iter().rev().take(4).for_each(Envelope::prefetch_to_receive);
        let (message, is_last) = (parcel.take_oldest()?, parcel.len() == 0);
        self.taken += 1;
        Some((message, is_last.then(|| self.oldest.next_link()).flatten()))
    }

    #[inline]
    pub(super) fn take_many(&mut self, mut most: usize, mut keep: impl FnMut(Parcel<T>)) {
        while most > 0
            && let Some(front) = self.front()
        {
            let parcel =
                if front.len() > most { front.split_oldest(most) } else { self.oldest.next_link().expect("the front") };
            most -= parcel.len();
            self.taken += parcel.len();
            keep(parcel);
        }
    }
}

/// What came of a visit to the consumer's end.
#[derive(Default)]
pub(super) struct Visit {
    pub(super) taken: usize,
    /// If not, the bell rings for whatever comes.
    pub(super) has_more: bool,
}

impl<T> Channel<T> {
    pub(super) fn new(queue: Arc<QueueEntry>) -> Self {
        let crate::QueueSettings { capacity, overflow, .. } = queue.settings;
        Self {
            inbox: Stack::default(),
            entered: AtomicU64::new(0),
            left: AtomicU64::new(0),
            outlet: Claim::new(Chain::default()),
            bell: Bell::default(),
            capacity: capacity.unwrap_or(QueueOptions::DEFAULT_CAPACITY) as u64,
            overflow,
            deleted: AtomicBool::new(false),
            has_consumer: AtomicBool::new(false),
            latest: std::array::from_fn(|_| AtomicUsize::new(0)),
            waiters: Waiters::default(),
            dropped: AtomicU64::new(0),
            rejected: AtomicU64::new(0),
            queue,
        }
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch_for_write(&self.inbox);
        prefetch_for_write(&self.capacity);
        prefetch_for_write(&self.waiters);
    }

    #[inline]
    pub(super) fn prefetch_inbox(&self) {
        let waiting = self.latest.iter().map(|address| address.load(Relaxed)).take_while(|&address| address != 0);
        waiting.for_each(|address| {
            each_line(std::ptr::without_provenance(address), Parcel::<T>::BYTES, prefetch_for_write)
        });
    }

    #[inline]
    pub(super) fn depth(&self) -> u64 {
        // `left` last, so that a race makes the queue look emptier than it is, and nothing is dropped early.
        self.entered.load(Acquire).saturating_sub(self.left.load(Relaxed))
    }

    #[inline]
    pub(super) fn is_deleted(&self) -> bool {
        self.deleted.load(Relaxed)
    }

    /// Whether those who publish here must wait.
    #[inline]
    pub(super) fn holds_back(&self) -> bool {
        self.overflow == Overflow::Block && self.depth() >= self.capacity && !self.is_deleted()
    }

    /// Returns how many messages were accepted, and never waits. A blocking queue takes them all even if it is full.
    #[inline]
    pub(super) fn push(
        &self,
        mut parcel: Parcel<T>,
        discarded: &mut Discarded<T>,
        refused: &mut Discarded<T>,
    ) -> usize {
        let accepted = self.admit(parcel.len());
        if accepted < parcel.len() {
            self.rejected.fetch_add((parcel.len() - accepted) as u64, Relaxed);
            let front = parcel.split_oldest(accepted);
            refused.push(std::mem::replace(&mut parcel, front));
        }
        if accepted > 0 {
            self.note_address(&parcel);
            self.inbox.push_link(parcel);
            // Its fence also pairs with the one in `delete`: either that sees this parcel, or we see the flag.
            self.bell.ring();
            if self.excess() > 0 {
                self.visit(discarded, |_| {});
            }
        }
        accepted
    }

    /// Racing producers may leave the list wrong, which costs only a useless prefetch.
    #[inline]
    fn note_address(&self, parcel: &Parcel<T>) {
        let (mut address, others_wait) = (parcel.address().addr(), !self.inbox.is_empty());
        for place in &self.latest {
            let older = place.load(Relaxed);
            place.store(address, Relaxed);
            address = older * usize::from(others_wait);
        }
    }

    /// Counts in as many of the offered messages as may enter.
    #[inline]
    fn admit(&self, offered: usize) -> usize {
        if !matches!(self.overflow, Overflow::RejectPublish | Overflow::RejectPublishDlx) {
            self.entered.fetch_add(offered as u64, AcqRel);
            return offered;
        }
        let mut accepted = 0;
        let _ = self.entered.fetch_update(AcqRel, Acquire, |entered| {
            let room = self.capacity.saturating_sub(entered.saturating_sub(self.left.load(Relaxed)));
            accepted = room.min(offered as u64);
            (accepted > 0).then_some(entered + accepted)
        });
        accepted as usize
    }

    /// How many of the oldest messages must go.
    #[inline]
    fn excess(&self) -> usize {
        match self.overflow {
            _ if self.is_deleted() => usize::MAX,
            Overflow::DropHead => self.depth().saturating_sub(self.capacity) as usize,
            _ => 0,
        }
    }

    /// Drops the excess, then lets `take` have the consumer's end. If another thread holds that, returns `None`,
    /// and that thread drops the excess and rings the bell.
    #[inline]
    pub(super) fn visit(&self, discarded: &mut Discarded<T>, take: impl FnOnce(&mut Outlet<T>)) -> Option<Visit> {
        let (visit, mut turned_away) = self.claim(discarded, take)?;
        while turned_away {
            turned_away = self.claim(discarded, |_| {}).is_some_and(|(_, again)| again);
            self.bell.ring();
        }
        if self.overflow == Overflow::Block && !self.holds_back() {
            self.waiters.wake_all();
        }
        Some(visit)
    }

    #[inline]
    fn claim(&self, discarded: &mut Discarded<T>, take: impl FnOnce(&mut Outlet<T>)) -> Option<(Visit, bool)> {
        let mut visit = Visit::default();
        let turned_away = self.outlet.try_with(|oldest| {
            let mut outlet = Outlet { inbox: &self.inbox, oldest, taken: 0 };
            outlet.take_many(self.excess(), |parcel| discarded.push(parcel));
            let dropped = outlet.taken;
            take(&mut outlet);
            self.left.store(self.left.load(Relaxed) + outlet.taken as u64, Release);
            if dropped > 0 {
                self.dropped.fetch_add(dropped as u64, Release);
            }
            visit =
                Visit { taken: outlet.taken - dropped, has_more: !outlet.oldest.is_empty() || !self.inbox.is_empty() };
        })?;
        Some((visit, turned_away))
    }

    /// Drops what is queued now, and returns how many that was. This is no part of a message's path, so it may
    /// wait for the claim.
    pub(super) fn purge(&self, discarded: &mut Discarded<T>) -> u64 {
        let mut purged = Vec::new();
        loop {
            match self.visit(discarded, |outlet| outlet.take_many(self.depth() as usize, |parcel| purged.push(parcel)))
            {
                Some(Visit { taken, .. }) => {
                    self.dropped.fetch_add(taken as u64, Release);
                    discarded.append(&mut purged);
                    return taken as u64;
                }
                None => thread::yield_now(),
            }
        }
    }

    /// Drops what is queued and whatever still arrives, and tells the consumer and the waiting publishers.
    pub(super) fn delete(&self, discarded: &mut Discarded<T>) {
        self.deleted.store(true, Relaxed);
        self.bell.ring();
        self.waiters.wake_all();
        self.visit(discarded, |_| {});
    }

    /// Returns whether the queue had no consumer.
    pub(super) fn attach(&self) -> bool {
        !self.has_consumer.swap(true, AcqRel)
    }

    pub(super) fn detach(&self) {
        self.has_consumer.store(false, Release);
    }

    pub(super) fn has_consumer(&self) -> bool {
        self.has_consumer.load(Acquire)
    }

    pub(super) fn stats(&self) -> QueueStats {
        // Each is read before the larger one that contains it, so the differences cannot be negative.
        let dropped = self.dropped.load(Acquire);
        let left = self.left.load(Acquire);
        let enqueued = self.entered.load(Acquire);
        let rejected = self.rejected.load(Relaxed);
        QueueStats { enqueued, delivered: left - dropped, dropped, rejected, depth: enqueued - left }
    }
}
