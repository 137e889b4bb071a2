//! The producers' end of a queue: checking for room, pushing, and removing the oldest message from a queue that is over
//! its limit.
//!
//! The queue is full when its inflow has reached its outflow plus its capacity. Each kind of queue applies that rule at
//! a different time:
//!
//! - For a blocking queue, the publisher checks before it pushes.
//! - For a queue that refuses messages, the push itself fails at the position that would overfill the queue.
//! - For a queue that drops its oldest message, the producer pushes first, and then pops the excess.
//!
//! A push returns the new inflow, so that the caller need not read it again.

use super::{Arrival, Queue, Rules};
use crate::clock::Stamp;
use crate::cpu::prefetch_for_write;
use crate::engine::message::{Envelope, Sealed};
use crate::sync::atomic::Ordering::{Acquire, Relaxed};
use crate::sync::epoch::Guard;
use crate::sync::{Cursor, Item, Notes, fence};

/// Each slot has [`Notes`], whose `hint` usually tells the consumer which heap memory to prefetch. A queue that refuses
/// messages stores its count of refusals there instead, shifted by this many bits. The lowest six bits of a hint are
/// the number of cache lines to prefetch, so the shifted count prefetches nothing.
const REFUSALS_SHIFT: u32 = 6;

impl<T> Queue<T> {
    /// If the queue has room for one more message, returns what the inflow will be after that message.
    #[inline(always)]
    pub(in crate::engine) fn look_for_room(&self, guard: &Guard) -> Option<u64> {
        let inflow = self.list.tail_before_push(guard) + self.inflow_beside_list() + 1;
        (!self.is_over(inflow) && !self.is_too_heavy()).then_some(inflow)
    }

    /// Whether the queue would be over its capacity with this inflow.
    #[inline(always)]
    pub(in crate::engine) fn is_over(&self, inflow: u64) -> bool {
        inflow > self.inflow.seen_outflow.load(Relaxed) + self.limits.capacity()
            && inflow > self.look_at_outflow() + self.room_in_all()
    }

    /// Reads the outflow, and caches it for the next producer.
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

    /// Appends an item to the list whatever the limits say, fences, and returns the new inflow. Only a queue of
    /// [`Flavour::Runs`](super::Flavour::Runs) may be given a run.
    #[inline(always)]
    pub(in crate::engine) fn push_plain(&self, item: Item<Envelope<T>>, time: Stamp, guard: &Guard) -> u64 {
        let mut notes = Notes { hint: 0, time };
        match &item {
            Item::One(message) => notes.hint = message.heap_hint().0,
            Item::Run(_) => _ = self.inflow.extra.fetch_add(item.len() as u64 - 1, Relaxed),
        }
        let Ok(position) = self.list.push_with_notes(u64::MAX, item, notes, guard) else {
            unreachable!("there is no limit");
        };
        self.inflow_after_push(position)
    }

    #[inline(always)]
    fn inflow_after_push(&self, position: u64) -> u64 {
        fence::after_rmw();
        position + 1 + self.inflow_beside_list()
    }

    /// Adds any message to any kind of queue, fences, and returns the new inflow. If the queue is full and refuses
    /// messages, the message comes back as the error.
    #[inline]
    pub(in crate::engine) fn push(
        &self,
        message: Sealed<T>,
        arrival: Arrival,
        rules: &Rules<T>,
        guard: &Guard,
    ) -> Result<u64, Sealed<T>> {
        let pushed = if self.needs_store(&message, arrival) {
            self.push_locked(message, arrival, rules)
        } else if self.limits.refuses() {
            self.push_within_capacity(message, arrival, guard)
        } else {
            Ok(self.push_plain(Item::One(message), arrival.stamp, guard))
        };
        pushed.inspect_err(|_| _ = self.extras().refusals.fetch_add(1, Relaxed))
    }

    /// The lock-free push for a queue that refuses messages when it is full.
    fn push_within_capacity(&self, message: Sealed<T>, arrival: Arrival, guard: &Guard) -> Result<u64, Sealed<T>> {
        let notes = Notes { hint: (self.refusals() << REFUSALS_SHIFT) as usize, time: arrival.stamp };
        // The first position in the list that would overfill the queue. The inflow is read before the outflow, so that
        // a message which is put back and taken again meanwhile cannot make the queue look fuller than it is.
        let limit = |outflow: &dyn Fn() -> u64| {
            let beside_list = self.inflow_beside_list();
            (outflow() + self.limits.capacity()).saturating_sub(beside_list)
        };
        let mut tried = if arrival.is_forced { u64::MAX } else { limit(&|| self.inflow.seen_outflow.load(Relaxed)) };
        let mut item = Item::One(message);
        loop {
            item = match self.list.push_with_notes(tried, item, notes, guard) {
                Ok(position) => return Ok(self.inflow_after_push(position)),
                Err(item) => item,
            };
            // The limit may have been out of date. The queue is really full only if the list has reached a limit that
            // was read after the push failed.
            let fresh = limit(&|| self.look_at_outflow());
            if fresh <= tried {
                return Err(single(item));
            }
            tried = fresh;
        }
    }

    /// How many messages the queue had refused when the item with these notes was pushed.
    #[inline(always)]
    pub(super) fn refusals_in(&self, notes: Notes) -> u64 {
        if self.limits.refuses() { notes.hint as u64 >> REFUSALS_SHIFT } else { 0 }
    }

    /// Takes out the oldest message if the queue is over a limit. `inflow` is what the caller's push returned, so
    /// producers that race each take only the excess that their own message has caused. The list is popped without
    /// waiting for any consumer.
    pub(in crate::engine) fn pop_excess(
        &self,
        inflow: u64,
        cursor: &mut Cursor,
        rules: &Rules<T>,
    ) -> Option<Sealed<T>> {
        if !self.is_over(inflow) && !self.is_over_in_bytes() {
            return None;
        }
        let phase = self.phase();
        let is_oldest_in_list = || !self.has_locked() && self.is_settled_since(phase);
        if let Some(message) = self.pop_excess_from_list(inflow, cursor, is_oldest_in_list) {
            return Some(message);
        }
        if is_oldest_in_list() { None } else { self.pop_locked_excess(inflow, rules) }
    }

    /// Pops the list's first message if that message is in excess at this `inflow`, and `may_take` agrees.
    pub(super) fn pop_excess_from_list(
        &self,
        inflow: u64,
        cursor: &mut Cursor,
        may_take: impl Fn() -> bool,
    ) -> Option<Sealed<T>> {
        let beside_list = &self.extras().outflow;
        let is_excess = |position: u64| {
            inflow.saturating_sub(self.limits.capacity()) > position.wrapping_add(beside_list.load(Acquire))
        };
        let popped = self.list.pop_if(cursor, |position| is_excess(position) && may_take());
        popped.map(|(_, item)| single(item))
    }
}

fn single<T>(item: Item<Envelope<T>>) -> Sealed<T> {
    let Item::One(message) = item else { unreachable!("only a blocking queue takes runs") };
    message
}
