//! The bindings of one exchange, and which of them a message matches. `docs/reference/matching.md` explains how.
//!
//! A [`Matcher`] holds the table for one kind of exchange, and each kind has a module here. The table maps a key, a
//! pattern or a set of header conditions to a [`Target`]: one queue, one exchange, or a [list] of them. Matching a
//! message appends a [`Hit`] for each entry that matches, and the [snapshot](crate::snapshot) turns the hits into
//! queues.
//!
//! All of this is single-threaded code on [persistent](crate::persistent) tables. A matcher knows nothing of other
//! exchanges. The caller must make sure that a binding is new when it is added, and exists when it is removed.

mod buckets;
pub(crate) mod consistent_hash;
mod direct;
mod fanout;
mod forced;
mod headers;
mod hit;
mod list;
mod modulus_hash;
mod subjects;
mod syntax;
mod targets;
mod topic;
mod word;

pub(crate) use direct::Direct;
pub use headers::{HeaderTests, MatchMode};
pub(crate) use hit::{CHUNK, Hit, Input};
pub(crate) use list::Members;
pub(crate) use syntax::{Part, Syntax};
pub(crate) use targets::Target;

use crate::buffer::Buffer;
use crate::cpu::out_of_line;
use crate::{ExchangeKind, Header, Headers, TopologyError};
use consistent_hash::ConsistentHash;
use fanout::Fanout;
use headers::HeaderIndex;
use list::Lists;
use modulus_hash::ModulusHash;
use subjects::Subjects;
use targets::Change;
use topic::Topic;

/// When a binding was made, compared with the others on its exchange. Only a consistent-hash exchange depends on that
/// order, so the other kinds give the default.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BindOrder(u64);

/// Buffers that matching reuses.
#[derive(Default)]
pub(crate) struct Workspace {
    pub(crate) topic: topic::Workspace,
    pub(crate) headers: headers::Workspace,
}

impl Workspace {
    /// Grows the buffers now, so that matching an everyday key against patterns allocates nothing later.
    pub(crate) fn reserve(&mut self) {
        self.topic.reserve();
    }
}

/// The table of each kind of exchange.
// A tag byte of its own is quicker to test than a tag that is hidden in a field's spare values.
#[derive(Clone)]
#[repr(u8)]
pub(crate) enum Index {
    Direct(Direct),
    Fanout(Fanout),
    Topic(Topic),
    Subjects(Subjects),
    Headers(HeaderIndex),
    ConsistentHash(ConsistentHash),
    ModulusHash(ModulusHash),
    /// The exchange has a plugin's type. Bindings are accepted, and match nothing.
    Unknown,
}

#[derive(Clone)]
pub(crate) struct Matcher {
    index: Index,
    lists: Lists,
    /// How many of the bindings lead to exchanges.
    exchange_bindings: usize,
}

impl Matcher {
    pub(crate) fn new(kind: &ExchangeKind, arguments: &Headers) -> Self {
        let index = match kind {
            ExchangeKind::Direct => Index::Direct(Direct::default()),
            ExchangeKind::Fanout => Index::Fanout(Fanout::default()),
            ExchangeKind::Topic => Index::Topic(Topic::new(Syntax::Amqp)),
            ExchangeKind::Mqtt => Index::Subjects(Subjects::new(Syntax::Mqtt)),
            ExchangeKind::Nats => Index::Subjects(Subjects::new(Syntax::Nats)),
            ExchangeKind::Headers => Index::Headers(HeaderIndex::default()),
            ExchangeKind::ConsistentHash => Index::ConsistentHash(ConsistentHash::new(arguments)),
            ExchangeKind::ModulusHash => Index::ModulusHash(ModulusHash::default()),
            ExchangeKind::Plugin(_) => Index::Unknown,
        };
        Self { index, lists: Lists::default(), exchange_bindings: 0 }
    }

    /// Adds a binding, or changes nothing if the binding is refused. `name` is the name of the target.
    pub(crate) fn add(
        &mut self,
        key: &str,
        arguments: &Headers,
        target: Target,
        name: &str,
    ) -> Result<BindOrder, TopologyError> {
        let mut order = BindOrder::default();
        match &mut self.index {
            Index::ConsistentHash(ring) => order = BindOrder(ring.add(key, target)?),
            Index::ModulusHash(hash) => hash.add(target, name),
            Index::Headers(index) => index.check(&HeaderTests::of(arguments)?)?,
            Index::Subjects(subjects) => {
                let checked = subjects.syntax().check_pattern(key);
                checked.map_err(|reason| TopologyError::BadPattern { pattern: key.into(), reason })?;
            }
            _ => {}
        }
        self.update(Change::Add, key, arguments, target);
        Ok(order)
    }

    pub(crate) fn remove(&mut self, key: &str, arguments: &Headers, target: Target) {
        match &mut self.index {
            Index::ConsistentHash(ring) => ring.remove(target),
            Index::ModulusHash(hash) => hash.remove(target),
            _ => {}
        }
        self.update(Change::Remove, key, arguments, target);
    }

    fn update(&mut self, change: Change, key: &str, arguments: &Headers, target: Target) {
        if !target.is_queue() {
            change.tally(&mut self.exchange_bindings);
        }
        let apply = |before| self.lists.apply(before, change, target);
        match &mut self.index {
            Index::Direct(direct) => direct.update(key, apply),
            Index::Fanout(fanout) => fanout.update(change, target),
            Index::Topic(topic) => topic.update(change, key, apply),
            Index::Subjects(subjects) => subjects.update(change, key, apply),
            Index::Headers(index) => {
                index.update(change, &HeaderTests::of(arguments).expect("checked when the binding was added"), apply);
            }
            Index::ConsistentHash(_) | Index::ModulusHash(_) | Index::Unknown => {}
        }
    }

    #[inline(always)]
    pub(crate) fn index(&self) -> &Index {
        &self.index
    }

    /// The list that a target of this matcher stands for, or `None` if the target is a single queue or exchange.
    #[inline(always)]
    pub(crate) fn members(&self, target: Target) -> Option<&Members> {
        let number = target.list_number()?;
        Some(match &self.index {
            Index::Fanout(fanout) => fanout.members(),
            _ => self.lists.members(number),
        })
    }

    /// An upper bound on the number of bindings that one key matches, or `None` if the exchange cannot route.
    pub(crate) fn most_matches(&self) -> Option<u64> {
        let longest_list = self.lists.longest.max(1) as u64;
        let most_in = |topic: &Topic| longest_list.saturating_mul(topic.most_patterns_matched() as u64);
        match &self.index {
            Index::Direct(_) => Some(longest_list),
            Index::Topic(topic) => Some(most_in(topic)),
            Index::Subjects(subjects) => subjects.tables().map(most_in).max(),
            Index::ConsistentHash(_) | Index::ModulusHash(_) => Some(1),
            Index::Fanout(_) | Index::Headers(_) => Some(u64::MAX),
            Index::Unknown => None,
        }
    }

    pub(crate) fn leads_to_exchanges(&self) -> bool {
        self.exchange_bindings > 0
    }

    /// Whether the keys in `CC` and `BCC` are matched too.
    pub(crate) fn reads_every_key(&self) -> bool {
        matches!(self.index, Index::Direct(_) | Index::Topic(_) | Index::Subjects(_) | Index::ModulusHash(_))
    }

    #[inline]
    pub(crate) fn reads_headers(&self) -> bool {
        match &self.index {
            Index::Headers(_) => true,
            Index::ConsistentHash(ring) => ring.reads_headers(),
            _ => false,
        }
    }

    /// How much the key cache saves on this exchange: one key that is found in the cache makes up for the cost of this
    /// many keys that are not. Zero if the cache cannot help.
    pub(crate) fn cache_worth(&self) -> u8 {
        match &self.index {
            Index::Topic(topic) => 1 + u8::from(topic.uses_slower_indexes()),
            Index::Subjects(subjects) => 1 + u8::from(subjects.tables().any(Topic::uses_slower_indexes)),
            Index::ConsistentHash(ring) if !ring.reads_headers() => 1,
            _ => 0,
        }
    }

    /// Appends the hits of one message, in no particular order.
    #[inline(always)]
    pub(crate) fn find(&self, Input { key, headers }: Input, workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        match &self.index {
            Index::Topic(topic) => out_of_line(move || topic.find(key, &mut workspace.topic, hits)),
            Index::Subjects(subjects) => out_of_line(move || subjects.find(key, &mut workspace.topic, hits)),
            Index::Headers(index) => out_of_line(move || index.find(headers, &mut workspace.headers, hits)),
            _ => self.only_hit(key, headers).into_iter().for_each(|target| hits.push(Hit::only(target))),
        }
    }

    /// Appends the hits of a chunk, in no particular order. The exchange must be of a kind that matches patterns.
    #[inline]
    pub(crate) fn find_patterns(&self, chunk: &[Input], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        match &self.index {
            Index::Topic(topic) => topic.find_each(chunk, &mut workspace.topic, hits),
            Index::Subjects(subjects) => subjects.find_each(chunk, &mut workspace.topic, hits),
            _ => unreachable!("only patterns are matched a chunk at a time"),
        }
    }

    /// Matches a message on the kinds of exchange that give at most one hit.
    #[inline(never)]
    fn only_hit(&self, key: &[u8], headers: &[Header]) -> Option<Target> {
        match &self.index {
            Index::Direct(direct) => direct.get(key),
            Index::Fanout(fanout) => fanout.hit(),
            Index::ModulusHash(hash) => hash.find([key]),
            Index::ConsistentHash(ring) => ring.find(key, headers),
            Index::Topic(_) | Index::Subjects(_) | Index::Headers(_) | Index::Unknown => None,
        }
    }
}
