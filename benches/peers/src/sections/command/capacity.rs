//! `leveret simulate`: how fast it plays, and how close it comes to a broker.

use std::env;

use anyhow::{Context, Result};
use leveret_jobs::Bench;
use leveret_loadgen::support::terminal::thousands;
use leveret_loadgen::support::units::{seconds, short};

use crate::command::leveret;
use crate::page::{Page, percent};
use crate::trial::Samples;

const PEAK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../loadgen/scenarios/peak.toml");

/// The peak of that scenario, short enough to play in real time.
const SHORT_PEAK: [&str; 6] = ["--phase", "100:5s", "--phase", "500:15s", "--phase", "100:55s"];

pub fn speed(bench: &Bench) -> Result<Page> {
    let count = bench.count(3_600_000).to_string();
    let cases: [(_, &[&str]); 4] = [
        (
            "peak.toml, with consumers that keep up",
            &[PEAK, "--consumer-count", "billing=50", "--consumer-count", "mail=8"],
        ),
        ("peak.toml, with a backlog of two million", &[PEAK, "--consumer-count", "billing=30"]),
        ("storefront", &["storefront"]),
        ("storefront, one slow queue", &["storefront", "--consumer-delay", "analytics=500us"]),
    ];
    let (mut page, mut rates, mut rows) = (Page::new("Simulation"), Samples::default(), Vec::new());
    for (name, arguments) in cases {
        let mut peak_bytes = 0.0;
        for _ in 0..bench.rounds(3) {
            let run = leveret(&[&["simulate", "--json", "--rate", "1000", "--count", &count], arguments].concat())?;
            rates.add(name, run.number("delivered")? / run.seconds);
            peak_bytes = run.peak_bytes;
        }
        page.at_least(
            format_args!("Deliveries a second that `simulate` plays: {name}"),
            rates.median(name),
            5e6,
            short,
        );
        rows.push(vec![name.to_owned(), rates.cell(name, short), format!("{}B", short(peak_bytes))]);
    }
    page.text("An hour at 1,000 messages a second, timed from the start of the command to its exit.");
    page.table(&["Scenario", "Deliveries a second", "Peak memory"], rows);
    Ok(page)
}

/// Needs the node of `scripts/broker.sh with`.
pub fn beside_a_broker(_: &Bench) -> Result<Option<Page>> {
    let Ok(uri) = env::var("LEVERET_TEST_URI") else { return Ok(None) };
    let billing = |command: &[&str]| {
        let result = leveret(&[command, &[PEAK, "--json"], &SHORT_PEAK].concat())?.json()?;
        anyhow::Ok(result["per_queue"]["billing"].clone())
    };
    let queues = [billing(&["simulate"])?, billing(&["run"])?, billing(&["run", "--uri", &uri])?];

    let whole = |count: f64| thousands(count as u64);
    type Show = fn(f64) -> String;
    let figures: [(_, _, Show); 6] = [
        ("Peak depth", "peak_depth", whole),
        ("Drain time", "drain_seconds", seconds),
        ("Longest wait", "longest_wait_seconds", seconds),
        ("Deliveries", "received", whole),
        ("Dead letters", "dead_lettered", whole),
        ("Consumers needed", "consumers_needed", whole),
    ];
    let (mut page, mut rows) = (Page::new("Simulation beside RabbitMQ"), Vec::new());
    for (name, field, show) in figures {
        let read = |command: usize| queues[command][field].as_f64().with_context(|| format!("a result has no {field}"));
        let [simulated, in_process, on_broker] = [read(0)?, read(1)?, read(2)?];
        let error = (simulated / on_broker - 1.0).abs();
        if matches!(field, "peak_depth" | "drain_seconds") {
            page.at_most(format_args!("{name}: how far `simulate` is from RabbitMQ"), error, 0.05, percent);
        }
        rows.push(vec![name.to_owned(), show(simulated), show(in_process), show(on_broker), percent(error)]);
    }
    page.text(format_args!(
        "The queue `billing` of `loadgen/scenarios/peak.toml`, with `{}`: eight consumers take 40 ms for each message, \
         and reject 2% of the messages three times, into a delay queue of one second. The broker is the one node of \
         `scripts/broker.sh`, on loopback. This page is rewritten only when the benchmarks run under \
         `scripts/broker.sh with`.",
        SHORT_PEAK.join(" ")
    ));
    page.table(&["Figure", "`simulate`", "`run`", "`run --uri`", "`simulate` against RabbitMQ"], rows);
    Ok(Some(page))
}
