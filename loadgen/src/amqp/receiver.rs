//! One consumer: a connection of its own, subscribed to its share of the queues.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use lapin::Channel;
use lapin::message::Delivery;
use lapin::options::BasicAckOptions;
use lapin::types::{AMQPValue, FieldTable};

use super::Broker;
use super::link::{Link, plainly, within};
use super::wire::short;
use crate::run::backend::{Receiver, Sink, Stamp};
use crate::terminal::quote;

/// The longest that a handled delivery stays unacknowledged while the receiver is being read.
const ACK_DELAY: Duration = Duration::from_millis(100);

/// A queue's index, and its next delivery or `None` once the broker has cancelled the subscription.
type Arrival = (usize, Option<lapin::Result<Delivery>>);

pub struct Subscriber<'a> {
    broker: &'a Broker<'a>,
    channel: Channel,
    arrivals: SelectAll<BoxStream<'static, Arrival>>,
    handled: Watermark,
    acknowledged: u64,
    acknowledged_at: Instant,
    batch: Vec<(usize, Stamp)>,
    failure: Option<Error>,
    link: Link,
}

impl<'a> Subscriber<'a> {
    pub fn open(broker: &'a Broker<'a>, link: Link, queues: &[usize]) -> Result<Self> {
        let channel = link.channel()?;
        link.call(channel.basic_qos(broker.cluster.args.prefetch, Default::default()))
            .context("cannot set the prefetch")?;
        let mut arrivals = SelectAll::new();
        for &index in queues {
            let queue = &broker.queues[index];
            let mut arguments = FieldTable::default();
            if queue.is_stream {
                arguments.insert("x-stream-offset".into(), AMQPValue::LongString("first".into()));
            }
            let deliveries = link
                .call(channel.basic_consume(short(&queue.name)?, "".into(), Default::default(), arguments))
                .with_context(|| format!("cannot consume from queue {}", quote(&queue.name)))?;
            arrivals.push(deliveries.map(Some).chain(stream::iter([None])).map(move |next| (index, next)).boxed());
        }
        let (handled, acknowledged_at) = (Watermark::default(), Instant::now());
        Ok(Self {
            broker,
            channel,
            arrivals,
            handled,
            acknowledged: 0,
            acknowledged_at,
            batch: Vec::new(),
            failure: None,
            link,
        })
    }

    /// Fills the batch. A failure is held back until what had already reached this process is handed on.
    fn gather(&mut self, limit: usize, patience: Duration) -> Result<()> {
        for taken in 0..limit {
            let ready = self.arrivals.next().now_or_never();
            let may_wait = taken == 0 && !patience.is_zero();
            let waited = || may_wait.then(|| within(patience, self.arrivals.next())).flatten();
            match ready.or_else(waited).flatten() {
                Some((queue, Some(Ok(delivery)))) => self.take(queue, &delivery),
                Some((_, Some(Err(error)))) => self.fail(plainly(error)),
                Some((queue, None)) => {
                    let name = quote(&self.broker.queues[queue].name);
                    self.fail(anyhow!("the broker stopped delivering from queue {name}"));
                }
                None => return self.failure.take().map_or(Ok(()), Err),
            }
        }
        Ok(())
    }

    fn take(&mut self, queue: usize, delivery: &Delivery) {
        self.handled.insert(delivery.delivery_tag);
        if !was_dead_lettered(delivery, self.broker.run.prefix()) {
            self.batch.push((queue, Stamp::from_payload(&delivery.data)));
        }
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// Acknowledges many deliveries at once, but before any queue has used up half of its prefetch on handled ones.
    fn acknowledge(&mut self) -> Result<()> {
        let owed = self.handled.complete - self.acknowledged;
        let enough = u64::from(self.broker.cluster.args.prefetch.div_ceil(2));
        if owed >= enough || (owed > 0 && self.acknowledged_at.elapsed() >= ACK_DELAY) {
            (self.acknowledged, self.acknowledged_at) = (self.handled.complete, Instant::now());
            let acknowledgement = self.channel.basic_ack(self.acknowledged, BasicAckOptions { multiple: true });
            self.link.call(acknowledgement)?;
        }
        Ok(())
    }
}

impl Receiver for Subscriber<'_> {
    fn receive(&mut self, limit: usize, patience: Duration, sink: &mut impl Sink) -> Result<()> {
        self.batch.clear();
        let outcome = self.gather(limit, patience);
        if !self.batch.is_empty() {
            sink.arrived();
        }
        for group in self.batch.chunk_by(|a, b| a.0 == b.0) {
            sink.accept(group[0].0, group.iter().map(|&(_, stamp)| stamp));
        }
        if outcome.is_ok() && self.failure.is_none() {
            self.failure = self.acknowledge().err();
        }
        outcome.context("consuming failed")
    }
}

/// Whether one of the run's queues threw this copy out. It then counts as dropped there, and not as a delivery here.
fn was_dead_lettered(delivery: &Delivery, prefix: &str) -> bool {
    let latest_queue = || {
        let deaths = delivery.properties.headers().as_ref()?.inner().get("x-death")?.as_array()?;
        deaths.as_slice().first()?.as_field_table()?.inner().get("queue")?.as_long_string()
    };
    latest_queue().is_some_and(|queue| queue.as_bytes().starts_with(prefix.as_bytes()))
}

/// A channel numbers its deliveries from 1, but taking from its queues in turn handles them out of that order.
#[derive(Default)]
struct Watermark {
    /// Every number up to this one is in.
    complete: u64,
    ahead: BinaryHeap<Reverse<u64>>,
}

impl Watermark {
    fn insert(&mut self, number: u64) {
        self.ahead.push(Reverse(number));
        while self.ahead.peek() == Some(&Reverse(self.complete + 1)) {
            self.ahead.pop();
            self.complete += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Watermark;

    #[test]
    fn the_watermark_never_passes_a_gap() {
        let mut watermark = Watermark::default();
        let seen = [2, 1, 5, 3, 4].map(|number| {
            watermark.insert(number);
            watermark.complete
        });
        assert_eq!(seen, [0, 2, 2, 3, 5]);
    }
}
