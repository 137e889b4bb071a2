//! Grouping the copies of many messages by queue, so that each queue is touched once.

use super::envelope::{Blank, Sealed};
use super::parcel::Parcel;
use crate::QueueId;
use crate::buffer::Buffer;

/// A counting sort. The copies are counted before any is placed, so no parcel has to grow.
pub(super) struct Sorter<T> {
    /// By queue index: how many copies there are, and then, while they are placed, the number of their parcel.
    counts: Vec<u32>,
    copies: Vec<Sealed<T>>,
    /// The queue of each copy.
    addresses: Vec<QueueId>,
    distinct: Buffer<QueueId>,
    parcels: Vec<Parcel<T>>,
}

impl<T> Sorter<T> {
    pub(super) fn new() -> Self {
        Self {
            counts: Vec::new(),
            copies: Vec::new(),
            addresses: Vec::new(),
            distinct: Buffer::default(),
            parcels: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.copies.len()
    }

    #[inline(always)]
    pub(super) fn add(&mut self, message: Blank<T>, queues: &[QueueId]) {
        message.distribute(queues, |&queue, copy| {
            self.addresses.push(queue);
            self.copies.push(copy);
        });
    }

    /// Returns the queues, and a parcel for each in the same order. Every index must be below `queue_slots`.
    pub(super) fn sort(
        &mut self,
        queue_slots: usize,
        mut spare: impl FnMut() -> Parcel<T>,
    ) -> (&[QueueId], impl Iterator<Item = Parcel<T>>) {
        let Self { counts, copies, addresses, distinct, parcels } = self;
        if counts.len() < queue_slots {
            // Fresh zeroed memory costs nothing until it is touched.
            *counts = vec![0; queue_slots.next_power_of_two()];
        }
        let counts = &mut counts[..];
        distinct.clear();
        let mut firsts = distinct.append(addresses.len());
        for &queue in addresses.iter() {
            let count = &mut counts[queue.index()];
            firsts.push_if(*count == 0, queue);
            *count += 1;
        }
        drop(firsts);

        let queues = &**distinct;
        parcels.extend((0..).zip(queues).map(|(number, queue)| {
            let mut parcel = spare();
            parcel.own().reserve_exact(std::mem::replace(&mut counts[queue.index()], number) as usize);
            parcel
        }));
        let places = &mut parcels[..];
        addresses
            .drain(..)
            .zip(copies.drain(..))
            .rev()
            .for_each(|(queue, copy)| places[counts[queue.index()] as usize].own().push(copy));
        queues.iter().for_each(|queue| counts[queue.index()] = 0);
        (queues, parcels.drain(..))
    }
}
