//! The page for one run.

use anyhow::Result;
use maud::{Markup, html};

use super::chart::{Axis, Chart, Reference, Series, Shape, nines, steps};
use super::page::{self, Subject, Verdict, cell, exchange_name, name, table, tile};
use super::{queues, topology};
use crate::load_test::drive::Outcome;
use crate::load_test::plan::{Plan, Settings};
use crate::load_test::results::latency::{ABOUT_LATENCY, ABOUT_UNCORRECTED};
use crate::load_test::results::per_queue::{DELAYED, HELD_DEAD_LETTERS, PARKED};
use crate::load_test::results::{Interval, Latency, Percentile, PlayedPhase, QueueResult, RunResult};
use crate::support::terminal::{counted, escape, thousands};
use crate::support::units::{nanoseconds, seconds, short};

/// How many rows a ranked table shows.
const ROWS: usize = 10;

pub fn run_page(plan: &Plan, load: &Settings, outcome: &Outcome) -> Result<String> {
    let result = &outcome.result;
    let body = html! {
        (page::notices(&result.failures, &result.warnings, &result.caveats))
        (tiles(result))
        div.charts {
            (throughput(&result.timeline, &asked_for(load)).render())
            (depth(&result.timeline).render())
            (latency(result).render())
        }
        @if result.uncorrected_latency_ns.is_some() {
            p.faint { "Latency counts " (ABOUT_LATENCY) ". Uncorrected latency counts " (ABOUT_UNCORRECTED) "." }
        }
        (queues::sections(&result.per_queue))
        (topology::sections(plan, &outcome.times_sent)?)
        div.tables { (accounts(result)) (rankings(result, plan.vhosts.len() > 1)) (settings(result)) }
    };
    Ok(page::document(&Subject::of_run("load test", result), &verdict(result).given(&result.caveats), body))
}

fn verdict(result: &RunResult) -> Verdict {
    let faults = result.copies.list_faults();
    match (result, queues::verdict(&result.per_queue, result.copies.gone())) {
        (RunResult { partial: true, .. }, _) if faults.is_empty() => Verdict::Doubtful("Ended early".into()),
        (RunResult { partial: true, .. }, _) => Verdict::Bad(format!("Ended early: {faults}")),
        _ if !faults.is_empty() => Verdict::Bad(faults),
        _ if !result.failures.is_empty() => Verdict::Bad("A limit was missed".into()),
        _ if result.copies.expected == 0 => Verdict::Doubtful("Nothing was routed".into()),
        (_, Some(trouble)) => trouble,
        (RunResult { rate_held: Some(false), .. }, _) => Verdict::Doubtful("The rate was not held".into()),
        _ => Verdict::Good("Every copy accounted for".into()),
    }
}

fn tiles(result: &RunResult) -> Markup {
    let latency = &result.latency_ns;
    let timed = |ns: u64| if latency.samples == 0 { "–".into() } else { nanoseconds(ns as f64) };
    let per_message = |count: u64| count as f64 / result.published.max(1) as f64;
    let sent = format!("{} in {}", short(result.published as f64), seconds(result.seconds));
    let fan_out = format!("{:.2} for each message", per_message(result.copies.expected));
    let load =
        result.rate.map_or("flat out, with queues kept full".into(), |rate| format!("at {} a second", short(rate)));
    let unroutable = format!("{:.1}%", 100.0 * per_message(result.unroutable));
    html! {
        dl.tiles {
            (tile("Messages a second", &short(result.messages_per_second), &sent))
            (tile("Deliveries a second", &short(result.deliveries_per_second), &fan_out))
            (tile("Median latency", &timed(latency.p50), &load))
            (tile("99th percentile", &timed(latency.p99), &format!("slowest {}", timed(latency.max))))
            (tile("Unroutable", &unroutable, &counted(result.unroutable as usize, "message")))
            (tile("Bindings hit", &thousands(result.bindings_hit), &format!("of {}", thousands(result.bindings))))
        }
    }
}

fn over_time(timeline: &[Interval], name: &str, value: fn(&Interval) -> f64) -> Series {
    // The first interval's rates hold from the start, when the queues were empty.
    let start = timeline.first().map(|&first| Interval { seconds: 0.0, depth: 0, ..first });
    Series { name: name.into(), points: start.iter().chain(timeline).map(|at| (at.seconds, value(at))).collect() }
}

fn time_axis(timeline: &[Interval]) -> Axis {
    Axis::time(timeline.last().map_or(0.0, |last| last.seconds))
}

fn readings(timeline: &[Interval], describe: fn(&Interval) -> String) -> Vec<(f64, String)> {
    timeline.iter().map(|at| (at.seconds, format!("{}: {}", seconds(at.seconds), describe(at)))).collect()
}

/// The rates that publishers were to keep, up to the moment at which the count would be reached. Empty flat out.
fn asked_for(load: &Settings) -> Vec<PlayedPhase> {
    let mut messages_left = load.count.map_or(f64::INFINITY, |count| count as f64);
    let mut phases = Vec::new();
    for phase in load.schedule() {
        if phase.messages() >= messages_left {
            phases.push(PlayedPhase { rate: phase.rate, seconds: messages_left / phase.rate });
            break;
        }
        phases.push(PlayedPhase::from(&phase));
        messages_left -= phase.messages();
    }
    phases
}

fn throughput(timeline: &[Interval], asked_for: &[PlayedPhase]) -> Chart {
    let series = vec![
        over_time(timeline, "messages", |at| at.messages_per_second),
        over_time(timeline, "deliveries", |at| at.deliveries_per_second),
    ];
    let asked_rates = asked_for.iter().map(|phase| phase.rate);
    Chart {
        title: "Throughput".into(),
        caption: "Per second".into(),
        x: time_axis(timeline),
        y: Axis::counting(series.iter().flat_map(Series::values).chain(asked_rates), short),
        shape: Shape::Area,
        series,
        reference: (!asked_for.is_empty()).then(|| Reference { name: "asked for".into(), points: steps(asked_for) }),
        readings: readings(timeline, |at| {
            format!(
                "{} messages and {} deliveries a second",
                short(at.messages_per_second),
                short(at.deliveries_per_second)
            )
        }),
    }
}

fn depth(timeline: &[Interval]) -> Chart {
    Chart {
        title: "Queue depth".into(),
        caption: "Messages waiting, summed over all queues".into(),
        x: time_axis(timeline),
        y: Axis::counting(timeline.iter().map(|at| at.depth as f64), short),
        shape: Shape::Area,
        series: vec![over_time(timeline, "depth", |at| at.depth as f64)],
        reference: None,
        readings: readings(timeline, |at| format!("{} waiting", thousands(at.depth))),
    }
}

fn by_percentile(name: &str, latency: &Latency) -> Series {
    // The maximum has infinitely many nines. It is drawn where the samples run out.
    let finest = (latency.samples.max(1) as f64).log10();
    let points = latency.curve.iter().map(|at| (nines(at.percentile).min(finest), at.ns as f64));
    Series { name: name.into(), points: points.collect() }
}

fn latency(result: &RunResult) -> Chart {
    let latency = &result.latency_ns;
    let mut series = vec![by_percentile("from when due", latency)];
    series.extend(result.uncorrected_latency_ns.iter().map(|it| by_percentile("uncorrected", it)));
    let points = &series[0].points;
    let describe =
        |at: &Percentile| format!("{}% within {}", (at.percentile * 1e5).round() / 1e5, nanoseconds(at.ns as f64));
    Chart {
        title: "Latency".into(),
        caption: if latency.saturated {
            "By percentile; time spent in queues that were kept full"
        } else {
            "By percentile"
        }
        .into(),
        x: Axis::percentiles(points.last().map_or(0.0, |last| last.0)),
        y: Axis::logarithmic(series.iter().flat_map(Series::values), nanoseconds),
        shape: Shape::Area,
        reference: None,
        readings: points.iter().zip(&latency.curve).map(|(point, at)| (point.0, describe(at))).collect(),
        series,
    }
}

fn count(number: u64) -> Markup {
    cell(thousands(number))
}

fn accounts(result: &RunResult) -> Markup {
    let copies = &result.copies;
    let fates = [
        ("expected", copies.expected),
        ("delivered", copies.delivered),
        ("dead-lettered on the way", copies.dead_lettered),
        ("processed", copies.processed),
        (PARKED, copies.parked),
        ("still queued", copies.queued),
        (DELAYED, copies.delayed),
        (HELD_DEAD_LETTERS, copies.held_dead_letters),
        ("dropped or expired", copies.dropped),
        ("refused by a full queue", copies.rejected),
    ];
    let unconfirmed = result.workers.is_none().then_some(("never confirmed", copies.unconfirmed));
    let plain = fates.into_iter().chain(unconfirmed).map(|(fate, copies)| [cell(fate), count(copies)]);
    let faults =
        copies.faults().map(|(fault, copies)| [cell(fault), html! { span.fault[copies > 0] { (count(copies)) } }]);
    page::accounting(plain.chain(faults))
}

fn rankings(result: &RunResult, several_vhosts: bool) -> Markup {
    let located =
        |vhost: &str, name: Markup| html! { (name) @if several_vhosts { span.faint { " in " (self::name(vhost)) } } };
    let queues = |title, queues: &[QueueResult], heading, figure: fn(&QueueResult) -> u64| {
        let rows = queues
            .iter()
            .take(ROWS)
            .map(|queue| [located(&queue.vhost, name(&queue.name)), count(figure(queue)), count(queue.copies.gone())]);
        table(title, ["Queue", heading, "Discarded"], 1, rows)
    };
    let held = result.held_back.iter().take(ROWS).map(|held| [cell(escape(&held.cause)), cell(seconds(held.seconds))]);
    let unroutable = (result.unroutable_keys.iter().take(ROWS))
        .map(|key| [located(&key.vhost, exchange_name(&key.exchange)), name(&key.routing_key), count(key.messages)]);
    let idle = result.bindings_never_hit.iter().take(ROWS).map(|binding| {
        let condition = if binding.arguments.is_empty() { &binding.routing_key } else { &binding.arguments };
        [located(&binding.vhost, name(&binding.source)), name(condition), name(&binding.destination)]
    });
    let idle_title =
        format!("{} never hit", counted(result.bindings.saturating_sub(result.bindings_hit) as usize, "binding"));
    html! {
        (queues("Queues with faults", &result.faulty_queues, "Faults", |queue| queue.copies.fault_count()))
        (queues("Hottest queues", &result.hottest_queues, "Delivered", |queue| queue.copies.delivered))
        (queues("Deepest queues", &result.deepest_queues, "Peak depth", |queue| queue.peak_depth))
        (table("What publishers had to wait for", ["Cause", "For"], 1, held))
        (table("Unroutable keys", ["Exchange", "Key", "Messages"], 2, unroutable))
        (table(&idle_title, ["Exchange", "Condition", "Destination"], 3, idle))
    }
}

fn settings(result: &RunResult) -> Markup {
    let cores = result.cpu_seconds / result.seconds.max(f64::MIN_POSITIVE);
    let rows = [
        Some(("exchanges", thousands(result.exchanges))),
        Some(("queues", thousands(result.queues))),
        Some(("publishers", result.publishers.to_string())),
        Some(("consuming threads", result.consumers.to_string())),
        result.workers.map(|workers| ("routing threads", workers.to_string())),
        Some(("payload", counted(result.size, "byte"))),
        Some(("messages in the cycle", thousands(result.cycle))),
        result.churn.map(|churn| ("binding changes a second", short(churn.changes_per_second))),
        Some(("cores used by this process", format!("{cores:.2}"))),
    ];
    table(
        "Set-up",
        ["Setting", "Value"],
        1,
        rows.into_iter().flatten().map(|(setting, value)| [cell(setting), cell(value)]),
    )
}
