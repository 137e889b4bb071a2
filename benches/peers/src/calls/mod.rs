//! The library's plain calls beside a locked table and published channels, doing the same job.

mod batches;
mod payloads;
mod replies;
mod tasks;
mod threads;
mod work_queue;

pub use batches::batches;
pub use payloads::{Borrowed, Built, Bytes, Payload, Text};
pub use replies::request_and_reply;
pub use tasks::tasks;
pub use threads::threads;
pub use work_queue::work_queue;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use leveret::{Builder, Engine, ExchangeKind, Message};
use parking_lot::RwLock;
use smallvec::SmallVec;

use crate::baseline::tables::{Anchored, Direct, Fanout, Found, Matcher, Trie};
use crate::workload::{self, Expectation, Workload};

pub const LEVERET: &str = "Leveret";

#[derive(Clone, Copy)]
pub struct Shape {
    /// Of every queue on both sides. Without one, each side has what suits it.
    pub capacity: Option<usize>,
    /// How many threads publish, and how many consume.
    pub threads: usize,
    pub length: Duration,
}

enum Table {
    Direct(Direct),
    Fanout(Fanout),
    Topic(Trie),
    Headers(Anchored),
}

/// A workload in both sides' terms. Tasks need it to live for good.
pub struct Case {
    workload: &'static Workload,
    exchange: &'static str,
    ours: Vec<(&'static str, &'static [leveret::Header<'static>])>,
    theirs: Vec<workload::Message<'static>>,
    table: RwLock<Table>,
    expectation: Expectation,
}

/// The baselines' message.
struct Envelope<P: Payload> {
    _key: SmallVec<[u8; 64]>,
    _headers: P::Headers,
    payload: P,
}

impl Case {
    pub fn new(workload: Workload) -> Result<&'static Self> {
        let workload = &*Box::leak(Box::new(workload));
        let table = match workload.kind().context("the baselines have one exchange")? {
            ExchangeKind::Direct => Table::Direct(Direct::build(workload)),
            ExchangeKind::Fanout => Table::Fanout(Fanout::build(workload)),
            ExchangeKind::Topic => Table::Topic(Trie::build(workload)),
            _ => Table::Headers(Anchored::build(workload)),
        };
        Ok(Box::leak(Box::new(Self {
            workload,
            exchange: &workload.traffic.targets()[0].exchange,
            ours: workload.traffic.iter().map(|message| (message.routing_key, message.headers)).collect(),
            theirs: workload::messages(&workload.traffic),
            table: RwLock::new(table),
            expectation: workload.expectation()?,
        })))
    }

    fn engine<P: Payload>(&self, shape: Shape) -> Result<Engine<P>> {
        let builder = Builder::new();
        let engine = shape.capacity.map_or(builder.clone(), |capacity| builder.default_capacity(capacity)).start()?;
        engine.load(&self.workload.topology)?;
        Ok(engine)
    }

    fn queue_names(&self) -> impl Iterator<Item = &str> {
        self.workload.topology.queues.iter().map(|queue| &*queue.name)
    }

    /// The numbers of the messages to send, round and round until the time is up.
    fn until(&self, deadline: Instant) -> impl Iterator<Item = usize> + use<> {
        let cycle = (0..self.ours.len()).cycle().enumerate();
        cycle.take_while(move |(sent, _)| sent % 256 != 0 || Instant::now() < deadline).map(|(_, number)| number)
    }

    /// Published by the exchange's name.
    #[inline(always)]
    fn message<P: Payload>(&self, number: usize) -> Message<'static, P> {
        let (key, headers) = self.ours[number];
        Message::new(self.exchange, key, P::new()).headers(P::our_headers(headers))
    }

    /// The same message for a baseline, which it routes under the table's lock.
    #[inline(always)]
    fn route<P: Payload>(&'static self, number: usize, found: &mut Found) -> Envelope<P> {
        let workload::Message { key, headers } = &self.theirs[number];
        let envelope = Envelope { _key: key.as_bytes().into(), _headers: P::their_headers(headers), payload: P::new() };
        found.clear();
        match &*self.table.read() {
            Table::Direct(table) => table.route(key, headers, found),
            Table::Fanout(table) => table.route(key, headers, found),
            Table::Topic(table) => table.route(key, headers, found),
            Table::Headers(table) => table.route(key, headers, found),
        }
        envelope
    }

    /// Messages a second, if the copies received are those that each publisher's count of messages calls for.
    fn rate(&self, start: Instant, sent: &[u64], received: u64) -> Result<f64> {
        let seconds = start.elapsed().as_secs_f64();
        self.expectation.check_all(sent, received)?;
        Ok(sent.iter().sum::<u64>() as f64 / seconds)
    }
}
