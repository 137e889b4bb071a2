//! `leveret sweep`: repeats a run while one thing varies.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::load_flags::LoadArgs;
use super::output::OutputArgs;
use super::report;
use crate::input::SourceArgs;
use crate::input::scenario::Allowance;
use crate::load_test::plan::Settings;
use crate::load_test::sweep::{Sweep, Table, Vary};
use crate::support::output_file::OutputFile;
use crate::support::terminal::Palette;
use crate::support::units::parse_quantity;

const EXAMPLES: &str = "\
Examples:
  leveret sweep definitions.json --max-p99 1ms          The highest rate that holds the limit
  leveret sweep definitions.json --values 10k,100k,1M   Latency at these rates
  leveret sweep topic-events-10k --vary workers
  leveret sweep topic-events-10k --vary size --values 100,10k,1M

Each point takes 1s after a warm-up of 100ms, unless --duration, --count or --warmup say otherwise.
When the rate varies, the highest to try is --rate, or with --scale the scenario's highest rate multiplied.
The answer is confirmed by a run four times as long.
A rate is not held if copies are dropped (see --max-dropped) or a backlog keeps growing.";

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

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    load: LoadArgs,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let [html] = OutputFile::check_all([&args.output.html], args.source.files())?;
    let source = args.source.load()?;
    let backend = args.load.backend(&args.source)?;
    let defaults = Settings {
        duration: Some(Duration::from_secs(1)),
        warmup: Duration::from_millis(100),
        max_dropped: Some(Allowance::NONE),
        ..Settings::default()
    };
    let mut settings = args.load.settings(source.scenario.as_ref(), &backend, &defaults)?;
    if args.vary == Vary::Rate && !settings.phases.is_empty() {
        // Each rate takes the place of the phases, and so of their length.
        settings.duration = args.load.scenario.duration.or(defaults.duration);
    }
    // An overloaded point has shown that long before its backlog is gone.
    settings.drain = settings.drain.or(settings.duration.filter(|_| settings.count.is_none()));
    let is_scaled = args.load.scenario.scale.is_some();
    let has_own_rates = args.vary == Vary::Rate && !args.values.is_empty();
    ensure!(!(is_scaled && has_own_rates), "--values replaces the rates that --scale multiplies; give one of them");
    let highest_rate = if is_scaled { settings.busiest_rate() } else { args.load.scenario.rate };
    let result = Sweep::new(&source, &backend, &settings).vary(args.vary, &args.values, highest_rate)?;
    let table = Table { result: &result, palette: Palette::stdout() };
    let status = args.output.print(&result, &result.warnings, &result.failures, table)?;
    if let Some(file) = html {
        file.write(report::sweep_page(&result))?;
    }
    Ok(status)
}
