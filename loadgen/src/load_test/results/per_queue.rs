//! Each queue's figures, as a run and a simulation both give them, and what is worrying about them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ahash::AHashMap;
use serde::{Deserialize, Serialize};

use super::history::{Curve, History};
use crate::input::scenario::Allowance;
use crate::load_test::plan::{Plan, Role, Service, ns};
use crate::routing::describe;
use crate::support::terminal::{clip, counted, quote, thousands};

pub const NOTHING_ROUTED: &str = "nothing was routed: every message was unroutable; `leveret route --explain` says why";

/// How many queues the warnings of one kind name. The rest are counted.
const NAMED: usize = 20;

/// Delay queues share one sentence, and a ladder has dozens.
const DELAY_QUEUES_NAMED: usize = 5;

/// A queue has backed up once this many copies wait in it, or one copy waits this long. Uneven arrivals alone seldom
/// cause either.
const DEEP_BACKLOG: u64 = 100;
const LONG_WAIT_SECONDS: f64 = 1.0;

/// The fates whose short names would need a manual.
pub const PARKED: &str = "parked where nobody reads";
pub const HELD_DEAD_LETTERS: &str = "held as dead letters that no queue took";
pub const DELAYED: &str = "still in a delayed exchange";

/// By name; `VHOST/NAME` where several vhosts have that name.
pub type PerQueue = BTreeMap<String, QueueFigures>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueFigures {
    pub vhost: String,
    pub reading: Reading,
    pub consumers: usize,
    /// Deliveries to its consumers, rejected and repeated ones included.
    pub received: u64,
    /// Those that they accepted.
    pub processed: u64,
    /// Copies that left it unprocessed and reached another queue.
    pub dead_lettered: u64,
    /// Copies that are gone: dropped, expired, refused, or dead-lettered to nowhere.
    pub dropped: u64,
    /// Dead letters that had no route from it, or that it refused, and that an at-least-once queue still holds.
    pub held_dead_letters: u64,
    /// Of those three, the copies that no consumer ever had.
    pub unserved: u64,
    /// Copies that a delayed exchange still held back at the end.
    pub delayed: u64,
    /// Copies waiting at the end, and at most. Those that consumers hold do not count.
    pub depth: u64,
    pub peak_depth: u64,
    pub longest_wait_seconds: f64,
    /// From the peak until it was next empty.
    pub drain_seconds: Option<f64>,
    /// The fewest that keep up in the busiest phase. `None` if its consumers have no delay.
    pub consumers_needed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depth_over_time: Option<Curve>,
}

/// Whether a queue was read, and if not, why not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    #[default]
    Consumed,
    Stalled,
    Unread,
    DelayQueue,
}

/// What became of the copies that came to one queue.
#[derive(Clone, Debug, Default)]
pub struct Account {
    pub service: Service,
    pub dead_lettered: u64,
    pub dropped: u64,
    pub held_dead_letters: u64,
    pub delayed: u64,
    pub history: History,
    /// The longest wait that was seen in the deliveries themselves, in nanoseconds.
    pub timed_wait: u64,
    /// What a slow machine or broker cost its consumers together, in nanoseconds.
    pub time_lost: u64,
}

impl Account {
    pub fn unserved(&self) -> u64 {
        (self.dead_lettered + self.dropped + self.held_dead_letters).saturating_sub(self.service.turned_away())
    }

    pub fn peak_depth(&self) -> u64 {
        self.history.peak.max(self.service.left_over)
    }

    /// The deliveries that consumers who kept up would have had, retries included.
    pub fn demand(&self) -> f64 {
        let Service { received, retries, left_over, .. } = self.service;
        let deliveries_per_copy = received.max(1) as f64 / (received - retries).max(1) as f64;
        received as f64 + (self.unserved() + left_over) as f64 * deliveries_per_copy
    }

    /// What ranks a queue when only some can be listed.
    pub fn weight(&self) -> (bool, u64) {
        let troubled =
            self.dead_lettered + self.dropped + self.held_dead_letters + self.delayed + self.service.left_over;
        (troubled > 0, self.service.received + troubled)
    }
}

/// The figures of these queues. `scale` turns a count over the whole run into a rate in its busiest phase: it is that
/// phase's rate divided by all the messages published.
pub fn describe<'a>(plan: &Plan, accounts: impl Iterator<Item = (usize, &'a Account)>, scale: f64) -> PerQueue {
    let mut namesakes = AHashMap::<&str, usize>::new();
    if plan.vhosts.len() > 1 {
        plan.queues.iter().for_each(|queue| *namesakes.entry(&queue.name).or_default() += 1);
    }
    let entry = |(index, account): (usize, &Account)| {
        let (queue, figures) = (&plan.queues[index], QueueFigures::new(plan, index, account, scale));
        let is_shared = namesakes.get(&*queue.name).is_some_and(|&count| count > 1);
        (if is_shared { format!("{}/{}", figures.vhost, queue.name) } else { queue.name.to_string() }, figures)
    };
    accounts.map(entry).collect()
}

impl QueueFigures {
    fn new(plan: &Plan, index: usize, account: &Account, scale: f64) -> Self {
        let (queue, Account { service, history, .. }) = (&plan.queues[index], account);
        let (reading, consumers) = match &queue.role {
            Role::Plain | Role::Churn => (Reading::Consumed, 1),
            Role::Pooled(pool) => (Reading::Consumed, pool.consumers),
            Role::Stalled => (Reading::Stalled, 0),
            Role::Unread => (Reading::Unread, 0),
            Role::Delay => (Reading::DelayQueue, 0),
        };
        let load = queue.role.pool().and_then(|pool| pool.load(account.demand() * scale));
        let longest_wait =
            history.longest_wait().max(account.timed_wait).min(queue.settings.message_ttl.map_or(u64::MAX, ns));
        Self {
            vhost: plan.vhosts[queue.vhost].name.into(),
            reading,
            consumers,
            received: service.received,
            processed: service.processed(),
            dead_lettered: account.dead_lettered,
            dropped: account.dropped,
            held_dead_letters: account.held_dead_letters,
            delayed: account.delayed,
            unserved: account.unserved(),
            depth: service.left_over,
            peak_depth: account.peak_depth(),
            longest_wait_seconds: longest_wait as f64 / 1e9,
            drain_seconds: history.drain_time().filter(|_| history.peak >= service.left_over).map(|it| it as f64 / 1e9),
            consumers_needed: load.map(consumers_for),
            // What a quick consumer keeps up with is no backlog, though a reading may catch some of it queued.
            depth_over_time: history.curve().filter(|_| queue.role != Role::Plain || account.unserved() > 0),
        }
    }

    /// Copies that its consumers should have had, and that went to a dead-letter exchange first.
    pub fn diverted(&self) -> u64 {
        let is_served = matches!(self.reading, Reading::Consumed | Reading::Stalled);
        if is_served { self.unserved.min(self.dead_lettered) } else { 0 }
    }

    /// Copies that were still on their way at the end. Those in a queue that nobody reads have arrived.
    pub fn backlog(&self) -> u64 {
        if self.reading == Reading::Unread { 0 } else { self.depth }
    }

    /// Copies that stay in it because nobody reads it.
    pub fn parked(&self) -> u64 {
        self.depth - self.backlog()
    }

    /// Whether it had consumers that took no time, so that nothing shows whether real ones would keep up.
    pub fn is_untimed(&self) -> bool {
        self.received > 0 && self.consumers_needed.is_none()
    }

    /// The depth over time, if the queue ever backed up. Even a queue that keeps up holds a few copies for a moment, and
    /// a delay queue holds them on purpose.
    pub fn backlog_curve(&self) -> Option<&Curve> {
        let kept_copies_waiting = self.reading != Reading::DelayQueue
            && (self.unserved + self.depth > 0 || self.longest_wait_seconds >= LONG_WAIT_SECONDS);
        let backed_up = kept_copies_waiting || self.is_short_of_consumers() || self.peak_depth >= DEEP_BACKLOG;
        self.depth_over_time.as_ref().filter(|_| backed_up)
    }

    pub fn is_short_of_consumers(&self) -> bool {
        self.consumers_needed.is_some_and(|needed| needed > self.consumers as u64)
    }
}

/// The fewest consumers for this load. The load was measured, so a hair above a whole number counts as that number.
pub fn consumers_for(load: f64) -> u64 {
    (load - (load / 1000.0).min(0.05)).ceil().max(1.0) as u64
}

/// The sum of a figure over the queues.
pub fn total(queues: &PerQueue, figure: fn(&QueueFigures) -> u64) -> u64 {
    queues.values().map(figure).sum()
}

/// The queues that are worth a line of their own, the most troubled first.
pub fn notable(queues: &PerQueue) -> Vec<(&str, &QueueFigures)> {
    let is_notable = |queue: &QueueFigures| {
        let is_plain = queue.consumers == 1 && queue.consumers_needed.is_none() && queue.depth_over_time.is_none();
        queue.dropped + queue.dead_lettered + queue.held_dead_letters + queue.depth > 0
            || (!is_plain && queue.received + queue.peak_depth > 0)
    };
    let mut notable: Vec<_> =
        queues.iter().map(|(name, queue)| (&**name, queue)).filter(|it| is_notable(it.1)).collect();
    notable.sort_by_key(|(_, queue)| {
        Reverse((queue.dropped + queue.held_dead_letters + queue.diverted() + queue.backlog(), queue.peak_depth))
    });
    notable
}

/// `1 copy`, `1,200 copies`.
pub fn copies(count: u64) -> String {
    format!("{} {}", thousands(count), if count == 1 { "copy" } else { "copies" })
}

/// Copies that did not get through, in sentences, the gravest first. `dropped` is the total, which the listed queues
/// may fall short of.
pub fn concerns(queues: &PerQueue, dropped: u64) -> Vec<String> {
    let concern = |total: u64, what: &str, figure: fn(&QueueFigures) -> u64| {
        let (name, worst) = queues.iter().rev().max_by_key(|(_, queue)| figure(queue)).filter(|_| total > 0)?;
        let how_many = if figure(worst) == total { "all".into() } else { thousands(figure(worst)) };
        Some(format!("{} {what}, {how_many} at queue {}", copies(total), quote(&clip(name, 80))))
    };
    let [diverted, backlog] = [QueueFigures::diverted, QueueFigures::backlog].map(|figure| total(queues, figure));
    let (held, delayed) = (total(queues, |queue| queue.held_dead_letters), total(queues, |queue| queue.delayed));
    let concerns = [
        concern(dropped, "dropped, expired or refused for good", |queue| queue.dropped),
        concern(held, "held by an at-least-once queue as dead letters that no queue took", |it| it.held_dead_letters),
        concern(diverted, "expired or overflowed into dead letters before a consumer was free", QueueFigures::diverted),
        concern(backlog, "still queued at the end and never worked off", QueueFigures::backlog),
        concern(delayed, "still waiting in a delayed exchange at the end", |queue| queue.delayed),
    ];
    concerns.into_iter().flatten().collect()
}

/// The queues that have fewer consumers than they need, in sentences.
pub fn shortages(queues: &PerQueue) -> impl Iterator<Item = String> {
    let mut short = notable(queues);
    short.retain(|(_, queue)| queue.is_short_of_consumers());
    let rest = short.len().saturating_sub(NAMED);
    let rest = (rest > 0).then(|| format!("consumers are short in {}: see --json", counted(rest, "more queue")));
    let named = short.into_iter().take(NAMED).map(|(name, queue)| {
        let (name, needed, has) = (clip(name, 80), queue.consumers_needed.unwrap_or_default(), queue.consumers);
        format!("queue {} needs {needed} consumers to keep up in the busiest phase, and has {has}", quote(&name))
    });
    named.chain(rest)
}

/// A word on the queues that publishers or dead letters fill, and that nobody reads.
pub fn unread(queues: &PerQueue) -> Option<String> {
    let filled = queues.iter().filter(|(_, queue)| queue.parked() > 0);
    let names: Vec<_> = filled.map(|(name, _)| clip(name, 80)).collect();
    let (listed, parked) = (describe::names(&names, NAMED), copies(total(queues, QueueFigures::parked)));
    (!names.is_empty()).then(|| format!("nobody reads {listed}, so {parked} stayed there"))
}

/// A word on the queues that were given no consumer without anyone saying so.
pub fn delay_queues(queues: &PerQueue) -> Option<String> {
    let delaying = queues.iter().filter(|(_, queue)| queue.reading == Reading::DelayQueue);
    let names: Vec<_> = delaying.map(|(name, _)| clip(name, 80)).collect();
    let listed = describe::names(&names, DELAY_QUEUES_NAMED);
    (!names.is_empty())
        .then(|| format!("taken for a delay queue, with no consumer: {listed}; set consumers to say otherwise"))
}

/// The failure, if more of the `expected` copies were dropped than may be.
pub fn check_dropped(dropped: u64, expected: u64, limit: Option<Allowance>) -> Option<String> {
    let allowed = limit.map(|limit| limit.of(expected)).filter(|&allowed| dropped > allowed)?;
    Some(format!("dropping {} is above the limit of {} (--max-dropped)", copies(dropped), thousands(allowed)))
}

/// What to tell of a message that comes back to this queue for ever.
pub fn endless_loop(queue: &str) -> String {
    format!(
        "a loop never rests: what queue {} rejects comes back to it for ever; set reject_times (--reject-times), \
         or have it end in a queue that keeps it",
        quote(queue)
    )
}
