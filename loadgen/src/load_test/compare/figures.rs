//! Which figures are compared, and which way is better for each.

use std::collections::BTreeMap;

use serde_json::Value;

use self::Goal::{Higher, Latency, Lower, Share, Unjudged, Zero};
use super::judgement::{Change, Tolerance};
use super::saved::{Kind, Saved, field};
use crate::load_test::statistics::{Ratio, Spread};
use crate::support::units::{nanoseconds, short};

#[derive(Clone, Copy)]
enum Goal {
    Higher,
    Lower,
    /// Lower, but only at a rate that was held: flat out, it measures how full the queues happened to be.
    Latency,
    /// Lower as a share of all copies, but only at a fixed rate: flat out, a queue that can drop will.
    Share,
    /// A fault. Any more than before is a regression, whatever the threshold.
    Zero,
    /// Shown for the reader, with the reason why it decides nothing.
    Unjudged(&'static str),
}

/// A figure's dotted path, its goal, by how many times it may stray between single runs, and how to show it.
type Figure = (&'static str, Goal, f64, fn(f64) -> String);

/// Single runs have no spread, so these generous allowances stand in for one. With the default threshold, a timing has
/// to become about twice as bad, and a latency, which depends on how soon the machine wakes a thread, about ten times.
const EXACT: f64 = 1.0;
const TIMED: f64 = 1.75;
const ERRATIC: f64 = 9.0;

const RUN: &[Figure] = &[
    ("messages_per_second", Higher, TIMED, short),
    ("deliveries_per_second", Higher, TIMED, short),
    ("latency_ns.p50", Latency, ERRATIC, nanoseconds),
    ("latency_ns.p99", Latency, ERRATIC, nanoseconds),
    ("latency_ns.p999", Unjudged("few samples"), ERRATIC, nanoseconds),
    ("latency_ns.max", Unjudged("one sample"), ERRATIC, nanoseconds),
    ("unroutable", Unjudged("a count"), EXACT, short),
    ("dropped", Share, TIMED, short),
    ("rejected", Share, TIMED, short),
    ("lost", Zero, EXACT, short),
    ("duplicated", Zero, EXACT, short),
    ("reordered", Zero, EXACT, short),
    ("misrouted", Zero, EXACT, short),
];

const BENCH: &[Figure] = &[
    ("ns_per_message", Lower, TIMED, nanoseconds),
    ("ns_per_message_batched", Lower, TIMED, nanoseconds),
    ("bind_ns", Lower, TIMED, nanoseconds),
    ("unbind_ns", Lower, TIMED, nanoseconds),
    ("bytes_per_binding", Lower, EXACT, short),
    ("load_seconds", Unjudged("one sample"), TIMED, |seconds| nanoseconds(seconds * 1e9)),
];

const SWEEP: &[Figure] = &[("max_sustained_rate", Higher, TIMED, short)];

/// What is shown of each point that two sweeps share.
const POINT: &[&str] = &["messages_per_second", "latency_ns.p99", "lost", "duplicated", "reordered", "misrouted"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Worse,
    /// Past the threshold, but noise could explain that.
    MaybeWorse,
    Same,
    MaybeBetter,
    Better,
    NotJudged(&'static str),
}

impl Verdict {
    fn of(worse: bool, better: bool, is_sure: bool) -> Self {
        match (worse, better, is_sure) {
            (true, _, true) => Self::Worse,
            (true, _, false) => Self::MaybeWorse,
            (_, true, true) => Self::Better,
            (_, true, false) => Self::MaybeBetter,
            _ => Self::Same,
        }
    }
}

/// One figure of both results.
pub(super) struct Row {
    pub(super) field: String,
    /// The median over the rounds, or for a fault the worst round.
    pub(super) values: [Option<f64>; 2],
    pub(super) interval: Option<Ratio>,
    pub(super) format: fn(f64) -> String,
    pub(super) verdict: Verdict,
}

impl Row {
    pub(super) fn ratio(&self) -> Option<f64> {
        ratio(self.values)
    }
}

fn ratio([a, b]: [Option<f64>; 2]) -> Option<f64> {
    Some(b? / a?).filter(|ratio| ratio.is_finite())
}

/// The same measurement in A and in B: one result for each round.
type Pair<'a> = [Vec<&'a Value>; 2];

/// `None` if no round has a number there.
fn spread(rounds: &[&Value], path: &str) -> Option<Spread> {
    Spread::of(rounds.iter().filter_map(|round| field(round, path).as_f64()).collect())
}

/// The figures worth showing, each with its verdict.
pub(super) fn rows(a: &Saved, b: &Saved, tolerance: Tolerance) -> Vec<Row> {
    let figures = match a.kind {
        Kind::Run => RUN,
        Kind::Bench => BENCH,
        Kind::Sweep => SWEEP,
    };
    let mut rows = Vec::new();
    for (prefix, pair) in sources(a, b) {
        rows.extend(figures.iter().filter_map(|figure| row(&prefix, &pair, figure, tolerance)));
    }
    for (prefix, pair) in shared_points(a, b) {
        let figures = RUN.iter().filter(|(path, ..)| POINT.contains(path));
        rows.extend(figures.filter_map(|figure| row(&prefix, &pair, figure, tolerance)));
    }
    rows
}

fn row(prefix: &str, pair: &Pair, &(path, goal, stray, format): &Figure, tolerance: Tolerance) -> Option<Row> {
    let spreads = pair.each_ref().map(|rounds| spread(rounds, path));
    if spreads.iter().flatten().all(|spread| spread.max == 0.0) {
        return None;
    }
    let values = spreads.map(|spread| spread.map(|it| if matches!(goal, Zero) { it.max } else { it.median }));
    let [a, b] = values.map(Option::unwrap_or_default);

    let sample = |round: &&Value| {
        let value = field(round, path).as_f64().unwrap_or_default();
        if matches!(goal, Share) { value / copies(round) } else { value }
    };
    let samples = pair.each_ref().map(|rounds| rounds.iter().map(sample).collect::<Vec<_>>());
    let Change { rose, fell, is_sure, interval } = Change::between(&samples[0], &samples[1], stray, tolerance);

    let rounds = || pair.iter().flatten();
    let is_saturated = rounds().any(|round| round["latency_ns"]["saturated"] == true);
    let verdict = match goal {
        Unjudged(why) => Verdict::NotJudged(why),
        Latency | Share if is_saturated => Verdict::NotJudged("queueing flat out"),
        Latency if rounds().all(|round| round["rate_held"] == false) => Verdict::NotJudged("the rate was not held"),
        Lower | Latency if a == 0.0 || b == 0.0 => Verdict::NotJudged("not measured in both"),
        Lower | Latency | Share => Verdict::of(rose, fell, is_sure),
        Higher => Verdict::of(fell, rose, is_sure),
        Zero => Verdict::of(b > a, b < a, true),
    };
    let interval = interval.filter(|_| matches!(goal, Higher | Lower | Latency));
    Some(Row { field: format!("{prefix}{path}"), values, interval, format, verdict })
}

fn copies(result: &Value) -> f64 {
    result["expected"].as_f64().unwrap_or_default().max(1.0)
}

/// The sources of both results, in order. If there are several, each pair has a prefix such as `results[1].`.
fn sources<'a>(a: &'a Saved, b: &'a Saved) -> Vec<(String, Pair<'a>)> {
    let pairs: Vec<_> = a.sources().into_iter().zip(b.sources()).map(Pair::from).collect();
    let has_several = pairs.len() > 1;
    let prefix = |index: usize| if has_several { format!("results[{index}].") } else { String::new() };
    pairs.into_iter().enumerate().map(|(index, pair)| (prefix(index), pair)).collect()
}

/// The points of two sweeps that ran with the same settings, each pair with a prefix such as `points[rate=5000].`.
fn shared_points<'a>(a: &'a Saved, b: &'a Saved) -> Vec<(String, Pair<'a>)> {
    let labelled = |saved: &'a Saved| {
        let varied = match saved.json["vary"].as_str() {
            Some("workers") => "workers",
            Some("size") => "bindings",
            _ => "rate",
        };
        let points = saved.json["points"].as_array().into_iter().flatten();
        points.filter_map(move |point| Some((format!("points[{varied}={}].", point[varied].as_f64()?), point)))
    };
    let others: BTreeMap<_, _> = labelled(b).collect();
    labelled(a)
        .filter_map(|(label, point)| others.get(&label).map(|&other| (label, [vec![point], vec![other]])))
        .collect()
}

/// B ÷ A for every number in both, by dotted path. Of several rounds, the median counts.
pub(super) fn ratios(a: &Saved, b: &Saved) -> BTreeMap<String, f64> {
    let mut ratios = BTreeMap::new();
    for (prefix, pair) in sources(a, b).into_iter().chain(shared_points(a, b)) {
        add_ratios(&prefix, &pair, &mut ratios);
    }
    ratios
}

fn add_ratios(prefix: &str, pair: &Pair, ratios: &mut BTreeMap<String, f64>) {
    let is_measure = |name: &&String| !matches!(name.as_str(), "format_version" | "seed" | "machine");
    for name in pair[0][0].as_object().into_iter().flat_map(|fields| fields.keys()).filter(is_measure) {
        let inner: Pair = pair.each_ref().map(|rounds| rounds.iter().map(|round| &round[name]).collect());
        let median = |rounds: &Vec<&Value>| Spread::of(rounds.iter().filter_map(|it| it.as_f64()).collect());
        match ratio(inner.each_ref().map(|rounds| Some(median(rounds)?.median))) {
            Some(ratio) => _ = ratios.insert(format!("{prefix}{name}"), ratio),
            None => add_ratios(&format!("{prefix}{name}."), &inner, ratios),
        }
    }
}
