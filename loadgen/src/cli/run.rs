//! `leveret run`: load-tests a topology and accounts for every copy.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::load_flags::LoadArgs;
use super::output::OutputArgs;
use super::report;
use crate::input::SourceArgs;
use crate::input::traffic::Purpose;
use crate::load_test::plan::{Plan, Settings};
use crate::load_test::results::{Summary, latency};
use crate::support::output_file::OutputFile;
use crate::support::terminal::Palette;

const EXAMPLES: &str = "\
Examples:
  leveret run                                          A few seconds flat out, on a preset
  leveret run definitions.json -r 100k -z 30s          Latency at a fixed rate
  leveret run definitions.json --messages seen.jsonl   Your own messages
  leveret run definitions.json --consumer-delay audit=1ms --html report.html
  leveret run definitions.json --phase 5k:10s --phase 1k:30s --consumer-count billing=8 --consumer-delay billing=2ms
  leveret run definitions.json -r 5k --uri amqp://localhost
  leveret run scenario.toml --max-p99 1ms --json > result.json";

#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    #[command(flatten)]
    output: OutputArgs,

    /// Write the latency distribution in HdrHistogram's percentile format, in milliseconds
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,

    #[command(flatten)]
    load: LoadArgs,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let [hgrm, html] = OutputFile::check_all([&args.hgrm, &args.output.html], args.source.files())?;
    let source = args.source.load()?;
    let backend = args.load.backend(&args.source)?;
    if backend.purpose() == Purpose::Engine {
        source.warn_of_ignored_settings();
    }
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
