//! The bindings of one subscriber, and which of them a message matches.
//!
//! Routing answers with queues, and forgets which bindings led to them. So a subscriber keeps a private [`Matcher`] for
//! each exchange that it is bound to. That matcher holds only the subscriber's own patterns, and each pattern leads to
//! a [`BindingId`] in place of a queue. Asking it costs about as much as routing, however many patterns there are.

use super::admit::routing_keys;
use super::entry::ExchangeEntry;
use super::state::Snapshot;
use super::walk::{Walk, expand};
use crate::id::unique_number;
use crate::matching::{Input, Matcher, Syntax};
use crate::{Exchange, ExchangeId, ExchangeKind, Header, Headers, QueueId};
use ahash::AHashMap;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Names a binding that [`Consumer::bind`](crate::Consumer::bind) made. No two bindings in a process get the same id,
/// and a later binding has a greater one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BindingId(u64);

impl BindingId {
    /// A matcher's targets are queue ids, so the id is stored as the generation and the index of one. The index gets
    /// only this many bits, because a matcher uses the top two to mark exchanges and lists.
    const INDEX_BITS: u32 = 30;

    fn new() -> Self {
        let number = unique_number();
        Self((number >> Self::INDEX_BITS) << u32::BITS | number & ((1 << Self::INDEX_BITS) - 1))
    }

    fn as_queue(self) -> QueueId {
        QueueId::from_bits(self.0)
    }
}

/// A subscriber's bindings on one exchange.
struct Source {
    exchange: ExchangeId,
    name: Arc<str>,
    matcher: Matcher,
    /// How many ids each pattern has. The topology has one binding for all of them.
    uses: AHashMap<Arc<str>, usize>,
}

#[derive(Default)]
pub(crate) struct SubscriberBindings {
    /// The queue that the bindings lead to.
    pub(crate) queue: Option<QueueId>,
    sources: Vec<Source>,
    patterns: BTreeMap<BindingId, (ExchangeId, Arc<str>)>,
}

impl SubscriberBindings {
    /// Notes a binding that the topology has accepted.
    pub(crate) fn insert(&mut self, id: ExchangeId, exchange: &Exchange, pattern: &str) -> BindingId {
        let place = self.place_of(id).unwrap_or_else(|| {
            // The other kinds do not choose by pattern: a message that came from one matched all of the subscriber's
            // bindings.
            let kind = &exchange.options.kind;
            let reads_patterns = *kind == ExchangeKind::Direct || Syntax::of(kind).is_some();
            let matcher = Matcher::new(if reads_patterns { kind } else { &ExchangeKind::Fanout }, Headers::none());
            // A matcher is large, and most subscribers have one.
            self.sources.reserve_exact(1);
            self.sources.push(Source { exchange: id, name: exchange.name.clone(), matcher, uses: AHashMap::new() });
            self.sources.len() - 1
        });
        let (source, binding, pattern) = (&mut self.sources[place], BindingId::new(), Arc::<str>::from(pattern));
        let added = source.matcher.add(&pattern, Headers::none(), binding.as_queue().into(), "");
        added.expect("the exchange's own matcher has accepted the pattern");
        *source.uses.entry(Arc::clone(&pattern)).or_default() += 1;
        self.patterns.insert(binding, (id, pattern));
        Matches::start().reserve(self.patterns.len());
        binding
    }

    /// Forgets a binding. Returns its exchange, its pattern, and whether another id still has the same two.
    pub(crate) fn remove(&mut self, binding: BindingId) -> Option<(ExchangeId, Arc<str>, bool)> {
        let (exchange, pattern) = self.patterns.remove(&binding)?;
        let place = self.place_of(exchange)?;
        let source = &mut self.sources[place];
        source.matcher.remove(&pattern, Headers::none(), binding.as_queue().into());
        let uses = source.uses.get_mut(&pattern)?;
        *uses -= 1;
        let is_still_used = *uses > 0;
        if !is_still_used {
            source.uses.remove(&pattern);
        }
        if source.uses.is_empty() {
            self.sources.swap_remove(place);
        }
        Some((exchange, pattern, is_still_used))
    }

    fn place_of(&self, exchange: ExchangeId) -> Option<usize> {
        self.sources.iter().position(|source| source.exchange == exchange)
    }

    /// Each binding's id, exchange and pattern, oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (BindingId, &str, &str)> {
        self.patterns.iter().filter_map(|(&binding, (exchange, pattern))| {
            Some((binding, &*self.sources[self.place_of(*exchange)?].name, &**pattern))
        })
    }

    /// The bindings that a message matches when it is published to `first`, oldest first. With no exchange there are
    /// none.
    pub(crate) fn matching(
        &self,
        snapshot: &Snapshot,
        first: Option<&ExchangeEntry>,
        key: &[u8],
        headers: &[Header],
    ) -> impl Iterator<Item = BindingId> + use<> {
        let mut matches = Matches::start();
        if let (Some(first), Some(buffers)) = (first, &mut matches.buffers) {
            self.find(snapshot, first, Input { key, headers }, buffers);
        }
        matches
    }

    fn find(&self, snapshot: &Snapshot, first: &ExchangeEntry, input: Input, Buffers { walk, ids }: &mut Buffers) {
        // A binding on another exchange counts only if the message gets there, which takes routing it again.
        walk.passed.clear();
        let may_travel_on = first.has_alternate || first.matcher.leads_to_exchanges();
        if may_travel_on && self.sources.iter().any(|source| source.exchange != first.id) {
            // If an exchange of an unknown type ends the walk, the exchanges that were reached until then still count.
            _ = walk.run(snapshot, first, input.key, input.headers, ids, &mut ());
            ids.clear();
        }
        for source in &self.sources {
            if source.exchange != first.id && !walk.passed.contains(&source.exchange) {
                continue;
            }
            walk.hits.clear();
            for key in routing_keys(input.key, input.headers) {
                source.matcher.find(Input { key, ..input }, &mut walk.workspace, &mut walk.hits);
            }
            walk.hits.iter().for_each(|hit| expand(&source.matcher, hit.target, ids, drop));
        }
        ids.sort_unstable_by_key(|id| std::cmp::Reverse(id.to_bits()));
        ids.dedup();
    }
}

/// The working space of [`SubscriberBindings::matching`].
#[derive(Default)]
struct Buffers {
    walk: Walk,
    /// The ids that are still to be returned, the next one last.
    ids: Vec<QueueId>,
}

thread_local! {
    /// The buffers take some kilobytes, so they belong to the thread and not to each of its thousands of subscribers.
    static SPARE_BUFFERS: Cell<Option<Box<Buffers>>> = const { Cell::new(None) };
}

/// The ids that matched. It borrows the thread's buffers, and gives them back when it is dropped.
struct Matches {
    buffers: Option<Box<Buffers>>,
}

impl Matches {
    fn start() -> Self {
        let mut buffers = SPARE_BUFFERS.try_with(Cell::take).ok().flatten().unwrap_or_else(|| {
            let mut buffers = Box::<Buffers>::default();
            buffers.walk.workspace.reserve();
            buffers
        });
        buffers.ids.clear();
        Self { buffers: Some(buffers) }
    }

    /// Makes room for a message that matches this many bindings.
    fn reserve(&mut self, bindings: usize) {
        if let Some(buffers) = &mut self.buffers {
            buffers.ids.reserve(bindings);
            buffers.walk.hits.clear();
            buffers.walk.hits.append(bindings);
        }
    }
}

impl Iterator for Matches {
    type Item = BindingId;

    fn next(&mut self) -> Option<BindingId> {
        self.buffers.as_mut()?.ids.pop().map(|id| BindingId(id.to_bits()))
    }
}

impl Drop for Matches {
    fn drop(&mut self) {
        // This fails only while the thread is ending, and then the buffers are freed.
        _ = SPARE_BUFFERS.try_with(|spare| spare.set(self.buffers.take()));
    }
}
