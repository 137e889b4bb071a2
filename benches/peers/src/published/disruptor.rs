//! Fan-out as the disruptor crate does it: one ring written in place, and a cursor for each queue. It does no routing.

use std::thread;

use crossbeam::utils::CachePadded;
use disruptor::{BusySpin, Polling, Producer, build_single_producer};
use leveret_jobs::setup::CAPACITY;
use leveret_jobs::workload::Message;
use smallvec::SmallVec;

use crate::baseline::pacing::{Feed, Outcome, Payload, Schedule, Sink, payload};

const BATCH: usize = 256;

#[derive(Default)]
struct Slot {
    key: SmallVec<[u8; 64]>,
    payload: Payload,
}

/// One thread polls all the cursors, as there is one consumer in every other pipeline.
pub fn run(cursors: usize, messages: &[Message], schedule: Schedule) -> Outcome {
    let (first, builder) = build_single_producer(CAPACITY, Slot::default, BusySpin).new_event_poller();
    let (second, mut builder) = builder.new_event_poller();
    let mut pollers = vec![first, second];
    while pollers.len() < cursors {
        let (poller, rest) = builder.new_event_poller();
        pollers.push(poller);
        builder = rest;
    }
    let mut producer = builder.build();
    let mut feed = CachePadded::new(Feed::new(messages, schedule, 4 * BATCH as u64));
    let start = feed.start;
    let consumer = thread::spawn(move || {
        let mut sink = Sink::new(start);
        while !pollers.is_empty() {
            pollers.retain_mut(|poller| match poller.take(BATCH as u64) {
                Ok(mut slots) => {
                    (&mut slots).for_each(|slot| sink.read(&slot.payload));
                    true
                }
                Err(state) => state == Polling::NoEvents,
            });
        }
        sink
    });
    // The feed ends only between strides, so a batch that has begun is whole.
    while let Some(first) = feed.next() {
        producer.batch_publish(BATCH, |slots| {
            let batch = std::iter::once(first).chain(feed.by_ref());
            for (slot, (message, due_ns)) in slots.zip(batch) {
                slot.key.clear();
                slot.key.extend_from_slice(message.key.as_bytes());
                slot.payload = payload(due_ns);
            }
        });
    }
    drop(producer);
    let sink = consumer.join().expect("the consumer does not panic");
    Outcome::new(&feed, &sink)
}
