//! Watches a run from the main thread: the timeline, queue depths, live progress and Ctrl-C.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use leveret::Overflow;

use super::backend::{Backend, Discards, QueueCounts};
use super::control::{Control, EarlyEnd};
use super::pace::{PATIENCE, ns};
use super::plan::{Plan, Role};
use super::publishing::Share;
use super::result::Interval;
use super::settings::Settings;
use crate::interrupt;
use crate::units::short;

/// The timeline starts at this step, and doubles it whenever it reaches this many readings.
const FIRST_STEP: Duration = Duration::from_millis(100);
const MOST_READINGS: usize = 400;

/// Reading every queue's counters may take one part in this many of the run's time.
const CENSUS_SHARE: u32 = 200;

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

/// Every queue's discards since the run began, and its greatest depth.
pub struct Census {
    baseline: Vec<QueueCounts>,
    /// `depth` is the peak.
    pub counts: Vec<QueueCounts>,
    discarded: u64,
    next_due: Instant,
}

impl Census {
    pub fn begin(backend: &impl Backend, plan: &Plan) -> Self {
        let empty = vec![QueueCounts::default(); plan.queues.len()];
        let mut census =
            Self { baseline: empty.clone(), counts: empty.clone(), discarded: 0, next_due: Instant::now() };
        census.take(backend, plan);
        Self { baseline: census.counts, counts: empty, discarded: 0, ..census }
    }

    pub fn take(&mut self, backend: &impl Backend, plan: &Plan) {
        let began = Instant::now();
        backend.queue_counts(|queue, now| {
            if plan.queues[queue].role == Role::Churn {
                return;
            }
            let (before, counts) = (self.baseline[queue], &mut self.counts[queue]);
            self.discarded -= counted(counts.dropped) + counted(counts.rejected);
            // A queue that was not told to discard in this way has lost those copies, however well it counts them.
            let since = |now, before, way| match now {
                Discards::Counted(_) if plan.queues[queue].overflow != way => Discards::Counted(0),
                Discards::Counted(now) => Discards::Counted(now.saturating_sub(counted(before))),
                Discards::Uncounted => now,
            };
            *counts = QueueCounts {
                depth: counts.depth.max(now.depth),
                dropped: since(now.dropped, before.dropped, Overflow::DropHead),
                rejected: since(now.rejected, before.rejected, Overflow::RejectPublish),
            };
            self.discarded += counted(counts.dropped) + counted(counts.rejected);
        });
        self.next_due = began + began.elapsed() * CENSUS_SHARE;
    }
}

fn counted(discards: Discards) -> u64 {
    if let Discards::Counted(count) = discards { count } else { 0 }
}

/// A line of live progress on standard error. It draws nothing unless that is a terminal.
pub fn progress_bar(settings: &Settings, label: &'static str) -> ProgressBar {
    if !settings.progress {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{prefix} {bar:12} {wide_msg}").expect("the template is valid");
    let bar = ProgressBar::new(1000).with_style(style).with_prefix(label).with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}

pub struct Monitor<'a, B> {
    backend: &'a B,
    plan: &'a Plan<'a>,
    settings: &'a Settings,
    shares: &'a [Share],
    control: &'a Control,
    census: Census,
    bar: ProgressBar,
    readings: Vec<Reading>,
    step: u64,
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
        Self { backend, plan, settings, shares, control, census, bar, readings, step: ns(FIRST_STEP) }
    }

    /// Keeps watch until the threads that hold `crew`'s senders have all ended, or until `enough` says so.
    pub fn watch(&mut self, crew: &mpsc::Receiver<()>, mut enough: impl FnMut(&Self) -> bool) {
        loop {
            if interrupt::requested() {
                self.control.end_early(EarlyEnd::Interrupted);
            }
            let next_reading = self.latest().at + self.step;
            let rest = self.control.clock.until(next_reading);
            if rest.is_zero() {
                self.observe();
            } else if enough(self) || crew.recv_timeout(rest.min(2 * PATIENCE)) == Err(RecvTimeoutError::Disconnected) {
                return;
            }
        }
    }

    /// Copies published, and not yet known to be received or discarded.
    pub fn outstanding(&self) -> u64 {
        let sent = self.shares.iter().zip(&self.control.published);
        let copies = sent.map(|(share, sent)| self.plan.expectations.copies(share.start..share.start + sent.get()));
        copies.sum::<u64>().saturating_sub(self.control.total_delivered() + self.census.discarded)
    }

    pub fn take_census(&mut self) {
        self.census.take(self.backend, self.plan);
    }

    fn latest(&self) -> Reading {
        self.readings[self.readings.len() - 1]
    }

    fn read(&self, at: u64) -> Reading {
        let published = self.control.published.iter().map(|gauge| gauge.get()).sum();
        Reading { at, published, delivered: self.control.total_delivered(), depth: self.outstanding() }
    }

    fn observe(&mut self) {
        if Instant::now() >= self.census.next_due {
            self.take_census();
        }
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

    /// The timeline up to `end`, and the final census.
    pub fn finish(mut self, end: u64) -> (Vec<Interval>, Census) {
        self.take_census();
        // A sliver of an interval would show a wild rate, so it joins the one before.
        self.readings.retain(|reading| reading.at == 0 || reading.at + self.step / 2 < end);
        self.readings.push(self.read(end));
        (self.readings.windows(2).map(|pair| pair[1].since(&pair[0])).collect(), self.census)
    }
}
