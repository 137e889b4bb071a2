//! Grouping the copies of many messages by queue, so that each queue is touched once.

use super::message::Sealed;
use super::parcel::{Copies, Parcel};
use crate::QueueId;

/// A counting sort: copies are counted as they come, so each parcel is allocated once, at its final size.
pub(super) struct Sorter<T> {
    /// For each queue's index, one more than its place in `queues`, or zero.
    places: Vec<u32>,
    queues: Vec<(QueueId, usize)>,
    copies: Vec<(u32, Sealed<T>)>,
    parcels: Vec<Copies<T>>,
}

impl<T> Sorter<T> {
    pub(super) fn new() -> Self {
        Self { places: Vec::new(), queues: Vec::new(), copies: Vec::new(), parcels: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.copies.len()
    }

    #[inline(always)]
    pub(super) fn add(&mut self, queue: QueueId, copy: Sealed<T>) {
        let place = match self.places.get(queue.index()) {
            Some(&place) if place != 0 => place - 1,
            _ => self.open(queue),
        };
        self.queues[place as usize].1 += 1;
        self.copies.push((place, copy));
    }

    #[inline]
    fn open(&mut self, queue: QueueId) -> u32 {
        if queue.index() >= self.places.len() {
            self.places.resize(queue.index() + 1, 0);
        }
        self.queues.push((queue, 0));
        self.places[queue.index()] = self.queues.len() as u32;
        self.queues.len() as u32 - 1
    }

    /// Passes on the queues, and a parcel for each in the same order. Leaves the sorter empty.
    #[inline]
    pub(super) fn drain(&mut self, deliver: impl FnOnce(&[(QueueId, usize)], &mut dyn Iterator<Item = Parcel<T>>)) {
        self.queues.iter().for_each(|(queue, _)| self.places[queue.index()] = 0);
        self.parcels.extend(self.queues.iter().map(|&(_, count)| Copies::with_capacity(count)));
        self.copies.drain(..).for_each(|(place, copy)| self.parcels[place as usize].push(copy));
        deliver(&self.queues, &mut self.parcels.drain(..).map(Parcel::own));
        self.queues.clear();
    }
}
