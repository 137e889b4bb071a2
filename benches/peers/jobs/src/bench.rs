//! Scales every measurement down for a smoke test.

use std::time::Duration;

use anyhow::{Context, Result};
use leveret_loadgen::input::presets::Preset;
use serde::{Deserialize, Serialize};

/// How thoroughly to measure.
#[derive(Serialize, Deserialize)]
pub struct Bench {
    pub quick: bool,
}

impl Bench {
    pub fn rounds(&self, full: usize) -> usize {
        if self.quick { 1 } else { full }
    }

    pub fn millis(&self, full: u64) -> Duration {
        Duration::from_millis(if self.quick { full.div_ceil(10) } else { full })
    }

    /// A number of bindings, queues or messages.
    pub fn count(&self, full: usize) -> usize {
        if self.quick && full > 1000 { full / 50 } else { full }
    }

    pub fn preset(&self, name: &str) -> Result<Preset> {
        let preset = Preset::named(name).with_context(|| format!("no preset {name}"))?;
        preset.resized(self.count(preset.size))
    }
}
