//! Shares out the memory that `--memory` allows, and refuses a load that cannot keep to it.

use anyhow::{Result, ensure};

use super::Plan;
use super::settings::Settings;
use crate::input::scenario::limits::MAX_THREADS;
use crate::support::terminal::{counted, thousands};
use crate::support::units::short;

/// What a message takes beside its payload.
const ENVELOPE_BYTES: u64 = 192;

/// What each of its copies takes at most.
const COPY_BYTES: u64 = 64;

/// What a publisher takes in each vhost before it has sent anything.
const IDLE_PUBLISHER_BYTES: u64 = 4096;

/// What the ledger takes to account for one publisher's messages to one queue. The ledger asserts that this is enough.
pub const LANE_BYTES: usize = 24;

/// A run ends only when all that is in flight has been routed, so that is kept to about this many copies.
const COPIES_IN_FLIGHT: u64 = 1 << 24;

/// A batch holds about this much payload at most.
const BATCH_BYTES: u64 = 1 << 20;

/// Half is for the queues, a quarter for messages on their way there, and a quarter for the accounts.
#[derive(Clone, Copy)]
pub struct Budget {
    memory: u64,
    payload_bytes: u64,
    fan_out: u64,
    /// A message's copies share an envelope, and each dead letter has its own.
    copies_per_envelope: u64,
    publishers: u64,
}

impl Budget {
    pub fn new(plan: &Plan, settings: &Settings) -> Self {
        Self {
            memory: settings.memory,
            payload_bytes: plan.mean_size() as u64,
            fan_out: plan.fan_out().max(1) as u64,
            copies_per_envelope: if plan.has_dead_letters() { 1 } else { plan.fan_out().max(1) as u64 },
            publishers: settings.publishers as u64,
        }
    }

    /// The same for messages whose payloads are only counted, not made.
    pub fn without_payloads(self) -> Self {
        Self { payload_bytes: 64, ..self }
    }

    pub fn check(plan: &Plan, settings: &Settings) -> Result<()> {
        let (publishers, quarter) = (settings.publishers as u64, settings.memory / 4);
        let too_much = |what: String, bytes: u64| {
            format!(
                "{} {what} would need a --memory of {}, and it is {}; raise it, or lower --publishers",
                counted(settings.publishers, "publisher"),
                short(4.0 * bytes as f64),
                short(settings.memory as f64)
            )
        };
        let largest = plan.sizes().max().unwrap_or(0) as u64;
        let in_flight = 2 * publishers * largest;
        let what = format!("with a --size of {} bytes", thousands(largest));
        ensure!(in_flight <= quarter, "{} or --size", too_much(what, in_flight));

        let reached = (0..plan.queues.len()).filter(|&queue| !plan.expectations.list(queue).is_empty()).count();
        let each = (reached * LANE_BYTES) as u64 + plan.vhosts.len() as u64 * IDLE_PUBLISHER_BYTES;
        let what = format!("to {} in {}", counted(reached, "queue"), counted(plan.vhosts.len(), "vhost"));
        ensure!(publishers * each <= quarter, too_much(what, publishers * each));

        let pools = plan.queues.iter().filter(|queue| queue.role.pool().is_some()).count() as u64;
        ensure!(pools <= MAX_THREADS, "at most {MAX_THREADS} queues can have slow, competing or rejecting consumers");
        let workers = settings.engine.workers.unwrap_or(0) * plan.vhosts.len();
        ensure!(
            workers as u64 <= MAX_THREADS,
            "--workers counts for each of the {}, and {MAX_THREADS} in all is the limit",
            counted(plan.vhosts.len(), "vhost")
        );
        Ok(())
    }

    fn messages_in(&self, bytes: u64) -> u64 {
        (bytes / (self.payload_bytes + ENVELOPE_BYTES)).max(1)
    }

    /// The copies that all queues may hold before publishers wait.
    pub fn queued_copies(&self) -> u64 {
        self.messages_in(self.memory / 2)
    }

    /// Whether there is no going on with this many copies queued, in all and in the deepest queue.
    pub fn is_overrun(&self, copies: u64, deepest: u64) -> bool {
        let messages = (copies / self.copies_per_envelope).max(deepest);
        messages > self.messages_in(self.memory / 4 * 3) || copies > self.memory / COPY_BYTES
    }

    /// The messages that each publisher may have sent and not seen queued. As many again may be in its batch.
    pub fn in_flight(&self) -> usize {
        let in_all = self.messages_in(self.memory / 8).min(COPIES_IN_FLIGHT / self.fan_out);
        (in_all / self.publishers).max(1) as usize
    }

    /// The batch size, given the one that small messages would have.
    pub fn batch(&self, usual: usize) -> usize {
        ((BATCH_BYTES / self.payload_bytes) as usize).min(self.in_flight()).clamp(1, usual)
    }
}
