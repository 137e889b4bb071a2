//! Putting routed messages into their queues. Publishers, workers, consumers that put a message back, and timers all do
//! so through a [`Dispatcher`].
//!
//! A dispatcher works in two steps. First it pushes, and never waits for room. During this step it holds an epoch
//! guard, which keeps the queues and the *view* (the version of the topology in use) from being freed. Then it drops
//! the guard and does the work that can run the program's code: it wakes waiting threads, and drops the copies that no
//! queue has kept. That work is deferred because a shutdown waits for every guard, and because any guard delays the
//! freeing of memory that other threads have finished with.
//!
//! Each push returns the queue's *inflow*: the number of messages that have ever entered the queue. The dispatcher uses
//! the inflow to tell whether the queue has filled.
//!
//! | Module | Handles |
//! | --- | --- |
//! | [`bulk`] | batches that were accepted on credit |
//! | [`dead_letter`] | copies that a queue has dropped or refused, or a consumer has rejected |
//! | [`put_back`] | messages that a shared consumer has taken and not acknowledged |
//! | [`expiry`] | a queue's timer |
//! | [`delayed_exchange`] | the `x-delay` header |
//! | [`outcome`] | the counts that a publisher gets back |

mod bulk;
mod dead_letter;
mod delayed_exchange;
mod expiry;
mod outcome;
mod put_back;

pub(super) use bulk::Sorter;
pub(super) use delayed_exchange::ExchangeDelay;
pub use outcome::{Flushed, Outcome};
pub(super) use put_back::Answer;

use super::core::Core;
use super::local::workspace::{self, Routing};
use super::message::{Envelope, Fresh, Sealed};
use super::queue::{Arrival, Queue};
use super::stats::{Count, Tally};
use super::topology::View;
use crate::clock::{Stamp, Time, nanoseconds};
use crate::cpu::out_of_line;
use crate::sync::epoch::{self, Guard};
use crate::sync::{Cursor, Item, ThreadId, Wakeup};
use crate::{DeathReason, ExchangeId, Overflow, QueueId, Scratch};
use dead_letter::Departure;
use std::sync::Arc;

/// An action that has to wait until the pushes are done.
enum Deferred<T> {
    /// This many messages have become ready in a queue whose shared consumers are asleep.
    WakeSharedConsumers(Arc<Queue<T>>, u64),
    /// A message has gone into a queue that is deleted or can never be read, so the queue must be emptied.
    Sweep(Arc<Queue<T>>),
    /// This many messages have left a queue, so publishers may have to be woken.
    FreeRoom(Arc<Queue<T>>, u64),
    /// A blocking queue that takes messages on credit, without a check for room, has filled. No more credit may be lent
    /// for that queue.
    ReportFull(Arc<Queue<T>>),
    /// A copy to pass to the queue's dead-letter exchange. That means further pushes, so it is done before the guard is
    /// dropped.
    DeadLetter(Arc<Queue<T>>, Sealed<T>, Departure),
    /// A copy that its queue has refused, or a dead letter that went nowhere. It is kept in case its message has to go
    /// back to the publisher.
    Refused(Sealed<T>),
    /// A copy whose payload's destructor must not run under the guard.
    Drop(#[expect(dead_code, reason = "it is kept to be dropped")] Sealed<T>),
    /// What is left of a `DeadLetter` that has been handled.
    Done,
}

/// The state of one round of pushes. It exists only inside [`run`](Self::run).
pub(super) struct Dispatcher<'a, T> {
    pub(super) core: &'a Core<T>,
    pub(super) view: &'a View<T>,
    pub(super) guard: &'a Guard,
    thread: &'a ThreadId,
    pub(super) tally: &'a Tally,
    /// The arrival time that is recorded with each copy.
    stamp: Stamp,
    /// The size in bytes of the payload that is being delivered, if one of its queues has a limit in bytes.
    pub(super) bytes: u64,
    /// How many copies the budget must still be charged for when the round ends. Each push to a blocking queue adds its
    /// copies, and `try_reserve` subtracts those that it has charged in advance.
    uncharged: i64,
    /// Copies that any queue has taken.
    enqueued: u64,
    /// The sum of the inflows that the pushes to blocking queues have returned.
    inflows: u64,
    /// Whether another thread has pushed to one of the queues between this thread's check for room and its push.
    has_collided: bool,
    wakeups: &'a mut Vec<Wakeup>,
    deferred: Vec<Deferred<T>>,
}

impl<T> Dispatcher<'_, T> {
    /// Calls `work` with a dispatcher on the newest view. Then passes on dead letters, updates the counters and the
    /// budget, and runs the deferred actions.
    #[inline(always)]
    pub(super) fn run<R>(core: &Core<T>, work: impl FnOnce(&mut Dispatcher<T>, &mut Routing) -> R) -> R {
        Self::run_on(core, None, work)
    }

    /// Like [`run`](Self::run), but on the given view if there is one. Messages that were accepted on credit must be
    /// routed by the view that they were accepted under.
    #[inline(always)]
    pub(super) fn run_on<R>(
        core: &Core<T>,
        view: Option<&View<T>>,
        work: impl FnOnce(&mut Dispatcher<T>, &mut Routing) -> R,
    ) -> R {
        let stamp = core.rules.clock.stamp();
        let thread = &ThreadId::current();
        let tally = core.tallies.of(thread);
        workspace::with(
            #[inline(always)]
            |workspace| {
                let guard = epoch::pin();
                let mut dispatcher = Dispatcher {
                    core,
                    view: view.unwrap_or_else(|| core.load_view(&guard).get()),
                    guard: &guard,
                    thread,
                    tally,
                    stamp,
                    bytes: 0,
                    uncharged: 0,
                    enqueued: 0,
                    inflows: 0,
                    has_collided: false,
                    wakeups: &mut workspace.wakeups,
                    deferred: Vec::new(),
                };
                let output = work(&mut dispatcher, &mut workspace.routing);
                if !dispatcher.deferred.is_empty() {
                    dispatcher.dead_letter_all(&mut workspace.routing.scratch);
                }
                let Dispatcher { uncharged, enqueued, has_collided, deferred, .. } = dispatcher;
                tally.add(Count::Enqueued, enqueued);
                drop(guard);
                if uncharged != 0 {
                    core.budget.charge(tally, uncharged);
                }
                if !workspace.wakeups.is_empty() {
                    // Dropping a `Wakeup` is what wakes its consumer.
                    workspace.wakeups.clear();
                }
                if deferred.capacity() > 0 {
                    run_deferred(core, deferred);
                }
                if has_collided && enqueued > 1 {
                    workspace.contention.back_off(enqueued, tally.get(Count::Enqueued));
                }
                output
            },
        )
    }

    /// Charges the budget in advance for this many copies in blocking queues. Returns `false` if the engine's limit
    /// does not allow them.
    #[inline(always)]
    pub(super) fn try_reserve(&mut self, copies: u64) -> bool {
        let is_allowed = self.core.budget.try_charge(self.tally, copies);
        self.uncharged -= if is_allowed { copies as i64 } else { 0 };
        is_allowed
    }

    /// Sets `has_collided`. The check for room predicts each blocking queue's inflow after the push, and `sum` is the
    /// total of those predictions. The pushes return a different total if another thread has pushed in between.
    #[inline(always)]
    pub(super) fn expect_inflows(&mut self, sum: u64) {
        self.has_collided = self.inflows != sum;
    }

    /// Gives each of the queues a copy of a message that has no properties. A blocking queue takes the copy even if it
    /// is full, so the caller must have checked for room.
    #[inline(always)]
    pub(super) fn deliver(&mut self, message: Fresh<T>, queues: &[QueueId]) -> Outcome {
        self.distribute(
            message,
            queues,
            #[inline(always)]
            |dispatcher, id, copy| dispatcher.enqueue(dispatcher.view.queue(id), Item::One(copy)),
        )
    }

    /// [`deliver`](Self::deliver) for a message that has properties, or that an exchange delays.
    #[inline(never)]
    pub(super) fn deliver_with_properties(
        &mut self,
        message: Fresh<T>,
        queues: &[QueueId],
        exchange_delay: &ExchangeDelay,
    ) -> Outcome {
        let own_delay = message.properties().map_or(0, |properties| nanoseconds(properties.delay));
        self.distribute(message, queues, |dispatcher, id, copy| {
            let arrival = dispatcher.arrival(own_delay.saturating_add(exchange_delay.of(id)));
            dispatcher.enqueue_any(dispatcher.view.queue(id), copy, arrival)
        })
    }

    fn arrival(&self, delay: Time) -> Arrival {
        Arrival { stamp: self.stamp, bytes: self.bytes, delay, is_forced: false }
    }

    /// Splits a message into one copy for each queue, and passes each copy to `give`, which returns whether the queue
    /// took it.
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

    /// Puts messages that have no properties into a queue. Returns whether the queue took them.
    #[inline(always)]
    fn enqueue(&mut self, queue: &Arc<Queue<T>>, item: Item<Envelope<T>>) -> bool {
        if !queue.limits.is_plain() {
            let Item::One(copy) = item else { unreachable!("only a plain queue takes runs") };
            return out_of_line(|| self.enqueue_any(queue, copy, self.arrival(0)));
        }
        let copies = item.len() as u64;
        let inflow = queue.push_plain(item, self.stamp, self.guard);
        self.enqueued += copies;
        self.follow_inflow(queue, copies, inflow);
        self.wake_consumers(queue, copies);
        true
    }

    /// [`enqueue`](Self::enqueue) for any message and any queue.
    #[inline]
    fn enqueue_any(&mut self, queue: &Arc<Queue<T>>, copy: Sealed<T>, arrival: Arrival) -> bool {
        match queue.push(copy, arrival, &self.core.rules, self.guard) {
            Ok(inflow) => {
                self.enqueued += 1;
                self.follow_inflow(queue, 1, inflow);
                if arrival.delay == 0 {
                    self.wake_consumers(queue, 1);
                }
                true
            }
            Err(copy) => {
                self.refuse(queue, copy);
                false
            }
        }
    }

    /// Handles a copy that a full queue has not taken, as the queue's overflow policy says.
    #[cold]
    fn refuse(&mut self, queue: &Arc<Queue<T>>, copy: Sealed<T>) {
        if queue.limits.overflow == Overflow::RejectPublishDlx {
            self.deferred.push(Deferred::DeadLetter(Arc::clone(queue), copy, Departure::Refused));
        } else {
            self.reject(queue, copy);
        }
    }

    /// Counts a copy as rejected, and keeps it until the guard is dropped.
    fn reject(&mut self, queue: &Queue<T>, copy: Sealed<T>) {
        self.count_copy(queue, Count::Rejected);
        self.deferred.push(Deferred::Refused(copy));
    }

    /// Recovers a mandatory message that every queue has refused, so that it can go back to its publisher. Returns
    /// `None` if a queue takes the message as a dead letter instead. The dispatcher must have handled no other message.
    pub(super) fn take_refused(&mut self, scratch: &mut Scratch) -> Option<Fresh<T>> {
        let published = self.deferred.iter().find_map(Deferred::copy)?.clone();
        self.dead_letter_all(scratch);
        if self.enqueued > 0 {
            self.discard(published);
            return None;
        }
        self.deferred.retain(|action| action.copy().is_none());
        published.try_unique().ok()
    }

    /// Applies the queue's limits after a push. `copies` is how many were pushed, and `inflow` is what the push
    /// returned.
    #[inline(always)]
    fn follow_inflow(&mut self, queue: &Arc<Queue<T>>, copies: u64, inflow: u64) {
        if queue.limits.blocks() {
            self.uncharged += copies as i64;
            self.inflows = self.inflows.wrapping_add(inflow);
            // The queue is full if one more message would put it over its capacity.
            if queue.limits.slack() > 0 && queue.is_over(inflow + 1) {
                self.deferred.push(Deferred::ReportFull(Arc::clone(queue)));
            }
        } else if queue.limits.overflow == Overflow::DropHead {
            self.trim(queue, inflow);
        }
        if queue.is_deleted() || (self.core.is_ownerless() && queue.consumers() == 0) {
            self.deferred.push(Deferred::Sweep(Arc::clone(queue)));
        }
    }

    /// Tells a queue's consumers that this many messages have become ready. Those that sleep are woken after the guard
    /// is dropped.
    #[inline(always)]
    fn wake_consumers(&mut self, queue: &Arc<Queue<T>>, copies: u64) {
        match queue.notifier.notify(self.guard) {
            Some(wakeup) => self.wakeups.push(wakeup),
            None if queue.has_sleeping_shared_consumers() => {
                self.deferred.push(Deferred::WakeSharedConsumers(Arc::clone(queue), copies))
            }
            None => {}
        }
    }

    /// Drops or dead-letters the oldest messages of a queue, until the queue is within its limits at this `inflow`.
    pub(super) fn trim(&mut self, queue: &Arc<Queue<T>>, inflow: u64) {
        let mut cursor = Cursor::default();
        while let Some(oldest) = queue.pop_excess(inflow, &mut cursor, &self.core.rules) {
            self.evict(queue, oldest, DeathReason::MaxLength);
        }
    }

    /// Dead-letters or drops a copy that has left its queue.
    pub(super) fn evict(&mut self, queue: &Arc<Queue<T>>, copy: Sealed<T>, reason: DeathReason) {
        self.dead_letter_or_drop(queue, copy, Departure::Died(reason));
    }

    fn dead_letter_or_drop(&mut self, queue: &Arc<Queue<T>>, copy: Sealed<T>, departure: Departure) {
        if queue.entry.settings.dead_letter_exchange.is_some() {
            self.deferred.push(Deferred::DeadLetter(Arc::clone(queue), copy, departure));
        } else {
            self.count_copy(queue, Count::Dropped);
            self.discard(copy);
        }
    }

    #[inline(always)]
    fn discard(&mut self, copy: Sealed<T>) {
        // The drop is deferred only if it may run a destructor of the program's.
        if std::mem::needs_drop::<T>() && !copy.is_plain_memory() {
            self.deferred.push(Deferred::Drop(copy));
        }
    }

    fn count_copy(&self, queue: &Queue<T>, count: Count) {
        self.tally.add(count, 1);
        queue.extras().counts.add(count, 1);
    }

    /// Counts messages that were published to an exchange.
    pub(super) fn count_published(&self, exchange: ExchangeId, messages: Flushed) {
        let exchange_tally = self.view.counts_of(exchange).of(self.thread);
        messages.counts().for_each(|(count, amount)| exchange_tally.add(count, amount));
        // The engine's own count of rejected copies has been raised already, one copy at a time.
        Flushed { rejected: 0, ..messages }.counts().for_each(|(count, amount)| self.tally.add(count, amount));
    }

    /// Counts one message that was published to an exchange.
    #[inline(always)]
    pub(super) fn count_outcome(&self, exchange: ExchangeId, outcome: Outcome) {
        if outcome.rejected > 0 {
            return self.count_published(exchange, outcome.into());
        }
        let count = if outcome.queues > 0 { Count::Routed } else { Count::Unroutable };
        self.view.counts_of(exchange).of(self.thread).add(count, 1);
        self.tally.add(count, 1);
    }

    /// Counts a message for each exchange that it has reached without being published there.
    #[inline(always)]
    pub(super) fn count_passed(&self, exchanges: &[ExchangeId]) {
        exchanges.iter().for_each(|&id| self.view.counts_of(id).of(self.thread).add(Count::Passed, 1));
    }
}

impl<T> Deferred<T> {
    fn copy(&self) -> Option<&Sealed<T>> {
        match self {
            Self::Refused(copy) | Self::DeadLetter(_, copy, _) => Some(copy),
            _ => None,
        }
    }
}

/// Runs the deferred actions. The copies that the actions hold are dropped last, so that a destructor that panics or
/// waits delays no wake-up.
#[inline(never)]
fn run_deferred<T>(core: &Core<T>, deferred: Vec<Deferred<T>>) {
    let mut purged = Vec::new();
    for action in &deferred {
        match action {
            Deferred::WakeSharedConsumers(queue, messages) => queue.extras().consumers.wake(*messages),
            Deferred::FreeRoom(queue, messages) => core.free_room(queue, *messages),
            Deferred::ReportFull(queue) => queue.report_full(&core.budget),
            Deferred::Sweep(queue) => {
                let swept = queue.sweep(Vec::new(), &core.rules);
                core.count_as_dropped(queue, &swept);
                purged.push(swept);
            }
            Deferred::DeadLetter(..) | Deferred::Refused(_) | Deferred::Drop(_) | Deferred::Done => {}
        }
    }
}
