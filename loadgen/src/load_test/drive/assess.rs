//! Turns what a run found into its result: totals, rankings, and a verdict.

use std::cmp::Reverse;

use ahash::AHashMap;
use anyhow::Result;
use leveret::explain::Coverage;

use super::findings::Findings;
use super::publishing::{Record, Sampling};
use super::verdict::Judge;
use crate::load_test::backend_api::{Description, Obstacle};
use crate::load_test::plan::{Plan, Role, Settings, ns};
use crate::load_test::results::latency::{self, Histogram, Latencies};
use crate::load_test::results::per_queue::{self, PerQueue};
use crate::load_test::results::{
    Caveats, Churn, Copies, HeldBack, IdleBinding, LISTED, MOST_QUEUES, Play, QueueResult, RunResult, UnroutableKey,
};
use crate::support::provenance::Provenance;
use crate::support::terminal::quote;

/// A run's result, and the details that are not saved with it.
pub struct Outcome {
    pub result: RunResult,
    pub latency: Histogram,
    /// How often each message of the plan's cycle was published.
    pub times_sent: Vec<u64>,
}

pub fn assess(findings: Findings, description: &Description, plan: &Plan, settings: &Settings) -> Result<Outcome> {
    let times_sent =
        plan.expectations.times_sent(findings.publishers.iter().map(|record| record.published.indexes.clone()));
    let published = times_sent.iter().sum();
    let bytes: f64 = plan.sizes().zip(&times_sent).map(|(size, &times)| size as f64 * times as f64).sum();
    let mut copies = Copies::default();
    findings.copies.iter().for_each(|&queue| copies += queue);
    let binding_hits = binding_hits(plan, &times_sent)?;
    let (unroutable, unroutable_keys) = unroutable(plan, &times_sent);
    let seconds = findings.elapsed.as_secs_f64();
    let publishing = findings.publishing_time() as f64 / 1e9;
    let topologies = || plan.vhosts.iter().map(|vhost| &plan.source.definitions.vhosts[vhost.name]);
    let Latencies { from_due, from_sent } = &findings.latencies;
    let timed_one_in = Sampling::new(settings, plan).one_in;

    let mut result = RunResult {
        provenance: Provenance::current().against(description.broker_version.as_deref()),
        source: plan.source.name.clone(),
        target: description.target.clone(),
        seed: plan.source.seed,
        exchanges: topologies().flat_map(|topology| &topology.exchanges).filter(|it| !it.is_predeclared()).count()
            as u64,
        queues: topologies().map(|topology| topology.queues.len() as u64).sum(),
        bindings: topologies().map(|topology| topology.bindings.len() as u64).sum(),
        bindings_hit: binding_hits.iter().flatten().filter(|&&hits| hits > 0).count() as u64,
        cycle: plan.cycle_len() as u64,
        publishers: settings.publishers,
        consumers: findings.consumers,
        workers: description.workers,
        batch: description.batch,
        size: if published == 0 { plan.size(0) } else { (bytes / published as f64).round() as usize },
        rate: settings.rate,
        phases: settings.phases.iter().map(Into::into).collect(),
        published,
        unroutable,
        copies,
        partial: findings.early_end.is_some(),
        rate_held: None,
        shortfall: None,
        seconds,
        cpu_seconds: findings.cpu.as_secs_f64(),
        messages_per_second: published as f64 / seconds,
        deliveries_per_second: copies.received() as f64 / seconds,
        latency_ns: latency::summarise(from_due, timed_one_in, settings.rate.is_none()),
        uncorrected_latency_ns: (!from_sent.is_empty()).then(|| latency::summarise(from_sent, timed_one_in, false)),
        churn: (settings.churn > 0.0).then(|| Churn {
            rate: settings.churn,
            changes: findings.changes,
            changes_per_second: findings.changes as f64 / publishing,
        }),
        warnings: Vec::new(),
        caveats: Caveats::of(plan, Play::Run(settings.purpose)),
        failures: Vec::new(),
        per_queue: per_queue(&findings, plan, settings, published, publishing),
        hottest_queues: rank_queues(&findings, plan, |copies, _| copies.delivered),
        deepest_queues: rank_queues(&findings, plan, |_, peak_depth| peak_depth),
        faulty_queues: rank_queues(&findings, plan, |copies, _| copies.fault_count()),
        held_back: held_back(&findings.publishers),
        unroutable_keys,
        bindings_never_hit: never_hit(plan, &binding_hits),
        timeline: findings.timeline.clone(),
    };
    Judge { findings: &findings, plan, settings }.pass_verdict(&mut result);
    result.warnings.extend(per_queue::delay_queues(&result.per_queue));
    result.warnings.extend(plan.warnings.iter().chain(&description.warnings).cloned());
    Ok(Outcome { result, latency: findings.latencies.from_due, times_sent })
}

fn per_queue(findings: &Findings, plan: &Plan, settings: &Settings, published: u64, publishing: f64) -> PerQueue {
    let mut listed: Vec<_> = findings.accounts.iter().enumerate().collect();
    listed.retain(|&(queue, _)| plan.queues[queue].role != Role::Churn);
    if listed.len() > MOST_QUEUES {
        listed.sort_by_key(|&(queue, account)| Reverse((plan.queues[queue].is_named, account.weight())));
        let named = listed.partition_point(|&(queue, _)| plan.queues[queue].is_named);
        let troubled = listed[named..].iter().take(LISTED).filter(|(_, account)| account.weight().0).count();
        listed.truncate(MOST_QUEUES.max(named + troubled));
    }
    let busiest_rate = settings.busiest_rate().unwrap_or(published as f64 / publishing);
    per_queue::describe(plan, listed.into_iter(), busiest_rate / published.max(1) as f64)
}

fn binding_hits(plan: &Plan, times_sent: &[u64]) -> Result<Vec<Vec<u64>>> {
    let mut coverage = plan.vhosts.iter().map(|vhost| Coverage::new(&vhost.topology)).collect::<Result<Vec<_>, _>>()?;
    for (position, &times) in times_sent.iter().enumerate().filter(|&(_, &times)| times > 0) {
        let message = plan.message(position);
        coverage[message.vhost].record(message.exchange, message.routing_key, message.headers, times)?;
    }
    Ok(coverage.iter().map(|vhost| vhost.hits().collect()).collect())
}

fn never_hit(plan: &Plan, binding_hits: &[Vec<u64>]) -> Vec<IdleBinding> {
    let idle = plan.vhosts.iter().zip(binding_hits).flat_map(|(vhost, hits)| {
        vhost.topology.bindings.iter().zip(hits).filter(|&(_, &hits)| hits == 0).map(|(binding, _)| IdleBinding {
            vhost: vhost.name.into(),
            source: binding.source.to_string(),
            destination: binding.destination.name().to_string(),
            routing_key: binding.key.to_string(),
            arguments: Some(&binding.arguments)
                .filter(|arguments| !arguments.is_empty())
                .and_then(|arguments| serde_json::to_string(arguments).ok())
                .unwrap_or_default(),
        })
    });
    idle.take(LISTED).collect()
}

/// How many messages were unroutable, and their commonest keys.
fn unroutable(plan: &Plan, times_sent: &[u64]) -> (u64, Vec<UnroutableKey>) {
    let mut by_key = AHashMap::<_, u64>::new();
    for position in (0..plan.cycle_len()).filter(|&position| plan.is_unroutable(position)) {
        let message = plan.message(position);
        *by_key.entry((message.vhost, message.exchange, message.routing_key)).or_default() += times_sent[position];
    }
    let total = by_key.values().sum();
    let keys = top(by_key.into_iter()).map(|((vhost, exchange, routing_key), messages)| UnroutableKey {
        vhost: plan.vhosts[vhost].name.into(),
        exchange: exchange.into(),
        routing_key: routing_key.into(),
        messages,
    });
    (total, keys.collect())
}

fn rank_queues(findings: &Findings, plan: &Plan, score: impl Fn(&Copies, u64) -> u64) -> Vec<QueueResult> {
    let scores =
        findings.copies.iter().zip(&findings.accounts).map(|(copies, account)| score(copies, account.peak_depth()));
    let describe = |(index, _): (usize, u64)| {
        let (queue, copies, peak_depth) =
            (&plan.queues[index], findings.copies[index], findings.accounts[index].peak_depth());
        QueueResult { vhost: plan.vhosts[queue.vhost].name.into(), name: queue.name.to_string(), peak_depth, copies }
    };
    top(scores.enumerate()).map(describe).collect()
}

fn held_back(publishers: &[Record]) -> Vec<HeldBack> {
    let mut by_cause = AHashMap::<_, u64>::new();
    for (obstacle, time) in publishers.iter().flat_map(|record| &record.held) {
        let cause = match obstacle {
            Obstacle::FullQueue(queue) => (format!("queue {} was full", quote(queue)), true),
            Obstacle::FullEngine => ("the queues filled the --memory".into(), true),
            Obstacle::Other(cause) => ((*cause).into(), false),
        };
        *by_cause.entry(cause).or_default() += ns(*time) / publishers.len() as u64;
    }
    top(by_cause.into_iter())
        .map(|((cause, engine_only), ns)| HeldBack { cause, engine_only, seconds: ns as f64 / 1e9 })
        .collect()
}

/// The items with the highest scores above zero, in order. Of equal ones, the least item comes first.
fn top<T: Ord>(scored: impl Iterator<Item = (T, u64)>) -> impl Iterator<Item = (T, u64)> {
    let mut ranked: Vec<_> =
        scored.filter(|&(_, score)| score > 0).map(|(item, score)| (Reverse(score), item)).collect();
    if ranked.len() > LISTED {
        ranked.select_nth_unstable(LISTED);
        ranked.truncate(LISTED);
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(Reverse(score), item)| (item, score))
}
