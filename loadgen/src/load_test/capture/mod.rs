//! Watches a live broker, and describes its traffic as a scenario.
//!
//! | Module | Does |
//! | --- | --- |
//! | `export` | reads the vhost's definitions |
//! | `readings` | reads the counters of its exchanges and queues for a while, and gives their rates |
//! | `trace` | samples its publishes meanwhile, if asked to |
//! | `consumers` | infers each queue's consumers from the readings |
//! | `mix`, `fit` | infer the messages |
//! | `scenario_text`, `summary` | write the result, for a file and for the terminal |

mod consumers;
mod export;
mod fit;
mod mix;
mod readings;
mod scenario_text;
mod summary;
mod trace;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use leveret::Topology;
use leveret::definitions::Definitions;
use serde::Serialize;
use serde_json::Value;

use self::consumers::QueueActivity;
use self::mix::{Origin, Rates, Stream};
use self::readings::{Readings, Series};
pub use self::scenario_text::ScenarioText;
pub use self::summary::Summary;
use self::trace::{Firehose, Sample};
use super::plan::Settings;
use super::progress::progress_bar;
use crate::input::management::Client;
use crate::routing::describe;
use crate::support::interrupt;
use crate::support::provenance::Provenance;
use crate::support::terminal::{counted, escape, quote};
use crate::support::units::seconds;

pub const DEFINITIONS_FILE: &str = "definitions.json";
pub const SCENARIO_FILE: &str = "scenario.toml";

/// Two refreshes of the broker's statistics. A shorter capture might see no counter move.
pub const SHORTEST: Duration = Duration::from_secs(10);
/// Keeps the readings closer together than the expiry of the firehose's queue.
pub const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);
/// A longer capture spaces its readings out, so that neither the broker's work nor the memory here grows with it.
const MOST_READINGS: u32 = 240;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// The longest sleep, which decides how soon Ctrl-C is noticed.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);
const QUEUES_NAMED: usize = 5;

/// What a capture found. It serializes as the output of `capture --json`.
#[derive(Serialize)]
pub struct Capture {
    #[serde(flatten)]
    provenance: Provenance,
    source: String,
    vhost: String,
    seconds: f64,
    /// Messages a second, to all exchanges together.
    publish_rate: f64,
    /// How many publishes were sampled from the firehose.
    traced: u64,
    /// The messages a second of each exchange that had any.
    exchanges: BTreeMap<String, f64>,
    queues: BTreeMap<String, QueueActivity>,
    pub warnings: Vec<String>,
    pub failures: Vec<String>,
    #[serde(skip)]
    streams: Vec<Stream>,
}

impl Capture {
    /// Such as `RabbitMQ 4.2.5 at http://localhost:15672`, fit to print.
    fn broker(&self) -> String {
        let product = self.provenance.broker_version.as_deref().unwrap_or_default();
        escape(&format!("{product} at {}", self.source)).into_owned()
    }

    pub fn has_traffic(&self) -> bool {
        !self.streams.is_empty()
    }
}

/// A vhost whose definitions have been read, ready to be watched.
pub struct Target<'a> {
    client: &'a Client,
    vhost: String,
    /// Such as `RabbitMQ 4.2.5`.
    product: String,
    topology: Topology,
    private_queues: usize,
    /// The contents of the definitions file.
    pub definitions: String,
}

impl<'a> Target<'a> {
    pub fn read(client: &'a Client, vhost: Option<&str>) -> Result<Self> {
        let overview: Value = client.get("overview")?;
        let version = overview["rabbitmq_version"].as_str();
        let version = version.with_context(|| format!("{} does not answer as RabbitMQ does", client.name()))?;
        ensure!(
            overview["rates_mode"] != "none" && overview["disable_stats"] != true,
            "the broker keeps no message counters; see management.rates_mode and management.disable_stats in its \
             configuration"
        );
        let vhost = export::choose_vhost(client, vhost.or(client.vhost()))?;
        let export::Export { definitions, private_queues } = export::read(client, &vhost, version)?;
        let definitions = format!("{definitions:#}\n");
        let mut loaded =
            Definitions::from_slice(definitions.as_bytes()).context("the broker's topology does not load")?;
        let topology = loaded.vhosts.remove(&vhost.name).unwrap_or_default();
        Ok(Self {
            client,
            vhost: vhost.name,
            product: format!("RabbitMQ {version}"),
            topology,
            private_queues,
            definitions,
        })
    }

    /// Watches for `duration`, or until Ctrl-C or an error. What was seen by then is used, if it is enough.
    pub fn watch(&self, duration: Duration, trace: bool) -> Result<Capture> {
        let mut firehose = trace.then(|| Firehose::new(self.client, &self.vhost, &self.topology)).transpose()?;
        let mut readings = self.empty_readings();
        interrupt::defer();
        interrupt::defer_hangup()?;
        let opened = firehose.as_ref().map_or(Ok(()), Firehose::open);
        let watched = opened.and_then(|()| self.take_readings(&mut readings, firehose.as_mut(), duration));
        let closed = firehose.as_ref().map_or(Ok(()), Firehose::close);
        let mut failures =
            Vec::from_iter([watched, closed].into_iter().filter_map(|it| Some(format!("{:#}", it.err()?))));

        let watched_for = readings.exchanges.values().map(Series::seconds).fold(0.0, f64::max);
        if watched_for < (SHORTEST - SHORTEST_INTERVAL).as_secs_f64() {
            failures.push(format!("no scenario is written, because a capture needs at least {SHORTEST:?} of readings"));
            return Err(anyhow!(failures.join("\n")));
        }
        let node_count = firehose.as_ref().map_or(1, |firehose| firehose.node_count);
        let mut capture = self.describe(&readings, watched_for, firehose.map(|it| it.sample).unwrap_or_default())?;
        capture.warnings.extend((node_count > 1).then(|| {
            format!("only the publishes through one of {node_count} nodes were traced; the rates are those of all")
        }));
        Ok(Capture { failures, ..capture })
    }

    fn empty_readings(&self) -> Readings {
        let predeclared = leveret::Router::new().topology().exchanges;
        let exchanges = predeclared.iter().chain(&self.topology.exchanges).filter(|it| !it.options.internal);
        let empty = |name: &str| (name.to_owned(), Series::default());
        Readings {
            exchanges: exchanges.map(|exchange| empty(&exchange.name)).chain([empty("")]).collect(),
            queues: self.topology.queues.iter().map(|queue| empty(&queue.name)).collect(),
        }
    }

    fn take_readings(
        &self,
        readings: &mut Readings,
        mut firehose: Option<&mut Firehose>,
        duration: Duration,
    ) -> Result<()> {
        let bar = progress_bar(&Settings { progress: true, ..Settings::default() }, "watching");
        let (start, interval) = (Instant::now(), (duration / MOST_READINGS).max(SHORTEST_INTERVAL));
        let mut due = Duration::ZERO;
        while !interrupt::requested() {
            let began = start.elapsed();
            bar.set_position((1000.0 * began.div_duration_f64(duration)) as u64);
            bar.set_message(format!("{} left", seconds(duration.saturating_sub(began).as_secs() as f64)));
            if began < due {
                thread::sleep(LONGEST_SLEEP.min(due - began));
                continue;
            }
            readings.take(self.client, &self.vhost, start)?;
            firehose.as_deref_mut().map_or(Ok(()), Firehose::read)?;
            if began >= duration {
                break;
            }
            // A broker that is slow to answer is left alone for at least as long as it took.
            let now = start.elapsed();
            due = (due + interval).max(now + (now - began)).min(duration);
        }
        Ok(())
    }

    fn describe(&self, readings: &Readings, seconds: f64, sample: Sample) -> Result<Capture> {
        let activity = |queue: &leveret::Queue| QueueActivity::of(queue, &readings.queues[&*queue.name]);
        let queues = BTreeMap::from_iter(self.topology.queues.iter().map(|it| (it.name.to_string(), activity(it))));
        let of_exchanges =
            readings.exchanges.iter().map(|(name, series)| (name.clone(), series.rate(|it| it.publish_in)));
        let of_queues = queues.iter().map(|(name, queue)| (name.clone(), queue.publish_rate));
        let rates = Rates {
            exchanges: of_exchanges.filter(|&(_, rate)| rate > 0.0).collect(),
            queues: of_queues.filter(|&(_, rate)| rate > 0.0).collect(),
        };
        let traced = sample.values().map(|seen| seen.count).sum();
        let streams = mix::streams(&self.topology, &rates, sample, scenario_text::can_write)?;
        Ok(Capture {
            provenance: Provenance { broker_version: Some(self.product.clone()), ..Provenance::current() },
            source: self.client.name().into(),
            vhost: self.vhost.clone(),
            seconds,
            publish_rate: rates.exchanges.values().fold(0.0, |sum, rate| sum + rate),
            traced,
            exchanges: rates.exchanges,
            warnings: self.warnings(&queues, &streams),
            failures: Vec::new(),
            queues,
            streams,
        })
    }

    /// The ways in which the scenario may differ from the traffic.
    fn warnings(&self, queues: &BTreeMap<String, QueueActivity>, streams: &[Stream]) -> Vec<String> {
        let listed =
            |names: Vec<&String>| (!names.is_empty()).then(|| describe::names(&names, QUEUES_NAMED).to_string());
        let those = |applies: fn(&QueueActivity) -> bool| {
            listed(queues.iter().filter(|(_, queue)| applies(queue)).map(|(name, _)| name).collect())
        };
        let stand_ins = streams.iter().filter(|stream| stream.origin == Origin::StandIn);
        let stand_ins = listed(stand_ins.flat_map(|stream| &stream.queues).collect());
        let unknown = those(|queue| queue.speed.is_unknown() && queue.publish_rate > 0.0);
        let unexplained = those(|queue| queue.has_only_other_sources);
        let private =
            (self.private_queues > 0).then(|| counted(self.private_queues, "exclusive or server-named queue"));
        [
            private.map(|count| format!("the definitions of vhost {} leave out {count}", quote(&self.vhost))),
            stand_ins.map(|names| format!("the route of some messages to {names} was not found, so the scenario publishes them straight there")),
            unknown.map(|names| format!("the broker does not show the speed of the consumers of {names}, so in the scenario they take no time")),
            unexplained.map(|names| {
                format!("messages reached {names} without being published; in the scenario, only dead letters arrive there")
            }),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
