//! Each queue's figures and its depth over time, for a run and a simulation alike.

use maud::{Markup, html};

use super::chart::{Axis, Chart, Series, Shape};
use super::page::{LONGEST_NAME, Verdict, cell, name, table};
use crate::load_test::results::per_queue::{self, DELAYED, HELD_DEAD_LETTERS, PerQueue, QueueFigures, copies, notable};
use crate::load_test::results::{ABOUT_HEADINGS, Curve, HEADINGS, cells};
use crate::support::terminal::{clip, counted, thousands};
use crate::support::units::{seconds, short};

const ROWS: usize = 100;
const CHARTS: usize = 48;

/// A chart shows a reading for each of this many stretches at most.
const READINGS: usize = 64;

/// The headline, if copies did not get through. `dropped` is their total over all queues.
pub fn verdict(queues: &PerQueue, dropped: u64) -> Option<Verdict> {
    let [diverted, backlog] = [QueueFigures::diverted, QueueFigures::backlog].map(|it| per_queue::total(queues, it));
    let fates = [
        (dropped, "dropped"),
        (per_queue::total(queues, |queue| queue.held_dead_letters), HELD_DEAD_LETTERS),
        (diverted, "expired or overflowed"),
        (backlog, "never worked off"),
        (per_queue::total(queues, |queue| queue.delayed), DELAYED),
    ];
    let (count, fate) = fates.into_iter().find(|&(count, _)| count > 0)?;
    Some(Verdict::Doubtful(format!("{} {fate}", copies(count))))
}

pub fn sections(queues: &PerQueue) -> Markup {
    let notable = notable(queues);
    let headings = ["Queue"].into_iter().chain(HEADINGS);
    let rows = notable.iter().take(ROWS).map(|&(queue_name, queue)| {
        let cells = cells(queue);
        (0..=cells.len()).map(move |column| match column {
            0 => html! { span.whole { (name(queue_name)) } },
            2 => html! { span.fault[queue.is_short_of_consumers()] { (cells[1]) } },
            _ => cell(&cells[column - 1]),
        })
    });
    let curves: Vec<_> = notable.iter().filter_map(|&(name, it)| Some((name, it, it.backlog_curve()?))).collect();
    html! {
        (table("Queues", headings, 1, rows))
        @if !notable.is_empty() { p.faint { (ABOUT_HEADINGS) } }
        @if !curves.is_empty() {
            div.charts.even {
                @for &(name, queue, curve) in curves.iter().take(CHARTS) { (depth(name, queue, curve).render()) }
            }
        }
        @if curves.len() < notable.len() { p.faint { "Queues that never backed up have no chart." } }
        @if curves.len() > CHARTS || notable.len() > ROWS {
            p.faint { "The most troubled of " (counted(notable.len(), "queue")) " are shown; see --json." }
        }
    }
}

fn depth(name: &str, queue: &QueueFigures, Curve { step_seconds, depths }: &Curve) -> Chart {
    let moment = |step: usize| step as f64 * step_seconds;
    let points = depths.iter().enumerate().map(|(step, &depth)| (moment(step + 1), depth as f64));
    let stride = depths.len().div_ceil(READINGS).max(1);
    let readings = depths.chunks(stride).zip((0..).step_by(stride)).map(|(stretch, step)| {
        let depth = thousands(stretch.iter().copied().max().unwrap_or(0));
        (moment(step + stride / 2), format!("{}: up to {depth} waiting", seconds(moment(step))))
    });
    let ending = match queue.drain_seconds {
        Some(time) if queue.depth == 0 => format!("empty {} later", seconds(time)),
        _ => format!("{} left at the end", thousands(queue.depth)),
    };
    Chart {
        title: clip(name, LONGEST_NAME),
        caption: format!("Depth over time. Peak of {}, {ending}", thousands(queue.peak_depth)),
        x: Axis::time(moment(depths.len())),
        y: Axis::counting(depths.iter().map(|&depth| depth as f64), short),
        shape: Shape::Area,
        series: vec![Series { name: "depth".into(), points: [(0.0, 0.0)].into_iter().chain(points).collect() }],
        reference: None,
        readings: readings.collect(),
    }
}
