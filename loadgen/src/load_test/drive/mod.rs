//! Drives a backend through one run, and judges what happened.
//!
//! [`drive`] starts threads that publish (`publishing`), consume (`consuming`) and change bindings (`churning`). `duty`
//! assigns the queues to the consuming threads, and `control` tells every thread which stage the run is in. Each
//! consuming thread counts its deliveries (`tally`) and checks them against the plan (`ledger`). Meanwhile the calling
//! thread records the timeline (`monitor`) and the queues' counters (`census`).
//!
//! When the threads have ended, `findings` gathers their records, `assess` turns those into an [`Outcome`], and
//! `verdict` decides what failed.

mod assess;
mod census;
mod churning;
mod consuming;
mod control;
mod duty;
mod findings;
mod ledger;
mod monitor;
mod publishing;
mod tally;
mod verdict;

use std::sync::mpsc;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cpu_time::ProcessTime;

pub use self::assess::Outcome;
use self::census::Census;
use self::churning::make_changes;
use self::consuming::{Consumer, Outlet};
use self::control::{Control, EarlyEnd, Stage};
use self::duty::{Duty, Manner};
use self::findings::Findings;
use self::ledger::{Ledger, Rows};
use self::monitor::Monitor;
use self::publishing::{Orders, Record, Sampling, Share};
use self::tally::Tally;
use super::backend_api::{Backend, Description};
use super::plan::{Budget, Clock, Plan, Pool, Settings};
use super::progress::progress_bar;
use super::results::latency::Latencies;
use crate::support::interrupt;

/// The clock starts this much later for each thread, so that all are running by then.
const LEAD_PER_THREAD: Duration = Duration::from_micros(250);

/// How long consumers keep their pace once publishing has ended, unless the settings say.
pub const LONG_DRAIN: Duration = Duration::from_secs(10);
const SHORT_DRAIN: Duration = Duration::from_millis(100);

/// Runs `plan` against `backend`. An error means that it could not start; a later one makes the result partial.
pub fn drive<B: Backend>(backend: &B, plan: &Plan, settings: &Settings) -> Result<Outcome> {
    let mut description = backend.describe();
    let budget = Budget::new(plan, settings);
    description.batch = settings.batch.map_or(budget.batch(description.batch), |asked| asked.min(budget.in_flight()));
    // A delayed message of the warm-up would turn up in the run, and be taken for a duplicate.
    let warms_up = !settings.warmup.is_zero() && !plan.has_delays();
    if !warms_up && !settings.warmup.is_zero() {
        description.warnings.push("there was no warm-up, because its delayed messages would come in the run".into());
    }
    let duties = Duty::all(plan, settings.consumers);
    let mut driver = Driver {
        backend,
        plan,
        description: &description,
        outlets: duties.iter().map(|duty| Outlet::open(backend, duty)).collect::<Result<_>>()?,
        senders: (0..settings.publishers).map(|index| backend.sender(index)).collect::<Result<_>>()?,
        duties: &duties,
    };
    interrupt::defer();
    if warms_up {
        let warmup = settings.for_warmup();
        let findings = driver.pass(&warmup, Pass::Warmup)?;
        if findings.early_end.is_some() || findings.copies.iter().any(|copies| copies.fault_count() > 0) {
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
    /// Every queue is read at full speed, and nothing is rejected.
    Warmup,
    Measured,
}

struct Driver<'a, B: Backend> {
    backend: &'a B,
    plan: &'a Plan<'a>,
    description: &'a Description,
    duties: &'a [Duty],
    senders: Vec<B::Sender>,
    outlets: Vec<Outlet<B>>,
}

impl<B: Backend> Driver<'_, B> {
    /// Publishes from the start of the cycle, and receives until the queues are empty again.
    fn pass(&mut self, settings: &Settings, pass: Pass) -> Result<Findings> {
        let Self { backend, plan, description, duties, .. } = *self;
        let shares = Share::all(settings, plan.cycle_len());
        let starts: Vec<_> = shares.iter().map(|share| share.start).collect();
        let rows = Rows::new(&plan.expectations, plan.queues.len(), duties.iter().map(|duty| &duty.queues[..]));
        let ledger = |duty: &Duty| {
            let reordering = duty.queues.iter().copied().filter(|&queue| plan.queues[queue].may_reorder());
            Ledger::new(&plan.expectations, &rows, &duty.queues, &starts).allowing_any_order(reordering)
        };
        let ledgers: Vec<_> = duties.iter().map(ledger).collect();
        let census = Census::begin(backend, plan);
        let bar = progress_bar(settings, if pass == Pass::Warmup { "warming up" } else { "running" });

        let clock = Clock::starting_in(LEAD_PER_THREAD * (shares.len() + duties.len() + 2) as u32);
        let control = &Control::new(clock, shares.len(), duties.len(), plan.queues.len());
        if pass == Pass::Warmup {
            control.hurry();
        }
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

        let (publishers, tallies, changes, growing) = thread::scope(|scope| {
            let _release = ReleaseOnExit(control);
            let consuming = self.outlets.iter_mut().zip(ledgers).zip(duties).zip(&control.consumed);
            let consumers = Crew::start(scope, "consumer", consuming, |(((outlet, ledger), duty), gauge)| {
                let mut tally = Tally::new(ledger, plan, duty, control);
                control.note(Consumer { tally: &mut tally, duty, control, gauge }.consume(backend, outlet));
                tally
            })?;
            let churner = Crew::start(scope, "churn", (settings.churn > 0.0).then_some(settings.churn), |rate| {
                make_changes(&plan.churn, backend, rate, control)
            })?;
            let publishers =
                Crew::start(scope, "publisher", self.senders.iter_mut().zip(&shares), move |(sender, share)| {
                    publishing::publish(sender, *share, orders)
                })?;

            monitor.watch(&publishers.alive, |_| false);
            let publishers = publishers.join();
            control.advance(Stage::Stopping);
            let changes = churner.join().into_iter().sum();
            monitor.take_census();
            let growing = findings::growing(plan, &monitor.census, control.clock.now());
            control.advance(Stage::Draining);
            keep_pace(&mut monitor, &consumers.alive, description, drain_time(&publishers, plan, settings));
            close(&mut monitor, &consumers.alive, description);
            anyhow::Ok((publishers, consumers.join(), changes, growing))
        })?;

        let cpu = cpu.elapsed();
        let moments = publishers.iter().map(|record| record.stopped).chain(tallies.iter().map(|tally| tally.finished));
        let end = moments.max().unwrap_or(0).max(1);
        let (timeline, census) = monitor.finish(end, control.progress().left_over);
        let (copies, accounts) = findings::settle(plan, &publishers, duties.iter().zip(&tallies), census, control, end);
        let mut latencies = Latencies::default();
        tallies.iter().for_each(|tally| latencies.add(&tally.latencies));
        let quick = duties.iter().zip(&tallies).filter(|(duty, _)| matches!(duty.manner, Manner::FullSpeed));
        Ok(Findings {
            publishers,
            consumers: duties.len(),
            copies,
            accounts,
            growing,
            caught_up: quick.map(|(_, tally)| tally.caught_up).max().unwrap_or(0),
            latencies,
            changes,
            timeline,
            elapsed: Duration::from_nanos(end),
            cpu,
            early_end: control.early_end().cloned(),
        })
    }
}

/// A plain `--duration` says how long the run may take. Anything else describes work, which gets time to finish.
fn drain_time(publishers: &[Record], plan: &Plan, settings: &Settings) -> Duration {
    let sent = publishers.iter().map(|record| record.published.indexes.end - record.published.indexes.start);
    let has_work_queues = plan.queues.iter().filter_map(|queue| queue.role.pool()).any(Pool::competes_or_rejects);
    let describes_work = settings.count == Some(sent.sum()) || !settings.phases.is_empty() || has_work_queues;
    settings.drain.unwrap_or(if describes_work { LONG_DRAIN } else { SHORT_DRAIN })
}

/// Lets the scenario play on until nothing moves any more, for `limit` at most.
fn keep_pace(
    monitor: &mut Monitor<impl Backend>,
    consumers: &mpsc::Receiver<()>,
    backend: &Description,
    limit: Duration,
) {
    let began = Instant::now();
    monitor.watch(consumers, |monitor| {
        let at_rest =
            || monitor.is_quiet_for(backend.settling) && !monitor.census.expects_movement(monitor.plan, limit);
        !monitor.is_eventful || monitor.control.is_hurried() || began.elapsed() >= limit || at_rest()
    });
    monitor.take_census();
}

/// Has every queue read to its end.
fn close(monitor: &mut Monitor<impl Backend>, consumers: &mpsc::Receiver<()>, backend: &Description) {
    monitor.control.hurry();
    monitor.expect_change();
    let began = Instant::now();
    monitor.watch(consumers, |monitor| {
        // Delayed messages may keep falling due for hours, so the counts need not come to rest while there are any.
        let only_delays_remain = monitor.census.totals.delayed > 0 && monitor.census.taken > began + backend.settling;
        let has_settled = only_delays_remain || monitor.is_quiet_for(backend.settling);
        // A dead letter may yet reach a queue whose consumer has found it empty, so all must be empty at once.
        let is_empty = !monitor.is_eventful || (monitor.census.totals.depth == 0 && has_settled);
        let is_stuck =
            matches!(monitor.control.early_end(), Some(EarlyEnd::Failed(_))) || monitor.quiet_time() >= LONG_DRAIN;
        let gives_up = monitor.quiet_time() >= backend.stragglers;
        (is_empty && monitor.outstanding() == 0) || (gives_up && (is_empty || is_stuck))
    });
    monitor.control.advance(Stage::Finishing);
    monitor.watch(consumers, |_| false);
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
