//! A queue of a plan: who reads it, and what it may do with a copy.

use std::sync::Arc;
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use anyhow::{Result, bail, ensure};
use leveret::policy::Priorities;
use leveret::{Overflow, QueueSettings, QueueType, Topology, Value};

use super::intake::Intake;
use super::pool::Pool;
use crate::input::Source;
use crate::input::scenario::{Consumers, Pace};
use crate::support::suggest;
use crate::support::terminal::quote;

pub struct Queue {
    pub vhost: usize,
    pub name: Arc<str>,
    pub settings: QueueSettings,
    pub role: Role,
    /// By a scenario or a flag.
    pub is_named: bool,
    /// Whether they said how it is consumed, too.
    pub is_described: bool,
    /// The queues that its dead letters may reach, and perhaps some more.
    pub onward: Option<Arc<[u32]>>,
    pub gets_dead_letters: bool,
    /// All of its dead letters come from at-least-once queues, which keep the ones that it refuses.
    pub senders_keep_refused: bool,
    /// `None` if no published message reaches it.
    pub intake: Option<Intake>,
    /// A delayed exchange may hold back some of its messages or dead letters.
    pub gets_delayed: bool,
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
        Self {
            vhost,
            name: queue.name.clone(),
            settings: queue.settings(),
            role: if is_for_churn { Role::Churn } else { Role::Plain },
            is_named: false,
            is_described: false,
            onward: None,
            gets_dead_letters: false,
            senders_keep_refused: false,
            intake: None,
            gets_delayed: false,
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
        ensure!(
            self.settings.queue_type != QueueType::Stream || !pool.competes_or_rejects(),
            "queue {name} is a stream, whose consumers neither compete nor reject"
        );
        self.is_named = true;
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

/// Gives the queues the consumers that are described, in whichever vhosts have a queue of that name.
pub fn assign_consumers(
    queues: &mut [Queue],
    described: &[Consumers],
    source: &Source,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let mut by_name = AHashMap::new();
    for said in described {
        by_name.entry(&*said.queue).or_insert_with(|| Consumers::of(&said.queue)).update(said);
    }
    let (mut found, mut rejecting) = (AHashSet::new(), 0);
    for queue in queues.iter_mut().filter(|queue| queue.role == Role::Plain) {
        if let Some((&name, said)) = by_name.get_key_value(&*queue.name) {
            queue.take_role(said, rejecting, source.seed, warnings)?;
            rejecting += usize::from(queue.rejects());
            found.insert(name);
        }
    }
    let is_missing = |said: &&Consumers| !found.contains(&*said.queue) && **said != Consumers::of(&said.queue);
    if let Some(said) = described.iter().find(is_missing) {
        let has_it = |topology: &Topology| topology.queues.iter().any(|queue| *queue.name == said.queue);
        let hint = match source.definitions.vhosts.iter().find(|(_, topology)| has_it(topology)) {
            Some((vhost, _)) => format!("; try --vhost {}", quote(vhost)),
            None => suggest::hint(&said.queue, queues.iter().map(|queue| &*queue.name)),
        };
        bail!("consumers are described for queue {}, which no vhost with traffic has{hint}", quote(&said.queue));
    }
    Ok(())
}
