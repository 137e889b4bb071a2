//! `leveret bench` times routing alone, through the library's public API.
//!
//! No message is queued or consumed. A [`Workload`] is a source and its messages, which can be measured any number of
//! times. [`routing`] holds the timed loops that route the messages, and [`edits`] measures the time that a change to the
//! topology takes and the memory that the topology uses.

pub mod edits;
mod result;
pub mod routing;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use leveret::{Router, Scratch};

pub use self::result::{BenchResult, DECIDING_FIGURE, Spreads};
use self::routing::Subject;
use super::statistics::Spread;
use crate::input::Source;
use crate::input::traffic::{Prepared, Purpose, Traffic};
use crate::support::provenance::Provenance;
use crate::support::terminal::{self, counted, quote};

const EDIT_SAMPLES: usize = 1001;

/// How one measurement is timed.
#[derive(Clone, Copy)]
pub struct Passes {
    /// Threads that route at once.
    pub threads: usize,
    /// The passes of each kind, and the least that one lasts.
    pub count: usize,
    pub length: Duration,
}

/// A source, and the messages to route through it.
pub struct Workload {
    source: Source,
    /// By vhost.
    messages: BTreeMap<String, Traffic>,
    /// The routers that the messages were tried on. The first measurement takes them.
    unused_routers: Option<BTreeMap<String, Router>>,
    load_time: Duration,
}

impl Workload {
    /// Loads a source with `load`, which is timed, and makes its traffic.
    pub fn prepare(load: impl FnOnce() -> Result<Source>) -> Result<Self> {
        let start = Instant::now();
        let source = load()?;
        let reading = start.elapsed();
        let traffic = source.traffic(Purpose::Engine)?;
        let start = Instant::now();
        let routers = load_routers(&source, traffic.targets().iter().map(|target| &target.vhost))?;
        let load_time = reading + start.elapsed();
        let messages = accepted_by_vhost(traffic, &routers)?;
        Ok(Self { source, messages, unused_routers: Some(routers), load_time })
    }

    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// Times routing and changes. Each call has routers of its own, because the place of a router in memory makes it a
    /// little faster or slower, and that luck must not pass for a difference between two sources.
    pub fn measure(&mut self, Passes { threads, count, length }: Passes) -> Result<BenchResult> {
        let (source, parts) = (&self.source, &self.messages);
        let routers = self.unused_routers.take().map_or_else(|| load_routers(source, parts.keys()), Ok)?;
        let subjects: Vec<_> = parts.iter().filter_map(|(vhost, part)| Subject::new(&routers[vhost], part)).collect();
        let timings = routing::time(&subjects, threads, count, length)?;
        let [single, batched] =
            [timings.single, timings.batched].map(|samples| Spread::of(samples).unwrap_or_default());

        let (mut changes, mut bindings) = (edits::Timings::default(), 0);
        for vhost in parts.keys() {
            let (router, topology) = (&routers[vhost], &source.definitions.vhosts[vhost]);
            let edits::Timings { bind, unbind } = edits::time(router, topology, EDIT_SAMPLES, source.seed)?;
            changes.bind.extend(bind);
            changes.unbind.extend(unbind);
            bindings += router.snapshot().binding_count();
        }
        let (bind, unbind) = (Spread::of(changes.bind), Spread::of(changes.unbind));

        let messages = parts.values().map(Traffic::len).sum();
        Ok(BenchResult {
            provenance: Provenance::current(),
            source: source.name.clone(),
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
            bytes_per_binding: None,
            load_seconds: self.load_time.as_secs_f64(),
            spread: Spreads {
                ns_per_message: single,
                ns_per_message_batched: batched,
                bind_ns: bind,
                unbind_ns: unbind,
            },
        })
    }

    /// Enters the bytes for each binding in `results`. This comes last, because weighing a topology uses it up.
    pub fn weigh(mut self, results: &mut [BenchResult]) -> Result<()> {
        drop(self.unused_routers);
        let mut bytes = Some(0);
        for vhost in self.messages.keys() {
            let topology = self.source.definitions.vhosts.remove(vhost).unwrap_or_default();
            bytes = bytes.zip(edits::weigh(topology)?).map(|(sum, more)| sum + more);
        }
        for result in results.iter_mut().filter(|result| result.bindings > 0) {
            result.bytes_per_binding = bytes.map(|bytes| bytes as f64 / result.bindings as f64);
        }
        Ok(())
    }
}

/// A router for each of these vhosts that the source has.
fn load_routers<'a>(source: &Source, vhosts: impl Iterator<Item = &'a String>) -> Result<BTreeMap<String, Router>> {
    let mut routers = BTreeMap::new();
    for vhost in vhosts {
        let topology = source.definitions.vhosts.get(vhost);
        if let Some(topology) = topology.filter(|_| !routers.contains_key(vhost)) {
            let router = Router::new();
            router.load(topology)?;
            routers.insert(vhost.clone(), router);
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
