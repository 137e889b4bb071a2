//! `leveret check`: mistakes in a topology, each with a remedy.
//!
//! | Module | Looks at |
//! | --- | --- |
//! | `bindings` | each binding alone |
//! | `redundancy` | bindings between the same two ends |
//! | `graph` | what leads where: alternate exchanges, dead ends, unbound queues |
//! | `arguments` | misnamed arguments and dead-lettering |
//! | `sample` | what only real messages reveal |

mod arguments;
mod bindings;
mod finding;
mod graph;
mod redundancy;
mod sample;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use leveret::{Snapshot, Topology};
use serde::Serialize;

pub use self::finding::{Finding, Severity};
use crate::messages::Publish;
use crate::source::{Source, SourceArgs};
use crate::terminal::{self, Palette, Tone, counted, quote, thousands};
use crate::vhost::{self, Vhost};

/// How many findings of one rule are printed without `--all`.
const SHOWN_PER_RULE: usize = 10;

const EXAMPLES: &str = "\
Examples:
  leveret check definitions.json
  leveret check definitions.json --messages sample.jsonl   Also what only real traffic reveals

Every vhost is checked unless --vhost names one. Errors exit 1; warnings alone exit 0.";

/// Find mistakes in a topology
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("source", |source| source.required(true)))]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// Leave out the findings of this rule (repeat for more)
    #[arg(long, value_name = "RULE", value_parser = finding::RULES.to_vec(), hide_possible_values = true)]
    allow: Vec<String>,
    /// Exit 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Print every finding, not only the first ten of each rule
    #[arg(long)]
    all: bool,
    /// Print JSON, with every finding
    #[arg(long)]
    json: bool,
}

/// The mistakes that show in `topology` alone, errors first. `snapshot` was loaded from it.
pub fn inspect(topology: &Topology, snapshot: &Snapshot) -> Vec<Finding> {
    let (vhost, mut findings) = (Vhost { topology, snapshot }, Vec::new());
    bindings::inspect(vhost, &mut findings);
    redundancy::inspect(vhost, &mut findings);
    graph::inspect(vhost, &mut findings);
    arguments::inspect(vhost, &mut findings);
    findings.sort_by_key(Finding::rank);
    findings
}

/// As [`inspect`], with the mistakes that these `messages` to its vhost reveal.
pub fn inspect_with(topology: &Topology, snapshot: &Snapshot, messages: &[&Publish]) -> Result<Vec<Finding>> {
    let mut findings = inspect(topology, snapshot);
    sample::inspect(Vhost { topology, snapshot }, messages, &mut findings)?;
    findings.sort_by_key(Finding::rank);
    Ok(findings)
}

#[derive(Default, Serialize)]
struct Report<'a> {
    errors: usize,
    warnings: usize,
    vhosts: usize,
    queues: usize,
    bindings: usize,
    messages: usize,
    findings: Vec<Located<'a>>,
}

#[derive(Serialize)]
struct Located<'a> {
    #[serde(flatten)]
    finding: Finding,
    vhost: &'a str,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let source = args.source.load()?;
    let messages = source.given_messages()?.unwrap_or_default();
    if messages.is_empty() && source.messages.is_some() {
        terminal::warn("the messages file is empty, so only the topology is checked");
    }
    let report = report(&args, &source, &messages)?;
    if args.json {
        terminal::print_json(&report)?;
    } else {
        print(&report, if args.all { usize::MAX } else { SHOWN_PER_RULE })?;
    }
    let failed = report.errors > 0 || (args.strict && report.warnings > 0);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn report<'a>(args: &Args, source: &'a Source, messages: &'a [Publish]) -> Result<Report<'a>> {
    let vhosts = &source.definitions.vhosts;
    let mut samples: BTreeMap<&str, Vec<&Publish>> = BTreeMap::new();
    if args.source.vhost.is_some() {
        source.topology()?;
        samples.insert(&source.vhost, Vec::new());
    } else {
        samples.extend(vhosts.keys().map(|name| (name.as_str(), Vec::new())));
    }
    for message in messages {
        samples.entry(message.vhost.as_deref().unwrap_or(&source.vhost)).or_default().push(message);
    }

    let mut report = Report { messages: messages.len(), ..Report::default() };
    for (name, messages) in samples {
        let mut findings = Vec::new();
        if let Some(topology) = vhosts.get(name) {
            findings = inspect_with(topology, &*vhost::load(topology)?, &messages)?;
            report.vhosts += 1;
            report.queues += topology.queues.len();
            report.bindings += topology.bindings.len();
        } else {
            findings.push(sample::unknown_vhost(name, messages.len()));
        }
        findings.retain(|finding| !args.allow.iter().any(|rule| rule == finding.rule));
        report.findings.extend(findings.into_iter().map(|finding| Located { finding, vhost: name }));
    }
    report.findings.sort_by_key(|located| located.finding.rank());
    report.errors = report.findings.iter().filter(|located| located.finding.severity == Severity::Error).count();
    report.warnings = report.findings.len() - report.errors;
    Ok(report)
}

fn print(report: &Report<'_>, shown_per_rule: usize) -> io::Result<()> {
    let (mut out, palette) = (terminal::stdout(), Palette::stdout());
    for alike in report.findings.chunk_by(|a, b| a.finding.rank() == b.finding.rank()) {
        let Finding { rule, severity, .. } = alike[0].finding;
        let label = match severity {
            Severity::Error => palette.paint(Tone::Bad, format!("error[{rule}]")),
            Severity::Warning => palette.paint(Tone::Warning, format!("warning[{rule}]")),
        };
        for Located { finding, vhost } in alike.iter().take(shown_per_rule) {
            let place = if report.vhosts > 1 { format!(" in vhost {}", quote(vhost)) } else { String::new() };
            writeln!(out, "{label}{place}: {}", finding.message)?;
            writeln!(out, "  {} {}\n", palette.paint(Tone::Strong, "fix:"), finding.remedy)?;
        }
        if alike.len() > shown_per_rule {
            let more = thousands((alike.len() - shown_per_rule) as u64);
            writeln!(out, "{label}: {more} more like these; --all or --json lists them\n")?;
        }
    }

    let found = match report.findings.len() {
        0 => "No mistakes found".into(),
        _ => format!("{} and {}", counted(report.errors, "error"), counted(report.warnings, "warning")),
    };
    write!(out, "{found} in {} and {}", counted(report.queues, "queue"), counted(report.bindings, "binding"))?;
    if report.messages > 0 {
        write!(out, ", with {}", counted(report.messages, "message"))?;
    }
    writeln!(out, ".")?;
    out.flush()
}
