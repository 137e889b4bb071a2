//! `leveret diff`: concrete messages that two topologies route differently, and the edits that cause it.

mod causes;
mod comparison;
mod text;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{panic, thread};

use ahash::AHashSet;
use anyhow::{Result, bail, ensure};
use serde::Serialize;

use self::comparison::{Change, Comparison, Side};
use crate::messages::Publish;
use crate::source::{Source, SourceArgs};
use crate::terminal::{self, quote};

const EXAMPLES: &str = "\
Examples:
  leveret diff old.json new.json
  leveret diff old.json new.json --messages sample.jsonl   Only your own traffic

Changes exit 1. Finding none is evidence, not proof: only the messages tried are known to route alike.";

/// Show messages that two topologies route differently
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topology before the change: a definitions.json, a scenario .toml or a preset
    #[arg(value_hint = clap::ValueHint::FilePath)]
    old: String,
    /// The topology after it
    #[arg(value_hint = clap::ValueHint::FilePath)]
    new: String,
    /// Try these publishes in place of ones made from the bindings; `-` is standard input
    #[arg(long, value_name = "FILE")]
    messages: Option<PathBuf>,
    /// Compare this vhost alone; with --messages, the vhost of those that name none
    #[arg(long, value_name = "NAME")]
    vhost: Option<String>,
    /// Seeds made-up traffic and presets [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print every cause, message and queue, not only the first few
    #[arg(long)]
    all: bool,
    /// Print JSON, with every change
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    messages_tried: usize,
    changes: Vec<Change>,
    /// What to make of an empty list.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

impl Report {
    /// Adds the `parts` of one vhost. A message that changed in several is listed once.
    fn add(&mut self, parts: impl IntoIterator<Item = Self>) {
        let mut listed = AHashSet::new();
        for part in parts {
            self.messages_tried += part.messages_tried;
            self.changes.extend(part.changes.into_iter().filter(|change| listed.insert(change.message.clone())));
        }
    }
}

const NOT_PROOF: &str = "This is evidence, not proof: a message that was not tried could still be routed differently.";

pub fn execute(args: Args) -> Result<ExitCode> {
    let given = SourceArgs { source: None, messages: args.messages, vhost: args.vhost, seed: args.seed };
    let [old, new] = on_both([&args.old, &args.new], |name| given.load_named(name))?;
    if let Some(vhost) = &given.vhost
        && let (Err(error), Err(_)) = (old.topology(), new.topology())
    {
        bail!("neither file has a vhost {}: {error}", quote(vhost));
    }
    if old.vhost != new.vhost && is_single(&old) && is_single(&new) {
        terminal::note(format_args!("comparing vhost {} with vhost {}", quote(&old.vhost), quote(&new.vhost)));
    }

    let mut report = match &given.messages {
        Some(path) => {
            let messages = crate::messages::read(path)?;
            ensure!(!messages.is_empty(), "{} holds no messages", crate::messages::label(path));
            replay(&old, &new, messages)?
        }
        None => explore(&old, &new, given.vhost.is_some())?,
    };
    report.note = report.changes.is_empty().then_some(NOT_PROOF);
    if args.json {
        terminal::print_json(&report)?
    } else {
        text::print(&report, args.all)?
    }
    Ok(if report.changes.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Does `work` for the old and the new side at once.
fn on_both<T: Send, R: Send>([old, new]: [T; 2], work: impl Fn(T) -> Result<R> + Sync) -> Result<[R; 2]> {
    thread::scope(|scope| {
        let new = scope.spawn(|| work(new));
        Ok([work(old)?, new.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?])
    })
}

fn is_single(source: &Source) -> bool {
    source.definitions.vhosts.len() == 1
}

/// Tries the user's messages.
fn replay(old: &Source, new: &Source, messages: Vec<Publish>) -> Result<Report> {
    let mut by_vhost = BTreeMap::<_, Vec<_>>::new();
    for message in messages {
        by_vhost.entry(message.vhost.clone()).or_default().push(message);
    }
    let mut report = Report::default();
    for (vhost, messages) in by_vhost {
        let [old, new] = on_both([old, new], |source| Side::of(source, vhost.as_deref()))?;
        report.add([Comparison::new(&old, &new).try_all(messages)?]);
    }
    Ok(report)
}

/// Tries messages made from both topologies, in every vhost unless one was `chosen`.
fn explore(old: &Source, new: &Source, chosen: bool) -> Result<Report> {
    let vhosts: BTreeSet<Option<&str>> = if chosen {
        [Some(&*old.vhost)].into()
    } else if is_single(old) && is_single(new) {
        // They belong together whatever they are called: a per-vhost export has no name at all.
        [None].into()
    } else {
        [old, new].iter().flat_map(|source| source.definitions.vhosts.keys()).map(|name| Some(&**name)).collect()
    };

    let mut report = Report::default();
    for vhost in vhosts {
        let [before, after] = &on_both([old, new], |source| Side::of(source, vhost))?;
        report.add(on_both([(before, after), (after, before)], |(side, other)| {
            let messages = trial::messages(side.vhost(), other.vhost(), old.seed);
            let messages = messages.map(|message| Publish { vhost: vhost.map(Into::into), ..message });
            Comparison::new(before, after).try_all(messages)
        })?);
    }
    Ok(report)
}
