//! The library's calls against what they replace, like with like.

use anyhow::{Context, Result};
use leveret_loadgen::support::units::short;
use serde::{Deserialize, Serialize};

use crate::Bench;
use crate::baseline::pipeline::{CAPACITY, Design};
use crate::calls::{self, Borrowed, Built, Bytes, Case, LEVERET, Shape, Text};
use crate::command::on_system_allocator;
use crate::page::{Page, times};
use crate::trial::{Samples, Trial, geometric_mean, interleave, least};
use crate::workload::Workload;

const WORKLOADS: [&str; 5] = ["direct-1k", "fanout-16", "topic-events-100", "topic-market-10k", "headers-100"];
const FURTHER: [&str; 5] = ["topic-dozen", "topic-deep-1k", "topic-wide-1k", "direct-long-1k", "topic-events-10k"];
const PLAIN: &str = "`send`, `recv`";
const TASKS: &str = "`send_async`, `recv_async`";
const BATCHES: &str = "`send_batch`, `recv_batch`";

/// One comparison, in messages or round trips a second.
#[derive(Serialize, Deserialize)]
pub struct Row {
    calls: String,
    case: String,
    ours: String,
    opponent: String,
    theirs: String,
    ratio: f64,
}

impl Row {
    /// Against the best of the contenders that `counts`.
    fn of(calls: &str, case: &str, samples: &Samples, counts: impl Fn(&str) -> bool) -> Self {
        let opponents = samples.medians().filter(|&(name, _)| name != LEVERET && counts(name));
        let (opponent, best) = opponents.max_by(|a, b| a.1.total_cmp(&b.1)).expect("there is an opponent");
        let [ours, theirs] = [LEVERET, opponent].map(|name| samples.cell(name, short));
        let [calls, case, opponent] = [calls, case, opponent].map(String::from);
        Self { calls, case, ours, opponent, theirs, ratio: samples.median(LEVERET) / best }
    }

    fn measure(bench: &Bench, calls: &str, case: &str, trials: Vec<Trial>) -> Result<Self> {
        let samples = interleave(bench.rounds(5), trials).with_context(|| format!("{calls} on {case}"))?;
        Ok(Self::of(calls, case, &samples, |_| true))
    }
}

fn usual(bench: &Bench) -> Shape {
    Shape { capacity: None, threads: 1, length: bench.millis(150) }
}

fn cases(bench: &Bench, names: [&'static str; 5]) -> Result<Vec<(&'static str, &'static Case)>> {
    names.into_iter().map(|name| Ok((name, Case::new(Workload::named(bench, name)?)?))).collect()
}

/// The plain and the async calls on each of the cases.
fn both<P: calls::Payload>(bench: &Bench, cases: &[(&str, &'static Case)], shape: Shape) -> Result<Vec<Row>> {
    let plain = cases.iter().map(|(name, case)| Row::measure(bench, PLAIN, name, calls::threads::<P>(case, shape)));
    let tasks = cases.iter().map(|(name, case)| Row::measure(bench, TASKS, name, calls::tasks::<P>(case, shape)));
    // The count of tasks is always the same.
    plain.chain(tasks.take(if shape.threads == 1 { cases.len() } else { 0 })).collect()
}

/// The comparisons with default settings, on this program's allocator.
pub fn default_rows(bench: &Bench) -> Result<Vec<Row>> {
    let (cases, shape) = (cases(bench, WORKLOADS)?, usual(bench));
    let mut rows = both::<Bytes>(bench, &cases, shape)?;
    let batching = Design::Batching.name();
    for (name, case) in &cases {
        let samples = interleave(bench.rounds(5), calls::batches(case, shape.length)?)?;
        rows.push(Row::of(BATCHES, name, &samples, |name| name == batching));
        rows.push(Row::of("Batches, against single sends", name, &samples, |name| name != batching));
    }
    rows.sort_by(|a, b| a.calls.cmp(&b.calls));
    rows.push(Row::measure(bench, "Request and reply", "two threads", calls::request_and_reply(shape.length))?);
    let one_queue = Case::new(Workload::new(bench, bench.preset("fanout-16")?.resized(1)?)?)?;
    rows.push(Row::measure(bench, "Work queue", "four consumers", calls::work_queue::<Bytes>(one_queue, shape))?);
    Ok(rows)
}

pub(super) fn measure(bench: &Bench) -> Result<Page> {
    let (rows, shape) = (default_rows(bench)?, usual(bench));
    let mut page = Page::new("The library's calls");
    let ratios = |calls: &str| Vec::from_iter(rows.iter().filter(|row| row.calls == calls).map(|row| row.ratio));
    for (calls, mean, worst) in [(PLAIN, 2.5, Some(1.5)), (TASKS, 2.0, Some(1.2)), (BATCHES, 2.0, None)] {
        page.at_least(format_args!("{calls}: geometric mean"), geometric_mean(&ratios(calls)), mean, times);
        worst
            .into_iter()
            .for_each(|worst| page.at_least(format_args!("{calls}: the least"), least(ratios(calls)), worst, times));
    }
    for (calls, target) in [("Batches, against single sends", 3.0), ("Request and reply", 1.0), ("Work queue", 1.0)] {
        page.at_least(calls, geometric_mean(&ratios(calls)), target, times);
    }
    page.text(format_args!(
        "Messages a second through a default engine, against the best of a locked table with crossbeam's, kanal's or \
         flume's channels; in tasks, tokio's in place of crossbeam's; for the work queue, async-channel's too. Each \
         message has a key and 64 bytes, and Leveret looks its exchange up by name. Unless a table says otherwise, the \
         baselines' queues hold {CAPACITY} messages between threads, 1,024 between tasks and 4,096 for the work queue, \
         and Leveret's have their default. [Throughput](throughput.md) describes the ready list, the sweep and batching.\n\n\
         - {PLAIN}: one thread publishes, and one consumes all queues.\n\
         - {TASKS}: eight tasks publish and each queue has a task, on two threads of tokio.\n\
         - {BATCHES}: 1,024 messages at a time on both sides.\n\
         - Request and reply: round trips with blocking calls. The two channels route nothing.\n\
         - Work queue: one publisher, and four threads that share a queue. Only Leveret's acknowledge."
    ));
    add_table(&mut page, "Default settings", &rows);

    let cases = cases(bench, WORKLOADS)?;
    let variants = [
        ("Further shapes", both::<Bytes>(bench, &self::cases(bench, FURTHER)?, shape)?),
        ("The system allocator", on_system_allocator(bench, "calls")?),
        ("`String` payloads", both::<Text>(bench, &cases, shape)?),
        ("Headers built for each message", both::<Built>(bench, &cases[4..], shape)?),
        ("Borrowed headers", both::<Borrowed>(bench, &cases[4..], shape)?),
        ("Queues of 64", both::<Bytes>(bench, &cases, Shape { capacity: Some(64), ..shape })?),
        ("Four publishers and four consumers", both::<Bytes>(bench, &cases, Shape { threads: 4, ..shape })?),
    ];
    for (title, rows) in variants {
        page.at_least(format_args!("{title}: the least"), least(rows.iter().map(|row| row.ratio)), 1.0, times);
        add_table(&mut page, title, &rows);
    }
    Ok(page)
}

fn add_table(page: &mut Page, title: &str, rows: &[Row]) {
    page.heading(title);
    let cells = |Row { calls, case, ours, opponent, theirs, ratio }: &Row| {
        [calls, case, ours, opponent, theirs, &times(*ratio)].map(String::clone).to_vec()
    };
    page.table(&["Calls", "Case", "Leveret", "Best opponent", "Its rate", "Ratio"], rows.iter().map(cells));
    for Row { calls, case, opponent, ratio, .. } in rows.iter().filter(|row| row.ratio < 1.0) {
        page.loss(format_args!("{title}, {calls} on {case}: {} of {opponent}.", times(*ratio)));
    }
}
