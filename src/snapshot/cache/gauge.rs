//! Deciding whether caching pays on an exchange.
//!
//! A cache saves time when keys repeat, and costs time when they do not. So it has three states:
//!
//! - On *trial*, it stores a few keys and waits to see them again. If it does, it starts filling.
//! - While *filling*, it stores every key, for as long as its hits make up for its misses.
//! - Otherwise it is *suspended* for a number of messages, and then goes on trial again.

use super::store::MAX_KEYS;

/// A cache starts out suspended for this many messages, so a thread that routes only a few never pays for one.
const FIRST_SUSPENSION: u32 = 512;
/// How many messages a suspension lasts. It is long enough that failed trials cost less than one part in a hundred.
const SUSPENSION: u32 = 1 << 21;
/// How many keys a trial stores. A sample is enough to tell whether keys repeat.
const TRIAL_KEYS: u32 = 2048;
/// A trial fails after this many misses, which gives the stored keys time to come again.
const TRIAL_MISSES: u32 = 8 * TRIAL_KEYS;
/// A trial succeeds at this many hits. That is half of what to expect if the traffic had [`MAX_KEYS`] keys, all equally
/// likely.
const TRIAL_HITS: u64 = TRIAL_KEYS as u64 / 8;

#[derive(Clone, Copy)]
pub(super) struct Gauge {
    hits: u64,
    misses: u32,
    /// How many more messages bypass the cache.
    suspension_left: u32,
    is_filling: bool,
}

impl Default for Gauge {
    fn default() -> Self {
        Self::suspended(FIRST_SUSPENSION)
    }
}

impl Gauge {
    fn suspended(suspension_left: u32) -> Self {
        Self { hits: 0, misses: 0, suspension_left, is_filling: false }
    }

    #[inline(always)]
    pub(super) fn is_suspended(&self) -> bool {
        self.suspension_left > 0
    }

    #[inline(always)]
    pub(super) fn skip(&mut self, messages: u32) {
        self.suspension_left = self.suspension_left.saturating_sub(messages);
    }

    #[inline(always)]
    pub(super) fn hit(&mut self) {
        self.hits += 1;
    }

    /// Counts a miss, and returns whether to store its answer. One hit makes up for `worth` misses.
    pub(super) fn miss(&mut self, worth: u8) -> bool {
        self.misses += 1;
        let is_over = self.misses > if self.is_filling { MAX_KEYS as u32 } else { TRIAL_MISSES };
        let has_paid = match self.is_filling {
            true => is_over && self.hits * u64::from(worth) >= self.misses.into(),
            false => self.hits >= TRIAL_HITS,
        };
        if has_paid {
            *self = Self { is_filling: true, ..Self::suspended(0) };
        } else if is_over {
            *self = Self::suspended(SUSPENSION);
        }
        !self.is_suspended() && (self.is_filling || self.misses <= TRIAL_KEYS)
    }
}
