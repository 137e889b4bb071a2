//! Mistakes in what leads where: missing alternate exchanges, dead ends, and parts that nothing reaches.

pub(super) mod links;

use ahash::{AHashMap, AHashSet};
use leveret::definitions::Object;
use leveret::{Binding, Destination, Exchange, ExchangeKind, Queue, QueueSettings};

use super::Severity::{Error, Note, Warning};
use super::finding::{Finding, rule};
use super::names;
use super::scope::{NAMED, Scope, grouped};
use crate::routing::describe;
use crate::routing::vhost::Vhost;
use crate::support::suggest::Hints;
use crate::support::terminal::quote;

/// What sends messages to an exchange. A dead end is blamed on the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Feeder<'a> {
    Binding { source: &'a str, alternate: Option<&'a str> },
    Alternate { of: &'a str },
    DeadLetters { of: &'a str },
}

/// The vhost with its bindings reduced to edges.
#[derive(Default)]
struct Graph<'a> {
    feeders: AHashMap<&'a str, Vec<Feeder<'a>>>,
    with_bindings: AHashSet<&'a str>,
    /// Exchanges from which some path ends in a queue.
    leading_to_queues: AHashSet<&'a str>,
    /// Queues that a binding, a shovel or dead-lettering by name leads to.
    fed_queues: AHashSet<&'a str>,
}

impl<'a> Graph<'a> {
    fn of(scope: Scope<'a>) -> Self {
        let (vhost, mut graph) = (scope.vhost, Self::default());
        let mut edges = AHashSet::new();
        for binding in &vhost.topology.bindings {
            let source = &*binding.source;
            graph.with_bindings.insert(source);
            match &binding.destination {
                Destination::Queue(queue) => {
                    graph.fed_queues.insert(queue);
                    graph.leading_to_queues.insert(source);
                }
                Destination::Exchange(exchange) if **exchange != *source && edges.insert((source, exchange)) => {
                    let alternate = vhost.exchange(source).and_then(Exchange::alternate);
                    graph.feed(exchange, Feeder::Binding { source, alternate });
                }
                Destination::Exchange(_) => {}
            }
        }
        for (_, exchange) in vhost.snapshot.exchanges() {
            // A policy with a wide pattern makes the alternate exchange its own, which does no harm.
            if let Some(alternate) = exchange.alternate().filter(|&name| name != &*exchange.name) {
                graph.feed(alternate, Feeder::Alternate { of: &exchange.name });
            }
            // What a plugin does with a message is not known here.
            if matches!(exchange.options.kind, ExchangeKind::Plugin(_)) {
                graph.leading_to_queues.insert(&exchange.name);
            }
        }
        for (id, queue) in vhost.snapshot.queues() {
            let settings = scope.settings(id);
            match settings.dead_letter_exchange.as_deref() {
                Some("") => graph.fed_queues.extend(settings.dead_letter_key.as_deref()),
                Some(exchange) => graph.feed(exchange, Feeder::DeadLetters { of: &queue.name }),
                None => {}
            }
        }
        for end in scope.shovelled {
            match end {
                Object::Queue(queue) => graph.fed_queues.insert(queue),
                Object::Exchange(exchange) => graph.leading_to_queues.insert(exchange),
                Object::Policy(_) => continue,
            };
        }
        graph.find_paths_to_queues();
        graph
    }

    fn feed(&mut self, exchange: &'a str, feeder: Feeder<'a>) {
        self.feeders.entry(exchange).or_default().push(feeder);
    }

    fn find_paths_to_queues(&mut self) {
        let mut pending: Vec<&str> = self.leading_to_queues.iter().copied().collect();
        while let Some(exchange) = pending.pop() {
            for feeder in self.feeders.get(exchange).into_iter().flatten() {
                if let Feeder::Binding { source, .. } | Feeder::Alternate { of: source } = *feeder
                    && self.leading_to_queues.insert(source)
                {
                    pending.push(source);
                }
            }
        }
    }
}

pub(super) fn inspect(scope: Scope<'_>, findings: &mut Vec<Finding>) {
    let (vhost, graph, mut hints) = (scope.vhost, Graph::of(scope), Hints::default());
    let exchanges = vhost.snapshot.exchanges().map(|(_, exchange)| exchange);
    let exchanges: Vec<_> = exchanges.filter(|it| !it.name.is_empty() && !scope.ignore.matches(&it.name)).collect();
    for &exchange in &exchanges {
        let found = [dead_end(exchange, vhost, &graph), unreachable(exchange, &graph)];
        findings.extend(found.into_iter().flatten().map(|finding| finding.at_exchange(&exchange.name)));
    }

    let lacks_alternate = |exchange: &&Exchange| {
        // A policy for every exchange also lands on the predeclared ones, which may not be in use.
        let is_used = !exchange.is_predeclared() || graph.with_bindings.contains(&*exchange.name);
        let is_missing =
            |name: &str| name.is_empty() || (vhost.exchange(name).is_none() && !scope.ignore.matches(name));
        is_used && exchange.alternate().is_some_and(is_missing)
    };
    for exchanges in grouped(exchanges.into_iter().filter(lacks_alternate), |&exchange| exchange.alternate()).values() {
        findings.push(missing_alternate(exchanges, vhost, &mut hints));
    }

    // With no binding at all, the application evidently addresses its queues by name.
    if !vhost.topology.bindings.is_empty() {
        let unfed = scope.queues().filter(|(_, queue)| !graph.fed_queues.contains(&*queue.name));
        let only_keeps = binds_only_to_keep_dead_letters(scope, &graph);
        // Symfony Messenger binds each delay queue with its own name, so there a delay queue needs a binding too.
        let binds_delay_queues = vhost.topology.bindings.iter().any(|binding| {
            let is_delay = |queue| is_delay_queue(scope.settings(queue));
            *binding.key == *binding.destination.name() && vhost.snapshot.queue_id(&binding.key).is_some_and(is_delay)
        });
        let is_addressed = |settings: &QueueSettings| {
            (is_delay_queue(settings) && !binds_delay_queues) || (only_keeps && settings.dead_letter_exchange.is_some())
        };
        findings
            .extend(unfed.filter(|&(id, _)| !is_addressed(scope.settings(id))).map(|(_, queue)| unbound_queue(queue)));
    }
}

/// Work queues that are addressed by name still need bindings for their dead letters.
fn binds_only_to_keep_dead_letters(scope: Scope<'_>, graph: &Graph<'_>) -> bool {
    let takes_dead_letters =
        |name: &&str| graph.feeders.get(name).into_iter().flatten().any(|it| matches!(it, Feeder::DeadLetters { .. }));
    let keeps = |binding: &Binding| {
        let queue = scope.vhost.snapshot.queue_id(binding.destination.name());
        queue.is_some_and(|queue| scope.settings(queue).dead_letter_exchange.is_none())
    };
    graph.with_bindings.iter().all(takes_dead_letters) && scope.vhost.topology.bindings.iter().all(keeps)
}

/// `exchanges` have the same alternate.
fn missing_alternate(exchanges: &[&Exchange], vhost: Vhost<'_>, hints: &mut Hints) -> Finding {
    let (first, alternate) = (exchanges[0], exchanges[0].alternate().unwrap_or_default());
    let names: Vec<_> = exchanges.iter().map(|exchange| &exchange.name).collect();
    let message = format!(
        "the alternate exchange of {} is {}{}, which {}, so messages that match no binding are dropped",
        describe::names(&names, NAMED),
        quote(alternate),
        if first.options.alternate.is_none() { " (set by a policy)" } else { "" },
        if alternate.is_empty() { "does not deliver by queue name in that role" } else { "does not exist" },
    );
    let others = vhost.exchange_names().filter(|&name| name != &*first.name);
    let remedy = format!("name a fanout exchange that has a queue bound to it{}", hints.hint(alternate, others));
    Finding::new(Error, rule::MISSING_ALTERNATE, message, remedy).at_exchange(&first.name)
}

fn dead_end(exchange: &Exchange, vhost: Vhost<'_>, graph: &Graph<'_>) -> Option<Finding> {
    let name = &*exchange.name;
    if graph.leading_to_queues.contains(name) {
        return None;
    }
    let has_bindings = graph.with_bindings.contains(name);
    let subject =
        format!("exchange {} {}", quote(name), if has_bindings { "leads to no queue" } else { "has no bindings" });
    let is_plain = |feeder: &&Feeder<'_>| matches!(feeder, Feeder::Binding { alternate: None, .. });
    let feeder = graph.feeders.get(name).and_then(|all| all.iter().max_by_key(|feeder| (!is_plain(feeder), *feeder)));

    // Several frameworks put an exchange in front of each queue, under the queue's name.
    let lacks_its_queue = vhost.snapshot.queue_id(name).is_some() && !graph.fed_queues.contains(name);
    if !lacks_its_queue && is_base_type(exchange, vhost, graph) {
        return None;
    }

    let (severity, loss) = match feeder {
        // The dead end further down is the one to report.
        None if has_bindings || exchange.is_predeclared() => return None,
        None => {
            let message = format!("{subject}, so what is published to it is dropped");
            let remedy = "bind a queue to it or remove it, unless consumers bind their own queues when they start";
            // Nobody binds a queue at start-up to an exchange that a consumer publishes its failures to.
            let takes_failures = names::is_for_later(name) && !names::is_for_dead_letters(name);
            let severity = if lacks_its_queue || takes_failures { Warning } else { Note };
            return Some(Finding::new(severity, rule::UNBOUND_EXCHANGE, message, remedy));
        }
        Some(Feeder::Binding { source, alternate: None }) => (Warning, format!("what {} sends it", quote(source))),
        Some(Feeder::Binding { source, alternate: Some(alternate) }) => (
            Error,
            format!(
                "what {} sends it, and the alternate exchange {} never fires for that",
                quote(source),
                quote(alternate)
            ),
        ),
        Some(Feeder::Alternate { of }) => (Error, format!("what it gets as the alternate exchange of {}", quote(of))),
        Some(Feeder::DeadLetters { of }) => (Error, format!("the dead letters of queue {}", quote(of))),
    };
    let remedy = format!("bind a queue to {}, or stop sending to it", quote(name));
    Some(Finding::new(severity, rule::DEAD_END, format!("{subject}, so it swallows {loss}"), remedy))
}

/// MassTransit and NServiceBus give each message type a fanout exchange, and bind it to those of its base types. It is
/// normal that nobody subscribes to a base type.
fn is_base_type(exchange: &Exchange, vhost: Vhost<'_>, graph: &Graph<'_>) -> bool {
    let is_fanout = |it: &Exchange| it.options.kind == ExchangeKind::Fanout && !it.options.is_delayed();
    let is_subtype = |feeder: &Feeder<'_>| match feeder {
        Feeder::Binding { source, alternate: None } => vhost.exchange(source).is_some_and(is_fanout),
        _ => false,
    };
    is_fanout(exchange) && graph.feeders.get(&*exchange.name).is_some_and(|feeders| feeders.iter().all(is_subtype))
}

fn unreachable(exchange: &Exchange, graph: &Graph<'_>) -> Option<Finding> {
    let name = &*exchange.name;
    let fed_by_broker = name.starts_with("amq.") || matches!(exchange.options.kind, ExchangeKind::Plugin(_));
    let cut_off = exchange.options.internal && !fed_by_broker && !graph.feeders.contains_key(name);
    (cut_off && graph.with_bindings.contains(name)).then(|| {
        let message = format!("exchange {} is internal and nothing leads to it, so its bindings are idle", quote(name));
        Finding::new(Warning, rule::UNREACHABLE_EXCHANGE, message, "bind it to another exchange, or clear \"internal\"")
    })
}

/// Retry queues hold a message for a while and dead-letter it back. They are published to by name.
fn is_delay_queue(settings: &QueueSettings) -> bool {
    settings.message_ttl.is_some() && settings.dead_letter_exchange.is_some()
}

fn unbound_queue(queue: &Queue) -> Finding {
    let message = format!("queue {} has no bindings, so only the default exchange reaches it", quote(&queue.name));
    let remedy = "bind it or remove it, unless publishers address it by name";
    Finding::new(Note, rule::UNBOUND_QUEUE, message, remedy).at_queue(&queue.name)
}
