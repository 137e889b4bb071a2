//! What a drawing shows: the busiest exchanges and queues and those with findings, and the rest in groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use ahash::{AHashMap, AHashSet};
use leveret::{Binding, Destination, ExchangeId, QueueId, Snapshot, Topology};

use super::flow::{AtExchange, Flow, Target};
use crate::check::{Finding, Severity};
use crate::describe;
use crate::terminal::thousands;

const MOST_EXCHANGES: usize = 16;
/// A topology with more queues than this is abridged to [`SAMPLED_QUEUES`].
const MOST_QUEUES: usize = 48;
const SAMPLED_QUEUES: usize = 24;
/// Bindings quoted for one edge.
const QUOTED: usize = 4;

/// A finding's number in the list, and its severity.
pub type Mark = (usize, Severity);

#[derive(Default)]
pub struct ExchangeNode {
    pub name: String,
    /// Its type; none for a group.
    pub kind: Option<String>,
    pub traffic: AtExchange,
    pub marks: Vec<Mark>,
}

#[derive(Default)]
pub struct QueueNode {
    pub name: String,
    pub is_group: bool,
    pub copies: u64,
    pub marks: Vec<Mark>,
}

/// An edge's far end, as an index into the graph's queues or exchanges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Queue(usize),
    Exchange(usize),
    Alternate(usize),
}

/// All the bindings between two nodes.
#[derive(Default)]
pub struct Edge {
    pub messages: u64,
    pub bindings: usize,
    /// What the first few of them test.
    pub conditions: Vec<String>,
    pub marked: Option<Severity>,
}

/// Nodes come busiest first, and groups last.
pub struct Graph {
    pub exchanges: Vec<ExchangeNode>,
    pub queues: Vec<QueueNode>,
    /// By the index of the source exchange.
    pub edges: BTreeMap<(usize, End), Edge>,
    pub abridged: bool,
}

impl Graph {
    pub fn new(topology: &Topology, snapshot: &Snapshot, flow: &Flow, findings: &[&Finding]) -> Self {
        let graph = Self { exchanges: Vec::new(), queues: Vec::new(), edges: BTreeMap::new(), abridged: false };
        let mut builder = Builder { snapshot, flow, graph, exchanges: AHashMap::new(), queues: AHashMap::new() };
        let connections = connections(topology, snapshot, flow);
        builder.add_exchanges(&connections, findings);
        builder.add_queues(findings);
        builder.add_edges(&connections);
        (1..).zip(findings).for_each(|(number, finding)| builder.mark(number, finding));
        builder.graph
    }
}

/// Every binding, and every edge that needs none: to an alternate exchange, or from the default exchange.
fn connections<'a>(topology: &'a Topology, snapshot: &Snapshot, flow: &Flow) -> Vec<Connection<'a>> {
    let bound = topology.bindings.iter().filter_map(|binding| {
        let target = match &binding.destination {
            Destination::Queue(name) => Target::Queue(snapshot.queue_id(name)?),
            Destination::Exchange(name) => Target::Exchange(snapshot.exchange_id(name)?),
        };
        Some((snapshot.exchange_id(&binding.source)?, target, Some(binding)))
    });
    let alternates = snapshot
        .exchanges()
        .filter_map(|(id, exchange)| Some((id, Target::Alternate(snapshot.exchange_id(exchange.alternate()?)?), None)));
    let default = snapshot.exchange_id("");
    let by_name = flow.edges.keys().filter(|(source, _)| Some(*source) == default);
    bound.chain(alternates).chain(by_name.map(|&(source, target)| (source, target, None))).collect()
}

type Connection<'a> = (ExchangeId, Target, Option<&'a Binding>);

struct Builder<'a> {
    snapshot: &'a Snapshot,
    flow: &'a Flow,
    graph: Graph,
    /// The node of each exchange that takes part, which may be the group.
    exchanges: AHashMap<ExchangeId, usize>,
    /// The node of each queue that has its own.
    queues: AHashMap<QueueId, usize>,
}

impl Builder<'_> {
    fn add_exchanges(&mut self, connections: &[Connection<'_>], findings: &[&Finding]) {
        let traffic = |id| self.flow.exchanges.get(&id).copied().unwrap_or_default();
        let mut connected: AHashSet<ExchangeId> = self.flow.exchanges.keys().copied().collect();
        for &(source, target, _) in connections {
            connected.insert(source);
            if let Target::Exchange(id) | Target::Alternate(id) = target {
                connected.insert(id);
            }
        }
        let candidates = self.snapshot.exchanges().filter(|(id, it)| !it.is_predeclared() || connected.contains(id));
        let candidates: Vec<_> = candidates.map(|(id, _)| (Reverse(traffic(id).arrived), id)).collect();
        let marked = findings.iter().filter_map(|finding| self.snapshot.exchange_id(finding.exchange.as_ref()?));
        let (shown, grouped) = pick(candidates, marked, MOST_EXCHANGES);

        for (id, exchange) in shown.iter().filter_map(|&id| Some((id, self.snapshot.exchange(id)?))) {
            self.exchanges.insert(id, self.graph.exchanges.len());
            let name = if exchange.name.is_empty() { "(default)" } else { &exchange.name }.to_owned();
            let kind = Some(exchange.options.kind.to_string());
            self.graph.exchanges.push(ExchangeNode { name, kind, traffic: traffic(id), marks: Vec::new() });
        }
        if !grouped.is_empty() {
            let mut group = ExchangeNode { name: more(grouped.len(), "exchange"), ..Default::default() };
            for id in grouped {
                self.exchanges.insert(id, shown.len());
                group.traffic.published += traffic(id).published;
            }
            self.graph.exchanges.push(group);
            self.graph.abridged = true;
        }
    }

    fn add_queues(&mut self, findings: &[&Finding]) {
        let copies = |id: QueueId| self.flow.queues[id.index()];
        let candidates: Vec<_> = self.snapshot.queues().map(|(id, _)| (Reverse(copies(id)), id)).collect();
        let marked = findings.iter().filter_map(|finding| self.snapshot.queue_id(finding.queue.as_ref()?));
        let room = if candidates.len() <= MOST_QUEUES { MOST_QUEUES } else { SAMPLED_QUEUES };
        let (shown, grouped) = pick(candidates, marked, room);
        self.graph.abridged |= !grouped.is_empty();
        for id in shown {
            self.queues.insert(id, self.graph.queues.len());
            let name = self.snapshot.queue_name(id).unwrap_or_default().to_owned();
            self.graph.queues.push(QueueNode { name, copies: copies(id), ..Default::default() });
        }
    }

    /// Queues without a node of their own form a group for each exchange node that leads to them.
    fn add_edges(&mut self, connections: &[Connection<'_>]) {
        let mut groups = BTreeMap::<usize, (Edge, AHashSet<QueueId>)>::new();
        let mut counted = AHashSet::new();
        for &(source, target, binding) in connections {
            let from = self.exchanges[&source];
            let edge = match target {
                Target::Queue(id) if !self.queues.contains_key(&id) => {
                    let (edge, members) = groups.entry(from).or_default();
                    members.insert(id);
                    edge
                }
                Target::Queue(id) => self.graph.edges.entry((from, End::Queue(self.queues[&id]))).or_default(),
                // Edges within the group of exchanges are not drawn.
                Target::Exchange(id) | Target::Alternate(id) if id != source && self.exchanges[&id] == from => continue,
                Target::Exchange(id) => self.graph.edges.entry((from, End::Exchange(self.exchanges[&id]))).or_default(),
                Target::Alternate(id) => {
                    self.graph.edges.entry((from, End::Alternate(self.exchanges[&id]))).or_default()
                }
            };
            if let Some(messages) = self.flow.edges.get(&(source, target)).filter(|_| counted.insert((source, target)))
            {
                edge.messages += messages;
            }
            if let (Some(binding), Some(exchange)) = (binding, self.snapshot.exchange(source)) {
                edge.bindings += 1;
                if edge.conditions.len() < QUOTED {
                    edge.conditions.push(describe::condition(binding, &exchange.options.kind));
                }
            }
        }
        for (from, (edge, members)) in groups {
            let name = more(members.len(), "queue");
            self.graph.queues.push(QueueNode { name, is_group: true, copies: edge.messages, marks: Vec::new() });
            self.graph.edges.insert((from, End::Queue(self.graph.queues.len() - 1)), edge);
        }
    }

    /// A finding about a binding marks its edge and its queue; any other marks the exchange or queue that it names.
    fn mark(&mut self, number: usize, finding: &Finding) {
        let exchange = finding.exchange.as_ref().and_then(|name| self.exchanges.get(&self.snapshot.exchange_id(name)?));
        let queue = finding.queue.as_ref().and_then(|name| self.queues.get(&self.snapshot.queue_id(name)?));
        let mark = (number, finding.severity);
        match (exchange, queue) {
            (_, Some(&queue)) => {
                self.graph.queues[queue].marks.push(mark);
                if let Some(edge) = exchange.and_then(|&from| self.graph.edges.get_mut(&(from, End::Queue(queue)))) {
                    edge.marked.get_or_insert(finding.severity);
                }
            }
            (Some(&exchange), None) => self.graph.exchanges[exchange].marks.push(mark),
            (None, None) => {}
        }
    }
}

/// Splits `candidates` into `room` to show, busiest first, and the rest. `marked` ones get a third of the room.
fn pick<Id: Copy + Ord + Hash>(
    mut candidates: Vec<(Reverse<u64>, Id)>,
    marked: impl Iterator<Item = Id>,
    room: usize,
) -> (Vec<Id>, Vec<Id>) {
    candidates.sort_unstable();
    let ranked = candidates.into_iter().map(|(_, id)| id);
    let mut shown: AHashSet<Id> = marked.take(room / 3).collect();
    ranked.partition(|&id| shown.contains(&id) || (shown.len() < room && shown.insert(id)))
}

fn more(count: usize, noun: &str) -> String {
    format!("{} more {noun}{}", thousands(count as u64), if count == 1 { "" } else { "s" })
}
