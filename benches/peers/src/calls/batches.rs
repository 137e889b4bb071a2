//! The opponents of `send_batch` and `recv_batch`. A whole batch shares one `Arc`, and each queue is sent one list of
//! the places in that batch that were routed to it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{mem, thread};

use anyhow::Result;
use crossbeam::utils::{Backoff, CachePadded};
use leveret_jobs::payload::Payload;
use leveret_jobs::threads::{BATCH, join_all};
use leveret_jobs::workload::Copies;
use smallvec::SmallVec;

use super::glue::{Event, Glue};
use crate::baseline::channels::{Channel, Crossbeam, Kanal};
use crate::baseline::queues::{Queues, design_name};
use crate::baseline::tables::Found;
use crate::trial::Trial;

type Places = SmallVec<[u16; 8]>;
type Share<P> = (Arc<Vec<Event<P>>>, Places);

pub fn opponents<P: Payload>(glue: &'static Glue, capacity: usize) -> Vec<Trial<'static>> {
    let with_each_channel =
        |sweep| [trial::<P, Crossbeam<_>>(glue, capacity, sweep), trial::<P, Kanal<_>>(glue, capacity, sweep)];
    [false, true].into_iter().flat_map(with_each_channel).collect()
}

fn trial<P: Payload, C: Channel<Item = Share<P>>>(glue: &'static Glue, capacity: usize, sweep: bool) -> Trial<'static> {
    Trial::new(format!("{}, {}", C::NAME, design_name(sweep)), move || {
        let taken = (0..glue.queues()).map(|_| CachePadded::default()).collect();
        Bus { queues: Queues::new(glue.queues(), sweep, C::unbounded), taken, capacity }.run(glue)
    })
}

/// A channel's own bound would count lists. The capacity counts messages, as Leveret's does, so the bus keeps it.
struct Bus<C> {
    queues: Queues<C>,
    /// How many messages the consumer has taken from each queue.
    taken: Vec<CachePadded<AtomicUsize>>,
    capacity: usize,
}

/// What the publisher keeps for one queue.
#[derive(Clone)]
struct Outbox {
    places: Places,
    sent: usize,
    /// How far `sent` may go before the consumer's count has to be read again.
    limit: usize,
}

impl<P: Payload, C: Channel<Item = Share<P>>> Bus<C> {
    fn run(&self, glue: &Glue) -> Result<f64> {
        let start = Instant::now();
        thread::scope(|scope| {
            let consumer = scope.spawn(|| self.consume());
            let sent = self.publish(glue, start);
            self.queues.close();
            glue.case.rate(start, &[sent], join_all(vec![consumer]))
        })
    }

    fn consume(&self) -> Copies {
        let mut received = Copies::default();
        self.queues.consume(|queue, (batch, places)| {
            self.taken[queue].store(self.taken[queue].load(Relaxed) + places.len(), Relaxed);
            received += Copies::at(queue, places.iter().map(|&place| batch[usize::from(place)].payload.read()).sum());
        });
        received
    }

    fn publish(&self, glue: &Glue, start: Instant) -> u64 {
        let (mut numbers, mut found) = (glue.case.numbers(start), Found::new(glue.queues()));
        let mut outboxes = vec![Outbox { places: Places::new(), sent: 0, limit: self.capacity }; glue.queues()];
        let (mut touched, mut sent) = (Vec::new(), 0);
        loop {
            let (mut batch, table) = (Vec::with_capacity(BATCH), glue.table.read());
            for number in numbers.by_ref().take(BATCH) {
                glue.find(&table, number, &mut found);
                for &queue in &found.queues {
                    let places = &mut outboxes[queue as usize].places;
                    touched.extend(places.is_empty().then_some(queue));
                    places.push(batch.len() as u16);
                }
                batch.push(glue.event(number));
            }
            drop(table);
            if batch.is_empty() {
                return sent;
            }
            sent += batch.len() as u64;
            let batch = Arc::new(batch);
            for queue in touched.drain(..) {
                self.send(queue, &mut outboxes[queue as usize], &batch);
            }
        }
    }

    /// Waits for room, and then sends the queue its share of the batch.
    #[inline]
    fn send(&self, queue: u32, outbox: &mut Outbox, batch: &Arc<Vec<Event<P>>>) {
        outbox.sent += outbox.places.len();
        let backoff = Backoff::new();
        while outbox.sent > outbox.limit {
            outbox.limit = self.taken[queue as usize].load(Relaxed) + self.capacity;
            backoff.snooze();
        }
        let next = Places::with_capacity(outbox.places.len());
        self.queues.send(queue, (Arc::clone(batch), mem::replace(&mut outbox.places, next)));
    }
}
