//! A queue's end for consumers. Each call that takes something has fenced for [`Queue::report_room`].

use super::store::Place;
use super::{Queue, Queued, Rules};
use crate::ablation::Speedup;
use crate::clock::Stamp;
use crate::cpu::prefetch;
use crate::engine::message::{Envelope, Sealed};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Cursor, HeapHint, Item, NoSingle, Opened, Run, TryLockGuard, epoch, fence};

/// A message is prefetched this many messages before it is taken, which covers a miss to the farthest core.
const PREFETCH_AHEAD: usize = 8;
/// A slot is prefetched this many messages before it is taken, so that it is there to prefetch its message from.
const SLOTS_AHEAD: usize = 4 * PREFETCH_AHEAD;

/// What a sole consumer reads a queue with.
pub(in crate::engine) struct Reader {
    pub(super) cursor: Cursor,
    /// Whether the queue may have an open run. If it has none, the consumer needs no lock.
    may_be_in_run: bool,
    /// The position of the first item that the last take removed from the list.
    pub(super) position: u64,
    /// When the last run that this reader took was pushed.
    run_time: Option<Stamp>,
    /// How many messages the queue gave in its last turn. About as many slots are prefetched for the next turn, since
    /// loading an empty slot would take its cache line from the producer.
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
    /// So many have been appended to the caller's list.
    Singles(usize),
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

/// What a purge has taken out, in the order of delivery.
pub(in crate::engine) type Purged<T> = Vec<Item<Envelope<T>>>;

impl<T> Queue<T> {
    #[inline(always)]
    pub(in crate::engine) fn is_empty(&self, cursor: &mut Cursor) -> bool {
        // In this order, because messages move from the list to the store.
        self.list.is_empty(cursor) && !self.has_locked()
    }

    #[inline(always)]
    pub(in crate::engine) fn has_nothing_for(&self, reader: &mut Reader) -> bool {
        !reader.may_be_in_run && self.is_empty(&mut reader.cursor)
    }

    /// Whether a sole consumer that has just got no message should try again. It does not wait for a purge.
    pub(in crate::engine) fn is_worth_another_try(&self, reader: &mut Reader) -> bool {
        !self.is_empty(&mut reader.cursor) && (!self.outflow.opened.is_locked() || self.absorbs_runs())
    }

    /// Whether a message may be leaving an open run just now. Its consumer has then looked for waiting publishers
    /// already, and the room that it makes wakes none that has come since.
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

    /// The oldest message, unless that is in the locked part. While a purge is under way there may be none, and the
    /// purge wakes the consumer when it is over.
    #[inline(always)]
    pub(in crate::engine) fn take(&self, reader: &mut Reader) -> Option<Sealed<T>> {
        match self.take_single(reader) {
            Ok(message) => Some(message),
            Err(NoSingle::Empty) => None,
            Err(NoSingle::RunIsNext) => self.take_under_lock(reader),
        }
    }

    /// The oldest message, if it lies in a slot of its own.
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

    /// Takes the lock of the open run, unless a purge has it. The store has it only for a moment, and is waited for.
    #[inline(always)]
    fn lock_open_run(&self) -> Option<TryLockGuard<'_, Option<Opened<Envelope<T>>>>> {
        self.outflow.opened.try_lock().or_else(|| self.absorbs_runs().then(|| self.outflow.opened.lock()))
    }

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

    /// The oldest item of the list, unless the locked part comes first.
    fn pop_item(&self, reader: &mut Reader) -> Option<Item<Envelope<T>>> {
        let (position, item) = self.list.pop_if(&mut reader.cursor, |_| !self.has_locked())?;
        fence::after_rmw();
        reader.position = position;
        if let Item::Run(_) = item {
            // Written only when it changes, since it lies on the producers' cache line.
            let time = reader.cursor.notes_at(position).time;
            if reader.run_time.replace(time) != Some(time) {
                self.inflow.open_run_time.store(time, Relaxed);
            }
        }
        Some(item)
    }

    /// The first message of an item. The rest of a run stays open.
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

    /// Counts messages out of the open run, whose lock the caller has.
    #[inline(always)]
    pub(super) fn took_from_run(&self, opened: &mut Option<Opened<Envelope<T>>>, count: usize) {
        opened.take_if(|run| run.len() == 0);
        let taken = (self.outflow.from_runs.load(Relaxed) >> 1) + count as u64;
        self.outflow.from_runs.store(taken << 1 | u64::from(opened.is_some()), Relaxed);
    }

    /// Up to `most` of the oldest messages, unless the next is in the locked part.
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

    /// The next message, for one of several consumers.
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

    /// Puts what an earlier sole consumer left of a run where shared consumers will find it.
    pub(in crate::engine) fn prepare_to_share(&self, rules: &Rules<T>) {
        self.extras();
        if self.outflow.opened.lock().is_some() {
            self.absorb_next(rules);
        }
    }

    /// Takes out all that is there now. Yields to a consumer that is in the middle of taking a message, and the caller
    /// must then ring the notifier.
    pub(in crate::engine) fn purge(&self, rules: &Rules<T>) -> Purged<T> {
        let mut opened = self.outflow.opened.lock();
        let rest = Vec::from_iter(opened.take().into_iter().flatten().map(Item::One));
        if !rest.is_empty() {
            self.note_possible_loss();
            self.took_from_run(&mut opened, rest.len());
        }
        self.sweep(rest, rules)
    }

    /// Takes out all but an open run, which a deleted queue no longer has. Waits for no consumer.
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

/// Starts loading a message that comes some time after the one that has just been taken.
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
