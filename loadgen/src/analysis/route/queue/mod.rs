//! `route --queue` starts from a queue's name, which is often all that the report of an incident gives.
//!
//! | Module | Answers |
//! | --- | --- |
//! | `ways` | What reaches the queue? |
//! | `misses` | What nearly does? |
//! | `losses` | Where are its messages lost? |
//! | `duplicates` | How can it get a message twice? |
//!
//! `examples` finds messages for these questions with the [search](crate::routing::search), and the user's sample adds
//! real ones. Each message is then routed and followed as `route` does for any other. The findings of `check` that
//! name the queue complete the [`Report`], which `text` prints.

mod duplicates;
mod examples;
mod losses;
mod misses;
mod text;
mod ways;

use std::process::ExitCode;

use ahash::RandomState;
use anyhow::{Result, bail};
use indexmap::IndexMap;
use leveret::definitions::{Definitions, Object};
use leveret::{QueueType, Scratch};
use serde::Serialize;

use self::examples::Examples;
use super::fate::{self, Follower};
use super::rings::Rings;
use crate::analysis::check::{self, Finding};
use crate::input::Source;
use crate::routing::search::Graph;
use crate::routing::vhost::{self, Vhost};
use crate::routing::{Publish, describe, follow};
use crate::support::terminal::{self, counted, quote};

/// How many different messages of a sample are followed through dead letters, which costs far more than routing them.
const FOLLOWED: usize = 1_000;

/// The different messages of a sample, each with how often it occurs.
type Sample<'a> = IndexMap<&'a Publish, usize, RandomState>;

#[derive(Serialize)]
struct Report<'a> {
    queue: &'a str,
    vhost: &'a str,
    /// How many messages the sample has for this vhost, and how many of those reach the queue.
    messages: Option<usize>,
    reached: Option<usize>,
    ways: Vec<ways::Way<'a>>,
    near_misses: Vec<misses::NearMiss>,
    losses: Vec<losses::Loss>,
    duplicates: Vec<duplicates::Duplicate<'a>>,
    fate: fate::json::Fates<'a>,
    findings: Vec<Finding>,
    caveats: Vec<String>,
}

/// `is_vhost_chosen` tells whether the user gave `--vhost`.
pub(super) fn execute(name: &str, source: &Source, is_vhost_chosen: bool, json: bool) -> Result<ExitCode> {
    let vhost_name = vhost_of(name, source, is_vhost_chosen)?;
    let topology = &source.definitions.vhosts[vhost_name];
    let snapshot = &*vhost::load(topology)?;
    let vhost = Vhost { topology, snapshot };
    let graph = Graph::new(vhost);
    let examples = Examples::new(vhost, &graph, name);

    let given = source.given_messages()?;
    let is_here = |message: &&Publish| message.vhost.as_deref().unwrap_or(vhost_name) == vhost_name;
    let messages = Vec::from_iter(given.iter().flatten().filter(is_here));
    let mut sample = Sample::default();
    messages.iter().for_each(|&message| *sample.entry(message).or_default() += 1);
    let (arriving, missing): (Sample, Sample) = sample.iter().partition(|(message, _)| examples.arrives(message));

    let is_shovelled = source.definitions.shovelled.contains(&(vhost_name.into(), Object::Queue(name.into())));
    let ways = ways::find(&examples, given.is_some().then_some(&arriving), is_shovelled)?;
    let near_misses = misses::find(&examples, &ways, given.is_some().then_some(&missing))?;

    // Real messages come first, so that they are the ones to be shown.
    let mut arrivals = Vec::from_iter(arriving.keys().take(FOLLOWED).map(|&message| message.clone()));
    arrivals.extend(ways.iter().filter_map(ways::Way::direct_example).cloned());
    if arrivals.is_empty() {
        arrivals.push(Publish::new("", name));
    }
    let (mut scratch, mut rings) = (Scratch::new(), Rings::of(topology));
    let mut follower = Follower { snapshot, scratch: &mut scratch, rings: &mut rings };
    let fates = follower.fates(&arrivals[0], name);
    let losses = losses::find(&examples, &mut follower, &arrivals);
    let others = missing.keys().take(FOLLOWED).copied();
    let duplicates = duplicates::find(&examples, &mut follower, arrivals.iter().chain(others));

    let mut findings = check::inspect_with(topology, snapshot, &messages)?;
    let quoted = quote(name).to_string();
    findings.retain(|it| it.queues.iter().any(|queue| **queue == *name) || it.message.contains(&quoted));

    let report = Report {
        queue: name,
        vhost: vhost_name,
        messages: given.as_ref().map(|_| messages.len()),
        reached: given.as_ref().map(|_| arriving.values().sum()),
        ways,
        near_misses,
        losses,
        duplicates,
        fate: fate::json::Fates::of(&fates),
        findings,
        caveats: caveats(&examples, &source.definitions, arriving.len().max(missing.len())),
    };
    if json {
        terminal::print_json(&report)?
    } else {
        text::print(&report, &fates, &arrivals[0])?
    }
    Ok(ExitCode::SUCCESS)
}

/// The vhost that has the queue. A report of an incident rarely names it, so it is asked for only if several have one.
fn vhost_of<'a>(queue: &str, source: &'a Source, is_chosen: bool) -> Result<&'a str> {
    let vhosts = source.definitions.vhosts.iter().filter(|(_, it)| it.queues.iter().any(|it| *it.name == *queue));
    let vhosts = Vec::from_iter(vhosts.map(|(name, _)| name.as_str()));
    match vhosts[..] {
        [only] if !is_chosen => Ok(only),
        _ if is_chosen && vhosts.contains(&&*source.vhost) => Ok(&source.vhost),
        _ => bail!("choose a vhost that has the queue {} with --vhost: {}", quote(queue), describe::names(&vhosts, 10)),
    }
}

/// What the report leaves out, as sentences.
fn caveats(examples: &Examples<'_>, definitions: &Definitions, different_messages: usize) -> Vec<String> {
    let mut caveats = Vec::new();
    let settings = Vec::from_iter(follow::unmodelled_settings(examples.queue).filter(|it| !it.ends_with("expires")));
    if !settings.is_empty() {
        caveats.push(format!("Not followed: the effect of {}.", describe::names(&settings, usize::MAX)));
    }
    caveats.extend(describe::shovels(definitions).map(|it| format!("Not followed: the effect of {it}.")));
    if examples.queue.settings().queue_type == QueueType::Quorum {
        caveats.extend(describe::assumed_version(definitions).map(|it| format!("Assumed: {it}. Pass --rabbitmq.")));
    }
    if examples.queue.settings().dead_letters_at_least_once {
        caveats.push("Not counted as lost: dead letters that the at-least-once strategy holds in the queue.".into());
    }
    if different_messages > FOLLOWED {
        let followed = counted(FOLLOWED, "different message");
        caveats.push(format!("Not followed through dead letters: the sample beyond its first {followed}."));
    }
    if examples.is_partial() {
        caveats.push("Not complete: a search reached its bound, so there may be more than is listed.".into());
    }
    caveats
}
