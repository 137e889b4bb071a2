//! The sections that move messages through an engine.

pub mod ablations;
pub mod broadcast;
pub mod calls;
pub mod idle;
pub mod isolation;
pub mod latency;
pub mod retries;
pub mod subscriptions;
pub mod throughput;
