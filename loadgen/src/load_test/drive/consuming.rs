//! One consumer's thread.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::control::{Control, EarlyEnd, Progress, ProgressGauge, Stage};
use super::duty::{Duty, Manner};
use super::tally::Tally;
use crate::load_test::backend_api::{Backend, Delivery, Receiver, Reply, Sink, Worker};
use crate::load_test::plan::{PATIENCE, Pool};
use crate::load_test::results::latency::Latencies;

/// The most deliveries taken, and so timed by one reading of the clock.
const BATCH: usize = 4096;

/// A consumer starts on a message as of when both were ready, and so makes up for oversleeping and for the way from the
/// queue, by this many nanoseconds at most. It never works faster than its delay allows.
const CATCH_UP: u64 = 100_000_000;

/// Stands for the wait in a queue that gets only dead letters, which do not say when they came.
const ASSUMED_WAIT: u64 = 1_000_000;

/// What a thread reads from. It is opened before the clock starts.
pub enum Outlet<B: Backend> {
    Receiver(B::Receiver),
    Worker(B::Worker, Pool),
    /// A broker would send messages to a receiver as soon as there was one.
    NotYet,
}

impl<B: Backend> Outlet<B> {
    pub fn open(backend: &B, duty: &Duty) -> Result<Self> {
        Ok(match duty.manner {
            Manner::FullSpeed => Self::Receiver(backend.receiver(&duty.queues)?),
            Manner::Pooled(pool) => Self::Worker(backend.worker(duty.queues[0])?, pool),
            Manner::AfterTheRun => Self::NotYet,
        })
    }
}

pub struct Consumer<'a, 'b> {
    pub tally: &'a mut Tally<'b>,
    pub duty: &'a Duty,
    pub control: &'a Control,
    pub gauge: &'a ProgressGauge,
}

impl Consumer<'_, '_> {
    /// Receives until the run is over.
    pub fn consume<B: Backend>(&mut self, backend: &B, outlet: &mut Outlet<B>) -> Result<()> {
        match outlet {
            Outlet::Receiver(receiver) => {
                let outcome = self.at_full_speed(receiver);
                self.tally.finished = self.tally.arrived;
                outcome
            }
            Outlet::Worker(worker, pool) => self.keep_pace(worker, pool).and_then(|()| self.clear_backlog(worker)),
            Outlet::NotYet => self.after_the_run(backend),
        }
    }

    /// How long to wait for a delivery, and whether finding none is the end.
    fn patience(&self) -> (Duration, bool) {
        if self.control.stage() == Stage::Finishing { (Duration::ZERO, true) } else { (PATIENCE, false) }
    }

    fn at_full_speed(&mut self, receiver: &mut impl Receiver) -> Result<()> {
        loop {
            let (patience, finishing) = self.patience();
            self.tally.busy = false;
            receiver.receive(BATCH, patience, self.tally)?;
            let (first_hand, all) = (self.tally.first_hand, self.tally.first_hand + self.tally.all_dead_letters);
            let (received, left_over) = if matches!(self.duty.manner, Manner::FullSpeed) { (all, 0) } else { (0, all) };
            self.gauge.set(Progress { received, left_over, first_hand, in_hand: 0 });
            if finishing && !self.tally.busy {
                return Ok(());
            }
        }
    }

    fn after_the_run(&mut self, backend: &impl Backend) -> Result<()> {
        while !self.control.is_hurried() {
            thread::sleep(PATIENCE / 4);
        }
        let mut receiver = backend.receiver(&self.duty.queues)?;
        let outcome = self.at_full_speed(&mut receiver);
        // These waited for the end of the run, which says nothing about latency.
        self.tally.latencies = Latencies::default();
        outcome.and_then(|()| receiver.flush())
    }

    /// Plays all of a pool's consumers: each takes a delivery, holds it for its delay, and replies.
    fn keep_pace<W: Worker>(&mut self, worker: &mut W, pool: &Pool) -> Result<()> {
        let clock = self.control.clock;
        let mut free_since = VecDeque::from(vec![0; pool.consumers]);
        let mut in_hand = VecDeque::<(u64, W::Job, Reply)>::new();
        let mut waited = ASSUMED_WAIT;
        while !self.control.is_hurried() {
            let now = clock.now();
            while let Some((done, job, reply)) = in_hand.pop_front_if(|(done, ..)| *done <= now) {
                worker.reply(job, reply)?;
                free_since.push_back(done);
                self.tally.finished = done;
            }
            self.report(in_hand.len());

            let rest = in_hand.front().map_or(PATIENCE, |&(done, ..)| clock.until(done).min(PATIENCE));
            let Some(&free) = free_since.front() else {
                thread::sleep(rest);
                continue;
            };
            let Some((delivery, job)) = worker.take(rest)? else { continue };
            let reply = pool.reply_to(&delivery);
            self.enter(&delivery);
            self.tally.service.note(&delivery, reply);
            if pool.is_endless(&delivery) {
                self.control.end_early(EarlyEnd::Loop(self.duty.queues[0]));
            }
            // A delivery that does not say when it was due is taken to have waited as long as the last that did.
            let (due, arrived) = (delivery.stamp.due, self.tally.arrived);
            if delivery.is_first_hand() && due != 0 {
                waited = arrived.saturating_sub(due).min(CATCH_UP);
                self.tally.time_lost += arrived.saturating_sub(free.max(due) + CATCH_UP);
            }
            let done = free.max(arrived.saturating_sub(waited)) + pool.time_for(&delivery);
            free_since.pop_front();
            in_hand.push_back((done.max(in_hand.back().map_or(0, |&(done, ..)| done)), job, reply));
        }
        self.tally.finished = self.tally.finished.max(self.tally.arrived);
        in_hand.into_iter().try_for_each(|(_, job, reply)| worker.reply(job, reply))
    }

    fn clear_backlog(&mut self, worker: &mut impl Worker) -> Result<()> {
        loop {
            self.report(0);
            let (patience, finishing) = self.patience();
            match worker.take(patience)? {
                Some((delivery, job)) => {
                    self.enter(&delivery);
                    self.tally.service.note_left_over(&delivery);
                    worker.reply(job, Reply::Ack)?;
                }
                None if finishing => return Ok(()),
                None => {}
            }
        }
    }

    fn enter(&mut self, delivery: &Delivery) {
        self.tally.arrived();
        if delivery.is_first_hand() {
            self.tally.accept(self.duty.queues[0], std::iter::once(delivery.stamp));
        }
    }

    fn report(&self, in_hand: usize) {
        let Tally { service, first_hand, .. } = *self.tally;
        let (received, left_over) = (service.received, service.left_over);
        self.gauge.set(Progress { received, left_over, first_hand, in_hand: in_hand as u64 });
    }
}
