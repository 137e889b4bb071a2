//! Serving a consumer's queues in turn.
//!
//! A *round* visits the queues that were ready when the round began. Each queue has a *turn*, which lasts until the
//! queue is empty or has given [`QUANTUM`] messages. In the second case the queue is marked as ready again, for the
//! next round.
//!
//! Each queue is known by a *token*: its index in the consumer's subscriptions and in the [`ReadySet`].

use super::gathering::{Gathering, LARGE_ROUND};
use super::membership::{Mailbox, Request};
use super::subscription::Subscription;
use crate::cpu::{each_line, prefetch};
use crate::engine::core::{ConsumerStatus, Core};
use crate::engine::error::RecvError;
use crate::engine::local::pace;
use crate::engine::message::{Delivery, Sealed};
use crate::engine::queue::Queue;
use crate::engine::stats::Count;
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::sync::{Cursor, ReadySet, ThreadId, epoch, fence};
use std::sync::Arc;
use std::task::{Poll, Waker};

/// How many messages a queue gives in one turn. A longer turn spreads the cost of changing queues over more messages,
/// but keeps the other queues waiting for longer.
const QUANTUM: usize = 256;
/// A queue is prefetched in four steps, because each step reads addresses that the one before has loaded. The steps are
/// this many turns apart, which gives each load time to finish.
const PREFETCH_STEP: usize = 3;

pub(super) struct RoundRobin<T> {
    pub(super) core: Arc<Core<T>>,
    pub(super) mailbox: Arc<Mailbox<T>>,
    requests: Cursor,
    status: Arc<ConsumerStatus>,
    /// This consumer's key in [`Core::consumers`].
    number: u64,
    /// Whether the consumer has found a message since it last found all its queues empty.
    is_busy: bool,
    /// How many of the consumer's queues block when they are full.
    blocking_queues: usize,

    /// Indexed by token.
    subscriptions: Vec<Option<Subscription<T>>>,
    free_tokens: Vec<usize>,
    /// The tokens of queues that have been deleted. They are removed between calls, as a batch may still refer to them.
    deleted: Vec<usize>,
    ready: ReadySet,
    /// The tokens of this round's queues.
    round: Vec<usize>,
    /// The index in `round` of the queue whose turn it is.
    turn: usize,
    taken_in_turn: usize,
    /// The token of the queue that gave the last message.
    last_served: usize,
    /// How many messages this round has taken. A full quantum counts as a [`LARGE_ROUND`], so that no pause follows it.
    taken_in_round: usize,
    /// Whether a queue gave half its capacity or more in this round.
    was_crowded: bool,
    gathering: Gathering,
    /// Whether the call in progress would wait for a message, and so may as well pause before a round.
    pub(super) may_pause: bool,
}

impl<T> RoundRobin<T> {
    pub(super) fn new(core: Arc<Core<T>>) -> Self {
        let status = Arc::new(ConsumerStatus::default());
        let number = crate::id::unique_number();
        core.consumers.insert(number, Arc::clone(&status));
        let mailbox = Arc::new(Mailbox::new(Arc::clone(&status.ready_set)));
        let ready = ReadySet::new(Arc::clone(&status.ready_set));
        let (requests, is_busy, subscriptions, free_tokens, deleted, round, turn, taken_in_turn, last_served) =
            Default::default();
        Self {
            core,
            mailbox,
            requests,
            status,
            number,
            is_busy,
            blocking_queues: 0,
            subscriptions,
            free_tokens,
            deleted,
            ready,
            round,
            turn,
            taken_in_turn,
            last_served,
            taken_in_round: 0,
            was_crowded: false,
            gathering: Gathering::new(),
            may_pause: false,
        }
    }

    pub(super) fn add(&mut self, subscription: Subscription<T>) {
        let token = self.free_tokens.pop().unwrap_or(self.subscriptions.len());
        self.ready.connect(&subscription.queue.notifier, token);
        if token == self.subscriptions.len() {
            self.subscriptions.push(None);
        }
        self.blocking_queues += usize::from(subscription.queue.limits.blocks());
        self.subscriptions[token] = Some(subscription);
        self.note_kinds_of_queues();
    }

    fn note_kinds_of_queues(&self) {
        let has_queues = self.free_tokens.len() < self.subscriptions.len();
        self.status.has_only_lossy_queues.store(has_queues && self.blocking_queues == 0, Relaxed);
    }

    /// Gives up a queue. Returns whether this consumer had the queue.
    pub(super) fn leave(&mut self, queue: &Arc<Queue<T>>) -> bool {
        let is_ours = |&token: &usize| self.get(token).is_some_and(|ours| Arc::ptr_eq(&ours.queue, queue));
        let token = queue.notifier.token(&epoch::pin()).filter(is_ours);
        token.map(|token| self.remove(token)).is_some()
    }

    fn remove(&mut self, token: usize) {
        if token == self.last_served {
            self.taken_in_turn = 0;
        }
        if let Some(subscription) = self.subscriptions[token].take() {
            self.free_tokens.push(token);
            self.blocking_queues -= usize::from(subscription.queue.limits.blocks());
            self.note_kinds_of_queues();
        }
    }

    fn remove_deleted(&mut self) {
        while let Some(token) = self.deleted.pop() {
            self.remove(token);
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, token: usize) -> Option<&Subscription<T>> {
        self.subscriptions.get(token)?.as_ref()
    }

    pub(super) fn subscriptions(&self) -> impl Iterator<Item = &Subscription<T>> {
        self.subscriptions.iter().flatten()
    }

    /// Joins and leaves queues as other threads have asked, and removes deleted queues.
    #[inline(always)]
    pub(super) fn handle_requests(&mut self) {
        if self.mailbox.requests.has_any(&mut self.requests) || !self.deleted.is_empty() {
            self.handle_requests_now();
        }
    }

    #[cold]
    fn handle_requests_now(&mut self) {
        self.remove_deleted();
        while let Some(request) = self.mailbox.requests.pop(&mut self.requests) {
            match request {
                Request::Join(subscription) => self.add(subscription),
                Request::Leave(queue) => _ = self.leave(&queue),
            }
        }
    }

    /// The next message of the queue whose turn it is, if nothing else needs attention. Nearly all the messages of a
    /// busy consumer come this way.
    #[inline(always)]
    pub(super) fn continue_turn(&mut self, caller: usize) -> Option<Delivery<T>> {
        if !(1..QUANTUM - 1).contains(&self.taken_in_turn) || self.mailbox.requests.has_any(&mut self.requests) {
            return None;
        }
        let subscription = self.subscriptions.get_mut(self.last_served)?.as_mut()?;
        let message = subscription.take_unlocked(&self.core)?;
        self.taken_in_turn += 1;
        self.status.busy_with.store(caller, Relaxed);
        Some(subscription.deliver(message, subscription.missed))
    }

    /// Polls `take`, which calls [`serve`](Self::serve). If the result is pending and there is a waker, the next
    /// message or other change wakes the waker. `caller` identifies the calling thread, and is recorded in
    /// [`ConsumerStatus::busy_with`].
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
            self.status.busy_with.store(caller, Relaxed);
        }
        outcome
    }

    #[inline(never)]
    fn poll_when_empty<R>(
        &mut self,
        waker: Option<&Waker>,
        take: &mut impl FnMut(&mut Self) -> Option<R>,
    ) -> Poll<Result<R, RecvError>> {
        self.remove_deleted();
        if let Some(waker) = waker {
            self.status.ready_set.signal.arm(waker);
        }
        // Read these before the queues are checked again, so that the check finds every message or request that came
        // before.
        let (has_ended, may_get_queues) = (self.core.has_ended(), self.mailbox.has_memberships());
        let has_no_queue =
            |round_robin: &Self| !may_get_queues && round_robin.free_tokens.len() == round_robin.subscriptions.len();
        let mut outcome = Poll::Pending;
        if waker.is_some() || has_ended || has_no_queue(self) {
            self.handle_requests();
            let is_over = has_ended && !self.subscriptions().any(|it| self.core.may_receive_more(&it.queue));
            if let Some(taken) = take(self) {
                outcome = Poll::Ready(Ok(taken));
            } else {
                self.remove_deleted();
                if is_over || has_no_queue(self) {
                    outcome = Poll::Ready(Err(RecvError::Closed));
                }
            }
        }
        if waker.is_some() && outcome.is_ready() {
            self.status.ready_set.signal.disarm();
        }
        if self.is_busy && !matches!(outcome, Poll::Ready(Ok(_))) {
            self.is_busy = false;
            // Release: pairs with the fence in a drain, which then sees all that this thread has published meanwhile.
            self.status.busy_with.store(0, Release);
            self.core.watchers.drains.wake(u64::MAX);
            pace::note_wait();
        }
        outcome
    }

    /// Calls `take` on each queue in turn, until `take` returns something together with the number of messages in it.
    ///
    /// A receiving call sets `may_start_round` once, and passes it to each `serve` that it makes. The call thus starts
    /// one round, and further ones only after large rounds. A batch that went on starting rounds would take each
    /// message as it was published, and would never let messages [gather](super::gathering).
    ///
    /// `None` means that every queue has been found empty since `may_start_round` was set.
    #[inline(always)]
    pub(super) fn serve<R>(
        &mut self,
        may_start_round: &mut bool,
        mut take: impl FnMut(&Core<T>, usize, &mut Subscription<T>) -> Option<(R, usize)>,
    ) -> Option<R> {
        loop {
            let Some(&token) = self.round.get(self.turn) else {
                if !std::mem::take(may_start_round) && self.taken_in_round < LARGE_ROUND {
                    return None;
                }
                self.start_round();
                continue;
            };
            if let Some(subscription) = &mut self.subscriptions[token] {
                if !self.is_busy && !subscription.queue.has_nothing_for(&mut subscription.reader) {
                    // Become busy before the message leaves its queue, so that a drain sees either the message or a
                    // busy consumer. `usize::MAX` matches no thread, and `poll` replaces it with the real caller.
                    self.is_busy = true;
                    self.status.busy_with.store(usize::MAX, Relaxed);
                    fence::release();
                }
                if self.is_busy
                    && let Some((taken, count)) = take(&self.core, token, subscription)
                {
                    (self.last_served, self.taken_in_turn) = (token, self.taken_in_turn + count);
                    if self.taken_in_turn >= QUANTUM {
                        self.ready.put_back(token);
                        self.end_turn();
                    }
                    return Some(taken);
                }
                if subscription.queue.is_deleted() {
                    self.deleted.push(token);
                }
            }
            self.end_turn();
        }
    }

    /// Wraps the message that has just been taken in a delivery from its queue.
    #[inline(always)]
    pub(super) fn deliver(&self, message: Sealed<T>) -> Delivery<T> {
        let subscription = self.get(self.last_served).expect("no queue leaves in the call that it gives a message in");
        subscription.deliver(message, subscription.missed)
    }

    #[inline(never)]
    fn start_round(&mut self) {
        let (messages, was_crowded) = (std::mem::take(&mut self.taken_in_round), std::mem::take(&mut self.was_crowded));
        if self.may_pause && messages > 0 {
            let published = || self.core.tallies.of(&ThreadId::current()).get(Count::Enqueued);
            self.gathering.after_round(messages, was_crowded, published);
        }
        self.round.clear();
        self.turn = 0;
        self.ready.take_into(&mut self.round);
        // `end_turn` prefetches each queue some turns ahead. No turns come before a round's first queues, so those are
        // prefetched here.
        if self.is_busy {
            let first = |count: usize| self.round.iter().take(count).filter_map(|&token| self.get(token));
            first(3 * PREFETCH_STEP).skip(1).for_each(|later| later.queue.prefetch_head());
            first(2 * PREFETCH_STEP).for_each(|later| later.queue.prefetch_slots(&later.reader));
            first(PREFETCH_STEP).for_each(|later| later.queue.prefetch_items(&later.reader));
        }
    }

    /// Moves on to the next queue, and prefetches the queues after it.
    #[inline(never)]
    fn end_turn(&mut self) {
        if self.taken_in_turn > 0
            && let Some(subscription) = &mut self.subscriptions[self.last_served]
        {
            subscription.reader.last_turn = self.taken_in_turn;
            self.was_crowded |= self.taken_in_turn as u64 >= subscription.queue.limits.capacity() / 2;
            self.taken_in_round += if self.taken_in_turn < QUANTUM { self.taken_in_turn } else { LARGE_ROUND };
        }
        (self.turn, self.taken_in_turn) = (self.turn + 1, 0);
        let token_after = |steps: usize| self.round.get(self.turn + steps * PREFETCH_STEP - 1).copied();
        let after = |steps: usize| self.get(token_after(steps)?);
        let Some(next) = after(1) else { return };
        token_after(4)
            .into_iter()
            .for_each(|token| each_line((&raw const self.subscriptions[token]).cast(), 128, prefetch));
        after(3).into_iter().for_each(|later| later.queue.prefetch_head());
        after(2).into_iter().for_each(|later| later.queue.prefetch_slots(&later.reader));
        next.queue.prefetch_items(&next.reader);
    }
}

impl<T> Drop for RoundRobin<T> {
    fn drop(&mut self) {
        self.core.consumers.remove(&self.number);
        self.core.watchers.drains.wake(u64::MAX);
        self.status.ready_set.signal.clear();
        self.mailbox.close();
    }
}
