//! Every way of calling the library, on a small and a large topology, with two allocators.

use std::cell::RefCell;
use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result};
use leveret::Scratch;
use leveret_loadgen::load_test::bench::routing::{Calls, Subject};
use leveret_loadgen::support::units::short;

use crate::Bench;
use crate::command::on_system_allocator;
use crate::flow::{Flow, Interface};
use crate::page::Page;
use crate::trial::{Trial, interleave};
use crate::workload::Workload;

const WORKLOADS: [&str; 2] = ["topic-events-100", "topic-fleet-1m"];

/// For each workload, each interface's name and messages a second.
type Rates = Vec<Vec<(String, f64)>>;

/// Measures on this program's allocator.
pub fn rates(bench: &Bench) -> Result<Rates> {
    WORKLOADS.into_iter().map(|name| rates_on(bench, &Workload::named(bench, name)?)).collect()
}

fn rates_on(bench: &Bench, workload: &Workload) -> Result<Vec<(String, f64)>> {
    let Workload { router, traffic, .. } = workload;
    let (subject, flow) =
        (&Subject::new(router, traffic).context("no entry exchange")?, &RefCell::new(Flow::start(workload)?));
    let rate_since = |start: Instant| traffic.len() as f64 / start.elapsed().as_secs_f64();

    let (snapshot, mut scratch) = (router.snapshot(), Scratch::new());
    let mut trials = vec![Trial::new("`Snapshot::route`, exchange by name", move || {
        let start = Instant::now();
        for message in traffic.iter() {
            let exchange = &*traffic.targets()[message.target].exchange;
            let queues = snapshot.route(exchange, message.routing_key, message.headers, &mut scratch)?;
            black_box(queues.iter().map(|queue| queue.index()).sum::<usize>());
        }
        Ok(rate_since(start))
    })];
    for (name, calls) in [("`Reader::route`", Calls::Single), ("`Reader::route_batch`", Calls::Batched)] {
        let mut reader = router.reader();
        trials.push(Trial::new(name, move || {
            let start = Instant::now();
            black_box(subject.route(&mut reader, calls));
            Ok(rate_since(start))
        }));
    }
    for (name, interface) in [
        ("`send` and `recv`", Interface::Single),
        ("`send_async` and `recv_async`", Interface::SingleAsync),
        ("`send_batch` and `recv_batch`", Interface::Batch),
        ("`send_batch_async` and `recv_batch_async`", Interface::BatchAsync),
    ] {
        trials.push(Trial::new(name, move || flow.borrow_mut().rate(interface, bench.millis(150))));
    }
    let samples = interleave(bench.rounds(3), trials)?;
    Ok(samples.medians().map(|(name, rate)| (name.to_owned(), rate)).collect())
}

pub(super) fn measure(bench: &Bench) -> Result<Page> {
    let mimalloc = rates(bench)?;
    let system: Rates = on_system_allocator(bench, "interfaces")?;

    let mut page = Page::new("Interfaces and allocators");
    page.text(
        "Messages a second. The first three rows route only. The others go from one publisher through a default engine to \
         one consumer of all queues; the async ones have a tokio runtime on each of the two threads. Each allocator has a \
         process of its own, so those columns are not interleaved.",
    );
    for (workload, (mimalloc, system)) in WORKLOADS.into_iter().zip(mimalloc.iter().zip(&system)) {
        let row = |((name, mimalloc), (_, system)): (&(String, f64), &(String, f64))| {
            vec![name.clone(), short(*mimalloc), short(*system)]
        };
        page.table(&[workload, "mimalloc", "System allocator"], mimalloc.iter().zip(system).map(row));
    }
    Ok(page)
}
