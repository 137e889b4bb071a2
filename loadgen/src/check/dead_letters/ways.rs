//! The ways by which publishes come to a queue.
//!
//! A file does not say where applications publish. To assume that they publish anything anywhere would fault every
//! sound design: a retry exchange would get keys that no queue ever rejects. So an exchange that takes dead letters is
//! *closed* until a working queue turns out to have no other way in, and one that passes on all it gets from other
//! exchanges is taken to get nothing else.

use std::rc::Rc;

use ahash::{AHashMap, AHashSet};
use leveret::{ExchangeId, QueueId};

use crate::check::names;
use crate::search::{Budget, Condition, Demand, Edge, Entry, Graph, Node, Question, Undecided};

/// The publishes to `entrance` that get to `queue` by one edge.
#[derive(Clone, Copy)]
pub(super) struct Way<'a> {
    pub queue: QueueId,
    pub entrance: ExchangeId,
    /// What the last edge that tests anything asks of them.
    pub condition: &'a Condition<'a>,
    edge: Edge,
}

impl<'a> Way<'a> {
    /// The way through the default exchange.
    pub fn by_name(graph: &'a Graph<'a>, queue: QueueId) -> Self {
        let mut edges = graph.edges_into(Node::Queue(queue)).iter();
        let edge = edges.find(|edge| graph.exchange(edge.from).name.is_empty()).expect("every queue has a name");
        Self::through(graph, *edge, edge.from, queue)
    }

    fn through(graph: &'a Graph<'a>, edge: Edge, entrance: ExchangeId, queue: QueueId) -> Self {
        let condition = edge.condition.map_or(&Condition::Always, |at| graph.table(edge.from).condition(at));
        Self { queue, entrance, condition, edge }
    }

    pub fn has_one_key(&self) -> bool {
        matches!(self.condition, Condition::Key(pattern) if !pattern.has_wildcards())
    }

    pub fn tests_key(&self) -> bool {
        matches!(self.condition, Condition::Key(_))
    }

    pub fn question(&self, graph: &'a Graph<'a>) -> Question<'a> {
        let question = Question::default().demanding([Demand::Match(self.condition.clone())]);
        let question = question.reaching(Entry::new(graph, self.entrance), Node::Exchange(self.edge.from));
        let queue = Node::Queue(self.queue);
        if self.edge.to == queue { question } else { question.reaching(Entry::new(graph, self.edge.from), queue) }
    }
}

pub(super) struct Ways<'a> {
    graph: &'a Graph<'a>,
    closed: AHashSet<ExchangeId>,
    /// The open exchanges that lead to each closed or internal one.
    entrances: AHashMap<ExchangeId, Rc<[ExchangeId]>>,
}

impl<'a> Ways<'a> {
    pub fn new(graph: &'a Graph<'a>, dead_letter_exchanges: impl IntoIterator<Item = ExchangeId>) -> Self {
        let (mut pending, mut closed) = (Vec::from_iter(dead_letter_exchanges), AHashSet::new());
        while let Some(exchange) = pending.pop() {
            if closed.insert(exchange) {
                pending.extend(graph.edges_from(exchange).filter_map(|edge| edge.to.exchange()));
            }
        }
        Self { graph, closed, entrances: AHashMap::new() }
    }

    /// Those through bindings. Any queue can be addressed by name as well.
    pub fn to(&mut self, queue: QueueId, budget: &Budget) -> Result<Vec<Way<'a>>, Undecided> {
        let mut ways = Vec::new();
        for edge in self.upstream(Node::Queue(queue), |_| true, budget)? {
            let entrances = self.entrances(edge.from, budget)?;
            budget.spend(entrances.len())?;
            ways.extend(entrances.iter().map(|&entrance| Way::through(self.graph, edge, entrance, queue)));
        }
        Ok(ways)
    }

    /// Opens the exchange that applications most likely publish to for this queue.
    pub fn open_for(&mut self, queue: QueueId, budget: &Budget) -> Result<(), Undecided> {
        let graph = self.graph;
        let edges = self.closed_edges(queue, budget)?;
        let unlikeliness = |edge: &&Edge| (names::is_for_later(&graph.exchange(edge.from).name), !self.tests(**edge));
        if let Some(edge) = edges.iter().min_by_key(unlikeliness) {
            self.open(edge.from);
        }
        Ok(())
    }

    /// The edges that would be ways to `queue` if their exchanges were open.
    pub fn closed_edges(&self, queue: QueueId, budget: &Budget) -> Result<Vec<Edge>, Undecided> {
        let mut edges =
            self.upstream(Node::Queue(queue), |from| !self.graph.exchange(from).options.internal, budget)?;
        edges.retain(|edge| self.closed.contains(&edge.from));
        Ok(edges)
    }

    pub fn open(&mut self, exchange: ExchangeId) {
        self.closed.remove(&exchange);
        self.entrances = AHashMap::new();
    }

    fn is_open(&self, exchange: ExchangeId) -> bool {
        !self.closed.contains(&exchange) && !self.graph.exchange(exchange).options.internal
    }

    fn tests(&self, edge: Edge) -> bool {
        let condition = edge.condition.map(|at| self.graph.table(edge.from).condition(at));
        matches!(condition, Some(Condition::Key(_) | Condition::Headers(_)))
    }

    fn entrances(&mut self, exchange: ExchangeId, budget: &Budget) -> Result<Rc<[ExchangeId]>, Undecided> {
        if !self.entrances.contains_key(&exchange) {
            let mut entrances = vec![exchange];
            if !self.is_open(exchange) {
                let edges = self.upstream(Node::Exchange(exchange), |from| self.is_open(from), budget)?;
                entrances = edges.iter().map(|edge| edge.from).collect();
                entrances.dedup();
            }
            self.entrances.insert(exchange, entrances.into());
        }
        Ok(self.entrances[&exchange].clone())
    }

    /// The nearest edges on the way to `node` that start at a `wanted` exchange, and test something or start a path.
    fn upstream(
        &self,
        node: Node,
        wanted: impl Fn(ExchangeId) -> bool,
        budget: &Budget,
    ) -> Result<Vec<Edge>, Undecided> {
        let graph = self.graph;
        let feeding = |node| {
            let is_feed =
                move |edge: &&Edge| Node::Exchange(edge.from) != node && !graph.exchange(edge.from).name.is_empty();
            graph.edges_into(node).iter().filter(is_feed)
        };
        let (mut pending, mut seen, mut found) = (vec![node], AHashSet::new(), Vec::new());
        while let Some(node) = pending.pop() {
            for &edge in feeding(node) {
                budget.spend(1)?;
                let from = Node::Exchange(edge.from);
                if wanted(edge.from) && (self.tests(edge) || feeding(from).next().is_none()) {
                    found.push(edge);
                } else if seen.insert(from) {
                    pending.push(from);
                }
            }
        }
        Ok(found)
    }
}
