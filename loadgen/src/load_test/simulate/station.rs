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
    /// Time alone can change what it holds, by a TTL or a delay.
    pub has_timers: bool,
    pub history: History,
    /// The history takes copies to leave in the order in which they came. Where priorities change that order, this is
    /// the longest wait that a delivery's own stamp has shown.
    pub timed_wait: u64,
    times_deliveries: bool,
    /// It overflowed although it was empty and had a free consumer just before.
    pub overflowed_while_idle: bool,
    capacity: Option<u64>,
    pub service: Service,
    /// These follow the engine's counts.
    pub depth: u64,
    pub delayed: u64,
    shed: u64,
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
        let is_countable = !planned.is_limited() && !planned.has_timers() && !planned.may_reorder() && !rejects_at_once;
        let bounced = (planned.settings.overflow == Overflow::RejectPublishDlx).then_some(0);
        Self {
            queue,
            is_countable,
            has_timers: planned.has_timers(),
            history,
            timed_wait: 0,
            times_deliveries: planned.may_reorder() && !planned.gets_delayed,
            overflowed_while_idle: false,
            capacity: planned.settings.capacity.map(|capacity| capacity as u64),
            service,
            depth: 0,
            delayed: 0,
            shed: 0,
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
        self.delayed = counts.delayed.known();
        self.shed = shed(counts);
        (self.depth, self.arrived, self.dead_lettered) = (counts.depth, counts.arrived, counts.dead_lettered.known());
        dead_letters
    }

    /// Whether it has a length limit, is empty, and has a consumer that waits for a message.
    #[inline]
    pub fn is_idle_and_limited(&self) -> bool {
        self.capacity.is_some() && self.depth == 0 && self.has_free_consumer()
    }

    /// Notes whether an idle queue has been filled and has overflowed since it last took in its counts.
    pub fn note_overflow(&mut self, counts: &QueueCounts) {
        let is_full = self.capacity.is_some_and(|capacity| capacity > 0 && counts.depth >= capacity);
        self.overflowed_while_idle |= is_full && shed(counts) > self.shed;
    }

    #[inline]
    pub fn count_arrival(&mut self) {
        self.depth += 1;
        self.arrived += 1;
    }

    #[inline]
    pub fn observe(&mut self, now: u64) {
        self.history.observe(now, self.depth, self.arrived - self.bounced.unwrap_or(0) - self.delayed);
    }

    /// Gives the next message to a free consumer, if there is one of each.
    #[inline]
    pub fn serve(&mut self, now: u64) -> Result<Served> {
        let free = self.consumers.as_mut().filter(|(_, pool)| self.in_hand.len() < pool.consumers);
        let Some((worker, pool)) = free else { return Ok(Served::Nothing) };
        let Some((delivery, job)) = worker.take(Duration::ZERO)? else { return Ok(Served::Nothing) };
        let (reply, time) = (pool.reply_to(&delivery), pool.time_for(&delivery));
        self.service.note(&delivery, reply);
        if self.times_deliveries && delivery.is_first_hand() {
            self.timed_wait = self.timed_wait.max(now - delivery.stamp.due);
        }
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

    /// Whether the next reply is this one.
    #[inline]
    pub fn will(&self, reply: Reply) -> bool {
        self.in_hand.front().is_some_and(|&(.., next)| next == reply)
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

/// The copies that a queue has got rid of, in any way.
fn shed(counts: &QueueCounts) -> u64 {
    counts.dead_lettered.known() + counts.dropped.known() + counts.rejected.known()
}
