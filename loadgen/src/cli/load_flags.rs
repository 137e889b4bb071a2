//! The flags that describe a load. `simulate` takes those that a scenario has; `run` and `sweep` take them all.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::input::SourceArgs;
use crate::input::scenario::fields::{Count, Rate, Share};
use crate::input::scenario::limits::{MAX_CONSUMERS, MAX_REJECT_TIMES};
use crate::input::scenario::{Allowance, Consumers, Load, Pace, Phase, Scenario};
use crate::load_test::backends::BackendChoice;
use crate::load_test::plan::{DEFAULT_MEMORY, EngineSettings, Settings};
use crate::support::units::{parse_count, parse_duration, parse_quantity};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Load")]
pub struct ScenarioArgs {
    /// How long to publish, such as 10s or 2m [default: 3s; 1s for each point of a sweep; 1m simulated]
    #[arg(short = 'z', long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,

    /// How many messages to publish in all; with --duration, the first reached ends the run
    #[arg(short = 'C', long, value_name = "N", value_parser = parse_count)]
    count: Option<u64>,

    /// Messages a second in all, such as 50k; latency counts from when each was due [default: flat out; 1k simulated]
    #[arg(short, long, value_name = "N", value_parser = parse_quantity)]
    pub rate: Option<f64>,

    /// A rate and how long it lasts, such as 5k:10m; repeat it for each phase
    #[arg(long, value_name = "RATE:TIME", value_parser = parse_phase, conflicts_with = "rate")]
    phase: Vec<Phase>,

    /// Multiply the rate, or that of each phase, by this
    #[arg(long, value_name = "N", value_parser = parse_scale)]
    pub scale: Option<f64>,

    /// Payload size [default: 64]
    #[arg(short, long, value_name = "BYTES", value_parser = parse_size)]
    size: Option<usize>,

    /// How many consumers compete for a queue, as QUEUE=8; 0 means that nobody reads it
    #[arg(long, value_name = "QUEUE=N", value_parser = parse_consumer_count, help_heading = CONSUMERS)]
    consumer_count: Vec<Consumers>,

    /// The time that each consumer spends on a message, as QUEUE=1ms, QUEUE=10ms..80ms or QUEUE=stalled
    #[arg(long, value_name = "QUEUE=TIME", value_parser = parse_consumer_delay, help_heading = CONSUMERS)]
    consumer_delay: Vec<Consumers>,

    /// The share of the messages that fails there, as QUEUE=2%
    #[arg(long, value_name = "QUEUE=SHARE", value_parser = parse_reject, help_heading = CONSUMERS)]
    reject: Vec<Consumers>,

    /// Accept a message once it has been rejected there so often [default: never]
    #[arg(long, value_name = "QUEUE=N", value_parser = parse_reject_times, help_heading = CONSUMERS)]
    reject_times: Vec<Consumers>,

    /// Put rejected messages back into this queue
    #[arg(long, value_name = "QUEUE", help_heading = CONSUMERS)]
    requeue: Vec<String>,

    /// Reject with basic.nack in this queue, which RabbitMQ 4.3 does not count towards a delivery limit
    #[arg(long, value_name = "QUEUE", help_heading = CONSUMERS)]
    nack: Vec<String>,

    /// Fail if more copies than this, or this percentage, are dropped, expire or are refused for good. A message makes
    /// one copy for each queue that it reaches [default: no limit; 0 in a sweep]
    #[arg(long, value_name = "N|N%", help_heading = "Limits")]
    max_dropped: Option<Allowance>,

    /// The memory that messages may take [default: 2G]
    #[arg(long, value_name = "BYTES", value_parser = parse_count, help_heading = "Limits")]
    memory: Option<u64>,
}

const ENGINE: &str = "Tuning the in-process engine (not for use with a broker)";
const CONSUMERS: &str = "Each queue's consumers (repeat these for several queues; a * in QUEUE stands for any text)";

impl ScenarioArgs {
    /// The flags, then the scenario, then `defaults`.
    pub fn settings(&self, scenario: Option<&Scenario>, defaults: &Settings) -> Result<Settings> {
        let unset = Load::default();
        let load = scenario.map_or(&unset, |scenario| &scenario.load);
        let phases = if self.phase.is_empty() { &load.phases } else { &self.phase };
        let length = (!phases.is_empty()).then(|| phases.iter().map(|phase| phase.duration).sum::<Duration>());
        // Either flag replaces both of the scenario's ends, which could otherwise cut it short. So do phases.
        let scenario_ends = if self.phase.is_empty() { (length.or(load.duration), load.count) } else { (length, None) };
        let (duration, count) = [(self.duration, self.count), scenario_ends]
            .into_iter()
            .find(|&ends| ends != (None, None))
            .unwrap_or((defaults.duration, None));

        let mut settings = Settings {
            duration,
            count,
            rate: self.rate.or(load.rate).or(defaults.rate),
            arrival: load.arrival,
            size: self.size,
            queues: self.queues().collect(),
            max_dropped: self.max_dropped.or(load.max_dropped).or(defaults.max_dropped),
            memory: self.memory.unwrap_or(DEFAULT_MEMORY),
            ..defaults.clone()
        };
        if self.rate.is_none()
            && let Some(length) = length
        {
            let length = duration.map_or(length, |duration| duration.min(length));
            settings.phases = Phase::cut_short(phases, length);
            settings.duration = Some(length);
            settings.rate = Some(settings.phases.iter().map(Phase::messages).sum::<f64>() / length.as_secs_f64());
        }
        settings.check()?;
        let Some(factor) = self.scale else { return Ok(settings) };
        let has_rate = self.rate.or(load.rate).is_some() || !phases.is_empty();
        ensure!(has_rate, "--scale has no rate to multiply; give --rate, or a scenario with a rate or phases");
        settings.scaled(factor)
    }

    fn queues(&self) -> impl Iterator<Item = Consumers> {
        let requeue = self.requeue.iter().map(|queue| Consumers { requeue: true, ..Consumers::of(queue) });
        let nack = self.nack.iter().map(|queue| Consumers { nack: true, ..Consumers::of(queue) });
        let others = [&self.consumer_count, &self.consumer_delay, &self.reject, &self.reject_times];
        others.into_iter().flatten().cloned().chain(requeue).chain(nack)
    }
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Load")]
pub struct LoadArgs {
    #[command(flatten)]
    pub scenario: ScenarioArgs,

    /// Publish for this long first, outside the count and the figures
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    warmup: Option<Duration>,

    /// How long consumers may keep their pace once publishing has ended [default: 10s, or 100ms after a --duration]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    drain: Option<Duration>,

    /// Publishing threads [default: 1]
    #[arg(short = 'x', long, value_name = "N")]
    publishers: Option<usize>,

    /// Consuming threads, which share out the queues [default: 1]
    #[arg(short = 'y', long, value_name = "N")]
    consumers: Option<usize>,

    /// The most messages in one call; 1 makes single calls [default: 256, or 4096 with --workers 0]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,

    /// Binds and unbinds a second, on a queue of their own
    #[arg(long, value_name = "N", value_parser = parse_quantity)]
    churn: Option<f64>,

    /// Fail if the 99th percentile of latency is above this
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Limits")]
    max_p99: Option<Duration>,

    /// Fail if fewer messages a second than this got through
    #[arg(long, value_name = "N", value_parser = parse_quantity, help_heading = "Limits")]
    min_rate: Option<f64>,

    /// Routing threads; 0 routes on the publisher's thread [default: the engine's choice]
    #[arg(long, value_name = "N", help_heading = ENGINE)]
    workers: Option<usize>,

    /// Capacity of the queues that have no limit of their own [default: 65536]
    #[arg(long, value_name = "N", value_parser = parse_size, help_heading = ENGINE)]
    queue_capacity: Option<usize>,

    /// Poll in place of sleeping; wants a core for every thread
    #[arg(long, help_heading = ENGINE)]
    busy_poll: bool,

    #[cfg(feature = "amqp")]
    #[command(flatten)]
    broker: crate::load_test::backends::amqp::BrokerArgs,
}

impl LoadArgs {
    #[cfg_attr(not(feature = "amqp"), expect(unused_variables))]
    pub fn backend(&self, source: &SourceArgs) -> Result<BackendChoice> {
        #[cfg(feature = "amqp")]
        if let Some(cluster) =
            crate::load_test::backends::amqp::Cluster::from_args(&self.broker.connection, &source.access)?
        {
            if !source.source.as_deref().is_some_and(crate::input::management::is_encrypted_url) {
                cluster.check_uses(&source.access.tls)?;
            }
            return Ok(BackendChoice::Broker(cluster, self.broker.clone().into()));
        }
        Ok(BackendChoice::Engine)
    }

    /// The flags, then the scenario, then `defaults`.
    pub fn settings(
        &self,
        scenario: Option<&Scenario>,
        backend: &BackendChoice,
        defaults: &Settings,
    ) -> Result<Settings> {
        let unset = Load::default();
        let load = scenario.map_or(&unset, |scenario| &scenario.load);
        // The same scenario serves a broker, which has no workers to set.
        let workers = self.workers.or(load.workers.filter(|_| matches!(backend, BackendChoice::Engine)));
        let settings = Settings {
            warmup: self.warmup.or(load.warmup).unwrap_or(defaults.warmup),
            drain: self.drain.or(load.drain),
            publishers: self.publishers.or(load.publishers).unwrap_or(1),
            consumers: self.consumers.or(load.consumers).unwrap_or(1),
            batch: self.batch,
            churn: self.churn.or(load.churn).unwrap_or(0.0),
            queue_capacity: self.queue_capacity,
            max_p99: self.max_p99.or(load.max_p99),
            min_rate: self.min_rate.or(load.min_rate),
            engine: EngineSettings { workers, busy_poll: self.busy_poll },
            purpose: backend.purpose(),
            progress: true,
            ..self.scenario.settings(scenario, defaults)?
        };
        settings.check()?;
        Ok(settings)
    }
}

fn parse_size(text: &str) -> Result<usize, String> {
    parse_count(text).map(|size| size.try_into().unwrap_or(usize::MAX))
}

fn parse_scale(text: &str) -> Result<f64, String> {
    let factor = parse_quantity(text).ok().filter(|&factor| factor > 0.0);
    factor.ok_or_else(|| "expected a number above 0, such as 5 or 0.5".into())
}

fn parse_phase(text: &str) -> Result<Phase, String> {
    let (rate, duration) = text.split_once(':').ok_or("expected RATE:TIME, such as 5k:10m")?;
    Ok(Phase { rate: Rate::from_str(rate)?.0, duration: parse_duration(duration)? })
}

/// Splits `QUEUE=VALUE`.
fn for_queue<'a>(text: &'a str, form: &str) -> Result<(Consumers, &'a str), String> {
    let (queue, value) = text.rsplit_once('=').ok_or_else(|| format!("expected {form}"))?;
    Ok((Consumers::of(queue), value))
}

fn parse_consumer_count(text: &str) -> Result<Consumers, String> {
    let (queue, count) = for_queue(text, "QUEUE=N, such as billing=8")?;
    Ok(Consumers { count: Some(Count::<0, MAX_CONSUMERS>::from_str(count)?.0 as usize), ..queue })
}

fn parse_consumer_delay(text: &str) -> Result<Consumers, String> {
    let (queue, pace) = for_queue(text, "QUEUE=TIME, such as audit=1ms, or QUEUE=stalled")?;
    let pace = if pace == "stalled" { Pace::Stalled } else { Pace::Delay(pace.parse()?) };
    Ok(Consumers { pace: Some(pace), ..queue })
}

fn parse_reject(text: &str) -> Result<Consumers, String> {
    let (queue, share) = for_queue(text, "QUEUE=SHARE, such as billing=2%")?;
    Ok(Consumers { reject: Some(Share::from_str(share)?.0), ..queue })
}

fn parse_reject_times(text: &str) -> Result<Consumers, String> {
    let (queue, times) = for_queue(text, "QUEUE=N, such as billing=3")?;
    Ok(Consumers { reject_times: Some(Count::<0, MAX_REJECT_TIMES>::from_str(times)?.0 as u32), ..queue })
}
