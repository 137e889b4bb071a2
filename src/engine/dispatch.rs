//! Routing accepted messages and seeing them into their queues. A worker does this, or with none, the publisher.

use super::account::{Context, Flushed};
use super::budget::Tab;
use super::channel::count_messages;
use super::courier::{Courier, MOST_SORTED, Receipts};
use super::envelope::{Blank, Envelope};
use super::hub::Hub;
use super::message::Returned;
use crate::cpu::{prefetch, prefetch_for_write};
use crate::{QueueId, Routes, Scratch};
use std::collections::VecDeque;

/// The most messages routed in one call. They should stay in a core's own caches until they are sorted.
const MOST_ROUTED: usize = 256;
/// Fewer messages than this are not worth sharing as a run.
const LEAST_RUN: usize = 8;
const PREFETCH_AHEAD: usize = 24;

/// Messages that one publisher sent, in order.
pub(super) struct Load<T> {
    pub(super) messages: Vec<Blank<T>>,
    /// Stretches that the publisher has routed already, each with the place where it starts.
    routed: VecDeque<(usize, Routes)>,
}

impl<T> Load<T> {
    pub(super) fn new() -> Self {
        Self { messages: Vec::new(), routed: VecDeque::new() }
    }

    /// Adds the routes of the last messages, unless some of those went with an earlier load.
    pub(super) fn attach(&mut self, routes: Routes) {
        self.routed.extend(self.messages.len().checked_sub(routes.len()).map(|start| (start, routes)));
    }
}

pub(super) struct Dispatcher<T> {
    stripe: usize,
    scratch: Scratch,
    /// How many messages to route at once, going by the fan-out of the last ones.
    stride: usize,
    courier: Courier<T>,
    /// The messages that have been routed since the last [`deliver`](Self::deliver).
    pending: Flushed,
    unroutable: Vec<Blank<T>>,
    tab: Tab,
}

impl<T> Dispatcher<T> {
    pub(super) fn new(stripe: usize) -> Self {
        let (scratch, pending, unroutable, tab) = Default::default();
        Self { stripe, scratch, stride: LEAST_RUN, courier: Courier::new(), pending, unroutable, tab }
    }

    /// Routes the whole load, and never waits. Some copies may stay here until [`deliver`](Self::deliver), and only
    /// loads whose contexts [continue](Context::continues) this one may come before that.
    pub(super) fn route(&mut self, hub: &Hub<T>, context: &Context<T>, load: &mut Load<T>) {
        let Self { stripe, scratch, stride, courier, pending, unroutable, .. } = self;
        let (view, depots) = (&*context.view, &hub.depots);
        let is_alone = load.messages.len() == 1 && pending.routed == 0;
        let (total, mut missed) = (load.messages.len(), 0);
        load.messages.iter().take(PREFETCH_AHEAD).for_each(|message| message.prefetch_label());
        let mut messages = load.messages.drain(..);
        while messages.len() > 0 {
            let (rest, done) = (messages.as_slice(), total - messages.len());
            let mut later = rest.iter().skip(PREFETCH_AHEAD);
            let given = load.routed.pop_front_if(|(start, _)| *start == done);
            let routes = match &given {
                Some((_, routes)) => {
                    later.take(routes.len()).for_each(|message| message.prefetch_label());
                    routes
                }
                None => {
                    let unrouted = load.routed.front().map_or(total, |&(start, _)| start) - done;
                    let queries = rest[..unrouted.min(*stride)].iter().map(|message| {
                        later
                            .next()
                            .into_iter()
                            .for_each(|later| later.prefetch_routed_part(message.extent(), prefetch));
                        message.query()
                    });
                    view.snapshot.route_batch(queries, scratch)
                }
            };
            let copies = count(context, *stripe, &rest[..routes.len()], routes, &mut missed);
            *stride = (MOST_SORTED * routes.len() / (copies + 1)).clamp(LEAST_RUN, MOST_ROUTED);

            let common = common_queues(routes);
            if common.is_none() {
                prefetch_counts(rest, routes);
            }
            let routed = messages.by_ref().take(routes.len()).map(Envelope::without_blind_copies);
            if let Some(queues) = common {
                courier.push_run(routed, queues, view, depots);
                continue;
            }
            for (message, queues) in routed.zip(routes.iter().map(queues_of)) {
                match queues {
                    [] if message.is_mandatory() => context.account.hand_back(Returned::of(message)),
                    [] => unroutable.push(message),
                    _ if is_alone => courier.push_one(message, queues, view, depots),
                    _ => courier.sort(message, queues),
                }
            }
            courier.push_sorted(MOST_SORTED, view, depots);
        }
        pending.routed += total as u64 - missed;
        pending.unroutable += missed;
    }

    /// Pushes all that has been routed, and never waits. [`clean_up`](Self::clean_up) must follow.
    pub(super) fn deliver(&mut self, hub: &Hub<T>, context: &Context<T>) -> Flushed {
        let Self { stripe, courier, pending, tab, .. } = self;
        courier.push_sorted(1, &context.view, &hub.depots);
        let Receipts { enqueued, dropped, refused, filled, .. } = &mut courier.receipts;
        let (enqueued, dropped) = (std::mem::take(enqueued), count_messages(dropped));
        let outcome = Flushed { rejected: count_messages(refused), ..std::mem::take(pending) };
        hub.messages.add(*stripe, [outcome.routed, outcome.unroutable]);
        hub.copies.add(*stripe, [enqueued, outcome.rejected, dropped]);
        tab.add(enqueued as i64 - dropped as i64, &hub.budget);
        if !filled.is_empty() {
            hub.note_full_queue();
            context.account.filled.push(std::mem::take(filled));
        }
        outcome
    }

    /// Whether most parcels since the last call found earlier messages in their queues.
    pub(super) fn take_consumers_lag(&mut self) -> bool {
        std::mem::take(&mut self.courier.receipts.lag) > 0
    }

    /// Drops the messages that no queue wanted. This is the only step that runs payloads' destructors.
    #[inline]
    pub(super) fn clean_up(&mut self, hub: &Hub<T>) {
        let Courier { recycler, receipts, .. } = &mut self.courier;
        if self.unroutable.len() + receipts.dropped.len() + receipts.refused.len() > 0 {
            // All three are being drained before any destructor runs, so a panic leaves nothing to be counted twice.
            let (unroutable, parcels) =
                (self.unroutable.drain(..), receipts.dropped.drain(..).chain(receipts.refused.drain(..)));
            unroutable.for_each(|message| recycler.envelope(message, &hub.depots));
            parcels.for_each(|parcel| recycler.parcel(parcel, &hub.depots));
            recycler.end_batch(true, &hub.depots);
        }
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
    messages: &[Blank<T>],
    routes: &Routes,
    unroutable: &mut u64,
) -> usize {
    let (mut routes, mut copies) = (routes.iter().map(queues_of), 0);
    for neighbours in messages.chunk_by(|a, b| a.exchange_id() == b.exchange_id()) {
        let mut missed = 0;
        for queues in routes.by_ref().take(neighbours.len()) {
            missed += u64::from(queues.is_empty());
            copies += queues.len();
        }
        context.view.meter(neighbours[0].exchange_id()).add(stripe, [neighbours.len() as u64 - missed, missed]);
        *unroutable += missed;
    }
    copies
}

/// Starts taking the reference counts that will be written: those of messages with several copies.
#[inline]
fn prefetch_counts<T>(messages: &[Blank<T>], routes: &Routes) {
    for (message, queues) in messages.iter().zip(routes.iter().map(queues_of)) {
        prefetch_for_write(std::hint::select_unpredictable(
            queues.len() > 1,
            message.address(),
            queues.as_ptr().cast(),
        ));
    }
}

/// The queues that every one of the messages goes to, if that makes them worth sharing as a run.
#[inline]
fn common_queues(routes: &Routes) -> Option<&[QueueId]> {
    let first = queues_of(routes.get(0));
    let is_same = |queues: &[QueueId]| std::ptr::eq(queues, first) || queues == first;
    (routes.len() >= LEAST_RUN && first.len() > 1 && routes.iter().map(queues_of).all(is_same)).then_some(first)
}
