//! Follows all the messages that enter a queue by one entry path, with a few examples standing in for them.
//!
//! The tracer starts with the plainest such message, dead-letters it on the router, and repeats that in each queue that
//! the dead letter reaches. Wherever an exchange reads the key or the headers, another message could go elsewhere.
//! There the tracer asks the [search](crate::routing::search) for *branches*: one message that is lost, and one for
//! each further queue. A branch has the same history up to that point, and is then followed like the first example.
//!
//! In a delay ladder the branches meet again at every level, so only one is followed. `ladders` explains why that is
//! enough.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::{iter, mem};

use ahash::{AHashMap, AHashSet};
use leveret::dead_letter::DeadLetter;
use leveret::explain::Hop;
use leveret::{DeathReason, ExchangeId, ExchangeKind, Headers, QueueId, RouteError, Scratch};

use super::binding_filter::{BindingFilter, Requirement};
use super::entry_paths::{EntryPath, incoming};
use super::history::{History, Step};
use super::ladders::Ladders;
use super::trace::{Route, Trace, holds_retries};
use crate::analysis::check::scope::Scope;
use crate::routing::Publish;
use crate::routing::follow::{self, Letter, Onward};
use crate::routing::search::{self, Budget, Condition, Graph, Node, Question, Target, Undecided};

/// How many steps of the search budget it costs to route one message. A budget step is about one small allocation, and
/// routing a dead letter makes about this many.
const ROUTING_STEPS: usize = 8;

/// Histories can multiply with each death, so the time must be bounded. When more than this many are pending, only the
/// first history to reach each queue is followed, and the search counts as unfinished.
const MOST_HISTORIES: usize = 500;

/// A hash cannot be worked backwards, so this many other messages are tried on it. That is very likely to hit each of a
/// few dozen destinations.
const HASH_TRIES: usize = 200;

/// What decided where the messages went, besides the topology.
#[derive(Clone, Copy, Default)]
pub(super) struct Influences {
    /// The messages' own key or headers.
    pub message: bool,
    /// The reason for which the messages were first dead-lettered.
    pub reason: bool,
}

/// What an exchange, and the exchanges behind it, read of a message.
#[derive(Clone, Copy, Default)]
struct Reads {
    key: bool,
    headers: bool,
    hashes: bool,
}

pub(super) struct Tracer<'a> {
    scope: Scope<'a>,
    graph: &'a Graph<'a>,
    ladders: &'a Ladders<'a>,
    budget: &'a Budget,
    scratch: Scratch,
    hashed_headers: BTreeSet<&'a str>,
    filters: AHashMap<ExchangeId, BindingFilter>,
    reads: AHashMap<ExchangeId, Reads>,
    /// For a pair of exchanges, whether publishes to the first and dead letters to the second can pass the same
    /// exchange.
    meets: AHashMap<(ExchangeId, ExchangeId), bool>,
}

impl<'a> Tracer<'a> {
    pub fn new(scope: Scope<'a>, graph: &'a Graph<'a>, ladders: &'a Ladders<'a>, budget: &'a Budget) -> Self {
        let (scratch, filters, reads, meets) = Default::default();
        let hashed_headers = search::hashed_headers([scope.vhost.topology]);
        Self { scope, graph, ladders, budget, scratch, hashed_headers, filters, reads, meets }
    }

    /// A message that answers `question` and enters the queue by `path`.
    pub fn example(&mut self, path: &EntryPath<'a>, question: &Question<'_>) -> Result<Option<Publish>, Undecided> {
        let Some(example) = question.answer(self.budget)? else { return Ok(None) };
        let is_certain = !example.depends_on_picks();
        let message = example.published_to(&self.graph.exchange(path.entrance).name);
        if is_certain {
            return Ok(Some(message));
        }
        let snapshot = self.graph.snapshot;
        for variant in iter::once(message.clone()).chain(search::variants(&message, &self.hashed_headers, self.budget))
        {
            match snapshot.route(path.entrance, &variant.routing_key, &variant.headers, &mut self.scratch) {
                Ok(queues) if !queues.contains(&path.queue) => self.budget.spend(queues.len())?,
                // A plugin may well pick this queue.
                Ok(_) | Err(RouteError::Unsupported { .. }) => return Ok(Some(variant)),
                Err(_) => {}
            }
        }
        self.budget.spend(1).map(|()| None)
    }

    /// Follows the messages of `path`, one death at a time, and hands each trace to `take`. `message` is one of those
    /// messages, and `reason` is why the first queue gives up on it.
    pub fn explore(
        &mut self,
        path: &EntryPath<'a>,
        message: &Rc<Publish>,
        reason: DeathReason,
        take: &mut impl FnMut(Trace<'a>),
    ) -> Result<Influences, Undecided> {
        let (letter, mut influences) = (Rc::new(Letter::published(message)), Influences::default());
        let mut histories =
            vec![History { message: message.clone(), letter, steps: Vec::new(), queue: path.queue, reason }];
        let (mut visited, mut is_whole) = (AHashSet::new(), true);
        while !histories.is_empty() {
            let are_many = histories.len() > MOST_HISTORIES;
            for history in mem::take(&mut histories) {
                let is_new = visited.insert((history.queue, history.key()));
                if !is_new && history.has_looped() {
                    continue;
                }
                if is_new || !are_many {
                    histories.extend(self.step(path, history, &mut influences, take)?);
                } else {
                    is_whole = false;
                }
            }
        }
        if is_whole { Ok(influences) } else { Err(Undecided) }
    }

    /// Dead-letters the messages of `history` once, and returns a longer history for each queue that may dead-letter
    /// them next.
    fn step(
        &mut self,
        path: &EntryPath<'a>,
        history: History<'a>,
        influences: &mut Influences,
        take: &mut impl FnMut(Trace<'a>),
    ) -> Result<Vec<History<'a>>, Undecided> {
        let (key, History { message, letter, mut steps, queue, reason }) = (history.key(), history);
        let Some(route) = Route::of(self.scope, queue) else { return Ok(Vec::new()) };
        let Some(exchange) = self.graph.snapshot.exchange_id(route.exchange) else { return Ok(Vec::new()) };
        steps.push(Step { queue, reason, exchange, key: route.key.or(key), headers: Headers::new() });
        let Some((trace, dead_letter)) = self.die(path, &message, &letter, &steps)? else { return Ok(Vec::new()) };
        // This queue dead-letters to itself. RabbitMQ lets a rejected message come back, but drops one that left
        // because of the queue's TTL, length limit or delivery limit. So those reasons are traced too.
        if steps.len() > 1 && reason == DeathReason::Rejected && trace.queues.contains(&queue) {
            let mut other_steps = steps.clone();
            for reason in follow::own_reasons(self.scope.settings(queue)) {
                other_steps[steps.len() - 1].reason = reason;
                if let Some((other, _)) = self.die(path, &message, &letter, &other_steps)? {
                    take(other);
                }
            }
        }
        let letter = dead_letter;

        let (reads, last) = (self.reads(exchange)?, steps.len() - 1);
        let reads_own_key = reads.key && steps[last].key.is_none();
        influences.message |= reads_own_key || reads.headers;

        steps[last].headers = letter.headers.clone();
        let may_branch = (reads_own_key && !path.has_one_key()) || reads.headers;
        let mut others = if may_branch { self.branches(path, &steps, &trace)? } else { Vec::new() };
        if reads.hashes {
            others.extend(self.other_picks(path, &steps, &trace)?);
        }
        let (mut histories, mut next) = (Vec::new(), AHashSet::new());
        for (trace, letter) in iter::once((trace, letter)).chain(others) {
            influences.reason |= reads.headers || trace.queues.contains(&path.queue);
            // If several examples go on to the same queue, only the first is followed from there.
            let onward = self.histories(&trace, letter, &steps)?;
            histories.extend(onward.into_iter().filter(|history| next.insert((history.queue, history.reason))));
            take(trace);
        }
        Ok(histories)
    }

    /// A history for each queue that may dead-letter the message of `trace` again. Unwanted copies, such as a retry
    /// that also reaches a sibling queue, are not followed further.
    fn histories(&self, trace: &Trace<'a>, letter: Letter, steps: &[Step<'a>]) -> Result<Vec<History<'a>>, Undecided> {
        let (letter, retried) = (Rc::new(letter), trace.retried_in());
        let onward = trace.queues.iter().filter(|&&queue| {
            self.scope.settings(queue).dead_letter_exchange.is_some()
                && retried.is_none_or(|retried| retried == queue)
                && trace.repeats.binary_search(&queue).is_err()
        });
        let histories = onward.map(|&queue| {
            self.budget.spend(steps.len())?;
            let waits = self.scope.settings(queue).message_ttl.is_some() && retried.is_none();
            let reason = if waits { DeathReason::Expired } else { DeathReason::Rejected };
            Ok(History { message: trace.message.clone(), letter: letter.clone(), steps: steps.to_vec(), queue, reason })
        });
        histories.collect()
    }

    /// Dead-letters `letter` as the last of `steps` says. `None` if the dead letter comes to a plugin exchange, whose
    /// rules are unknown.
    fn die(
        &mut self,
        path: &EntryPath<'a>,
        message: &Rc<Publish>,
        letter: &Letter,
        steps: &[Step<'a>],
    ) -> Result<Option<(Trace<'a>, Letter)>, Undecided> {
        let (snapshot, Step { queue, reason, .. }) = (self.graph.snapshot, &steps[steps.len() - 1]);
        let Some(route) = Route::of(self.scope, *queue) else { return Ok(None) };
        let Ok(dead) = letter.die(snapshot, *queue, *reason, &mut self.scratch) else { return Ok(None) };
        self.budget.spend(ROUTING_STEPS + steps.len() + ROUTING_STEPS * dead.queues.len())?;

        let stranded_in = match dead.queues.is_empty() {
            true => snapshot.trace_dead_letter(&dead).iter().flatten().map(|hop| hop.exchange).collect(),
            false => Vec::new(),
        };
        let repeats = self.repeats(message, path.entrance, steps, &dead)?;
        let Onward { letter, queues, cut } = dead.into();
        let (message, deaths) = (message.clone(), steps.iter().map(|step| (step.queue, step.reason)).collect());
        let (key, is_likely, is_any_key) =
            (letter.key.clone(), path.is_likely, !path.tests_key() || self.ladders.ladder_of(path.queue).is_some());
        let trace = Trace { message, is_likely, is_any_key, deaths, route, key, queues, cut, repeats, stranded_in };
        Ok(Some((trace, letter)))
    }

    /// The queues to which `dead` brings a second copy of `message`, sorted.
    ///
    /// A queue that is bound both for publishes and for failures means to get both. So a copy counts only if it comes
    /// from the same exchange as the first copy did, or out of a delay queue.
    fn repeats(
        &mut self,
        message: &Publish,
        entrance: ExchangeId,
        steps: &[Step<'a>],
        dead: &DeadLetter<'_>,
    ) -> Result<Vec<QueueId>, Undecided> {
        let is_new = |queue: &QueueId| steps.iter().all(|step| step.queue != *queue);
        let has_waited = matches!(steps, [_, .., last] if last.reason == DeathReason::Expired);
        if !dead.queues.iter().any(is_new) || !(has_waited || self.meets(entrance, dead.exchange_id)?) {
            return Ok(Vec::new());
        }
        let snapshot = self.graph.snapshot;
        let deliveries = |hops: Vec<Hop>| {
            let source = move |hop: &Hop| (!has_waited).then_some(hop.exchange);
            hops.iter().flat_map(|hop| hop.queues.iter().map(move |&queue| (queue, source(hop)))).collect()
        };
        let [first, again]: [BTreeSet<_>; 2] =
            [snapshot.trace(entrance, &message.routing_key, &message.headers), snapshot.trace_dead_letter(dead)]
                .map(|hops| deliveries(hops.unwrap_or_default()));
        self.budget.spend(2 * ROUTING_STEPS + first.len())?;
        let mut repeats: Vec<_> = first.intersection(&again).map(|&(queue, _)| queue).filter(is_new).collect();
        repeats.dedup();
        Ok(repeats)
    }

    /// Examples that have the same history as `trace` up to its last death, and go elsewhere from there.
    fn branches(
        &mut self,
        path: &EntryPath<'a>,
        steps: &[Step<'a>],
        trace: &Trace<'a>,
    ) -> Result<Vec<(Trace<'a>, Letter)>, Undecided> {
        let (graph, ladders, last) = (self.graph, self.ladders, &steps[steps.len() - 1]);
        let so_far = || {
            let steps = steps.iter().zip(&steps[1..]);
            steps.fold(path.question(graph), |it, (step, next)| it.reaching(step.entry(graph), Node::Queue(next.queue)))
        };
        let table = graph.table(last.exchange);
        let takes_all = |&queue: &QueueId| {
            let binds = |condition| table.binds(condition, Node::Queue(queue));
            binds(&Condition::Always) || (last.key.is_none() && binds(path.condition))
        };

        let mut branches = Vec::new();
        if !trace.is_lost() && !trace.queues.iter().any(takes_all) {
            branches.extend(self.replay(path, steps, &so_far().avoiding(last.entry(graph), Target::AnyQueue))?);
        }
        let mut reached: AHashSet<_> = trace.queues.iter().chain(&trace.cut).copied().collect();
        let mut candidates = self.candidates(path, last)?;
        // The paths through a delay ladder meet again, so one branch into the ladder is enough. If the message is
        // already in the ladder, a branch that leaves it at once is enough too. The ladder's queues are therefore tried
        // last, when they can often be skipped.
        candidates.sort_by_key(|&queue| self.ladders.ladder_of(queue).is_some());
        let own_ladder = self.ladders.ladder_of(last.queue);
        let stands_for = |found: &Trace<'_>, ladder| {
            let is_in_ladder = |&queue: &QueueId| ladders.ladder_of(queue) == Some(ladder);
            found.queues.iter().any(is_in_ladder) || (own_ladder == Some(ladder) && !found.queues.is_empty())
        };
        for queue in candidates {
            let found = || branches.iter().map(|branch: &(Trace<'a>, Letter)| &branch.0).chain([trace]);
            let is_merged = ladders.ladder_of(queue).is_some_and(|it| found().any(|trace| stands_for(trace, it)));
            if is_merged || !reached.insert(queue) {
                continue;
            }
            if let Some(branch) = self.replay(path, steps, &so_far().reaching(last.entry(graph), Node::Queue(queue)))? {
                reached.extend(&branch.0.queues);
                branches.push(branch);
            }
        }

        // One example may come back to its queue as a retry, and another may reach a sibling queue. The mistake is a
        // single message that does both, so search for such a message too.
        let traces = || branches.iter().map(|branch| &branch.0).chain([trace]);
        let mut reached_with = BTreeMap::<_, AHashSet<_>>::new();
        for trace in traces() {
            if let Some(home) = trace.retried_in() {
                reached_with.entry(home).or_default().extend(trace.queues.iter().copied());
            }
        }
        let others: BTreeSet<_> = traces().flat_map(|trace| trace.queues.iter().copied()).collect();
        for (home, reached_with) in reached_with {
            for &other in others.iter().filter(|other| !reached_with.contains(other)) {
                let both =
                    [home, other].into_iter().fold(so_far(), |it, to| it.reaching(last.entry(graph), Node::Queue(to)));
                branches.extend(self.replay(path, steps, &both)?);
            }
        }

        // A consumer may publish its retries to a delay queue itself, and then any queue can be the one that failed.
        if steps.len() == 1 && last.key.is_none() && holds_retries(self.scope, path.queue, &trace.message.exchange) {
            for &home in &others {
                let bindings = incoming(graph, Node::Queue(home));
                for condition in bindings.filter_map(|edge| Some(graph.table(edge.from).condition(edge.condition?))) {
                    for other in self.candidates(&path.testing(condition), last)?.into_iter().filter(|&it| it > home) {
                        let [first, second] = [home, other].map(Node::Queue);
                        let both = so_far().reaching(last.entry(graph), first).reaching(last.entry(graph), second);
                        if let Some(branch) = self.replay(path, steps, &both)? {
                            branches.push(branch);
                            return Ok(branches);
                        }
                    }
                }
            }
        }
        Ok(branches)
    }

    /// Examples like the message of `trace`, for which a hash picks another destination after the last death.
    fn other_picks(
        &mut self,
        path: &EntryPath<'a>,
        steps: &[Step<'a>],
        trace: &Trace<'a>,
    ) -> Result<Vec<(Trace<'a>, Letter)>, Undecided> {
        let variants =
            Vec::from_iter(search::variants(&trace.message, &self.hashed_headers, self.budget).take(HASH_TRIES));
        // This fails if the budget ran out while the variants were being made, so that some are missing.
        self.budget.spend(1)?;
        let (mut ends, mut others) = (AHashSet::from([trace.queues.clone()]), Vec::new());
        for variant in variants {
            let routed =
                self.graph.snapshot.route(path.entrance, &variant.routing_key, &variant.headers, &mut self.scratch);
            if routed.is_ok_and(|queues| queues.contains(&path.queue)) {
                others.extend(self.follow(path, steps, variant)?.filter(|(it, _)| ends.insert(it.queues.clone())));
            }
        }
        Ok(others)
    }

    /// Takes the answer to `question` through the deaths of `steps`.
    fn replay(
        &mut self,
        path: &EntryPath<'a>,
        steps: &[Step<'a>],
        question: &Question<'_>,
    ) -> Result<Option<(Trace<'a>, Letter)>, Undecided> {
        self.example(path, question)?.map_or(Ok(None), |message| self.follow(path, steps, message))
    }

    /// Takes `message` through the deaths of `steps`. `None` if the message does not reach each of their queues.
    fn follow(
        &mut self,
        path: &EntryPath<'a>,
        steps: &[Step<'a>],
        message: Publish,
    ) -> Result<Option<(Trace<'a>, Letter)>, Undecided> {
        let message = Rc::new(message);
        let mut letter = Letter::published(&message);
        for next in 1..steps.len() {
            match self.die(path, &message, &letter, &steps[..next])? {
                Some((trace, onward)) if trace.queues.contains(&steps[next].queue) => letter = onward,
                _ => return Ok(None),
            }
        }
        self.die(path, &message, &letter, steps)
    }

    /// The queues that `step` could take a message of `path` to, and perhaps some more.
    fn candidates(&mut self, path: &EntryPath<'a>, step: &Step<'a>) -> Result<Vec<QueueId>, Undecided> {
        let mut requirements: Vec<_> = step.key.map(|key| Requirement::of_key(key, false)).unwrap_or_default();
        if step.key.is_none() || !matches!(path.condition, Condition::Key(_)) {
            requirements.extend(Requirement::of(path.condition));
        }
        requirements.extend(step.death_headers().iter().map(|(name, value)| Requirement::header(name, value)));

        let (mut pending, mut seen, mut queues) = (vec![step.exchange], AHashSet::from([step.exchange]), Vec::new());
        while let Some(exchange) = pending.pop() {
            let (table, mut places) = (self.graph.table(exchange), Vec::new());
            self.filters.entry(exchange).or_insert_with(|| BindingFilter::new(table)).select(
                table,
                &requirements,
                &mut places,
            );
            self.budget.spend(2 + 2 * places.len())?;
            places.retain(|&place| !matches!(table.condition(place), Condition::Picked(_)));
            // On the default exchange a key could name any queue. One other queue is enough to show that.
            if self.graph.exchange(exchange).name.is_empty() {
                places.retain(|&place| table.destinations(place).all(|node| node != Node::Queue(step.queue)));
                places.truncate(1);
            }
            let bound = places.into_iter().flat_map(|place| table.destinations(place));
            for node in bound.chain(table.alternate.map(Node::Exchange)) {
                self.budget.spend(1)?;
                match node {
                    Node::Queue(queue) => queues.push(queue),
                    Node::Exchange(next) => pending.extend(seen.insert(next).then_some(next)),
                }
            }
        }
        Ok(queues)
    }

    fn reads(&mut self, exchange: ExchangeId) -> Result<Reads, Undecided> {
        if let Some(&reads) = self.reads.get(&exchange) {
            return Ok(reads);
        }
        let mut reads = Reads::default();
        for &id in self.graph.downstream(exchange, self.budget)? {
            let tests = self.graph.table(id).conditions.iter().any(|condition| *condition != Condition::Always);
            let is_headers = self.graph.exchange(id).options.kind == ExchangeKind::Headers;
            reads.headers |= tests && is_headers;
            reads.key |= tests && !is_headers;
            reads.hashes |= self.graph.exchange(id).options.kind.is_hash();
        }
        self.reads.insert(exchange, reads);
        Ok(reads)
    }

    fn meets(&mut self, entrance: ExchangeId, exchange: ExchangeId) -> Result<bool, Undecided> {
        if let Some(&meets) = self.meets.get(&(entrance, exchange)) {
            return Ok(meets);
        }
        let [first, again] = [entrance, exchange].map(|from| self.graph.downstream(from, self.budget));
        let meets = !self.graph.exchange(entrance).name.is_empty() && !first?.is_disjoint(again?);
        self.meets.insert((entrance, exchange), meets);
        Ok(meets)
    }
}
