//! Declares a [`Blueprint`] on a broker, and removes it again.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashSet;
use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use lapin::options::{BasicConsumeOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Consumer};
use leveret::{Binding, Destination, ExchangeKind, Queue};

use super::blueprint::{Blueprint, TetheredExchange};
use super::link::{Cluster, Link, RUNTIME, answer};
use super::namespace::{Namespace, random_id};
use super::wire::{short, table};
use crate::interrupt;
use crate::run::backend::Change;
use crate::terminal::{self, quote};

/// Requests in flight during set-up and clean-up. A broker commits concurrent changes to its disk together.
const LANES: usize = 16;

/// Everything that a run has declared. Dropping it deletes that, and nothing else.
pub struct Sandbox<'a> {
    cluster: &'a Cluster,
    run: Namespace,
    expiry: Duration,
    exchanges: Vec<Arc<str>>,
    queues: Vec<Arc<str>>,
    /// A queue with a consumer does not expire.
    anchor_lease: Option<Consumer>,
}

impl<'a> Sandbox<'a> {
    pub fn new(cluster: &'a Cluster, run: Namespace, expiry: Duration) -> Self {
        Self { cluster, run, expiry, exchanges: Vec::new(), queues: Vec::new(), anchor_lease: None }
    }

    /// Declares all of `blueprint` through `links`, one to each node. Those must stay open for the run.
    pub fn build(&mut self, blueprint: &Blueprint, links: &[Link]) -> Result<()> {
        let (first, timeout) = (&links[..1], self.cluster.args.broker_timeout);
        self.drop_anchor(&blueprint.anchor, links)?;

        let lanes = open_lanes(first)?;
        let (started, outcome) = in_parallel(&lanes, &blueprint.exchanges, async |lane, exchange| {
            declare_exchange(lane, exchange, timeout).await
        });
        self.exchanges.extend(started.iter().map(|exchange| exchange.name.clone()));
        outcome?;

        // A queue lives on the node through which it was declared.
        let (started, outcome) = in_parallel(&open_lanes(links)?, &blueprint.queues, async |lane, queue| {
            declare_queue(lane, queue, timeout).await
        });
        self.queues.extend(started.iter().map(|queue| queue.name.clone()));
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
        self.queues.push(anchor.name.clone());
        let (name, options) = (short(&anchor.name)?, BasicConsumeOptions { no_ack: true, ..Default::default() });
        let lease = home.call(channel.basic_consume(name.clone(), "".into(), options, FieldTable::default()));
        self.anchor_lease = Some(lease.context("cannot consume from the run's queues")?);

        self.catch_up(links)?;
        for (link, node) in links.iter().zip(&self.cluster.nodes).skip(1) {
            let passive = QueueDeclareOptions::default().passive();
            link.call(link.channel()?.queue_declare(name.clone(), passive, FieldTable::default()))
                .with_context(|| format!("{node} is not in the same cluster and vhost as {}", self.cluster.nodes[0]))?;
        }
        Ok(())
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

    /// Works through a new connection, since those of the run may be blocked or dead.
    fn remove(&self) -> Result<()> {
        let mut link = self.cluster.connect(&self.cluster.nodes[0], "clean-up");
        for node in &self.cluster.nodes[1..] {
            link = link.or_else(|_| self.cluster.connect(node, "clean-up"));
        }
        let link = [link?];
        let (lanes, timeout) = (open_lanes(&link)?, self.cluster.args.broker_timeout);
        in_parallel(&lanes, &self.exchanges, async |lane, name| {
            answer(timeout, lane.exchange_delete(short(name)?, Default::default())).await
        })
        .1?;
        in_parallel(&lanes, &self.queues, async |lane, name| {
            answer(timeout, lane.queue_delete(short(name)?, Default::default())).await.map(drop)
        })
        .1
    }
}

impl Drop for Sandbox<'_> {
    fn drop(&mut self) {
        if !self.queues.is_empty()
            && let Err(error) = self.remove()
        {
            let expiry = humantime::format_duration(Duration::from_secs(self.expiry.as_secs() + 1));
            terminal::warn(format_args!(
                "cannot clean up: {error:#}\n\
                 What is left is named {}-…, and expires after {expiry} on a running broker.",
                self.run.prefix()
            ));
        }
    }
}

fn open_lanes(links: &[Link]) -> Result<Vec<Channel>> {
    // Two channels stay free for other work, on a broker that allows few.
    let allowed = usize::from(links[0].connection.configuration().channel_max()).saturating_sub(2) / 2;
    links.iter().cycle().take(LANES.min(allowed).max(links.len())).map(Link::channel).collect()
}

/// Makes one request for each item, until one fails. Returns the items that were started; none is still in flight.
fn in_parallel<'i, T>(
    lanes: &[Channel],
    items: &'i [T],
    request: impl AsyncFn(&Channel, &T) -> Result<()>,
) -> (&'i [T], Result<()>) {
    let (next, failure) = (Cell::new(0), OnceCell::new());
    RUNTIME.block_on(join_all(lanes.iter().map(async |lane| {
        while let Some(item) = items.get(next.get()).filter(|_| failure.get().is_none()) {
            next.set(next.get() + 1);
            if let Err(error) = request(lane, item).await {
                // The first failure is the cause; later ones may only follow from it.
                let _ = failure.set(error);
            }
        }
    })));
    (&items[..next.get()], failure.into_inner().map_or(Ok(()), Err))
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
