//! Counters. They can be read at any time, always add up, and are exact once the engine is at rest.

use super::counters::Count;
use std::fmt::Write;
use std::sync::Arc;

/// What an engine has done. The first five count messages, and the rest count copies as [`QueueStats`] does, those of
/// deleted queues included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EngineStats {
    /// Messages that routing has dealt with: `routed + unroutable`. Those still in a ring do not count yet.
    pub published: u64,
    /// Those that were bound for a queue at least.
    pub routed: u64,
    /// Those that were bound for none.
    pub unroutable: u64,
    /// Messages that a call failed on, and routed ones that all their queues rejected.
    pub refused: u64,
    /// Published messages that came through a ring. Their publishers routed the others.
    pub routed_by_workers: u64,
    /// Copies that queues accepted: `delivered + dead_lettered + dropped + held + depth`.
    pub enqueued: u64,
    /// Received for good.
    pub delivered: u64,
    /// Passed on to another queue as dead letters.
    pub dead_lettered: u64,
    /// Gone without having been processed.
    pub dropped: u64,
    /// Refused by full queues.
    pub rejected: u64,
    /// How often one was put back.
    pub requeued: u64,
    /// With a shared consumer now, or waiting for a retry.
    pub held: u64,
    /// Queued now.
    pub depth: u64,
}

/// The messages that came to one exchange.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeStats {
    /// Published to it, and dealt with by routing: `routed + unroutable`.
    pub published: u64,
    /// Those that were bound for a queue at least.
    pub routed: u64,
    /// Those that were bound for none.
    pub unroutable: u64,
    /// Messages for it that a call failed on, and routed ones that all their queues rejected.
    pub refused: u64,
    /// Copies of its published messages that full queues refused.
    pub rejected: u64,
    /// Messages that came by another way: through a binding, as to an alternate, or as dead letters.
    pub passed: u64,
}

/// The messages that were bound for one queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Accepted: `delivered + dead_lettered + dropped + held + depth`.
    pub enqueued: u64,
    /// Received for good: by a [`Consumer`](crate::Consumer), or acknowledged.
    pub delivered: u64,
    /// Given up on, and routed to a queue by the dead-letter exchange. One that
    /// [`RejectPublishDlx`](crate::Overflow::RejectPublishDlx) passes on so counts as enqueued, and not as rejected.
    pub dead_lettered: u64,
    /// Purged, or given up on with no queue to go to: overflowed, expired, rejected or put back too often.
    pub dropped: u64,
    /// Refused when it was full.
    pub rejected: u64,
    /// How often a message was put back.
    pub requeued: u64,
    /// With a shared consumer now, or waiting for a retry.
    pub held: u64,
    /// Queued now.
    pub depth: u64,
}

impl QueueStats {
    /// Works out `delivered`. Counts that were read a moment apart are cut to fit.
    pub(super) fn balanced(mut self) -> Self {
        self.delivered = self.enqueued;
        for part in [&mut self.depth, &mut self.held, &mut self.dead_lettered, &mut self.dropped] {
            *part = self.delivered.min(*part);
            self.delivered -= *part;
        }
        self
    }
}

impl ExchangeStats {
    pub(super) fn read(get: impl Fn(Count) -> u64) -> Self {
        let [routed, unroutable, refused, rejected, passed] =
            [Count::Routed, Count::Unroutable, Count::Refused, Count::Rejected, Count::Passed].map(get);
        Self { published: routed + unroutable, routed, unroutable, refused, rejected, passed }
    }
}

impl EngineStats {
    pub(super) fn read(get: impl Fn(Count) -> u64, queues: impl Iterator<Item = QueueStats>) -> Self {
        let (held, depth) = queues.fold((0, 0), |(held, depth), queue| (held + queue.held, depth + queue.depth));
        let ExchangeStats { published, routed, unroutable, refused, rejected, .. } = ExchangeStats::read(&get);
        let [routed_by_workers, enqueued, dead_lettered, dropped, requeued] =
            [Count::RoutedByWorkers, Count::Enqueued, Count::DeadLettered, Count::Dropped, Count::Requeued].map(&get);
        let enqueued = enqueued + get(Count::Bounced);
        let copies = QueueStats { enqueued, delivered: 0, dead_lettered, dropped, rejected, requeued, held, depth };
        let QueueStats { delivered, dead_lettered, dropped, held, depth, .. } = copies.balanced();
        Self {
            published,
            routed,
            unroutable,
            refused,
            routed_by_workers,
            enqueued,
            delivered,
            dead_lettered,
            dropped,
            rejected,
            requeued,
            held,
            depth,
        }
    }
}

/// Every counter of an engine, with names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// The totals.
    pub engine: EngineStats,
    /// Each exchange's.
    pub exchanges: Vec<(Arc<str>, ExchangeStats)>,
    /// Each queue's.
    pub queues: Vec<(Arc<str>, QueueStats)>,
}

/// Writes a metric for each of the named fields, with a sample for each of the rows.
macro_rules! write_metrics {
    ($text:expr, $kind:literal, $rows:expr, $($field:ident)*; $($gauge:ident)*) => {
        $(write_metric($text, $kind, concat!(stringify!($field), "_total"), $rows.map(|(name, it)| (name, it.$field)));)*
        $(write_metric($text, $kind, stringify!($gauge), $rows.map(|(name, it)| (name, it.$gauge)));)*
    };
}

impl Metrics {
    /// The counters in Prometheus's text format.
    ///
    /// ```
    /// let engine = leveret::Engine::start()?;
    /// engine.declare_queue("jobs")?;
    /// engine.publish("", "jobs", ())?;
    /// assert!(engine.metrics().to_prometheus().contains("\nleveret_queue_depth{queue=\"jobs\"} 1\n"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_prometheus(&self) -> String {
        fn named<S>(rows: &[(Arc<str>, S)]) -> impl Iterator<Item = (Option<&str>, &S)> {
            rows.iter().map(|(name, stats)| (Some(&**name), stats))
        }
        let mut text = String::new();
        write_metrics!(&mut text, "engine", std::iter::once((None, &self.engine)),
            published routed unroutable refused routed_by_workers
            enqueued delivered dead_lettered dropped rejected requeued; held depth);
        write_metrics!(&mut text, "exchange", named(&self.exchanges),
            published routed unroutable refused rejected passed;);
        write_metrics!(&mut text, "queue", named(&self.queues),
            enqueued delivered dead_lettered dropped rejected requeued; held depth);
        text
    }
}

fn write_metric<'a>(text: &mut String, kind: &str, field: &str, rows: impl Iterator<Item = (Option<&'a str>, u64)>) {
    let escaped = |name: &str| name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let metric_type = if field.ends_with("_total") { "counter" } else { "gauge" };
    // Writing to a `String` cannot fail.
    let _ = writeln!(text, "# TYPE leveret_{kind}_{field} {metric_type}");
    for (name, value) in rows {
        let label = name.map(|name| format!("{{{kind}=\"{}\"}}", escaped(name))).unwrap_or_default();
        let _ = writeln!(text, "leveret_{kind}_{field}{label} {value}");
    }
}
