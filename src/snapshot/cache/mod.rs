//! One thread's recent answers.
//!
//! An answer is filed under the edition of the exchange that it started from, so an edit elsewhere leaves it alone.
//! One that passed further exchanges notes their editions too, and is checked once on each new snapshot.

mod gauge;
mod key;
mod store;

pub(super) use key::Key;

use self::gauge::Gauge;
use self::store::{Record, Store};
use super::{ExchangeEntry, Snapshot};
use crate::hash::Seed;
use crate::matching::Hit;
use crate::{ExchangeId, QueueId};

/// Longer answers, and longer walks, would crowd out too many others.
const MAX_QUEUES: usize = 4096;
const MAX_PASSED: usize = 256;
/// Exchanges are judged apart, so that fresh keys on one do not stop the caching of another. Some share a gauge.
const GAUGES: usize = 8;
/// Fewer outdated records than this are not worth clearing away.
const TOLERATED: usize = 1024;

/// The records that were last stored for one edition of one exchange.
#[derive(Clone, Copy, Default)]
struct Streak {
    exchange: u32,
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

/// A cached answer.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    /// Its queues, and then cells that mean nothing. They let a short answer be copied without a loop.
    pub(super) padded: &'a [QueueId],
    pub(super) len: usize,
}

#[inline(always)]
fn lane(entry: &ExchangeEntry) -> usize {
    entry.id.index() % GAUGES
}

impl Cache {
    /// Whether to use the cache for so many messages to this exchange.
    #[inline(always)]
    pub(super) fn admits(&mut self, entry: &ExchangeEntry, messages: usize) -> bool {
        self.gauges[lane(entry)].admits(messages as u32)
    }

    /// Whether this exchange's answers are looked up here, and no cache misses are to be expected.
    pub(super) fn is_at_hand(&self, entry: &ExchangeEntry) -> bool {
        !self.gauges[lane(entry)].is_resting() && self.store.is_small()
    }

    #[inline(always)]
    pub(super) fn key<'a>(&self, entry: &'a ExchangeEntry, text: &'a [u8]) -> Key<'a> {
        Key::of_text(entry, text, &self.seed)
    }

    /// `None` if there are too many hits.
    pub(super) fn key_of_hits<'a>(&self, entry: &'a ExchangeEntry, hits: &[Hit]) -> Option<Key<'a>> {
        Key::of_hits(entry, hits, &self.seed)
    }

    /// Starts loading what [`get`](Self::get) will read for these keys.
    #[inline(always)]
    pub(super) fn prefetch(&self, keys: &[Key]) {
        keys.iter().for_each(|key| self.store.prefetch_slot(key));
        keys.iter().for_each(|key| self.store.prefetch_record(key));
    }

    /// Finds an answer that holds on this snapshot, and fills `passed`, which must be empty, as its walk did.
    #[inline(always)]
    pub(super) fn get(&mut self, key: &Key, snapshot: &Snapshot, passed: &mut Vec<ExchangeId>) -> Option<Record> {
        let record = self.store.find(key).1?;
        if record.notes > 0 && !self.retrace(record, snapshot, passed) {
            return None;
        }
        self.gauges[lane(key.entry)].hit();
        Some(record)
    }

    /// The notes are the last snapshot on which the answer held, then each passed exchange and its edition.
    #[inline(never)]
    fn retrace(&mut self, record: Record, snapshot: &Snapshot, passed: &mut Vec<ExchangeId>) -> bool {
        let mut notes = self.store.notes(record);
        let is_checked = notes.next() == Some(snapshot.version);
        while let (Some(id), Some(edition)) = (notes.next().map(ExchangeId::from_bits), notes.next()) {
            if !is_checked && snapshot.entry(id).is_none_or(|entry| entry.edition != edition) {
                passed.clear();
                return false;
            }
            passed.push(id);
        }
        drop(notes);
        self.store.set_first_note(record, snapshot.version);
        true
    }

    #[inline(always)]
    pub(super) fn stored(&self, record: Record) -> Stored<'_> {
        Stored { padded: self.store.queues_onwards(record), len: record.queues }
    }

    /// Reports a miss, with the answer that routing then gave, unless more than the key decided it.
    pub(super) fn offer(&mut self, key: &Key, queues: Option<&[QueueId]>, snapshot: &Snapshot, passed: &[ExchangeId]) {
        if !self.gauges[lane(key.entry)].miss(key.entry.cache_worth.max(1)) {
            if self.gauges.iter().all(Gauge::is_resting) {
                (self.store, self.streaks, self.outdated) = Default::default();
            }
            return;
        }
        let Some(queues) = queues.filter(|queues| queues.len() <= MAX_QUEUES && passed.len() <= MAX_PASSED) else {
            return;
        };
        self.make_room(key.entry);
        let entries = passed.iter().filter_map(|&id| snapshot.entry(id));
        let editions = entries.flat_map(|entry| [entry.id.to_bits(), entry.edition]);
        let notes = (!passed.is_empty()).then_some(snapshot.version).into_iter().chain(editions);
        self.outdated += usize::from(self.store.insert(key, queues, notes));
    }

    /// Starts afresh if the store is full, or mostly holds answers that edits have outdated.
    fn make_room(&mut self, entry: &ExchangeEntry) {
        let streak = &mut self.streaks[lane(entry)];
        if streak.edition != entry.edition {
            if streak.exchange == entry.id.index {
                self.outdated += streak.records as usize;
            }
            *streak = Streak { exchange: entry.id.index, records: 0, edition: entry.edition };
        }
        streak.records += 1;
        if self.store.is_full() || self.outdated > TOLERATED.max(self.store.len() / 2) {
            self.store.clear();
            (self.streaks, self.outdated) = Default::default();
        }
    }
}
