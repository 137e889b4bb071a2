//! Dead-lettering: passing on the copies that a queue has dropped or refused, or that a consumer has rejected. Also
//! *replaying*, which sends a dead letter back to the queue that it came from.
//!
//! [`Snapshot::dead_letter`](crate::Snapshot::dead_letter) says where a dead letter goes, and with which key and
//! headers. This module relabels the copy and pushes it to those queues. A dead letter has no publisher that could wait
//! for room, so a blocking queue takes it even when full, up to [`MOST_OVERFILL`] messages past its capacity.

use super::{Deferred, Dispatcher, ExchangeDelay};
use crate::engine::error::Refusal;
use crate::engine::message::{DeadLabel, Envelope, Sealed};
use crate::engine::queue::{Arrival, Queue};
use crate::engine::stats::Count;
use crate::{DeathReason, Overflow, QueueId, Scratch};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// How many dead letters a blocking or quorum queue takes past its capacity before it refuses them. This equals the
/// engine's default limit: it is enough for any ordinary burst, but bounds the memory of a queue that nobody reads.
const MOST_OVERFILL: u64 = 1 << 22;

/// A dead letter that comes to a full queue can push out another message, which becomes a dead letter in turn. Among
/// `n` full queues that dead-letter to each other, RabbitMQ's rule against cycles ends that cascade only after `n!`
/// steps. So the cascade is limited. The dead letters that are waiting when `dead_letter_all` starts are the *first
/// generation*, and are always passed on. All later ones together may make only this many copies, plus those that
/// [`CASCADE_FACTOR`] allows.
const CASCADE_ALLOWANCE: u64 = 65_536;
/// How many more copies a cascade may make for each copy of its first generation, so that a large batch can still pass
/// down a short chain of full queues.
const CASCADE_FACTOR: u64 = 4;

/// Why a copy is to be dead-lettered.
pub(super) enum Departure {
    /// The copy expired, was pushed out of a full queue, or reached the delivery limit.
    Died(DeathReason),
    /// A consumer rejected the copy, and may have given a cause.
    Rejected(Option<Box<str>>),
    /// The queue was full, and never took the copy.
    Refused,
}

impl<T> Dispatcher<'_, T> {
    /// Passes on the dead letters that are waiting, and then those that they push out of full queues.
    #[inline(never)]
    pub(super) fn dead_letter_all(&mut self, scratch: &mut Scratch) {
        let (first_generation, mut next) = (self.deferred.len(), 0);
        let mut allowance = CASCADE_ALLOWANCE;
        while let Some(action) = self.deferred.get_mut(next) {
            if matches!(action, Deferred::DeadLetter(..))
                && let Deferred::DeadLetter(queue, copy, departure) = std::mem::replace(action, Deferred::Done)
            {
                if next < first_generation {
                    allowance += CASCADE_FACTOR * self.dead_letter(&queue, copy, departure, scratch);
                } else if allowance > 0 {
                    allowance = allowance.saturating_sub(self.dead_letter(&queue, copy, departure, scratch));
                } else {
                    self.drop_dead_letter(&queue, copy, matches!(departure, Departure::Refused));
                }
            }
            next += 1;
        }
    }

    /// Routes one dead letter and pushes it to its queues. Returns how many copies that has made.
    fn dead_letter(&mut self, queue: &Queue<T>, copy: Sealed<T>, departure: Departure, scratch: &mut Scratch) -> u64 {
        let (was_refused, snapshot) = (matches!(departure, Departure::Refused), &self.view.snapshot);
        let (reason, cause) = match departure {
            Departure::Died(reason) => (reason, None),
            Departure::Rejected(cause) => (DeathReason::Rejected, cause),
            Departure::Refused => (DeathReason::MaxLength, None),
        };
        let letter = snapshot.dead_letter(queue.id(), reason, copy.as_dying(), scratch).ok();
        if let Some(letter) = &letter {
            self.count_passed(&[letter.exchange_id]);
            self.count_passed(scratch.passed());
        }
        let Some(mut letter) = letter.filter(|letter| !letter.queues.is_empty()) else {
            self.drop_dead_letter(queue, copy, was_refused);
            return 0;
        };
        if was_refused {
            self.count_copy(queue, Count::RefusedAndDeadLettered);
        }
        self.count_copy(queue, Count::DeadLettered);

        let mut delay = ExchangeDelay::default();
        if self.view.has_delayed_exchange {
            delay = ExchangeDelay::new(snapshot, &letter.headers, || snapshot.trace_dead_letter(&letter));
            delay.mark_as_applied(&mut letter.headers);
        }
        let queues = std::mem::take(&mut letter.queues);
        let label = DeadLabel::new(letter, &copy, cause);
        self.weigh_dead_letter(&copy, &queues);
        self.distribute(Envelope::relabel(copy, label), &queues, |dispatcher, id, copy| {
            dispatcher.enqueue_dead_letter(dispatcher.view.queue(id), copy, dispatcher.arrival(delay.of(id)))
        });
        queues.len() as u64
    }

    /// Counts a dead letter that goes to no queue as dropped, or as rejected if its queue had refused it.
    fn drop_dead_letter(&mut self, queue: &Queue<T>, copy: Sealed<T>, was_refused: bool) {
        self.count_copy(queue, if was_refused { Count::Rejected } else { Count::Dropped });
        self.deferred.push(Deferred::Refused(copy));
    }

    /// Weighs a dead letter if one of its queues has a limit in bytes. There is no caller to hand the message back to.
    /// So if the weigher panics, which the panic hook reports, the message goes on with a weight of zero.
    fn weigh_dead_letter(&mut self, letter: &Envelope<T>, queues: &[QueueId]) {
        if self.core.rules.weigher.is_some() && queues.iter().any(|&id| self.view.queue(id).limits.is_weighed) {
            self.bytes = catch_unwind(AssertUnwindSafe(|| self.core.rules.weigh(letter.payload()))).unwrap_or(0);
        }
    }

    fn enqueue_dead_letter(&mut self, queue: &Arc<Queue<T>>, copy: Sealed<T>, arrival: Arrival) -> bool {
        let is_far_too_full = || queue.backlog().waiting() >= queue.limits.capacity() + MOST_OVERFILL;
        if queue.limits.blocks() && !(queue.look_for_room(self.guard).is_some() && self.core.budget.has_room()) {
            if is_far_too_full() {
                self.reject(queue, copy);
                return false;
            }
            // A dead letter cannot be made to wait. One that finds no room is left out of the engine's limit, or it
            // would use up the room of every publisher.
            queue.exempt_one();
            self.uncharged -= 1;
        }
        let is_forced = queue.entry.settings.takes_dead_letters_when_full && !is_far_too_full();
        self.enqueue_any(queue, copy, Arrival { is_forced, ..arrival })
    }

    /// Puts a copy of a dead letter at the back of the queue that last dead-lettered it. Fails if that queue is full,
    /// unless the queue's policy is to drop its oldest message.
    pub(in crate::engine) fn replay(&mut self, letter: &Sealed<T>) -> Result<(), Refusal> {
        if self.core.is_closed() {
            return Err(Refusal::Closed);
        }
        let death = letter.deaths().first().ok_or(Refusal::Unroutable)?;
        let queue = self.view.queue_named(&death.queue).ok_or(Refusal::Unroutable)?;
        if queue.limits.is_weighed {
            self.bytes = self.core.rules.weigh(letter.payload());
        }
        if queue.limits.overflow != Overflow::DropHead && queue.look_for_room(self.guard).is_none() {
            return Err(Refusal::QueueFull(Arc::clone(queue.name())));
        }
        if !self.try_reserve(queue.limits.blocks().into()) {
            return Err(Refusal::EngineFull);
        }
        let copy = Envelope::relabel(letter.clone(), DeadLabel::for_replay(letter, death)).share();
        self.enqueue_any(queue, copy, Arrival { is_forced: true, ..self.arrival(0) });
        Ok(())
    }
}
