//! A queue's end for producers.

use super::{Flavour, Queue, Rules};
use crate::cpu::prefetch_for_write;
use crate::engine::message::{Envelope, Sealed};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::epoch::Guard;
use crate::sync::{Cursor, Item, fence};

impl<T> Queue<T> {
    /// If a blocking queue takes one more message from a publisher: how many messages will then have flowed in.
    #[inline(always)]
    pub(in crate::engine) fn look_for_room(&self, guard: &Guard) -> Option<u64> {
        let inflow = self.list.tail_before_push(guard) + self.inflow.extra.load(Relaxed) + 1;
        (!self.is_over(inflow) && !self.is_too_heavy()).then_some(inflow)
    }

    /// Whether it would be over its capacity once so many messages had flowed in.
    #[inline(always)]
    pub(in crate::engine) fn is_over(&self, inflow: u64) -> bool {
        let capacity = self.limits.capacity;
        inflow > self.inflow.seen_outflow.load(Relaxed) + capacity && inflow > self.look_at_outflow() + capacity
    }

    #[inline]
    fn look_at_outflow(&self) -> u64 {
        let outflow = self.outflow();
        self.inflow.seen_outflow.store(outflow, Relaxed);
        outflow
    }

    #[inline(always)]
    pub(in crate::engine) fn prefetch_to_push(&self, guard: &Guard) {
        prefetch_for_write(self.list.tail_address(guard));
    }

    /// Appends an item and fences, unless the queue is full and refuses it. Returns how many messages have flowed in.
    /// A run must go only to a queue of that flavour.
    #[inline(always)]
    pub(in crate::engine) fn push(
        &self,
        item: Item<Envelope<T>>,
        rules: &Rules<T>,
        guard: &Guard,
    ) -> Result<u64, Item<Envelope<T>>> {
        if self.limits.flavour == Flavour::Locked {
            let Item::One(message) = item else { unreachable!("a locked queue takes no runs") };
            return self.push_locked(message, rules).map_err(Item::One);
        }
        if item.len() > 1 {
            self.inflow.extra.fetch_add(item.len() as u64 - 1, Relaxed);
        }
        let position = if self.limits.refuses() {
            self.push_within_capacity(item, guard)?
        } else {
            self.list.push_before(u64::MAX, item, guard)?
        };
        fence::after_rmw();
        Ok(position + 1 + self.inflow.extra.load(Relaxed))
    }

    fn push_within_capacity(&self, item: Item<Envelope<T>>, guard: &Guard) -> Result<u64, Item<Envelope<T>>> {
        let push = |item, outflow: u64| {
            let limit = (outflow + self.limits.capacity).saturating_sub(self.inflow.extra.load(Relaxed));
            self.list.push_before(limit, item, guard)
        };
        push(item, self.inflow.seen_outflow.load(Relaxed)).or_else(|item| push(item, self.look_at_outflow()))
    }

    /// Takes the oldest message if the queue is over a limit, now that so many have flowed in. Producers that race
    /// each take only what their own message has pushed out, and a consumer is never in their way.
    pub(in crate::engine) fn pop_excess(&self, inflow: u64, cursor: &mut Cursor) -> Option<Sealed<T>> {
        if let Some(message) = self.pop_locked_excess(inflow) {
            return Some(message);
        }
        let limit = inflow.checked_sub(self.limits.capacity + self.outflow.extra.load(Relaxed))?;
        match self.list.pop_before(limit, cursor)? {
            (_, Item::One(message)) => Some(message),
            (_, Item::Run(_)) => unreachable!("a queue that drops takes no runs"),
        }
    }
}
