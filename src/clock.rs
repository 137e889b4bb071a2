//! Time, for expiry, delays and the ages of messages.
//!
//! Timers lie in one ordered map. On the real clock, a thread sleeps until the first is due, and exists only while there
//! are timers. On a manual clock, whoever moves it runs them.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, task::Waker, thread};

/// Nanoseconds since the clock was made.
pub(crate) type Time = u64;
pub(crate) const NEVER: Time = Time::MAX;

/// A coarse reading of the clock. It takes a few nanoseconds and four bytes, so every queued message can have one. It
/// wraps round after more than a year.
pub(crate) type Stamp = u32;
/// A real stamp counts 64ths of a second, which is a shift of `coarsetime`'s 32 fractional bits.
const REAL_STAMP_SHIFT: u32 = 26;
/// A manual stamp counts hundredths of a second, so that the round figures of a test come out exactly.
const MANUAL_STAMP: Time = 10_000_000;

/// Real timers are rounded up to this, so that a stream of expiring messages wakes the thread only so often.
const TICK: Time = 1_000_000;
/// How long the thread stays for another timer.
const LINGER: Duration = Duration::from_millis(100);

pub(crate) fn nanoseconds(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

enum Source {
    Real(Instant),
    Manual(AtomicU64),
}

#[derive(Default)]
struct Timers {
    /// By the time they are due, and then by a serial number.
    wakers: BTreeMap<(Time, u64), Waker>,
    issued: u64,
    has_thread: bool,
}

pub(crate) struct Clock {
    source: Source,
    /// Follows the timers, for reading without the lock.
    next_due: AtomicU64,
    timers: Mutex<Timers>,
    changed: Condvar,
}

/// Dropping it cancels it.
pub(crate) struct Timer {
    clock: Arc<Clock>,
    pub(crate) due: Time,
    key: (Time, u64),
}

impl Clock {
    pub(crate) fn real() -> Arc<Self> {
        Self::new(Source::Real(Instant::now()))
    }

    /// A real clock for the whole process, whose timers run nothing but wakers.
    pub(crate) fn system() -> &'static Arc<Self> {
        static SYSTEM: LazyLock<Arc<Clock>> = LazyLock::new(Clock::real);
        &SYSTEM
    }

    fn new(source: Source) -> Arc<Self> {
        Arc::new(Self { source, next_due: AtomicU64::new(NEVER), timers: Mutex::default(), changed: Condvar::new() })
    }

    pub(crate) fn is_real(&self) -> bool {
        matches!(self.source, Source::Real(_))
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        match &self.source {
            Source::Real(start) => nanoseconds(start.elapsed()),
            Source::Manual(now) => now.load(Relaxed),
        }
    }

    /// The time when this delay will have passed. A delay that is too long to represent never does.
    pub(crate) fn after(&self, delay: Time) -> Time {
        self.now().saturating_add(delay)
    }

    #[inline(always)]
    pub(crate) fn stamp(&self) -> Stamp {
        match &self.source {
            Source::Real(_) => {
                (coarsetime::Instant::now_without_cache_update().as_ticks() >> REAL_STAMP_SHIFT) as Stamp
            }
            Source::Manual(now) => (now.load(Relaxed) / MANUAL_STAMP) as Stamp,
        }
    }

    /// How long ago a stamp was taken.
    pub(crate) fn age(&self, stamp: Stamp) -> Duration {
        let unit = if self.is_real() { 1_000_000_000 >> (32 - REAL_STAMP_SHIFT) } else { MANUAL_STAMP };
        Duration::from_nanos(unit) * self.stamp().wrapping_sub(stamp)
    }

    pub(crate) fn wake_after(self: &Arc<Self>, delay: Duration, waker: Waker) -> Timer {
        self.wake_at(self.after(nanoseconds(delay)), waker)
    }

    pub(crate) fn wake_at(self: &Arc<Self>, due: Time, waker: Waker) -> Timer {
        let rounded = if self.is_real() { due.checked_next_multiple_of(TICK).unwrap_or(NEVER) } else { due };
        let mut timers = self.timers();
        timers.issued += 1;
        let key = (rounded, timers.issued);
        timers.wakers.insert(key, waker);
        self.note_change(&timers);
        if self.is_real() && !timers.has_thread {
            // If no thread can be had now, the next timer tries again. Consumers are never given expired messages.
            let clock = Arc::clone(self);
            timers.has_thread = thread::Builder::new().name("leveret-timer".into()).spawn(move || clock.run()).is_ok();
        }
        Timer { clock: Arc::clone(self), due, key }
    }

    fn timers(&self) -> MutexGuard<'_, Timers> {
        self.timers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_change(&self, timers: &Timers) {
        let next_due = timers.wakers.first_key_value().map_or(NEVER, |(&(due, _), _)| due);
        if self.next_due.swap(next_due, Relaxed) != next_due && timers.has_thread {
            self.changed.notify_one();
        }
    }

    /// Removes the first timer, if it is due by then.
    #[inline]
    fn pop_due(&self, time: Time) -> Option<(Time, Waker)> {
        if self.next_due.load(Relaxed) > time {
            return None;
        }
        let mut timers = self.timers();
        let ((due, _), waker) = timers.wakers.first_entry().filter(|first| first.key().0 <= time)?.remove_entry();
        self.note_change(&timers);
        Some((due, waker))
    }

    fn run(&self) {
        loop {
            while let Some((_, waker)) = self.pop_due(self.now()) {
                // A payload's destructor that panics has been reported by the panic hook, and must not stop time.
                let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
            }
            let timers = self.timers();
            let was_idle = timers.wakers.is_empty();
            let until_due = Duration::from_nanos(self.next_due.load(Relaxed).saturating_sub(self.now()));
            let slept = self.changed.wait_timeout(timers, if was_idle { LINGER } else { until_due });
            let (mut timers, sleep) = slept.unwrap_or_else(PoisonError::into_inner);
            if was_idle && sleep.timed_out() && timers.wakers.is_empty() {
                timers.has_thread = false;
                return;
            }
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let mut timers = self.clock.timers();
        let _waker = timers.wakers.remove(&self.key);
        self.clock.note_change(&timers);
        // Before the waker, whose destructor may be a runtime's.
        drop(timers);
    }
}

/// A clock that stands still until you move it, for tests and simulations. Clones are the same clock.
///
/// ```
/// use leveret::{Engine, ManualClock, QueueOptions};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let engine = Engine::builder().clock(clock.clone()).start()?;
/// engine.declare_queue_with("quotes", QueueOptions::default().message_ttl(Duration::from_secs(60)))?;
/// engine.publish("", "quotes", 99.5)?;
///
/// assert_eq!(clock.next_due(), Some(Duration::from_secs(60)));
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(engine.stats().dropped, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ManualClock(pub(crate) Arc<Clock>);

impl ManualClock {
    /// A clock at zero.
    pub fn new() -> Self {
        Self(Clock::new(Source::Manual(AtomicU64::new(0))))
    }

    /// How far it has been moved.
    #[inline]
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.0.now())
    }

    /// When a message may next expire or come to the end of a delay. Nothing happens before then.
    #[inline]
    pub fn next_due(&self) -> Option<Duration> {
        Some(self.0.next_due.load(Relaxed)).filter(|&due| due != NEVER).map(Duration::from_nanos)
    }

    /// Moves it on by so much. See [`advance_to`](Self::advance_to).
    pub fn advance(&self, step: Duration) {
        self.advance_to(self.now().saturating_add(step));
    }

    /// Moves it to this time, unless that has passed. Whatever falls due on the way happens on this thread, each thing
    /// at its own time.
    #[inline]
    pub fn advance_to(&self, time: Duration) {
        let Source::Manual(now) = &self.0.source else { unreachable!("it was made with a manual source") };
        let time = nanoseconds(time).min(NEVER - 1);
        while let Some((due, waker)) = self.0.pop_due(time) {
            now.fetch_max(due, Relaxed);
            waker.wake();
        }
        now.fetch_max(time, Relaxed);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}
