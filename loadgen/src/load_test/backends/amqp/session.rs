//! What the publishers and consumers of one run share.

use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result};
use lapin::BasicProperties;
use lapin::types::ShortString;

use super::connection::args::BrokerArgs;
use super::connection::link::Cluster;
use super::connection::wire;
use super::namespace::Namespace;
use super::queues::RemoteQueues;
use crate::input::traffic::Properties;
use crate::load_test::plan::{Budget, Plan, Queue, Settings};
use crate::support::terminal::{clip, quote};

const DEFAULT_PREFETCH: u16 = 500;

pub struct Session<'a> {
    pub cluster: &'a Cluster,
    pub args: &'a BrokerArgs,
    pub plan: &'a Plan<'a>,
    pub run: Namespace,
    /// By the plan's indices.
    pub vhosts: Vec<Namespace>,
    pub queues: RemoteQueues<'a>,
    pub some_queue_refuses: bool,
    pub published: AtomicU64,
    budget: Budget,
    /// How many queues get any messages.
    busy_queues: usize,
}

impl<'a> Session<'a> {
    /// Refuses any message that cannot be sent or should not be. Touches no network.
    pub fn new(cluster: &'a Cluster, args: &'a BrokerArgs, plan: &'a Plan<'a>, settings: &Settings) -> Result<Self> {
        let run = Namespace::unique();
        let vhosts: Vec<_> = (0..plan.vhosts.len()).map(|index| run.for_vhost(index)).collect();
        let is_busy =
            |&queue: &usize| plan.queues[queue].gets_dead_letters || !plan.expectations.list(queue).is_empty();
        let session = Self {
            cluster,
            args,
            plan,
            run,
            queues: RemoteQueues::new(plan, &vhosts)?,
            vhosts,
            some_queue_refuses: plan.queues.iter().any(Queue::may_refuse),
            published: AtomicU64::new(0),
            budget: Budget::new(plan, settings),
            busy_queues: (0..plan.queues.len()).filter(is_busy).count(),
        };
        for position in 0..plan.cycle_len() {
            let message = plan.message(position);
            wire::check_harmless(message.routing_key, message.headers).and(session.encode(position)).with_context(
                || {
                    let key = clip(message.routing_key, 40);
                    format!("cannot publish to {} with key {} on a broker", quote(message.exchange), quote(&key))
                },
            )?;
        }
        Ok(session)
    }

    /// The exchange, key and properties of the plan's message at `position`.
    pub fn encode(&self, position: usize) -> Result<(ShortString, ShortString, BasicProperties)> {
        let message = self.plan.message(position);
        let (space, mut properties) = (&self.vhosts[message.vhost], BasicProperties::default());
        if !message.headers.is_empty() {
            properties = properties.with_headers(wire::table(&space.copy_headers(message.headers))?);
        }
        let Properties { priority, expiration } = self.plan.traffic.properties(position).unwrap_or_default();
        if let Some(priority) = priority {
            properties = properties.with_priority(priority);
        }
        if let Some(milliseconds) = expiration {
            properties = properties.with_expiration(milliseconds.to_string().into());
        }
        if self.args.persistent {
            properties = properties.with_delivery_mode(wire::PERSISTENT);
        }
        Ok((space.entrance(message.exchange).into(), wire::short(message.routing_key)?, properties))
    }

    /// The most messages that one publisher may have unconfirmed.
    pub fn confirm_window(&self) -> usize {
        (self.args.confirm_window as usize).min(self.budget.in_flight())
    }

    /// The most deliveries from one queue that there is memory for.
    pub fn most_held(&self) -> usize {
        (self.budget.queued_copies() as usize / self.busy_queues.max(1)).max(1)
    }

    /// That of a consumer that takes no time.
    pub fn prefetch(&self) -> usize {
        usize::from(self.args.prefetch.unwrap_or(DEFAULT_PREFETCH)).min(self.most_held())
    }
}
