//! The engine's guarantees and its API.

mod asynchronous;
mod back_pressure;
mod closing;
mod consuming;
mod ends;
mod expiry;
mod handles;
mod harness;
#[path = "../support/heap.rs"]
mod heap;
mod limits;
mod managing;
mod metrics;
mod names;
mod ordering;
mod progress;
mod properties;
mod publishing;
mod random_jobs;
mod regressions;
mod retries;
mod stress;
mod subscriptions;
mod work_queues;
