//! All that a run needs to know before it starts: the topologies, the cycle of messages, and where each should go.

use std::borrow::Cow;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use anyhow::{Context, Result, anyhow, bail};
use leveret::{ExchangeKind, Header, Overflow, RouteError, Router, Scratch, Snapshot, Topology};

use super::churn::ChurnPlan;
use super::expectation::{self, Expectations, Route};
use super::settings::Settings;
use crate::scenario::Pace;
use crate::source::Source;
use crate::suggest;
use crate::terminal::{counted, quote, thousands};
use crate::traffic::{self, Prepared, Traffic};

/// The payload size when neither a flag nor a scenario gives one.
pub const DEFAULT_SIZE: usize = 64;

pub struct Plan<'a> {
    pub source: &'a Source,
    /// Those that messages are published to.
    pub vhosts: Vec<Vhost<'a>>,
    /// The queues of each vhost in turn.
    pub queues: Vec<Queue>,
    /// Its first [`Plan::cycle_len`] messages are the cycle. None of those would be refused.
    pub traffic: Cow<'a, Traffic>,
    /// The vhost of each of the traffic's targets. Targets that no message is left for may have none.
    pub target_vhosts: Vec<Option<usize>>,
    pub expectations: Expectations,
    pub churn: ChurnPlan,
    pub warnings: Vec<String>,
    size: Option<usize>,
    default_size: usize,
}

pub struct Vhost<'a> {
    pub name: &'a str,
    /// As it is to be declared: with the run's queue capacity, and the churn queue last if there is churn.
    pub topology: Cow<'a, Topology>,
}

pub struct Queue {
    pub vhost: usize,
    pub name: Arc<str>,
    pub role: Role,
    pub overflow: Overflow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Ordinary,
    Slow(Pace),
    /// Gets whatever the churned bindings match. It is read, but not counted.
    Churn,
}

/// One message of the cycle.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub vhost: usize,
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub headers: &'static [Header<'static>],
}

impl<'a> Plan<'a> {
    pub fn new(source: &'a Source, traffic: &'a Traffic, settings: &Settings) -> Result<Self> {
        let mut vhosts = vhosts_in_use(source, traffic);
        let churn = if settings.churn > 0.0 { ChurnPlan::new(&mut vhosts, source.seed) } else { ChurnPlan::default() };
        let mut queues = Vec::new();
        let mut predictors = Vec::new();
        for (index, vhost) in vhosts.iter_mut().enumerate() {
            if let Some(capacity) = settings.queue_capacity {
                for queue in &mut vhost.topology.to_mut().queues {
                    queue.options = queue.effective_options();
                    queue.options.capacity.get_or_insert(capacity);
                }
            }
            predictors.push(Predictor::new(vhost, queues.len())?);
            queues.extend(predictors[index].snapshot.queues().map(|(_, queue)| Queue {
                vhost: index,
                name: queue.name.clone(),
                role: if churn.owns(&queue.name) { Role::Churn } else { Role::Ordinary },
                overflow: queue.settings().overflow,
            }));
        }

        let mut warnings = Vec::from_iter(untested_vhost(source, &vhosts));
        let (kept, routes) =
            predict(traffic, &places(traffic, &vhosts), &mut predictors, settings.count, &mut warnings)?;
        let traffic = beginning_with(&kept, traffic)?;
        slow_down(&mut queues, settings)?;
        let scenario_size = source.scenario.as_ref().and_then(|scenario| scenario.load.size);
        Ok(Self {
            source,
            target_vhosts: places(&traffic, &vhosts),
            traffic,
            expectations: routes.finish(queues.len()),
            size: settings.size,
            default_size: scenario_size.unwrap_or(DEFAULT_SIZE),
            vhosts,
            queues,
            churn,
            warnings,
        })
    }

    pub fn cycle_len(&self) -> usize {
        self.expectations.cycle_len()
    }

    pub fn message(&self, position: usize) -> Message<'_> {
        let Prepared { target, routing_key, headers } = self.traffic.get(position);
        let vhost = self.target_vhosts[target].expect("messages to unknown vhosts were left out");
        Message { vhost, exchange: &self.traffic.targets()[target].exchange, routing_key, headers }
    }

    /// The size of a message's payload, stamp included.
    pub fn size(&self, position: usize) -> usize {
        self.size.or_else(|| self.traffic.payload_size(position)).unwrap_or(self.default_size)
    }

    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        (0..self.cycle_len()).map(|position| self.size(position))
    }

    /// At least one.
    pub fn mean_size(&self) -> usize {
        (self.sizes().sum::<usize>() / self.cycle_len()).max(1)
    }

    /// The mean number of copies of a message, rounded up.
    pub fn fan_out(&self) -> usize {
        (self.expectations.copies(0..self.cycle_len() as u64) as usize).div_ceil(self.cycle_len())
    }
}

/// The vhosts that the traffic names and the source has, by name.
fn vhosts_in_use<'a>(source: &'a Source, traffic: &Traffic) -> Vec<Vhost<'a>> {
    let named: AHashSet<&str> = traffic.targets().iter().map(|target| &*target.vhost).collect();
    let in_use = source.definitions.vhosts.iter().filter(|(name, _)| named.contains(name.as_str()));
    in_use.map(|(name, topology)| Vhost { name, topology: Cow::Borrowed(topology) }).collect()
}

/// A warning if made-up traffic fell to the default vhost while another has queues.
fn untested_vhost(source: &Source, tested: &[Vhost]) -> Option<String> {
    let by_default = source.messages.is_none() && matches!(tested, [Vhost { name: "/", .. }]);
    let mut others =
        source.definitions.vhosts.iter().filter(|(name, topology)| *name != "/" && !topology.queues.is_empty());
    let (other, _) = others.next().filter(|_| by_default)?;
    Some(format!("only vhost \"/\" gets traffic; choose another, such as {}, with --vhost", quote(other)))
}

/// Where each target's vhost is among `vhosts`.
fn places(traffic: &Traffic, vhosts: &[Vhost]) -> Vec<Option<usize>> {
    let place = |name: &str| vhosts.binary_search_by_key(&name, |vhost| vhost.name).ok();
    traffic.targets().iter().map(|target| place(&target.vhost)).collect()
}

/// Traffic whose first messages are those at these ascending positions.
fn beginning_with<'a>(positions: &[usize], traffic: &'a Traffic) -> Result<Cow<'a, Traffic>> {
    if positions.last() == Some(&(positions.len() - 1)) {
        return Ok(Cow::Borrowed(traffic));
    }
    let mut kept = traffic::Builder::new("/");
    for &position in positions {
        kept.push_sized(&traffic.publish(position), traffic.payload_size(position).map(|size| size as u32))?;
    }
    Ok(Cow::Owned(kept.finish()))
}

/// Routes as much of the traffic as the run can use. Returns the positions that stay in the cycle, and their routes.
fn predict(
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
            Ok(route) => {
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
    Ok((kept, routes))
}

/// Says where one vhost's messages should go, as indexes into the plan's queues.
struct Predictor {
    snapshot: Arc<Snapshot>,
    scratch: Scratch,
    /// By `QueueId::index`.
    indexes: Vec<u32>,
    reached: Vec<u32>,
    /// For each target seen so far, its route if that is the same for every message.
    fixed_routes: AHashMap<usize, Option<Route>>,
}

impl Predictor {
    fn new(vhost: &Vhost, first_queue: usize) -> Result<Self> {
        let router = Router::new();
        router.load(&vhost.topology).with_context(|| format!("cannot load vhost {}", quote(vhost.name)))?;
        let snapshot = router.snapshot();
        let mut indexes = vec![0; snapshot.queue_slots()];
        for (index, (id, _)) in (first_queue as u32..).zip(snapshot.queues()) {
            indexes[id.index()] = index;
        }
        Ok(Self { snapshot, scratch: Scratch::new(), indexes, reached: Vec::new(), fixed_routes: Default::default() })
    }

    fn route(
        &mut self,
        exchange: &str,
        message: &Prepared,
        routes: &mut expectation::Builder,
    ) -> Result<Route, RouteError> {
        let &Prepared { target, routing_key, headers } = message;
        if let Some(&Some(route)) = self.fixed_routes.get(&target) {
            // The default exchange refuses a bad key or header just the same, without listing 100,000 queues.
            self.snapshot.route("", routing_key, headers, &mut self.scratch)?;
            return Ok(route);
        }
        let queues = self.snapshot.route(exchange, routing_key, headers, &mut self.scratch)?;
        self.reached.clear();
        self.reached.extend(queues.iter().map(|id| self.indexes[id.index()]));
        let route = routes.route(&self.reached);
        self.fixed_routes.entry(target).or_insert_with(|| {
            let fans_out = |id| self.snapshot.exchange(id).is_some_and(|hop| hop.options.kind == ExchangeKind::Fanout);
            let hops = self.snapshot.trace(exchange, routing_key, headers).ok()?;
            (!hops.is_empty() && hops.iter().all(|hop| fans_out(hop.exchange))).then_some(route)
        });
        Ok(route)
    }

    fn explain(&self, error: &RouteError) -> anyhow::Error {
        let known = self.snapshot.exchanges().map(|(_, exchange)| &*exchange.name);
        let hint =
            if let RouteError::UnknownExchange(name) = error { suggest::hint(name, known) } else { String::new() };
        anyhow!("{error}{hint}")
    }
}

/// Gives the slow consumers their queues, in whichever vhosts have a queue of that name.
fn slow_down(queues: &mut [Queue], settings: &Settings) -> Result<()> {
    let paces: AHashMap<_, _> = settings.slow_consumers.iter().map(|slow| (&*slow.queue, slow.pace)).collect();
    let mut found = AHashSet::new();
    for queue in queues.iter_mut().filter(|queue| queue.role == Role::Ordinary) {
        if let Some((&name, &pace)) = paces.get_key_value(&*queue.name) {
            queue.role = Role::Slow(pace);
            found.insert(name);
        }
    }
    if let Some(slow) = settings.slow_consumers.iter().find(|slow| !found.contains(&*slow.queue)) {
        let hint = suggest::hint(&slow.queue, queues.iter().map(|queue| &*queue.name));
        bail!("a slow consumer names queue {}, which no vhost with traffic has{hint}", quote(&slow.queue));
    }
    Ok(())
}
