//! Routing many messages at once.
//!
//! Consecutive messages to one exchange are matched together as a *chunk*, so that their cache misses overlap. Their
//! hits are then sorted by message, which for most messages is already the answer. The other messages are finished one
//! by one. Where chunks would gain nothing, a batch is just a loop over [single](super::single) messages.

use super::admit::is_ordinary;
use super::routes::Span;
use super::single::{Ready, Work};
use super::{ExchangeEntry, Routes, Scratch, Snapshot};
use crate::cpu::ones;
use crate::matching::{CHUNK, Direct, Hit, Index, Input, Target};
use crate::{ExchangeId, Header};
use arrayvec::ArrayVec;

/// Fewer messages than this are routed faster one by one.
const LEAST_CHUNK: usize = 4;

/// One message of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// The exchange that the message is published to.
    pub exchange: ExchangeId,
    /// The message's routing key.
    pub key: &'a [u8],
    /// The message's headers.
    pub headers: &'a [Header<'a>],
}

impl<'a> Query<'a> {
    /// A query whose key is text or bytes.
    #[inline]
    pub fn new(exchange: ExchangeId, key: &'a (impl AsRef<[u8]> + ?Sized), headers: &'a [Header<'a>]) -> Self {
        Self { exchange, key: key.as_ref(), headers }
    }
}

/// A summary of one message's hits, for a counting sort.
#[derive(Clone, Copy, Default)]
struct Tally {
    /// In the first pass, how many hits there are. In the second pass, where the next hit goes.
    count: usize,
    /// A bit for each queue's index, modulo 32.
    seen: u32,
    /// Zero only if the hits are certain to be distinct queues.
    doubt: u32,
}

impl Snapshot {
    /// Routes many messages, with the answers that [`route`](Self::route) would give. Never waits.
    ///
    /// It is fastest with some hundreds of messages, where consecutive ones go to the same exchange.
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
        let mut next = queries.next();
        while let Some(Query { exchange, .. }) = next {
            // The faster method can change as the cache fills, so it is chosen again for each chunk.
            let neighbours = std::iter::from_fn(|| {
                let Query { key, headers, .. } = next.filter(|query| query.exchange == exchange)?;
                next = queries.next();
                Some(Input { key, headers })
            });
            let neighbours = neighbours.take(CHUNK);
            let Scratch { work, routes, .. } = scratch;
            match self.entrance(exchange.into()) {
                Ok(entry) if self.gains_from_chunks(entry, work) => {
                    self.route_chunk(entry, &ArrayVec::<_, CHUNK>::from_iter(neighbours), scratch);
                }
                Ok(entry) => self.route_singly(entry, neighbours, work, routes),
                Err(error) => {
                    let refusal = routes.set_aside(Err(error));
                    routes.spans.extend(neighbours.map(|_| refusal));
                }
            }
        }
        &scratch.routes
    }

    /// Whether messages to this exchange have cache misses to overlap, or work to share.
    #[inline]
    fn gains_from_chunks(&self, entry: &ExchangeEntry, work: &Work) -> bool {
        match entry.matcher.index() {
            _ if entry.needs_walk => false,
            _ if let Some(keys) = self.exact_keys(entry) => !keys.fits_cache(),
            _ if entry.consults(&work.recent) => !work.recent.is_small(),
            Index::Headers(index) => !index.fits_cache(),
            Index::Topic(_) | Index::Subjects(_) => true,
            Index::Fanout(_) => entry.fanout_queues().is_some(),
            _ => false,
        }
    }

    #[inline(never)]
    fn route_chunk(&self, entry: &ExchangeEntry, chunk: &[Input], scratch: &mut Scratch) {
        let Scratch { work, chunk_hits, routes, .. } = scratch;
        let inputs = chunk.iter().copied();
        let is_plain = || chunk.len() >= LEAST_CHUNK && chunk.iter().all(|input| is_ordinary(input.key, input.headers));
        let unfinished = match entry.matcher.index() {
            Index::Headers(index) => {
                index.prefetch(chunk, &mut work.walk.workspace.headers);
                return self.route_singly(entry, inputs, work, routes);
            }
            _ if !is_plain() => return self.route_singly(entry, inputs, work, routes),
            _ if let Some(keys) = self.exact_keys(entry) => look_up_keys(keys, chunk, entry.has_alternate, routes),
            _ if let Some(members) = entry.fanout_queues() => {
                let span = routes.keep_list(members);
                return routes.spans.resize(routes.len() + chunk.len(), span);
            }
            Index::Topic(_) | Index::Subjects(_) if !entry.consults(&work.recent) => {
                work.recent.skip(entry, chunk.len());
                chunk_hits.clear();
                entry.matcher.find_patterns(chunk, &mut work.walk.workspace, chunk_hits);
                sort_hits(chunk.len(), chunk_hits, entry.has_alternate, routes)
            }
            _ => {
                let hashes = work.recent.prefetch(entry, chunk);
                return self.route_each(entry, inputs, work, routes, |at, input, work| {
                    work.walk.passed.clear();
                    self.look_up_cached(entry, input.key, Some(hashes[at % CHUNK]), work)
                });
            }
        };
        self.settle_each(entry, chunk, unfinished, work, routes);
    }

    #[inline(always)]
    fn route_singly<'a>(
        &self,
        entry: &ExchangeEntry,
        inputs: impl Iterator<Item = Input<'a>>,
        work: &mut Work,
        routes: &mut Routes,
    ) {
        self.route_each(
            entry,
            inputs,
            work,
            routes,
            #[inline(always)]
            |_, input, work| self.quick_lookup(entry, input.key, input.headers, work),
        );
    }

    /// Routes the messages one by one. `quick_lookup` is given each message's number, and does what
    /// [`Self::quick_lookup`] would.
    #[inline(always)]
    fn route_each<'t, 'a>(
        &'t self,
        entry: &'t ExchangeEntry,
        inputs: impl Iterator<Item = Input<'a>>,
        work: &mut Work,
        routes: &mut Routes,
        quick_lookup: impl Fn(usize, Input, &mut Work) -> Option<Ready<'t>>,
    ) {
        for (at, input) in inputs.enumerate() {
            let span = match quick_lookup(at, input, work) {
                Some(answer) => routes.keep_ready(answer, &work.recent),
                None => self.search_in_batch(entry, input.key, input.headers, work, routes),
            };
            routes.note_passed(routes.len(), &work.walk.passed);
            routes.spans.push(span);
        }
    }

    #[inline(never)]
    fn search_in_batch(
        &self,
        entry: &ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        work: &mut Work,
        routes: &mut Routes,
    ) -> Span {
        routes.keep_found(|queues| self.search(entry, key, headers, work, queues))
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

/// Like [`sort_hits`], for a direct exchange. Each message has one hit at most, so its position is known in advance.
#[inline(never)]
fn look_up_keys(keys: &Direct, chunk: &[Input], has_alternate: bool, routes: &mut Routes) -> u64 {
    let (first, mut unfinished) = (routes.queues.len(), 0);
    let (mut hits, mut spans) = ([Target::default().as_queue(); CHUNK], [Span::default(); CHUNK]);
    keys.get_each::<CHUNK>(
        chunk.iter().map(|input| input.key),
        #[inline(always)]
        |message, target, found| {
            hits[message % CHUNK] = target.as_queue();
            spans[message % CHUNK] = Span { start: first + message, end: first + message + usize::from(found) };
            let travels_on = found & !target.is_queue() | !found & has_alternate;
            unfinished |= u64::from(travels_on) << message;
        },
    );
    routes.queues.extend_from_slice(&hits[..chunk.len()]);
    routes.spans.extend_from_slice(&spans[..chunk.len()]);
    unfinished
}
