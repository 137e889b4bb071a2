//! Inputs that make naive routers take quadratic or exponential time.

use std::time::Instant;

use anyhow::{Result, ensure};
use leveret::{Binding, ExchangeKind, Headers, Router, TopologyError};
use leveret_jobs::Bench;
use leveret_loadgen::support::units::nanoseconds;

use crate::page::{Page, times};
use crate::trial::{Trial, interleave};

const ENTRY: &str = "amq.topic";

/// A loaded router, and a message for it.
struct Case {
    router: Router,
    exchange: &'static str,
    /// All of the key but its last word.
    stem: String,
    headers: Headers,
    copies: usize,
}

fn topic_case(router: Router, stem: String, copies: usize) -> Result<Case> {
    Ok(Case { router, exchange: ENTRY, stem, headers: Headers::new(), copies })
}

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
    topic_case(one_binding(&(repeated("#.a", count - 1) + "#.b"))?, repeated("a", 120), 0)
}

fn stars(count: usize) -> Result<Case> {
    topic_case(one_binding(&(repeated("*", count) + "*"))?, repeated("*", count), 1)
}

fn long_key(words: usize) -> Result<Case> {
    let router = one_binding(&(repeated("#.a", words / 4) + "#.b.#"))?;
    router.bind(ENTRY, "q", &format!("#.{}b.#", repeated("a", words / 2)))?;
    router.bind(ENTRY, "q", &format!("#.{}#", repeated("*.a", words / 4)))?;
    topic_case(router, repeated("a", words - 1), 1)
}

fn many_headers(count: usize) -> Result<Case> {
    let (router, headers) = (Router::new(), Headers::from_iter((0..count as i64).map(|n| (format!("h{n}"), n))));
    router.declare_queue("q")?;
    router.add_binding(&Binding::queue("amq.match", "q", "").arguments(headers.clone()))?;
    Ok(Case { router, exchange: "amq.match", stem: String::new(), headers, copies: 1 })
}

/// A dozen usual patterns, after so many with layouts of their own have been bound and unbound.
fn after_odd_patterns(count: usize) -> Result<Case> {
    let router = one_binding("*.service.#")?;
    (1..12).try_for_each(|n| router.bind(ENTRY, "q", &format!("eu.service{n}.*.*")))?;
    let odd = Vec::from_iter((0..count).map(|n| format!("{}odd.{}x", repeated("*", n / 2), ["", "#."][n % 2])));
    odd.iter().try_for_each(|pattern| router.bind(ENTRY, "q", pattern))?;
    odd.iter().try_for_each(|pattern| router.unbind(ENTRY, "q", pattern))?;
    topic_case(router, "eu.service.order.".to_owned(), 1)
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
    topic_case(router, "a.".to_owned(), 1)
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
    topic_case(router, String::new(), queues)
}

/// Routes keys that each end in a new word, so that no cache can answer.
fn trial(name: &str, Case { router, exchange, stem, headers, copies }: Case) -> Trial<'static> {
    const MESSAGES: usize = 50;
    let (mut reader, mut numbers) = (router.reader(), 0..);
    Trial::new(name, move || {
        let keys: Vec<_> = numbers.by_ref().take(MESSAGES).map(|number: u64| format!("{stem}{number}")).collect();
        let start = Instant::now();
        for key in &keys {
            let queues = reader.route(exchange, key, &headers)?;
            std::hint::black_box(queues.iter().map(|queue| queue.index()).sum::<usize>());
            ensure!(queues.len() == copies, "{} queues in place of {copies}", queues.len());
        }
        Ok(start.elapsed().as_nanos() as f64 / MESSAGES as f64)
    })
}

pub fn measure(bench: &Bench) -> Result<Page> {
    type Build = fn(usize) -> Result<Case>;
    let cases: [(_, Build, _); 6] = [
        ("`#.a.#.a…#.b` with 40 `#`, against 120 words of `a`", hashes, 40),
        ("120 literal `*` words against a pattern of `*`", stars, 120),
        ("A key of 1,500 words against patterns of 750", long_key, 1500),
        ("One binding that tests 1,024 headers", many_headers, 1024),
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

    let histories = [("none", 0), ("17", 17), ("50", 50)].map(|(name, odd)| Ok(trial(name, after_odd_patterns(odd)?)));
    let samples = interleave(bench.rounds(201), histories.into_iter().collect::<Result<Vec<_>>>()?)?;
    for odd in ["17", "50"] {
        let measure = format_args!("Topic matching after {odd} odd patterns have come and gone, against before");
        page.at_most(measure, samples.median(odd) / samples.median("none"), 1.1, times);
    }
    Ok(page)
}
