//! Drives a backend through a run: starts the threads, sees them through the stages, and gathers what they found.

use std::sync::mpsc;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cpu_time::ProcessTime;

use super::assess::{self, Outcome};
use super::backend::{Backend, Description};
use super::consuming::{Duty, Tally};
use super::control::{Control, Stage};
use super::findings::Findings;
use super::latency;
use super::ledger::{Ledger, Rows};
use super::monitor::{Census, Monitor, progress_bar};
use super::pace::Clock;
use super::plan::Plan;
use super::publishing::{self, Orders, Record, Sampling, Share};
use super::result::Copies;
use super::settings::Settings;
use crate::interrupt;

/// The clock starts this much later for each thread, so that all are running by then.
const LEAD_PER_THREAD: Duration = Duration::from_micros(250);

/// The longest that slow consumers keep their pace once the count is reached.
const PACED_DRAIN: Duration = Duration::from_secs(10);

/// Runs `plan` against `backend`. An error means that it could not start; a later one makes the result partial.
pub fn drive<B: Backend>(backend: &B, plan: &Plan, settings: &Settings) -> Result<Outcome> {
    let mut description = backend.describe();
    description.batch = settings.batch.unwrap_or(description.batch);
    let duties = Duty::all(plan, settings.consumers);
    let mut driver = Driver {
        backend,
        plan,
        description: &description,
        receivers: duties.iter().map(|duty| backend.receiver(&duty.queues)).collect::<Result<_>>()?,
        senders: (0..settings.publishers).map(|index| backend.sender(index)).collect::<Result<_>>()?,
        duties: &duties,
    };
    interrupt::defer();
    if !settings.warmup.is_zero() {
        let warmup = settings.for_warmup();
        let findings = driver.pass(&warmup, Pass::Warmup)?;
        if findings.early_end.is_some() || findings.queues.iter().any(|(copies, _)| copies.fault_count() > 0) {
            let mut outcome = assess::assess(findings, &description, plan, &warmup)?;
            outcome.result.partial = true;
            outcome.result.warnings.insert(0, "the run ended in its warm-up, which these figures describe".into());
            return Ok(outcome);
        }
    }
    let findings = driver.pass(settings, Pass::Measured)?;
    assess::assess(findings, &description, plan, settings)
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Every consumer reads at full speed.
    Warmup,
    Measured,
}

struct Driver<'a, B: Backend> {
    backend: &'a B,
    plan: &'a Plan<'a>,
    description: &'a Description,
    duties: &'a [Duty],
    senders: Vec<B::Sender>,
    receivers: Vec<B::Receiver>,
}

impl<B: Backend> Driver<'_, B> {
    /// Publishes from the start of the cycle, and receives until the queues are empty again.
    fn pass(&mut self, settings: &Settings, pass: Pass) -> Result<Findings> {
        let Self { backend, plan, description, duties, .. } = *self;
        let shares = Share::all(settings, plan.cycle_len());
        let starts: Vec<_> = shares.iter().map(|share| share.start).collect();
        let rows = Rows::new(&plan.expectations, plan.queues.len(), duties.iter().map(|duty| &duty.queues[..]));
        let ledger = |duty: &Duty| Ledger::new(&plan.expectations, &rows, &duty.queues, &starts);
        let tallies: Vec<_> = duties.iter().map(|duty| Tally::new(ledger(duty), plan, duty)).collect();
        let census = Census::begin(backend, plan);
        let bar = progress_bar(settings, if pass == Pass::Warmup { "warming up" } else { "running" });

        let clock = Clock::starting_in(LEAD_PER_THREAD * (shares.len() + duties.len() + 2) as u32);
        let control = &Control::new(clock, shares.len(), duties.len());
        let orders = Orders {
            settings,
            control,
            cycle_len: plan.cycle_len(),
            batch: description.batch,
            sampling: Sampling::new(settings, plan),
            seed: plan.source.seed,
        };
        let mut monitor = Monitor::new((backend, plan, settings), &shares, control, census, bar);
        let cpu = ProcessTime::now();

        let (publishers, tallies, changes) = thread::scope(|scope| {
            let _release = ReleaseOnExit(control);
            let consuming = self.receivers.iter_mut().zip(tallies).zip(duties).zip(&control.delivered);
            let consumers = Crew::start(scope, "consumer", consuming, |(((receiver, mut tally), duty), gauge)| {
                tally.consume(receiver, duty.pace.filter(|_| pass == Pass::Measured), control, gauge);
                tally
            })?;
            let churner = Crew::start(scope, "churn", (settings.churn > 0.0).then_some(settings.churn), |rate| {
                plan.churn.run(backend, rate, control)
            })?;
            let publishers =
                Crew::start(scope, "publisher", self.senders.iter_mut().zip(&shares), move |(sender, share)| {
                    publishing::publish(sender, *share, orders)
                })?;

            monitor.watch(&publishers.alive, |_| false);
            let publishers = publishers.join();
            control.advance(Stage::Stopping);
            let changes = churner.join().into_iter().sum();
            drain(&mut monitor, control, &consumers.alive, description.stragglers, fell_short(&publishers, settings));
            anyhow::Ok((publishers, consumers.join(), changes))
        })?;

        let cpu = cpu.elapsed();
        let moments = publishers.iter().map(|record| record.stopped).chain(tallies.iter().map(|tally| tally.arrived));
        let end = moments.max().unwrap_or(0).max(1);
        let (timeline, census) = monitor.finish(end);

        let published: Vec<_> = publishers.iter().map(|record| record.published.clone()).collect();
        let mut queues = vec![(Copies::default(), 0); plan.queues.len()];
        let mut latency = latency::histogram();
        for (tally, duty) in tallies.iter().zip(duties) {
            latency += &tally.latency;
            for &queue in &duty.queues {
                let counts = census.counts[queue];
                queues[queue] = (tally.ledger.settle(queue, &published, counts), counts.depth);
            }
        }
        Ok(Findings {
            publishers,
            consumers: duties.len(),
            queues,
            latency,
            backlog: tallies.iter().map(|tally| tally.backlog).sum(),
            changes,
            timeline,
            elapsed: Duration::from_nanos(end),
            cpu,
            early_end: control.early_end().cloned(),
        })
    }
}

/// Whether something other than the count ended the publishing.
fn fell_short(publishers: &[Record], settings: &Settings) -> bool {
    let sent = publishers.iter().map(|record| record.published.indexes.end - record.published.indexes.start);
    settings.count != Some(sent.sum())
}

/// Sees the consumers through what is still queued or on its way. Slow ones keep their pace unless it is time to end.
fn drain(
    monitor: &mut Monitor<impl Backend>,
    control: &Control,
    consumers: &mpsc::Receiver<()>,
    stragglers: Duration,
    hurry: bool,
) {
    monitor.take_census();
    let hurry_at = Instant::now() + if hurry { Duration::ZERO } else { PACED_DRAIN };
    let hurry_if_due = || {
        if Instant::now() >= hurry_at {
            control.hurry();
        }
    };
    control.advance(Stage::Draining);
    let mut last_progress = (control.total_delivered(), Instant::now());
    monitor.watch(consumers, |monitor| {
        hurry_if_due();
        if control.total_delivered() != last_progress.0 {
            last_progress = (control.total_delivered(), Instant::now());
        }
        monitor.outstanding() == 0 || last_progress.1.elapsed() >= stragglers
    });
    control.advance(Stage::Finishing);
    monitor.watch(consumers, |_| {
        hurry_if_due();
        false
    });
}

/// Lets every thread end if the main one leaves early, by an error or a panic.
struct ReleaseOnExit<'a>(&'a Control);

impl Drop for ReleaseOnExit<'_> {
    fn drop(&mut self) {
        self.0.hurry();
        self.0.advance(Stage::Finishing);
    }
}

/// Threads that do one job.
struct Crew<'scope, T> {
    threads: Vec<ScopedJoinHandle<'scope, T>>,
    /// Disconnects when the last of them ends.
    alive: mpsc::Receiver<()>,
}

impl<'scope, T: Send + 'scope> Crew<'scope, T> {
    fn start<I: Send + 'scope>(
        scope: &'scope Scope<'scope, '_>,
        name: &str,
        inputs: impl IntoIterator<Item = I>,
        job: impl Fn(I) -> T + Copy + Send + 'scope,
    ) -> Result<Self> {
        let (token, alive) = mpsc::channel();
        let spawn = |input| {
            let token = token.clone();
            thread::Builder::new().name(name.into()).spawn_scoped(scope, move || {
                let _token = token;
                job(input)
            })
        };
        let threads = inputs.into_iter().map(spawn).collect::<Result<_, _>>();
        Ok(Self { threads: threads.with_context(|| format!("cannot start a {name} thread"))?, alive })
    }

    fn join(self) -> Vec<T> {
        let finish =
            |thread: ScopedJoinHandle<T>| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.threads.into_iter().map(finish).collect()
    }
}
