//! A worker: it routes what its rings hold, and never waits for a queue.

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

/// The most entries that a ring gives in one turn.
const MOST_IN_TURN: usize = 4096;
/// After a round with fewer messages than this, the worker yields, so that more gather.
const SMALL_ROUND: usize = 1024;
/// How long a ring may be empty before it is closed. It outlasts a publisher's turn off the core.
const LINGER: Duration = Duration::from_millis(if cfg!(leveret_loom) { 0 } else { 2 });
/// How long a worker is idle before it gives back the memory that it keeps for speed.
const TRIM_AFTER: Duration = Duration::from_secs(1);

/// One publisher's ring, and the grant that its next message comes under.
struct RingReceiver<T> {
    ring: RingReader<T>,
    view: Option<Arc<View<T>>>,
    exchange: ExchangeId,
    credit: Credit,
    /// How many more messages that credit is for.
    unused: u64,
    last_busy: Instant,
}

/// The body of a worker's thread. A panic closes the engine.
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
        // The next payload's destructor may panic like the last.
        rings.into_iter().for_each(|ring| drop(catch_unwind(AssertUnwindSafe(|| ring.abandon()))));
    }
    core.retire();
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("no message").to_owned()
}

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

/// Waits until a ring has been opened. Returns `false` if none ever will be.
fn await_ring<T>(core: &Core<T>, shard: &Shard<T>, has_worked: bool) -> bool {
    let look = || {
        // Read first: by then, every ring that there will ever be is in the inbox.
        let is_finishing = core.is_finishing();
        match shard.new_rings.is_empty() {
            true if !is_finishing => Poll::Pending,
            is_empty => Poll::Ready(!is_empty),
        }
    };
    // Whatever the engine's setting: a lone message needs no worker, so polling would only take a core from those who do.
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
    /// Delivers what is in the ring. Returns how many entries that was.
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

fn deliver<T>(core: &Core<T>, view: &View<T>, messages: &mut Vec<(Fresh<T>, ExchangeId)>, progress: &Progress) -> u64 {
    let count = messages.len() as u64;
    let outcomes = Dispatcher::run_on(core, Some(view), |dispatcher, workspace| {
        dispatcher.tally.add(Count::RoutedByWorkers, count);
        dispatcher.deliver_all(messages, workspace)
    });
    outcomes.counts().for_each(|(count, amount)| progress.counts.add(count, amount));
    count
}
