//! One publisher's thread: flat out, or keeping to a schedule.

use std::time::Duration;

use ahash::AHashMap;
use anyhow::Result;

use super::control::{Control, EarlyEnd, Stage};
use super::ledger::Published;
use crate::input::traffic::Purpose;
use crate::load_test::backend_api::{Obstacle, Sender, Sent, Stamp, ticket};
use crate::load_test::plan::{PATIENCE, Plan, Schedule, Settings, ns};

/// Flat out, the clock is read no more than once in this many messages.
const MESSAGES_PER_READING: u64 = 64;

/// A run with no duration gives up after being held back for this long with nothing consumed.
const STUCK_AFTER: Duration = Duration::from_secs(3);

/// One publisher's part of a run.
#[derive(Clone, Copy)]
pub struct Share {
    pub publisher: usize,
    /// The index of its first message.
    pub start: u64,
    pub quota: u64,
}

impl Share {
    /// With a count, the shares are consecutive, so that together they are the first `count` messages of the
    /// repeated cycle. Without, they start evenly around it.
    pub fn all(settings: &Settings, cycle_len: usize) -> Vec<Self> {
        let (total, publishers) = (settings.count.unwrap_or(cycle_len as u64), settings.publishers as u64);
        let start = |publisher: u64| total / publishers * publisher + publisher.min(total % publishers);
        let quota = |publisher| settings.count.map_or(u64::MAX, |_| start(publisher + 1) - start(publisher));
        (0..publishers).map(|at| Self { publisher: at as usize, start: start(at), quota: quota(at) }).collect()
    }
}

/// Picks the messages to time.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub one_in: u64,
    threshold: u64,
}

impl Sampling {
    /// Times every message, unless there are so many that timing them would slow the run.
    pub fn new(settings: &Settings, plan: &Plan) -> Self {
        let by_rate = match settings.busiest_rate() {
            Some(rate) => (rate / 1e6).ceil() as u64,
            None if settings.purpose == Purpose::Broker => 1,
            // These make for few messages a second, and a thin sample of those would say little.
            None if plan.queues.iter().any(|queue| queue.role.pool().is_some())
                || plan.mean_size() > 4096
                || plan.fan_out() > 256 =>
            {
                8
            }
            None => 256,
        };
        let one_in = by_rate.min(settings.count.map_or(u64::MAX, |count| count / 100_000)).max(1);
        Self { one_in, threshold: u64::MAX / one_in }
    }

    #[inline(always)]
    fn stamp(self, ticket: u64, due: u64, sent: u64) -> Stamp {
        // Multiples of the golden ratio spread evenly, and fall in step with neither the batches nor the cycle.
        let timed = ticket.wrapping_mul(0x9e37_79b9_7f4a_7c15) <= self.threshold;
        Stamp { ticket, due: if timed { due.max(1) } else { 0 }, sent }
    }
}

/// What one publisher did.
#[derive(Default)]
pub struct Record {
    pub published: Published,
    pub held: AHashMap<Obstacle, Duration>,
    /// When it stopped publishing.
    pub stopped: u64,
    /// How late its messages were when it stopped, and at the worst.
    pub final_lag: u64,
    pub worst_lag: u64,
}

/// What all the publishers of a run have in common.
#[derive(Clone, Copy)]
pub struct Orders<'a> {
    pub settings: &'a Settings,
    pub control: &'a Control,
    pub cycle_len: usize,
    pub batch: usize,
    pub sampling: Sampling,
    pub seed: u64,
}

pub fn publish(sender: &mut impl Sender, share: Share, orders: Orders) -> Record {
    let Orders { settings, control, .. } = orders;
    let mut publisher = Publisher {
        sender,
        orders,
        share,
        deadline: settings.duration.map_or(u64::MAX, ns),
        sent: 0,
        position: (share.start % orders.cycle_len as u64) as usize,
        standstill: (0, Duration::ZERO),
        record: Record::default(),
    };
    control.clock.wait_for_start();
    control.note(match settings.rate {
        Some(_) => publisher.on_schedule(Schedule::new(
            settings.schedule(),
            settings.arrival,
            share.publisher,
            settings.publishers,
            orders.seed,
        )),
        None => publisher.flat_out(),
    });
    let Publisher { sent, mut record, .. } = publisher;
    record.stopped = control.clock.now();
    control.note(sender.flush());
    record.published = Published { indexes: share.start..share.start + sent, unconfirmed: sender.take_unconfirmed() };
    record
}

struct Publisher<'a, S> {
    sender: &'a mut S,
    orders: Orders<'a>,
    share: Share,
    deadline: u64,
    sent: u64,
    position: usize,
    /// The deliveries when nothing last moved, and for how long nothing has.
    standstill: (u64, Duration),
    record: Record,
}

impl<S: Sender> Publisher<'_, S> {
    fn flat_out(&mut self) -> Result<()> {
        let (mut now, mut next_reading) = (0, 0);
        while let room @ 1.. = self.room() {
            if self.sent >= next_reading {
                now = self.orders.control.clock.now();
                next_reading = self.sent + MESSAGES_PER_READING;
            }
            if now >= self.deadline {
                break;
            }
            if self.send((0..room).map(|_| now), 0)?.held.is_some() {
                next_reading = 0;
            }
        }
        Ok(())
    }

    /// Sends whatever has come due, and never waits to fill a batch.
    fn on_schedule(&mut self, mut schedule: Schedule) -> Result<()> {
        let clock = self.orders.control.clock;
        // What was due in time is still sent if it is a little late, but an overloaded run must end.
        let last_call = self.deadline.saturating_add((self.deadline / 4).clamp(50_000_000, 1_000_000_000));
        let mut waiting = Vec::with_capacity(self.orders.batch);
        while let room @ 1.. = self.room() {
            let now = clock.now();
            while waiting.len() < room && schedule.due() <= now.min(self.deadline - 1) {
                waiting.push(schedule.due());
                schedule.advance();
            }
            let Some(oldest) = waiting.first() else {
                // A last phase may be a pause, which is part of the run.
                let lingers = now < self.deadline && !self.orders.settings.phases.is_empty();
                if schedule.due() >= self.deadline && !lingers {
                    break;
                }
                clock.approach(schedule.due().min(self.deadline));
                continue;
            };
            self.record.final_lag = now - oldest;
            self.record.worst_lag = self.record.worst_lag.max(now - oldest);
            if now >= last_call {
                break;
            }
            let accepted = self.send(waiting.iter().copied(), now.max(1))?.accepted;
            waiting.drain(..accepted);
        }
        Ok(())
    }

    /// How many messages the next call may take. Zero once it is time to stop.
    #[inline]
    fn room(&self) -> usize {
        if self.orders.control.stage() != Stage::Publishing {
            return 0;
        }
        let room = self.orders.batch.min(self.orders.cycle_len - self.position);
        (self.share.quota - self.sent).min(room as u64) as usize
    }

    /// Offers the next messages, one for each of the moments at which they were due. `now` is zero flat out,
    /// where a message is due when it is offered, and so has only one latency.
    #[inline]
    fn send(&mut self, moments: impl ExactSizeIterator<Item = u64>, now: u64) -> Result<Sent> {
        let (first, sampling) = (ticket(self.share.publisher, self.share.start + self.sent), self.orders.sampling);
        let stamps = moments.enumerate().map(move |(offset, due)| sampling.stamp(first + offset as u64, due, now));
        let sent = self.sender.send(self.position, stamps, PATIENCE)?;
        self.sent += sent.accepted as u64;
        self.position += sent.accepted;
        if self.position == self.orders.cycle_len {
            self.position = 0;
        }
        self.orders.control.published[self.share.publisher].set(self.sent);
        if let Some((obstacle, time)) = &sent.held {
            self.note_hold(obstacle, *time, sent.accepted);
        }
        Ok(sent)
    }

    fn note_hold(&mut self, obstacle: &Obstacle, time: Duration, accepted: usize) {
        *self.record.held.entry(obstacle.clone()).or_default() += time;
        if accepted > 0 || self.orders.settings.duration.is_some() {
            self.standstill.1 = Duration::ZERO;
            return;
        }
        let delivered = self.orders.control.progress().received;
        // One long wait may be this process having been stopped, so it counts for no more than any other.
        let waited =
            if delivered == self.standstill.0 { self.standstill.1 + time.min(PATIENCE) } else { Duration::ZERO };
        self.standstill = (delivered, waited);
        if waited >= STUCK_AFTER {
            self.orders.control.end_early(EarlyEnd::Stuck);
        }
    }
}
