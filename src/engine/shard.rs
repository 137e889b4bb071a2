//! A worker thread and the rings that it serves.
//!
//! A worker never waits for a queue. It overfills one if it must and tells the publisher, so a full queue holds up
//! nobody else on the shard, and no message is ever half delivered.

use super::EngineError;
use super::dispatch::{Dispatcher, Load};
use super::hub::Hub;
use super::lane::Gate;
use super::pacer::Pacer;
use super::ring::Outlet;
use crate::sync::{Bell, Board, Roster, Stack, thread};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{any::Any, sync::Arc, task::Poll};

/// A round of so many entries takes far longer than yielding does.
const LONG_ROUND: usize = 128;

/// A worker's end of a lane.
struct Feed<T> {
    outlet: Outlet<T>,
    gate: Arc<Gate>,
    pacer: Pacer,
}

impl<T> AsRef<Bell> for Feed<T> {
    fn as_ref(&self) -> &Bell {
        &self.gate.bell
    }
}

/// How others reach a worker.
pub(super) struct Shard<T> {
    pub(super) board: Arc<Board>,
    newcomers: Stack<Feed<T>>,
}

impl<T> Shard<T> {
    pub(super) fn new() -> Self {
        Self { board: Arc::default(), newcomers: Stack::default() }
    }

    pub(super) fn welcome(&self, outlet: Outlet<T>, gate: Arc<Gate>) {
        self.newcomers.push(Feed { outlet, gate, pacer: Pacer::default() });
        self.board.nudge();
    }
}

/// The whole life of worker number `index`.
pub(super) fn work<T>(hub: &Hub<T>, index: usize, on_start: impl FnOnce()) {
    let shard = &hub.shards[index];
    let feeds = Roster::new(Arc::clone(&shard.board));
    let mut worker = Worker { hub, shard, feeds, dispatcher: Dispatcher::new(index), load: Load::new() };
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        on_start();
        worker.run();
    }));
    if let Err(panic) = outcome {
        hub.failure.get_or_init(|| EngineError::WorkerPanicked(describe(&*panic)));
        hub.close();
    }
    hub.retire();
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    text.unwrap_or("(no message)").into()
}

struct Worker<'a, T> {
    hub: &'a Hub<T>,
    shard: &'a Shard<T>,
    feeds: Roster<Feed<T>>,
    dispatcher: Dispatcher<T>,
    load: Load<T>,
}

impl<T> Worker<'_, T> {
    fn run(&mut self) {
        let Self { hub, shard, .. } = *self;
        while !hub.is_draining() {
            hub.settings.wait.until(None, |waker| {
                shard.board.poll(waker, || {
                    if self.serve_round() || hub.is_draining() { Poll::Ready(()) } else { Poll::Pending }
                })
            });
        }
        // The last publishes may not have rung their bells yet.
        self.feeds.enqueue_all();
        while self.serve_round() {}
    }

    /// Gives each ring that may have entries a turn. Returns whether there was any.
    fn serve_round(&mut self) -> bool {
        let Self { hub, dispatcher, load, .. } = self;
        self.shard.newcomers.take_all().for_each(|feed| self.feeds.add(feed));
        let has_turns = self.feeds.start_round() > 0;
        // Half a ring, so that the publisher can fill the other half meanwhile.
        let most = hub.settings.ring_size.div_ceil(2);
        let (mut served, mut deferred) = (0, false);
        while let Some((seat, feed)) = self.feeds.current() {
            if feed.pacer.defers(feed.outlet.len(), most) {
                self.feeds.end_turn(true);
                deferred = true;
                continue;
            }
            let is_retired = feed.gate.is_retired();
            served += feed.outlet.serve(most, load, |context, load, is_continued| {
                dispatcher.route(hub, context, load);
                if !is_continued {
                    let outcome = dispatcher.deliver(hub, context);
                    dispatcher.clean_up(hub);
                    context.account.settle(outcome);
                }
            });
            feed.pacer.served(dispatcher.take_consumers_lag());
            feed.gate.signal.notify();
            let has_more = feed.outlet.len() > 0;
            self.feeds.end_turn(has_more);
            if is_retired && !has_more {
                self.feeds.remove(seat);
            }
        }
        // If a consumer shares this core, it would otherwise wait out a whole time slice for what it was just sent.
        if served >= LONG_ROUND || (deferred && served == 0) {
            thread::yield_now();
        }
        has_turns
    }
}
