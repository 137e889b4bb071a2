//! Cutting routing keys into [`Word`]s.
//!
//! The keys are first copied side by side, with padding behind them. Then dots can be found, and words read, in
//! pieces of a fixed size, whatever the lengths.

use crate::cpu::{ones, positions_of};
use crate::hash::{Seed, read_short, window};
use crate::matching::targets::Target;
use crate::matching::word::{Dictionary, Word};
use crate::matching::{Hit, Input};
use std::ops::Range;

/// The longest word that is its own [`Word`]. Its kind is its length.
const INLINE: usize = 15;
const NUMBERED: u8 = INLINE as u8 + 1;
/// Stands for whichever word a `*` takes.
pub(super) const ANY_WORD: Word = Word::new(NUMBERED + 1, 0);

/// One bit of a `u64` for each byte.
const BLOCK: usize = 64;
/// A block, and room to read sixteen bytes from anywhere in it.
const PADDING: usize = BLOCK + 16;

const FIRST_BYTES: [u128; INLINE + 1] = {
    let (mut masks, mut len) = ([0; INLINE + 1], 0);
    while len <= INLINE {
        masks[len] = (1 << (8 * len)) - 1;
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

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) word: Word,
    /// See [`Word::half_hash`].
    pub(super) hash: u64,
}

impl Entry {
    #[inline(always)]
    fn of(word: Word, seed: &Seed) -> Self {
        Self { word, hash: word.half_hash(seed) }
    }
}

/// The words of one key, or of a chunk of them.
#[derive(Default)]
pub(super) struct Words {
    text: Vec<u8>,
    /// [`ANY_WORD`], then the words, then leftovers that serve as padding.
    all: Vec<Entry>,
    /// The words that need a number: where each is in `all`, and in `text`.
    long: Vec<(usize, Range<usize>)>,
}

/// One word by itself. `number` is asked if it is long.
pub(super) fn word_of(text: &[u8], number: impl FnOnce(&[u8]) -> u64) -> Word {
    let mut padded = [0; 16];
    match text.len() {
        len @ ..=INLINE => {
            padded[..len].copy_from_slice(text);
            Word::new(len as u8, u128::from_le_bytes(padded))
        }
        _ => Word::new(NUMBERED, number(text).into()),
    }
}

impl Words {
    #[inline(always)]
    pub(super) fn all(&self) -> &[Entry] {
        &self.all
    }

    /// The words that a layout can reach from one start.
    #[inline(always)]
    pub(super) fn from(&self, start: u32) -> &[Entry; REACH] {
        self.all[start as usize..start as usize + REACH].first_chunk().expect("the slice has that length")
    }

    /// Replaces the words with those of up to `N` keys. The empty key has none.
    ///
    /// A long word is looked up in the dictionary only if its place has a bit in `wanted`.
    #[inline(always)]
    pub(super) fn split<const N: usize>(
        &mut self,
        inputs: &[Input],
        seed: &Seed,
        dictionary: &Dictionary,
        wanted: u64,
    ) -> [Sentence; N] {
        let size = inputs.iter().map(|input| input.key.len() + 1).sum();
        if self.text.len() < size + PADDING {
            self.grow(size);
        }
        let (mut first_dots, mut at) = ([0; N], 0);
        for (input, dots) in inputs.iter().zip(&mut first_dots) {
            *dots = copy(input.key, &mut self.text[at..]);
            at += input.key.len();
        }

        let (mut sentences, mut at, mut next) = ([Sentence::default(); N], 0, 1);
        for (message, ((input, dots), sentence)) in inputs.iter().zip(first_dots).zip(&mut sentences).enumerate() {
            let (first, len) = (next, input.key.len());
            if self.all.len() < next + len + 1 + REACH {
                self.all.resize(next + len + 1 + REACH, Entry { word: ANY_WORD, hash: 0 });
            }
            let Self { text, all, long } = self;
            let (text, all) = (&text[..], &mut all[..]);
            let mut keep = |word: Result<Word, Range<usize>>| {
                let word = word.unwrap_or_else(|place| {
                    if wanted >> (next - first).min(63) & 1 == 1 {
                        long.push((next, place));
                    }
                    Word::new(NUMBERED, 0)
                });
                all[next] = Entry::of(word, seed);
                next += 1;
            };
            if len < BLOCK {
                cut_block(window(text, at), at, dots | 1 << len & !1, &mut keep);
            } else {
                cut_long(text, at..at + len, dots, &mut keep);
            }
            *sentence = Sentence { first: first as u32, count: (next - first) as u16, message: message as u8 };
            at += len;
        }

        if !self.long.is_empty() {
            self.number_long_words(seed, dictionary);
        }
        sentences
    }

    #[inline(never)]
    fn number_long_words(&mut self, seed: &Seed, dictionary: &Dictionary) {
        let Self { text, all, long } = self;
        dictionary.number_each(
            long,
            |(_, place)| &text[place.clone()],
            |&(at, _), number| all[at] = Entry::of(Word::new(NUMBERED, number.into()), seed),
        );
        long.clear();
    }

    #[cold]
    fn grow(&mut self, size: usize) {
        self.text.resize(size + PADDING, 0);
    }
}

/// Copies a key, and returns a bit for each dot among its first [`BLOCK`] bytes.
#[inline(always)]
fn copy(key: &[u8], to: &mut [u8]) -> u64 {
    let len = key.len();
    if let (16..=BLOCK, Some(to)) = (len, to.first_chunk_mut::<BLOCK>()) {
        // Overlapping windows, where `memcpy` would branch on the length. Reading the dots from the copy would
        // have to wait until it is written.
        return [0, 16, 32, 48].into_iter().fold(0, |dots, from: usize| {
            let from = from.min(len - 16);
            to[from..from + 16].copy_from_slice(window::<16>(key, from));
            dots | u64::from(positions_of(b'.', window(key, from))) << from
        });
    }
    if let Some(block) = key.first_chunk() {
        to[..len].copy_from_slice(key);
        return dots_in(block);
    }
    let padded = padded_to_sixteen(key);
    to[..16].copy_from_slice(&padded);
    positions_of(b'.', &padded).into()
}

#[inline(always)]
fn padded_to_sixteen(key: &[u8]) -> [u8; 16] {
    let number = match key.len().checked_sub(8) {
        Some(last) => [0, last]
            .into_iter()
            .fold(0, |number, from| number | u128::from(u64::from_le_bytes(*window(key, from))) << (8 * from)),
        None => read_short(key).into(),
    };
    number.to_le_bytes()
}

#[inline(always)]
fn dots_in(block: &[u8; BLOCK]) -> u64 {
    [0, 16, 32, 48].into_iter().fold(0, |dots, from| dots | u64::from(positions_of(b'.', window(block, from))) << from)
}

/// The word of this length at the start of `text`, unless it is long.
#[inline(always)]
fn short_word(text: &[u8; 16], len: usize) -> Option<Word> {
    FIRST_BYTES.get(len).map(|mask| Word::new(len as u8, u128::from_le_bytes(*text) & mask))
}

/// Cuts a key that lies within the block at `at`, at each bit of `ends`. A long word is passed on as its place.
#[inline(always)]
fn cut_block(block: &[u8; PADDING], at: usize, ends: u64, keep: &mut impl FnMut(Result<Word, Range<usize>>)) {
    ones(ends).fold(0, |start, end| {
        keep(short_word(window(block, start), end - start).ok_or(at + start..at + end));
        end + 1
    });
}

/// Cuts a key of any length but zero, given the dots of its first block.
#[inline(always)]
fn cut_long(text: &[u8], key: Range<usize>, mut dots: u64, keep: &mut impl FnMut(Result<Word, Range<usize>>)) {
    let (mut start, mut block) = (key.start, key.start);
    loop {
        let is_last = key.end - block < BLOCK;
        if is_last {
            let end = 1 << (key.end - block);
            dots = dots & (end - 1) | end;
        }
        for end in ones(dots).map(|end| block + end) {
            keep(short_word(window(text, start), end - start).ok_or(start..end));
            start = end + 1;
        }
        if is_last {
            return;
        }
        block += BLOCK;
        dots = dots_in(window(text, block));
    }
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
            let mut word = |text| word_of(text, |text| dictionary.apply(Change::Add, text));
            let expected = keys.each_ref().map(|key| Vec::from_iter(key.split(|&byte| byte == b'.').map(&mut word)));
            let inputs = keys.each_ref().map(|key| Input { key, headers: &[] });
            let sentences = words.split::<10>(&inputs, &Seed::default(), &dictionary, EVERY_PLACE);
            for (expected, sentence) in expected.into_iter().zip(sentences) {
                let found = words.all[sentence.first as usize..][..sentence.count.into()].iter();
                assert!(found.map(|entry| entry.word).eq(expected), "{len} bytes");
            }
        }
    }
}
