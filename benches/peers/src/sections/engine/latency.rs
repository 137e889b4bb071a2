//! The highest rate within a latency limit, and latency at a light rate.

use std::hint::spin_loop;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crossbeam::channel::{self, Receiver, TryRecvError};
use leveret::{Builder, Wait};
use leveret_jobs::Bench;
use leveret_jobs::setup::CAPACITY;
use leveret_jobs::workload::{self, Workload};
use leveret_loadgen::load_test::bench::routing::Calls;
use leveret_loadgen::support::units::{nanoseconds, short};

use crate::baseline::pacing::{Payload, Schedule, Sink, payload};
use crate::baseline::pipeline::{Design, Pipelines};
use crate::chart::Chart;
use crate::driver::{self, Driver, INLINE, LEVERET};
use crate::matchup::{self, Contender, Input, SINGLE};
use crate::page::{Page, times};
use crate::trial::{Samples, greatest, turns};

const LIMIT_NS: u64 = 1_000_000;
const WORKLOADS: [&str; 3] = ["direct-1k", "fanout-16", "topic-events-100"];

pub fn measure(bench: &Bench) -> Result<Page> {
    let mut page = Page::new("Latency");
    sustained(bench, &mut page)?;
    light(bench, &mut page)?;
    Ok(page)
}

/// Runs a contender, and returns the rate that it reached and its p99.
type Attempt<'a> = Box<dyn Fn(Schedule) -> Result<(f64, u64)> + 'a>;

/// Bisects for each contender's highest rate, all of them taking turns at each step.
fn highest_rates(bench: &Bench, contenders: &[Attempt]) -> Result<Vec<f64>> {
    const TRIES: usize = 2;
    let flat_out = Schedule { warmup: bench.millis(30), length: bench.millis(150), rate: None };
    let ceilings = contenders.iter().map(|attempt| Ok((0.0, 1.2 * attempt(flat_out)?.0)));
    let mut bounds: Vec<(f64, f64)> = ceilings.collect::<Result<_>>()?;
    for step in 0..bench.rounds(6) {
        for turn in turns(step, contenders.len()) {
            let (held, missed) = &mut bounds[turn];
            let (rate, mut holds) = (held.midpoint(*missed), false);
            for _ in 0..TRIES {
                let (reached, p99) = contenders[turn](Schedule { rate: Some(rate), ..flat_out })?;
                holds = p99 < LIMIT_NS && reached >= 0.97 * rate;
                if holds {
                    break;
                }
            }
            *if holds { held } else { missed } = rate;
        }
    }
    Ok(bounds.into_iter().map(|(held, _)| held).collect())
}

fn sustained(bench: &Bench, page: &mut Page) -> Result<()> {
    let (mut rows, mut groups) = (Vec::new(), Vec::new());
    for name in WORKLOADS {
        let workload = &Workload::named(bench, name)?;
        let (messages, expectation) = (&workload::messages(&workload.traffic), &workload.expectation()?);
        let (pipelines, source) = (&Pipelines::new(workload), workload.source());
        let mut contenders = Vec::<Attempt>::new();
        for settings in [driver::equal_capacity(), driver::inline()] {
            let driver = Driver::new(&source, &workload.traffic, settings)?;
            contenders.push(Box::new(move |schedule| {
                driver.run(schedule).map(|run| (run.messages_per_second, run.latency_ns.p99))
            }));
        }
        for design in Design::ALL {
            contenders.push(Box::new(move |schedule| {
                let outcome = pipelines.run(messages, design, schedule);
                expectation.check(outcome.published, outcome.received)?;
                Ok((outcome.messages_per_second, outcome.p99_ns))
            }));
        }
        let rates = highest_rates(bench, &contenders).context(name)?;
        let (default, inline, usual) = (rates[0], rates[1], greatest(rates[2..].iter().copied()));
        let measured = if usual > 0.0 { times(default / usual) } else { "no baseline held any rate".to_owned() };
        let measure = format_args!("Highest rate with p99 under 1 ms, {name}");
        page.target(measure, "at least 2.00×", measured, usual > 0.0 && default >= 2.0 * usual);
        if usual > default {
            page.loss(format_args!(
                "Rate within 1 ms on {name}: a usual pipeline holds {}; Leveret {}.",
                short(usual),
                short(default)
            ));
        }
        groups.push((name.to_owned(), vec![usual, default, inline]));
        rows.push([name.to_owned()].into_iter().chain(rates.into_iter().map(short)).collect());
    }
    page.heading("The highest fixed rate with p99 under 1 ms");
    page.text(
        "Messages a second, evenly spaced, each timed from when it was due. Six steps of bisection find each rate, which \
         counts if one of two runs of 150 ms holds it. The target sets Leveret against the best of \
         [the usual pipelines](throughput.md), and queues hold 1,024 messages on both sides. Leveret with its default \
         worker runs three threads, as the worker design does.",
    );
    let series = vec!["best usual pipeline", LEVERET, INLINE];
    page.chart("latency", &Chart { title: "Messages a second with p99 under 1 ms", series, groups, show: short });
    let columns: Vec<_> = ["Workload", LEVERET, INLINE].into_iter().chain(Design::ALL.map(Design::name)).collect();
    page.table(&columns, rows);
    Ok(())
}

#[derive(Clone, Copy)]
struct Setup {
    name: &'static str,
    busy_poll: bool,
}

const SETUPS: [Setup; 2] = [Setup { name: "sleeping", busy_poll: false }, Setup { name: "polling", busy_poll: true }];

/// Sends `count` payloads at 10,000 a second, each stamped with the time of its sending.
fn trickle(start: Instant, count: usize, mut send: impl FnMut(usize, Payload) -> Result<()>) -> Result<()> {
    for index in 0..count {
        let due = Duration::from_micros(100) * (index as u32 + 20);
        while start.elapsed() < due {
            spin_loop();
        }
        send(index, payload(start.elapsed().as_nanos() as u64))?;
    }
    Ok(())
}

fn receive(from: &Receiver<Payload>, busy_poll: bool) -> Option<Payload> {
    if !busy_poll {
        return from.recv().ok();
    }
    loop {
        match from.try_recv() {
            Err(TryRecvError::Empty) => spin_loop(),
            other => return other.ok(),
        }
    }
}

fn through_channels(setup: Setup, count: usize) -> Result<Sink> {
    let ((sender, receiver), start) = (channel::bounded(CAPACITY), Instant::now());
    let consumer = thread::spawn(move || {
        let mut sink = Sink::new(start);
        std::iter::from_fn(|| receive(&receiver, setup.busy_poll)).for_each(|payload| sink.read(&payload));
        sink
    });
    trickle(start, count, move |_, payload| Ok(sender.send(payload)?))?;
    Ok(consumer.join().expect("the consumer does not panic"))
}

fn through_engine(setup: Setup, count: usize, workload: &Workload, keys: &[&str]) -> Result<Sink> {
    let wait = if setup.busy_poll { Wait::BusyPoll } else { Wait::Sleep };
    let engine = Builder::new().wait(wait).default_capacity(CAPACITY).start::<Payload>()?;
    engine.load(&workload.topology)?;
    let exchange = engine.exchange_id(&workload.traffic.targets()[0].exchange).context("no entry exchange")?;
    let (mut publisher, mut consumer, start) = (engine.publisher(), engine.consumer(), Instant::now());
    workload.topology.queues.iter().try_for_each(|queue| consumer.join(&queue.name).map(drop))?;
    let consumer = thread::spawn(move || {
        let mut sink = Sink::new(start);
        consumer.iter().for_each(|delivery| sink.read(delivery.payload()));
        sink
    });
    trickle(start, count, |index, payload| {
        Ok(publisher.publish(exchange, keys[index % keys.len()], payload).map_err(|error| error.refusal)?)
    })?;
    engine.shutdown()?;
    Ok(consumer.join().expect("the consumer does not panic"))
}

fn light(bench: &Bench, page: &mut Page) -> Result<()> {
    const PERCENTILES: [(&str, f64); 2] = [("p50", 0.5), ("p99", 0.99)];
    let (workload, count) = (&Workload::named(bench, "topic-events-100")?, bench.count(2000));
    let mut single = [Contender::leveret(workload, Calls::Single)];
    let routing = matchup::rounds(3, &mut single, &Input::new(workload, &workload.traffic)?)?.0.median(SINGLE);
    let (mut reader, entry) = (workload.router.reader(), &*workload.traffic.targets()[0].exchange);
    let keys = workload.traffic.iter().map(|message| message.routing_key);
    let keys: Vec<_> = keys.filter(|key| reader.route(entry, key, &[]).is_ok_and(|queues| queues.len() == 1)).collect();

    let mut rows = Vec::new();
    for setup in SETUPS {
        let mut sides = [Samples::default(), Samples::default()];
        for side in (0..bench.rounds(5)).flat_map(|round| turns(round, 2)) {
            let sink = if side == 0 {
                through_engine(setup, count, workload, &keys)?
            } else {
                through_channels(setup, count)?
            };
            ensure!(sink.received == count as u64, "{} of {count} messages arrived", sink.received);
            for (name, quantile) in PERCENTILES {
                sides[side].add(name, sink.latency.value_at_quantile(quantile) as f64);
            }
        }
        let mut row = vec![setup.name.to_owned()];
        for (name, _) in PERCENTILES {
            let (ours, bound) = (sides[0].median(name), 1.2 * (sides[1].median(name) + routing));
            page.at_most(format_args!("Light rate, {}, {name}", setup.name), ours, bound, nanoseconds);
            row.extend(sides.iter().map(|side| side.cell(name, nanoseconds)));
        }
        let [ours, theirs] = sides.map(|side| side.median("p50"));
        if ours > theirs + routing {
            let [ours, theirs] = [ours, theirs].map(nanoseconds);
            page.loss(format_args!(
                "Light-rate median, {}: a bare crossbeam channel takes {theirs}; Leveret {ours}.",
                setup.name
            ));
        }
        rows.push(row);
    }
    page.heading("At a light rate");
    page.text(format_args!(
        "10,000 messages a second, each timed from its publish to its receipt. Leveret routes those of topic-events-100 that \
         reach one queue; the bare crossbeam channel routes nothing. The targets are 1.2 times the sum of the channel's \
         figure and Leveret's routing time of {}.",
        nanoseconds(routing)
    ));
    page.table(&["Setup", "Leveret p50", "Channel p50", "Leveret p99", "Channel p99"], rows);
    Ok(())
}
