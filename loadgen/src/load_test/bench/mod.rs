//! `leveret bench` times routing alone, through the library's public API.
//!
//! No message is queued or consumed. [`routing`] holds the timed loops that route the traffic, and [`edits`] measures
//! the time that a change to the topology takes and the memory that the topology uses.

pub mod edits;
pub mod routing;

use std::collections::BTreeMap;
use std::fmt;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use leveret::{Router, Scratch};
use serde::{Deserialize, Serialize};

use self::routing::Subject;
use crate::input::traffic::{Prepared, Purpose, Traffic};
use crate::input::{Source, SourceArgs};
use crate::support::provenance::Provenance;
use crate::support::terminal::{self, counted, escape, quote, thousands};
use crate::support::units::{self, nanoseconds, short};

const EDIT_SAMPLES: usize = 1001;

/// Time routing alone: no queues, no payloads
#[derive(clap::Args, Clone, Debug)]
#[command(after_help = "\
Examples:
  leveret bench topic-events-10k
  leveret bench definitions.json --messages messages.jsonl --threads 4 --json")]
pub struct Args {
    #[command(flatten)]
    pub source: SourceArgs,

    /// Threads that route at once on one router
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: u16,

    /// Timed passes of each kind; the median counts
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    pub passes: u16,

    /// The least that a pass lasts; it always routes whole cycles of the messages
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = units::parse_duration)]
    pub pass_time: Duration,

    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

/// The distribution of repeated timings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub min: f64,
    pub p25: f64,
    pub median: f64,
    pub p75: f64,
    pub max: f64,
}

impl Spread {
    /// `None` if there are no samples.
    pub fn of(mut samples: Vec<f64>) -> Option<Self> {
        let last = samples.len().checked_sub(1)?;
        samples.sort_by(f64::total_cmp);
        let quantile = |fraction: f64| {
            let place = fraction * last as f64;
            let (below, above) = (samples[place.floor() as usize], samples[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        let [min, p25, median, p75, max] = [0.0, 0.25, 0.5, 0.75, 1.0].map(quantile);
        Some(Self { min, p25, median, p75, max })
    }

    /// Whether the middle half of the samples spans more than a fifth of the median.
    fn is_noisy(&self) -> bool {
        self.p75 - self.p25 > self.median / 5.0
    }
}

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

pub fn execute(args: Args) -> Result<ExitCode> {
    let result = measure(&args)?;
    if result.deliveries_per_message == 0.0 {
        terminal::warn(
            "no message reached a queue, so these are the times of misses; `leveret route --explain` says why",
        );
    }
    if result.spread.ns_per_message.is_noisy() || result.spread.ns_per_message_batched.is_noisy() {
        terminal::warn("the passes differ widely; close other programs, or raise --passes and --pass-time");
    }
    if args.json {
        terminal::print_json(&result)?
    } else {
        terminal::print(&result)?
    }
    Ok(ExitCode::SUCCESS)
}

pub fn measure(args: &Args) -> Result<BenchResult> {
    let start = Instant::now();
    let mut source = args.source.load()?;
    let reading = start.elapsed();
    let traffic = source.traffic(Purpose::Engine)?;
    let start = Instant::now();
    let routers = load_routers(&source, &traffic)?;
    let load_seconds = (reading + start.elapsed()).as_secs_f64();

    let parts = accepted_by_vhost(traffic, &routers)?;
    let subjects: Vec<_> = parts.iter().filter_map(|(vhost, part)| Subject::new(&routers[vhost], part)).collect();
    let threads = usize::from(args.threads);
    let timings = routing::time(&subjects, threads, args.passes.into(), args.pass_time)?;
    let [single, batched] = [timings.single, timings.batched].map(|samples| Spread::of(samples).unwrap_or_default());

    let (mut changes, mut bindings, mut bytes) = (edits::Timings::default(), 0, Some(0));
    for (vhost, router) in routers {
        let topology = source.definitions.vhosts.remove(&vhost).unwrap_or_default();
        let edits::Timings { bind, unbind } = edits::time(&router, &topology, EDIT_SAMPLES, source.seed)?;
        changes.bind.extend(bind);
        changes.unbind.extend(unbind);
        bindings += router.snapshot().binding_count();
        drop(router);
        bytes = bytes.zip(edits::weigh(topology)?).map(|(sum, more)| sum + more);
    }
    let (bind, unbind) = (Spread::of(changes.bind), Spread::of(changes.unbind));

    let messages = parts.values().map(Traffic::len).sum();
    Ok(BenchResult {
        provenance: Provenance::current(),
        source: source.name,
        seed: source.seed,
        bindings,
        messages,
        distinct_keys: parts.values().map(Traffic::distinct_keys).sum(),
        threads,
        ns_per_message: single.median,
        ns_per_message_batched: batched.median,
        messages_per_second: threads as f64 * 1e9 / single.median,
        messages_per_second_batched: threads as f64 * 1e9 / batched.median,
        deliveries_per_message: timings.deliveries as f64 / messages as f64,
        bind_ns: bind.map(|spread| spread.median),
        unbind_ns: unbind.map(|spread| spread.median),
        bytes_per_binding: bytes.filter(|_| bindings > 0).map(|bytes| bytes as f64 / bindings as f64),
        load_seconds,
        spread: Spreads { ns_per_message: single, ns_per_message_batched: batched, bind_ns: bind, unbind_ns: unbind },
    })
}

/// A router for each vhost that gets traffic.
fn load_routers(source: &Source, traffic: &Traffic) -> Result<BTreeMap<String, Router>> {
    let mut routers = BTreeMap::new();
    for target in traffic.targets() {
        let topology = source.definitions.vhosts.get(&target.vhost);
        if let Some(topology) = topology.filter(|_| !routers.contains_key(&target.vhost)) {
            let router = Router::new();
            router.load(topology)?;
            routers.insert(target.vhost.clone(), router);
        }
    }
    if routers.is_empty() {
        source.topology()?;
    }
    Ok(routers)
}

/// Each vhost's messages, without those that are refused: timing a refusal says nothing about routing.
fn accepted_by_vhost(traffic: Traffic, routers: &BTreeMap<String, Router>) -> Result<BTreeMap<String, Traffic>> {
    let mut scratch = Scratch::new();
    let snapshots: Vec<_> =
        traffic.targets().iter().map(|target| routers.get(&target.vhost).map(Router::snapshot)).collect();
    let mut admit = |message: Prepared| -> Result<()> {
        let target = &traffic.targets()[message.target];
        let snapshot =
            snapshots[message.target].as_ref().ok_or_else(|| anyhow!("no vhost {}", quote(&target.vhost)))?;
        snapshot.route(&*target.exchange, message.routing_key, message.headers, &mut scratch)?;
        Ok(())
    };
    let (mut accepted, mut first_refusal) = (BTreeMap::<_, Vec<_>>::new(), None);
    for (index, message) in traffic.iter().enumerate() {
        match admit(message) {
            Ok(()) => accepted.entry(&traffic.targets()[message.target].vhost).or_default().push(index),
            Err(error) => _ = first_refusal.get_or_insert_with(|| format!("message {}: {error}", index + 1)),
        }
    }
    match first_refusal {
        Some(refusal) if accepted.is_empty() => bail!("every message is refused, starting with {refusal}"),
        Some(refusal) => {
            let refused = traffic.len() - accepted.values().map(Vec::len).sum::<usize>();
            terminal::warn(format_args!(
                "leaving out {}, starting with {refusal}",
                counted(refused, "refused message")
            ));
        }
        None if accepted.len() == 1 => return Ok([(traffic.targets()[0].vhost.clone(), traffic)].into()),
        None => {}
    }
    let part = |(vhost, indexes): (&String, Vec<usize>)| {
        Ok((vhost.clone(), Traffic::new(vhost, indexes.into_iter().map(|index| traffic.publish(index)))?))
    };
    accepted.into_iter().map(part).collect()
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
        writeln!(f, "\n{:<22}{:>9.2}", "Copies per message", self.deliveries_per_message)?;
        if let Some(bytes) = self.bytes_per_binding {
            writeln!(f, "{:<22}{:>9}", "Bytes per binding", thousands(bytes.round() as u64))?;
        }
        writeln!(f, "{:<22}{:>9}", "Loaded in", nanoseconds(self.load_seconds * 1e9))
    }
}

#[cfg(test)]
mod tests {
    use super::Spread;

    #[test]
    fn quartiles_lie_between_samples() {
        let spread = Spread { min: 1.0, p25: 1.75, median: 2.5, p75: 3.25, max: 4.0 };
        assert_eq!(Spread::of(vec![4.0, 1.0, 3.0, 2.0]), Some(spread));
        assert_eq!(Spread::of(vec![]), None);
    }
}
