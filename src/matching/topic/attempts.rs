//! Works out which lookups a key needs in the table of [layouts](super::layouts).
//!
//! For each layout, the hashes of the key's words at the layout's literal places are mixed into one hash. A pattern
//! with those literal words is stored under the same hash. Each such lookup is an [`Attempt`]. A layout with words
//! between two `#` *slides*: those words can stand at several places in the key, and each place needs an attempt of its
//! own.

use super::filter::may_contain;
use super::layout::{Layout, Length};
use super::split::{KeySpan, MAX_LAYOUT_WORDS, layout_window};
use crate::buffer::Appender;

/// How many places a [`Plain`] layout reads. Most patterns have at most four literal words, and a fixed number lets the
/// compiler unroll the loop.
const PLAIN_PLACES: usize = 4;

/// One lookup: the hash of a key's words at the literal places of one layout.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempt {
    pub(super) hash: u64,
    /// From the lowest byte up: the layout's number, the message's number, and how many words the first `#` takes.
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

/// The usual layout, with a few literal words and none after a `#`. All such layouts run the same code, with no branch.
#[derive(Clone, Copy)]
struct Plain {
    fingerprint: u64,
    number: u64,
    length: Length,
    /// The places of the literal words. If there are fewer, the last place is repeated.
    places: [u8; PLAIN_PLACES],
}

/// The admitted layouts, arranged so that a key's attempts are quick to make.
#[derive(Default)]
pub(super) struct Plan {
    plain: Vec<Plain>,
    others: Vec<(u64, Layout)>,
    /// How many of the layouts have words between two `#`.
    sliding: usize,
}

fn is_plain(layout: &Layout) -> bool {
    layout.is_all_head() && (1..=PLAIN_PLACES).contains(&layout.head.len())
}

fn filled_up<T: Copy>(items: &[T]) -> [T; PLAIN_PLACES] {
    std::array::from_fn(|at| items[at.min(items.len() - 1)])
}

#[inline(always)]
fn mix(hash: u64, word_hash: u64) -> u64 {
    hash.rotate_left(23) ^ word_hash
}

#[inline(always)]
fn mix_in(hash: u64, places: &[u8], hashes: &[u64; MAX_LAYOUT_WORDS]) -> u64 {
    places.iter().fold(hash, |hash, &place| mix(hash, hashes[usize::from(place) % MAX_LAYOUT_WORDS]))
}

/// The hash to store a pattern under, given the hashes of its literal words. The attempt of a matching key has the same
/// hash.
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
    pub(super) fn most_attempts(&self, span: KeySpan) -> usize {
        self.plain.len() + self.others.len() + self.sliding * usize::from(span.count)
    }

    /// Makes a key's attempts for every layout, and keeps those that pass the Bloom filter whose bits are `filter`.
    #[inline(always)]
    pub(super) fn attempt(&self, span: KeySpan, hashes: &[u64], filter: &[u64], kept: &mut Appender<Attempt>) {
        assert!(!filter.is_empty());
        let (head_hashes, message) = (layout_window(hashes, span.first), u64::from(span.message) << 8);
        let mut offer = |fits: bool, hash, what| kept.push_if(fits & may_contain(filter, hash), Attempt { hash, what });
        for Plain { fingerprint, number, length, places } in &self.plain {
            offer(length.fits(span), mix_in(*fingerprint, places, head_hashes), message | number);
        }
        for (number, Layout { head, tail, middle, length, fingerprint, .. }) in &self.others {
            if !length.fits(span) {
                continue;
            }
            let (spare, what) = (length.spare(span), message | number);
            let ends = mix_in(mix_in(*fingerprint, head, head_hashes), tail, layout_window(hashes, span.first + spare));
            let slides = (what..).step_by(1 << 16);
            match middle[..] {
                [] => offer(true, ends, what),
                [place] => {
                    let start = span.first as usize + usize::from(place);
                    for (&hash, what) in hashes[start..=start + spare as usize].iter().zip(slides) {
                        offer(true, mix(ends, hash), what);
                    }
                }
                _ => {
                    for (start, what) in (span.first..span.first + spare + 1).zip(slides) {
                        offer(true, mix_in(ends, middle, layout_window(hashes, start)), what);
                    }
                }
            }
        }
    }
}
