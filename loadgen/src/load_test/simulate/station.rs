//! A queue in which time matters, with its consumers.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use leveret::{Held, Overflow};

use crate::load_test::backend_api::{QueueCounts, Reply, Stamp, Worker as _};
use crate::load_test::backends::engine::Worker;
use crate::load_test::plan::{Pool, Queue, Service};
use crate::load_test::results::History;

pub struct Station {
    /// Its index in the plan.
    pub queue: usize,
    /// Nothing leaves it but by a delivery, and no delivery is rejected in the same instant.
    pub is_countable: bool,
    pub history: History,
    pub service: Service,
    /// These three follow the engine's counts.
    pub depth: u64,
    arrived: u64,
    dead_lettered: u64,
    /// If it dead-letters what it refuses: how often it has. The engine counts those as having come and gone.
    bounced: Option<u64>,
    consumers: Option<(Worker<Stamp>, Pool)>,
    /// When each busy consumer will reply, soonest first.
    in_hand: VecDeque<(u64, Held<Stamp>, Reply)>,
}

/// What came of offering a free consumer a delivery.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Served {
    Nothing,
    Delivery,
    /// The message will never come to rest.
    Endless,
}

impl Station {
    pub fn new(queue: usize, planned: &Queue, consumers: Option<(Worker<Stamp>, Pool)>) -> Self {
        let (history, service) = (History::detailed(), Service::default());
        let rejects_at_once = planned.rejects() && planned.role.pool().is_some_and(|pool| pool.delay.is_none());
        let is_countable = !planned.is_limited() && planned.settings.message_ttl.is_none() && !rejects_at_once;
        let bounced = (planned.settings.overflow == Overflow::RejectPublishDlx).then_some(0);
        Self {
            queue,
            is_countable,
            history,
            service,
            depth: 0,
            arrived: 0,
            dead_lettered: 0,
            bounced,
            consumers,
            in_hand: VecDeque::new(),
        }
    }

    /// Returns how many dead letters it has sent since it last took in its counts.
    #[inline]
    pub fn take_in(&mut self, counts: &QueueCounts) -> u64 {
        let dead_letters = counts.dead_lettered.known() - self.dead_lettered;
        if let Some(bounced) = &mut self.bounced {
            *bounced += dead_letters.min(counts.arrived - self.arrived);
        }
        (self.depth, self.arrived, self.dead_lettered) = (counts.depth, counts.arrived, counts.dead_lettered.known());
        dead_letters
    }

    #[inline]
    pub fn count_arrival(&mut self) {
        self.depth += 1;
        self.arrived += 1;
    }

    #[inline]
    pub fn observe(&mut self, now: u64) {
        self.history.observe(now, self.depth, self.arrived - self.bounced.unwrap_or(0));
    }

    /// Gives the next message to a free consumer, if there is one of each.
    #[inline]
    pub fn serve(&mut self, now: u64) -> Result<Served> {
        let free = self.consumers.as_mut().filter(|(_, pool)| self.in_hand.len() < pool.consumers);
        let Some((worker, pool)) = free else { return Ok(Served::Nothing) };
        let Some((delivery, job)) = worker.take(Duration::ZERO)? else { return Ok(Served::Nothing) };
        let (reply, time) = (pool.reply_to(&delivery), pool.time_for(&delivery));
        self.service.note(&delivery, reply);
        if time == 0 {
            worker.reply(job, reply)?;
        } else {
            let previous = self.in_hand.back().map_or(0, |&(done, ..)| done);
            self.in_hand.push_back((now.saturating_add(time).max(previous), job, reply));
        }
        Ok(if pool.is_endless(&delivery) { Served::Endless } else { Served::Delivery })
    }

    #[inline]
    pub fn has_free_consumer(&self) -> bool {
        self.consumers.as_ref().is_some_and(|(_, pool)| self.in_hand.len() < pool.consumers)
    }

    #[inline]
    pub fn next_reply(&self) -> Option<u64> {
        self.in_hand.front().map(|&(done, ..)| done)
    }

    /// Whether the next reply is an acknowledgement.
    #[inline]
    pub fn will_ack(&self) -> bool {
        matches!(self.in_hand.front(), Some((.., Reply::Ack)))
    }

    /// Has the consumer that is done first reply.
    #[inline]
    pub fn reply(&mut self) -> Result<Reply> {
        let (_, job, reply) = self.in_hand.pop_front().expect("a reply is due");
        let (worker, _) = self.consumers.as_mut().expect("only consumers hold deliveries");
        worker.reply(job, reply).map(|()| reply)
    }

    /// Whether it has rejected again some message that it will never accept.
    pub fn may_be_looping(&self) -> bool {
        let failure = self.consumers.as_ref().and_then(|(_, pool)| pool.failure);
        self.service.retries > 0 && failure.is_some_and(|failure| failure.is_permanent() && !failure.requeue)
    }
}
