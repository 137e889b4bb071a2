//! What happens when a queue's timer rings.

use super::Courier;
use crate::engine::core::Core;
use crate::engine::counters::Count;
use crate::engine::queue::Timekeeper;
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::{DeathReason, QueueId};

impl<T: Send + Sync> Timekeeper for Core<T> {
    fn on_due(&self, id: QueueId) {
        let view = self.view.load_full();
        let Some(queue) = view.find_queue(id) else { return };
        // While messages are between queues, the timer counts as holding one, so that a drain waits.
        let held = &queue.extras().held;
        held.fetch_add(1, Relaxed);
        let mut expired = Vec::new();
        let (retried, inflow) = queue.handle_due(&self.rules, &mut expired);
        self.free_room(queue, expired.len() as u64);
        Courier::run(self, &view, |courier, workspace| {
            if retried > 0 {
                courier.tally.add(Count::Requeued, retried);
                courier.announce(queue, retried, inflow);
            }
            expired.into_iter().for_each(|copy| courier.give_up(queue, copy, DeathReason::Expired));
            courier.bury_all(&mut workspace.scratch);
            held.fetch_sub(retried + 1, Release);
        });
        // Those who waited only for these retries can now see the end.
        if self.has_ended() {
            queue.wake_consumers();
        }
    }
}
