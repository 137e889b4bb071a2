//! Chooses the rates to try.

use anyhow::Result;

/// Shares of the ceiling that are always tried. They draw the curve, and one unlucky run among them does not
/// mislead the search, as it would a plain bisection.
const LADDER: [f64; 7] = [0.01, 0.1, 0.25, 0.5, 0.7, 0.85, 1.0];

/// The search ends when a rate that held and one that did not are within this ratio.
const RESOLUTION: f64 = 1.08;

/// If no rung holds, lower rates are tried, each a tenth of the last. This many reach one a second.
const DESCENTS: usize = 8;

/// Looks for the highest rate up to `ceiling` that `holds`.
pub fn highest_rate(ceiling: f64, mut holds: impl FnMut(f64) -> Result<bool>) -> Result<Option<f64>> {
    let mut tried =
        LADDER.map(|share| if share < 1.0 { rounded(ceiling * share) } else { rounded_down(ceiling) }).to_vec();
    tried.dedup();
    let mut best = None;
    for &rate in &tried {
        best = if holds(rate)? { Some(rate) } else { best };
    }
    for _ in 0..DESCENTS {
        let lower = rounded(tried[0] / 10.0);
        if best.is_none() && lower < tried[0] {
            tried.insert(0, lower);
            best = holds(lower)?.then_some(lower);
        }
    }

    let Some(mut low) = best else { return Ok(None) };
    let mut high = tried.into_iter().find(|&rate| rate > low).unwrap_or(low);
    while high > low * RESOLUTION {
        let middle = rounded((low * high).sqrt());
        if middle <= low || middle >= high {
            break;
        }
        *(if holds(middle)? { &mut low } else { &mut high }) = middle;
    }
    Ok(Some(low))
}

/// To three digits, and at least one a second.
fn rounded(rate: f64) -> f64 {
    (rate / last_digit(rate)).round().max(1.0) * last_digit(rate)
}

fn rounded_down(rate: f64) -> f64 {
    (rate / last_digit(rate)).floor().max(1.0) * last_digit(rate)
}

fn last_digit(rate: f64) -> f64 {
    10_f64.powi(rate.max(100.0).log10() as i32 - 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_close_below_the_limit() {
        for limit in [700.0, 123_456.0, 3e6, 9.5e6] {
            let mut runs = 0;
            let found = highest_rate(1e7, |rate| Ok((runs += 1, rate <= limit).1)).unwrap().unwrap();
            assert!(found <= limit && limit < found * RESOLUTION && runs <= 15, "{limit}: {found} in {runs} runs");
        }
        assert_eq!(highest_rate(12_345.0, |_| Ok(true)).unwrap(), Some(12_300.0));
        assert_eq!(highest_rate(1e7, |_| Ok(false)).unwrap(), None);
        assert_eq!(highest_rate(0.0, |_| Ok(false)).unwrap(), None);
    }

    #[test]
    fn one_unlucky_run_does_not_end_it() {
        let found = highest_rate(1e6, |rate| Ok(rate != 100_000.0 && rate <= 600_000.0)).unwrap();
        assert!(found > Some(550_000.0));
    }
}
