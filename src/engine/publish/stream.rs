//! A publisher's end of a ring, and the credit that it sends under.

use super::coverage::Coverage;
use super::offer::Offer;
use crate::engine::core::Core;
use crate::engine::deliver::Flushed;
use crate::engine::message::Envelope;
use crate::engine::ring::{self, Entry, Grant, Link, RingWriter, Unavailable};
use crate::engine::view::View;
use crate::snapshot::ExchangeEntry;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{epoch, rtrb};
use std::sync::Arc;

/// The most messages in one grant.
const MOST_GRANTED: usize = 1024;

pub(super) struct Stream<T> {
    ring: RingWriter<T>,
    sent: u64,
    /// How many more messages the last grant is for.
    credit: u64,
    coverage: Coverage,
    /// What has been [collected](Self::collect) of the worker's counts.
    collected: Flushed,
}

impl<T> Stream<T> {
    /// Opens a ring to the worker that has the fewest, if there is credit to be had and the engine is open.
    pub(super) fn open(core: &Core<T>, view: &Arc<View<T>>, exchange: &ExchangeEntry) -> Option<Self> {
        let shard = core.shards.iter().min_by_key(|shard| shard.open_rings.load(Relaxed))?;
        let (credit, coverage) =
            Coverage::borrow(core, view, exchange, None, core.settings.ring_size.min(MOST_GRANTED))?;
        let (mut ring, reader) = ring::open(core.settings.ring_size);
        let _ = ring.write(|entries| push(entries, Entry::Grant(Box::new(Grant { view: Arc::clone(view), credit }))));

        let guard = epoch::pin();
        if core.is_closed() {
            drop(guard);
            core.budget.repay(credit);
            return None;
        }
        shard.open_rings.fetch_add(1, Relaxed);
        shard.new_rings.push(reader);
        drop(guard);
        shard.signal.notify();
        Some(Self { ring, sent: 0, credit: credit.messages, coverage, collected: Flushed::default() })
    }

    /// Sends the first message down the ring, if the last grant covers it.
    #[inline(always)]
    pub(super) fn try_send<'a>(
        &mut self,
        view: &View<T>,
        exchange: &ExchangeEntry,
        offer: &mut impl Offer<'a, T>,
    ) -> bool {
        if self.credit == 0 || !self.coverage.covers(view, exchange) {
            return false;
        }
        let write = |entries: &mut _| push(entries, Entry::Message(Envelope::new(offer.accept(), exchange, false)));
        let is_sent = self.ring.write(write).is_ok();
        self.credit -= u64::from(is_sent);
        self.sent += u64::from(is_sent);
        is_sent
    }

    /// Replaces the last grant with one that covers the exchange, if there is room in the ring and credit to be had.
    pub(super) fn renew(&mut self, core: &Core<T>, view: &Arc<View<T>>, exchange: &ExchangeEntry) -> bool {
        let Ok(room @ 2..) = self.ring.write(|entries| entries.slots()) else { return false };
        let most = (room - 1).min(MOST_GRANTED);
        let Some((credit, coverage)) = Coverage::borrow(core, view, exchange, Some(self.coverage), most) else {
            return false;
        };
        let grant = Entry::Grant(Box::new(Grant { view: Arc::clone(view), credit }));
        if self.ring.write(|entries| push(entries, grant)).is_err() {
            core.budget.repay(credit);
            return false;
        }
        (self.credit, self.coverage) = (credit.messages, coverage);
        true
    }

    /// Sends no more under the last grant. The worker repays it with the next, or when it closes the ring.
    #[inline]
    pub(super) fn forfeit(&mut self) {
        self.credit = 0;
    }

    pub(super) fn is_closed(&mut self) -> bool {
        self.ring.write(|_| ()) == Err(Unavailable::Closed)
    }

    /// Whether every message that it has taken is in its queues.
    #[inline]
    pub(super) fn is_delivered(&self) -> bool {
        self.link().progress.delivered() == self.sent
    }

    pub(super) fn link(&self) -> &Arc<Link<T>> {
        &self.ring.link
    }

    /// What has become of the messages since the last call. They must all have been delivered.
    pub(super) fn collect(&mut self) -> Flushed {
        let total = Flushed::read(|count| self.link().progress.counts.get(count));
        total.since(std::mem::replace(&mut self.collected, total))
    }
}

#[inline(always)]
fn push<T>(entries: &mut rtrb::Producer<Entry<T>>, entry: Entry<T>) {
    assert!(entries.push(entry).is_ok(), "a grant is for no more messages than the ring has room for");
}
