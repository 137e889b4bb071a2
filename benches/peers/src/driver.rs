//! Leveret's side of the end-to-end comparisons: the driver of `leveret run`, with its checks.

use anyhow::{Result, ensure};
use leveret_jobs::setup::CAPACITY;
use leveret_loadgen::input::Source;
use leveret_loadgen::input::traffic::Traffic;
use leveret_loadgen::load_test::backends::engine;
use leveret_loadgen::load_test::plan::{EngineSettings, Plan, Settings};
use leveret_loadgen::load_test::results::RunResult;

use crate::baseline::pacing::Schedule;

pub const LEVERET: &str = "Leveret";
pub const INLINE: &str = "Leveret, 0 workers";

/// As `--queue-capacity`, with the capacity that the pipelines have.
pub fn equal_capacity() -> Settings {
    Settings { queue_capacity: Some(CAPACITY), ..Settings::default() }
}

/// The same with `--workers 0`.
pub fn inline() -> Settings {
    Settings { engine: EngineSettings { workers: Some(0), ..EngineSettings::default() }, ..equal_capacity() }
}

pub struct Driver<'a> {
    plan: Plan<'a>,
    settings: Settings,
}

impl<'a> Driver<'a> {
    pub fn new(source: &'a Source, traffic: &'a Traffic, settings: Settings) -> Result<Self> {
        Ok(Self { plan: Plan::new(source, traffic, &settings)?, settings })
    }

    pub fn run(&self, Schedule { warmup, length, rate }: Schedule) -> Result<RunResult> {
        let settings = Settings { warmup, duration: Some(length), rate, ..self.settings.clone() };
        let result = engine::follow(&self.plan, &settings)?.result;
        ensure!(result.failures.is_empty(), "{}", result.failures.join("; "));
        Ok(result)
    }
}
