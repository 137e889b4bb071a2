//! Runs the tracer for every queue that dead-letters, and keeps the traces that show something new.
//!
//! The collector goes through the queues in three rounds:
//!
//! 1. It follows the likely entry paths of each queue.
//! 2. Some queues have then been reached by neither a publish nor a dead letter. Applications must reach those somehow,
//!    so the collector opens an exchange for each, or addresses the queue by name.
//! 3. It follows the remaining possible entry paths, so that a wrong guess about publishers hides no mistake.
//!
//! The collector's own choices depend neither on what queues and exchanges are called nor on their order in the file.

use std::cmp::Reverse;
use std::rc::Rc;

use ahash::{AHashMap, AHashSet};
use leveret::{DeathReason, ExchangeId, QueueId};

use super::entry_paths::{EntryPath, EntryPaths, incoming, tests};
use super::ladders::Ladders;
use super::trace::{Loops, Route, Trace};
use super::tracer::Tracer;
use crate::analysis::check::scope::{Scope, policy_behind};
use crate::routing::search::{Budget, Edge, Graph, Node, Undecided};
use crate::routing::{Publish, follow};

/// The steps of search allowed: plenty for a small file, and for a large one a few times the work of loading it.
const LEAST_STEPS: usize = 20_000_000;
const STEPS_PER_BINDING: usize = 200;

pub(super) struct TraceSet<'a> {
    pub traces: Vec<Trace<'a>>,
    /// The traces that start with a publish that nothing in the topology suggests. Only `siblings` reads them. A retry
    /// that reaches a sibling queue is a mistake however unlikely the publish is, whereas it does no harm to lose a key
    /// that nobody sends.
    pub unlikely: Vec<Trace<'a>>,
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

/// What a trace can show about the queue that its message has just left. A trace is kept only if one of its
/// observations is new.
#[derive(PartialEq, Eq, Hash)]
enum Observation {
    Lost,
    Cut { queue: QueueId, first: DeathReason, reaches_others: bool, is_first_death: bool },
    Reaches { queue: QueueId, reaches_others: bool, has_waited: bool, is_repeat: bool, retried_in: Option<QueueId> },
}

struct Collector<'a> {
    scope: Scope<'a>,
    graph: &'a Graph<'a>,
    budget: &'a Budget,
    paths: EntryPaths<'a>,
    tracer: Tracer<'a>,
    traces: Vec<Trace<'a>>,
    unlikely: Vec<Trace<'a>>,
    /// The queues that a dead letter has reached, starting from a likely entry path.
    arrivals: AHashSet<QueueId>,
    /// The queues that a publish has reached by a likely entry path.
    published: AHashSet<QueueId>,
    explored: AHashSet<(QueueId, ExchangeId)>,
    unfinished: Vec<QueueId>,
}

impl<'a> TraceSet<'a> {
    pub fn of(scope: Scope<'a>, graph: &'a Graph<'a>, ladders: &'a Ladders<'a>, budget: &'a Budget) -> Self {
        let exchange_of = |queue| graph.snapshot.exchange_id(Route::of(scope, queue)?.exchange);
        let mut queues = Vec::from_iter(graph.snapshot.queues().map(|(id, _)| id));
        queues.retain(|&queue| exchange_of(queue).is_some());

        let mut paths = EntryPaths::new(graph, queues.iter().filter_map(|&id| exchange_of(id)));
        queues.retain(|&queue| !ladders.is_merged(queue));
        ladders.entrances().for_each(|exchange| paths.open(exchange));
        let tracer = Tracer::new(scope, graph, ladders, budget);
        let (traces, unlikely, arrivals, published, explored, unfinished) = Default::default();
        let mut collector = Collector {
            scope,
            graph,
            budget,
            paths,
            tracer,
            traces,
            unlikely,
            arrivals,
            published,
            explored,
            unfinished,
        };
        collector.for_each_queue(&queues, Collector::by_likely_paths);
        if collector.open_entrances(&queues) {
            // An exchange that was opened for one queue may lead to other queues too.
            collector.for_each_queue(&queues, Collector::by_likely_paths);
        }
        let (unpublished, loops) = (collector.unpublished(), Loops::of(&collector.traces));

        // Skip the delay queues of retry loops, unless applications are known to publish to them. A message that is
        // published straight to such a queue is not a retry, so its path would not show how retries are routed.
        let only_waits = |queue| loops.is_delay_queue(queue) && scope.settings(queue).message_ttl.is_some();
        queues.retain(|&queue| !only_waits(queue) || collector.published.contains(&queue));
        let branching_exchanges = collector.branching_exchanges(&unpublished);
        collector.for_each_queue(&queues, |collector, queue| collector.by_possible_paths(queue, &branching_exchanges));

        let Collector { traces, unlikely, mut unfinished, .. } = collector;
        unfinished.retain(|&queue| !scope.is_ignored(queue));
        Self { loops: Loops::of(&traces), traces, unlikely, unpublished, unfinished }
    }

    /// The queues that get no publishes, but get dead letters that started in a queue for which `fails` is true.
    pub fn dead_letter_queues(&self, fails: impl Fn(QueueId) -> bool) -> AHashSet<QueueId> {
        dead_letter_queues(&self.traces, &self.unpublished, fails)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Trace<'a>) -> bool) {
        self.traces.retain(&is_kept);
        self.unlikely.retain(is_kept);
    }

    /// For each queue that passes dead letters on, the queues that those dead letters came from.
    pub fn feeders(&self) -> AHashMap<QueueId, AHashSet<QueueId>> {
        let mut feeders = AHashMap::<_, AHashSet<_>>::new();
        for trace in &self.traces {
            if let [.., (feeder, _), (queue, _)] = *trace.deaths {
                feeders.entry(queue).or_default().insert(feeder);
            }
        }
        feeders
    }
}

impl<'a> Collector<'a> {
    fn for_each_queue(
        &mut self,
        queues: &[QueueId],
        mut visit: impl FnMut(&mut Self, QueueId) -> Result<(), Undecided>,
    ) {
        for &queue in queues {
            if visit(self, queue).is_err() {
                self.unfinished.push(queue);
            }
        }
    }

    fn by_likely_paths(&mut self, queue: QueueId) -> Result<(), Undecided> {
        let mut paths = self.paths.likely(queue, self.budget)?;
        paths.retain(|path| !self.explored.contains(&(queue, path.entrance)));
        self.explored.extend(paths.iter().map(|path| (queue, path.entrance)));
        self.by_paths(&paths)
    }

    fn by_possible_paths(
        &mut self,
        queue: QueueId,
        branching_exchanges: &AHashSet<ExchangeId>,
    ) -> Result<(), Undecided> {
        let (graph, is_working) = (self.graph, self.published.contains(&queue));
        let is_entrance = |edge: Edge| branching_exchanges.contains(&edge.from) || (is_working && tests(graph, edge));
        let paths = self.paths.possible(queue, is_entrance, self.budget)?;
        let (plausible, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| is_working && path.tests_key());
        self.by_paths(&plausible)?;
        let known = self.traces.len();
        let outcome = self.by_paths(&others);
        self.unlikely.extend(self.traces.drain(known..));
        outcome
    }

    /// Follows `paths`, which all lead to one queue.
    fn by_paths(&mut self, paths: &[EntryPath<'a>]) -> Result<(), Undecided> {
        let (mut known, mut settled) = (AHashSet::new(), AHashSet::new());
        for path in paths {
            if !settled.contains(&path.entrance)
                && let Some(message) = self.tracer.example(path, &path.question(self.graph))?
                && !self.explore(path, message, DeathReason::Rejected, &mut known)?
            {
                settled.insert(path.entrance);
            }
        }
        Ok(())
    }

    /// Finds an entry path into each of `queues` that nothing has reached, and returns whether there was such a queue.
    ///
    /// The queues that look most like a message's first stop go first, since their dead letters may reach the others.
    /// Queues of equal rank go together, so that their order in the file does not matter.
    fn open_entrances(&mut self, queues: &[QueueId]) -> bool {
        let unreached = queues.iter().copied().filter(|&queue| !self.is_reached(queue));
        let mut ranked: Vec<_> = unreached.map(|queue| (self.first_stop_rank(queue), queue)).collect();
        ranked.sort_unstable();
        for alike in ranked.chunk_by(|a, b| a.0 == b.0) {
            let alike: Vec<_> = alike.iter().map(|it| it.1).filter(|&queue| !self.is_reached(queue)).collect();
            let mut edges = Vec::new();
            self.for_each_queue(&alike, |Self { paths, budget, .. }, queue| {
                if paths.likely(queue, budget)?.is_empty() {
                    edges.extend(paths.best_closed(queue, budget)?);
                }
                Ok(())
            });
            edges.iter().for_each(|edge| self.paths.open(edge.from));
            self.for_each_queue(&alike, Self::by_likely_paths);
            self.for_each_queue(&alike, Self::by_name);
        }
        !ranked.is_empty()
    }

    /// A rank that is lower the more `queue` looks like a message's first stop. The strongest sign comes first.
    fn first_stop_rank(&self, queue: QueueId) -> impl Ord + use<> {
        let (graph, settings) = (self.graph, self.scope.settings(queue));
        let incoming = || incoming(graph, Node::Queue(queue));
        // A queue that is bound to its own dead-letter exchange is usually a dead-letter queue that a catch-all policy
        // matches too.
        let gets_its_own_dead_letters = settings.dead_letter_key.is_none()
            && incoming().any(|edge| settings.dead_letter_exchange.as_ref() == Some(&graph.exchange(edge.from).name));
        let (is_unbound, takes_all) = (incoming().next().is_none(), !incoming().any(|edge| tests(graph, edge)));
        let ttl = settings.message_ttl;
        (gets_its_own_dead_letters, ttl.is_some(), is_unbound, Reverse(ttl), takes_all)
    }

    fn unpublished(&mut self) -> AHashSet<QueueId> {
        let reached = self.arrivals.union(&self.published).copied();
        reached.filter(|&queue| self.paths.likely(queue, self.budget).is_ok_and(|paths| paths.is_empty())).collect()
    }

    /// The exchanges at which one publish may be copied to several queues, unless all of those queues only keep
    /// failures.
    fn branching_exchanges(&self, unpublished: &AHashSet<QueueId>) -> AHashSet<ExchangeId> {
        // A message that leaves a queue with a TTL may be a delayed publish, and not a failure.
        let dead_letter_queues =
            dead_letter_queues(&self.traces, unpublished, |origin| self.scope.settings(origin).message_ttl.is_none());
        // Nobody is assumed to reject what a dead-letter queue keeps, unless the queue was given a dead-letter exchange
        // for that purpose.
        let only_keeps = |queue| {
            let settings = self.scope.settings(queue);
            let is_incidental = policy_behind(self.scope.queue(queue), "dead-letter-exchange").is_some();
            dead_letter_queues.contains(&queue)
                && (settings.dead_letter_exchange.is_none() || settings.message_ttl.is_some() || is_incidental)
        };
        let is_branching = |&exchange: &ExchangeId| {
            let ends = || self.graph.edges_from(exchange).map(|edge| edge.to);
            let is_shared = ends().zip(ends().skip(1)).any(|(one, next)| one != next);
            ends().any(|end| match end {
                Node::Exchange(_) => true,
                Node::Queue(queue) => is_shared && !only_keeps(queue),
            })
        };
        self.graph.snapshot.exchanges().map(|(id, _)| id).filter(is_branching).collect()
    }

    fn by_name(&mut self, queue: QueueId) -> Result<(), Undecided> {
        if self.published.contains(&queue) {
            return Ok(());
        }
        let (path, settings) = (EntryPath::by_name(self.graph, queue), self.scope.settings(queue));
        // The queue has bindings, although no example got through them. Its dead letters keep their own keys, so a
        // message with the queue's name as its key would not show where the real ones go.
        if settings.dead_letter_key.is_none() && !self.paths.likely(queue, self.budget)?.is_empty() {
            return Ok(());
        }
        // A queue with a TTL and no binding is a delay queue, which has no consumer.
        let reason = if settings.message_ttl.is_some() { DeathReason::Expired } else { DeathReason::Rejected };
        self.explore(&path, Publish::new("", &**self.scope.name(queue)), reason, &mut AHashSet::new()).map(drop)
    }

    fn is_reached(&self, queue: QueueId) -> bool {
        self.published.contains(&queue) || self.arrivals.contains(&queue)
    }

    /// Traces `message` from a death for the `first` reason, and for the other reasons if the reason makes a
    /// difference. Returns whether messages with other keys or headers could go elsewhere.
    fn explore(
        &mut self,
        path: &EntryPath<'a>,
        message: Publish,
        first: DeathReason,
        known: &mut AHashSet<(QueueId, Observation)>,
    ) -> Result<bool, Undecided> {
        self.published.extend(path.is_likely.then_some(path.queue));
        let mut take = |trace: Trace<'a>| {
            let before = known.len();
            known.extend(observations(&trace).map(|observations| (trace.last().0, observations)));
            if known.len() > before {
                self.arrivals.extend(trace.queues.iter().filter(|_| path.is_likely));
                self.traces.push(trace);
            }
        };
        let message = Rc::new(message);
        let influences = self.tracer.explore(path, &message, first, &mut take)?;
        if influences.reason {
            for reason in follow::own_reasons(self.scope.settings(path.queue)).filter(|&reason| reason != first) {
                self.tracer.explore(path, &message, reason, &mut take)?;
            }
        }
        Ok(influences.message)
    }
}

fn dead_letter_queues(
    traces: &[Trace<'_>],
    unpublished: &AHashSet<QueueId>,
    fails: impl Fn(QueueId) -> bool,
) -> AHashSet<QueueId> {
    let likely = || traces.iter().filter(|trace| trace.is_likely);
    let origins: AHashSet<_> = likely().map(Trace::origin).collect();
    let reached = likely().filter(|trace| fails(trace.origin())).flat_map(|trace| &trace.queues);
    reached.filter(|queue| unpublished.contains(queue) && !origins.contains(queue)).copied().collect()
}

fn observations(trace: &Trace<'_>) -> impl Iterator<Item = Observation> {
    let (reaches_others, has_waited, retried_in) = (trace.queues.len() > 1, trace.has_waited(), trace.retried_in());
    let reached = trace.queues.iter().map(move |&queue| Observation::Reaches {
        queue,
        reaches_others,
        is_repeat: trace.repeats.binary_search(&queue).is_ok(),
        has_waited,
        retried_in,
    });
    let cut = trace.cut.iter().map(|&queue| Observation::Cut {
        queue,
        first: trace.deaths[0].1,
        reaches_others: !trace.queues.is_empty(),
        is_first_death: trace.deaths.len() == 1,
    });
    reached.chain(cut).chain(trace.is_lost().then_some(Observation::Lost))
}
