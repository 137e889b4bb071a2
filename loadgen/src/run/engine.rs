//! The in-process backend: one `Engine` for each vhost, used through the public API as an application would.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use leveret::{Binding, Builder, Consumer, Engine, ExchangeId, Headers, Message, Publisher, RecvError, Refusal, Wait};

use super::backend::{self, Backend, Change, Description, Discards, Obstacle, QueueCounts, Sent, Sink, Stamp};
use super::payload::Payload;
use super::plan::Plan;
use super::settings::EngineSettings;
use crate::terminal::quote;

/// With large payloads, the engine's limit on queued messages and the batch shrink to hold about this many bytes.
const QUEUED_BYTES: usize = 1 << 30;
const BATCH_BYTES: usize = 1 << 20;

/// A run ends only when the rings are empty, so with a wide fan-out they shrink to stand for about this many copies.
const RING_COPIES: usize = 1 << 24;

/// If a ring of this many messages would do no harm, its size is left to the engine.
const ROOMY_RING: usize = 1 << 14;

pub struct Engines<'a, P: Payload> {
    plan: &'a Plan<'a>,
    vhosts: Vec<Vhost<P>>,
    /// The vhost and exchange of each of the traffic's targets that exists.
    targets: Vec<Option<(usize, ExchangeId)>>,
}

struct Vhost<P: Payload> {
    engine: Engine<P>,
    /// Each queue's index in the plan, by `QueueId::index`.
    queues: Arc<[u32]>,
}

impl<'a, P: Payload> Engines<'a, P> {
    pub fn start(plan: &'a Plan<'a>, settings: EngineSettings) -> Result<Self> {
        let builder = builder(settings, plan);
        let mut vhosts = Vec::new();
        for (index, vhost) in plan.vhosts.iter().enumerate() {
            let engine = builder.clone().start().context("cannot start the engine")?;
            engine.load(&vhost.topology).with_context(|| format!("cannot load vhost {}", quote(vhost.name)))?;
            let snapshot = engine.snapshot();
            let mut queues = vec![0; snapshot.queue_slots()];
            let first = plan.queues.partition_point(|queue| queue.vhost < index);
            for (place, queue) in (first as u32..).zip(plan.queues[first..].iter().take_while(|it| it.vhost == index)) {
                queues[snapshot.queue_id(&queue.name).context("a queue went missing")?.index()] = place;
            }
            vhosts.push(Vhost { engine, queues: queues.into() });
        }
        let targets = (plan.traffic.targets().iter().zip(&plan.target_vhosts))
            .map(|(target, &vhost)| Some((vhost?, vhosts[vhost?].engine.exchange_id(&target.exchange)?)))
            .collect();
        Ok(Self { plan, vhosts, targets })
    }
}

fn builder(settings: EngineSettings, plan: &Plan) -> Builder {
    let mut builder = Builder::new().wait(if settings.busy_poll { Wait::BusyPoll } else { Wait::Sleep });
    if let Some(workers) = settings.workers {
        builder = builder.workers(workers);
    }
    let (size, fan_out) = (plan.mean_size(), plan.fan_out());
    if size > 256 {
        builder = builder.message_limit(QUEUED_BYTES / size);
    }
    let ring = (QUEUED_BYTES / 4 / size).min((RING_COPIES / fan_out.max(1)).max(256));
    if ring < ROOMY_RING {
        builder = builder.ring_size(ring);
    }
    builder
}

impl<'a, P: Payload> Backend for Engines<'a, P> {
    type Sender = Sender<'a, P>;
    type Receiver = Receiver<P>;

    fn describe(&self) -> Description {
        let workers = self.vhosts[0].engine.workers();
        // On the publisher's thread, a larger batch lets each queue be touched once for several messages.
        let batch = if workers == 0 { 4096 } else { 256 };
        Description {
            target: "engine".into(),
            workers: Some(workers),
            batch: (BATCH_BYTES / self.plan.mean_size()).clamp(1, batch),
            stragglers: Duration::ZERO,
            warnings: Vec::new(),
        }
    }

    fn sender(&self, _: usize) -> Result<Self::Sender> {
        let publishers = self.vhosts.iter().map(|vhost| vhost.engine.publisher()).collect();
        Ok(Sender { plan: self.plan, publishers, targets: self.targets.clone(), batch: Vec::new() })
    }

    fn receiver(&self, queues: &[usize]) -> Result<Self::Receiver> {
        let vhost = &self.vhosts[self.plan.queues[queues[0]].vhost];
        let mut consumer = vhost.engine.consumer();
        for &queue in queues {
            consumer.join(&self.plan.queues[queue].name)?;
        }
        Ok(Receiver { consumer, queues: vhost.queues.clone() })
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
                let (dropped, rejected) = (Discards::Counted(stats.dropped), Discards::Counted(stats.rejected));
                report(vhost.queues[id.index()] as usize, QueueCounts { depth: stats.depth, dropped, rejected });
            }
        }
    }
}

pub struct Sender<'a, P: Payload> {
    plan: &'a Plan<'a>,
    /// One for each vhost.
    publishers: Vec<Publisher<P>>,
    targets: Vec<Option<(usize, ExchangeId)>>,
    batch: Vec<Message<'a, P>>,
}

impl<P: Payload> backend::Sender for Sender<'_, P> {
    #[inline]
    fn send(
        &mut self,
        position: usize,
        stamps: impl ExactSizeIterator<Item = Stamp>,
        patience: Duration,
    ) -> Result<Sent> {
        let (plan, targets) = (self.plan, &self.targets[..]);
        let target = |target: usize| targets[target].expect("messages to unknown exchanges were left out");
        let (vhost, _) = target(plan.traffic.get(position).target);
        let mut positions = position..position + stamps.len();
        if self.publishers.len() > 1 {
            // A batch goes to one engine.
            positions.end =
                position + plan.traffic.range(positions.clone()).take_while(|it| target(it.target).0 == vhost).count();
        }
        let offered = positions.len();
        let cycle = plan.traffic.range(positions.clone()).zip(positions);
        let mut messages = cycle.zip(stamps).map(|((message, position), stamp)| {
            Message::new(target(message.target).1, message.routing_key, P::new(stamp, || plan.size(position)))
                .headers(Headers::from_static(message.headers))
        });

        let publisher = &mut self.publishers[vhost];
        let attempt = if offered == 1
            && let Some(message) = messages.next()
        {
            publisher.try_send(message).map_err(|refused| {
                self.batch.push(refused.message);
                refused.refusal
            })
        } else {
            self.batch.extend(messages);
            publisher.try_send_batch(&mut self.batch)
        };
        let Err(refusal) = attempt else { return Ok(Sent { accepted: offered, held: None }) };

        let (obstacle, began) = (obstacle(refusal)?, Instant::now());
        // What is still refused after the wait is offered again, and a lasting error shows then.
        let _ = publisher.send_batch_timeout(&mut self.batch, patience);
        let accepted = offered - self.batch.drain(..).len();
        Ok(Sent { accepted, held: Some((obstacle, began.elapsed())) })
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.publishers.iter_mut().try_for_each(|publisher| publisher.flush().map(drop))?)
    }
}

fn obstacle(refusal: Refusal) -> Result<Obstacle> {
    Ok(match refusal {
        Refusal::QueueFull(queue) => Obstacle::FullQueue(queue),
        Refusal::RingFull => Obstacle::Other("the workers were busy routing"),
        Refusal::EngineFull => Obstacle::Other("the engine held as many messages as it may"),
        other => bail!("the engine refused a message: {other}"),
    })
}

pub struct Receiver<P: Payload> {
    consumer: Consumer<P>,
    queues: Arc<[u32]>,
}

impl<P: Payload> backend::Receiver for Receiver<P> {
    #[inline]
    fn receive(&mut self, limit: usize, patience: Duration, sink: &mut impl Sink) -> Result<()> {
        let batch = match self.consumer.recv_batch_timeout(limit, patience) {
            Ok(batch) => batch,
            Err(RecvError::Empty) => return Ok(()),
            Err(RecvError::Closed) => bail!("the engine stopped"),
        };
        sink.arrived();
        for group in batch.groups() {
            let queue = self.queues[group.queue_id().index()] as usize;
            sink.accept(queue, group.iter().map(|delivery| delivery.payload().read()));
        }
        Ok(())
    }
}
