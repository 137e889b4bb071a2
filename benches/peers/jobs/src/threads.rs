//! Leveret's side of the jobs that use blocking calls.

use std::thread::{self, ScopedJoinHandle};
use std::time::Instant;

use anyhow::{Context, Result};
use leveret::{Consumer, Delivery, Engine, Held};

use crate::case::Case;
use crate::payload::Payload;
use crate::workload::Copies;

/// How many messages the only thread sends before it receives.
pub const BURST: u64 = 32;
/// How many messages are sent in one call. Four such batches fit the usual capacity.
pub const BATCH: usize = 256;
/// How many threads share a work queue.
pub const COMPETING_CONSUMERS: usize = 4;

pub fn join_all(consumers: Vec<ScopedJoinHandle<Copies>>) -> Copies {
    consumers.into_iter().map(|consumer| consumer.join().expect("consumers do not panic")).sum()
}

fn consumer_of_all<P: Payload>(case: &Case, engine: &Engine<P>) -> Result<Consumer<P>> {
    let mut consumer = engine.consumer();
    case.queue_names().try_for_each(|queue| consumer.join(queue))?;
    Ok(consumer)
}

#[inline(always)]
fn read_all<P: Payload>(deliveries: impl Iterator<Item = Delivery<P>>) -> Copies {
    let mut received = Copies::default();
    for delivery in deliveries {
        received += Copies::at(delivery.queue_id().index(), delivery.payload().read());
    }
    received
}

/// Runs each of the `consumers` on a thread of its own while this thread publishes. `publish` returns its count of
/// messages.
fn race<P: Payload>(
    case: &Case,
    engine: &Engine<P>,
    consumers: impl IntoIterator<Item = impl FnOnce() -> Copies + Send>,
    publish: impl FnOnce(&Case, &Engine<P>, Instant) -> Result<u64>,
) -> Result<f64> {
    let start = Instant::now();
    thread::scope(|scope| {
        let consumers = consumers.into_iter().map(|consume| scope.spawn(consume)).collect();
        let sent = publish(case, engine, start);
        // The consumers end only at a shutdown, so it must come even if publishing failed.
        engine.shutdown()?;
        case.rate(start, &[sent?], join_all(consumers))
    })
}

fn send_singly<P: Payload>(case: &Case, engine: &Engine<P>, start: Instant) -> Result<u64> {
    let (mut publisher, mut sent) = (engine.publisher(), 0);
    for number in case.numbers(start) {
        publisher.send(case.message(number)).map_err(|error| error.refusal)?;
        sent += 1;
    }
    Ok(sent)
}

fn send_batches<P: Payload>(case: &Case, engine: &Engine<P>, start: Instant) -> Result<u64> {
    let (mut publisher, mut numbers) = (engine.publisher(), case.numbers(start));
    let (mut batch, mut sent) = (Vec::with_capacity(BATCH), 0);
    loop {
        batch.extend(numbers.by_ref().take(BATCH).map(|number| case.message(number)));
        if batch.is_empty() {
            return Ok(sent);
        }
        sent += batch.len() as u64;
        publisher.send_batch(&mut batch)?;
    }
}

pub(crate) fn one_thread<P: Payload>(case: &Case, engine: &Engine<P>) -> Result<f64> {
    let mut consumer = consumer_of_all(case, engine)?;
    let (start, mut sent, mut received) = (Instant::now(), 0, Copies::default());
    for number in case.numbers(start) {
        engine.send(case.message(number)).map_err(|error| error.refusal)?;
        sent += 1;
        if sent % BURST == 0 {
            received += read_all(consumer.try_iter());
        }
    }
    case.rate(start, &[sent], received)
}

pub(crate) fn two_threads<P: Payload>(case: &Case, engine: &Engine<P>) -> Result<f64> {
    let mut consumer = consumer_of_all(case, engine)?;
    race(case, engine, [move || read_all(consumer.iter())], send_singly)
}

pub(crate) fn batches<P: Payload>(case: &Case, engine: &Engine<P>) -> Result<f64> {
    let mut consumer = consumer_of_all(case, engine)?;
    let consume = move || {
        let mut received = Copies::default();
        while let Ok(batch) = consumer.recv_batch(4 * BATCH) {
            for group in batch.groups() {
                let count = group.iter().map(|envelope| envelope.payload().read()).sum();
                received += Copies::at(group.queue_id().index(), count);
            }
        }
        received
    };
    race(case, engine, [consume], send_batches)
}

pub(crate) fn work_queue<P: Payload>(case: &Case, engine: &Engine<P>) -> Result<f64> {
    let shared = engine.share(case.queue_names().next().context("there is no queue")?)?;
    let work = |job: Held<P>| {
        let copy = Copies::at(job.queue_id().index(), job.payload().read());
        job.ack();
        copy
    };
    let consumers = std::iter::repeat_n(shared, COMPETING_CONSUMERS);
    race(case, engine, consumers.map(|mut consumer| move || consumer.iter().map(work).sum()), send_singly)
}
