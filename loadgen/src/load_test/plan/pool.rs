//! How a queue's competing consumers treat each delivery. A run on the engine, a run on a broker and a simulation all
//! ask here, so the same messages fail in each.

use std::time::Duration;

use leveret::QueueSettings;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::schedule::ns;
use crate::input::scenario::{Consumers, Delay, Pace};
use crate::load_test::backend_api::{Delivery, Reply, index_of};

/// A message that is never accepted, and has come back this often, will come back for ever.
const ENDLESS_ROUNDS: u32 = 10;
/// The same for one that is requeued, where a TTL or a delivery limit may yet end it.
const ENDLESS_RETURNS: u32 = 100_000;

/// Once a message has been requeued so often, each further delivery takes at least a round trip to a broker. Otherwise
/// consumers with no delay would spin at one instant, and its TTL would never pass.
const SPINNING: u32 = 100;
const ROUND_TRIP: Duration = Duration::from_millis(1);

/// The fraction of the golden ratio, times 2^64. Multiplying by it scatters neighbouring numbers.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// The consumers of one queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pool {
    pub consumers: usize,
    /// The mean time that a consumer spends on a delivery.
    pub delay: Option<Duration>,
    pub failure: Option<Failure>,
    variation: Option<Variation>,
}

/// A delay that differs from delivery to delivery.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Variation {
    range: Delay,
    /// Differs from queue to queue, so that a message which is slow in one queue need not be slow in the next.
    seed: u64,
}

/// Which messages fail, and what is done with them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failure {
    /// A message fails if `start + index × step`, as a fraction of 2^64, is within the threshold.
    start: u64,
    step: u64,
    threshold: u64,
    /// `None` is for ever.
    times: Option<u32>,
    pub requeue: bool,
    /// The consumers use `basic.nack`, and not `basic.reject`.
    pub nack: bool,
    endless_after: u32,
}

impl Pool {
    pub const PLAIN: Self = Self { consumers: 1, delay: None, failure: None, variation: None };

    /// `ordinal` differs for each of a run's queues that reject.
    pub fn new(said: &Consumers, queue: &QueueSettings, ordinal: usize, seed: u64) -> Self {
        let meets_delivery_limit = if said.nack { queue.counts_nacks } else { queue.delivery_limit.is_some() };
        let failure = said.reject.filter(|&share| share > 0.0).map(|share| Failure {
            start: seed.wrapping_mul(GOLDEN_RATIO),
            step: irrational(ordinal),
            threshold: (share * u64::MAX as f64) as u64,
            times: said.reject_times,
            requeue: said.requeue,
            nack: said.nack,
            endless_after: if said.requeue && meets_delivery_limit { ENDLESS_RETURNS } else { ENDLESS_ROUNDS },
        });
        let range = match said.pace {
            Some(Pace::Delay(range)) => range,
            Some(Pace::AtMost(bound)) => Delay::fixed(bound),
            Some(Pace::Stalled) | None => Delay::fixed(Duration::ZERO),
        };
        let delay = Some(range.mean()).filter(|mean| !mean.is_zero());
        let variation = (range.least < range.most).then(|| Variation::new(range, &said.queue, seed));
        Self { consumers: said.count.unwrap_or(1), delay, failure, variation }
    }

    /// Notes that the queue's messages can expire, so that a message which is requeued again and again may yet leave.
    pub fn allow_for_expiry(&mut self) {
        if let Some(failure) = self.failure.as_mut().filter(|failure| failure.requeue) {
            failure.endless_after = ENDLESS_RETURNS;
        }
    }

    pub fn nacks(&self) -> bool {
        self.failure.is_some_and(|failure| failure.nack)
    }

    /// Whether it is more than one consumer that may be slow.
    pub fn competes_or_rejects(&self) -> bool {
        self.consumers > 1 || self.failure.is_some()
    }

    /// How many of the consumers this many deliveries a second would keep busy.
    pub fn load(&self, per_second: f64) -> Option<f64> {
        Some(per_second * self.delay?.as_secs_f64())
    }

    /// The nanoseconds that a consumer spends on a delivery.
    #[inline]
    pub fn time_for(&self, delivery: &Delivery) -> u64 {
        let least = if delivery.returns >= SPINNING { ROUND_TRIP } else { Duration::ZERO };
        let delay = self.variation.map_or(self.delay.unwrap_or_default(), |variation| variation.delay_of(delivery));
        ns(delay.max(least))
    }

    #[inline]
    pub fn reply_to(&self, delivery: &Delivery) -> Reply {
        match self.failure.filter(|failure| failure.strikes(delivery)) {
            None => Reply::Ack,
            Some(Failure { requeue: false, .. }) => Reply::Reject,
            Some(Failure { requeue: true, .. }) => Reply::Requeue,
        }
    }

    /// Whether this delivery shows that its message will never come to rest.
    #[inline]
    pub fn is_endless(&self, delivery: &Delivery) -> bool {
        self.failure.is_some_and(|failure| failure.times.is_none() && delivery.rejections >= failure.endless_after)
    }
}

impl Variation {
    fn new(range: Delay, queue: &str, seed: u64) -> Self {
        Self { range, seed: queue.bytes().fold(seed, |seed, byte| mix(seed, byte.into())) }
    }

    /// Depends on the message and the attempt alone, and not on the order in which consumers get their deliveries.
    fn delay_of(&self, delivery: &Delivery) -> Duration {
        let attempt = mix(mix(self.seed, index_of(delivery.stamp.ticket)), delivery.rejections.into());
        SmallRng::seed_from_u64(attempt).random_range(self.range.least..=self.range.most)
    }
}

/// A seed that depends on both `seed` and `number`.
fn mix(seed: u64, number: u64) -> u64 {
    (seed ^ number).wrapping_mul(GOLDEN_RATIO).rotate_left(32)
}

impl Failure {
    fn strikes(&self, delivery: &Delivery) -> bool {
        let point = index_of(delivery.stamp.ticket).wrapping_mul(self.step).wrapping_add(self.start);
        point <= self.threshold && self.times.is_none_or(|times| delivery.rejections < times)
    }

    /// Whether a message that fails is never accepted.
    pub fn is_permanent(&self) -> bool {
        self.times.is_none()
    }
}

/// The fraction of the square root of the nth prime. Its multiples spread far more evenly than random numbers, so 2% of
/// any stretch of messages is 2%, and those of different primes are independent of each other.
fn irrational(nth: usize) -> u64 {
    const PRIMES: usize = 1024;
    let is_prime = |&number: &u32| (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor));
    let prime = (2..).filter(is_prime).nth(nth % PRIMES).expect("there is no last prime");
    (f64::from(prime).sqrt().fract() * u64::MAX as f64) as u64
}

/// What the consumers of one queue have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Service {
    /// Deliveries while the scenario lasted.
    pub received: u64,
    /// Those of a copy that had been rejected here before.
    pub retries: u64,
    /// Those that were rejected, with or without requeue.
    pub rejected: u64,
    /// Deliveries after it had ended, to empty the queue.
    pub left_over: u64,
    /// Of both kinds, the first deliveries of dead letters, and the deliveries of requeued copies.
    pub dead_letters: u64,
    pub requeued: u64,
}

impl Service {
    #[inline]
    pub fn note(&mut self, delivery: &Delivery, reply: Reply) {
        self.received += 1;
        self.retries += u64::from(delivery.rejections > 0);
        self.rejected += u64::from(reply != Reply::Ack);
        self.note_origin(delivery);
    }

    pub fn note_left_over(&mut self, delivery: &Delivery) {
        self.left_over += 1;
        self.note_origin(delivery);
    }

    #[inline]
    fn note_origin(&mut self, delivery: &Delivery) {
        self.requeued += u64::from(delivery.returns > 0);
        self.dead_letters += u64::from(delivery.is_dead_letter && delivery.returns == 0);
    }

    pub fn processed(&self) -> u64 {
        self.received - self.rejected
    }

    /// Copies that a consumer rejected and did not see again in this queue.
    pub fn turned_away(&self) -> u64 {
        self.rejected.saturating_sub(self.requeued)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load_test::backend_api::Stamp;

    fn fails(share: f64, ordinal: usize) -> impl Fn(&u64) -> bool {
        let said = Consumers { reject: Some(share), ..Consumers::default() };
        let pool = Pool::new(&said, &QueueSettings::default(), ordinal, 1);
        move |&ticket| {
            let delivery =
                Delivery { stamp: Stamp { ticket, due: 0, sent: 0 }, is_dead_letter: false, returns: 0, rejections: 0 };
            pool.reply_to(&delivery) != Reply::Ack
        }
    }

    #[test]
    fn the_share_that_fails_is_close_in_any_queue_and_independent_of_other_queues() {
        for (ordinal, stride) in [(0, 1), (1, 7), (40, 16), (1000, 3)] {
            let failed = (0..).step_by(stride).take(50_000).filter(fails(0.02, ordinal)).count();
            assert!(failed.abs_diff(1000) <= 10, "{failed} in queue {ordinal}");
        }
        assert!((0..40_000).filter(fails(0.5, 0)).filter(fails(0.5, 1)).count().abs_diff(10_000) < 50);
        assert_eq!([0.0, 1.0].map(|share| (0..1000).filter(fails(share, 0)).count()), [0, 1000]);
    }
}
