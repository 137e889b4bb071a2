//! Routing one message, by the shortest way that gives its answer.
//!
//! First comes a *glance*, which is small enough to be inlined in the caller: a direct or fanout exchange answers from
//! its table, and a repeated key from the [cache](super::cache). Other messages take a *search*. They are matched, and
//! if their hits are a few queues, those are the answer. Only the rest take the full [walk](super::walk).

use super::admit::{Subject, check_message, is_ordinary};
use super::cache::{self, Cache};
use super::repeats::drop_repeats;
use super::walk::Walk;
use super::{ExchangeEntry, Snapshot};
use crate::cpu::out_of_line;
use crate::matching::{Direct, Hit, Index, Members, Target};
use crate::{Header, QueueId, RouteError};
use std::hint::select_unpredictable;

/// A list of up to so many queues is quicker to merge with others than to look up the result.
const SHORT_LIST: usize = 8;

/// An answer that lay ready. Nothing is copied until it is known where the caller wants it.
#[derive(Clone, Copy)]
pub(super) enum Ready<'t> {
    /// This queue if the flag is set, and otherwise none.
    AtMostOne(QueueId, bool),
    Listed(&'t Members),
    /// In [`Work::recent`].
    Cached(cache::Queues),
}

/// An answer that was worked out.
#[derive(Clone, Copy)]
pub(super) enum Found<'t> {
    Listed(&'t Members),
    /// At the end of the vector that was passed.
    Appended,
}

/// All that routing needs besides the place for its answers.
#[derive(Default)]
pub(super) struct Work {
    pub(super) walk: Walk,
    /// Answers by routing key.
    pub(super) recent: Cache,
    /// Answers by hits. Keys that never repeat may still hit the same few long lists, which are slow to merge.
    unions: Cache,
}

impl ExchangeEntry {
    /// Whether a message's answer is looked for among the `recent` ones.
    #[inline(always)]
    pub(super) fn consults(&self, recent: &Cache) -> bool {
        self.cache_worth > 0 && recent.is_awake(self)
    }

    /// A list that is a whole answer: it has queues, and nothing else.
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

    /// The answer of a direct exchange, unless the message travels on.
    #[inline(always)]
    pub(super) fn glance_at_keys(&self, keys: &Direct, key: &[u8]) -> Option<Ready<'_>> {
        let (target, found) = keys.probe(key);
        // No branch tells a hit from a miss, since none could be predicted.
        if select_unpredictable(found, target.is_queue(), !self.has_alternate) {
            return Some(Ready::AtMostOne(target.as_queue(), found));
        }
        found.then(|| self.list_of_queues(target))?.map(Ready::Listed)
    }
}

impl Snapshot {
    /// The answer for a message that is published to `entry`, if it lies ready. If not, [`search`](Self::search).
    #[inline(always)]
    pub(super) fn glance<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        Work { walk, recent, .. }: &mut Work,
    ) -> Option<Ready<'t>> {
        walk.passed.clear();
        if entry.delays_to_alternate {
            None
        } else if let Some(keys) = self.exact_keys(entry) {
            is_ordinary(key, headers).then_some(())?;
            entry.glance_at_keys(keys, key)
        } else if entry.consults(recent) {
            is_ordinary(key, headers).then_some(())?;
            recent.get_text(entry, key, self, &mut walk.passed).map(Ready::Cached)
        } else {
            entry.fanout_queues().filter(|_| is_ordinary(key, headers)).map(Ready::Listed)
        }
    }

    /// The keys that a message published to `entry` must equal, if that is how it routes.
    #[inline(always)]
    pub(super) fn exact_keys<'t>(&'t self, entry: &'t ExchangeEntry) -> Option<&'t Direct> {
        match entry.matcher.index() {
            Index::Direct(_) if entry.is_default() => Some(&self.queue_names),
            Index::Direct(keys) => Some(keys),
            _ => None,
        }
    }

    /// Routes a message that a glance did not answer, and tells the cache.
    #[inline(always)]
    pub(super) fn search<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        work: &mut Work,
        queues: &mut Vec<QueueId>,
    ) -> Result<Found<'t>, RouteError> {
        let message = Subject { key, headers, has_more_keys: check_message(key, headers)? };
        let start = queues.len();
        work.walk.is_uncacheable = false;
        work.walk.enter(self, entry, &message)?;
        let found = self.settle(entry, &message, work, queues)?;

        let Work { walk, recent, .. } = work;
        if !entry.consults(recent) {
            recent.skip(entry, 1);
        } else if is_ordinary(key, headers) {
            let queues = match found {
                Found::Listed(members) => members.queues(),
                Found::Appended => &queues[start..],
            };
            let queues = (!walk.is_uncacheable).then_some(queues);
            out_of_line(|| recent.offer(&recent.key(entry, key), queues, self, &walk.passed));
        }
        Ok(found)
    }

    /// Follows `work.walk.hits`, which are those on the first exchange.
    #[inline(always)]
    pub(super) fn settle<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        message: &Subject,
        work: &mut Work,
        queues: &mut Vec<QueueId>,
    ) -> Result<Found<'t>, RouteError> {
        let (start, Walk { hits, delivered, .. }) = (queues.len(), &mut work.walk);
        if entry.has_alternate && (hits.is_empty() || entry.delays_to_alternate) {
            return work.walk.finish(self, entry, message, queues, &mut ()).map(|()| Found::Appended);
        }
        // A bit for each queue's index modulo 64 shows, nearly always, that none came twice.
        let (mut seen, mut seen_again) = (0_u64, 0);
        let mut add = |queue: QueueId| {
            let bit = 1 << (queue.index % 64);
            seen_again |= seen & bit;
            seen |= bit;
            queues.push(queue);
        };
        let is_short = |members: &&Members| members.queues().len() <= SHORT_LIST;
        for hit in hits.iter() {
            if hit.target.is_queue() {
                add(hit.target.as_queue());
            } else if let Some(members) = entry.list_of_queues(hit.target).filter(is_short) {
                members.queues().iter().copied().for_each(&mut add);
            } else {
                queues.truncate(start);
                return self.settle_wide(entry, message, work, queues);
            }
        }
        if seen_again != 0 {
            drop_repeats(queues, start, delivered);
        }
        Ok(Found::Appended)
    }

    /// The same when there is a long list or an exchange among the hits.
    #[inline(never)]
    fn settle_wide<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        message: &Subject,
        Work { walk, unions, .. }: &mut Work,
        queues: &mut Vec<QueueId>,
    ) -> Result<Found<'t>, RouteError> {
        if let [only] = *walk.hits
            && let Some(members) = entry.list_of_queues(only.target)
        {
            return Ok(Found::Listed(members));
        }
        let ends_here = |hit: &Hit| hit.target.is_queue() || entry.list_of_queues(hit.target).is_some();
        let key = if unions.is_awake(entry) { unions.key_of_hits(entry, &walk.hits) } else { None };
        if let Some(union) = key.and_then(|key| unions.get(&key, self, &mut walk.passed)) {
            queues.extend_from_slice(unions.queues(union));
            return Ok(Found::Appended);
        }
        let (start, is_union) = (queues.len(), walk.hits.iter().all(ends_here));
        walk.finish(self, entry, message, queues, &mut ())?;
        match key {
            Some(key) if is_union => unions.offer(&key, Some(&queues[start..]), self, &[]),
            _ => unions.skip(entry, is_union.into()),
        }
        Ok(Found::Appended)
    }
}
