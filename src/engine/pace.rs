//! Whether a publisher is busy enough to hand its messages to a worker.
//!
//! Delivering a message itself costs the publisher more, and gets it there sooner. A ring pays when the publisher has
//! little else to do: here, when delivering takes, or would take, a third of its time. A thread that has had to wait
//! for a message meanwhile is in a conversation, and never streams.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// How many messages are judged together.
const WINDOW: u32 = if cfg!(leveret_loom) { 1 } else { 128 };
/// Of single messages, one in so many is timed.
const SAMPLE: u32 = 16;
/// A publisher is busy if its messages come less than so many times their cost apart. The second is for one that its
/// consumers hold back: runs would speed them up, unless they are slow for reasons of their own.
const FACTOR: u32 = 3;
const HELD_BACK_FACTOR: u32 = 24;
/// A message that has taken longer than this was interrupted.
const LONGEST: Duration = Duration::from_micros(50);

thread_local!(static WAITS: Cell<u32> = const { Cell::new(0) });

/// Tells this thread's publishers that it has found no message to receive.
#[inline]
pub(super) fn note_wait() {
    WAITS.with(|waits| waits.set(waits.get().wrapping_add(1)));
}

pub(super) struct Pace {
    is_busy: bool,
    /// What a message cost when they were last delivered directly.
    cost: Duration,
    window: Window,
}

struct Window {
    start: Instant,
    waits: u32,
    messages: u32,
    timed_messages: u32,
    timed: Duration,
    is_interrupted: bool,
    was_held_back: bool,
}

impl Window {
    fn open(start: Instant) -> Self {
        Self {
            start,
            waits: WAITS.get(),
            messages: 0,
            timed_messages: 0,
            timed: Duration::ZERO,
            is_interrupted: false,
            was_held_back: false,
        }
    }
}

impl Pace {
    pub(super) fn new() -> Self {
        Self { is_busy: false, cost: Duration::ZERO, window: Window::open(Instant::now()) }
    }

    #[inline(always)]
    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// The time of this window is not the publisher's own, so it is not judged.
    #[inline]
    pub(super) fn interrupt(&mut self) {
        self.window.is_interrupted = true;
    }

    /// The publisher has found a queue, or the engine, full.
    pub(super) fn note_held_back(&mut self) {
        self.window.was_held_back = true;
    }

    /// Call it before delivering so many messages directly, and pass the result to [`count`](Self::count).
    #[inline(always)]
    pub(super) fn start_timing(&self, messages: usize) -> Option<Instant> {
        (messages > 1 || self.window.messages % SAMPLE == SAMPLE - 1).then(Instant::now)
    }

    #[inline(always)]
    pub(super) fn count(&mut self, messages: usize, started: Option<Instant>) {
        let messages = messages as u32;
        if let Some(started) = started {
            self.window.timed += started.elapsed().min(LONGEST * messages);
            self.window.timed_messages += messages;
        }
        self.window.messages += messages;
        if self.window.messages >= WINDOW {
            self.judge();
        }
    }

    #[cold]
    fn judge(&mut self) {
        let now = Instant::now();
        let window = std::mem::replace(&mut self.window, Window::open(now));
        self.cost = window.timed.checked_div(window.timed_messages).unwrap_or(self.cost);
        if cfg!(leveret_loom) {
            self.is_busy = true;
        } else if !window.is_interrupted {
            let patience = if window.was_held_back { HELD_BACK_FACTOR } else { FACTOR };
            self.is_busy = window.waits == WAITS.get() && now - window.start < patience * window.messages * self.cost;
        }
    }

    /// Starts over: the next messages are delivered directly.
    pub(super) fn reset(&mut self) {
        if self.is_busy {
            *self = Self::new();
        }
        (self.window.messages, self.window.timed_messages, self.window.timed) = Default::default();
    }
}
