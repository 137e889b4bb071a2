//! Deciding whether a publisher should hand its messages to a worker.
//!
//! A publisher that delivers a message itself gets the message there sooner, but spends more of its own time. So
//! handing messages to a worker thread, through a channel called a *ring*, is worthwhile only when the publisher is
//! *busy*: when delivering takes, or would take, more than a third of its time. [`Pace`] decides that anew after each
//! window of messages, by comparing the cost of delivering them with the time that the window took.
//!
//! A thread that also consumes, and has found nothing to receive during the window, is probably exchanging requests and
//! replies. Latency matters most there, so its publishers never count as busy.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Of the messages that are sent singly and not in a batch, only one in this many is timed, because reading the clock
/// costs as much as delivering a message.
const SAMPLE: u32 = 64;
/// How many messages make a window. With single messages that gives four timings, so one that was interrupted does not
/// decide the matter.
const WINDOW: u32 = 4 * SAMPLE;
/// A publisher is busy if the time between its messages is less than this many times the cost of delivering one. A
/// slower publisher would save too little time to justify the latency that a worker adds and the core that the worker
/// uses.
const FACTOR: u32 = 3;
/// Replaces [`FACTOR`] for a publisher that has had to wait for room. Such a publisher is slow because its consumers
/// are, and a worker would speed them up, since it pushes messages in batches that are cheaper to receive. If the
/// publisher is slower than even this factor allows, the consumers spend their time on something other than receiving,
/// and a worker would not help.
const HELD_BACK_FACTOR: u32 = 24;

/// One of the paths from a publisher to the queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// The publisher delivers each message alone.
    Direct,
    /// The publisher routes several messages at once, and sorts their copies by queue.
    Bulk,
    /// A worker routes and sorts the publisher's messages.
    Ring,
}

// How many times this thread has found no message to receive.
thread_local!(static WAITS: Cell<u32> = const { Cell::new(0) });

/// Tells this thread's publishers that the thread has found no message to receive.
#[inline]
pub(in crate::engine) fn note_wait() {
    WAITS.with(|waits| waits.set(waits.get().wrapping_add(1)));
}

/// One publisher's measurements, and the decision whether it is busy.
pub(in crate::engine) struct Pace {
    /// The path that a test or a benchmark has chosen with `Builder::force_path`. It overrides the measurements.
    forced: Option<Path>,
    is_busy: bool,
    /// How many more single messages take the same path as the last one, before the next is timed. They have been added
    /// to the window in advance.
    uncounted: u32,
    /// The cost of delivering one message, from the last window in which the publisher delivered any itself.
    cost: Duration,
    window: Window,
}

/// The measurements since the last decision.
struct Window {
    start: Instant,
    /// The value of `WAITS` when the window opened or was last resumed.
    waits: u32,
    /// Whether the thread had waited for a message before a pause.
    has_waited: bool,
    messages: u32,
    /// The least time that a message took. A longer timing may have included an interruption.
    cost: Option<Duration>,
    /// When the publisher last stopped to let others run, if it has not resumed since.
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

    /// Whether this many messages are worth routing together. Routing together needs credit from the engine's budget,
    /// and for fewer than eight messages, borrowing the credit costs more than it saves.
    pub(in crate::engine) fn wants_bulk(&self, messages: usize) -> bool {
        self.forced.map_or(messages >= 8, |path| path != Path::Direct)
    }

    /// Whether the next single message may take the same path as the last one, without being timed.
    #[inline(always)]
    pub(in crate::engine) fn skips_next(&mut self) -> bool {
        let skips = self.uncounted > 0;
        self.uncounted -= u32::from(skips);
        skips
    }

    /// Leaves the time from now until [`resume`](Self::resume) out of the window, because the publisher is not running.
    pub(in crate::engine) fn pause(&mut self) {
        if self.forced.is_none() && self.window.paused_at.is_none() {
            self.window.paused_at = Some(Instant::now());
            self.window.messages = self.window.messages.saturating_sub(std::mem::take(&mut self.uncounted));
            self.window.has_waited |= self.window.waits != WAITS.get();
        }
    }

    /// Ends a pause. Other tasks on this thread may have waited for messages meanwhile, which says nothing about this
    /// publisher, so those waits are ignored.
    pub(in crate::engine) fn resume(&mut self) {
        if let Some(paused_at) = self.window.paused_at.take() {
            self.window.start += paused_at.elapsed();
            self.window.waits = WAITS.get();
        }
    }

    /// Records that the publisher has found a queue, or the engine, full.
    pub(in crate::engine) fn note_held_back(&mut self) {
        self.window.was_held_back = true;
    }

    /// Counts the messages that one step has accepted. `started` is when the step began, if the publisher delivered the
    /// messages itself.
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
            self.close_window();
        }
    }

    /// Decides whether the publisher is busy, and opens the next window.
    fn close_window(&mut self) {
        let now = Instant::now();
        let window = std::mem::replace(&mut self.window, Window::open(now));
        self.cost = window.cost.unwrap_or(self.cost);
        let factor = if window.was_held_back { HELD_BACK_FACTOR } else { FACTOR };
        let has_waited_for_message = window.has_waited || window.waits != WAITS.get();
        self.is_busy = !has_waited_for_message && now - window.start < factor * window.messages * self.cost;
    }

    /// Starts measuring afresh. Unless a path is forced, the publisher delivers its next messages itself.
    pub(in crate::engine) fn reset(&mut self) {
        if self.is_busy {
            *self = Self::new(self.forced);
        }
        (self.window.messages, self.window.cost) = (0, None);
    }
}
