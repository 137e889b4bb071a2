//! What a change costs as the topology grows, and the memory that a binding takes.

use std::time::Instant;

use anyhow::{Context, Result};
use leveret::{ExchangeKind, Router, TopologyError};
use leveret_jobs::Bench;
use leveret_jobs::workload::Workload;
use leveret_loadgen::load_test::bench::edits;
use leveret_loadgen::support::heap;
use leveret_loadgen::support::units::{nanoseconds, short};

use crate::matchup::{self, Contender, Input};
use crate::page::{Page, times};
use crate::trial::{Samples, greatest, median, turns};

const KINDS: [&str; 2] = ["bind", "unbind"];

fn bytes(count: f64) -> String {
    format!("{count:.0} bytes")
}

pub fn measure(bench: &Bench) -> Result<Page> {
    let (mut page, mut costs, mut weights) = (Page::new("Changes and memory"), Vec::new(), Vec::new());
    for (name, most_bytes) in [("topic-fleet-1m", 250.0), ("direct-1m", 150.0)] {
        let small = Workload::new(bench, bench.preset(name)?.resized(bench.count(10_000))?)?;
        let large = Workload::named(bench, name)?;
        let mut samples = [Samples::default(), Samples::default()];
        for round in 0..bench.rounds(5) {
            for size in turns(round, 2) {
                let workload = [&small, &large][size];
                let timings = edits::time(&workload.router, &workload.topology, 1000, round as u64)?;
                samples[size].add(KINDS[0], median(timings.bind));
                samples[size].add(KINDS[1], median(timings.unbind));
            }
        }
        let (plain, plain_bytes) = heap::growth(|| Contender::plain(&large));
        let table = plain.name;
        let lookup =
            matchup::rounds(bench.rounds(3), &mut [plain], &Input::new(&large, &large.traffic)?)?.0.median(table);

        let growth = greatest(KINDS.map(|kind| samples[1].median(kind) / samples[0].median(kind)));
        page.at_most(format_args!("A change at 1,000,000 bindings against 10,000, {name}"), growth, 5.0, times);
        let lookups = greatest(KINDS.map(|kind| samples[1].median(kind))) / lookup;
        page.at_most(format_args!("A change in lookups of the {table}, {name}"), lookups, 30.0, short);
        let cells = samples.iter().flat_map(|samples| KINDS.map(|kind| samples.cell(kind, nanoseconds)));
        costs.push([name.to_owned()].into_iter().chain(cells).chain([nanoseconds(lookup)]).collect());

        let bindings = large.topology.bindings.len() as f64;
        drop(large.router);
        let ours = edits::weigh(large.topology)?.context("the allocator does not count")? as f64 / bindings;
        let theirs = plain_bytes as f64 / bindings;
        page.at_most(format_args!("Memory per binding, {name}"), ours, most_bytes, bytes);
        if ours > theirs {
            page.loss(format_args!(
                "Memory on {name}: the {table} takes {} a binding; Leveret {}.",
                bytes(theirs),
                bytes(ours)
            ));
        }
        weights.push(vec![name.to_owned(), bytes(ours), format!("{table} {}", bytes(theirs))]);
    }
    page.heading("One change, made visible");
    page.text("Each is a commit of its own, timed until a reader holds the new snapshot. The targets take the dearer of the two.");
    page.table(
        &["Shape", "Bind at 10,000", "Unbind at 10,000", "Bind at 1,000,000", "Unbind at 1,000,000", "Plain lookup"],
        costs,
    );
    first_and_last(bench, &mut page)?;
    page.heading("Memory per binding");
    page.text("Heap bytes as requested from the allocator. Leveret's include names, queues and all that unbinding and export need.");
    page.table(&["Workload", "Leveret", "Plain table"], weights);
    Ok(page)
}

/// Declares 100,000 queues one at a time, then binds each to the same pattern, and to a consistent hash.
fn first_and_last(bench: &Bench, page: &mut Page) -> Result<()> {
    type Change<'a> = &'a dyn Fn(&str) -> Result<(), TopologyError>;
    let names: Vec<_> = (0..bench.count(100_000)).map(|number| format!("q{number}")).collect();
    let (router, mut rows) = (Router::new(), Vec::new());
    router.declare_exchange("hash", ExchangeKind::ConsistentHash)?;
    let changes: [(_, Change); 3] = [
        ("queue declared", &|name| router.declare_queue(name).map(drop)),
        ("queue bound to one pattern", &|name| router.bind("amq.topic", name, "order.*.created")),
        ("queue bound to a consistent hash", &|name| router.bind("hash", name, "1")),
    ];
    for (what, change) in changes {
        let timed = |name: &String| {
            let start = Instant::now();
            change(name).map(|()| start.elapsed().as_nanos() as f64)
        };
        let costs: Vec<_> = names.iter().map(timed).collect::<Result<_, _>>()?;
        let window = costs.len() / 100;
        let [first, last] =
            [&costs[..window], &costs[costs.len() - window..]].map(|costs| median(costs.iter().copied()));
        page.at_most(format_args!("The 100,000th {what} against the first"), last / first, 3.0, times);
        rows.push(vec![what.to_owned(), nanoseconds(first), nanoseconds(last)]);
    }
    page.heading("The first and the 100,000th");
    page.table(&["Median for one", "First 1,000", "Last 1,000"], rows);
    Ok(())
}
