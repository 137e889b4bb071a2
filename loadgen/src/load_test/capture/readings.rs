//! Reads the broker's counters again and again, and turns the readings into rates.
//!
//! The management plugin refreshes its figures every five seconds, so a counter rises in steps, and the difference
//! between two readings can be off by a whole step. [`Series::rate`] therefore compares the mean of the first five
//! seconds with the mean of the last five, which are equally stale.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use serde::Deserialize;

use crate::input::management::{Client, escaped};

/// The seconds between two refreshes of the broker's statistics, unless it is configured otherwise.
pub const REFRESH: f64 = 5.0;

/// One exchange or queue at one moment. The broker leaves out a figure until it has first collected it.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Reading {
    pub consumers: Option<f64>,
    pub messages_ready: Option<f64>,
    pub messages_unacknowledged: Option<f64>,
    pub message_bytes: Option<f64>,
    #[serde(default, deserialize_with = "counters")]
    pub message_stats: Counters,
}

/// Totals since the broker started.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Counters {
    /// The messages that clients published to an exchange.
    pub publish_in: Option<f64>,
    /// The published messages that reached a queue. Dead letters are not among them.
    pub publish: Option<f64>,
    /// Deliveries of every kind, including those to `basic.get`.
    pub deliver_get: Option<f64>,
    pub deliver_no_ack: Option<f64>,
    pub get_no_ack: Option<f64>,
    pub ack: Option<f64>,
    pub redeliver: Option<f64>,
}

const EXCHANGE_COLUMNS: [&str; 2] = ["name", "message_stats.publish_in"];
const QUEUE_COLUMNS: [&str; 11] = [
    "name",
    "consumers",
    "messages_ready",
    "messages_unacknowledged",
    "message_bytes",
    "message_stats.publish",
    "message_stats.deliver_get",
    "message_stats.deliver_no_ack",
    "message_stats.get_no_ack",
    "message_stats.ack",
    "message_stats.redeliver",
];

/// Erlang writes an empty table as `[]`.
fn counters<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Counters, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    if value.is_object() {
        serde_json::from_value(value).map_err(serde::de::Error::custom)
    } else {
        Ok(Counters::default())
    }
}

#[derive(Deserialize)]
struct Item {
    name: String,
    #[serde(flatten)]
    reading: Reading,
}

/// All that was read of a vhost, by name.
#[derive(Default)]
pub struct Readings {
    pub exchanges: BTreeMap<String, Series>,
    pub queues: BTreeMap<String, Series>,
}

impl Readings {
    /// Adds a reading to each series that is already there. Any other exchange or queue is not in the definitions.
    pub fn take(&mut self, client: &Client, vhost: &str, start: Instant) -> Result<()> {
        let lists =
            [("exchanges", &EXCHANGE_COLUMNS[..], &mut self.exchanges), ("queues", &QUEUE_COLUMNS, &mut self.queues)];
        for (list, columns, all_series) in lists {
            let items: Vec<Item> = client.list(&format!("{list}/{}", escaped(vhost)), columns)?;
            let seconds = start.elapsed().as_secs_f64();
            for Item { name, reading } in items {
                if let Some(series) = all_series.get_mut(&name) {
                    series.0.push((seconds, reading));
                }
            }
        }
        Ok(())
    }
}

/// The readings of one exchange or queue, each with its time in seconds.
#[derive(Clone, Debug, Default)]
pub struct Series(pub Vec<(f64, Reading)>);

impl Series {
    pub fn seconds(&self) -> f64 {
        self.0.first().zip(self.0.last()).map_or(0.0, |((first, _), (last, _))| last - first)
    }

    /// The values of a figure, wherever the broker gave one.
    pub fn values(&self, figure: impl Fn(&Reading) -> Option<f64>) -> impl Iterator<Item = f64> {
        self.0.iter().filter_map(move |(_, reading)| figure(reading))
    }

    pub fn mean(&self, figure: impl Fn(&Reading) -> Option<f64>) -> f64 {
        mean(self.values(figure))
    }

    /// How fast a counter rose, in events a second.
    pub fn rate(&self, counter: impl Fn(&Counters) -> Option<f64>) -> f64 {
        let (mut points, mut total, mut before) = (Vec::new(), 0.0, None);
        for (seconds, reading) in &self.0 {
            // A counter appears with its first event, and falls if a queue is declared again or a node restarts.
            let now = counter(&reading.message_stats).or(before).unwrap_or(0.0);
            total += (now - before.unwrap_or(now)).max(0.0);
            before = Some(now);
            points.push((*seconds, total));
        }
        slope(&points)
    }

    /// How much a figure grew each second. It is negative if the figure fell.
    pub fn growth(&self, figure: impl Fn(&Reading) -> Option<f64>) -> f64 {
        slope(&Vec::from_iter(self.0.iter().filter_map(|(seconds, reading)| Some((*seconds, figure(reading)?)))))
    }
}

/// The slope from the mean of the first refresh period's points to the mean of the last one's.
fn slope(points: &[(f64, f64)]) -> f64 {
    let (Some((first, _)), Some((last, _))) = (points.first(), points.last()) else { return 0.0 };
    // Readings come each second at most, and the one that begins the next period may be a little early.
    let width = (REFRESH - 0.5).min((last - first) / 2.0);
    let centre = |from: f64, to: f64| {
        let within = || points.iter().filter(move |(seconds, _)| (from..=to).contains(seconds));
        (mean(within().map(|point| point.0)), mean(within().map(|point| point.1)))
    };
    let ((start, before), (end, after)) = (centre(*first, first + width), centre(last - width, *last));
    if end > start { (after - before) / (end - start) } else { 0.0 }
}

/// Zero if there are no values.
fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    if count > 0.0 { sum / count } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(seconds: u32, total: impl Fn(f64) -> Option<f64>) -> f64 {
        let reading = |ack| Reading { message_stats: Counters { ack, ..Counters::default() }, ..Reading::default() };
        Series((0..=seconds).map(f64::from).map(|at| (at, reading(total(at)))).collect()).rate(|it| it.ack)
    }

    #[test]
    fn a_rate_does_not_depend_on_when_the_broker_refreshes() {
        for (seconds, phase) in (10..20).flat_map(|seconds| [0.0, 0.3, 2.5, 4.9].map(|phase| (seconds, phase))) {
            let found = rate(seconds, |at| Some(1e6 + 100.0 * REFRESH * ((at + phase) / REFRESH).floor()));
            assert!((found - 100.0).abs() < 1e-6, "{found} over {seconds} s at phase {phase}");
        }
    }

    #[test]
    fn a_counter_may_appear_late_go_missing_or_start_again() {
        assert_eq!(rate(60, |_| None), 0.0);
        assert_eq!(rate(60, |at| (at > 30.0).then_some(560.0)), 10.0);
        assert_eq!(rate(60, |at| (at != 30.0).then_some(1e6 + 10.0 * at)), 10.0);
        assert!((rate(60, |at| Some(10.0 * if at < 30.0 { 1e6 + at } else { at - 30.0 })) - 10.0).abs() < 0.2);
    }
}
