//! The run's clock, and when each message is due on it.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;

use crate::input::scenario::{Arrival, Phase};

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
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// When one publisher's messages are due. The publishers take turns, so that together they keep to each phase's rate.
pub struct Schedule {
    arrival: Arrival,
    /// The next message's place among those of all publishers.
    turn: u64,
    publishers: u64,
    /// How many messages an even flow would have made by the time that the next one is due.
    place: f64,
    phase: Span,
    later_phases: std::vec::IntoIter<Phase>,
    due: u64,
    random: SmallRng,
}

/// A phase's share of the places and of the time.
#[derive(Default)]
struct Span {
    places: Range<f64>,
    moments: Range<f64>,
    /// Mean nanoseconds between messages.
    gap: f64,
}

impl Schedule {
    /// What [`Schedule::due`] gives after the last phase.
    pub const NEVER: u64 = u64::MAX;

    pub fn new(phases: Vec<Phase>, arrival: Arrival, publisher: usize, publishers: usize, seed: u64) -> Self {
        let (turn, publishers) = (publisher as u64, publishers as u64);
        let random = SmallRng::seed_from_u64(seed.wrapping_add(turn));
        let (phase, later_phases) = (Span::default(), phases.into_iter());
        let mut schedule = Self { arrival, turn, publishers, place: 0.0, phase, later_phases, due: 0, random };
        schedule.draw();
        schedule
    }

    /// Evenly spaced, for ever.
    pub fn steady(rate: f64) -> Self {
        Self::new(vec![Phase { rate, duration: Duration::MAX }], Arrival::Steady, 0, 1, 0)
    }

    /// When the next message is due.
    #[inline]
    pub fn due(&self) -> u64 {
        self.due
    }

    #[inline]
    pub fn advance(&mut self) {
        self.turn += self.publishers;
        self.draw();
    }

    #[inline]
    fn draw(&mut self) {
        self.place = match self.arrival {
            Arrival::Steady => self.turn as f64,
            Arrival::Burst(size) => (self.turn - self.turn % u64::from(size.get())) as f64,
            Arrival::Poisson => self.place + self.random.sample::<f64, _>(Exp1) * self.publishers as f64,
        };
        // The margin keeps a rounding error in rate × duration from adding a message to a phase.
        while self.place >= self.phase.places.end - 1e-6 {
            let Some(next) = self.later_phases.next() else {
                self.due = Self::NEVER;
                return;
            };
            let (place, moment) = (self.phase.places.end, self.phase.moments.end);
            let moments = moment..moment + next.duration.as_nanos() as f64;
            self.phase = Span { places: place..place + next.messages(), moments, gap: 1e9 / next.rate };
        }
        let Span { places, moments, gap } = &self.phase;
        self.due = (moments.start + (self.place - places.start) * gap + 0.5) as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn phase(rate: f64, millis: u64) -> Phase {
        Phase { rate, duration: Duration::from_millis(millis) }
    }

    #[test]
    fn each_phase_has_its_own_rate_and_a_pause_has_no_messages() {
        let phases = vec![phase(100.0, 70), phase(0.0, 30), phase(1000.0, 3)];
        let (mut schedule, mut millis) = (Schedule::new(phases, Arrival::Steady, 0, 1, 0), Vec::new());
        while schedule.due() != Schedule::NEVER {
            millis.push(schedule.due() / 1_000_000);
            schedule.advance();
        }
        assert_eq!(millis, [0, 10, 20, 30, 40, 50, 60, 100, 101, 102]);
    }

    /// When each message of the first second is due, at 50,000 a second from three publishers.
    fn first_second(arrival: Arrival, seed: u64) -> Vec<u64> {
        let mut moments = Vec::new();
        for publisher in 0..3 {
            let mut schedule = Schedule::new(vec![phase(50_000.0, 2000)], arrival, publisher, 3, seed);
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
