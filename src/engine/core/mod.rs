//! The state that all of an engine's handles and workers share, and the operations on the engine as a whole.
//!
//! Every publisher, consumer and worker keeps the [`Core`] alive through an `Arc`. Besides the counters, the core
//! holds:
//!
//! - the newest [`View`], which is an immutable version of the topology together with its queues;
//! - the [`Budget`], which limits the number of queued messages;
//! - a [`Shard`] for each worker, through which a busy publisher hands the worker a *ring*: a channel of messages for
//!   the worker to route.
//!
//! | Module | Does |
//! | --- | --- |
//! | [`edit`] | commits changes to the topology |
//! | [`drain`] | waits until no work is left |
//! | [`closed`], [`dead_letter_graph`] | tell whether a queue can still get a message after a shutdown |
//! | [`watchers`] | wakes the drains and consumers that wait for work to finish |
//!
//! An engine shuts down in three stages:
//!
//! - *Closed*: new publishes are refused.
//! - *Finishing*: no publish is under way any more, so the workers empty their rings and exit.
//! - *Ended*: every accepted message has been delivered to its queues.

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

/// The value of [`Core::version`] once the engine is closed. It is higher than any view's version, so one load tells a
/// publisher both that its view is current and that the engine is open.
const CLOSED: u64 = u64::MAX;

/// The values that were set on the [`Builder`](crate::Builder).
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) workers: usize,
    pub(super) ring_size: usize,
    pub(super) wait: Wait,
    pub(super) message_limit: usize,
    pub(super) default_capacity: usize,
    pub(super) forced_path: Option<Path>,
}

/// The program's hook for a setting that has no effect. It is given the name of the queue or exchange, and the name of
/// the setting.
pub(super) type IgnoredHook = Arc<dyn Fn(&str, &str) + Send + Sync>;

/// The part of a [`Consumer`](crate::Consumer)'s state that drains and shutdowns need.
#[derive(Default)]
pub(super) struct ConsumerStatus {
    pub(super) ready_set: Arc<SharedReadySet>,
    /// A consumer is *busy* from when it takes a message until it asks for another and finds none. While it is busy,
    /// this identifies the [caller](crate::sync::wait::caller) that received the message. Otherwise it is zero.
    pub(super) busy_with: CachePadded<AtomicUsize>,
    /// Whether the consumer has queues, and all of them drop or refuse messages when they are full.
    pub(super) has_only_lossy_queues: std::sync::atomic::AtomicBool,
}

pub(super) struct Core<T> {
    pub(super) settings: Settings,
    view: Swap<View<T>>,
    /// The newest view's version, or [`CLOSED`].
    version: AtomicU64,
    pub(super) writer: Mutex<Writer>,
    /// Auto-delete queues whose last consumer has gone. The next holder of the writer's lock deletes them.
    pub(super) abandoned_queues: Inbox<QueueId>,
    pub(super) on_ignored: IgnoredHook,

    pub(super) rules: Rules<T>,
    pub(super) sealer: Sealer<T>,
    pub(super) budget: Budget,
    pub(super) tallies: Tallies,
    pub(super) shards: Box<[CachePadded<Shard<T>>]>,

    /// Every [`Consumer`](crate::Consumer), keyed by a serial number.
    pub(super) consumers: DashMap<u64, Arc<ConsumerStatus>, ahash::RandomState>,
    /// The queues that publishers may be waiting for, each with the exchanges that those publishers' messages have
    /// passed through. An edit uses this to wake only the publishers that it may affect.
    awaited_queues: DashMap<QueueId, (Weak<Queue<T>>, ExchangeSet), ahash::RandomState>,

    /// Deleted queues whose shared consumers may still hold messages.
    held_queues: DashMap<QueueId, Arc<Queue<T>>, ahash::RandomState>,

    pub(super) generated_queues: GeneratedQueues,

    pub(super) watchers: Watchers<T>,
    /// Built when a consumer first needs it, which is after the engine has ended.
    pub(super) dead_letter_graph: Mutex<Option<Arc<DeadLetterGraph>>>,
    /// Held while a timer moves expired messages from queue to queue, so that `take_remaining` misses none of them.
    pub(super) timer_lock: Mutex<()>,
    is_finishing: AtomicBool,
    /// How many workers are still running, plus one until the engine is finishing. Zero means that the engine has
    /// ended.
    running: AtomicUsize,
    /// Whether every `Engine` handle has been dropped.
    is_ownerless: AtomicBool,
    /// The first panic of a worker.
    pub(super) failure: OnceLock<EngineError>,
    /// This field comes last, so that it is dropped after the queues.
    _caches: Caches,
}

/// When an engine is dropped, this frees the memory that was kept only for speed: this thread's buffers, the pool's
/// spare envelopes, and whatever waits for an epoch to pass.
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

    /// The newest view, for a caller that needs it for longer than a guard should last.
    pub(super) fn view(&self) -> Arc<View<T>> {
        self.load_view(&epoch::pin()).to_arc()
    }

    /// Reads the newest view without writing to its reference count. `read` runs under an epoch's guard, so it must be
    /// quick and must run none of the program's code.
    #[inline]
    pub(super) fn with_view<R>(&self, read: impl FnOnce(&View<T>) -> R) -> R {
        read(self.load_view(&epoch::pin()).get())
    }

    /// Makes a view the newest. The old view is released once no thread's guard can still see it.
    pub(super) fn swap_view(&self, view: View<T>) {
        let version = view.version;
        self.view.store(Some(Arc::new(view)));
        self.version.fetch_max(version, Release);
    }

    /// Whether the view is the newest, and the engine is open.
    #[inline(always)]
    pub(super) fn is_current(&self, view: &View<T>) -> bool {
        // Acquire: pairs with the Release in `swap_view`, so a thread that finds its view out of date can load the new
        // one.
        self.version.load(Acquire) <= view.version
    }

    pub(super) fn queue_named(&self, name: &str) -> Option<Arc<Queue<T>>> {
        self.with_view(|view| view.queue_named(name).cloned())
    }

    /// A list of the consumers, copied so that the map is not locked while they are woken. The oldest consumer comes
    /// first, which keeps tests repeatable.
    pub(super) fn all_consumers(&self) -> Vec<Arc<ConsumerStatus>> {
        let mut consumers = Vec::from_iter(self.consumers.iter().map(|entry| (*entry.key(), Arc::clone(&entry))));
        consumers.sort_unstable_by_key(|&(number, _)| number);
        consumers.into_iter().map(|(_, consumer)| consumer).collect()
    }

    /// Drops a queue's messages, and returns how many there were.
    pub(super) fn purge(&self, queue: &Queue<T>) -> u64 {
        let purged = queue.purge(&self.rules);
        let count = self.count_as_dropped(queue, &purged);
        queue.wake_consumers();
        self.note_progress(queue);
        count
    }

    /// Counts purged messages as dropped, and frees their room. Returns how many there were.
    pub(super) fn count_as_dropped(&self, queue: &Queue<T>, purged: &Purged<T>) -> u64 {
        let count = purged.iter().map(|item| item.len() as u64).sum();
        if count > 0 {
            self.tallies.add(Count::Dropped, count);
            queue.extras().counts.add(Count::Dropped, count);
            self.free_room(queue, count);
        }
        count
    }

    /// Gives the room of messages that have left a queue back to that queue and to the budget. It may wake publishers.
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

    /// Counts messages that the queue's sole consumer has taken, and [frees their room](Self::free_room).
    #[inline(always)]
    pub(super) fn count_received(&self, queue: &Queue<T>, messages: u64) {
        let thread = ThreadId::current();
        let tally = self.tallies.of(&thread);
        tally.add(Count::Delivered, messages);
        queue.count_received(messages);
        self.free_room_as(tally, queue, messages);
    }

    /// Makes a queue count as holding a message until the returned guard is dropped. A drain then waits while expired
    /// or excess messages are on their way from this queue to another.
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

    /// Ends the hold on a message. The message must already have been put back or dead-lettered, if it is to be.
    #[inline]
    pub(super) fn end_hold(&self, queue: &Queue<T>, is_acknowledged: bool) {
        if is_acknowledged {
            self.tallies.add(Count::Delivered, 1);
        }
        queue.end_hold(is_acknowledged);
        self.note_progress(queue);
    }

    /// Wakes the [watchers] if this queue may have become idle. The caller has fenced.
    #[inline(always)]
    pub(super) fn note_progress(&self, queue: &Queue<T>) {
        if self.watchers.has_any() {
            self.watchers.wake_unless_busy(queue);
        }
    }

    /// How many times a message has entered a queue, or been put back into one.
    ///
    /// A caller that checks the queues one by one reads this before and after. If the two readings agree, no message
    /// has moved from a queue that was still to be checked into one that had been checked already.
    pub(super) fn arrivals(&self) -> u64 {
        let arrivals = self.tallies.get(Count::Enqueued) + self.tallies.get(Count::Requeued);
        // Pairs with the fence after each push, so that each counted message is visible in its queue. An acquire fence
        // would do, but loom does not model the counters, and so could not see the pairing.
        fence::full();
        arrivals
    }

    /// The view's queues, and the deleted queues whose shared consumers may still hold messages.
    pub(super) fn all_queues<'v>(
        &self,
        view: &'v View<T>,
    ) -> impl Iterator<Item = Cow<'v, Arc<Queue<T>>>> + use<'v, T> {
        let deleted = Vec::from_iter(self.held_queues.iter().map(|queue| Cow::Owned(Arc::clone(&queue))));
        view.queues.iter().map(Cow::Borrowed).chain(deleted)
    }

    /// Removes a deleted queue from the registries, except that a queue with shared consumers stays in `held_queues`.
    /// Call this when the queue is deleted, and again when a consumer or a publisher finds that it has been.
    pub(super) fn forget_deleted(&self, queue: &Arc<Queue<T>>) {
        self.awaited_queues.remove(&queue.id());
        if queue.is_shared() {
            self.held_queues.insert(queue.id(), Arc::clone(queue));
        }
        // Check again, because the last consumer may have detached meanwhile.
        if !queue.is_shared() {
            self.held_queues.remove(&queue.id());
        }
    }

    /// Records that a publisher waits for room in a queue, with a message that has passed through the exchanges in
    /// `way`.
    pub(super) fn note_awaited(&self, queue: &Arc<Queue<T>>, way: ExchangeSet) {
        self.awaited_queues.entry(queue.id()).or_insert_with(|| (Arc::downgrade(queue), way)).1.insert(way);
        if queue.is_deleted() {
            self.forget_deleted(queue);
        }
    }

    /// Wakes the publishers that wait for a queue with a message that has passed through one of these exchanges, and
    /// all those that wait for the engine's limit.
    pub(super) fn wake_publishers(&self, exchanges: ExchangeSet) {
        let mut queues = Vec::new();
        self.awaited_queues.retain(|_, (queue, passed)| {
            // Each queue is kept until the map is unlocked, since dropping a queue can run payloads' destructors.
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

    /// Whether publishes are refused. [`close`](Self::close) waits only for epoch guards. So a caller that goes on to
    /// accept a message must take a guard before this call. It must keep the guard until it has delivered the message,
    /// or has handed a worker the ring that will carry the message.
    #[inline(always)]
    pub(super) fn is_closed(&self) -> bool {
        self.version.load(Relaxed) == CLOSED
    }

    pub(super) fn is_finishing(&self) -> bool {
        // Acquire: pairs with the Release in `close`, so a worker that sees the flag also finds in its shard every ring
        // that publishers have opened.
        self.is_finishing.load(Acquire)
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        // Acquire: pairs with each `count_down_running`, so the last pushes are visible in the queues.
        self.running.load(Acquire) == 0
    }

    /// Refuses further publishes, waits for those under way, and tells the workers to finish.
    pub(super) fn close(&self) {
        self.version.store(CLOSED, Relaxed);
        epoch::synchronize();
        if !self.is_finishing.swap(true, Release) {
            self.shards.iter().for_each(|shard| shard.signal.notify());
            self.count_down_running();
        }
        self.wake_publishers(ExchangeSet::ALL);
    }

    /// Counts down `running`, for a worker that exits or for the start of the finishing stage. The last call ends the
    /// engine, and wakes all consumers so that they notice.
    pub(super) fn count_down_running(&self) {
        if self.running.fetch_sub(1, AcqRel) == 1 {
            let view = self.view();
            self.all_consumers().iter().for_each(|consumer| consumer.ready_set.signal.notify());
            view.queues.iter().for_each(|queue| queue.wake_shared_consumers());
            self.purge_if_ownerless(view.queues.iter());
        }
    }

    /// Records that the last `Engine` handle has been dropped.
    pub(super) fn note_ownerless(&self) {
        self.is_ownerless.store(true, Relaxed);
        self.purge_if_ownerless(self.view().queues.iter());
    }

    /// If every `Engine` handle is gone, empties those of the queues that have no consumer, since nobody can read them
    /// any more. A queued payload that owns a publisher would otherwise keep the engine, and so itself, alive.
    pub(super) fn purge_if_ownerless<'a>(&'a self, queues: impl IntoIterator<Item = &'a Arc<Queue<T>>>) {
        // The last handle, the last worker and a queue's last consumer each come here as they go. The fence ensures
        // that the last of them sees that the others have gone.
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
