//! Works out all that a run needs to know before it starts.
//!
//! Publishers repeat a fixed list of messages, called the *cycle*. [`Plan::new`] routes the cycle once (`predict`) and
//! records which messages each queue should receive (`expectation`). It also decides who reads each queue (`queue`,
//! `pool`), which queues get messages with a priority, an expiration or a delay (`intake`), where dead letters may go
//! (`dead_letters`), and which bindings `--churn` adds and removes (`churn`).
//!
//! [`Settings`] holds what the user asked for. [`Schedule`] turns its rate into the time at which each message is due,
//! and [`Budget`] shares out its memory limit.

mod budget;
mod churn;
mod dead_letters;
mod expectation;
mod intake;
mod pool;
mod predict;
mod queue;
mod schedule;
mod settings;

use std::borrow::Cow;

use ahash::AHashSet;
use anyhow::{Context, Result};
use leveret::{Header, Topology};

pub use self::budget::{Budget, LANE_BYTES};
pub use self::churn::ChurnPlan;
use self::dead_letters::DeadLetterPaths;
pub use self::expectation::Expectations;
pub use self::pool::{Pool, Service};
use self::predict::{Predictor, predict};
pub use self::queue::{Queue, Role};
pub use self::schedule::{Clock, PATIENCE, Schedule, ns};
pub use self::settings::{DEFAULT_MEMORY, EngineSettings, Settings};
use crate::input::Source;
use crate::input::scenario::Scenario;
use crate::input::traffic::{self, Prepared, Traffic};
use crate::routing::is_direct_reply;
use crate::routing::{describe, vhost};
use crate::support::terminal::quote;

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
    /// The traffic was made from the bindings, since none was given.
    pub is_made_up: bool,
    pub expectations: Expectations,
    pub churn: ChurnPlan,
    pub warnings: Vec<String>,
    size: Option<usize>,
    default_size: usize,
}

pub struct Vhost<'a> {
    pub name: &'a str,
    /// As it is to be declared: with the churn queue last, if there is churn.
    pub topology: Cow<'a, Topology>,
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
        let churn = if settings.churn > 0.0 {
            ChurnPlan::new(vhosts.iter_mut().map(|vhost| vhost.topology.to_mut()).collect(), source.seed)
        } else {
            ChurnPlan::default()
        };
        let (mut queues, mut predictors) = (Vec::new(), Vec::new());
        for (index, vhost) in vhosts.iter().enumerate() {
            let snapshot =
                vhost::load(&vhost.topology).with_context(|| format!("cannot load vhost {}", quote(vhost.name)))?;
            predictors.push(Predictor::new(snapshot.clone(), queues.len()));
            queues.extend(snapshot.queues().map(|(_, queue)| Queue::new(index, queue, churn.owns(&queue.name))));
        }
        let mut warnings = Vec::from_iter(untested_vhost(source, &vhosts));
        queue::assign_consumers(&mut queues, &settings.queues, source, &mut warnings)?;
        let paths = DeadLetterPaths::trace(&mut queues, vhosts.iter().map(|vhost| &*vhost.topology).zip(&predictors));

        // Traffic made from the bindings would publish straight to a delay queue, as no application does.
        let is_made_up = source.messages.is_none()
            && source.preset.is_none()
            && !source.scenario.as_ref().is_some_and(Scenario::has_streams);
        if is_made_up {
            for queue in paths.delay_queues_by_topology(&queues) {
                queues[queue].role = Role::Delay;
                predictors[queues[queue].vhost].avoided.push(queue as u32);
            }
        }
        let (kept, routes) =
            predict(traffic, &places(traffic, &vhosts), &mut predictors, settings.count, &mut warnings)?;
        let (traffic, expectations) = (beginning_with(&kept, traffic)?, routes.finish(queues.len()));
        let target_vhosts = places(&traffic, &vhosts);
        let has_delay_headers = intake::survey(&traffic, &target_vhosts, &predictors, &expectations, &mut queues);
        dead_letters::mark_recipients(&mut queues);
        let has_delayed_exchange = |vhost: &Vhost| vhost.topology.exchanges.iter().any(|it| it.options.is_delayed());
        let may_delay_dead_letters = has_delay_headers && vhosts.iter().any(has_delayed_exchange);
        queues.iter_mut().for_each(|queue| queue.allow_for_intake(may_delay_dead_letters));
        if !is_made_up {
            for queue in paths.delay_queues_by_traffic(&queues) {
                queues[queue].role = Role::Delay;
            }
        }
        warnings.extend(idle_consumers(&queues, &expectations));
        let scenario_size = source.scenario.as_ref().and_then(|scenario| scenario.load.size);
        Ok(Self {
            source,
            target_vhosts,
            traffic,
            is_made_up,
            expectations,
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

    /// Whether the message at `position` is a direct reply, which a broker delivers without any queue.
    pub fn is_direct_reply(&self, position: usize) -> bool {
        let message = self.message(position);
        is_direct_reply(message.exchange, message.routing_key)
    }

    /// Whether the message at `position` needs a queue and reaches none.
    pub fn is_unroutable(&self, position: usize) -> bool {
        self.expectations.is_unroutable(position) && !self.is_direct_reply(position)
    }

    /// The size of a message's payload, stamp included.
    pub fn size(&self, position: usize) -> usize {
        self.size.or_else(|| self.traffic.payload_size(position)).unwrap_or(self.default_size)
    }

    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        (0..self.cycle_len()).map(|position| self.size(position))
    }

    pub fn has_dead_letters(&self) -> bool {
        self.queues.iter().any(|queue| queue.gets_dead_letters)
    }

    /// Whether a delayed exchange may hold back some of the messages.
    pub fn has_delays(&self) -> bool {
        self.queues.iter().any(|queue| queue.gets_delayed)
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

/// A warning if a queue whose consumers are under test gets nothing, and so is sure to keep up.
fn idle_consumers(queues: &[Queue], expectations: &Expectations) -> Option<String> {
    let is_idle = |&(index, queue): &(usize, &Queue)| {
        queue.role.pool().is_some() && !queue.gets_dead_letters && expectations.list(index).is_empty()
    };
    let names: Vec<_> = queues.iter().enumerate().filter(is_idle).map(|(_, queue)| &*queue.name).collect();
    let listed = describe::names(&names, 3);
    (!names.is_empty())
        .then(|| format!("no message reaches the consumers of {listed}; `leveret route --explain` says why"))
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
