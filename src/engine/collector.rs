//! Taking messages from one consumer's queues in turn, without ever waiting.
//!
//! A message leaves its queue only in the call that returns it. So a cancelled future loses nothing, and a queue that
//! changes consumers keeps its order.

use super::RecvError;
use super::budget::Tab;
use super::channel::{Channel, Outlet};
use super::envelope::Envelope;
use super::hub::Hub;
use super::membership::{Desk, Request, Subscription};
use super::message::Delivery;
use super::parcel::Parcel;
use super::spares::Recycler;
use crate::sync::Roster;
use std::sync::Arc;
use std::task::{Poll, Waker};

/// How many messages a queue gives before the next one's turn, unless a batch has room for more from each.
const TURN: usize = 256;
/// A larger batch would leave a core's own caches before it is read.
const MOST_LENT: usize = 1024;
const PREFETCH_AHEAD: usize = 4;

pub(super) struct Collector<T> {
    pub(super) hub: Arc<Hub<T>>,
    pub(super) desk: Arc<Desk<T>>,
    pub(super) queues: Roster<Subscription<T>>,
    taken_this_turn: usize,
    /// The current batch: each parcel, with its queue's seat.
    pub(super) parcels: Vec<(usize, Parcel<T>)>,
    /// The address of the last list of messages that was prefetched.
    prefetched: usize,
    recycler: Recycler<T>,
    tab: Tab,
}

impl<T> Collector<T> {
    pub(super) fn new(hub: Arc<Hub<T>>) -> Self {
        let desk = Arc::new(Desk::new());
        hub.consumers.add(&desk.board);
        let queues = Roster::new(Arc::clone(&desk.board));
        Self {
            hub,
            desk,
            queues,
            taken_this_turn: 0,
            parcels: Vec::new(),
            prefetched: 0,
            recycler: Recycler::new(),
            tab: Tab::default(),
        }
    }

    #[inline]
    pub(super) fn handle_requests(&mut self) {
        for request in self.desk.requests.take_all() {
            match request {
                Request::Join(subscription) => self.queues.add(subscription),
                Request::Leave(channel) => drop(self.leave(&channel)),
            }
        }
    }

    /// Returns whether the queue was this consumer's.
    pub(super) fn leave(&mut self, channel: &Arc<Channel<T>>) -> bool {
        let is_here = |&seat: &usize| self.queues.get(seat).is_some_and(|held| Arc::ptr_eq(&held.channel, channel));
        channel.bell.seat().filter(is_here).and_then(|seat| self.queues.remove(seat)).is_some()
    }

    /// Polls `take`, and turns its finding nothing into waiting or the end.
    #[inline]
    pub(super) fn poll<R>(
        &mut self,
        waker: Option<&Waker>,
        mut take: impl FnMut(&mut Self) -> Option<R>,
    ) -> Poll<Result<R, RecvError>> {
        self.handle_requests();
        if let Some(taken) = take(self) {
            return Poll::Ready(Ok(taken));
        }
        self.tab.settle(&self.hub.budget);
        if waker.is_none() && !self.queues.is_empty() && !self.hub.has_ended() {
            return Poll::Pending;
        }
        Arc::clone(&self.desk.board).poll(waker, || {
            // Read first: whatever came before the end is then found below.
            let (has_ended, may_grow) = (self.hub.has_ended(), self.desk.has_memberships());
            self.handle_requests();
            match take(self) {
                Some(taken) => Poll::Ready(Ok(taken)),
                None if has_ended || (self.queues.is_empty() && !may_grow) => Poll::Ready(Err(RecvError::Closed)),
                None => Poll::Pending,
            }
        })
    }

    #[inline]
    pub(super) fn take_one(&mut self) -> Option<Delivery<T>> {
        let mut taken = None;
        while taken.is_none() && self.queues.start_round() > 0 {
            self.visit_current(TURN, |_, channel, outlet, _| {
                taken = outlet
                    .take_one()
                    .map(|(sealed, empty)| (Delivery { sealed, queue: Arc::clone(&channel.queue) }, empty));
            });
        }
        let (delivery, empty) = taken?;
        if let Some(parcel) = empty {
            self.recycler.parcel(parcel, &self.hub.depots);
            self.recycler.end_batch(false, &self.hub.depots);
        }
        Some(delivery)
    }

    /// Fills `self.parcels` with up to `most` messages, and returns how many.
    pub(super) fn take_many(&mut self, most: usize) -> Option<usize> {
        self.release_parcels();
        let most = most.min(MOST_LENT);
        let mut count = 0;
        // One round at most once something is taken, so that no seat in `parcels` can be given up meanwhile.
        while count == 0 && self.queues.start_round() > 0 {
            let share = (most / self.queues.start_round()).max(TURN);
            while count < most && self.queues.current().is_some() {
                let (wanted, first) = (share.min(most - count), self.parcels.len());
                count += self.visit_current(0, |seat, _, outlet, parcels| {
                    outlet.take_many(wanted, |parcel| parcels.push((seat, parcel)))
                });
                for messages in self.parcels[first..].iter().map(|(_, parcel)| parcel.newest_first()) {
                    // The queues of a fanout give the same messages one after another.
                    if std::mem::replace(&mut self.prefetched, messages.as_ptr().addr()) != messages.as_ptr().addr() {
                        messages.iter().rev().for_each(Envelope::prefetch_to_receive);
                    }
                }
            }
        }
        (count > 0).then_some(count)
    }

    /// Lets `take` have the queue whose turn it is, and ends the turn once that has given `turn` messages or all it
    /// has. Returns how many were taken.
    #[inline]
    fn visit_current(
        &mut self,
        turn: usize,
        take: impl FnOnce(usize, &Channel<T>, &mut Outlet<T>, &mut Vec<(usize, Parcel<T>)>),
    ) -> usize {
        if self.taken_this_turn == 0 {
            self.queues.upcoming(2 * PREFETCH_AHEAD).into_iter().for_each(|later| later.channel.prefetch());
            self.queues.upcoming(PREFETCH_AHEAD).into_iter().for_each(|soon| soon.channel.prefetch_inbox());
        }
        let Some((seat, Subscription { channel, .. })) = self.queues.current() else { return 0 };
        let visit = self
            .hub
            .discarding(|discarded| channel.visit(discarded, |outlet| take(seat, channel, outlet, &mut self.parcels)));
        let (visit, is_deleted) = (visit.unwrap_or_default(), channel.is_deleted());
        self.taken_this_turn += visit.taken;
        self.tab.add(-(visit.taken as i64), &self.hub.budget);
        if !visit.has_more || self.taken_this_turn >= turn {
            self.taken_this_turn = 0;
            // A deleted queue that still gave something comes round once more, to be removed then.
            self.queues.end_turn(visit.has_more || is_deleted);
        }
        if is_deleted && visit.taken == 0 {
            self.queues.remove(seat);
        }
        visit.taken
    }

    /// Drops the current batch.
    #[inline]
    pub(super) fn release_parcels(&mut self) {
        for (_, parcel) in self.parcels.drain(..) {
            self.recycler.parcel(parcel, &self.hub.depots);
        }
        self.recycler.end_batch(false, &self.hub.depots);
    }
}

impl<T> Drop for Collector<T> {
    fn drop(&mut self) {
        self.tab.settle(&self.hub.budget);
        self.desk.close();
        self.queues.remove_all().for_each(drop);
    }
}
