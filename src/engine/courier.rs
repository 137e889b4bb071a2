//! Pushing routed messages into their queues.

use super::channel::Discarded;
use super::envelope::Blank;
use super::parcel::{Contents, Parcel};
use super::sorter::Sorter;
use super::spares::{Depots, Recycler};
use super::view::View;
use crate::QueueId;
use std::sync::Arc;

/// Sorted copies are pushed once there are so many, which bounds the working space under wide fan-out.
pub(super) const MOST_SORTED: usize = 1 << 15;
const PREFETCH_AHEAD: usize = 6;

/// What came of the pushes so far.
pub(super) struct Receipts<T> {
    pub(super) enqueued: u64,
    /// Parcels that found earlier messages in their queue, less those that found none.
    pub(super) lag: i64,
    pub(super) dropped: Discarded<T>,
    pub(super) refused: Discarded<T>,
    /// Queues that now hold their publishers back.
    pub(super) filled: Vec<QueueId>,
}

impl<T> Receipts<T> {
    /// Pushes a parcel into each of the queues.
    #[inline]
    fn push(&mut self, view: &View<T>, queues: &[QueueId], parcels: impl Iterator<Item = Parcel<T>>) {
        let mut later = queues.iter().skip(1).map(|&queue| view.channel(queue).prefetch());
        later.by_ref().take(PREFETCH_AHEAD).for_each(drop);
        for (&queue, parcel) in queues.iter().zip(parcels) {
            later.next();
            let channel = view.channel(queue);
            self.lag += if channel.depth() > 0 { 1 } else { -1 };
            self.enqueued += channel.push(parcel, &mut self.dropped, &mut self.refused) as u64;
            if channel.holds_back() {
                self.filled.push(queue);
            }
        }
    }
}

pub(super) struct Courier<T> {
    sorter: Sorter<T>,
    pub(super) recycler: Recycler<T>,
    pub(super) receipts: Receipts<T>,
}

impl<T> Courier<T> {
    pub(super) fn new() -> Self {
        let receipts = Receipts { enqueued: 0, lag: 0, dropped: Vec::new(), refused: Vec::new(), filled: Vec::new() };
        Self { sorter: Sorter::new(), recycler: Recycler::new(), receipts }
    }

    /// Keeps a message for [`push_sorted`](Self::push_sorted).
    #[inline(always)]
    pub(super) fn sort(&mut self, message: Blank<T>, queues: &[QueueId]) {
        self.sorter.add(message, queues);
    }

    /// Pushes what has been kept, if that is `least` copies or more.
    #[inline]
    pub(super) fn push_sorted(&mut self, least: usize, view: &View<T>, depots: &Depots<T>) {
        if self.sorter.len() >= least {
            let (queues, parcels) =
                self.sorter.sort(view.queue_slots, || self.recycler.parcels.take(&depots.parcels, ()));
            self.receipts.push(view, queues, parcels);
        }
    }

    /// Pushes a message that came alone.
    #[inline]
    pub(super) fn push_one(&mut self, message: Blank<T>, queues: &[QueueId], view: &View<T>, depots: &Depots<T>) {
        queues.iter().take(2 * PREFETCH_AHEAD).for_each(|&queue| view.channel(queue).prefetch());
        message.distribute(queues, |&queue, copy| {
            let mut parcel = self.recycler.parcels.take(&depots.parcels, ());
            parcel.own().push(copy);
            self.receipts.push(view, &[queue], std::iter::once(parcel));
        });
    }

    /// Pushes messages that all go to the same queues.
    pub(super) fn push_run(
        &mut self,
        messages: impl Iterator<Item = Blank<T>>,
        queues: &[QueueId],
        view: &View<T>,
        depots: &Depots<T>,
    ) {
        self.push_sorted(1, view, depots);
        let mut run = Vec::from_iter(messages.map(Blank::share));
        run.reverse();
        let whole = 0..run.len();
        let parcels = std::iter::repeat_n(Arc::new(run), queues.len()).map(|run| {
            let mut parcel = self.recycler.parcels.take(&depots.parcels, ());
            *parcel = Contents::Run(run, whole.clone());
            parcel
        });
        self.receipts.push(view, queues, parcels);
    }
}
