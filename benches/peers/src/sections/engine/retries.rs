//! What a retry costs when very many wait at once, and their delays make them fall due out of order.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leveret::{Engine, ManualClock};
use leveret_jobs::Bench;
use leveret_jobs::workload::SEED;
use leveret_loadgen::support::terminal::thousands;
use leveret_loadgen::support::units::nanoseconds;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::page::{Page, times};
use crate::trial::{Samples, median, turns};

const STEPS: [&str; 3] = ["Receive and `retry_after`", "Fall due", "Receive again and `ack`"];
const TOTAL: &str = "In all";

pub fn measure(bench: &Bench) -> Result<Page> {
    let counts = [bench.count(10_000), bench.count(1_000_000)];
    let (mut samples, mut growths) = ([Samples::default(), Samples::default()], Vec::new());
    for round in 0..bench.rounds(9) {
        let mut totals = [0.0; 2];
        for size in turns(round, 2) {
            let costs = retry_each(counts[size], counts[1])?;
            totals[size] = costs.iter().sum();
            STEPS.into_iter().zip(costs).for_each(|(step, cost)| samples[size].add(step, cost));
            samples[size].add(TOTAL, totals[size]);
        }
        growths.push(totals[1] / totals[0]);
    }
    let mut page = Page::new("Retries");
    page.at_most("The cost of one of 1,000,000 jittered retries, against one of 10,000", median(growths), 2.0, times);
    page.text(
        "Time for one job, on one thread. Every job in a queue fails once, and is retried after a random delay of one to \
         two seconds. A manual clock then makes all of the retries fall due, and each job is received again.",
    );
    let columns = Vec::from_iter(STEPS.into_iter().chain([TOTAL]));
    let row = |(count, samples): (usize, &Samples)| {
        let cells = columns.iter().map(|step| samples.cell(step, nanoseconds));
        [thousands(count as u64)].into_iter().chain(cells).collect()
    };
    page.table(&[&["Waiting retries"], &columns[..]].concat(), counts.into_iter().zip(&samples).map(row));
    Ok(page)
}

/// Retries so many jobs once each, and returns the nanoseconds that a job spent in each of the [`STEPS`].
fn retry_each(count: usize, capacity: usize) -> Result<[f64; 3]> {
    let clock = ManualClock::new();
    let engine = Engine::builder().clock(clock.clone()).default_capacity(capacity).start::<usize>()?;
    engine.declare_queue("jobs")?;
    (0..count).try_for_each(|job| engine.publish("", "jobs", job).map(drop).map_err(|error| error.refusal))?;
    let (mut consumer, mut rng) = (engine.share("jobs")?, SmallRng::seed_from_u64(SEED));
    let delays = Vec::from_iter((0..count).map(|_| Duration::from_micros(rng.random_range(1_000_000..2_000_000))));
    let mut finished = Vec::with_capacity(count);

    let start = Instant::now();
    for &delay in &delays {
        consumer.try_recv()?.retry_after(delay);
    }
    let scheduled = Instant::now();
    clock.advance(Duration::from_secs(2));
    let due = Instant::now();
    for job in consumer.try_iter() {
        finished.push(*job.payload());
        job.ack();
    }
    let steps = [scheduled - start, due - scheduled, due.elapsed()];

    finished.sort_unstable();
    ensure!(finished.into_iter().eq(0..count), "not every job came back exactly once");
    Ok(steps.map(|step| step.as_nanos() as f64 / count as f64))
}
