//! Finds dead letters that land in the dead-letter queue of another queue.
//!
//! Queues may share a dead-letter queue, and a dead letter may go to several queues. So this module first works out the
//! *owner* of each dead-letter queue, from keys and names. A dead letter of `a` is in the wrong queue only if that
//! queue belongs to some `b`, and `a` has a dead-letter queue of its own.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ahash::{AHashMap, AHashSet, RandomState};
use leveret::{Destination, ExchangeKind, QueueId};

use super::collector::TraceSet;
use super::entry_paths::{incoming, tests};
use super::trace::{Trace, straight_to};
use crate::analysis::check::Severity::Warning;
use crate::analysis::check::finding::{Finding, rule};
use crate::analysis::check::names;
use crate::analysis::check::scope::{NAMED, Scope, grouped, listed};
use crate::routing::describe;
use crate::routing::search::{Condition, Edge, Graph, Node};
use crate::support::terminal::quote;

struct Case<'p, 'a> {
    trace: &'p Trace<'a>,
    /// The dead-letter queue of the queue that gave up on the message.
    own: QueueId,
    /// The dead-letter queues of other queues that get the message.
    foreign: Vec<QueueId>,
}

/// The keys that queues are bound with on exchanges that ignore keys: an exchange, a queue and a key.
type IgnoredKeys<'a> = AHashSet<(&'a str, &'a str, &'a str)>;

/// Returns each queue whose dead letters stray, paired with each queue that they stray into.
pub(super) fn inspect(
    scope: Scope<'_>,
    graph: &Graph<'_>,
    traced: &TraceSet<'_>,
    findings: &mut Vec<Finding>,
) -> AHashSet<(QueueId, QueueId)> {
    // A headers binding whose conditions RabbitMQ ignores has its own finding. The remedy for that also sends the dead
    // letters of its exchange to the right queues.
    let untested = findings.iter().filter(|finding| finding.rule == rule::IGNORED_CONDITION);
    let untested: AHashSet<_> = untested.filter_map(|finding| finding.exchange.clone()).collect();
    let is_failure = |trace: &&Trace<'_>| {
        let comes_back = trace.queues.iter().any(|&queue| trace.died_in(queue));
        let is_explained = !trace.repeats.is_empty() || untested.contains(trace.route.exchange);
        !comes_back && !is_explained && !traced.loops.is_delay_queue(trace.last().0)
    };
    let failures: Vec<_> = traced.traces.iter().filter(is_failure).collect();
    let keys = ignored_keys(scope, &failures);
    let mut owners = owners(scope, &failures, &keys);
    pair_mirrors(graph, &failures, &mut owners);
    let idle = idle_queues(scope, traced);

    let cases = failures.iter().filter_map(|&trace| {
        let (source, queues) = (trace.last().0, || trace.queues.iter().copied());
        let is_foreign = |queue: &QueueId| owners.get(queue).is_some_and(|&owner| owner != source);
        let foreign: Vec<_> = queues().filter(is_foreign).filter(|&queue| !scope.is_ignored(queue)).collect();
        foreign.first()?;
        let own = queues().find(|queue| owners.get(queue) == Some(&source)).or_else(|| {
            let queue = *idle.get(&names::subject(scope.name(source)))?;
            trace.route.is_bound_to(graph, queue).then_some(queue)
        })?;
        Some(Case { trace, own, foreign })
    });

    let mut strays = AHashSet::new();
    let causes = grouped(cases, |case| case.trace.route.exchange);
    findings.retain(|finding| {
        let is_symptom = matches!(finding.rule, rule::IGNORED_KEY | rule::NO_CONDITIONS) && finding.severity == Warning;
        !is_symptom || finding.exchange.as_ref().is_none_or(|exchange| !causes.contains_key(exchange))
    });
    for cases in causes.values() {
        strays.extend(cases.iter().flat_map(|case| case.foreign.iter().map(|&queue| (case.trace.last().0, queue))));
        let mut finding = finding(scope, cases, &keys);
        let unbindings = cases.iter().map(|case| unbinding(scope, graph, case, &failures, &owners));
        if let Some(mut unbindings) = unbindings.collect::<Option<Vec<_>>>() {
            unbindings.dedup();
            finding.remedy = unbindings.join(", and ");
        }
        findings.push(finding);
    }
    strays
}

/// The remedy of removing bindings. It applies if each foreign queue gets the dead letter through a binding that the
/// dead letters of that queue's owner do not need. To remove a binding is much cheaper than to change a queue's
/// arguments, which means deleting the queue.
fn unbinding(
    scope: Scope<'_>,
    graph: &Graph<'_>,
    case: &Case<'_, '_>,
    failures: &[&Trace<'_>],
    owners: &AHashMap<QueueId, QueueId>,
) -> Option<String> {
    let Case { trace, own, foreign } = case;
    let exchange = graph.snapshot.exchange_id(trace.route.exchange)?;
    let pattern = |edge: Edge| match graph.table(edge.from).condition(edge.condition?) {
        Condition::Key(pattern) if edge.from == exchange => Some(*pattern),
        _ => None,
    };
    let unbind = |&queue: &QueueId| {
        let patterns: Vec<_> = incoming(graph, Node::Queue(queue)).map(pattern).collect::<Option<_>>()?;
        let (stray, others): (Vec<_>, Vec<_>) = patterns.into_iter().partition(|it| it.matches(&trace.key));
        // Only a dead-letter routing key shows that all the owner's dead letters take another binding.
        let of_owner = failures.iter().find(|it| Some(&it.last().0) == owners.get(&queue))?;
        let owner_key = of_owner.route.key?;
        let [stray] = stray[..] else { return None };
        others.iter().any(|it| it.matches(owner_key)).then(|| {
            let (name, source) = (quote(scope.name(queue)), quote(trace.route.exchange));
            format!("unbind queue {name} from {source} with the key {}", quote(stray.text()))
        })
    };
    let remedies: Vec<_> = foreign.iter().map(unbind).collect::<Option<_>>()?;
    trace.queues.contains(own).then(|| remedies.join(", and "))
}

fn ignored_keys<'a>(scope: Scope<'a>, failures: &[&Trace<'_>]) -> IgnoredKeys<'a> {
    let ignores_keys = |name: &&str| {
        scope
            .vhost
            .exchange(name)
            .is_some_and(|it| matches!(it.options.kind, ExchangeKind::Fanout | ExchangeKind::Headers))
    };
    let with_keys = failures.iter().filter(|trace| trace.route.key.is_some() && trace.queues.len() > 1);
    let exchanges: AHashSet<_> = with_keys.map(|trace| &**trace.route.exchange).filter(ignores_keys).collect();
    let bindings = scope.vhost.topology.bindings.iter().filter(|binding| exchanges.contains(&*binding.source));
    let bindings = bindings.filter(|binding| matches!(binding.destination, Destination::Queue(_)));
    bindings.map(|binding| (&*binding.source, binding.destination.name(), &*binding.key)).collect()
}

/// Whether `queue` is bound with the dead-letter key of `trace`, on an exchange that ignores keys.
fn is_keyed(scope: Scope<'_>, trace: &Trace<'_>, queue: QueueId, keys: &IgnoredKeys<'_>) -> bool {
    trace.route.key.is_some_and(|key| keys.contains(&(&**trace.route.exchange, &**scope.name(queue), key)))
}

/// The owner of each queue that gets dead letters: of the queues that dead-letter to it, the one whose dead-letter key
/// or name fits it best. If two fit equally well, the queue has no owner.
fn owners(scope: Scope<'_>, failures: &[&Trace<'_>], keys: &IgnoredKeys<'_>) -> AHashMap<QueueId, QueueId> {
    let mut words = AHashMap::new();
    let mut claims = AHashMap::<_, Vec<_>>::new();
    for trace in failures {
        let source = trace.last().0;
        for &queue in &trace.queues {
            for id in [source, queue] {
                words.entry(id).or_insert_with(|| names::words(scope.name(id)));
            }
            let shared = words[&source].iter().filter(|word| words[&queue].contains(word)).count();
            let likeness = (is_keyed(scope, trace, queue, keys), shared, shared > 0 && shared == words[&source].len());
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

/// Adds the owners that bindings show. If the queues on a dead-letter exchange are bound with exactly the keys or
/// headers of the queues that use the exchange, one for one, then each belongs to one of those, whatever its name.
/// Among queues with the same keys, the pairs already in `owners` stay.
fn pair_mirrors(graph: &Graph<'_>, failures: &[&Trace<'_>], owners: &mut AHashMap<QueueId, QueueId>) {
    let hasher = RandomState::new();
    let shared = failures.iter().filter(|it| it.route.key.is_none() && it.deaths.len() == 1 && it.queues.len() > 1);
    for traces in grouped(shared, |trace| trace.route.exchange).into_values() {
        let by_keys = |queues: BTreeSet<QueueId>| grouped(queues, |&queue| conditions(graph, queue, &hasher));
        let mut targets = by_keys(traces.iter().flat_map(|trace| trace.queues.iter().copied()).collect());
        for (keys, mut sources) in by_keys(traces.iter().map(|trace| trace.origin()).collect()) {
            let mirrors = targets.get_mut(&keys).filter(|mirrors| !keys.is_empty() && mirrors.len() == sources.len());
            let Some(mirrors) = mirrors else { continue };
            let mut unpaired: AHashSet<_> = sources.iter().copied().collect();
            mirrors.retain(|mirror| !owners.get(mirror).is_some_and(|owner| unpaired.remove(owner)));
            sources.retain(|source| unpaired.contains(source));
            owners.extend(mirrors.iter().copied().zip(sources));
        }
    }
}

/// The keys and headers that `queue` is bound with. They are hashed because conditions cannot be sorted.
fn conditions(graph: &Graph<'_>, queue: QueueId, hasher: &RandomState) -> BTreeSet<u64> {
    let tested = incoming(graph, Node::Queue(queue)).filter(|&edge| tests(graph, edge));
    tested.filter_map(|edge| Some(hasher.hash_one(graph.table(edge.from).condition(edge.condition?)))).collect()
}

/// The queues that are named like dead-letter queues but get no dead letter. Each is keyed by the other words of its
/// name, such as `orders` for `orders.dlq`.
fn idle_queues(scope: Scope<'_>, traced: &TraceSet<'_>) -> AHashMap<Vec<String>, QueueId> {
    let busy: AHashSet<_> = traced.traces.iter().flat_map(|trace| &trace.queues).collect();
    let idle = scope.queues().filter(|(id, queue)| !busy.contains(id) && names::is_for_dead_letters(&queue.name));
    idle.map(|(id, queue)| (names::subject(&queue.name), id)).collect()
}

fn finding(scope: Scope<'_>, cases: &[Case<'_, '_>], keys: &IgnoredKeys<'_>) -> Finding {
    let Case { trace, own, foreign } = &cases[0];
    let (source, exchange) = (quote(scope.name(trace.last().0)), describe::exchange(trace.route.exchange));
    let sources = scope.names(cases.iter().map(|case| case.trace.last().0));
    let keys_would_do =
        cases.iter().all(|case| {
            let is_keyed = |&queue: &QueueId| is_keyed(scope, case.trace, queue, keys);
            case.trace.queues.iter().all(|queue| is_keyed(queue) != case.foreign.contains(queue))
        }) && scope.vhost.exchange(trace.route.exchange).is_some_and(|exchange| !exchange.is_predeclared());

    let mut message = format!(
        "a dead letter of queue {source} lands in {} {} {}",
        describe::names(&scope.names(foreign.iter().copied()), NAMED),
        if trace.queues.contains(own) { "as well as" } else { "instead of" },
        quote(scope.name(*own)),
    );
    message += &match keys_would_do {
        true => format!(": {exchange} ignores keys"),
        false => format!(": it goes to {exchange} with the key {}", quote(&trace.key)),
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
    trace.show(finding.at_exchange(trace.route.exchange).at_queues(sources), scope)
}
