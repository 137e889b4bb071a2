//! What a run measured: the `--json` document, and all that the summary, the report and `compare` show.

use serde::{Deserialize, Serialize};

use super::caveats::Caveats;
use super::per_queue::PerQueue;
use crate::input::scenario::Phase;
use crate::support::provenance::Provenance;
use crate::support::terminal::{counted, thousands};
use crate::support::units::short;

/// How many entries each ranked list keeps.
pub const LISTED: usize = 20;

/// Past this many queues, `per_queue` has those that the scenario names and the busiest.
pub const MOST_QUEUES: usize = 1000;

/// One run. Counts named after messages count publishes; those in [`Copies`] count one per queue reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunResult {
    #[serde(flatten)]
    pub provenance: Provenance,
    /// The file or preset that was loaded.
    pub source: String,
    /// `engine`, or the addresses of the broker's nodes.
    pub target: String,
    pub seed: u64,

    pub exchanges: u64,
    pub queues: u64,
    pub bindings: u64,
    /// Bindings that at least one published message matched.
    pub bindings_hit: u64,
    /// Messages in the cycle that publishers repeat.
    pub cycle: u64,

    pub publishers: usize,
    /// Threads. `per_queue` tells how many consumers each queue had.
    pub consumers: usize,
    /// `None` against a broker.
    pub workers: Option<usize>,
    /// The most messages handed over in one call.
    pub batch: usize,
    /// Mean payload size in bytes.
    pub size: usize,
    /// The mean rate asked for; `None` when flat out.
    pub rate: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<PlayedPhase>,

    pub published: u64,
    pub unroutable: u64,
    #[serde(flatten)]
    pub copies: Copies,
    /// The run ended early; a warning says why.
    pub partial: bool,
    /// Whether the publishers kept to `rate`, and the queues passed it on with no drops or growing backlog. `None`
    /// when flat out.
    pub rate_held: Option<bool>,
    /// Why `rate_held` is false.
    pub shortfall: Option<Shortfall>,

    /// From the first publish to the last delivery.
    pub seconds: f64,
    /// This process's CPU time over `seconds`. Against a broker, that is the generator's own.
    pub cpu_seconds: f64,
    pub messages_per_second: f64,
    pub deliveries_per_second: f64,
    /// From when each message was due, or, flat out, from when it was offered.
    pub latency_ns: Latency,
    /// From when each message was really sent. `None` flat out, and if no delivery told when it was sent.
    pub uncorrected_latency_ns: Option<Latency>,
    pub churn: Option<Churn>,

    /// What to know before trusting the figures, the gravest first.
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub caveats: Caveats,
    /// Checks and limits that failed. Any entry makes the exit status 1.
    pub failures: Vec<String>,

    pub per_queue: PerQueue,
    /// The queues with the most deliveries.
    pub hottest_queues: Vec<QueueResult>,
    /// The queues with the highest sampled depth.
    pub deepest_queues: Vec<QueueResult>,
    /// The queues with the most lost, duplicated, reordered or misrouted copies.
    pub faulty_queues: Vec<QueueResult>,
    /// What publishers waited for, the longest wait first.
    pub held_back: Vec<HeldBack>,
    /// The keys most often unroutable.
    pub unroutable_keys: Vec<UnroutableKey>,
    /// The first of the `bindings - bindings_hit` bindings that no message matched.
    pub bindings_never_hit: Vec<IdleBinding>,
    pub timeline: Vec<Interval>,
}

impl RunResult {
    /// What the messages went through: `in-process engine`, or such as `RabbitMQ 4.2.5 at amqp://localhost:5672`.
    pub fn describe_target(&self) -> String {
        match &self.provenance.broker_version {
            Some(version) => format!("{version} at {}", self.target),
            None => "in-process engine".into(),
        }
    }

    /// Such as `1 publisher, 1 consuming thread, 64-byte payloads, flat out`.
    pub fn describe_load(&self) -> String {
        let threads = [
            (Some(self.publishers), "publisher"),
            (self.workers, "routing thread"),
            (Some(self.consumers), "consuming thread"),
        ];
        let threads: Vec<_> = threads.into_iter().filter_map(|(count, noun)| Some(counted(count?, noun))).collect();
        let pace = match (self.rate, self.phases.len()) {
            (None, _) => "flat out".into(),
            (Some(rate), 0 | 1) => format!("{}/s", short(rate)),
            (Some(rate), phases) => format!("{phases} phases at a mean of {}/s", short(rate)),
        };
        format!("{}, {}-byte payloads, {pace}", threads.join(", "), thousands(self.size as u64))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlayedPhase {
    pub rate: f64,
    pub seconds: f64,
}

impl From<&Phase> for PlayedPhase {
    fn from(phase: &Phase) -> Self {
        Self { rate: phase.rate, seconds: phase.duration.as_secs_f64() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortfall {
    /// The publishers fell behind their schedule.
    Publishing,
    /// Copies were dropped, or dead-lettered before a consumer was free.
    Drops,
    /// A backlog kept growing.
    Backlog,
}

/// What became of the copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Copies {
    /// What the topology's rules call for.
    pub expected: u64,
    /// Everything received: retries, dead letters, duplicated and misrouted copies, and what was read at the end.
    pub delivered: u64,
    /// Accepted by a consumer.
    pub processed: u64,
    /// Left in a queue that nobody reads.
    pub parked: u64,
    /// Left in any other queue when the scenario ended.
    pub queued: u64,
    /// Still held back by a delayed exchange when the scenario ended.
    pub delayed: u64,
    /// Dead letters that no queue took, and that an at-least-once queue therefore still holds.
    pub held_dead_letters: u64,
    /// Passed on to a dead-letter exchange, and from there to some queue. It counts each time.
    pub dead_lettered: u64,
    /// Gone from a queue unprocessed: from its head, by expiry, or rejected with nowhere to go.
    pub dropped: u64,
    /// Refused by a reject-publish queue.
    pub rejected: u64,
    /// Not received, and of a message that the broker never confirmed.
    pub unconfirmed: u64,
    /// Expected, and none of the above.
    pub lost: u64,
    pub duplicated: u64,
    /// Received after a later message from the same publisher.
    pub reordered: u64,
    /// Received from a queue that should not have had it.
    pub misrouted: u64,
}

impl Copies {
    /// The four kinds of fault, by name.
    pub fn faults(&self) -> [(&'static str, u64); 4] {
        [
            ("lost", self.lost),
            ("duplicated", self.duplicated),
            ("reordered", self.reordered),
            ("misrouted", self.misrouted),
        ]
    }

    /// Such as `2 lost, 1 duplicated`; empty if there are none.
    pub fn list_faults(&self) -> String {
        list_counts(self.faults())
    }

    /// Deliveries while the scenario lasted.
    pub fn received(&self) -> u64 {
        self.delivered - self.parked - self.queued
    }

    /// Dropped, expired or refused for good.
    pub fn gone(&self) -> u64 {
        self.dropped + self.rejected
    }

    pub fn fault_count(&self) -> u64 {
        self.faults().iter().map(|(_, count)| count).sum()
    }
}

/// The counts that are not zero, each before its name.
pub fn list_counts(counts: impl IntoIterator<Item = (&'static str, u64)>) -> String {
    let listed = counts.into_iter().filter(|&(_, count)| count > 0);
    listed.map(|(name, count)| format!("{} {name}", thousands(count))).collect::<Vec<_>>().join(", ")
}

impl std::ops::AddAssign for Copies {
    fn add_assign(&mut self, other: Self) {
        self.expected += other.expected;
        self.delivered += other.delivered;
        self.processed += other.processed;
        self.parked += other.parked;
        self.queued += other.queued;
        self.delayed += other.delayed;
        self.held_dead_letters += other.held_dead_letters;
        self.dead_lettered += other.dead_lettered;
        self.dropped += other.dropped;
        self.rejected += other.rejected;
        self.unconfirmed += other.unconfirmed;
        self.lost += other.lost;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.misrouted += other.misrouted;
    }
}

/// Nanoseconds until delivery.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Latency {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
    pub mean: f64,
    /// How many deliveries were timed. With none, the figures above are zero.
    pub samples: u64,
    /// One message in this many was timed.
    pub sampled_one_in: u64,
    /// The run was flat out, so these figures are queueing under saturation.
    pub saturated: bool,
    pub curve: Vec<Percentile>,
}

/// A point on the latency curve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Percentile {
    /// From 0 to 100.
    pub percentile: f64,
    pub ns: u64,
}

/// Binds and unbinds made during the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Churn {
    /// Changes a second asked for.
    pub rate: f64,
    pub changes: u64,
    pub changes_per_second: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueResult {
    pub vhost: String,
    pub name: String,
    /// The greatest depth sampled, so a lower bound.
    pub peak_depth: u64,
    #[serde(flatten)]
    pub copies: Copies,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeldBack {
    /// For example `queue "audit" was full`.
    pub cause: String,
    /// Mean over the publishers.
    pub seconds: f64,
    /// It is a limit of the engine's, and RabbitMQ would have taken the messages.
    #[serde(default)]
    pub engine_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnroutableKey {
    pub vhost: String,
    pub exchange: String,
    pub routing_key: String,
    pub messages: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdleBinding {
    pub vhost: String,
    pub source: String,
    pub destination: String,
    pub routing_key: String,
    /// As JSON; empty when there are none.
    pub arguments: String,
}

/// A stretch of the run, from the end of the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// When it ended, from the start of the run.
    pub seconds: f64,
    pub messages_per_second: f64,
    pub deliveries_per_second: f64,
    /// Copies waiting at its end.
    pub depth: u64,
}
