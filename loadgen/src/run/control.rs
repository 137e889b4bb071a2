//! What the threads of a run share. Each touches it once a batch at most.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use anyhow::Result;
use crossbeam_utils::CachePadded;

use super::pace::Clock;

/// A run passes through these in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Publishing,
    /// Publishers are to stop and flush.
    Stopping,
    /// They have. Consumers carry on, and stalled ones begin.
    Draining,
    /// Nothing more is on its way, so a consumer ends when it finds its queues empty.
    Finishing,
}

/// A count that one thread writes and others read.
#[derive(Default)]
pub struct Gauge(CachePadded<AtomicU64>);

impl Gauge {
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub struct Control {
    pub clock: Clock,
    /// One for each publisher.
    pub published: Vec<Gauge>,
    /// One for each consumer.
    pub delivered: Vec<Gauge>,
    stage: AtomicU8,
    hurried: AtomicBool,
    early_end: OnceLock<EarlyEnd>,
}

/// Why a run is partial.
#[derive(Clone, Debug)]
pub enum EarlyEnd {
    Interrupted,
    /// Publishers were held back and nothing was being consumed, so the count could never be reached.
    Stuck,
    Failed(String),
}

impl Control {
    pub fn new(clock: Clock, publishers: usize, consumers: usize) -> Self {
        let gauges = |count| std::iter::repeat_with(Gauge::default).take(count).collect();
        Self {
            clock,
            published: gauges(publishers),
            delivered: gauges(consumers),
            stage: AtomicU8::new(Stage::Publishing as u8),
            hurried: AtomicBool::new(false),
            early_end: OnceLock::new(),
        }
    }

    pub fn stage(&self) -> Stage {
        // Acquire: pairs with `advance`, so a consumer that sees `Finishing` can receive all that was flushed.
        [Stage::Publishing, Stage::Stopping, Stage::Draining, Stage::Finishing][usize::from(self.stage.load(Acquire))]
    }

    pub fn advance(&self, stage: Stage) {
        self.stage.fetch_max(stage as u8, Release);
    }

    /// Makes slow consumers read their backlog at full speed.
    pub fn hurry(&self) {
        self.hurried.store(true, Relaxed);
    }

    pub fn is_hurried(&self) -> bool {
        self.hurried.load(Relaxed)
    }

    /// Ends the run early. The first reason given is the one reported.
    pub fn end_early(&self, reason: EarlyEnd) {
        self.early_end.get_or_init(|| reason);
        self.advance(Stage::Stopping);
        self.hurry();
    }

    /// Ends the run early if `outcome` is an error.
    pub fn note(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.end_early(EarlyEnd::Failed(format!("{error:#}")));
        }
    }

    pub fn early_end(&self) -> Option<&EarlyEnd> {
        self.early_end.get()
    }

    pub fn total_delivered(&self) -> u64 {
        self.delivered.iter().map(Gauge::get).sum()
    }
}
