//! A Bloom filter in front of a table of patterns.
//!
//! Most lookups find nothing, and here that takes a quarter of the instructions. A hash sets two bits of one word.

use std::sync::Arc;

const HASHES_PER_WORD: usize = 4;
/// 32 KB. An edit copies the words, so a table that would need more has no filter.
const MAX_WORDS: usize = 4096;

#[derive(Clone)]
pub(super) struct Filter {
    /// Their number is a power of two.
    words: Arc<[u64]>,
    /// How many more hashes fit. One that leaves the table cannot be taken out, and keeps its room.
    room: usize,
    /// How many hashes it was built with.
    built_with: usize,
}

impl Default for Filter {
    fn default() -> Self {
        Self::of(0, |_| ())
    }
}

fn bits(hash: u64) -> u64 {
    1 << (hash % 64) | 1 << (hash >> 8 & 63)
}

#[inline(always)]
fn place(hash: u64, words: &[u64]) -> usize {
    (hash >> 32) as usize & words.len().wrapping_sub(1)
}

/// Whether a hash may have been inserted in the filter with these [words](Filter::words).
#[inline(always)]
pub(super) fn may_contain(words: &[u64], hash: u64) -> bool {
    let word = words[place(hash, words)];
    (word >> (hash % 64)) & (word >> (hash >> 8 & 63)) & 1 == 1
}

impl Filter {
    /// A filter of the `len` hashes that `visit` passes on.
    pub(super) fn of(len: usize, visit: impl FnOnce(&mut dyn FnMut(u64))) -> Self {
        let size = ((len + len / 4) / HASHES_PER_WORD + 8).next_power_of_two();
        if size > MAX_WORDS {
            return Self { words: Arc::new([u64::MAX]), room: usize::MAX, built_with: len };
        }
        let mut words = vec![0; size];
        visit(&mut |hash| {
            let at = place(hash, &words);
            words[at] |= bits(hash);
        });
        Self { words: words.into(), room: size * HASHES_PER_WORD - len, built_with: len }
    }

    #[inline(always)]
    pub(super) fn words(&self) -> &[u64] {
        &self.words
    }

    pub(super) fn insert(&mut self, hash: u64) {
        if !may_contain(&self.words, hash) {
            let at = place(hash, &self.words);
            Arc::make_mut(&mut self.words)[at] |= bits(hash);
        }
        self.room -= 1;
    }

    /// Whether it should be built anew for a table of this length.
    pub(super) fn is_worn_out(&self, len: usize) -> bool {
        self.room == 0 || len < self.built_with / 2
    }
}
