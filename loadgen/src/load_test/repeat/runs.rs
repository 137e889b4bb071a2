//! How load tests are compared with one another.

use anyhow::{Result, bail};

use super::result::{Column, EndedEarly, Figure, Measurement};
use crate::load_test::plan::Settings;
use crate::load_test::results::{Caveats, IN_PROCESS, RunResult};
use crate::support::provenance::Provenance;
use crate::support::units::{nanoseconds, short};

const THROUGHPUT: Column<RunResult> =
    Column { heading: "Messages/s", read: |run| run.messages_per_second, format: short };
const MEDIAN_LATENCY: Column<RunResult> =
    Column { heading: "p50 latency", read: |run| run.latency_ns.p50 as f64, format: nanoseconds };

/// Flat out, the faster source moves more messages. At a fixed rate every source moves as many, so the faster one is the
/// one that delivers them sooner.
pub fn deciding_figure(loads: &[Settings]) -> Result<Figure<RunResult>> {
    if loads.iter().all(|load| load.rate.is_none()) {
        Ok(Figure { path: "messages_per_second", higher_is_better: true, column: THROUGHPUT })
    } else if loads.iter().all(|load| load.rate.is_some()) {
        Ok(Figure { path: "latency_ns.p50", higher_is_better: false, column: MEDIAN_LATENCY })
    } else {
        bail!("some of the sources have a rate and others run flat out, so no figure compares them; give all a --rate")
    }
}

impl Measurement for RunResult {
    const COLUMNS: &[Column<Self>] = &[
        THROUGHPUT,
        Column { heading: "Deliveries/s", read: |run| run.deliveries_per_second, format: short },
        MEDIAN_LATENCY,
        Column { heading: "p99 latency", read: |run| run.latency_ns.p99 as f64, format: nanoseconds },
    ];

    fn finished(self) -> Result<Self> {
        if self.partial { Err(EndedEarly([self.warnings, self.failures].concat().join("; ")).into()) } else { Ok(self) }
    }

    fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    fn target(&self) -> String {
        self.describe_target()
    }

    fn load(&self) -> String {
        self.describe_load()
    }

    fn caveat(&self) -> Option<&'static str> {
        self.workers.map(|_| IN_PROCESS)
    }

    fn fan_out(&self) -> f64 {
        self.copies.expected as f64 / self.published.max(1) as f64
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    fn caveats(&self) -> Option<&Caveats> {
        Some(&self.caveats)
    }

    fn failures(&self) -> &[String] {
        &self.failures
    }
}
