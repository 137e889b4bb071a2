//! How a run is to go, with flags, scenario and defaults already reconciled.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::scenario::{Arrival, MAX_PAYLOAD_BYTES, SlowConsumer};
use crate::terminal::thousands;
use crate::traffic::Purpose;

/// How long a run lasts if nothing says otherwise.
pub const DEFAULT_DURATION: Duration = Duration::from_secs(3);

/// The most threads of each kind: publishers, consumers, slow consumers and workers.
pub const MAX_THREADS: usize = 1024;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Publishing ends after this long or after `count` messages, whichever comes first.
    pub duration: Option<Duration>,
    pub count: Option<u64>,
    pub warmup: Duration,
    /// Messages a second in all; `None` is flat out.
    pub rate: Option<f64>,
    pub arrival: Arrival,
    pub publishers: usize,
    pub consumers: usize,
    /// `None` leaves it to the backend.
    pub batch: Option<usize>,
    /// Overrides the payload sizes of the traffic.
    pub size: Option<usize>,
    /// Binding changes a second.
    pub churn: f64,
    /// Of two entries for one queue, the later counts.
    pub slow_consumers: Vec<SlowConsumer>,
    /// For queues that have no limit of their own.
    pub queue_capacity: Option<usize>,
    pub max_p99: Option<Duration>,
    pub min_rate: Option<f64>,
    pub engine: EngineSettings,
    /// Whether the engine or a broker is tested.
    pub purpose: Purpose,
    /// Whether to show live progress if standard error is a terminal.
    pub progress: bool,
}

/// `None` leaves a choice to the engine.
#[derive(Clone, Copy, Debug, Default)]
pub struct EngineSettings {
    pub workers: Option<usize>,
    pub busy_poll: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            duration: Some(DEFAULT_DURATION),
            count: None,
            warmup: Duration::ZERO,
            rate: None,
            arrival: Arrival::Steady,
            publishers: 1,
            consumers: 1,
            batch: None,
            size: None,
            churn: 0.0,
            slow_consumers: Vec::new(),
            queue_capacity: None,
            max_p99: None,
            min_rate: None,
            engine: EngineSettings::default(),
            purpose: Purpose::Engine,
            progress: false,
        }
    }
}

impl Settings {
    /// Refuses what lies outside the stated limits.
    pub fn check(&self) -> Result<()> {
        let wide = |number: usize| number as u64;
        for (flag, value, least, most) in [
            ("count", self.count, 1, 1_000_000_000_000_000),
            ("publishers", Some(wide(self.publishers)), 1, wide(MAX_THREADS)),
            ("consumers", Some(wide(self.consumers)), 1, wide(MAX_THREADS)),
            ("workers", self.engine.workers.map(wide), 0, wide(MAX_THREADS)),
            ("batch", self.batch.map(wide), 1, 65_536),
            ("size", self.size.map(wide), 0, wide(MAX_PAYLOAD_BYTES)),
            ("queue-capacity", self.queue_capacity.map(wide), 1, 1_000_000_000),
        ] {
            let allowed = value.is_none_or(|value| (least..=most).contains(&value));
            ensure!(allowed, "--{flag} must be from {least} to {}", thousands(most));
        }
        let tunes_engine = self.engine.workers.is_some() || self.engine.busy_poll;
        ensure!(
            !tunes_engine || self.purpose == Purpose::Engine,
            "--workers and --busy-poll are the engine's, and this run is against a broker (--uri or LEVERET_URI)"
        );
        let rates = 0.001..=1e10;
        ensure!(self.rate.is_none_or(|rate| rates.contains(&rate)), "--rate must be from 0.001 to 10G");
        ensure!(self.churn == 0.0 || rates.contains(&self.churn), "--churn must be 0, or from 0.001 to 10G");
        ensure!(self.duration != Some(Duration::ZERO), "--duration must be more than zero");
        ensure!(self.slow_consumers.len() <= MAX_THREADS, "at most {MAX_THREADS} queues can have a slow consumer");
        Ok(())
    }

    /// The same load for the length of the warm-up, with nothing that would leave a trace on the run itself.
    pub fn for_warmup(&self) -> Self {
        Self { duration: Some(self.warmup), count: None, churn: 0.0, ..self.clone() }
    }
}
