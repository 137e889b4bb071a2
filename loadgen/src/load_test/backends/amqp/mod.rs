//! Runs a load test on a RabbitMQ broker, for `--uri`.
//!
//! A run never uses the names in the user's topology. It draws up a private copy (`blueprint`) under names of its own
//! (`namespace`), declares that copy (`sandbox`), publishes and consumes there (`sender`, `receiver`, `worker`) and
//! deletes it. `connection` holds the flags and the connections that all of these use.

mod blueprint;
mod caveats;
mod connection;
mod depths;
mod manifest;
mod namespace;
mod queues;
mod receiver;
mod sandbox;
mod sender;
mod session;
mod subscription;
mod worker;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use lapin::Channel;
use leveret::{Binding, QueueType};

use self::blueprint::{Blueprint, Expiry, Original};
pub use self::connection::args::{BrokerArgs, ConnectionArgs};
pub use self::connection::link::Cluster;
use self::connection::link::{Link, RUNTIME};
use self::depths::DepthSampler;
pub use self::manifest::clean;
use self::sandbox::Sandbox;
use self::session::Session;
use crate::load_test::backend_api::{Backend, Change, Description, QueueCounts};
use crate::load_test::drive::{LONG_DRAIN, Outcome, drive};
use crate::load_test::plan::{Budget, Plan, Settings};
use crate::support::interrupt;
use crate::support::terminal::{self, counted};

/// Enough to share out the cost of waking the connection's thread, and small beside the default confirm window.
const BATCH: usize = 64;

/// Generous times for declaring one queue and one exchange or binding. A queue must not expire during set-up.
const QUEUE_ALLOWANCE: Duration = Duration::from_millis(100);
const BINDING_ALLOWANCE: Duration = Duration::from_millis(10);

/// Stands for the length of a run that only a count ends.
const UNKNOWN_LENGTH: Duration = Duration::from_secs(24 * 60 * 60);

/// A generous time for a dead letter to get from one queue to the next.
const IN_TRANSIT: Duration = Duration::from_millis(250);

/// Above this many requests, set-up takes long enough to deserve a word.
const QUIET_SET_UP: usize = 5000;

/// Runs a plan on a fresh copy of its topology.
pub fn follow(cluster: &Cluster, args: &BrokerArgs, plan: &Plan, settings: &Settings) -> Result<Outcome> {
    settings.check()?;
    Budget::check(plan, settings)?;
    let session = Session::new(cluster, args, plan, settings)?;
    drive(&Broker::set_up(&session, settings)?, plan, settings)
}

/// A plan's topology, declared on a broker until this is dropped.
struct Broker<'a> {
    session: &'a Session<'a>,
    churn: Channel,
    settling: Duration,
    // Dropped in this order: stop asking after the queues, delete them, then hang up.
    depths: DepthSampler,
    _sandbox: Sandbox<'a>,
    _links: Vec<Link>,
}

impl<'a> Broker<'a> {
    /// Connects and declares.
    fn set_up(session: &'a Session<'a>, settings: &Settings) -> Result<Self> {
        let Session { cluster, plan, run, .. } = session;
        let others: usize =
            plan.vhosts.iter().map(|it| it.topology.bindings.len() + 3 * it.topology.exchanges.len()).sum();
        let usual =
            session.args.expire_after + QUEUE_ALLOWANCE * plan.queues.len() as u32 + BINDING_ALLOWANCE * others as u32;
        let length =
            settings.warmup + settings.duration.unwrap_or(UNKNOWN_LENGTH) + settings.drain.unwrap_or(LONG_DRAIN);
        let blueprint = Blueprint::new(run, &originals(plan), Expiry { usual, long: usual + length });

        let links = cluster.nodes.iter().map(|node| cluster.connect(node, "set-up")).collect::<Result<Vec<_>>>()?;
        let prefix = run.prefix();
        terminal::note(format_args!(
            "this run's prefix is {prefix}; if it is killed, `leveret clean {prefix}` tidies up"
        ));
        if plan.queues.len() + others > QUIET_SET_UP {
            let (queues, bindings) =
                (counted(plan.queues.len(), "queue"), counted(blueprint.bindings.len(), "binding"));
            terminal::note(format_args!("declaring {queues} and {bindings} on the broker, which may take minutes"));
        }
        // From here on there is something to clean up.
        interrupt::defer();
        let mut sandbox = Sandbox::new(cluster, run.clone(), usual);
        sandbox.build(&blueprint, &links)?;

        // A stream keeps what was read, so its length is no backlog.
        let mut subjects: Vec<_> = session.queues.names.iter().cloned().enumerate().collect();
        subjects.retain(|&(queue, _)| plan.queues[queue].settings.queue_type != QueueType::Stream);
        let (mut watched, others): (Vec<_>, _) = subjects.into_iter().partition(|it| plan.queues[it.0].is_watched());
        // The manifest has no consumer either.
        watched.push((plan.queues.len(), run.manifest().into()));
        let mut depths = DepthSampler::new(plan.queues.len() + 1);
        depths.follow(links[0].channel()?, others);
        let settling = IN_TRANSIT + 2 * depths.watch(links[0].channel()?, watched);
        Ok(Self { session, churn: links[0].channel()?, settling, depths, _sandbox: sandbox, _links: links })
    }
}

fn originals<'a>(plan: &'a Plan) -> Vec<Original<'a>> {
    let mut originals: Vec<_> = (plan.vhosts.iter())
        .map(|vhost| Original {
            topology: &vhost.topology,
            publishes_to_default_exchange: false,
            unread: Default::default(),
        })
        .collect();
    for message in (0..plan.cycle_len()).map(|position| plan.message(position)) {
        originals[message.vhost].publishes_to_default_exchange |= message.exchange.is_empty();
    }
    for queue in plan.queues.iter().filter(|queue| !queue.role.is_consumed()) {
        originals[queue.vhost].unread.insert(&queue.name);
    }
    originals
}

impl<'a> Backend for Broker<'a> {
    type Sender = sender::Publisher<'a>;
    type Receiver = receiver::Subscriber<'a>;
    type Worker = worker::Worker<'a>;

    fn describe(&self) -> Description {
        let Session { cluster, plan, args, .. } = self.session;
        let nodes: Vec<_> = cluster.nodes.iter().map(|node| node.address.to_string()).collect();
        Description {
            target: nodes.join(" "),
            broker_version: Some(cluster.version().into()),
            workers: None,
            batch: BATCH,
            stragglers: cluster.timeout / 2,
            settling: self.settling,
            warnings: caveats::list(plan, args),
        }
    }

    fn sender(&self, index: usize) -> Result<Self::Sender> {
        sender::Publisher::open(self.session, self.session.cluster.connect_next(&format!("publisher {}", index + 1))?)
    }

    fn receiver(&self, queues: &[usize]) -> Result<Self::Receiver> {
        receiver::Subscriber::open(self.session, queues)
    }

    fn worker(&self, queue: usize) -> Result<Self::Worker> {
        let pool = self.session.plan.queues[queue].role.pool().context("the queue has no pool of consumers")?;
        worker::Worker::open(self.session, queue, pool)
    }

    fn change(&self, vhost: usize, change: Change, binding: &Binding) -> Result<()> {
        let binding = blueprint::copy_binding(&self.session.vhosts[vhost], binding);
        RUNTIME.block_on(sandbox::change(&self.churn, change, &binding, self.session.cluster.timeout))
    }

    fn queue_counts(&self, mut report: impl FnMut(usize, QueueCounts)) {
        let Session { plan, queues, published, .. } = self.session;
        let published = published.load(Relaxed);
        (0..plan.queues.len())
            .for_each(|queue| report(queue, queues.counts(queue, self.depths.latest(queue), published)));
    }
}
