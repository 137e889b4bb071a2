//! What a benchmark measured: the `--json` document, its text for a terminal, and how two benchmarks are compared.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::load_test::repeat::{Column, Figure, Measurement};
use crate::load_test::results::write_provenance;
use crate::load_test::statistics::Spread;
use crate::support::provenance::Provenance;
use crate::support::terminal::{Palette, counted, escape, thousands};
use crate::support::units::{nanoseconds, short};

/// Most programs route one message at a time, so that time decides which source is faster.
pub const DECIDING_FIGURE: Figure<BenchResult> = Figure {
    path: "ns_per_message",
    higher_is_better: false,
    column: Column { heading: "Time to route", read: |bench| bench.ns_per_message, format: nanoseconds },
};

/// What `--json` prints. Times are medians.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BenchResult {
    #[serde(flatten)]
    pub provenance: Provenance,
    pub source: String,
    pub seed: u64,
    pub bindings: usize,
    /// In one cycle.
    pub messages: usize,
    pub distinct_keys: usize,
    pub threads: usize,
    /// On each thread.
    pub ns_per_message: f64,
    pub ns_per_message_batched: f64,
    /// Of all threads together.
    pub messages_per_second: f64,
    pub messages_per_second_batched: f64,
    pub deliveries_per_message: f64,
    /// `None` for a topology without bindings, as are the next two.
    pub bind_ns: Option<f64>,
    pub unbind_ns: Option<f64>,
    pub bytes_per_binding: Option<f64>,
    /// Reading or generating the source, and building its routers.
    pub load_seconds: f64,
    pub spread: Spreads,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spreads {
    pub ns_per_message: Spread,
    pub ns_per_message_batched: Spread,
    pub bind_ns: Option<Spread>,
    pub unbind_ns: Option<Spread>,
}

impl BenchResult {
    /// A word on passes that disagree, for a benchmark that has no other rounds to show its noise.
    pub fn noise_warning(&self) -> Option<String> {
        (self.spread.ns_per_message.is_noisy() || self.spread.ns_per_message_batched.is_noisy())
            .then(|| "the passes differ widely; close other programs, or raise --passes and --pass-time".into())
    }
}

impl Measurement for BenchResult {
    const COLUMNS: &[Column<Self>] = &[
        Column { heading: "In batches", read: |bench| bench.ns_per_message_batched, format: nanoseconds },
        Column { heading: "To bind", read: |bench| bench.bind_ns.unwrap_or(0.0), format: nanoseconds },
        Column { heading: "Bindings", read: |bench| bench.bindings as f64, format: |count| thousands(count as u64) },
    ];

    fn finished(self) -> Result<Self> {
        Ok(self)
    }

    fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    fn target(&self) -> String {
        "routing alone".into()
    }

    fn load(&self) -> String {
        format!("{}, no queues and no payloads", counted(self.threads, "thread"))
    }

    fn caveat(&self) -> Option<&'static str> {
        Some("These are the times of Leveret's router. They do not predict a broker's: measure one with `run --uri`.")
    }

    fn fan_out(&self) -> f64 {
        self.deliveries_per_message
    }

    fn warnings(&self) -> Vec<String> {
        const ALL_MISSES: &str =
            "no message reached a queue, so these are the times of misses; `leveret route --explain` says why";
        Vec::from_iter((self.deliveries_per_message == 0.0).then(|| ALL_MISSES.into()))
    }

    fn failures(&self) -> &[String] {
        &[]
    }
}

impl fmt::Display for BenchResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bindings, messages, keys, threads] = [
            counted(self.bindings, "binding"),
            counted(self.messages, "message"),
            counted(self.distinct_keys, "distinct key"),
            counted(self.threads, "thread"),
        ];
        writeln!(f, "{}: {bindings}; {messages} with {keys}; {threads}\n", escape(&self.source))?;
        writeln!(f, "{:<22}{:>9}   {:<22}{:>10}", "", "median", "middle half", "messages/s")?;
        for (label, spread, rate) in [
            ("Route one message", Some(self.spread.ns_per_message), Some(self.messages_per_second)),
            ("  in batches of 256", Some(self.spread.ns_per_message_batched), Some(self.messages_per_second_batched)),
            ("Bind, made visible", self.spread.bind_ns, None),
            ("Unbind, made visible", self.spread.unbind_ns, None),
        ] {
            let Some(Spread { p25, median, p75, .. }) = spread else { continue };
            let middle = format!("{} to {}", nanoseconds(p25), nanoseconds(p75));
            let row = format!(
                "{label:<22}{:>9}   {middle:<22}{:>10}",
                nanoseconds(median),
                rate.map(short).unwrap_or_default()
            );
            writeln!(f, "{}", row.trim_end())?;
        }
        writeln!(f, "\n{:<22}{:>9.2}", "Queues per message", self.deliveries_per_message)?;
        if let Some(bytes) = self.bytes_per_binding {
            writeln!(f, "{:<22}{:>9}", "Bytes per binding", thousands(bytes.round() as u64))?;
        }
        writeln!(f, "{:<22}{:>9}\n", "Loaded in", nanoseconds(self.load_seconds * 1e9))?;
        write_provenance(f, Palette::stdout(), &self.provenance, None)
    }
}
