//! One consumer that reads its share of the queues at full speed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};
use lapin::message::Delivery;
use lapin::options::BasicAckOptions;

use super::session::Session;
use super::subscription::Subscription;
use crate::load_test::backend_api::{Receiver, Sink, Stamp};

/// The longest that a handled delivery stays unacknowledged while the receiver is being read.
const ACK_DELAY: Duration = Duration::from_millis(100);

pub struct Subscriber<'a> {
    session: &'a Session<'a>,
    subscription: Subscription,
    handled: Watermark,
    acknowledged: u64,
    acknowledged_at: Instant,
    /// Each delivery's queue, and its stamp unless it is a dead letter.
    batch: Vec<(usize, Option<Stamp>)>,
    failure: Option<Error>,
}

impl<'a> Subscriber<'a> {
    pub fn open(session: &'a Session<'a>, queues: &[usize]) -> Result<Self> {
        Ok(Self {
            session,
            subscription: Subscription::open(session, queues, session.prefetch())?,
            handled: Watermark::default(),
            acknowledged: 0,
            acknowledged_at: Instant::now(),
            batch: Vec::new(),
            failure: None,
        })
    }

    /// Fills the batch. A failure is held back until what had already reached this process is handed on.
    fn gather(&mut self, limit: usize, patience: Duration) -> Result<()> {
        for taken in 0..limit {
            match self.subscription.next(if taken == 0 { patience } else { Duration::ZERO }) {
                Ok(Some((queue, delivery))) => self.take(queue, &delivery),
                Ok(None) => return self.failure.take().map_or(Ok(()), Err),
                Err(error) => _ = self.failure.get_or_insert(error),
            }
        }
        Ok(())
    }

    fn take(&mut self, queue: usize, delivery: &Delivery) {
        let (stamp, deaths) = (Stamp::from_payload(&delivery.data), self.session.queues.deaths(&delivery.properties));
        self.session.queues.note_arrival(queue, stamp, &deaths);
        self.handled.insert(delivery.delivery_tag);
        self.batch.push((queue, deaths.is_empty().then_some(stamp)));
    }

    /// Acknowledges many deliveries at once, but before any queue has used up half of its prefetch on handled ones.
    fn acknowledge_if_due(&mut self) -> Result<()> {
        let is_enough = self.handled.complete - self.acknowledged >= self.session.prefetch().div_ceil(2) as u64;
        if is_enough || self.acknowledged_at.elapsed() >= ACK_DELAY { self.flush() } else { Ok(()) }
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
            sink.accept(group[0].0, group.iter().filter_map(|&(_, stamp)| stamp));
            sink.accept_dead_letters(group[0].0, group.iter().filter(|(_, stamp)| stamp.is_none()).count() as u64);
        }
        if outcome.is_ok() && self.failure.is_none() {
            self.failure = self.acknowledge_if_due().err();
        }
        outcome.context("consuming failed")
    }

    fn flush(&mut self) -> Result<()> {
        if self.handled.complete == self.acknowledged {
            return Ok(());
        }
        (self.acknowledged, self.acknowledged_at) = (self.handled.complete, Instant::now());
        let Subscription { link, channel, .. } = &self.subscription;
        link.call(channel.basic_ack(self.acknowledged, BasicAckOptions { multiple: true }))
    }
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
