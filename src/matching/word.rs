//! The words of keys and the values of headers, in sixteen bytes each.
//!
//! A fixed size lets matching hash and compare a word as two machine words, with no loop over its length and no pointer
//! to follow. Short text is stored in the [`Word`] itself. Longer text is replaced by a number from a [`Dictionary`] of
//! the long texts that bindings use.

use super::targets::Change;
use crate::hash::{Seed, read_short, same, window};
use crate::persistent::TextMap;
use std::hash::Hasher;

/// Sixteen bytes that stand for one word of a routing key, or for a header's name and value. Two `Word`s are equal
/// exactly when the texts or values that they stand for are equal.
///
/// The top byte tells the kind. Text that does not fit is replaced by its number in a [`Dictionary`].
#[derive(Clone, Copy, Default, Eq)]
pub(super) struct Word {
    pub(super) low: u64,
    pub(super) high: u64,
}

/// Unlike the derived comparison, this has no branch between the halves.
impl PartialEq for Word {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        same(&[self.low, self.high], &[other.low, other.high])
    }
}

impl std::hash::Hash for Word {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from(self.high) << 64 | u128::from(self.low));
    }
}

impl Word {
    /// Equals no word of a key and no condition of a binding.
    pub(super) const NONE: Self = Self { low: 0, high: 0 };

    #[inline(always)]
    pub(super) const fn new(kind: u8, payload: u128) -> Self {
        Self { low: payload as u64, high: (payload >> 64) as u64 | (kind as u64) << 56 }
    }

    #[inline(always)]
    pub(super) fn hash(self, seed: &Seed) -> u64 {
        seed.finish(self.half_hash(seed))
    }

    /// The first of the hash's two steps, [`Seed::start`]. Several such half hashes can be mixed, and then finished
    /// together.
    #[inline(always)]
    pub(super) fn half_hash(self, seed: &Seed) -> u64 {
        seed.start(self.low, self.high)
    }
}

/// The bytes of a key that is shorter than sixteen, followed by zeros.
#[inline(always)]
pub(super) fn padded_to_sixteen(key: &[u8]) -> [u8; 16] {
    let eight = |from: usize| u128::from(u64::from_le_bytes(*window(key, from))) << (8 * from);
    key.len().checked_sub(8).map_or_else(|| read_short(key).into(), |last| eight(0) | eight(last)).to_le_bytes()
}

#[derive(Clone, Copy, Default)]
struct Entry {
    number: u64,
    uses: u32,
}

/// Numbers the long texts that bindings use.
#[derive(Clone, Default)]
pub(super) struct Dictionary {
    entries: TextMap<Entry>,
    len: usize,
    issued: u64,
}

impl Dictionary {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The text's number, or zero if no binding uses the text. No binding's word has the number zero.
    #[inline(always)]
    pub(super) fn number(&self, text: &[u8]) -> u64 {
        let (entry, found) = self.entries.probe_any(text);
        u64::from(found) * entry.number
    }

    /// Reports the number of each item's text, as [`number`](Self::number) gives it.
    #[inline(always)]
    pub(super) fn number_each<'a, I>(
        &self,
        items: &[I],
        text: impl Fn(&I) -> &'a [u8],
        mut report: impl FnMut(&I, u64),
    ) {
        // Enough lookups to overlap their cache misses, and few enough for their working space to fit on the stack.
        const TOGETHER: usize = 64;
        for items in items.chunks(TOGETHER) {
            let report = |at: usize, entry: Entry, found| report(&items[at], u64::from(found) * entry.number);
            self.entries.get_each::<TOGETHER>(items.iter().map(&text), report);
        }
    }

    /// Counts one more or one less use of a text, and returns the text's number.
    pub(super) fn apply(&mut self, change: Change, text: &[u8]) -> u64 {
        let Entry { number, uses } = self.entries.get(text).unwrap_or_else(|| {
            self.issued += 1;
            Entry { number: self.issued, uses: 0 }
        });
        let entry = change.count(uses).map(|uses| Entry { number, uses });
        if uses == 0 || entry.is_none() {
            change.tally(&mut self.len);
        }
        self.entries.set(text, entry);
        number
    }
}
