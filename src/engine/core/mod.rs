//! What all of an engine's handles and workers share.
//!
//! An engine ends in three stages. *Closed*: publishes are refused. *Finishing*: none is under way any more, so the
//! workers empty their rings and exit. *Ended*: all that was accepted is in the queues.

mod closed;
mod dead_letter_graph;
mod drain;
mod edit;
mod watchers;

use super::credit::{Budget, ExchangeSet};
use super::error::EngineError;
use super::local::pace::Path;
use super::local::workspace;
use super::message::Sealer;
use super::queue::{Purged, Queue, Rules};
use super::ring::Shard;
use super::stats::{Count, GeneratedQueues, Tallies, Tally};
use super::topology::{View, Writer};
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use crate::sync::epoch::{self, Guard, Loaded, Swap};
use crate::sync::{Inbox, Mutex, SharedReadySet, ThreadId, fence, pool};
use crate::{QueueId, Wait};
use crossbeam_utils::CachePadded;
use dashmap::DashMap;
use dead_letter_graph::DeadLetterGraph;
use std::borrow::Cow;
use std::sync::{Arc, OnceLock, Weak};
use watchers::Watchers;

/// The version once the engine is closed. No view has it, so a publisher has one thing to check.
const CLOSED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) workers: usize,
    pub(super) ring_size: usize,
    pub(super) wait: Wait,
    pub(super) message_limit: usize,
    pub(super) default_capacity: usize,
    pub(super) forced_path: Option<Path>,
}

/// Is told of a queue's or an exchange's name, and of a setting that has no effect on it.
pub(super) type IgnoredHook = Arc<dyn Fn(&str, &str) + Send + Sync>;

/// What the engine knows of a [`Consumer`](crate::Consumer).
#[derive(Default)]
pub(super) struct ConsumerStatus {
    pub(super) ready_set: Arc<SharedReadySet>,
    /// From a message until it finds no other: the [caller](crate::sync::wait::caller) that has received. Else zero.
    pub(super) busy_with: CachePadded<AtomicUsize>,
    /// Whether it has queues, and all of them lose messages when they are full.
    pub(super) has_only_lossy_queues: std::sync::atomic::AtomicBool,
}

pub(super) struct Core<T> {
    pub(super) settings: Settings,
    view: Swap<View<T>>,
    version: AtomicU64,
    pub(super) writer: Mutex<Writer>,
    /// Auto-delete queues whose last consumer has gone, for whoever has the writer's lock.
    pub(super) abandoned_queues: Inbox<QueueId>,
    pub(super) on_ignored: IgnoredHook,

    pub(super) rules: Rules<T>,
    pub(super) sealer: Sealer<T>,
    pub(super) budget: Budget,
    pub(super) tallies: Tallies,
    pub(super) shards: Box<[CachePadded<Shard<T>>]>,

    /// By a number that rises with each consumer.
    pub(super) consumers: DashMap<u64, Arc<ConsumerStatus>, ahash::RandomState>,
    /// Queues that publishers may be waiting for, with the exchanges that their messages have passed.
    awaited_queues: DashMap<QueueId, (Weak<Queue<T>>, ExchangeSet), ahash::RandomState>,

    /// Deleted queues whose shared consumers may still hold messages.
    held_queues: DashMap<QueueId, Arc<Queue<T>>, ahash::RandomState>,

    pub(super) generated_queues: GeneratedQueues,

    pub(super) watchers: Watchers<T>,
    /// Made when a consumer first needs it, which is after the engine has ended.
    pub(super) dead_letter_graph: Mutex<Option<Arc<DeadLetterGraph>>>,
    /// Held while a timer moves messages from queue to queue, so that whoever empties all queues misses none.
    pub(super) timer_lock: Mutex<()>,
    is_finishing: AtomicBool,
    /// The workers still running, plus one until the engine is finishing. Zero means ended.
    running: AtomicUsize,
    /// Every `Engine` handle is gone.
    is_ownerless: AtomicBool,
    pub(super) failure: OnceLock<EngineError>,
    /// Last, to run after the queues have been dropped.
    _caches: Caches,
}

/// Gives back what is kept for speed alone, by this thread and for all, when an engine is gone.
struct Caches;

impl Drop for Caches {
    fn drop(&mut self) {
        workspace::trim();
        pool::trim();
        epoch::collect();
    }
}

impl<T> Core<T> {
    pub(super) fn new(settings: Settings, rules: Rules<T>, sealer: Sealer<T>, on_ignored: IgnoredHook) -> Self
    where
        T: Send + Sync + 'static,
    {
        let ((writer, first_view), view) = (Writer::new(), Swap::new());
        let version = AtomicU64::new(first_view.version);
        view.store(Some(Arc::new(first_view)));
        Self {
            settings,
            version,
            view,
            writer: Mutex::new(writer),
            abandoned_queues: Inbox::new(),
            on_ignored,
            rules,
            sealer,
            budget: Budget::new(settings.message_limit),
            tallies: Tallies::default(),
            shards: (0..settings.workers).map(|_| Shard::new().into()).collect(),
            consumers: DashMap::default(),
            awaited_queues: DashMap::default(),
            held_queues: DashMap::default(),
            generated_queues: GeneratedQueues::default(),
            watchers: Watchers::new(),
            dead_letter_graph: Mutex::new(None),
            timer_lock: Mutex::new(()),
            is_finishing: AtomicBool::new(false),
            running: AtomicUsize::new(settings.workers + 1),
            is_ownerless: AtomicBool::new(false),
            failure: OnceLock::new(),
            _caches: Caches,
        }
    }

    /// The newest view, for as long as the guard lasts.
    #[inline(always)]
    pub(super) fn load_view<'a>(&'a self, guard: &'a Guard) -> Loaded<'a, View<T>> {
        self.view.load(guard).expect("an engine always has a view")
    }

    /// The newest view, to keep.
    pub(super) fn view(&self) -> Arc<View<T>> {
        self.load_view(&epoch::pin()).to_arc()
    }

    /// Reads the newest view without writing to its reference count. `read` must be quick, and run none of the
    /// program's code.
    #[inline]
    pub(super) fn with_view<R>(&self, read: impl FnOnce(&View<T>) -> R) -> R {
        read(self.load_view(&epoch::pin()).get())
    }

    /// Makes a view the newest. The one before is retired through the epoch.
    pub(super) fn swap_view(&self, view: View<T>) {
        let version = view.version;
        self.view.store(Some(Arc::new(view)));
        self.version.fetch_max(version, Release);
    }

    /// Whether the view is the newest, and the engine is open.
    #[inline(always)]
    pub(super) fn is_current(&self, view: &View<T>) -> bool {
        // Acquire: pairs with the Release in `swap_view`, so whoever finds its view old can load the new one.
        self.version.load(Acquire) <= view.version
    }

    pub(super) fn queue_named(&self, name: &str) -> Option<Arc<Queue<T>>> {
        self.with_view(|view| view.queue_named(name).cloned())
    }

    /// A copy, so that the map is not locked while they are woken. The oldest comes first, so that tests can repeat.
    pub(super) fn all_consumers(&self) -> Vec<Arc<ConsumerStatus>> {
        let mut consumers = Vec::from_iter(self.consumers.iter().map(|entry| (*entry.key(), Arc::clone(&entry))));
        consumers.sort_unstable_by_key(|&(number, _)| number);
        consumers.into_iter().map(|(_, consumer)| consumer).collect()
    }

    /// Drops a queue's messages, and returns how many there were.
    pub(super) fn purge(&self, queue: &Queue<T>) -> u64 {
        let purged = queue.purge(&self.rules);
        let count = self.write_off(queue, &purged);
        queue.wake_consumers();
        self.note_progress(queue);
        count
    }

    /// Counts what has been purged as dropped.
    pub(super) fn write_off(&self, queue: &Queue<T>, purged: &Purged<T>) -> u64 {
        let count = purged.iter().map(|item| item.len() as u64).sum();
        if count > 0 {
            self.tallies.add(Count::Dropped, count);
            queue.extras().counts.add(Count::Dropped, count);
            self.free_room(queue, count);
        }
        count
    }

    /// Call it after taking messages out of a queue. It may wake publishers.
    #[inline(always)]
    pub(super) fn free_room(&self, queue: &Queue<T>, messages: u64) {
        self.free_room_as(self.tallies.of(&ThreadId::current()), queue, messages);
    }

    #[inline(always)]
    fn free_room_as(&self, tally: &Tally, queue: &Queue<T>, messages: u64) {
        if queue.limits.blocks() {
            self.budget.charge(tally, -(queue.charged(messages) as i64));
            queue.report_room(messages, &self.budget);
        }
    }

    /// [`free_room`](Self::free_room) for messages that the queue's sole consumer has taken, and counts them.
    #[inline(always)]
    pub(super) fn count_received(&self, queue: &Queue<T>, messages: u64) {
        let thread = ThreadId::current();
        let tally = self.tallies.of(&thread);
        tally.add(Count::Delivered, messages);
        queue.count_received(messages);
        self.free_room_as(tally, queue, messages);
    }

    /// Makes a queue count as holding a message, so that a drain waits while messages are on their way out of it.
    pub(super) fn hold<'a>(&'a self, queue: &'a Queue<T>) -> impl Drop {
        struct Hold<'a, T>(&'a Core<T>, &'a Queue<T>);

        impl<T> Drop for Hold<'_, T> {
            fn drop(&mut self) {
                self.0.end_hold(self.1, false);
            }
        }

        queue.begin_hold();
        Hold(self, queue)
    }

    /// A held message has been settled, and all that follows from that has been done.
    #[inline]
    pub(super) fn end_hold(&self, queue: &Queue<T>, is_acknowledged: bool) {
        if is_acknowledged {
            self.tallies.add(Count::Delivered, 1);
        }
        queue.end_hold(is_acknowledged);
        self.note_progress(queue);
    }

    /// Wakes those who wait for the work to be done, if this queue may have finished its part. The caller has fenced.
    #[inline(always)]
    pub(super) fn note_progress(&self, queue: &Queue<T>) {
        if self.watchers.has_any() {
            self.watchers.wake_unless_busy(queue);
        }
    }

    /// How often a message has come into a queue or back into one. If two readings agree, and a look at each queue
    /// in between found it idle, then no message slipped from a queue not yet looked at into one already passed.
    pub(super) fn arrivals(&self) -> u64 {
        let arrivals = self.tallies.get(Count::Enqueued) + self.tallies.get(Count::Requeued);
        // Pairs with the fence after each push, so that what has been counted is seen in its queue.
        fence::acquire();
        arrivals
    }

    /// Every queue that has or has lent messages.
    pub(super) fn all_queues<'v>(
        &self,
        view: &'v View<T>,
    ) -> impl Iterator<Item = Cow<'v, Arc<Queue<T>>>> + use<'v, T> {
        let deleted = Vec::from_iter(self.held_queues.iter().map(|queue| Cow::Owned(Arc::clone(&queue))));
        view.queues.iter().map(Cow::Borrowed).chain(deleted)
    }

    /// Call it when a queue has been deleted, and whenever a consumer or a publisher may have been left with it.
    pub(super) fn forget_deleted(&self, queue: &Arc<Queue<T>>) {
        self.awaited_queues.remove(&queue.id());
        if queue.is_shared() {
            self.held_queues.insert(queue.id(), Arc::clone(queue));
        }
        // Asked again, as the last consumer may have gone meanwhile.
        if !queue.is_shared() {
            self.held_queues.remove(&queue.id());
        }
    }

    /// Notes that a publisher has joined a queue's line, with a message that has passed these exchanges.
    pub(super) fn note_awaited(&self, queue: &Arc<Queue<T>>, way: ExchangeSet) {
        self.awaited_queues.entry(queue.id()).or_insert_with(|| (Arc::downgrade(queue), way)).1.insert(way);
        if queue.is_deleted() {
            self.forget_deleted(queue);
        }
    }

    /// Wakes the publishers that wait with a message that has passed one of these exchanges.
    pub(super) fn wake_publishers(&self, exchanges: ExchangeSet) {
        let mut queues = Vec::new();
        self.awaited_queues.retain(|_, (queue, passed)| {
            // Kept until the map is unlocked, since dropping a queue can drop payloads.
            let Some(queue) = queue.upgrade() else { return false };
            // Loom would switch threads here, under a lock that it cannot see.
            let is_awaited = cfg!(leveret_loom) || !queue.extras().publishers.is_empty();
            queues.push((queue, passed.meets(exchanges)));
            is_awaited
        });
        queues.sort_unstable_by_key(|(queue, _)| queue.id());
        for (queue, _) in queues.iter().filter(|&&(_, is_concerned)| is_concerned) {
            queue.wake_publishers();
        }
        self.budget.wake_publishers();
    }

    /// To accept a message on the strength of a `false`, read it under an epoch's guard.
    #[inline(always)]
    pub(super) fn is_closed(&self) -> bool {
        self.version.load(Relaxed) == CLOSED
    }

    pub(super) fn is_finishing(&self) -> bool {
        // Acquire: pairs with the Release in `close`, so the last rings are visible in the inboxes.
        self.is_finishing.load(Acquire)
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        // Acquire: pairs with each `retire`, so the last pushes are visible in the queues.
        self.running.load(Acquire) == 0
    }

    /// Refuses further publishes, waits for those under way, and tells the workers to finish.
    pub(super) fn close(&self) {
        self.version.store(CLOSED, Relaxed);
        epoch::synchronize();
        if !self.is_finishing.swap(true, Release) {
            self.shards.iter().for_each(|shard| shard.signal.notify());
            self.retire();
        }
        self.wake_publishers(ExchangeSet::ALL);
    }

    pub(super) fn retire(&self) {
        if self.running.fetch_sub(1, AcqRel) == 1 {
            let view = self.view();
            self.all_consumers().iter().for_each(|consumer| consumer.ready_set.signal.notify());
            view.queues.iter().for_each(|queue| queue.wake_shared_consumers());
            self.purge_if_ownerless(view.queues.iter());
        }
    }

    pub(super) fn disown(&self) {
        self.is_ownerless.store(true, Relaxed);
        self.purge_if_ownerless(self.view().queues.iter());
    }

    /// Once the `Engine` is gone, empties those of the queues that have no consumer. Payloads that own a publisher
    /// would otherwise keep themselves alive.
    pub(super) fn purge_if_ownerless<'a>(&'a self, queues: impl IntoIterator<Item = &'a Arc<Queue<T>>>) {
        // Whichever goes last of the engine, its workers and a queue's consumer sees that the others have gone.
        fence::full();
        if self.is_ownerless() {
            queues.into_iter().filter(|queue| queue.consumers() == 0).for_each(|queue| _ = self.purge(queue));
        }
    }

    #[inline]
    pub(super) fn is_ownerless(&self) -> bool {
        self.is_ownerless.load(Relaxed)
    }
}
