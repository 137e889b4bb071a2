//! Runs a load test on the in-process engine.
//!
//! [`follow`] starts one `Engine` for each vhost, and uses it through the public API as an application would. A
//! [`Sender`] publishes, a [`Receiver`] reads queues at full speed, and a [`Worker`] serves a queue whose consumers
//! take time or reject. [`payload`] defines what the messages carry.

pub mod payload;
mod receiver;
mod sender;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use leveret::{Binding, Builder, Engine, QueueId, QueueStats, Topology, Wait};

use self::payload::{Boxed, Inline, Payload};
use self::receiver::Tap;
pub use self::receiver::{Receiver, Worker};
pub use self::sender::Sender;
use self::sender::Targets;
use crate::load_test::backend_api::{Backend, Change, Description, Discards, QueueCounts, index_of};
use crate::load_test::drive::{Outcome, drive};
use crate::load_test::plan::{Budget, Plan, Pool, Settings};
use crate::support::terminal::quote;

/// If a ring of this many messages would do no harm, its size is left to the engine.
const ROOMY_RING: usize = 1 << 14;

/// With more vhosts than this, publishers route on their own threads unless the user asks for workers.
const VHOSTS_WITH_WORKERS: usize = 16;

/// Runs a plan on a fresh engine. One plan serves any rate, length, and number of threads.
pub fn follow(plan: &Plan, settings: &Settings) -> Result<Outcome> {
    settings.check()?;
    Budget::check(plan, settings)?;
    if plan.sizes().all(|size| size <= size_of::<Inline>()) {
        drive(&Engines::<Inline>::start(plan, settings)?, plan, settings)
    } else {
        drive(&Engines::<Boxed>::start(plan, settings)?, plan, settings)
    }
}

pub struct Engines<'a, P: Payload> {
    plan: &'a Plan<'a>,
    vhosts: Vec<Vhost<P>>,
    targets: Targets,
    /// By each queue's index in the plan.
    queue_ids: Vec<QueueId>,
}

struct Vhost<P: Payload> {
    engine: Engine<P>,
    /// Each queue's index in the plan, by `QueueId::index`.
    queues: Arc<[u32]>,
}

impl<'a, P: Payload> Engines<'a, P> {
    pub fn start(plan: &'a Plan<'a>, settings: &Settings) -> Result<Self> {
        Self::start_with(plan, builder(plan, settings))
    }

    pub fn start_with(plan: &'a Plan<'a>, builder: Builder) -> Result<Self> {
        // The result names the settings that the engine ignores.
        let builder = builder.on_ignored(|_, _| {});
        let has_byte_limits = plan.queues.iter().any(|queue| queue.settings.max_bytes.is_some());
        let sizes: Option<Arc<[usize]>> = has_byte_limits.then(|| plan.sizes().collect());
        let (mut vhosts, mut queue_ids) = (Vec::new(), Vec::new());
        for (index, vhost) in plan.vhosts.iter().enumerate() {
            let engine = match sizes.clone() {
                None => builder.clone().start(),
                Some(sizes) => builder.clone().start_weighing(move |payload: &P| {
                    sizes[(index_of(payload.read().ticket) % sizes.len() as u64) as usize]
                }),
            };
            let engine = engine.context("cannot start the engine")?;
            engine
                .load(&lasting(&vhost.topology))
                .with_context(|| format!("cannot load vhost {}", quote(vhost.name)))?;
            let snapshot = engine.snapshot();
            let mut queues = vec![0; snapshot.queue_slots()];
            for queue in plan.queues[queue_ids.len()..].iter().take_while(|queue| queue.vhost == index) {
                let id = snapshot.queue_id(&queue.name).context("a queue went missing")?;
                queues[id.index()] = queue_ids.len() as u32;
                queue_ids.push(id);
            }
            vhosts.push(Vhost { engine, queues: queues.into() });
        }
        let targets = (plan.traffic.targets().iter().zip(&plan.target_vhosts))
            .map(|(target, &vhost)| Some((vhost?, vhosts[vhost?].engine.exchange_id(&target.exchange)?)))
            .collect();
        Ok(Self { plan, vhosts, targets, queue_ids })
    }

    #[inline]
    pub fn counts_of(&self, queue: usize) -> QueueCounts {
        let engine = &self.vhosts[self.plan.queues[queue].vhost].engine;
        counts(engine.queue_stats_by_id(self.queue_ids[queue]).expect("no queue is deleted"))
    }
}

/// With no auto-delete queue, since counters are read after consumers have left.
fn lasting(topology: &Topology) -> Cow<'_, Topology> {
    let mut lasting = Cow::Borrowed(topology);
    for (index, queue) in topology.queues.iter().enumerate().filter(|(_, queue)| queue.options.auto_delete) {
        let options = &mut lasting.to_mut().queues[index].options;
        *options = queue.effective_options();
        options.auto_delete = false;
    }
    lasting
}

fn builder(plan: &Plan, settings: &Settings) -> Builder {
    let (budget, vhosts) = (Budget::new(plan, settings), plan.vhosts.len());
    let mut builder = Builder::new()
        .wait(if settings.engine.busy_poll { Wait::BusyPoll } else { Wait::Sleep })
        .message_limit((budget.queued_copies() as usize).div_ceil(vhosts));
    if let Some(workers) = settings.engine.workers.or((vhosts > VHOSTS_WITH_WORKERS).then_some(0)) {
        builder = builder.workers(workers);
    }
    if let Some(capacity) = settings.queue_capacity {
        builder = builder.default_capacity(capacity);
    }
    match budget.in_flight().div_ceil(vhosts) {
        ring @ ..ROOMY_RING => builder.ring_size(ring),
        _ => builder,
    }
}

#[inline]
fn counts(stats: QueueStats) -> QueueCounts {
    QueueCounts {
        depth: stats.depth,
        delayed: Discards::Counted(stats.delayed),
        arrived: stats.enqueued,
        passed_through: None,
        dead_lettered: Discards::Counted(stats.dead_lettered),
        dropped: Discards::Counted(stats.dropped),
        rejected: Discards::Counted(stats.rejected),
    }
}

impl<'a, P: Payload> Backend for Engines<'a, P> {
    type Sender = Sender<'a, P>;
    type Receiver = Receiver<P>;
    type Worker = Worker<P>;

    fn describe(&self) -> Description {
        let workers = self.vhosts[0].engine.workers();
        Description {
            target: "engine".into(),
            broker_version: None,
            workers: Some(workers),
            // On the publisher's thread, a larger batch lets each queue be touched once for several messages.
            batch: if workers == 0 { 4096 } else { 256 },
            stragglers: Duration::ZERO,
            // A dead letter is in no queue for an instant, and its thread may be pre-empted just then.
            settling: Duration::from_millis(if self.plan.has_dead_letters() { 50 } else { 5 }),
            warnings: Vec::new(),
        }
    }

    fn sender(&self, _: usize) -> Result<Self::Sender> {
        let publishers = self.vhosts.iter().map(|vhost| vhost.engine.publisher()).collect();
        Ok(Sender::new(self.plan, publishers, self.targets.clone()))
    }

    fn receiver(&self, queues: &[usize]) -> Result<Self::Receiver> {
        let planned = &self.plan.queues;
        let tap = |queues: &[usize]| {
            let vhost = &self.vhosts[planned[queues[0]].vhost];
            let mut consumer = vhost.engine.consumer();
            queues.iter().try_for_each(|&queue| consumer.join(&planned[queue].name))?;
            Ok(Tap { consumer, queues: vhost.queues.clone() })
        };
        Ok(Receiver {
            taps: queues.chunk_by(|&a, &b| planned[a].vhost == planned[b].vhost).map(tap).collect::<Result<_>>()?,
            expects_dead_letters: queues.iter().any(|&queue| planned[queue].gets_dead_letters),
        })
    }

    fn worker(&self, queue: usize) -> Result<Self::Worker> {
        let queue = &self.plan.queues[queue];
        // With a TTL of zero, the engine keeps a message only for a consumer that is free.
        let pool = queue.role.pool().filter(|_| queue.shortest_ttl() == Some(Duration::ZERO));
        let consumer = self.vhosts[queue.vhost].engine.share(&queue.name)?;
        Ok(Worker {
            consumers: vec![consumer; pool.map_or(1, |pool| pool.consumers)],
            queue: queue.name.clone(),
            counts_requeues: queue.settings.counts_nacks || !queue.role.pool().is_some_and(Pool::nacks),
        })
    }

    fn change(&self, vhost: usize, change: Change, binding: &Binding) -> Result<()> {
        let engine = &self.vhosts[vhost].engine;
        match change {
            Change::Bind => engine.add_binding(binding)?,
            Change::Unbind => engine.remove_binding(binding)?,
        };
        Ok(())
    }

    fn queue_counts(&self, mut report: impl FnMut(usize, QueueCounts)) {
        for vhost in &self.vhosts {
            for (id, stats) in vhost.engine.all_queue_stats() {
                report(vhost.queues[id.index()] as usize, counts(stats));
            }
        }
    }
}
