//! How a run is to go, with flags, scenario and defaults already reconciled.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use crate::input::scenario::limits::{MAX_CAPACITY, MAX_COUNT, MAX_PAYLOAD_BYTES, MAX_THREADS, RATES};
use crate::input::scenario::{Allowance, Arrival, Consumers, Phase};
use crate::input::traffic::Purpose;
use crate::support::terminal::thousands;

/// How long a run lasts if nothing says otherwise.
pub const DEFAULT_DURATION: Duration = Duration::from_secs(3);

/// The bytes that messages may take if nothing says otherwise.
pub const DEFAULT_MEMORY: u64 = 2_000_000_000;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Publishing ends after this long or after `count` messages, whichever comes first.
    pub duration: Option<Duration>,
    pub count: Option<u64>,
    pub warmup: Duration,
    /// How long consumers may keep their pace after publishing ends. `None` leaves it to the driver.
    pub drain: Option<Duration>,
    /// Messages a second in all, or their mean over the phases; `None` is flat out.
    pub rate: Option<f64>,
    /// Empty if the rate never changes.
    pub phases: Vec<Phase>,
    pub arrival: Arrival,
    pub publishers: usize,
    pub consumers: usize,
    /// `None` leaves it to the backend.
    pub batch: Option<usize>,
    /// Overrides the payload sizes of the traffic.
    pub size: Option<usize>,
    /// Binding changes a second.
    pub churn: f64,
    /// What the flags say about each queue's consumers. The plan adds what the scenario says.
    pub queues: Vec<Consumers>,
    /// For queues that have no limit of their own.
    pub queue_capacity: Option<usize>,
    pub max_p99: Option<Duration>,
    pub min_rate: Option<f64>,
    pub max_dropped: Option<Allowance>,
    /// In bytes. `budget` shares it out.
    pub memory: u64,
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
            drain: None,
            rate: None,
            phases: Vec::new(),
            arrival: Arrival::Steady,
            publishers: 1,
            consumers: 1,
            batch: None,
            size: None,
            churn: 0.0,
            queues: Vec::new(),
            queue_capacity: None,
            max_p99: None,
            min_rate: None,
            max_dropped: None,
            memory: DEFAULT_MEMORY,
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
            ("count", self.count, 1, MAX_COUNT),
            ("publishers", Some(wide(self.publishers)), 1, MAX_THREADS),
            ("consumers", Some(wide(self.consumers)), 1, MAX_THREADS),
            ("workers", self.engine.workers.map(wide), 0, MAX_THREADS),
            ("batch", self.batch.map(wide), 1, 65_536),
            ("size", self.size.map(wide), 0, MAX_PAYLOAD_BYTES),
            ("queue-capacity", self.queue_capacity.map(wide), 1, MAX_CAPACITY),
            ("memory", Some(self.memory), 10_000_000, 1_000_000_000_000),
        ] {
            let allowed = value.is_none_or(|value| (least..=most).contains(&value));
            ensure!(allowed, "--{flag} must be from {} to {}", thousands(least), thousands(most));
        }
        let tunes_engine = self.engine.workers.is_some() || self.engine.busy_poll || self.queue_capacity.is_some();
        ensure!(
            !tunes_engine || self.purpose == Purpose::Engine,
            "--workers, --queue-capacity and --busy-poll are the engine's, and this run is against a broker \
             (--uri or LEVERET_URI)"
        );
        let steady_rate = self.rate.filter(|_| self.phases.is_empty());
        ensure!(steady_rate.is_none_or(|rate| RATES.contains(&rate)), "--rate must be from 0.001 to 10G");
        ensure!(self.churn == 0.0 || RATES.contains(&self.churn), "--churn must be 0, or from 0.001 to 10G");
        ensure!(self.duration != Some(Duration::ZERO), "--duration must be more than zero");
        Phase::check_all(&self.phases).map_err(|cause| anyhow!("--phase: {cause}"))
    }

    /// The rates to keep, in order. There are none flat out.
    pub fn schedule(&self) -> Vec<Phase> {
        match self.rate {
            Some(rate) if self.phases.is_empty() => {
                vec![Phase { rate, duration: self.duration.unwrap_or(Duration::MAX) }]
            }
            _ => self.phases.clone(),
        }
    }

    pub fn busiest_rate(&self) -> Option<f64> {
        self.schedule().iter().map(|phase| phase.rate).reduce(f64::max)
    }

    /// The same load at one rate throughout, or flat out.
    pub fn at_rate(&self, rate: Option<f64>) -> Self {
        Self { rate, phases: Vec::new(), ..self.clone() }
    }

    /// The same load with each rate multiplied by `factor`.
    pub fn scaled(mut self, factor: f64) -> Result<Self> {
        self.rate = self.rate.map(|rate| rate * factor);
        self.phases.iter_mut().for_each(|phase| phase.rate *= factor);
        let is_allowed = |phase: &Phase| phase.rate == 0.0 || RATES.contains(&phase.rate);
        ensure!(self.schedule().iter().all(is_allowed), "--scale must leave every rate from 0.001 to 10G");
        Ok(self)
    }

    /// The opening load for the length of the warm-up, with nothing that would leave a trace on the run itself.
    pub fn for_warmup(&self) -> Self {
        let rate = self.schedule().iter().map(|phase| phase.rate).find(|&rate| rate > 0.0);
        Self { duration: Some(self.warmup), count: None, churn: 0.0, ..self.at_rate(rate) }
    }
}
