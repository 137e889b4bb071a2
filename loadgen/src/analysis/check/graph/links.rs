//! Finds bindings between exchanges that no message can follow to a queue.
//!
//! The parent module ignores keys, so it is content when any chain of bindings ends in a queue. Here the
//! [search](crate::routing::search) is asked for a message that matches the binding and also gets from the binding's
//! destination to a queue.

use std::sync::Arc;

use ahash::AHashSet;
use leveret::{Binding, ExchangeId, ExchangeKind};

use crate::analysis::check::Severity::{Note, Warning};
use crate::analysis::check::finding::{Finding, rule};
use crate::analysis::check::scope::{NAMED, Scope, grouped, listed};
use crate::routing::describe;
use crate::routing::search::{Budget, Condition, Demand, Entry, Graph, Question, Target, Undecided};
use crate::support::terminal::quote;

/// What the search for one binding may take, however little the others have left. Most need under a hundred steps.
const LEAST_STEPS: usize = 2000;

/// A binding from one exchange to another that tests the key.
struct Link<'a> {
    source: ExchangeId,
    destination: ExchangeId,
    key: &'a str,
}

pub fn inspect<'a>(scope: Scope<'a>, graph: &'a Graph<'a>, findings: &mut Vec<Finding>) {
    let name = |id| &graph.exchange(id).name;
    // A mistake that has been found at either end explains why nothing gets through.
    let faulty: AHashSet<Arc<str>> =
        findings.iter().filter(|it| it.rule != rule::REDUNDANT_BINDING).filter_map(|it| it.exchange.clone()).collect();
    let is_skipped = |id| faulty.contains(name(id)) || scope.ignore.matches(name(id));

    let budget = Budget::for_bindings(scope.vhost.topology.bindings.len());
    let (mut blocked, mut undecided) = (Vec::new(), Vec::new());
    for edge in graph.snapshot.exchanges().flat_map(|(id, _)| graph.edges_from(id)) {
        let (Some(destination), Some(place)) = (edge.to.exchange(), edge.condition) else { continue };
        let condition = graph.table(edge.from).condition(place);
        let Condition::Key(pattern) = condition else { continue };
        if is_skipped(edge.from) || is_skipped(destination) {
            continue;
        }
        match budget.lend(LEAST_STEPS, |budget| leads_on(graph, condition, destination, budget)) {
            Ok(true) => {}
            Ok(false) => blocked.push(Link { source: edge.from, destination, key: pattern.text() }),
            Err(Undecided) => undecided.push(name(edge.from)),
        }
    }

    for ((source, destination), links) in grouped(blocked, |link| (name(link.source), name(link.destination))) {
        let message = format!(
            "no key gets from {} through {} to a queue by {}: what matches that binding matches none further on",
            quote(source),
            quote(destination),
            describe::names(&Vec::from_iter(links.iter().map(|link| link.key)), NAMED),
        );
        let remedy =
            format!("use the same keys on both exchanges, or bind a queue to {} for these", quote(destination));
        let first = Binding::exchange(&**source, &**destination, links[0].key);
        findings.push(Finding::new(Warning, rule::BINDING_LEADS_NOWHERE, message, remedy).at_binding(&first));
    }
    undecided.dedup();
    if let Some(first) = undecided.first() {
        let exchanges = listed("exchange", &undecided);
        let message = format!("it is not known whether each binding from {exchanges} to an exchange leads to a queue");
        let remedy = "try your own messages with `leveret route`";
        findings.push(Finding::new(Note, rule::NOT_FOLLOWED, message, remedy).at_exchange(first));
    }
}

/// Whether a message that matches `condition` can get from `exchange` to a queue, or this is not the rule to ask.
fn leads_on<'a>(
    graph: &'a Graph<'a>,
    condition: &Condition<'a>,
    exchange: ExchangeId,
    budget: &Budget,
) -> Result<bool, Undecided> {
    let downstream = graph.downstream(exchange, budget)?;
    budget.spend(downstream.len() / 4)?;
    // What a plugin does is unknown, and an exchange that leads to no queue at all is a `dead-end`.
    let has_plugin = downstream.iter().any(|&id| matches!(graph.exchange(id).options.kind, ExchangeKind::Plugin(_)));
    let has_queue = downstream.iter().flat_map(|&id| graph.edges_from(id)).any(|edge| edge.to.exchange().is_none());
    if has_plugin || !has_queue {
        return Ok(true);
    }
    let question = Question::default().demanding([Demand::Match(condition.clone())]);
    question.reaching(Entry::new(graph, exchange), Target::AnyQueue).exists(budget)
}
