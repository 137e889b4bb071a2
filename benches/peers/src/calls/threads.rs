//! The opponents of `send` and `recv`: on one thread, between two threads, and with several consumers of one queue.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use leveret_jobs::payload::Payload;
use leveret_jobs::setup::CAPACITY;
use leveret_jobs::threads::{BURST, COMPETING_CONSUMERS, join_all};
use leveret_jobs::workload::Copies;

use super::glue::{Event, Glue};
use crate::baseline::channels::{AsyncChannel, Channel, Crossbeam, Flume, Kanal};
use crate::baseline::queues::{Queues, design_name};
use crate::baseline::tables::Found;
use crate::trial::Trial;

/// Routes messages and gives each to `send` with its queues, until the time is up. Returns how many there were.
#[inline(always)]
fn publish<P: Payload>(glue: &Glue, start: Instant, mut send: impl FnMut(&[u32], Arc<Event<P>>)) -> u64 {
    let (mut found, mut sent) = (Found::new(glue.queues()), 0);
    for number in glue.case.numbers(start) {
        let event = glue.route(number, &mut found);
        send(&found.queues, Arc::new(event));
        sent += 1;
    }
    sent
}

pub fn one_thread<P: Payload>(glue: &'static Glue, capacity: usize) -> Vec<Trial<'static>> {
    vec![
        alternating::<P, Crossbeam<_>>(glue, capacity),
        alternating::<P, Kanal<_>>(glue, capacity),
        alternating::<P, Flume<_>>(glue, capacity),
    ]
}

fn alternating<P: Payload, C: Channel<Item = Arc<Event<P>>>>(glue: &'static Glue, capacity: usize) -> Trial<'static> {
    Trial::new(C::NAME, move || {
        let queues = Queues::new(glue.queues(), false, || C::bounded(capacity));
        let (start, mut so_far, mut received) = (Instant::now(), 0, Copies::default());
        let sent = publish(glue, start, |found, event| {
            queues.send_to_each(found, event);
            so_far += 1;
            if so_far % BURST == 0 {
                queues.drain(|queue, event| received += Copies::at(queue, event.payload.read()));
            }
        });
        glue.case.rate(start, &[sent], received)
    })
}

pub fn two_threads<P: Payload>(glue: &'static Glue, capacity: usize) -> Vec<Trial<'static>> {
    let mut trials = designs::<P, Crossbeam<_>>(glue, capacity);
    trials.extend(designs::<P, Kanal<_>>(glue, capacity));
    trials.extend(designs::<P, Flume<_>>(glue, capacity));
    trials
}

/// Each way to use one kind of channel between two threads.
fn designs<P: Payload, C: Channel<Item = Arc<Event<P>>>>(glue: &'static Glue, capacity: usize) -> Vec<Trial<'static>> {
    let mut trials = Vec::new();
    for sweep in [false, true] {
        let name = format!("{}, {}", C::NAME, design_name(sweep));
        // A large bounded channel cycles through all of its slots, which pushes other data out of the caches. A program
        // that wants so much room may well take the unbounded form, so Leveret has to beat that form too.
        if capacity > CAPACITY {
            let unbounded = move || stream(glue, &Queues::new(glue.queues(), sweep, C::unbounded));
            trials.push(Trial::new(format!("{name}, unbounded"), unbounded));
        }
        trials
            .push(Trial::new(name, move || stream(glue, &Queues::new(glue.queues(), sweep, || C::bounded(capacity)))));
    }
    trials
}

fn stream<P: Payload>(glue: &Glue, queues: &Queues<impl Channel<Item = Arc<Event<P>>>>) -> Result<f64> {
    let start = Instant::now();
    thread::scope(|scope| {
        let consumer = scope.spawn(|| {
            let mut received = Copies::default();
            queues.consume(|queue, event| received += Copies::at(queue, event.payload.read()));
            received
        });
        let sent = publish(glue, start, |found, event| queues.send_to_each(found, event));
        queues.close();
        glue.case.rate(start, &[sent], join_all(vec![consumer]))
    })
}

/// The workload must send every message to its one queue. A channel has no acknowledgements, so these make none.
pub fn work_queue<P: Payload>(glue: &'static Glue, capacity: usize) -> Vec<Trial<'static>> {
    vec![
        competing::<P, Crossbeam<_>>(glue, capacity),
        competing::<P, Kanal<_>>(glue, capacity),
        competing::<P, Flume<_>>(glue, capacity),
        competing::<P, AsyncChannel<_>>(glue, capacity),
    ]
}

/// `None` tells a consumer to stop.
fn competing<P: Payload, C: Channel<Item = Option<Arc<Event<P>>>>>(
    glue: &'static Glue,
    capacity: usize,
) -> Trial<'static> {
    Trial::new(C::NAME, move || {
        let (queue, start) = (&C::bounded(capacity), Instant::now());
        thread::scope(|scope| {
            let work = || Copies::at(0, std::iter::from_fn(|| queue.recv()).map(|event| event.payload.read()).sum());
            let consumers = (0..COMPETING_CONSUMERS).map(|_| scope.spawn(work)).collect();
            let sent = publish(glue, start, |_, event| queue.send(Some(event)));
            (0..COMPETING_CONSUMERS).for_each(|_| queue.send(None));
            glue.case.rate(start, &[sent], join_all(consumers))
        })
    })
}
