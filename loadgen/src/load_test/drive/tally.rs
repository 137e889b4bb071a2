//! What one consumer's thread has received. It enters every delivery in a ledger, and times those that carry a time.

use std::sync::atomic::Ordering::Relaxed;

use ahash::AHashMap;

use super::control::Control;
use super::duty::Duty;
use super::ledger::Ledger;
use crate::load_test::backend_api::{Sink, Stamp};
use crate::load_test::plan::{Plan, Role, Service};
use crate::load_test::results::latency::Latencies;

pub struct Tally<'a> {
    pub ledger: Ledger<'a>,
    pub latencies: Latencies,
    /// Deliveries that came straight from a publisher, and when the latest of them arrived.
    pub first_hand: u64,
    pub caught_up: u64,
    /// Of a receiver: the dead letters in each queue, and in all.
    pub dead_letters: AHashMap<usize, u64>,
    pub all_dead_letters: u64,
    /// Of a pool.
    pub service: Service,
    /// For how long its consumers were free while a message was due, beyond what they made up for.
    pub time_lost: u64,
    /// When the latest deliveries arrived.
    pub arrived: u64,
    /// When it last did something that was part of the scenario.
    pub finished: u64,
    /// Whether the latest call to receive brought anything.
    pub busy: bool,
    /// The churn queues among its own, in ascending order.
    uncounted: Vec<usize>,
    control: &'a Control,
}

impl<'a> Tally<'a> {
    pub fn new(ledger: Ledger<'a>, plan: &Plan, duty: &Duty, control: &'a Control) -> Self {
        Self {
            ledger,
            latencies: Latencies::default(),
            first_hand: 0,
            caught_up: 0,
            dead_letters: AHashMap::new(),
            all_dead_letters: 0,
            service: Service::default(),
            time_lost: 0,
            arrived: 0,
            finished: 0,
            busy: false,
            uncounted: duty.queues.iter().copied().filter(|&queue| plan.queues[queue].role == Role::Churn).collect(),
            control,
        }
    }
}

impl Sink for Tally<'_> {
    #[inline]
    fn arrived(&mut self) {
        self.busy = true;
        self.arrived = self.control.clock.now();
    }

    #[inline(always)]
    fn accept(&mut self, queue: usize, stamps: impl Iterator<Item = Stamp>) {
        if self.uncounted.binary_search(&queue).is_ok() {
            return;
        }
        let (latencies, control, arrived, mut count) = (&mut self.latencies, self.control, self.arrived, 0);
        let tickets = stamps.map(|stamp| {
            count += 1;
            if stamp.due != 0 {
                record(latencies, control, queue, [stamp.due, stamp.sent, arrived]);
            }
            stamp.ticket
        });
        self.ledger.enter(queue, tickets);
        self.first_hand += count;
        if count > 0 {
            self.caught_up = arrived;
        }
    }

    fn accept_dead_letters(&mut self, queue: usize, count: u64) {
        if count > 0 && self.uncounted.binary_search(&queue).is_err() {
            *self.dead_letters.entry(queue).or_default() += count;
            self.all_dead_letters += count;
        }
    }
}

/// Out of line, so that the loop over untimed deliveries stays small.
#[cold]
#[inline(never)]
fn record(latencies: &mut Latencies, control: &Control, queue: usize, [due, sent, arrived]: [u64; 3]) {
    if sent != 0 {
        latencies.from_sent.saturating_record(arrived.saturating_sub(sent));
    }
    let ns = arrived.saturating_sub(due);
    latencies.from_due.saturating_record(ns);
    if ns > control.longest_waits[queue].load(Relaxed) {
        control.longest_waits[queue].store(ns, Relaxed);
    }
}
