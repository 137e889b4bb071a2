//! The engine's guarantees and its API.

mod asynchronous;
mod back_pressure;
mod consuming;
mod ends;
mod harness;
#[path = "../support/heap.rs"]
mod heap;
mod limits;
mod ordering;
mod progress;
mod publishing;
mod regressions;
mod stress;
