//! Whether caching pays on an exchange.
//!
//! A cache pays when keys repeat and costs when they do not. On *trial* it stores a few keys and waits to see them
//! again. If it does, it *fills*, for as long as its hits make up for its misses. Otherwise it *rests*, and then goes
//! on trial again.

use super::store::MAX_KEYS;

/// A thread that routes only a few messages never pays for a cache.
const FIRST_REST: u32 = 512;
/// Long enough that failed trials cost less than one part in a hundred.
const REST: u32 = 1 << 21;
const TRIAL_KEYS: u32 = 2048;
const TRIAL_MISSES: u32 = 8 * TRIAL_KEYS;
/// Half of what the most keys that fit would give, if all were equally likely.
const TRIAL_HITS: u64 = TRIAL_KEYS as u64 / 8;

#[derive(Clone, Copy)]
pub(super) struct Gauge {
    hits: u64,
    misses: u32,
    /// How many more messages go past the cache.
    rest_left: u32,
    is_filling: bool,
}

impl Default for Gauge {
    fn default() -> Self {
        Self::resting(FIRST_REST)
    }
}

impl Gauge {
    fn resting(rest_left: u32) -> Self {
        Self { hits: 0, misses: 0, rest_left, is_filling: false }
    }

    #[inline(always)]
    pub(super) fn is_resting(&self) -> bool {
        self.rest_left > 0
    }

    #[inline(always)]
    pub(super) fn skip(&mut self, messages: u32) {
        self.rest_left = self.rest_left.saturating_sub(messages);
    }

    #[inline(always)]
    pub(super) fn hit(&mut self) {
        self.hits += 1;
    }

    /// Returns whether to store the answer. One hit makes up for `worth` misses.
    pub(super) fn miss(&mut self, worth: u8) -> bool {
        self.misses += 1;
        let is_over = self.misses > if self.is_filling { MAX_KEYS as u32 } else { TRIAL_MISSES };
        let has_paid = match self.is_filling {
            true => is_over && self.hits * u64::from(worth) >= self.misses.into(),
            false => self.hits >= TRIAL_HITS,
        };
        if has_paid {
            *self = Self { is_filling: true, ..Self::resting(0) };
        } else if is_over {
            *self = Self::resting(REST);
        }
        !self.is_resting() && (self.is_filling || self.misses <= TRIAL_KEYS)
    }
}
