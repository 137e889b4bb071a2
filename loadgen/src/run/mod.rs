//! `leveret run`: load-tests a topology and accounts for every copy.
//!
//! A [`plan::Plan`] says where each message should go. The [`driver`] sends them through a [`backend`], keeping a
//! ledger of what arrives, and what it finds is assessed into a [`result::RunResult`].

pub mod args;
mod assess;
pub mod backend;
mod churn;
mod consuming;
mod control;
pub mod driver;
pub mod engine;
mod expectation;
mod latency;
mod ledger;
mod monitor;
mod pace;
pub mod payload;
pub mod plan;
mod publishing;
pub mod result;
pub mod settings;
pub mod summary;
mod verdict;

use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use self::args::{Defaults, LoadArgs};
pub use self::assess::Outcome;
use self::engine::Engines;
use self::payload::{Boxed, Inline};
use self::plan::Plan;
pub use self::settings::Settings;
use self::summary::Summary;
use crate::output::OutputFile;
use crate::report;
use crate::source::{Source, SourceArgs};
use crate::terminal::{self, Palette};
use crate::traffic::Traffic;

const EXAMPLES: &str = "\
Examples:
  leveret run                                          A few seconds flat out, on a preset
  leveret run definitions.json -r 100k -z 30s          Latency at a fixed rate
  leveret run definitions.json --messages seen.jsonl   Your own messages
  leveret run definitions.json --consumer-delay audit=1ms --html report.html
  leveret run definitions.json -r 5k --uri amqp://localhost
  leveret run scenario.toml --max-p99 1ms --json > result.json";

#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    /// Write the latency distribution in HdrHistogram's percentile format, in milliseconds
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,

    /// Write a report that opens offline in a browser
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten)]
    load: LoadArgs,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let [hgrm, html] = OutputFile::check_all([&args.hgrm, &args.html], args.source.files())?;
    let source = args.source.load()?;
    let settings = args.load.settings(source.scenario.as_ref(), Defaults::RUN)?;
    let traffic = source.traffic(settings.purpose())?;
    let plan = Plan::new(&source, &traffic, &settings)?;
    let outcome = follow(&plan, &settings)?;

    let result = &outcome.result;
    let summary = Summary { result, palette: Palette::stdout() };
    let status = print(args.json, result, [&result.warnings, &result.failures], summary)?;
    if let Some(file) = hgrm {
        file.write(latency::hgrm(&outcome.latency))?;
    }
    if let Some(file) = html {
        file.write(report::run_page(&plan, &outcome)?)?;
    }
    Ok(status)
}

/// Runs one load test, and prints nothing but its progress.
pub fn measure(source: &Source, traffic: &Traffic, settings: &Settings) -> Result<Outcome> {
    follow(&Plan::new(source, traffic, settings)?, settings)
}

/// Runs a plan on a fresh backend. One plan serves any rate, length, and number of threads.
pub fn follow(plan: &Plan, settings: &Settings) -> Result<Outcome> {
    settings.check()?;
    #[cfg(feature = "amqp")]
    if let Some(cluster) = &settings.broker {
        return driver::drive(&&crate::amqp::Broker::set_up(cluster, plan)?, plan, settings);
    }
    if plan.sizes().all(|size| size <= size_of::<Inline>()) {
        driver::drive(&Engines::<Inline>::start(plan, settings.engine)?, plan, settings)
    } else {
        driver::drive(&Engines::<Boxed>::start(plan, settings.engine)?, plan, settings)
    }
}

/// Prints a result as JSON, with its warnings and failures on standard error, or else as `text`.
pub fn print(json: bool, result: &impl Serialize, notices: [&[String]; 2], text: impl Display) -> Result<ExitCode> {
    let [warnings, failures] = notices;
    if json {
        warnings.iter().for_each(terminal::warn);
        failures.iter().for_each(terminal::error);
        terminal::print_json(result)?;
    } else {
        terminal::print(text)?;
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
