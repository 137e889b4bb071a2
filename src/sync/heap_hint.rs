//! Where a payload's heap memory probably lies, so that the next core to use it can prefetch it.
//!
//! Reading a `String` that another core has just written costs a cache miss on top of the miss on its envelope. The
//! engine knows nothing about a payload's type, so it looks through the payload's words for one that could be an
//! address. A wrong guess is harmless, because a prefetch never faults and changes nothing.

use crate::ablation::Speedup;
use crate::cpu::{prefetch, prefetch_for_write, words_of};

const LINE: usize = 64;
/// The hardware's own prefetcher takes over after a few lines.
const MOST_LINES: usize = 6;
/// How many of a payload's words are looked at.
const MOST_WORDS: usize = 8;
/// Where 64-bit systems put a program's heap. Lengths, counters and times in milliseconds lie below this range, and most text above it.
const ADDRESSES: std::ops::Range<u64> = 1 << 41..1 << 47;

/// The address of a cache line, with the number of lines to prefetch in its low bits. The default is no lines.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeapHint(pub(super) usize);

impl HeapHint {
    /// Takes the first word that could be an address. The standard library's strings, vectors and boxed slices keep their
    /// length in the word after it.
    #[inline(always)]
    pub(crate) fn of<T>(payload: &T) -> Self {
        if !std::mem::needs_drop::<T>() || !Speedup::Prefetch.is_on() {
            return Self::default();
        }
        let mut words = words_of(payload).take(MOST_WORDS);
        let Some(address) = words.find(|&word| ADDRESSES.contains(&(word as u64))) else { return Self::default() };
        let length = words.next().filter(|&length| length <= u32::MAX as usize).unwrap_or(LINE);
        Self(address - address % LINE + (address % LINE + length).div_ceil(LINE).min(MOST_LINES))
    }

    #[inline(always)]
    fn lines(self) -> impl Iterator<Item = *const u8> {
        (0..self.0 % LINE).map(move |line| std::ptr::without_provenance(self.0 + line * LINE))
    }

    #[inline(always)]
    pub(crate) fn prefetch(self) {
        self.lines().for_each(prefetch);
    }

    #[inline(always)]
    pub(crate) fn prefetch_for_write(self) {
        self.lines().for_each(prefetch_for_write);
    }
}
