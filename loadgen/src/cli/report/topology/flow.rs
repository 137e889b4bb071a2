//! How many of a run's messages took each edge, found by routing them again.

use anyhow::Result;
use leveret::Snapshot;
use leveret::explain::Hop;
use rand::prelude::*;

use crate::analysis::graph::{Flow, Target};
use crate::load_test::plan::Plan;

/// Edges followed before the rest is estimated, which keeps a wide fan-out to a fraction of a second.
const BUDGET: usize = 4_000_000;

/// Follows the messages at these positions of the plan's cycle, each sent so many times.
pub fn trace(snapshot: &Snapshot, plan: &Plan, sent: &[(usize, u64)]) -> Result<Flow> {
    let mut flow = Flow { queues: vec![0; snapshot.queue_slots()], ..Flow::default() };
    let mut pending = sent.to_vec();
    pending.shuffle(&mut SmallRng::seed_from_u64(0));
    let (mut steps, mut followed) = (0, 0);
    while steps < BUDGET
        && let Some((position, times)) = pending.pop()
    {
        let message = plan.message(position);
        steps += add(&mut flow, &snapshot.trace(message.exchange, message.routing_key, message.headers)?, times);
        followed += times;
    }
    if !pending.is_empty() {
        scale(&mut flow, 1.0 + pending.iter().map(|&(_, times)| times).sum::<u64>() as f64 / followed as f64);
    }
    Ok(flow)
}

/// Counts one walk `times` over, and returns its length.
fn add(flow: &mut Flow, walk: &[Hop], times: u64) -> usize {
    let mut steps = walk.len();
    for (place, hop) in walk.iter().enumerate() {
        let queues = hop.queues.iter().copied().map(Target::Queue);
        let exchanges = hop.exchanges.iter().copied().map(Target::Exchange);
        let targets = queues.chain(exchanges).chain(hop.alternate.map(Target::Alternate));
        let taken = targets.map(|target| *flow.edges.entry((hop.exchange, target)).or_default() += times).count();
        steps += taken;

        let here = flow.exchanges.entry(hop.exchange).or_default();
        here.arrived += times;
        here.published += if place == 0 { times } else { 0 };
        here.unmatched += if taken == 0 { times } else { 0 };
    }
    let mut reached: Vec<_> = walk.iter().flat_map(|hop| &hop.queues).map(|queue| queue.index()).collect();
    reached.sort_unstable();
    reached.dedup();
    reached.into_iter().for_each(|queue| flow.queues[queue] += times);
    steps
}

fn scale(flow: &mut Flow, factor: f64) {
    let at_exchanges =
        flow.exchanges.values_mut().flat_map(|at| [&mut at.published, &mut at.arrived, &mut at.unmatched]);
    for count in at_exchanges.chain(&mut flow.queues).chain(flow.edges.values_mut()) {
        *count = (*count as f64 * factor).round() as u64;
    }
    flow.estimated = true;
}
