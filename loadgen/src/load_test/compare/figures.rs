//! Which figures are compared, and which way is better for each.

use std::collections::BTreeMap;

use serde_json::Value;

use self::Goal::{Higher, Latency, Lower, Share, Unjudged, Zero};
use super::saved::{Kind, Saved, field};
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

type Figure = (&'static str, Goal, fn(f64) -> String);

const RUN: &[Figure] = &[
    ("messages_per_second", Higher, short),
    ("deliveries_per_second", Higher, short),
    ("latency_ns.p50", Latency, nanoseconds),
    ("latency_ns.p99", Latency, nanoseconds),
    ("latency_ns.p999", Unjudged("few samples"), nanoseconds),
    ("latency_ns.max", Unjudged("one sample"), nanoseconds),
    ("unroutable", Unjudged("a count"), short),
    ("dropped", Share, short),
    ("rejected", Share, short),
    ("lost", Zero, short),
    ("duplicated", Zero, short),
    ("reordered", Zero, short),
    ("misrouted", Zero, short),
];

const BENCH: &[Figure] = &[
    ("ns_per_message", Lower, nanoseconds),
    ("ns_per_message_batched", Lower, nanoseconds),
    ("bind_ns", Lower, nanoseconds),
    ("unbind_ns", Lower, nanoseconds),
    ("bytes_per_binding", Lower, short),
    ("load_seconds", Unjudged("one sample"), |seconds| nanoseconds(seconds * 1e9)),
];

const SWEEP: &[Figure] = &[("max_sustained_rate", Higher, short)];

/// What is shown of each point that two sweeps share.
const POINT: &[&str] = &["messages_per_second", "latency_ns.p99", "lost", "duplicated", "reordered", "misrouted"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Worse,
    Same,
    Better,
    NotJudged(&'static str),
}

impl Verdict {
    fn of(worse: bool, better: bool) -> Self {
        match (worse, better) {
            (true, _) => Self::Worse,
            (_, true) => Self::Better,
            _ => Self::Same,
        }
    }
}

/// One figure of both results.
pub(super) struct Row {
    pub(super) field: String,
    pub(super) values: [Option<f64>; 2],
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

/// The figures worth showing, judged against `threshold`, a fraction.
pub(super) fn rows(a: &Saved, b: &Saved, threshold: f64) -> Vec<Row> {
    let figures = match a.kind {
        Kind::Run => RUN,
        Kind::Bench => BENCH,
        Kind::Sweep => SWEEP,
    };
    let mut rows: Vec<_> = figures.iter().filter_map(|figure| row("", [&a.json, &b.json], figure, threshold)).collect();
    for (prefix, points) in shared_points(a, b) {
        let figures = RUN.iter().filter(|(path, ..)| POINT.contains(path));
        rows.extend(figures.filter_map(|figure| row(&prefix, points, figure, threshold)));
    }
    rows
}

fn row(prefix: &str, results: [&Value; 2], &(path, goal, format): &Figure, threshold: f64) -> Option<Row> {
    let values = results.map(|json| field(json, path).as_f64());
    let [a, b] = values.map(Option::unwrap_or_default);
    if a == 0.0 && b == 0.0 {
        return None;
    }
    let saturated = |json: &&Value| json["latency_ns"]["saturated"] == true;
    let [a, b] = match goal {
        Share => [(a, results[0]), (b, results[1])].map(|(count, json)| count / copies(json)),
        _ => [a, b],
    };
    let (rose, fell) = (b > a * (1.0 + threshold), b < a * (1.0 - threshold));
    let verdict = match goal {
        Unjudged(why) => Verdict::NotJudged(why),
        Latency | Share if results.iter().any(saturated) => Verdict::NotJudged("queueing flat out"),
        Latency if results.iter().all(|json| json["rate_held"] == false) => Verdict::NotJudged("the rate was not held"),
        Lower | Latency if a == 0.0 || b == 0.0 => Verdict::NotJudged("not measured in both"),
        Lower | Latency | Share => Verdict::of(rose, fell),
        Higher => Verdict::of(fell, rose),
        Zero => Verdict::of(b > a, b < a),
    };
    Some(Row { field: format!("{prefix}{path}"), values, format, verdict })
}

fn copies(result: &Value) -> f64 {
    result["expected"].as_f64().unwrap_or_default().max(1.0)
}

/// The points of two sweeps that ran with the same settings, each pair with a prefix such as `points[rate=5000].`.
fn shared_points<'a>(a: &'a Saved, b: &'a Saved) -> Vec<(String, [&'a Value; 2])> {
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
    labelled(a).filter_map(|(label, point)| others.get(&label).map(|&other| (label, [point, other]))).collect()
}

/// B ÷ A for every number in both, by dotted path.
pub(super) fn ratios(a: &Saved, b: &Saved) -> BTreeMap<String, f64> {
    let mut ratios = BTreeMap::new();
    add_ratios("", [&a.json, &b.json], &mut ratios);
    for (prefix, points) in shared_points(a, b) {
        add_ratios(&prefix, points, &mut ratios);
    }
    ratios
}

fn add_ratios(prefix: &str, [a, b]: [&Value; 2], ratios: &mut BTreeMap<String, f64>) {
    let is_measure = |name: &str| !matches!(name, "format_version" | "seed" | "machine");
    for (name, value) in a.as_object().into_iter().flatten().filter(|(name, _)| is_measure(name)) {
        match ratio([value.as_f64(), b[name].as_f64()]) {
            Some(ratio) => _ = ratios.insert(format!("{prefix}{name}"), ratio),
            None => add_ratios(&format!("{prefix}{name}."), [value, &b[name]], ratios),
        }
    }
}
