//! One queue, as its sole consumer reads it.

use crate::engine::core::Core;
use crate::engine::counters::Count;
use crate::engine::deliver::Courier;
use crate::engine::error::ConsumeError;
use crate::engine::message::{Delivery, Sealed};
use crate::engine::queue::{Flavour, Queue, Queued, Reader, Stretch};
use crate::{DeathReason, QueueId};
use smol_str::SmolStr;
use std::sync::Arc;

/// The sole right to consume a queue. Dropping it deletes one that is auto-delete.
pub(super) struct Subscription<T> {
    pub(super) queue: Arc<Queue<T>>,
    pub(super) reader: Reader,
    pub(super) name: SmolStr,
    pub(super) id: QueueId,
    /// Where the next message would be, had the queue lost none. Its refusals count as positions too.
    expected: u64,
    core: Arc<Core<T>>,
}

/// Takes a place among a queue's consumers.
pub(super) fn attach<T>(core: &Core<T>, name: &str, is_sole: bool) -> Result<Arc<Queue<T>>, ConsumeError> {
    let queue = core.queue_named(name).ok_or_else(|| ConsumeError::UnknownQueue(name.into()))?;
    if queue.attach(is_sole) { Ok(queue) } else { Err(ConsumeError::InUse(name.into())) }
}

/// Gives up on a message whose time ran out before the timer came to it.
#[cold]
pub(super) fn expire<T>(core: &Core<T>, queue: &Queue<T>, queued: Queued<T>) {
    Courier::run(core, &core.view.load(), |courier, _| courier.give_up(queue, queued.message, DeathReason::Expired));
}

impl<T> Subscription<T> {
    pub(super) fn new(core: &Arc<Core<T>>, name: &str) -> Result<Self, ConsumeError> {
        let queue = attach(core, name, true)?;
        let (reader, name, id) = (queue.open_reader(), queue.name().clone().into(), queue.id());
        let expected = queue.next_position() + rejected(&queue);
        Ok(Self { queue, reader, name, id, expected, core: Arc::clone(core) })
    }

    #[inline(always)]
    pub(super) fn take(&mut self, core: &Core<T>) -> Option<Delivery<T>> {
        loop {
            let queued = self.queue.take(&mut self.reader)?;
            core.free_room(&self.queue, 1);
            if queued.has_expired(&core.rules) {
                expire(core, &self.queue, queued);
                continue;
            }
            let missed = self.count_missed(queued.position, 1);
            return Some(Delivery { message: queued.message, queue: self.name.clone(), queue_id: self.id, missed });
        }
    }

    /// Some of the oldest messages, `most` at most, and how many were missed before them.
    #[inline]
    pub(super) fn take_stretch(
        &mut self,
        core: &Core<T>,
        most: usize,
        singles: &mut Vec<Sealed<T>>,
    ) -> Option<(Stretch<T>, u64)> {
        let Some(stretch) = self.queue.take_stretch(&mut self.reader, most, singles) else {
            let Delivery { message, missed, .. } = self.queue.has_locked().then(|| self.take(core))??;
            singles.push(message);
            return Some((Stretch::Singles { count: 1, position: 0 }, missed));
        };
        core.free_room(&self.queue, stretch.len() as u64);
        let missed = match stretch {
            Stretch::Singles { count, position } => self.count_missed(position, count as u64),
            Stretch::Run(_) => 0,
        };
        Some((stretch, missed))
    }

    #[inline(always)]
    fn count_missed(&mut self, position: u64, taken: u64) -> u64 {
        if self.queue.limits.flavour == Flavour::Runs {
            return 0;
        }
        let position = position + rejected(&self.queue);
        let missed = position.saturating_sub(self.expected);
        self.expected = self.expected.max(position + taken);
        missed
    }
}

#[inline(always)]
fn rejected<T>(queue: &Queue<T>) -> u64 {
    let count = |count| queue.extras().counts.get(count);
    if queue.limits.refuses() { count(Count::Rejected) + count(Count::Bounced) } else { 0 }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.queue.bell.disconnect();
        self.queue.close_reader(&mut self.reader);
        self.core.detach(&self.queue);
    }
}
