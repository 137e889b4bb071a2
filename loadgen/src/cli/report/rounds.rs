//! The page for sources that were measured in turn, by `run` or by `bench`.

use maud::{Markup, html};

use super::chart::{Axis, Chart, Series, Shape};
use super::page::{self, LONGEST_NAME, Subject, Verdict, cell, table, tile};
use crate::load_test::repeat::{Contender, Measurement, Repeated, about_intervals, rows};
use crate::support::terminal::{clip, counted, escape};
use crate::support::units::short;

pub fn rounds_page<M: Measurement>(kind: &str, result: &Repeated<M>) -> String {
    let mut rows = rows(result).into_iter();
    let headings = rows.next().unwrap_or_default();
    let title = format!("Medians of {}", counted(result.rounds, "round"));
    let body = html! {
        (page::notices(&result.failures, &result.warnings, &result.caveats))
        @if result.results.len() > 1 {
            section.card.answer { h2 { (escape(&result.verdict)) } p { (about_intervals(result)) } }
        }
        @if result.rounds > 0 {
            dl.tiles { @for contender in &result.results { (median(result, contender)) } }
            @if result.rounds > 1 { div.charts.tall { (by_round(result).render()) } }
            (table(&title, &headings, 1, rows.map(cells)))
            @for conditions in result.conditions() { p.faint { (escape(&conditions)) } }
        }
    };
    let labels: Vec<_> = result.results.iter().map(|contender| &*contender.label).collect();
    let first = result.results[0].runs.first();
    let subject = Subject {
        kind,
        source: &labels.join(" against "),
        target: first.map(M::target).unwrap_or_default(),
        caveat: first.and_then(M::caveat),
        seed: first.map_or(0, M::seed),
        provenance: &result.provenance,
    };
    page::document(&subject, &verdict(result).given(&result.caveats), body)
}

/// A row of the table. Its first cell holds a name, which is kept from breaking into slivers in a narrow window.
fn cells(row: Vec<String>) -> Vec<Markup> {
    [html! { span.whole { (row[0]) } }].into_iter().chain(row[1..].iter().map(cell)).collect()
}

fn verdict<M>(result: &Repeated<M>) -> Verdict {
    match result.fastest {
        _ if !result.failures.is_empty() => Verdict::Bad("A check or limit failed".into()),
        _ if result.partial => Verdict::Doubtful("Ended early".into()),
        None if result.results.len() > 1 => Verdict::Doubtful("Inconclusive".into()),
        _ if !result.warnings.is_empty() => Verdict::Doubtful("Read the warnings first".into()),
        None => Verdict::Good(format!("Measured in {}", counted(result.rounds, "round"))),
        Some(fastest) => Verdict::Good(format!("{} is faster", clip(&result.results[fastest].label, 40))),
    }
}

fn median<M>(result: &Repeated<M>, contender: &Contender<M>) -> Markup {
    let column = &result.figure.column;
    let [median, least, most] = [contender.median, contender.spread.min, contender.spread.max].map(column.format);
    tile(&clip(&contender.label, LONGEST_NAME), &median, &format!("{}, from {least} to {most}", column.heading))
}

/// Lines that rise and fall together show the machine's drift, and the gap between them shows the sources' difference.
fn by_round<M>(result: &Repeated<M>) -> Chart {
    let column = &result.figure.column;
    let number = |round: usize| (round + 1) as f64;
    let line = |contender: &Contender<M>| Series {
        name: clip(&contender.label, 40),
        points: contender.samples.iter().enumerate().map(|(round, &sample)| (number(round), sample)).collect(),
    };
    let series: Vec<_> = result.results.iter().map(line).collect();
    let reading = |round: usize| {
        let figures = series.iter().map(|line| format!("\n{}: {}", line.name, (column.format)(line.points[round].1)));
        (number(round), format!("Round {}{}", round + 1, figures.collect::<String>()))
    };
    let better = if result.figure.higher_is_better { "higher" } else { "lower" };
    Chart {
        title: "Round by round".into(),
        caption: format!("{}; {better} is better", column.heading),
        x: Axis::counting([result.rounds as f64], short),
        y: Axis::linear(series.iter().flat_map(Series::values), column.format),
        shape: Shape::Points,
        reference: None,
        readings: (0..result.rounds).map(reading).collect(),
        series,
    }
}
