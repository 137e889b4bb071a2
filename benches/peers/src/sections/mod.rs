//! The sections. Each measures one topic of the engine, the router or the command, and returns its page.

mod command;
mod engine;
mod router;

use anyhow::Result;
use leveret_jobs::Bench;

use crate::page::Page;

/// Gives no page if the section cannot be measured here.
type Measure = fn(&Bench) -> Result<Option<Page>>;

/// In the order of the front page.
pub const SECTIONS: [(&str, Measure); 19] = [
    ("calls", |bench| engine::calls::measure(bench).map(Some)),
    ("ablations", |bench| engine::ablations::measure(bench).map(Some)),
    ("matching", |bench| router::matching::measure(bench).map(Some)),
    ("mqtt", |bench| router::mqtt::measure(bench).map(Some)),
    ("throughput", |bench| engine::throughput::measure(bench).map(Some)),
    ("latency", |bench| engine::latency::measure(bench).map(Some)),
    ("retries", |bench| engine::retries::measure(bench).map(Some)),
    ("broadcast", |bench| engine::broadcast::measure(bench).map(Some)),
    ("subscriptions", |bench| engine::subscriptions::measure(bench).map(Some)),
    ("threads", |bench| command::threads::measure(bench).map(Some)),
    ("changes", |bench| router::changes::measure(bench).map(Some)),
    ("cliffs", |bench| router::cliffs::measure(bench).map(Some)),
    ("idle", |bench| engine::idle::measure(bench).map(Some)),
    ("isolation", |bench| engine::isolation::measure(bench).map(Some)),
    ("commands", |bench| command::commands::measure(bench).map(Some)),
    ("ladder", |bench| command::ladder::measure(bench).map(Some)),
    ("simulation", |bench| command::capacity::speed(bench).map(Some)),
    ("broker", command::broker::measure),
    ("capacity", command::capacity::beside_a_broker),
];
