//! The ways in which a message can come to each exchange.
//!
//! A breadth-first search starts at every exchange one may publish to and follows exchange bindings and alternates,
//! merging what each hop demands. An exchange keeps a bounded number of approaches, so the cost is linear in the
//! bindings. Whether an alternate is taken or a hash falls right cannot be stated as a demand: such messages are drawn
//! at random and tried on the real router.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use leveret::explain::Hop;
use leveret::{Binding, Destination, Exchange, ExchangeKind, Router, Snapshot, Topology};
use rand::Rng;
use rand::rngs::SmallRng;

use super::conditions::{Conditions, Licence};
use crate::routing::Publish;
use crate::routing::search::{Condition, Pattern, Picker, Test};

/// Merges that the search may spend, shared out among the bindings.
const MERGE_BUDGET: usize = 4_000_000;
/// Messages drawn in the hope that one misses every binding of an exchange.
const ATTEMPTS: usize = 6;
/// The most that are drawn for a path through a hash exchange.
const MOST_ATTEMPTS: usize = 4096;

/// How many roundabout paths that depend on chance are tried for each exchange.
const GAMBLES: usize = 8;

/// A way out of an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exit {
    /// An index into the topology's bindings.
    Binding(usize),
    /// The alternate of the node with this index.
    Alternate(usize),
}

/// A path from an exchange one may publish to, and what a message needs to follow it.
#[derive(Clone, Debug)]
pub struct Approach<'a> {
    entry: usize,
    pub node: usize,
    pub conditions: Conditions<'a>,
    /// The approach that this one extends, and how.
    pub from: Option<(usize, Exit)>,
    /// How many draws may be needed, if chance plays a part.
    attempts: Option<usize>,
}

impl Approach<'_> {
    /// Whether every message that meets the conditions takes this path.
    pub fn is_certain(&self) -> bool {
        self.attempts.is_none()
    }
}

/// An exchange in the graph.
pub struct Node<'a> {
    pub exchange: &'a Exchange,
    /// Indexes into the topology's bindings.
    pub to_queues: Vec<usize>,
    /// With the node that each leads to.
    pub onward: Vec<(Exit, usize)>,
    /// Indexes into [`Paths::approaches`], shortest first.
    pub approaches: Vec<usize>,
    /// The sum of a hash exchange's weights.
    pub buckets: usize,
}

impl Node<'_> {
    pub fn is_hash(&self) -> bool {
        self.exchange.options.kind.is_hash()
    }
}

pub struct Paths<'a> {
    pub topology: &'a Topology,
    pub nodes: Vec<Node<'a>>,
    pub approaches: Vec<Approach<'a>>,
    /// A message that meets a plugin exchange anywhere is refused, so then every message has to be tried.
    has_plugins: bool,
    /// Loaded only if a message has to be tried.
    snapshot: OnceCell<Arc<Snapshot>>,
}

fn weight(binding: &Binding) -> usize {
    binding.key.trim().parse().unwrap_or(1).max(1)
}

impl<'a> Paths<'a> {
    /// `predeclared` stand in for the exchanges that `topology` need not list.
    pub fn search(topology: &'a Topology, predeclared: &'a [Exchange], licence: Licence, rng: &mut SmallRng) -> Self {
        let nodes = graph(topology, predeclared);
        let has_plugins = nodes.iter().any(|node| matches!(node.exchange.options.kind, ExchangeKind::Plugin(_)));
        let mut paths = Self { topology, nodes, approaches: Vec::new(), has_plugins, snapshot: OnceCell::new() };
        for node in 0..paths.nodes.len() {
            let exchange = paths.nodes[node].exchange;
            // The default exchange delivers by name, and never takes its alternate when it is published to.
            if !exchange.options.internal && !exchange.name.is_empty() {
                let start =
                    Approach { entry: node, node, conditions: Conditions::default(), from: None, attempts: None };
                paths.keep(start);
            }
        }
        // Plain approaches come first, so that odd ones only take the room that is left.
        let mut seen = AHashSet::new();
        for step in Licence::up_to(licence) {
            paths.spread(step, &mut seen, rng);
        }
        paths
    }

    fn keep(&mut self, approach: Approach<'a>) -> usize {
        self.nodes[approach.node].approaches.push(self.approaches.len());
        self.approaches.push(approach);
        self.approaches.len() - 1
    }

    fn spread(&mut self, licence: Licence, seen: &mut AHashSet<(usize, usize, Conditions<'a>)>, rng: &mut SmallRng) {
        let share = (MERGE_BUDGET / self.topology.bindings.len().max(1)).clamp(4, 256);
        let room = share.min(MERGE_BUDGET / 64 / self.nodes.len()).max(2) * (licence as usize + 1);
        let mut waiting: VecDeque<_> = (0..self.approaches.len()).collect();
        let mut gambles = vec![0; self.nodes.len()];
        while let Some(index) = waiting.pop_front() {
            let source = self.approaches[index].node;
            for (exit, node) in self.nodes[source].onward.clone() {
                // Nothing odd is needed for an exchange that takes publishes itself.
                let Exchange { name, options, .. } = self.nodes[node].exchange;
                let is_needed = licence == Licence::OneKey || options.internal || name.is_empty();
                if !is_needed || self.nodes[node].approaches.len() >= room || self.passes_through(index, node) {
                    continue;
                }
                for longer in self.extend(index, exit, node, licence) {
                    // Paths that leave nothing to chance are interchangeable; others depend on where they began.
                    let origin = if longer.is_certain() { usize::MAX } else { longer.entry };
                    let is_gamble = !longer.is_certain() && self.approaches[index].from.is_some();
                    if (is_gamble && gambles[node] == GAMBLES)
                        || !seen.insert((node, origin, longer.conditions.clone()))
                    {
                        continue;
                    }
                    gambles[node] += usize::from(is_gamble);
                    if longer.is_certain() || self.draw(&longer, &longer.conditions, None, rng).is_some() {
                        waiting.push_back(self.keep(longer));
                    }
                }
            }
        }
    }

    /// Whether one of the last few hops of the approach is `node`. Longer cycles end when their conditions repeat.
    fn passes_through(&self, index: usize, node: usize) -> bool {
        self.hops(index).take(16).any(|approach| approach.node == node)
    }

    /// The approach with this index, then each shorter one that it extends.
    fn hops(&self, index: usize) -> impl Iterator<Item = &Approach<'a>> {
        let earlier = |approach: &&Approach| approach.from.map(|(index, _)| &self.approaches[index]);
        std::iter::successors(Some(&self.approaches[index]), earlier)
    }

    /// The ways to go on from the approach with this index by `exit`, which leads to `node`.
    pub fn extend(&self, index: usize, exit: Exit, node: usize, licence: Licence) -> Vec<Approach<'a>> {
        let approach = &self.approaches[index];
        let source = &self.nodes[approach.node];
        let (demands, attempts) = match exit {
            Exit::Alternate(_) => (vec![Conditions::default()], approach.attempts.or(Some(ATTEMPTS))),
            Exit::Binding(binding) if source.is_hash() => {
                let odds = source.buckets.div_ceil(weight(&self.topology.bindings[binding]));
                let attempts =
                    approach.attempts.unwrap_or(ATTEMPTS).saturating_mul(odds.saturating_mul(6)).min(MOST_ATTEMPTS);
                (vec![Conditions::default()], Some(attempts))
            }
            Exit::Binding(binding) => (self.demands(approach.node, binding), approach.attempts),
        };
        let merged = demands.iter().filter_map(|demand| self.leave(approach, demand, licence));
        let from = Some((index, exit));
        merged.map(|conditions| Approach { entry: approach.entry, node, conditions, from, attempts }).collect()
    }

    /// The nearest way on from `approach` to a queue: all that it demands, and the exits that it takes.
    /// Each binding that is tried takes one of the `merges`.
    pub fn on_to_a_queue(&self, approach: &Approach<'a>, merges: &mut usize) -> Option<(Conditions<'a>, Vec<Exit>)> {
        let mut merge = |step: &Approach<'a>, binding| {
            *merges = merges.checked_sub(1)?;
            Some(self.demands(step.node, binding).iter().find_map(|demand| self.leave(step, demand, Licence::OneKey)))
        };
        // Here `from` is an index into `steps`.
        let (mut steps, mut visited) =
            (vec![Approach { from: None, ..approach.clone() }], AHashSet::from([approach.node]));
        let mut index = 0;
        while let Some(step) = steps.get(index).cloned() {
            let node = &self.nodes[step.node];
            for &binding in &node.to_queues {
                if let Some(conditions) = merge(&step, binding)? {
                    let hops = std::iter::successors(step.from, |&(earlier, _)| steps[earlier].from);
                    return Some((conditions, hops.map(|(_, exit)| exit).collect()));
                }
            }
            for &(exit, next) in if node.is_hash() { &[][..] } else { &node.onward } {
                if let Exit::Binding(binding) = exit
                    && let Some(conditions) = merge(&step, binding)?
                    && visited.insert(next)
                {
                    steps.push(Approach { node: next, conditions, from: Some((index, exit)), ..step });
                }
            }
            index += 1;
        }
        None
    }

    /// Every way to match `binding`, which starts at `node`. There is none through a plugin, whose rules are unknown.
    pub fn demands(&self, node: usize, binding: usize) -> Vec<Conditions<'a>> {
        let (binding, kind) = (&self.topology.bindings[binding], &self.nodes[node].exchange.options.kind);
        let mut demands = Vec::with_capacity(1);
        Condition::each_of(binding, kind, Picker::of(&binding.source, kind), |condition| match condition {
            Condition::Picked(_) if !kind.is_hash() => {}
            // A path through a `#` is kept apart from one through a fanout, so that both get traffic.
            Condition::Always if *kind == ExchangeKind::Topic => {
                demands.push(Conditions::of(Condition::Key(Pattern::EVERY_KEY)))
            }
            condition => demands.push(Conditions::of(condition)),
        });
        demands
    }

    /// What it takes to follow `approach` and then meet `demand` at its last exchange.
    pub fn leave(&self, approach: &Approach<'a>, demand: &Conditions<'a>, licence: Licence) -> Option<Conditions<'a>> {
        let (node, conditions) = (&self.nodes[approach.node], approach.conditions.and(demand, licence)?);
        match node.exchange.options.arguments.get("hash-header").and_then(|name| name.as_str()) {
            Some(name) if node.is_hash() => conditions.and_tests(&[Test { name, value: None }]),
            _ => Some(conditions),
        }
    }

    /// A message that meets `conditions` and follows `approach`. `stretch` is the wished-for number of words per `#`.
    pub fn draw(
        &self,
        approach: &Approach,
        conditions: &Conditions,
        stretch: Option<usize>,
        rng: &mut SmallRng,
    ) -> Option<Publish> {
        let stretch = stretch.unwrap_or_else(|| rng.random_range(1..=2));
        let first = self.draw_blindly(approach, conditions, stretch, false, rng);
        if approach.is_certain() && !self.has_plugins {
            return Some(first);
        }
        // Short of a hash, only a key's length decides what it matches.
        let attempts = approach.attempts.unwrap_or(ATTEMPTS);
        let attempts = if attempts <= ATTEMPTS && conditions.is_rigid() { 0 } else { attempts };
        let others = (0..attempts).map(|attempt| {
            // A hash reads the routing key alone, so as a last resort the demanded keys move to CC.
            let free_key = attempts > ATTEMPTS && attempt >= attempts / 2;
            self.draw_blindly(approach, conditions, attempt % ATTEMPTS, free_key, rng)
        });
        std::iter::once(first).chain(others).find(|publish| self.follows(approach, publish))
    }

    pub fn draw_blindly(
        &self,
        approach: &Approach,
        conditions: &Conditions,
        stretch: usize,
        free_key: bool,
        rng: &mut SmallRng,
    ) -> Publish {
        let (routing_key, headers) = conditions.draw(rng, stretch, free_key);
        Publish::new(&*self.nodes[approach.entry].exchange.name, routing_key).headers(headers)
    }

    /// Whether `publish` is accepted, and comes to the end of `approach` by its last exit.
    fn follows(&self, approach: &Approach, publish: &Publish) -> bool {
        let Some((earlier, exit)) = approach.from else { return self.hop(approach.node, publish).is_some() };
        let next = self.snapshot().exchange_id(&self.nodes[approach.node].exchange.name);
        self.hop(self.approaches[earlier].node, publish).is_some_and(|hop| match exit {
            Exit::Alternate(_) => hop.alternate.is_some(),
            Exit::Binding(_) => next.is_some_and(|next| hop.exchanges.contains(&next)),
        })
    }

    /// Where the hash exchange `node` sends `publish`, if it comes there.
    pub fn placement(&self, node: usize, publish: &Publish) -> Option<Destination> {
        let (hop, snapshot) = (self.hop(node, publish)?, self.snapshot());
        let queue = hop.queues.first().and_then(|&id| snapshot.queue(id));
        let exchange = || Some(Destination::Exchange(snapshot.exchange(*hop.exchanges.first()?)?.name.clone()));
        queue.map(|queue| Destination::Queue(queue.name.clone())).or_else(exchange)
    }

    fn hop(&self, node: usize, publish: &Publish) -> Option<Hop> {
        let snapshot = self.snapshot();
        let id = snapshot.exchange_id(&self.nodes[node].exchange.name)?;
        let hops = snapshot.trace(&*publish.exchange, &publish.routing_key, &publish.headers).ok()?;
        hops.into_iter().find(|hop| hop.exchange == id)
    }

    fn snapshot(&self) -> &Snapshot {
        self.snapshot.get_or_init(|| {
            let router = Router::new();
            // A topology that does not load has no path that can be confirmed.
            let _ = router.load(self.topology);
            router.snapshot()
        })
    }
}

fn graph<'a>(topology: &'a Topology, predeclared: &'a [Exchange]) -> Vec<Node<'a>> {
    let (mut nodes, mut by_name) = (Vec::new(), AHashMap::new());
    for exchange in topology.exchanges.iter().chain(predeclared) {
        by_name.entry(&*exchange.name).or_insert_with(|| {
            nodes.push(Node { exchange, to_queues: vec![], onward: vec![], approaches: vec![], buckets: 0 });
            nodes.len() - 1
        });
    }
    for (index, binding) in topology.bindings.iter().enumerate() {
        let Some(source) = by_name.get(&*binding.source).map(|&source| &mut nodes[source]) else { continue };
        if source.is_hash() {
            source.buckets = source.buckets.saturating_add(weight(binding));
        }
        match &binding.destination {
            Destination::Queue(_) => source.to_queues.push(index),
            Destination::Exchange(name) => {
                source.onward.extend(by_name.get(&**name).map(|&node| (Exit::Binding(index), node)));
            }
        }
    }
    for (index, node) in nodes.iter_mut().enumerate() {
        let alternate = node.exchange.alternate().and_then(|name| by_name.get(name));
        node.onward.extend(alternate.map(|&alternate| (Exit::Alternate(index), alternate)));
    }
    nodes
}
