//! Consumers on the engine: in batches where a queue has one quick consumer, and else one held delivery at a time.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use leveret::{Consumer, DeathReason, Held, RecvError, RecvTimeoutError, SharedConsumer};

use super::payload::Payload;
use crate::load_test::backend_api::{self, Delivery, Reply, Sink};

/// A thread cannot wait on several engines at once, so it rests this long between looks at them.
const REST: Duration = Duration::from_micros(200);

pub struct Receiver<P: Payload> {
    /// One for each vhost among its queues.
    pub taps: Vec<Tap<P>>,
    /// Only then is each delivery's history looked at.
    pub expects_dead_letters: bool,
}

pub struct Tap<P: Payload> {
    pub consumer: Consumer<P>,
    /// Each queue's index in the plan, by `QueueId::index`.
    pub queues: Arc<[u32]>,
}

impl<P: Payload> backend_api::Receiver for Receiver<P> {
    #[inline]
    fn receive(&mut self, limit: usize, patience: Duration, sink: &mut impl Sink) -> Result<()> {
        if let [tap] = &mut self.taps[..] {
            return tap.receive(limit, patience, self.expects_dead_letters, sink).map(drop);
        }
        let mut busy = false;
        for tap in &mut self.taps {
            busy |= tap.receive(limit, Duration::ZERO, self.expects_dead_letters, sink)?;
        }
        if !busy {
            thread::sleep(patience.min(REST));
        }
        Ok(())
    }
}

impl<P: Payload> Tap<P> {
    /// Returns whether anything came.
    #[inline]
    fn receive(&mut self, limit: usize, patience: Duration, sorts: bool, sink: &mut impl Sink) -> Result<bool> {
        let Some(batch) = unless_empty(self.consumer.recv_batch_timeout(limit, patience))? else { return Ok(false) };
        sink.arrived();
        for group in batch.groups() {
            let queue = self.queues[group.queue_id().index()] as usize;
            if sorts {
                let first_hand = group.iter().filter(|envelope| envelope.deaths().is_empty());
                sink.accept(queue, first_hand.map(|envelope| envelope.payload().read()));
                sink.accept_dead_letters(queue, group.iter().filter(|it| !it.deaths().is_empty()).count() as u64);
            } else {
                sink.accept(queue, group.iter().map(|envelope| envelope.payload().read()));
            }
        }
        Ok(true)
    }
}

pub struct Worker<P: Payload> {
    /// The first takes every delivery. The others are there to be counted.
    pub consumers: Vec<SharedConsumer<P>>,
    pub queue: Arc<str>,
    /// Whether a requeue counts towards the queue's delivery limit. As of RabbitMQ 4.3, one by `basic.nack` does not.
    pub counts_requeues: bool,
}

impl<P: Payload> backend_api::Worker for Worker<P> {
    type Job = Held<P>;

    #[inline]
    fn take(&mut self, patience: Duration) -> Result<Option<(Delivery, Self::Job)>> {
        let consumer = &mut self.consumers[0];
        let received = match consumer.try_recv() {
            Ok(held) => Ok(held),
            Err(RecvError::Empty) if patience.is_zero() => return Ok(None),
            Err(_) => consumer.recv_timeout(patience),
        };
        let Some(held) = unless_empty(received)? else { return Ok(None) };
        let rejections = held.deaths().iter().find(|it| it.reason == DeathReason::Rejected && it.queue == self.queue);
        let delivery = Delivery {
            stamp: held.payload().read(),
            is_dead_letter: !held.deaths().is_empty(),
            returns: held.returns(),
            rejections: held.returns() + rejections.map_or(0, |death| death.count as u32),
        };
        Ok(Some((delivery, held)))
    }

    #[inline]
    fn reply(&mut self, held: Self::Job, reply: Reply) -> Result<()> {
        match reply {
            Reply::Ack => held.ack(),
            Reply::Reject => held.reject(),
            Reply::Requeue if self.counts_requeues => held.requeue(),
            Reply::Requeue => held.requeue_uncounted(),
        }
        Ok(())
    }
}

#[inline]
fn unless_empty<T>(received: Result<T, RecvTimeoutError>) -> Result<Option<T>> {
    match received {
        Ok(received) => Ok(Some(received)),
        Err(RecvTimeoutError::Closed) => bail!("the engine stopped"),
        Err(RecvTimeoutError::Timeout) => Ok(None),
    }
}
