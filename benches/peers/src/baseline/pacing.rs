//! When a baseline's messages are published, flat out or at a fixed rate, and how late they arrive.

use std::hint::black_box;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use leveret_jobs::workload::{Header, Message};
use smallvec::SmallVec;

/// At a fixed rate one message in this many is timed, so that reading the clock does not limit the baseline.
const TIMED_ONE_IN: u64 = 16;

#[derive(Clone, Copy)]
pub struct Schedule {
    pub warmup: Duration,
    pub length: Duration,
    /// Messages a second; `None` is flat out.
    pub rate: Option<f64>,
}

/// Consumers read only the last word, so that timing costs no further cache line. Its lowest bit is set, for them to
/// add up, and the others are when a timed message was due.
pub type Payload = [u64; 8];

/// The payload of a message that was due at this nanosecond, or with 0 of one that is not timed.
#[inline]
pub fn payload(due_ns: u64) -> Payload {
    black_box([1, 1, 1, 1, 1, 1, 1, due_ns << 1 | 1])
}

pub struct Envelope<'a> {
    pub key: SmallVec<[u8; 64]>,
    pub headers: &'a [Header],
    pub payload: Payload,
}

impl<'a> Envelope<'a> {
    #[inline(always)]
    pub fn new((message, due_ns): (&'a Message<'a>, u64)) -> Self {
        Self { key: SmallVec::from_slice(message.key.as_bytes()), headers: &message.headers, payload: payload(due_ns) }
    }
}

/// Yields a cycle of messages, each when it is due, until the time is up.
pub struct Feed<'a> {
    cycle: std::iter::Cycle<std::slice::Iter<'a, Message<'a>>>,
    schedule: Schedule,
    pub start: Instant,
    pub published: u64,
    /// How many may be published before the clock is read again.
    allowed: u64,
    /// The time and the count at the end of the warm-up.
    warm: Option<(Duration, u64)>,
    /// The most that are published between two readings of the clock.
    stride: u64,
}

impl<'a> Feed<'a> {
    pub fn new(messages: &'a [Message<'a>], schedule: Schedule, stride: u64) -> Self {
        let (cycle, start) = (messages.iter().cycle(), Instant::now());
        Self { cycle, schedule, start, published: 0, allowed: 0, warm: None, stride }
    }

    /// Waits until more messages are due. False once the time is up.
    fn advance(&mut self) -> bool {
        while self.allowed == self.published {
            let elapsed = self.start.elapsed();
            if self.warm.is_none() && elapsed >= self.schedule.warmup {
                self.warm = Some((elapsed, self.published));
            }
            if elapsed > self.schedule.warmup + self.schedule.length {
                return false;
            }
            let due = self.schedule.rate.map_or(u64::MAX, |rate| (elapsed.as_secs_f64() * rate) as u64);
            self.allowed = due.min(self.published + self.stride);
        }
        true
    }

    /// Messages a second from the end of the warm-up until now, which should be the last delivery.
    pub fn rate(&self) -> f64 {
        let (warmup, uncounted) = self.warm.unwrap_or_default();
        (self.published - uncounted) as f64 / (self.start.elapsed() - warmup).as_secs_f64()
    }
}

impl<'a> Iterator for Feed<'a> {
    /// A message, and when it was due if it is timed.
    type Item = (&'a Message<'a>, u64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.published == self.allowed && !self.advance() {
            return None;
        }
        self.published += 1;
        let timed_rate =
            self.schedule.rate.filter(|_| self.published.is_multiple_of(TIMED_ONE_IN) && self.warm.is_some());
        Some((self.cycle.next()?, timed_rate.map_or(0, |rate| (self.published as f64 * 1e9 / rate) as u64)))
    }
}

/// Reads deliveries.
pub struct Sink {
    start: Instant,
    pub received: u64,
    /// Nanoseconds since each timed message was due.
    pub latency: Histogram<u64>,
}

impl Sink {
    pub fn new(start: Instant) -> Self {
        let latency = Histogram::new_with_max(60_000_000_000, 3).expect("the bounds are valid");
        Self { start, received: 0, latency }
    }

    #[inline]
    pub fn read(&mut self, payload: &Payload) {
        self.received += payload[7] & 1;
        let due_ns = payload[7] >> 1;
        if due_ns != 0 {
            self.latency.saturating_record((self.start.elapsed().as_nanos() as u64).saturating_sub(due_ns));
        }
    }
}

/// What a pipeline did.
pub struct Outcome {
    pub published: u64,
    pub received: u64,
    pub messages_per_second: f64,
    pub p99_ns: u64,
}

impl Outcome {
    pub fn new(feed: &Feed, sink: &Sink) -> Self {
        let p99_ns = sink.latency.value_at_quantile(0.99);
        Self { published: feed.published, received: sink.received, messages_per_second: feed.rate(), p99_ns }
    }
}
