//! What the threads of a run found, before it is judged.

use std::time::Duration;

use super::control::EarlyEnd;
use super::latency::Histogram;
use super::publishing::Record;
use super::result::{Copies, Interval};

pub struct Findings {
    pub publishers: Vec<Record>,
    pub consumers: usize,
    /// Each queue's account and peak depth, by its index in the plan.
    pub queues: Vec<(Copies, u64)>,
    pub latency: Histogram,
    pub backlog: u64,
    pub changes: u64,
    pub timeline: Vec<Interval>,
    pub elapsed: Duration,
    pub cpu: Duration,
    pub early_end: Option<EarlyEnd>,
}
