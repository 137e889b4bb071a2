//! Finds a rate for each kind of message, so that the kinds add up to the totals that were measured.
//!
//! Each kind counts towards some totals: that of its exchange, and those of the queues that it reaches. [`fit`]
//! multiplies each rate, again and again, by the mean of `measured / predicted` over its totals. That is the
//! expectation–maximisation algorithm for Poisson counts. It keeps every rate positive, and where the totals leave a
//! choice, it stays near the rates that it started from.

/// Enough for a rate to fall to a thousandth of its totals, where only slow convergence takes it to zero.
const MOST_ROUNDS: usize = 5000;
/// A large vhost gets fewer rounds, so that the fit takes about a second.
const MOST_STEPS: usize = 100_000_000;
const FEWEST_ROUNDS: usize = 50;

pub trait Part {
    /// Its places among the totals.
    fn totals(&self) -> &[usize];
    fn rate(&mut self) -> &mut f64;
}

/// What `parts` add up to, for each of `count` totals.
pub fn predict(parts: &mut [impl Part], count: usize) -> Vec<f64> {
    let mut predicted = vec![0.0; count];
    for part in parts {
        let rate = *part.rate();
        part.totals().iter().for_each(|&total| predicted[total] += rate);
    }
    predicted
}

/// Afterwards no total is exceeded. One that the parts cannot make up without exceeding another falls short.
pub fn fit(parts: &mut [impl Part], measured: &[f64]) {
    let steps_each_round = measured.len() + parts.iter().map(|part| part.totals().len()).sum::<usize>();
    for _ in 0..(MOST_STEPS / steps_each_round.max(1)).clamp(FEWEST_ROUNDS, MOST_ROUNDS) {
        rescale(parts, measured, |ratios| ratios.iter().sum::<f64>() / ratios.len() as f64);
    }
    rescale(parts, measured, |ratios| ratios.iter().copied().fold(1.0, f64::min));
}

/// Multiplies each part's rate by the `factor` of its totals' ratios of measured to predicted.
fn rescale(parts: &mut [impl Part], measured: &[f64], factor: fn(&[f64]) -> f64) {
    let (predicted, mut ratios) = (predict(parts, measured.len()), Vec::new());
    for part in parts {
        ratios.clear();
        ratios.extend(part.totals().iter().map(|&total| measured[total] / predicted[total].max(f64::MIN_POSITIVE)));
        *part.rate() *= factor(&ratios);
    }
}
