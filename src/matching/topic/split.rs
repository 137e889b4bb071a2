//! Cutting routing keys into [`Word`]s.
//!
//! The keys are first copied side by side, with padding behind them. Then dots can be found, and words read, in
//! pieces of a fixed size, whatever the lengths.

use crate::buffer::Buffer;
use crate::cpu::{ones, positions_of};
use crate::hash::{Seed, window};
use crate::matching::Input;
use crate::matching::word::{Dictionary, Word};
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

/// How many entries of [`Words::all`] may be read from the start of any sentence.
pub(super) const REACH: usize = 32;

/// Where one key's words are.
#[derive(Clone, Copy, Default)]
pub(super) struct Sentence {
    pub(super) first: u32,
    pub(super) count: u16,
    pub(super) message: u8,
}

/// The words of a chunk of keys.
#[derive(Default)]
pub(crate) struct Words {
    text: Vec<u8>,
    /// [`ANY_WORD`], then each word with half its hash, then leftovers that serve as padding.
    pub(super) all: Vec<(Word, u64)>,
    pub(super) sentences: Buffer<Sentence>,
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
    /// Replaces the words with those of these keys. The empty key has none.
    #[inline(always)]
    pub(super) fn split(&mut self, inputs: &[Input], seed: &Seed, dictionary: &Dictionary) {
        let bytes: usize = inputs.iter().map(|input| input.key.len()).sum();
        if self.text.len() < bytes + PADDING || self.all.len() < 1 + bytes + inputs.len() + REACH {
            self.grow(bytes + inputs.len());
        }
        let (text, all) = (&mut self.text[..], &mut self.all[..]);
        let mut at = 0;
        for input in inputs {
            copy(input.key, &mut text[at..]);
            at += input.key.len();
        }

        self.sentences.clear();
        let mut sentences = self.sentences.append(inputs.len());
        let (mut at, mut next) = (0, 1);
        for &Input { key, message, .. } in inputs {
            let first = next;
            let mut keep = |word: Result<Word, Range<usize>>| {
                let word = word.unwrap_or_else(|place| {
                    self.long.push((next, place));
                    Word::new(NUMBERED, 0)
                });
                all[next] = (word, word.hash(seed));
                next += 1;
            };
            if key.len() < BLOCK {
                let end = 1 << key.len();
                cut_block(text, at, end - 1, end & !1, &mut keep);
            } else {
                cut_long(text, at..at + key.len(), &mut keep);
            }
            sentences.push_if(true, Sentence { first: first as u32, count: (next - first) as u16, message });
            at += key.len();
        }

        if !self.long.is_empty() {
            dictionary.number_each(
                &self.long,
                |(_, place)| &text[place.clone()],
                |&(at, _), number| {
                    let word = Word::new(NUMBERED, number.into());
                    all[at] = (word, word.hash(seed));
                },
            );
            self.long.clear();
        }
    }

    #[cold]
    fn grow(&mut self, size: usize) {
        let size = size.max(BLOCK);
        self.text.resize(self.text.len().max(2 * size + PADDING), 0);
        self.all.resize(self.all.len().max(2 * size + 1 + REACH), (ANY_WORD, 0));
    }
}

#[inline(always)]
fn copy(key: &[u8], to: &mut [u8]) {
    match (key.len(), to.first_chunk_mut::<BLOCK>()) {
        // Overlapping windows, where `memcpy` would branch on the length.
        (len @ 16..=BLOCK, Some(to)) => {
            for from in [0, 16, 32, 48].map(|from: usize| from.min(len - 16)) {
                to[from..from + 16].copy_from_slice(window::<16>(key, from));
            }
        }
        (len, _) => to[..len].copy_from_slice(key),
    }
}

/// Cuts the words of the block at `at` that end at a dot within `mask`, or at a bit of `end`. A long word is passed on
/// as its place in `text`. Returns where in the block the next word would start.
#[inline(always)]
fn cut_block(text: &[u8], at: usize, mask: u64, end: u64, keep: &mut impl FnMut(Result<Word, Range<usize>>)) -> usize {
    let block: &[u8; PADDING] = window(text, at);
    let dots =
        (0..BLOCK).step_by(16).fold(0, |dots, from| dots | u64::from(positions_of(b'.', window(block, from))) << from);
    ones(dots & mask | end).fold(0, |start, end| {
        match FIRST_BYTES.get(end - start) {
            Some(mask) => keep(Ok(Word::new((end - start) as u8, u128::from_le_bytes(*window(block, start)) & mask))),
            None => keep(Err(at + start..at + end)),
        }
        end + 1
    })
}

/// Cuts a key of any length, with each block starting at a word.
#[inline(always)]
fn cut_long(text: &[u8], mut key: Range<usize>, keep: &mut impl FnMut(Result<Word, Range<usize>>)) {
    while key.start <= key.end {
        let end = 1_u64.checked_shl(key.len() as u32).unwrap_or(0);
        let mut used = cut_block(text, key.start, end.wrapping_sub(1), end, keep);
        if used == 0 {
            used = 1 + text[key.clone()].iter().position(|&byte| byte == b'.').unwrap_or(key.len());
            keep(Err(key.start..key.start + used - 1));
        }
        key.start += used;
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
            words.split(
                &keys.each_ref().map(|key| Input { message: 0, key, headers: &[] }),
                &Seed::default(),
                &dictionary,
            );
            for (expected, sentence) in expected.into_iter().zip(words.sentences.iter()) {
                let found = words.all[sentence.first as usize..][..sentence.count.into()].iter().map(|&(word, _)| word);
                assert!(found.eq(expected), "{len} bytes");
            }
        }
    }
}
