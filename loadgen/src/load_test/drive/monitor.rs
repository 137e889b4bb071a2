//! Watches a run from the main thread: the timeline, queue depths, live progress and Ctrl-C.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::census::{Census, Totals};
use super::control::{Control, EarlyEnd, Progress, Stage};
use super::publishing::Share;
use crate::input::traffic::Purpose;
use crate::load_test::backend_api::Backend;
use crate::load_test::plan::{Budget, PATIENCE, Plan, Queue, Settings, ns};
use crate::load_test::results::Interval;
use crate::support::interrupt;
use crate::support::units::short;

/// The timeline starts at this step, and doubles it whenever it reaches this many readings.
const FIRST_STEP: Duration = Duration::from_millis(100);
const MOST_READINGS: usize = 400;

/// Reading every queue's counters may take one part in this many of the time, while publishing lasts and afterwards.
const CENSUS_SHARE: u32 = 200;
const CENSUS_SHARE_AFTERWARDS: u32 = 10;

/// How often depths are read where they are the point of the run, if that costs little.
const CLOSE_WATCH: Duration = Duration::from_millis(10);

/// The totals at one moment.
#[derive(Clone, Copy, Default)]
struct Reading {
    at: u64,
    published: u64,
    delivered: u64,
    depth: u64,
}

impl Reading {
    fn since(&self, earlier: &Self) -> Interval {
        let per_second = |count: u64| count as f64 * 1e9 / (self.at - earlier.at).max(1) as f64;
        Interval {
            seconds: self.at as f64 / 1e9,
            messages_per_second: per_second(self.published - earlier.published),
            deliveries_per_second: per_second(self.delivered - earlier.delivered),
            depth: self.depth,
        }
    }
}

pub struct Monitor<'a, B> {
    backend: &'a B,
    pub plan: &'a Plan<'a>,
    settings: &'a Settings,
    shares: &'a [Share],
    pub control: &'a Control,
    pub census: Census,
    bar: ProgressBar,
    readings: Vec<Reading>,
    step: u64,
    /// Whether copies can do more than go from a publisher straight to a quick consumer.
    pub is_eventful: bool,
    budget: Budget,
    /// The depth when the scenario ended, or so far.
    closing_depth: u64,
    /// The counts when they last changed, and when that was.
    last_change: (Progress, Totals, Instant),
}

impl<'a, B: Backend> Monitor<'a, B> {
    pub fn new(
        (backend, plan, settings): (&'a B, &'a Plan<'a>, &'a Settings),
        shares: &'a [Share],
        control: &'a Control,
        census: Census,
        bar: ProgressBar,
    ) -> Self {
        let readings = vec![Reading::default()];
        Self {
            backend,
            plan,
            settings,
            shares,
            control,
            census,
            bar,
            readings,
            step: ns(FIRST_STEP),
            is_eventful: plan.queues.iter().any(Queue::is_watched),
            budget: Budget::new(plan, settings),
            closing_depth: 0,
            last_change: (Progress::default(), Totals::default(), Instant::now()),
        }
    }

    /// Keeps watch until the threads that hold `crew`'s senders have all ended, or until `enough` says so.
    pub fn watch(&mut self, crew: &mpsc::Receiver<()>, mut enough: impl FnMut(&Self) -> bool) {
        loop {
            if interrupt::requested() {
                self.control.end_early(EarlyEnd::Interrupted);
            }
            let rest = self.control.clock.until(self.latest().at + self.step);
            if (self.is_eventful || rest.is_zero()) && self.is_census_due() {
                self.take_census();
            }
            self.note_changes();
            let pause = rest.min(if self.is_eventful { CLOSE_WATCH } else { 2 * PATIENCE });
            if rest.is_zero() {
                self.observe();
            } else if enough(self) || crew.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
                return;
            }
        }
    }

    /// Copies published, and not yet known to be received or discarded.
    pub fn outstanding(&self) -> u64 {
        let sent = self.shares.iter().zip(&self.control.published);
        let copies = sent.map(|(share, sent)| self.plan.expectations.copies(share.start..share.start + sent.get()));
        copies.sum::<u64>().saturating_sub(self.control.progress().first_hand + self.census.totals.discarded)
    }

    fn is_census_due(&self) -> bool {
        let share = if self.control.stage() == Stage::Publishing { CENSUS_SHARE } else { CENSUS_SHARE_AFTERWARDS };
        self.census.taken.elapsed() >= self.census.cost() * share
    }

    pub fn take_census(&mut self) {
        let moment = (!self.control.is_hurried()).then(|| self.control.clock.now());
        self.census.take(self.backend, self.plan, moment);
        if moment.is_some() {
            self.closing_depth = self.census.totals.depth;
        }
        // Dead letters and queues that drop make no publisher wait, so the engine's own limit does not hold them.
        let Totals { depth, deepest, delayed, .. } = self.census.totals;
        let in_process = self.settings.purpose == Purpose::Engine;
        if self.is_eventful && in_process && self.budget.is_overrun(depth + delayed, deepest) {
            let cause = "the queues filled the --memory; raise it, or lower their limits or the --size";
            self.control.end_early(EarlyEnd::Failed(cause.into()));
        }
    }

    fn note_changes(&mut self) {
        let (progress, totals, _) = self.last_change;
        if (progress, totals) != (self.control.progress(), self.census.totals) {
            self.last_change = (self.control.progress(), self.census.totals, Instant::now());
        }
    }

    /// For how long no count has changed.
    pub fn quiet_time(&self) -> Duration {
        self.last_change.2.elapsed()
    }

    /// Starts the quiet time afresh.
    pub fn expect_change(&mut self) {
        self.last_change.2 = Instant::now();
    }

    /// Whether no consumer holds a delivery, and a census has found no change for this long.
    pub fn is_quiet_for(&self, time: Duration) -> bool {
        let (progress, _, changed) = self.last_change;
        progress.in_hand == 0 && self.census.taken > changed + time
    }

    fn latest(&self) -> Reading {
        self.readings[self.readings.len() - 1]
    }

    fn read(&self, at: u64) -> Reading {
        let published = self.control.published.iter().map(|gauge| gauge.get()).sum();
        let depth = if self.is_eventful { self.closing_depth } else { self.outstanding() };
        Reading { at, published, delivered: self.control.progress().received, depth }
    }

    fn observe(&mut self) {
        let reading = self.read(self.control.clock.now());
        self.show(&reading);
        self.readings.push(reading);
        if self.readings.len() > MOST_READINGS {
            self.readings = self.readings.iter().copied().step_by(2).collect();
            self.step *= 2;
        }
    }

    fn show(&self, reading: &Reading) {
        let by_time = self.settings.duration.map_or(0.0, |duration| reading.at as f64 / ns(duration) as f64);
        let by_count = self.settings.count.map_or(0.0, |count| reading.published as f64 / count as f64);
        let interval = reading.since(&self.latest());
        self.bar.set_position((by_time.max(by_count).min(1.0) * 1000.0) as u64);
        self.bar.set_message(format!(
            "{:.1} s  {} messages/s  {} deliveries/s  {} queued",
            interval.seconds,
            short(interval.messages_per_second),
            short(interval.deliveries_per_second),
            short(interval.depth as f64),
        ));
    }

    /// The timeline up to `end`, and the final census. `left_over` copies were waiting then.
    pub fn finish(mut self, end: u64, left_over: u64) -> (Vec<Interval>, Census) {
        self.take_census();
        self.closing_depth = left_over;
        // A sliver of an interval would show a wild rate, so it joins the one before.
        self.readings.retain(|reading| reading.at == 0 || reading.at + self.step / 2 < end);
        self.readings.push(self.read(end));
        (self.readings.windows(2).map(|pair| pair[1].since(&pair[0])).collect(), self.census)
    }
}
