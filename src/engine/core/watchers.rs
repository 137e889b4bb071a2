//! Waking the tasks and threads that wait for work to finish. These *watchers* are async drains, and consumers that
//! wait after a shutdown to learn whether another message can come.
//!
//! All watchers are woken whenever some queue becomes idle, and each then checks its own condition. While there is no
//! watcher, which is nearly always, this costs two loads for each message that a shared consumer settles.

use crate::QueueId;
use crate::engine::queue::Queue;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Mutex, WaitList, fence, lock};
use std::{collections::BTreeMap, sync::Arc};

pub(in crate::engine) struct Watchers<T> {
    pub(in crate::engine) drains: WaitList,
    /// The queues whose consumers are watchers.
    queues: Mutex<BTreeMap<QueueId, Arc<Queue<T>>>>,
    /// Whether `queues` has any entry, for reading without the lock.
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

    /// Arranges for this queue's consumers to be woken when any queue next becomes idle. The caller must then check its
    /// condition once more, in case that has just happened.
    pub(in crate::engine) fn add(&self, queue: &Arc<Queue<T>>) {
        let mut queues = lock(&self.queues);
        queues.entry(queue.id()).or_insert_with(|| Arc::clone(queue));
        self.has_queues.store(true, Relaxed);
        drop(queues);
        fence::full();
    }

    /// Wakes all watchers, unless the queue's shared consumers still have work. In that case, the consumer that settles
    /// the last message calls this again.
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
