//! What a cached answer is filed under.

use crate::hash::{BLOCK, Seed, pack, window};
use crate::matching::Hit;
use crate::snapshot::ExchangeEntry;

pub(super) const HEAD_WORDS: usize = 6;
// The lowest byte of the last word, where `pack` leaves a short key's length.
const LONG_KEY: u64 = 0xff;
const HITS: u64 = 0xfe;

/// A routing key, or a few hits, on one edition of one exchange.
#[derive(Clone, Copy)]
pub(in crate::snapshot) struct Key<'a> {
    pub(super) head: [u64; HEAD_WORDS],
    /// The end of a key that does not fit the head: nothing, or a block at least.
    pub(super) tail: &'a [u8],
    pub(super) entry: &'a ExchangeEntry,
    pub(super) hash: u64,
}

impl<'a> Key<'a> {
    /// Whether [`of_text`](Self::of_text) gives no tail.
    #[inline(always)]
    pub(super) fn is_short(text: &[u8]) -> bool {
        text.len() < 8 * HEAD_WORDS
    }

    #[inline(always)]
    pub(super) fn of_text(entry: &'a ExchangeEntry, text: &'a [u8], seed: &Seed) -> Self {
        if Self::is_short(text) {
            return Self::new(entry, pack(text), &[], seed);
        }
        let mut head = std::array::from_fn(|at| u64::from_le_bytes(*window(text, 8 * at)));
        head[HEAD_WORDS - 1] = (text.len() as u64) << 8 | LONG_KEY;
        Self::new(entry, head, &text[(8 * (HEAD_WORDS - 1)).min(text.len() - BLOCK)..], seed)
    }

    pub(super) fn of_hits(entry: &'a ExchangeEntry, hits: &[Hit], seed: &Seed) -> Option<Self> {
        let mut head = std::array::from_fn(|at| hits.get(at).map_or(0, |hit| hit.target.as_queue().to_bits()));
        head[HEAD_WORDS - 1] = (hits.len() as u64) << 8 | HITS;
        (hits.len() < HEAD_WORDS).then(|| Self::new(entry, head, &[], seed))
    }

    #[inline(always)]
    fn new(entry: &'a ExchangeEntry, head: [u64; HEAD_WORDS], tail: &'a [u8], seed: &Seed) -> Self {
        let mut words = head;
        words[2] ^= entry.edition;
        if !tail.is_empty() {
            words[4] ^= seed.hash_long(tail);
        }
        Self { head, tail, entry, hash: seed.hash_six(words) }
    }
}
