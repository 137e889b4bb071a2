//! A workload that is ready to be published for a set time, with the check of what arrives.

use std::time::{Duration, Instant};

use anyhow::Result;
use leveret::{Header, Message};

use crate::payload::Payload;
use crate::workload::{Copies, Expectation, Workload};

/// Publishers read the clock once for this many messages.
const STRIDE: usize = 256;

pub struct Case {
    pub workload: &'static Workload,
    exchange: &'static str,
    messages: Vec<(&'static str, &'static [Header<'static>])>,
    expectation: Expectation,
    length: Duration,
}

impl Case {
    /// The case is never freed, because tasks borrow it.
    pub fn new(workload: Workload, length: Duration) -> Result<&'static Self> {
        let workload = &*Box::leak(Box::new(workload));
        Ok(Box::leak(Box::new(Self {
            workload,
            exchange: &workload.traffic.targets()[0].exchange,
            messages: workload.traffic.iter().map(|message| (message.routing_key, message.headers)).collect(),
            expectation: workload.expectation()?,
            length,
        })))
    }

    pub(crate) fn queue_names(&self) -> impl Iterator<Item = &str> {
        self.workload.topology.queues.iter().map(|queue| &*queue.name)
    }

    /// The numbers of the messages to send, round and round until the time is up. Their count is a multiple of 256,
    /// and is never zero.
    #[inline]
    pub fn numbers(&self, start: Instant) -> impl Iterator<Item = usize> + use<> {
        let (cycle, deadline) = ((0..self.messages.len()).cycle().enumerate(), start + self.length);
        let is_in_time = move |sent: usize| !sent.is_multiple_of(STRIDE) || sent == 0 || Instant::now() < deadline;
        cycle.take_while(move |&(sent, _)| is_in_time(sent)).map(|(_, number)| number)
    }

    /// The message names its exchange, and borrows its headers, so the library has to copy them.
    #[inline(always)]
    pub(crate) fn message<P: Payload>(&self, number: usize) -> Message<'static, P> {
        let (key, headers) = self.messages[number];
        let message = Message::new(self.exchange, key, P::new());
        if headers.is_empty() { message } else { message.headers(headers) }
    }

    /// Messages a second, if the copies received are those that each publisher's count of messages calls for.
    pub fn rate(&self, start: Instant, sent: &[u64], received: Copies) -> Result<f64> {
        let seconds = start.elapsed().as_secs_f64();
        self.expectation.check_all(sent, received)?;
        Ok(sent.iter().sum::<u64>() as f64 / seconds)
    }
}
