//! `leveret capture`: watches a live broker, and writes a scenario that plays its traffic.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::input::management::{Access, Client};
use crate::load_test::capture::{DEFINITIONS_FILE, LONGEST, SCENARIO_FILE, SHORTEST, ScenarioText, Summary, Target};
use crate::support::output_file::OutputFile;
use crate::support::terminal::{self, Palette, escape};
use crate::support::units::parse_duration;

const EXAMPLES: &str = "\
Examples:
  export LEVERET_USER=monitor LEVERET_PASSWORD=…
  leveret capture https://localhost:15671 -o today
  leveret simulate today/scenario.toml --scale 5

It only reads, unless --trace is given. The user needs the tag \"monitoring\" and access to the vhost; for --trace, the
tag \"administrator\". Ctrl-C ends it early, and it writes what it has seen.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The broker's management URL; LEVERET_USER and LEVERET_PASSWORD give the credentials that it leaves out
    #[arg(value_hint = clap::ValueHint::Url)]
    url: String,

    /// Where to write definitions.json and scenario.toml
    #[arg(short, long, value_name = "FOLDER", value_hint = clap::ValueHint::DirPath)]
    output: PathBuf,

    /// How long to watch; a longer capture gives tighter bounds
    #[arg(short = 'z', long, value_name = "TIME", default_value = "2m", value_parser = parse_length)]
    duration: Duration,

    /// Sample the real keys and sizes from the firehose, which slows the broker meanwhile
    #[arg(long)]
    trace: bool,

    /// The vhost to watch [default: the only vhost that has queues]
    #[arg(long, value_name = "NAME")]
    vhost: Option<String>,

    /// Print the figures as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    access: Access,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let client = Client::new(&args.url, &args.access)?;
    let target = Target::read(&client, args.vhost.as_deref())?;
    let (definitions_path, scenario_path) = (args.output.join(DEFINITIONS_FILE), args.output.join(SCENARIO_FILE));
    fs::create_dir_all(&args.output).with_context(|| format!("cannot make the folder {}", args.output.display()))?;
    let (definitions, scenario) = (OutputFile::check(&definitions_path)?, OutputFile::check(&scenario_path)?);

    let mut capture = target.watch(args.duration, args.trace)?;
    // These come first, since one may say that tracing is still on.
    capture.failures.iter().for_each(terminal::error);
    capture.warnings.iter().for_each(terminal::warn);
    definitions.write(&target.definitions)?;
    let closing = if capture.has_traffic() {
        scenario.write(ScenarioText(&capture).to_string())?;
        let path = scenario_path.to_string_lossy();
        format!("\nWrote {DEFINITIONS_FILE} and {SCENARIO_FILE}. Next: leveret simulate {} --scale 5\n", escape(&path))
    } else {
        let failure = format!("nothing was published meanwhile, so only {} is written", definitions_path.display());
        terminal::error(&failure);
        capture.failures.push(failure);
        String::new()
    };
    if args.json {
        terminal::print_json(&capture)?;
    } else {
        terminal::print(format_args!("{}{closing}", Summary { capture: &capture, palette: Palette::stdout() }))?;
    }
    Ok(if capture.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn parse_length(text: &str) -> Result<Duration, String> {
    let length = parse_duration(text)?;
    if length < SHORTEST {
        return Err(format!("the least is {SHORTEST:?}, because a broker refreshes its counters only every 5s"));
    }
    if length > LONGEST { Err("the limit is one day".into()) } else { Ok(length) }
}
