//! Declares a [`Blueprint`] on a broker, and removes it again.

use std::time::Duration;

use ahash::AHashSet;
use anyhow::{Context, Result, ensure};
use lapin::options::{BasicConsumeOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Consumer};
use leveret::{Binding, Destination, ExchangeKind, Queue};

use super::blueprint::{Blueprint, TetheredExchange};
use super::connection::lanes::{in_parallel, open_lanes};
use super::connection::link::{Cluster, Link, RUNTIME, answer};
use super::connection::wire::{short, table};
use super::manifest::Manifest;
use super::namespace::{Namespace, random_id};
use crate::load_test::backend_api::Change;
use crate::support::interrupt;
use crate::support::terminal::{self, quote};

/// Everything that a run has declared. Dropping it deletes that, and nothing else.
pub struct Sandbox<'a> {
    cluster: &'a Cluster,
    run: Namespace,
    expiry: Duration,
    /// `None` until there is something on the broker.
    declared: Option<Manifest>,
    /// A queue with a consumer does not expire.
    anchor_lease: Option<Consumer>,
}

impl<'a> Sandbox<'a> {
    pub fn new(cluster: &'a Cluster, run: Namespace, expiry: Duration) -> Self {
        Self { cluster, run, expiry, declared: None, anchor_lease: None }
    }

    /// Declares all of `blueprint` through `links`, one to each node. Those must stay open for the run.
    pub fn build(&mut self, blueprint: &Blueprint, links: &[Link]) -> Result<()> {
        let (first, timeout) = (&links[..1], self.cluster.timeout);
        self.drop_anchor(&blueprint.anchor, links)?;
        self.leave_manifest(blueprint, &links[0]).context("cannot store the list of what the run declares")?;

        let lanes = open_lanes(first)?;
        let (started, outcome) = in_parallel(&lanes, &blueprint.exchanges, async |lane, exchange| {
            declare_exchange(lane, exchange, timeout).await
        });
        self.declared.get_or_insert_default().exchanges.extend(started.iter().map(|exchange| exchange.name.clone()));
        outcome?;

        // A queue lives on the node through which it was declared.
        let (started, outcome) = in_parallel(&open_lanes(links)?, &blueprint.queues, async |lane, queue| {
            declare_queue(lane, queue, timeout).await
        });
        self.declared.get_or_insert_default().queues.extend(started.iter().map(|queue| queue.name.clone()));
        outcome?;
        self.catch_up(first)?;

        // Where a consistent-hash exchange sends a key depends on the order of its bindings.
        let hashing = blueprint.exchanges.iter().filter(|it| it.options.kind == ExchangeKind::ConsistentHash);
        let hashing: AHashSet<_> = hashing.map(|exchange| &exchange.name).collect();
        let (ordered, unordered): (Vec<_>, _) = blueprint.bindings.iter().partition(|it| hashing.contains(&it.source));
        let spent_tethers = blueprint.exchanges.iter().filter(|it| it.bound).map(|it| &it.tether).collect();
        for (lanes, how, bindings) in [
            (&lanes[..1], Change::Bind, ordered),
            (&lanes[..], Change::Bind, unordered),
            (&lanes[..], Change::Unbind, spent_tethers),
        ] {
            in_parallel(lanes, &bindings, async |lane, binding| {
                carry_on()?;
                change(lane, how, binding, timeout).await
            })
            .1?;
        }
        self.catch_up(links)
    }

    /// Declares the anchor, and makes sure that every node sees it before anything is declared through them.
    fn drop_anchor(&mut self, anchor: &Queue, links: &[Link]) -> Result<()> {
        let (home, channel) = (&links[0], links[0].channel()?);
        RUNTIME.block_on(declare_queue(&channel, anchor, home.timeout))?;
        self.declared = Some(Manifest::default());
        let (name, options) = (short(&anchor.name)?, BasicConsumeOptions { no_ack: true, ..Default::default() });
        let lease = home.call(channel.basic_consume(name.clone(), "".into(), options, FieldTable::default()));
        self.anchor_lease = Some(lease.context("cannot consume from the run's queues")?);

        self.catch_up(links)?;
        for (link, node) in links.iter().zip(&self.cluster.nodes).skip(1) {
            let passive = QueueDeclareOptions::default().passive();
            link.call(link.channel()?.queue_declare(name.clone(), passive, FieldTable::default())).with_context(
                || {
                    format!(
                        "{} is not in the same cluster and vhost as {}",
                        node.address, self.cluster.nodes[0].address
                    )
                },
            )?;
        }
        Ok(())
    }

    fn leave_manifest(&self, blueprint: &Blueprint, link: &Link) -> Result<()> {
        let (channel, (queue, exchange)) = (link.channel()?, &blueprint.manifest);
        RUNTIME.block_on(declare_queue(&channel, queue, link.timeout))?;
        RUNTIME.block_on(declare_exchange(&channel, exchange, link.timeout))?;
        let exchanges = blueprint.exchanges.iter().map(|exchange| exchange.name.clone()).collect();
        let queues = blueprint.queues.iter().map(|queue| queue.name.clone()).collect();
        Manifest { exchanges, queues }.store(&self.run, link)
    }

    /// Waits until these nodes know of every change so far. A node answers a change only once it has applied it, and
    /// it applies a cluster's changes in order.
    fn catch_up(&self, links: &[Link]) -> Result<()> {
        if self.cluster.nodes.len() == 1 {
            return Ok(());
        }
        links.iter().try_for_each(|link| {
            let name = short(&self.run.own(&format!("mark.{}", random_id())))?;
            let channel = link.channel()?;
            link.call(channel.queue_declare(name.clone(), QueueDeclareOptions::exclusive(), FieldTable::default()))?;
            link.call(channel.queue_delete(name, Default::default())).map(drop)
        })
    }
}

impl Drop for Sandbox<'_> {
    fn drop(&mut self) {
        let Some(declared) = &self.declared else { return };
        // The run's own connections may be blocked or dead.
        let link = self.cluster.connect_any("clean-up");
        if let Err(error) = link.and_then(|link| declared.delete_all(&self.run, &link)) {
            let expiry = humantime::format_duration(Duration::from_secs(self.expiry.as_secs() + 1));
            terminal::warn(format_args!(
                "cannot clean up: {error:#}\n\
                 What is left is named {0}-…, and expires after {expiry} on a running broker.\n\
                 `leveret clean {0}` removes it.",
                self.run.prefix()
            ));
        }
    }
}

fn carry_on() -> Result<()> {
    ensure!(!interrupt::requested(), "interrupted while declaring the topology");
    Ok(())
}

async fn declare_exchange(channel: &Channel, exchange: &TetheredExchange, timeout: Duration) -> Result<()> {
    carry_on()?;
    let options = &exchange.options;
    let kind = options.declared_type.as_deref().filter(|_| options.is_delayed()).unwrap_or(options.kind.as_str());
    let declare = async {
        let mut arguments = table(&options.arguments)?;
        let delayed = options.is_delayed().then(|| options.kind.as_str());
        for (name, value) in [("alternate-exchange", options.alternate.as_deref()), ("x-delayed-type", delayed)] {
            if let Some(value) = value {
                arguments.insert(name.into(), AMQPValue::LongString(value.into()));
            }
        }
        let flags = ExchangeDeclareOptions {
            durable: options.durable,
            auto_delete: options.auto_delete,
            internal: options.internal,
            ..Default::default()
        };
        let kind = lapin::ExchangeKind::Custom(short(kind)?.into());
        answer(timeout, channel.exchange_declare(short(&exchange.name)?, kind, flags, arguments)).await
    };
    declare.await.with_context(|| {
        let plugin = if kind.starts_with("x-") { ", which needs its plugin enabled" } else { "" };
        format!("cannot declare exchange {} of type {}{plugin}", quote(&exchange.name), quote(kind))
    })?;
    change(channel, Change::Bind, &exchange.tether, timeout).await
}

async fn declare_queue(channel: &Channel, queue: &Queue, timeout: Duration) -> Result<()> {
    carry_on()?;
    let flags = QueueDeclareOptions { durable: queue.options.durable, ..Default::default() };
    let declare = async {
        answer(timeout, channel.queue_declare(short(&queue.name)?, flags, table(&queue.options.arguments)?)).await
    };
    declare.await.map(drop).with_context(|| format!("cannot declare queue {}", quote(&queue.name)))
}

/// Binds or unbinds. The binding's names are those on the broker.
pub async fn change(channel: &Channel, change: Change, binding: &Binding, timeout: Duration) -> Result<()> {
    let request = async {
        let (to, from) = (short(binding.destination.name())?, short(&binding.source)?);
        let (key, arguments) = (short(&binding.key)?, table(&binding.arguments)?);
        answer(timeout, async {
            match (change, &binding.destination) {
                (Change::Bind, Destination::Queue(_)) => {
                    channel.queue_bind(to, from, key, Default::default(), arguments).await
                }
                (Change::Bind, Destination::Exchange(_)) => {
                    channel.exchange_bind(to, from, key, Default::default(), arguments).await
                }
                (Change::Unbind, Destination::Queue(_)) => channel.queue_unbind(to, from, key, arguments).await,
                (Change::Unbind, Destination::Exchange(_)) => {
                    channel.exchange_unbind(to, from, key, Default::default(), arguments).await
                }
            }
        })
        .await
    };
    request.await.with_context(|| {
        let verb = if change == Change::Bind { "bind" } else { "unbind" };
        let (from, to, key) = (&binding.source, binding.destination.name(), terminal::clip(&binding.key, 80));
        format!("cannot {verb} {} and {} with key {}", quote(from), quote(to), quote(&key))
    })
}
