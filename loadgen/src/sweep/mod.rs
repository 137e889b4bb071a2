//! `leveret sweep`: repeats a run while one thing varies.

mod search;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::table::Table;
pub use self::table::remark;
use crate::output::OutputFile;
use crate::provenance::Provenance;
use crate::report;
use crate::run::args::{Defaults, LoadArgs};
use crate::run::plan::Plan;
use crate::run::result::RunResult;
use crate::run::settings::EngineSettings;
use crate::run::{self, Settings};
use crate::source::{Source, SourceArgs};
use crate::terminal::Palette;
use crate::units::{nanoseconds, parse_quantity, short};

const EXAMPLES: &str = "\
Examples:
  leveret sweep definitions.json --max-p99 1ms          The highest rate that holds the limit
  leveret sweep definitions.json --values 10k,100k,1M   Latency at these rates
  leveret sweep topic-events-10k --vary workers
  leveret sweep topic-events-10k --vary size --values 100,10k,1M

Each point takes 1s after a warm-up of 100ms, unless --duration, --count or --warmup say otherwise.
When the rate varies, --rate is the highest to try.";

#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    /// What changes from run to run
    #[arg(long, value_enum, default_value_t)]
    vary: Vary,

    /// The values to try, with commas between [default: a search, or a spread]
    #[arg(long, value_name = "N,N,…", value_delimiter = ',', num_args = 1, value_parser = parse_quantity)]
    values: Vec<f64>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    /// Write a report that opens offline in a browser
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten)]
    load: LoadArgs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vary {
    /// Messages a second
    #[default]
    Rate,
    /// Routing threads
    Workers,
    /// A preset's number of bindings
    Size,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SweepResult {
    #[serde(flatten)]
    pub provenance: Provenance,
    pub source: String,
    pub vary: Vary,
    /// What was varied, for each of the points.
    pub values: Vec<f64>,
    pub points: Vec<RunResult>,
    pub max_p99_ns: Option<u64>,
    /// The highest fixed rate that was held, with every copy accounted for and within `max_p99_ns`.
    pub max_sustained_rate: Option<f64>,
    /// Messages a second in the flat-out run that a search for the rate starts from.
    pub flat_out_rate: Option<f64>,
    pub partial: bool,
    pub warnings: Vec<String>,
    /// Any entry makes the exit status 1.
    pub failures: Vec<String>,
}

/// Whether a run kept to its rate, if it had one, and passed every check and limit.
pub fn is_sustained(point: &RunResult) -> bool {
    point.rate_held != Some(false) && !point.partial && point.failures.is_empty()
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let [html] = OutputFile::check_all([&args.html], args.source.files())?;
    let source = args.source.load()?;
    let settings = args.load.settings(source.scenario.as_ref(), Defaults::SWEEP)?;
    let result = sweep(&source, &settings, &args)?;
    let table = Table { result: &result, palette: Palette::stdout() };
    let status = run::print(args.json, &result, [&result.warnings, &result.failures], table)?;
    if let Some(file) = html {
        file.write(report::sweep_page(&result))?;
    }
    Ok(status)
}

fn sweep(source: &Source, settings: &Settings, args: &Args) -> Result<SweepResult> {
    let whole = args.values.iter().all(|value| value.fract() == 0.0);
    ensure!(whole || args.vary == Vary::Rate, "--values must be whole numbers unless the rate varies");
    let mut result = SweepResult {
        provenance: Provenance::current(),
        source: source.name.clone(),
        vary: args.vary,
        max_p99_ns: settings.max_p99.map(|limit| limit.as_nanos() as u64),
        ..SweepResult::default()
    };
    let given = || args.values.iter().map(|&value| value as usize).collect();
    match args.vary {
        Vary::Rate => result.vary_rate(source, settings, &args.values, args.load.rate)?,
        Vary::Workers if args.values.is_empty() => result.vary_workers(source, settings, worker_counts())?,
        Vary::Workers => result.vary_workers(source, settings, given())?,
        Vary::Size if args.values.is_empty() => result.vary_size(source, settings, sizes(source))?,
        Vary::Size => result.vary_size(source, settings, given())?,
    }
    result.conclude(settings);
    Ok(result)
}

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

impl SweepResult {
    fn vary_rate(&mut self, source: &Source, settings: &Settings, rates: &[f64], highest: Option<f64>) -> Result<()> {
        // The least rate is a limit on the sweep's answer, not on each point.
        let at = |rate| Settings { rate, min_rate: None, ..settings.clone() };
        rates.iter().try_for_each(|&rate| at(Some(rate)).check().with_context(|| format!("--values holds {rate}")))?;
        let traffic = source.traffic(settings.purpose())?;
        let plan = Plan::new(source, &traffic, settings)?;
        if !rates.is_empty() {
            return rates.iter().try_for_each(|&rate| self.add(rate, || run::follow(&plan, &at(Some(rate)))).map(drop));
        }
        let ceiling = match highest {
            Some(rate) => rate,
            None => {
                let flat_out = run::follow(&plan, &Settings { max_p99: None, ..at(None) })?.result;
                self.take_note(&flat_out);
                self.failures.extend(flat_out.failures.iter().map(|failure| format!("flat out: {failure}")));
                *self.flat_out_rate.insert(flat_out.messages_per_second)
            }
        };
        search::highest_rate(ceiling, |rate| self.add(rate, || run::follow(&plan, &at(Some(rate)))))?;
        self.values.sort_by(f64::total_cmp);
        self.points.sort_by(|a, b| a.rate.unwrap_or(0.0).total_cmp(&b.rate.unwrap_or(0.0)));
        Ok(())
    }

    fn vary_workers(&mut self, source: &Source, settings: &Settings, counts: Vec<usize>) -> Result<()> {
        let with =
            |count| Settings { engine: EngineSettings { workers: Some(count), ..settings.engine }, ..settings.clone() };
        counts.iter().try_for_each(|&count| with(count).check().with_context(|| format!("--values holds {count}")))?;
        let traffic = source.traffic(settings.purpose())?;
        let plan = Plan::new(source, &traffic, settings)?;
        counts.into_iter().try_for_each(|count| self.add(count as f64, || run::follow(&plan, &with(count))).map(drop))
    }

    fn vary_size(&mut self, source: &Source, settings: &Settings, sizes: Vec<usize>) -> Result<()> {
        if let Some(preset) = source.preset {
            sizes.iter().try_for_each(|&size| preset.resized(size).map(drop))?;
        }
        for size in sizes {
            self.add(size as f64, || {
                let source = source.resized(size)?;
                run::measure(&source, &source.traffic(settings.purpose())?, settings)
            })?;
        }
        Ok(())
    }

    /// Measures a point, and says whether it was sustained. Once a run has ended early, it measures no more.
    fn add(&mut self, value: f64, measure: impl FnOnce() -> Result<run::Outcome>) -> Result<bool> {
        if self.partial {
            return Ok(false);
        }
        let point = measure()?.result;
        self.take_note(&point);
        let sustained = is_sustained(&point);
        self.values.push(value);
        self.points.push(point);
        Ok(sustained)
    }

    /// A run that ended early ends the sweep, and its warnings say why.
    fn take_note(&mut self, run: &RunResult) {
        if run.partial {
            self.partial = true;
            self.warnings.clone_from(&run.warnings);
        }
    }

    fn conclude(&mut self, settings: &Settings) {
        let sustained = self.points.iter().filter(|point| is_sustained(point));
        self.max_sustained_rate = sustained.filter_map(|point| point.rate).max_by(f64::total_cmp);
        if let (false, Some((first, others))) = (self.partial, self.points.split_first()) {
            let of_every_point = |warning: &&String| others.iter().all(|point| point.warnings.contains(warning));
            self.warnings = first.warnings.iter().filter(of_every_point).cloned().collect();
        }

        // Passing a limit is how a sweep of rates finds its answer, so there only faults fail a point.
        for (&value, point) in self.values.iter().zip(&self.points) {
            let faulty = point.copies.fault_count() > 0 || point.partial;
            let failures = point.failures.iter().filter(|_| faulty || self.vary != Vary::Rate);
            self.failures.extend(failures.map(|failure| format!("at {}: {failure}", short(value))));
        }
        if self.vary != Vary::Rate || self.partial {
            return;
        }
        match (self.max_sustained_rate, self.max_p99_ns, settings.min_rate) {
            (None, Some(limit), _) => {
                self.failures.push(format!("no rate was held with p99 within {}", nanoseconds(limit as f64)));
            }
            (best, _, Some(least)) if best.unwrap_or(0.0) < least => {
                self.failures.push(format!("no rate of {} messages a second or more was sustained", short(least)));
            }
            _ => {}
        }
    }
}
