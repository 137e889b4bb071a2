//! Laying the layouts over a key: the hash of the words at each one's literal places.

use super::filter::may_contain;
use super::layout::{Layout, Length};
use super::split::{REACH, Sentence, reach};
use crate::buffer::Appender;

/// How many places a [`Plain`] layout reads.
const PLAIN: usize = 4;

/// One way to lay a layout over a key.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempt {
    pub(super) hash: u64,
    /// A byte each for the numbers of the layout and the message, then how many words the first `#` takes.
    what: u64,
}

impl Attempt {
    #[inline(always)]
    pub(super) fn layout(self) -> usize {
        usize::from(self.what as u8)
    }

    #[inline(always)]
    pub(super) fn message(self) -> usize {
        usize::from((self.what >> 8) as u8)
    }

    #[inline(always)]
    pub(super) fn slide(self) -> u32 {
        (self.what >> 16) as u32
    }
}

/// The usual layout, with a few literal words and none after a `#`. All of these take the same path, with no branch.
#[derive(Clone, Copy)]
struct Plain {
    fingerprint: u64,
    number: u64,
    length: Length,
    /// The last is repeated to fill them up.
    places: [u8; PLAIN],
}

/// The admitted layouts, arranged for laying them over keys.
#[derive(Default)]
pub(super) struct Plan {
    plain: Vec<Plain>,
    others: Vec<(u64, Layout)>,
    /// How many have words between two `#`.
    sliding: usize,
}

fn is_plain(layout: &Layout) -> bool {
    layout.is_all_head() && (1..=PLAIN).contains(&layout.head.len())
}

fn filled_up<T: Copy>(items: &[T]) -> [T; PLAIN] {
    std::array::from_fn(|at| items[at.min(items.len() - 1)])
}

#[inline(always)]
fn mix(hash: u64, word_hash: u64) -> u64 {
    hash.rotate_left(23) ^ word_hash
}

#[inline(always)]
fn mix_in(hash: u64, places: &[u8], hashes: &[u64; REACH]) -> u64 {
    places.iter().fold(hash, |hash, &place| mix(hash, hashes[usize::from(place) % REACH]))
}

/// The hash that an attempt has if it meets literal words with these hashes.
pub(super) fn hash_of(layout: &Layout, literals: &[u64]) -> u64 {
    let mixed = |hashes: &[u64]| hashes.iter().copied().fold(layout.fingerprint, mix);
    if is_plain(layout) { mixed(&filled_up(literals)) } else { mixed(literals) }
}

impl Plan {
    pub(super) fn of<'a>(layouts: impl Iterator<Item = (usize, &'a Layout)>) -> Self {
        let mut plan = Self::default();
        for (number, layout) in layouts {
            let (number, &Layout { fingerprint, length, .. }) = (number as u64, layout);
            if is_plain(layout) {
                plan.plain.push(Plain { fingerprint, number, length, places: filled_up(&layout.head) });
            } else {
                plan.others.push((number, layout.clone()));
                plan.sliding += usize::from(!layout.middle.is_empty());
            }
        }
        plan
    }

    /// How many attempts a key can need.
    #[inline(always)]
    pub(super) fn most_attempts(&self, sentence: Sentence) -> usize {
        self.plain.len() + self.others.len() + self.sliding * usize::from(sentence.count)
    }

    /// Lays every layout over a key, and keeps the attempts that pass the filter with these words.
    #[inline(always)]
    pub(super) fn attempt(&self, sentence: Sentence, hashes: &[u64], filter: &[u64], kept: &mut Appender<Attempt>) {
        assert!(!filter.is_empty());
        let (head_hashes, message) = (reach(hashes, sentence.first), u64::from(sentence.message) << 8);
        let mut offer = |fits: bool, hash, what| kept.push_if(fits & may_contain(filter, hash), Attempt { hash, what });
        for Plain { fingerprint, number, length, places } in &self.plain {
            offer(length.fits(sentence), mix_in(*fingerprint, places, head_hashes), message | number);
        }
        for (number, Layout { head, tail, middle, length, fingerprint, .. }) in &self.others {
            if !length.fits(sentence) {
                continue;
            }
            let (spare, what) = (length.spare(sentence), message | number);
            let ends = mix_in(mix_in(*fingerprint, head, head_hashes), tail, reach(hashes, sentence.first + spare));
            let slides = (what..).step_by(1 << 16);
            match middle[..] {
                [] => offer(true, ends, what),
                [place] => {
                    let start = sentence.first as usize + usize::from(place);
                    for (&hash, what) in hashes[start..=start + spare as usize].iter().zip(slides) {
                        offer(true, mix(ends, hash), what);
                    }
                }
                _ => {
                    for (start, what) in (sentence.first..sentence.first + spare + 1).zip(slides) {
                        offer(true, mix_in(ends, middle, reach(hashes, start)), what);
                    }
                }
            }
        }
    }
}
