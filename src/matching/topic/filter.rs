//! A Bloom filter in front of a table of patterns.
//!
//! Most lookups in the table find nothing, and the filter gives that answer in a quarter of the instructions. Each hash
//! sets two bits in one 64-bit word, so a test is a single load. A hash cannot be removed, so the filter is rebuilt
//! from the table from time to time.

use std::sync::Arc;

/// Four hashes set at most eight of a word's 64 bits, so only about one absent hash in fifty passes the filter.
const HASHES_PER_WORD: usize = 4;
/// An edit copies the whole filter, so the filter is limited to 32 KB. A larger table gets a filter that passes
/// everything.
const MAX_WORDS: usize = 4096;

#[derive(Clone)]
pub(super) struct Filter {
    /// The filter's bits, in a number of `u64`s that is a power of two.
    words: Arc<[u64]>,
    /// How many more hashes fit. A hash that has left the table still takes up room.
    room: usize,
    /// How many hashes the filter was built with.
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
    /// Builds a filter of `len` hashes. `visit` is given a function, and must call that function with each hash.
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

    /// Whether the filter is full, or much larger than a table of this length needs.
    pub(super) fn needs_rebuilding(&self, len: usize) -> bool {
        self.room == 0 || len < self.built_with / 2
    }
}
