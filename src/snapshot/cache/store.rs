//! The cache's storage: the records, one after another in a single array of *cells*, and a hash index of where each
//! starts.
//!
//! A record is a [`HEADER`], the key, the queues, and the *notes* by which the cache checks that the answer is still
//! valid. So a short key and its queues are read from one or two cache lines. The cells have the type [`QueueId`], so
//! that the queues can be returned as a slice without copying. Every other cell is a `u64` in that form.

use super::key::Key;
use crate::QueueId;
use crate::cpu::prefetch;
use std::num::NonZero;

/// The most keys in a cache. It bounds each thread's memory, and a larger cache would seldom stay in the processor's
/// caches.
pub(super) const MAX_KEYS: usize = 1 << 16;
/// 16 MB of cells, which holds [`MAX_KEYS`] records of 256 bytes.
const MAX_CELLS: usize = 1 << 21;
/// The low bits of an index slot hold the record's start, and this many are enough for any cell. The high bits hold a
/// tag from the key's hash.
const START_BITS: u32 = 22;
const VACANT: u32 = 0;

/// The cells of a record's header. One has the exchange's edition. The other has the number of queues in its low half,
/// and the number of notes in its high half.
const HEADER: usize = 2;

/// A key on one edition of an exchange.
#[derive(Clone, Copy)]
pub(super) struct Address<'a> {
    pub(super) key: Key<'a>,
    pub(super) edition: u64,
    pub(super) hash: u64,
}

/// Where a record's queues are.
#[derive(Clone, Copy)]
pub(in crate::snapshot) struct Queues {
    start: NonZero<u32>,
    pub(in crate::snapshot) len: u32,
}

pub(super) struct Record {
    pub(super) queues: Queues,
    pub(super) first_note: usize,
    pub(super) notes: usize,
}

#[derive(Default)]
pub(super) struct Store {
    /// Probed linearly. Its length is a power of two.
    index: Vec<u32>,
    cells: Vec<QueueId>,
    /// Each record's hash and start, oldest first, from which the index is rebuilt when it grows.
    filed: Vec<(u64, u32)>,
}

/// The size of the index for this many keys. It is so sparse that a lookup nearly always ends at its first slot. A
/// small index can afford to be sparser still.
fn slots_for(keys: usize) -> usize {
    (4 * keys).max((32 * keys).min(8192))
}

#[inline(always)]
fn tag(hash: u64) -> u32 {
    ((hash >> 32) as u32 | 1 << 31) >> START_BITS << START_BITS
}

impl Store {
    pub(super) fn len(&self) -> usize {
        self.filed.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() == MAX_KEYS || self.cells.len() > MAX_CELLS
    }

    /// Whether lookups can expect to stay in a core's own caches.
    pub(super) fn is_small(&self) -> bool {
        size_of_val(&self.cells[..]) <= 512 << 10
    }

    #[inline(always)]
    fn slot(&self, hash: u64) -> usize {
        hash as usize & self.index.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub(super) fn prefetch_slot(&self, hash: u64) {
        prefetch(self.index.as_ptr().wrapping_add(self.slot(hash)));
    }

    #[inline(always)]
    pub(super) fn prefetch_record(&self, hash: u64, key_bytes: usize) {
        let start = self.index.get(self.slot(hash)).map_or(0, |slot| slot % (1 << START_BITS)) as usize;
        let line = |number: usize| prefetch(self.cells.as_ptr().wrapping_add(start + 8 * number));
        (0..2).for_each(line);
        if key_bytes > 64 {
            (2..4).for_each(line);
        }
    }

    /// The key's slot in the index and its record, or else the slot that it would take.
    #[inline(always)]
    pub(super) fn find(&self, address: &Address) -> (usize, Option<Record>) {
        let mut at = self.slot(address.hash);
        while let Some(&slot) = self.index.get(at) {
            let start = slot ^ tag(address.hash);
            if start < 1 << START_BITS
                && let Some(record) = self.record_if_of(address, start as usize)
            {
                return (at, Some(record));
            }
            if slot == VACANT {
                break;
            }
            at = self.slot(at as u64 + 1);
        }
        (at, None)
    }

    #[inline(always)]
    fn record_if_of(&self, address: &Address, start: usize) -> Option<Record> {
        let first_queue = start + HEADER + address.key.cells();
        let ([edition, counts], key) = self.cells.get(start..first_queue)?.split_first_chunk::<HEADER>()?;
        if edition.to_bits() != address.edition || !address.key.is_in(key) {
            return None;
        }
        let (len, notes) = (counts.to_bits() as u32, (counts.to_bits() >> 32) as usize);
        let queues = Queues { start: NonZero::new(first_queue as u32)?, len };
        Some(Record { queues, first_note: first_queue + len as usize, notes })
    }

    #[inline(always)]
    pub(super) fn queues(&self, Queues { start, len }: Queues) -> &[QueueId] {
        &self.cells[start.get() as usize..start.get() as usize + len as usize]
    }

    #[inline(always)]
    pub(super) fn append_padded(&self, queues: Queues, to: &mut Vec<QueueId>) {
        // A copy of fixed length has no loop to mispredict.
        match self.cells[queues.start.get() as usize..].first_chunk::<6>() {
            Some(enough) if queues.len as usize <= enough.len() => to.extend_from_slice(enough),
            _ => to.extend_from_slice(self.queues(queues)),
        }
    }

    pub(super) fn notes(&self, first: usize, count: usize) -> impl Iterator<Item = u64> {
        self.cells[first..first + count].iter().map(|cell| cell.to_bits())
    }

    pub(super) fn set_note(&mut self, at: usize, note: u64) {
        self.cells[at] = QueueId::from_bits(note);
    }

    /// Adds a record to a store that is not full. Returns whether it replaces an older one.
    pub(super) fn insert(&mut self, address: &Address, queues: &[QueueId], notes: impl Iterator<Item = u64>) -> bool {
        if self.index.len() < slots_for(self.len() + 1) {
            self.grow();
        }
        let ((at, older), start) = (self.find(address), self.cells.len());
        self.index[at] = tag(address.hash) | start as u32;
        self.filed.push((address.hash, start as u32));

        self.cells.extend([address.edition, 0].map(QueueId::from_bits));
        address.key.write(&mut self.cells);
        self.cells.extend_from_slice(queues);
        let first_note = self.cells.len();
        self.cells.extend(notes.map(QueueId::from_bits));
        self.cells[start + 1] =
            QueueId::from_bits(((self.cells.len() - first_note) as u64) << 32 | queues.len() as u64);
        older.is_some()
    }

    #[cold]
    fn grow(&mut self) {
        self.index = vec![VACANT; (2 * self.index.len()).max(64)];
        for &(hash, start) in &self.filed {
            // A record that replaced another takes over its slot again. Recognising that by the tag alone can lose a
            // key, which costs only a cache miss.
            let is_taken = |slot: u32| slot != VACANT && slot >> START_BITS != tag(hash) >> START_BITS;
            let mut at = self.slot(hash);
            while is_taken(self.index[at]) {
                at = self.slot(at as u64 + 1);
            }
            self.index[at] = tag(hash) | start;
        }
    }

    /// Removes all records. Keeps the memory, but shortens the index to what these keys needed.
    pub(super) fn clear(&mut self) {
        self.index.truncate(slots_for(self.len()).next_power_of_two());
        self.index.fill(VACANT);
        self.cells.clear();
        self.filed.clear();
    }
}
