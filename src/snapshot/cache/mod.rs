//! One thread's cache of recent answers.
//!
//! An answer is stored under the edition of the exchange that the message was published to, so an edit of another
//! exchange leaves the answer valid. If the message passed through further exchanges, their editions are stored too,
//! and are checked once on each new snapshot. Nothing is evicted singly: the whole [`store`] is cleared when it is full
//! or mostly out of date. A [`gauge`] turns the cache off while keys do not repeat.

mod gauge;
mod key;
mod store;

pub(super) use key::Key;
pub(super) use store::Queues;

use self::gauge::Gauge;
use self::store::{Address, Store};
use super::{ExchangeEntry, Snapshot};
use crate::cpu::out_of_line;
use crate::hash::Seed;
use crate::matching::{CHUNK, Input};
use crate::{ExchangeId, QueueId};

/// An answer with more queues than this is not cached, since it would take the room of too many others.
const MAX_QUEUES: usize = 4096;
/// The same limit for the exchanges that a message has passed through.
const MAX_PASSED: usize = 256;
/// Exchanges have separate gauges, so that ever-new keys on one do not stop the caching of another. Exchanges whose
/// indices are equal modulo this number share a gauge.
const GAUGES: usize = 8;
/// Up to this many outdated records never cause the store to be cleared. They take too little room to be worth losing
/// the valid ones for.
const TOLERATED: usize = 32;

/// Counts the records that were last stored for one edition of one exchange. They all become outdated when that
/// exchange changes.
#[derive(Clone, Copy, Default)]
struct Streak {
    exchange: u64,
    records: u32,
    edition: u64,
}

#[derive(Default)]
pub(super) struct Cache {
    store: Store,
    seed: Seed,
    gauges: [Gauge; GAUGES],
    streaks: [Streak; GAUGES],
    /// How many records are known to be of older editions.
    outdated: usize,
}

#[inline(always)]
fn lane(entry: &ExchangeEntry) -> usize {
    entry.id.index() % GAUGES
}

fn has_changed(exchange: ExchangeId, edition: u64, snapshot: &Snapshot) -> bool {
    snapshot.entry(exchange).is_none_or(|entry| entry.edition != edition)
}

impl Cache {
    /// Whether messages to this exchange are to be looked up here.
    #[inline(always)]
    pub(super) fn is_enabled(&self, entry: &ExchangeEntry) -> bool {
        !self.gauges[lane(entry)].is_suspended()
    }

    /// Counts messages that have bypassed the cache, towards the end of its suspension.
    #[inline(always)]
    pub(super) fn skip(&mut self, entry: &ExchangeEntry, messages: usize) {
        self.gauges[lane(entry)].skip(messages as u32);
    }

    #[inline(always)]
    fn address<'a>(&self, entry: &ExchangeEntry, key: Key<'a>) -> Address<'a> {
        Address { key, edition: entry.edition, hash: key.hash(entry.edition, &self.seed) }
    }

    /// Whether the store is small enough to stay in the processor's caches.
    pub(super) fn is_small(&self) -> bool {
        self.store.is_small()
    }

    /// Returns the hashes of a chunk's keys, and prefetches their slots and records.
    pub(super) fn prefetch(&self, entry: &ExchangeEntry, chunk: &[Input]) -> [u64; CHUNK] {
        let mut hashes = [0; CHUNK];
        for (input, hash) in chunk.iter().zip(&mut hashes) {
            *hash = self.address(entry, Key::of_text(input.key)).hash;
            self.store.prefetch_slot(*hash);
        }
        chunk.iter().zip(hashes).for_each(|(input, hash)| self.store.prefetch_record(hash, input.key.len()));
        hashes
    }

    /// Finds an answer that is valid on this snapshot. `passed` must be empty, and is filled with the exchanges that
    /// the message passes through. `hash` is the key's hash, if [`prefetch`](Self::prefetch) has computed it.
    #[inline(always)]
    pub(super) fn get(
        &mut self,
        entry: &ExchangeEntry,
        key: Key,
        hash: Option<u64>,
        snapshot: &Snapshot,
        passed: &mut Vec<ExchangeId>,
    ) -> Option<Queues> {
        let address = match hash {
            Some(hash) => Address { key, edition: entry.edition, hash },
            None => self.address(entry, key),
        };
        let record = self.store.find(&address).1?;
        if record.notes > 0 && !self.retrace(record.first_note, record.notes, snapshot, passed) {
            return None;
        }
        self.gauges[lane(entry)].hit();
        Some(record.queues)
    }

    /// [`get`](Self::get) by a routing key.
    #[inline(always)]
    pub(super) fn get_text(
        &mut self,
        entry: &ExchangeEntry,
        text: &[u8],
        hash: Option<u64>,
        snapshot: &Snapshot,
        passed: &mut Vec<ExchangeId>,
    ) -> Option<Queues> {
        // The lookup is inlined twice, so that the version for short keys has no code for long ones.
        if Key::is_short(text) {
            return self.get(entry, Key::of_text(text), hash, snapshot, passed);
        }
        out_of_line(move || self.get(entry, Key::Long(text), hash, snapshot, passed))
    }

    /// Checks that none of the exchanges that a cached answer passed through has changed, and lists them in `passed`.
    /// The record's notes are the version of the last snapshot that it was valid on, followed by each of those
    /// exchanges and its edition.
    #[inline(never)]
    fn retrace(&mut self, first: usize, count: usize, snapshot: &Snapshot, passed: &mut Vec<ExchangeId>) -> bool {
        let mut notes = self.store.notes(first, count);
        let is_checked = notes.next() == Some(snapshot.version);
        while let (Some(id), Some(edition)) = (notes.next().map(ExchangeId::from_bits), notes.next()) {
            if !is_checked && has_changed(id, edition, snapshot) {
                passed.clear();
                return false;
            }
            passed.push(id);
        }
        drop(notes);
        self.store.set_note(first, snapshot.version);
        true
    }

    /// The queues of an answer that was found since the last [`offer`](Self::offer).
    #[inline(always)]
    pub(super) fn queues(&self, queues: Queues) -> &[QueueId] {
        self.store.queues(queues)
    }

    /// Appends an answer's queues, perhaps followed by a few cells that the caller must ignore.
    #[inline(always)]
    pub(super) fn append_padded(&self, queues: Queues, to: &mut Vec<QueueId>) {
        self.store.append_padded(queues, to);
    }

    /// Reports a miss, and stores the answer if caching pays. `queues` is `None` if the answer depends on more than the
    /// key.
    pub(super) fn offer(
        &mut self,
        entry: &ExchangeEntry,
        key: Key,
        queues: Option<&[QueueId]>,
        snapshot: &Snapshot,
        passed: &[ExchangeId],
    ) {
        if !self.gauges[lane(entry)].miss(entry.cache_worth.max(1)) {
            if self.gauges.iter().all(Gauge::is_suspended) {
                (self.store, self.streaks, self.outdated) = Default::default();
            }
            return;
        }
        let Some(queues) = queues.filter(|queues| queues.len() <= MAX_QUEUES && passed.len() <= MAX_PASSED) else {
            return;
        };
        self.make_room(entry, snapshot);
        let entries = passed.iter().filter_map(|&id| snapshot.entry(id));
        let editions = entries.flat_map(|passed| [passed.id.to_bits(), passed.edition]);
        let notes = (!passed.is_empty()).then_some(snapshot.version).into_iter().chain(editions);
        self.outdated += usize::from(self.store.insert(&self.address(entry, key), queues, notes));
    }

    /// Clears the store if it is full, or mostly holds answers that edits have outdated.
    fn make_room(&mut self, entry: &ExchangeEntry, snapshot: &Snapshot) {
        let streak = &mut self.streaks[lane(entry)];
        if streak.edition != entry.edition {
            if has_changed(ExchangeId::from_bits(streak.exchange), streak.edition, snapshot) {
                self.outdated += streak.records as usize;
            }
            *streak = Streak { exchange: entry.id.to_bits(), records: 0, edition: entry.edition };
        }
        streak.records += 1;
        if self.store.is_full() || self.outdated > TOLERATED.max(self.store.len() / 2) {
            self.store.clear();
            (self.streaks, self.outdated) = Default::default();
        }
    }
}
