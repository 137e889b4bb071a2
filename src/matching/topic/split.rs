//! Splits routing keys into [`Word`]s, and hashes each word once.
//!
//! The keys are first copied side by side into one buffer, with a separator after each key and padding after the last.
//! Separators can then be found, and words read, in pieces of a fixed size, with no loop over single bytes and no read
//! out of bounds.

use crate::cpu::{ones, positions_of};
use crate::hash::{Seed, window};
use crate::matching::hit::{Hit, Input};
use crate::matching::targets::Target;
use crate::matching::word::{Dictionary, Word, padded_to_sixteen};
use std::ops::Range;

/// The length in bytes of the longest word that is stored in a [`Word`] itself. Such a word is stored as its bytes,
/// then a separator, then zeros. Its top byte is therefore zero or a separator, so it cannot be mistaken for a long
/// word (top byte 1) or for [`ANY_WORD`] (top byte 2).
const INLINE: usize = 15;
/// Stands for whichever word a `*` takes.
pub(super) const ANY_WORD: Word = Word::new(2, 0);

/// How many bytes are searched for separators at once: one for each bit of a `u64`.
const BLOCK: usize = 64;
/// A block, and room to read sixteen bytes from anywhere in it.
const PADDING: usize = BLOCK + 16;

/// For each length, a mask that keeps the bytes of a word and its separator.
static MASKS: [Word; INLINE + 1] = {
    let (mut masks, mut len) = ([Word::NONE; INLINE + 1], 0);
    while len <= INLINE {
        masks[len] = Word::new(0, u128::MAX >> (8 * (INLINE - len)));
        len += 1;
    }
    masks
};

/// The most words in a layout. The list of words is padded by this many, so a layout can read its places with one
/// bounds check.
pub(super) const MAX_LAYOUT_WORDS: usize = 32;
/// The value of [`Lookup::wanted`] that has every long word looked up.
pub(super) const EVERY_PLACE: u64 = u64::MAX;

/// Where one key's words are in [`Words`], and which message of the chunk has that key.
#[derive(Clone, Copy, Default)]
pub(super) struct KeySpan {
    pub(super) first: u32,
    pub(super) count: u16,
    pub(super) message: u8,
}

impl KeySpan {
    #[inline(always)]
    pub(super) fn hit(self, target: Target) -> Hit {
        Hit { target, message: self.message }
    }
}

/// What turns text into words and hashes.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'a> {
    pub(super) seed: &'a Seed,
    pub(super) dictionary: &'a Dictionary,
    /// A bit for each place at which a long word is looked up. The last bit stands for all later places too.
    pub(super) wanted: u64,
    pub(super) separator: u8,
}

/// The words of one key, or of a chunk of them.
#[derive(Default)]
pub(super) struct Words {
    text: Vec<u8>,
    /// [`ANY_WORD`], then the words, then leftovers that serve as padding.
    all: Vec<Word>,
    /// The [half hash](Word::half_hash) of each word.
    hashes: Vec<u64>,
    /// The long words of a chunk, which are looked up together: where each word is in `all`, and in `text`.
    long: Vec<(usize, Range<usize>)>,
}

/// The long word with this number in the dictionary. A long word that no pattern has gets the number zero.
#[inline(always)]
fn numbered(number: u64) -> Word {
    Word::new(1, number.into())
}

/// The [`Word`] for one word of a pattern. If the word is long, `number` gives its number in the dictionary.
pub(super) fn word_of(text: &[u8], separator: u8, number: impl FnOnce(&[u8]) -> u64) -> Word {
    if text.len() > INLINE {
        return numbered(number(text));
    }
    let mut padded = [separator; 16];
    padded[..text.len()].copy_from_slice(text);
    masked(&padded, &MASKS[text.len()])
}

#[inline(always)]
fn masked(text: &[u8; 16], mask: &Word) -> Word {
    let half = |from| u64::from_le_bytes(*window(text, from));
    Word { low: half(0) & mask.low, high: half(8) & mask.high }
}

/// The words or hashes that a layout can read when it is placed at `start`.
#[inline(always)]
pub(super) fn layout_window<T>(items: &[T], start: u32) -> &[T; MAX_LAYOUT_WORDS] {
    window(items, start as usize)
}

impl Words {
    #[inline(always)]
    pub(super) fn all(&self) -> &[Word] {
        &self.all
    }

    #[inline(always)]
    pub(super) fn hashes(&self) -> &[u64] {
        &self.hashes
    }

    /// Replaces the words with those of up to `N` keys. The empty key has no words.
    #[inline(always)]
    pub(super) fn split<const N: usize>(&mut self, inputs: &[Input], lookup: Lookup) -> [KeySpan; N] {
        let (mut first_separators, mut at) = ([0; N], 0);
        for (number, Input { key, .. }) in inputs.iter().enumerate() {
            if self.text.len() < at + key.len() + PADDING {
                self.grow_text(at + key.len() + PADDING);
            }
            first_separators[number] = copy(key, lookup.separator, &mut self.text[at..at + key.len() + PADDING]);
            at += key.len() + 1;
        }

        let (mut spans, mut at, mut first) = ([KeySpan::default(); N], 0, 1);
        for (number, Input { key, .. }) in inputs.iter().enumerate() {
            let count = self.cut::<N>(at..at + key.len(), first_separators[number], first, lookup);
            spans[number] = KeySpan { first: first as u32, count: count as u16, message: number as u8 };
            (at, first) = (at + key.len() + 1, first + count);
        }
        if N > 1 && !self.long.is_empty() {
            self.number_long_words(lookup);
        }
        spans
    }

    /// Cuts one key into words, and stores them in `all` from index `first` on. `separators` has a bit for each
    /// separator in the key's first block. Returns the number of words.
    #[inline(always)]
    fn cut<const N: usize>(&mut self, key: Range<usize>, mut separators: u64, first: usize, lookup: Lookup) -> usize {
        let len = key.end - key.start;
        if len < BLOCK {
            separators |= 1 << len & !1;
            let (count, has_long_word) = self.cut_block(key.start, separators, first, lookup.seed);
            if !has_long_word {
                return count;
            }
        }
        self.cut_any::<N>(key, separators, first, lookup)
    }

    /// Cuts the words that end at the bits of `ends` in the block at `at`. Returns the number of words, and whether any
    /// word is long. A long word comes out wrong, so the key must be cut again.
    #[inline(always)]
    fn cut_block(&mut self, at: usize, ends: u64, first: usize, seed: &Seed) -> (usize, bool) {
        self.reserve(first + BLOCK);
        let block: &[u8; PADDING] = window(&self.text, at);
        let (words, hashes) = (&mut self.all[first..first + BLOCK], &mut self.hashes[first..first + BLOCK]);
        let (mut start, mut count, mut lengths) = (0, 0, 0);
        for end in ones(ends) {
            let word = masked(window(block, start), &MASKS[(end - start) % MASKS.len()]);
            (words[count % BLOCK], hashes[count % BLOCK]) = (word, word.half_hash(seed));
            lengths |= end - start;
            (start, count) = (end + 1, count + 1);
        }
        (count, lengths > INLINE)
    }

    /// [`cut`](Self::cut) for a key that is long, or has a long word.
    #[inline(always)]
    fn cut_any<const N: usize>(
        &mut self,
        key: Range<usize>,
        mut separators: u64,
        first: usize,
        lookup: Lookup,
    ) -> usize {
        self.reserve(first + BLOCK.max(key.len() + 1));
        let (text, all, hashes) = (&self.text[..], &mut self.all[first..], &mut self.hashes[first..]);
        let (mut block, mut start, mut count) = (key.start, key.start, 0);
        while start <= key.end {
            while separators == 0 {
                block += BLOCK;
                separators = separators_in(lookup.separator, window(text, block));
            }
            let end = block + separators.trailing_zeros() as usize;
            let word = match MASKS.get(end - start) {
                Some(mask) => masked(window(text, start), mask),
                None if lookup.wanted >> count.min(63) & 1 == 0 => numbered(0),
                None if N == 1 => numbered(lookup.dictionary.number(&text[start..end])),
                None => {
                    self.long.push((first + count, start..end));
                    numbered(0)
                }
            };
            (all[count], hashes[count]) = (word, word.half_hash(lookup.seed));
            (separators, start, count) = (separators & (separators - 1), end + 1, count + 1);
        }
        count
    }

    #[inline(never)]
    fn number_long_words(&mut self, Lookup { seed, dictionary, .. }: Lookup) {
        let Self { text, all, hashes, long } = self;
        dictionary.number_each(
            long,
            |(_, place)| &text[place.clone()],
            |&(at, _), number| {
                let word = numbered(number);
                (all[at], hashes[at]) = (word, word.half_hash(seed));
            },
        );
        long.clear();
    }

    /// Makes room for any one key of up to `len` bytes.
    pub(super) fn reserve_for_key(&mut self, len: usize) {
        self.grow_text(self.text.len().max(len + PADDING));
        self.reserve(len + BLOCK);
    }

    #[inline(always)]
    fn reserve(&mut self, words: usize) {
        if self.all.len() < words + MAX_LAYOUT_WORDS {
            self.grow_words(words + MAX_LAYOUT_WORDS);
        }
    }

    #[cold]
    fn grow_words(&mut self, len: usize) {
        self.all.resize(len, ANY_WORD);
        self.hashes.resize(len, 0);
    }

    #[cold]
    fn grow_text(&mut self, len: usize) {
        self.text.resize(len, 0);
    }
}

/// Copies a key and a separator to a place with [`PADDING`] to spare. Returns a bit for each separator in the key's
/// first block.
#[inline(always)]
fn copy(key: &[u8], separator: u8, to: &mut [u8]) -> u64 {
    // The separators are found in the key itself, because a read from the copy would have to wait for the copy's
    // stores.
    let separators = match key.len() {
        ..16 => {
            let padded = padded_to_sixteen(key);
            to[..16].copy_from_slice(&padded);
            positions_of(separator, &padded).into()
        }
        // Overlapping windows cover any length in this range, whereas `memcpy` would branch on the length.
        len @ 16..BLOCK => [0, 16.min(len - 16), 32.min(len - 16), len - 16].into_iter().fold(0, |separators, from| {
            let piece = *window::<_, 16>(key, from);
            to[from..from + 16].copy_from_slice(&piece);
            separators | u64::from(positions_of(separator, &piece)) << from
        }),
        len => {
            to[..len].copy_from_slice(key);
            separators_in(separator, window(key, 0))
        }
    };
    to[key.len()] = separator;
    separators
}

#[inline(always)]
fn separators_in(separator: u8, block: &[u8; BLOCK]) -> u64 {
    [0, 16, 32, 48]
        .into_iter()
        .fold(0, |separators, from| separators | u64::from(positions_of(separator, window(block, from))) << from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matching::targets::Change;

    #[test]
    fn agrees_with_the_standard_library_at_every_length() {
        let (mut dictionary, mut words) = (Dictionary::default(), Words::default());
        for len in 1..200_usize {
            let key =
                |period| Vec::from_iter((1..=len).map(|at| if at % period == 0 { b'.' } else { at as u8 | 0x40 }));
            let keys = [1, 2, 3, 7, 16, 17, 63, 64, 65, 300].map(key);
            let mut word = |text| word_of(text, b'.', |text| dictionary.apply(Change::Add, text));
            let expected = keys.each_ref().map(|key| Vec::from_iter(key.split(|&byte| byte == b'.').map(&mut word)));
            let inputs = keys.each_ref().map(|key| Input { key, headers: &[] });
            let lookup =
                Lookup { seed: &Seed::default(), dictionary: &dictionary, wanted: EVERY_PLACE, separator: b'.' };
            let found = |words: &Words, at: KeySpan| words.all[at.first as usize..][..at.count.into()].to_vec();
            let together = words.split::<10>(&inputs, lookup).map(|span| found(&words, span));
            assert!(together == expected, "{len} bytes");
            for (input, expected) in inputs.into_iter().zip(expected) {
                let [single] = words.split(&[input], lookup);
                assert!(found(&words, single) == expected, "{len} bytes, by itself");
            }
        }
    }
}
