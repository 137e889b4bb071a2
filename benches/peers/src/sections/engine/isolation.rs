//! What a stalled queue or a small one costs the traffic that does not go to it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leveret::{Binding, Engine, ExchangeKind, Overflow, QueueOptions, Refusal};
use leveret_jobs::Bench;
use leveret_jobs::workload::Workload;
use leveret_loadgen::support::units::short;

use crate::flow::Flow;
use crate::page::{Page, percent, times};
use crate::trial::{Trial, greatest, interleave};

const CASES: [&str; 2] = ["Nothing else", "A full queue, and a publisher on each worker waiting for it"];

pub fn measure(bench: &Bench) -> Result<Page> {
    let mut page = Page::new("Isolation");
    stalled_queue(bench, &mut page)?;
    small_queue(bench, &mut page)?;
    Ok(page)
}

fn stalled_queue(bench: &Bench, page: &mut Page) -> Result<()> {
    let workload = Workload::named(bench, "topic-events-100")?;
    let (mut alone, mut jammed) = (Flow::start(&workload)?, Flow::start(&workload)?);
    jammed.engine.declare_queue_with("stalled", QueueOptions::default().capacity(1000))?;
    let held: Vec<_> = (0..jammed.engine.workers())
        .map(|_| jammed.engine.publisher())
        .map(|mut publisher| thread::spawn(move || (0..).find_map(|n| publisher.publish("", "stalled", [n; 8]).err())))
        .collect();

    let length = bench.millis(200);
    let trials = [&mut alone, &mut jammed].into_iter().zip(CASES);
    let trials = trials.map(|(flow, name)| Trial::new(name, move || flow.rate(length)));
    let samples = interleave(bench.rounds(9), trials)?;

    jammed.engine.shutdown()?;
    for publisher in held {
        let waited = matches!(publisher.join(), Ok(Some(error)) if error.refusal == Refusal::Closed);
        ensure!(waited, "a publisher was not held until the shutdown");
    }

    let kept = samples.median(CASES[1]) / samples.median(CASES[0]);
    page.at_least("Throughput kept beside a queue that nobody reads", kept, 0.9, percent);
    page.heading("A stalled queue");
    page.text("Batches on topic-events-100, none of which go to the stalled queue.");
    page.table(
        &["On the same engine", "Messages a second"],
        CASES.map(|name| vec![name.to_owned(), samples.cell(name, short)]),
    );
    Ok(())
}

/// What the traffic goes through, the name of that exchange, and the exchange that the small queue is bound to.
const NEIGHBOURS: [(&str, &str, &str); 4] = [
    ("The small queue's exchange", "plain", "plain"),
    ("Another exchange", "plain", "elsewhere"),
    ("The default exchange", "", "elsewhere"),
    ("An exchange that is bound to another", "chained", "elsewhere"),
];

fn small_queue(bench: &Bench, page: &mut Page) -> Result<()> {
    const ALONE: &str = "Without the small queue";
    const BESIDE: &str = "With it";
    let (length, mut rows, mut slowdowns) = (bench.millis(150), Vec::new(), Vec::new());
    for (title, exchange, small_queue_on) in NEIGHBOURS {
        // The default exchange sends each message to one queue.
        let widths: &[u64] = if exchange.is_empty() { &[1] } else { &[1, 16] };
        for &copies in widths {
            let trial =
                |name, small| Trial::new(name, move || stream(&engine_with(copies, small)?, exchange, copies, length));
            let samples = interleave(bench.rounds(11), [trial(ALONE, None), trial(BESIDE, Some(small_queue_on))])?;
            let slowdown = samples.ratio(ALONE, BESIDE);
            let [alone, beside] = [ALONE, BESIDE].map(|name| samples.cell(name, short));
            rows.push(vec![title.to_owned(), copies.to_string(), alone, beside, times(slowdown)]);
            slowdowns.push(slowdown);
        }
    }
    page.at_most("How much an idle small queue slows other traffic, the most", greatest(slowdowns), 1.3, times);
    page.heading("An idle small queue");
    page.text(
        "Messages a second, published singly to queues of the default capacity and received in batches. The small queue \
         holds 1,024 messages, drops its oldest when full, and is sent none.",
    );
    page.table(&["Traffic through", "Copies", ALONE, BESIDE, "Slowdown"], rows);
    Ok(())
}

/// An engine whose exchanges `plain` and `chained` send the key `q0` to so many queues. The first of them is named `q0`.
fn engine_with(copies: u64, small_queue_on: Option<&str>) -> Result<Engine<u64>> {
    let engine = Engine::start()?;
    for exchange in ["plain", "chained", "elsewhere", "audit"] {
        engine.declare_exchange(exchange, ExchangeKind::Topic)?;
    }
    engine.add_binding(&Binding::exchange("chained", "audit", "audit.#"))?;
    for queue in queue_names(copies) {
        engine.declare_queue(&queue)?;
        engine.bind("plain", &queue, "q0")?;
        engine.bind("chained", &queue, "q0")?;
    }
    if let Some(exchange) = small_queue_on {
        engine.declare_queue_with("small", QueueOptions::default().capacity(1024).overflow(Overflow::DropHead))?;
        engine.bind(exchange, "small", "never")?;
    }
    Ok(engine)
}

fn queue_names(count: u64) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("q{number}"))
}

/// Messages a second, from the first publish to the last delivery.
fn stream(engine: &Engine<u64>, exchange: &str, copies: u64, length: Duration) -> Result<f64> {
    const STRIDE: u64 = 1024;
    let mut consumer = engine.consumer();
    queue_names(copies).try_for_each(|queue| consumer.join(&queue))?;
    let reader = thread::spawn(move || {
        let mut received = 0;
        while let Ok(batch) = consumer.recv_batch(1024) {
            received += batch.iter().map(|envelope| envelope.payload()).sum::<u64>();
        }
        received
    });
    let (mut publisher, start, mut sent) = (engine.publisher(), Instant::now(), 0);
    while sent == 0 || start.elapsed() < length {
        (0..STRIDE).try_for_each(|_| publisher.publish(exchange, "q0", 1).map_err(|error| error.refusal))?;
        sent += STRIDE;
    }
    engine.shutdown()?;
    let received = reader.join().expect("the consumer does not panic");
    ensure!(received == sent * copies, "{sent} messages gave {received} copies");
    Ok(sent as f64 / start.elapsed().as_secs_f64())
}
