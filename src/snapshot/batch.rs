//! Routing many messages at once.
//!
//! Where nothing is to be gained, a batch is a loop over [single](super::single) messages. Otherwise neighbours that
//! go to one exchange are matched together as a chunk, so that their cache misses overlap. Their hits are then sorted
//! by message, which for most messages is already the answer. The rest are settled as single ones are.

use super::admit::is_ordinary;
use super::routes::Span;
use super::single::{Ready, Work};
use super::{ExchangeEntry, Routes, Scratch, Snapshot};
use crate::cpu::{ones, with_wide_instructions};
use crate::matching::{CHUNK, Direct, Hit, Index, Input, Target};
use crate::{ExchangeId, Header};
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
        let (mut exchange, mut chunk) = (ExchangeId::from_bits(0), ArrayVec::<_, CHUNK>::new());
        for query in queries {
            if query.exchange != exchange || chunk.is_full() {
                self.route_chunk(exchange, &chunk, scratch);
                chunk.clear();
                exchange = query.exchange;
            }
            chunk.push(Input { key: query.key, headers: query.headers });
        }
        self.route_chunk(exchange, &chunk, scratch);
        &scratch.routes
    }

    #[inline(never)]
    fn route_chunk(&self, exchange: ExchangeId, chunk: &[Input], scratch: &mut Scratch) {
        if chunk.is_empty() {
            return;
        }
        let Scratch { work, chunk_hits, routes, .. } = scratch;
        let entry = match self.entrance(exchange.into()) {
            Ok(entry) => entry,
            Err(error) => {
                let refusal = routes.set_aside(Err(error));
                return routes.spans.resize(routes.len() + chunk.len(), refusal);
            }
        };
        let suits_chunks = chunk.len() >= LEAST_CHUNK && !entry.needs_walk;
        let is_plain = || suits_chunks && chunk.iter().all(|input| is_ordinary(input.key, input.headers));
        let unfinished = match entry.matcher.index() {
            _ if let Some(keys) = self.exact_keys(entry).filter(|_| is_plain()) => {
                look_up_keys(keys, chunk, entry.has_alternate, routes)
            }
            Index::Topic(topic) if !entry.consults(&work.recent) && is_plain() => {
                work.recent.skip(entry, chunk.len());
                chunk_hits.clear();
                topic.find_each(chunk, &mut work.walk.workspace.topic, chunk_hits);
                sort_hits(chunk.len(), chunk_hits, entry.has_alternate, routes)
            }
            _ if let Some(members) = entry.fanout_queues().filter(|_| is_plain()) => {
                let span = routes.keep_list(members);
                return routes.spans.resize(routes.len() + chunk.len(), span);
            }
            _ if entry.consults(&work.recent) && is_plain() => return self.recall_each(entry, chunk, work, routes),
            _ => {
                entry.matcher.prefetch(chunk, &mut work.walk.workspace);
                let glance = |_, input: &Input, work: &mut Work| self.glance(entry, input.key, input.headers, work);
                return self.route_each(entry, chunk, work, routes, glance);
            }
        };
        self.settle_each(entry, chunk, unfinished, work, routes);
    }

    /// Routes the messages one by one. `glance` is told each one's number, and does what [`Self::glance`] would.
    #[inline(never)]
    fn route_each<'t>(
        &'t self,
        entry: &'t ExchangeEntry,
        chunk: &[Input],
        work: &mut Work,
        routes: &mut Routes,
        glance: impl Fn(usize, &Input, &mut Work) -> Option<Ready<'t>>,
    ) {
        let first = routes.len();
        let mut spans = [Span::default(); CHUNK];
        for (at, (input, span)) in chunk.iter().zip(&mut spans).enumerate() {
            work.walk.passed.clear();
            *span = match glance(at, input, work) {
                Some(answer) => routes.keep_ready(answer, &work.recent),
                None => self.search_in_batch(entry, input, work, routes),
            };
            routes.note_passed(first + at, &work.walk.passed);
        }
        routes.spans.extend_from_slice(&spans[..chunk.len()]);
    }

    #[inline(never)]
    fn search_in_batch(&self, entry: &ExchangeEntry, input: &Input, work: &mut Work, routes: &mut Routes) -> Span {
        routes.keep_found(|queues| self.search(entry, input.key, input.headers, work, queues))
    }

    /// Routes ordinary messages through the cache.
    fn recall_each(&self, entry: &ExchangeEntry, chunk: &[Input], work: &mut Work, routes: &mut Routes) {
        if work.recent.is_small() {
            return self
                .route_each(entry, chunk, work, routes, |_, input, work| self.recall(entry, input.key, None, work));
        }
        let hashes = work.recent.prefetch(entry, chunk);
        self.route_each(entry, chunk, work, routes, |at, input, work| {
            self.recall(entry, input.key, Some(hashes[at % CHUNK]), work)
        });
    }

    /// Turns hits into answers, for each message of the last chunk that has a bit in `unfinished`.
    #[inline(never)]
    fn settle_each(
        &self,
        entry: &ExchangeEntry,
        chunk: &[Input],
        unfinished: u64,
        work: &mut Work,
        routes: &mut Routes,
    ) {
        let first = routes.len() - chunk.len();
        for at in ones(unfinished) {
            let Span { start, end } = routes.spans[first + at];
            work.walk.passed.clear();
            work.walk.hits.clear();
            routes.queues[start..end].iter().for_each(|&hit| work.walk.hits.push(Hit::only(hit.into())));
            routes.spans[first + at] = routes.keep_found(|queues| self.settle(entry, chunk[at], work, queues));
            routes.note_passed(first + at, &work.walk.passed);
        }
    }
}

/// Appends the hits to `routes.queues`, message by message, and a span of them for each message.
/// Returns a bit for each message whose span is not yet its answer.
#[inline(never)]
fn sort_hits(messages: usize, hits: &[Hit], has_alternate: bool, routes: &mut Routes) -> u64 {
    let mut tallies = [Tally::default(); CHUNK];
    for hit in hits {
        let (tally, bit) = (&mut tallies[usize::from(hit.message) % CHUNK], 1 << (hit.target.slot() % 32));
        tally.count += 1;
        tally.doubt |= tally.seen & bit | u32::from(!hit.target.is_queue());
        tally.seen |= bit;
    }
    let (mut end, mut unfinished) = (routes.queues.len(), 0);
    routes.spans.extend(tallies[..messages].iter_mut().enumerate().map(|(at, tally)| {
        let start = end;
        unfinished |= u64::from((tally.doubt != 0) | (has_alternate & (tally.count == 0))) << at;
        end += std::mem::replace(&mut tally.count, start);
        Span { start, end }
    }));
    routes.queues.resize(end, Target::default().as_queue());
    let queues = &mut routes.queues[..];
    for hit in hits {
        let next = &mut tallies[usize::from(hit.message) % CHUNK].count;
        queues[*next] = hit.target.as_queue();
        *next += 1;
    }
    unfinished
}

/// As [`sort_hits`], for a direct exchange. With one hit at most, each message has a fixed place.
#[inline(never)]
fn look_up_keys(keys: &Direct, chunk: &[Input], has_alternate: bool, routes: &mut Routes) -> u64 {
    let (first, mut unfinished) = (routes.queues.len(), 0);
    let (mut hits, mut spans) = ([Target::default().as_queue(); CHUNK], [Span::default(); CHUNK]);
    with_wide_instructions(
        #[inline(always)]
        || {
            keys.get_each::<CHUNK>(
                chunk.iter().map(|input| input.key),
                #[inline(always)]
                |message, target, found| {
                    hits[message % CHUNK] = target.as_queue();
                    spans[message % CHUNK] = Span { start: first + message, end: first + message + usize::from(found) };
                    if select_unpredictable(found, !target.is_queue(), has_alternate) {
                        unfinished |= 1 << message;
                    }
                },
            )
        },
    );
    routes.queues.extend_from_slice(&hits[..chunk.len()]);
    routes.spans.extend_from_slice(&spans[..chunk.len()]);
    unfinished
}
