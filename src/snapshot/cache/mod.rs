//! One thread's recent answers.
//!
//! An answer is filed under the edition of the exchange that it started from, so an edit elsewhere leaves it alone.
//! One that passed further exchanges notes their editions too, and is checked once on each new snapshot.

mod gauge;
mod key;
mod store;

pub(super) use key::Key;
pub(super) use store::Queues;

use self::gauge::Gauge;
use self::store::{Address, Store};
use super::{ExchangeEntry, Snapshot};
use crate::cpu::with_wide_instructions;
use crate::hash::Seed;
use crate::matching::{CHUNK, Input};
use crate::{ExchangeId, QueueId};

/// Longer answers, and longer walks, would crowd out too many others.
const MAX_QUEUES: usize = 4096;
const MAX_PASSED: usize = 256;
/// Exchanges are judged apart, so that fresh keys on one do not stop the caching of another. Some share a gauge.
const GAUGES: usize = 8;
/// Fewer outdated records than this are not worth clearing away.
const TOLERATED: usize = 32;

/// The records that were last stored for one edition of one exchange.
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
    pub(super) fn is_awake(&self, entry: &ExchangeEntry) -> bool {
        !self.gauges[lane(entry)].is_resting()
    }

    /// Reports so many messages that went past the cache.
    #[inline(always)]
    pub(super) fn skip(&mut self, entry: &ExchangeEntry, messages: usize) {
        self.gauges[lane(entry)].skip(messages as u32);
    }

    #[inline(always)]
    fn address<'a>(&self, entry: &ExchangeEntry, key: Key<'a>) -> Address<'a> {
        Address { key, edition: entry.edition, hash: key.hash(entry.edition, &self.seed) }
    }

    /// Whether lookups can expect no cache misses.
    pub(super) fn is_small(&self) -> bool {
        self.store.is_small()
    }

    /// The hashes of a chunk's keys. Starts loading what will be read for them.
    pub(super) fn prefetch(&self, entry: &ExchangeEntry, chunk: &[Input]) -> [u64; CHUNK] {
        let mut hashes = [0; CHUNK];
        for (input, hash) in chunk.iter().zip(&mut hashes) {
            *hash = self.address(entry, Key::of_text(input.key)).hash;
            self.store.prefetch_slot(*hash);
        }
        chunk.iter().zip(hashes).for_each(|(input, hash)| self.store.prefetch_record(hash, input.key.len()));
        hashes
    }

    /// Finds an answer that holds on this snapshot, and fills `passed`, which must be empty, as its walk did.
    /// The key's hash may be known from [`prefetch`](Self::prefetch).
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
        // The same lookup twice, so that the one for short keys has nothing in it for long ones.
        if Key::is_short(text) {
            return self.get(entry, Key::of_text(text), hash, snapshot, passed);
        }
        with_wide_instructions(
            #[inline(always)]
            move || self.get(entry, Key::Long(text), hash, snapshot, passed),
        )
    }

    /// The notes are the last snapshot on which the answer held, then each passed exchange and its edition.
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

    /// Appends them, and perhaps a few more that mean nothing.
    #[inline(always)]
    pub(super) fn append_padded(&self, queues: Queues, to: &mut Vec<QueueId>) {
        self.store.append_padded(queues, to);
    }

    /// Reports a miss, with the answer that routing then gave, unless more than the key decided it.
    pub(super) fn offer(
        &mut self,
        entry: &ExchangeEntry,
        key: Key,
        queues: Option<&[QueueId]>,
        snapshot: &Snapshot,
        passed: &[ExchangeId],
    ) {
        if !self.gauges[lane(entry)].miss(entry.cache_worth.max(1)) {
            if self.gauges.iter().all(Gauge::is_resting) {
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

    /// Starts afresh if the store is full, or mostly holds answers that edits have outdated.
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
