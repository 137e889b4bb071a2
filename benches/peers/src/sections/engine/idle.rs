//! What idle publishers, queues and engines cost.

use std::thread;

use anyhow::Result;
use cpu_time::ProcessTime;
use leveret::TopologyError;
use leveret_jobs::Bench;
use leveret_jobs::workload::Workload;
use leveret_loadgen::support::heap;
use leveret_loadgen::support::units::short;

use crate::flow::Flow;
use crate::page::{Page, percent};
use crate::trial::{Trial, interleave};

const CASES: [&str; 2] = ["Nothing else", "10,000 idle publishers and 1,000,000 idle queues"];

pub fn measure(bench: &Bench) -> Result<Page> {
    let workload = Workload::named(bench, "topic-events-100")?;
    let (mut alone, mut crowded) = (Flow::start(&workload)?, Flow::start(&workload)?);

    let queues = bench.count(1_000_000);
    let declare = |edit: &mut leveret::Edit| -> Result<(), TopologyError> {
        (0..queues).try_for_each(|number| edit.declare_queue(&format!("idle{number}")).map(drop))
    };
    let (declared, bytes) = heap::growth(|| crowded.engine.edit(declare));
    declared?;
    let mut publishers: Vec<_> = (0..bench.count(10_000)).map(|_| crowded.engine.publisher()).collect();
    for publisher in &mut publishers {
        publisher.publish("amq.direct", "unbound", [0; 8]).map_err(|error| error.refusal)?;
        publisher.flush()?;
    }

    let length = bench.millis(200);
    let trials = [&mut alone, &mut crowded].into_iter().zip(CASES);
    let trials = trials.map(|(flow, name)| Trial::new(name, move || flow.rate(length)));
    let samples = interleave(bench.rounds(9), trials)?;

    thread::sleep(bench.millis(1200));
    let (rest, start) = (bench.millis(1000), ProcessTime::now());
    thread::sleep(rest);
    let busy = start.elapsed().as_secs_f64() / rest.as_secs_f64();

    let mut page = Page::new("Idle costs");
    let kept = samples.median(CASES[1]) / samples.median(CASES[0]);
    page.at_least(format_args!("Throughput kept beside {}", CASES[1]), kept, 0.9, percent);
    page.at_most("An idle queue", bytes as f64 / queues as f64, 512.0, |bytes| format!("{bytes:.0} bytes"));
    page.at_most("CPU use of two idle engines", busy, 0.001, |share| format!("{:.2}%", 100.0 * share));
    page.text(
        "Batches on topic-events-100. Each idle publisher has sent one message; the idle queues have had none. \
         CPU use is measured after the first idle second, at whose end the workers give back their spare memory.",
    );
    page.table(
        &["On the same engine", "Messages a second"],
        CASES.map(|name| vec![name.to_owned(), samples.cell(name, short)]),
    );
    Ok(page)
}
