//! Accepting or refusing one publisher's messages, without ever waiting.
//!
//! Normally a message is only checked here, and routed later. But a full queue must hold back exactly those who
//! publish to it. So a publisher *vets* its messages, routing them beforehand, while a queue that it has filled
//! stays full, and while it is new to an engine that has had a full queue.

use super::account::{Account, Context, Flushed};
use super::envelope::Extent;
use super::hub::Hub;
use super::lane::{Gate, Lane};
use super::message::{Message, Returned};
use super::offer::Offer;
use super::view::View;
use super::{EngineError, Refusal};
use crate::snapshot::{ExchangeEntry, check_message};
use crate::sync::Ticket;
use crate::{ExchangeRef, QueueId, Scratch};
use arc_swap::{ArcSwap, Cache};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Poll, Waker};

/// How long a publisher is new. Short-lived ones are gone before a worker could tell them that a queue is full.
const NEWCOMER_MESSAGES: u64 = 1024;
const MAX_UNCOLLECTED_RETURNS: u64 = 65_536;

pub(super) struct Intake<T> {
    pub(super) hub: Arc<Hub<T>>,
    /// Taken on drop.
    lane: Option<Lane<T>>,
    newest: Cache<Arc<ArcSwap<View<T>>>, Arc<View<T>>>,
    context: Context<T>,
    /// The worker has not been sent `context` yet.
    is_new_context: bool,
    /// Queues that this publisher has filled, and that may still be full.
    filled: BTreeSet<QueueId>,
    accepted: u64,
    flushed: Flushed,
    returns_collected: u64,
    /// The last wish to be woken by a queue or by the engine's limit.
    ticket: Option<Ticket>,
}

impl<T> Intake<T> {
    pub(super) fn new(hub: Arc<Hub<T>>) -> Self {
        let mut newest = Cache::new(Arc::clone(&hub.view));
        Self {
            lane: Some(Lane::open(&hub)),
            context: Context { view: Arc::clone(newest.load()), account: Arc::new(Account::new()) },
            newest,
            hub,
            is_new_context: true,
            filled: BTreeSet::new(),
            accepted: 0,
            flushed: Flushed::default(),
            returns_collected: 0,
            ticket: None,
        }
    }

    /// Accepts messages until none is left or one is refused.
    #[inline]
    pub(super) fn offer<'a>(&mut self, offer: &mut impl Offer<'a, T>) -> Result<(), Refusal> {
        while offer.len() > 0 {
            self.accept_some(offer)?;
        }
        Ok(())
    }

    /// Accepts one message at least, or refuses the first.
    #[inline]
    fn accept_some<'a>(&mut self, offer: &mut impl Offer<'a, T>) -> Result<(), Refusal> {
        self.refresh_view();
        let way = &mut self.lane.as_mut().expect("present until dropped").way;
        let (room, when_full) = match self.hub.budget.is_spent() {
            true => (0, Refusal::EngineFull),
            false => (way.room(&self.hub, offer.len()), Refusal::RingFull),
        };
        // Afterwards, since a worker tells of full queues before it makes room.
        let must_vet = self.must_vet();
        let (hub, context) = (&*self.hub, &self.context);
        let Lane { gate, way, load, spares, scratch } = self.lane.as_mut().expect("present until dropped");
        let inside = gate.enter(hub).ok_or(Refusal::Closed)?;

        let mut known: Option<(ExchangeRef, &ExchangeEntry)> = None;
        let outcome = (|| {
            while let Some(message) = offer.front() {
                let exchange = match known {
                    Some((name, exchange)) if name == message.exchange => exchange,
                    _ => known.insert((message.exchange, context.view.snapshot.entrance(message.exchange)?)).1,
                };
                let has_more_keys = check_message(message.routing_key.as_bytes(), &message.headers)?;
                if message.mandatory
                    && context.account.returned_ever() - self.returns_collected >= MAX_UNCOLLECTED_RETURNS
                {
                    return Err(Refusal::ReturnsUncollected);
                }
                if must_vet {
                    vet(&context.view, exchange, message, scratch.get_or_insert_default())?;
                }
                if load.messages.len() == room {
                    return Err(when_full);
                }
                let mut envelope = spares.take(&hub.depots.envelopes, Extent::of(message, exchange));
                envelope.fill(offer.pop_front(), exchange, has_more_keys);
                load.messages.push(envelope);
            }
            Ok(())
        })();
        if load.messages.is_empty() {
            return outcome;
        }
        self.accepted += load.messages.len() as u64;
        way.forward(load, inside, hub, context, std::mem::take(&mut self.is_new_context));
        Ok(())
    }

    #[inline]
    fn refresh_view(&mut self) {
        let newest = self.newest.load();
        if !Arc::ptr_eq(newest, &self.context.view) {
            self.context.view = Arc::clone(newest);
            self.is_new_context = true;
        }
    }

    #[inline]
    fn must_vet(&mut self) -> bool {
        let Context { view, account } = &self.context;
        if !account.filled.is_empty() {
            self.filled.extend(account.filled.take_all().flatten());
        }
        while let Some(&queue) = self.filled.last() {
            if view.snapshot.queue(queue).is_some() && view.channel(queue).holds_back() {
                return true;
            }
            self.filled.pop_last();
        }
        let is_wary = self.accepted < NEWCOMER_MESSAGES && self.hub.has_had_full_queue();
        // Only routing tells whether a message reaches a plugin exchange, and that must fail here.
        is_wary || view.snapshot.plugin_count > 0
    }

    /// [`offer`](Self::offer), but pending while something is full. That is then left in `obstacle`.
    #[inline]
    pub(super) fn poll_offer<'a>(
        &mut self,
        offer: &mut impl Offer<'a, T>,
        waker: Option<&Waker>,
        obstacle: &mut Option<Refusal>,
    ) -> Poll<Result<(), Refusal>> {
        let mut is_awaited = false;
        loop {
            let refusal = match self.offer(offer) {
                Err(refusal) if refusal.is_full() => refusal,
                outcome => {
                    self.stop_waiting();
                    return Poll::Ready(outcome);
                }
            };
            match waker {
                Some(waker) if !is_awaited || obstacle.as_ref() != Some(&refusal) => self.await_end_of(&refusal, waker),
                _ => {
                    *obstacle = Some(refusal);
                    return Poll::Pending;
                }
            }
            (*obstacle, is_awaited) = (Some(refusal), true);
        }
    }

    #[cold]
    fn await_end_of(&mut self, obstacle: &Refusal, waker: &Waker) {
        // The worker notifies this when it has made room in the ring, and so does a shutdown.
        self.gate().signal.arm(waker);
        let ticket = self.ticket.insert(Ticket::new(waker.clone()));
        match obstacle {
            Refusal::EngineFull => self.hub.budget.waiters.enlist(ticket),
            Refusal::QueueFull(name) => {
                // In this order, and in the newest view: another queue may have taken the name since the refusal.
                self.hub.topology_waiters.enlist(ticket);
                self.hub.channel_named(name).into_iter().for_each(|channel| channel.waiters.enlist(ticket));
            }
            _ => {}
        }
    }

    #[inline]
    fn stop_waiting(&mut self) {
        if self.ticket.take().is_some() {
            self.gate().signal.disarm();
        }
    }

    pub(super) fn poll_flush(&mut self, waker: Option<&Waker>) -> Poll<Result<Flushed, EngineError>> {
        waker.into_iter().for_each(|waker| self.gate().signal.arm(waker));
        let outcome = match (self.context.account.totals_of(self.accepted), self.hub.failure.get()) {
            (Some(totals), _) => Ok(totals.since(std::mem::replace(&mut self.flushed, totals))),
            (None, Some(failure)) => Err(failure.clone()),
            (None, None) => return Poll::Pending,
        };
        self.gate().signal.disarm();
        Poll::Ready(outcome)
    }

    pub(super) fn take_returned(&mut self) -> Vec<Returned<T>> {
        let returned = self.context.account.take_returned();
        self.returns_collected += returned.len() as u64;
        returned
    }

    fn gate(&self) -> &Gate {
        &self.lane.as_ref().expect("present until dropped").gate
    }
}

/// Routes a message to see whether a queue holds it back.
#[inline(never)]
fn vet<T>(
    view: &View<T>,
    exchange: &ExchangeEntry,
    message: &Message<T>,
    scratch: &mut Scratch,
) -> Result<(), Refusal> {
    let queues = view.snapshot.route_from(exchange, message.routing_key.as_bytes(), &message.headers, scratch)?;
    match queues.iter().map(|&queue| view.channel(queue)).find(|channel| channel.holds_back()) {
        Some(full) => Err(Refusal::QueueFull(Arc::clone(&full.queue.declared.name))),
        None => Ok(()),
    }
}

impl<T> Drop for Intake<T> {
    fn drop(&mut self) {
        self.lane.take().into_iter().for_each(|lane| lane.close(&self.hub, self.accepted > 0));
    }
}
