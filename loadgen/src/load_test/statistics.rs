//! Decides whether two sets of timings differ, and by how much. `run`, `bench` and `compare` all use it.
//!
//! Timings on a shared machine drift, flip between a fast and a slow mode, and have outliers. Four choices guard
//! against that:
//!
//! - Contenders are measured in rounds, in a varying [`order`], and [`Ratio::paired`] compares only figures of the same
//!   round. Whatever slows a whole round then cancels out.
//! - The arithmetic is done on logarithms, so that half as fast and twice as fast weigh the same.
//! - The highest and the lowest fifth of the values are set aside. Those are the outliers, and the rounds in which the
//!   machine changed its mode between two contenders.
//! - Every ratio comes with a confidence interval: Tukey and McLaughlin's for a trimmed mean, or Yuen's for two.

use distrs::StudentsT;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

/// How sure a verdict is: the share of comparisons in which all the intervals should hold their true ratios.
pub const CONFIDENCE: f64 = 0.99;

/// Two values can agree closely by luck, so an interval needs at least this many.
pub const FEWEST_ROUNDS: usize = 3;

/// One value in this many is set aside at each end.
const TRIM_ONE_IN: usize = 5;

/// The distribution of repeated timings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub min: f64,
    pub p25: f64,
    pub median: f64,
    pub p75: f64,
    pub max: f64,
}

impl Spread {
    /// `None` if there are no samples.
    pub fn of(mut samples: Vec<f64>) -> Option<Self> {
        let last = samples.len().checked_sub(1)?;
        samples.sort_by(f64::total_cmp);
        let quantile = |fraction: f64| {
            let place = fraction * last as f64;
            let (below, above) = (samples[place.floor() as usize], samples[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        let [min, p25, median, p75, max] = [0.0, 0.25, 0.5, 0.75, 1.0].map(quantile);
        Some(Self { min, p25, median, p75, max })
    }

    /// Whether the middle half of the samples spans more than a fifth of the median.
    pub fn is_noisy(&self) -> bool {
        self.p75 - self.p25 > self.median / 5.0
    }
}

/// The order in which `contenders` take their turns in one round.
///
/// Rounds come in blocks of one for each contender. A block shuffles the contenders once, and each of its rounds starts
/// with the next one. So every contender has every place equally often, and no rhythm of the machine keeps in step.
pub fn order(round: usize, contenders: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..contenders);
    order.shuffle(&mut SmallRng::seed_from_u64((round / contenders) as u64));
    order.rotate_left(round % contenders);
    order
}

/// How many times greater one figure is than another, with the ends of its confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Ratio {
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
}

impl Ratio {
    /// `top` ÷ `bottom`, where the two values at each index were measured in the same round.
    ///
    /// The interval is widened for the number of `comparisons` that one verdict rests on, by Bonferroni's rule. There is
    /// no ratio if there are too few rounds, or if a value is not above zero.
    pub fn paired(top: &[f64], bottom: &[f64], comparisons: usize) -> Option<Self> {
        let ratios: Vec<_> = top.iter().zip(bottom).map(|(top, bottom)| top / bottom).collect();
        Some(TrimmedMean::of_logarithms(&ratios)?.to_ratio(comparisons))
    }

    /// `top` ÷ `bottom`, for two sets of values that were measured at different times.
    pub fn unpaired(top: &[f64], bottom: &[f64]) -> Option<Self> {
        Some(TrimmedMean::of_logarithms(top)?.minus(TrimmedMean::of_logarithms(bottom)?).to_ratio(1))
    }

    pub fn inverse(self) -> Self {
        Self { ratio: self.ratio.recip(), low: self.high.recip(), high: self.low.recip() }
    }
}

/// The mean of the middle values, and how uncertain that mean is.
#[derive(Clone, Copy)]
struct TrimmedMean {
    mean: f64,
    /// The square of the mean's standard error.
    variance: f64,
    degrees_of_freedom: f64,
}

impl TrimmedMean {
    fn of_logarithms(values: &[f64]) -> Option<Self> {
        let mut logarithms: Vec<_> = values.iter().map(|value| value.ln()).collect();
        if logarithms.len() < FEWEST_ROUNDS || !logarithms.iter().all(|logarithm| logarithm.is_finite()) {
            return None;
        }
        logarithms.sort_by(f64::total_cmp);
        let trimmed = logarithms.len() / TRIM_ONE_IN;
        let middle = &logarithms[trimmed..logarithms.len() - trimmed];

        // For the error, each value that was set aside counts as the nearest value that was kept.
        let winsorised: Vec<_> = logarithms.iter().map(|it| it.clamp(middle[0], middle[middle.len() - 1])).collect();
        let centre = mean(&winsorised);
        let squares: f64 = winsorised.iter().map(|value| (value - centre).powi(2)).sum();
        let kept = middle.len() as f64;
        Some(Self { mean: mean(middle), variance: squares / (kept * (kept - 1.0)), degrees_of_freedom: kept - 1.0 })
    }

    /// The difference of two independent means, with Welch's degrees of freedom.
    fn minus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let weights: f64 = [self, other].iter().map(|it| it.variance.powi(2) / it.degrees_of_freedom).sum();
        let degrees_of_freedom = if weights > 0.0 { variance.powi(2) / weights } else { self.degrees_of_freedom };
        Self { mean: self.mean - other.mean, variance, degrees_of_freedom }
    }

    fn to_ratio(self, comparisons: usize) -> Ratio {
        let each_tail = (1.0 - CONFIDENCE) / 2.0 / comparisons as f64;
        let margin = StudentsT::ppf(1.0 - each_tail, self.degrees_of_freedom) * self.variance.sqrt();
        Ratio { ratio: self.mean.exp(), low: (self.mean - margin).exp(), high: (self.mean + margin).exp() }
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_logarithms(found: Option<Ratio>, centre: f64, margin: f64) {
        let Ratio { ratio, low, high } = found.unwrap();
        for (found, expected) in [(ratio, centre), (low, centre - margin), (high, centre + margin)] {
            assert!((found.ln() - expected).abs() < 0.002, "{} is not {expected}", found.ln());
        }
    }

    #[test]
    fn quartiles_lie_between_samples() {
        let spread = Spread { min: 1.0, p25: 1.75, median: 2.5, p75: 3.25, max: 4.0 };
        assert_eq!(Spread::of(vec![4.0, 1.0, 3.0, 2.0]), Some(spread));
        assert_eq!(Spread::of(vec![]), None);
    }

    #[test]
    fn intervals_agree_with_a_table_of_students_t() {
        // These become 2, 2, 3, 4, 4, whose squares about their mean add up to 4. Three of the five values are kept.
        let values = [-50.0, 2.0, 3.0, 4.0, 90.0].map(f64::exp);
        let variance: f64 = 4.0 / (3.0 * 2.0);
        // The table has 9.925 for two degrees of freedom at 99%, 22.327 at 99.8%, and 4.604 for four at 99%.
        assert_logarithms(Ratio::paired(&values, &[1.0; 5], 1), 3.0, 9.925 * variance.sqrt());
        assert_logarithms(Ratio::paired(&values, &[1.0; 5], 5), 3.0, 22.327 * variance.sqrt());
        assert_logarithms(Ratio::unpaired(&values, &values), 0.0, 4.604 * (2.0 * variance).sqrt());
    }

    #[test]
    fn equal_values_give_an_exact_ratio_and_too_few_or_zeros_give_none() {
        assert_logarithms(Ratio::unpaired(&[2.0; 3], &[1.0; 4]), 2f64.ln(), 0.0);
        assert_eq!(Ratio::paired(&[2.0; 2], &[1.0; 2], 1), None);
        assert_eq!(Ratio::paired(&[2.0, 0.0, 2.0], &[1.0; 3], 1), None);
        assert_eq!(Ratio::paired(&[0.0; 3], &[0.0; 3], 1), None);
    }

    #[test]
    fn every_contender_has_every_place_once_in_a_block_and_blocks_differ() {
        for contenders in 1..=5 {
            for place in 0..contenders {
                let block = 3 * contenders..4 * contenders;
                let mut seen: Vec<_> = block.map(|round| order(round, contenders)[place]).collect();
                seen.sort_unstable();
                assert_eq!(seen, Vec::from_iter(0..contenders));
            }
        }
        assert!((0..8).any(|block| order(2 * block, 2) != order(0, 2)));
    }
}
