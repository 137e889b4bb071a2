//! A worker: a thread that routes and delivers the messages of busy publishers.
//!
//! The worker goes round its open [rings](super::ring), delivers each ring's messages as a batch, and repays their
//! credit. Credit is the permission, which the publisher has borrowed beforehand, to enqueue the messages without a
//! check for room. So the worker never waits for room in a queue. It closes a ring that stays empty, and sleeps when it
//! has no ring left.

use super::core::Core;
use super::credit::Credit;
use super::deliver::Dispatcher;
use super::error::EngineError;
use super::local::workspace;
use super::message::Fresh;
use super::ring::{Entry, Progress, RingReader, Shard};
use super::stats::Count;
use super::topology::View;
use crate::ExchangeId;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Cursor, Wait, pool, thread};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};
use std::{any::Any, mem, sync::Arc, task::Poll};

/// The most entries that the worker takes from one ring in one turn, so that its other rings do not wait long.
const MOST_IN_TURN: usize = 4096;
/// After a round with fewer entries than this, the worker yields. More messages gather meanwhile, and a larger batch
/// costs less for each message.
const SMALL_ROUND: usize = 1024;
/// How long a ring may be empty before it is closed. This is long enough that a publisher which is briefly pre-empted
/// keeps its ring.
const LINGER: Duration = Duration::from_millis(if cfg!(leveret_loom) { 0 } else { 2 });
/// How long a worker is idle before it frees its buffers and the pool's spare envelopes. A shorter gap in the traffic
/// is not worth allocating them again.
const TRIM_AFTER: Duration = Duration::from_secs(1);

/// One publisher's ring, and the grant that its next message comes under.
struct RingReceiver<T> {
    ring: RingReader<T>,
    view: Option<Arc<View<T>>>,
    exchange: ExchangeId,
    /// The credit of the last grant, until it is repaid.
    credit: Credit,
    /// How many more messages that credit is for.
    unused: u64,
    last_busy: Instant,
}

/// The body of a worker's thread. If the worker panics, it closes the engine and drops the messages in its rings.
pub(super) fn run<T>(core: &Core<T>, index: usize, on_start: impl FnOnce()) {
    let (shard, mut receivers) = (&core.shards[index], Vec::new());
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        on_start();
        serve(core, shard, &mut receivers);
    }));
    if let Err(panic) = outcome {
        core.failure.get_or_init(|| EngineError::WorkerPanicked(describe(&*panic)));
        core.close();
        let rings = Vec::from_iter(receivers.drain(..).map(|receiver| receiver.ring).chain(shard.new_rings.drain()));
        rings.iter().for_each(|ring| ring.link.progress.signal.notify());
        // Dropping a ring drops payloads, and their destructors may panic too.
        rings.into_iter().for_each(|ring| drop(catch_unwind(AssertUnwindSafe(|| ring.abandon()))));
    }
    core.count_down_running();
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("no message").to_owned()
}

/// The worker's loop. It returns once all the rings are closed and the engine is *finishing*, which is the stage of a
/// shutdown at which no publish is under way any more.
fn serve<T>(core: &Core<T>, shard: &Shard<T>, receivers: &mut Vec<RingReceiver<T>>) {
    let (mut cursor, mut messages) = (Cursor::default(), Vec::new());
    while !receivers.is_empty() || await_ring(core, shard, messages.capacity() > 0) {
        let now = Instant::now();
        while let Some(ring) = shard.new_rings.pop(&mut cursor) {
            receivers.push(RingReceiver {
                ring,
                view: None,
                exchange: ExchangeId::from_bits(0),
                credit: Credit::default(),
                unused: 0,
                last_busy: now,
            });
        }
        let mut routed = 0;
        let is_finishing = core.is_finishing();
        receivers.retain_mut(|receiver| {
            let count = receiver.take_turn(core, &mut messages);
            if count > 0 {
                routed += count;
                receiver.last_busy = Instant::now();
            } else if (is_finishing || now >= receiver.last_busy + LINGER) && receiver.ring.try_close() {
                core.budget.repay(receiver.credit);
                shard.open_rings.fetch_sub(1, Relaxed);
                return false;
            }
            true
        });
        if routed < SMALL_ROUND && !receivers.is_empty() {
            thread::yield_now();
        }
    }
}

/// Waits until a publisher has opened a ring. Returns `false` if the engine is finishing, so that none ever will.
fn await_ring<T>(core: &Core<T>, shard: &Shard<T>, has_worked: bool) -> bool {
    let look = || {
        // Read this flag first. Once it is set, every ring that will ever be opened is already in `new_rings`.
        let is_finishing = core.is_finishing();
        match shard.new_rings.is_empty() {
            true if !is_finishing => Poll::Pending,
            is_empty => Poll::Ready(!is_empty),
        }
    };
    // Always sleep, whatever way of waiting the engine was given. A publisher that is not busy delivers its own
    // messages, so polling would not lower their latency. It would only take a core from publishers and consumers.
    let wait_until = |deadline| Wait::Sleep.sleep(deadline, |waker| shard.signal.poll(Some(waker), look));
    if has_worked && !cfg!(leveret_loom) {
        if let Some(has_ring) = wait_until(Some(Instant::now() + TRIM_AFTER)) {
            return has_ring;
        }
        workspace::trim();
        pool::trim();
    }
    wait_until(None).expect("there is no deadline")
}

impl<T> RingReceiver<T> {
    /// Delivers the messages that are in the ring, and repays the credit that has been used up. Returns how many
    /// entries it has read.
    fn take_turn(&mut self, core: &Core<T>, messages: &mut Vec<(Fresh<T>, ExchangeId)>) -> usize {
        let RingReader { entries, link } = &mut self.ring;
        let count = entries.slots().min(MOST_IN_TURN);
        if count == 0 {
            return 0;
        }
        let (mut spent, mut delivered) = (Credit::default(), 0);
        for entry in entries.read_chunk(count).expect("so many have been written") {
            match entry {
                Entry::Message(message) => {
                    messages.push((message, self.exchange));
                    self.unused -= 1;
                }
                Entry::Exchange(exchange) => (self.exchange, self.unused) = (exchange, self.unused - 1),
                Entry::Grant(grant) => {
                    if let Some(old) = self.view.as_ref().filter(|old| !Arc::ptr_eq(old, &grant.view)) {
                        delivered += deliver(core, old, messages, &link.progress);
                    }
                    spent += mem::replace(&mut self.credit, grant.credit);
                    (self.view, self.exchange, self.unused) = (Some(grant.view), grant.exchange, grant.credit.messages);
                }
            }
        }
        delivered += deliver(core, self.view.as_ref().expect("a grant comes first"), messages, &link.progress);
        if self.unused == 0 {
            spent += mem::take(&mut self.credit);
        }
        core.budget.repay(spent);
        link.progress.advance(delivered);
        count
    }
}

/// Routes the messages by this view and delivers them. Returns how many there were.
fn deliver<T>(core: &Core<T>, view: &View<T>, messages: &mut Vec<(Fresh<T>, ExchangeId)>, progress: &Progress) -> u64 {
    let count = messages.len() as u64;
    let outcomes = Dispatcher::run_on(core, Some(view), |dispatcher, workspace| {
        dispatcher.tally.add(Count::RoutedByWorkers, count);
        dispatcher.deliver_all(messages, workspace)
    });
    outcomes.counts().for_each(|(count, amount)| progress.counts.add(count, amount));
    count
}
