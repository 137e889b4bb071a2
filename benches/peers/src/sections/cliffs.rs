//! Inputs that make naive routers take quadratic or exponential time.

use std::time::Instant;

use anyhow::{Result, ensure};
use leveret::{Binding, ExchangeKind, Router, TopologyError};
use leveret_loadgen::units::nanoseconds;

use crate::Bench;
use crate::page::{Page, times};
use crate::trial::{Trial, interleave};

const ENTRY: &str = "amq.topic";

/// A loaded router, the start of a key for it, and the number of queues that the key reaches.
type Case = (Router, String, usize);

fn repeated(word: &str, count: usize) -> String {
    format!("{word}.").repeat(count)
}

fn one_binding(pattern: &str) -> Result<Router> {
    let router = Router::new();
    router.declare_queue("q")?;
    router.bind(ENTRY, "q", pattern)?;
    Ok(router)
}

fn hashes(count: usize) -> Result<Case> {
    Ok((one_binding(&(repeated("#.a", count - 1) + "#.b"))?, repeated("a", 120), 0))
}

fn stars(count: usize) -> Result<Case> {
    Ok((one_binding(&(repeated("*", count) + "*"))?, repeated("*", count), 1))
}

fn chain(length: usize) -> Result<Case> {
    let router = Router::new();
    router.edit(|edit| {
        let mut last = ENTRY.to_owned();
        for next in (0..length).map(|link| format!("x{link}")) {
            edit.declare_exchange(&next, ExchangeKind::Topic)?;
            edit.add_binding(&Binding::exchange(&*last, &*next, "a.*"))?;
            last = next;
        }
        edit.declare_queue("q")?;
        edit.bind(&last, "q", "a.*")
    })?;
    Ok((router, "a.".to_owned(), 1))
}

fn fanout(queues: usize) -> Result<Case> {
    let router = Router::new();
    router.edit(|edit| -> Result<(), TopologyError> {
        edit.add_binding(&Binding::exchange(ENTRY, "amq.fanout", "#"))?;
        for queue in (0..queues).map(|number| format!("q{number}")) {
            edit.declare_queue(&queue)?;
            edit.bind("amq.fanout", &queue, "")?;
        }
        Ok(())
    })?;
    Ok((router, String::new(), queues))
}

/// Routes keys that each end in a new word, so that no cache can answer.
fn trial(name: &str, (router, stem, copies): Case) -> Trial<'static> {
    const MESSAGES: usize = 50;
    let (mut reader, mut numbers) = (router.reader(), 0..);
    Trial::new(name, move || {
        let keys: Vec<_> = numbers.by_ref().take(MESSAGES).map(|number: u64| format!("{stem}{number}")).collect();
        let start = Instant::now();
        for key in &keys {
            let queues = reader.route(ENTRY, key, &[])?;
            std::hint::black_box(queues.iter().map(|queue| queue.index()).sum::<usize>());
            ensure!(queues.len() == copies, "{} queues in place of {copies}", queues.len());
        }
        Ok(start.elapsed().as_nanos() as f64 / MESSAGES as f64)
    })
}

pub fn measure(bench: &Bench) -> Result<Page> {
    type Build = fn(usize) -> Result<Case>;
    let cases: [(_, Build, _); 4] = [
        ("`#.a.#.a…#.b` with 40 `#`, against 120 words of `a`", hashes, 40),
        ("120 literal `*` words against a pattern of `*`", stars, 120),
        ("A chain of 10,000 exchanges", chain, bench.count(10_000)),
        ("100,000 queues on one fanout", fanout, bench.count(100_000)),
    ];
    let (mut page, mut rows) = (Page::new("No cliffs"), Vec::new());
    for (name, build, size) in cases {
        let samples = interleave(bench.rounds(9), [trial("tenth", build(size / 10)?), trial("whole", build(size)?)])?;
        page.at_most(
            format_args!("{name}: cost against a tenth the size"),
            samples.median("whole") / samples.median("tenth"),
            20.0,
            times,
        );
        rows.push(vec![name.to_owned(), samples.cell("tenth", nanoseconds), samples.cell("whole", nanoseconds)]);
    }
    page.text(
        "Time for one message whose key was never seen before. Cost in proportion to size gives 10×; the targets allow \
         twice that, because the larger case fits fewer of the processor's caches.",
    );
    page.table(&["Case", "At a tenth the size", "At full size"], rows);
    Ok(page)
}
