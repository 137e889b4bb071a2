//! The page for a simulation.

use anyhow::Result;
use maud::{Markup, html};

use super::chart::{Axis, Chart, Series, Shape, steps};
use super::page::{self, Subject, Verdict, cell, table, tile};
use super::{queues, topology};
use crate::load_test::plan::Plan;
use crate::load_test::results::per_queue::{QueueFigures, Reading};
use crate::load_test::simulate::{CAVEAT, Outcome, Simulation};
use crate::support::terminal::{clip, counted, thousands};
use crate::support::units::{seconds, short};

const PHASES_SHOWN: usize = 24;

pub fn simulation_page(plan: &Plan, outcome: &Outcome) -> Result<String> {
    let result = &outcome.result;
    let body = html! {
        (page::notices(&result.failures, &result.warnings, &result.caveats))
        (tiles(result))
        @if result.phases.len() > 1 { (asked_for(result).render()) }
        (queues::sections(&result.per_queue))
        (topology::sections(plan, &outcome.times_sent)?)
        div.tables { (accounts(result)) (phases(result)) }
    };
    let Simulation { source, seed, provenance, .. } = result;
    let target = "simulated time".into();
    let subject = Subject { kind: "simulation", source, target, caveat: Some(CAVEAT), seed: *seed, provenance };
    Ok(page::document(&subject, &verdict(plan, result).given(&result.caveats), body))
}

fn verdict(plan: &Plan, result: &Simulation) -> Verdict {
    let count = |test: fn(&QueueFigures) -> bool| result.per_queue.values().filter(|queue| test(queue)).count();
    let doubts = [
        (count(QueueFigures::is_short_of_consumers), "short of consumers"),
        (count(|queue| queue.parked() > 0), "filling up with no consumer"),
        (count(QueueFigures::is_untimed), "not examined: no consumer delay was given"),
    ];
    match queues::verdict(&result.per_queue, result.dropped) {
        _ if result.endless_loop.is_some() => Verdict::Bad("A loop never rests".into()),
        _ if result.partial => Verdict::Doubtful("Ended early".into()),
        _ if !result.failures.is_empty() => Verdict::Bad("A limit was missed".into()),
        _ if result.expected == 0 => Verdict::Doubtful("Nothing was routed".into()),
        Some(trouble) => trouble,
        None => match doubts.into_iter().find(|&(queues, _)| queues > 0) {
            Some((queues, doubt)) => Verdict::Doubtful(format!("{} {doubt}", counted(queues, "queue"))),
            // Made-up traffic says nothing about the keys that publishers really send.
            None if result.unroutable > 0 && !plan.is_made_up => {
                Verdict::Doubtful(format!("{} unroutable", counted(result.unroutable as usize, "message")))
            }
            None if count(|queue| queue.reading == Reading::Consumed && queue.received == 0) > 0 => {
                Verdict::Good("Every queue that got messages keeps up".into())
            }
            None => Verdict::Good("Every queue keeps up".into()),
        },
    }
}

fn tiles(result: &Simulation) -> Markup {
    let worst = |label, figure: fn(&QueueFigures) -> f64, format: fn(f64) -> String| {
        let served =
            result.per_queue.iter().filter(|(_, it)| matches!(it.reading, Reading::Consumed | Reading::Stalled));
        match served.max_by(|a, b| figure(a.1).total_cmp(&figure(b.1))).filter(|(_, queue)| figure(queue) > 0.0) {
            Some((name, queue)) => tile(label, &format(figure(queue)), &clip(name, 40)),
            None => tile(label, "0", "in any queue with consumers"),
        }
    };
    let (ending, meaning) = if result.partial {
        ("Stopped after", "before the scenario had played out")
    } else {
        ("Finished after", "when no message moved any more")
    };
    html! {
        dl.tiles {
            (tile("Messages", &short(result.published as f64), &format!("in {}", seconds(result.publishing_seconds))))
            (worst("Deepest backlog", |queue| queue.peak_depth as f64, short))
            (worst("Longest wait", |queue| queue.longest_wait_seconds, seconds))
            (worst("Longest drain", |queue| queue.drain_seconds.unwrap_or(0.0), seconds))
            (tile("Dropped", &short(result.dropped as f64), "gone for good"))
            (tile(ending, &seconds(result.seconds), meaning))
        }
    }
}

/// The rate of each phase, over the same span of time as the queues' charts.
fn asked_for(result: &Simulation) -> Chart {
    let points = steps(&result.phases);
    let reading = |&(moment, rate): &(f64, f64)| (moment, format!("{}: {} a second", seconds(moment), short(rate)));
    Chart {
        title: "Rate asked for".into(),
        caption: "Messages a second, phase by phase".into(),
        x: Axis::time(result.seconds),
        y: Axis::counting(points.iter().map(|&(_, rate)| rate), short),
        shape: Shape::Area,
        reference: None,
        readings: points.iter().map(reading).collect(),
        series: vec![Series { name: "messages".into(), points }],
    }
}

fn accounts(result: &Simulation) -> Markup {
    let flows = [("expected", result.expected), ("dead-lettered on the way", result.dead_lettered)];
    let rows = flows.into_iter().chain(result.fates()).map(|(fate, copies)| [cell(fate), cell(thousands(copies))]);
    page::accounting(rows)
}

fn phases(result: &Simulation) -> Markup {
    let rows = (1..).zip(&result.phases).take(PHASES_SHOWN);
    let rows = rows.map(|(number, phase)| [thousands(number), short(phase.rate), seconds(phase.seconds)].map(cell));
    table("Phases", ["Phase", "Messages a second", "For"], 1, rows)
}
