//! What a queue that nobody reads costs those who do not use it.

use std::thread;

use anyhow::{Result, ensure};
use leveret::{QueueOptions, Refusal};
use leveret_loadgen::support::units::short;

use crate::Bench;
use crate::flow::{Flow, Interface};
use crate::page::{Page, percent};
use crate::trial::{Trial, interleave};
use crate::workload::Workload;

const CASES: [&str; 2] = ["Nothing else", "A full queue, and a publisher on each worker waiting for it"];

pub fn measure(bench: &Bench) -> Result<Page> {
    let workload = Workload::named(bench, "topic-events-100")?;
    let (mut alone, mut jammed) = (Flow::start(&workload)?, Flow::start(&workload)?);
    jammed.engine.declare_queue_with("stalled", QueueOptions::default().capacity(1000))?;
    let held: Vec<_> = (0..jammed.engine.workers())
        .map(|_| jammed.engine.publisher())
        .map(|mut publisher| thread::spawn(move || (0..).find_map(|n| publisher.publish("", "stalled", [n; 8]).err())))
        .collect();

    let length = bench.millis(200);
    let trials = [&mut alone, &mut jammed].into_iter().zip(CASES);
    let trials = trials.map(|(flow, name)| Trial::new(name, move || flow.rate(Interface::Batch, length)));
    let samples = interleave(bench.rounds(9), trials)?;

    jammed.engine.shutdown()?;
    for publisher in held {
        let waited = matches!(publisher.join(), Ok(Some(error)) if error.refusal == Refusal::Closed);
        ensure!(waited, "a publisher was not held until the shutdown");
    }

    let mut page = Page::new("A stalled queue");
    let kept = samples.median(CASES[1]) / samples.median(CASES[0]);
    page.at_least("Throughput kept beside a queue that nobody reads", kept, 0.9, percent);
    page.text("Batches on topic-events-100, none of which go to the stalled queue.");
    page.table(
        &["On the same engine", "Messages a second"],
        CASES.map(|name| vec![name.to_owned(), samples.cell(name, short)]),
    );
    Ok(page)
}
