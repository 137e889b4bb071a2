//! The engine's guarantees and its API.

mod asynchronous;
mod back_pressure;
mod consuming;
mod ends;
mod expiry;
mod handles;
mod harness;
#[path = "../support/heap.rs"]
mod heap;
mod limits;
mod names;
mod ordering;
mod progress;
mod publishing;
mod regressions;
mod stress;
mod subscriptions;
mod work_queues;
