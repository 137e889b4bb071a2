//! A publisher on the engine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use leveret::{ExchangeId, Headers, Message, Publisher, Refusal};

use super::payload::Payload;
use crate::input::traffic::Properties;
use crate::load_test::backend_api::{self, Obstacle, Sent, Stamp};
use crate::load_test::plan::Plan;

/// The vhost and exchange of each of the traffic's targets that exists.
pub type Targets = Arc<[Option<(usize, ExchangeId)>]>;

pub struct Sender<'a, P: Payload> {
    plan: &'a Plan<'a>,
    /// One for each vhost.
    publishers: Vec<Publisher<P>>,
    targets: Targets,
    batch: Vec<Message<'a, P>>,
}

impl<'a, P: Payload> Sender<'a, P> {
    pub fn new(plan: &'a Plan<'a>, publishers: Vec<Publisher<P>>, targets: Targets) -> Self {
        Self { plan, publishers, targets, batch: Vec::new() }
    }
}

impl<P: Payload> backend_api::Sender for Sender<'_, P> {
    #[inline]
    fn send(
        &mut self,
        position: usize,
        stamps: impl ExactSizeIterator<Item = Stamp>,
        patience: Duration,
    ) -> Result<Sent> {
        let (plan, targets) = (self.plan, &self.targets[..]);
        let target = |target: usize| targets[target].expect("messages to unknown exchanges were left out");
        let (vhost, _) = target(plan.traffic.get(position).target);
        let mut positions = position..position + stamps.len();
        if self.publishers.len() > 1 {
            // A batch goes to one engine.
            positions.end =
                position + plan.traffic.range(positions.clone()).take_while(|it| target(it.target).0 == vhost).count();
        }
        let offered = positions.len();
        let cycle = plan.traffic.range(positions.clone()).zip(positions);
        let mut messages = cycle.zip(stamps).map(|((message, position), stamp)| {
            let payload = P::new(stamp, || plan.size(position));
            let message = Message::new(target(message.target).1, message.routing_key, payload)
                .headers(Headers::from_static(message.headers));
            match plan.traffic.properties(position) {
                Some(properties) => with_properties(message, properties),
                None => message,
            }
        });

        // The first call does not wait, so that it tells what is in the way. A `try_` call would not use the workers.
        let (publisher, may_wait) = (&mut self.publishers[vhost], !patience.is_zero());
        let attempt = if offered == 1
            && let Some(message) = messages.next()
        {
            let sent =
                if may_wait { publisher.send_timeout(message, Duration::ZERO) } else { publisher.try_send(message) };
            sent.map_err(|refused| {
                self.batch.push(refused.message);
                refused.refusal
            })
        } else {
            self.batch.extend(messages);
            if may_wait {
                publisher.send_batch_timeout(&mut self.batch, Duration::ZERO)
            } else {
                publisher.try_send_batch(&mut self.batch)
            }
        };
        let Err(refusal) = attempt else { return Ok(Sent { accepted: offered, held: None }) };

        let (obstacle, began) = (obstacle(refusal)?, Instant::now());
        // What is still refused after the wait is offered again, and a lasting error shows then.
        let _ = publisher.send_batch_timeout(&mut self.batch, patience);
        let accepted = offered - self.batch.drain(..).len();
        Ok(Sent { accepted, held: Some((obstacle, began.elapsed())) })
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.publishers.iter_mut().try_for_each(|publisher| publisher.flush().map(drop))?)
    }
}

/// A delay is not among the properties, because the engine reads `x-delay` from the headers.
#[inline(never)]
fn with_properties<P>(mut message: Message<P>, Properties { priority, expiration }: Properties) -> Message<P> {
    if let Some(priority) = priority {
        message = message.priority(priority);
    }
    if let Some(milliseconds) = expiration {
        message = message.ttl(Duration::from_millis(milliseconds));
    }
    message
}

fn obstacle(refusal: Refusal) -> Result<Obstacle> {
    Ok(match refusal {
        Refusal::QueueFull(queue) => Obstacle::FullQueue(queue),
        Refusal::RingFull => Obstacle::Other("the workers were busy routing"),
        Refusal::EngineFull => Obstacle::FullEngine,
        other => bail!("the engine refused a message: {other}"),
    })
}
