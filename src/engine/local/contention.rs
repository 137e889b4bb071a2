//! Backing off when two fast publishers push into the same queues at once.
//!
//! Each push then takes a queue's cache lines from the other core, and together the two publishers are slower than
//! either alone. A *collision* is another thread's push between this thread's check for room and its own push. After a
//! collision, a thread pauses for some microseconds, in which the other thread sends many messages. A thread that
//! spends most of its time on other work would only lose that time, so it does not back off.

use crate::ablation::Speedup;
use crate::sync::wait::pause;
use std::ops::Range;
use std::time::{Duration, Instant};

/// A thread backs off only if its average time for each copy, since its last collision, is in this range. Below the
/// range, the two cores share a cache, and collisions cost less than a pause would. The top of the range is about two
/// misses to a distant core, so a slower thread is mostly doing other work.
const CONTENDED_COPY: Range<Duration> = Duration::from_nanos(100)..Duration::from_nanos(400);
/// The pause grows with the copies of a message, since each copy is one more contended cache line. A message with one
/// copy causes no pause, because with such messages, publishing on two cores at once gains as much as the contention
/// costs.
const PAUSE_PER_FURTHER_COPY: Duration = Duration::from_micros(1);
/// Caps the pause at 32 µs, so that a wide fanout does not add much latency.
const MOST_FURTHER_COPIES: u64 = 32;

/// When this thread's last collision was handled, and how many copies the thread had enqueued by then.
#[derive(Default)]
pub(in crate::engine) struct Contention(Option<(Instant, u64)>);

impl Contention {
    /// Pauses if collisions are what holds this thread back. Call this when a message with several `copies` has
    /// collided. `enqueued` is how many copies the thread has enqueued in all.
    #[cold]
    pub(in crate::engine) fn back_off(&mut self, copies: u64, enqueued: u64) {
        let is_contended = |(time, earlier): (Instant, u64)| {
            let copies_since = u32::try_from(enqueued.wrapping_sub(earlier)).unwrap_or(u32::MAX);
            time.elapsed().checked_div(copies_since).is_some_and(|per_copy| CONTENDED_COPY.contains(&per_copy))
        };
        if self.0.is_some_and(is_contended) && Speedup::Backoff.is_on() && !cfg!(leveret_loom) {
            pause(PAUSE_PER_FURTHER_COPY * (copies - 1).min(MOST_FURTHER_COPIES) as u32);
        }
        self.0 = Some((Instant::now(), enqueued));
    }
}
