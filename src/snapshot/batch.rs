//! Routing many messages at once.
//!
//! Where nothing is to be gained, a batch is a loop over [single](super::single) messages. Otherwise neighbours that
//! go to one exchange are matched together as a chunk, so that their cache misses overlap. Their hits are then sorted
//! by message, which for most messages is already the answer. The rest are settled as single ones are.

use super::admit::{Subject, is_ordinary};
use super::cache::Key;
use super::routes::Span;
use super::single::Work;
use super::{ExchangeEntry, Routes, Scratch, Snapshot};
use crate::cpu::ones;
use crate::matching::{CHUNK, Hit, Index, Input, Target};
use crate::{ExchangeId, Header};
use arrayvec::ArrayVec;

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
        let mut queries = queries.into_iter();
        let mut next = queries.next();
        while let Some(Query { exchange, .. }) = next {
            let neighbours = (0..CHUNK as u8).map_while(|message| {
                let Query { key, headers, .. } = next.filter(|query| query.exchange == exchange)?;
                next = queries.next();
                Some(Input { message, key, headers })
            });
            match self.entrance(exchange.into()) {
                Ok(entry) if self.gains_from_chunks(entry, scratch) => {
                    let mut chunk = ArrayVec::<_, CHUNK>::new();
                    chunk.extend(neighbours);
                    self.route_chunk(entry, &chunk, scratch);
                }
                Ok(entry) => self.route_singly(entry, neighbours, scratch),
                Err(error) => {
                    let refusal = scratch.routes.set_aside(Err(error));
                    scratch.routes.spans.extend(neighbours.map(|_| refusal));
                }
            }
        }
        &scratch.routes
    }

    #[inline]
    fn gains_from_chunks(&self, entry: &ExchangeEntry, scratch: &Scratch) -> bool {
        match entry.matcher.index() {
            Index::Topic(_) => !scratch.work.recent.is_at_hand(entry),
            Index::Headers(_) => true,
            _ => self.exact_keys(entry).is_some_and(|keys| !keys.fits_cache()),
        }
    }

    #[inline(always)]
    fn route_singly<'a>(&self, entry: &ExchangeEntry, inputs: impl Iterator<Item = Input<'a>>, scratch: &mut Scratch) {
        let Scratch { work, routes, .. } = scratch;
        for Input { key, headers, .. } in inputs {
            let start = routes.queues.len();
            let answer = self.answer(entry, key, headers, work, &mut routes.queues);
            let span = routes.keep(start, answer);
            routes.note_passed(routes.len(), &work.search.walk.passed);
            routes.spans.push(span);
        }
    }

    fn route_chunk(&self, entry: &ExchangeEntry, chunk: &[Input], scratch: &mut Scratch) {
        if chunk.len() < LEAST_CHUNK || !chunk.iter().all(|input| is_ordinary(input.key, input.headers)) {
            self.route_singly(entry, chunk.iter().copied(), scratch);
        } else if entry.cache_worth > 0 && scratch.work.recent.admits(entry, chunk.len()) {
            self.recall_together(entry, chunk, scratch);
        } else {
            self.match_together(entry, chunk, scratch);
        }
    }

    #[inline(never)]
    fn recall_together(&self, entry: &ExchangeEntry, chunk: &[Input], scratch: &mut Scratch) {
        let Scratch { work: Work { recent, search }, routes, .. } = scratch;
        let mut keys = ArrayVec::<Key, CHUNK>::new();
        for input in chunk {
            keys.push(recent.key(entry, input.key));
        }
        recent.prefetch(&keys);
        for (&input, key) in chunk.iter().zip(&keys) {
            search.walk.passed.clear();
            let start = routes.queues.len();
            let answer = self.recall(key, entry, ordinary(input), recent, search, &mut routes.queues);
            let span = routes.keep(start, answer);
            routes.note_passed(routes.len(), &search.walk.passed);
            routes.spans.push(span);
        }
    }

    #[inline(never)]
    fn match_together(&self, entry: &ExchangeEntry, chunk: &[Input], scratch: &mut Scratch) {
        let Scratch { work: Work { search, .. }, chunk_hits, routes, .. } = scratch;
        chunk_hits.clear();
        match self.exact_keys(entry) {
            Some(keys) => keys.find_each(chunk, chunk_hits),
            None => entry.matcher.find_each(chunk, &mut search.walk.workspace, chunk_hits),
        }
        let first = routes.len();
        for at in ones(sort_hits(chunk.len(), chunk_hits, entry.has_alternate, routes)) {
            let Span { start, end } = routes.spans[first + at];
            search.walk.passed.clear();
            search.set_hits(routes.queues[start..end].iter().map(|&hit| Target::from(hit)));
            let start = routes.queues.len();
            let answer = self.settle(entry, ordinary(chunk[at]), search, &mut routes.queues);
            routes.spans[first + at] = routes.keep(start, answer);
            routes.note_passed(first + at, &search.walk.passed);
        }
    }
}

#[inline(always)]
fn ordinary(Input { key, headers, .. }: Input) -> Subject {
    Subject { key, headers, has_more_keys: false }
}

/// Appends the hits to `routes.queues`, message by message, and a span of them for each message.
/// Returns a bit for each message whose span is not yet its answer.
#[inline(always)]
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
