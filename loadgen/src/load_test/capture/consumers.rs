//! Works out from a queue's readings how its consumers behave.
//!
//! The broker does not time consumers. While a queue has a backlog they are all busy, so the rate at which they finish
//! messages gives their speed. Without a backlog, the messages that they hold show only how busy they can be at most.

use leveret::{QueueType, Value};
use serde::Serialize;

use super::readings::{Counters, REFRESH, Reading, Series};
use crate::input::scenario::limits::MAX_REJECT_TIMES;

/// The seconds that a backlog must last to give a speed: two refreshes, less the jitter of the readings.
const SHORTEST_BACKLOG: f64 = 2.0 * REFRESH - 0.5;
/// A smaller share of deliveries that were never acknowledged is taken for noise.
const LEAST_REJECTED: f64 = 0.005;

#[derive(Clone, Debug, Serialize)]
pub struct QueueActivity {
    /// Published messages that reached the queue, each second.
    pub publish_rate: f64,
    /// Deliveries that its consumers finished with, each second.
    pub consume_rate: f64,
    /// The median number of consumers over the readings.
    pub consumers: u64,
    /// What the queue held at the last reading. Unacknowledged messages count, because consumers without a prefetch limit
    /// hold the whole backlog. A stream has no figure, because it keeps messages that have been read.
    pub messages: Option<u64>,
    pub speed: Speed,
    pub rejects: Option<Rejects>,
    /// The mean size of the messages that it held, if it held any.
    pub message_bytes: Option<f64>,
    /// How many consumers compete for the messages, which is the number that a scenario needs.
    #[serde(skip)]
    pub working: u64,
    /// Whether the queue got messages although none was published to it: dead letters, or messages from a plugin.
    #[serde(skip)]
    pub has_only_other_sources: bool,
    #[serde(skip)]
    pub has_dead_letter_exchange: bool,
    #[serde(skip)]
    pub has_ttl: bool,
}

/// What is known about the time that one consumer spends on one message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "basis", rename_all = "snake_case")]
pub enum Speed {
    Measured {
        delay_seconds: f64,
        backlog_seconds: f64,
    },
    Bound {
        delay_seconds: f64,
    },
    /// The queue held messages throughout, and its consumers finished none.
    Stalled,
    /// The consumers do not acknowledge, so the broker cannot tell when they have finished.
    Unacknowledged,
    /// Each consumer of a stream reads at a position of its own, which the broker does not count as a backlog.
    Stream,
    /// The consumers had nothing to do.
    Idle,
    NoConsumers,
}

impl Speed {
    pub fn is_unknown(self) -> bool {
        matches!(self, Self::Unacknowledged | Self::Stream | Self::Idle)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Rejects {
    /// The share of the messages that failed, if each of them failed `times` times.
    pub share: f64,
    /// The broker does not show this. It is the smallest number that explains the rate of rejections.
    pub times: u64,
    pub requeue: bool,
}

impl QueueActivity {
    pub fn of(queue: &leveret::Queue, series: &Series) -> Self {
        let mut counts = Vec::from_iter(series.values(|it| it.consumers));
        counts.sort_by(f64::total_cmp);
        let consumers = counts.get(counts.len() / 2).copied().unwrap_or(0.0);
        let consume_rate = finish_rate(series);

        let is_single = queue.setting("single-active-consumer").is_some_and(|it| it.value == Value::Bool(true));
        let settings = queue.settings();
        let is_stream = settings.queue_type == QueueType::Stream;
        let most_working = if is_single || is_stream { 1.0 } else { f64::INFINITY };
        // A client that polls with `basic.get` is no consumer to the broker, and counts as one here.
        let least_working = if consume_rate > 0.0 { 1.0 } else { 0.0 };
        let working = |reading: &Reading| reading.consumers.map(|count| count.clamp(least_working, most_working));
        let usually_working = consumers.clamp(least_working, most_working);

        let speed = if usually_working == 0.0 {
            Speed::NoConsumers
        } else if is_stream {
            Speed::Stream
        } else {
            speed(series, usually_working, working)
        };
        let (mean_held, publish_rate) = (series.mean(held), series.rate(|it| it.publish));
        Self {
            publish_rate,
            consume_rate,
            consumers: consumers as u64,
            messages: (!is_stream).then(|| series.values(held).last().unwrap_or(0.0) as u64),
            speed,
            rejects: rejects(series).filter(|_| !is_stream),
            message_bytes: (mean_held > 0.0 && !is_stream).then(|| series.mean(|it| it.message_bytes) / mean_held),
            working: usually_working as u64,
            has_only_other_sources: !is_stream
                && publish_rate == 0.0
                && other_arrival_rate(series) > consume_rate / 2.0,
            has_dead_letter_exchange: settings.dead_letter_exchange.is_some(),
            has_ttl: settings.message_ttl.is_some(),
        }
    }
}

/// The messages a second that entered the queue without being published to it, such as dead letters.
fn other_arrival_rate(series: &Series) -> f64 {
    finish_rate(series) + series.growth(held) - series.rate(|it| it.publish)
}

fn held(reading: &Reading) -> Option<f64> {
    Some(reading.messages_ready? + reading.messages_unacknowledged?)
}

fn speed(series: &Series, consumers: f64, working: impl Fn(&Reading) -> Option<f64>) -> Speed {
    let rate = finish_rate(series);
    if rate == 0.0 {
        let least_held = series.values(held).reduce(f64::min).unwrap_or(0.0);
        return if least_held > 0.0 { Speed::Stalled } else { Speed::Idle };
    }
    // A few messages may wait by chance, while the consumers are idle at other moments.
    let backlog = longest_backlog(series, rate.max(consumers));
    let (backlog_seconds, busy_rate) = (backlog.seconds(), finish_rate(&backlog));
    if backlog_seconds >= SHORTEST_BACKLOG && busy_rate > 0.0 {
        return Speed::Measured { delay_seconds: backlog.mean(working) / busy_rate, backlog_seconds };
    }
    if automatic_ack_rate(series) > rate / 2.0 {
        return Speed::Unacknowledged;
    }
    Speed::Bound { delay_seconds: consumers * greatest_utilisation(series, consumers) / rate }
}

/// The longest run of readings in which more than `threshold` messages waited.
fn longest_backlog(series: &Series, threshold: f64) -> Series {
    let runs = series.0.split(|(_, reading)| reading.messages_ready.is_none_or(|ready| ready <= threshold));
    let mut run = runs.max_by_key(|run| run.len()).unwrap_or_default().to_vec();
    if let (Some(&(end, _)), Some(&(last, _))) = (run.last(), series.0.last())
        && end < last
    {
        // A depth is one refresh staler than the counters, so the backlog had ended that much earlier.
        run.retain(|&(seconds, _)| seconds <= end - REFRESH);
    }
    Series(run)
}

/// The greatest share of their time that the consumers can plausibly have been busy.
///
/// A consumer that holds no message is idle, and each refresh is one sample of how many messages the consumers hold.
/// A few samples can miss much of the work, so the count of busy samples is raised by two standard deviations. It is
/// raised by three more, which is the 95% upper limit for a count of zero.
fn greatest_utilisation(series: &Series, consumers: f64) -> f64 {
    let busy = |reading: &Reading| Some((reading.messages_unacknowledged? / consumers).min(1.0));
    let looks = (series.seconds() / REFRESH).min(series.values(busy).count() as f64);
    let busy_looks = series.mean(busy) * looks;
    ((busy_looks + 2.0 * busy_looks.sqrt() + 3.0) / looks).min(1.0)
}

fn finish_rate(series: &Series) -> f64 {
    series.rate(|it| it.ack) + automatic_ack_rate(series) + reject_rate(series)
}

fn automatic_ack_rate(series: &Series) -> f64 {
    series.rate(|it| it.deliver_no_ack) + series.rate(|it| it.get_no_ack)
}

/// The broker does not count rejections. They are the deliveries that were neither acknowledged nor are still held.
fn reject_rate(series: &Series) -> f64 {
    let unacknowledged = |reading: &Reading| reading.messages_unacknowledged;
    let delivered = series.rate(|it: &Counters| it.deliver_get);
    let answered = series.rate(|it| it.ack) + automatic_ack_rate(series);
    let missing = delivered - answered - series.growth(unacknowledged).max(0.0);

    // The number held is read at another moment than the counters, and may be off by as much as it ever varied.
    let [least, most] = [f64::min, f64::max].map(|pick| series.values(unacknowledged).reduce(pick).unwrap_or(0.0));
    let noise = most - least + series.mean(|it| it.consumers) + 1.0;
    let is_clear = missing * (series.seconds() - REFRESH) > noise && missing > delivered * LEAST_REJECTED;
    if is_clear { missing } else { 0.0 }
}

fn rejects(series: &Series) -> Option<Rejects> {
    let (rejected, finished) = (reject_rate(series), finish_rate(series));
    let requeue = series.rate(|it| it.redeliver) > rejected / 2.0;
    let is_retried = series.rate(|it| it.publish) > 0.0 && other_arrival_rate(series) > rejected / 2.0;
    // A message that comes back, at once or through a retry queue, is delivered several times but counts once.
    let messages = if requeue || is_retried { finished - rejected } else { finished };
    let per_message = (rejected / messages).min(MAX_REJECT_TIMES as f64);
    let times = per_message.ceil();
    (rejected > 0.0).then(|| Rejects { share: per_message / times, times: times as u64, requeue })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two minutes of a queue with four consumers, given what waits and what they hold at a time, and its counters.
    fn activity(gauges: impl Fn(f64) -> (f64, f64), counters: impl Fn(f64) -> Counters) -> QueueActivity {
        let reading = |at: f64| Reading {
            consumers: Some(4.0),
            messages_ready: Some(gauges(at).0),
            messages_unacknowledged: Some(gauges(at).1),
            message_bytes: None,
            message_stats: counters(at),
        };
        let router = leveret::Router::new();
        router.declare_queue("work").unwrap();
        let series = Series((0..=120).map(f64::from).map(|at| (at, reading(at))).collect());
        QueueActivity::of(&router.topology().queues[0], &series)
    }

    fn acked(total: f64) -> Counters {
        Counters { deliver_get: Some(total), ack: Some(total), ..Counters::default() }
    }

    #[test]
    fn a_speed_is_measured_only_while_there_is_a_backlog() {
        // The consumers finish 100 a second until the backlog is gone after 40 s, and then the 10 that arrive.
        let stale_depth = |at: f64| ((4000.0 - 100.0 * (at - REFRESH)).max(0.0), 4.0);
        let speed = activity(stale_depth, |at| acked(100.0 * at.min(40.0) + 10.0 * (at - 40.0).max(0.0))).speed;
        assert_eq!(speed, Speed::Measured { delay_seconds: 0.04, backlog_seconds: 39.0 });
    }

    #[test]
    fn without_a_backlog_the_delay_is_bounded_by_how_busy_the_consumers_were() {
        let bound = |held| activity(|_| (0.0, held), |at| acked(100.0 * at)).speed;
        assert_eq!(bound(40.0), Speed::Bound { delay_seconds: 0.04 });
        assert_eq!(bound(0.0), Speed::Bound { delay_seconds: 0.005 });
    }

    #[test]
    fn consumers_that_show_no_speed_are_told_apart() {
        assert_eq!(activity(|_| (0.0, 0.0), |_| acked(7.0)).speed, Speed::Idle);
        let hoarding = |at: f64| Counters { deliver_get: Some(10.0 * at), ..acked(0.0) };
        assert_eq!(activity(|at| (0.0, 10.0 * at + 1.0), hoarding).speed, Speed::Stalled);
        let automatic = |at: f64| Counters { deliver_get: Some(at), deliver_no_ack: Some(at), ..acked(0.0) };
        assert_eq!(activity(|_| (0.0, 0.0), automatic).speed, Speed::Unacknowledged);
    }

    #[test]
    fn deliveries_that_are_never_acknowledged_were_rejected() {
        // The rates are those of a queue that makes 100 deliveries a second.
        for (published, accepted, redelivered, share, times) in [
            (100.0, 80.0, 0.0, 0.2, 1),
            (100.0, 0.0, 0.0, 1.0, 1),
            (0.0, 80.0, 0.0, 0.2, 1),
            (80.0, 80.0, 20.0, 0.25, 1),
            (80.0, 80.0, 0.0, 0.25, 1),
            (40.0, 40.0, 0.0, 0.75, 2),
            (0.0, 0.0, 100.0, 1.0, MAX_REJECT_TIMES),
        ] {
            let counters = |at: f64| Counters {
                publish: Some(published * at),
                deliver_get: Some(100.0 * at),
                redeliver: Some(redelivered * at),
                ..acked(accepted * at)
            };
            let expected = Rejects { share, times, requeue: redelivered > 0.0 };
            assert_eq!(activity(|_| (0.0, 4.0), counters).rejects, Some(expected));
        }
    }

    #[test]
    fn a_backlog_that_the_consumers_have_prefetched_is_shown_and_bounds_their_speed() {
        let counters = |at: f64| Counters { deliver_get: Some(30.0 * at), ..acked(10.0 * at) };
        let found = activity(|at| (0.0, 4.0 + 20.0 * at), counters);
        assert_eq!(
            (found.messages, found.speed, found.rejects),
            (Some(2404), Speed::Bound { delay_seconds: 0.4 }, None)
        );
    }
}
