//! A queue's [`Store`] under its mutex, and how the store works together with the lock-free list.
//!
//! Consumers take from the list only while the store has no message ready. So before a message joins the back of the
//! store, the store *absorbs* the list: it takes over the list's messages, which are older. Publishers of ordinary
//! messages keep pushing to the list meanwhile, and once the store has emptied, the queue is lock-free again.
//!
//! The mutex is held only to move messages in and out. No waker, weigher or destructor runs under it.

use super::limits::ttl;
use super::store::{Place, Queued, Store, level};
use super::{Extras, Flavour, Queue, Rules};
use crate::QueueSettings;
use crate::clock::{NEVER, Stamp, Time};
use crate::engine::message::{Envelope, Sealed};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::sync::{Cursor, Item, Mutex, Notes, epoch, fence, lock};

/// With a TTL of zero, RabbitMQ still gives a message to a consumer that is free. Here consumers fetch their messages,
/// so such a message lives for 250 ms, which is enough for a consumer to wake up on a busy machine.
const ZERO_TTL_GRACE: Time = 250_000_000;
/// The most delayed messages that are released, and the most expired ones that are removed, each time that the timer
/// takes the lock. The limit lets consumers get the lock in between.
const MOST_DUE: usize = 1024;

pub(super) struct Locked<T> {
    store: Mutex<Store<T>>,
    /// These three fields mirror the store's counts, so that they can be read without the lock.
    has_ready: AtomicBool,
    bytes: AtomicU64,
    delayed: AtomicU64,
    /// Works like the sequence number of a seqlock. It turns odd when the store absorbs the list or takes a new or
    /// delayed message, and turns even when the store is empty again. While it is odd, messages can move from the list
    /// to the store, and only a thread that holds the lock can count them.
    phase: AtomicU64,
    /// Whether the store has ever taken the lock of the open run.
    absorbs_runs: AtomicBool,
}

impl<T> Locked<T> {
    pub(super) fn new(settings: &QueueSettings) -> Self {
        let (has_ready, bytes, delayed, phase, absorbs_runs) = Default::default();
        Self { store: Mutex::new(Store::new(settings)), has_ready, bytes, delayed, phase, absorbs_runs }
    }
}

/// What a queue needs to know about an arriving message, apart from the message itself.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Arrival {
    pub(in crate::engine) stamp: Stamp,
    /// The message's weight, which matters only to a queue with a limit in bytes.
    pub(in crate::engine) bytes: u64,
    pub(in crate::engine) delay: Time,
    /// Whether the queue must take the message even if the queue is full and would otherwise refuse it.
    pub(in crate::engine) is_forced: bool,
}

/// Where in its queue a message goes when a consumer puts it back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Return {
    InPlace,
    ToBack,
    /// To the back, after this delay.
    After(Time),
}

impl<T> Queue<T> {
    /// Runs `work` on the store under the lock. Then sets the timer, updates the fields that mirror the store, and
    /// fences.
    pub(super) fn with_store<R>(&self, rules: &Rules<T>, work: impl FnOnce(&mut Store<T>) -> R) -> R {
        let locked = &self.extras().locked;
        let mut store = lock(&locked.store);
        self.note_possible_loss();
        let output = work(&mut store);
        // The timer is only ever moved earlier. One that fires too early is just set again, which costs less than
        // moving it for every message.
        let due = store.next_due(self.raw_outflow());
        if due < store.timer.as_ref().map_or(NEVER, |timer| timer.due) {
            store.timer = Some(rules.clock.wake_at(due, rules.timer_waker(self.id())));
        }
        locked.has_ready.store(store.ready_count > 0, Release);
        locked.bytes.store(store.bytes, Relaxed);
        locked.delayed.store(store.delayed_count, Relaxed);
        let phase = locked.phase.load(Relaxed);
        if phase % 2 == 1 && store.is_empty() {
            locked.phase.store(phase + 1, Release);
        }
        drop(store);
        fence::full();
        output
    }

    /// Reads the store under the lock.
    pub(super) fn read_store<R>(&self, read: impl FnOnce(&Store<T>) -> R) -> R {
        read(&lock(&self.extras().locked.store))
    }

    /// [`with_store`](Self::with_store), after absorbing the open run. That run is older than all the list's messages.
    fn with_open_run_in_store<R>(&self, rules: &Rules<T>, work: impl FnOnce(&mut Store<T>) -> R) -> R {
        if self.limits.flavour != Flavour::Runs {
            return self.with_store(rules, work);
        }
        self.extras().locked.absorbs_runs.store(true, Relaxed);
        fence::full();
        let mut opened = self.outflow.opened.lock();
        self.with_store(rules, |store| {
            if let Some(run) = opened.take() {
                let notes = Notes { hint: 0, time: self.inflow.open_run_time.load(Relaxed) };
                self.took_from_run(&mut opened, 0);
                self.push_from_list(store, run, self.list.head() - 1, notes);
            }
            work(store)
        })
    }

    /// Makes the phase odd, so that other threads count this queue's messages under the lock. The caller holds that
    /// lock.
    fn begin_moving(&self) {
        let phase = &self.extras().locked.phase;
        phase.store(phase.load(Relaxed) | 1, Relaxed);
        fence::release();
    }

    /// Moves items from the list to the store, until the store has `wanted` messages ready or the list is empty.
    fn absorb(&self, store: &mut Store<T>, wanted: u64) {
        let (end, mut cursor) = (self.list.tail(&epoch::pin()), Cursor::default());
        if store.ready_count >= wanted || self.list.head() >= end {
            return;
        }
        self.begin_moving();
        // Set before the first pop, so that no consumer overtakes the absorbed messages by taking the list's next one.
        self.extras().locked.has_ready.store(true, Relaxed);
        let mut items = 0;
        while store.ready_count < wanted
            && let Some((position, item)) = self.list.pop_before(end, &mut cursor)
        {
            match item {
                Item::One(message) => self.push_from_list(store, [message], position, cursor.notes_at(position)),
                Item::Run(run) => self.push_from_list(store, run.open(), position, cursor.notes_at(position)),
            }
            items += 1;
        }
        // The list's head has counted these items as gone, but they are still in the queue.
        self.extras().outflow.fetch_sub(items, Relaxed);
    }

    fn push_from_list(
        &self,
        store: &mut Store<T>,
        messages: impl IntoIterator<Item = Sealed<T>>,
        position: u64,
        notes: Notes,
    ) {
        for (message, offset) in messages.into_iter().zip(0..) {
            store.push(self.queued_from_list(message, Place::in_list(position, offset), notes));
        }
    }

    #[inline(always)]
    pub(super) fn queued_from_list(&self, message: Sealed<T>, place: Place, notes: Notes) -> Queued<T> {
        let level = level(self.entry.settings.priorities, None);
        Queued { place, ..Queued::new(message, level, notes.time, self.refusals_in(notes)) }
    }

    /// Absorbs the whole list if the store has messages with priorities, since the list's messages may then have to be
    /// delivered before some of the store's.
    fn absorb_for_priorities(&self, store: &mut Store<T>) {
        if store.has_priorities() {
            self.absorb(store, u64::MAX);
        }
    }

    /// Adds a message behind all others. The caller has absorbed the list.
    fn push_to_back(&self, store: &mut Store<T>, queued: Queued<T>, joined: Stamp) {
        let place = store.place_at_back(self.list.head());
        store.push(Queued { place, joined, ..queued });
    }

    fn pop_front(&self, store: &mut Store<T>) -> Option<Queued<T>> {
        store.pop(self.raw_outflow()).inspect(|_| self.count_outflow(1))
    }

    /// Whether the store has a message ready, so that the list's messages have to wait.
    #[inline(always)]
    pub(in crate::engine) fn has_locked(&self) -> bool {
        self.extras_if_any().is_some_and(|extras| extras.locked.has_ready.load(Acquire))
    }

    /// Whether the store has a message ready, or has ever taken a new or absorbed one. If so, a consumer that got
    /// nothing from the list must check again, because the messages may just have moved to the store.
    #[inline(always)]
    pub(in crate::engine) fn has_used_store(&self) -> bool {
        self.has_locked() || self.phase() != 0
    }

    /// Whether the holder of the open run's lock may be the store and not a purge.
    pub(super) fn absorbs_runs(&self) -> bool {
        // Pairs with the fence in `with_open_run_in_store`, for a caller that has found that lock taken.
        fence::acquire();
        self.extras_if_any().is_some_and(|extras| extras.locked.absorbs_runs.load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn phase(&self) -> u64 {
        self.extras_if_any().map_or(0, |extras| extras.locked.phase.load(Acquire))
    }

    /// Whether no message has moved from the list to the store since [`phase`](Self::phase) returned this number.
    #[inline(always)]
    pub(super) fn is_settled_since(&self, phase: u64) -> bool {
        // Pairs with the fence in `begin_moving`: a thread that has seen a message move also sees the new phase.
        fence::acquire();
        phase.is_multiple_of(2) && self.phase() == phase
    }

    /// How many messages, ready or delayed, fill the queue now: its capacity, plus the delayed messages that its delay
    /// allowance covers.
    #[inline]
    pub(super) fn room_in_all(&self) -> u64 {
        let allowed = |extras: &Extras<T>| extras.locked.delayed.load(Relaxed).min(self.limits.delay_allowance());
        self.limits.capacity() + self.extras_if_any().map_or(0, allowed)
    }

    fn max_bytes(&self) -> u64 {
        self.entry.settings.max_bytes.filter(|_| self.limits.is_weighed).unwrap_or(u64::MAX)
    }

    /// Whether the queue has reached its limit in bytes.
    #[inline(always)]
    pub(super) fn is_too_heavy(&self) -> bool {
        self.limits.is_weighed && self.extras().locked.bytes.load(Relaxed) >= self.max_bytes()
    }

    /// Whether the queue has passed its limit in bytes.
    pub(super) fn is_over_in_bytes(&self) -> bool {
        self.limits.is_weighed && self.extras().locked.bytes.load(Relaxed) > self.max_bytes()
    }

    /// Whether the message must go into the store, because the list could not keep its order, deadline or weight.
    #[inline]
    pub(super) fn needs_store(&self, message: &Envelope<T>, arrival: Arrival) -> bool {
        let priorities = self.entry.settings.priorities;
        self.limits.flavour == Flavour::Locked
            || arrival.delay > 0
            || message.ttl().is_some()
            || level(priorities, message.priority()) != level(priorities, None)
    }

    /// Adds a new message to the store and returns the new inflow, unless the queue is full and refuses the message.
    pub(super) fn push_locked(&self, message: Sealed<T>, arrival: Arrival, rules: &Rules<T>) -> Result<u64, Sealed<T>> {
        self.with_open_run_in_store(rules, |store| {
            let (inflow, bytes) = (self.inflow() + 1, if self.limits.is_weighed { arrival.bytes } else { 0 });
            let overflows = inflow > self.raw_outflow() + self.limits.capacity()
                || store.bytes.saturating_add(bytes) > self.max_bytes();
            if overflows && self.limits.refuses() && !arrival.is_forced {
                return Err(message);
            }
            self.begin_moving();
            if arrival.delay == 0 {
                self.absorb(store, u64::MAX);
            }
            let level = level(self.entry.settings.priorities, message.priority());
            let expires = self.expiry(&message, arrival.delay, store.ready_count, rules);
            let queued = Queued { expires, bytes, ..Queued::new(message, level, arrival.stamp, self.refusals()) };
            if arrival.delay == 0 {
                self.push_to_back(store, queued, arrival.stamp);
            } else {
                let place = store.place_at_back(self.list.tail(&epoch::pin()));
                store.delay(Queued { place, ..queued }, rules.clock.after(arrival.delay));
            }
            self.inflow.extra.fetch_add(1, Relaxed);
            Ok(inflow)
        })
    }

    /// When a new message expires: by the shorter of its own TTL and the queue's, counted from the end of its delay.
    fn expiry(&self, message: &Envelope<T>, delay: Time, messages_ahead: u64, rules: &Rules<T>) -> Time {
        let free_consumers = || u64::from(self.consumers()).saturating_sub(self.held());
        let ttl = match ttl(self.entry.settings.message_ttl).min(ttl(message.ttl())) {
            NEVER => return NEVER,
            0 if rules.clock.is_real() && messages_ahead < free_consumers() => ZERO_TTL_GRACE,
            ttl => ttl,
        };
        rules.clock.after(delay).saturating_add(ttl)
    }

    /// Puts back a message that a consumer has had, whatever the limits say. Returns the new inflow.
    pub(in crate::engine) fn put_back(&self, queued: Queued<T>, how: Return, rules: &Rules<T>) -> u64 {
        self.with_store(rules, |store| {
            match how {
                Return::InPlace => store.put_back(queued),
                Return::ToBack => {
                    self.absorb(store, u64::MAX);
                    self.push_to_back(store, queued, rules.clock.stamp());
                }
                Return::After(delay) => {
                    self.begin_moving();
                    store.delay(queued, rules.clock.after(delay));
                }
            }
            self.inflow.returned.fetch_add(1, Relaxed);
            self.inflow()
        })
    }

    /// Takes the store's next ready message. Also returns the outflow, including that message.
    #[inline(always)]
    pub(in crate::engine) fn pop_locked(&self, rules: &Rules<T>) -> Option<(Queued<T>, u64)> {
        if self.has_locked() { self.pop_under_lock(rules) } else { None }
    }

    #[inline(never)]
    fn pop_under_lock(&self, rules: &Rules<T>) -> Option<(Queued<T>, u64)> {
        self.with_store(rules, |store| {
            self.absorb_for_priorities(store);
            self.pop_front(store).map(|queued| (queued, self.raw_outflow()))
        })
    }

    /// [`pop_excess`](Self::pop_excess), for when the store may have the oldest message.
    pub(super) fn pop_locked_excess(&self, inflow: u64, rules: &Rules<T>) -> Option<Sealed<T>> {
        self.with_store(rules, |store| {
            self.absorb_for_priorities(store);
            if store.delayed_count > 0 {
                // The oldest delayed message is compared with the oldest ready one.
                self.absorb(store, 1);
            }
            let outflow = self.raw_outflow();
            if inflow <= outflow + self.limits.capacity() && store.bytes <= self.max_bytes() {
                return None;
            }
            let Some(oldest) = store.pop_oldest(outflow) else {
                return self.pop_excess_from_list(inflow, &mut Cursor::default(), || true);
            };
            self.count_outflow(1);
            Some(oldest.message)
        })
    }

    /// Makes ready the delayed messages that are due, and moves expired messages to `expired`, up to [`MOST_DUE`] of
    /// each. The timer fires again for the rest. Returns how many messages have become ready.
    pub(in crate::engine) fn handle_due(&self, rules: &Rules<T>, expired: &mut Vec<Sealed<T>>) -> u64 {
        self.with_open_run_in_store(rules, |store| {
            let (now, stamp, mut released) = (rules.clock.now(), rules.clock.stamp(), 0);
            while released < MOST_DUE
                && let Some(queued) = store.pop_delayed(now)
            {
                if released == 0 {
                    self.absorb(store, u64::MAX);
                }
                self.push_to_back(store, queued, stamp);
                released += 1;
            }
            self.absorb_for_priorities(store);
            while expired.len() < MOST_DUE && store.front(self.raw_outflow()).is_some_and(|it| it.expires <= now) {
                expired.extend(self.pop_front(store).map(|queued| queued.message));
            }
            store.timer = None;
            released as u64
        })
    }

    /// Moves the open run to the store, where any consumer can take its messages one by one. If the store then has no
    /// message ready, moves the list's next item too.
    pub(super) fn absorb_next(&self, rules: &Rules<T>) {
        self.with_open_run_in_store(rules, |store| self.absorb(store, 1));
    }

    /// Returns new references to the next `most` messages, which stay in the queue. They are absorbed first, because a
    /// message in the list cannot be read without being taken.
    pub(in crate::engine) fn peek(&self, most: usize, rules: &Rules<T>) -> Vec<Sealed<T>> {
        self.with_open_run_in_store(rules, |store| {
            self.absorb_for_priorities(store);
            // Some of the store's messages may have expired, and the list has to make up for those.
            self.absorb(store, store.expiring_count.saturating_add(most as u64));
            let unexpired = store.iter(self.raw_outflow()).filter(|queued| !queued.has_expired(rules));
            unexpired.take(most).map(|queued| queued.message.clone()).collect()
        })
    }

    /// Takes out every message, in the order of their delivery. The caller has taken out the open run.
    pub(super) fn purge_locked(&self, items: &mut Vec<Item<Envelope<T>>>, rules: &Rules<T>) {
        self.with_store(rules, |store| {
            self.absorb_for_priorities(store);
            items.extend(std::iter::from_fn(|| self.pop_front(store)).map(|queued| Item::One(queued.message)));
            self.purge_list(items);
            while let Some(queued) = store.pop_delayed(NEVER) {
                self.count_outflow(1);
                items.push(Item::One(queued.message));
            }
            store.timer = None;
        });
    }
}
