//! Routing one message, by the shortest way that gives its answer.
//!
//! A direct or fanout exchange answers from its table, and a repeated key from the [cache](super::cache). Other
//! messages are matched. If their hits are a few queues, those are the answer; only the rest take the full
//! [walk](super::walk).

use super::admit::{Subject, check_message};
use super::cache::{Cache, Key, Stored};
use super::repeats::drop_repeats;
use super::walk::Walk;
use super::{ExchangeEntry, Snapshot};
use crate::matching::{Direct, Hit, Index, Members, Target};
use crate::{Header, QueueId, RouteError};

/// A list of up to so many queues is quicker to merge with others than to look up the result.
const SHORT_LIST: usize = 8;

/// Where a message's queues are. Nothing is copied until it is known where the caller wants them.
#[derive(Clone, Copy)]
pub(super) enum Answer<'t, 'c> {
    /// This queue if the flag is set, and otherwise none.
    AtMostOne(QueueId, bool),
    /// A list in the snapshot.
    Listed(&'t Members),
    Cached(Stored<'c>),
    /// At the end of the vector that was passed.
    Appended,
}

type Outcome<'t, 'c> = Result<Answer<'t, 'c>, RouteError>;

/// All that routing needs besides the place for its answers.
#[derive(Default)]
pub(super) struct Work {
    /// Answers by routing key.
    pub(super) recent: Cache,
    pub(super) search: Search,
}

/// What is needed when the key is not in the cache.
#[derive(Default)]
pub(super) struct Search {
    pub(super) walk: Walk,
    /// Answers by hits. Keys that never repeat may still hit the same few long lists, which are slow to merge.
    unions: Cache,
}

impl Search {
    /// Takes over hits on the first exchange that were found some other way.
    #[inline(always)]
    pub(super) fn set_hits(&mut self, hits: impl Iterator<Item = Target>) {
        self.walk.hits.clear();
        hits.for_each(|target| self.walk.hits.push(Hit { target, message: 0 }));
    }
}

impl Snapshot {
    /// Routes a message that is published to `entry`.
    #[inline(always)]
    pub(super) fn answer<'t, 'c>(
        &'t self,
        entry: &'t ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        Work { recent, search }: &'c mut Work,
        queues: &mut Vec<QueueId>,
    ) -> Outcome<'t, 'c> {
        search.walk.passed.clear();
        let message = Subject { key, headers, has_more_keys: check_message(key, headers)? };
        if message.has_more_keys {
            return self.search(entry, message, search, queues);
        }
        if let Some(keys) = self.exact_keys(entry) {
            let (target, found) = keys.probe(key);
            // No branch tells a hit from a miss, since none could be predicted.
            if (found & !target.is_queue()) | (!found & entry.has_alternate) {
                return self.settle_one(entry, found.then_some(target), message, search, queues);
            }
            return Ok(Answer::AtMostOne(target.as_queue(), found));
        }
        if let Index::Fanout(fanout) = entry.matcher.index()
            && let members = fanout.members()
            && !members.has_exchanges()
            && !members.is_empty()
        {
            return Ok(Answer::Listed(members));
        }
        if entry.cache_worth == 0 || !recent.admits(entry, 1) {
            return self.search(entry, message, search, queues);
        }
        // The same call twice, so that the copy for short keys has nothing in it for long ones.
        if Key::is_short(key) {
            self.recall(&recent.key(entry, key), entry, message, recent, search, queues)
        } else {
            self.recall_long(entry, message, recent, search, queues)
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

    /// The cached answer for a key, or else a fresh one.
    #[inline(always)]
    pub(super) fn recall<'t, 'c>(
        &'t self,
        key: &Key,
        entry: &'t ExchangeEntry,
        message: Subject,
        recent: &'c mut Cache,
        search: &'c mut Search,
        queues: &mut Vec<QueueId>,
    ) -> Outcome<'t, 'c> {
        match recent.get(key, self, &mut search.walk.passed) {
            Some(record) => Ok(Answer::Cached(recent.stored(record))),
            None => self.search_and_offer(entry, message, recent, search, queues),
        }
    }

    #[inline(never)]
    fn recall_long<'t, 'c>(
        &'t self,
        entry: &'t ExchangeEntry,
        message: Subject,
        recent: &'c mut Cache,
        search: &'c mut Search,
        queues: &mut Vec<QueueId>,
    ) -> Outcome<'t, 'c> {
        self.recall(&recent.key(entry, message.key), entry, message, recent, search, queues)
    }

    /// Makes the cache's key anew, so that a hit never has to put one in memory.
    #[inline(never)]
    fn search_and_offer<'t, 'c>(
        &'t self,
        entry: &'t ExchangeEntry,
        message: Subject,
        recent: &mut Cache,
        search: &mut Search,
        queues: &mut Vec<QueueId>,
    ) -> Outcome<'t, 'c> {
        let start = queues.len();
        search.walk.is_uncacheable = false;
        let listed = match self.search(entry, message, search, queues)? {
            Answer::Listed(members) => Some(members),
            Answer::Cached(Stored { padded, len }) => {
                queues.extend_from_slice(&padded[..len]);
                None
            }
            Answer::AtMostOne(queue, found) => {
                queues.extend(found.then_some(queue));
                None
            }
            Answer::Appended => None,
        };
        let found = (!search.walk.is_uncacheable).then(|| listed.map_or(&queues[start..], Members::queues));
        recent.offer(&recent.key(entry, message.key), found, self, &search.walk.passed);
        Ok(listed.map_or(Answer::Appended, Answer::Listed))
    }

    /// Matches a message and follows its hits.
    #[inline(never)]
    fn search<'t, 'c>(
        &'t self,
        entry: &'t ExchangeEntry,
        message: Subject,
        search: &'c mut Search,
        queues: &mut Vec<QueueId>,
    ) -> Outcome<'t, 'c> {
        search.walk.enter(self, entry, message)?;
        self.settle(entry, message, search, queues)
    }

    #[inline(never)]
    fn settle_one<'t, 'c>(
        &'t self,
        entry: &'t ExchangeEntry,
        hit: Option<Target>,
        message: Subject,
        search: &'c mut Search,
        queues: &mut Vec<QueueId>,
    ) -> Outcome<'t, 'c> {
        search.set_hits(hit.into_iter());
        self.settle(entry, message, search, queues)
    }

    /// Follows the hits on the first exchange.
    #[inline(always)]
    pub(super) fn settle<'t, 'c>(
        &'t self,
        entry: &'t ExchangeEntry,
        message: Subject,
        search: &'c mut Search,
        queues: &mut Vec<QueueId>,
    ) -> Outcome<'t, 'c> {
        let (start, Walk { hits, delivered, .. }) = (queues.len(), &mut search.walk);
        if entry.has_alternate && hits.is_empty() {
            return search.walk.finish(self, entry, message, queues, &mut ()).map(|()| Answer::Appended);
        }
        // A bit for each queue's index modulo 64 shows, nearly always, that none came twice.
        let (mut seen, mut seen_again) = (0_u64, 0);
        let mut add = |queue: QueueId| {
            let bit = 1 << (queue.index % 64);
            seen_again |= seen & bit;
            seen |= bit;
            queues.push(queue);
        };
        let is_short = |members: &&Members| !members.has_exchanges() && members.queues().len() <= SHORT_LIST;
        for hit in hits.iter() {
            if hit.target.is_queue() {
                add(hit.target.as_queue());
            } else if let Some(members) = entry.matcher.members(hit.target).filter(is_short) {
                members.queues().iter().copied().for_each(&mut add);
            } else {
                queues.truncate(start);
                return self.settle_wide(entry, message, search, queues);
            }
        }
        if seen_again != 0 {
            drop_repeats(queues, start, delivered);
        }
        Ok(Answer::Appended)
    }

    /// The same when there is a long list or an exchange among the hits.
    #[inline(never)]
    fn settle_wide<'t, 'c>(
        &'t self,
        entry: &'t ExchangeEntry,
        message: Subject,
        Search { walk, unions }: &'c mut Search,
        queues: &mut Vec<QueueId>,
    ) -> Outcome<'t, 'c> {
        let list_of_queues = |hit: &Hit| entry.matcher.members(hit.target).filter(|members| !members.has_exchanges());
        if let [only] = &*walk.hits
            && let Some(members) = list_of_queues(only)
        {
            return Ok(Answer::Listed(members));
        }
        let ends_here = walk.hits.iter().all(|hit| hit.target.is_queue() || list_of_queues(hit).is_some());
        let key = if ends_here && unions.admits(entry, 1) { unions.key_of_hits(entry, &walk.hits) } else { None };
        if let Some(record) = key.and_then(|key| unions.get(&key, self, &mut walk.passed)) {
            return Ok(Answer::Cached(unions.stored(record)));
        }
        let start = queues.len();
        walk.finish(self, entry, message, queues, &mut ())?;
        if let Some(key) = key {
            unions.offer(&key, Some(&queues[start..]), self, &[]);
        }
        Ok(Answer::Appended)
    }
}
