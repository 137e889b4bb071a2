//! A queue's end for consumers. Each call that takes something has fenced for [`Queue::report_room`].

use super::{Queue, Queued};
use crate::ablation::Speedup;
use crate::cpu::prefetch;
use crate::engine::message::{Envelope, Sealed};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Cursor, HeapHint, Item, NoSingle, Opened, Run, epoch, fence};

/// A message is prefetched this many messages before it is taken, which covers a miss to the farthest core.
const PREFETCH_AHEAD: usize = 8;
/// A slot is prefetched this many messages before it is taken, so that it is there to prefetch its message from.
const SLOTS_AHEAD: usize = 4 * PREFETCH_AHEAD;

/// What a sole consumer reads a queue with.
pub(in crate::engine) struct Reader {
    cursor: Cursor,
    /// Whether the queue may have an open run. If it has none, the consumer needs no lock.
    may_be_in_run: bool,
    /// The queue position of the first message that the last `take` returned. Not kept for queues that hold runs.
    pub(in crate::engine) position: u64,
    /// How many messages the queue gave in its last turn. About as many slots are prefetched for the next turn, since
    /// loading an empty slot would take its cache line from the producer.
    pub(in crate::engine) last_turn: usize,
}

impl Reader {
    pub(in crate::engine) fn new() -> Self {
        // An earlier consumer may have left a run open.
        Self { cursor: Cursor::default(), may_be_in_run: true, position: 0, last_turn: 0 }
    }
}

/// Consecutive messages that have been taken together.
pub(in crate::engine) enum Stretch<T> {
    /// So many have been appended to the caller's list.
    Singles(usize),
    Run(Run<Envelope<T>>),
}

impl<T> Stretch<T> {
    #[inline(always)]
    pub(in crate::engine) fn len(&self) -> usize {
        match self {
            Self::Singles(count) => *count,
            Self::Run(run) => run.as_slice().len(),
        }
    }
}

/// What a purge has taken out. The caller counts it, and then drops it.
pub(in crate::engine) struct Purged<T> {
    pub(in crate::engine) items: Vec<Item<Envelope<T>>>,
    /// How many of those were waiting for a retry, and not queued.
    pub(in crate::engine) delayed: u64,
}

impl<T> Queue<T> {
    /// The position of the first message that no consumer has had yet, in a queue without runs.
    pub(in crate::engine) fn next_position(&self) -> u64 {
        self.next_locked_position().unwrap_or_else(|| self.list.head())
    }

    #[inline(always)]
    pub(in crate::engine) fn is_empty(&self, cursor: &mut Cursor) -> bool {
        !self.has_locked() && self.list.is_empty(cursor)
    }

    #[inline(always)]
    pub(in crate::engine) fn has_nothing_for(&self, reader: &mut Reader) -> bool {
        !reader.may_be_in_run && self.is_empty(&mut reader.cursor)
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
        self.may_take_singles(reader)?;
        let (position, message) = self.list.pop_single(&mut reader.cursor)?;
        fence::after_rmw();
        reader.position = position;
        prefetch_after::<T>(position, &reader.cursor);
        if reader.last_turn > SLOTS_AHEAD {
            reader.cursor.prefetch_slot(position + SLOTS_AHEAD as u64);
        }
        Ok(message)
    }

    #[inline(always)]
    fn may_take_singles(&self, reader: &Reader) -> Result<(), NoSingle> {
        if reader.may_be_in_run {
            Err(NoSingle::RunIsNext)
        } else if self.has_locked() {
            Err(NoSingle::Empty)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn take_under_lock(&self, reader: &mut Reader) -> Option<Sealed<T>> {
        let mut opened = self.outflow.opened.try_lock()?;
        let message = if let Some(run) = &mut *opened {
            run.ahead(PREFETCH_AHEAD).into_iter().for_each(|later| Envelope::<T>::prefetch_to_receive(later.address()));
            if std::mem::needs_drop::<T>() {
                run.ahead(PREFETCH_AHEAD / 2).into_iter().for_each(|sooner| sooner.heap_hint().prefetch());
            }
            let message = run.next();
            self.took_from_run(&mut opened, 1);
            message
        } else {
            self.pop_item(reader).map(|item| unpack(item, &mut opened))
        };
        reader.may_be_in_run = opened.is_some();
        message
    }

    /// The oldest item of the list, unless the locked part comes first.
    fn pop_item(&self, reader: &mut Reader) -> Option<Item<Envelope<T>>> {
        if self.has_locked() {
            return None;
        }
        let (position, item) = self.list.pop_before(u64::MAX, &mut reader.cursor)?;
        fence::after_rmw();
        reader.position = position;
        Some(item)
    }

    /// The oldest message in the locked part, unless an open run comes first.
    pub(in crate::engine) fn take_locked(&self, reader: &Reader) -> Option<Queued<T>> {
        if reader.may_be_in_run { None } else { self.pop_locked() }
    }

    /// Counts messages out of the open run, whose lock the caller has.
    #[inline(always)]
    fn took_from_run(&self, opened: &mut Option<Opened<Envelope<T>>>, count: usize) {
        opened.take_if(|run| run.len() == 0);
        self.outflow.from_runs.store(self.outflow.from_runs.load(Relaxed) + count as u64, Relaxed);
    }

    /// Up to `most` of the oldest messages, unless the next is in the locked part.
    #[inline]
    pub(in crate::engine) fn take_stretch(
        &self,
        reader: &mut Reader,
        most: usize,
        singles: &mut Vec<Sealed<T>>,
    ) -> Option<Stretch<T>> {
        let before = singles.len();
        match self.may_take_singles(reader).and_then(|()| self.list.pop_singles(most, &mut reader.cursor, singles)) {
            Ok(position) => {
                fence::after_rmw();
                reader.position = position;
                return Some(Stretch::Singles(singles.len() - before));
            }
            Err(NoSingle::Empty) => return None,
            Err(NoSingle::RunIsNext) => {}
        }
        let mut opened = self.outflow.opened.try_lock()?;
        if let Some(run) = &mut *opened {
            singles.extend(run.take(most));
            self.took_from_run(&mut opened, singles.len() - before);
        } else {
            reader.may_be_in_run = false;
            match self.pop_item(reader)? {
                Item::Run(run) if run.as_slice().len() <= most => {
                    self.took_from_run(&mut opened, run.as_slice().len() - 1);
                    return Some(Stretch::Run(run));
                }
                item => singles.push(unpack(item, &mut opened)),
            }
        }
        reader.may_be_in_run = opened.is_some();
        Some(Stretch::Singles(singles.len() - before))
    }

    /// The oldest message, for one of several consumers. Returns too how many more it has taken out of a run and put
    /// where the others will find them.
    #[inline]
    pub(in crate::engine) fn take_shared(&self, cursor: &mut Cursor) -> Option<(Queued<T>, u64)> {
        if let Some(queued) = self.pop_locked() {
            return Some((queued, 0));
        }
        let (position, item) = self.list.pop_before(u64::MAX, cursor)?;
        fence::after_rmw();
        match item {
            Item::One(message) => {
                prefetch_after::<T>(position, cursor);
                Some((Queued::new(message, position), 0))
            }
            Item::Run(run) => {
                let mut run = run.open();
                let first = Queued::new(run.next()?, position);
                Some((first, self.spread(run, position)))
            }
        }
    }

    /// Puts what an earlier sole consumer left of a run where shared consumers will find it.
    pub(in crate::engine) fn prepare_to_share(&self) {
        self.extras();
        if let Some(run) = self.outflow.opened.lock().take() {
            self.spread(run, 0);
        }
    }

    /// Takes out all that is there now. Yields to a consumer that is in the middle of taking a message, and the caller
    /// must then ring the bell.
    pub(in crate::engine) fn purge(&self) -> Purged<T> {
        let mut opened = self.outflow.opened.lock();
        let rest = Vec::from_iter(opened.take().into_iter().flatten().map(Item::One));
        self.outflow.extra.fetch_add(rest.len() as u64, Relaxed);
        self.sweep(rest)
    }

    /// Takes out all but an open run, which a deleted queue no longer has. Waits for no consumer.
    pub(in crate::engine) fn sweep(&self, mut items: Vec<Item<Envelope<T>>>) -> Purged<T> {
        let delayed = self.purge_locked(&mut items);
        let (end, mut cursor) = (self.list.tail(&epoch::pin()), Cursor::default());
        while let Some((_, item)) = self.list.pop_before(end, &mut cursor) {
            self.outflow.extra.fetch_add(item.len() as u64 - 1, Relaxed);
            items.push(item);
        }
        fence::full();
        Purged { items, delayed }
    }
}

/// The first message of an item. The rest of a run stays open.
#[inline(always)]
fn unpack<T>(item: Item<Envelope<T>>, opened: &mut Option<Opened<Envelope<T>>>) -> Sealed<T> {
    match item {
        Item::One(message) => message,
        Item::Run(run) => {
            let first = run.as_slice().iter().take(PREFETCH_AHEAD + 1);
            first.for_each(|message| Envelope::<T>::prefetch_to_receive(message.address()));
            opened.insert(run.open()).next().expect("a run has several messages")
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
