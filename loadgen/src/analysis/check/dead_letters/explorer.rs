//! Follows all the messages that come to a queue by one way, with a few examples standing in for them.
//!
//! The plainest such message is followed on the router. Wherever another could part from it, the
//! [search](crate::routing::search) is asked for one that does: one that is lost where this one is not, and one for each
//! further queue.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::{iter, mem};

use ahash::{AHashMap, AHashSet};
use leveret::dead_letter::DeadLetter;
use leveret::explain::Hop;
use leveret::{DeathReason, ExchangeId, ExchangeKind, Headers, QueueId, RouteError, Scratch};

use super::passage::{Passage, Route};
use super::sieve::{Fact, Sieve};
use super::trail::{Leg, Trail};
use super::ways::Way;
use crate::analysis::check::scope::Scope;
use crate::routing::Publish;
use crate::routing::follow::{Letter, Onward};
use crate::routing::search::{self, Budget, Condition, Graph, Node, Question, Target, Undecided};

/// What routing one message costs of the budget, besides a step for each queue.
const ROUTING_STEPS: usize = 8;

/// Paths can multiply with each death. Past this many, a queue is followed on from the first path to it alone, and the
/// search counts as unfinished.
const MANY_TRAILS: usize = 500;

/// A hash cannot be worked backwards, so this many other messages are tried on it.
const HASH_TRIES: usize = 200;

/// What decided where the messages went, besides the topology.
#[derive(Clone, Copy, Default)]
pub(super) struct Deciders {
    /// Their own key or headers.
    pub message: bool,
    /// Why they first died.
    pub reason: bool,
}

/// What some exchanges read of a message.
#[derive(Clone, Copy, Default)]
struct Reads {
    key: bool,
    headers: bool,
    hashes: bool,
}

pub(super) struct Explorer<'a> {
    scope: Scope<'a>,
    graph: &'a Graph<'a>,
    budget: &'a Budget,
    scratch: Scratch,
    hashed_headers: BTreeSet<&'a str>,
    sieves: AHashMap<ExchangeId, Sieve>,
    reads: AHashMap<ExchangeId, Reads>,
    /// Whether dead letters to the second exchange can come to one that publishes to the first do.
    meets: AHashMap<(ExchangeId, ExchangeId), bool>,
}

impl<'a> Explorer<'a> {
    pub fn new(scope: Scope<'a>, graph: &'a Graph<'a>, budget: &'a Budget) -> Self {
        let (scratch, sieves, reads, meets) = Default::default();
        let hashed_headers = search::hashed_headers([scope.vhost.topology]);
        Self { scope, graph, budget, scratch, hashed_headers, sieves, reads, meets }
    }

    /// A message that answers `question` and comes by `way`.
    pub fn example(&mut self, way: &Way<'a>, question: &Question<'_>) -> Result<Option<Publish>, Undecided> {
        let Some(example) = question.answer(self.budget)? else { return Ok(None) };
        let is_certain = !example.depends_on_picks();
        let message = example.published_to(&self.graph.exchange(way.entrance).name);
        if is_certain {
            return Ok(Some(message));
        }
        let snapshot = self.graph.snapshot;
        for variant in iter::once(message.clone()).chain(search::variants(&message, &self.hashed_headers, self.budget))
        {
            match snapshot.route(way.entrance, &variant.routing_key, &variant.headers, &mut self.scratch) {
                Ok(queues) if !queues.contains(&way.queue) => self.budget.spend(queues.len())?,
                // A plugin may well pick this queue.
                Ok(_) | Err(RouteError::Unsupported { .. }) => return Ok(Some(variant)),
                Err(_) => {}
            }
        }
        self.budget.spend(1).map(|()| None)
    }

    /// Follows the messages of `way`, of which `message` is one, from their death for `reason`, a death at a time.
    pub fn explore(
        &mut self,
        way: &Way<'a>,
        message: &Rc<Publish>,
        reason: DeathReason,
        take: &mut impl FnMut(Passage<'a>),
    ) -> Result<Deciders, Undecided> {
        let (letter, mut deciders) = (Rc::new(Letter::published(message)), Deciders::default());
        let mut trails = vec![Trail { message: message.clone(), letter, legs: Vec::new(), queue: way.queue, reason }];
        let (mut visited, mut is_whole) = (AHashSet::new(), true);
        while !trails.is_empty() {
            let are_many = trails.len() > MANY_TRAILS;
            for trail in mem::take(&mut trails) {
                let is_new = visited.insert((trail.queue, trail.key()));
                if !is_new && trail.has_come_round() {
                    continue;
                }
                if is_new || !are_many {
                    trails.extend(self.step(way, trail, &mut deciders, take)?);
                } else {
                    is_whole = false;
                }
            }
        }
        if is_whole { Ok(deciders) } else { Err(Undecided) }
    }

    /// Lets the messages of `trail` die, and returns where they may die next.
    fn step(
        &mut self,
        way: &Way<'a>,
        trail: Trail<'a>,
        deciders: &mut Deciders,
        take: &mut impl FnMut(Passage<'a>),
    ) -> Result<Vec<Trail<'a>>, Undecided> {
        let (key, Trail { message, letter, mut legs, queue, reason }) = (trail.key(), trail);
        let Some(route) = Route::of(self.scope, queue) else { return Ok(Vec::new()) };
        let Some(exchange) = self.graph.snapshot.exchange_id(route.exchange) else { return Ok(Vec::new()) };
        legs.push(Leg { queue, reason, exchange, key: route.key.or(key), headers: Headers::new() });
        let Some((passage, letter)) = self.die(way, &message, &letter, &legs)? else { return Ok(Vec::new()) };

        let (reads, last) = (self.reads(exchange)?, legs.len() - 1);
        let reads_own_key = reads.key && legs[last].key.is_none();
        deciders.message |= reads_own_key || reads.headers;

        legs[last].headers = letter.headers.clone();
        let may_part = (reads_own_key && !way.has_one_key()) || reads.headers;
        let mut others = if may_part { self.partings(way, &legs, &passage)? } else { Vec::new() };
        if reads.hashes {
            others.extend(self.other_picks(way, &legs, &passage)?);
        }
        let (mut trails, mut next) = (Vec::new(), AHashSet::new());
        for (passage, letter) in iter::once((passage, letter)).chain(others) {
            deciders.reason |= reads.headers || passage.queues.contains(&way.queue);
            // Of the examples that go on to one queue, the first stands for all.
            let onward = self.trails(&passage, letter, &legs)?;
            trails.extend(onward.into_iter().filter(|trail| next.insert((trail.queue, trail.reason))));
            take(passage);
        }
        Ok(trails)
    }

    /// Where a dead letter may die again. Copies that should not have been made are followed no further.
    fn trails(&self, passage: &Passage<'a>, letter: Letter, legs: &[Leg<'a>]) -> Result<Vec<Trail<'a>>, Undecided> {
        let (letter, retried) = (Rc::new(letter), passage.retried_in());
        let onward = passage.queues.iter().filter(|&&queue| {
            self.scope.settings(queue).dead_letter_exchange.is_some()
                && retried.is_none_or(|retried| retried == queue)
                && passage.repeats.binary_search(&queue).is_err()
        });
        let trails = onward.map(|&queue| {
            self.budget.spend(legs.len())?;
            let waits = self.scope.settings(queue).message_ttl.is_some() && retried.is_none();
            let reason = if waits { DeathReason::Expired } else { DeathReason::Rejected };
            Ok(Trail { message: passage.message.clone(), letter: letter.clone(), legs: legs.to_vec(), queue, reason })
        });
        trails.collect()
    }

    /// Lets `letter` die the last of the deaths in `legs`. `None` if it comes to a plugin, whose doings are unknown.
    fn die(
        &mut self,
        way: &Way<'a>,
        message: &Rc<Publish>,
        letter: &Letter,
        legs: &[Leg<'a>],
    ) -> Result<Option<(Passage<'a>, Letter)>, Undecided> {
        let (snapshot, Leg { queue, reason, .. }) = (self.graph.snapshot, &legs[legs.len() - 1]);
        let Some(route) = Route::of(self.scope, *queue) else { return Ok(None) };
        let Ok(dead) = letter.die(snapshot, *queue, *reason, &mut self.scratch) else { return Ok(None) };
        self.budget.spend(ROUTING_STEPS + legs.len() + ROUTING_STEPS * dead.queues.len())?;

        let stranded_in = match dead.queues.is_empty() {
            true => snapshot.trace_dead_letter(&dead).iter().flatten().map(|hop| hop.exchange).collect(),
            false => Vec::new(),
        };
        let repeats = self.repeats(message, way.entrance, legs, &dead)?;
        let Onward { letter, queues, cut } = dead.into();
        let (message, deaths) = (message.clone(), legs.iter().map(|leg| (leg.queue, leg.reason)).collect());
        let (key, is_likely, is_any_key) = (letter.key.clone(), way.is_likely, !way.tests_key());
        let passage = Passage { message, is_likely, is_any_key, deaths, route, key, queues, cut, repeats, stranded_in };
        Ok(Some((passage, letter)))
    }

    /// The queues that `dead` brings a second copy of `message`, sorted.
    ///
    /// One that is bound both for publishes and for failures means to get both. So a copy counts only if it comes from
    /// the same exchange as the first did, or out of a delay queue.
    fn repeats(
        &mut self,
        message: &Publish,
        entrance: ExchangeId,
        legs: &[Leg<'a>],
        dead: &DeadLetter<'_>,
    ) -> Result<Vec<QueueId>, Undecided> {
        let is_new = |queue: &QueueId| legs.iter().all(|leg| leg.queue != *queue);
        let has_waited = matches!(legs, [_, .., last] if last.reason == DeathReason::Expired);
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

    /// Examples that share the way of `passage` up to its last death, and go elsewhere from there.
    fn partings(
        &mut self,
        way: &Way<'a>,
        legs: &[Leg<'a>],
        passage: &Passage<'a>,
    ) -> Result<Vec<(Passage<'a>, Letter)>, Undecided> {
        let (graph, last) = (self.graph, &legs[legs.len() - 1]);
        let so_far = || {
            let legs = legs.iter().zip(&legs[1..]);
            legs.fold(way.question(graph), |it, (leg, next)| it.reaching(leg.entry(graph), Node::Queue(next.queue)))
        };
        let table = graph.table(last.exchange);
        let takes_all = |&queue: &QueueId| {
            let binds = |condition| table.binds(condition, Node::Queue(queue));
            binds(&Condition::Always) || (last.key.is_none() && binds(way.condition))
        };

        let mut partings = Vec::new();
        if !passage.is_lost() && !passage.queues.iter().any(takes_all) {
            partings.extend(self.replay(way, legs, &so_far().avoiding(last.entry(graph), Target::AnyQueue))?);
        }
        let mut reached: AHashSet<_> = passage.queues.iter().chain(&passage.cut).copied().collect();
        for queue in self.candidates(way, last)? {
            if !reached.insert(queue) {
                continue;
            }
            if let Some(parting) = self.replay(way, legs, &so_far().reaching(last.entry(graph), Node::Queue(queue)))? {
                reached.extend(&parting.0.queues);
                partings.push(parting);
            }
        }

        // One example may come back for a retry and another reach a sibling, while only a third does both.
        let passages = || partings.iter().map(|parting| &parting.0).chain([passage]);
        let mut company = BTreeMap::<_, AHashSet<_>>::new();
        for passage in passages() {
            if let Some(home) = passage.retried_in() {
                company.entry(home).or_default().extend(passage.queues.iter().copied());
            }
        }
        let others: BTreeSet<_> = passages().flat_map(|passage| passage.queues.iter().copied()).collect();
        for (home, company) in company {
            for &other in others.iter().filter(|other| !company.contains(other)) {
                let both =
                    [home, other].into_iter().fold(so_far(), |it, to| it.reaching(last.entry(graph), Node::Queue(to)));
                partings.extend(self.replay(way, legs, &both)?);
            }
        }
        Ok(partings)
    }

    /// Examples like that of `passage`, for which a hash picks otherwise after the last death.
    fn other_picks(
        &mut self,
        way: &Way<'a>,
        legs: &[Leg<'a>],
        passage: &Passage<'a>,
    ) -> Result<Vec<(Passage<'a>, Letter)>, Undecided> {
        let variants =
            Vec::from_iter(search::variants(&passage.message, &self.hashed_headers, self.budget).take(HASH_TRIES));
        // Fails if the variants stopped short for want of steps.
        self.budget.spend(1)?;
        let (mut ends, mut others) = (AHashSet::from([passage.queues.clone()]), Vec::new());
        for variant in variants {
            let routed =
                self.graph.snapshot.route(way.entrance, &variant.routing_key, &variant.headers, &mut self.scratch);
            if routed.is_ok_and(|queues| queues.contains(&way.queue)) {
                others.extend(self.follow(way, legs, variant)?.filter(|(it, _)| ends.insert(it.queues.clone())));
            }
        }
        Ok(others)
    }

    /// Takes the answer to `question` through the deaths of `legs`.
    fn replay(
        &mut self,
        way: &Way<'a>,
        legs: &[Leg<'a>],
        question: &Question<'_>,
    ) -> Result<Option<(Passage<'a>, Letter)>, Undecided> {
        self.example(way, question)?.map_or(Ok(None), |message| self.follow(way, legs, message))
    }

    /// `None` if `message` strays from `legs`.
    fn follow(
        &mut self,
        way: &Way<'a>,
        legs: &[Leg<'a>],
        message: Publish,
    ) -> Result<Option<(Passage<'a>, Letter)>, Undecided> {
        let message = Rc::new(message);
        let mut letter = Letter::published(&message);
        for next in 1..legs.len() {
            match self.die(way, &message, &letter, &legs[..next])? {
                Some((passage, onward)) if passage.queues.contains(&legs[next].queue) => letter = onward,
                _ => return Ok(None),
            }
        }
        self.die(way, &message, &letter, legs)
    }

    /// The queues that `leg` could take a message of `way` to, and perhaps some more.
    fn candidates(&mut self, way: &Way<'a>, leg: &Leg<'a>) -> Result<Vec<QueueId>, Undecided> {
        let mut facts: Vec<_> = leg.key.map(|key| Fact::of_key(key, false)).unwrap_or_default();
        if leg.key.is_none() || !matches!(way.condition, Condition::Key(_)) {
            facts.extend(Fact::of(way.condition));
        }
        facts.extend(leg.death_headers().iter().map(|(name, value)| Fact::header(name, value)));

        let (mut pending, mut seen, mut queues) = (vec![leg.exchange], AHashSet::from([leg.exchange]), Vec::new());
        while let Some(exchange) = pending.pop() {
            let (table, mut places) = (self.graph.table(exchange), Vec::new());
            self.sieves.entry(exchange).or_insert_with(|| Sieve::new(table)).sift(table, &facts, &mut places);
            self.budget.spend(2 + 2 * places.len())?;
            places.retain(|&place| !matches!(table.condition(place), Condition::Picked(_)));
            // That a key could be the name of any queue is one fact, and one other queue shows it.
            if self.graph.exchange(exchange).name.is_empty() {
                places.retain(|&place| table.destinations(place).all(|node| node != Node::Queue(leg.queue)));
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
