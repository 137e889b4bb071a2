//! Routing one message, by the cheapest method that gives its answer.
//!
//! First comes a *quick lookup*, which is small enough to be inlined in the caller: a direct or fanout exchange answers
//! from its table, and a repeated key is found in the [cache]. Other messages need a *search*, which runs
//! the exchange's matcher. If the hits are only a few queues, those are the answer. Only the remaining messages take
//! the full [walk](super::walk).

use super::admit::{Subject, is_ordinary};
use super::cache::{self, Cache, Key};
use super::repeats::{Marks, drop_repeats};
use super::walk::Walk;
use super::{ExchangeEntry, Snapshot};
use crate::matching::{Direct, Hit, Index, Input, Members, Target};
use crate::{Header, QueueId, RouteError};
use std::hint::select_unpredictable;

/// A list of up to this many queues is quicker to merge with other hits than to look the merged result up in a cache.
const SHORT_LIST: usize = 8;

/// An answer that was already stored somewhere. Nothing is copied until it is known where the caller wants it.
#[derive(Clone, Copy)]
pub(super) enum Ready<'t> {
    /// This queue if the flag is set, and otherwise none.
    AtMostOne(QueueId, bool),
    Listed(&'t Members),
    /// In [`Work::recent`].
    Cached(cache::Queues),
}

/// An answer that a search has worked out.
#[derive(Clone, Copy)]
pub(super) enum Found<'t> {
    Listed(&'t Members),
    /// The queues have been appended to the caller's vector.
    Appended,
}

/// The buffers and caches that routing needs, apart from the place for its answers.
#[derive(Default)]
pub(super) struct Work {
    pub(super) walk: Walk,
    /// Cached answers, by routing key.
    pub(super) recent: Cache,
    /// Cached answers, by their hits. Keys that never repeat may still hit the same few long lists, which are slow to
    /// merge.
    unions: Cache,
}

impl ExchangeEntry {
    /// Whether messages to this exchange are looked up in the `recent` cache.
    #[inline(always)]
    pub(super) fn consults(&self, recent: &Cache) -> bool {
        self.cache_worth > 0 && recent.is_enabled(self)
    }

    /// The list that a hit stands for, if it has only queues and so needs no walk.
    #[inline(always)]
    fn list_of_queues(&self, hit: Target) -> Option<&Members> {
        self.matcher.members(hit).filter(|members| members.are_queues())
    }

    /// The answer for every message, if this is a fanout exchange that leads to queues only.
    #[inline(always)]
    pub(super) fn fanout_queues(&self) -> Option<&Members> {
        let Index::Fanout(fanout) = self.matcher.index() else { return None };
        Some(fanout.members()).filter(|members| members.are_queues())
    }

    /// The answer of a direct exchange, unless the message goes on to another exchange.
    #[inline(always)]
    fn look_up_exact_key(&self, keys: &Direct, key: &[u8]) -> Option<Ready<'_>> {
        let (target, found) = keys.probe(key);
        // No branch depends on whether the key was found, since that could not be predicted.
        if select_unpredictable(found, target.is_queue(), !self.has_alternate) {
            return Some(Ready::AtMostOne(target.as_queue(), found));
        }
        found.then(|| self.list_of_queues(target))?.map(Ready::Listed)
    }
}

impl Snapshot {
    /// The answer for a message that is published to `entry`, if it is already stored somewhere. Otherwise the caller
    /// must [`search`](Self::search).
    #[inline(always)]
    pub(super) fn quick_lookup<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        work: &mut Work,
    ) -> Option<Ready<'t>> {
        work.walk.passed.clear();
        if entry.needs_walk {
            None
        } else if let Some(keys) = self.exact_keys(entry) {
            is_ordinary(key, headers).then_some(())?;
            entry.look_up_exact_key(keys, key)
        } else if entry.consults(&work.recent) {
            is_ordinary(key, headers).then_some(())?;
            self.look_up_cached(entry, key, None, work)
        } else {
            entry.fanout_queues().filter(|_| is_ordinary(key, headers)).map(Ready::Listed)
        }
    }

    /// The cached answer for an ordinary message. `hash` is the key's hash, if the caller has it already.
    #[inline(always)]
    pub(super) fn look_up_cached<'t>(
        &self,
        entry: &ExchangeEntry,
        key: &[u8],
        hash: Option<u64>,
        work: &mut Work,
    ) -> Option<Ready<'t>> {
        work.recent.get_text(entry, key, hash, self, &mut work.walk.passed).map(Ready::Cached)
    }

    /// The table of binding keys, if `entry` is a direct exchange or the default exchange.
    #[inline(always)]
    pub(super) fn exact_keys<'t>(&'t self, entry: &'t ExchangeEntry) -> Option<&'t Direct> {
        match entry.matcher.index() {
            Index::Direct(_) if entry.is_default() => Some(&self.queue_names),
            Index::Direct(keys) => Some(keys),
            _ => None,
        }
    }

    /// Routes a message that the quick lookup did not answer, and reports the miss to the cache.
    #[inline(always)]
    pub(super) fn search<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        work: &mut Work,
        queues: &mut Vec<QueueId>,
    ) -> Result<Found<'t>, RouteError> {
        if !is_ordinary(key, headers) || entry.needs_walk || entry.is_default() {
            return self.walk_whole_way(entry, key, headers, work, queues);
        }
        if entry.consults(&work.recent) {
            return self.match_and_offer(entry, Input { key, headers }, work, queues);
        }
        work.recent.skip(entry, 1);
        self.match_and_settle(entry, Input { key, headers }, work, queues)
    }

    #[cold]
    fn walk_whole_way<'t>(
        &self,
        entry: &ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        Work { walk, .. }: &mut Work,
        queues: &mut Vec<QueueId>,
    ) -> Result<Found<'t>, RouteError> {
        walk.run(self, entry, key, headers, queues, &mut ()).map(|()| Found::Appended)
    }

    #[inline(never)]
    fn match_and_offer<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        input: Input,
        work: &mut Work,
        queues: &mut Vec<QueueId>,
    ) -> Result<Found<'t>, RouteError> {
        let start = queues.len();
        work.walk.is_uncacheable = false;
        let found = self.match_and_settle(entry, input, work, queues)?;
        let queues = match found {
            Found::Listed(members) => members.queues(),
            Found::Appended => &queues[start..],
        };
        let Work { walk, recent, .. } = work;
        recent.offer(entry, Key::of_text(input.key), (!walk.is_uncacheable).then_some(queues), self, &walk.passed);
        Ok(found)
    }

    #[inline(always)]
    fn match_and_settle<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        input: Input,
        work: &mut Work,
        queues: &mut Vec<QueueId>,
    ) -> Result<Found<'t>, RouteError> {
        work.walk.hits.clear();
        entry.matcher.find(input, &mut work.walk.workspace, &mut work.walk.hits);
        self.settle(entry, input, work, queues)
    }

    /// Turns `work.walk.hits` into an answer. They must be an ordinary message's hits on the exchange that it was
    /// published to.
    #[inline(always)]
    pub(super) fn settle<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        input: Input,
        work: &mut Work,
        queues: &mut Vec<QueueId>,
    ) -> Result<Found<'t>, RouteError> {
        let Walk { hits, delivered, .. } = &mut work.walk;
        if (entry.has_alternate && hits.is_empty()) || !gather(entry, hits, queues, delivered) {
            return self.settle_wide(entry, input.key, input.headers, work, queues);
        }
        Ok(Found::Appended)
    }

    /// [`settle`](Self::settle) for hits that are more than a few queues.
    #[inline(never)]
    fn settle_wide<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        Work { walk, unions, .. }: &mut Work,
        queues: &mut Vec<QueueId>,
    ) -> Result<Found<'t>, RouteError> {
        if let [only] = *walk.hits
            && let Some(members) = entry.list_of_queues(only.target)
        {
            return Ok(Found::Listed(members));
        }
        let message = &Subject { key, headers, has_more_keys: false };
        let ends_here = |hit: &Hit| hit.target.is_queue() || entry.list_of_queues(hit.target).is_some();
        let union = unions.is_enabled(entry).then(|| Key::of_hits(&walk.hits)).flatten();
        if let Some(known) = union.and_then(|union| unions.get(entry, union, None, self, &mut walk.passed)) {
            queues.extend_from_slice(unions.queues(known));
            return Ok(Found::Appended);
        }
        let (start, is_union) = (queues.len(), !walk.hits.is_empty() && walk.hits.iter().all(ends_here));
        walk.finish(self, entry, message, queues, &mut ())?;
        match union {
            Some(union) if is_union => unions.offer(entry, union, Some(&queues[start..]), self, &[]),
            _ => unions.skip(entry, is_union.into()),
        }
        Ok(Found::Appended)
    }
}

/// Appends the queues of some hits, each once. Returns `false`, and appends nothing, if a hit is an exchange or a long
/// list.
#[inline(always)]
fn gather(entry: &ExchangeEntry, hits: &[Hit], queues: &mut Vec<QueueId>, marks: &mut Marks) -> bool {
    let start = queues.len();
    // One bit for each queue's index modulo 64 nearly always proves that no queue came twice.
    let (mut seen, mut seen_again) = (0_u64, 0);
    let mut add = |queue: QueueId| {
        let bit = 1 << (queue.index() % 64);
        seen_again |= seen & bit;
        seen |= bit;
        queues.push(queue);
    };
    for hit in hits {
        if hit.target.is_queue() {
            add(hit.target.as_queue());
        } else if let Some(list) = entry.list_of_queues(hit.target).filter(|list| list.queues().len() <= SHORT_LIST) {
            list.queues().iter().copied().for_each(&mut add);
        } else {
            queues.truncate(start);
            return false;
        }
    }
    if seen_again != 0 {
        drop_repeats(queues, start, marks);
    }
    true
}
