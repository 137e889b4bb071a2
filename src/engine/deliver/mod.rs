//! Seeing messages into their queues: the one way in, for publishers, workers, consumers and timers alike.
//!
//! A [`Courier`] works in two steps. Under an epoch's guard it pushes, and never waits. Afterwards it does whatever runs
//! other people's code: it wakes those who wait, and drops what no queue has kept.

mod bulk;
mod dead_letter;
mod expiry;

use super::core::Core;
use super::counters::{Count, Tally};
use super::message::{Envelope, Fresh, Sealed};
use super::queue::{Queue, Queued};
use super::view::View;
use super::workspace::{self, Workspace};
use crate::sync::epoch::{self, Guard};
use crate::sync::{Cursor, Item, Wakeup};
use crate::{DeathReason, ExchangeId, Overflow, QueueId};
use dead_letter::Departure;
use smallvec::SmallVec;

/// What became of one message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// How many queues took it.
    pub queues: usize,
    /// How many were full, and refused it.
    pub rejected: usize,
}

impl Outcome {
    /// Whether it matched no binding.
    pub fn is_unroutable(self) -> bool {
        self.queues + self.rejected == 0
    }

    /// Whether it was bound for some queues, and all of them refused it.
    pub fn is_refused(self) -> bool {
        self.queues == 0 && self.rejected > 0
    }
}

/// What became of the messages since the last [`flush`](crate::Publisher::flush).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flushed {
    /// Messages that were bound for a queue at least.
    pub routed: u64,
    /// Messages that were bound for none.
    pub unroutable: u64,
    /// Routed messages that no queue took, as all were full.
    pub refused: u64,
    /// Copies that full queues refused.
    pub rejected: u64,
}

impl Flushed {
    const COUNTS: [Count; 4] = [Count::Routed, Count::Unroutable, Count::Refused, Count::Rejected];

    #[inline(always)]
    pub(super) fn counts(self) -> impl Iterator<Item = (Count, u64)> {
        Self::COUNTS.into_iter().zip([self.routed, self.unroutable, self.refused, self.rejected])
    }

    pub(super) fn read(get: impl FnMut(Count) -> u64) -> Self {
        let [routed, unroutable, refused, rejected] = Self::COUNTS.map(get);
        Self { routed, unroutable, refused, rejected }
    }

    pub(super) fn since(self, earlier: Self) -> Self {
        Self {
            routed: self.routed - earlier.routed,
            unroutable: self.unroutable - earlier.unroutable,
            refused: self.refused - earlier.refused,
            rejected: self.rejected - earlier.rejected,
        }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, other: impl Into<Self>) {
        let other = other.into();
        self.routed += other.routed;
        self.unroutable += other.unroutable;
        self.refused += other.refused;
        self.rejected += other.rejected;
    }
}

impl From<Outcome> for Flushed {
    #[inline(always)]
    fn from(outcome: Outcome) -> Self {
        let unroutable = u64::from(outcome.is_unroutable());
        Self {
            routed: 1 - unroutable,
            unroutable,
            refused: outcome.is_refused().into(),
            rejected: outcome.rejected as u64,
        }
    }
}

/// What has to wait until the guard is gone.
enum Chore<'a, T> {
    /// So many messages have come for shared consumers.
    Offer(&'a Queue<T>, u64),
    /// Nobody will ever read this queue, yet a message has gone in.
    Sweep(&'a Queue<T>),
    /// A large blocking queue has filled.
    ReportFull(&'a Queue<T>),
    /// A queue has given up on this copy. It is dead-lettered before the guard goes.
    Bury(&'a Queue<T>, Sealed<T>, Departure),
    /// A copy that its queue has refused.
    Refused(Sealed<T>),
    Drop(#[expect(dead_code, reason = "it is kept to be dropped")] Sealed<T>),
    Done,
}

pub(super) struct Courier<'a, T> {
    pub(super) core: &'a Core<T>,
    pub(super) view: &'a View<T>,
    pub(super) tally: &'a Tally,
    guard: Guard,
    /// Copies that blocking queues have taken, and the budget has not been charged for.
    uncharged: i64,
    /// Copies that any queue has taken.
    enqueued: u64,
    wakeups: SmallVec<[Wakeup; 2]>,
    chores: SmallVec<[Chore<'a, T>; 2]>,
}

impl<'a, T> Courier<'a, T> {
    /// Lends a courier, and sees to all that follows from what it has done.
    #[inline(always)]
    pub(super) fn run<R>(core: &'a Core<T>, view: &'a View<T>, work: impl FnOnce(&mut Self, &mut Workspace) -> R) -> R {
        let (tally, wakeups, chores) = (core.tallies.mine(), SmallVec::new(), SmallVec::new());
        let mut courier = Self { core, view, tally, guard: epoch::pin(), uncharged: 0, enqueued: 0, wakeups, chores };
        let output = workspace::with(|workspace| {
            let output = work(&mut courier, workspace);
            if !courier.chores.is_empty() {
                courier.bury_all(&mut workspace.scratch);
            }
            output
        });
        tally.add(Count::Enqueued, courier.enqueued);
        let Self { guard, uncharged, wakeups, chores, .. } = courier;
        drop(guard);
        if uncharged != 0 {
            core.budget.charge(tally, uncharged);
        }
        drop(wakeups);
        if !chores.is_empty() {
            do_chores(core, &chores);
        }
        output
    }

    /// Charges the budget ahead for so many copies in blocking queues, if its limit allows.
    #[inline(always)]
    pub(super) fn try_reserve(&mut self, copies: u64) -> bool {
        let is_allowed = self.core.budget.try_charge(self.tally, copies);
        self.uncharged -= if is_allowed { copies as i64 } else { 0 };
        is_allowed
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, queue: &Queue<T>) {
        queue.prefetch_to_push(&self.guard);
    }

    /// Gives each of the queues a copy. A blocking queue takes it even if full, so the caller has looked for room.
    #[inline(always)]
    pub(super) fn deliver(&mut self, message: Fresh<T>, queues: &[QueueId]) -> Outcome {
        self.distribute(message, queues, |courier, id, copy| courier.enqueue(courier.view.queue(id), Item::One(copy)))
    }

    #[inline(always)]
    fn distribute(
        &mut self,
        message: Fresh<T>,
        queues: &[QueueId],
        mut give: impl FnMut(&mut Self, QueueId, Sealed<T>) -> bool,
    ) -> Outcome {
        if queues.is_empty() {
            self.discard(message.share());
            return Outcome::default();
        }
        let mut taken = 0;
        for (copy, &id) in message.split(queues.len()).zip(queues) {
            taken += usize::from(give(self, id, copy));
        }
        Outcome { queues: taken, rejected: queues.len() - taken }
    }

    /// The one place where a message enters a queue. Returns whether the queue took it.
    #[inline(always)]
    fn enqueue(&mut self, queue: &'a Queue<T>, item: Item<Envelope<T>>) -> bool {
        let copies = item.len() as u64;
        match queue.push(item, &self.core.rules, &self.guard) {
            Ok(inflow) => {
                self.enqueued += copies;
                self.announce(queue, copies, inflow);
                true
            }
            Err(item) => {
                self.refuse(queue, item);
                false
            }
        }
    }

    #[cold]
    fn refuse(&mut self, queue: &'a Queue<T>, item: Item<Envelope<T>>) {
        let Item::One(copy) = item else { unreachable!("a queue that refuses takes no runs") };
        if queue.limits.overflow == Overflow::RejectPublishDlx {
            self.chores.push(Chore::Bury(queue, copy, Departure::Refused));
        } else {
            self.reject(queue, copy);
        }
    }

    fn reject(&mut self, queue: &Queue<T>, copy: Sealed<T>) {
        self.count_copy(queue, Count::Rejected);
        self.chores.push(Chore::Refused(copy));
    }

    /// Takes back the one message that this courier had, which every queue has refused, unless a queue takes it as a
    /// dead letter.
    pub(super) fn take_refused(&mut self, workspace: &mut Workspace) -> Option<Fresh<T>> {
        let published = self.chores.iter().find_map(Chore::copy)?.clone();
        self.bury_all(&mut workspace.scratch);
        if self.enqueued > 0 {
            self.discard(published);
            return None;
        }
        self.chores.retain(|chore| chore.copy().is_none());
        published.try_unique().ok()
    }

    /// Puts back a message that a shared consumer held, unless that has happened too often.
    pub(super) fn requeue(&mut self, queue: &'a Queue<T>, mut queued: Queued<T>, delay: Option<u64>) {
        queued.returns = queued.returns.saturating_add(1);
        if queue.entry.settings.delivery_limit.is_some_and(|limit| queued.returns > limit) {
            return self.give_up(queue, queued.message, DeathReason::DeliveryLimit);
        }
        let rules = &self.core.rules;
        if let Some(delay) = delay {
            queue.delay(queued, rules.clock.now().saturating_add(delay), rules);
            self.sweep_if_unread(queue);
        } else {
            let inflow = queue.put_back(queued, rules);
            self.tally.add(Count::Requeued, 1);
            self.announce(queue, 1, inflow);
        }
    }

    /// Follows up on messages that have gone into a queue, so that `inflow` have in all.
    #[inline(always)]
    fn announce(&mut self, queue: &'a Queue<T>, copies: u64, inflow: u64) {
        if queue.limits.blocks() {
            self.uncharged += copies as i64;
            if queue.limits.slack() > 0 && queue.is_over(inflow + 1) {
                self.chores.push(Chore::ReportFull(queue));
            }
        } else if queue.limits.overflow == Overflow::DropHead {
            self.trim(queue, inflow);
        }
        match queue.bell.ring(&self.guard) {
            Some(wakeup) => self.wakeups.push(wakeup),
            None if queue.has_sleeping_shared_consumers() => self.chores.push(Chore::Offer(queue, copies)),
            None => {}
        }
        self.sweep_if_unread(queue);
    }

    #[inline(always)]
    fn sweep_if_unread(&mut self, queue: &'a Queue<T>) {
        if queue.is_deleted() || (self.core.is_ownerless() && queue.consumers() == 0) {
            self.chores.push(Chore::Sweep(queue));
        }
    }

    fn trim(&mut self, queue: &'a Queue<T>, inflow: u64) {
        let mut cursor = Cursor::default();
        while let Some(oldest) = queue.pop_excess(inflow, &mut cursor) {
            self.give_up(queue, oldest, DeathReason::MaxLength);
        }
    }

    /// Dead-letters or drops a copy that has left its queue.
    pub(super) fn give_up(&mut self, queue: &'a Queue<T>, copy: Sealed<T>, reason: DeathReason) {
        if queue.entry.settings.dead_letter_exchange.is_some() {
            self.chores.push(Chore::Bury(queue, copy, Departure::Died(reason)));
        } else {
            self.count_copy(queue, Count::Dropped);
            self.discard(copy);
        }
    }

    #[inline(always)]
    fn discard(&mut self, copy: Sealed<T>) {
        // Only a payload's destructor has to wait for the guard to go.
        if std::mem::needs_drop::<T>() {
            self.chores.push(Chore::Drop(copy));
        }
    }

    fn count_copy(&self, queue: &Queue<T>, count: Count) {
        self.tally.add(count, 1);
        queue.extras().counts.add(count, 1);
    }

    /// Counts messages that were published to an exchange.
    #[inline(always)]
    pub(super) fn count_published(&self, exchange: ExchangeId, messages: Flushed) {
        let meter = self.view.meter(exchange).stripe(self.tally);
        messages.counts().for_each(|(count, amount)| meter.add(count, amount));
        // Rejected copies have been counted one by one.
        Flushed { rejected: 0, ..messages }.counts().for_each(|(count, amount)| self.tally.add(count, amount));
    }

    #[inline(always)]
    pub(super) fn count_passed(&self, exchanges: &[ExchangeId]) {
        exchanges.iter().for_each(|&id| self.view.meter(id).stripe(self.tally).add(Count::Passed, 1));
    }
}

impl<T> Chore<'_, T> {
    fn copy(&self) -> Option<&Sealed<T>> {
        match self {
            Self::Refused(copy) | Self::Bury(_, copy, _) => Some(copy),
            _ => None,
        }
    }
}

/// The copies in the chores are dropped with them, after all this.
#[inline(never)]
fn do_chores<T>(core: &Core<T>, chores: &[Chore<T>]) {
    let mut purged = Vec::new();
    for chore in chores {
        match *chore {
            Chore::Offer(queue, messages) => queue.extras().consumers.wake(messages),
            Chore::ReportFull(queue) => queue.report_full(&core.budget),
            Chore::Sweep(queue) => {
                let swept = queue.sweep(Vec::new());
                core.write_off(queue, &swept);
                purged.push(swept);
            }
            Chore::Bury(..) | Chore::Refused(_) | Chore::Drop(_) | Chore::Done => {}
        }
    }
}
