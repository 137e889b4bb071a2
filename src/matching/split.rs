//! Cutting a routing key into [`Word`]s, sixteen bytes at a time and without copying it.

use super::buffer::Buffer;
use super::word::Word;
use crate::cpu::positions_of;
use crate::hash::{read_short, window};

/// The longest word that is its own [`Word`]. Its kind is its length.
const INLINE: usize = 15;
const NUMBERED: u8 = INLINE as u8 + 1;
/// Stands for whichever word a `*` takes.
pub(super) const ANY_WORD: Word = Word::new(NUMBERED + 1, 0);

/// One bit of a `u64` for each byte.
const BLOCK: usize = 64;

const FIRST_BYTES: [u128; INLINE + 1] = {
    let (mut masks, mut len) = ([0; INLINE + 1], 0);
    while len <= INLINE {
        masks[len] = (1 << (8 * len)) - 1;
        len += 1;
    }
    masks
};

/// One word by itself. `number` is asked if it is long.
pub(super) fn word_of(text: &[u8], number: impl FnOnce(&[u8]) -> u64) -> Word {
    match text.len() {
        len @ ..=INLINE => Word::new(len as u8, read_inline(text)),
        _ => Word::new(NUMBERED, number(text).into()),
    }
}

#[inline(always)]
fn read_inline(text: &[u8]) -> u128 {
    let (low, high) = text.split_at(text.len().min(8));
    u128::from(read_short(low)) | u128::from(read_short(high)) << 64
}

/// Appends the words of a key. The empty key has none.
#[inline(always)]
pub(super) fn split(key: &[u8], number: impl Fn(&[u8]) -> u64, words: &mut Buffer<Word>) {
    let padded;
    let bytes = match key.len() {
        0 => return,
        1..=INLINE => {
            padded = read_inline(key).to_le_bytes();
            &padded
        }
        _ => key,
    };
    let last_window = bytes.len() - 16;
    let mut words = words.append(key.len() + 1);
    let mut start = 0;
    for block in (0..=key.len()).step_by(BLOCK) {
        // The end of the key ends a word as a dot does.
        let mut ends = dots(bytes, block) | 1_u64.checked_shl((key.len() - block) as u32).unwrap_or(0);
        while ends != 0 {
            let end = block + ends.trailing_zeros() as usize;
            ends &= ends - 1;
            let word = match FIRST_BYTES.get(end - start) {
                Some(mask) => {
                    // Near the end, the window starts before the word, so that it stays inside the key.
                    let from = start.min(last_window);
                    let text = u128::from_le_bytes(*window(bytes, from)).wrapping_shr(8 * (start - from) as u32);
                    Word::new((end - start) as u8, text & mask)
                }
                None => word_of(&key[start..end], &number),
            };
            words.push_if(true, word);
            start = end + 1;
        }
    }
}

/// A bit for each dot in the block that starts at `block`. There must be sixteen bytes in all.
#[inline(always)]
fn dots(bytes: &[u8], block: usize) -> u64 {
    let first = block.min(bytes.len().saturating_sub(BLOCK));
    let rest = &bytes[first..];
    let dots = (0..BLOCK / 16).fold(0, |dots, quarter| {
        let from = (16 * quarter).min(rest.len() - 16);
        dots | u64::from(positions_of(b'.', window(rest, from))) << from
    });
    dots.checked_shr((block - first) as u32).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_standard_library_at_every_length() {
        let number = |text: &[u8]| crate::hash::hash_any(text);
        for len in 1..200_usize {
            for period in [1, 2, 3, 7, 16, 17, 63, 64, 65, 300] {
                let key: Vec<u8> = (1..=len).map(|at| if at % period == 0 { b'.' } else { at as u8 | 0x40 }).collect();
                let mut words = Buffer::default();
                split(&key, number, &mut words);
                let expected = key.split(|&byte| byte == b'.').map(|text| word_of(text, number));
                assert!(words.iter().copied().eq(expected), "{len} bytes, a dot every {period}");
            }
        }
    }
}
