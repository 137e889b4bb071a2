//! Policies, and which of them governs an exchange or a queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::{AHashMap, AHashSet};
use fancy_regex::Regex;

use super::entry::{Entry, integer};
use super::error::{Cause, Quoted};
use super::json::{kind_of, to_headers};
use super::pattern;
use super::queue::repair_settings;
use super::warning::Warn;
use crate::settings::{ApplyTo, Policies, Policy, Standing, Target, keys::KEYS};
use crate::topology::ALTERNATE;
use crate::{Exchange, Queue, Topology, limits};

/// The time allowed for all of a file's patterns on all of its names. The cost is their product, and the
/// regex engine does not report its steps, so only a clock bounds it.
const MAX_MATCHING_TIME: Duration = Duration::from_secs(20);

impl ApplyTo {
    const EVERY: [Self; 6] =
        [Self::All, Self::Exchanges, Self::Queues, Self::ClassicQueues, Self::QuorumQueues, Self::Streams];

    pub(super) const NAMES: [&str; 6] = ["all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams"];

    fn parse(text: &str) -> Result<Self, Cause> {
        let known = Self::EVERY.into_iter().find(|known| known.as_str() == text);
        known.ok_or_else(|| format!(r#""apply-to" is {}; expected one of {}"#, Quoted(text), Self::NAMES.join(", ")))
    }
}

impl Policy {
    pub(super) fn read(
        vhost: &str,
        name: &str,
        operator: bool,
        entry: &mut Entry<'_>,
        warn: Warn,
    ) -> Result<Self, Cause> {
        let definition = to_headers(repair_settings(entry.table("definition")?, "", warn)?);
        if let Some(value) = definition.get(ALTERNATE) {
            let name =
                value.as_str().ok_or_else(|| format!("{ALTERNATE:?} must be a string, not {}", kind_of(value)))?;
            limits::check_name(name).map_err(|error| format!("{ALTERNATE:?}: {error}"))?;
        }
        Ok(Self {
            vhost: vhost.to_owned(),
            name: name.to_owned(),
            pattern: entry.required_text("pattern")?.into_owned(),
            apply_to: entry.text("apply-to")?.map_or(Ok(ApplyTo::All), |text| ApplyTo::parse(&text))?,
            priority: entry.take("priority")?.map_or(Ok(0), |value| integer("priority", &value))?,
            definition,
            operator,
        })
    }

    fn refusal(&self, cause: impl std::fmt::Display) -> Cause {
        let (name, vhost, pattern) = (Quoted(&self.name), Quoted(&self.vhost), Quoted(&self.pattern));
        format!("policy {name} in vhost {vhost}: pattern {pattern}: {cause}")
    }
}

/// When matching must be done by.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Instant);

impl Deadline {
    pub fn start() -> Self {
        Self(Instant::now() + MAX_MATCHING_TIME)
    }

    fn check(self, policy: &Policy) -> Result<(), Cause> {
        if Instant::now() < self.0 {
            return Ok(());
        }
        Err(policy.refusal(format_args!("the policies take longer than the limit of {MAX_MATCHING_TIME:?} to match")))
    }
}

struct Rule {
    policy: Arc<Policy>,
    regex: Regex,
}

impl Rule {
    fn compile(policy: &Policy) -> Result<Self, Cause> {
        let regex = pattern::compile(&policy.pattern)
            .map_err(|error| policy.refusal(format_args!("not a usable regular expression ({error})")))?;
        Ok(Self { policy: Arc::new(policy.clone()), regex })
    }
}

/// One vhost's policies, compiled, in file order.
pub(super) struct Rules {
    rules: Vec<Rule>,
    /// The positions of the rules, by the text that a name must start with. Some brokers have a policy for each queue.
    by_prefix: AHashMap<String, Vec<usize>>,
    longest_prefix: usize,
    /// Each set of rules that has matched a name, by their positions.
    sets: AHashMap<Vec<usize>, Policies>,
    deadline: Deadline,
}

impl Rules {
    pub fn compile(policies: &[&Policy], deadline: Deadline) -> Result<Self, Cause> {
        let (mut rules, mut by_prefix) = (Vec::new(), AHashMap::<_, Vec<_>>::new());
        for policy in policies {
            deadline.check(policy)?;
            by_prefix.entry(pattern::prefix(&policy.pattern)).or_default().push(rules.len());
            rules.push(Rule::compile(policy)?);
        }
        let longest_prefix = by_prefix.keys().map(String::len).max().unwrap_or(0);
        Ok(Self { rules, by_prefix, longest_prefix, sets: AHashMap::new(), deadline })
    }

    /// The policies that cover an object of this kind and name.
    pub fn matching(&mut self, object: ApplyTo, name: &str) -> Result<Policies, Cause> {
        let mut set = Vec::new();
        let prefixes = (0..=self.longest_prefix.min(name.len())).filter_map(|length| name.get(..length));
        for (tried, &position) in prefixes.filter_map(|prefix| self.by_prefix.get(prefix)).flatten().enumerate() {
            let Rule { policy, regex } = &self.rules[position];
            // Reading the clock costs as much as a match.
            if tried % 32 == 0 {
                self.deadline.check(policy)?;
            }
            let too_costly = |error| policy.refusal(format_args!("too costly on {} ({error})", Quoted(name)));
            if policy.apply_to.covers(object) && regex.is_match(name.as_bytes()).map_err(too_costly)? {
                set.push(position);
            }
        }
        set.sort_unstable();
        let policies = |set: &Vec<usize>| set.iter().map(|&position| self.rules[position].policy.clone()).collect();
        Ok(self.sets.entry(set).or_insert_with_key(policies).clone())
    }
}

/// The alternate exchange that an exchange's policy gives it.
pub(super) fn alternate(policies: &Policies) -> Option<&str> {
    let [policy, _] = policies.winners(ApplyTo::Exchanges);
    policy?.definition.get(ALTERNATE)?.as_str()
}

/// Describes a tie in which it matters which policy RabbitMQ picks.
pub(super) fn tie(policies: &Policies, target: Target, name: &str) -> Option<String> {
    let winners = policies.winners(target);
    let differ = |a: &Policy, b: &Policy| {
        let differs = |setting| a.definition.get(setting) != b.definition.get(setting);
        if target.kind == ApplyTo::Exchanges { differs(ALTERNATE) } else { KEYS.iter().any(|key| differs(key.name())) }
    };
    policies.standings(target).filter(|(_, standing)| *standing == Standing::Ties).find_map(|(rival, _)| {
        let winner = winners[usize::from(rival.operator)].filter(|winner| differ(winner, rival))?;
        let [first, second, name] = [&winner.name, &rival.name, name].map(Quoted);
        Some(format!(
            "policies {first} and {second} match {name} with the same priority; \
             RabbitMQ may pick either, and {first} is used here"
        ))
    })
}

/// The policies that a topology's exchanges and queues are under, moved to `vhost`.
pub(super) fn in_use(topology: &Topology, vhost: &str) -> Vec<Policy> {
    let of_exchanges = topology.exchanges.iter().flat_map(Exchange::policies);
    let mut seen = AHashSet::new();
    (of_exchanges.chain(topology.queues.iter().flat_map(Queue::policies)))
        .filter(|(policy, _)| seen.insert((&policy.name, policy.operator)))
        .map(|(policy, _)| Policy { vhost: vhost.to_owned(), ..policy.clone() })
        .collect()
}

/// Each vhost's policies.
pub(super) fn by_vhost(policies: &[Policy]) -> AHashMap<&str, Vec<&Policy>> {
    let mut grouped = AHashMap::<_, Vec<_>>::new();
    for policy in policies {
        grouped.entry(&*policy.vhost).or_default().push(policy);
    }
    grouped
}
