//! Cutting routing keys into [`Word`]s.
//!
//! The keys are first copied side by side, with padding behind them. Then dots can be found, and words read, in
//! pieces of a fixed size, whatever the lengths.

use super::Input;
use super::buffer::Buffer;
use super::word::Word;
use crate::cpu::{ones, positions_of};
use crate::hash::{Seed, window};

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
pub(super) struct Words {
    text: Vec<u8>,
    /// [`ANY_WORD`], then each word with half its hash, then leftovers that serve as padding.
    pub(super) all: Vec<(Word, u64)>,
    pub(super) sentences: Buffer<Sentence>,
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
    pub(super) fn split(&mut self, inputs: &[Input], seed: &Seed, number: impl Fn(&[u8]) -> u64) {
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
        let (mut rest, mut next) = (&*text, 1);
        for &Input { key, message, .. } in inputs {
            let first = next;
            let mut keep = |word: Word| {
                all[next] = (word, word.hash(seed));
                next += 1;
            };
            if key.len() < BLOCK {
                let block = window(rest, 0);
                let end = 1 << key.len();
                cut_block(block, dots(block) & (end - 1) | end & !1, &number, &mut keep);
            } else {
                cut_long(rest, key.len(), &number, &mut keep);
            }
            sentences.push_if(true, Sentence { first: first as u32, count: (next - first) as u16, message });
            rest = &rest[key.len()..];
        }
    }

    #[cold]
    fn grow(&mut self, size: usize) {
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

/// A bit for each dot in a block.
#[inline(always)]
fn dots(block: &[u8; PADDING]) -> u64 {
    (0..BLOCK).step_by(16).fold(0, |dots, from| dots | u64::from(positions_of(b'.', window(block, from))) << from)
}

/// Cuts the words that end where `ends` has bits, and returns where the next would start.
#[inline(always)]
fn cut_block(block: &[u8; PADDING], ends: u64, number: &impl Fn(&[u8]) -> u64, keep: &mut impl FnMut(Word)) -> usize {
    ones(ends).fold(0, |start, end| {
        keep(match FIRST_BYTES.get(end - start) {
            Some(mask) => Word::new((end - start) as u8, u128::from_le_bytes(*window(block, start)) & mask),
            None => Word::new(NUMBERED, number(&block[start..end]).into()),
        });
        end + 1
    })
}

/// Cuts the first `len` bytes of padded text, with each block starting at a word.
#[inline(always)]
fn cut_long(mut text: &[u8], mut len: usize, number: &impl Fn(&[u8]) -> u64, keep: &mut impl FnMut(Word)) {
    loop {
        let block = window(text, 0);
        let ends = if len < BLOCK { dots(block) & ((1 << len) - 1) | 1 << len } else { dots(block) };
        let mut used = cut_block(block, ends, number, keep);
        if used == 0 {
            used = 1 + text[..len].iter().position(|&byte| byte == b'.').unwrap_or(len);
            keep(Word::new(NUMBERED, number(&text[..used - 1]).into()));
        }
        let Some(left) = len.checked_sub(used) else { return };
        (text, len) = (&text[used..], left);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_standard_library_at_every_length() {
        let (number, mut words) = (|text: &[u8]| crate::hash::hash_any(text), Words::default());
        for len in 1..200_usize {
            let key =
                |period| Vec::from_iter((1..=len).map(|at| if at % period == 0 { b'.' } else { at as u8 | 0x40 }));
            let keys = [1, 2, 3, 7, 16, 17, 63, 64, 65, 300].map(key);
            words.split(&keys.each_ref().map(|key| Input { message: 0, key, headers: &[] }), &Seed::default(), number);
            for (key, sentence) in keys.iter().zip(words.sentences.iter()) {
                let found = words.all[sentence.first as usize..][..sentence.count.into()].iter().map(|&(word, _)| word);
                assert!(found.eq(key.split(|&byte| byte == b'.').map(|text| word_of(text, number))), "{key:?}");
            }
        }
    }
}
