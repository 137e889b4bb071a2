//! One publisher, and four consumers that share a queue. Ours acknowledge each message; a channel cannot.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};

use super::threads::{join_all, publish, route_all};
use super::{Case, Envelope, LEVERET, Payload, Shape};
use crate::baseline::channels::{AsyncChannel, Channel, Crossbeam, Flume, Kanal};
use crate::trial::Trial;

const CONSUMERS: usize = 4;
const CAPACITY: usize = 4096;

/// The case must have one queue.
pub fn work_queue<P: Payload>(case: &'static Case, shape: Shape) -> Vec<Trial<'static>> {
    vec![
        Trial::new(LEVERET, move || ours::<P>(case, shape)),
        theirs::<P, Crossbeam<_>>(case, shape),
        theirs::<P, Kanal<_>>(case, shape),
        theirs::<P, Flume<_>>(case, shape),
        theirs::<P, AsyncChannel<_>>(case, shape),
    ]
}

fn ours<P: Payload>(case: &'static Case, shape: Shape) -> Result<f64> {
    let engine = case.engine::<P>(shape)?;
    let consumer = engine.share(case.queue_names().next().context("there is no queue")?)?;
    let start = Instant::now();
    thread::scope(|scope| {
        let work = |job: leveret::Held<P>| {
            let read = job.payload().read();
            job.ack();
            read
        };
        let consumers =
            std::iter::repeat_n(consumer, CONSUMERS).map(|it| scope.spawn(move || it.into_iter().map(work).sum()));
        let consumers = consumers.collect();
        let sent = publish(case, shape, start, &engine);
        engine.shutdown()?;
        case.rate(start, &[sent], join_all(consumers).iter().sum())
    })
}

fn theirs<P: Payload, C: Channel<Item = Option<Arc<Envelope<P>>>>>(
    case: &'static Case,
    shape: Shape,
) -> Trial<'static> {
    Trial::new(C::NAME, move || {
        let (queue, start) = (&C::bounded(shape.capacity.unwrap_or(CAPACITY)), Instant::now());
        thread::scope(|scope| {
            let work = || std::iter::from_fn(|| queue.recv()).map(|envelope| envelope.payload.read()).sum();
            let consumers = (0..CONSUMERS).map(|_| scope.spawn(work)).collect();
            let sent = route_all(case, shape, start, |_, envelope| queue.send(Some(envelope)));
            (0..CONSUMERS).for_each(|_| queue.send(None));
            case.rate(start, &[sent], join_all(consumers).iter().sum())
        })
    })
}
