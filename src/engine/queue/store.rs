//! The store: the part of a queue for the messages that a first-in, first-out list cannot hold. Those messages have a
//! priority, a deadline or a *weight* (a size that counts towards a limit in bytes), wait for a delay to end, or have
//! been put back by a consumer.
//!
//! The store keeps a deque for each priority *level*, a sorted map of the messages that were put back, and heaps of
//! delayed messages. It is plain single-threaded code, which holds RabbitMQ's rules for the order of messages. Adding
//! or removing a message takes logarithmic time at most. [`locked`](super::locked) joins the store to the queue's list.

use super::Rules;
use crate::clock::{NEVER, Stamp, Time, Timer};
use crate::engine::message::{Envelope, Sealed};
use crate::settings::Priorities;
use crate::{QueueSettings, QueueType};
use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

/// Delayed messages that fall due in the same millisecond share a heap. One heap for a million messages would miss the
/// cache at nearly every level.
const BUCKET: Time = 1_000_000;
/// The lowest priority that a queue with [`Priorities::HighAndNormal`] counts as high, as in RabbitMQ's quorum queues.
const LOWEST_HIGH_PRIORITY: u8 = 5;
/// A level keeps room for this many messages when it empties, so that a short queue does not allocate for each one.
const KEPT_CAPACITY: usize = 64;

/// A sort key that orders a queue's messages by when they joined its back, whether in the list or in the store. The
/// first number is odd for a message from the list, and even for one that joined the store between two of the list's
/// positions. The second number breaks ties: it is the message's offset in its run, or the store's serial number.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(u64, u64);

impl Place {
    /// The place of a message from the list, by its item's position and its offset in that item's run.
    pub(super) fn in_list(position: u64, offset: u64) -> Self {
        Self(2 * position + 1, offset)
    }
}

/// A message, with the state that one queue keeps for it.
pub(in crate::engine) struct Queued<T> {
    pub(in crate::engine) message: Sealed<T>,
    /// How many times the message has been put back.
    pub(in crate::engine) returns: u32,
    /// How many of those times count towards the delivery limit.
    pub(in crate::engine) failures: u32,
    /// How many times a consumer has dropped the message without acknowledging it, rejecting it or putting it back.
    pub(in crate::engine) abandonments: u8,
    /// How many messages the queue had refused when this one came.
    pub(in crate::engine) refusals: u64,
    pub(super) place: Place,
    /// The message's priority, reduced to the levels that this queue has.
    pub(super) level: u8,
    /// When the message joined the back of the queue.
    pub(super) joined: Stamp,
    pub(super) expires: Time,
    pub(super) bytes: u64,
}

impl<T> Queued<T> {
    #[inline(always)]
    pub(super) fn new(message: Sealed<T>, level: u8, joined: Stamp, refusals: u64) -> Self {
        let (returns, failures, abandonments, place, bytes) = Default::default();
        Self { message, returns, failures, abandonments, refusals, place, level, joined, expires: NEVER, bytes }
    }

    /// Whether the message's TTL has run out. The queue's timer may not have removed the message yet.
    #[inline(always)]
    pub(in crate::engine) fn has_expired(&self, rules: &Rules<T>) -> bool {
        self.expires != NEVER && self.expires < rules.clock.now()
    }

    pub(in crate::engine) fn try_into_payload(self) -> Result<T, Self> {
        Envelope::try_into_payload(self.message).map_err(|message| Self { message, ..self })
    }
}

/// The level that a queue gives to a message of this priority.
#[inline(always)]
pub(super) fn level(priorities: Priorities, priority: Option<u8>) -> u8 {
    match priorities {
        Priorities::Ignored => 0,
        Priorities::Strict { max, default } => priority.unwrap_or(default).min(max),
        Priorities::HighAndNormal => priority.is_some_and(|priority| priority >= LOWEST_HIGH_PRIORITY).into(),
    }
}

/// A message that waits for its delay to end. The one that is due first compares as the greatest, because `BinaryHeap`
/// is a max-heap.
struct Delayed<T> {
    /// When the message is due, and a serial number that keeps messages with the same time in order.
    order: Reverse<(Time, u64)>,
    queued: Queued<T>,
}

impl<T> Ord for Delayed<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.order.cmp(&other.order)
    }
}

impl<T> PartialOrd for Delayed<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Delayed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl<T> Eq for Delayed<T> {}

/// Which part of the store the next message comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Returned,
    Level(usize),
}

pub(super) struct Store<T> {
    priorities: Priorities,
    /// A quorum queue delivers the messages that have been put back before any other, in the order in which they were
    /// put back. A classic queue goes by priority first, and then by their old places.
    serves_returns_first: bool,
    /// A quorum queue that puts a returned message at the back also forgets the message's priority.
    demotes_returns: bool,
    /// Messages that have been put back ahead of the others of their level, in the order of their delivery.
    returned: BTreeMap<(Reverse<u8>, Place), Queued<T>>,
    /// The other messages that are ready, by level. No level above `highest` has any.
    levels: Vec<VecDeque<Queued<T>>>,
    highest: usize,
    /// The delayed messages, in one heap for each [`BUCKET`] of time.
    delayed: BTreeMap<Time, BinaryHeap<Delayed<T>>>,
    serial: u64,
    /// How many of the messages that have left the queue came from `returned` or `delayed`. The outflow minus this
    /// count is the *turn*, by which [`choose`](Self::choose) alternates between high and normal priority.
    taken_out_of_turn: u64,

    pub(super) ready_count: u64,
    pub(super) delayed_count: u64,
    /// How many of the messages have a deadline.
    pub(super) expiring_count: u64,
    /// The weight of all the messages, ready or delayed.
    pub(super) bytes: u64,
    /// The queue's timer, which fires no later than [`next_due`](Self::next_due).
    pub(super) timer: Option<Timer>,
}

impl<T> Store<T> {
    pub(super) fn new(settings: &QueueSettings) -> Self {
        Self {
            priorities: settings.priorities,
            serves_returns_first: settings.queue_type == QueueType::Quorum,
            demotes_returns: settings.requeues_to_back,
            returned: BTreeMap::new(),
            levels: Vec::new(),
            highest: 0,
            delayed: BTreeMap::new(),
            serial: 0,
            taken_out_of_turn: 0,
            ready_count: 0,
            delayed_count: 0,
            expiring_count: 0,
            bytes: 0,
            timer: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ready_count + self.delayed_count == 0
    }

    /// Whether a ready message has another level than the default, so that messages are not delivered in their order of
    /// arrival.
    pub(super) fn has_priorities(&self) -> bool {
        let ordinary = self.levels.get(usize::from(level(self.priorities, None))).map_or(0, VecDeque::len);
        self.ready_count > (ordinary + self.returned.len()) as u64
    }

    /// A place behind all the store's messages and the list's items before `position`, but ahead of the item at
    /// `position`.
    pub(super) fn place_at_back(&mut self, position: u64) -> Place {
        self.serial += 1;
        Place(2 * position, self.serial)
    }

    /// Adds a message behind the others of its level.
    pub(super) fn push(&mut self, mut queued: Queued<T>) {
        if self.demotes_returns && queued.returns > 0 {
            queued.level = level(self.priorities, None);
        }
        self.count_in(&queued);
        self.ready_count += 1;
        let level = usize::from(queued.level);
        if self.levels.len() <= level {
            self.levels.resize_with(level + 1, VecDeque::new);
        }
        self.highest = self.highest.max(level);
        self.levels[level].push_back(queued);
    }

    /// Adds a message that a consumer has had, ahead of those that no consumer has had.
    pub(super) fn put_back(&mut self, queued: Queued<T>) {
        self.count_in(&queued);
        self.ready_count += 1;
        self.serial += 1;
        let (rank, place) =
            if self.serves_returns_first { (u8::MAX, Place(0, self.serial)) } else { (queued.level, queued.place) };
        self.returned.insert((Reverse(rank), place), queued);
    }

    pub(super) fn delay(&mut self, queued: Queued<T>, due: Time) {
        self.count_in(&queued);
        (self.delayed_count, self.serial) = (self.delayed_count + 1, self.serial + 1);
        self.delayed.entry(due / BUCKET).or_default().push(Delayed { order: Reverse((due, self.serial)), queued });
    }

    /// The message that is delivered next. `outflow` is how many messages have left the queue so far.
    pub(super) fn front(&self, outflow: u64) -> Option<&Queued<T>> {
        match self.next_source(outflow)? {
            Source::Returned => self.returned.values().next(),
            Source::Level(level) => self.levels[level].front(),
        }
    }

    /// Removes the [`front`](Self::front).
    pub(super) fn pop(&mut self, outflow: u64) -> Option<Queued<T>> {
        let queued = match self.next_source(outflow)? {
            Source::Returned => {
                self.taken_out_of_turn += 1;
                self.returned.pop_first()?.1
            }
            Source::Level(level) => self.pop_level(level)?,
        };
        self.ready_count -= 1;
        Some(self.count_out(queued))
    }

    fn pop_level(&mut self, level: usize) -> Option<Queued<T>> {
        let messages = &mut self.levels[level];
        let queued = messages.pop_front();
        if messages.capacity() > 4 * messages.len().max(KEPT_CAPACITY) {
            messages.shrink_to(2 * messages.len());
        }
        while self.highest > 0 && self.levels[self.highest].is_empty() {
            self.highest -= 1;
        }
        queued
    }

    fn next_source(&self, outflow: u64) -> Option<Source> {
        let returned = self.returned.keys().next().map(|&(Reverse(rank), _)| rank);
        let turn = outflow.wrapping_sub(self.taken_out_of_turn);
        self.choose(returned, self.highest, turn, |level| self.levels.get(level)?.front())
    }

    /// Chooses the next message by RabbitMQ's rules. `turn` is how many messages have been taken from the levels.
    fn choose<'a>(
        &self,
        returned_rank: Option<u8>,
        highest: usize,
        turn: u64,
        front: impl Fn(usize) -> Option<&'a Queued<T>>,
    ) -> Option<Source>
    where
        T: 'a,
    {
        if returned_rank.is_some_and(|rank| usize::from(rank) >= highest) {
            return Some(Source::Returned);
        }
        let first = front(highest)?;
        // Every third turn goes to a normal message, unless the high one has waited longer.
        let is_normal_turn = self.priorities == Priorities::HighAndNormal && turn % 3 == 2;
        let yields = is_normal_turn && front(0).is_some_and(|normal| normal.place < first.place);
        Some(Source::Level(if yields { 0 } else { highest }))
    }

    /// The ready messages, in the order in which [`pop`](Self::pop) would remove them.
    pub(super) fn iter(&self, outflow: u64) -> impl Iterator<Item = &Queued<T>> {
        let (mut returned, mut taken) = (self.returned.iter().peekable(), vec![0; self.levels.len()]);
        let (mut highest, mut turn) = (self.highest, outflow.wrapping_sub(self.taken_out_of_turn));
        std::iter::from_fn(move || {
            let front = |level: usize| self.levels.get(level)?.get(taken[level]);
            while highest > 0 && front(highest).is_none() {
                highest -= 1;
            }
            let returned_rank = returned.peek().map(|&(&(Reverse(rank), _), _)| rank);
            let Source::Level(level) = self.choose(returned_rank, highest, turn, front)? else {
                return returned.next().map(|(_, queued)| queued);
            };
            let queued = front(level);
            (taken[level], turn) = (taken[level] + 1, turn.wrapping_add(1));
            queued
        })
    }

    /// Removes the message that a full queue drops: the front, or the next delayed message if that one is older.
    pub(super) fn pop_oldest(&mut self, outflow: u64) -> Option<Queued<T>> {
        let delayed = self.next_delayed().map(|delayed| delayed.queued.place);
        if delayed.is_some_and(|delayed| self.front(outflow).is_none_or(|front| delayed < front.place)) {
            self.taken_out_of_turn += 1;
            return self.pop_delayed(NEVER);
        }
        self.pop(outflow)
    }

    /// Removes the delayed message that is due first, if it is due by this time.
    pub(super) fn pop_delayed(&mut self, time: Time) -> Option<Queued<T>> {
        let mut bucket = self.delayed.first_entry()?;
        bucket.get().peek().filter(|first| first.due() <= time)?;
        let Delayed { queued, .. } = bucket.get_mut().pop()?;
        if bucket.get().is_empty() {
            bucket.remove();
        }
        self.delayed_count -= 1;
        Some(self.count_out(queued))
    }

    fn next_delayed(&self) -> Option<&Delayed<T>> {
        self.delayed.values().next()?.peek()
    }

    /// When the front message expires or a delay ends, whichever is first. As in RabbitMQ, a message expires only at
    /// the front.
    pub(super) fn next_due(&self, outflow: u64) -> Time {
        let expiry = self.front(outflow).map_or(NEVER, |queued| queued.expires);
        expiry.min(self.next_delayed().map_or(NEVER, Delayed::due))
    }

    /// The arrival times of the candidates for the oldest ready message: the front of each level, and the first of the
    /// messages that were put back at each priority.
    pub(super) fn oldest_stamps(&self) -> impl Iterator<Item = Stamp> {
        let fronts = self.levels.iter().filter_map(VecDeque::front);
        let next_rank = |&(&(rank, _), _): &(_, _)| self.returned.range((rank, Place(u64::MAX, u64::MAX))..).next();
        let returned = std::iter::successors(self.returned.first_key_value(), next_rank);
        returned.map(|(_, queued)| queued).chain(fronts).map(|queued| queued.joined)
    }

    fn count_in(&mut self, queued: &Queued<T>) {
        self.bytes = self.bytes.saturating_add(queued.bytes);
        self.expiring_count += u64::from(queued.expires != NEVER);
    }

    fn count_out(&mut self, queued: Queued<T>) -> Queued<T> {
        self.bytes = self.bytes.saturating_sub(queued.bytes);
        self.expiring_count -= u64::from(queued.expires != NEVER);
        queued
    }
}

impl<T> Delayed<T> {
    fn due(&self) -> Time {
        self.order.0.0
    }
}
