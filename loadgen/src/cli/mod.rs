//! The command line: its subcommands, help and exit status.
//!
//! [`main`] parses the arguments, calls the subcommand's `execute` function, and turns an error into an exit status.
//! `run`, `sweep`, `simulate` and `bench` each have a file here, because they share their flags (`load_flags`,
//! `repeat_flags`), their way of printing a result (`output`) and their HTML pages (`report`). `capture` writes a
//! scenario for them, and `clean` tidies a broker after them. Every other subcommand keeps its flags beside its code.

mod bench;
mod capture;
#[cfg(feature = "amqp")]
mod clean;
mod load_flags;
mod output;
mod repeat_flags;
mod report;
mod run;
mod simulate;
mod sweep;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::analysis::{check, diff, graph, route};
use crate::input::presets;
use crate::load_test::compare;
use crate::support::provenance::without_credentials;
use crate::support::{interrupt, terminal};

/// The exit status for bad input or usage, as clap has it too.
const BAD_INPUT: u8 = 2;

const AFTER_HELP: &str = "\
Examples:
  leveret run                                    A short load test of a built-in preset
  leveret run definitions.json -r 100k -z 30s    Your RabbitMQ export at a fixed rate
  leveret run old.json new.json                  Which of two designs is faster, and how surely
  leveret sweep definitions.json --max-p99 1ms   The highest rate within a latency limit
  leveret capture http://localhost:15672 -o now  A scenario from the traffic of a live broker
  leveret simulate scenario.toml                 What backs up, and how many consumers it needs
  leveret check definitions.json                 Mistakes in the topology
  leveret diff old.json new.json                 What a change would route differently
  leveret route definitions.json -e orders -k order.eu.created --explain

Exit status: 0 fine; 1 a check or limit failed, or diff found changes; 2 bad input or usage; 130 Ctrl-C.";

/// Load-tests, benchmarks and checks RabbitMQ topologies.
#[derive(Parser)]
#[command(name = "leveret", version, after_help = AFTER_HELP, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Load-test a topology, and check that every queue gets each of its messages
    Run(run::Args),
    /// Repeat a run over rates, worker counts or sizes
    Sweep(sweep::Args),
    /// Play a scenario in simulated time: what backs up, for how long, and how many consumers it needs
    Simulate(simulate::Args),
    /// Watch a live broker, and write a scenario that plays its traffic
    Capture(capture::Args),
    /// Time routing alone: no queues, no payloads
    Bench(bench::Args),
    Route(route::Args),
    Check(check::Args),
    Diff(diff::Args),
    Graph(graph::Args),
    Compare(compare::Args),
    /// Remove what a killed run left on a broker
    #[cfg(feature = "amqp")]
    Clean(clean::Args),
    /// List the built-in topologies
    Presets,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  leveret completions bash > ~/.local/share/bash-completion/completions/leveret")]
    Completions {
        shell: Shell,
    },
}

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    let command = parse().command;
    let status = interrupt::install().and_then(|()| execute(command)).unwrap_or_else(|error| {
        terminal::error(format_args!("{error:#}"));
        ExitCode::from(BAD_INPUT)
    });
    if interrupt::requested() { ExitCode::from(interrupt::STATUS) } else { status }
}

/// As `Cli::parse`, but an error that quotes a misplaced URI leaves out its password.
fn parse() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        let words = std::env::args_os().map(|word| without_credentials(&word.to_string_lossy()));
        Cli::try_parse_from(words).err().unwrap_or(error).exit()
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Bench(args) => bench::execute(args),
        Command::Route(args) => route::execute(args),
        Command::Check(args) => check::execute(args),
        Command::Diff(args) => diff::execute(args),
        Command::Graph(args) => graph::execute(args),
        Command::Compare(args) => compare::execute(args),
        Command::Presets => presets::execute(),
        Command::Run(args) => run::execute(args),
        Command::Sweep(args) => sweep::execute(args),
        Command::Capture(args) => capture::execute(args),
        Command::Simulate(args) => simulate::execute(args),
        #[cfg(feature = "amqp")]
        Command::Clean(args) => clean::execute(args),
        Command::Completions { shell } => print_completions(shell),
    }
}

fn print_completions(shell: Shell) -> Result<ExitCode> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "leveret", &mut script);
    let mut out = terminal::stdout();
    out.write_all(&script)?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_do_not_clash() {
        Cli::command().debug_assert();
    }
}
