//! Passing on what queues have given up on. [`Snapshot::dead_letter`](crate::Snapshot::dead_letter) says where to.

use super::{Deferred, Dispatcher};
use crate::engine::counters::Count;
use crate::engine::message::{Envelope, Sealed};
use crate::engine::queue::Queue;
use crate::sync::Item;
use crate::{DeathReason, Scratch};
use std::sync::Arc;

/// How many dead letters a blocking queue takes past its capacity. It refuses any more.
const MOST_OVERFILL: u64 = 1 << 22;

/// How a queue came to give up on a copy.
#[derive(Clone, Copy)]
pub(super) enum Departure {
    Died(DeathReason),
    /// It was full, and never took it.
    Refused,
}

impl<T> Dispatcher<'_, T> {
    /// A dead letter can push out another, so this goes on until none is left. The cut of cycles makes it end.
    #[inline(never)]
    pub(super) fn dead_letter_all(&mut self, scratch: &mut Scratch) {
        let mut next = 0;
        while let Some(action) = self.deferred.get_mut(next) {
            if matches!(action, Deferred::DeadLetter(..))
                && let Deferred::DeadLetter(queue, copy, departure) = std::mem::replace(action, Deferred::Done)
            {
                self.dead_letter(&queue, copy, departure, scratch);
            }
            next += 1;
        }
    }

    fn dead_letter(&mut self, queue: &Arc<Queue<T>>, copy: Sealed<T>, departure: Departure, scratch: &mut Scratch) {
        let (reason, if_lost) = match departure {
            Departure::Died(reason) => (reason, Count::Dropped),
            Departure::Refused => (DeathReason::MaxLength, Count::Rejected),
        };
        let letter = self.view.snapshot.dead_letter(queue.id(), reason, copy.as_dying(), scratch).ok();
        if let Some(letter) = &letter {
            self.count_passed(&[letter.exchange_id]);
            self.count_passed(scratch.passed());
        }
        let Some(mut letter) = letter.filter(|letter| !letter.queues.is_empty()) else {
            self.count_copy(queue, if_lost);
            return self.deferred.push(Deferred::Refused(copy));
        };
        if let Departure::Refused = departure {
            self.count_copy(queue, Count::Bounced);
        }
        self.count_copy(queue, Count::DeadLettered);
        let (queues, label) = (std::mem::take(&mut letter.queues), letter.into());
        self.distribute(Envelope::relabel(copy, label), &queues, |dispatcher, id, copy| {
            dispatcher.enqueue_dead_letter(dispatcher.view.queue(id), copy)
        });
    }

    /// Nothing holds a dead letter back, so one that finds no room must not use up everyone else's.
    fn enqueue_dead_letter(&mut self, queue: &Arc<Queue<T>>, copy: Sealed<T>) -> bool {
        if queue.limits.blocks() && !(queue.look_for_room(self.guard).is_some() && self.core.budget.has_room()) {
            if queue.depth() >= queue.limits.capacity + MOST_OVERFILL {
                self.reject(queue, copy);
                return false;
            }
            queue.exempt_one();
            self.uncharged -= 1;
        }
        self.enqueue(queue, Item::One(copy))
    }
}
