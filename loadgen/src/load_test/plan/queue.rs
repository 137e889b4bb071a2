//! A queue of a plan: who reads it, and what it may do with a copy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use leveret::policy::Priorities;
use leveret::{Overflow, QueueSettings, QueueType, Value};

use super::intake::Intake;
use super::pool::Pool;
use crate::input::Source;
use crate::input::scenario::{Consumers, Pace, QueueNames};
use crate::routing::describe;
use crate::support::suggest;
use crate::support::terminal::quote;

pub struct Queue {
    pub vhost: usize,
    pub name: Arc<str>,
    pub settings: QueueSettings,
    pub role: Role,
    /// A scenario or a flag gives its exact name.
    pub is_named: bool,
    /// A scenario or a flag says how it is consumed, by its name or by a pattern.
    pub is_described: bool,
    /// The same by its exact name, which a delay queue needs in order to get consumers.
    pub is_described_by_name: bool,
    /// The queues that its dead letters may reach, and perhaps some more.
    pub onward: Option<Arc<[u32]>>,
    pub gets_dead_letters: bool,
    /// All of its dead letters come from at-least-once queues, which keep the ones that it refuses.
    pub senders_keep_refused: bool,
    /// `None` if no published message reaches it.
    pub intake: Option<Intake>,
    /// A delayed exchange may hold back some of its messages or dead letters.
    pub gets_delayed: bool,
    /// The arguments and policy keys whose effect is left out when the engine plays the queue.
    pub unmodelled_settings: Box<[Box<str>]>,
    has_single_active_consumer: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// One consumer reads it at full speed, in batches, and accepts everything.
    Plain,
    Pooled(Box<Pool>),
    /// Its consumers take nothing, so what it holds is a backlog.
    Stalled,
    /// Nobody is meant to read it, so what it holds is parked.
    Unread,
    /// It holds messages until its TTL passes them on.
    Delay,
    /// Gets whatever the churned bindings match. It is read, but not counted.
    Churn,
}

impl Role {
    pub fn pool(&self) -> Option<&Pool> {
        if let Self::Pooled(pool) = self { Some(pool) } else { None }
    }

    pub fn is_consumed(&self) -> bool {
        matches!(self, Self::Plain | Self::Pooled(_) | Self::Churn)
    }
}

impl Queue {
    pub fn new(vhost: usize, queue: &leveret::Queue, is_for_churn: bool) -> Self {
        let single_active = queue.setting("single-active-consumer");
        // The engine ignores these two, but `take_role` and `take_held_dead_letters` allow for them.
        let is_allowed_for = |name: &str| name == "x-single-active-consumer" || name.ends_with("dead-letter-strategy");
        let unmodelled = queue.ignored_settings().into_iter().filter(|name| !is_allowed_for(name));
        Self {
            vhost,
            name: queue.name.clone(),
            settings: queue.settings(),
            role: if is_for_churn { Role::Churn } else { Role::Plain },
            is_named: false,
            is_described: false,
            is_described_by_name: false,
            onward: None,
            gets_dead_letters: false,
            senders_keep_refused: false,
            intake: None,
            gets_delayed: false,
            unmodelled_settings: unmodelled.map(Into::into).collect(),
            has_single_active_consumer: single_active.is_some_and(|setting| setting.value == Value::Bool(true)),
        }
    }

    pub fn is_limited(&self) -> bool {
        self.settings.capacity.is_some() || self.settings.max_bytes.is_some()
    }

    pub fn rejects(&self) -> bool {
        self.role.pool().is_some_and(|pool| pool.failure.is_some())
    }

    /// The shortest time after which a copy can expire in it, by the queue's TTL or by the message's own.
    pub fn shortest_ttl(&self) -> Option<Duration> {
        self.settings.message_ttl.into_iter().chain(self.intake.and_then(|intake| intake.shortest_expiration)).min()
    }

    pub fn may_expire(&self) -> bool {
        self.shortest_ttl().is_some()
    }

    /// Whether every copy would expire into a dead-letter exchange if the queue had no consumer.
    pub fn passes_on_by_expiry(&self) -> bool {
        let all_expire = self.settings.message_ttl.is_some() || self.intake.is_some_and(|intake| intake.all_expire);
        all_expire && self.settings.dead_letter_exchange.is_some()
    }

    /// Whether the mere passing of time can change what it holds.
    pub fn has_timers(&self) -> bool {
        self.may_expire() || self.gets_delayed
    }

    /// Whether one publisher's messages may overtake each other in it, because of their priorities or delays.
    pub fn may_reorder(&self) -> bool {
        let heeds_priorities = self.settings.priorities != Priorities::Ignored;
        self.gets_delayed || (heeds_priorities && self.intake.is_some_and(|intake| intake.has_mixed_priorities()))
    }

    /// Takes out of the `dropped` and `refused` copies those that RabbitMQ would still hold in an at-least-once queue,
    /// and returns their number. The engine discards such dead letters, and a broker does not show them over AMQP.
    pub fn take_held_dead_letters(&self, dropped: &mut u64, refused: &mut u64) -> u64 {
        let unroutable = if self.settings.dead_letters_at_least_once { std::mem::take(dropped) } else { 0 };
        let refuses_only_kept_ones = self.senders_keep_refused && self.intake.is_none();
        unroutable + if refuses_only_kept_ones { std::mem::take(refused) } else { 0 }
    }

    /// Whether a copy that it has taken can leave it unprocessed.
    pub fn may_drop(&self) -> bool {
        let drops_head = self.is_limited() && self.settings.overflow == Overflow::DropHead;
        drops_head || self.may_expire() || self.rejects()
    }

    pub fn may_refuse(&self) -> bool {
        self.is_limited() && matches!(self.settings.overflow, Overflow::RejectPublish | Overflow::RejectPublishDlx)
    }

    /// Whether more can happen in it than that copies come from publishers and go to a quick consumer.
    pub fn is_watched(&self) -> bool {
        !matches!(self.role, Role::Plain | Role::Churn)
            || self.gets_dead_letters
            || self.gets_delayed
            || self.may_drop()
            || self.may_refuse()
    }

    /// Draws the conclusions from `intake` and `gets_dead_letters`, once those are known.
    pub(super) fn allow_for_intake(&mut self, may_delay_dead_letters: bool) {
        self.gets_delayed =
            self.intake.is_some_and(|intake| intake.some_delayed) || (self.gets_dead_letters && may_delay_dead_letters);
        if self.may_expire()
            && let Role::Pooled(pool) = &mut self.role
        {
            pool.allow_for_expiry();
        }
    }

    fn take_role(&mut self, said: &Consumers, ordinal: usize, seed: u64, warnings: &mut Vec<String>) -> Result<()> {
        let (name, mut pool) = (quote(&self.name), Pool::new(said, &self.settings, ordinal, seed));
        if self.settings.queue_type == QueueType::Stream && pool.competes_or_rejects() {
            ensure!(!self.is_described_by_name, "queue {name} is a stream, whose consumers neither compete nor reject");
            (pool.consumers, pool.failure) = (pool.consumers.min(1), None);
        }
        if pool.consumers > 1 && self.has_single_active_consumer {
            warnings.push(format!("queue {name} has x-single-active-consumer, so only one of its consumers works"));
            pool.consumers = 1;
        }
        if said.reject.is_none() && (said.requeue || said.nack || said.reject_times.is_some()) {
            warnings
                .push(format!("nothing is rejected at queue {name}: requeue, nack and reject_times go with reject"));
        }
        if pool.failure.is_some_and(|failure| !failure.requeue) && self.settings.dead_letter_exchange.is_none() {
            warnings.push(format!(
                "queue {name} has no dead-letter exchange, so what it rejects is dropped; set requeue to retry it"
            ));
        }
        self.is_described = *said != Consumers::of(&self.name);
        self.role = match pool {
            Pool { consumers: 0, .. } => Role::Unread,
            _ if said.pace == Some(Pace::Stalled) => Role::Stalled,
            Pool::PLAIN => Role::Plain,
            _ => Role::Pooled(pool.into()),
        };
        Ok(())
    }
}

/// Gives the queues the consumers that the source's scenario and the `flags` describe, in whichever vhosts have a queue
/// of that name. A flag overrides the scenario, and among either an exact name overrides a pattern.
pub fn assign_consumers(
    queues: &mut [Queue],
    flags: &[Consumers],
    source: &Source,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let of_scenario = source.scenario.as_ref().map_or(&[][..], |scenario| &scenario.consumers);
    if of_scenario.is_empty() && flags.is_empty() {
        return Ok(());
    }
    let planned: Vec<_> = queues.iter().map(|queue| queue.name.clone()).collect();
    let (names, mut merged) = (QueueNames::new(planned.iter().map(|name| &**name)), BTreeMap::new());
    for said in [of_scenario, flags].into_iter().flat_map(|layer| names.by_precedence(layer, |said| &said.queue)) {
        let (is_exact, says_something) = (!names.is_pattern(&said.queue), *said != Consumers::of(&said.queue));
        let mut places = names.find(&said.queue);
        places.retain(|&place| queues[place].role == Role::Plain);
        if places.is_empty() && says_something {
            return Err(missing_queue(&said.queue, &planned, source));
        }
        for place in places {
            merged.entry(place).or_insert_with(|| Consumers::of(&planned[place])).update(said);
            queues[place].is_named |= is_exact;
            queues[place].is_described_by_name |= is_exact && says_something;
        }
    }
    let mut rejecting = 0;
    for (&place, said) in &merged {
        queues[place].take_role(said, rejecting, source.seed, warnings)?;
        rejecting += usize::from(queues[place].rejects());
    }
    warnings.extend(bounded_delays(merged.values()));
    Ok(())
}

fn missing_queue(name: &str, planned: &[Arc<str>], source: &Source) -> Error {
    let mut vhosts = source.definitions.vhosts.iter();
    let elsewhere = vhosts
        .find(|(_, topology)| !QueueNames::new(topology.queues.iter().map(|queue| &*queue.name)).find(name).is_empty());
    let hint = match elsewhere {
        Some((vhost, _)) => format!("; try --vhost {}", quote(vhost)),
        None => suggest::hint(name, planned.iter().map(|name| &**name)),
    };
    anyhow!("consumers are described for queue {}, which no vhost with traffic has{hint}", quote(name))
}

/// A warning if some queues' figures are a worst case, because only a bound on their consumers' delay is known.
fn bounded_delays<'a>(described: impl Iterator<Item = &'a Consumers>) -> Option<String> {
    const NAMED: usize = 5;
    let bounded = described.filter(|said| matches!(said.pace, Some(Pace::AtMost(_))));
    let names: Vec<_> = bounded.map(|said| &said.queue).collect();
    let listed = describe::names(&names, NAMED);
    (!names.is_empty()).then(|| {
        format!("worst case for {listed}: only a bound on the delay is known; give the real one with --consumer-delay")
    })
}
