//! Puts a topology under load, measures it, and accounts for every copy of every message.
//!
//! One run has four steps:
//!
//! 1. [`plan`] works out, before the clock starts, which messages to send and which queues should receive each.
//! 2. One of the [`backends`] loads the topology into the in-process engine or onto a broker.
//! 3. [`drive`] publishes and consumes through the traits in [`backend_api`], and checks what arrives against the plan.
//! 4. [`results`] holds the figures, and prints them.
//!
//! [`sweep`] repeats a run while one setting varies, and [`simulate`] plays a plan on a simulated clock.
//! [`bench`](mod@bench) times routing alone, with no queues. [`repeat`] measures several sources in turn, and
//! [`compare`] sets two saved results side by side. Both leave it to [`statistics`] to tell a difference from noise.
//! [`capture`] writes a scenario from the traffic of a live broker.

pub mod backend_api;
pub mod backends;
pub mod bench;
pub mod capture;
pub mod compare;
pub mod drive;
pub mod plan;
mod progress;
pub mod repeat;
pub mod results;
pub mod simulate;
pub mod statistics;
pub mod sweep;
