//! Waiting for room in a queue, in the engine or in a ring, and sharing that room fairly.
//!
//! A publisher that finds room takes it, even if others are waiting. A publisher that finds none joins a [`WaitList`],
//! and keeps its place there until one of its messages has been accepted. To make this fair, each publisher counts the
//! messages with which it has overtaken waiting publishers. The higher that count, the further back the publisher joins
//! the list.

use crate::engine::core::Core;
use crate::engine::credit::ExchangeSet;
use crate::engine::error::Refusal;
use crate::engine::queue::Queue;
use crate::engine::ring::Link;
use crate::sync::wait::{cooperate, pause, spin};
use crate::sync::{Ticket, WaitList, thread};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// How often a woken publisher yields to those ahead of it in the list. After that the publisher goes on regardless, so
/// that a paused thread holds up nobody.
const DEFERRALS: u8 = if cfg!(leveret_loom) { 0 } else { 3 };

/// A publisher that finds a queue full pauses while the consumer takes some messages, since each check for room slows
/// the consumer down. The pause is this long for each message of the queue's capacity, which is about half the time in
/// which the fastest consumer takes a message.
const PAUSE_PER_PLACE: Duration = Duration::from_nanos(if cfg!(leveret_loom) { 0 } else { 10 });
/// Capacity beyond this does not lengthen the pause, so a pause takes under 3 µs even for a large queue.
const MOST_PLACES_AWAITED: u64 = 256;

/// The most overtakes that count against a publisher, so that a long burst does not keep it at the back for ever.
const MOST_OVERTAKES: u64 = 4096;

/// Why an attempt has left a message with the caller.
pub(super) enum Reason<T> {
    Refused(Refusal),
    Blocked(Obstacle<T>),
}

/// The error of an attempt. It is boxed so that the result of an attempt that succeeds fits in registers.
pub(super) type Stop<T> = Box<Reason<T>>;

impl<T> Reason<T> {
    #[cold]
    pub(super) fn refused(refusal: impl Into<Refusal>) -> Stop<T> {
        Box::new(Self::Refused(refusal.into()))
    }

    #[cold]
    pub(super) fn blocked(obstacle: Obstacle<T>) -> Stop<T> {
        Box::new(Self::Blocked(obstacle))
    }
}

/// What a message has to wait for.
pub(super) enum Obstacle<T> {
    /// A full queue, and the exchanges that the message passes on its way to that queue.
    Queue(Arc<Queue<T>>, ExchangeSet),
    /// The engine's limit on queued copies. The flag is set if the engine has some room, but not enough for all the
    /// copies of this message.
    Engine(bool),
    /// The publisher's worker, which has not yet delivered the earlier messages in the ring.
    Worker(Arc<Link<T>>),
}

/// What a call does when it finds no room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum WhenFull {
    Refuse,
    /// Waits until this deadline, or for ever if there is none.
    WaitUntil(Option<Instant>),
}

impl<T> Obstacle<T> {
    fn refusal(&self) -> Refusal {
        match self {
            Self::Queue(queue, _) => Refusal::QueueFull(Arc::clone(queue.name())),
            Self::Engine(_) => Refusal::EngineFull,
            Self::Worker(_) => Refusal::RingFull,
        }
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Queue(ours, our_way), Self::Queue(theirs, their_way)) => {
                Arc::ptr_eq(ours, theirs) && our_way == their_way
            }
            (Self::Engine(ours), Self::Engine(theirs)) => ours == theirs,
            (Self::Worker(ours), Self::Worker(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }

    /// The list in which to wait for this obstacle. A ring has one publisher, and so needs no list.
    fn list<'a>(&'a self, waiter: &Waiter<'a, T>) -> Option<&'a WaitList> {
        match self {
            Self::Queue(queue, _) => Some(queue.extras().publishers.list(!waiter.is_sink, &waiter.core.rules.clock)),
            Self::Engine(false) => Some(waiter.core.budget.waiting.list(!waiter.is_sink, &waiter.core.rules.clock)),
            Self::Engine(true) => Some(&waiter.core.budget.waiting_with_wide_message),
            Self::Worker(_) => None,
        }
    }
}

/// What a publisher waits for, and its place in that obstacle's wait list.
pub(super) struct Place<T> {
    obstacle: Obstacle<T>,
    ticket: Option<Ticket>,
    /// How often the publisher has yielded to those ahead of it since it last went to sleep.
    deferrals: u8,
}

/// Repeats one call's attempts to publish, and waits in between. Dropping the waiter leaves the wait list.
pub(super) struct Waiter<'a, T> {
    pub(super) core: &'a Core<T>,
    /// Boxed, since most calls never wait.
    pub(super) place: Option<Box<Place<T>>>,
    /// How many messages the publisher has sent past publishers that were waiting. It is `None` for a call on the
    /// engine, which has no `Publisher` to keep the count in.
    pub(super) overtakes: Option<&'a mut u64>,
    is_sink: bool,
}

impl<'a, T> Waiter<'a, T> {
    #[inline(always)]
    pub(super) fn new(core: &'a Core<T>, overtakes: Option<&'a mut u64>) -> Self {
        Self { core, place: None, overtakes, is_sink: false }
    }

    /// The waiter of a sink, which keeps its place between polls.
    pub(super) fn of_sink(core: &'a Core<T>, overtakes: &'a mut u64, place: Option<Box<Place<T>>>) -> Self {
        Self { core, place, overtakes: Some(overtakes), is_sink: true }
    }

    /// Repeats `attempt`, blocking in between, until it succeeds, the message is refused or the deadline has passed.
    #[inline(always)]
    pub(super) fn run<R>(
        &mut self,
        when_full: WhenFull,
        mut attempt: impl FnMut(&mut Self) -> Result<R, Stop<T>>,
    ) -> Result<R, Refusal> {
        match attempt(self) {
            Ok(output) => Ok(output),
            Err(stop) => self.block(*stop, when_full, &mut attempt),
        }
    }

    /// The slow path of [`run`](Self::run): it spins for some microseconds, and then sleeps in the wait list.
    #[inline(never)]
    fn block<R>(
        &mut self,
        reason: Reason<T>,
        when_full: WhenFull,
        attempt: &mut dyn FnMut(&mut Self) -> Result<R, Stop<T>>,
    ) -> Result<R, Refusal> {
        let (mut obstacle, deadline) = match (reason, when_full) {
            (Reason::Refused(refusal), _) => return Err(refusal),
            (Reason::Blocked(obstacle), WhenFull::Refuse) => return Err(obstacle.refusal()),
            (Reason::Blocked(obstacle), WhenFull::WaitUntil(deadline)) => (obstacle, deadline),
        };
        let core = self.core;
        // Room often comes within microseconds. But spinning while others sleep in the list would overtake them.
        let spun = spin(deadline, || {
            if obstacle.list(self).is_some_and(|list| !list.is_empty()) {
                return Poll::Ready(None);
            }
            if let Obstacle::Queue(queue, _) = &obstacle {
                pause(PAUSE_PER_PLACE * queue.limits.capacity().min(MOST_PLACES_AWAITED) as u32);
            }
            match attempt(self).map_err(|stop| *stop) {
                Ok(output) => Poll::Ready(Some(Ok(output))),
                Err(Reason::Refused(refusal)) => Poll::Ready(Some(Err(refusal))),
                Err(Reason::Blocked(latest)) => {
                    obstacle = latest;
                    Poll::Pending
                }
            }
        });
        let sleep = || {
            core.settings.wait.sleep(deadline, |waker| {
                while self.defers() {
                    thread::yield_now();
                }
                match attempt(self) {
                    Ok(output) => Poll::Ready(Ok(output)),
                    Err(stop) => self.wait_and_retry(*stop, waker, attempt),
                }
            })
        };
        let outcome = spun.flatten().or_else(sleep);
        outcome.unwrap_or_else(|| Err(self.place.as_ref().map_or(&obstacle, |place| &place.obstacle).refusal()))
    }

    /// [`run`](Self::run) for a future.
    #[inline(always)]
    pub(super) fn poll<R>(
        &mut self,
        context: &Context<'_>,
        mut attempt: impl FnMut(&mut Self) -> Result<R, Stop<T>>,
    ) -> Poll<Result<R, Refusal>> {
        if self.defers() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        std::task::ready!(cooperate(context));
        match attempt(self) {
            Ok(output) => Poll::Ready(Ok(output)),
            Err(stop) => self.wait_and_retry(*stop, context.waker(), &mut attempt),
        }
    }

    /// Arranges for a wake-up, and then attempts again, in case the obstacle has gone meanwhile.
    #[inline(never)]
    fn wait_and_retry<R>(
        &mut self,
        mut reason: Reason<T>,
        waker: &Waker,
        attempt: &mut dyn FnMut(&mut Self) -> Result<R, Stop<T>>,
    ) -> Poll<Result<R, Refusal>> {
        let mut has_waited = false;
        loop {
            match reason {
                Reason::Refused(refusal) => return Poll::Ready(Err(refusal)),
                Reason::Blocked(obstacle) if has_waited && self.waits_for(&obstacle) => return Poll::Pending,
                Reason::Blocked(obstacle) => self.wait(obstacle, waker),
            }
            has_waited = true;
            match attempt(self) {
                Ok(output) => return Poll::Ready(Ok(output)),
                Err(stop) => reason = *stop,
            }
        }
    }

    fn waits_for(&self, obstacle: &Obstacle<T>) -> bool {
        self.place.as_ref().is_some_and(|place| place.obstacle.is(obstacle))
    }

    /// Arranges to be woken when the obstacle may be gone.
    #[cold]
    fn wait(&mut self, obstacle: Obstacle<T>, waker: &Waker) {
        if !self.waits_for(&obstacle) {
            self.leave();
        }
        let earlier = self.place.as_ref().and_then(|place| place.ticket);
        let turns_had = match &obstacle {
            Obstacle::Queue(..) => self.overtakes.as_deref_mut().map_or(0, std::mem::take).min(MOST_OVERTAKES),
            _ => 1,
        };
        let ticket = obstacle.list(self).map(|list| list.wait(earlier, turns_had, waker));
        let place = self.place.insert(Box::new(Place { obstacle, ticket, deferrals: 0 }));
        match &place.obstacle {
            Obstacle::Queue(queue, way) => {
                if earlier.is_none() {
                    self.core.note_awaited(queue, *way);
                }
                // A consumer that is taking a message from a run just now may miss this waiter, so attempt again.
                if queue.is_taking_from_run() {
                    waker.wake_by_ref();
                }
            }
            Obstacle::Engine(_) => {}
            Obstacle::Worker(link) => link.progress.signal.arm(waker),
        }
    }

    /// Whether this waiter is at the front of its list, or `None` if it is in no list.
    fn is_first(&self) -> Option<bool> {
        let place = self.place.as_ref()?;
        Some(place.obstacle.list(self)?.is_first(place.ticket?))
    }

    /// Whether to let another thread or task run before the next attempt.
    #[inline(always)]
    fn defers(&mut self) -> bool {
        if self.place.is_none() || self.is_first() != Some(false) {
            return false;
        }
        self.place.as_mut().filter(|place| place.deferrals != DEFERRALS).map(|place| place.deferrals += 1).is_some()
    }

    /// Leaves the wait list. Call this when a message has been accepted, since the next message has no claim to the
    /// place.
    #[inline(always)]
    pub(super) fn leave(&mut self) {
        if self.place.is_some() {
            self.leave_list();
        }
    }

    #[cold]
    fn leave_list(&mut self) {
        let Some(Place { obstacle, ticket: Some(ticket), .. }) = self.place.take().map(|place| *place) else { return };
        let available = || match &obstacle {
            Obstacle::Queue(queue, _) => queue.rough_room(),
            _ => self.core.budget.has_room().into(),
        };
        let rounds_early = obstacle.list(self).map_or(0, |list| list.leave(ticket, available));
        self.add_overtakes(rounds_early);
        if let Obstacle::Queue(queue, _) = &obstacle {
            queue.report_room(0, &self.core.budget);
        }
    }

    #[inline(always)]
    pub(super) fn add_overtakes(&mut self, messages: u64) {
        if let Some(overtakes) = &mut self.overtakes {
            **overtakes += messages;
        }
    }
}

impl<T> Drop for Waiter<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.leave();
    }
}
