//! Cutting routing keys into [`Word`]s.
//!
//! The keys are first copied side by side, each with a dot behind it, and padding behind them all. Then dots can be
//! found, and words read, in pieces of a fixed size, whatever the lengths.

use crate::cpu::{ones, positions_of};
use crate::hash::{Seed, window};
use crate::matching::hit::{Hit, Input};
use crate::matching::targets::Target;
use crate::matching::word::{Dictionary, Word, padded_to_sixteen};
use std::ops::Range;

/// The longest word that is its own [`Word`]: its bytes, its dot, and zeros. So its top byte is zero or a dot.
const INLINE: usize = 15;
/// Stands for whichever word a `*` takes.
pub(super) const ANY_WORD: Word = Word::new(2, 0);

/// One bit of a `u64` for each byte.
const BLOCK: usize = 64;
/// A block, and room to read sixteen bytes from anywhere in it.
const PADDING: usize = BLOCK + 16;

/// For each length, the bytes of a word and its dot.
static MASKS: [Word; INLINE + 1] = {
    let (mut masks, mut len) = ([Word::NONE; INLINE + 1], 0);
    while len <= INLINE {
        masks[len] = Word::new(0, u128::MAX >> (8 * (INLINE - len)));
        len += 1;
    }
    masks
};

/// How many words may be read from any word of a sentence on.
pub(super) const REACH: usize = 32;
pub(super) const EVERY_PLACE: u64 = u64::MAX;

/// Where one key's words are.
#[derive(Clone, Copy, Default)]
pub(super) struct Sentence {
    pub(super) first: u32,
    pub(super) count: u16,
    pub(super) message: u8,
}

impl Sentence {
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
    /// A bit for each place at which a long word is looked up. The last stands for all later places too.
    pub(super) wanted: u64,
    pub(super) separator: u8,
}

/// The words of one key, or of a chunk of them.
#[derive(Default)]
pub(super) struct Words {
    text: Vec<u8>,
    /// [`ANY_WORD`], then the words, then leftovers that serve as padding.
    all: Vec<Word>,
    /// The [half hash](Word::half_hash) of each.
    hashes: Vec<u64>,
    /// The long words of a chunk, which are looked up together: where each is in `all`, and in `text`.
    long: Vec<(usize, Range<usize>)>,
}

/// A long word. Zero is the number of all that no pattern has.
#[inline(always)]
fn numbered(number: u64) -> Word {
    Word::new(1, number.into())
}

/// One word by itself. `number` is asked if it is long.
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

/// The items that a layout can reach from one start.
#[inline(always)]
pub(super) fn reach<T>(items: &[T], start: u32) -> &[T; REACH] {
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

    /// Replaces the words with those of up to `N` keys. The empty key has none.
    #[inline(always)]
    pub(super) fn split<const N: usize>(&mut self, inputs: &[Input], lookup: Lookup) -> [Sentence; N] {
        let (mut first_dots, mut at) = ([0; N], 0);
        for (number, Input { key, .. }) in inputs.iter().enumerate() {
            if self.text.len() < at + key.len() + PADDING {
                self.grow_text(at + key.len() + PADDING);
            }
            first_dots[number] = copy(key, lookup.separator, &mut self.text[at..at + key.len() + PADDING]);
            at += key.len() + 1;
        }

        let (mut sentences, mut at, mut first) = ([Sentence::default(); N], 0, 1);
        for (number, Input { key, .. }) in inputs.iter().enumerate() {
            let count = self.cut::<N>(at..at + key.len(), first_dots[number], first, lookup);
            sentences[number] = Sentence { first: first as u32, count: count as u16, message: number as u8 };
            (at, first) = (at + key.len() + 1, first + count);
        }
        if N > 1 && !self.long.is_empty() {
            self.number_long_words(lookup);
        }
        sentences
    }

    /// Cuts one key, given the dots of its first block, into words from `first` on. Returns how many there are.
    #[inline(always)]
    fn cut<const N: usize>(&mut self, key: Range<usize>, mut dots: u64, first: usize, lookup: Lookup) -> usize {
        let len = key.end - key.start;
        if len < BLOCK {
            dots |= 1 << len & !1;
            let (count, has_long_word) = self.cut_block(key.start, dots, first, lookup.seed);
            if !has_long_word {
                return count;
            }
        }
        self.cut_any::<N>(key, dots, first, lookup)
    }

    /// Cuts the words that end at the bits of `ends` in the block at `at`.
    /// Returns how many there are, and whether one is long, and so has come out wrong.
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
    fn cut_any<const N: usize>(&mut self, key: Range<usize>, mut dots: u64, first: usize, lookup: Lookup) -> usize {
        self.reserve(first + BLOCK.max(key.len() + 1));
        let (text, all, hashes) = (&self.text[..], &mut self.all[first..], &mut self.hashes[first..]);
        let (mut block, mut start, mut count) = (key.start, key.start, 0);
        while start <= key.end {
            while dots == 0 {
                block += BLOCK;
                dots = dots_in(lookup.separator, window(text, block));
            }
            let end = block + dots.trailing_zeros() as usize;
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
            (dots, start, count) = (dots & (dots - 1), end + 1, count + 1);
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
        if self.all.len() < words + REACH {
            self.grow_words(words + REACH);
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

/// Copies a key and a dot to a place with [`PADDING`] to spare. Returns a bit for each dot in the key's first block.
#[inline(always)]
fn copy(key: &[u8], separator: u8, to: &mut [u8]) -> u64 {
    // The dots are read from the key itself. Reading them from the copy would have to wait until it is written.
    let dots = match key.len() {
        ..16 => {
            let padded = padded_to_sixteen(key);
            to[..16].copy_from_slice(&padded);
            positions_of(separator, &padded).into()
        }
        // Overlapping windows, where `memcpy` would branch on the length.
        len @ 16..BLOCK => [0, 16.min(len - 16), 32.min(len - 16), len - 16].into_iter().fold(0, |dots, from| {
            let piece = *window::<_, 16>(key, from);
            to[from..from + 16].copy_from_slice(&piece);
            dots | u64::from(positions_of(separator, &piece)) << from
        }),
        len => {
            to[..len].copy_from_slice(key);
            dots_in(separator, window(key, 0))
        }
    };
    to[key.len()] = separator;
    dots
}

#[inline(always)]
fn dots_in(separator: u8, block: &[u8; BLOCK]) -> u64 {
    [0, 16, 32, 48]
        .into_iter()
        .fold(0, |dots, from| dots | u64::from(positions_of(separator, window(block, from))) << from)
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
            let found = |words: &Words, at: Sentence| words.all[at.first as usize..][..at.count.into()].to_vec();
            let together = words.split::<10>(&inputs, lookup).map(|sentence| found(&words, sentence));
            assert!(together == expected, "{len} bytes");
            for (input, expected) in inputs.into_iter().zip(expected) {
                let [alone] = words.split(&[input], lookup);
                assert!(found(&words, alone) == expected, "{len} bytes, alone");
            }
        }
    }
}
