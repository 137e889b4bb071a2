//! Finds the fastest source, and words the verdict.

use std::fmt::{self, Display, Formatter};

use crate::load_test::statistics::{FEWEST_ROUNDS, Ratio};

/// A source is called faster only if it is surely more than this many times as fast. Two copies of one source can
/// differ by a little in every round, because each lies elsewhere in memory.
pub const LEAST_RATIO: f64 = 1.03;

/// Each source's speed in every round. A higher speed is better.
pub struct Ranking<'a> {
    pub labels: &'a [String],
    pub speeds: Vec<Vec<f64>>,
}

impl Ranking<'_> {
    /// How many times as fast `source` is as `other`.
    pub fn ratio(&self, source: usize, other: usize) -> Option<Ratio> {
        // The leader is picked after the fact, so the verdict in effect looks at every pair.
        let pairs = self.speeds.len() * (self.speeds.len() - 1) / 2;
        Ratio::paired(&self.speeds[source], &self.speeds[other], pairs.max(1))
    }

    /// The source that is surely faster than every other, if there is one.
    pub fn fastest(&self) -> Option<usize> {
        let leader = self.leader();
        let beats_all = self.others(leader).all(|other| self.ratio(leader, other).is_some_and(is_faster));
        (self.speeds.len() > 1 && beats_all).then_some(leader)
    }

    /// One sentence, which starts with `inconclusive` unless some source is the [`fastest`](Self::fastest).
    pub fn verdict(&self) -> String {
        if self.speeds.len() == 1 {
            return "inconclusive: one source has nothing to be compared with".into();
        }
        if self.speeds[0].len() < FEWEST_ROUNDS {
            return format!("inconclusive: it takes at least {FEWEST_ROUNDS} rounds to tell a difference from noise");
        }
        let (leader, mut wins, mut ties) = (self.leader(), Vec::new(), Vec::new());
        for other in self.others(leader) {
            let name = &self.labels[other];
            match self.ratio(leader, other) {
                Some(ratio) if is_faster(ratio) => wins.push(format!("{} times faster than {name}", Factor(ratio))),
                Some(Ratio { low, high, .. }) => ties.push(format!("{low:.2} to {high:.2} times as fast as {name}")),
                None => return "inconclusive: some round delivered nothing that could be measured".into(),
            }
        }
        let opening = if ties.is_empty() { "" } else { "inconclusive: " };
        format!("{opening}{} is {}", self.labels[leader], [ties, wins].concat().join(", and "))
    }

    /// The source that looks fastest, whether or not that is sure.
    fn leader(&self) -> usize {
        let lead = |&source: &usize| self.ratio(source, 0).map_or(0.0, |it| it.ratio);
        (0..self.speeds.len()).max_by(|a, b| lead(a).total_cmp(&lead(b))).unwrap_or(0)
    }

    fn others(&self, source: usize) -> impl Iterator<Item = usize> {
        (0..self.speeds.len()).filter(move |&other| other != source)
    }
}

fn is_faster(ratio: Ratio) -> bool {
    ratio.low > LEAST_RATIO
}

/// Such as `2.1 ± 0.3`. The margin reaches down to the lower end of the interval, which is the end that the claim rests
/// on. The upper end is a little farther away, because the interval is even on a logarithmic scale.
struct Factor(Ratio);

impl Display for Factor {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Ratio { ratio, low, .. } = self.0;
        let margin = (ratio - low).max(0.01);
        let decimals = if margin < 0.2 { 2 } else { 1 };
        write!(f, "{ratio:.decimals$} ± {margin:.decimals$}")
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};
    use rand_distr::StandardNormal;

    use super::*;
    use crate::load_test::repeat::DEFAULT_ROUNDS;
    use crate::load_test::statistics::order;

    const TRIALS: u64 = 1000;

    /// How a made-up machine disturbs each measurement. Sizes are logarithms, so 0.05 is about 5%.
    #[derive(Clone, Copy, Debug, Default)]
    struct Machine {
        jitter: f64,
        /// Its speed wanders by about this much from one measurement to the next, and falls steadily by `decline`.
        wander: f64,
        decline: f64,
        /// The chance that it flips between its fast mode and one of half the speed.
        flips: f64,
        /// The chance that a measurement is up to five times too slow.
        outliers: f64,
        /// What the first measurement of each round loses.
        cold_start: f64,
    }

    fn machines() -> [Machine; 6] {
        let quiet = Machine { jitter: 0.05, ..Machine::default() };
        [
            Machine { jitter: 0.15, ..quiet },
            Machine { wander: 0.05, decline: 0.03, ..quiet },
            Machine { flips: 0.1, ..quiet },
            Machine { outliers: 0.1, ..quiet },
            Machine { cold_start: 0.15, ..quiet },
            Machine { jitter: 0.05, wander: 0.02, decline: 0.01, flips: 0.05, outliers: 0.05, cold_start: 0.03 },
        ]
    }

    impl Machine {
        /// What it measures in each round, for sources with these true speeds.
        fn measure(self, true_speeds: &[f64], rounds: usize, seed: u64) -> Vec<Vec<f64>> {
            let mut rng = SmallRng::seed_from_u64(seed);
            let (mut speeds, mut level, mut is_slow) = (vec![Vec::new(); true_speeds.len()], 0.0, rng.random());
            for round in 0..rounds {
                for (place, source) in order(round, true_speeds.len()).into_iter().enumerate() {
                    level += self.wander * rng.sample::<f64, _>(StandardNormal) - self.decline;
                    is_slow ^= rng.random_bool(self.flips);
                    let cold = if place == 0 { self.cold_start } else { 0.0 };
                    let noise = level + self.jitter * rng.sample::<f64, _>(StandardNormal) - cold;
                    let stall = if rng.random_bool(self.outliers) { rng.random_range(1.0..5.0) } else { 1.0 };
                    speeds[source].push(true_speeds[source] * noise.exp() / stall / if is_slow { 2.0 } else { 1.0 });
                }
            }
            speeds
        }

        /// The share of the trials in which `test` holds.
        fn share(self, true_speeds: &[f64], rounds: usize, test: impl Fn(&Ranking) -> bool) -> f64 {
            let labels = vec![String::new(); true_speeds.len()];
            let ranking = |seed| Ranking { labels: &labels, speeds: self.measure(true_speeds, rounds, seed) };
            (0..TRIALS).filter(|&seed| test(&ranking(seed))).count() as f64 / TRIALS as f64
        }
    }

    #[test]
    fn identical_sources_are_called_different_at_most_once_in_fifty_comparisons() {
        for machine in machines() {
            for (sources, rounds) in [(2, 3), (2, 5), (2, DEFAULT_ROUNDS), (2, 50), (3, 5), (4, DEFAULT_ROUNDS)] {
                let share = machine.share(&vec![1.0; sources], rounds, |it| it.verdict().contains("faster"));
                assert!(share <= 0.02, "{share} of {sources} sources in {rounds} rounds on {machine:?}");
            }
        }
    }

    #[test]
    fn a_mode_that_is_drawn_anew_for_every_measurement_stays_within_one_in_twenty() {
        let machine = Machine { jitter: 0.02, flips: 0.5, ..Machine::default() };
        for rounds in 3..=DEFAULT_ROUNDS {
            let share = machine.share(&[1.0; 2], rounds, |it| it.fastest().is_some());
            assert!(share <= 0.05, "{share} in {rounds} rounds");
        }
    }

    #[test]
    fn a_source_that_is_half_as_fast_again_is_found_in_the_default_rounds() {
        for machine in machines() {
            for (speeds, least) in [(&[1.0, 1.5][..], 0.95), (&[1.0, 1.5, 1.0], 0.9)] {
                let share = machine.share(speeds, DEFAULT_ROUNDS, |it| it.fastest() == Some(1));
                assert!(share >= least, "{share} of {speeds:?} on {machine:?}");
            }
        }
    }

    #[test]
    fn the_interval_holds_the_true_ratio() {
        let holds = |it: &Ranking| it.ratio(1, 0).is_some_and(|ratio| (ratio.low..ratio.high).contains(&1.5));
        for machine in machines() {
            let share = machine.share(&[1.0, 1.5], DEFAULT_ROUNDS, holds);
            assert!(share >= 0.975, "{share} on {machine:?}");
        }
    }

    #[test]
    fn the_verdict_says_what_is_sure_and_what_is_not() {
        let (slow, fast, level) = ([10.0; 4], [20.0, 22.0, 21.0, 21.0], [22.0, 20.0, 21.5, 21.0]);
        for (speeds, verdict) in [
            (&[&slow[..], &fast][..], "b is 2.1 ± 0.2 times faster than a"),
            (&[&fast, &slow, &slow], "a is 2.1 ± 0.3 times faster than b, and 2.1 ± 0.3 times faster than c"),
            (&[&fast, &level], "inconclusive: b is 0.80 to 1.27 times as fast as a"),
            (&[&slow, &[10.2; 4]], "inconclusive: b is 1.02 to 1.02 times as fast as a"),
            (&[&slow[..2], &fast[..2]], "inconclusive: it takes at least 3 rounds to tell a difference from noise"),
            (&[&slow, &[0.0; 4]], "inconclusive: some round delivered nothing that could be measured"),
        ] {
            let labels = ["a", "b", "c"].map(String::from);
            let ranking = Ranking { labels: &labels, speeds: speeds.iter().map(|it| it.to_vec()).collect() };
            assert_eq!(ranking.verdict(), verdict);
            assert_eq!(ranking.fastest().is_none(), verdict.starts_with("inconclusive"));
        }
    }
}
