//! Plain mutable tables: no snapshots, no exchange lookup, no alternate exchanges.

use ahash::AHashMap;
use leveret::ExchangeKind;
use leveret_jobs::workload::{Binding, Header, Value, Workload};
use smallvec::SmallVec;

pub type Queues = SmallVec<[u32; 4]>;

/// One message's queues, each once, and the scratch space for finding them.
pub struct Found {
    pub queues: Vec<u32>,
    queue_seen: Vec<u32>,
    condition_met: Vec<u32>,
    epoch: u32,
    cache: AHashMap<Box<str>, Queues>,
    pub hermes: hermes_broker_core::trie::MatchBuf,
}

impl Found {
    pub fn new(queues: usize) -> Self {
        let (cache, hermes) = Default::default();
        Self { queues: vec![], queue_seen: vec![0; queues], condition_met: vec![], epoch: 0, cache, hermes }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.queues.clear();
        self.epoch += 1;
    }

    #[inline]
    pub fn add(&mut self, queues: &[u32]) {
        for &queue in queues {
            if std::mem::replace(&mut self.queue_seen[queue as usize], self.epoch) != self.epoch {
                self.queues.push(queue);
            }
        }
    }

    #[inline]
    pub fn add_distinct(&mut self, queues: &[u32]) {
        match queues {
            [queue] => self.queues.push(*queue),
            _ => self.queues.extend_from_slice(queues),
        }
    }
}

pub trait Matcher: Default + Send + Sync {
    fn bind(&mut self, binding: &Binding);
    fn route(&self, key: &str, headers: &[Header], found: &mut Found);

    fn build(workload: &Workload) -> Self {
        let mut table = Self::default();
        workload.bindings().for_each(|binding| table.bind(&binding));
        table
    }
}

/// The plain table for one exchange of any kind.
pub enum Table {
    Direct(Direct),
    Fanout(Fanout),
    Topic(Trie),
    Headers(Anchored),
}

impl Table {
    pub fn new(kind: &ExchangeKind) -> Self {
        match kind {
            ExchangeKind::Direct => Self::Direct(Direct::default()),
            ExchangeKind::Fanout => Self::Fanout(Fanout::default()),
            ExchangeKind::Topic => Self::Topic(Trie::default()),
            _ => Self::Headers(Anchored::default()),
        }
    }

    /// The workload must have only one exchange.
    pub fn build(workload: &Workload) -> Self {
        let mut table = Self::new(workload.kind().expect("the workload has one exchange"));
        workload.bindings().for_each(|binding| table.bind(&binding));
        table
    }

    pub fn bind(&mut self, binding: &Binding) {
        match self {
            Self::Direct(table) => table.bind(binding),
            Self::Fanout(table) => table.bind(binding),
            Self::Topic(table) => table.bind(binding),
            Self::Headers(table) => table.bind(binding),
        }
    }

    #[inline(always)]
    pub fn route(&self, key: &str, headers: &[Header], found: &mut Found) {
        match self {
            Self::Direct(table) => table.route(key, headers, found),
            Self::Fanout(table) => table.route(key, headers, found),
            Self::Topic(table) => table.route(key, headers, found),
            Self::Headers(table) => table.route(key, headers, found),
        }
    }
}

#[derive(Default)]
pub struct Fanout(Vec<u32>);

impl Matcher for Fanout {
    fn bind(&mut self, binding: &Binding) {
        self.0.push(binding.queue);
    }

    #[inline]
    fn route(&self, _: &str, _: &[Header], found: &mut Found) {
        found.add_distinct(&self.0);
    }
}

#[derive(Default)]
pub struct Direct(AHashMap<Box<str>, Queues>);

impl Matcher for Direct {
    fn bind(&mut self, binding: &Binding) {
        self.0.entry(binding.key.into()).or_default().push(binding.queue);
    }

    #[inline]
    fn route(&self, key: &str, _: &[Header], found: &mut Found) {
        if let Some(queues) = self.0.get(key) {
            found.add_distinct(queues);
        }
    }
}

#[inline]
pub fn split<'a>(key: &'a str, words: &mut SmallVec<[&'a str; 16]>) {
    let mut start = 0;
    for dot in memchr::memchr_iter(b'.', key.as_bytes()) {
        words.push(&key[start..dot]);
        start = dot + 1;
    }
    words.push(&key[start..]);
}

#[derive(Default)]
pub struct Trie {
    words: AHashMap<Box<[u8]>, Trie>,
    star: Option<Box<Trie>>,
    hash: Option<Box<Trie>>,
    queues: Queues,
}

impl Trie {
    fn walk(&self, mut words: &[&str], found: &mut Found) {
        let mut node = self;
        loop {
            match &node.hash {
                Some(end) if end.words.is_empty() && end.star.is_none() && end.hash.is_none() => found.add(&end.queues),
                Some(inner) => (0..=words.len()).for_each(|skip| inner.walk(&words[skip..], found)),
                None => {}
            }
            let Some((word, rest)) = words.split_first() else { return found.add(&node.queues) };
            words = rest;
            node = match (node.words.get(word.as_bytes()), &node.star) {
                (Some(child), Some(star)) => {
                    star.walk(rest, found);
                    child
                }
                (Some(child), None) => child,
                (None, Some(star)) => star,
                (None, None) => return,
            };
        }
    }
}

impl Matcher for Trie {
    fn bind(&mut self, binding: &Binding) {
        let end = binding.key.split('.').fold(self, |node, word| match word {
            "*" => node.star.get_or_insert_default(),
            "#" => node.hash.get_or_insert_default(),
            _ => node.words.entry(word.as_bytes().into()).or_default(),
        });
        end.queues.push(binding.queue);
    }

    #[inline]
    fn route(&self, key: &str, _: &[Header], found: &mut Found) {
        let mut words = SmallVec::new();
        split(key, &mut words);
        self.walk(&words, found);
    }
}

/// The trie behind a table of recent keys, emptied when it fills.
#[derive(Default)]
pub struct CachedTrie(Trie);

impl Matcher for CachedTrie {
    fn bind(&mut self, binding: &Binding) {
        self.0.bind(binding);
    }

    fn route(&self, key: &str, headers: &[Header], found: &mut Found) {
        if let Some(queues) = found.cache.get(key) {
            return found.queues.extend_from_slice(queues);
        }
        self.0.route(key, headers, found);
        if found.cache.len() == 1 << 16 {
            found.cache.clear();
        }
        found.cache.insert(key.into(), found.queues[..].into());
    }
}

#[derive(Default)]
struct Condition {
    id: u32,
    /// A queue, and the other conditions that its binding needs.
    bindings: Vec<(u32, SmallVec<[u32; 4]>)>,
}

/// Files an `all` binding only under its condition whose header takes the most values.
#[derive(Default)]
pub struct Anchored {
    index: AHashMap<&'static str, AHashMap<Value, Condition>>,
    conditions: u32,
}

impl Anchored {
    fn condition(&mut self, (name, value): Header) -> &mut Condition {
        self.index.entry(name).or_default().entry(value).or_insert_with(|| {
            self.conditions += 1;
            Condition { id: self.conditions - 1, bindings: vec![] }
        })
    }
}

impl Matcher for Anchored {
    fn bind(&mut self, binding: &Binding) {
        let tests = &binding.conditions;
        if binding.any {
            return tests.iter().for_each(|&test| self.condition(test).bindings.push((binding.queue, SmallVec::new())));
        }
        let mut ids: SmallVec<_> = tests.iter().map(|&test| self.condition(test).id).collect();
        let anchor = (0..tests.len()).max_by_key(|&i| self.index[tests[i].0].len()).expect("a condition");
        ids.remove(anchor);
        self.condition(tests[anchor]).bindings.push((binding.queue, ids));
    }

    fn route(&self, _: &str, headers: &[Header], found: &mut Found) {
        if found.condition_met.len() < self.conditions as usize {
            found.condition_met.resize(self.conditions as usize, 0);
        }
        let mut met = SmallVec::<[&Condition; 16]>::new();
        for condition in headers.iter().filter_map(|(name, value)| self.index.get(name)?.get(value)) {
            found.condition_met[condition.id as usize] = found.epoch;
            met.push(condition);
        }
        for (queue, others) in met.iter().flat_map(|condition| &condition.bindings) {
            if others.iter().all(|&id| found.condition_met[id as usize] == found.epoch) {
                found.add(&[*queue]);
            }
        }
    }
}
