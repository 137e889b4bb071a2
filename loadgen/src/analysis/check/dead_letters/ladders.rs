//! Recognises and checks delay ladders, as NServiceBus and Celery declare them.
//!
//! A ladder is a chain of topic exchanges, its *levels*. The routing key spells a delay, one digit to a word, and ends
//! with an address: `0.1.0.1.billing`. Each level tests one digit. A `1` goes to the level's delay queue, which
//! dead-letters to the next level, and a `0` goes to the next level at once. The exchange after the last level is the
//! *exit*, which routes by the address.
//!
//! There are 2^28 paths through 28 levels, but the paths meet again at every level, and no two levels test the same
//! word. So where a message leaves the ladder does not depend on the queues that it waited in. This module checks each
//! level once, and the tracer then lets one path through the ladder stand for all of them.
//!
//! Programs build these keys. A key with a missing digit or an unknown address is therefore not a mistake of the
//! topology. But it is a mistake if a level lacks a digit that the other levels have, or if no address reaches some
//! queue.

use ahash::{AHashMap, AHashSet};
use leveret::{ExchangeId, QueueId};

use super::entry_paths::incoming;
use super::trace::Route;
use crate::analysis::check::Severity::{Error, Note, Warning};
use crate::analysis::check::finding::{Finding, rule};
use crate::analysis::check::names;
use crate::analysis::check::scope::{Scope, grouped, listed, policy_behind};
use crate::routing::describe;
use crate::routing::search::{Budget, Condition, Demand, Edge, Entry, Graph, Node, Question, Undecided};
use crate::support::terminal::quote;

/// One complete level may be a working queue with a TTL whose bindings have that shape by chance. Two in a chain are
/// a design.
const LEAST_COMPLETE_LEVELS: usize = 2;

/// A binding that tests one word of the key and nothing else, such as `*.*.1.#`.
#[derive(Clone, Copy)]
struct DigitBinding<'a> {
    /// How many words come before the digit.
    position: usize,
    digit: &'a str,
    edge: Edge,
}

struct Level<'a> {
    exchange: ExchangeId,
    /// The next level, or the exit.
    next: ExchangeId,
    bindings: Vec<DigitBinding<'a>>,
    /// The word of the key that the level tests.
    position: usize,
    /// Whether the level has both a delay queue and a direct binding that lead to `next`.
    is_complete: bool,
}

struct Ladder<'a> {
    /// In the order in which a message passes them.
    levels: Vec<Level<'a>>,
}

/// All the ladders of one vhost.
pub(super) struct Ladders<'a> {
    ladders: Vec<Ladder<'a>>,
    /// For each delay queue, the index of its ladder and the index of its level.
    queues: AHashMap<QueueId, (usize, usize)>,
}

impl<'a> Ladders<'a> {
    pub fn of(scope: Scope<'a>, graph: &Graph<'a>) -> Self {
        let mut levels = Vec::from_iter(graph.snapshot.exchanges().filter_map(|(id, _)| Level::of(scope, graph, id)));
        // An incomplete level counts as a level only if it tests a digit that some complete level tests too. Otherwise
        // it is taken for an ordinary exchange.
        let digits: AHashSet<_> = levels.iter().filter(|level| level.is_complete).flat_map(Level::digits).collect();
        levels.retain(|level| level.digits().iter().any(|digit| digits.contains(digit)));

        let followers: AHashSet<_> = levels.iter().map(|level| level.next).collect();
        let tops: Vec<_> = levels.iter().map(|level| level.exchange).filter(|id| !followers.contains(id)).collect();
        let mut unclaimed: AHashMap<_, _> = levels.into_iter().map(|level| (level.exchange, level)).collect();
        let ladders: Vec<_> = tops.into_iter().filter_map(|top| Ladder::starting_at(top, &mut unclaimed)).collect();

        let mut queues = AHashMap::new();
        let mut level_before = AHashMap::new();
        for (ladder_index, ladder) in ladders.iter().enumerate() {
            for (level_index, level) in ladder.levels.iter().enumerate() {
                queues.extend(level.queues().map(|queue| (queue, (ladder_index, level_index))));
                level_before.insert(level.next, (ladder_index, level_index));
            }
        }
        // A delay queue that has lost its binding still shows by its dead-letter exchange which level it belongs to.
        for (queue, _) in graph.snapshot.queues().filter(|_| !ladders.is_empty()) {
            let place = delays_into(scope, queue).and_then(|next| level_before.get(&next));
            if let Some(&place) = place.filter(|_| incoming(graph, Node::Queue(queue)).next().is_none()) {
                queues.insert(queue, place);
            }
        }
        Self { ladders, queues }
    }

    /// A number for the ladder that `queue` is a delay queue of, if any.
    pub fn ladder_of(&self, queue: QueueId) -> Option<usize> {
        self.queues.get(&queue).map(|&(ladder, _)| ladder)
    }

    /// Whether `queue` is a delay queue that need not be traced, because those of the last level stand for it.
    pub fn is_merged(&self, queue: QueueId) -> bool {
        self.queues.get(&queue).is_some_and(|&(ladder, level)| level + 1 < self.ladders[ladder].levels.len())
    }

    /// The last level and the exit of each ladder. A publish to these stands for a publish to any level.
    pub fn entrances(&self) -> impl Iterator<Item = ExchangeId> {
        self.ladders.iter().flat_map(|ladder| [ladder.last().exchange, ladder.last().next])
    }

    /// Checks each level and each exit. Returns the queues of the ladders that the budget did not suffice for.
    pub fn inspect(
        &self,
        scope: Scope<'a>,
        graph: &'a Graph<'a>,
        budget: &Budget,
        findings: &mut Vec<Finding>,
    ) -> Vec<QueueId> {
        let mut unfinished = Vec::new();
        for (index, ladder) in self.ladders.iter().enumerate() {
            let digits = ladder.usual_digits();
            for (level_index, level) in ladder.levels.iter().enumerate() {
                let own_queues = self.queues.iter().filter(|(_, place)| **place == (index, level_index));
                findings.extend(level.fault(scope, graph, &digits, own_queues.map(|(&queue, _)| queue).min()));
            }
            ladder.inspect_delays(scope, findings);
            if self.inspect_exit(ladder, scope, graph, budget, findings).is_err() {
                unfinished.extend(ladder.levels.iter().flat_map(Level::queues));
            }
        }
        unfinished
    }

    /// Reports the queues that no delayed message can reach.
    fn inspect_exit(
        &self,
        ladder: &Ladder<'a>,
        scope: Scope<'a>,
        graph: &'a Graph<'a>,
        budget: &Budget,
        findings: &mut Vec<Finding>,
    ) -> Result<(), Undecided> {
        let exit = ladder.last().next;
        let behind_exit = graph.downstream(exit, budget)?;
        // Celery adds `#.mail` beside the binding `mail` that a queue already has, and needs both.
        findings.retain(|finding| {
            let exchange = finding.exchange.as_deref().and_then(|name| graph.snapshot.exchange_id(name));
            finding.rule != rule::REDUNDANT_BINDING || exchange.is_none_or(|id| !behind_exit.contains(&id))
        });

        let has_all_digits = Question::default().demanding([Demand::Match(ladder.longest_pattern(graph).clone())]);
        let has_own_exchange =
            |queue, sources: &[ExchangeId]| sources.iter().any(|&id| graph.exchange(id).name == *scope.name(queue));
        let (mut served_exchanges, mut unserved) = (AHashSet::new(), Vec::new());
        let mut serves_own_exchanges = false;
        for (queue, _) in graph.snapshot.queues().filter(|(queue, _)| !self.queues.contains_key(queue)) {
            let node = Node::Queue(queue);
            let sources = exchanges_before(graph, node, exit, budget)?;
            let is_behind_exit = incoming(graph, node).any(|edge| behind_exit.contains(&edge.from));
            if is_behind_exit && has_all_digits.clone().reaching(Entry::new(graph, exit), node).exists(budget)? {
                serves_own_exchanges |= has_own_exchange(queue, &sources);
                served_exchanges.extend(sources);
            } else if !scope.is_ignored(queue) {
                unserved.push((queue, sources));
            }
        }

        // A queue that shares an exchange with one that gets delayed messages is likely to be an endpoint too. Its name
        // says otherwise only if dead letters pass that way.
        let routes = graph.snapshot.queues().filter_map(|(queue, _)| Route::of(scope, queue));
        let dead_letter_exchanges: AHashSet<_> =
            routes.filter_map(|route| graph.snapshot.exchange_id(route.exchange)).collect();
        unserved.retain(|(queue, sources)| {
            let name = scope.name(*queue);
            let has_other_purpose = names::is_for_later(name) || names::is_for_audit(name);
            let is_beside_endpoint = sources.iter().any(|id| served_exchanges.contains(id));
            !has_other_purpose || (is_beside_endpoint && !sources.iter().any(|id| dead_letter_exchanges.contains(id)))
        });
        let exit_name = &graph.exchange(exit).name;
        // NServiceBus puts each endpoint behind an exchange of the same name, and endpoints need share no other. That
        // shape marks an endpoint, unless the ladder serves only queues of another shape.
        let shape_marks_endpoints = serves_own_exchanges || served_exchanges.is_empty();
        let groups = grouped(unserved, |(queue, sources)| {
            sources.iter().any(|id| served_exchanges.contains(id))
                || (shape_marks_endpoints && has_own_exchange(*queue, sources))
        });
        for (is_endpoint, queues) in groups {
            let names = scope.names(queues.into_iter().map(|(queue, _)| queue));
            let message = format!(
                "delayed messages for {} have no way out of the delay ladder: no key that starts with a delay leads \
                 there from {}",
                listed("queue", &names),
                quote(exit_name),
            );
            let remedy = format!(
                "bind a pattern such as {} on each exchange from {} to the queue, unless nobody delays messages for it",
                quote(&format!("#.{}", names[0])),
                quote(exit_name),
            );
            let finding = Finding::new(if is_endpoint { Warning } else { Note }, rule::NO_LADDER_EXIT, message, remedy);
            findings.push(finding.at_exchange(exit_name).at_queues(names));
        }
        Ok(())
    }
}

impl<'a> Ladder<'a> {
    /// Takes the chain of levels that starts at `top` out of `unclaimed`. `None` if the chain is no ladder.
    fn starting_at(top: ExchangeId, unclaimed: &mut AHashMap<ExchangeId, Level<'a>>) -> Option<Self> {
        let (mut levels, mut next) = (Vec::new(), top);
        while let Some(level) = unclaimed.remove(&next) {
            next = level.next;
            levels.push(level);
        }
        // If two levels seem to test the same word, the first pattern of one of them has a `*` too many or too few.
        // Take the position of both levels from their last pattern instead.
        let testers = grouped(&levels, |level| level.bindings[0].position);
        let is_contested = |level: &&Level<'_>| testers[&level.position].len() > 1;
        let contested: AHashSet<_> = levels.iter().filter(is_contested).map(|level| level.exchange).collect();
        for level in levels.iter_mut().filter(|level| contested.contains(&level.exchange)) {
            level.position = level.bindings[level.bindings.len() - 1].position;
        }

        let tests_distinct_words = grouped(&levels, |level| level.position).len() == levels.len();
        let complete = levels.iter().filter(|level| level.is_complete).count();
        (tests_distinct_words && complete >= LEAST_COMPLETE_LEVELS).then_some(Self { levels })
    }

    fn last(&self) -> &Level<'a> {
        &self.levels[self.levels.len() - 1]
    }

    /// Reports each policy that gives several levels one TTL. The smaller TTL wins, so a catch-all policy cuts off the
    /// long delays.
    fn inspect_delays(&self, scope: Scope<'_>, findings: &mut Vec<Finding>) {
        let queues = self.levels.iter().flat_map(Level::queues).filter(|&queue| !scope.is_ignored(queue));
        let cases = queues.filter_map(|queue| Some((queue, policy_behind(scope.queue(queue), "message-ttl")?)));
        for (policy, cases) in grouped(cases, |&(_, policy)| describe::policy(policy)) {
            let names = scope.names(cases.iter().map(|&(queue, _)| queue));
            if names.len() > 1 {
                let queues = listed("queue", &names);
                let message =
                    format!("{policy} gives {queues} of a delay ladder the same TTL, so long delays end too early");
                let remedy = format!("keep {policy} off the queues of the ladder, with a narrower pattern");
                let finding = Finding::new(Warning, rule::BROKEN_LADDER, message, remedy);
                findings.push(finding.at_queues(names).at_policy(Some(cases[0].1)));
            }
        }
    }

    /// The digits that most levels test. Empty if most levels have words of their own.
    fn usual_digits(&self) -> Vec<&'a str> {
        let groups = grouped(&self.levels, |level| level.digits());
        let usual = groups.into_iter().find(|(_, levels)| 2 * levels.len() > self.levels.len());
        usual.map(|(digits, _)| digits).unwrap_or_default()
    }

    /// A pattern that only keys with a word for every level match.
    fn longest_pattern<'g>(&self, graph: &'g Graph<'a>) -> &'g Condition<'a> {
        let bindings = self.levels.iter().flat_map(|level| &level.bindings);
        let edge = bindings.max_by_key(|binding| binding.position).expect("a level has a binding").edge;
        graph.table(edge.from).condition(edge.condition.expect("a digit binding has a condition"))
    }
}

impl<'a> Level<'a> {
    /// `exchange` as a level, if it tests a digit and passes messages on to another exchange.
    fn of(scope: Scope<'a>, graph: &Graph<'a>, exchange: ExchangeId) -> Option<Self> {
        let bindings: Vec<_> = graph.edges_from(exchange).filter_map(|edge| DigitBinding::of(graph, edge)).collect();
        let at_once = bindings.iter().find_map(|binding| binding.edge.to.exchange());
        let after_delay = bindings.iter().find_map(|binding| delays_into(scope, binding.queue()?));
        let is_complete = at_once.is_some() && at_once == after_delay;
        Some(Self { exchange, next: at_once.or(after_delay)?, position: bindings[0].position, bindings, is_complete })
    }

    /// Sorted, and each once.
    fn digits(&self) -> Vec<&'a str> {
        let mut digits: Vec<_> = self.bindings.iter().map(|binding| binding.digit).collect();
        digits.sort_unstable();
        digits.dedup();
        digits
    }

    fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.bindings.iter().filter_map(DigitBinding::queue)
    }

    /// The first reason why a delayed message does not get to the next level exactly once.
    fn fault(&self, scope: Scope<'_>, graph: &Graph<'_>, digits: &[&str], queue: Option<QueueId>) -> Option<Finding> {
        let name = &graph.exchange(self.exchange).name;
        let next = describe::exchange(&graph.exchange(self.next).name);
        let report = |severity, queue: Option<QueueId>, problem: String, remedy: String| {
            let message = format!("level {} of a delay ladder {problem}", quote(name));
            let finding = Finding::new(severity, rule::BROKEN_LADDER, message, remedy);
            Some(finding.at_exchange(name).at_queues(scope.names(queue)))
        };

        let is_bound = |digit| self.bindings.iter().any(|it| (it.position, it.digit) == (self.position, digit));
        if let Some(digit) = digits.iter().find(|digit| !is_bound(**digit)) {
            let pattern = format!("{}{digit}.#", "*.".repeat(self.position));
            let problem = format!(
                "loses the messages whose key has {} as word {}: the other levels have a binding for that digit",
                quote(digit),
                self.position + 1,
            );
            let passes_on =
                |it: &DigitBinding<'_>| it.edge.to == Node::Exchange(self.next) && digits.contains(&it.digit);
            let destination = match queue {
                _ if !self.bindings.iter().any(passes_on) => format!("exchange {next}"),
                Some(queue) => format!("queue {}", quote(scope.name(queue))),
                None => format!("a queue with a TTL and the dead-letter exchange {next}"),
            };
            return report(Error, queue, problem, format!("bind {destination} with {}", quote(&pattern)));
        }

        // A dead-letter exchange that does not exist has its own finding.
        let is_missing = |queue| Route::of(scope, queue).is_some_and(|it| scope.vhost.exchange(it.exchange).is_none());
        if let Some(queue) = self.queues().find(|&it| delays_into(scope, it) != Some(self.next) && !is_missing(it)) {
            let queue_name = quote(scope.name(queue));
            let problem = format!("sends messages to queue {queue_name}, which does not pass them on to {next}");
            let remedy =
                format!("give {queue_name} a TTL, the dead-letter exchange {next} and no dead-letter routing key");
            return report(Error, Some(queue), problem, remedy);
        }

        let skips_ahead = self.bindings.iter().any(|it| it.edge.to.exchange().is_some_and(|to| to != self.next));
        if skips_ahead || graph.table(self.exchange).bindings.len() > self.digits().len() {
            let problem = "has more bindings than digits, so a delayed message can be copied or leave early".into();
            return report(
                Warning,
                queue,
                problem,
                format!("keep one binding for each digit, which leads on to {next}"),
            );
        }
        None
    }
}

impl<'a> DigitBinding<'a> {
    fn of(graph: &Graph<'a>, edge: Edge) -> Option<Self> {
        let Condition::Key(pattern) = graph.table(edge.from).condition(edge.condition?) else { return None };
        let words = pattern.text().strip_suffix(".#").filter(|_| pattern.has_wildcards())?;
        let digit = words.trim_start_matches("*.");
        let position = (words.len() - digit.len()) / "*.".len();
        (!digit.contains(['.', '*', '#'])).then_some(Self { position, digit, edge })
    }

    fn queue(&self) -> Option<QueueId> {
        if let Node::Queue(queue) = self.edge.to { Some(queue) } else { None }
    }
}

/// The exchange that `queue` passes each message on to after its TTL, with the key unchanged.
fn delays_into(scope: Scope<'_>, queue: QueueId) -> Option<ExchangeId> {
    let route = Route::of(scope, queue).filter(|it| it.key.is_none() && scope.settings(queue).message_ttl.is_some())?;
    scope.vhost.snapshot.exchange_id(route.exchange)
}

/// The exchanges that are one or two bindings before `queue`, apart from `exit`. Two cover the frameworks that put an
/// exchange of its own in front of each queue.
fn exchanges_before(
    graph: &Graph<'_>,
    queue: Node,
    exit: ExchangeId,
    budget: &Budget,
) -> Result<Vec<ExchangeId>, Undecided> {
    let sources = |node| incoming(graph, node).map(|edge| edge.from).filter(|&source| source != exit);
    let mut exchanges: Vec<_> = sources(queue).collect();
    for exchange in exchanges.clone() {
        let is_private = graph.edges_from(exchange).all(|edge| edge.to == queue);
        if is_private {
            exchanges.extend(sources(Node::Exchange(exchange)));
        }
    }
    budget.spend(1 + exchanges.len()).map(|()| exchanges)
}
