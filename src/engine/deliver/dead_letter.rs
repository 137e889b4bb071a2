//! Passing on what queues have given up on. [`Snapshot::dead_letter`](crate::Snapshot::dead_letter) says where to.

use super::{Chore, Courier};
use crate::engine::counters::Count;
use crate::engine::message::{Envelope, Sealed};
use crate::engine::queue::Queue;
use crate::sync::Item;
use crate::{DeathReason, Scratch};

/// How many dead letters a blocking queue takes past its capacity. It refuses any more.
const MOST_OVERFILL: u64 = 1 << 22;

/// How a queue came to give up on a copy.
#[derive(Clone, Copy)]
pub(super) enum Departure {
    Died(DeathReason),
    /// It was full, and never took it.
    Refused,
}

impl<'a, T> Courier<'a, T> {
    /// A dead letter can push out another, so this goes on until none is left. The cut of cycles makes it end.
    #[inline(never)]
    pub(super) fn bury_all(&mut self, scratch: &mut Scratch) {
        let mut next = 0;
        while let Some(chore) = self.chores.get_mut(next) {
            if matches!(chore, Chore::Bury(..))
                && let Chore::Bury(queue, copy, departure) = std::mem::replace(chore, Chore::Done)
            {
                self.bury(queue, copy, departure, scratch);
            }
            next += 1;
        }
    }

    fn bury(&mut self, queue: &'a Queue<T>, copy: Sealed<T>, departure: Departure, scratch: &mut Scratch) {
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
            return self.chores.push(Chore::Refused(copy));
        };
        if let Departure::Refused = departure {
            self.count_copy(queue, Count::Bounced);
        }
        self.count_copy(queue, Count::DeadLettered);
        let (queues, label) = (std::mem::take(&mut letter.queues), letter.into());
        self.distribute(Envelope::relabel(copy, label), &queues, |courier, id, copy| {
            courier.enqueue_dead_letter(courier.view.queue(id), copy)
        });
    }

    /// Nothing holds a dead letter back, so one that finds no room must not use up everyone else's.
    fn enqueue_dead_letter(&mut self, queue: &'a Queue<T>, copy: Sealed<T>) -> bool {
        if queue.limits.blocks() && !(queue.has_room() && self.core.budget.has_room()) {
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
