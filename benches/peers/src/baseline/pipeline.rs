//! The usual in-process router: a locked table, a crossbeam channel per queue, `Arc` messages.
//! One publisher and one consumer.

use std::sync::Arc;
use std::thread;

use crossbeam::channel;
use crossbeam::utils::CachePadded;
use leveret_jobs::setup::CAPACITY;
use leveret_jobs::workload::{Message, Workload};
use parking_lot::RwLock;

use super::channels::{Channel, Crossbeam};
use super::pacing::{Envelope, Feed, Outcome, Schedule, Sink};
use super::queues::Queues;
use super::tables::{Found, Table};

/// As many messages as a ring of Leveret's holds for its worker.
const WORKER_BACKLOG: usize = 8192;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Design {
    /// The publisher routes; the consumer takes queues from a ready list.
    ReadyList,
    /// The publisher routes; the consumer visits every queue each 50 µs, so messages gather.
    Sweep,
    /// As `ReadyList`, with a worker thread doing the routing.
    Worker,
}

impl Design {
    pub const ALL: [Self; 3] = [Self::ReadyList, Self::Sweep, Self::Worker];

    pub fn name(self) -> &'static str {
        match self {
            Self::ReadyList => "ready list",
            Self::Sweep => "sweep",
            Self::Worker => "worker",
        }
    }
}

/// A workload's plain table, ready to run in any design.
pub struct Pipelines {
    table: RwLock<Table>,
    queues: usize,
}

impl Pipelines {
    pub fn new(workload: &Workload) -> Self {
        Self { table: RwLock::new(Table::build(workload)), queues: workload.queues }
    }

    pub fn run<'a>(&self, messages: &'a [Message], design: Design, schedule: Schedule) -> Outcome {
        let mut found = Found::new(self.queues);
        let open = || Crossbeam::<Arc<Envelope>>::bounded(CAPACITY);
        let queues = &Queues::new(self.queues, design == Design::Sweep, open);
        let mut route_all = |envelopes: &mut dyn Iterator<Item = Arc<Envelope<'a>>>| {
            for envelope in envelopes {
                found.clear();
                // SAFETY: the key was copied from a str.
                let key = unsafe { str::from_utf8_unchecked(&envelope.key) };
                self.table.read().route(key, envelope.headers, &mut found);
                queues.send_to_each(&found.queues, envelope);
            }
            queues.close();
        };
        let mut feed = CachePadded::new(Feed::new(messages, schedule, 1024));
        let start = feed.start;
        let sink = thread::scope(|scope| {
            let consumer = scope.spawn(move || {
                let mut sink = Sink::new(start);
                queues.consume(|_, envelope| sink.read(&envelope.payload));
                sink
            });
            let mut envelopes = feed.by_ref().map(|due| Arc::new(Envelope::new(due)));
            if design == Design::Worker {
                let (ring, intake) = channel::bounded(WORKER_BACKLOG);
                scope.spawn(move || route_all(&mut intake.into_iter()));
                envelopes.for_each(move |envelope| ring.send(envelope).expect("the worker outlives us"));
            } else {
                route_all(&mut envelopes);
            }
            consumer.join().expect("the consumer does not panic")
        });
        Outcome::new(&feed, &sink)
    }
}
