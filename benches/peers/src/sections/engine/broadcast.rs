//! Publishing to subscribers that may lag, against the broadcast channels, which also drop a slow subscriber's oldest
//! messages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leveret::{Engine, Overflow, QueueOptions};
use leveret_jobs::Bench;
use leveret_jobs::payload::Payload;
use leveret_jobs::setup::CAPACITY;
use leveret_jobs::tasks::{join_all, runtime};
use leveret_loadgen::support::terminal::thousands;
use leveret_loadgen::support::units::short;
use tokio::sync::broadcast;

use crate::driver::LEVERET;
use crate::page::{Page, percent, times};
use crate::trial::{Samples, turns};

type Contender = fn(usize, Duration) -> Result<Outcome>;

const CONTENDERS: [(&str, Contender); 3] = [
    (LEVERET, through_engine),
    ("`tokio::sync::broadcast`", through_tokio),
    ("async-broadcast", through_async_broadcast),
];

/// What one subscriber saw.
#[derive(Default)]
struct Seen {
    received: u64,
    missed: u64,
}

struct Outcome {
    published_a_second: f64,
    delivered_a_second: f64,
}

pub fn measure(bench: &Bench) -> Result<Page> {
    let (mut page, mut rows) = (Page::new("Subscribers that may lag"), Vec::new());
    for subscribers in [16, 1000] {
        let count = thousands(subscribers as u64);
        let (mut published, mut delivered, mut lost) = <(Samples, Samples, Samples)>::default();
        for turn in (0..bench.rounds(9)).flat_map(|round| turns(round, CONTENDERS.len())) {
            let (name, run) = CONTENDERS[turn];
            let Outcome { published_a_second, delivered_a_second } =
                run(subscribers, bench.millis(300)).context(name)?;
            published.add(name, published_a_second);
            delivered.add(name, delivered_a_second);
            lost.add(name, 1.0 - delivered_a_second / (published_a_second * subscribers as f64));
        }
        for (name, _) in &CONTENDERS[1..] {
            let ratio = delivered.ratio(LEVERET, name);
            page.at_least(format_args!("Deliveries to {count} subscribers, against {name}"), ratio, 1.0, times);
            for (what, samples) in [("Deliveries", &delivered), ("Publishes", &published)] {
                let ratio = samples.ratio(LEVERET, name);
                if ratio < 1.0 {
                    page.loss(format_args!("{what} to {count} subscribers that may lag: {} of {name}.", times(ratio)));
                }
            }
        }
        rows.extend(CONTENDERS.map(|(name, _)| {
            let missed = percent(lost.median(name).max(0.0));
            vec![count.clone(), name.to_owned(), delivered.cell(name, short), published.cell(name, short), missed]
        }));
    }
    page.text(
        "One thread publishes payloads of 200 bytes on the heap, flat out. Each subscriber is a task on a second thread, and \
         may fall 1,024 messages behind before it loses the oldest. Leveret has a fanout exchange and `Overflow::DropHead`; \
         the channels carry an `Arc` and route nothing. What each subscriber received and what it was told that it missed \
         must add up to what was published.\n\n\
         The targets count deliveries, because a publisher that never waits can always go faster by losing more.",
    );
    page.table(&["Subscribers", "Contender", "Deliveries a second", "Publishes a second", "Copies missed"], rows);
    Ok(page)
}

/// Runs the subscribers while this thread publishes. Dropping `publish` must end every subscriber.
fn race(
    subscribers: impl IntoIterator<Item = impl Future<Output = Seen> + Send + 'static>,
    length: Duration,
    mut publish: impl FnMut(Vec<u8>) -> Result<()>,
) -> Result<Outcome> {
    const STRIDE: u64 = 64;
    let runtime = runtime(1)?;
    let tasks = subscribers.into_iter().map(|subscriber| runtime.spawn(subscriber)).collect();
    let (start, mut published) = (Instant::now(), 0);
    while published == 0 || start.elapsed() < length {
        (0..STRIDE).try_for_each(|_| publish(Payload::new()))?;
        published += STRIDE;
    }
    drop(publish);
    let (seen, mut delivered) = (join_all(&runtime, tasks)?, 0);
    let seconds = start.elapsed().as_secs_f64();
    for Seen { received, missed } in seen {
        ensure!(received + missed == published, "of {published} messages, {received} came and {missed} were missed");
        delivered += received;
    }
    Ok(Outcome { published_a_second: published as f64 / seconds, delivered_a_second: delivered as f64 / seconds })
}

fn through_engine(subscribers: usize, length: Duration) -> Result<Outcome> {
    let engine = Engine::<Vec<u8>>::start()?;
    let subscribe = |_| {
        let options = QueueOptions::default().capacity(CAPACITY).overflow(Overflow::DropHead);
        let mut consumer = engine.subscribe_with("amq.fanout", [""], options)?;
        Ok(async move {
            let mut seen = Seen::default();
            while let Ok(delivery) = consumer.recv_async().await {
                seen.received += delivery.payload().read();
                seen.missed += delivery.missed();
            }
            seen
        })
    };
    let subscribers: Vec<_> = (0..subscribers).map(subscribe).collect::<Result<_>>()?;
    let mut publisher = engine.publisher();
    race(subscribers, length, move |payload| {
        // The closure owns the engine, so dropping the closure shuts the engine down.
        let _engine = &engine;
        Ok(publisher.publish("amq.fanout", "", payload).map_err(|error| error.refusal)?)
    })
}

fn through_tokio(subscribers: usize, length: Duration) -> Result<Outcome> {
    let sender = broadcast::Sender::<Arc<Vec<u8>>>::new(CAPACITY);
    let subscribe = |_| {
        let mut receiver = sender.subscribe();
        async move {
            let mut seen = Seen::default();
            loop {
                match receiver.recv().await {
                    Ok(payload) => seen.received += payload.read(),
                    Err(broadcast::error::RecvError::Lagged(missed)) => seen.missed += missed,
                    Err(broadcast::error::RecvError::Closed) => return seen,
                }
            }
        }
    };
    let subscribers = Vec::from_iter((0..subscribers).map(subscribe));
    race(subscribers, length, move |payload| Ok(sender.send(Arc::new(payload)).map(drop)?))
}

fn through_async_broadcast(subscribers: usize, length: Duration) -> Result<Outcome> {
    let (mut sender, receiver) = async_broadcast::broadcast::<Arc<Vec<u8>>>(CAPACITY);
    sender.set_overflow(true);
    let subscribers = std::iter::repeat_n(receiver, subscribers).map(|mut receiver| async move {
        let mut seen = Seen::default();
        loop {
            match receiver.recv_direct().await {
                Ok(payload) => seen.received += payload.read(),
                Err(async_broadcast::RecvError::Overflowed(missed)) => seen.missed += missed,
                Err(async_broadcast::RecvError::Closed) => return seen,
            }
        }
    });
    race(subscribers, length, move |payload| Ok(sender.try_broadcast(Arc::new(payload)).map(drop)?))
}
