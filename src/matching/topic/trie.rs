//! The trie of a topic exchange, with all its edges in one hash table.
//!
//! An edge is found by its parent node, a [`Word`] and one of sixteen *labels*, whose meaning [`paths`](super::paths)
//! defines. A node is only a number and the set of labels on the edges that leave it, so a search never looks up a
//! label that the node does not have.
//!
//! The search goes level by level, for many messages at once. The lookups of a level do not depend on each other, so
//! their cache misses overlap. No branch depends on whether a lookup has found its edge.

use crate::buffer::Buffer;
use crate::hash::{Seed, same};
use crate::matching::hit::Hit;
use crate::matching::targets::{Change, Target};
use crate::matching::word::Word;
use crate::persistent::{Pair, Slot, Table};
use ahash::AHashMap;

/// The low sixteen bits tell which labels are on the node's edges. The rest is the node's number, which is never
/// reused.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Node(pub(super) u64);

impl Node {
    fn new(number: u64) -> Self {
        Self(number << u16::BITS)
    }

    fn number(self) -> u64 {
        self.0 >> u16::BITS
    }

    #[inline(always)]
    pub(super) fn labels(self) -> u32 {
        u32::from(self.0 as u16)
    }

    /// Names a *bundle*: the edges that leave this node under one label.
    #[inline(always)]
    fn bundle(self, label: u32) -> u64 {
        self.0 & !u64::from(u16::MAX) | u64::from(label)
    }

    #[inline(always)]
    pub(super) fn probe(self, label: u32, word: Word, cursor: Cursor) -> Probe {
        Probe { key: [word.low, word.high, self.bundle(label)], cursor }
    }
}

/// An edge on the path of a binding.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) label: u32,
    pub(super) word: Word,
}

#[derive(Clone)]
struct Edge {
    key: [u64; 3],
    /// A [`Target`] if the label ends a path, or else a [`Node`].
    leads_to: u64,
}

impl Edge {
    fn step(&self) -> Step {
        let [low, high, bundle] = self.key;
        Step { label: u32::from(bundle as u16), word: Word { low, high } }
    }

    fn parent_number(&self) -> u64 {
        Node(self.key[2]).number()
    }
}

impl Slot for Edge {
    fn vacant() -> Self {
        Self { key: [0; 3], leads_to: 0 }
    }

    fn hash(&self, seed: &Seed) -> u64 {
        seed.hash(self.key)
    }
}

/// The number of a message in the lowest byte. In the other bytes, the caller notes how far the message has come.
pub(super) type Cursor = u64;

/// An edge to look for.
#[derive(Clone, Copy, Default)]
pub(super) struct Probe {
    key: [u64; 3],
    cursor: Cursor,
}

/// The working space of a search.
#[derive(Default)]
pub(super) struct Frontier {
    pub(super) reached: Buffer<(Node, Cursor)>,
    pub(super) probes: Buffer<Probe>,
}

#[derive(Clone)]
pub(super) struct Trie {
    edges: Table<Edge>,
    /// The size of each bundle that has several edges, so that a node loses a label when the label's last edge is
    /// removed.
    bundle_sizes: Table<Pair<u32>>,
    root: Node,
    nodes_made: u64,
}

impl Default for Trie {
    fn default() -> Self {
        Self { edges: Table::default(), bundle_sizes: Table::default(), root: Node::new(1), nodes_made: 1 }
    }
}

impl Trie {
    #[inline]
    pub(super) fn root(&self) -> Node {
        self.root
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    pub(super) fn contains(&self, path: &[Step]) -> bool {
        path.iter().try_fold(self.root.0, |node, step| self.follow(Node(node), step)).is_some()
    }

    /// Follows edges from the nodes in `frontier.reached` until none is left.
    ///
    /// `expand` says which edges to try from a node. `ENDINGS` has a bit for each label that ends a path.
    #[inline(always)]
    pub(super) fn search<const ENDINGS: u32>(
        &self,
        Frontier { reached, probes }: &mut Frontier,
        mut expand: impl FnMut(Node, Cursor, &mut Buffer<Probe>),
        hits: &mut Buffer<Hit>,
    ) {
        while !reached.is_empty() {
            probes.clear();
            for &(node, cursor) in reached.iter() {
                expand(node, cursor, probes);
            }
            reached.clear();
            let (mut reached, mut hits) = (reached.append(probes.len()), hits.append(probes.len()));
            self.edges.find_each(
                probes,
                |probe| self.edges.seed().hash(probe.key),
                |probe, edge| same(&probe.key, &edge.key),
                |probe, edge, found| {
                    let ends = ENDINGS >> (probe.key[2] & 15) & 1 == 1;
                    hits.push_if(found & ends, Hit { target: Target(edge.leads_to), message: probe.cursor as u8 });
                    reached.push_if(found & !ends, (Node(edge.leads_to), probe.cursor));
                },
            );
        }
    }

    /// Replaces what a path leads to, adding and removing nodes as needed. The path must not be empty.
    /// Returns whether the path was added or removed, if either.
    pub(super) fn update(
        &mut self,
        path: &[Step],
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) -> Option<Change> {
        let (last, inner) = path.split_last().expect("a path has a step");
        let mut node = self.root;
        let mut trail = Vec::with_capacity(path.len());
        for step in inner {
            let edge = self.follow(node, step);
            trail.push((node, step, edge));
            node = edge.map_or_else(|| self.new_node(), Node);
        }
        let ending = self.follow(node, last);
        trail.push((node, last, ending));

        let mut after = apply(ending.map(Target)).map(|target| target.0);
        let change = Change::between(ending, after);
        for (parent, step, before) in trail.into_iter().rev() {
            if before == after {
                return change;
            }
            node = self.set_edge(parent, step, before, after);
            after = (node.labels() != 0).then_some(node.0);
        }
        self.root = node;
        change
    }

    /// Visits every path and what it leads to. `endings` has a bit for each label that ends a path.
    pub(super) fn for_each(&self, endings: u32, mut visit: impl FnMut(&[Step], Target)) {
        let ends = |edge: &Edge| endings >> edge.step().label & 1 == 1;
        let mut way_in = AHashMap::new();
        self.edges.for_each(|edge| {
            if !ends(edge) {
                way_in.insert(Node(edge.leads_to).number(), edge);
            }
        });
        self.edges.for_each(|last| {
            if ends(last) {
                let edges = std::iter::successors(Some(last), |edge| way_in.get(&edge.parent_number()).copied());
                let mut path = Vec::from_iter(edges.map(Edge::step));
                path.reverse();
                visit(&path, Target(last.leads_to));
            }
        });
    }

    fn new_node(&mut self) -> Node {
        self.nodes_made += 1;
        Node::new(self.nodes_made)
    }

    /// The bits of the [`Target`] or the [`Node`] that an edge leads to.
    pub(super) fn follow(&self, node: Node, step: &Step) -> Option<u64> {
        if node.labels() >> step.label & 1 == 0 {
            return None;
        }
        let Probe { key, .. } = node.probe(step.label, step.word, 0);
        self.edges.find(self.edges.seed().hash(key), |edge| edge.key == key).map(|edge| edge.leads_to)
    }

    /// Returns `parent` with its labels brought up to date.
    fn set_edge(&mut self, parent: Node, step: &Step, before: Option<u64>, after: Option<u64>) -> Node {
        let Probe { key, .. } = parent.probe(step.label, step.word, 0);
        let edge = after.map(|leads_to| Edge { key, leads_to });
        self.edges.set(self.edges.seed().hash(key), |edge| edge.key == key, edge);
        let Some(change) = Change::between(before, after) else { return parent };
        let bundle = parent.bundle(step.label);
        let size_before = self.bundle_sizes.get(bundle).copied().unwrap_or(parent.labels() >> step.label & 1);
        let size = change.count(size_before).unwrap_or(0);
        if size.max(size_before) > 1 {
            self.bundle_sizes.put(bundle, (size > 1).then_some(size));
        }
        Node(parent.0 & !(1 << step.label) | u64::from(size > 0) << step.label)
    }
}
