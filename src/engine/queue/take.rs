//! The consumers' end of a queue: taking messages, prefetching the next ones, and purging.
//!
//! A message in a slot of its own is taken with one compare-and-swap on the list's head. A sole consumer that pops a
//! run keeps the rest of it in the queue as the *open run*, under a lock, so that a purge or a later consumer can still
//! find those messages. Shared consumers move a run into the store instead.
//!
//! A call that takes a message fences afterwards, as [`Queue::report_room`] requires. The exception is a take from the
//! open run, for which see [`Queue::is_taking_from_run`].

use super::store::Place;
use super::{Queue, Queued, Rules};
use crate::ablation::Speedup;
use crate::clock::Stamp;
use crate::cpu::prefetch;
use crate::engine::message::{Envelope, Sealed};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Cursor, HeapHint, Item, NoSingle, Opened, Run, TryLockGuard, epoch, fence};

/// A message is prefetched this many messages before it is taken, which is long enough for a cache line to come from
/// the farthest core.
const PREFETCH_AHEAD: usize = 8;
/// A slot is prefetched this many messages before it is taken. The slot holds the message's address, so it must be in
/// the cache well before the message is prefetched.
const SLOTS_AHEAD: usize = 4 * PREFETCH_AHEAD;

/// A sole consumer's private state for reading one queue.
pub(in crate::engine) struct Reader {
    pub(super) cursor: Cursor,
    /// Whether the queue may have an open run. If it has none, the consumer need not take the run's lock.
    may_be_in_run: bool,
    /// The position of the first item that the last take removed from the list.
    pub(super) position: u64,
    /// When the last run that this reader took was pushed.
    run_time: Option<Stamp>,
    /// How many messages the consumer took in this queue's last *turn*, that is, before it last moved on to its next
    /// queue. About as many slots are prefetched for the next turn, since loading an empty slot would take its cache
    /// line from the producer.
    pub(in crate::engine) last_turn: usize,
}

impl Reader {
    pub(in crate::engine) fn new() -> Self {
        // An earlier consumer may have left a run open.
        Self { cursor: Cursor::default(), may_be_in_run: true, position: 0, run_time: None, last_turn: 0 }
    }
}

/// Consecutive messages that have been taken together.
pub(in crate::engine) enum Chunk<T> {
    /// This many messages have been appended to the caller's `Vec`.
    Singles(usize),
    /// A whole run, which has not been opened.
    Run(Run<Envelope<T>>),
}

impl<T> Chunk<T> {
    #[inline(always)]
    pub(in crate::engine) fn len(&self) -> usize {
        match self {
            Self::Singles(count) => *count,
            Self::Run(run) => run.as_slice().len(),
        }
    }
}

/// The messages that a purge has taken out, in the order of delivery.
pub(in crate::engine) type Purged<T> = Vec<Item<Envelope<T>>>;

impl<T> Queue<T> {
    #[inline(always)]
    pub(in crate::engine) fn is_empty(&self, cursor: &mut Cursor) -> bool {
        // Check the list first, because messages move from the list to the store.
        self.list.is_empty(cursor) && !self.has_locked()
    }

    #[inline(always)]
    pub(in crate::engine) fn has_nothing_for(&self, reader: &mut Reader) -> bool {
        !reader.may_be_in_run && self.is_empty(&mut reader.cursor)
    }

    /// Whether a sole consumer that has just got no message should try again at once. It should not while a purge holds
    /// the open run's lock, since the purge wakes the consumer when it ends.
    pub(in crate::engine) fn is_worth_another_try(&self, reader: &mut Reader) -> bool {
        !self.is_empty(&mut reader.cursor) && (!self.outflow.opened.is_locked() || self.absorbs_runs())
    }

    /// Whether a consumer may be taking a message from the open run just now.
    ///
    /// Such a consumer fences when it takes the run's lock, but not again after it has made room. So the consumer can
    /// fail to see a publisher that starts to wait meanwhile, and that publisher can fail to see the room. A publisher
    /// that gets `true` must therefore try again without waiting to be woken.
    pub(in crate::engine) fn is_taking_from_run(&self) -> bool {
        self.outflow.opened.is_locked()
    }

    #[inline(always)]
    pub(in crate::engine) fn prefetch_head(&self) {
        prefetch(&raw const self.outflow);
        prefetch(&raw const self.limits);
    }

    #[inline(always)]
    pub(in crate::engine) fn prefetch_slots(&self, reader: &Reader) {
        self.list.prefetch_slots(reader.last_turn.clamp(1, SLOTS_AHEAD), &reader.cursor);
    }

    #[inline(always)]
    pub(in crate::engine) fn prefetch_items(&self, reader: &Reader) {
        let first = (self.list.head()..).take(PREFETCH_AHEAD);
        first.map_while(|position| reader.cursor.addresses_at(position)).for_each(prefetch_message::<T>);
    }

    /// Takes the oldest message, unless that message is in the store. While a purge is under way this may return
    /// `None`, and the purge wakes the consumer when it ends.
    #[inline(always)]
    pub(in crate::engine) fn take(&self, reader: &mut Reader) -> Option<Sealed<T>> {
        match self.take_single(reader) {
            Ok(message) => Some(message),
            Err(NoSingle::Empty) => None,
            Err(NoSingle::RunIsNext) => self.take_under_lock(reader),
        }
    }

    /// Takes the oldest message, if it has a slot of its own.
    #[inline(always)]
    fn take_single(&self, reader: &mut Reader) -> Result<Sealed<T>, NoSingle> {
        if reader.may_be_in_run {
            return Err(NoSingle::RunIsNext);
        }
        let (position, message) = self.list.pop_single(&mut reader.cursor, || !self.has_locked())?;
        fence::after_rmw();
        reader.position = position;
        prefetch_after::<T>(position, &reader.cursor);
        if reader.last_turn > SLOTS_AHEAD {
            reader.cursor.prefetch_slot(position + SLOTS_AHEAD as u64);
        }
        Ok(message)
    }

    /// Takes the lock of the open run. Returns `None` if a purge holds the lock. If the store may be the holder, this
    /// waits instead, because the store holds the lock only for a moment and wakes no consumer afterwards.
    #[inline(always)]
    fn lock_open_run(&self) -> Option<TryLockGuard<'_, Option<Opened<Envelope<T>>>>> {
        self.outflow.opened.try_lock().or_else(|| self.absorbs_runs().then(|| self.outflow.opened.lock()))
    }

    /// Takes the next message from the open run, or else from the list's next item.
    #[inline]
    fn take_under_lock(&self, reader: &mut Reader) -> Option<Sealed<T>> {
        let mut opened = self.lock_open_run()?;
        let message = if let Some(run) = &mut *opened {
            run.ahead(PREFETCH_AHEAD).into_iter().for_each(|later| Envelope::<T>::prefetch_to_receive(later.address()));
            if std::mem::needs_drop::<T>() {
                run.ahead(PREFETCH_AHEAD / 2).into_iter().for_each(|sooner| sooner.heap_hint().prefetch());
            }
            let message = run.next();
            self.took_from_run(&mut opened, 1);
            message
        } else {
            self.pop_item(reader).map(|item| self.unpack(item, &mut opened))
        };
        reader.may_be_in_run = opened.is_some();
        message
    }

    /// Pops the list's oldest item, unless the store has a message ready, which comes first.
    fn pop_item(&self, reader: &mut Reader) -> Option<Item<Envelope<T>>> {
        let (position, item) = self.list.pop_if(&mut reader.cursor, |_| !self.has_locked())?;
        fence::after_rmw();
        reader.position = position;
        if let Item::Run(_) = item {
            // Write the time only when it changes, since the field is on the producers' cache line.
            let time = reader.cursor.notes_at(position).time;
            if reader.run_time.replace(time) != Some(time) {
                self.inflow.open_run_time.store(time, Relaxed);
            }
        }
        Some(item)
    }

    /// Returns an item's first message. If the item is a run, the rest becomes the open run.
    #[inline(always)]
    fn unpack(&self, item: Item<Envelope<T>>, opened: &mut Option<Opened<Envelope<T>>>) -> Sealed<T> {
        match item {
            Item::One(message) => message,
            Item::Run(run) => {
                let ahead = run.as_slice().iter().take(PREFETCH_AHEAD + 1);
                ahead.for_each(|message| Envelope::<T>::prefetch_to_receive(message.address()));
                let first = opened.insert(run.open()).next().expect("a run has several messages");
                self.took_from_run(opened, 0);
                first
            }
        }
    }

    /// Adds `count` messages from a run to the outflow, and removes the open run if it is used up. The caller holds the
    /// run's lock.
    #[inline(always)]
    pub(super) fn took_from_run(&self, opened: &mut Option<Opened<Envelope<T>>>, count: usize) {
        opened.take_if(|run| run.len() == 0);
        let taken = (self.outflow.from_runs.load(Relaxed) >> 1) + count as u64;
        self.outflow.from_runs.store(taken << 1 | u64::from(opened.is_some()), Relaxed);
    }

    /// Takes up to `most` of the oldest messages, unless the next message is in the store.
    #[inline]
    pub(in crate::engine) fn take_chunk(
        &self,
        reader: &mut Reader,
        most: usize,
        singles: &mut Vec<Sealed<T>>,
    ) -> Option<Chunk<T>> {
        let before = singles.len();
        let popped = match reader.may_be_in_run {
            true => Err(NoSingle::RunIsNext),
            false => self.list.pop_singles(most, &mut reader.cursor, || !self.has_locked(), singles),
        };
        match popped {
            Ok(position) => {
                fence::after_rmw();
                reader.position = position;
                return Some(Chunk::Singles(singles.len() - before));
            }
            Err(NoSingle::Empty) => return None,
            Err(NoSingle::RunIsNext) => {}
        }
        let mut opened = self.lock_open_run()?;
        if let Some(run) = &mut *opened {
            singles.extend(run.take(most));
            self.took_from_run(&mut opened, singles.len() - before);
        } else {
            reader.may_be_in_run = false;
            match self.pop_item(reader)? {
                Item::Run(run) if run.as_slice().len() <= most => {
                    self.took_from_run(&mut opened, run.as_slice().len() - 1);
                    return Some(Chunk::Run(run));
                }
                item => singles.push(self.unpack(item, &mut opened)),
            }
        }
        reader.may_be_in_run = opened.is_some();
        Some(Chunk::Singles(singles.len() - before))
    }

    /// Takes the next message for a shared consumer, from the store or the list.
    #[inline]
    pub(in crate::engine) fn take_shared(&self, cursor: &mut Cursor, rules: &Rules<T>) -> Option<Queued<T>> {
        loop {
            if let Some((queued, _)) = self.pop_locked(rules) {
                return Some(queued);
            }
            match self.list.pop_single(cursor, || !self.has_locked()) {
                Ok((position, message)) => {
                    fence::after_rmw();
                    prefetch_after::<T>(position, cursor);
                    return Some(self.queued_from_list(
                        message,
                        Place::in_list(position, 0),
                        cursor.notes_at(position),
                    ));
                }
                Err(NoSingle::RunIsNext) => self.absorb_next(rules),
                Err(NoSingle::Empty) if self.is_empty(cursor) => return None,
                Err(NoSingle::Empty) => {}
            }
        }
    }

    /// Moves a run that an earlier sole consumer left open into the store, where shared consumers will find it.
    pub(in crate::engine) fn prepare_to_share(&self, rules: &Rules<T>) {
        self.extras();
        if self.outflow.opened.lock().is_some() {
            self.absorb_next(rules);
        }
    }

    /// Takes out all the messages that the queue has now. Waits for a consumer that is in the middle of taking a
    /// message from a run. The queue can look empty meanwhile, so the caller must [wake the
    /// consumers](Self::wake_consumers) afterwards.
    pub(in crate::engine) fn purge(&self, rules: &Rules<T>) -> Purged<T> {
        let mut opened = self.outflow.opened.lock();
        let rest = Vec::from_iter(opened.take().into_iter().flatten().map(Item::One));
        if !rest.is_empty() {
            self.note_possible_loss();
            self.took_from_run(&mut opened, rest.len());
        }
        self.sweep(rest, rules)
    }

    /// Appends all the queue's messages to `items`, except for the open run, which a deleted queue no longer has. So it
    /// does not wait for that run's lock.
    pub(in crate::engine) fn sweep(&self, mut items: Purged<T>, rules: &Rules<T>) -> Purged<T> {
        // Pairs with the fence after each push, for a caller that has just marked the queue as deleted.
        fence::full();
        if self.extras_if_any().is_some() {
            self.purge_locked(&mut items, rules);
        } else {
            self.purge_list(&mut items);
            fence::full();
        }
        items
    }

    pub(super) fn purge_list(&self, items: &mut Purged<T>) {
        let (end, mut cursor) = (self.list.tail(&epoch::pin()), Cursor::default());
        self.note_possible_loss();
        while let Some((_, item)) = self.list.pop_before(end, &mut cursor) {
            self.count_outflow(item.len() as u64 - 1);
            items.push(item);
        }
    }
}

/// Prefetches the message that comes [`PREFETCH_AHEAD`] slots after the one that has just been taken.
#[inline(always)]
fn prefetch_after<T>(position: u64, cursor: &Cursor) {
    cursor.addresses_at(position + PREFETCH_AHEAD as u64).into_iter().for_each(prefetch_message::<T>);
}

#[inline(always)]
fn prefetch_message<T>((envelope, heap): (*const u8, HeapHint)) {
    if Speedup::Prefetch.is_on() {
        Envelope::<T>::prefetch_to_receive(envelope);
        if std::mem::needs_drop::<T>() {
            heap.prefetch();
        }
    }
}
