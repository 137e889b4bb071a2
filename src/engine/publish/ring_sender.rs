//! The ring path: a publisher's end of a ring, and the credit that the publisher sends under.
//!
//! The publisher borrows credit and pushes it into the ring as a [`Grant`], together with the current view. It then
//! pushes messages until the credit is used up or the topology changes, and pushes a new grant. The worker repays each
//! grant once it has delivered the grant's messages.

use super::coverage::Coverage;
use super::direct::CheckedMessage;
use super::offer::Offer;
use crate::ExchangeId;
use crate::engine::core::Core;
use crate::engine::credit::Credit;
use crate::engine::deliver::Flushed;
use crate::engine::local::workspace;
use crate::engine::message::Message;
use crate::engine::ring::{self, Entry, Grant, Link, RingWriter};
use crate::engine::topology::View;
use crate::snapshot::ExchangeEntry;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::epoch;
use std::sync::Arc;

/// The most messages in one grant. A full queue stops only new grants, so a publisher notices one within this many
/// messages.
const MOST_GRANTED: usize = 1024;

pub(super) struct RingSender<T> {
    ring: RingWriter<T>,
    /// The view of the last grant, and the exchange that the worker was last told of.
    view: Arc<View<T>>,
    exchange: ExchangeId,
    /// How many messages have gone into the ring.
    sent: u64,
    /// How many more messages the last grant is for.
    credit: u64,
    coverage: Coverage,
    /// The worker's counts as they were at the last [`collect`](Self::collect).
    collected: Flushed,
}

impl<T> RingSender<T> {
    /// Opens a ring to the worker that has the fewest rings. Returns `None` if there is no worker or no credit, or if
    /// the engine is closed.
    pub(super) fn open(core: &Core<T>, view: &Arc<View<T>>, exchange: &ExchangeEntry) -> Option<Self> {
        let shard = core.shards.iter().min_by_key(|shard| shard.open_rings.load(Relaxed))?;
        let (credit, coverage) =
            Coverage::borrow(core, view, exchange, None, core.settings.ring_size.min(MOST_GRANTED))?;
        let (ring, reader) = ring::open(core.settings.ring_size);
        ring.write().expect("no worker has it yet").push(grant(view, credit, exchange.id));

        // Closing the engine waits for this guard, so the worker cannot exit without having seen the ring.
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
        Some(Self {
            ring,
            view: Arc::clone(view),
            exchange: exchange.id,
            sent: 0,
            credit: credit.messages,
            coverage,
            collected: Flushed::default(),
        })
    }

    /// Sends the offer's first messages down the ring, for as long as the last grant covers them. Returns how many
    /// messages were sent.
    #[inline(never)]
    pub(super) fn send<'a>(&mut self, core: &Core<T>, offer: &mut impl Offer<'a, T>) -> usize {
        let (view, sent_before) = (&*self.view, self.sent);
        // Locking the ring stalls the processor until its earlier writes, those of the last message, have reached the
        // cache. So the lock is taken as late as possible, when those writes have had time to finish.
        let mut locked_ring = None;
        while self.credit > 0
            && let Some(message) = offer.first()
            && core.is_current(view)
            && let Ok(CheckedMessage { exchange, is_plain: true, .. }) = CheckedMessage::of(message, view)
            && self.coverage.covers(view, exchange)
            && !(self.coverage.has_small_queue() && is_for_small_queue(view, exchange, message))
        {
            if locked_ring.is_none() {
                locked_ring = self.ring.write();
            }
            let Some(ring) = &mut locked_ring else { break };
            if exchange.id != self.exchange {
                // This entry takes a slot in the ring, so it uses up credit as a message does.
                ring.push(Entry::Exchange(exchange.id));
                (self.exchange, self.credit) = (exchange.id, self.credit - 1);
                continue;
            }
            ring.push(Entry::Message(core.sealer.seal(offer.accept(), exchange, false)));
            (self.credit, self.sent) = (self.credit - 1, self.sent + 1);
        }
        (self.sent - sent_before) as usize
    }

    /// Replaces the last grant with one that covers the exchange, if there is room in the ring and credit to be had.
    pub(super) fn renew(&mut self, core: &Core<T>, view: &Arc<View<T>>, exchange: &ExchangeEntry) -> bool {
        let Some(room @ 2..) = self.ring.write().map(|ring| ring.room()) else { return false };
        let most = (room - 1).min(MOST_GRANTED);
        let Some((credit, coverage)) = Coverage::borrow(core, view, exchange, Some(self.coverage), most) else {
            return false;
        };
        if self.ring.write().map(|mut ring| ring.push(grant(view, credit, exchange.id))).is_none() {
            core.budget.repay(credit);
            return false;
        }
        (self.view, self.exchange) = (Arc::clone(view), exchange.id);
        (self.credit, self.coverage) = (credit.messages, coverage);
        true
    }

    /// Sends no more messages under the last grant. The worker repays that grant when the next one comes, or when it
    /// closes the ring.
    #[inline]
    pub(super) fn forfeit(&mut self) {
        self.credit = 0;
    }

    /// Like [`forfeit`](Self::forfeit), but makes the worker repay the grant now, so that other publishers can borrow
    /// the credit.
    pub(super) fn give_back(&mut self) {
        // Any new grant makes the worker repay the last one, so push a grant with no credit. The ring has a free slot
        // for each unused message of the last grant, so this push cannot fail.
        if std::mem::take(&mut self.credit) > 0
            && let Some(mut ring) = self.ring.write()
        {
            ring.push(grant(&self.view, Credit::default(), self.exchange));
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.ring.is_closed()
    }

    /// Whether every message that went into the ring is in its queues.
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

/// Routes a message to see whether one of its queues has no slack. Such a message has to look for room before it is
/// accepted.
#[inline]
pub(super) fn is_for_small_queue<T>(view: &View<T>, exchange: &ExchangeEntry, message: &Message<T>) -> bool {
    workspace::with(|workspace| {
        let (key, scratch) = (message.routing_key.as_bytes(), &mut workspace.routing.scratch);
        view.snapshot
            .route_from(exchange, key, &message.headers, scratch)
            .is_ok_and(|queues| view.has_small_queue(queues))
    })
}

fn grant<T>(view: &Arc<View<T>>, credit: Credit, exchange: ExchangeId) -> Entry<T> {
    Entry::Grant(Box::new(Grant { view: Arc::clone(view), credit, exchange }))
}
