//! Scenarios: TOML files that name a topology and describe its traffic. `docs/scenarios.md` is the reference.

mod file;
mod stream;
mod template;

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub use self::file::ScenarioFile;
use self::stream::Stream;
use self::template::Draws;
pub use crate::messages::MAX_PAYLOAD_BYTES;
use crate::messages::Publish;

/// A scenario file, checked against its topology.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub load: Load,
    pub consumers: Vec<SlowConsumer>,
    streams: Vec<Stream>,
    weights: Option<WeightedIndex<f64>>,
    cycle: usize,
    file: ScenarioFile,
}

/// The scenario's values for the flags of `run`. A flag that is given overrides its field.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    pub duration: Option<Duration>,
    pub count: Option<u64>,
    pub warmup: Option<Duration>,
    pub rate: Option<f64>,
    pub arrival: Arrival,
    pub publishers: Option<usize>,
    pub consumers: Option<usize>,
    pub workers: Option<usize>,
    pub size: Option<usize>,
    pub churn: Option<f64>,
    pub max_p99: Option<Duration>,
    pub min_rate: Option<f64>,
}

/// How messages are spread over time. The mean rate is the same for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arrival {
    /// Evenly spaced.
    #[default]
    Steady,
    /// Independent of each other, as from many users.
    Poisson,
    /// This many fall due at once.
    Burst(NonZeroU32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlowConsumer {
    pub queue: String,
    pub pace: Pace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Spends this long on each message.
    Delay(Duration),
    /// Reads nothing until publishing has ended.
    Stalled,
}

impl Scenario {
    pub(crate) fn file(&self) -> &ScenarioFile {
        &self.file
    }

    pub fn has_streams(&self) -> bool {
        !self.streams.is_empty()
    }

    /// One cycle of the streams' messages, each with its payload size if its stream sets one.
    pub fn messages(&self, seed: u64) -> impl Iterator<Item = Result<(Publish, Option<u32>)>> {
        let mut draws = Draws { rng: SmallRng::seed_from_u64(seed), sequence: 0 };
        (0..self.cycle).map_while(move |sequence| {
            draws.sequence = sequence;
            let stream = &self.streams[draws.rng.sample(self.weights.as_ref()?)];
            Some(stream.draw(&mut draws).map_err(|error| self.file.error_at(stream.span(), format_args!("{error:#}"))))
        })
    }
}
