//! One thread's answers for recent routing keys.
//!
//! A cache pays when keys repeat and costs when they do not, so this one watches its own hit rate. On *trial* it
//! stores a few keys and waits to see them again. If it does, it *fills*. Whenever it has missed as often as it can
//! hold keys, without hitting as often, it *rests* for a while and then goes on trial again.

use super::walk::DependsOn;
use crate::cpu::prefetch;
use crate::hash::{Seed, hash_any, pack, same};
use crate::{ExchangeId, QueueId};

const MAX_KEYS: usize = 1 << 16;
const TRIAL_KEYS: usize = 2048;
const TRIAL_HITS: usize = TRIAL_KEYS / 2;
/// Long enough that failed trials cost about one part in a hundred.
const REST_MESSAGES: usize = 1 << 21;
/// Longer answers would crowd out too many others.
const MAX_ANSWER: usize = 1024;
const MAX_STORED_QUEUES: usize = 1 << 20;
const MAX_TAIL_BYTES: usize = 8 << 20;

const HEAD_WORDS: usize = 6;
const WAYS: usize = 4;
const MAX_BUCKETS: usize = MAX_KEYS / 2;

#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    head: [u64; HEAD_WORDS],
    /// What does not fit the head.
    tail: &'a [u8],
    exchange: u32,
    hash: u64,
}

/// Where a key's queues are stored.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    start: u32,
    len: u16,
}

#[repr(align(64))]
struct Entry {
    head: [u64; HEAD_WORDS],
    exchange: u32,
    queues_start: u32,
    tail_start: u32,
    queues_len: u16,
    tail_len: u16,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Trial,
    Filling,
}

#[derive(Default)]
pub(super) struct Cache {
    /// Sixteen bits of hash above an entry's number, newest first. They are only hints: an entry is compared in
    /// full, so forgetting the entries empties the cache.
    buckets: Vec<[u32; WAYS]>,
    entries: Vec<Entry>,
    queues: Vec<QueueId>,
    tails: Vec<u8>,
    seed: Seed,
    version: u64,
    phase: Phase,
    hits: usize,
    misses: usize,
    rest_left: usize,
}

impl Cache {
    /// Whether to use the cache for this many messages on this snapshot.
    #[inline(always)]
    pub(super) fn is_awake_for(&mut self, version: u64, messages: usize) -> bool {
        if self.rest_left > 0 {
            self.rest_left = self.rest_left.saturating_sub(messages);
            return false;
        }
        if self.version != version {
            self.version = version;
            self.forget();
        }
        true
    }

    #[inline(always)]
    pub(super) fn key<'a>(&self, exchange: ExchangeId, key: &'a [u8]) -> Key<'a> {
        let (head, tail) = key.split_at(key.len().min(8 * HEAD_WORDS - 1));
        self.hashed(pack(head), tail, exchange.index)
    }

    #[inline(always)]
    fn hashed<'a>(&self, head: [u64; HEAD_WORDS], tail: &'a [u8], exchange: u32) -> Key<'a> {
        let [a, b, c, d, e, f] = head;
        let rest = u64::from(exchange) ^ if tail.is_empty() { 0 } else { hash_any(tail) };
        let hash = self.seed.hash([a, b, c, rest]).rotate_left(32) ^ self.seed.hash([d, e, f]);
        Key { head, tail, exchange, hash }
    }

    #[inline(always)]
    fn bucket(&self, key: &Key) -> usize {
        key.hash as usize & self.buckets.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub(super) fn prefetch_bucket(&self, key: &Key) {
        prefetch(self.buckets.as_ptr().wrapping_add(self.bucket(key)));
    }

    /// The number of the entry that may hold a key, or one past all entries. Starts loading that entry.
    #[inline(always)]
    pub(super) fn candidate(&self, key: &Key) -> usize {
        let ways = self.buckets.get(self.bucket(key)).map_or(&[0; WAYS], |ways| ways);
        let number = ways.iter().rfold(MAX_KEYS as u32, |number, way| {
            let difference = way ^ tag(key);
            std::hint::select_unpredictable(difference < MAX_KEYS as u32, difference, number)
        });
        prefetch(self.entries.as_ptr().wrapping_add(number as usize));
        number as usize
    }

    #[inline(always)]
    pub(super) fn confirm(&mut self, key: &Key, candidate: usize) -> Option<Answer> {
        let entry = self.entries.get(candidate)?;
        let is_it = same(&entry.head, &key.head)
            && entry.exchange == key.exchange
            && usize::from(entry.tail_len) == key.tail.len()
            && (key.tail.is_empty() || self.tail(entry) == key.tail);
        self.hits += usize::from(is_it);
        is_it.then_some(Answer { start: entry.queues_start, len: entry.queues_len })
    }

    #[inline(always)]
    pub(super) fn get(&mut self, key: &Key) -> Option<Answer> {
        self.confirm(key, self.candidate(key))
    }

    #[inline(always)]
    pub(super) fn queues(&self, answer: Answer) -> &[QueueId] {
        &self.queues[answer.start as usize..][..usize::from(answer.len)]
    }

    /// Appends an answer's queues.
    #[inline(always)]
    pub(super) fn copy_queues(&self, answer: Answer, to: &mut Vec<QueueId>) {
        // A copy of fixed length, cut to size afterwards, has no loop to mispredict.
        match self.queues[answer.start as usize..].first_chunk::<8>() {
            Some(enough) if answer.len <= 8 => {
                let end = to.len() + usize::from(answer.len);
                to.extend_from_slice(enough);
                to.truncate(end);
            }
            _ => to.extend_from_slice(self.queues(answer)),
        }
    }

    fn tail(&self, entry: &Entry) -> &[u8] {
        &self.tails[entry.tail_start as usize..][..usize::from(entry.tail_len)]
    }

    /// Reports a miss, with the answer that routing then gave.
    #[inline]
    pub(super) fn offer(&mut self, key: &Key, queues: &[QueueId], depends_on: DependsOn) {
        self.misses += 1;
        let has_paid = match self.phase {
            Phase::Trial => self.hits >= TRIAL_HITS,
            Phase::Filling => self.misses > MAX_KEYS && self.hits >= self.misses,
        };
        if has_paid {
            self.begin(Phase::Filling);
        } else if self.misses > MAX_KEYS {
            self.begin(Phase::Trial);
            self.rest_left = REST_MESSAGES;
            self.forget();
        }
        let is_wanted = self.phase == Phase::Filling || self.entries.len() < TRIAL_KEYS;
        if is_wanted && depends_on < DependsOn::Headers && queues.len() <= MAX_ANSWER {
            self.store(key, queues);
        }
    }

    fn begin(&mut self, phase: Phase) {
        (self.phase, self.hits, self.misses) = (phase, 0, 0);
    }

    fn forget(&mut self) {
        self.entries.clear();
        self.queues.clear();
        self.tails.clear();
    }

    fn store(&mut self, key: &Key, queues: &[QueueId]) {
        if self.entries.len() == MAX_KEYS || self.queues.len() > MAX_STORED_QUEUES || self.tails.len() > MAX_TAIL_BYTES
        {
            self.forget();
        }
        if self.entries.len() >= self.buckets.len() / 2 && self.buckets.len() < MAX_BUCKETS {
            self.grow();
        }
        self.file(self.bucket(key), tag(key), self.entries.len());
        self.entries.push(Entry {
            head: key.head,
            exchange: key.exchange,
            queues_start: self.queues.len() as u32,
            tail_start: self.tails.len() as u32,
            queues_len: queues.len() as u16,
            tail_len: key.tail.len() as u16,
        });
        self.queues.extend_from_slice(queues);
        self.tails.extend_from_slice(key.tail);
    }

    fn file(&mut self, bucket: usize, tag: u32, number: usize) {
        let ways = &mut self.buckets[bucket];
        ways.rotate_right(1);
        ways[0] = tag | number as u32;
    }

    #[cold]
    fn grow(&mut self) {
        self.buckets = vec![[0; WAYS]; (self.buckets.len() * 4).max(32)];
        for number in 0..self.entries.len() {
            let entry = &self.entries[number];
            let key = self.hashed(entry.head, self.tail(entry), entry.exchange);
            self.file(self.bucket(&key), tag(&key), number);
        }
    }
}

#[inline(always)]
fn tag(key: &Key) -> u32 {
    (key.hash >> 48 << 16) as u32
}
