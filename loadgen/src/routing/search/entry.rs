//! Following an example through a graph.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::collections::hash_map;

use ahash::{AHashMap, RandomState};
use indexmap::IndexSet;
use leveret::{ExchangeId, ExchangeKind, Header, Headers};

use super::budget::{Budget, Undecided};
use super::condition::{BCC, CC, Condition, Pick, Picker};
use super::example::Example;
use super::graph::{Edge, Graph, Node};
use crate::routing::publish::Publish;

/// Where a message enters a graph, and how it is changed on the way in, as a dead letter is.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub graph: &'a Graph<'a>,
    /// It may be internal.
    pub exchange: ExchangeId,
    /// Replaces the routing key, `CC` and `BCC`.
    pub key: Option<&'a str>,
    /// Replace the message's headers of the same names.
    pub headers: &'a [Header<'static>],
}

/// What a message should reach, or keep away from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Node(Node),
    AnyQueue,
}

impl From<Node> for Target {
    fn from(node: Node) -> Self {
        Self::Node(node)
    }
}

/// What became of an example. The edges are those that it took, the last one first.
pub(super) enum Walk {
    Arrived(Vec<Edge>),
    /// It came to a hash for which it has no pick yet, and got to the target by no other way.
    Stalled(Vec<Edge>, ExchangeId),
    Missed,
}

impl PartialEq for Entry<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self.graph, other.graph)
            && (self.exchange, self.key, self.headers) == (other.exchange, other.key, other.headers)
    }
}

impl<'a> Entry<'a> {
    /// For a message that enters as it is.
    pub fn new(graph: &'a Graph<'a>, exchange: ExchangeId) -> Self {
        Self { graph, exchange, key: None, headers: &[] }
    }

    /// The nodes [behind](Self::behind) it where a message may end: queues, and plugins, whose doings are unknown.
    pub fn ends(self, budget: &Budget) -> Result<Vec<Node>, Undecided> {
        let is_plugin = |id| matches!(self.graph.exchange(id).options.kind, ExchangeKind::Plugin(_));
        Ok(self.behind(budget)?.filter(|node| node.exchange().is_none_or(is_plugin)).collect())
    }

    /// Its exchange and all that messages may get to from there, nearest first. Each edge is judged alone, so there may
    /// be no message that takes a whole way.
    pub fn behind(self, budget: &Budget) -> Result<impl Iterator<Item = Node> + use<>, Undecided> {
        let (mut nodes, mut visited) = (IndexSet::<_, RandomState>::from_iter([Node::Exchange(self.exchange)]), 0);
        while let Some(&node) = nodes.get_index(visited) {
            visited += 1;
            let Node::Exchange(exchange) = node else { continue };
            let table = self.graph.table(exchange);
            budget.spend(1 + table.bindings.len() / 4)?;
            let is_open = |place| self.key.is_none() || self.asks(table.condition(place)).is_some();
            let open = self.graph.edges_from(exchange).filter(|edge| edge.condition.is_none_or(is_open));
            nodes.extend(open.map(|edge| edge.to));
        }
        Ok(nodes.into_iter())
    }

    /// What `condition` asks of a message before it is changed. `None` if no message can match it afterwards.
    pub(super) fn asks(self, condition: &Condition<'a>) -> Option<Condition<'a>> {
        match (condition, self.key) {
            (Condition::Key(pattern), Some(key)) => pattern.matches(key).then_some(Condition::Always),
            (Condition::Picked(pick), key) => {
                Some(Condition::Picked(Box::new(Pick { picker: Picker { key, ..pick.picker }, ..**pick })))
            }
            (Condition::Headers(tests), _) => {
                let mut open = Vec::new();
                for test in tests {
                    match self.headers.iter().find(|(name, _)| name == test.name) {
                        Some((_, value)) if test.accepts(value) => {}
                        None if !self.drops(test.name) => open.push(*test),
                        _ => return None,
                    }
                }
                Condition::all(open)
            }
            _ => Some(condition.clone()),
        }
    }

    fn drops(self, header: &str) -> bool {
        self.key.is_some() && [CC, BCC].contains(&header)
    }

    fn changed(self, message: &Publish) -> Cow<'_, Publish> {
        if self.key.is_none() && self.headers.is_empty() {
            return Cow::Borrowed(message);
        }
        // Of two headers with one name, the first counts.
        let headers = self.headers.iter().chain(message.headers.iter().filter(|(name, _)| !self.drops(name)));
        let key = self.key.unwrap_or(&message.routing_key);
        Cow::Owned(Publish::new("", key).headers(headers.cloned().collect::<Headers>()))
    }

    /// The places of the conditions of `exchange` that `example` matches.
    pub(super) fn matching(self, exchange: ExchangeId, example: &Example<'a>) -> Vec<u32> {
        let table = self.graph.table(exchange);
        let mut places = table.matching(&self.changed(&example.message));
        let Some(picker) = table.picker else { return places };
        let picks = example.picks.iter().filter(|pick| pick.picker == Picker { key: self.key, ..picker });
        let place =
            |pick: &Pick<'a>| table.conditions.get_index_of(&Condition::Picked(Box::new(Pick { picker, ..*pick })));
        places.extend(picks.filter_map(place).map(|place| place as u32));
        places
    }

    /// Of all ways to `target`, finds one through the fewest alternates, since those have the most ways to be closed.
    pub(super) fn walk(self, example: &Example<'a>, target: Target, budget: &Budget) -> Result<Walk, Undecided> {
        let mut arrivals = Arrivals::default();
        let (mut pending, mut stalled) = (VecDeque::from([(self.exchange, None)]), None);
        while let Some((from, edge)) = pending.pop_front() {
            if !arrivals.note(from, edge) {
                continue;
            }
            if target == Node::Exchange(from).into() {
                return Ok(Walk::Arrived(arrivals.way(edge)));
            }
            let (table, matched) = (self.graph.table(from), self.matching(from, example));
            budget.spend(4 + matched.len())?;
            for &place in &matched {
                let edge = |to| Edge { to, from, condition: Some(place) };
                let end = match target {
                    Target::Node(node) => table.leads_to(place, node).then_some(node),
                    Target::AnyQueue => table.destinations(place).find(|node| node.exchange().is_none()),
                };
                if let Some(end) = end {
                    return Ok(Walk::Arrived(arrivals.way(Some(edge(end)))));
                }
                for to in table.destinations(place).map_while(Node::exchange) {
                    budget.spend(1)?;
                    pending.push_front((to, Some(edge(Node::Exchange(to)))));
                }
            }
            match table.alternate {
                _ if !matched.is_empty() => {}
                Some(to) => pending.push_back((to, Some(Edge { to: Node::Exchange(to), from, condition: None }))),
                None if table.always_picks() => stalled = stalled.or(Some((edge, from))),
                None => {}
            }
        }
        Ok(stalled.map_or(Walk::Missed, |(edge, hash)| Walk::Stalled(arrivals.way(edge), hash)))
    }
}

/// The edge by which a walk first came to each exchange.
#[derive(Default)]
struct Arrivals(AHashMap<ExchangeId, Option<Edge>>);

impl Arrivals {
    /// Returns whether the exchange is new.
    fn note(&mut self, exchange: ExchangeId, edge: Option<Edge>) -> bool {
        let hash_map::Entry::Vacant(slot) = self.0.entry(exchange) else { return false };
        slot.insert(edge);
        true
    }

    fn way(&self, last: Option<Edge>) -> Vec<Edge> {
        std::iter::successors(last, |edge| self.0[&edge.from]).collect()
    }
}
