//! From publish to receive, flat out.

use anyhow::{Context, Result};
use leveret::ExchangeKind;
use leveret_jobs::Bench;
use leveret_jobs::workload::{self, Workload};
use leveret_loadgen::load_test::plan::Settings;
use leveret_loadgen::support::units::short;

use crate::baseline::pacing::{Outcome, Schedule};
use crate::baseline::pipeline::{Design, Pipelines};
use crate::chart::Chart;
use crate::driver::{self, Driver, INLINE, LEVERET};
use crate::page::{Page, percent, times};
use crate::published::disruptor;
use crate::published::kameo::Kameo;
use crate::trial::{Samples, Trial, greatest, interleave, median};

const WORKLOADS: [&str; 5] = ["direct-1k", "fanout-16", "topic-events-100", "topic-market-10k", "headers-100"];
const KAMEO: &str = "kameo_actors";
const DISRUPTOR: &str = "disruptor";

fn time_workload(bench: &Bench, name: &str, schedule: Schedule) -> Result<Samples> {
    let workload = &Workload::named(bench, name)?;
    let (messages, expectation) = (&workload::messages(&workload.traffic), &workload.expectation()?);
    let checked =
        |outcome: Outcome| expectation.check(outcome.published, outcome.received).map(|()| outcome.messages_per_second);
    let (pipelines, source) = (&Pipelines::new(workload), workload.source());
    let mut trials = Vec::new();
    for (name, settings) in [(LEVERET, driver::equal_capacity()), (INLINE, driver::inline())] {
        let driver = Driver::new(&source, &workload.traffic, settings)?;
        trials.push(Trial::new(name, move || Ok(driver.run(schedule)?.messages_per_second)));
    }
    for design in Design::ALL {
        trials.push(Trial::new(design.name(), move || checked(pipelines.run(messages, design, schedule))));
    }
    if workload.kind() == Some(&ExchangeKind::Fanout) {
        trials.push(Trial::new(DISRUPTOR, || checked(disruptor::run(workload.queues, messages, schedule))));
    }
    let mut samples = interleave(bench.rounds(5), trials)?;
    samples.add(KAMEO, checked(Kameo::start(workload)?.run(messages, schedule)?).context(KAMEO)?);
    Ok(samples)
}

fn best_usual(samples: &Samples) -> f64 {
    greatest(Design::ALL.map(|design| samples.median(design.name())))
}

pub fn measure(bench: &Bench) -> Result<Page> {
    let schedule = Schedule { warmup: bench.millis(50), length: bench.millis(250), rate: None };
    let rows: Vec<_> = WORKLOADS
        .into_iter()
        .map(|name| Ok((name, time_workload(bench, name, schedule).context(name)?)))
        .collect::<Result<_>>()?;
    let speedup = |samples: &Samples, name| samples.median(name) / best_usual(samples);

    let mut page = Page::new("Throughput");
    let (_, fanout) = rows.iter().find(|(name, _)| *name == "fanout-16").expect("it is one of the workloads");
    page.text(
        "Messages a second with one publisher and one consumer. Leveret runs the code of \
         `leveret run --queue-capacity 1024`, which publishes in batches and checks every copy for loss, repetition, order \
         and queue; the others only count copies. Speed-ups are over the best of the three usual pipelines, which have a \
         locked table, a crossbeam channel of 1,024 for each queue and an `Arc` for each message. \
         [The library's calls](calls.md) has the targets, and sets batches against batches.",
    );
    let bars = |samples: &Samples| vec![best_usual(samples), samples.median(LEVERET), samples.median(INLINE)];
    let groups = rows.iter().map(|(name, samples)| (name.to_string(), bars(samples))).collect();
    let series = vec!["best usual pipeline", LEVERET, INLINE];
    page.chart("throughput", &Chart { title: "Messages a second, publish to receive", series, groups, show: short });

    let columns: Vec<_> = ["Contender"].into_iter().chain(WORKLOADS).collect();
    let line = |label: &str, cell: &dyn Fn(&Samples) -> String| {
        [label.to_owned()].into_iter().chain(rows.iter().map(|(_, samples)| cell(samples))).collect::<Vec<_>>()
    };
    page.table(&columns, fanout.medians().map(|(name, _)| line(name, &|samples| samples.cell(name, short))));
    let ours = [LEVERET, INLINE];
    page.heading("Speed-ups");
    page.table(&columns, ours.map(|name| line(name, &|samples| times(speedup(samples, name)))));
    page.text(format_args!(
        "- *ready list*: the publisher routes, and the consumer takes queues from a list of those with messages.\n\
         - *sweep*: the consumer visits every queue each 50 µs, so that messages gather.\n\
         - *worker*: as the ready list, with a third thread that routes.\n\
         - *disruptor*: one ring of 1,024 with 16 cursors, written and read 256 at a time, with no routing. On fanout-16 Leveret \
           reaches {} of it.\n\
         - *kameo_actors*: its message queue, which needs owned keys and headers and tries every binding. Timed once.",
        percent(fanout.median(LEVERET) / fanout.median(DISRUPTOR))
    ));
    for (workload, samples) in &rows {
        let default = samples.median(LEVERET);
        for (name, rate) in samples.medians().filter(|(name, rate)| !ours.contains(name) && *rate > default) {
            page.loss(format_args!(
                "Throughput on {workload}: {name} moves {} a second; Leveret {}.",
                short(rate),
                short(default)
            ));
        }
    }
    churn(bench, &mut page, Schedule { length: bench.millis(400), ..schedule })?;
    Ok(page)
}

fn churn(bench: &Bench, page: &mut Page, schedule: Schedule) -> Result<()> {
    const CASES: [&str; 2] = ["No changes", "10,000 changes a second"];
    let workload = Workload::named(bench, "topic-events-10k")?;
    let source = workload.source();
    let with_churn = |churn| Driver::new(&source, &workload.traffic, Settings { churn, ..Settings::default() });
    let (calm, busy) = (with_churn(0.0)?, with_churn(10_000.0)?);
    let mut achieved = Vec::new();
    let calm = Trial::new(CASES[0], || Ok(calm.run(schedule)?.messages_per_second));
    let busy = Trial::new(CASES[1], || {
        let result = busy.run(schedule)?;
        achieved.push(result.churn.context("the run made no changes")?.changes_per_second);
        Ok(result.messages_per_second)
    });
    let samples = interleave(bench.rounds(7), [calm, busy])?;
    let (kept, achieved) = (samples.median(CASES[1]) / samples.median(CASES[0]), median(achieved));
    let measured = format_args!("{} at {} changes a second", percent(kept), short(achieved));
    page.target(
        "Throughput kept under 10,000 binding changes a second",
        "at least 75%",
        measured,
        kept >= 0.75 && achieved >= 9500.0,
    );
    page.heading("Under churn");
    page.table(
        &["topic-events-10k", "Messages a second"],
        CASES.map(|name| vec![name.to_owned(), samples.cell(name, short)]),
    );
    Ok(())
}
