//! The flags that `run` and `sweep` share.

use std::time::Duration;

use anyhow::Result;

use crate::run::settings::{DEFAULT_DURATION, EngineSettings, Settings};
use crate::scenario::{Load, Pace, Scenario, SlowConsumer};
use crate::target::Target;
use crate::traffic::Purpose;
use crate::units::{parse_count, parse_duration, parse_quantity};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Load")]
pub struct LoadArgs {
    /// How long to publish, such as 10s or 2m [default: 3s, or 1s for each point of a sweep]
    #[arg(short = 'z', long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,

    /// How many messages to publish in all; with --duration, the first reached ends the run
    #[arg(short = 'C', long, value_name = "N", value_parser = parse_count)]
    count: Option<u64>,

    /// Publish for this long first, outside the count and the figures
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    warmup: Option<Duration>,

    /// Messages a second in all, such as 50k; latency counts from when each was due [default: flat out]
    #[arg(short, long, value_name = "N", value_parser = parse_quantity)]
    pub rate: Option<f64>,

    /// Publishing threads [default: 1]
    #[arg(short = 'x', long, value_name = "N")]
    publishers: Option<usize>,

    /// Consuming threads, which share out the queues [default: 1]
    #[arg(short = 'y', long, value_name = "N")]
    consumers: Option<usize>,

    /// The most messages in one call; 1 makes single calls [default: 256, or 4096 with --workers 0]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,

    /// Payload size [default: 64]
    #[arg(short, long, value_name = "BYTES", value_parser = parse_size)]
    size: Option<usize>,

    /// Binds and unbinds a second, on a queue of their own
    #[arg(long, value_name = "N", value_parser = parse_quantity)]
    churn: Option<f64>,

    /// A slow consumer, as QUEUE=1ms, or a stopped one, as QUEUE=stalled; may be repeated
    #[arg(long, value_name = "QUEUE=TIME", value_parser = parse_slow_consumer)]
    consumer_delay: Vec<SlowConsumer>,

    /// Fail if the 99th percentile of latency is above this
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Limits")]
    max_p99: Option<Duration>,

    /// Fail if fewer messages a second than this got through
    #[arg(long, value_name = "N", value_parser = parse_quantity, help_heading = "Limits")]
    min_rate: Option<f64>,

    /// Routing threads; 0 routes on the publisher's thread [default: the engine's choice]
    #[arg(long, value_name = "N", help_heading = "Engine")]
    workers: Option<usize>,

    /// Capacity of the queues that have no limit of their own [default: 65536]
    #[arg(long, value_name = "N", value_parser = parse_size, help_heading = "Engine")]
    queue_capacity: Option<usize>,

    /// Poll in place of sleeping; wants a core for every thread
    #[arg(long, help_heading = "Engine")]
    busy_poll: bool,

    #[cfg(feature = "amqp")]
    #[command(flatten)]
    broker: crate::amqp::BrokerArgs,
}

impl LoadArgs {
    pub fn target(&self) -> Result<Target> {
        #[cfg(feature = "amqp")]
        if let Some(cluster) = crate::amqp::Cluster::from_args(&self.broker)? {
            return Ok(Target::Broker(cluster.into()));
        }
        Ok(Target::Engine)
    }

    /// The flags, then the scenario, then `defaults`.
    pub fn settings(&self, scenario: Option<&Scenario>, target: &Target, defaults: Defaults) -> Result<Settings> {
        let unset = Load::default();
        let load = scenario.map_or(&unset, |scenario| &scenario.load);
        // Either flag replaces both of the scenario's ends, which could otherwise cut it short.
        let (duration, count) = [(self.duration, self.count), (load.duration, load.count)]
            .into_iter()
            .find(|&ends| ends != (None, None))
            .unwrap_or((Some(defaults.duration), None));
        let slow_consumers = scenario.iter().flat_map(|scenario| &scenario.consumers).chain(&self.consumer_delay);
        let mut settings = Settings {
            duration,
            count,
            warmup: self.warmup.or(load.warmup).unwrap_or(defaults.warmup),
            rate: self.rate.or(load.rate),
            arrival: load.arrival,
            publishers: self.publishers.or(load.publishers).unwrap_or(1),
            consumers: self.consumers.or(load.consumers).unwrap_or(1),
            batch: self.batch,
            size: self.size,
            churn: self.churn.or(load.churn).unwrap_or(0.0),
            slow_consumers: slow_consumers.cloned().collect(),
            queue_capacity: self.queue_capacity,
            max_p99: self.max_p99.or(load.max_p99),
            min_rate: self.min_rate.or(load.min_rate),
            engine: EngineSettings { workers: self.workers, busy_poll: self.busy_poll },
            purpose: target.purpose(),
            progress: true,
        };
        // The same scenario serves a broker, which has no workers to set.
        if settings.purpose == Purpose::Engine {
            settings.engine.workers = self.workers.or(load.workers);
        }
        settings.check()?;
        Ok(settings)
    }
}

/// Where `run` and `sweep` differ when nothing is said.
#[derive(Clone, Copy)]
pub struct Defaults {
    pub duration: Duration,
    pub warmup: Duration,
}

impl Defaults {
    pub const RUN: Self = Self { duration: DEFAULT_DURATION, warmup: Duration::ZERO };
    pub const SWEEP: Self = Self { duration: Duration::from_secs(1), warmup: Duration::from_millis(100) };
}

fn parse_size(text: &str) -> Result<usize, String> {
    parse_count(text).map(|size| size.try_into().unwrap_or(usize::MAX))
}

fn parse_slow_consumer(text: &str) -> Result<SlowConsumer, String> {
    let (queue, pace) = text.rsplit_once('=').ok_or("expected QUEUE=TIME, such as audit=1ms, or QUEUE=stalled")?;
    let pace = if pace == "stalled" { Pace::Stalled } else { Pace::Delay(parse_duration(pace)?) };
    Ok(SlowConsumer { queue: queue.into(), pace })
}
