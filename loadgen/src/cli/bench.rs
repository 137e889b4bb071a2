//! `leveret bench`: times routing alone.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::output::OutputArgs;
use super::repeat_flags::RepeatArgs;
use super::report;
use crate::load_test::bench::{DECIDING_FIGURE, Passes, Workload};
use crate::load_test::repeat::{Measurement, Rounds, take_turns};
use crate::support::output_file::OutputFile;
use crate::support::terminal;
use crate::support::units::parse_duration;

const EXAMPLES: &str = "\
Examples:
  leveret bench topic-events-10k
  leveret bench definitions.json --messages messages.jsonl --threads 4 --json
  leveret bench old.json new.json --messages messages.jsonl   Which design routes faster, and how surely";

const DEFAULT_PASSES: u16 = 9;

/// Short turns keep the sources of a round close together in time, and the rounds do the repeating.
const DEFAULT_PASSES_IN_A_ROUND: u16 = 3;

#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    sources: RepeatArgs,

    /// Threads that route at once on one router
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: u16,

    /// Timed passes of each kind; the median counts [default: 9, or 3 in each of several rounds]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    passes: Option<u16>,

    /// The least that a pass lasts; it always routes whole cycles of the messages
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = parse_duration)]
    pass_time: Duration,

    #[command(flatten)]
    output: OutputArgs,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let [html] = OutputFile::check_all([&args.output.html], args.sources.files())?;
    let prepare = |name: &&str| Workload::prepare(|| args.sources.source.load_named(name));
    let mut workloads = args.sources.names()?.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = workloads.iter().map(|workload| workload.name().to_owned()).collect();

    let rounds = args.sources.rounds();
    let default_passes = if rounds.is_some() { DEFAULT_PASSES_IN_A_ROUND } else { DEFAULT_PASSES };
    let count = args.passes.unwrap_or(default_passes).into();
    let passes = Passes { threads: args.threads.into(), count, length: args.pass_time };
    let mut played = match rounds {
        Some(rounds) => take_turns(&names, rounds, |source| workloads[source].measure(passes))?,
        None => Rounds::once(&names[0], workloads[0].measure(passes)?),
    };
    for (workload, results) in workloads.into_iter().zip(&mut played.by_source) {
        workload.weigh(results)?;
    }

    let result = played.judge(DECIDING_FIGURE);
    let status = if rounds.is_some() {
        args.output.print_rounds(&result)?
    } else {
        let only = &result.results[0].runs[0];
        only.warnings().into_iter().chain(only.noise_warning()).for_each(terminal::warn);
        args.output.print(only, &[], &[], only)?
    };
    if let Some(file) = html {
        file.write(report::rounds_page("benchmark", &result))?;
    }
    Ok(status)
}
