//! Sharing a router between threads, and sharing one core between the engine's threads.

use std::thread;

use anyhow::Result;
use leveret_jobs::Bench;
use leveret_loadgen::support::units::short;

use crate::command::{leveret, leveret_on_cores};
use crate::page::{Page, percent};
use crate::trial::{Trial, interleave};

const RATE: &str = "messages_per_second";

pub fn measure(bench: &Bench) -> Result<Page> {
    let mut page = Page::new("Threads and cores");
    let pass = format!("{}ms", bench.millis(40).as_millis());
    let shared = ["direct-1k", "topic-events-10k"].map(|name| {
        let arguments = ["bench", name, "--json", "--passes", "5", "--pass-time", &pass];
        let threads = Trial::new("threads", || leveret(&[&arguments[..], &["--threads", "2"]].concat())?.number(RATE));
        let processes = Trial::new("processes", || {
            let start = || leveret(&arguments)?.number(RATE);
            thread::scope(|scope| {
                let other = scope.spawn(start);
                Ok(start()? + other.join().expect("starting a process does not panic")?)
            })
        });
        let samples = interleave(bench.rounds(3), [threads, processes])?;
        let share = samples.median("threads") / samples.median("processes");
        page.at_least(format_args!("Two threads on one router against two processes, {name}"), share, 0.9, percent);
        Ok(vec![name.to_owned(), samples.cell("threads", short), samples.cell("processes", short)])
    });
    page.heading("Two threads on one router");
    page.text("Single calls a second, from `leveret bench --threads 2` and from two `leveret bench` at once.");
    page.table(&["Workload", "Two threads", "Two processes"], shared.into_iter().collect::<Result<Vec<_>>>()?);

    let length = format!("{}ms", bench.millis(400).as_millis());
    let squeezed = ["direct-1k", "topic-events-100"].map(|name| {
        let arguments = ["run", name, "--json", "--duration", &length, "--warmup", "50ms"];
        let on = |label, cores| Trial::new(label, move || leveret_on_cores(cores, &arguments)?.number(RATE));
        let samples = interleave(bench.rounds(3), [on("one", 1), on("two", 2)])?;
        page.at_least(
            format_args!("One core against two, {name}"),
            samples.median("one") / samples.median("two"),
            0.4,
            percent,
        );
        Ok(vec![name.to_owned(), samples.cell("one", short), samples.cell("two", short)])
    });
    page.heading("Everything on one core");
    page.text("Messages a second from `leveret run`, whose publisher, worker and consumer are confined by `taskset`.");
    page.table(&["Workload", "One core", "Two cores"], squeezed.into_iter().collect::<Result<Vec<_>>>()?);
    Ok(page)
}
