//! The bindings of one exchange, and which of them a message matches.
//!
//! All of this is single-threaded code on [persistent](crate::persistent) tables. It knows nothing of other
//! exchanges, and it does not check that a binding is new or that one being removed exists.

mod anchors;
mod condition;
pub(crate) mod consistent_hash;
mod header_tests;
mod headers;
mod layouts;
mod placement;
mod shape;
mod split;
mod targets;
mod topic;
mod topic_trie;
mod trie;
mod word;

pub use header_tests::{HeaderTests, MatchMode};
pub(crate) use targets::{Lists, Target};

use crate::buffer::Buffer;
use crate::persistent::TextMap;
use crate::{ExchangeKind, Header, Headers, TopologyError};
use consistent_hash::ConsistentHash;
use headers::HeaderIndex;
use targets::Change;
use topic::Topic;

/// The most messages that are matched together: enough to overlap cache misses, and few enough that the working
/// space stays in the first-level cache.
pub(crate) const CHUNK: usize = 64;

/// What a matcher reads of a message, under the number that its [`Hit`]s will carry.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) message: u8,
    pub(crate) key: &'a [u8],
    pub(crate) headers: &'a [Header<'a>],
}

/// A message has matched. It may meet one queue in several hits.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hit {
    pub(crate) target: Target,
    pub(crate) message: u8,
}

/// What a matcher wants back when a binding is removed. On a consistent hash it is the binding's place in bind order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Receipt(u32);

/// Buffers that matching reuses.
#[derive(Default)]
pub(crate) struct Workspace {
    frontier: trie::Frontier,
    words: split::Words,
    attempts: Buffer<layouts::Attempt>,
    floated: topic_trie::Floated,
    conditions: shape::Conditions,
    lookups: Buffer<anchors::Lookup>,
}

#[derive(Clone)]
enum Index {
    Direct(TextMap<Target>),
    Fanout(Option<Target>),
    Topic(Topic),
    Headers(HeaderIndex),
    ConsistentHash(ConsistentHash),
    /// A plugin's: bindings are accepted, and match nothing.
    Unknown,
}

#[derive(Clone)]
pub(crate) struct Matcher {
    index: Index,
    lists: Lists,
}

impl Matcher {
    pub(crate) fn new(kind: &ExchangeKind, arguments: &Headers) -> Self {
        let index = match kind {
            ExchangeKind::Direct => Index::Direct(TextMap::default()),
            ExchangeKind::Fanout => Index::Fanout(None),
            ExchangeKind::Topic => Index::Topic(Topic::default()),
            ExchangeKind::Headers => Index::Headers(HeaderIndex::default()),
            ExchangeKind::ConsistentHash => Index::ConsistentHash(ConsistentHash::new(arguments)),
            ExchangeKind::Plugin(_) => Index::Unknown,
        };
        Self { index, lists: Lists::default() }
    }

    /// Changes nothing if it fails.
    pub(crate) fn add(&mut self, key: &str, arguments: &Headers, target: Target) -> Result<Receipt, TopologyError> {
        let receipt = Receipt(match &mut self.index {
            Index::Headers(index) => index.choose_anchor(&HeaderTests::of(arguments)?)?,
            Index::ConsistentHash(buckets) => buckets.add(key, target)?,
            _ => 0,
        });
        self.update(Change::Add, key, arguments, target, receipt);
        Ok(receipt)
    }

    pub(crate) fn remove(&mut self, key: &str, arguments: &Headers, target: Target, receipt: Receipt) {
        match &mut self.index {
            Index::ConsistentHash(buckets) => buckets.remove(target),
            _ => self.update(Change::Remove, key, arguments, target, receipt),
        }
    }

    fn update(&mut self, change: Change, key: &str, arguments: &Headers, target: Target, receipt: Receipt) {
        let mut apply = |before| self.lists.apply(before, change, target);
        match &mut self.index {
            Index::Direct(keys) => keys.set(key.as_bytes(), apply(keys.get(key.as_bytes()))),
            Index::Fanout(all) => *all = apply(*all),
            Index::Topic(topic) => topic.update(change, key, apply),
            Index::Headers(index) => {
                let tests = HeaderTests::of(arguments).expect("checked when the binding was added");
                index.update(change, &tests, receipt.0, target, &mut self.lists);
            }
            Index::ConsistentHash(_) | Index::Unknown => {}
        }
    }

    /// The lists that this matcher's hits may name.
    #[inline]
    pub(crate) fn lists(&self) -> &Lists {
        &self.lists
    }

    /// The keys of a direct exchange, which can be looked up faster than [`find`](Self::find) does.
    #[inline(always)]
    pub(crate) fn exact_keys(&self) -> Option<&TextMap<Target>> {
        if let Index::Direct(keys) = &self.index { Some(keys) } else { None }
    }

    /// Whether the keys in `CC` and `BCC` are matched too.
    pub(crate) fn reads_every_key(&self) -> bool {
        matches!(self.index, Index::Direct(_) | Index::Topic(_))
    }

    #[inline]
    pub(crate) fn reads_headers(&self) -> bool {
        match &self.index {
            Index::Headers(_) => true,
            Index::ConsistentHash(buckets) => buckets.reads_headers(),
            _ => false,
        }
    }

    /// Appends the hits of at most [`CHUNK`] messages, in no particular order.
    pub(crate) fn find(&self, inputs: &[Input], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        match &self.index {
            Index::Direct(keys) => find_singly(inputs, |input| keys.get(input.key), hits),
            Index::Fanout(all) => find_singly(inputs, |_| *all, hits),
            Index::Topic(topic) => topic.find(inputs, workspace, hits),
            Index::Headers(index) => index.find(inputs, workspace, hits),
            Index::ConsistentHash(buckets) => find_singly(inputs, |input| buckets.find(input.key, input.headers), hits),
            Index::Unknown => {}
        }
    }
}

#[inline(always)]
fn find_singly(inputs: &[Input], find: impl Fn(&Input) -> Option<Target>, hits: &mut Buffer<Hit>) {
    let mut hits = hits.append(inputs.len());
    for input in inputs {
        let target = find(input);
        hits.push_if(target.is_some(), Hit { target: target.unwrap_or_default(), message: input.message });
    }
}
