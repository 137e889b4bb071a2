//! A connection of its own, subscribed to some of the run's queues.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use lapin::Channel;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};
use leveret::QueueType;

use super::connection::link::{Link, plainly, within};
use super::connection::wire::short;
use super::session::Session;
use crate::support::terminal::quote;

pub struct Subscription {
    pub channel: Channel,
    /// Each delivery with its queue's index.
    arrivals: SelectAll<BoxStream<'static, Result<(usize, Delivery)>>>,
    pub link: Link,
}

impl Subscription {
    /// The broker sends up to `prefetch` unacknowledged deliveries from each queue.
    pub fn open(session: &Session, queues: &[usize], prefetch: usize) -> Result<Self> {
        let link = session.cluster.connect_next("consumer")?;
        let channel = link.channel()?;
        let prefetch = prefetch.try_into().unwrap_or(u16::MAX);
        link.call(channel.basic_qos(prefetch, Default::default())).context("cannot set the prefetch")?;
        let mut arrivals = SelectAll::new();
        for &index in queues {
            let (name, mut arguments) = (Arc::clone(&session.queues.names[index]), FieldTable::default());
            if session.plan.queues[index].settings.queue_type == QueueType::Stream {
                arguments.insert("x-stream-offset".into(), AMQPValue::LongString("first".into()));
            }
            let deliveries = link
                .call(channel.basic_consume(short(&name)?, "".into(), Default::default(), arguments))
                .with_context(|| format!("cannot consume from queue {}", quote(&name)))?;
            let cancelled = async move { Err(anyhow!("the broker stopped delivering from queue {}", quote(&name))) };
            let deliveries = deliveries.map(move |delivery| Ok((index, delivery.map_err(plainly)?)));
            arrivals.push(deliveries.chain(stream::once(cancelled)).boxed());
        }
        Ok(Self { channel, arrivals, link })
    }

    /// Waits up to `patience` for a delivery.
    pub fn next(&mut self, patience: Duration) -> Result<Option<(usize, Delivery)>> {
        let ready = self.arrivals.next().now_or_never();
        let waited = || (!patience.is_zero()).then(|| within(patience, self.arrivals.next())).flatten();
        ready.or_else(waited).flatten().transpose()
    }
}
