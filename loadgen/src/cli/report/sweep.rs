//! The page for a sweep.

use maud::{Markup, html};

use super::chart::{Axis, Chart, Reference, Series, Shape};
use super::page::{self, Subject, Verdict, cell, table, tile};
use crate::load_test::results::RunResult;
use crate::load_test::sweep::{ABOUT_HOLDING, SweepResult, Vary, is_sustained, remark};
use crate::support::terminal::counted;
use crate::support::units::{nanoseconds, short};

pub fn sweep_page(sweep: &SweepResult) -> String {
    let body = html! {
        (page::notices(&sweep.failures, &sweep.warnings, &sweep.caveats))
        (tiles(sweep))
        div.charts.tall {
            @if sweep.vary != Vary::Rate { (throughput(sweep).render()) }
            (latency(sweep).render())
        }
        (points(sweep))
        @if sweep.points.iter().any(|point| point.rate.is_some()) { p.faint { (ABOUT_HOLDING) } }
    };
    // A sweep that was interrupted at once has no points, and so no run to describe.
    let bare = RunResult { provenance: sweep.provenance.clone(), source: sweep.source.clone(), ..Default::default() };
    page::document(
        &Subject::of_run("sweep", sweep.points.first().unwrap_or(&bare)),
        &verdict(sweep).given(&sweep.caveats),
        body,
    )
}

fn verdict(sweep: &SweepResult) -> Verdict {
    let drops = sweep.points.iter().any(|point| point.copies.gone() > 0);
    match sweep.answer() {
        _ if sweep.partial => Verdict::Doubtful("Ended early".into()),
        _ if !sweep.failures.is_empty() => Verdict::Bad("A check or limit failed".into()),
        _ if sweep.points.iter().all(|point| point.copies.expected == 0) => {
            Verdict::Doubtful("Nothing was routed".into())
        }
        Some(answer) => Verdict::Good(format!("Holds {answer} messages a second")),
        None if sweep.vary == Vary::Rate => Verdict::Doubtful("No rate was held".into()),
        None if drops => Verdict::Doubtful("Copies were dropped".into()),
        None if !sweep.points.iter().all(is_sustained) => Verdict::Doubtful("The rate was not always held".into()),
        None if sweep
            .points
            .iter()
            .any(|point| point.copies.queued + point.copies.delayed + point.copies.held_dead_letters > 0) =>
        {
            Verdict::Doubtful("Copies were left queued".into())
        }
        None => Verdict::Good("Every copy accounted for".into()),
    }
}

fn varied(sweep: &SweepResult) -> &'static str {
    match sweep.vary {
        Vary::Rate => "Rate asked for",
        Vary::Workers => "Workers",
        Vary::Size => "Size",
    }
}

fn tiles(sweep: &SweepResult) -> Markup {
    let limit = sweep.max_p99_ns.map(|limit| format!("with p99 within {}", nanoseconds(limit as f64)));
    let best = sweep.points.iter().filter(|point| is_sustained(point));
    let best = best.max_by(|a, b| a.messages_per_second.total_cmp(&b.messages_per_second));
    let fastest = sweep.points.iter().map(|point| point.messages_per_second).fold(0.0, f64::max);
    html! {
        dl.tiles {
            @if sweep.vary == Vary::Rate {
                @let rate = sweep.answer().unwrap_or("none".into());
                (tile("Highest rate held", &rate, limit.as_deref().unwrap_or("messages a second")))
            } @else {
                (tile("Fastest", &short(fastest), "messages a second"))
            }
            @if let Some(latency) = best.map(|point| &point.latency_ns) {
                @let median = format!("median {}", nanoseconds(latency.p50 as f64));
                (tile("99th percentile there", &nanoseconds(latency.p99 as f64), &median))
            }
            @if let Some(rate) = sweep.flat_out_rate { (tile("Flat out", &short(rate), "messages a second")) }
            @let held = sweep.points.iter().filter(|point| is_sustained(point)).count();
            (tile("Sustained", &held.to_string(), &format!("of {}", counted(sweep.points.len(), "run"))))
        }
    }
}

/// The points in order of what was varied, each with its place on the horizontal axis.
fn placed(sweep: &SweepResult) -> Vec<(f64, &RunResult)> {
    let mut points: Vec<_> = sweep.values.iter().copied().zip(&sweep.points).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    if sweep.vary == Vary::Rate {
        points.iter_mut().for_each(|(place, point)| *place = point.messages_per_second);
    }
    points
}

fn chart(sweep: &SweepResult, title: &str, measure: &str, y: Axis, series: Vec<Series>) -> Chart {
    let points = placed(sweep);
    let places = points.iter().map(|&(place, _)| place);
    let (x, against) = match sweep.vary {
        Vary::Rate => (Axis::counting(places, short), "messages a second achieved"),
        Vary::Workers => (Axis::counting(places, short), "workers"),
        Vary::Size => (Axis::logarithmic(places, short), "size"),
    };
    let reading = |point: &RunResult| {
        let [p50, p99] = [point.latency_ns.p50, point.latency_ns.p99].map(|ns| nanoseconds(ns as f64));
        format!("{} messages a second\nmedian {p50}, p99 {p99}\n{}", short(point.messages_per_second), remark(point))
    };
    let readings = points.iter().map(|&(place, point)| (place, reading(point))).collect();
    let caption = format!("{measure}, against {against}");
    Chart { title: title.into(), caption, x, y, shape: Shape::Points, series, reference: None, readings }
}

fn series(sweep: &SweepResult, name: &str, value: fn(&RunResult) -> f64) -> Series {
    Series {
        name: name.into(),
        points: placed(sweep).into_iter().map(|(place, point)| (place, value(point))).collect(),
    }
}

fn throughput(sweep: &SweepResult) -> Chart {
    let series = series(sweep, "messages", |point| point.messages_per_second);
    chart(sweep, "Throughput", "Messages a second", Axis::counting(series.values(), short), vec![series])
}

fn latency(sweep: &SweepResult) -> Chart {
    let series = vec![
        series(sweep, "p99", |point| point.latency_ns.p99 as f64),
        series(sweep, "median", |point| point.latency_ns.p50 as f64),
        series(sweep, "p99.9", |point| point.latency_ns.p999 as f64),
    ];
    let limit = sweep.max_p99_ns.map(|limit| limit as f64);
    let y = Axis::logarithmic(series.iter().flat_map(Series::values).chain(limit), nanoseconds);
    let saturated = sweep.points.iter().any(|point| point.latency_ns.saturated);
    let measure = if saturated { "Queueing under saturation" } else { "From when each message was due" };
    let reference = limit.map(|limit| Reference::level(format!("p99 limit, {}", nanoseconds(limit)), limit));
    Chart { reference, ..chart(sweep, "Latency", measure, y, series) }
}

fn points(sweep: &SweepResult) -> Markup {
    let rows = sweep.values.iter().zip(&sweep.points).map(|(&value, point)| {
        let latency = &point.latency_ns;
        let [p50, p99, p999, max] =
            [latency.p50, latency.p99, latency.p999, latency.max].map(|ns| cell(nanoseconds(ns as f64)));
        let [value, messages, deliveries] =
            [value, point.messages_per_second, point.deliveries_per_second].map(|figure| cell(short(figure)));
        let outcome = html! { @if is_sustained(point) { "sustained" } @else { span.fault { (remark(point)) } } };
        [value, messages, deliveries, p50, p99, p999, max, outcome]
    });
    table(
        "Runs",
        [varied(sweep), "Messages/s", "Deliveries/s", "Median", "p99", "p99.9", "Slowest", "Outcome"],
        1,
        rows,
    )
}
