//! Leveret beside hand-written and published alternatives. Each section measures one topic and writes one page.

mod baseline;
mod calls;
mod chart;
mod command;
mod driver;
mod flow;
mod matchup;
mod page;
mod published;
mod results;
pub mod sections;
mod trial;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use leveret_loadgen::input::presets::Preset;

use crate::sections::SECTIONS;

/// Times Leveret beside the alternatives and rewrites results/
#[derive(Parser)]
#[command(name = "benches/peers/run")]
struct Args {
    /// The sections to measure; the others keep their pages [default: all]
    #[arg(value_parser = PossibleValuesParser::new(SECTIONS.map(|(name, _)| name)))]
    sections: Vec<String>,

    /// Only see that everything works: tiny sizes, one round, pages in benches/peers/target/quick
    #[arg(long)]
    quick: bool,

    /// Write the pages here
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

/// How thoroughly to measure.
pub struct Bench {
    pub quick: bool,
}

impl Bench {
    fn rounds(&self, full: usize) -> usize {
        if self.quick { 1 } else { full }
    }

    fn millis(&self, full: u64) -> Duration {
        Duration::from_millis(if self.quick { full.div_ceil(10) } else { full })
    }

    /// A number of bindings, queues or messages.
    fn count(&self, full: usize) -> usize {
        if self.quick && full > 1000 { full / 50 } else { full }
    }

    fn preset(&self, name: &str) -> Result<Preset> {
        let preset = Preset::named(name).with_context(|| format!("no preset {name}"))?;
        preset.resized(self.count(preset.size))
    }
}

pub fn main() -> Result<ExitCode> {
    if let Some(status) = command::serve() {
        return Ok(status);
    }
    let args = Args::parse();
    let usual =
        PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(if args.quick { "target/quick" } else { "../../results" });
    let (folder, bench) = (args.out.unwrap_or(usual), Bench { quick: args.quick });
    let mut status = ExitCode::SUCCESS;
    for (name, measure) in SECTIONS {
        if !args.sections.is_empty() && !args.sections.iter().any(|chosen| chosen == name) {
            continue;
        }
        let start = Instant::now();
        match measure(&bench) {
            Ok(Some(page)) => {
                eprintln!("{name}: {:.0} s\n{}", start.elapsed().as_secs_f64(), page.verdicts());
                results::save(&folder, name, page)?;
            }
            Ok(None) => eprintln!("{name}: skipped"),
            Err(error) => {
                eprintln!("{name}: failed, so its page is unchanged: {error:#}");
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
