//! Writing [`Metrics`] in Prometheus's text format.
//!
//! Each field of the statistics becomes one metric, named `leveret_<kind>_<field>`, with a sample for each exchange or
//! queue. A count of events is a counter and gets the suffix `_total`. Every other field is a gauge.

use super::{EngineStats, ExchangeStats, Field, Metrics, QueueStats, is_gauge};
use std::fmt::Write;
use std::sync::Arc;

impl Metrics {
    /// The counters in Prometheus's text format, with the [age of each queue's oldest
    /// message](crate::Engine::oldest_age).
    ///
    /// ```
    /// let engine = leveret::Engine::start()?;
    /// engine.declare_queue("jobs")?;
    /// engine.publish("", "jobs", ())?;
    /// assert!(engine.metrics().to_prometheus().contains("\nleveret_queue_depth{queue=\"jobs\"} 1\n"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_prometheus(&self) -> String {
        let mut text = String::new();
        write_metrics(&mut text, "engine", EngineStats::FIELDS, &[(String::new(), &self.engine)]);
        write_metrics(&mut text, "exchange", ExchangeStats::FIELDS, &labelled("exchange", &self.exchanges));
        write_metrics(&mut text, "queue", QueueStats::FIELDS, &labelled("queue", &self.queues));
        text.push_str("# TYPE leveret_queue_oldest_age_seconds gauge\n");
        for (label, age) in labelled("queue", &self.oldest_ages) {
            let _ = writeln!(text, "leveret_queue_oldest_age_seconds{label} {}", age.as_secs_f64());
        }
        text
    }
}

fn labelled<'a, S>(kind: &str, rows: &'a [(Arc<str>, S)]) -> Vec<(String, &'a S)> {
    let escaped = |name: &str| name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    rows.iter().map(|(name, stats)| (format!("{{{kind}=\"{}\"}}", escaped(name)), stats)).collect()
}

/// Writes a metric for each field, with a sample for each row.
fn write_metrics<S: Copy>(text: &mut String, kind: &str, fields: &[Field<S>], rows: &[(String, &S)]) {
    for &(field, read) in fields {
        let (suffix, metric_type) = if is_gauge(field) { ("", "gauge") } else { ("_total", "counter") };
        // Writing to a `String` cannot fail.
        let _ = writeln!(text, "# TYPE leveret_{kind}_{field}{suffix} {metric_type}");
        for &(ref label, &(mut stats)) in rows {
            let _ = writeln!(text, "leveret_{kind}_{field}{suffix}{label} {}", read(&mut stats));
        }
    }
}
