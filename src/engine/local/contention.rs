//! Backing off when two fast publishers push into the same queues at once.
//!
//! Each push then takes a queue's cache lines from the other core, and together the two are slower than either alone. So
//! a thread whose message has collided with another's stays away for some microseconds, in which the other thread sends
//! many. A thread that spends most of its time on other work would only lose that time, and does not back off.

use crate::ablation::Speedup;
use crate::sync::wait::pause;
use std::time::{Duration, Instant};

/// A thread backs off only if its copies have come less than this apart since its last collision. A copy takes about that
/// long when each one misses the cache twice.
const FAST_COPY: Duration = Duration::from_nanos(400);
/// The pause grows with the copies of a message, since each copy is one more cache line to fight over. A message with
/// one copy causes none: there the second core gains as much as it costs.
const PAUSE_PER_FURTHER_COPY: Duration = Duration::from_micros(1);
const MOST_FURTHER_COPIES: u64 = 32;

/// When this thread's last collision was over, and how many copies the thread had enqueued by then.
#[derive(Default)]
pub(in crate::engine) struct Contention(Option<(Instant, u64)>);

impl Contention {
    /// Call it when a message with several `copies` has collided. The thread has `enqueued` so many in all.
    #[cold]
    pub(in crate::engine) fn back_off(&mut self, copies: u64, enqueued: u64) {
        let is_fast = |(time, earlier): (Instant, u64)| {
            u32::try_from(enqueued.wrapping_sub(earlier)).is_ok_and(|copies| time.elapsed() < FAST_COPY * copies)
        };
        if self.0.is_some_and(is_fast) && Speedup::Backoff.is_on() && !cfg!(leveret_loom) {
            pause(PAUSE_PER_FURTHER_COPY * (copies - 1).min(MOST_FURTHER_COPIES) as u32);
        }
        self.0 = Some((Instant::now(), enqueued));
    }
}
