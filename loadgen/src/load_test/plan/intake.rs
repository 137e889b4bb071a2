//! Works out which queues get messages with a priority, an expiration or a delay.
//!
//! Such messages may leave a queue out of order or unprocessed, so the accounts of those queues must allow for that.

use std::time::Duration;

use leveret::explain::is_delayed;

use super::expectation::Expectations;
use super::predict::Predictor;
use super::queue::Queue;
use crate::input::traffic::{Properties, Traffic};

/// What the messages that are published to one queue have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Intake {
    /// The least and the greatest `priority` property. `None` stands for a message that has none.
    priorities: (Option<u8>, Option<u8>),
    pub shortest_expiration: Option<Duration>,
    pub all_expire: bool,
    /// Some message may expire before one that is ahead of it.
    pub has_mixed_expirations: bool,
    /// A delayed exchange holds back some of the messages.
    pub some_delayed: bool,
}

impl Intake {
    fn of(Properties { priority, expiration }: Properties, is_delayed: bool) -> Self {
        Self {
            priorities: (priority, priority),
            shortest_expiration: expiration.map(Duration::from_millis),
            all_expire: expiration.is_some(),
            has_mixed_expirations: false,
            some_delayed: is_delayed,
        }
    }

    fn add_to(self, total: &mut Option<Self>) {
        let other = total.unwrap_or(self);
        *total = Some(Self {
            priorities: (self.priorities.0.min(other.priorities.0), self.priorities.1.max(other.priorities.1)),
            shortest_expiration: self.shortest_expiration.into_iter().chain(other.shortest_expiration).min(),
            all_expire: self.all_expire && other.all_expire,
            has_mixed_expirations: self.has_mixed_expirations
                || other.has_mixed_expirations
                || self.shortest_expiration != other.shortest_expiration,
            some_delayed: self.some_delayed || other.some_delayed,
        });
    }

    pub fn has_mixed_priorities(&self) -> bool {
        self.priorities.0 != self.priorities.1
    }
}

/// Tells each queue what is published to it. Returns whether any message has an `x-delay` header.
pub fn survey(
    traffic: &Traffic,
    target_vhosts: &[Option<usize>],
    predictors: &[Predictor],
    expectations: &Expectations,
    queues: &mut [Queue],
) -> bool {
    let (mut by_route, mut has_delay_headers) = (vec![None; expectations.routes().len()], false);
    for (position, message) in traffic.range(0..expectations.cycle_len()).enumerate() {
        let passes_delayed_exchange = |vhost: usize| {
            let snapshot = &predictors[vhost].snapshot;
            let hops =
                snapshot.trace(&traffic.targets()[message.target].exchange, message.routing_key, message.headers);
            let mut exchanges = hops.iter().flatten().filter_map(|hop| snapshot.exchange(hop.exchange));
            exchanges.any(|exchange| exchange.options.is_delayed())
        };
        let has_delay_header = is_delayed(message.headers);
        has_delay_headers |= has_delay_header;
        let is_held_back = has_delay_header && target_vhosts[message.target].is_some_and(passes_delayed_exchange);
        let intake = Intake::of(traffic.properties(position).unwrap_or_default(), is_held_back);
        intake.add_to(&mut by_route[expectations.route_at(position)]);
    }
    for (route, intake) in expectations.routes().iter().zip(by_route) {
        let Some(intake) = intake else { continue };
        route.iter().for_each(|&queue| intake.add_to(&mut queues[queue as usize].intake));
    }
    has_delay_headers
}
