//! Routing alone, on one thread.

use anyhow::{Context, Result};
use leveret_jobs::Bench;
use leveret_jobs::workload::Workload;
use leveret_loadgen::input::traffic::Traffic;
use leveret_loadgen::support::units::short;

use super::reader;
use crate::chart::Chart;
use crate::matchup::{self, BATCHED, CACHED_TRIE, Contender, HERMES, Input, SINGLE};
use crate::page::{Page, times};
use crate::trial::{Samples, geometric_mean, least};

const TOPICS: [&str; 6] =
    ["topic-events-100", "topic-events-10k", "topic-market-10k", "topic-logs-1k", "topic-mixed-10k", "topic-fleet-1m"];
const OTHERS: [&str; 6] = ["direct-1k", "direct-1m", "fanout-16", "headers-100", "headers-100k", "graph-1k"];
const FURTHER: [&str; 10] = [
    "topic-dozen",
    "topic-repeat-12",
    "topic-long-100",
    "topic-uuid-10k",
    "topic-deep-1k",
    "topic-wide-1k",
    "direct-long-1k",
    "fanout-1k",
    "headers-dense-1k",
    "headers-dense-5k",
];

/// Fresh messages come in this many slices, each as long as the cycle.
const FRESH_SLICES: usize = 10;

/// One workload's nanoseconds a message.
struct Row {
    workload: &'static str,
    plain: &'static str,
    copies: f64,
    samples: Samples,
}

impl Row {
    /// The better of the plain table and hermes-broker-core.
    fn uncached(&self) -> f64 {
        least([self.plain, HERMES].into_iter().filter_map(|name| self.samples.get(name)))
    }

    /// The best of those and the cached trie.
    fn opponent(&self) -> f64 {
        least(self.samples.get(CACHED_TRIE).into_iter().chain([self.uncached()]))
    }

    /// The better of single and batched calls.
    fn best(&self) -> f64 {
        self.samples.median(SINGLE).min(self.samples.median(BATCHED))
    }

    fn speedup(&self, calls: &str) -> f64 {
        self.opponent() / self.samples.median(calls)
    }

    fn alternatives(&self) -> impl Iterator<Item = (&str, f64)> {
        self.samples.medians().filter(|(name, _)| ![SINGLE, BATCHED].contains(name))
    }

    fn cells(&self) -> Vec<String> {
        let cell = |name| self.samples.cell(name, short);
        let others = self.alternatives().filter(|(name, _)| *name != self.plain);
        vec![
            self.workload.to_owned(),
            format!("{:.2}", self.copies),
            cell(SINGLE),
            cell(BATCHED),
            format!("{} {}", self.plain, cell(self.plain)),
            others.map(|(name, ns)| format!("{name} {}", short(ns))).collect::<Vec<_>>().join(", "),
            times(self.speedup(SINGLE)),
            times(self.speedup(BATCHED)),
        ]
    }
}

/// The rows for the cycle and, for a reference workload, for fresh messages.
fn time_workload(bench: &Bench, name: &'static str, is_reference: bool) -> Result<(Row, Option<Row>)> {
    let workload = &Workload::named(bench, name)?;
    let mut contenders = Contender::all(workload);
    let plain = contenders[2].name;
    let row = |(samples, copies)| Row { workload: name, plain, copies, samples };
    let rounds = bench.rounds(7);
    let mut cycled = row(matchup::rounds(rounds, &mut contenders, &Input::new(workload, &workload.traffic)?)?);
    if !is_reference {
        return Ok((cycled, None));
    }

    let (mut unseen, mut fresh) = (workload.endless.iter().skip(workload.traffic.len()), row(Default::default()));
    let slices = bench.rounds(FRESH_SLICES);
    for number in 0..slices {
        let slice = Traffic::new("/", unseen.by_ref().take(workload.traffic.len()))?;
        let copies = matchup::round(number, &mut contenders, &Input::new(workload, &slice)?, &mut fresh.samples)?;
        fresh.copies += copies / slices as f64;
    }

    let few = Traffic::new("/", workload.endless.iter().take(64))?;
    let few = Input::new(workload, &few)?;
    if let Some(scanning) = Contender::scanning(workload, &few) {
        let name = scanning.name;
        let (samples, _) = matchup::rounds(bench.rounds(3), &mut [scanning, contenders.swap_remove(0)], &few)?;
        cycled.samples.add(name, samples.median(name));
    }
    Ok((cycled, Some(fresh)))
}

pub fn measure(bench: &Bench) -> Result<Page> {
    let (mut reference, mut fresh, mut further) = (Vec::new(), Vec::new(), Vec::new());
    for name in TOPICS.into_iter().chain(OTHERS) {
        let (cycled, once) = time_workload(bench, name, true).context(name)?;
        reference.push(cycled);
        fresh.extend(once);
    }
    for name in FURTHER {
        further.push(time_workload(bench, name, false).context(name)?.0);
    }

    let mut page = Page::new("Matching");
    judge(&mut page, &reference);
    let dense = further.iter().filter(|row| row.workload.starts_with("headers-dense")).map(|row| row.speedup(SINGLE));
    page.at_least("`route` on headers with no selective condition, the least", least(dense), 4.0, times);
    page.text(
        "Nanoseconds a message on one thread, through the loops of `leveret bench`. The time includes splitting, hashing \
         and reading every queue id; only the exchange handle is made beforehand. Speed-ups are over the best of the \
         plain table, the cached trie and hermes-broker-core. The targets for named workloads take the better of single \
         and batched calls, and leave the cached trie out unless they name it.",
    );
    let group = |row: &Row| (row.workload.to_owned(), vec![1.0, row.speedup(SINGLE), row.speedup(BATCHED)]);
    let series = vec!["the best table", SINGLE, BATCHED];
    let groups = reference.iter().map(group).collect();
    page.chart("matching", &Chart { title: "Matching speed (longer is faster)", series, groups, show: times });

    for (heading, rows, note) in [
        (
            "A cycle of 200,000 messages",
            &reference,
            "zenoh-keyexpr and a-tree scan much of their tables for each message, so they get only the first 64, which \
             stay in cache. hermes-broker-core cannot express the `#` in the middle of topic-logs-1k's patterns.",
        ),
        ("2,000,000 fresh messages, passed once", &fresh, "The median of ten slices that no matcher has seen before."),
        ("Further shapes", &further, "On a cycle of 200,000 messages."),
    ] {
        page.heading(heading);
        page.text(note);
        let columns =
            ["Workload", "Copies", SINGLE, BATCHED, "Plain table", "Others", "Single speed-up", "Batched speed-up"];
        page.table(&columns, rows.iter().map(Row::cells));
    }
    reader::by_name(bench, &mut page)?;
    reader::under_edits(bench, &mut page)?;
    reference.iter().chain(&further).for_each(|row| note_loss(&mut page, row));
    Ok(page)
}

fn judge(page: &mut Page, rows: &[Row]) {
    let row = |name: &str| rows.iter().find(|row| row.workload == name).expect("it is a reference workload");
    let topics = TOPICS.map(|name| row(name).uncached() / row(name).best());
    page.at_least("Six topic workloads, geometric mean", geometric_mean(&topics), 2.5, times);
    page.at_least("Six topic workloads, the least", least(topics), 1.5, times);
    let market = row("topic-market-10k");
    page.at_least(
        "topic-market-10k against the cached trie",
        market.samples.median(CACHED_TRIE) / market.best(),
        1.0,
        times,
    );
    for (name, bound) in
        [("headers-100", 2.0), ("headers-100k", 2.0), ("direct-1k", 1.0), ("direct-1m", 2.0), ("graph-1k", 1.0)]
    {
        page.at_least(
            format_args!("{name} against the {}", row(name).plain),
            row(name).uncached() / row(name).best(),
            bound,
            times,
        );
    }
    let single = TOPICS.into_iter().chain(["headers-100", "headers-100k"]).map(row);
    let single = least(single.map(|row| row.samples.median(row.plain) / row.samples.median(SINGLE)));
    page.at_least("Single calls against the trie and the anchored index, the least", single, 1.0, times);
}

fn note_loss(page: &mut Page, row: &Row) {
    let Some((name, ns)) = row.alternatives().min_by(|a, b| a.1.total_cmp(&b.1)) else { return };
    let [single, batched] = [SINGLE, BATCHED].map(|calls| row.samples.median(calls));
    if ns < single.max(batched) {
        let [theirs, single, batched] = [ns, single, batched].map(short);
        page.loss(format_args!(
            "Matching {}: {name} takes {theirs} ns; Leveret {single} singly and {batched} batched.",
            row.workload
        ));
    }
}
