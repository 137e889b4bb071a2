//! What the threads of a run share. Each touches it once a batch at most.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use anyhow::Result;
use crossbeam_utils::CachePadded;

use crate::load_test::plan::Clock;

/// A run passes through these in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Publishing,
    /// Publishers are to stop and flush.
    Stopping,
    /// They have. Consumers carry on.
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

/// How far one consumer's thread has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Deliveries while the scenario lasted.
    pub received: u64,
    /// Deliveries after it had ended.
    pub left_over: u64,
    /// Of both kinds, those that came straight from a publisher.
    pub first_hand: u64,
    /// Deliveries that await their reply.
    pub in_hand: u64,
}

/// A [`Progress`] that one thread writes and others read.
#[derive(Default)]
pub struct ProgressGauge(CachePadded<[AtomicU64; 4]>);

impl ProgressGauge {
    pub fn set(&self, Progress { received, left_over, first_hand, in_hand }: Progress) {
        self.0.iter().zip([received, left_over, first_hand, in_hand]).for_each(|(it, value)| it.store(value, Relaxed));
    }
}

pub struct Control {
    pub clock: Clock,
    /// One for each publisher.
    pub published: Vec<Gauge>,
    /// One for each consumer.
    pub consumed: Vec<ProgressGauge>,
    /// For each queue, the longest that a timed delivery took. Only that queue's consumer writes it.
    pub longest_waits: Vec<AtomicU64>,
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
    /// What this queue rejects comes back to it for ever.
    Loop(usize),
    Failed(String),
}

impl Control {
    pub fn new(clock: Clock, publishers: usize, consumers: usize, queues: usize) -> Self {
        fn zeroed<T: Default>(count: usize) -> Vec<T> {
            std::iter::repeat_with(T::default).take(count).collect()
        }
        Self {
            clock,
            published: zeroed(publishers),
            consumed: zeroed(consumers),
            longest_waits: zeroed(queues),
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

    /// Ends the scenario. From here on, every queue is read at full speed, only to close its account.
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

    /// Of all consumers together.
    pub fn progress(&self) -> Progress {
        let total = |at: usize| self.consumed.iter().map(|gauge| gauge.0[at].load(Relaxed)).sum();
        Progress { received: total(0), left_over: total(1), first_hand: total(2), in_hand: total(3) }
    }
}
