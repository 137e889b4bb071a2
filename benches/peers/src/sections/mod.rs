//! The sections, in the order of the front page.

mod broker;
pub mod calls;
mod capacity;
mod changes;
mod cliffs;
mod commands;
mod idle;
pub mod interfaces;
mod isolation;
mod latency;
mod matching;
mod reader;
mod threads;
mod throughput;

use anyhow::Result;

use crate::Bench;
use crate::page::Page;

/// Gives no page if the section cannot be measured here.
type Measure = fn(&Bench) -> Result<Option<Page>>;

pub(crate) const SECTIONS: [(&str, Measure); 14] = [
    ("calls", |bench| calls::measure(bench).map(Some)),
    ("matching", |bench| matching::measure(bench).map(Some)),
    ("throughput", |bench| throughput::measure(bench).map(Some)),
    ("latency", |bench| latency::measure(bench).map(Some)),
    ("threads", |bench| threads::measure(bench).map(Some)),
    ("changes", |bench| changes::measure(bench).map(Some)),
    ("cliffs", |bench| cliffs::measure(bench).map(Some)),
    ("idle", |bench| idle::measure(bench).map(Some)),
    ("isolation", |bench| isolation::measure(bench).map(Some)),
    ("interfaces", |bench| interfaces::measure(bench).map(Some)),
    ("commands", |bench| commands::measure(bench).map(Some)),
    ("simulation", |bench| capacity::speed(bench).map(Some)),
    ("broker", broker::measure),
    ("capacity", capacity::beside_a_broker),
];
