//! What a sweep measured: the `--json` document.

use serde::{Deserialize, Serialize};

use crate::load_test::results::per_queue::PerQueue;
use crate::load_test::results::{Caveats, RunResult, Shortfall};
use crate::support::provenance::Provenance;
use crate::support::units::short;

pub const ABOUT_HOLDING: &str =
    "A rate is held if publishers keep to it, no queue drops messages, and no backlog keeps growing.";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vary {
    /// Messages a second
    #[default]
    Rate,
    /// Routing threads
    Workers,
    /// A preset's number of bindings
    Size,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SweepResult {
    #[serde(flatten)]
    pub provenance: Provenance,
    pub source: String,
    pub vary: Vary,
    /// What was varied, for each of the points.
    pub values: Vec<f64>,
    pub points: Vec<RunResult>,
    pub max_p99_ns: Option<u64>,
    /// The highest fixed rate that was held, with every copy accounted for and within `max_p99_ns`.
    pub max_sustained_rate: Option<f64>,
    /// No higher rate was tried, so the limit is at least `max_sustained_rate`.
    pub at_least: bool,
    /// The longer run that confirmed `max_sustained_rate`.
    pub confirmation: Option<RunResult>,
    /// That of the confirmation, or else of the last point.
    pub per_queue: PerQueue,
    /// Messages a second in the flat-out run that a search for the rate starts from.
    pub flat_out_rate: Option<f64>,
    pub partial: bool,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub caveats: Caveats,
    /// Any entry makes the exit status 1.
    pub failures: Vec<String>,
}

impl SweepResult {
    /// Such as `50.0k` or `at least 50.0k`.
    pub fn answer(&self) -> Option<String> {
        let rate = self.max_sustained_rate.filter(|_| self.vary == Vary::Rate)?;
        Some(format!("{}{}", if self.at_least { "at least " } else { "" }, short(rate)))
    }
}

/// Whether a run kept to its rate, if it had one, and passed every check and limit.
pub fn is_sustained(point: &RunResult) -> bool {
    point.rate_held != Some(false) && !point.partial && point.failures.is_empty()
}

/// Why a point was not sustained.
pub fn remark(point: &RunResult) -> &'static str {
    match point {
        RunResult { partial: true, .. } => "partial",
        _ if point.copies.fault_count() > 0 => "faults",
        RunResult { shortfall: Some(Shortfall::Drops), .. } => "not held: drops",
        RunResult { shortfall: Some(Shortfall::Backlog), .. } => "not held: backlog grows",
        RunResult { rate_held: Some(false), .. } => "not held",
        _ if !point.failures.is_empty() => "past limit",
        _ => "",
    }
}
