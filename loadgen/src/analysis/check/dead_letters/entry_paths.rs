//! Works out the entry paths of a queue: the exchanges that applications publish to, and the edges from there. An
//! *edge* is a binding, or the link from an exchange to its alternate exchange.
//!
//! A file does not say where applications publish. If `check` assumed that they publish anything anywhere, it would
//! report mistakes in every sound design, because a retry exchange would then get keys that no queue ever rejects. So
//! each exchange is either *open* to publishers or *closed*, and there are two kinds of entry path.
//!
//! - A *likely* path starts at an open exchange. An exchange that dead letters pass is closed, until some queue turns
//!   out to have no other entry path. An exchange that passes on all that it gets from other exchanges is assumed to
//!   get nothing else.
//! - A *possible* path starts at any exchange that is not internal. These paths keep a wrong guess from hiding a
//!   mistake.

use std::collections::BTreeSet;
use std::rc::Rc;

use ahash::{AHashMap, AHashSet};
use leveret::{ExchangeId, QueueId};

use crate::routing::search::{Budget, Condition, Demand, Edge, Entry, Graph, Node, Question, Undecided};

/// The publishes to `entrance` that get to `queue` by one edge.
#[derive(Clone, Copy)]
pub(super) struct EntryPath<'a> {
    pub queue: QueueId,
    pub entrance: ExchangeId,
    /// The condition that those publishes must match. It comes from the edge nearest to the queue that tests the key or
    /// the headers.
    pub condition: &'a Condition<'a>,
    pub is_likely: bool,
    edge: Edge,
}

impl<'a> EntryPath<'a> {
    /// The path through the default exchange.
    pub fn by_name(graph: &'a Graph<'a>, queue: QueueId) -> Self {
        let mut edges = graph.edges_into(Node::Queue(queue)).iter();
        let edge = edges.find(|edge| graph.exchange(edge.from).name.is_empty()).expect("every queue has a name");
        Self::through(graph, *edge, edge.from, queue)
    }

    fn through(graph: &'a Graph<'a>, edge: Edge, entrance: ExchangeId, queue: QueueId) -> Self {
        let condition = edge.condition.map_or(&Condition::Always, |at| graph.table(edge.from).condition(at));
        Self { queue, entrance, condition, is_likely: true, edge }
    }

    /// The same path, for messages that pass another test.
    pub fn testing(&self, condition: &'a Condition<'a>) -> Self {
        Self { condition, ..*self }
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

/// Which exchanges are open to publishers, and the entry paths that follow from that.
pub(super) struct EntryPaths<'a> {
    graph: &'a Graph<'a>,
    closed: AHashSet<ExchangeId>,
    /// The open exchanges that lead to each closed or internal one.
    entrances: AHashMap<ExchangeId, Rc<[ExchangeId]>>,
}

impl<'a> EntryPaths<'a> {
    pub fn new(graph: &'a Graph<'a>, dead_letter_exchanges: impl IntoIterator<Item = ExchangeId>) -> Self {
        let (mut pending, mut closed) = (Vec::from_iter(dead_letter_exchanges), AHashSet::new());
        while let Some(exchange) = pending.pop() {
            if closed.insert(exchange) {
                pending.extend(graph.edges_from(exchange).filter_map(|edge| edge.to.exchange()));
            }
        }
        Self { graph, closed, entrances: AHashMap::new() }
    }

    /// The likely paths through bindings. Any queue can be addressed by name as well.
    pub fn likely(&mut self, queue: QueueId, budget: &Budget) -> Result<Vec<EntryPath<'a>>, Undecided> {
        let mut paths = Vec::new();
        for edge in self.upstream(Node::Queue(queue), |edge| self.is_selective(edge), budget)? {
            let entrances = self.entrances(edge.from, budget)?;
            budget.spend(entrances.len())?;
            paths.extend(entrances.iter().map(|&entrance| EntryPath::through(self.graph, edge, entrance, queue)));
        }
        Ok(paths)
    }

    /// The paths that are not likely, each from the nearest edge for which `is_entrance` is true.
    pub fn possible(
        &mut self,
        queue: QueueId,
        is_entrance: impl Fn(Edge) -> bool,
        budget: &Budget,
    ) -> Result<Vec<EntryPath<'a>>, Undecided> {
        let likely: BTreeSet<_> = self.likely(queue, budget)?.iter().map(|path| (path.edge, path.entrance)).collect();
        let is_entrance = |edge: Edge| !self.is_internal(edge.from) && is_entrance(edge);
        let mut paths = Vec::new();
        for edge in self.upstream(Node::Queue(queue), |edge| tests(self.graph, edge) || is_entrance(edge), budget)? {
            let firsts = match is_entrance(edge) {
                true => vec![edge],
                false => self.upstream(Node::Exchange(edge.from), is_entrance, budget)?,
            };
            let entrances = sources(&firsts).into_iter().filter(|&entrance| !likely.contains(&(edge, entrance)));
            paths.extend(
                entrances.map(|it| EntryPath { is_likely: false, ..EntryPath::through(self.graph, edge, it, queue) }),
            );
        }
        Ok(paths)
    }

    /// The edges by which applications most probably reach a `queue` that has no likely path. Edges that test something
    /// are preferred, since a binding that takes everything more often brings retries back.
    pub fn best_closed(&self, queue: QueueId, budget: &Budget) -> Result<Vec<Edge>, Undecided> {
        let is_first = |edge: Edge| !self.is_internal(edge.from) && self.is_selective(edge);
        let mut edges = self.upstream(Node::Queue(queue), is_first, budget)?;
        if edges.iter().any(|&edge| tests(self.graph, edge)) {
            edges.retain(|&edge| tests(self.graph, edge));
        }
        Ok(edges)
    }

    pub fn open(&mut self, exchange: ExchangeId) {
        if self.closed.remove(&exchange) {
            self.entrances = AHashMap::new();
        }
    }

    fn is_internal(&self, exchange: ExchangeId) -> bool {
        self.graph.exchange(exchange).options.internal
    }

    fn is_open(&self, exchange: ExchangeId) -> bool {
        !self.closed.contains(&exchange) && !self.is_internal(exchange)
    }

    /// Whether `edge` decides which messages take it: either the edge tests something, or no edge comes before it.
    fn is_selective(&self, edge: Edge) -> bool {
        tests(self.graph, edge) || incoming(self.graph, Node::Exchange(edge.from)).next().is_none()
    }

    fn entrances(&mut self, exchange: ExchangeId, budget: &Budget) -> Result<Rc<[ExchangeId]>, Undecided> {
        if !self.entrances.contains_key(&exchange) {
            let mut entrances = vec![exchange];
            if !self.is_open(exchange) {
                let is_first = |edge: Edge| self.is_open(edge.from) && self.is_selective(edge);
                entrances = sources(&self.upstream(Node::Exchange(exchange), is_first, budget)?);
            }
            self.entrances.insert(exchange, entrances.into());
        }
        Ok(self.entrances[&exchange].clone())
    }

    /// The nearest `wanted` edge on each path to `node`.
    fn upstream(&self, node: Node, wanted: impl Fn(Edge) -> bool, budget: &Budget) -> Result<Vec<Edge>, Undecided> {
        let (mut pending, mut seen, mut found) = (vec![node], AHashSet::new(), Vec::new());
        while let Some(node) = pending.pop() {
            for edge in incoming(self.graph, node) {
                budget.spend(1)?;
                if wanted(edge) {
                    found.push(edge);
                } else if seen.insert(edge.from) {
                    pending.push(Node::Exchange(edge.from));
                }
            }
        }
        Ok(found)
    }
}

/// The edges into `node`, except those from `node` itself and from the default exchange.
pub(super) fn incoming<'g>(graph: &'g Graph<'_>, node: Node) -> impl Iterator<Item = Edge> + 'g {
    let is_feed = move |edge: &Edge| Node::Exchange(edge.from) != node && !graph.exchange(edge.from).name.is_empty();
    graph.edges_into(node).iter().copied().filter(is_feed)
}

/// Whether `edge` tests the key or the headers.
pub(super) fn tests(graph: &Graph<'_>, edge: Edge) -> bool {
    let condition = edge.condition.map(|at| graph.table(edge.from).condition(at));
    matches!(condition, Some(Condition::Key(_) | Condition::Headers(_)))
}

fn sources(edges: &[Edge]) -> Vec<ExchangeId> {
    let mut sources: Vec<_> = edges.iter().map(|edge| edge.from).collect();
    sources.sort_unstable();
    sources.dedup();
    sources
}
