//! `leveret simulate`: plays a scenario in simulated time.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::load_flags::ScenarioArgs;
use super::output::OutputArgs;
use super::report;
use crate::input::SourceArgs;
use crate::load_test::plan::{Plan, Settings};
use crate::load_test::simulate::{self, Summary};
use crate::support::output_file::OutputFile;
use crate::support::terminal::Palette;

const EXAMPLES: &str = "\
Examples:
  leveret simulate scenario.toml --html report.html
  leveret simulate definitions.json --messages seen.jsonl --phase 1250:10m --phase 250:1h \\
      --consumer-count billing=8 --consumer-delay billing=40ms --reject billing=2% --reject-times billing=3

It plays on after the last message, until nothing moves any more. Queues are unbounded unless the topology or the
scenario limits them. The same seed gives the same answer.";

#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    scenario: ScenarioArgs,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let [html] = OutputFile::check_all([&args.output.html], args.source.files())?;
    let source = args.source.load()?;
    let defaults = Settings { duration: Some(Duration::from_secs(60)), rate: Some(1000.0), ..Settings::default() };
    let settings = Settings { progress: true, ..args.scenario.settings(source.scenario.as_ref(), &defaults)? };
    let traffic = source.traffic(settings.purpose)?;
    let plan = Plan::new(&source, &traffic, &settings)?;
    let outcome = simulate::play(&plan, &settings)?;

    let result = &outcome.result;
    let summary = Summary { result, palette: Palette::stdout() };
    let status = args.output.print(result, &result.warnings, &result.failures, summary)?;
    if let Some(file) = html {
        file.write(report::simulation_page(&plan, &outcome)?)?;
    }
    Ok(status)
}
