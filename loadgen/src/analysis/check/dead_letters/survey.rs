//! Explores every queue that dead-letters, and keeps the passages that show something new.
//!
//! Nothing here reads a name or depends on the order of the file.

use std::cmp::Reverse;
use std::rc::Rc;

use ahash::{AHashMap, AHashSet};
use leveret::{DeathReason, ExchangeId, QueueId};

use super::explorer::Explorer;
use super::passage::{Loops, Passage, Route};
use super::ways::{Way, Ways, feeds, tests};
use crate::analysis::check::scope::{Scope, policy_behind};
use crate::routing::search::{Budget, Edge, Graph, Node, Undecided};
use crate::routing::{Publish, follow};

/// The steps of search allowed: plenty for a small file, and for a large one a few times the work of loading it.
const LEAST_STEPS: usize = 20_000_000;
const STEPS_PER_BINDING: usize = 200;

pub(super) struct Survey<'a> {
    pub passages: Vec<Passage<'a>>,
    /// These need a publish that nothing in the topology speaks for. A copy for a sibling is a mistake even so, while a
    /// key that nobody would send may well be lost.
    pub far_fetched: Vec<Passage<'a>>,
    pub loops: Loops,
    /// The queues that get dead letters or are addressed by name, and get no publishes by any binding.
    pub unpublished: AHashSet<QueueId>,
    /// The queues that the search ran out of steps for.
    pub unfinished: Vec<QueueId>,
}

pub(super) fn budget(scope: Scope<'_>) -> Budget {
    let topology = scope.vhost.topology;
    Budget::new(LEAST_STEPS + STEPS_PER_BINDING * (topology.bindings.len() + topology.queues.len()))
}

/// What a passage can show about the queue that it has just left.
#[derive(PartialEq, Eq, Hash)]
enum News {
    Lost,
    Cut { queue: QueueId, first: DeathReason, has_company: bool, is_first_death: bool },
    Reaches { queue: QueueId, has_company: bool, has_waited: bool, is_repeat: bool, retried_in: Option<QueueId> },
}

struct Surveyor<'a> {
    scope: Scope<'a>,
    graph: &'a Graph<'a>,
    budget: &'a Budget,
    ways: Ways<'a>,
    explorer: Explorer<'a>,
    passages: Vec<Passage<'a>>,
    far_fetched: Vec<Passage<'a>>,
    /// The queues that a dead letter has come to, from a likely way.
    arrivals: AHashSet<QueueId>,
    /// The queues that a publish has come to, by a likely way.
    published: AHashSet<QueueId>,
    explored: AHashSet<(QueueId, ExchangeId)>,
    unfinished: Vec<QueueId>,
}

impl<'a> Survey<'a> {
    pub fn of(scope: Scope<'a>, graph: &'a Graph<'a>, budget: &'a Budget) -> Self {
        let exchange_of = |queue| graph.snapshot.exchange_id(Route::of(scope, queue)?.exchange);
        let mut queues = Vec::from_iter(graph.snapshot.queues().map(|(id, _)| id));
        queues.retain(|&queue| exchange_of(queue).is_some());

        let ways = Ways::new(graph, queues.iter().filter_map(|&id| exchange_of(id)));
        let explorer = Explorer::new(scope, graph, budget);
        let (passages, far_fetched, arrivals, published, explored, unfinished) = Default::default();
        let mut surveyor = Surveyor {
            scope,
            graph,
            budget,
            ways,
            explorer,
            passages,
            far_fetched,
            arrivals,
            published,
            explored,
            unfinished,
        };
        surveyor.sweep(&queues, Surveyor::by_likely_ways);
        if surveyor.open_ways(&queues) {
            // An exchange that is opened for one queue is a way to others too.
            surveyor.sweep(&queues, Surveyor::by_likely_ways);
        }
        let (unpublished, loops) = (surveyor.unpublished(), Loops::of(&surveyor.passages));

        // That a message could be published straight into a retry loop says nothing about the loop.
        let only_waits = |queue| loops.is_delay_queue(queue) && scope.settings(queue).message_ttl.is_some();
        queues.retain(|&queue| !only_waits(queue) || surveyor.published.contains(&queue));
        let crossings = surveyor.crossings(&unpublished);
        surveyor.sweep(&queues, |surveyor, queue| surveyor.by_possible_ways(queue, &crossings));

        let Surveyor { passages, far_fetched, mut unfinished, .. } = surveyor;
        unfinished.retain(|&queue| !scope.is_ignored(queue));
        Self { loops: Loops::of(&passages), passages, far_fetched, unpublished, unfinished }
    }

    /// The queues that get no publishes, and dead letters from a first stop of which `fails` holds.
    pub fn keepers(&self, fails: impl Fn(QueueId) -> bool) -> AHashSet<QueueId> {
        keepers(&self.passages, &self.unpublished, fails)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Passage<'a>) -> bool) {
        self.passages.retain(&is_kept);
        self.far_fetched.retain(is_kept);
    }

    /// For each queue that passes dead letters on, the queues that it has them from.
    pub fn feeders(&self) -> AHashMap<QueueId, AHashSet<QueueId>> {
        let mut feeders = AHashMap::<_, AHashSet<_>>::new();
        for passage in &self.passages {
            if let [.., (feeder, _), (queue, _)] = *passage.deaths {
                feeders.entry(queue).or_default().insert(feeder);
            }
        }
        feeders
    }
}

impl<'a> Surveyor<'a> {
    fn sweep(&mut self, queues: &[QueueId], mut visit: impl FnMut(&mut Self, QueueId) -> Result<(), Undecided>) {
        for &queue in queues {
            if visit(self, queue).is_err() {
                self.unfinished.push(queue);
            }
        }
    }

    fn by_likely_ways(&mut self, queue: QueueId) -> Result<(), Undecided> {
        let mut ways = self.ways.likely(queue, self.budget)?;
        ways.retain(|way| !self.explored.contains(&(queue, way.entrance)));
        self.explored.extend(ways.iter().map(|way| (queue, way.entrance)));
        self.by_ways(&ways)
    }

    fn by_possible_ways(&mut self, queue: QueueId, crossings: &AHashSet<ExchangeId>) -> Result<(), Undecided> {
        let (graph, is_working) = (self.graph, self.published.contains(&queue));
        let is_entrance = |edge: Edge| crossings.contains(&edge.from) || (is_working && tests(graph, edge));
        let ways = self.ways.possible(queue, is_entrance, self.budget)?;
        let (plausible, others): (Vec<_>, Vec<_>) = ways.into_iter().partition(|way| is_working && way.tests_key());
        self.by_ways(&plausible)?;
        let known = self.passages.len();
        let outcome = self.by_ways(&others);
        self.far_fetched.extend(self.passages.drain(known..));
        outcome
    }

    /// The ways lead to one queue.
    fn by_ways(&mut self, ways: &[Way<'a>]) -> Result<(), Undecided> {
        let (mut known, mut settled) = (AHashSet::new(), AHashSet::new());
        for way in ways {
            if !settled.contains(&way.entrance)
                && let Some(message) = self.explorer.example(way, &way.question(self.graph))?
                && !self.explore(way, message, DeathReason::Rejected, &mut known)?
            {
                settled.insert(way.entrance);
            }
        }
        Ok(())
    }

    /// Finds a way into each of `queues` that nothing has reached, and returns whether there was such a queue.
    ///
    /// Those that look most like a message's first stop go first, since their dead letters may reach the others.
    /// Queues that look alike go together.
    fn open_ways(&mut self, queues: &[QueueId]) -> bool {
        let unreached = queues.iter().copied().filter(|&queue| !self.is_reached(queue));
        let mut ranked: Vec<_> = unreached.map(|queue| (self.lateness(queue), queue)).collect();
        ranked.sort_unstable();
        for alike in ranked.chunk_by(|a, b| a.0 == b.0) {
            let alike: Vec<_> = alike.iter().map(|it| it.1).filter(|&queue| !self.is_reached(queue)).collect();
            let mut edges = Vec::new();
            self.sweep(&alike, |Self { ways, budget, .. }, queue| {
                if ways.likely(queue, budget)?.is_empty() {
                    edges.extend(ways.best_closed(queue, budget)?);
                }
                Ok(())
            });
            edges.iter().for_each(|edge| self.ways.open(edge.from));
            self.sweep(&alike, Self::by_likely_ways);
            self.sweep(&alike, Self::by_name);
        }
        !ranked.is_empty()
    }

    /// How little `queue` looks like a message's first stop, by the strongest sign first.
    fn lateness(&self, queue: QueueId) -> impl Ord + use<> {
        let (graph, settings) = (self.graph, self.scope.settings(queue));
        let feeds = || feeds(graph, Node::Queue(queue));
        // So does a dead-letter queue under a catch-all policy.
        let gets_its_own_dead_letters = settings.dead_letter_key.is_none()
            && feeds().any(|edge| settings.dead_letter_exchange.as_ref() == Some(&graph.exchange(edge.from).name));
        let (is_unbound, takes_all) = (feeds().next().is_none(), !feeds().any(|edge| tests(graph, edge)));
        let ttl = settings.message_ttl;
        (gets_its_own_dead_letters, ttl.is_some(), is_unbound, Reverse(ttl), takes_all)
    }

    fn unpublished(&mut self) -> AHashSet<QueueId> {
        let reached = self.arrivals.union(&self.published).copied();
        reached.filter(|&queue| self.ways.likely(queue, self.budget).is_ok_and(|ways| ways.is_empty())).collect()
    }

    /// The exchanges at which one publish may part for several queues, unless all of those only keep failures.
    fn crossings(&self, unpublished: &AHashSet<QueueId>) -> AHashSet<ExchangeId> {
        // What leaves a queue with a TTL may be a publish that was put off.
        let keepers = keepers(&self.passages, unpublished, |origin| self.scope.settings(origin).message_ttl.is_none());
        // Nobody is taken to reject what such a queue keeps, unless it was given a dead-letter exchange for that.
        let only_keeps = |queue| {
            let settings = self.scope.settings(queue);
            let is_incidental = policy_behind(self.scope.queue(queue), "dead-letter-exchange").is_some();
            keepers.contains(&queue)
                && (settings.dead_letter_exchange.is_none() || settings.message_ttl.is_some() || is_incidental)
        };
        let is_crossing = |&exchange: &ExchangeId| {
            let ends = || self.graph.edges_from(exchange).map(|edge| edge.to);
            let is_shared = ends().zip(ends().skip(1)).any(|(one, next)| one != next);
            ends().any(|end| match end {
                Node::Exchange(_) => true,
                Node::Queue(queue) => is_shared && !only_keeps(queue),
            })
        };
        self.graph.snapshot.exchanges().map(|(id, _)| id).filter(is_crossing).collect()
    }

    fn by_name(&mut self, queue: QueueId) -> Result<(), Undecided> {
        if self.published.contains(&queue) {
            return Ok(());
        }
        let (way, settings) = (Way::by_name(self.graph, queue), self.scope.settings(queue));
        // No example got through its bindings, and its name says nothing about the keys that do.
        if settings.dead_letter_key.is_none() && !self.ways.likely(queue, self.budget)?.is_empty() {
            return Ok(());
        }
        // With a TTL and no binding, it is a delay queue, which has no consumer.
        let reason = if settings.message_ttl.is_some() { DeathReason::Expired } else { DeathReason::Rejected };
        self.explore(&way, Publish::new("", &**self.scope.name(queue)), reason, &mut AHashSet::new()).map(drop)
    }

    fn is_reached(&self, queue: QueueId) -> bool {
        self.published.contains(&queue) || self.arrivals.contains(&queue)
    }

    /// Explores a death for the `first` reason, and for the others if that makes a difference. Returns whether
    /// messages with other keys or headers could go elsewhere.
    fn explore(
        &mut self,
        way: &Way<'a>,
        message: Publish,
        first: DeathReason,
        known: &mut AHashSet<(QueueId, News)>,
    ) -> Result<bool, Undecided> {
        self.published.extend(way.is_likely.then_some(way.queue));
        let mut take = |passage: Passage<'a>| {
            let before = known.len();
            known.extend(news(&passage).map(|news| (passage.last().0, news)));
            if known.len() > before {
                self.arrivals.extend(passage.queues.iter().filter(|_| way.is_likely));
                self.passages.push(passage);
            }
        };
        let message = Rc::new(message);
        let deciders = self.explorer.explore(way, &message, first, &mut take)?;
        if deciders.reason {
            for reason in follow::own_reasons(self.scope.settings(way.queue)).filter(|&reason| reason != first) {
                self.explorer.explore(way, &message, reason, &mut take)?;
            }
        }
        Ok(deciders.message)
    }
}

fn keepers(
    passages: &[Passage<'_>],
    unpublished: &AHashSet<QueueId>,
    fails: impl Fn(QueueId) -> bool,
) -> AHashSet<QueueId> {
    let likely = || passages.iter().filter(|passage| passage.is_likely);
    let origins: AHashSet<_> = likely().map(Passage::origin).collect();
    let reached = likely().filter(|passage| fails(passage.origin())).flat_map(|passage| &passage.queues);
    reached.filter(|queue| unpublished.contains(queue) && !origins.contains(queue)).copied().collect()
}

fn news(passage: &Passage<'_>) -> impl Iterator<Item = News> {
    let (has_company, has_waited, retried_in) = (passage.queues.len() > 1, passage.has_waited(), passage.retried_in());
    let reached = passage.queues.iter().map(move |&queue| News::Reaches {
        queue,
        has_company,
        is_repeat: passage.repeats.binary_search(&queue).is_ok(),
        has_waited,
        retried_in,
    });
    let cut = passage.cut.iter().map(|&queue| News::Cut {
        queue,
        first: passage.deaths[0].1,
        has_company: !passage.queues.is_empty(),
        is_first_death: passage.deaths.len() == 1,
    });
    reached.chain(cut).chain(passage.is_lost().then_some(News::Lost))
}
