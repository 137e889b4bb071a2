//! `leveret diff` finds messages that two topologies route differently, or proves that there are none. It also lists
//! the settings that differ.
//!
//! `pairing` decides which vhosts belong together. For each pair, `forks` lists the places where a message could take
//! another way, and `proof` searches each place for such a message. `comparison` confirms each message on the real
//! routers, and `causes` names the edits behind it. `dead_letters` follows the messages that queues give up on, and
//! `settings` compares what is declared.

mod broker;
mod causes;
mod comparison;
mod dead_letters;
mod forks;
mod hashes;
mod pairing;
mod proof;
mod report;
mod settings;
mod side;
#[cfg(test)]
mod tests;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use ahash::{AHashSet, RandomState};
use anyhow::{Result, bail, ensure};
use indexmap::IndexSet;
use leveret::QueueType;
use leveret::definitions::Version;

use self::causes::Edits;
use self::comparison::Comparison;
use self::dead_letters::DeadLetters;
use self::forks::Direction;
use self::report::{Report, Rules, SettingChange, Sought, Undecided, Unreplicated};
use self::side::{Side, on_both};
use super::ignore::Ignore;
use crate::input::management::Access;
use crate::input::messages::{self, STANDARD_INPUT};
use crate::input::{Source, SourceArgs};
use crate::routing::search::{Budget, Graph};
use crate::routing::{Publish, describe};
use crate::support::terminal::{self, quote};

const EXAMPLES: &str = "\
Examples:
  leveret diff old.json new.json
  leveret diff old.json new.json --messages sample.jsonl   Only your own traffic
  leveret diff main/ k8s/ --fail-on loss                   Let a pull request add, but not take away
  curl -fsS --netrc http://localhost:15672/api/definitions | leveret diff git.json - --ignore '^reply\\.'

Exits 0 if no message can be routed differently and no setting differs. Exits 1 on a difference, or if an exchange is
left undecided.";

const NOT_PROOF: &str = "This is evidence, not proof: a message that was not tried could still be routed differently.";

/// Show messages that two topologies route differently, or prove that there are none
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topology before the change: a definitions.json, Topology Operator YAML, or a folder of them (`-` is standard
    /// input); a management URL; a scenario .toml; or a preset
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    old: String,
    /// The topology after it
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    new: String,
    /// Try only these publishes, which proves nothing about others; `-` is standard input
    #[arg(long, value_name = "FILE")]
    messages: Option<PathBuf>,
    /// Compare this vhost alone; with --messages, the vhost of those that name none
    #[arg(long, value_name = "NAME")]
    vhost: Option<String>,
    #[command(flatten)]
    ignore: Ignore,
    /// What makes the exit status 1
    #[arg(long, value_enum, value_name = "WHAT", default_value_t)]
    fail_on: Sought,
    /// Seeds presets [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[arg(long, value_name = "VERSION", help = SourceArgs::RABBITMQ_HELP)]
    rabbitmq: Option<Version>,
    /// Print every cause, message and queue, not only the first few
    #[arg(long)]
    all: bool,
    /// Print JSON, with every change
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: Access,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    ensure!([&args.old, &args.new] != [STANDARD_INPUT; 2], "standard input can hold one of the topologies, not both");
    let given = SourceArgs {
        source: None,
        messages: None,
        vhost: args.vhost,
        seed: args.seed,
        rabbitmq: args.rabbitmq,
        access: args.access,
    };
    let [mut old, mut new] = on_both([&args.old, &args.new], |name| given.load_named(name))?;
    if let Some(vhost) = &given.vhost
        && let (Err(error), Err(_)) = (old.topology(), new.topology())
    {
        bail!("neither file has a vhost {}: {error}", quote(vhost));
    }

    pairing::share_version(&mut old, &mut new);

    let is_chosen = given.vhost.is_some();
    let has_subject = [&old, &new].iter().any(|source| has_anything_to_compare(source, is_chosen, &args.ignore));
    let mut report = Report {
        rabbitmq: Rules { old: old.definitions.version().as_str(), new: new.definitions.version().as_str() },
        not_examined: not_examined([&old, &new], given.vhost.as_deref()),
        is_sample: args.messages.is_some(),
        ..Report::default()
    };
    match &args.messages {
        Some(path) => {
            let messages = messages::read(path)?;
            ensure!(!messages.is_empty(), "{} holds no messages", messages::label(path));
            if !is_chosen {
                old.take_vhost_name_from(&messages);
                new.take_vhost_name_from(&messages);
            }
            let vhosts = pairing::vhosts(&mut old, &mut new, is_chosen);
            replay(&old, &mut new, &vhosts, &args.ignore, args.fail_on, messages, &mut report)?;
            report.note = report.changes.is_empty().then_some(NOT_PROOF);
        }
        None => {
            let vhosts = pairing::vhosts(&mut old, &mut new, is_chosen);
            broker::add_inlets([&mut old, &mut new]);
            for vhost in &vhosts {
                let versions = Versions::load(&old, &mut new, vhost.as_deref(), &args.ignore)?;
                versions.compare_settings(&mut report);
                search(args.fail_on, &mut report, |sought, report| {
                    versions.prove(sought, &Budget::for_bindings(versions.bindings()), report)
                })?;
            }
            report.proven = report.undecided.is_empty() && !report.changes_a_link();
        }
    }
    ensure!(
        report.has_differences() || has_subject,
        "nothing was compared: neither topology has an exchange, a queue or a binding{}",
        if args.ignore.is_empty() { "; check the files" } else { " that --ignore leaves" }
    );
    report.loss = (args.fail_on == Sought::Loss).then(|| report.may_lose());
    if args.json {
        terminal::print_json(&report)?
    } else {
        text::print(&report, args.all)?
    }
    let failed = report.loss.unwrap_or(report.has_differences() || !report.undecided.is_empty());
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Two empty files, or too wide a pattern for `--ignore`, would otherwise be proven equal.
fn has_anything_to_compare(source: &Source, is_vhost_chosen: bool, ignore: &Ignore) -> bool {
    let definitions = &source.definitions;
    let has_other_entries =
        !definitions.is_nameless || !definitions.unread.is_empty() || !definitions.parameters.is_empty();
    let mut compared = definitions.vhosts.iter().filter(|(name, _)| !is_vhost_chosen || **name == source.vhost);
    let has_topology = compared.any(|(vhost, topology)| {
        let mut names = topology.exchanges.iter().map(|it| &it.name).chain(topology.queues.iter().map(|it| &it.name));
        // In a vhost without queues, the policies are compared themselves, whatever is ignored.
        (topology.queues.is_empty() && definitions.policies.iter().any(|policy| policy.vhost == *vhost))
            || names.any(|name| !ignore.matches(name))
            || topology.bindings.iter().any(|binding| !ignore.touches(binding))
    });
    has_topology || (has_other_entries && ignore.is_empty())
}

/// Lets `find` look for any difference. One example stands for each edit, so an example of a gain can hide a loss. If
/// a loss decides the exit status and none has shown, `find` therefore looks again for losses alone.
fn search(fail_on: Sought, report: &mut Report, find: impl Fn(Sought, &mut Report) -> Result<()>) -> Result<()> {
    find(Sought::Any, report)?;
    if fail_on == Sought::Loss && report.has_differences() && !report.may_lose() {
        let tried = report.messages_tried;
        find(Sought::Loss, report)?;
        // The messages of a sample count once.
        if report.is_sample {
            report.messages_tried = tried;
        }
    }
    Ok(())
}

/// Names what the files hold, or what was asked to be left out, that the comparison says nothing about.
fn not_examined(sources: [&Source; 2], chosen_vhost: Option<&str>) -> Vec<String> {
    let [old, new] = sources.map(|source| &source.definitions);
    let mut parts = Vec::from_iter(old.unread.union(&new.unread).map(|part| part.replace('_', " ")));
    if old.parameters.iter().chain(&new.parameters).any(|parameter| parameter.moves_messages()) {
        parts.push("the messages that shovels and federation links carry".into());
        parts.push("the credentials and options in their URIs".into());
    }
    if chosen_vhost.is_some_and(|chosen| old.vhosts.keys().chain(new.vhosts.keys()).any(|name| name != chosen)) {
        parts.push("the other vhosts".into());
    }
    let mut queues = old.vhosts.values().chain(new.vhosts.values()).flat_map(|topology| &topology.queues);
    if let Some(version) = describe::assumed_version(new).or_else(|| describe::assumed_version(old))
        && queues.any(|queue| queue.settings().queue_type == QueueType::Quorum)
    {
        parts.push(format!("quorum queues on any version but {version}"));
    }
    if old.version() != new.version() {
        parts.push(format!("how RabbitMQ {} and {} differ beyond these settings", old.version(), new.version()));
    }
    parts
}

/// Tries the user's messages, and compares the settings of `vhosts`.
fn replay(
    old: &Source,
    new: &mut Source,
    vhosts: &BTreeSet<Option<String>>,
    ignore: &Ignore,
    fail_on: Sought,
    messages: Vec<Publish>,
    report: &mut Report,
) -> Result<()> {
    let mut by_vhost: BTreeMap<_, Vec<_>> = vhosts.iter().map(|vhost| (vhost.clone(), Vec::new())).collect();
    for message in messages {
        by_vhost.entry(message.vhost.clone()).or_default().push(message);
    }
    for (vhost, messages) in by_vhost {
        let versions = Versions::load(old, new, vhost.as_deref(), ignore)?;
        search(fail_on, report, |sought, report| versions.replay(sought, &messages, report))?;
        if vhosts.contains(&vhost) {
            versions.compare_settings(report);
        }
    }
    Ok(())
}

/// One vhost before and after.
struct Versions<'a> {
    vhost: Option<&'a str>,
    old: Side<'a>,
    new: Side<'a>,
    /// The hashes and plugins that pick differently.
    rehashed: AHashSet<String>,
}

impl<'a> Versions<'a> {
    fn load(old: &'a Source, new: &'a mut Source, vhost: Option<&'a str>, ignore: &'a Ignore) -> Result<Self> {
        let before = old.definitions.vhosts.get(vhost.unwrap_or(&old.vhost));
        let after = new.definitions.vhosts.get_mut(vhost.unwrap_or(&new.vhost));
        let rehashed = before.zip(after).map(|(before, after)| hashes::align(before, after)).unwrap_or_default();
        let [old, new] = on_both([old, new], |source| Side::of(source, vhost, ignore))?;
        Ok(Self { vhost, old, new, rehashed })
    }

    fn bindings(&self) -> usize {
        self.old.snapshot.binding_count() + self.new.snapshot.binding_count()
    }

    /// Lists the settings that differ, and counts the names that are left out.
    fn compare_settings(&self, report: &mut Report) {
        let (sides, ignore) = ([&self.old, &self.new], self.old.ignore);
        let mut changes = settings::changes(&self.old.snapshot, &self.new.snapshot);
        changes.extend(settings::of_undeclared_queues(sides));
        changes.retain(|change| !ignore.matches(&change.name));
        let changes = settings::of_vhost(sides).into_iter().chain(settings::of_idle_policies(sides)).chain(changes);
        let changes = changes.chain(settings::of_parameters(sides));
        report.settings.extend(changes.map(|change| SettingChange { vhost: self.vhost.map(Into::into), ..change }));
        let unreplicated = settings::no_longer_replicated(sides).into_iter();
        report.unreplicated.extend(unreplicated.map(|queue| Unreplicated { vhost: self.vhost.map(Into::into), queue }));

        let names = sides.into_iter().flat_map(|side| {
            let topology = side.vhost().topology;
            topology.exchanges.iter().map(|it| &it.name).chain(topology.queues.iter().map(|it| &it.name))
        });
        let ignored = names.filter(|name| ignore.matches(name) && !broker::is_inlet(name));
        report.ignored += ignored.collect::<AHashSet<_>>().len();
    }

    fn prove(&self, sought: Sought, budget: &Budget, report: &mut Report) -> Result<()> {
        let [old, new] = on_both([(&self.old, false), (&self.new, true)], |(side, is_new)| {
            Ok(Graph::edited(side.vhost(), |name| is_new && self.rehashed.contains(name)))
        })?;
        let directions = Direction::both(&old, &new, self.old.ignore);
        let mut forks: Vec<_> = directions.into_iter().flat_map(Direction::forks).collect();
        forks.retain(|fork| sought == Sought::Any || fork.direction.finds_losses);

        let mut comparison = Comparison::new(&self.old, &self.new, sought);
        let mut doubts = IndexSet::<_, RandomState>::from_iter(proof::decide(&forks, &mut comparison, budget));
        if comparison.changes.is_empty() && self.old.exists() != self.new.exists() {
            comparison.differs(&Publish::new("", ""));
        }
        let mut dead_letters = DeadLetters::new(&self.old, &self.new, sought);
        doubts.extend(dead_letters.search(directions, &forks, budget));

        let undecided = |(exchange, reason)| Undecided { vhost: self.vhost.map(Into::into), exchange, reason };
        report.undecided.extend(doubts.into_iter().map(undecided));
        self.report(comparison, dead_letters, report)
    }

    fn replay(&self, sought: Sought, messages: &[Publish], report: &mut Report) -> Result<()> {
        let mut comparison = Comparison::new(&self.old, &self.new, sought);
        let mut dead_letters = DeadLetters::new(&self.old, &self.new, sought);
        for message in messages {
            comparison.differs(message);
            dead_letters.follow(message);
        }
        self.report(comparison, dead_letters, report)
    }

    fn report(&self, comparison: Comparison<'_>, dead_letters: DeadLetters<'_>, report: &mut Report) -> Result<()> {
        let finish = |message: &mut Publish| {
            message.vhost = self.vhost.map(String::from);
            broker::hide_inlet(message);
        };
        report.messages_tried += comparison.tried;
        for mut change in dead_letters.changes.into_values() {
            finish(&mut change.message);
            report.dead_letters.push(change);
        }
        if comparison.changes.is_empty() {
            return Ok(());
        }
        let mut edits = Edits::between(&self.old, &self.new, &self.rehashed)?;
        for mut change in comparison.changes {
            change.causes = edits.behind(&change);
            finish(&mut change.message);
            report.changes.push(change);
        }
        Ok(())
    }
}
