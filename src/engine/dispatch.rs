//! Routing accepted messages and pushing them into their queues. A worker does this, or with none, the publisher.

use super::account::{Context, Flushed};
use super::budget::Tab;
use super::channel::{Channel, Discarded};
use super::hub::Hub;
use super::message::{Envelope, Returned, Sealed};
use super::parcel::Parcel;
use super::sorter::Sorter;
use super::spares::Spares;
use crate::{QueueId, Routes, Scratch};
use smallvec::smallvec;
use std::sync::Arc;

/// The most messages routed in one call: they are prefetched together, and should stay in the first-level cache.
const MOST_ROUTED: usize = 128;
/// Sorted copies are delivered once there are so many, which bounds the working space under wide fan-out.
const MOST_SORTED: usize = 1 << 15;
/// Fewer messages than this are not worth sharing as a run.
const LEAST_RUN: usize = 8;
const PREFETCH_AHEAD: usize = 8;

pub(super) struct Dispatcher<T> {
    stripe: usize,
    scratch: Scratch,
    /// How many messages to route at once, going by the fan-out of the last ones.
    stride: usize,
    sorter: Sorter<T>,
    /// Messages that are no longer needed. They wait for [`clean_up`](Self::clean_up).
    unwanted: Discarded<T>,
    unroutable: Vec<Sealed<T>>,
    spares: Spares<T>,
    tab: Tab,
}

/// Pushes parcels, and keeps count.
struct Courier<'a, T> {
    context: &'a Context<T>,
    discarded: &'a mut Discarded<T>,
    refused: Discarded<T>,
    enqueued: u64,
    filled: Vec<QueueId>,
}

impl<T> Courier<'_, T> {
    #[inline]
    fn push(&mut self, queue: QueueId, channel: &Channel<T>, parcel: Parcel<T>) {
        self.enqueued += channel.push(parcel, self.discarded, &mut self.refused) as u64;
        if channel.holds_back() {
            self.filled.push(queue);
        }
    }

    /// Pushes a parcel into each of `count` queues.
    fn push_each(&mut self, count: usize, queue: impl Fn(usize) -> QueueId, parcels: impl Iterator<Item = Parcel<T>>) {
        let view = &*self.context.view;
        (0..count.min(PREFETCH_AHEAD)).for_each(|at| view.channel(queue(at)).prefetch());
        for (at, parcel) in parcels.take(count).enumerate() {
            if at + PREFETCH_AHEAD < count {
                view.channel(queue(at + PREFETCH_AHEAD)).prefetch();
            }
            self.push(queue(at), view.channel(queue(at)), parcel);
        }
    }

    fn push_sorted(&mut self, sorter: &mut Sorter<T>) {
        sorter.drain(|queues, parcels| self.push_each(queues.len(), |at| queues[at].0, parcels));
    }
}

impl<T> Dispatcher<T> {
    pub(super) fn new(stripe: usize) -> Self {
        Self {
            stripe,
            scratch: Scratch::new(),
            stride: LEAST_RUN,
            sorter: Sorter::new(),
            unwanted: Discarded::new(),
            unroutable: Vec::new(),
            spares: Spares::new(),
            tab: Tab::default(),
        }
    }

    /// Delivers all of `messages`, which one publisher sent in this order. Never waits.
    /// [`clean_up`](Self::clean_up) must follow.
    pub(super) fn dispatch(&mut self, hub: &Hub<T>, context: &Context<T>, messages: &mut Vec<Sealed<T>>) -> Flushed {
        let Self { stripe, scratch, stride, sorter, unwanted, unroutable, .. } = self;
        let mut courier =
            Courier { context, discarded: unwanted, refused: Vec::new(), enqueued: 0, filled: Vec::new() };
        let (total, mut missed) = (messages.len(), 0);
        let mut messages = messages.drain(..);
        messages.as_slice().iter().take(*stride).for_each(Envelope::prefetch_to_route);
        while messages.len() > 0 {
            let (now, later) = messages.as_slice().split_at(messages.len().min(*stride));
            later.iter().take(*stride).for_each(Envelope::prefetch_to_route);
            let routes = context.view.snapshot.route_batch(now.iter().map(|message| message.query()), scratch);
            let copies = count(context, *stripe, now, routes, &mut missed);
            *stride = (MOST_SORTED * now.len() / (copies + 1)).clamp(LEAST_RUN, MOST_ROUTED);

            let routed = messages.by_ref().take(routes.len()).map(|mut message| {
                Envelope::hide_blind_copies(&mut message);
                message
            });
            if let Some(queues) = common_queues(routes) {
                courier.push_sorted(sorter);
                let run = Arc::new(Vec::from_iter(routed));
                let parcels = std::iter::repeat_n(run, queues.len()).map(|run| Parcel::Run(run, 0..routes.len()));
                courier.push_each(queues.len(), |at| queues[at], parcels);
                continue;
            }
            for (message, queues) in routed.zip(routes.iter().map(queues_of)) {
                match queues {
                    [] if message.mandatory => context.account.hand_back(Returned::of(message)),
                    [] => unroutable.push(message),
                    _ if total == 1 => message.distribute(queues, |&queue, copy| {
                        courier.push(queue, context.view.channel(queue), Parcel::own(smallvec![copy]));
                    }),
                    _ => message.distribute(queues, |&queue, copy| sorter.add(queue, copy)),
                }
            }
            if sorter.len() >= MOST_SORTED {
                courier.push_sorted(sorter);
            }
        }
        if sorter.len() > 0 {
            courier.push_sorted(sorter);
        }

        let Courier { refused, enqueued, filled, .. } = courier;
        let size = |parcels: &Discarded<T>| parcels.iter().map(|parcel| parcel.len() as u64).sum::<u64>();
        let outcome = Flushed { routed: total as u64 - missed, unroutable: missed, rejected: size(&refused) };
        let dropped = size(&self.unwanted);
        hub.messages.add(self.stripe, [outcome.routed, outcome.unroutable]);
        hub.copies.add(self.stripe, [enqueued, outcome.rejected, dropped]);
        self.tab.add(enqueued as i64 - dropped as i64, &hub.budget);
        if !filled.is_empty() {
            context.account.filled.push(filled);
        }
        self.unwanted.extend(refused);
        outcome
    }

    /// Drops the messages that no queue wanted. This is the only step that runs the user's code.
    #[inline]
    pub(super) fn clean_up(&mut self, hub: &Hub<T>) {
        let mut recycle = |message| self.spares.recycle(message, &hub.depot);
        self.unroutable.drain(..).for_each(&mut recycle);
        self.unwanted.drain(..).for_each(|parcel| parcel.dismantle(&mut recycle));
    }

    /// Reports to the engine's limit what is still unreported.
    pub(super) fn settle_budget(&mut self, hub: &Hub<T>) {
        self.tab.settle(&hub.budget);
    }
}

/// A publisher has ruled out the errors, on the same snapshot.
#[inline(always)]
fn queues_of<E>(route: Result<&[QueueId], E>) -> &[QueueId] {
    route.unwrap_or_default()
}

/// Counts messages on their exchanges' meters and in `unroutable`. Returns how many copies they have.
#[inline]
fn count<T>(
    context: &Context<T>,
    stripe: usize,
    messages: &[Sealed<T>],
    routes: &Routes,
    unroutable: &mut u64,
) -> usize {
    let (mut routes, mut copies) = (routes.iter().map(queues_of), 0);
    for neighbours in messages.chunk_by(|a, b| a.exchange_id == b.exchange_id) {
        let mut missed = 0;
        for queues in routes.by_ref().take(neighbours.len()) {
            missed += u64::from(queues.is_empty());
            copies += queues.len();
        }
        context.view.meter(neighbours[0].exchange_id).add(stripe, [neighbours.len() as u64 - missed, missed]);
        *unroutable += missed;
    }
    copies
}

/// The queues that every one of the messages goes to, if that makes them worth sharing as a run.
#[inline]
fn common_queues(routes: &Routes) -> Option<&[QueueId]> {
    let first = queues_of(routes.get(0));
    let is_same = |queues: &[QueueId]| std::ptr::eq(queues, first) || queues == first;
    (routes.len() >= LEAST_RUN && first.len() > 1 && routes.iter().map(queues_of).all(is_same)).then_some(first)
}
