//! `send` and `recv` between threads.

use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};
use std::time::Instant;

use anyhow::Result;

use super::{Case, Envelope, LEVERET, Payload, Shape};
use crate::baseline::channels::{Channel, Crossbeam, Flume, Kanal};
use crate::baseline::pipeline::CAPACITY;
use crate::baseline::queues::Queues;
use crate::baseline::tables::Found;
use crate::trial::Trial;

pub fn threads<P: Payload>(case: &'static Case, shape: Shape) -> Vec<Trial<'static>> {
    let mut trials = vec![Trial::new(LEVERET, move || ours::<P>(case, shape))];
    for sweep in [false, true] {
        trials.push(theirs::<P, Crossbeam<_>>(case, shape, sweep));
        trials.push(theirs::<P, Kanal<_>>(case, shape, sweep));
        trials.push(theirs::<P, Flume<_>>(case, shape, sweep));
    }
    trials
}

pub(super) fn join_all(threads: Vec<ScopedJoinHandle<u64>>) -> Vec<u64> {
    threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
}

/// Sends until the time is up, and returns how many messages that was.
pub(super) fn publish<P: Payload>(case: &Case, shape: Shape, start: Instant, engine: &leveret::Engine<P>) -> u64 {
    let mut publisher = engine.publisher();
    let send = |number| assert!(publisher.send(case.message(number)).is_ok());
    case.until(start + shape.length).map(send).count() as u64
}

fn ours<P: Payload>(case: &'static Case, shape: Shape) -> Result<f64> {
    let engine = &case.engine::<P>(shape)?;
    let mut consumers = Vec::from_iter((0..shape.threads).map(|_| engine.consumer()));
    for (index, queue) in case.queue_names().enumerate() {
        consumers[index % shape.threads].join(queue)?;
    }
    let start = Instant::now();
    thread::scope(|scope| {
        let consume = |consumer: leveret::Consumer<P>| consumer.into_iter().map(|it| it.payload().read()).sum();
        let consumers = consumers.into_iter().map(|consumer| scope.spawn(move || consume(consumer))).collect();
        let publishers = (0..shape.threads).map(|_| scope.spawn(move || publish(case, shape, start, engine)));
        let sent = join_all(publishers.collect());
        engine.shutdown()?;
        case.rate(start, &sent, join_all(consumers).iter().sum())
    })
}

/// Routes and sends until the time is up, and returns how many messages that was.
pub(super) fn route_all<P: Payload>(
    case: &'static Case,
    shape: Shape,
    start: Instant,
    send: impl Fn(u32, Arc<Envelope<P>>),
) -> u64 {
    let mut found = Found::new(case.workload.queues);
    let route = |number| {
        let envelope = case.route(number, &mut found);
        if let Some((&last, others)) = found.queues.split_last() {
            let envelope = Arc::new(envelope);
            others.iter().for_each(|&queue| send(queue, Arc::clone(&envelope)));
            send(last, envelope);
        }
    };
    case.until(start + shape.length).map(route).count() as u64
}

fn theirs<P: Payload, C: Channel<Item = Arc<Envelope<P>>>>(
    case: &'static Case,
    shape: Shape,
    sweep: bool,
) -> Trial<'static> {
    let name = format!("{}, {}", C::NAME, if sweep { "sweep" } else { "ready list" });
    Trial::new(name, move || {
        let (each, capacity) = (case.workload.queues.div_ceil(shape.threads), shape.capacity.unwrap_or(CAPACITY));
        let groups = &Vec::from_iter((0..shape.threads).map(|_| Queues::<C>::new(each, capacity, sweep)));
        // The count of threads is a power of two, so that this takes no division.
        let (mask, shift) = (shape.threads - 1, shape.threads.ilog2());
        let send = move |queue: u32, envelope| groups[queue as usize & mask].send(queue >> shift, envelope);
        let start = Instant::now();
        thread::scope(|scope| {
            let consume = |queues: &Queues<C>| {
                let mut received = 0;
                queues.consume(|envelope| received += envelope.payload.read());
                received
            };
            let consumers = groups.iter().map(|queues| scope.spawn(move || consume(queues))).collect();
            let publishers = (0..shape.threads).map(|_| scope.spawn(move || route_all(case, shape, start, send)));
            let sent = join_all(publishers.collect());
            groups.iter().for_each(Queues::close);
            case.rate(start, &sent, join_all(consumers).iter().sum())
        })
    })
}
