//! Letting messages gather before a consumer's next *round*, which is one pass over those of its queues that have
//! messages.
//!
//! A consumer that keeps up with a fast publisher reads each cache line just as the publisher writes it, so the line
//! changes cores for every message and both threads slow down. If the consumer stays away for a few microseconds, each
//! line changes cores once for many messages.
//!
//! A lone message or a reply must not wait for such a pause. So a consumer tries a pause only after a streak of rounds
//! in which it found messages. It goes on pausing only while the pauses gather many messages and its own thread
//! publishes none.

use crate::ablation::Speedup;
use crate::sync::wait::pause;
use std::time::Duration;

/// Long enough for a fast publisher to send some hundred messages, and about as long as it takes to wake a thread.
const LONGEST_PAUSE: Duration = Duration::from_micros(25);
/// The pause starts between its two bounds, and then adapts.
const FIRST_PAUSE: Duration = Duration::from_micros(8);
/// The pause never gets shorter than this. A shorter pause would count as a success with fewer than two messages, which
/// is too few to judge by.
const SHORTEST_PAUSE: Duration = Duration::from_micros(1);
/// A pause has paid off if messages came at least this often during it. A slower publisher hardly contends with its
/// consumer.
const NANOSECONDS_PER_MESSAGE: u128 = 500;
/// No pause follows a round of this many messages. In such a round, each cache line has already changed cores once for
/// many messages.
pub(super) const LARGE_ROUND: usize = 2048;
/// How many rounds come before the first try of a pause. Each try that fails doubles the number.
const FIRST_STREAK: u32 = 16;
/// The most rounds between tries. At this number, a steady exchange of requests and replies loses less than one part in
/// a hundred to the tries.
const LONGEST_STREAK: u32 = 8192;

pub(super) struct Gathering {
    /// How many more rounds go without a pause.
    rounds_left: u32,
    /// How many rounds will go without a pause after the next try that fails.
    streak: u32,
    /// The length of the next pause.
    length: Duration,
    /// If there was a pause before this round: how many copies this thread had published by then. A message makes one
    /// copy for each queue that it enters.
    published_before: Option<u64>,
}

impl Gathering {
    pub(super) fn new() -> Self {
        Self { rounds_left: FIRST_STREAK, streak: FIRST_STREAK, length: FIRST_PAUSE, published_before: None }
    }

    /// Pauses if that is likely to pay off. Call this after a round that took `messages` messages. `was_crowded` says
    /// that one queue was half full, and `published` tells how many copies this thread has published.
    #[inline]
    pub(super) fn after_round(&mut self, messages: usize, was_crowded: bool, published: impl FnOnce() -> u64) {
        if self.rounds_left > 0 || !Speedup::Gathering.is_on() || cfg!(leveret_loom) {
            self.rounds_left = self.rounds_left.saturating_sub(1);
        } else {
            self.pause_if_it_pays(messages, was_crowded, published());
        }
    }

    fn pause_if_it_pays(&mut self, messages: usize, was_crowded: bool, published: u64) {
        if let Some(published_before) = self.published_before.take() {
            if published != published_before || (messages as u128) < self.length.as_nanos() / NANOSECONDS_PER_MESSAGE {
                self.rounds_left = self.streak;
                self.streak = LONGEST_STREAK.min(2 * self.streak);
                return;
            }
            self.streak = FIRST_STREAK;
            // Shorten the pause if a queue was half full, because a publisher that fills the queue during the pause has
            // to wait. Otherwise lengthen the pause.
            self.length = if was_crowded { self.length * 3 / 4 } else { self.length * 9 / 8 };
            self.length = self.length.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
        if messages < LARGE_ROUND {
            self.published_before = Some(published);
            pause(self.length);
        }
    }
}
