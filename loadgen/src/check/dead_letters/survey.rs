//! Explores every queue that dead-letters, and keeps the passages that show something new.

use std::rc::Rc;

use ahash::{AHashMap, AHashSet};
use leveret::{DeathReason, ExchangeId, QueueId};

use super::explorer::Explorer;
use super::passage::{Loops, Passage, Route};
use super::ways::{Way, Ways};
use crate::check::names;
use crate::check::scope::Scope;
use crate::follow;
use crate::messages::Publish;
use crate::search::{Budget, Graph, Node, Undecided};

/// The steps of search allowed: plenty for a small file, and for a large one a few times the work of loading it.
const LEAST_STEPS: usize = 20_000_000;
const STEPS_PER_BINDING: usize = 200;

pub(super) struct Survey<'a> {
    pub passages: Vec<Passage<'a>>,
    pub loops: Loops,
    /// The queues that get dead letters, and no publishes by any binding.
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
    Cut(QueueId, DeathReason),
    Reaches { queue: QueueId, has_company: bool, is_repeat: bool, is_retry: bool },
}

struct Surveyor<'a> {
    scope: Scope<'a>,
    graph: &'a Graph<'a>,
    budget: &'a Budget,
    ways: Ways<'a>,
    explorer: Explorer<'a>,
    passages: Vec<Passage<'a>>,
    /// The queues that a dead letter has come to.
    arrivals: AHashSet<QueueId>,
    /// The queues that a publish has come to.
    published: AHashSet<QueueId>,
    explored: AHashSet<(QueueId, ExchangeId)>,
    /// The closed exchanges that have been searched for a queue that depends on them.
    weighed: AHashSet<ExchangeId>,
}

impl<'a> Survey<'a> {
    pub fn of(scope: Scope<'a>, graph: &'a Graph<'a>, budget: &'a Budget) -> Self {
        let exchange_of = |queue| graph.snapshot.exchange_id(Route::of(scope, queue)?.exchange);
        let mut queues = Vec::from_iter(graph.snapshot.queues().map(|(id, _)| id));
        queues.retain(|&queue| exchange_of(queue).is_some());
        // Where a message starts, before where it waits or ends.
        let lateness = |&id: &QueueId| (names::is_for_later(scope.name(id)), scope.settings(id).message_ttl.is_some());
        queues.sort_by_cached_key(lateness);

        let ways = Ways::new(graph, queues.iter().filter_map(|&id| exchange_of(id)));
        let explorer = Explorer::new(scope, graph, budget);
        let (passages, arrivals, published, explored, weighed) = Default::default();
        let mut surveyor =
            Surveyor { scope, graph, budget, ways, explorer, passages, arrivals, published, explored, weighed };

        // An exchange that is opened for one queue is a way to others too, so the first sweep is repeated.
        let mut unfinished = Vec::new();
        let sweeps = [
            Surveyor::by_open_ways,
            Surveyor::by_a_closed_way,
            Surveyor::by_open_ways,
            Surveyor::by_a_way_of_others,
            Surveyor::by_name,
        ];
        for sweep in sweeps {
            unfinished.extend(queues.iter().filter(|&&queue| sweep(&mut surveyor, queue).is_err()));
            if !unfinished.is_empty() {
                unfinished.extend(queues.iter().filter(|&&queue| !surveyor.is_reached(queue)));
                break;
            }
        }
        unfinished.retain(|&queue| !scope.is_ignored(queue));

        let Surveyor { mut ways, passages, arrivals: mut unpublished, .. } = surveyor;
        unpublished.retain(|&queue| ways.to(queue, budget).is_ok_and(|ways| ways.is_empty()));
        Self { loops: Loops::of(&passages), passages, unpublished, unfinished }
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
    fn by_open_ways(&mut self, queue: QueueId) -> Result<(), Undecided> {
        let mut ways = self.ways.to(queue, self.budget)?;
        ways.retain(|way| !self.explored.contains(&(queue, way.entrance)));
        let (mut known, mut settled) = (AHashSet::new(), AHashSet::new());
        for way in ways {
            self.explored.insert((queue, way.entrance));
            if !settled.contains(&way.entrance)
                && let Some(message) = self.explorer.example(&way, &way.question(self.graph))?
                && !self.explore(&way, message, DeathReason::Rejected, &mut known)?
            {
                settled.insert(way.entrance);
            }
        }
        Ok(())
    }

    fn by_a_closed_way(&mut self, queue: QueueId) -> Result<(), Undecided> {
        if self.is_reached(queue) {
            return Ok(());
        }
        if self.ways.to(queue, self.budget)?.is_empty() {
            self.ways.open_for(queue, self.budget)?;
        }
        self.by_open_ways(queue)
    }

    /// A second way into a queue must not hide that it shares its first with queues that have no other.
    fn by_a_way_of_others(&mut self, queue: QueueId) -> Result<(), Undecided> {
        if !self.published.contains(&queue) {
            return Ok(());
        }
        for edge in self.ways.closed_edges(queue, self.budget)? {
            if self.weighed.insert(edge.from) && self.is_needed(edge.from)? {
                self.ways.open(edge.from);
            }
        }
        self.by_open_ways(queue)
    }

    /// Whether a working queue that is bound to `exchange` would get nothing at all unless applications publish there.
    fn is_needed(&mut self, exchange: ExchangeId) -> Result<bool, Undecided> {
        if names::is_for_later(&self.graph.exchange(exchange).name) {
            return Ok(false);
        }
        for edge in self.graph.edges_from(exchange) {
            if let Node::Queue(queue) = edge.to
                && !self.is_reached(queue)
                && self.scope.settings(queue).dead_letter_exchange.is_none()
                && !names::is_for_later(self.scope.name(queue))
                && self.ways.to(queue, self.budget)?.is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn by_name(&mut self, queue: QueueId) -> Result<(), Undecided> {
        if self.is_reached(queue) {
            return Ok(());
        }
        let (way, settings) = (Way::by_name(self.graph, queue), self.scope.settings(queue));
        // No example got through its bindings, and its name says nothing about the keys that do.
        if settings.dead_letter_key.is_none() && !self.ways.to(queue, self.budget)?.is_empty() {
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
        self.published.insert(way.queue);
        let mut take = |passage: Passage<'a>| {
            let before = known.len();
            known.extend(news(&passage).map(|news| (passage.last().0, news)));
            if known.len() > before {
                self.arrivals.extend(&passage.queues);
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

fn news(passage: &Passage<'_>) -> impl Iterator<Item = News> {
    let (has_company, is_retry) = (passage.queues.len() > 1, passage.retried_in().is_some());
    let reached = passage.queues.iter().map(move |&queue| News::Reaches {
        queue,
        has_company,
        is_repeat: passage.repeats.binary_search(&queue).is_ok(),
        is_retry,
    });
    let cut = passage.cut.iter().map(|&queue| News::Cut(queue, passage.deaths[0].1));
    reached.chain(cut).chain(passage.is_lost().then_some(News::Lost))
}
