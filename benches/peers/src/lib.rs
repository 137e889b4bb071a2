//! Leveret beside hand-written and published alternatives. Each section measures one topic and writes one page.

mod baseline;
mod calls;
mod chart;
mod command;
mod distance;
mod driver;
mod flow;
mod matchup;
mod page;
mod published;
mod results;
mod sections;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use leveret_jobs::Bench;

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

pub fn main() -> Result<ExitCode> {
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

/// Plays the `leveret` command if this process was started as that. Otherwise it measures the comparison that its one
/// argument names in JSON, and prints the figures.
pub fn main_on_mimalloc() -> Result<ExitCode> {
    if let Some(status) = command::serve() {
        return Ok(status);
    }
    let request = std::env::args().nth(1).context("only benches/peers/run starts this program")?;
    let (bench, setup) = serde_json::from_str(&request)?;
    println!("{}", serde_json::to_string(&calls::Suite::load(&bench)?.compare(&bench, setup)?)?);
    Ok(ExitCode::SUCCESS)
}
