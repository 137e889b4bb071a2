//! Part of the page on matching: what naming an exchange costs a reader, and what edits elsewhere do.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leveret::{ExchangeRef, Reader, Router};
use leveret_jobs::Bench;
use leveret_jobs::workload::Workload;
use leveret_loadgen::support::units::short;

use crate::page::{Page, percent};
use crate::trial::{Trial, greatest, interleave, least};

const EDITS_A_SECOND: u32 = 10_000;

/// Routes whole cycles for at least `length`, and returns the nanoseconds that a message took.
fn time(workload: &Workload, exchange: ExchangeRef, reader: &mut Reader, length: Duration) -> Result<f64> {
    let expected = workload.expectation()?;
    let (start, mut messages, mut copies) = (Instant::now(), 0, 0);
    while messages == 0 || start.elapsed() < length {
        for message in workload.traffic.iter() {
            let queues = reader.route(exchange, message.routing_key, message.headers)?;
            std::hint::black_box(queues.iter().map(|queue| queue.index()).sum::<usize>());
            copies += queues.len() as u64;
        }
        messages += workload.traffic.len() as u64;
    }
    let elapsed = start.elapsed();
    expected.check(messages, copies)?;
    Ok(elapsed.as_nanos() as f64 / messages as f64)
}

/// The name of a workload's only exchange, and its id.
fn entrance(workload: &Workload) -> Result<(&str, ExchangeRef<'_>)> {
    let name = &*workload.topology.exchanges[0].name;
    Ok((name, workload.router.snapshot().exchange_id(name).context("the exchange is missing")?.into()))
}

pub fn by_name(bench: &Bench, page: &mut Page) -> Result<()> {
    let (length, mut rows, mut extras) = (bench.millis(50), Vec::new(), Vec::new());
    for shape in ["direct-1k", "topic-repeat-12", "topic-events-100"] {
        let workload = &Workload::named(bench, shape)?;
        let (name, id) = entrance(workload)?;
        let trial = |title, exchange| {
            let mut reader = workload.router.reader();
            Trial::new(title, move || time(workload, exchange, &mut reader, length))
        };
        let samples = interleave(bench.rounds(9), [trial("id", id), trial("name", name.into())])?;
        extras.push(samples.median("name") - samples.median("id"));
        rows.push(vec![shape.to_owned(), samples.cell("id", short), samples.cell("name", short)]);
    }
    page.at_most("An exchange by name, beyond by id, the most", greatest(extras), 5.0, |ns| format!("{ns:.1} ns"));
    page.heading("By name and by id");
    page.table(&["Workload", "By id", "By name"], rows);
    Ok(())
}

pub fn under_edits(bench: &Bench, page: &mut Page) -> Result<()> {
    let (length, mut rows, mut kept) = (bench.millis(200), Vec::new(), Vec::new());
    for shape in ["topic-repeat-12", "topic-market-10k"] {
        let workload = &Workload::named(bench, shape)?;
        let (_, id) = entrance(workload)?;
        workload.router.declare_queue("elsewhere")?;
        let (mut calm, mut busy) = (workload.router.reader(), workload.router.reader());
        let trials = [
            Trial::new("calm", || time(workload, id, &mut calm, length)),
            Trial::new("busy", || while_editing(&workload.router, || time(workload, id, &mut busy, length))),
        ];
        let samples = interleave(bench.rounds(9), trials)?;
        kept.push(samples.median("calm") / samples.median("busy"));
        rows.push(vec![shape.to_owned(), samples.cell("calm", short), samples.cell("busy", short)]);
    }
    page.at_least("Speed kept on repeating keys while another exchange is edited", least(kept), 0.9, percent);
    page.heading("While another exchange is edited");
    page.table(&["Workload", "No edits", "10,000 edits a second"], rows);
    Ok(())
}

/// Runs `work` while a second thread binds and unbinds on `amq.topic`.
fn while_editing<R>(router: &Router, work: impl FnOnce() -> Result<R>) -> Result<R> {
    let is_done = AtomicBool::new(false);
    let edit = || -> Result<()> {
        let (start, mut edits) = (Instant::now(), 0);
        while !is_done.load(Relaxed) {
            // A sleep this short would overrun, and lower the rate.
            if start.elapsed() >= Duration::from_secs(1) / EDITS_A_SECOND * edits {
                let change = if edits % 2 == 0 { Router::bind } else { Router::unbind };
                change(router, "amq.topic", "elsewhere", "a.*")?;
                edits += 1;
            }
        }
        ensure!(edits > 0, "the editing thread never ran");
        Ok(())
    };
    std::thread::scope(|scope| {
        let editor = scope.spawn(edit);
        let output = work();
        is_done.store(true, Relaxed);
        editor.join().expect("editing does not panic").and(output)
    })
}
