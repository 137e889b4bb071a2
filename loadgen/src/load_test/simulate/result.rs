//! What a simulation found: the `--json` document.

use serde::{Deserialize, Serialize};

use crate::load_test::results::per_queue::{HELD_DEAD_LETTERS, PARKED, PerQueue};
use crate::load_test::results::{Caveats, PlayedPhase};
use crate::support::provenance::Provenance;

pub const CAVEAT: &str = "Only consumers take time here: check that a broker carries these rates with `run --uri`.";

/// Counts named after messages count publishes; the others count copies, one for each queue reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Simulation {
    #[serde(flatten)]
    pub provenance: Provenance,
    pub source: String,
    pub seed: u64,
    /// The rates that were played, and for how long.
    pub phases: Vec<PlayedPhase>,

    pub published: u64,
    pub unroutable: u64,
    /// The copies that the published messages made.
    pub expected: u64,
    /// Deliveries to consumers, rejected and repeated ones included.
    pub delivered: u64,
    pub dead_lettered: u64,
    /// These five are how copies ended.
    pub processed: u64,
    pub parked: u64,
    pub dropped: u64,
    pub held_dead_letters: u64,
    pub queued: u64,

    /// Simulated time until publishing ended, and until nothing moved any more.
    pub publishing_seconds: f64,
    pub seconds: f64,
    /// It stopped before that; a warning or a failure says why.
    pub partial: bool,
    /// The queue whose rejected messages come back to it for ever.
    pub endless_loop: Option<String>,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub caveats: Caveats,
    /// Any entry makes the exit status 1.
    pub failures: Vec<String>,
    pub per_queue: PerQueue,
}

impl Simulation {
    pub fn fates(&self) -> [(&'static str, u64); 5] {
        [
            ("processed", self.processed),
            (PARKED, self.parked),
            ("dropped", self.dropped),
            (HELD_DEAD_LETTERS, self.held_dead_letters),
            ("still queued", self.queued),
        ]
    }
}
