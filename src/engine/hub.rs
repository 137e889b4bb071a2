//! What all of an engine's handles and workers share, and how the engine ends.
//!
//! It ends in three stages. *Closed*: publishes are refused. *Draining*: no publish is under way any more, so the
//! workers empty their rings and exit. *Ended*: all that was accepted is in the queues.

use super::budget::Budget;
use super::channel::{Channel, Discarded, count_messages};
use super::lane::{Gate, Lane};
use super::registry::Registry;
use super::shard::Shard;
use super::spares::Depots;
use super::stats::{CopyMeter, MessageMeter};
use super::view::View;
use super::{EngineError, Settings};
use crate::Edit;
use crate::router::Editor;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicUsize};
use crate::sync::{Board, Mutex, Pool, Waiters, full_fence, lock};
use arc_swap::ArcSwap;
use std::sync::{Arc, OnceLock};

/// Counter stripes for publishers that route for themselves.
const PUBLISHER_STRIPES: usize = 8;
const IDLE_LANES: usize = if cfg!(leveret_loom) { 1 } else { 32 };

pub(super) struct Hub<T> {
    pub(super) settings: Settings,
    pub(super) view: Arc<ArcSwap<View<T>>>,
    editor: Mutex<Editor>,
    /// Publishers that a queue holds back. After a change, their message may no longer be bound for it.
    pub(super) topology_waiters: Waiters,

    pub(super) shards: Box<[Shard<T>]>,
    /// The lanes of dropped publishers, some with messages still in them.
    pub(super) idle_lanes: Pool<Lane<T>>,
    lanes_made: AtomicUsize,
    pub(super) depots: Depots<T>,
    pub(super) budget: Budget,
    pub(super) messages: MessageMeter,
    pub(super) copies: CopyMeter,

    pub(super) gates: Registry<Gate>,
    pub(super) consumers: Registry<Board>,
    had_full_queue: AtomicBool,
    closed: AtomicBool,
    draining: AtomicBool,
    /// The workers still running, plus one until draining begins. Zero means ended.
    running: AtomicUsize,
    /// The `Engine` is gone.
    abandoned: AtomicBool,
    pub(super) failure: OnceLock<EngineError>,
}

impl Settings {
    fn stripes(&self) -> usize {
        if self.workers == 0 { PUBLISHER_STRIPES } else { self.workers }
    }
}

impl<T> Hub<T> {
    pub(super) fn new(settings: Settings) -> Self {
        let editor = Editor::new();
        Self {
            view: Arc::new(ArcSwap::from_pointee(View::new(editor.current(), settings.stripes()))),
            editor: Mutex::new(editor),
            topology_waiters: Waiters::default(),
            shards: (0..settings.workers).map(|_| Shard::new()).collect(),
            idle_lanes: Pool::new(IDLE_LANES),
            lanes_made: AtomicUsize::new(0),
            depots: Depots::new(),
            budget: Budget::new(settings.message_limit),
            messages: MessageMeter::new(settings.stripes()),
            copies: CopyMeter::new(settings.stripes() + 1),
            gates: Registry::new(),
            consumers: Registry::new(),
            had_full_queue: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            draining: AtomicBool::new(false),
            running: AtomicUsize::new(settings.workers + 1),
            abandoned: AtomicBool::new(false),
            failure: OnceLock::new(),
            settings,
        }
    }

    pub(super) fn edit<R, E>(&self, changes: impl FnOnce(&mut Edit) -> Result<R, E>) -> Result<R, E> {
        let mut editor = lock(&self.editor);
        let mut edit = editor.begin();
        let output = changes(&mut edit)?;
        let Some(events) = edit.commit() else { return Ok(output) };
        let mut deleted = Vec::new();
        let view = self.view.load().after(editor.current(), events, self.settings.stripes(), &mut deleted);
        let previous = self.view.swap(Arc::new(view));
        // Payloads are dropped without the lock, as their destructors may edit too.
        drop(editor);
        // They are also dropped last, so that one that panics or waits keeps nobody from hearing of the change.
        self.discarding(|discarded| {
            deleted.iter().for_each(|channel| channel.delete(discarded));
            self.topology_waiters.wake_all();
        });
        drop(previous);
        Ok(output)
    }

    pub(super) fn channel_named(&self, queue: &str) -> Option<Arc<Channel<T>>> {
        self.view.load().channel_named(queue).cloned()
    }

    pub(super) fn topology(&self) -> crate::Topology {
        lock(&self.editor).topology()
    }

    /// The shard, or with no workers the counter stripe, for a new lane.
    pub(super) fn next_stripe(&self) -> usize {
        self.lanes_made.fetch_add(1, Relaxed) % self.settings.stripes()
    }

    /// Runs a queue operation outside routing, then counts and drops what it discarded.
    #[inline]
    pub(super) fn discarding<R>(&self, operation: impl FnOnce(&mut Discarded<T>) -> R) -> R {
        let mut discarded = Discarded::new();
        let output = operation(&mut discarded);
        if !discarded.is_empty() {
            let dropped = count_messages(&discarded);
            self.copies.add(self.settings.stripes(), [0, 0, dropped]);
            self.budget.report(-(dropped as i64));
        }
        output
    }

    pub(super) fn purge(&self, channel: &Channel<T>) -> u64 {
        self.discarding(|discarded| channel.purge(discarded))
    }

    #[inline]
    pub(super) fn has_had_full_queue(&self) -> bool {
        self.had_full_queue.load(Relaxed)
    }

    pub(super) fn note_full_queue(&self) {
        // Publishers read this cache line all the time, so it is written only once.
        if !self.has_had_full_queue() {
            self.had_full_queue.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub(super) fn is_draining(&self) -> bool {
        // Acquire: pairs with the Release in `close`, so the last publishes are visible in the rings.
        self.draining.load(Acquire)
    }

    pub(super) fn has_ended(&self) -> bool {
        // Acquire: pairs with each `retire`, so the last pushes are visible in the queues.
        self.running.load(Acquire) == 0
    }

    /// Refuses further publishes, waits for those under way, and tells the workers to finish.
    pub(super) fn close(&self) {
        self.closed.store(true, Relaxed);
        let gates = self.gates.members();
        // Pairs with the fence in `Gate::enter`: either the publisher sees the flag, or we see that it is inside.
        // Coming after the list, it also acquires what went through the gates that were found to be gone.
        full_fence();
        gates.iter().for_each(|gate| gate.wake_and_wait());
        if !self.draining.swap(true, Release) {
            self.shards.iter().for_each(|shard| shard.board.nudge());
            self.retire();
        }
    }

    pub(super) fn retire(&self) {
        if self.running.fetch_sub(1, AcqRel) == 1 {
            self.consumers.members().iter().for_each(|board| board.nudge());
            self.purge_orphans(self.view.load_full().channels());
        }
    }

    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
        self.purge_orphans(self.view.load_full().channels());
    }

    /// Once the `Engine` is gone, empties those of the queues that have no consumer. Payloads that own a publisher
    /// would otherwise keep themselves alive.
    pub(super) fn purge_orphans<'a>(&'a self, channels: impl IntoIterator<Item = &'a Channel<T>>) {
        // Whichever goes last of the engine, its workers and a queue's consumer sees that the others have gone.
        full_fence();
        if self.abandoned.load(Relaxed) {
            for channel in channels.into_iter().filter(|channel| !channel.has_consumer()) {
                self.purge(channel);
            }
        }
    }
}
