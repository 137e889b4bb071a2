//! Decides whether a figure has moved between two saved results by more than noise explains.

use crate::load_test::statistics::{FEWEST_ROUNDS, Ratio, Spread};

/// How far a figure may move before that counts.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// A fraction, such as 0.1.
    pub(super) threshold: f64,
    /// Whether the user chose the threshold, and has so said how much noise to expect of single runs.
    pub(super) is_chosen: bool,
}

/// How one figure of B differs from that of A.
#[derive(Clone, Copy)]
pub(super) struct Change {
    /// Whether the median rose, or fell, by more than the threshold.
    pub(super) rose: bool,
    pub(super) fell: bool,
    /// Whether it did so even at the most cautious end of `interval`, or of the allowance for single runs.
    pub(super) is_sure: bool,
    /// Of B ÷ A, if both results have enough rounds.
    pub(super) interval: Option<Ratio>,
}

impl Change {
    /// `a` and `b` hold a value for each round. A single run of one command is taken to differ from the next by up to
    /// `stray` times.
    pub(super) fn between(a: &[f64], b: &[f64], stray: f64, tolerance: Tolerance) -> Self {
        let has_spread = a.len().min(b.len()) >= FEWEST_ROUNDS;
        let interval = Ratio::unpaired(b, a);
        let [a, b] = [a, b].map(|values| Spread::of(values.to_vec()).unwrap_or_default());
        let (low, high) = match interval {
            Some(Ratio { low, high, .. }) => (low, high),
            None => {
                let stray = if has_spread || tolerance.is_chosen { 1.0 } else { stray };
                (b.min / a.max / stray, b.max / a.min * stray)
            }
        };
        let (above, below) = (1.0 + tolerance.threshold, 1.0 - tolerance.threshold);
        let (rose, fell) = (b.median > a.median * above, b.median < a.median * below);
        Self { rose, fell, is_sure: (rose && low > above) || (fell && high < below), interval }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// In how many of 1,000 comparisons B is surely slower, if it takes `ratio` times as long. Each round varies by up to
    /// 15%, and one in twenty takes twice as long.
    fn sure_rises(ratio: f64, rounds: usize) -> usize {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut measure = |time: f64| -> Vec<f64> {
            let mut round = |_| time * rng.random_range(0.85..1.15) * if rng.random_bool(0.05) { 2.0 } else { 1.0 };
            (0..rounds).map(&mut round).collect()
        };
        let tolerance = Tolerance { threshold: 0.1, is_chosen: false };
        let changes = (0..1000).map(|_| Change::between(&measure(1.0), &measure(ratio), 1.75, tolerance));
        changes.filter(|change| change.rose && change.is_sure).count()
    }

    #[test]
    fn noise_is_seldom_a_regression_and_a_real_one_is_found() {
        assert!(sure_rises(1.0, 1) <= 50);
        for rounds in [2, 3, 5, 16] {
            assert!(sure_rises(1.0, rounds) <= 10, "{rounds} rounds");
        }
        assert!(sure_rises(1.5, 16) >= 950);
        assert!(sure_rises(3.0, 1) >= 900);
    }
}
