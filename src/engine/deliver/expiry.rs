//! What happens when a queue's timer rings.

use super::Dispatcher;
use crate::engine::core::Core;
use crate::engine::counters::Count;
use crate::engine::queue::{Queue, Timekeeper};
use crate::{DeathReason, QueueId};

impl<T: Send + Sync> Timekeeper for Core<T> {
    fn on_due(&self, id: QueueId) {
        let Some(queue) = &self.with_view(|view| view.find_queue(id).cloned()) else { return };
        // While messages are between queues, the timer counts as holding one, so that a drain waits.
        queue.begin_hold();
        let mut expired = Vec::new();
        let (retried, inflow) = queue.handle_due(&self.rules, &mut expired);
        let _holds = Holds(self, queue, retried + 1);
        self.free_room(queue, expired.len() as u64);
        Dispatcher::run(self, |dispatcher, _| {
            if retried > 0 {
                dispatcher.tally.add(Count::Requeued, retried);
                dispatcher.announce(queue, retried, inflow);
            }
            expired.into_iter().for_each(|copy| dispatcher.give_up(queue, copy, DeathReason::Expired));
        });
    }
}

/// The holds on the messages that a timer moves. They end also if a payload's destructor panics.
struct Holds<'a, T>(&'a Core<T>, &'a Queue<T>, u64);

impl<T> Drop for Holds<'_, T> {
    fn drop(&mut self) {
        self.0.end_holds(self.1, self.2);
    }
}
