//! The usual in-process router: a locked table, a crossbeam channel per queue, `Arc` messages.
//! One publisher and one consumer.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use crossbeam::channel;
use crossbeam::utils::CachePadded;
use leveret::ExchangeKind;
use parking_lot::RwLock;
use smallvec::SmallVec;

use super::channels::{Channel, Crossbeam};
use super::pacing::{Envelope, Feed, Outcome, Schedule, Sink};
use super::queues::Queues;
use super::tables::{Anchored, Direct, Fanout, Found, Matcher, Trie};
use crate::workload::{Message, Workload};

/// Of each queue. A crossbeam channel allocates all of its slots and cycles through them, so small ones are fastest.
pub const CAPACITY: usize = 256;
const BATCH: usize = 1024;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Design {
    /// The publisher routes; the consumer takes queues from a ready list.
    ReadyList,
    /// The publisher routes; the consumer visits every queue each 50 µs, so messages gather.
    Sweep,
    /// As `ReadyList`, with a worker thread doing the routing.
    Worker,
    /// As `Sweep`, but the publisher routes 1,024 messages in one `Arc`, then sends each queue one list of its share.
    Batching,
}

impl Design {
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadyList => "ready list",
            Self::Sweep => "sweep",
            Self::Worker => "worker",
            Self::Batching => "batching",
        }
    }
}

fn consume<C: Channel>(queues: &Queues<C>, start: Instant, read: impl Fn(C::Item, &mut Sink)) -> Sink {
    let mut sink = Sink::new(start);
    queues.consume(|item| read(item, &mut sink));
    sink
}

#[inline]
fn route(table: &impl Matcher, envelope: &Envelope, found: &mut Found) {
    found.clear();
    // SAFETY: the key was copied from a str.
    table.route(unsafe { str::from_utf8_unchecked(&envelope.key) }, envelope.headers, found);
}

type Run = dyn Fn(&[Message], Design, Schedule) -> Outcome;

/// A workload's plain table, ready to run in any design.
pub struct Pipelines(Box<Run>);

impl Pipelines {
    pub fn new(workload: &Workload) -> Self {
        match workload.kind().expect("the pipelines have one exchange") {
            ExchangeKind::Direct => Self::with_table::<Direct>(workload),
            ExchangeKind::Fanout => Self::with_table::<Fanout>(workload),
            ExchangeKind::Topic => Self::with_table::<Trie>(workload),
            _ => Self::with_table::<Anchored>(workload),
        }
    }

    fn with_table<M: Matcher + 'static>(workload: &Workload) -> Self {
        let (table, queues) = (RwLock::new(M::build(workload)), workload.queues);
        Self(Box::new(move |messages, design, schedule| run(&table, queues, messages, design, schedule)))
    }

    pub fn run(&self, messages: &[Message], design: Design, schedule: Schedule) -> Outcome {
        self.0(messages, design, schedule)
    }
}

fn run(
    table: &RwLock<impl Matcher>,
    queues: usize,
    messages: &[Message],
    design: Design,
    schedule: Schedule,
) -> Outcome {
    if design == Design::Batching {
        return run_batching(table, queues, messages, schedule);
    }
    let mut found = Found::new(queues);
    let queues = Queues::<Crossbeam<Arc<Envelope>>>::new(queues, CAPACITY, design == Design::Sweep);
    let mut route_all = |envelopes: &mut dyn Iterator<Item = Arc<_>>| {
        for envelope in envelopes {
            route(&*table.read(), &envelope, &mut found);
            if let Some((&last, others)) = found.queues.split_last() {
                others.iter().for_each(|&queue| queues.send(queue, Arc::clone(&envelope)));
                queues.send(last, envelope);
            }
        }
        queues.close();
    };
    let mut feed = CachePadded::new(Feed::new(messages, schedule, 1024));
    let (start, queues) = (feed.start, &queues);
    let sink = thread::scope(|scope| {
        let consumer = scope.spawn(move || consume(queues, start, |envelope, sink| sink.read(&envelope.payload)));
        let mut envelopes = feed.by_ref().map(|due| Arc::new(Envelope::new(due)));
        if design == Design::Worker {
            let (ring, intake) = channel::bounded(4096);
            scope.spawn(move || route_all(&mut intake.into_iter()));
            envelopes.for_each(move |envelope| ring.send(envelope).expect("the worker outlives us"));
        } else {
            route_all(&mut envelopes);
        }
        consumer.join().expect("the consumer does not panic")
    });
    Outcome::new(&feed, &sink)
}

fn run_batching(table: &RwLock<impl Matcher>, queues: usize, messages: &[Message], schedule: Schedule) -> Outcome {
    type Share = SmallVec<[u16; 8]>;
    let (mut found, mut shares, mut touched) = (Found::new(queues), vec![Share::new(); queues], Vec::new());
    let queues = Queues::<Crossbeam<(Arc<Vec<Envelope>>, Share)>>::new(queues, CAPACITY, true);
    let mut feed = CachePadded::new(Feed::new(messages, schedule, 1024));
    let (start, queues) = (feed.start, &queues);
    let sink = thread::scope(|scope| {
        let consumer = scope.spawn(move || {
            consume(queues, start, |(batch, share), sink| {
                share.iter().for_each(|&place| sink.read(&batch[usize::from(place)].payload));
            })
        });
        loop {
            let mut batch = Vec::with_capacity(BATCH);
            batch.extend(feed.by_ref().take(BATCH).map(Envelope::new));
            if batch.is_empty() {
                break;
            }
            let table = table.read();
            for (place, envelope) in batch.iter().enumerate() {
                route(&*table, envelope, &mut found);
                for &queue in &found.queues {
                    let share = &mut shares[queue as usize];
                    touched.extend(share.is_empty().then_some(queue));
                    share.push(place as u16);
                }
            }
            let batch = Arc::new(batch);
            for queue in touched.drain(..) {
                let next = Share::with_capacity(shares[queue as usize].len());
                queues.send(queue, (Arc::clone(&batch), std::mem::replace(&mut shares[queue as usize], next)));
            }
        }
        queues.close();
        consumer.join().expect("the consumer does not panic")
    });
    Outcome::new(&feed, &sink)
}
