//! `leveret run`: load-tests a topology and accounts for every copy, or load-tests several in turn and compares them.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::load_flags::LoadArgs;
use super::output::OutputArgs;
use super::repeat_flags::RepeatArgs;
use super::report;
use crate::load_test::plan::{Plan, Settings};
use crate::load_test::repeat::{deciding_figure, take_turns};
use crate::load_test::results::{Summary, latency};
use crate::support::output_file::OutputFile;
use crate::support::terminal::{self, Palette, counted};
use crate::support::units::seconds;

const EXAMPLES: &str = "\
Examples:
  leveret run                                          A few seconds flat out, on a preset
  leveret run definitions.json -r 100k -z 30s          Latency at a fixed rate
  leveret run definitions.json --messages seen.jsonl   Your own messages
  leveret run old.json new.json --messages seen.jsonl  Which design is faster, and how surely
  leveret run definitions.json --consumer-delay audit=1ms --html report.html
  leveret run definitions.json --phase 5k:10s --phase 1k:30s --consumer-count billing=8 --consumer-delay billing=2ms
  leveret run definitions.json -r 5k --uri amqp://localhost
  leveret run scenario.toml --max-p99 1ms --repeat 10 --json > result.json

With several sources or --repeat, each run lasts 1s unless a flag or the scenario says otherwise.";

/// Short turns keep the sources of a round close together in time, so that they meet the machine in the same state.
const DEFAULT_TURN: Duration = Duration::from_secs(1);

/// Rounds that take this long in all are announced.
const LONG_WAIT: Duration = Duration::from_secs(120);

#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    sources: RepeatArgs,

    #[command(flatten)]
    output: OutputArgs,

    /// Write the latency distribution in HdrHistogram's percentile format, in milliseconds
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,

    #[command(flatten)]
    load: LoadArgs,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let [hgrm, html] = OutputFile::check_all([&args.hgrm, &args.output.html], args.sources.files())?;
    match args.sources.rounds() {
        None => run_once(&args, hgrm, html),
        Some(rounds) => run_in_turn(&args, rounds, hgrm, html),
    }
}

fn run_once(args: &Args, hgrm: Option<OutputFile>, html: Option<OutputFile>) -> Result<ExitCode> {
    let source = args.sources.source.load()?;
    let backend = args.load.backend(&args.sources.source)?;
    let settings = args.load.settings(source.scenario.as_ref(), &backend, &Settings::default())?;
    let traffic = source.traffic(settings.purpose)?;
    let plan = Plan::new(&source, &traffic, &settings)?;
    let outcome = backend.follow(&plan, &settings)?;

    let result = &outcome.result;
    let summary = Summary { result, palette: Palette::stdout() };
    let status = args.output.print(result, &result.warnings, &result.failures, summary)?;
    if let Some(file) = hgrm {
        file.write(latency::hgrm(&outcome.latency))?;
    }
    if let Some(file) = html {
        file.write(report::run_page(&plan, &settings, &outcome)?)?;
    }
    Ok(status)
}

fn run_in_turn(args: &Args, rounds: usize, hgrm: Option<OutputFile>, html: Option<OutputFile>) -> Result<ExitCode> {
    let given = args.sources.names()?;
    ensure!(hgrm.is_none() || given.len() == 1, "--hgrm holds one distribution, so it takes only one source");
    let sources = given.iter().map(|name| args.sources.source.load_named(name)).collect::<Result<Vec<_>>>()?;
    let backend = args.load.backend(&args.sources.source)?;

    // Every source is planned before the first is run, so that a mistake in the last costs no time.
    let defaults = Settings { duration: Some(DEFAULT_TURN), ..Settings::default() };
    let (mut loads, mut traffic, mut plans) = (Vec::new(), Vec::new(), Vec::new());
    for source in &sources {
        let load = args.load.settings(source.scenario.as_ref(), &backend, &defaults)?;
        // The rounds have one progress bar between them.
        loads.push(Settings { progress: false, ..load });
        traffic.push(source.traffic(backend.purpose())?);
    }
    for ((source, traffic), load) in sources.iter().zip(&traffic).zip(&loads) {
        plans.push(Plan::new(source, traffic, load).with_context(|| source.name.clone())?);
    }
    let figure = deciding_figure(&loads)?;
    announce_length(&loads, rounds);

    let names: Vec<_> = sources.iter().map(|source| source.name.clone()).collect();
    let mut latencies = latency::histogram();
    let played = take_turns(&names, rounds, |source| {
        let outcome = backend.follow(&plans[source], &loads[source])?;
        latencies += outcome.latency;
        Ok(outcome.result)
    })?;
    let result = played.judge(figure);
    let status = args.output.print_rounds(&result)?;
    if let Some(file) = hgrm {
        file.write(latency::hgrm(&latencies))?;
    }
    if let Some(file) = html {
        file.write(report::rounds_page("load test", &result))?;
    }
    Ok(status)
}

/// A scenario keeps its own length in every round, which can add up to hours that the user did not expect.
fn announce_length(loads: &[Settings], rounds: usize) {
    let round: Duration = loads.iter().map(|load| load.warmup + load.duration.unwrap_or_default()).sum();
    let total = round * rounds as u32;
    if total >= LONG_WAIT {
        let (rounds, total) = (counted(rounds, "round"), seconds(total.as_secs_f64()));
        terminal::note(format_args!("{rounds} will take about {total}; Ctrl-C reports those that have finished"));
    }
}
