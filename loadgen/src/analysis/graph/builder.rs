//! Picks what a diagram shows: the busiest exchanges and queues and those with findings, and the rest in groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use ahash::{AHashMap, AHashSet};
use leveret::{Binding, Destination, ExchangeId, QueueId};

use super::diagram::{Caption, DeadLetters, Diagram, Edge, End, ExchangeNode, Flow, QueueNode, Role, Target};
use super::focus::Focus;
use super::labels;
use crate::routing::search::Node;
use crate::routing::vhost::Vhost;
use crate::support::terminal::counted;

/// How much is drawn.
#[derive(Clone, Copy)]
pub struct Room {
    pub exchanges: usize,
    /// With more queues than this, half as many are shown.
    pub queues: usize,
    /// Conditions quoted on one edge.
    pub conditions: usize,
}

impl Room {
    pub const ALL: Self = Self { exchanges: usize::MAX, queues: usize::MAX, conditions: usize::MAX };
}

/// Something to mark with a number.
pub struct Finding<'a> {
    pub exchange: Option<&'a str>,
    pub queue: Option<&'a str>,
    /// The class that colours it.
    pub class: &'static str,
}

/// All that goes into a diagram.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub vhost: Vhost<'a>,
    pub focus: Option<&'a Focus>,
    pub flow: Option<&'a Flow>,
    pub findings: &'a [Finding<'a>],
}

/// A binding, or an edge that needs none: to an alternate exchange, or from the default exchange.
type Connection<'a> = (ExchangeId, Target, Option<&'a Binding>);

impl<'a> Subject<'a> {
    pub fn diagram(self, room: Room) -> Diagram {
        let diagram = Diagram { has_traffic: self.flow.is_some(), ..Diagram::default() };
        let (exchanges, missing, queues) = Default::default();
        let no_flow = Flow::default();
        let flow = self.flow.unwrap_or(&no_flow);
        let mut builder = Builder { subject: self, flow, room, diagram, exchanges, missing, queues };
        let connections = builder.connections();
        builder.add_exchanges(&connections);
        builder.add_queues();
        builder.add_edges(&connections);
        (1..).zip(self.findings).for_each(|(number, finding)| builder.mark(number, finding));
        builder.diagram
    }

    fn has(self, node: Node) -> bool {
        self.focus.is_none_or(|focus| focus.nodes.contains(&node))
    }

    fn role(self, node: Node) -> Role {
        if self.focus.is_some_and(|focus| focus.centres.contains(&node)) { Role::Focus } else { Role::Declared }
    }

    fn centres(self) -> impl Iterator<Item = Node> {
        self.focus.into_iter().flat_map(|focus| focus.centres.iter().copied())
    }

    fn queues(self) -> impl Iterator<Item = QueueId> {
        self.vhost.snapshot.queues().map(|(id, _)| id).filter(move |&id| self.has(Node::Queue(id)))
    }
}

struct Builder<'a> {
    subject: Subject<'a>,
    flow: &'a Flow,
    room: Room,
    diagram: Diagram,
    /// The node of each exchange that takes part, which may be the group.
    exchanges: AHashMap<ExchangeId, usize>,
    missing: AHashMap<&'a str, usize>,
    /// The node of each queue that has its own.
    queues: AHashMap<QueueId, usize>,
}

impl<'a> Builder<'a> {
    fn connections(&self) -> Vec<Connection<'a>> {
        let (subject, Vhost { topology, snapshot }) = (self.subject, self.subject.vhost);
        let bound = topology.bindings.iter().filter_map(|binding| {
            let target = match &binding.destination {
                Destination::Queue(name) => Target::Queue(snapshot.queue_id(name)?),
                Destination::Exchange(name) => Target::Exchange(snapshot.exchange_id(name)?),
            };
            Some((snapshot.exchange_id(&binding.source)?, target, Some(binding)))
        });
        let alternates = snapshot.exchanges().filter_map(|(id, exchange)| {
            Some((id, Target::Alternate(snapshot.exchange_id(exchange.alternate()?)?), None))
        });
        let default = snapshot.exchange_id("").expect("every topology has the default exchange");
        let published = self.flow.edges.keys().filter(|(source, _)| *source == default).map(|&(_, target)| target);
        let dead_lettered = subject.queues().filter_map(|queue| match subject.vhost.dead_letter_route(queue)? {
            ("", Some(key)) => snapshot.queue_id(key).map(Target::Queue),
            _ => None,
        });
        let by_name = published.chain(dead_lettered).map(|target| (default, target, None));
        let is_shown = |&(source, target, _): &Connection| {
            let end = match target {
                Target::Queue(id) => Node::Queue(id),
                Target::Exchange(id) | Target::Alternate(id) => Node::Exchange(id),
            };
            subject.has(Node::Exchange(source)) && subject.has(end)
        };
        bound.chain(alternates).chain(by_name).filter(is_shown).collect()
    }

    /// The exchanges that every topology has take part only if something uses them.
    fn exchanges_in_use(&self, connections: &[Connection<'_>]) -> Vec<ExchangeId> {
        let (subject, snapshot) = (self.subject, self.subject.vhost.snapshot);
        let mut used: AHashSet<ExchangeId> = self.flow.exchanges.keys().copied().collect();
        used.extend(subject.centres().filter_map(Node::exchange));
        used.extend(
            subject.queues().filter_map(|queue| snapshot.exchange_id(subject.vhost.dead_letter_route(queue)?.0)),
        );
        for &(source, target, _) in connections {
            used.insert(source);
            if let Target::Exchange(id) | Target::Alternate(id) = target {
                used.insert(id);
            }
        }
        let in_use = snapshot.exchanges().filter(|(id, exchange)| !exchange.is_predeclared() || used.contains(id));
        in_use.map(|(id, _)| id).filter(|&id| subject.has(Node::Exchange(id))).collect()
    }

    fn add_exchanges(&mut self, connections: &[Connection<'_>]) {
        let (subject, snapshot, flow) = (self.subject, self.subject.vhost.snapshot, self.flow);
        let traffic = |id| flow.exchanges.get(&id).copied().unwrap_or_default();
        let candidates = self.exchanges_in_use(connections).into_iter().map(|id| (Reverse(traffic(id).arrived), id));
        let marked = subject.findings.iter().filter_map(|finding| snapshot.exchange_id(finding.exchange?));
        let favoured = subject.centres().filter_map(Node::exchange).chain(marked);
        let (shown, grouped) = pick(candidates.collect(), favoured, self.room.exchanges);

        let shown: Vec<_> = shown.into_iter().filter_map(|id| Some((id, snapshot.exchange(id)?))).collect();
        for &(id, exchange) in &shown {
            let (name, details) = (labels::exchange_name(&exchange.name), labels::exchange_details(exchange));
            let caption = Caption { name, details, role: subject.role(Node::Exchange(id)), marks: Vec::new() };
            self.exchanges.insert(id, self.diagram.exchanges.len());
            self.diagram.exchanges.push(ExchangeNode { caption, traffic: traffic(id) });
        }
        if !grouped.is_empty() {
            let mut node = ExchangeNode { caption: group(grouped.len(), "more exchange"), ..Default::default() };
            for id in grouped {
                self.exchanges.insert(id, shown.len());
                node.traffic.published += traffic(id).published;
            }
            self.diagram.exchanges.push(node);
            self.diagram.abridged = true;
        }
        for (from, (_, exchange)) in shown.into_iter().enumerate() {
            if let Some(name) = exchange.alternate().filter(|name| snapshot.exchange_id(name).is_none()) {
                let end = End::Alternate(self.missing(name));
                self.diagram.edges.insert((from, end), Edge::default());
            }
        }
    }

    /// The node for an exchange that does not exist.
    fn missing(&mut self, name: &'a str) -> usize {
        *self.missing.entry(name).or_insert_with(|| {
            let (name, details) = (labels::exchange_name(name), "does not exist".to_owned());
            let caption = Caption { name, details, role: Role::Missing, marks: Vec::new() };
            self.diagram.exchanges.push(ExchangeNode { caption, ..Default::default() });
            self.diagram.exchanges.len() - 1
        })
    }

    fn add_queues(&mut self) {
        let (subject, snapshot, flow) = (self.subject, self.subject.vhost.snapshot, self.flow);
        let copies = |id: QueueId| flow.queues.get(id.index()).copied().unwrap_or(0);
        let candidates: Vec<_> = subject.queues().map(|id| (Reverse(copies(id)), id)).collect();
        let marked = subject.findings.iter().filter_map(|finding| snapshot.queue_id(finding.queue?));
        let centres = subject.centres().filter_map(|node| if let Node::Queue(id) = node { Some(id) } else { None });
        let room = if candidates.len() <= self.room.queues { self.room.queues } else { self.room.queues / 2 };
        let (shown, grouped) = pick(candidates, centres.chain(marked), room);
        self.diagram.abridged |= !grouped.is_empty();

        for id in shown {
            let name = labels::visible(snapshot.queue_name(id).unwrap_or_default());
            let details = snapshot.queue_settings(id).map(labels::queue_details).unwrap_or_default();
            let caption = Caption { name, details, role: subject.role(Node::Queue(id)), marks: Vec::new() };
            let dead_letters = subject.vhost.dead_letter_route(id).and_then(|(name, key)| {
                let exchange = match snapshot.exchange_id(name) {
                    Some(exchange) => *self.exchanges.get(&exchange)?,
                    None => self.missing(name),
                };
                Some(DeadLetters { exchange, key: key.map(labels::visible) })
            });
            self.queues.insert(id, self.diagram.queues.len());
            self.diagram.queues.push(QueueNode { caption, copies: copies(id), dead_letters });
        }
    }

    /// Queues without a node of their own form a group for each exchange node that leads to them.
    fn add_edges(&mut self, connections: &[Connection<'_>]) {
        let (vhost, edges) = (self.subject.vhost, &mut self.diagram.edges);
        let mut groups = BTreeMap::<usize, (Edge, AHashSet<QueueId>)>::new();
        let mut seen = AHashSet::new();
        for &(source, target, binding) in connections {
            let from = self.exchanges[&source];
            let edge = match target {
                Target::Queue(id) if !self.queues.contains_key(&id) => {
                    let (edge, members) = groups.entry(from).or_default();
                    members.insert(id);
                    edge
                }
                Target::Queue(id) => edges.entry((from, End::Queue(self.queues[&id]))).or_default(),
                // Edges within the group of exchanges are not drawn.
                Target::Exchange(id) | Target::Alternate(id) if id != source && self.exchanges[&id] == from => continue,
                Target::Exchange(id) => edges.entry((from, End::Exchange(self.exchanges[&id]))).or_default(),
                Target::Alternate(id) => edges.entry((from, End::Alternate(self.exchanges[&id]))).or_default(),
            };
            edge.messages +=
                self.flow.edges.get(&(source, target)).filter(|_| seen.insert((source, target))).unwrap_or(&0);
            if let Some(binding) = binding {
                edge.bindings += 1;
                if edge.conditions.len() < self.room.conditions {
                    edge.conditions.extend(labels::condition(binding, vhost.kind_of(binding)));
                } else {
                    edge.unquoted += 1;
                }
            }
        }
        for (from, (edge, members)) in groups {
            let caption = group(members.len(), "more queue");
            self.diagram.queues.push(QueueNode { caption, copies: edge.messages, dead_letters: None });
            edges.insert((from, End::Queue(self.diagram.queues.len() - 1)), edge);
        }
    }

    /// A finding about a binding marks its edge and its queue; any other marks the exchange or queue that it names.
    fn mark(&mut self, number: usize, finding: &Finding<'_>) {
        let (snapshot, diagram) = (self.subject.vhost.snapshot, &mut self.diagram);
        let exchange = finding.exchange.and_then(|name| self.exchanges.get(&snapshot.exchange_id(name)?));
        let queue = finding.queue.and_then(|name| self.queues.get(&snapshot.queue_id(name)?));
        let mark = (number, finding.class);
        match (exchange, queue) {
            (_, Some(&queue)) => {
                diagram.queues[queue].caption.marks.push(mark);
                if let Some(edge) = exchange.and_then(|&from| diagram.edges.get_mut(&(from, End::Queue(queue)))) {
                    edge.marked.get_or_insert(finding.class);
                }
            }
            (Some(&exchange), None) => diagram.exchanges[exchange].caption.marks.push(mark),
            (None, None) => {}
        }
    }
}

/// Splits `candidates` into `room` to show, busiest first, and the rest. `favoured` ones get a third of the room.
fn pick<Id: Copy + Ord + Hash>(
    mut candidates: Vec<(Reverse<u64>, Id)>,
    favoured: impl Iterator<Item = Id>,
    room: usize,
) -> (Vec<Id>, Vec<Id>) {
    candidates.sort_unstable();
    let ranked = candidates.into_iter().map(|(_, id)| id);
    let mut shown: AHashSet<Id> = favoured.take(room / 3).collect();
    ranked.partition(|&id| shown.contains(&id) || (shown.len() < room && shown.insert(id)))
}

fn group(count: usize, noun: &str) -> Caption {
    Caption { name: counted(count, noun), role: Role::Group, ..Caption::default() }
}
