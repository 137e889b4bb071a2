//! Dead letters that land in the dead-letter queue of another queue.
//!
//! Queues may share a dead-letter queue, and a dead letter may go to several. So it is a mistake only where keys or
//! names show that one belongs to `b`, and that `a` has one of its own.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ahash::{AHashMap, AHashSet, RandomState};
use leveret::{Destination, ExchangeKind, QueueId};

use super::passage::{Passage, straight_to};
use super::survey::Survey;
use super::ways::{feeds, tests};
use crate::analysis::check::Severity::Warning;
use crate::analysis::check::finding::{Finding, rule};
use crate::analysis::check::names;
use crate::analysis::check::scope::{NAMED, Scope, grouped, listed};
use crate::routing::describe;
use crate::routing::search::{Graph, Node};
use crate::support::terminal::quote;

struct Case<'p, 'a> {
    passage: &'p Passage<'a>,
    /// The dead-letter queue of the queue that gave up on the message.
    own: QueueId,
    /// Those of other queues, which get it.
    foreign: Vec<QueueId>,
}

/// The keys that queues are bound with on exchanges that ignore keys: an exchange, a queue and a key.
type IgnoredKeys<'a> = AHashSet<(&'a str, &'a str, &'a str)>;

/// Returns each queue whose dead letters stray, paired with each queue that they stray into.
pub(super) fn inspect(
    scope: Scope<'_>,
    graph: &Graph<'_>,
    survey: &Survey<'_>,
    findings: &mut Vec<Finding>,
) -> AHashSet<(QueueId, QueueId)> {
    // A binding that tests less than it says has its own finding, whose remedy sorts these too.
    let untested = findings.iter().filter(|finding| finding.rule == rule::IGNORED_CONDITION);
    let untested: AHashSet<_> = untested.filter_map(|finding| finding.exchange.clone()).collect();
    let is_failure = |passage: &&Passage<'_>| {
        let comes_back = passage.queues.iter().any(|&queue| passage.died_in(queue));
        let is_told = !passage.repeats.is_empty() || untested.contains(passage.route.exchange);
        !comes_back && !is_told && !survey.loops.is_delay_queue(passage.last().0)
    };
    let failures: Vec<_> = survey.passages.iter().filter(is_failure).collect();
    let keys = ignored_keys(scope, &failures);
    let mut owners = owners(scope, &failures, &keys);
    pair_mirrors(graph, &failures, &mut owners);
    let idle = idle_queues(scope, survey);

    let cases = failures.iter().filter_map(|&passage| {
        let (source, queues) = (passage.last().0, || passage.queues.iter().copied());
        let is_foreign = |queue: &QueueId| owners.get(queue).is_some_and(|&owner| owner != source);
        let foreign: Vec<_> = queues().filter(is_foreign).filter(|&queue| !scope.is_ignored(queue)).collect();
        foreign.first()?;
        let own = queues().find(|queue| owners.get(queue) == Some(&source)).or_else(|| {
            let queue = *idle.get(&names::subject(scope.name(source)))?;
            passage.route.is_bound_to(graph, queue).then_some(queue)
        })?;
        Some(Case { passage, own, foreign })
    });

    let mut strays = AHashSet::new();
    let causes = grouped(cases, |case| case.passage.route.exchange);
    findings.retain(|finding| {
        let is_symptom = matches!(finding.rule, rule::IGNORED_KEY | rule::NO_CONDITIONS) && finding.severity == Warning;
        !is_symptom || finding.exchange.as_ref().is_none_or(|exchange| !causes.contains_key(exchange))
    });
    for cases in causes.values() {
        strays.extend(cases.iter().flat_map(|case| case.foreign.iter().map(|&queue| (case.passage.last().0, queue))));
        findings.push(finding(scope, cases, &keys));
    }
    strays
}

fn ignored_keys<'a>(scope: Scope<'a>, failures: &[&Passage<'_>]) -> IgnoredKeys<'a> {
    let ignores_keys = |name: &&str| {
        scope
            .vhost
            .exchange(name)
            .is_some_and(|it| matches!(it.options.kind, ExchangeKind::Fanout | ExchangeKind::Headers))
    };
    let with_keys = failures.iter().filter(|passage| passage.route.key.is_some() && passage.queues.len() > 1);
    let exchanges: AHashSet<_> = with_keys.map(|passage| &**passage.route.exchange).filter(ignores_keys).collect();
    let bindings = scope.vhost.topology.bindings.iter().filter(|binding| exchanges.contains(&*binding.source));
    let bindings = bindings.filter(|binding| matches!(binding.destination, Destination::Queue(_)));
    bindings.map(|binding| (&*binding.source, binding.destination.name(), &*binding.key)).collect()
}

/// Whether `queue` is bound with the dead-letter key of `passage`, in vain.
fn is_keyed(scope: Scope<'_>, passage: &Passage<'_>, queue: QueueId, keys: &IgnoredKeys<'_>) -> bool {
    passage.route.key.is_some_and(|key| keys.contains(&(&**passage.route.exchange, &**scope.name(queue), key)))
}

/// For each queue that gets dead letters, the one of their sources that it resembles most, if there is just one.
fn owners(scope: Scope<'_>, failures: &[&Passage<'_>], keys: &IgnoredKeys<'_>) -> AHashMap<QueueId, QueueId> {
    let mut words = AHashMap::new();
    let mut claims = AHashMap::<_, Vec<_>>::new();
    for passage in failures {
        let source = passage.last().0;
        for &queue in &passage.queues {
            for id in [source, queue] {
                words.entry(id).or_insert_with(|| names::words(scope.name(id)));
            }
            let shared = words[&source].iter().filter(|word| words[&queue].contains(word)).count();
            let likeness =
                (is_keyed(scope, passage, queue, keys), shared, shared > 0 && shared == words[&source].len());
            if likeness > (false, 0, false) {
                claims.entry(queue).or_default().push((Reverse(likeness), source));
            }
        }
    }
    let decided = claims.into_iter().filter_map(|(queue, mut claims)| {
        claims.sort_unstable();
        claims.dedup();
        claims.get(1).is_none_or(|second| second.0 != claims[0].0).then_some((queue, claims[0].1))
    });
    decided.collect()
}

/// Where queues are bound to a dead-letter exchange with the very keys or headers of the queues that use it, one for one, each
/// belongs to one of those, whatever it is called. Among queues with the same keys, `owners` has the first say.
fn pair_mirrors(graph: &Graph<'_>, failures: &[&Passage<'_>], owners: &mut AHashMap<QueueId, QueueId>) {
    let hasher = RandomState::new();
    let shared = failures.iter().filter(|it| it.route.key.is_none() && it.deaths.len() == 1 && it.queues.len() > 1);
    for passages in grouped(shared, |passage| passage.route.exchange).into_values() {
        let by_keys = |queues: BTreeSet<QueueId>| grouped(queues, |&queue| conditions(graph, queue, &hasher));
        let mut targets = by_keys(passages.iter().flat_map(|passage| passage.queues.iter().copied()).collect());
        for (keys, mut sources) in by_keys(passages.iter().map(|passage| passage.origin()).collect()) {
            let mirrors = targets.get_mut(&keys).filter(|mirrors| !keys.is_empty() && mirrors.len() == sources.len());
            let Some(mirrors) = mirrors else { continue };
            let mut unpaired: AHashSet<_> = sources.iter().copied().collect();
            mirrors.retain(|mirror| !owners.get(mirror).is_some_and(|owner| unpaired.remove(owner)));
            sources.retain(|source| unpaired.contains(source));
            owners.extend(mirrors.iter().copied().zip(sources));
        }
    }
}

/// The keys and headers that `queue` is bound with, as hashes, which have an order.
fn conditions(graph: &Graph<'_>, queue: QueueId, hasher: &RandomState) -> BTreeSet<u64> {
    let tested = feeds(graph, Node::Queue(queue)).filter(|&edge| tests(graph, edge));
    tested.filter_map(|edge| Some(hasher.hash_one(graph.table(edge.from).condition(edge.condition?)))).collect()
}

/// The queues that are named for failures and get no dead letter, by what else their names say.
fn idle_queues(scope: Scope<'_>, survey: &Survey<'_>) -> AHashMap<Vec<String>, QueueId> {
    let busy: AHashSet<_> = survey.passages.iter().flat_map(|passage| &passage.queues).collect();
    let idle = scope.queues().filter(|(id, queue)| !busy.contains(id) && names::is_for_dead_letters(&queue.name));
    idle.map(|(id, queue)| (names::subject(&queue.name), id)).collect()
}

fn finding(scope: Scope<'_>, cases: &[Case<'_, '_>], keys: &IgnoredKeys<'_>) -> Finding {
    let Case { passage, own, foreign } = &cases[0];
    let (source, exchange) = (quote(scope.name(passage.last().0)), describe::exchange(passage.route.exchange));
    let sources = scope.names(cases.iter().map(|case| case.passage.last().0));
    let keys_would_do =
        cases.iter().all(|case| {
            let is_keyed = |&queue: &QueueId| is_keyed(scope, case.passage, queue, keys);
            case.passage.queues.iter().all(|queue| is_keyed(queue) != case.foreign.contains(queue))
        }) && scope.vhost.exchange(passage.route.exchange).is_some_and(|exchange| !exchange.is_predeclared());

    let mut message = format!(
        "a dead letter of queue {source} lands in {} {} {}",
        describe::names(&scope.names(foreign.iter().copied()), NAMED),
        if passage.queues.contains(own) { "as well as" } else { "instead of" },
        quote(scope.name(*own)),
    );
    message += &match keys_would_do {
        true => format!(": {exchange} ignores keys"),
        false => format!(": it goes to {exchange} with the key {}", quote(&passage.key)),
    };
    let mut remedy = format!("give {source} {}", straight_to(scope.name(*own)));
    if sources.len() > 1 {
        message += &format!("; likewise for {}", listed("queue", &sources[1..]));
        remedy += ", and each of the others likewise";
    }
    if keys_would_do {
        remedy = format!("make {exchange} a direct exchange");
    }
    let finding = Finding::new(Warning, rule::WRONG_DEAD_LETTER_QUEUE, message, remedy);
    passage.show(finding.at_exchange(passage.route.exchange).at_queues(sources), scope)
}
