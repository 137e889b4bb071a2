//! `--uri`: the same load test against a RabbitMQ broker.
//!
//! A run never uses the names in the user's topology. It draws up a private copy (`blueprint`) under names of its own
//! (`namespace`), declares that (`sandbox`), publishes and consumes there (`sender`, `receiver`) and deletes it.

mod address;
mod args;
mod blueprint;
mod caveats;
mod link;
mod namespace;
mod queues;
mod receiver;
mod sandbox;
mod sender;
mod wire;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel};
use leveret::{Binding, Topology};

pub use self::args::BrokerArgs;
use self::blueprint::Blueprint;
pub use self::link::Cluster;
use self::link::{Link, RUNTIME};
use self::namespace::Namespace;
use self::queues::{DepthSampler, RemoteQueue};
use self::sandbox::Sandbox;
use crate::interrupt;
use crate::run::backend::{Backend, Change, Description, QueueCounts};
use crate::run::plan::Plan;
use crate::run::{Outcome, Settings, driver};
use crate::terminal::{self, clip, counted, quote};

/// AMQP's delivery mode for a message that should survive a restart.
const PERSISTENT: u8 = 2;

/// Enough to share out the cost of waking the connection's thread, and small beside the default confirm window.
const BATCH: usize = 64;

/// Generous times for declaring one queue and one exchange or binding. A queue must not expire during set-up.
const QUEUE_ALLOWANCE: Duration = Duration::from_millis(100);
const BINDING_ALLOWANCE: Duration = Duration::from_millis(10);

/// Above this many requests, set-up takes long enough to deserve a word.
const QUIET_SET_UP: usize = 5000;

/// Runs a plan on a fresh copy of its topology.
pub fn follow(cluster: &Cluster, plan: &Plan, settings: &Settings) -> Result<Outcome> {
    settings.check()?;
    driver::drive(&&Broker::set_up(cluster, plan)?, plan, settings)
}

/// A plan's topology, declared on a broker until this is dropped.
pub struct Broker<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan<'a>,
    run: Namespace,
    /// By the plan's indices.
    vhosts: Vec<Namespace>,
    queues: Vec<RemoteQueue>,
    some_queue_rejects: bool,
    published: AtomicU64,
    warnings: Vec<String>,
    churn: Channel,
    // Dropped in this order: stop asking after the queues, delete them, then hang up.
    depths: DepthSampler,
    _sandbox: Sandbox<'a>,
    _links: Vec<Link>,
}

impl<'a> Broker<'a> {
    /// Connects and declares.
    pub fn set_up(cluster: &'a Cluster, plan: &'a Plan<'a>) -> Result<Self> {
        let run = Namespace::unique();
        let vhosts: Vec<_> = (0..plan.vhosts.len()).map(|index| run.for_vhost(index)).collect();
        check_messages(plan, &vhosts)?;

        let topologies: Vec<&Topology> = plan.vhosts.iter().map(|vhost| &*vhost.topology).collect();
        let others: usize = topologies.iter().map(|it| it.bindings.len() + 3 * it.exchanges.len()).sum();
        let expiry =
            cluster.args.expire_after + QUEUE_ALLOWANCE * plan.queues.len() as u32 + BINDING_ALLOWANCE * others as u32;
        let blueprint = Blueprint::new(&run, &topologies, expiry);
        let names = plan.queues.iter().map(|queue| vhosts[queue.vhost].copy_of(&queue.name));
        let queues = RemoteQueue::find_all(&blueprint, names);

        let links = cluster.nodes.iter().map(|node| cluster.connect(node, "set-up")).collect::<Result<Vec<_>>>()?;
        if queues.len() + others > QUIET_SET_UP {
            let (queues, bindings) = (counted(queues.len(), "queue"), counted(blueprint.bindings.len(), "binding"));
            terminal::note(format_args!("declaring {queues} and {bindings} on the broker, which may take minutes"));
        }
        // From here on there is something to clean up.
        interrupt::defer();
        let mut sandbox = Sandbox::new(cluster, run.clone(), expiry);
        sandbox.build(&blueprint, &links)?;

        Ok(Self {
            warnings: caveats::list(plan, &queues, &run),
            some_queue_rejects: queues.iter().any(RemoteQueue::can_reject),
            published: AtomicU64::new(0),
            churn: links[0].channel()?,
            depths: DepthSampler::start(links[0].channel()?, &queues),
            cluster,
            plan,
            run,
            vhosts,
            queues,
            _sandbox: sandbox,
            _links: links,
        })
    }

    /// The exchange, key and properties of the plan's message at `position`.
    fn encode(&self, position: usize) -> Result<(ShortString, ShortString, BasicProperties)> {
        let (exchange, key, properties) = encode(self.plan, &self.vhosts, position)?;
        Ok((
            exchange,
            key,
            if self.cluster.args.persistent { properties.with_delivery_mode(PERSISTENT) } else { properties },
        ))
    }
}

fn encode(plan: &Plan, vhosts: &[Namespace], position: usize) -> Result<(ShortString, ShortString, BasicProperties)> {
    let message = plan.message(position);
    let envelope = vhosts[message.vhost].address(message.exchange, message.routing_key, message.headers);
    let mut properties = BasicProperties::default();
    if !envelope.headers.is_empty() {
        properties = properties.with_headers(wire::table(&envelope.headers)?);
    }
    Ok((envelope.exchange.into(), wire::short(&envelope.routing_key)?, properties))
}

/// Refuses, before connecting, any message that cannot be sent or should not be.
fn check_messages(plan: &Plan, vhosts: &[Namespace]) -> Result<()> {
    (0..plan.cycle_len()).try_for_each(|position| {
        let message = plan.message(position);
        let checked = wire::check_harmless(message.routing_key, message.headers).and(encode(plan, vhosts, position));
        checked.map(drop).with_context(|| {
            let key = clip(message.routing_key, 40);
            format!("cannot publish to {} with key {} on a broker", quote(message.exchange), quote(&key))
        })
    })
}

impl<'a> Backend for &'a Broker<'a> {
    type Sender = sender::Publisher<'a>;
    type Receiver = receiver::Subscriber<'a>;

    fn describe(&self) -> Description {
        let nodes: Vec<_> = self.cluster.nodes.iter().map(ToString::to_string).collect();
        Description {
            target: nodes.join(" "),
            workers: None,
            batch: BATCH,
            stragglers: self.cluster.args.broker_timeout / 2,
            warnings: self.warnings.clone(),
        }
    }

    fn sender(&self, index: usize) -> Result<Self::Sender> {
        sender::Publisher::open(self, self.cluster.connect_next(&format!("publisher {}", index + 1))?)
    }

    fn receiver(&self, queues: &[usize]) -> Result<Self::Receiver> {
        receiver::Subscriber::open(self, self.cluster.connect_next("consumer")?, queues)
    }

    fn change(&self, vhost: usize, change: Change, binding: &Binding) -> Result<()> {
        let binding = blueprint::copy_binding(&self.vhosts[vhost], binding);
        RUNTIME.block_on(sandbox::change(&self.churn, change, &binding, self.cluster.args.broker_timeout))
    }

    fn queue_counts(&self, mut report: impl FnMut(usize, QueueCounts)) {
        let published = self.published.load(Relaxed);
        for (index, queue) in self.queues.iter().enumerate() {
            report(index, queue.counts(self.depths.latest(index), published));
        }
    }
}
