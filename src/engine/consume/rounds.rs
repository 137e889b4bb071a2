//! Serving a consumer's queues in turn.
//!
//! A round visits the queues that were ready when it began. Each has its turn until it is empty, or has given its share
//! and is marked as ready again.

use super::gathering::{Gathering, LARGE_ROUND};
use super::membership::{Mailbox, Request};
use super::subscription::Subscription;
use crate::cpu::{each_line, prefetch};
use crate::engine::core::{Core, Presence};
use crate::engine::counters::Count;
use crate::engine::error::RecvError;
use crate::engine::message::{Delivery, Sealed};
use crate::engine::pace;
use crate::engine::queue::Queue;
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::sync::{Cursor, ReadySet, ThreadId, epoch, fence};
use std::sync::Arc;
use std::task::{Poll, Waker};

/// How many messages a queue gives in one turn.
const SHARE: usize = 256;
/// A queue is prefetched in four steps, each so many turns after the one before.
const PREFETCH_STEP: usize = 3;

pub(super) struct Rounds<T> {
    pub(super) core: Arc<Core<T>>,
    pub(super) mailbox: Arc<Mailbox<T>>,
    requests: Cursor,
    presence: Arc<Presence>,
    /// Its key among the engine's consumers.
    number: u64,
    is_busy: bool,
    /// How many of its queues block when they are full.
    blocking_queues: usize,

    seats: Vec<Option<Subscription<T>>>,
    vacant: Vec<usize>,
    /// Seats whose queues have been deleted. They are vacated between calls, as a batch may still refer to them.
    deleted: Vec<usize>,
    ready: ReadySet,
    /// The seats of this round, whose turn it is, and how many messages that one has given.
    round: Vec<usize>,
    turn: usize,
    given: usize,
    /// The seat that has given last.
    giver: usize,
    /// How many messages this round has given, and whether one queue gave half its capacity or its whole share.
    given_in_round: usize,
    was_crowded: bool,
    gathering: Gathering,
    /// Whether the call in progress would wait for a message, and so may as well pause before a round.
    pub(super) may_pause: bool,
}

impl<T> Rounds<T> {
    pub(super) fn new(core: Arc<Core<T>>) -> Self {
        let presence = Arc::new(Presence::default());
        let number = crate::id::unique_number();
        core.consumers.insert(number, Arc::clone(&presence));
        let mailbox = Arc::new(Mailbox::new(Arc::clone(&presence.board)));
        let ready = ReadySet::new(Arc::clone(&presence.board));
        let (requests, is_busy, seats, vacant, deleted, round, turn, given, giver) = Default::default();
        Self {
            core,
            mailbox,
            requests,
            presence,
            number,
            is_busy,
            blocking_queues: 0,
            seats,
            vacant,
            deleted,
            ready,
            round,
            turn,
            given,
            giver,
            given_in_round: 0,
            was_crowded: false,
            gathering: Gathering::new(),
            may_pause: false,
        }
    }

    pub(super) fn add(&mut self, subscription: Subscription<T>) {
        let seat = self.vacant.pop().unwrap_or(self.seats.len());
        self.ready.connect(&subscription.queue.bell, seat);
        if seat == self.seats.len() {
            self.seats.push(None);
        }
        self.blocking_queues += usize::from(subscription.queue.limits.blocks());
        self.seats[seat] = Some(subscription);
        self.note_kinds_of_queues();
    }

    fn note_kinds_of_queues(&self) {
        let has_queues = self.vacant.len() < self.seats.len();
        self.presence.has_only_lossy_queues.store(has_queues && self.blocking_queues == 0, Relaxed);
    }

    /// Returns whether it had the queue.
    pub(super) fn leave(&mut self, queue: &Arc<Queue<T>>) -> bool {
        let is_ours = |&seat: &usize| self.get(seat).is_some_and(|ours| Arc::ptr_eq(&ours.queue, queue));
        let seat = queue.bell.seat(&epoch::pin()).filter(is_ours);
        seat.map(|seat| self.remove(seat)).is_some()
    }

    fn remove(&mut self, seat: usize) {
        if seat == self.giver {
            self.given = 0;
        }
        if let Some(subscription) = self.seats[seat].take() {
            self.vacant.push(seat);
            self.blocking_queues -= usize::from(subscription.queue.limits.blocks());
            self.note_kinds_of_queues();
        }
    }

    fn vacate_deleted(&mut self) {
        while let Some(seat) = self.deleted.pop() {
            self.remove(seat);
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, seat: usize) -> Option<&Subscription<T>> {
        self.seats.get(seat)?.as_ref()
    }

    pub(super) fn subscriptions(&self) -> impl Iterator<Item = &Subscription<T>> {
        self.seats.iter().flatten()
    }

    #[inline(always)]
    pub(super) fn handle_requests(&mut self) {
        if self.mailbox.requests.has_any(&mut self.requests) || !self.deleted.is_empty() {
            self.handle_requests_now();
        }
    }

    #[cold]
    fn handle_requests_now(&mut self) {
        self.vacate_deleted();
        while let Some(request) = self.mailbox.requests.pop(&mut self.requests) {
            match request {
                Request::Join(subscription) => self.add(subscription),
                Request::Leave(queue) => _ = self.leave(&queue),
            }
        }
    }

    /// The next message of the queue whose turn it is, if nothing else needs attention. Nearly all the messages of a busy
    /// consumer come this way.
    #[inline(always)]
    pub(super) fn continue_turn(&mut self, caller: usize) -> Option<Delivery<T>> {
        if !(1..SHARE - 1).contains(&self.given) || self.mailbox.requests.has_any(&mut self.requests) {
            return None;
        }
        let subscription = self.seats.get_mut(self.giver)?.as_mut()?;
        let message = subscription.take_unlocked(&self.core)?;
        self.given += 1;
        self.presence.busy_with.store(caller, Relaxed);
        Some(subscription.deliver(message, subscription.missed))
    }

    /// Polls `take`, which calls [`serve`](Self::serve). With a waker, any news after that wakes it.
    #[inline(always)]
    pub(super) fn poll<R>(
        &mut self,
        caller: usize,
        waker: Option<&Waker>,
        mut take: impl FnMut(&mut Self) -> Option<R>,
    ) -> Poll<Result<R, RecvError>> {
        self.handle_requests();
        let outcome = match take(self) {
            Some(taken) => Poll::Ready(Ok(taken)),
            None => self.poll_when_empty(waker, &mut take),
        };
        if let Poll::Ready(Ok(_)) = outcome {
            self.presence.busy_with.store(caller, Relaxed);
        }
        outcome
    }

    #[inline(never)]
    fn poll_when_empty<R>(
        &mut self,
        waker: Option<&Waker>,
        take: &mut impl FnMut(&mut Self) -> Option<R>,
    ) -> Poll<Result<R, RecvError>> {
        self.vacate_deleted();
        if let Some(waker) = waker {
            self.presence.board.signal.arm(waker);
        }
        // Read first: whatever came before these is then found by another look.
        let (has_ended, may_get_queues) = (self.core.has_ended(), self.mailbox.has_memberships());
        let has_no_queue = |rounds: &Self| !may_get_queues && rounds.vacant.len() == rounds.seats.len();
        let mut outcome = Poll::Pending;
        if waker.is_some() || has_ended || has_no_queue(self) {
            self.handle_requests();
            let is_over = has_ended && !self.subscriptions().any(|it| self.core.may_receive_more(&it.queue));
            if let Some(taken) = take(self) {
                outcome = Poll::Ready(Ok(taken));
            } else {
                self.vacate_deleted();
                if is_over || has_no_queue(self) {
                    outcome = Poll::Ready(Err(RecvError::Closed));
                }
            }
        }
        if waker.is_some() && outcome.is_ready() {
            self.presence.board.signal.disarm();
        }
        if self.is_busy && !matches!(outcome, Poll::Ready(Ok(_))) {
            self.is_busy = false;
            // Release: pairs with the fence in a drain, which then sees all that we have published meanwhile.
            self.presence.busy_with.store(0, Release);
            self.core.watchers.drains.wake(u64::MAX);
            pace::note_wait();
        }
        outcome
    }

    /// Calls `take` on each queue in turn until it gives something, and says how many messages that is. `None` means that
    /// every queue has been found empty since the call began.
    #[inline(always)]
    pub(super) fn serve<R>(
        &mut self,
        mut take: impl FnMut(&Core<T>, usize, &mut Subscription<T>) -> Option<(R, usize)>,
    ) -> Option<R> {
        let mut may_start_round = true;
        loop {
            let Some(&seat) = self.round.get(self.turn) else {
                if !std::mem::take(&mut may_start_round) {
                    return None;
                }
                self.start_round();
                continue;
            };
            if let Some(subscription) = &mut self.seats[seat] {
                if !self.is_busy && !subscription.queue.has_nothing_for(&mut subscription.reader) {
                    // Before the message leaves its queue, so that a drain always sees one or the other.
                    self.is_busy = true;
                    self.presence.busy_with.store(usize::MAX, Relaxed);
                    fence::release();
                }
                if self.is_busy
                    && let Some((taken, count)) = take(&self.core, seat, subscription)
                {
                    (self.giver, self.given) = (seat, self.given + count);
                    if self.given >= SHARE {
                        self.ready.put_back(seat);
                        self.end_turn();
                    }
                    return Some(taken);
                }
                if subscription.queue.is_deleted() {
                    self.deleted.push(seat);
                }
            }
            self.end_turn();
        }
    }

    /// The message that has just been taken, with what its queue says of it.
    #[inline(always)]
    pub(super) fn deliver(&self, message: Sealed<T>) -> Delivery<T> {
        let subscription = self.get(self.giver).expect("no queue leaves in the call that it gives a message in");
        subscription.deliver(message, subscription.missed)
    }

    #[inline(never)]
    fn start_round(&mut self) {
        let (messages, was_crowded) = (std::mem::take(&mut self.given_in_round), std::mem::take(&mut self.was_crowded));
        if self.may_pause && messages > 0 {
            let published = || self.core.tallies.of(&ThreadId::current()).get(Count::Enqueued);
            self.gathering.after_round(messages, was_crowded, published);
        }
        self.round.clear();
        self.turn = 0;
        self.ready.take_into(&mut self.round);
        // The first queues of a round have no earlier turns to be prefetched in.
        if self.is_busy {
            let first = |count: usize| self.round.iter().take(count).filter_map(|&seat| self.get(seat));
            first(3 * PREFETCH_STEP).skip(1).for_each(|later| later.queue.prefetch_head());
            first(2 * PREFETCH_STEP).for_each(|later| later.queue.prefetch_slots(&later.reader));
            first(PREFETCH_STEP).for_each(|later| later.queue.prefetch_items(&later.reader));
        }
    }

    #[inline(never)]
    fn end_turn(&mut self) {
        if self.given > 0
            && let Some(subscription) = &mut self.seats[self.giver]
        {
            subscription.reader.last_turn = self.given;
            self.was_crowded |= self.given as u64 >= subscription.queue.limits.capacity() / 2;
            self.given_in_round += if self.given < SHARE { self.given } else { LARGE_ROUND };
        }
        (self.turn, self.given) = (self.turn + 1, 0);
        let seat_after = |steps: usize| self.round.get(self.turn + steps * PREFETCH_STEP - 1).copied();
        let after = |steps: usize| self.get(seat_after(steps)?);
        let Some(next) = after(1) else { return };
        seat_after(4).into_iter().for_each(|seat| each_line((&raw const self.seats[seat]).cast(), 128, prefetch));
        after(3).into_iter().for_each(|later| later.queue.prefetch_head());
        after(2).into_iter().for_each(|later| later.queue.prefetch_slots(&later.reader));
        next.queue.prefetch_items(&next.reader);
    }
}

impl<T> Drop for Rounds<T> {
    fn drop(&mut self) {
        self.core.consumers.remove(&self.number);
        self.core.watchers.drains.wake(u64::MAX);
        self.presence.board.signal.clear();
        self.mailbox.close();
    }
}
