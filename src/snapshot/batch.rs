//! Routing many messages at once.
//!
//! Neighbours that go to one exchange are matched together as a chunk. Their hits are then sorted by message, which
//! for most messages is already the answer. The rest go on through the same [walk](super::walk) as a single one.

use super::admit::is_ordinary;
use super::cache::Key;
use super::routes::Span;
use super::walk::{DependsOn, Subject};
use super::{ExchangeEntry, Routes, Scratch, Snapshot};
use crate::matching::{CHUNK, Hit, Input, Target};
use crate::persistent::TextMap;
use crate::{ExchangeId, ExchangeKind, Header};
use arrayvec::ArrayVec;
use std::hint::select_unpredictable;

/// Fewer messages than this are routed faster one by one.
const LEAST_CHUNK: usize = 4;

/// One message of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// The exchange that it is published to.
    pub exchange: ExchangeId,
    /// Its routing key.
    pub key: &'a [u8],
    /// Its headers.
    pub headers: &'a [Header<'a>],
}

impl<'a> Query<'a> {
    /// A query whose key is text or bytes.
    #[inline]
    pub fn new(exchange: ExchangeId, key: &'a (impl AsRef<[u8]> + ?Sized), headers: &'a [Header<'a>]) -> Self {
        Self { exchange, key: key.as_ref(), headers }
    }
}

type Chunk<'a> = ArrayVec<Input<'a>, CHUNK>;

/// What is known of one message's hits.
#[derive(Clone, Copy, Default)]
struct Tally {
    /// First how many there are, then where the next one goes.
    count: usize,
    /// A bit for each queue's index, modulo 32.
    seen: u32,
    /// Not zero unless the hits are surely distinct queues.
    doubt: u32,
}

impl Snapshot {
    /// Routes many messages, with the answers that [`route`](Self::route) would give. Never waits.
    ///
    /// It is fastest with some hundreds of messages, of which neighbours go to the same exchange.
    ///
    /// ```
    /// use leveret::{Query, Router, Scratch};
    ///
    /// let router = Router::new();
    /// let europe = router.declare_queue("europe")?;
    /// router.bind("amq.topic", "europe", "*.eu")?;
    /// let snapshot = router.snapshot();
    /// let topic = snapshot.exchange_id("amq.topic").unwrap();
    ///
    /// let mut scratch = Scratch::new();
    /// let routes = snapshot.route_batch(["sale.eu", "sale.us"].map(|key| Query::new(topic, key, &[])), &mut scratch);
    /// assert_eq!(Vec::from_iter(routes.iter()), [Ok(&[europe][..]), Ok(&[][..])]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn route_batch<'s, 'a>(
        &self,
        queries: impl IntoIterator<Item = Query<'a>>,
        scratch: &'s mut Scratch,
    ) -> &'s Routes {
        scratch.routes.clear();
        let mut queries = queries.into_iter();
        let mut chunk = Chunk::new();
        let mut next = queries.next();
        while let Some(Query { exchange, .. }) = next {
            chunk.clear();
            while let Some(query) = next.filter(|query| query.exchange == exchange && !chunk.is_full()) {
                chunk.push(Input { message: chunk.len() as u8, key: query.key, headers: query.headers });
                next = queries.next();
            }
            self.route_chunk(exchange, &chunk, scratch);
        }
        &scratch.routes
    }

    fn route_chunk(&self, exchange: ExchangeId, chunk: &[Input], scratch: &mut Scratch) {
        let entry = match self.entrance(exchange.into()) {
            Ok(entry) => entry,
            Err(error) => {
                let refusal = scratch.routes.refusal(error);
                return scratch.routes.spans.extend(chunk.iter().map(|_| refusal));
            }
        };
        if chunk.len() < LEAST_CHUNK
            || matches!(entry.declared.options.kind, ExchangeKind::Plugin(_))
            || !chunk.iter().all(|input| is_ordinary(input.key, input.headers))
        {
            return self.route_singly(entry, chunk, scratch);
        }
        let first = scratch.routes.spans.len();
        if let Some(span) = self.route_as_one(entry, chunk[0], scratch) {
            return scratch.routes.spans.resize(first + chunk.len(), span);
        }
        scratch.routes.spans.resize(first + chunk.len(), Span::default());
        if entry.is_worth_caching() && scratch.cache.is_awake_for(self.version, chunk.len()) {
            self.route_through_cache(entry, chunk, first, scratch);
        } else {
            self.route_together(entry, chunk, first, scratch);
        }
    }

    /// The answer for every message, if this is a fanout exchange that leads to queues only.
    fn route_as_one(
        &self,
        entry: &ExchangeEntry,
        Input { key, headers, .. }: Input,
        scratch: &mut Scratch,
    ) -> Option<Span> {
        if !matches!(entry.declared.options.kind, ExchangeKind::Fanout) {
            return None;
        }
        let Scratch { walk, routes, .. } = scratch;
        let (start, subject) = (routes.queues.len(), Subject { key, headers, has_more_keys: false });
        (walk.run(self, entry, &subject, &mut routes.queues, &mut ()) == Ok(DependsOn::FirstHits))
            .then(|| routes.since(start))
    }

    fn route_singly(&self, entry: &ExchangeEntry, chunk: &[Input], scratch: &mut Scratch) {
        let Scratch { walk, cache, routes, .. } = scratch;
        for input in chunk {
            let start = routes.queues.len();
            let span = match self.route_one(entry, input.key, input.headers, walk, cache, &mut routes.queues) {
                Ok(cached) => {
                    cached.into_iter().for_each(|answer| cache.copy_queues(answer, &mut routes.queues));
                    routes.since(start)
                }
                Err(error) => routes.refusal(error),
            };
            routes.spans.push(span);
        }
    }

    fn route_through_cache(&self, entry: &ExchangeEntry, chunk: &[Input], first: usize, scratch: &mut Scratch) {
        let Scratch { cache, routes, .. } = scratch;
        // Each pass starts loading what the next one reads.
        let mut keys = ArrayVec::<Key, CHUNK>::new();
        for input in chunk {
            let key = cache.key(entry.id, input.key);
            cache.prefetch_bucket(&key);
            keys.push(key);
        }
        let candidates: ArrayVec<usize, CHUNK> = keys.iter().map(|key| cache.candidate(key)).collect();
        let mut missed = Chunk::new();
        for ((input, key), &candidate) in chunk.iter().zip(&keys).zip(&candidates) {
            match cache.confirm(key, candidate) {
                Some(answer) => {
                    let start = routes.queues.len();
                    cache.copy_queues(answer, &mut routes.queues);
                    routes.spans[first + usize::from(input.message)] = routes.since(start);
                }
                None => missed.push(*input),
            }
        }
        if missed.is_empty() {
            return;
        }
        let read_headers = self.route_together(entry, &missed, first, scratch);
        for message in missed.iter().map(|input| usize::from(input.message)) {
            if let Ok(queues) = scratch.routes.get(first + message) {
                let depends_on = if read_headers >> message & 1 == 1 { DependsOn::Headers } else { DependsOn::Key };
                scratch.cache.offer(&keys[message], queues, depends_on);
            }
        }
    }

    /// Fills in the spans of `inputs`, counted from `first`. Returns a bit for each message whose further hops
    /// read its headers.
    fn route_together(&self, entry: &ExchangeEntry, inputs: &[Input], first: usize, scratch: &mut Scratch) -> u64 {
        let Scratch { walk, chunk_hits, routes, .. } = scratch;
        let has_alternate = self.first_alternate(entry).is_some();
        let mut unfinished = match self.exact_keys(entry) {
            Some(keys) => look_up_keys(keys, inputs, has_alternate, first, routes),
            None => {
                chunk_hits.clear();
                entry.matcher.find(inputs, &mut walk.workspace, chunk_hits);
                sort_hits(inputs, chunk_hits, has_alternate, first, routes)
            }
        };

        let mut read_headers = 0;
        // Neighbours often have one and the same hit, and then one range of queues can serve them all.
        let mut reusable = None;
        while unfinished != 0 {
            let Input { message, key, headers } = inputs[unfinished.trailing_zeros() as usize];
            unfinished &= unfinished - 1;
            let at = first + usize::from(message);
            let hits = routes.spans[at].start..routes.spans[at].end;
            let only_hit = (hits.len() == 1).then(|| Target::from(routes.queues[hits.start]));
            if let Some((hit, span)) = reusable
                && Some(hit) == only_hit
            {
                routes.spans[at] = span;
                continue;
            }
            let (start, subject) = (routes.queues.len(), Subject { key, headers, has_more_keys: false });
            routes.spans[at] = match walk.resume(self, entry, &subject, hits, &mut routes.queues) {
                Ok(depends_on) => {
                    let span = routes.since(start);
                    reusable = only_hit.filter(|_| depends_on == DependsOn::FirstHits).map(|hit| (hit, span));
                    read_headers |= u64::from(depends_on == DependsOn::Headers) << message;
                    span
                }
                Err(error) => routes.refusal(error),
            };
        }
        read_headers
    }
}

/// As [`sort_hits`], for a direct exchange and a whole chunk. With one hit at most, each message has a fixed place.
#[inline(never)]
fn look_up_keys(
    keys: &TextMap<Target>,
    chunk: &[Input],
    has_alternate: bool,
    first: usize,
    routes: &mut Routes,
) -> u64 {
    let (base, mut unfinished) = (routes.queues.len(), 0);
    let (mut hits, spans) = ([Target::default().as_queue(); CHUNK], &mut routes.spans[first..]);
    keys.get_each::<CHUNK>(chunk.iter().map(|input| input.key), |message, target, found| {
        hits[message % CHUNK] = target.as_queue();
        spans[message] = Span { start: base + message, end: base + message + usize::from(found) };
        unfinished |= u64::from(select_unpredictable(found, !target.is_queue(), has_alternate)) << message;
    });
    routes.queues.extend_from_slice(&hits[..chunk.len()]);
    unfinished
}

/// Appends the hits to `routes.queues`, message by message, and points each message's span at its own.
/// Returns a bit for each of `inputs` whose span is not yet its answer.
#[inline(always)]
fn sort_hits(inputs: &[Input], hits: &[Hit], has_alternate: bool, first: usize, routes: &mut Routes) -> u64 {
    let mut tallies = [Tally::default(); CHUNK];
    for hit in hits {
        let (tally, bit) = (&mut tallies[usize::from(hit.message) % CHUNK], 1 << (hit.target.slot() % 32));
        tally.count += 1;
        tally.doubt |= tally.seen & bit | u32::from(!hit.target.is_queue());
        tally.seen |= bit;
    }
    let (mut end, mut unfinished, spans) = (routes.queues.len(), 0, &mut routes.spans[first..]);
    for (at, input) in inputs.iter().enumerate() {
        let (tally, start) = (&mut tallies[usize::from(input.message) % CHUNK], end);
        unfinished |= u64::from((tally.doubt != 0) | (has_alternate & (tally.count == 0))) << at;
        end += std::mem::replace(&mut tally.count, start);
        spans[usize::from(input.message)] = Span { start, end };
    }
    routes.queues.resize(end, Target::default().as_queue());
    let queues = &mut routes.queues[..];
    for hit in hits {
        let next = &mut tallies[usize::from(hit.message) % CHUNK].count;
        queues[*next] = hit.target.as_queue();
        *next += 1;
    }
    unfinished
}
