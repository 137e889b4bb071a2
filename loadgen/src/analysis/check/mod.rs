//! `leveret check` finds mistakes in a topology, and gives a remedy for each.
//!
//! Each module in the table holds a family of rules. `rules` runs them on one vhost, each mistake becomes a
//! [`Finding`], and `report` gives the findings their lines, applies a baseline and prints them.
//!
//! | Module | Looks at |
//! | --- | --- |
//! | `file` | what RabbitMQ would refuse to import, and what loading warns of |
//! | `bindings` | each binding alone |
//! | `redundancy` | bindings between the same two ends |
//! | `graph` | what leads where: alternate exchanges, dead ends, unbound queues, impassable bindings |
//! | `arguments` | misnamed arguments, and settings without effect |
//! | `policies` | policies that lose, tie or match nothing |
//! | `dead_letters` | where a message goes when a queue gives up on it |
//! | `drops` | settings that let messages go |
//! | `sample` | what only real messages reveal |

mod arguments;
mod assumptions;
mod bindings;
mod dead_letters;
mod drops;
mod examples;
mod file;
mod finding;
mod graph;
pub(crate) mod names;
mod policies;
mod redundancy;
mod report;
mod rules;
mod sample;
mod scope;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{panic, thread};

use anyhow::{Result, ensure};
use leveret::definitions::import;
use leveret::{Snapshot, Topology};

use self::assumptions::Assumptions;
use self::file::Judged;
pub use self::finding::{Death, Finding, Severity};
use self::report::{Baseline, Format, Located, Report};
use self::scope::{Scope, grouped};
use super::ignore::Ignore;
use crate::input::messages;
use crate::input::{Source, SourceArgs};
use crate::routing::Publish;
use crate::routing::vhost::{self, Vhost};
use crate::support::terminal;

/// How many findings of one rule are printed without `--all`.
const SHOWN_PER_RULE: usize = 10;

const EXAMPLES: &str = "\
Examples:
  leveret check definitions.json
  leveret check k8s/ --format github                       Annotate a pull request
  leveret check k8s/ --baseline known.json                 Only what is new since `check --json > known.json`
  leveret check definitions.json --rabbitmq 4.3            Will it import after the upgrade?
  leveret check definitions.json --messages sample.jsonl   Also what only real traffic reveals
  curl -su USER localhost:15672/api/definitions | leveret check - --ignore '^reply\\.'

Every vhost is checked unless --vhost names one. Errors exit 1; warnings alone exit 0.";

/// Find mistakes in a topology
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("source", |source| source.required(true).index(1)))]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// More files or folders, which are merged with SOURCE into one topology
    #[arg(index = 2, value_name = "MORE", value_hint = clap::ValueHint::AnyPath)]
    others: Vec<String>,
    /// The broker has this user already, so the file may give it permissions without listing it (repeat for more)
    #[arg(long, value_name = "NAME")]
    existing_user: Vec<String>,
    /// Leave out the findings of this rule (repeat for more)
    #[arg(long, value_name = "RULE", value_parser = rule_names(), hide_possible_values = true)]
    allow: Vec<String>,
    #[command(flatten)]
    ignore: Ignore,
    /// Leave out the findings that are in this output of an earlier `check --json`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Exit 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Print every finding, not only the first ten of each rule
    #[arg(long)]
    all: bool,
    /// How to print the findings
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Print JSON, with every finding
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

fn rule_names() -> Vec<&'static str> {
    finding::RULES.iter().copied().chain(file::rules()).collect()
}

/// The errors and then the warnings that show in `topology` and in these `messages` to it. `snapshot` was loaded from it.
pub fn inspect_with(topology: &Topology, snapshot: &Snapshot, messages: &[&Publish]) -> Result<Vec<Finding>> {
    let (vhost, ignore) = (Vhost { topology, snapshot }, &Ignore::default());
    let scope = Scope { vhost, ignore, policies: &[], shovelled: &[] };
    let mut findings = rules::inspect(scope, messages)?;
    findings.retain(|finding| finding.severity != Severity::Note);
    Ok(findings)
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;
    let (source, judged) = load(&args)?;
    let mut report = Report::default();
    let warnings = source.as_ref().map_or(&[][..], |source| &source.definitions.warnings);
    let of_file = file::inspect(judged.as_ref(), warnings).into_iter().filter(|(vhost, finding)| {
        let is_elsewhere = args.source.vhost.as_deref().zip(*vhost).is_some_and(|(chosen, vhost)| chosen != vhost);
        !is_elsewhere && !finding.is_about(&args.ignore)
    });
    report.findings.extend(of_file.map(|(vhost, finding)| Located::new(finding, vhost)));
    if let Some((file, verdict)) = &judged {
        report.rabbitmq = Some(verdict.version.as_str());
        report.findings.extend(file::inspect_parts(file, verdict.version).into_iter().map(|it| Located::new(it, None)));
    }

    let messages = source.as_ref().map_or(Ok(None), Source::given_messages)?.unwrap_or_default();
    if let Ok(source) = &source {
        if let Some(path) = &source.messages {
            ensure!(!messages.is_empty(), "{} holds no messages", messages::label(path));
        }

        inspect_vhosts(&args, source, &messages, &mut report)?;
    }
    report.findings.retain(|located| !args.allow.iter().any(|rule| rule == located.finding.rule));
    if let Some(baseline) = baseline {
        report.leave_out(baseline);
    }
    if let Some((file, _)) = &judged {
        report.locate(file, source.as_ref().is_ok_and(|source| source.definitions.is_nameless));
        report.assumptions.extend(assumptions::about_files(file));
    }
    report.tally();

    if let Err(error) = &source {
        // What RabbitMQ would refuse is an answer, but no file that did not load may pass.
        ensure!(report.errors > 0, "{error:#}");
        terminal::warn(format_args!("the topology is not checked, because it does not load: {error:#}"));
    }
    report.print(
        if args.json { Format::Json } else { args.format },
        if args.all { usize::MAX } else { SHOWN_PER_RULE },
    )?;
    let failed = report.errors > 0 || (args.strict && report.warnings > 0);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The source, and for files what RabbitMQ would make of them, even if they do not load here.
fn load(args: &Args) -> Result<(Result<Source>, Option<Judged>)> {
    let Some(file) = args.source.read_file(&args.others)? else {
        return Ok((Ok(args.source.load()?), None));
    };
    let (source, verdict) = thread::scope(|scope| {
        let verdict = scope.spawn(|| import::judge_with_users(&file.bytes, args.source.rabbitmq, &args.existing_user));
        (args.source.load_file(&file), verdict.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    });
    match verdict {
        Ok(verdict) => Ok((source, Some((file, verdict)))),
        Err(error) => Err(source.err().unwrap_or(file.restate(error))),
    }
}

fn inspect_vhosts<'a>(args: &Args, source: &'a Source, messages: &'a [Publish], report: &mut Report<'a>) -> Result<()> {
    let (definitions, ignore) = (&source.definitions, &args.ignore);
    let mut samples: BTreeMap<&str, Vec<&Publish>> = BTreeMap::new();
    if args.source.vhost.is_some() {
        source.topology()?;
        samples.insert(&source.vhost, Vec::new());
    } else {
        samples.extend(definitions.vhosts.keys().map(|name| (name.as_str(), Vec::new())));
    }
    for message in messages {
        samples.entry(message.vhost.as_deref().unwrap_or(&source.vhost)).or_default().push(message);
    }
    report.messages = messages.len();

    let policies = grouped(&definitions.policies, |&policy| &*policy.vhost);
    let shovels = grouped(&definitions.shovelled, |&(vhost, _)| &**vhost);
    let mut of_file = grouped(&mut report.findings, |located| located.vhost);
    let (mut found, mut assumptions, mut objects) = (Vec::new(), Assumptions::default(), 0);
    for (name, messages) in samples {
        let Some(topology) = definitions.vhosts.get(name) else {
            found.push(Located::new(sample::unknown_vhost(name, messages.len()), Some(name)));
            continue;
        };
        let (snapshot, policies) = (&*vhost::load(topology)?, policies.get(name).map_or(&[][..], Vec::as_slice));
        let shovelled = &Vec::from_iter(shovels.get(name).into_iter().flatten().map(|(_, end)| end));
        let scope = Scope { vhost: Vhost { topology, snapshot }, ignore, policies, shovelled };

        let mut findings = rules::inspect(scope, &messages)?;
        if let Some(of_file) = of_file.get_mut(&Some(name)) {
            let of_file = of_file.iter_mut().map(|located| &mut located.finding);
            file::merge(scope, definitions.undeclared_queues.get(name), of_file, &mut findings);
        }
        found.extend(findings.into_iter().map(|finding| Located::new(finding, Some(name))));
        assumptions.add(scope);
        objects += topology.exchanges.iter().filter(|exchange| !ignore.matches(&exchange.name)).count();
        objects += if ignore.is_empty() { policies.len() } else { 0 };
        report.vhosts += 1;
        report.queues += scope.queues().count();
        report.bindings += topology.bindings.iter().filter(|binding| !ignore.touches(binding)).count();
    }
    report.findings.append(&mut found);
    report.assumptions = assumptions.sentences(definitions, !messages.is_empty());
    let has_errors = report.findings.iter().any(|located| located.finding.severity == Severity::Error);
    // A file of nothing but accounts has been judged for import, and that is all there is to check in it.
    let has_accounts = ignore.is_empty() && args.source.vhost.is_none() && definitions.unread.contains("users");
    if objects + report.queues + report.bindings == 0 && !has_errors && !has_accounts {
        report.findings.push(Located::new(nothing_checked(ignore), None));
    }
    Ok(())
}

/// An empty export or too wide a pattern would otherwise pass every check.
fn nothing_checked(ignore: &Ignore) -> Finding {
    let (cause, remedy) = match ignore.is_empty() {
        true => ("there is no exchange, queue, binding or policy", "check the file, and --vhost if you gave it"),
        false => ("no exchange or queue is left after --ignore", "give --ignore a narrower pattern"),
    };
    Finding::new(Severity::Error, finding::rule::NOTHING_CHECKED, format!("nothing was checked: {cause}"), remedy)
}
