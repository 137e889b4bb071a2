//! Finds dead letters that reach no queue.
//!
//! The traces that end in no queue are grouped by their cause, which is usually the dead-letter exchange and key. A
//! group is an error if some queue loses all its dead letters, and otherwise a warning. The [`Advisor`] then looks for
//! the smallest change that saves them.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use leveret::{Binding, ExchangeId, ExchangeKind, QueueId};

use super::collector::TraceSet;
use super::entry_paths::incoming;
use super::ladders::Ladders;
use super::siblings::return_by_name;
use super::trace::{Route, Trace};
use crate::analysis::check::Severity::{Error, Warning};
use crate::analysis::check::bindings::is_wildcard;
use crate::analysis::check::finding::{Finding, rule};
use crate::analysis::check::names;
use crate::analysis::check::scope::{NAMED, Scope, grouped, listed, lost_or_held};
use crate::routing::describe;
use crate::routing::search::{Condition, Graph, Node, Table};
use crate::support::suggest::{self, Hints};
use crate::support::terminal::quote;

/// How many suspicious bindings of an exchange are tried as the cause of a loss. Each is tried for every loss, so the
/// number must be bounded.
const SUSPECTS: usize = 32;

pub(super) fn inspect(
    scope: Scope<'_>,
    graph: &Graph<'_>,
    ladders: &Ladders<'_>,
    traced: &TraceSet<'_>,
    findings: &mut Vec<Finding>,
) {
    let (mut lost, with_survivors) = losses(scope, graph, traced);
    // A program builds the keys for a delay ladder, and `ladders` has checked that the right keys get through.
    lost.retain(|trace| {
        let queue = trace.last().0;
        let has_own_key = trace.key == trace.message.routing_key;
        ladders.ladder_of(queue).is_none()
            || !has_own_key
            || !(with_survivors.contains(&queue) || ladders.is_merged(queue))
    });
    let dead_ends = findings.iter().filter(|finding| finding.rule == rule::DEAD_END);
    let dead_ends: AHashSet<_> = dead_ends.filter_map(|finding| finding.exchange.clone()).collect();

    let mut advisor = Advisor {
        scope,
        graph,
        ladders,
        feeders: traced.feeders(),
        hints: Hints::default(),
        suspects: AHashMap::new(),
        explained: AHashSet::new(),
    };
    // Losses at one exchange have one cause if they have the same key, or if one change to a binding saves them all.
    let causes = grouped(lost, |trace| {
        let Route { exchange, key } = trace.route;
        let mended = trace.stranded_in.iter().find_map(|&id| advisor.mend_binding(id, &trace.key));
        let key = key.filter(|_| !dead_ends.contains(exchange) && mended.is_none());
        (exchange.clone(), key, mended)
    });
    let mut added = Vec::new();
    for ((exchange, ..), mut traces) in causes {
        traces.sort_by_key(|trace| with_survivors.contains(&trace.last().0));
        let loses_all = |trace: &&Trace<'_>| !with_survivors.contains(&trace.last().0);
        let (all, some) = traces.split_at(traces.partition_point(loses_all));
        let rule = if dead_ends.contains(&exchange) { rule::DEAD_END } else { rule::UNROUTABLE_DEAD_LETTERS };
        let message = message(scope, graph, all, some, rule == rule::DEAD_END);
        let finding =
            Finding::new(if all.is_empty() { Warning } else { Error }, rule, message, advisor.remedy(&traces));
        let queues = scope.names(traces.iter().map(|trace| trace.last().0));
        added.push(traces[0].show(finding.at_exchange(&exchange).at_queues(queues), scope));
    }

    let is_explained = |finding: &Finding| {
        let place = if finding.rule == rule::UNBOUND_QUEUE { &finding.queue } else { &finding.exchange };
        place.as_ref().is_some_and(|name| advisor.explained.contains(&(finding.rule, name.clone())))
    };
    findings.retain(|finding| !is_explained(finding));
    findings.append(&mut added);
}

/// The losses to report, and the queues of which some dead letters do arrive.
fn losses<'p, 'a>(
    scope: Scope<'_>,
    graph: &Graph<'_>,
    traced: &'p TraceSet<'a>,
) -> (Vec<&'p Trace<'a>>, AHashSet<QueueId>) {
    let (mut lost, mut kept): (Vec<_>, Vec<_>) = traced.traces.iter().partition(|trace| trace.is_lost());
    // If a queue gets publishes, only their first death shows whether some of its dead letters survive. Messages that
    // come to the queue as dead letters do not count.
    let origins: AHashSet<_> = traced.traces.iter().map(Trace::origin).collect();
    kept.retain(|trace| trace.deaths.len() == 1 || !origins.contains(&trace.last().0));
    // A queue that loses everything from its likely publishes is not excused by a publish that perhaps nobody makes.
    let losers: AHashSet<_> = lost.iter().filter(|it| it.is_likely).map(|trace| trace.last().0).collect();
    kept.retain(|trace| trace.is_likely || !losers.contains(&trace.last().0));
    let with_survivors: AHashSet<_> = kept.iter().map(|trace| trace.last().0).collect();
    // A delay queue is excused only if it takes any key. A queue that is bound with specific keys is taken for a
    // working queue, even if it has a TTL.
    let schedulers = schedulers(scope, &kept);
    lost.retain(|it| !(schedulers.contains(&it.origin()) && it.deaths.len() == 1 && it.is_any_key));

    // A missing alternate exchange has its own finding, whose remedy also saves the dead letters that are lost there.
    let strands = |trace: &&Trace<'_>| {
        let mut exchanges = trace.stranded_in.iter().map(|&id| graph.exchange(id)).filter(|it| !it.name.is_empty());
        !exchanges.any(|it| it.alternate().is_some_and(|alternate| scope.vhost.exchange(alternate).is_none()))
    };
    lost.retain(strands);
    (lost, with_survivors)
}

/// The queues that delay publishes and then pass them on. Whoever publishes to such a queue picks a key that leads
/// somewhere after the delay, so it is not a mistake that other keys would be lost. A working queue with a TTL can have
/// the same bindings and settings. It is recognised only because its dead letters go to an exchange or a queue with a
/// name such as `dlq`.
fn schedulers(scope: Scope<'_>, kept: &[&Trace<'_>]) -> AHashSet<QueueId> {
    let is_delayed = |trace: &&Trace<'_>| {
        let ends = trace.queues.iter().map(|&queue| scope.name(queue));
        !ends.chain([trace.route.exchange]).any(|name| names::is_for_failures(name))
    };
    let waiting = kept.iter().copied().filter(|trace| scope.settings(trace.last().0).message_ttl.is_some());
    let queues = grouped(waiting, |trace| trace.last().0).into_iter();
    queues.filter(|(_, traces)| traces.iter().all(is_delayed)).map(|(queue, _)| queue).collect()
}

/// `all` are traces from queues that lose every dead letter, and `some` are traces from the other queues.
fn message(scope: Scope<'_>, graph: &Graph<'_>, all: &[&Trace<'_>], some: &[&Trace<'_>], is_dead_end: bool) -> String {
    let queues = |traces: &[&Trace<'_>]| listed("queue", &scope.names(traces.iter().map(|it| it.last().0)));
    let (whose, example) = match (all, some) {
        ([example, ..], []) => (format!("the dead letters of {}", queues(all)), example),
        ([example, ..], _) => (format!("the dead letters of {}, and some of {},", queues(all), queues(some)), example),
        ([], _) => (format!("some dead letters of {}", queues(some)), &some[0]),
    };
    let (exchange, key) = (describe::exchange(example.route.exchange), quote(&example.key));
    let is_headers = |&id: &ExchangeId| graph.exchange(id).options.kind == ExchangeKind::Headers;
    let giver = key_giver(scope, example);
    let why = match example.route.key {
        _ if is_dead_end => format!("their exchange {exchange} leads to no queue"),
        _ if example.stranded_in.iter().any(is_headers) => {
            format!(
                "with the headers {}, one reaches no queue from {exchange}",
                describe::json(&example.message.headers)
            )
        }
        Some(_) if all.iter().chain(some).any(|other| other.key != example.key) => {
            format!("their keys, such as {key}, reach no queue from {exchange}")
        }
        Some(_) => format!("their key {key} reaches no queue from {exchange}"),
        None if giver.is_some() => {
            format!(
                "the key {key}, which queue {} gave them, reaches no queue from {exchange}",
                quote(giver.map_or("", |queue| scope.name(queue)))
            )
        }
        None if all.is_empty() => format!("they keep their own key, and {key} reaches no queue from {exchange}"),
        None => format!("they keep their own key, such as {key}, and none of those reaches a queue from {exchange}"),
    };
    format!("{whose} are {}: {why}", lost_or_held(scope, all.iter().chain(some).map(|trace| trace.last().0)))
}

/// The queue whose dead-letter routing key the message of `trace` has, if the message no longer has its own.
fn key_giver(scope: Scope<'_>, trace: &Trace<'_>) -> Option<QueueId> {
    trace.deaths.iter().rev().map(|&(queue, _)| queue).find(|&queue| scope.settings(queue).dead_letter_key.is_some())
}

/// Chooses the remedy for each loss, and notes the other findings that the same remedy mends.
struct Advisor<'a> {
    scope: Scope<'a>,
    graph: &'a Graph<'a>,
    ladders: &'a Ladders<'a>,
    feeders: AHashMap<QueueId, AHashSet<QueueId>>,
    hints: Hints,
    /// The keys of each exchange that were likely meant to match more than they do.
    suspects: AHashMap<ExchangeId, Vec<&'a str>>,
    /// The rules and places of other findings that have the same cause as a loss.
    explained: AHashSet<(&'static str, Arc<str>)>,
}

impl<'a> Advisor<'a> {
    fn remedy(&mut self, traces: &[&Trace<'_>]) -> String {
        let (graph, example) = (self.graph, traces[0]);
        for rule in [rule::DEAD_END, rule::BINDING_LEADS_NOWHERE, rule::MISSPELT_KEY] {
            self.explained.extend(example.stranded_in.iter().map(|&id| (rule, graph.exchange(id).name.clone())));
        }
        if let Some(remedy) = example.stranded_in.iter().find_map(|&id| self.mend_binding(id, &example.key)) {
            return remedy;
        }

        if let Some(queue) = self.meant_to_return_to(traces) {
            return return_by_name(self.scope, example, queue);
        }

        if self.ladders.ladder_of(example.last().0).is_some()
            && let Some(giver) = key_giver(self.scope, example)
        {
            let giver = quote(self.scope.name(giver));
            return format!("give {giver} a dead-letter routing key with a digit for each level and a bound address");
        }

        // An exchange that the dead letters pass and that has no binding at all was evidently meant to take them.
        let is_bare = |&id: &ExchangeId| graph.edges_from(id).next().is_none();
        let id = example.stranded_in.iter().copied().find(is_bare).unwrap_or(example.stranded_in[0]);
        let (exchange, queue) = (describe::exchange(&graph.exchange(id).name), self.idle_queue(example));
        let keys: Option<Vec<_>> = traces.iter().map(|trace| trace.route.key).collect();
        let keys = keys.map(|keys| Vec::from_iter(grouped(keys, |&key| key).into_keys()));
        let losers = listed("queue", &self.scope.names(traces.iter().map(|trace| trace.last().0)));
        match (&graph.exchange(id).options.kind, keys) {
            (_, None) if example.route.exchange.is_empty() => {
                format!("give {losers} a dead-letter routing key: the name of the queue that should get them")
            }
            (_, Some(_)) if example.route.exchange.is_empty() => {
                format!("declare a queue named {}, or correct the key{}", quote(&example.key), self.hint(id, example))
            }
            (ExchangeKind::Direct | ExchangeKind::Topic, Some(keys)) => {
                let (keys, hint) = (describe::names(&keys, NAMED), self.hint(id, example));
                format!("bind {queue} to {exchange} with {keys}, or correct the key{hint}")
            }
            (ExchangeKind::Direct, None) => match self.only_key(id, example) {
                Some("") if !graph.exchange(id).is_predeclared() => format!("make {exchange} a fanout exchange"),
                Some(key) => format!("give {losers} the dead-letter routing key {}", quote(key)),
                None => {
                    format!("give {losers} a dead-letter routing key, and bind {queue} to {exchange} with that key")
                }
            },
            (ExchangeKind::Topic, None) => {
                format!(
                    "bind {queue} to {exchange} with \"#\", or with a dead-letter routing key that you give {losers}"
                )
            }
            (ExchangeKind::Headers, _) => format!("bind {queue} to {exchange} with no conditions"),
            _ => format!("bind {queue} to {exchange}"),
        }
    }

    /// The one queue whose retries are lost in `traces`, if its delay queue leaves the key as it is and sends the
    /// retries to an exchange that the queue is bound to.
    fn meant_to_return_to(&self, traces: &[&Trace<'_>]) -> Option<QueueId> {
        let example = traces[0];
        let [(queue, _), (delay_queue, _)] = *example.deaths else { return None };
        let is_private = self.feeders[&delay_queue].len() == 1 && traces.iter().all(|it| it.last().0 == delay_queue);
        let is_bound = example.route.is_bound_to(self.graph, queue);
        (example.has_waited() && example.route.key.is_none() && is_private && is_bound).then_some(queue)
    }

    /// The remedy, if a binding of this exchange was written to match `key` and does not.
    fn mend_binding(&mut self, id: ExchangeId, key: &str) -> Option<String> {
        let (exchange, table) = (self.graph.exchange(id), self.graph.table(id));
        let is_topic = exchange.options.kind == ExchangeKind::Topic;
        let is_suspect = |&key: &&str| match is_topic {
            true => key.is_empty() || key == "*",
            false => !exchange.is_predeclared() && key.split('.').any(is_wildcard),
        };
        let suspects =
            self.suspects.entry(id).or_insert_with(|| keys(table).filter(is_suspect).take(SUSPECTS).collect());
        let would_match =
            |pattern: &&str| Binding::queue("", "", *pattern).matches(&ExchangeKind::Topic, key.as_bytes(), &[]);
        let suspect = quote(suspects.iter().copied().find(|pattern| is_topic || would_match(pattern))?);

        let rules = [rule::WILDCARD_ON_DIRECT, rule::EMPTY_PATTERN, rule::LONE_STAR];
        self.explained.extend(rules.map(|rule| (rule, exchange.name.clone())));
        Some(match is_topic {
            true => format!("on {}, bind \"#\" in place of {suspect}", quote(&exchange.name)),
            false => format!("make {} a topic exchange: a direct one takes {suspect} literally", quote(&exchange.name)),
        })
    }

    /// Names the queue that a remedy should bind. That is an unbound queue whose name shows that it was declared for
    /// these dead letters. If there is none, the words are just `a queue`.
    fn idle_queue(&mut self, example: &Trace<'_>) -> String {
        let (snapshot, loser) = (self.graph.snapshot, self.scope.name(example.last().0));
        let guesses = example.route.key.into_iter().chain([&**example.route.exchange]).map(str::to_owned);
        let guesses = guesses.chain(names::of_dead_letter_queues(loser));
        let is_idle =
            |&queue: &QueueId| incoming(self.graph, Node::Queue(queue)).next().is_none() && !example.died_in(queue);
        let Some(queue) = guesses.filter_map(|name| snapshot.queue_id(&name)).find(is_idle) else {
            return "a queue".into();
        };
        self.explained.insert((rule::UNBOUND_QUEUE, self.scope.name(queue).clone()));
        format!("queue {}", quote(self.scope.name(queue)))
    }

    /// The key of all the bindings of `exchange`, if they have just one and lead to queues that did not fail.
    fn only_key(&self, exchange: ExchangeId, example: &Trace<'_>) -> Option<&'a str> {
        let table = self.graph.table(exchange);
        let is_fit = |&(_, to): &(u32, Node)| matches!(to, Node::Queue(queue) if !example.died_in(queue));
        keys(table).next().filter(|_| table.conditions.len() == 1 && table.bindings.iter().all(is_fit))
    }

    fn hint(&mut self, exchange: ExchangeId, example: &Trace<'_>) -> String {
        let keys = || keys(self.graph.table(exchange));
        let hint = self.hints.hint(&example.key, keys());
        // The keys of the default exchange name queues. The misspelt key also explains why the meant queue is unbound.
        if !hint.is_empty() && example.route.exchange.is_empty() {
            self.explained
                .extend(suggest::closest(&example.key, keys()).map(|name| (rule::UNBOUND_QUEUE, name.into())));
        }
        hint
    }
}

fn keys<'a>(table: &Table<'a>) -> impl Iterator<Item = &'a str> {
    table.conditions.iter().filter_map(|it| if let Condition::Key(pattern) = it { Some(pattern.text()) } else { None })
}
