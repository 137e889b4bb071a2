//! Handling a queue's timer: delayed messages that are due become ready, and expired messages are dead-lettered or
//! dropped.
//!
//! This runs on the timer's thread, or inside the call that advances a manual clock. An expired message is in no queue
//! for a moment, and `Engine::drain` and `Engine::take_remaining` must not miss it then. So the queue counts as holding
//! a message meanwhile, which makes `drain` wait, and the timer lock is held, which makes `take_remaining` wait.

use super::{Deferred, Dispatcher};
use crate::engine::core::Core;
use crate::engine::queue::TimerHandler;
use crate::sync::lock;
use crate::{DeathReason, QueueId};
use std::sync::Arc;

impl<T: Send + Sync> TimerHandler for Core<T> {
    fn on_due(&self, id: QueueId) {
        let Some(queue) = &self.with_view(|view| view.find_queue(id).cloned()) else { return };
        let _hold = self.hold(queue);
        let mut expired = Vec::new();
        Dispatcher::run(self, |dispatcher, routing| {
            let _moving = lock(&self.timer_lock);
            let released = queue.handle_due(&self.rules, &mut expired);
            if released > 0 {
                dispatcher.wake_consumers(queue, released);
            }
            dispatcher.deferred.push(Deferred::FreeRoom(Arc::clone(queue), expired.len() as u64));
            expired.into_iter().for_each(|copy| dispatcher.evict(queue, copy, DeathReason::Expired));
            dispatcher.dead_letter_all(&mut routing.scratch);
        });
    }
}
