//! A guess at where a payload's heap memory lies, so that the next core to use the payload can prefetch that memory.
//!
//! Reading a `String` that another core has just written costs a cache miss on top of the miss on its envelope. The
//! engine knows nothing about a payload's type, so it searches the payload's words for one that could be an address. A
//! wrong guess is harmless, because a prefetch never faults and changes nothing.

use crate::ablation::Speedup;
use crate::cpu::{prefetch, prefetch_for_write, words_of};

/// The size of a cache line, in bytes.
const LINE: usize = 64;
/// The most cache lines to prefetch. The hardware's own prefetcher takes over after a few lines.
const MOST_LINES: usize = 6;
/// How many of a payload's words are searched. The limit keeps the search cheap for a large payload.
const MOST_WORDS: usize = 8;
/// Where 64-bit systems put a program's heap. Lengths, counters and times in milliseconds lie below this range, and
/// most text, read as a number, lies above it.
const ADDRESSES: std::ops::Range<u64> = 1 << 41..1 << 47;

/// The address of a cache line, with the number of lines to prefetch in its low bits. The default prefetches nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeapHint(pub(crate) usize);

impl HeapHint {
    /// Takes the first word that could be an address. The standard library's strings, vectors and boxed slices keep
    /// their length in the word after the address.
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
