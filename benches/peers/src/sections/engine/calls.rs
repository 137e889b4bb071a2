//! The library's calls against what they replace, like with like.

use std::fmt::Display;
use std::process::Command;

use anyhow::{Context, Result};
use leveret_jobs::Bench;
use leveret_jobs::setup::PayloadKind::{Inline, PlainStruct, Struct};
use leveret_jobs::setup::{Job, LARGE_CAPACITY, Setup};
use leveret_jobs::tasks::{PUBLISHERS, THREADS};
use leveret_jobs::threads::{BATCH, BURST};

use self::Allocator::{Mimalloc, System};
use crate::calls::{self, Comparison, MILLISECONDS, ROUNDS, Suite, WORKLOADS};
use crate::command::{ask, on_mimalloc};
use crate::matchup::{self, BATCHED, Contender, Input, SINGLE};
use crate::page::{Page, times};
use crate::trial::{geometric_mean, least};

#[derive(Clone, Copy)]
enum Allocator {
    System,
    Mimalloc,
}

/// The lowest ratios that meet a target: for the geometric mean of the workloads, and for the worst of them.
#[derive(Clone, Copy)]
struct Goal {
    mean: f64,
    least: Option<f64>,
}

const fn goal(mean: f64, least: f64) -> Goal {
    Goal { mean, least: Some(least) }
}

const fn mean_goal(mean: f64) -> Goal {
    Goal { mean, least: None }
}

const TWO_THREADS: Setup = Setup::of(Job::Threads);
const TASKS: Setup = Setup::of(Job::Tasks);
const BATCHES: Setup = Setup::of(Job::Batches);

const ROWS: [(Setup, Allocator, Goal); 16] = [
    (Setup::of(Job::OneThread), System, goal(1.5, 1.1)),
    (TWO_THREADS, System, goal(3.0, 1.5)),
    (TWO_THREADS.capacity(64), System, goal(2.5, 1.2)),
    (TWO_THREADS.capacity(LARGE_CAPACITY), System, goal(2.5, 1.2)),
    (TWO_THREADS.payload(Inline), System, goal(3.0, 1.5)),
    (TWO_THREADS.payload(Struct), System, goal(1.8, 1.0)),
    (TWO_THREADS.payload(PlainStruct), System, goal(1.8, 1.0)),
    (TWO_THREADS, Mimalloc, goal(2.0, 1.2)),
    (TASKS, System, goal(2.5, 1.2)),
    (Setup::of(Job::Handlers), System, goal(2.5, 1.2)),
    (TASKS.capacity(64), System, goal(2.0, 1.1)),
    (TASKS.payload(Struct), System, goal(1.8, 1.0)),
    (TASKS.payload(PlainStruct), System, goal(1.8, 1.0)),
    (TASKS, Mimalloc, goal(1.6, 1.1)),
    (BATCHES, System, mean_goal(2.0)),
    (BATCHES.capacity(LARGE_CAPACITY), System, mean_goal(2.0)),
];

const PREFACE: &str = "Leveret's speed as a multiple of the best hand-written alternative: a locked table with the fastest \
    published channel for that case. Both sides have the same settings. Unless a row says otherwise, those are queues of \
    1,024, a payload of 200 bytes on the heap, headers that are copied for each message, the system allocator and Cargo's \
    default release profile. A figure is the geometric mean of eight workloads, with the least of them in brackets. The \
    last two rows have one workload each.";

pub fn measure(bench: &Bench) -> Result<Page> {
    let (suite, mut page) = (Suite::load(bench)?, Page::new("The library's calls"));
    page.preface = Some(PREFACE.to_owned());
    describe(&mut page);
    for (setup, allocator, goal) in ROWS {
        let (title, comparisons) = match allocator {
            System => (setup.to_string(), suite.compare(bench, setup)?),
            Mimalloc => (format!("{setup}, mimalloc"), ask(&mut Command::new(on_mimalloc()?), (bench, setup))?),
        };
        add_row(&mut page, title, goal, &comparisons);
    }
    routing(bench, &suite, &mut page)?;
    add_row(&mut page, "Request and reply", mean_goal(1.0), &[calls::request_and_reply(bench)?]);
    let work_queue = Setup::of(Job::WorkQueue);
    add_row(&mut page, work_queue, mean_goal(1.5), &Suite::one_queue(bench)?.compare(bench, work_queue)?);
    Ok(page)
}

fn routing(bench: &Bench, suite: &Suite, page: &mut Page) -> Result<()> {
    let (mut single, mut batched) = (Vec::new(), Vec::new());
    for (name, workload) in suite.workloads() {
        let input = Input::new(workload, &workload.traffic)?;
        let timed = matchup::rounds(bench.rounds(21), &mut Contender::all(workload), &input);
        let rates = timed.with_context(|| format!("routing {name}"))?.0.into_rates();
        single.push(Comparison::new(name, &rates, SINGLE, |other| ![SINGLE, BATCHED].contains(&other)));
        batched.push(Comparison::new(name, &rates, BATCHED, |other| other == SINGLE));
    }
    add_row(page, "`route`, against the best table", goal(2.0, 1.0), &single);
    add_row(page, "`route_batch`, against `route`", goal(1.0, 1.0), &batched);
    Ok(())
}

/// Adds a row to the table of targets, and a table of that row's workloads to the page.
fn add_row(page: &mut Page, title: impl Display, goal: Goal, comparisons: &[Comparison]) {
    let ratios = Vec::from_iter(comparisons.iter().map(|comparison| comparison.ratio));
    let (mean, worst) = (geometric_mean(&ratios), least(ratios.iter().copied()));
    let show = |mean, worst: Option<f64>| match worst {
        Some(worst) => format!("{} ({})", times(mean), times(worst)),
        None => times(mean),
    };
    let met = mean >= goal.mean && goal.least.is_none_or(|bound| worst >= bound);
    page.target(&title, show(goal.mean, goal.least), show(mean, (ratios.len() > 1).then_some(worst)), met);

    page.heading(&title.to_string());
    let cells = |Comparison { workload, ours, opponent, theirs, ratio }: &Comparison| {
        [workload, ours, opponent, theirs, &times(*ratio)].map(String::clone).to_vec()
    };
    page.table(&["Workload", "Leveret", "Best opponent", "Its rate", "Ratio"], comparisons.iter().map(cells));
    for Comparison { workload, opponent, ratio, .. } in comparisons.iter().filter(|comparison| comparison.ratio < 1.0) {
        page.loss(format_args!("{title}, on {workload}: {} of {opponent}.", times(*ratio)));
    }
}

fn describe(page: &mut Page) {
    page.heading("The jobs");
    page.text(format_args!(
        "The workloads are {}. Rates are messages a second, from the first publish to the last delivery, in {ROUNDS} rounds \
         of {MILLISECONDS} ms. Leveret has its default workers, and looks the exchange up by name for each message.",
        WORKLOADS.join(", ")
    ));
    let jobs = [
        (
            "One thread",
            format!("Sends {BURST} messages through `Engine::send`, then receives their copies"),
            "crossbeam, kanal, flume",
        ),
        (
            "Two threads",
            "`Publisher::send` on one thread, and `recv` from all queues on the other".into(),
            "crossbeam, kanal, flume",
        ),
        (
            "Tasks",
            format!(
                "`Publisher::send_async` in {PUBLISHERS} tasks, and a task for each queue, on {THREADS} threads of tokio"
            ),
            "tokio, kanal, flume, crossfire, tachyonix",
        ),
        ("Handlers", "The same through `Engine::send_async`".into(), "The same"),
        (
            "Batches",
            format!("`send_batch` with {BATCH} messages on one thread, and `recv_batch` on the other"),
            "crossbeam, kanal; a batch shares one `Arc`, and each queue is sent one list of its share",
        ),
        (
            "`route`",
            "Routing alone, with the exchange's id".into(),
            "The tables of [Matching](matching.md), with no lock: plain, cached, dashmap and hermes-broker-core",
        ),
        (
            "Request and reply",
            "Round trips of a `u64` between two threads, with blocking calls".into(),
            "crossbeam, kanal, flume; they route nothing",
        ),
        (
            "Four consumers",
            "One publisher, and four threads that share a queue and acknowledge each message".into(),
            "crossbeam, kanal, flume, async-channel; they acknowledge nothing",
        ),
    ];
    let cells = |(job, ours, theirs): (&str, String, &str)| vec![job.to_owned(), ours, theirs.to_owned()];
    page.table(&["Job", "What Leveret does", "Opponents"], jobs.map(cells));
    page.text(
        "- Between two threads, each channel is tried with both the ready list and the sweep that \
           [Throughput](throughput.md) describes.\n\
         - A bounded channel of 65,536 cycles through all of its slots, which slows it. For single messages at that \
           capacity, the unbounded form of each channel is therefore an opponent too, and the faster form counts.\n\
         - The inline payload is `[u8; 64]`. The program's own struct holds a number and a `String` of 120 bytes.\n\
         - Leveret copies the names and values of borrowed headers. The opponents copy only the values.",
    );
}
