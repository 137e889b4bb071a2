//! What it costs a gateway's traffic when its clients keep subscribing and unsubscribing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leveret::{Consumer, Engine, ExchangeKind, Publisher};
use leveret_jobs::Bench;
use leveret_jobs::tasks::{join_all, runtime};
use leveret_jobs::workload::{Copies, SEED};
use leveret_loadgen::support::units::short;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::page::{Page, percent};
use crate::trial::{Trial, interleave, median};

const EXCHANGE: &str = "mqtt";
const CHANGES_A_SECOND: f64 = 10_000.0;
const CASES: [&str; 2] = ["No changes", "10,000 changes a second"];

/// Small, so that the backlog of all subscribers together settles during the warm-up.
const CAPACITY: usize = 16;

/// A message tells its subscriber whether to change a subscription, as a client's request would tell a gateway.
#[derive(Clone, Copy, PartialEq)]
enum Request {
    Read,
    ReadAndChange,
}

/// Each is a count for one second.
struct Rates {
    messages: f64,
    changes: f64,
}

pub fn measure(bench: &Bench) -> Result<Page> {
    let mut achieved = Vec::new();
    let calm = Trial::new(CASES[0], || Ok(gateway(bench, 0.0)?.messages));
    let busy = Trial::new(CASES[1], || {
        let Rates { messages, changes } = gateway(bench, CHANGES_A_SECOND)?;
        achieved.push(changes);
        Ok(messages)
    });
    let samples = interleave(bench.rounds(7), [calm, busy])?;
    let (kept, achieved) = (samples.ratio(CASES[1], CASES[0]), median(achieved));

    let mut page = Page::new("Subscriptions that change");
    page.target(
        "Throughput that 20,000 subscribers keep under 10,000 changes a second",
        "at least 80%",
        format_args!("{} at {} changes a second", percent(kept), short(achieved)),
        kept >= 0.8 && achieved >= 0.95 * CHANGES_A_SECOND,
    );
    page.text(format_args!(
        "One thread publishes flat out to an MQTT exchange, each message to a random subscriber. Each subscriber is a task \
         on a second thread, with a queue of {CAPACITY} and the filter `devices/N/#`. A change is a subscriber's own call \
         of `Consumer::bind` or `Consumer::unbind` for a further filter on the same exchange. Rates are taken over one \
         second, after half a second of warm-up."
    ));
    page.table(&["Case", "Messages a second"], CASES.map(|name| vec![name.to_owned(), samples.cell(name, short)]));
    Ok(page)
}

fn gateway(bench: &Bench, changes_a_second: f64) -> Result<Rates> {
    let (engine, runtime) = (Engine::builder().default_capacity(CAPACITY).start()?, runtime(1)?);
    engine.declare_exchange(EXCHANGE, ExchangeKind::Mqtt)?;
    let (changes, mut tasks, mut topics) = (Arc::new(AtomicU64::new(0)), Vec::new(), Vec::new());
    for number in 0..bench.count(20_000) {
        let consumer = engine.subscribe(EXCHANGE, [format!("devices/{number}/#")])?;
        tasks.push(runtime.spawn(subscriber(consumer, number, Arc::clone(&changes))));
        topics.push(format!("devices/{number}/state/battery"));
    }
    let (publisher, rng) = (engine.publisher(), SmallRng::seed_from_u64(SEED));
    let mut feed = Feed { publisher, topics, rng, changes_a_second, sent: Copies::default() };

    feed.run(bench.millis(500))?;
    let (start, changes_before) = (Instant::now(), changes.load(Relaxed));
    let messages = feed.run(bench.millis(1000))?;
    let (seconds, changes) = (start.elapsed().as_secs_f64(), changes.load(Relaxed) - changes_before);

    engine.shutdown()?;
    let received: Copies = join_all(&runtime, tasks)?.into_iter().sum::<Result<_>>()?;
    ensure!(received == feed.sent, "{received:?} arrived in place of {:?}", feed.sent);
    Ok(Rates { messages: messages as f64 / seconds, changes: changes as f64 / seconds })
}

async fn subscriber(mut consumer: Consumer<Request>, number: usize, changes: Arc<AtomicU64>) -> Result<Copies> {
    let (filter, mut bound, mut count) = (format!("devices/{number}/alerts/+"), None, 0);
    while let Ok(request) = consumer.recv_async().await.map(|delivery| *delivery.payload()) {
        count += 1;
        if request == Request::ReadAndChange {
            match bound.take() {
                Some(id) => ensure!(consumer.unbind(id), "a subscription was lost"),
                None => bound = Some(consumer.bind(EXCHANGE, &filter)?),
            }
            changes.fetch_add(1, Relaxed);
        }
    }
    Ok(Copies::at(number, count))
}

struct Feed {
    publisher: Publisher<Request>,
    /// One for each subscriber.
    topics: Vec<String>,
    rng: SmallRng,
    changes_a_second: f64,
    sent: Copies,
}

impl Feed {
    /// Publishes for so long, and returns how many messages that was.
    fn run(&mut self, length: Duration) -> Result<u64> {
        const STRIDE: u64 = 64;
        let (start, mut messages, mut changes) = (Instant::now(), 0, 0);
        while let elapsed = start.elapsed()
            && elapsed < length
        {
            let changes_due = (elapsed.as_secs_f64() * self.changes_a_second) as u64;
            for _ in 0..STRIDE {
                let request = if changes < changes_due { Request::ReadAndChange } else { Request::Read };
                changes += u64::from(request == Request::ReadAndChange);
                let subscriber = self.rng.random_range(0..self.topics.len());
                self.publisher.publish(EXCHANGE, &self.topics[subscriber], request).map_err(|error| error.refusal)?;
                self.sent += Copies::at(subscriber, 1);
            }
            messages += STRIDE;
        }
        Ok(messages)
    }
}
