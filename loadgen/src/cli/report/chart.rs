//! Line charts that fill whatever width they get while their text keeps its size.
//!
//! Labels are placed in percentages. Only the lines lie in stretched coordinates, and their strokes do not scale.

use std::fmt::Write;

use maud::{Markup, html};

use crate::load_test::results::PlayedPhase;
use crate::support::units::seconds;

/// Few enough labels to fit a telephone's screen.
const MOST_STEPS: f64 = 5.0;

/// The style sheet has this many colours for series.
const COLOURS: usize = 6;

pub struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From zero to the first round number that holds all `values`.
    pub fn linear(values: impl IntoIterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let largest = values.into_iter().fold(0.0, f64::max);
        let step = round_step(largest);
        Self::stepped(step * (largest / step).ceil().max(1.0), step, label)
    }

    /// From zero to exactly `high`.
    pub fn up_to(high: f64, label: fn(f64) -> String) -> Self {
        Self::stepped(if high > 0.0 { high } else { 1.0 }, round_step(high), label)
    }

    /// As [`Axis::linear`], with ticks at whole numbers only.
    pub fn counting(values: impl IntoIterator<Item = f64>, label: fn(f64) -> String) -> Self {
        Self::linear(values.into_iter().chain([MOST_STEPS - 1.0]), label)
    }

    /// From zero to exactly `high` seconds, with ticks at round minutes, hours or days once it is that long.
    pub fn time(high: f64) -> Self {
        let units = [86_400.0, 3600.0, 60.0];
        let Some(unit) = units.into_iter().find(|unit| high >= 3.0 * unit) else { return Self::up_to(high, seconds) };
        Self::stepped(high, round_step(high / unit).max(1.0) * unit, seconds)
    }

    fn stepped(high: f64, step: f64, label: fn(f64) -> String) -> Self {
        // A run of three seconds ends a hair before or after that tick.
        let steps = (1.002 * high / step) as u32;
        let ticks = (0..=steps).map(|n| f64::from(n) * step).map(|at| (at, trim_zeros(&label(at)))).collect();
        Self { low: 0.0, high, logarithmic: false, ticks }
    }

    /// Whole powers of ten around all `values`, none below one.
    pub fn logarithmic(values: impl IntoIterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let powers: Vec<f64> = values.into_iter().map(|value| value.max(1.0).log10()).collect();
        let low = powers.iter().copied().reduce(f64::min).unwrap_or(0.0).floor();
        let high = powers.iter().copied().fold(low + 1.0, f64::max).ceil();
        let ticks = (low as i32..=high as i32).step_by(((high - low) / MOST_STEPS).ceil() as usize);
        let ticks = ticks.map(|power| 10f64.powi(power)).map(|at| (at, trim_zeros(&label(at)))).collect();
        Self { low, high, logarithmic: true, ticks }
    }

    /// For percentiles given as [`nines`], which spreads out the tail.
    pub fn percentiles(most_nines: f64) -> Self {
        let high = most_nines.max(2.0);
        let label = |nines: i32| format!("{:.*}%", (nines - 2).max(0) as usize, 100.0 - 10f64.powi(2 - nines));
        let ticks = (0..=high as i32).step_by((high.floor() / (MOST_STEPS - 1.0)).ceil() as usize);
        Self { low: 0.0, high, logarithmic: false, ticks: ticks.map(|n| (f64::from(n), label(n))).collect() }
    }

    /// How far along `value` lies, from 0 to 100.
    fn place(&self, value: f64) -> f64 {
        let value = if self.logarithmic { value.max(1.0).log10() } else { value };
        (100.0 * (value - self.low) / (self.high - self.low)).clamp(0.0, 100.0)
    }
}

/// 90% is one nine, 99% two.
pub fn nines(percentile: f64) -> f64 {
    -(1.0 - percentile / 100.0).log10()
}

/// The smallest of 1, 2 and 5 times a power of ten that reaches `span` in few enough steps.
fn round_step(span: f64) -> f64 {
    if span <= 0.0 {
        return 1.0;
    }
    let least = span / MOST_STEPS;
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|&step| step >= least).unwrap_or(10.0 * power)
}

/// `2.50k` as `2.5k`, and `1.00 ms` as `1 ms`.
fn trim_zeros(label: &str) -> String {
    let (number, unit) = label.split_at(label.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(label.len()));
    [if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }, unit].concat()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A line, shaded beneath.
    Area,
    /// A line through marked points.
    Points,
}

pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

impl Series {
    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.points.iter().map(|&(_, y)| y)
    }
}

/// A dashed line to compare the series with, such as a limit.
pub struct Reference {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

impl Reference {
    /// A line across the whole chart.
    pub fn level(name: String, y: f64) -> Self {
        Self { name, points: vec![(0.0, y), (f64::MAX, y)] }
    }
}

/// The corners of a line that keeps each phase's rate for as long as that phase lasts.
pub fn steps(phases: &[PlayedPhase]) -> Vec<(f64, f64)> {
    let (mut corners, mut start) = (Vec::new(), 0.0);
    for phase in phases {
        corners.extend([(start, phase.rate), (start + phase.seconds, phase.rate)]);
        start += phase.seconds;
    }
    corners
}

pub struct Chart {
    pub title: String,
    /// What the axes measure.
    pub caption: String,
    pub x: Axis,
    pub y: Axis,
    pub shape: Shape,
    pub series: Vec<Series>,
    pub reference: Option<Reference>,
    /// What to show while the pointer is near each x.
    pub readings: Vec<(f64, String)>,
}

impl Chart {
    pub fn render(&self) -> Markup {
        html! {
            figure.card.chart {
                figcaption {
                    h2 { (self.title) }
                    p {
                        (self.caption)
                        @if self.series.len() > 1 {
                            @for (index, series) in self.series.iter().enumerate() {
                                " " span.key.{ "series" (index % COLOURS) } { (series.name) }
                            }
                        }
                        @if let Some(reference) = &self.reference { " " span.key.reference { (reference.name) } }
                    }
                }
                @if self.series.iter().all(|series| series.points.is_empty()) {
                    p.empty { "Nothing was measured." }
                } @else {
                    div.plot { svg role="img" aria-label={ (self.title) ": " (self.caption) } {
                        (self.grid())
                        @for (index, series) in self.series.iter().enumerate().rev() {
                            g.{ "series" (index % COLOURS) } { (self.line(series)) }
                        }
                        @if let Some(reference) = &self.reference {
                            svg.reference viewBox="0 0 100 100" preserveAspectRatio="none" {
                                polyline points=(self.path(&reference.points)) {}
                            }
                        }
                        (self.hover_strips())
                    } }
                }
            }
        }
    }

    fn across(&self, x: f64) -> String {
        percent(self.x.place(x))
    }

    fn down(&self, y: f64) -> String {
        percent(100.0 - self.y.place(y))
    }

    fn grid(&self) -> Markup {
        html! {
            @for (value, label) in &self.y.ticks {
                line.grid x2="100%" y1=(self.down(*value)) y2=(self.down(*value)) {}
                text x="-8" y=(self.down(*value)) dy="4" text-anchor="end" { (label) }
            }
            @for (value, label) in &self.x.ticks {
                text x=(self.across(*value)) y="100%" dy="18" text-anchor="middle" { (label) }
            }
        }
    }

    fn path(&self, points: &[(f64, f64)]) -> String {
        let mut path = String::new();
        for &(x, y) in points {
            let _ = write!(path, "{:.1},{:.1} ", self.x.place(x), 100.0 - self.y.place(y));
        }
        path
    }

    fn line(&self, series: &Series) -> Markup {
        let path = self.path(&series.points);
        html! {
            svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                @if let (Shape::Area, [(first, _), .., (last, _)]) = (self.shape, &series.points[..]) {
                    @let floor = format!("{:.1},100 {:.1},100", self.x.place(*last), self.x.place(*first));
                    polygon points={ (path) (floor) } {}
                }
                polyline points=(path) {}
            }
            @if self.shape == Shape::Points {
                @for &(x, y) in &series.points { circle cx=(self.across(x)) cy=(self.down(y)) r="3.5" {} }
            }
        }
    }

    /// An invisible strip for each reading, reaching halfway to its neighbours.
    fn hover_strips(&self) -> Markup {
        let mut readings: Vec<_> = self.readings.iter().map(|(x, text)| (self.x.place(*x), text)).collect();
        readings.sort_by(|a, b| a.0.total_cmp(&b.0));
        let between = readings.windows(2).map(|pair| pair[0].0.midpoint(pair[1].0));
        let borders: Vec<f64> = [0.0].into_iter().chain(between).chain([100.0]).collect();
        html! {
            @for (sides, (_, text)) in borders.windows(2).zip(&readings) {
                rect x=(percent(sides[0])) width=(percent(sides[1] - sides[0])) height="100%" { title { (text) } }
            }
        }
    }
}

fn percent(place: f64) -> String {
    format!("{place:.1}%")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::units::{nanoseconds, short};

    fn labels(axis: Axis) -> String {
        axis.ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn ticks_are_few_and_round() {
        for (axis, expected) in [
            (Axis::linear([2.2e6, 1.0], short), "0, 500k, 1M, 1.5M, 2M, 2.5M"),
            (Axis::linear([], short), "0, 1"),
            (Axis::counting([1.0], short), "0, 1, 2, 3, 4"),
            (Axis::up_to(3.2e9, nanoseconds), "0 ns, 1 s, 2 s, 3 s"),
            (Axis::time(2400.0), "0, 10m, 20m, 30m, 40m"),
            (Axis::logarithmic([1500.0, 2e5], nanoseconds), "1 µs, 10 µs, 100 µs, 1 ms"),
            (Axis::logarithmic([0.0, 5e9], nanoseconds), "1 ns, 100 ns, 10 µs, 1 ms, 100 ms, 10 s"),
            (Axis::percentiles(nines(99.995)), "0%, 90%, 99%, 99.9%, 99.99%"),
        ] {
            assert_eq!(labels(axis), expected);
        }
    }

    #[test]
    fn a_value_lies_level_with_its_tick() {
        assert_eq!(Axis::linear([100.0], short).place(25.0), 25.0);
        assert_eq!(Axis::logarithmic([10.0, 1000.0], short).place(100.0), 50.0);
    }
}
