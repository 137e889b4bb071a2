//! How many of a run's messages took each edge, found by routing them again.

use ahash::AHashMap;
use anyhow::Result;
use leveret::{ExchangeId, Hop, QueueId, Snapshot};
use rand::prelude::*;

use crate::run::plan::Plan;

/// Edges followed before the rest is estimated, which keeps a wide fan-out to a fraction of a second.
const BUDGET: usize = 4_000_000;

/// Where an edge leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Queue(QueueId),
    Exchange(ExchangeId),
    Alternate(ExchangeId),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct AtExchange {
    pub published: u64,
    /// Published here or passed on by another exchange.
    pub arrived: u64,
    /// Matched no binding and had no alternate exchange to go to.
    pub unmatched: u64,
}

#[derive(Default)]
pub struct Flow {
    pub exchanges: AHashMap<ExchangeId, AtExchange>,
    /// Copies, by [`QueueId::index`]. A message that reaches a queue along two edges leaves one.
    pub queues: Vec<u64>,
    pub edges: AHashMap<(ExchangeId, Target), u64>,
    /// The counts were scaled up from a random part of the messages.
    pub estimated: bool,
}

impl Flow {
    /// Follows the messages at these positions of the plan's cycle, each sent so many times.
    pub fn trace(snapshot: &Snapshot, plan: &Plan, sent: &[(usize, u64)]) -> Result<Self> {
        let mut flow = Self { queues: vec![0; snapshot.queue_slots()], ..Self::default() };
        let mut pending = sent.to_vec();
        pending.shuffle(&mut SmallRng::seed_from_u64(0));
        let (mut steps, mut followed) = (0, 0);
        while steps < BUDGET
            && let Some((position, times)) = pending.pop()
        {
            let message = plan.message(position);
            steps += flow.add(&snapshot.trace(message.exchange, message.routing_key, message.headers)?, times);
            followed += times;
        }
        if !pending.is_empty() {
            flow.scale(1.0 + pending.iter().map(|&(_, times)| times).sum::<u64>() as f64 / followed as f64);
        }
        Ok(flow)
    }

    /// Counts one walk `times` over, and returns its length.
    fn add(&mut self, walk: &[Hop], times: u64) -> usize {
        let mut steps = walk.len();
        for (place, hop) in walk.iter().enumerate() {
            let queues = hop.queues.iter().copied().map(Target::Queue);
            let exchanges = hop.exchanges.iter().copied().map(Target::Exchange);
            let targets = queues.chain(exchanges).chain(hop.alternate.map(Target::Alternate));
            let taken = targets.map(|target| *self.edges.entry((hop.exchange, target)).or_default() += times).count();
            steps += taken;

            let here = self.exchanges.entry(hop.exchange).or_default();
            here.arrived += times;
            here.published += if place == 0 { times } else { 0 };
            here.unmatched += if taken == 0 { times } else { 0 };
        }
        let mut reached: Vec<_> = walk.iter().flat_map(|hop| &hop.queues).map(|queue| queue.index()).collect();
        reached.sort_unstable();
        reached.dedup();
        reached.into_iter().for_each(|queue| self.queues[queue] += times);
        steps
    }

    fn scale(&mut self, factor: f64) {
        let at_exchanges =
            self.exchanges.values_mut().flat_map(|at| [&mut at.published, &mut at.arrived, &mut at.unmatched]);
        for count in at_exchanges.chain(&mut self.queues).chain(self.edges.values_mut()) {
            *count = (*count as f64 * factor).round() as u64;
        }
        self.estimated = true;
    }
}
