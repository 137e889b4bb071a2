//! The consumers of one queue that take their time or reject: one subscription, which holds as many deliveries as they
//! would together.

use std::time::Duration;

use ahash::AHashMap;
use anyhow::{Context, Result};
use futures_util::FutureExt;
use lapin::options::{BasicAckOptions, BasicNackOptions, BasicRejectOptions};
use leveret::DeathReason;

use super::connection::link::plainly;
use super::session::Session;
use super::subscription::Subscription;
use crate::load_test::backend_api::{self, Delivery, Reply, Stamp};
use crate::load_test::plan::Pool;

/// Unless the user says otherwise, a consumer holds one message, or as many as it gets through in this time. That is
/// about what a round trip to the broker takes, which would else be added to a shorter delay.
const ROUND_TRIP: Duration = Duration::from_millis(1);

pub struct Worker<'a> {
    session: &'a Session<'a>,
    subscription: Subscription,
    nacks: bool,
    /// How often each requeued copy has been. A classic queue does not say.
    returns: AHashMap<CopyId, u32>,
}

/// A ticket, and how often that copy of the message has died.
type CopyId = (u64, u32);

pub struct Job {
    tag: u64,
    copy: CopyId,
    returns: u32,
}

impl<'a> Worker<'a> {
    pub fn open(session: &'a Session<'a>, queue: usize, pool: &Pool) -> Result<Self> {
        let by_delay = |delay: Duration| ROUND_TRIP.as_nanos().div_ceil(delay.as_nanos()) as usize;
        let usual = session.prefetch().min(pool.delay.map_or(usize::MAX, by_delay));
        let prefetch = (session.args.prefetch.map_or(usual, usize::from) * pool.consumers).min(session.most_held());
        let subscription = Subscription::open(session, &[queue], prefetch.max(pool.consumers))?;
        Ok(Self { session, subscription, nacks: pool.nacks(), returns: AHashMap::new() })
    }
}

impl backend_api::Worker for Worker<'_> {
    type Job = Job;

    fn take(&mut self, patience: Duration) -> Result<Option<(Delivery, Job)>> {
        let Some((queue, message)) = self.subscription.next(patience).context("consuming failed")? else {
            return Ok(None);
        };
        let (stamp, deaths) = (Stamp::from_payload(&message.data), self.session.queues.deaths(&message.properties));
        let copy = (stamp.ticket, deaths.iter().map(|death| death.count).sum());
        let returns = if message.redelivered { self.returns.get(&copy).copied().unwrap_or(0) } else { 0 };
        if returns == 0 {
            self.session.queues.note_arrival(queue, stamp, &deaths);
        }
        let rejected = deaths.iter().find(|death| (death.queue, death.reason) == (queue, DeathReason::Rejected));
        let rejections = returns + rejected.map_or(0, |death| death.count);
        let delivery = Delivery { stamp, is_dead_letter: !deaths.is_empty(), returns, rejections };
        Ok(Some((delivery, Job { tag: message.delivery_tag, copy, returns })))
    }

    fn reply(&mut self, job: Job, reply: Reply) -> Result<()> {
        let channel = &self.subscription.channel;
        let requeue = reply == Reply::Requeue;
        if requeue {
            self.returns.insert(job.copy, job.returns + 1);
        } else if job.returns > 0 {
            self.returns.remove(&job.copy);
        }
        // The first poll queues the frame. Waiting for it to be written would hold up the pool's other consumers, and a
        // failure shows in the next delivery.
        let queued = match reply {
            Reply::Ack => channel.basic_ack(job.tag, BasicAckOptions::default()).now_or_never(),
            Reply::Reject | Reply::Requeue if self.nacks => {
                channel.basic_nack(job.tag, BasicNackOptions { multiple: false, requeue }).now_or_never()
            }
            Reply::Reject | Reply::Requeue => {
                channel.basic_reject(job.tag, BasicRejectOptions { requeue }).now_or_never()
            }
        };
        queued.unwrap_or(Ok(())).map_err(plainly).context("consuming failed")
    }
}
