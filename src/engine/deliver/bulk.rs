//! Routing and enqueueing a batch of messages that were accepted on credit.
//!
//! A [`Sorter`] groups the batch's copies by queue. Each group is then pushed as one *run*, so the queue is pushed to
//! once and its consumer is woken once. If all the messages go to the same queues, as with a fanout, no sorting is
//! needed and those queues share one run. A queue that takes no runs gets its copies one by one.

use super::{Dispatcher, Flushed};
use crate::cpu::prefetch_for_write;
use crate::engine::local::workspace::Routing;
use crate::engine::message::{Envelope, Fresh, Sealed};
use crate::engine::queue::{Flavour, Queue};
use crate::sync::{Item, Run, Values};
use crate::{ExchangeId, QueueId, Routes};
use std::hint::select_unpredictable;
use std::{ops::Range, sync::Arc};

/// A sorter is emptied once it holds more copies than this, which bounds its memory when each message has many copies.
const MOST_SORTED: usize = 1 << 15;
/// Fewer messages than this are pushed one by one, since allocating a run would cost more than the pushes that it
/// saves.
const LEAST_RUN: usize = if cfg!(leveret_loom) { 2 } else { 3 };
/// A message is prefetched this many messages before it is routed, which gives its cache lines time to come from the
/// publisher's core. When groups are pushed, a group's queue is prefetched half this many groups before its turn.
const PREFETCH_AHEAD: usize = 16;

/// A queue and the copies that wait to be pushed to it.
type Group<'a, T> = (&'a Arc<Queue<T>>, Values<Envelope<T>>);

/// Groups copies by queue, for the queues that take runs.
pub(in crate::engine) struct Sorter<'a, 'w, T> {
    groups: Vec<Group<'a, T>>,
    /// For each queue's index: the position of that queue's group in `groups` plus one, or zero if it has no group.
    numbers: &'w mut Vec<u32>,
    /// How many copies have been made since the sorter was last emptied.
    copies: usize,
}

impl<'w, T> Sorter<'_, 'w, T> {
    /// The most messages to route in one call. The number is low enough that the messages are still in the core's
    /// caches when they are sorted.
    pub(in crate::engine) const MOST_ROUTED: usize = 256;

    pub(in crate::engine) fn new(numbers: &'w mut Vec<u32>) -> Self {
        Self { groups: Vec::new(), numbers, copies: 0 }
    }
}

impl<'a, T> Dispatcher<'a, T> {
    /// Routes messages that came through a ring, and gives their queues copies. Routing cannot fail for such messages.
    /// The `Vec` is left empty.
    pub(in crate::engine) fn deliver_all(
        &mut self,
        messages: &mut Vec<(Fresh<T>, ExchangeId)>,
        Routing { scratch, group_numbers }: &mut Routing,
    ) -> Flushed {
        let (mut sorter, mut total) = (Sorter::new(group_numbers), Flushed::default());
        messages.iter().take(PREFETCH_AHEAD).for_each(|(message, _)| message.prefetch_to_route());
        let mut messages = messages.drain(..);
        while messages.len() > 0 {
            let mut later = messages.as_slice().iter().skip(PREFETCH_AHEAD);
            let queries = messages.as_slice().iter().take(Sorter::<T>::MOST_ROUTED).map(|(message, exchange)| {
                later.next().into_iter().for_each(|(later, _)| later.prefetch_to_route());
                message.query(*exchange)
            });
            let routes = self.view.snapshot.route_batch(queries, scratch);
            for ((message, _), queues) in messages.as_slice().iter().zip(routes.iter()) {
                // Unless a message goes to exactly one queue, its reference count is about to be written, so prefetch
                // the count. With one queue, prefetch the list of queues instead. That list is in the cache already,
                // and the useless prefetch costs less than a branch.
                let queues = queues.unwrap_or_default();
                let address = select_unpredictable(queues.len() != 1, message.address(), queues.as_ptr().cast());
                prefetch_for_write(address);
            }
            let mut done = 0;
            while done < routes.len() {
                let rest = &messages.as_slice()[..routes.len() - done];
                let exchange = rest[0].1;
                let count = rest.iter().take_while(|(_, other)| *other == exchange).count();
                let envelopes = messages.by_ref().map(|(message, _)| message);
                total.add(self.deliver_routed(envelopes, exchange, routes, done..done + count, &mut sorter));
                done += count;
            }
        }
        self.push_sorted(&mut sorter);
        total
    }

    /// Gives the queues copies of the messages in a range of `routes`, which were all published to one exchange. Some
    /// copies wait in the sorter for [`push_sorted`](Self::push_sorted).
    #[inline]
    pub(in crate::engine) fn deliver_routed(
        &mut self,
        messages: impl Iterator<Item = Fresh<T>>,
        exchange: ExchangeId,
        routes: &Routes,
        range: Range<usize>,
        sorter: &mut Sorter<'a, '_, T>,
    ) -> Flushed {
        if routes.has_passed_any() {
            range.clone().for_each(|message| self.count_passed(routes.passed(message)));
        }
        let mut counts = Flushed::default();
        let queues_of = |message| routes.get(message).expect("a message that might fail is given no credit");
        let first = queues_of(range.start);
        let is_same = |queues: &[QueueId]| std::ptr::eq(queues, first) || queues == first;
        if range.len() >= LEAST_RUN
            && !first.is_empty()
            && range.clone().map(queues_of).all(is_same)
            && first.iter().all(|&id| self.view.queue(id).wants_runs())
        {
            // All these queues share one run. The copies in the sorter came earlier, so they are pushed first.
            self.push_sorted(sorter);
            for (run, &id) in Run::split(messages.take(range.len()), first.len() as u32).zip(first) {
                self.enqueue(self.view.queue(id), Item::Run(run));
            }
            counts.routed = range.len() as u64;
        } else {
            for (queues, message) in range.map(queues_of).zip(messages) {
                counts.add(self.distribute(message, queues, |dispatcher, id, copy| dispatcher.sort(sorter, id, copy)));
                sorter.copies += queues.len();
                if sorter.copies > MOST_SORTED {
                    self.push_sorted(sorter);
                }
            }
        }
        self.count_published(exchange, counts);
        counts
    }

    /// Adds a copy to its queue's group, or pushes it at once if the queue takes no runs. Returns whether the queue
    /// takes the copy.
    #[inline(always)]
    fn sort(&mut self, sorter: &mut Sorter<'a, '_, T>, id: QueueId, copy: Sealed<T>) -> bool {
        if let Some(&number @ 1..) = sorter.numbers.get(id.index()) {
            sorter.groups[number as usize - 1].1.push(copy);
            return true;
        }
        let queue = self.view.queue(id);
        if queue.limits.flavour != Flavour::Runs {
            return self.enqueue(queue, Item::One(copy));
        }
        if sorter.numbers.len() <= id.index() {
            sorter.numbers.resize(id.index() + 1, 0);
        }
        sorter.groups.push((queue, Values::new()));
        sorter.numbers[id.index()] = sorter.groups.len() as u32;
        sorter.groups.last_mut().expect("it has just been pushed").1.push(copy);
        true
    }

    /// Pushes each group to its queue, and leaves the sorter empty.
    pub(in crate::engine) fn push_sorted(&mut self, sorter: &mut Sorter<'a, '_, T>) {
        sorter.copies = 0;
        let mut groups = sorter.groups.drain(..);
        while let Some((queue, copies)) = groups.next() {
            groups
                .as_slice()
                .get(PREFETCH_AHEAD / 2)
                .into_iter()
                .for_each(|(later, _)| later.prefetch_to_push(self.guard));
            sorter.numbers[queue.id().index()] = 0;
            if copies.len() >= LEAST_RUN && queue.wants_runs() {
                self.enqueue(queue, Item::Run(Run::new(copies)));
            } else {
                copies.into_iter().for_each(|copy| _ = self.enqueue(queue, Item::One(copy)));
            }
        }
    }
}
