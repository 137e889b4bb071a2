//! Repeats a run while the rate, the number of workers or the size of a preset varies.
//!
//! [`Sweep`] makes one run for each value. If the rate varies and no values are given, `search` chooses the rates to
//! try. The best rate is confirmed by a longer run. `conclusion` works out the answer from the runs, and [`Table`]
//! prints it.

mod conclusion;
mod result;
mod search;
mod table;

use std::thread;

use anyhow::{Context, Result, ensure};

pub use self::result::{ABOUT_HOLDING, SweepResult, Vary, is_sustained, remark};
pub use self::table::Table;
use super::backends::BackendChoice;
use super::plan::{EngineSettings, Plan, Settings, ns};
use super::results::RunResult;
use crate::input::Source;
use crate::input::scenario::limits::MAX_COUNT;
use crate::support::provenance::Provenance;

/// How many times longer than a point the run is that confirms the answer.
const CONFIRMATION: u32 = 4;

/// None, one, and doubling up to the number of cores.
fn worker_counts() -> Vec<usize> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    std::iter::once(0).chain((0..=cores.ilog2()).map(|power| 1 << power)).collect()
}

/// The preset's own size, and its neighbours by powers of ten.
fn sizes(source: &Source) -> Vec<usize> {
    let own = source.preset.map_or(100, |preset| preset.size);
    [own / 100, own / 10, own, own * 10].into_iter().filter(|size| (10..=1_000_000).contains(size)).collect()
}

pub struct Sweep<'a> {
    source: &'a Source,
    backend: &'a BackendChoice,
    settings: &'a Settings,
    result: SweepResult,
}

impl<'a> Sweep<'a> {
    pub fn new(source: &'a Source, backend: &'a BackendChoice, settings: &'a Settings) -> Self {
        let result = SweepResult {
            provenance: Provenance::current(),
            source: source.name.clone(),
            max_p99_ns: settings.max_p99.map(ns),
            ..SweepResult::default()
        };
        Self { source, backend, settings, result }
    }

    /// Tries each of `values`, or values of its own choice if there are none. A search stays within `highest_rate`.
    pub fn vary(mut self, vary: Vary, values: &[f64], highest_rate: Option<f64>) -> Result<SweepResult> {
        let whole = values.iter().all(|value| value.fract() == 0.0);
        ensure!(whole || vary == Vary::Rate, "--values must be whole numbers unless the rate varies");
        let given = || values.iter().map(|&value| value as usize).collect();
        self.result.vary = vary;
        match vary {
            Vary::Rate => self.vary_rate(values, highest_rate)?,
            Vary::Workers if values.is_empty() => self.vary_workers(worker_counts())?,
            Vary::Workers => self.vary_workers(given())?,
            Vary::Size if values.is_empty() => self.vary_size(sizes(self.source))?,
            Vary::Size => self.vary_size(given())?,
        }
        self.result.conclude(self.settings.min_rate);
        Ok(self.result)
    }

    fn vary_rate(&mut self, rates: &[f64], highest: Option<f64>) -> Result<()> {
        let Self { source, settings, .. } = *self;
        // The least rate is a limit on the sweep's answer, not on each point.
        let at = |rate| Settings { min_rate: None, ..settings.at_rate(rate) };
        rates.iter().try_for_each(|&rate| at(Some(rate)).check().with_context(|| format!("--values holds {rate}")))?;
        let traffic = source.traffic(settings.purpose)?;
        let plan = Plan::new(source, &traffic, settings)?;
        if rates.is_empty() {
            let ceiling = match highest {
                Some(rate) => rate,
                None => self.flat_out(&plan, &Settings { max_p99: None, max_dropped: None, ..at(None) })?,
            };
            search::highest_rate(ceiling, |rate| self.add(rate, &plan, &at(Some(rate))))?;
            self.result.values.sort_by(f64::total_cmp);
            self.result.points.sort_by(|a, b| a.rate.unwrap_or(0.0).total_cmp(&b.rate.unwrap_or(0.0)));
        }
        rates.iter().try_for_each(|&rate| self.add(rate, &plan, &at(Some(rate))).map(drop))?;
        self.confirm(&plan, &at(None))
    }

    /// Runs the best rate for longer, since a queue can hide a small overload for a while. If that run does not hold,
    /// it replaces the short one, and the next best is tried.
    fn confirm(&mut self, plan: &Plan, settings: &Settings) -> Result<()> {
        let longer = Settings {
            duration: settings.duration.map(|duration| duration * CONFIRMATION),
            count: settings.count.map(|count| (count * u64::from(CONFIRMATION)).min(MAX_COUNT)),
            ..settings.clone()
        };
        while let Some(best) = self.result.best_point().filter(|_| !self.result.partial) {
            let run = self.measure(plan, &longer.at_rate(self.result.points[best].rate))?;
            if is_sustained(&run) {
                self.result.confirmation = Some(run);
                break;
            }
            self.result.points[best] = run;
        }
        Ok(())
    }

    fn flat_out(&mut self, plan: &Plan, settings: &Settings) -> Result<f64> {
        let run = self.measure(plan, settings)?;
        self.result.failures.extend(run.failures.iter().map(|failure| format!("flat out: {failure}")));
        Ok(*self.result.flat_out_rate.insert(run.messages_per_second))
    }

    fn vary_workers(&mut self, counts: Vec<usize>) -> Result<()> {
        let Self { source, settings, .. } = *self;
        let with =
            |count| Settings { engine: EngineSettings { workers: Some(count), ..settings.engine }, ..settings.clone() };
        counts.iter().try_for_each(|&count| with(count).check().with_context(|| format!("--values holds {count}")))?;
        let traffic = source.traffic(settings.purpose)?;
        let plan = Plan::new(source, &traffic, settings)?;
        counts.into_iter().try_for_each(|count| self.add(count as f64, &plan, &with(count)).map(drop))
    }

    fn vary_size(&mut self, sizes: Vec<usize>) -> Result<()> {
        let Self { source, settings, .. } = *self;
        if let Some(preset) = source.preset {
            sizes.iter().try_for_each(|&size| preset.resized(size).map(drop))?;
        }
        for size in sizes {
            if self.result.partial {
                break;
            }
            let source = source.resized(size)?;
            let traffic = source.traffic(settings.purpose)?;
            self.add(size as f64, &Plan::new(&source, &traffic, settings)?, settings)?;
        }
        Ok(())
    }

    /// Measures a point, and says whether it was sustained. Once a run has ended early, it measures no more.
    fn add(&mut self, value: f64, plan: &Plan, settings: &Settings) -> Result<bool> {
        if self.result.partial {
            return Ok(false);
        }
        let point = self.measure(plan, settings)?;
        let sustained = is_sustained(&point);
        self.result.values.push(value);
        self.result.points.push(point);
        Ok(sustained)
    }

    /// A run that ended early ends the sweep, and its warnings say why.
    fn measure(&mut self, plan: &Plan, settings: &Settings) -> Result<RunResult> {
        let run = self.backend.follow(plan, settings)?.result;
        self.result.provenance = Provenance::current().against(run.provenance.broker_version.as_deref());
        if run.partial {
            self.result.partial = true;
            self.result.warnings.clone_from(&run.warnings);
        }
        Ok(run)
    }
}
