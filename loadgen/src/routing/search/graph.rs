//! A topology as exchanges, conditions and edges.

use std::cell::{Cell, OnceCell, RefCell};

use ahash::RandomState;
use indexmap::IndexSet;
use leveret::explain::BindingIndex;
use leveret::{Binding, Destination, Exchange, ExchangeId, QueueId, Snapshot, Topology};

use super::budget::{Budget, Undecided};
use super::condition::{Condition, Picker};
use super::pattern::Pattern;
use crate::routing::publish::Publish;
use crate::routing::vhost::Vhost;

/// Indexing a table costs about as much as reading through it this many times, so it is put off until then.
const SCANS_BEFORE_INDEXING: usize = 100;
const LEAST_INDEXED: usize = 32;

/// Somewhere that a message can get to. Exchanges sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Node {
    Exchange(ExchangeId),
    Queue(QueueId),
}

/// A way from an exchange to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub to: Node,
    pub from: ExchangeId,
    /// A place among the conditions of `from`. The way to an alternate exchange has none.
    pub condition: Option<u32>,
}

/// One exchange. The default one has a condition for each queue's name.
#[derive(Default)]
pub struct Table<'a> {
    pub conditions: IndexSet<Condition<'a>, RandomState>,
    /// Places in `conditions` and where they lead, sorted.
    pub bindings: Vec<(u32, Node)>,
    /// Where a message goes if no condition matches.
    pub alternate: Option<ExchangeId>,
    /// Set for a hash or a plugin that has bindings.
    pub(super) picker: Option<Picker<'a>>,
    scans: Cell<usize>,
    index: RefCell<Option<Box<BindingIndex>>>,
    downstream: OnceCell<IndexSet<ExchangeId, RandomState>>,
}

/// Building one takes about as long as loading its routing tables did.
pub struct Graph<'a> {
    pub snapshot: &'a Snapshot,
    /// By [`ExchangeId::index`].
    tables: Vec<Table<'a>>,
    /// Sorted by where they lead.
    edges: OnceCell<Vec<Edge>>,
}

impl<'a> Graph<'a> {
    pub fn new(vhost: Vhost<'a>) -> Self {
        Self::edited(vhost, |_| false)
    }

    /// For questions that span two topologies. Hashes and plugins of one name are taken to pick alike in both, except
    /// for those that `is_edited` names.
    pub fn edited(Vhost { topology, snapshot }: Vhost<'a>, is_edited: impl Fn(&str) -> bool) -> Self {
        let slots = snapshot.exchanges().map(|(id, _)| id.index() + 1).max().unwrap_or(0);
        let mut graph = Self { snapshot, tables: Vec::new(), edges: OnceCell::new() };
        graph.tables.resize_with(slots, Table::default);
        for run in topology.bindings.chunk_by(|a, b| a.source == b.source) {
            graph.add_bindings(run, is_edited(&run[0].source));
        }
        for (id, exchange) in snapshot.exchanges() {
            let alternate = graph.alternate(exchange);
            let table = &mut graph.tables[id.index()];
            if exchange.name.is_empty() {
                for (id, queue) in snapshot.queues() {
                    table.add(Condition::Key(Pattern::exact(&queue.name)), Node::Queue(id));
                }
            } else if !table.always_picks() {
                table.alternate = alternate;
            }
            if let Some(alternate) = alternate.filter(|_| exchange.options.is_delayed()) {
                table.add(Condition::Delayed, Node::Exchange(alternate));
            }
            table.bindings.sort_unstable();
            table.bindings.dedup();
        }
        graph
    }

    /// Adds bindings that have one source.
    fn add_bindings(&mut self, bindings: &'a [Binding], is_edited: bool) {
        let (snapshot, source) = (self.snapshot, &*bindings[0].source);
        let Some(id) = snapshot.exchange_id(source) else { return };
        let (kind, table) = (&self.exchange(id).options.kind, &mut self.tables[id.index()]);
        let picker = Picker { is_edited, ..Picker::of(source, kind) };
        for binding in bindings {
            let to = match &binding.destination {
                Destination::Queue(name) => snapshot.queue_id(name).map(Node::Queue),
                Destination::Exchange(name) => snapshot.exchange_id(name).map(Node::Exchange),
            };
            let Some(to) = to else { continue };
            Condition::each_of(binding, kind, picker, |condition| table.add(condition, to));
        }
    }

    /// As an alternate, the default exchange knows no queue by name, and passes everything on to its own alternate.
    fn alternate(&self, exchange: &Exchange) -> Option<ExchangeId> {
        let name = match exchange.alternate()? {
            "" => self.exchange(self.snapshot.exchange_id("")?).alternate().filter(|name| !name.is_empty())?,
            name => name,
        };
        self.snapshot.exchange_id(name)
    }

    pub fn exchange(&self, id: ExchangeId) -> &'a Exchange {
        self.snapshot.exchange(id).expect("the id is from this snapshot")
    }

    pub fn table(&self, id: ExchangeId) -> &Table<'a> {
        &self.tables[id.index()]
    }

    /// What goes by the name of `node` in `other`.
    pub fn namesake(&self, node: Node, other: &Graph<'_>) -> Option<Node> {
        match node {
            Node::Exchange(id) => other.snapshot.exchange_id(&self.exchange(id).name).map(Node::Exchange),
            Node::Queue(id) => other.snapshot.queue_id(self.snapshot.queue_name(id)?).map(Node::Queue),
        }
    }

    pub fn edges_from(&self, from: ExchangeId) -> impl Iterator<Item = Edge> {
        let table = self.table(from);
        let bindings = table.bindings.iter().map(move |&(condition, to)| Edge { to, from, condition: Some(condition) });
        bindings.chain(table.alternate.map(|to| Edge { to: Node::Exchange(to), from, condition: None }))
    }

    pub fn edges_into(&self, node: Node) -> &[Edge] {
        let edges = self.edges.get_or_init(|| {
            let mut edges: Vec<_> = self.snapshot.exchanges().flat_map(|(id, _)| self.edges_from(id)).collect();
            edges.sort_unstable();
            edges
        });
        &edges[edges.partition_point(|edge| edge.to < node)..edges.partition_point(|edge| edge.to <= node)]
    }

    /// `from` and the exchanges that edges lead to from it, whatever their conditions, nearest first.
    pub fn downstream(
        &self,
        from: ExchangeId,
        budget: &Budget,
    ) -> Result<&IndexSet<ExchangeId, RandomState>, Undecided> {
        let known = &self.table(from).downstream;
        if let Some(exchanges) = known.get() {
            return Ok(exchanges);
        }
        let (mut exchanges, mut visited) = (IndexSet::from_iter([from]), 0);
        while let Some(&exchange) = exchanges.get_index(visited) {
            visited += 1;
            budget.spend(1 + self.table(exchange).bindings.len() / 16)?;
            exchanges.extend(self.edges_from(exchange).filter_map(|edge| edge.to.exchange()));
        }
        Ok(known.get_or_init(|| exchanges))
    }

    /// The exchanges [upstream](Self::upstream) of `node` that take publishes.
    pub fn entrances(&self, node: Node, budget: &Budget) -> Result<Vec<ExchangeId>, Undecided> {
        Ok(self.upstream(node, budget)?.into_iter().filter(|&id| !self.exchange(id).options.internal).collect())
    }

    /// The exchanges from which edges lead to `node`, or that are it, nearest first and the default one last.
    pub fn upstream(&self, node: Node, budget: &Budget) -> Result<Vec<ExchangeId>, Undecided> {
        let (mut nodes, mut visited) = (IndexSet::<_, RandomState>::from_iter([node]), 0);
        while let Some(&node) = nodes.get_index(visited) {
            visited += 1;
            let edges = self.edges_into(node);
            budget.spend(1 + edges.len() / 4)?;
            nodes.extend(edges.iter().map(|edge| Node::Exchange(edge.from)));
        }
        let mut exchanges: Vec<_> = nodes.into_iter().filter_map(Node::exchange).collect();
        exchanges.sort_by_key(|&id| self.exchange(id).name.is_empty());
        Ok(exchanges)
    }
}

impl Node {
    pub fn exchange(self) -> Option<ExchangeId> {
        if let Self::Exchange(id) = self { Some(id) } else { None }
    }
}

impl<'a> Table<'a> {
    fn add(&mut self, condition: Condition<'a>, to: Node) {
        if let Condition::Picked(pick) = &condition {
            self.picker = Some(pick.picker);
        }
        self.bindings.push((self.conditions.insert_full(condition).0 as u32, to));
    }

    pub fn condition(&self, place: u32) -> &Condition<'a> {
        &self.conditions[place as usize]
    }

    /// Whether a binding with this condition leads to `node`.
    pub fn binds(&self, condition: &Condition<'a>, node: Node) -> bool {
        self.conditions.get_index_of(condition).is_some_and(|place| self.leads_to(place as u32, node))
    }

    pub(super) fn leads_to(&self, condition: u32, node: Node) -> bool {
        self.bindings.binary_search(&(condition, node)).is_ok()
    }

    /// Where a condition leads: to exchanges first, and to at least one node.
    pub fn destinations(&self, condition: u32) -> impl Iterator<Item = Node> {
        let first = self.bindings.partition_point(|&(place, _)| place < condition);
        self.bindings[first..].iter().take_while(move |&&(place, _)| place == condition).map(|&(_, node)| node)
    }

    pub(super) fn always_picks(&self) -> bool {
        self.picker.is_some_and(|picker| picker.picks_one)
    }

    /// The places of the conditions that `message` matches, in order. Picks are left out.
    pub(super) fn matching(&self, message: &Publish) -> Vec<u32> {
        let is_worth_indexing = self.picker.is_none() && self.conditions.len() >= LEAST_INDEXED;
        if is_worth_indexing && self.scans.replace(self.scans.get() + 1) == SCANS_BEFORE_INDEXING {
            self.index.replace(self.build_index());
        }
        let mut index = self.index.borrow_mut();
        let found =
            index.as_mut().and_then(|it| it.matching("amq.fanout", &message.routing_key, &message.headers).ok());
        let mut places: Vec<u32> = match found {
            Some(found) => found.filter(|&place| place < self.conditions.len()).map(|place| place as u32).collect(),
            None => (0..).zip(&self.conditions).filter(|(_, it)| it.matches(message, &[])).map(|it| it.0).collect(),
        };
        places.retain(|&place| {
            *self.condition(place) != Condition::Delayed || leveret::explain::is_delayed(&message.headers)
        });
        places.sort_unstable();
        places
    }

    /// Each condition as a binding of its own, behind one fanout that leads to every type of exchange.
    fn build_index(&self) -> Option<Box<BindingIndex>> {
        let links = ["amq.direct", "amq.topic", "amq.headers"].map(|to| Binding::exchange("amq.fanout", to, ""));
        let bindings = self.conditions.iter().map(Condition::as_binding).chain(links).collect();
        BindingIndex::new(&Topology { bindings, ..Topology::default() }).ok().map(Box::new)
    }
}
