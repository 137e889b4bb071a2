//! Routes the cycle before the clock starts, to learn where each message should go.

use std::sync::Arc;

use ahash::AHashMap;
use anyhow::{Result, anyhow, bail, ensure};
use leveret::{ExchangeKind, QueueId, RouteError, Scratch, Snapshot};

use super::expectation::{self, Route};
use crate::input::traffic::{Prepared, Traffic};
use crate::support::suggest;
use crate::support::terminal::{counted, quote, thousands};

/// Routes as much of the traffic as the run can use. Returns the positions that stay in the cycle, and their routes.
pub fn predict(
    traffic: &Traffic,
    target_vhosts: &[Option<usize>],
    predictors: &mut [Predictor],
    count: Option<u64>,
    warnings: &mut Vec<String>,
) -> Result<(Vec<usize>, expectation::Builder)> {
    let (mut kept, mut routes) = (Vec::new(), expectation::Builder::default());
    let (mut refused, mut first_refusal) = (0, None);
    for (position, message) in traffic.iter().enumerate() {
        if count == Some(kept.len() as u64) {
            break;
        }
        if routes.is_full() {
            let first = thousands(position as u64);
            warnings.push(format!("the fan-out is so wide that only the first {first} messages are cycled through"));
            break;
        }
        let target = &traffic.targets()[message.target];
        let route = match target_vhosts[message.target] {
            Some(vhost) => predictors[vhost].route(&target.exchange, &message, &mut routes).map_err(Some),
            None => Err(None),
        };
        match route {
            Ok(None) => {}
            Ok(Some(route)) => {
                routes.push(route);
                kept.push(position);
            }
            Err(error) => {
                refused += 1;
                first_refusal.get_or_insert_with(|| {
                    let cause = match (error, target_vhosts[message.target]) {
                        (Some(error), Some(vhost)) => predictors[vhost].explain(&error),
                        _ => anyhow!("no vhost {}", quote(&target.vhost)),
                    };
                    format!("message {}: {cause}", position + 1)
                });
            }
        }
    }
    if let Some(first) = first_refusal {
        if kept.is_empty() {
            bail!("every message would be refused; the first is {first}");
        }
        warnings.push(format!("left out {} that would be refused; the first is {first}", counted(refused, "message")));
    }
    ensure!(!kept.is_empty(), "the bindings lead only to delay queues; give the traffic with --messages or a scenario");
    Ok((kept, routes))
}

/// Says where one vhost's messages should go, as indexes into the plan's queues.
pub struct Predictor {
    pub snapshot: Arc<Snapshot>,
    scratch: Scratch,
    /// By `QueueId::index`.
    indexes: Vec<u32>,
    /// Messages that reach these queues are left out. It is in ascending order.
    pub avoided: Vec<u32>,
    reached: Vec<u32>,
    /// For each target seen so far, its route if that is the same for every message.
    fixed_routes: AHashMap<usize, Option<Route>>,
}

impl Predictor {
    pub fn new(snapshot: Arc<Snapshot>, first_queue: usize) -> Self {
        let mut indexes = vec![0; snapshot.queue_slots()];
        for (index, (id, _)) in (first_queue as u32..).zip(snapshot.queues()) {
            indexes[id.index()] = index;
        }
        let (avoided, reached, fixed_routes) = Default::default();
        Self { snapshot, scratch: Scratch::new(), indexes, avoided, reached, fixed_routes }
    }

    pub fn index_of(&self, queue: QueueId) -> u32 {
        self.indexes[queue.index()]
    }

    fn route(
        &mut self,
        exchange: &str,
        message: &Prepared,
        routes: &mut expectation::Builder,
    ) -> Result<Option<Route>, RouteError> {
        let &Prepared { target, routing_key, headers } = message;
        if let Some(&Some(route)) = self.fixed_routes.get(&target) {
            // The default exchange refuses a bad key or header just the same, without listing 100,000 queues.
            self.snapshot.route("", routing_key, headers, &mut self.scratch)?;
            return Ok(Some(route));
        }
        let queues = self.snapshot.route(exchange, routing_key, headers, &mut self.scratch)?;
        self.reached.clear();
        self.reached.extend(queues.iter().map(|id| self.indexes[id.index()]));
        if !self.avoided.is_empty() && self.reached.iter().any(|queue| self.avoided.binary_search(queue).is_ok()) {
            return Ok(None);
        }
        let route = routes.route(&self.reached);
        self.fixed_routes.entry(target).or_insert_with(|| {
            let fans_out = |id| self.snapshot.exchange(id).is_some_and(|hop| hop.options.kind == ExchangeKind::Fanout);
            let hops = self.snapshot.trace(exchange, routing_key, headers).ok()?;
            (!hops.is_empty() && hops.iter().all(|hop| fans_out(hop.exchange))).then_some(route)
        });
        Ok(Some(route))
    }

    fn explain(&self, error: &RouteError) -> anyhow::Error {
        let known = self.snapshot.exchanges().map(|(_, exchange)| &*exchange.name);
        let hint =
            if let RouteError::UnknownExchange(name) = error { suggest::hint(name, known) } else { String::new() };
        anyhow!("{error}{hint}")
    }
}
