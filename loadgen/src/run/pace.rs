//! The run's clock, and when each message is due on it.

use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;

use crate::scenario::Arrival;

/// The longest that any thread of a run waits before it looks up to see whether the run is over.
pub const PATIENCE: Duration = Duration::from_millis(20);

/// A sleep overshoots by about this much, so the last stretch before a message is due is spent awake.
const OVERSLEEP: Duration = Duration::from_micros(150);

/// Nanoseconds since the start of the run.
#[derive(Clone, Copy)]
pub struct Clock {
    start: Instant,
}

impl Clock {
    pub fn starting_in(lead: Duration) -> Self {
        Self { start: Instant::now() + lead }
    }

    pub fn now(&self) -> u64 {
        ns(self.start.elapsed())
    }

    /// The time left until `moment`.
    pub fn until(&self, moment: u64) -> Duration {
        (self.start + Duration::from_nanos(moment)).saturating_duration_since(Instant::now())
    }

    /// Waits some of the way to `moment`, and never much past it.
    pub fn approach(&self, moment: u64) {
        match self.until(moment).checked_sub(OVERSLEEP) {
            Some(nap) => thread::sleep(nap.min(PATIENCE)),
            None => thread::yield_now(),
        }
    }

    pub fn wait_for_start(&self) {
        while !self.until(0).is_zero() {
            self.approach(0);
        }
    }
}

pub fn ns(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

/// When one publisher's messages are due. The publishers take turns, so that together they keep to the rate.
pub struct Schedule {
    arrival: Arrival,
    /// Mean nanoseconds between messages, over all publishers.
    gap: f64,
    /// The next message's place among those of all publishers.
    turn: u64,
    publishers: u64,
    due: f64,
    random: SmallRng,
}

impl Schedule {
    pub fn new(rate: f64, arrival: Arrival, publisher: usize, publishers: usize, seed: u64) -> Self {
        let (turn, publishers) = (publisher as u64, publishers as u64);
        let random = SmallRng::seed_from_u64(seed.wrapping_add(turn));
        let mut schedule = Self { arrival, gap: 1e9 / rate, turn, publishers, due: 0.0, random };
        schedule.draw();
        schedule
    }

    /// When the next message is due.
    #[inline]
    pub fn due(&self) -> u64 {
        self.due.round() as u64
    }

    #[inline]
    pub fn advance(&mut self) {
        self.turn += self.publishers;
        self.draw();
    }

    #[inline]
    fn draw(&mut self) {
        self.due = match self.arrival {
            Arrival::Steady => self.turn as f64 * self.gap,
            Arrival::Burst(size) => (self.turn - self.turn % u64::from(size.get())) as f64 * self.gap,
            Arrival::Poisson => self.due + self.random.sample::<f64, _>(Exp1) * self.gap * self.publishers as f64,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each message of the first second is due, at 50,000 a second from three publishers.
    fn first_second(arrival: Arrival, seed: u64) -> Vec<u64> {
        let mut moments = Vec::new();
        for publisher in 0..3 {
            let mut schedule = Schedule::new(50_000.0, arrival, publisher, 3, seed);
            while schedule.due() < 1_000_000_000 {
                moments.push(schedule.due());
                schedule.advance();
            }
        }
        moments.sort_unstable();
        moments
    }

    #[test]
    fn steady_publishers_interleave_evenly() {
        assert!(first_second(Arrival::Steady, 1).into_iter().eq((0..1_000_000_000).step_by(20_000)));
    }

    #[test]
    fn bursts_keep_the_mean_rate() {
        let moments = first_second(Arrival::Burst(1000.try_into().unwrap()), 1);
        let bursts: Vec<_> = moments.chunk_by(|a, b| a == b).map(|burst| (burst[0], burst.len())).collect();
        assert_eq!(bursts, (0..50).map(|n| (n * 20_000_000, 1000)).collect::<Vec<_>>());
    }

    #[test]
    fn poisson_gaps_are_exponential_and_follow_the_seed() {
        let moments = first_second(Arrival::Poisson, 1);
        assert!(moments.len().abs_diff(50_000) < 1000);
        let longer_than_the_mean = moments.windows(2).filter(|pair| pair[1] - pair[0] > 20_000).count();
        assert!((longer_than_the_mean as f64 / moments.len() as f64 - (-1.0_f64).exp()).abs() < 0.01);
        assert_eq!(moments, first_second(Arrival::Poisson, 1));
        assert_ne!(moments, first_second(Arrival::Poisson, 2));
    }
}
