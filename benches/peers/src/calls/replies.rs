//! Round trips between two threads, with blocking calls. The channels route nothing.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leveret::Engine;
use leveret_jobs::setup::CAPACITY;

use crate::baseline::channels::{Channel, Crossbeam, Flume, Kanal};
use crate::driver::LEVERET;
use crate::trial::Trial;

const STOP: u64 = u64::MAX;

pub fn trials(length: Duration) -> Vec<Trial<'static>> {
    let ours = Trial::new(LEVERET, move || ours(length));
    vec![ours, theirs::<Crossbeam<_>>(length), theirs::<Kanal<_>>(length), theirs::<Flume<_>>(length)]
}

fn trips_a_second(length: Duration, mut trip: impl FnMut(u64) -> Result<u64>) -> Result<f64> {
    let (start, mut count) = (Instant::now(), 0);
    while count % 64 != 0 || start.elapsed() < length {
        ensure!(trip(count)? == count, "a wrong reply");
        count += 1;
    }
    Ok(count as f64 / start.elapsed().as_secs_f64())
}

fn ours(length: Duration) -> Result<f64> {
    let engine = Engine::builder().default_capacity(CAPACITY).start()?;
    for queue in ["requests", "replies"] {
        engine.declare_queue(queue)?;
        engine.bind("amq.direct", queue, queue)?;
    }
    let (mut requests, mut replies) = (engine.consume("requests")?, engine.consume("replies")?);
    let (mut client, mut server) = (engine.publisher(), engine.publisher());
    thread::spawn(move || requests.iter().try_for_each(|it| server.publish("amq.direct", "replies", *it.payload())));
    trips_a_second(length, |number| {
        client.publish("amq.direct", "requests", number)?;
        Ok(*replies.recv()?.payload())
    })
}

fn theirs<C: Channel<Item = u64>>(length: Duration) -> Trial<'static> {
    Trial::new(C::NAME, move || {
        let (requests, replies) = (C::bounded(CAPACITY), C::bounded(CAPACITY));
        thread::scope(|scope| {
            let asked = std::iter::repeat_with(|| requests.recv()).take_while(|&number| number != STOP);
            scope.spawn(|| asked.for_each(|number| replies.send(number)));
            let rate = trips_a_second(length, |number| {
                requests.send(number);
                Ok(replies.recv())
            });
            requests.send(STOP);
            rate
        })
    })
}
