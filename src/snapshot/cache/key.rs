//! The key that a cached answer is stored under, together with its exchange's edition. A key is either a routing key or
//! a few hits, packed into whole words so that it is hashed and compared a word at a time.

use crate::QueueId;
use crate::hash::{BLOCK, Seed, for_each_block, pack};
use crate::matching::Hit;

/// The words of a short key. They hold a routing key of up to 47 bytes, or up to five hits.
const WORDS: usize = 6;
// These mark the other kinds of key in the lowest byte of the first cell, where a short routing key has its length.
const LONG: u64 = 0xff;
const HITS: u64 = 0xfe;

/// A routing key, or a few hits. Its first cell tells how many cells it has.
#[derive(Clone, Copy)]
pub(in crate::snapshot) enum Key<'a> {
    Short([u64; WORDS]),
    /// A routing key that is too long to be packed.
    Long(&'a [u8]),
}

impl<'a> Key<'a> {
    #[inline(always)]
    pub(super) fn is_short(text: &[u8]) -> bool {
        text.len() < 8 * WORDS
    }

    #[inline(always)]
    pub(in crate::snapshot) fn of_text(text: &'a [u8]) -> Self {
        if !Self::is_short(text) {
            return Self::Long(text);
        }
        let [a, b, c, d, e, last] = pack(text);
        Self::Short([last, a, b, c, d, e])
    }

    /// Returns `None` if there are too many hits.
    #[inline]
    pub(in crate::snapshot) fn of_hits(hits: &[Hit]) -> Option<Self> {
        let mut words = [(hits.len() as u64) << 8 | HITS; WORDS];
        words[1..].iter_mut().zip(hits).for_each(|(word, hit)| *word = hit.target.as_queue().to_bits());
        (hits.len() < WORDS).then_some(Self::Short(words))
    }

    #[inline(always)]
    pub(super) fn hash(&self, edition: u64, seed: &Seed) -> u64 {
        match *self {
            Self::Short([last, a, b, c, d, e]) => seed.hash_six([a, b, c ^ edition, d, e, last]),
            Self::Long(text) => seed.hash_long(text, edition),
        }
    }

    #[inline(always)]
    pub(super) fn cells(&self) -> usize {
        match self {
            Self::Short(_) => WORDS,
            Self::Long(text) => 1 + 4 * text.len().div_ceil(BLOCK),
        }
    }

    pub(super) fn write(&self, cells: &mut Vec<QueueId>) {
        match *self {
            Self::Short(words) => cells.extend(words.map(QueueId::from_bits)),
            Self::Long(text) => {
                cells.push(QueueId::from_bits((text.len() as u64) << 8 | LONG));
                for_each_block(text, |block| cells.extend(block.map(QueueId::from_bits)));
            }
        }
    }

    /// Whether [`write`](Self::write) would give these cells. The caller passes exactly [`cells`](Self::cells) of them.
    #[inline(always)]
    pub(super) fn is_in(&self, cells: &[QueueId]) -> bool {
        let text = match *self {
            Self::Short(words) => return cells.iter().zip(words).all(|(cell, word)| cell.to_bits() == word),
            Self::Long(text) => text,
        };
        let (mut stored, mut difference) = (cells[1..].as_chunks::<4>().0.iter(), [0; 4]);
        for_each_block(text, |block| {
            if let Some(cells) = stored.next() {
                (0..4).for_each(|at| difference[at] |= cells[at].to_bits() ^ block[at]);
            }
        });
        cells[0].to_bits() == (text.len() as u64) << 8 | LONG && difference == [0; 4]
    }
}
