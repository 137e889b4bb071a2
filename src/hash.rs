//! Keyed hashing of short, fixed-size inputs, and packing text into them.
//!
//! The loops here are plain ones. Under Cargo's default release profile, `array::from_fn` and `Iterator::fold` are often
//! left as calls in a user's crate, which makes a lookup twice as slow.

use std::hash::Hash;
use std::sync::LazyLock;

static PROCESS_KEY: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);

/// The keyed hash for input of any size.
pub(crate) fn hash_any(value: impl Hash) -> u64 {
    PROCESS_KEY.hash_one(value)
}

/// The key for hashing a few machine words, at one multiplication for every two. Tables keep a copy beside their root.
#[derive(Clone, Copy)]
pub(crate) struct Seed([u64; 3]);

impl Default for Seed {
    fn default() -> Self {
        Self([0_u8, 1, 2].map(hash_any))
    }
}

impl Seed {
    #[inline(always)]
    pub(crate) fn hash<const N: usize>(&self, words: [u64; N]) -> u64 {
        const { assert!(N >= 3, "one multiplication alone mixes too little") };
        let (mut hash, mut at) = (self.start(words[0], words[1]), 2);
        while at < N {
            let second = if at + 1 < N { words[at + 1] } else { 0 };
            hash = fold(words[at] ^ self.0[2], second ^ hash);
            at += 2;
        }
        hash
    }

    /// The same for six words, with the first two multiplications side by side.
    #[inline(always)]
    pub(crate) fn hash_six(&self, [a, b, c, d, e, f]: [u64; 6]) -> u64 {
        fold(self.start(a, b) ^ e, fold(c ^ self.0[2], d ^ self.0[0]) ^ f)
    }

    /// The hash of a text of at least [`BLOCK`] bytes, and of one more word.
    #[inline(always)]
    pub(crate) fn hash_long(&self, text: &[u8], word: u64) -> u64 {
        let (mut left, mut right) = (self.0[2], self.0[2] ^ word);
        for_each_block(text, |[a, b, c, d]| {
            (left, right) = (fold(a ^ self.0[0], b ^ left), fold(c ^ self.0[1], d ^ right));
        });
        fold(left ^ text.len() as u64, right ^ self.0[0])
    }

    /// Half a hash of two words. Any mix of such halves needs [`finish`](Self::finish).
    #[inline(always)]
    pub(crate) fn start(&self, first: u64, second: u64) -> u64 {
        fold(first ^ self.0[0], second ^ self.0[1])
    }

    #[inline(always)]
    pub(crate) fn finish(&self, half: u64) -> u64 {
        fold(half, self.0[2])
    }

    #[inline(always)]
    pub(crate) fn hash_one(&self, word: u64) -> u64 {
        self.hash([word, 0, 0])
    }
}

#[inline(always)]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// The `N` items from `start` on.
#[inline(always)]
pub(crate) fn window<T, const N: usize>(items: &[T], start: usize) -> &[T; N] {
    items[start..start + N].first_chunk().expect("the slice has that length")
}

/// How many bytes of a long text are read at a time.
pub(crate) const BLOCK: usize = 32;

/// Covers a text of at least [`BLOCK`] bytes with blocks, of which the last may overlap the one before.
#[inline(always)]
pub(crate) fn for_each_block(text: &[u8], mut visit: impl FnMut([u64; 4])) {
    let last = text.last_chunk().expect("a long text holds a block");
    for block in text[..text.len() - 1].as_chunks().0 {
        visit(words_in(block));
    }
    visit(words_in(last));
}

#[inline(always)]
fn words_in(block: &[u8; BLOCK]) -> [u64; 4] {
    [read_eight(block, 0), read_eight(block, 8), read_eight(block, 16), read_eight(block, 24)]
}

#[inline(always)]
fn read_eight(bytes: &[u8], start: usize) -> u64 {
    u64::from_le_bytes(*window(bytes, start))
}

/// Up to eight bytes as a little-endian number.
#[inline(always)]
pub(crate) fn read_short(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    let four = |start: usize| u64::from(u32::from_le_bytes(*window(bytes, start))) << (8 * start);
    let one = |at: usize| u64::from(bytes[at]) << (8 * at);
    match len {
        4.. => four(0) | four(len - 4),
        1.. => one(0) | one(len / 2) | one(len - 1),
        0 => 0,
    }
}

/// Text of fewer than `8 * N` bytes as `N` words, which differ whenever the texts do and are never all zero.
///
/// The words are overlapping windows, so there is no loop over the length for the processor to mispredict.
#[inline(always)]
pub(crate) fn pack<const N: usize>(text: &[u8]) -> [u64; N] {
    debug_assert!(text.len() < 8 * N);
    let mut words = [0; N];
    if let Some(last) = text.len().checked_sub(8) {
        let mut at = 0;
        while at < N {
            words[at] = read_eight(text, last.min(8 * at));
            at += 1;
        }
    } else {
        words[0] = read_short(text);
    }
    // The last window overlaps the one before by a byte at least, which frees that byte for the length.
    words[N - 1] = words[N - 1] & !0xff | (text.len() as u64 + 1);
    words
}

/// Compares without the early exits that make `==` unpredictable.
#[inline(always)]
pub(crate) fn same<const N: usize>(a: &[u64; N], b: &[u64; N]) -> bool {
    let (mut difference, mut at) = (0, 0);
    while at < N {
        difference |= a[at] ^ b[at];
        at += 1;
    }
    difference == 0
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn packing_tells_apart_every_length_and_every_byte() {
        let mut seen = HashSet::from([[0; 3]]);
        for len in 0..24 {
            assert!(seen.insert(super::pack::<3>(&vec![0; len])));
            for changed in 0..len {
                let mut text = vec![0; len];
                text[changed] = 1;
                assert!(seen.insert(super::pack(&text)), "byte {changed} of {len}");
            }
        }
    }
}
