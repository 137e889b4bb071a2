//! Those who wait for an engine's work to be done: async drains, and consumers that wait to learn whether more can come.
//!
//! Both wake up whenever some queue falls idle, and then look for themselves. While nobody waits, which is nearly
//! always, a message's way pays two loads for this.

use crate::QueueId;
use crate::engine::queue::Queue;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Mutex, WaitList, fence, lock};
use std::{collections::BTreeMap, sync::Arc};

pub(in crate::engine) struct Watchers<T> {
    pub(in crate::engine) drains: WaitList,
    /// The queues whose consumers wait for the end.
    queues: Mutex<BTreeMap<QueueId, Arc<Queue<T>>>>,
    has_queues: AtomicBool,
}

impl<T> Watchers<T> {
    pub(in crate::engine) fn new() -> Self {
        Self { drains: WaitList::default(), queues: Mutex::new(BTreeMap::new()), has_queues: AtomicBool::new(false) }
    }

    #[inline(always)]
    pub(in crate::engine) fn has_any(&self) -> bool {
        self.has_queues.load(Relaxed) || self.drains.has_sleepers()
    }

    /// Has this queue's consumers woken when some queue next falls idle. The caller must then look once more.
    pub(in crate::engine) fn add(&self, queue: &Arc<Queue<T>>) {
        let mut queues = lock(&self.queues);
        queues.entry(queue.id()).or_insert_with(|| Arc::clone(queue));
        self.has_queues.store(true, Relaxed);
        drop(queues);
        fence::full();
    }

    /// Wakes everyone, unless the queue's shared consumers still have work. The last of those will come here again.
    #[cold]
    pub(in crate::engine) fn wake_unless_busy(&self, queue: &Queue<T>) {
        let backlog = queue.backlog();
        if backlog.held > 0 || (backlog.waiting() > 0 && queue.is_shared()) {
            return;
        }
        let mut queues = lock(&self.queues);
        self.has_queues.store(false, Relaxed);
        let waiting = std::mem::take(&mut *queues);
        drop(queues);
        waiting.values().for_each(|queue| queue.wake_consumers());
        self.drains.wake(u64::MAX);
    }
}
