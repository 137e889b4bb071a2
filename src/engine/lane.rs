//! A publisher's way into the engine: a ring to a worker, or with no workers, a dispatcher of its own.
//!
//! A lane outlives its publisher and serves the next one. So making a publisher is cheap, and a loop that makes
//! one for each message fills the same ring as any other.

use super::account::Context;
use super::assistant::Assistant;
use super::dispatch::{Dispatcher, Load};
use super::envelope::Blank;
use super::hub::Hub;
use super::ring::{self, Inlet};
use super::spares::Spares;
use crate::Scratch;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Bell, Signal, full_fence, thread};
use crossbeam_utils::CachePadded;
use std::sync::Arc;

/// What a lane's publisher, its worker and a shutdown know of each other.
#[derive(Default)]
pub(super) struct Gate {
    /// A publish is under way.
    occupied: CachePadded<AtomicBool>,
    /// Calls the worker.
    pub(super) bell: Bell,
    /// Wakes the publisher.
    pub(super) signal: Signal,
    /// The lane has been dropped, and its worker may forget the ring once that is empty.
    retired: AtomicBool,
}

/// Proof that the engine was open, and that a shutdown will wait for what is pushed until this is dropped.
pub(super) struct Inside<'a>(&'a Gate);

impl Gate {
    #[inline]
    pub(super) fn enter<T>(&self, hub: &Hub<T>) -> Option<Inside<'_>> {
        self.occupied.store(true, Relaxed);
        let inside = Inside(self);
        // Pairs with the fence in `Hub::close`.
        full_fence();
        (!hub.is_closed()).then_some(inside)
    }

    /// Tells a waiting publisher that the engine has closed, and waits for one that is inside. That takes
    /// microseconds, as nothing inside waits or runs the user's code.
    pub(super) fn wake_and_wait(&self) {
        self.signal.notify();
        // Acquire: pairs with the Release on leaving, so what was pushed is visible.
        while self.occupied.load(Acquire) {
            thread::yield_now();
        }
    }

    pub(super) fn is_retired(&self) -> bool {
        // Acquire: pairs with the Release in `Lane::drop`, so the ring's last entries are visible.
        self.retired.load(Acquire)
    }
}

impl Drop for Inside<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.occupied.store(false, Release);
    }
}

pub(super) enum Way<T> {
    Ring(Inlet<T>, Assistant),
    Direct(Box<Dispatcher<T>>),
}

impl<T> Way<T> {
    /// How many of the `wanted` messages can be forwarded now.
    #[inline]
    pub(super) fn room(&mut self, hub: &Hub<T>, wanted: usize) -> usize {
        match self {
            Self::Ring(inlet, _) => inlet.room(wanted),
            Self::Direct(_) => wanted.min(hub.settings.ring_size),
        }
    }

    /// Sends messages on their way, and leaves the gate.
    #[inline]
    pub(super) fn forward(
        &mut self,
        load: &mut Load<T>,
        inside: Inside,
        hub: &Hub<T>,
        context: &Context<T>,
        is_new_context: bool,
    ) {
        let gate = inside.0;
        match self {
            Self::Ring(inlet, assistant) => {
                let routes = assistant.route_if(|| inlet.is_backed_up(), &load.messages, &context.view.snapshot);
                if is_new_context {
                    inlet.push_context(Some(context.clone()));
                }
                inlet.push(&mut load.messages, routes);
                drop(inside);
                gate.bell.ring();
            }
            Self::Direct(dispatcher) => {
                dispatcher.route(hub, context, load);
                context.account.settle(dispatcher.deliver(hub, context));
                drop(inside);
                dispatcher.clean_up(hub);
            }
        }
    }
}

pub(super) struct Lane<T> {
    pub(super) gate: Arc<Gate>,
    pub(super) way: Way<T>,
    /// Messages that have been checked and copied in, and are about to be forwarded.
    pub(super) load: Load<T>,
    pub(super) spares: Spares<Blank<T>>,
    /// For a publisher that must know where a message goes before it is accepted.
    pub(super) scratch: Option<Box<Scratch>>,
}

impl<T> Lane<T> {
    pub(super) fn open(hub: &Hub<T>) -> Self {
        hub.idle_lanes.take().unwrap_or_else(|| {
            let (gate, stripe) = (Arc::default(), hub.next_stripe());
            hub.gates.add(&gate);
            let way = match hub.shards.get(stripe) {
                Some(shard) => {
                    let (inlet, outlet) = ring::ring(hub.settings.ring_size);
                    shard.welcome(outlet, Arc::clone(&gate));
                    Way::Ring(inlet, Assistant::default())
                }
                None => Way::Direct(Box::new(Dispatcher::new(stripe))),
            };
            Self { gate, way, load: Load::new(), spares: Spares::default(), scratch: None }
        })
    }

    /// Leaves the lane for the next publisher.
    pub(super) fn close(mut self, hub: &Hub<T>, was_used: bool) {
        match &mut self.way {
            Way::Ring(inlet, _) if was_used => {
                inlet.push_context(None);
                self.gate.bell.ring();
            }
            Way::Ring(..) => {}
            Way::Direct(dispatcher) => dispatcher.settle_budget(hub),
        }
        hub.idle_lanes.put(self);
    }
}

impl<T> Drop for Lane<T> {
    fn drop(&mut self) {
        self.gate.retired.store(true, Release);
        self.gate.bell.ring();
    }
}
