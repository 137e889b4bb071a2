//! Whether a publisher should hand its messages to a worker.
//!
//! A publisher that delivers a message itself gets the message there sooner, but spends more of its own time. A ring
//! pays only when the publisher is busy: when delivering takes, or would take, a third of its time. A thread that has had to wait for a message meanwhile is in a conversation, and is never busy.
//!
//! Reading the clock costs as much as delivering a message, so only one message in [`SAMPLE`] is timed.

use std::cell::Cell;
use std::time::{Duration, Instant};

const SAMPLE: u32 = 64;
/// How many messages are judged together. Of single messages, that gives four timings.
const WINDOW: u32 = 4 * SAMPLE;
/// A publisher is busy if its messages come less than this many times their cost apart.
const FACTOR: u32 = 3;
/// The same for a publisher that its consumers hold back. Runs would speed those consumers up, unless they are slow for
/// reasons of their own.
const HELD_BACK_FACTOR: u32 = 24;

/// One of the ways from a publisher to the queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// The publisher delivers each message alone.
    Direct,
    /// The publisher routes several messages at once, and sorts their copies by queue.
    Bulk,
    /// A worker does that for the publisher.
    Ring,
}

thread_local!(static WAITS: Cell<u32> = const { Cell::new(0) });

/// Tells this thread's publishers that the thread has found no message to receive.
#[inline]
pub(in crate::engine) fn note_wait() {
    WAITS.with(|waits| waits.set(waits.get().wrapping_add(1)));
}

pub(in crate::engine) struct Pace {
    forced: Option<Path>,
    is_busy: bool,
    /// How many more single messages go the same way as the last one, before the next is counted and timed.
    uncounted: u32,
    /// What a message cost when messages were last delivered by the publisher.
    cost: Duration,
    window: Window,
}

struct Window {
    start: Instant,
    waits: u32,
    has_waited: bool,
    messages: u32,
    /// The least time that a message took. A greater one may have been interrupted.
    cost: Option<Duration>,
    /// When the publisher last stopped to let others run, if it has not gone on since.
    paused_at: Option<Instant>,
    was_held_back: bool,
}

impl Window {
    fn open(start: Instant) -> Self {
        let (messages, cost, paused_at, was_held_back) = Default::default();
        Self { start, waits: WAITS.get(), has_waited: false, messages, cost, paused_at, was_held_back }
    }
}

impl Pace {
    pub(in crate::engine) fn new(forced: Option<Path>) -> Self {
        let is_busy = forced == Some(Path::Ring);
        Self { forced, is_busy, uncounted: 0, cost: Duration::ZERO, window: Window::open(Instant::now()) }
    }

    #[inline(always)]
    pub(in crate::engine) fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Whether so many messages are worth routing together. Fewer than eight do not earn back their credit.
    pub(in crate::engine) fn wants_bulk(&self, messages: usize) -> bool {
        self.forced.map_or(messages >= 8, |path| path != Path::Direct)
    }

    /// Whether the next single message may go the same way as the last one, without being counted.
    #[inline(always)]
    pub(in crate::engine) fn skips_next(&mut self) -> bool {
        let skips = self.uncounted > 0;
        self.uncounted -= u32::from(skips);
        skips
    }

    /// The time from now until [`resume`](Self::resume) is not the publisher's own, and does not count.
    pub(in crate::engine) fn pause(&mut self) {
        if self.forced.is_none() && self.window.paused_at.is_none() {
            self.window.paused_at = Some(Instant::now());
            self.window.messages = self.window.messages.saturating_sub(std::mem::take(&mut self.uncounted));
            self.window.has_waited |= self.window.waits != WAITS.get();
        }
    }

    /// Other tasks may have waited for messages on this thread meanwhile, which says nothing about the publisher's.
    pub(in crate::engine) fn resume(&mut self) {
        if let Some(paused_at) = self.window.paused_at.take() {
            self.window.start += paused_at.elapsed();
            self.window.waits = WAITS.get();
        }
    }

    /// The publisher has found a queue, or the engine, full.
    pub(in crate::engine) fn note_held_back(&mut self) {
        self.window.was_held_back = true;
    }

    /// Counts the messages that one step has accepted, with the time at which it began if the publisher delivered them.
    pub(in crate::engine) fn count(&mut self, messages: usize, started: Option<Instant>) {
        if self.forced.is_some() || messages == 0 {
            return;
        }
        let window = &mut self.window;
        if let Some(cost) = started.map(|started| started.elapsed() / messages as u32) {
            window.cost = Some(window.cost.map_or(cost, |least| least.min(cost)));
        }
        if messages > 1 {
            window.messages += messages as u32;
        } else if self.uncounted == 0 {
            self.uncounted = SAMPLE - 1;
            window.messages += SAMPLE;
        }
        if window.messages >= WINDOW {
            self.judge();
        }
    }

    fn judge(&mut self) {
        let now = Instant::now();
        let window = std::mem::replace(&mut self.window, Window::open(now));
        self.cost = window.cost.unwrap_or(self.cost);
        let factor = if window.was_held_back { HELD_BACK_FACTOR } else { FACTOR };
        let is_in_conversation = window.has_waited || window.waits != WAITS.get();
        self.is_busy = !is_in_conversation && now - window.start < factor * window.messages * self.cost;
    }

    /// Starts over: the next messages are delivered by the publisher.
    pub(in crate::engine) fn reset(&mut self) {
        if self.is_busy {
            *self = Self::new(self.forced);
        }
        (self.window.messages, self.window.cost) = (0, None);
    }
}
