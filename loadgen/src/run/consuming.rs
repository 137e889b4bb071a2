//! One consumer's thread: it reads every delivery, enters it in a ledger and times those that carry a time.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::backend::{Receiver, Sink, Stamp};
use super::control::{Control, Gauge, Stage};
use super::latency::{self, Histogram};
use super::ledger::Ledger;
use super::pace::{Clock, PATIENCE, ns};
use super::plan::{Plan, Role};
use crate::scenario::Pace;

/// The most deliveries taken, and so timed by one reading of the clock.
const BATCH: usize = 4096;

/// A slow consumer makes up for oversleeping, by this many nanoseconds at most.
const CATCH_UP: u64 = 500_000;

/// The queues that one thread reads, all of one vhost.
pub struct Duty {
    pub queues: Vec<usize>,
    /// `None` is full speed.
    pub pace: Option<Pace>,
}

impl Duty {
    /// Deals each vhost's queues out among `consumers` threads, the busiest first. A slow queue gets a thread of
    /// its own, so that it delays no other.
    pub fn all(plan: &Plan, consumers: usize) -> Vec<Self> {
        let mut duties = Vec::new();
        let mut by_vhost = BTreeMap::<_, Vec<_>>::new();
        for (index, queue) in plan.queues.iter().enumerate() {
            match queue.role {
                Role::Slow(pace) => duties.push(Self { queues: vec![index], pace: Some(pace) }),
                Role::Ordinary | Role::Churn => by_vhost.entry(queue.vhost).or_default().push(index),
            }
        }
        let each = consumers.div_ceil(by_vhost.len().max(1));
        for mut queues in by_vhost.into_values() {
            queues.sort_by_key(|&queue| std::cmp::Reverse(plan.expectations.list(queue).len()));
            duties.extend((0..each.min(queues.len())).map(|hand| {
                let mut queues: Vec<_> = queues.iter().copied().skip(hand).step_by(each).collect();
                queues.sort_unstable();
                Self { queues, pace: None }
            }));
        }
        duties
    }
}

/// What one consumer has received.
pub struct Tally<'a> {
    pub ledger: Ledger<'a>,
    pub latency: Histogram,
    pub delivered: u64,
    /// How many of those a slow or stalled consumer read at full speed, to close the accounts.
    pub backlog: u64,
    /// When the latest deliveries arrived.
    pub arrived: u64,
    /// The churn queue, if this consumer has it.
    uncounted: Option<usize>,
    /// Whether the latest call to receive brought anything.
    busy: bool,
    clock: Option<Clock>,
}

impl Sink for Tally<'_> {
    #[inline]
    fn arrived(&mut self) {
        self.busy = true;
        self.arrived = self.clock.map_or(0, |clock| clock.now());
    }

    #[inline(always)]
    fn accept(&mut self, queue: usize, stamps: impl Iterator<Item = Stamp>) {
        if Some(queue) == self.uncounted {
            return;
        }
        let (latency, arrived, mut count) = (&mut self.latency, self.arrived, 0);
        let tickets = stamps.map(|stamp| {
            count += 1;
            if stamp.due != 0 {
                record(latency, arrived.saturating_sub(stamp.due));
            }
            stamp.ticket
        });
        self.ledger.enter(queue, tickets);
        self.delivered += count;
    }
}

/// Out of line, so that the loop over untimed deliveries stays small.
#[cold]
#[inline(never)]
fn record(latency: &mut Histogram, ns: u64) {
    latency.saturating_record(ns);
}

impl<'a> Tally<'a> {
    pub fn new(ledger: Ledger<'a>, plan: &Plan, duty: &Duty) -> Self {
        let uncounted = duty.queues.iter().copied().find(|&queue| plan.queues[queue].role == Role::Churn);
        let latency = latency::histogram();
        Self { ledger, latency, delivered: 0, backlog: 0, arrived: 0, uncounted, busy: false, clock: None }
    }

    /// Receives until the run is over.
    pub fn consume(&mut self, receiver: &mut impl Receiver, pace: Option<Pace>, control: &Control, gauge: &Gauge) {
        self.clock = Some(control.clock);
        let mut consumer = Consumer { tally: self, receiver, control, gauge };
        control.note(match pace {
            None => consumer.at_full_speed(),
            Some(Pace::Delay(delay)) => consumer.slowly(ns(delay).max(1)),
            Some(Pace::Stalled) => consumer.after_the_run(),
        });
    }
}

struct Consumer<'a, 'b, R> {
    tally: &'a mut Tally<'b>,
    receiver: &'a mut R,
    control: &'a Control,
    gauge: &'a Gauge,
}

impl<R: Receiver> Consumer<'_, '_, R> {
    /// Receives once. Returns whether there may be more to come.
    fn receive(&mut self, limit: usize) -> Result<bool> {
        let finishing = self.control.stage() == Stage::Finishing;
        self.tally.busy = false;
        self.receiver.receive(limit, if finishing { Duration::ZERO } else { PATIENCE }, self.tally)?;
        self.gauge.set(self.tally.delivered);
        Ok(self.tally.busy || !finishing)
    }

    fn at_full_speed(&mut self) -> Result<()> {
        while self.receive(BATCH)? {}
        Ok(())
    }

    /// Spends `delay` nanoseconds on each delivery.
    fn slowly(&mut self, delay: u64) -> Result<()> {
        let (clock, mut free_at) = (self.control.clock, 0);
        while !self.control.is_hurried() {
            let Some(overdue) = clock.now().checked_sub(free_at) else {
                thread::sleep(clock.until(free_at).min(PATIENCE));
                continue;
            };
            let before = self.tally.delivered;
            if !self.receive((1 + overdue.min(CATCH_UP) / delay).min(BATCH as u64) as usize)? {
                return Ok(());
            }
            free_at =
                free_at.max(self.tally.arrived.saturating_sub(CATCH_UP)) + (self.tally.delivered - before) * delay;
        }
        self.clear_backlog()
    }

    fn after_the_run(&mut self) -> Result<()> {
        while self.control.stage() < Stage::Draining {
            thread::sleep(PATIENCE);
        }
        let outcome = self.clear_backlog();
        // These waited for the end of the run, which says nothing about latency.
        self.tally.latency.reset();
        outcome
    }

    fn clear_backlog(&mut self) -> Result<()> {
        let before = self.tally.delivered;
        let outcome = self.at_full_speed();
        self.tally.backlog = self.tally.delivered - before;
        outcome
    }
}
