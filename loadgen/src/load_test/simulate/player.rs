//! Moves the clock from one event to the next: a publish, a consumer's reply, or a timer for a TTL or a delay.
//!
//! The engine decides what becomes of every message, and after an event the player reads from its counters what has
//! changed. Two short cuts make that quick. A queue with one quick consumer and no limit or TTL needs no watching, and
//! is read now and then, in batches. In any other queue with no limit or TTL, a publish adds one copy and a delivery
//! takes one, so those are counted without asking, and the publishes are sent in batches when a consumer needs them.
//!
//! RabbitMQ hands a message straight to a free consumer, so a burst does not overflow a queue whose consumers are idle.
//! To match that, consumers get their turn after each single message. Messages that enter a queue with timers at the
//! same instant are put a nanosecond apart on the engine's clock, so that they also come out of it one by one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;
use anyhow::Result;
use indicatif::ProgressBar;
use leveret::ManualClock;

use super::feed::Feed;
use super::station::{Served, Station};
use super::worklist::Worklist;
use crate::load_test::backend_api::{Backend, Receiver as _, Reply, Sink, Stamp};
use crate::load_test::backends::engine::{Engines, Receiver};
use crate::load_test::plan::{Budget, Plan, Pool, Queue, Role, Schedule, Settings, ns};
use crate::support::interrupt;
use crate::support::units::seconds;

const NEVER: u64 = Schedule::NEVER;

/// The untimed queues are read, and Ctrl-C is looked for, after about this many copies or looks.
const CHORE_INTERVAL: usize = 2048;

/// Why a simulation stopped before it came to rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Interrupted,
    /// What this queue rejects comes back to it for ever.
    Loop(usize),
    OutOfMemory,
    /// A queue that blocks is full, and nothing will ever make room in it.
    Blocked,
}

pub struct Player<'a> {
    plan: &'a Plan<'a>,
    engines: &'a Engines<'a, Stamp>,
    clock: ManualClock,
    pub now: u64,
    /// The engine's time when a message last started a timer. It is ahead of `now` by a nanosecond for each tie.
    last_timer_start: Option<u64>,
    pub feed: Feed<'a>,
    /// The route of a message that a full queue has not let in yet.
    blocked: Option<usize>,
    /// For how long publishing has been held up in all.
    pub time_blocked: u64,

    pub stations: Vec<Station>,
    /// The stations on each of the plan's routes, and those that each station's dead letters may reach.
    on_route: Vec<Box<[u32]>>,
    onward: Vec<Arc<[u32]>>,
    untimed: Receiver<Stamp>,

    /// When each station that has busy consumers gets its next reply.
    replies: BinaryHeap<Reverse<(u64, u32)>>,
    /// The stations that have timers and have held something since the last expiry.
    expiring: Worklist,
    to_look_at: Worklist,
    work_since_chores: usize,
    queued: u64,
    deepest: u64,
    budget: Budget,
    pub stop: Option<Stop>,
}

impl<'a> Player<'a> {
    pub fn new(
        plan: &'a Plan<'a>,
        settings: &Settings,
        engines: &'a Engines<'a, Stamp>,
        clock: ManualClock,
    ) -> Result<Self> {
        let (timed, untimed): (Vec<_>, Vec<_>) = (0..plan.queues.len()).partition(|&it| is_timed(&plan.queues[it]));
        let stations_among = |queues: &[u32]| -> Box<[u32]> {
            queues.iter().filter_map(|&queue| Some(timed.binary_search(&(queue as usize)).ok()? as u32)).collect()
        };
        let (mut stations, mut onward, mut shared_lists) = (Vec::new(), Vec::new(), AHashMap::new());
        for &index in &timed {
            let queue = &plan.queues[index];
            let pool = queue.role.is_consumed().then(|| queue.role.pool().copied().unwrap_or(Pool::PLAIN));
            let consumers = pool.map(|pool| engines.worker(index).map(|worker| (worker, pool))).transpose()?;
            stations.push(Station::new(index, queue, consumers));
            let list = queue.onward.as_deref().unwrap_or_default();
            onward.push(Arc::clone(shared_lists.entry(list.as_ptr()).or_insert_with(|| stations_among(list).into())));
        }
        Ok(Self {
            plan,
            engines,
            clock,
            now: 0,
            last_timer_start: None,
            feed: Feed::new(engines.sender(0)?, plan, settings),
            blocked: None,
            time_blocked: 0,
            on_route: plan.expectations.routes().iter().map(|route| stations_among(route)).collect(),
            onward,
            untimed: engines.receiver(&untimed)?,
            replies: BinaryHeap::new(),
            expiring: Worklist::new(stations.len()),
            to_look_at: Worklist::new(stations.len()),
            stations,
            work_since_chores: 0,
            queued: 0,
            deepest: 0,
            budget: Budget::new(plan, settings).without_payloads(),
            stop: None,
        })
    }

    /// Plays until nothing moves any more, or until there is a reason to [`stop`](Self::stop).
    pub fn play(&mut self, bar: &ProgressBar, messages: f64) -> Result<()> {
        while self.stop.is_none() {
            if let Some(station) = self.to_look_at.pop() {
                self.look_at(station as usize)?;
            } else if !self.next_event()? {
                self.stop = self.blocked.map(|_| Stop::Blocked);
                break;
            }
            if self.work_since_chores >= CHORE_INTERVAL {
                self.do_chores()?;
                bar.set_position((1000.0 * self.feed.sent as f64 / messages) as u64);
                bar.set_message(seconds(self.now as f64 / 1e9));
            }
        }
        self.do_chores()
    }

    /// Returns whether there was one.
    #[inline]
    fn next_event(&mut self) -> Result<bool> {
        if let Some(route) = self.blocked {
            self.catch_up()?;
            if self.feed.send(self.now)? {
                self.blocked = None;
                self.to_look_at.extend(&self.on_route[route]);
                return Ok(true);
            }
        }
        let expiry = if self.expiring.is_empty() { NEVER } else { self.clock.next_due().map_or(NEVER, ns) };
        let reply = self.replies.peek().map_or(NEVER, |&Reverse((moment, _))| moment);
        let publish = self.feed.next_due().filter(|_| self.blocked.is_none()).unwrap_or(NEVER);
        let moment = expiry.min(reply).min(publish);
        // A timer outlasts the messages that it was set for, and must not make the simulation longer.
        let is_waiting = |index: u32| self.stations[index as usize].depth + self.stations[index as usize].delayed > 0;
        if moment == NEVER || (reply.min(publish) == NEVER && !self.expiring.any(is_waiting)) {
            return Ok(false);
        }
        if self.blocked.is_some() {
            self.time_blocked += moment.saturating_sub(self.now);
        }
        // Messages that came due while publishing was held up are late.
        self.now = self.now.max(moment);
        if moment == expiry {
            self.catch_up()?;
            self.look_for_expiries(self.now);
        } else if moment == reply {
            self.reply()?;
        } else {
            self.publish()?;
        }
        Ok(true)
    }

    /// Brings the engine up to date.
    #[inline]
    fn catch_up(&mut self) -> Result<()> {
        self.send_waiting()?;
        self.clock.advance_to(Duration::from_nanos(self.now));
        Ok(())
    }

    /// Moves the engine's clock on by a nanosecond, if a message has started a timer at its present time already.
    fn break_tie(&mut self) {
        let moment = self.last_timer_start.map_or(self.now, |last| self.now.max(last + 1));
        self.last_timer_start = Some(moment);
        if moment > self.now {
            let rings = self.clock.next_due().is_some_and(|due| ns(due) <= moment);
            self.clock.advance_to(Duration::from_nanos(moment));
            if rings {
                self.look_for_expiries(moment);
            }
        }
    }

    fn any_has_timers(&self, stations: &[u32]) -> bool {
        stations.iter().any(|&station| self.stations[station as usize].has_timers)
    }

    #[inline]
    fn send_waiting(&mut self) -> Result<()> {
        if self.blocked.is_none() && self.feed.waiting() > 0 {
            self.feed.send(self.now)?;
        }
        Ok(())
    }

    /// Has the stations looked at whose timers may have rung by the engine's time `now`.
    fn look_for_expiries(&mut self, now: u64) {
        let (plan, stations) = (self.plan, &self.stations);
        self.expiring.retain(|index| {
            let Station { queue, history, service, delayed, .. } = &stations[index as usize];
            let ttl = plan.queues[*queue].shortest_ttl().map_or(NEVER, ns);
            // A requeued message is older than its place in the history shows, and so may one be that was overtaken.
            let is_in_order = service.rejected == 0 && !plan.queues[*queue].may_reorder();
            if !is_in_order || history.oldest_arrival().is_some_and(|oldest| now - oldest >= ttl) {
                self.to_look_at.push(index);
            }
            history.depth + delayed > 0
        });
    }

    #[inline]
    fn reply(&mut self) -> Result<()> {
        let Reverse((_, index)) = self.replies.pop().expect("a reply is due");
        let station = &self.stations[index as usize];
        let is_routine = station.is_countable && station.will(Reply::Ack);
        if !is_routine {
            let starts_timer = station.will(Reply::Reject) && self.any_has_timers(&self.onward[index as usize]);
            self.catch_up()?;
            if starts_timer {
                self.break_tie();
            }
        }
        let station = &mut self.stations[index as usize];
        let reply = station.reply()?;
        if let Some(moment) = station.next_reply() {
            self.replies.push(Reverse((moment, index)));
        }
        if is_routine {
            return self.serve_by_count(index as usize);
        }
        if reply != Reply::Ack || station.depth > 0 {
            self.to_look_at.push(index);
        }
        Ok(())
    }

    #[inline]
    fn publish(&mut self) -> Result<()> {
        let expectations = &self.plan.expectations;
        let route = expectations.route_at(self.feed.position());
        self.work_since_chores += 1 + expectations.routes()[route].len();
        if self.on_route[route].iter().all(|&station| self.stations[station as usize].is_countable) {
            self.feed.advance();
            for place in 0..self.on_route[route].len() {
                let index = self.on_route[route][place] as usize;
                self.stations[index].count_arrival();
                self.queued += 1;
                self.serve_by_count(index)?;
            }
            return Ok(());
        }
        self.catch_up()?;
        if self.any_has_timers(&self.on_route[route]) {
            self.break_tie();
        }
        self.feed.advance();
        if self.feed.send(self.now)? {
            self.to_look_at.extend(&self.on_route[route]);
        } else {
            self.blocked = Some(route);
        }
        Ok(())
    }

    /// Gives a message to a free consumer. Returns whether there was one of each.
    #[inline]
    fn serve(&mut self, index: usize) -> Result<bool> {
        let station = &mut self.stations[index];
        let was_idle = station.next_reply().is_none();
        let served = station.serve(self.now)?;
        if let Some(moment) = station.next_reply().filter(|_| was_idle) {
            self.replies.push(Reverse((moment, index as u32)));
        }
        if served == Served::Endless {
            self.stop = Some(Stop::Loop(station.queue));
        }
        Ok(served != Served::Nothing)
    }

    /// [`look_at`](Self::look_at) for a countable station, after one arrival or acknowledgement.
    #[inline]
    fn serve_by_count(&mut self, index: usize) -> Result<()> {
        let depth = self.stations[index].depth;
        if depth > 0 && self.stations[index].has_free_consumer() {
            if depth <= self.feed.waiting() {
                self.send_waiting()?;
            }
            let taken = u64::from(self.serve(index)?);
            self.stations[index].depth -= taken;
            self.queued -= taken;
        }
        self.work_since_chores += 1;
        self.deepest = self.deepest.max(depth);
        self.stations[index].observe(self.now);
        Ok(())
    }

    /// Lets a station's free consumers take what they can, and notes what has changed in it.
    #[inline]
    fn look_at(&mut self, index: usize) -> Result<()> {
        let station = &mut self.stations[index];
        if station.is_idle_and_limited() {
            station.note_overflow(&self.engines.counts_of(station.queue));
        }
        let has_served = self.serve(index)?;
        let station = &mut self.stations[index];
        let counts = self.engines.counts_of(station.queue);
        self.queued = self.queued + counts.depth + counts.delayed.known() - station.depth - station.delayed;
        self.deepest = self.deepest.max(counts.depth);
        let dead_letters = station.take_in(&counts);
        if dead_letters > 0 {
            self.to_look_at.extend(&self.onward[index]);
        }
        self.work_since_chores += 1 + dead_letters as usize;
        // What a free consumer is about to take is not waiting.
        if counts.depth > 0 && has_served && station.has_free_consumer() {
            self.to_look_at.push(index as u32);
            return Ok(());
        }
        station.observe(self.now);
        if station.has_timers && station.depth + station.delayed > 0 {
            self.expiring.push(index as u32);
        }
        Ok(())
    }

    fn do_chores(&mut self) -> Result<()> {
        self.work_since_chores = 0;
        self.send_waiting()?;
        let mut bin = Bin { is_new: true };
        while std::mem::take(&mut bin.is_new) {
            self.untimed.receive(CHORE_INTERVAL, Duration::ZERO, &mut bin)?;
        }
        if interrupt::requested() {
            self.stop.get_or_insert(Stop::Interrupted);
        } else if self.budget.is_overrun(self.queued, self.deepest) {
            let looping = self.stations.iter().find(|station| station.may_be_looping());
            self.stop.get_or_insert(looping.map_or(Stop::OutOfMemory, |station| Stop::Loop(station.queue)));
        }
        Ok(())
    }
}

fn is_timed(queue: &Queue) -> bool {
    queue.role != Role::Plain || queue.is_limited() || queue.has_timers()
}

/// Takes deliveries and keeps none, since the engine counts them.
struct Bin {
    is_new: bool,
}

impl Sink for Bin {
    fn arrived(&mut self) {
        self.is_new = true;
    }

    fn accept(&mut self, _: usize, _: impl Iterator<Item = Stamp>) {}

    fn accept_dead_letters(&mut self, _: usize, _: u64) {}
}
