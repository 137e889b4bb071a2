//! Interleaved measurement. A host's speed drifts, so only figures taken in turn can be compared.

use anyhow::{Context, Result};
use leveret_loadgen::load_test::statistics::Spread;

/// A contender: each call measures it once.
pub struct Trial<'a> {
    name: String,
    measure: Box<dyn FnMut() -> Result<f64> + 'a>,
}

impl<'a> Trial<'a> {
    pub fn new(name: impl Into<String>, measure: impl FnMut() -> Result<f64> + 'a) -> Self {
        Self { name: name.into(), measure: Box::new(measure) }
    }
}

/// Every contender's samples, by name.
#[derive(Default)]
pub struct Samples(Vec<(String, Vec<f64>)>);

impl Samples {
    pub fn add(&mut self, name: &str, sample: f64) {
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, samples)) => samples.push(sample),
            None => self.0.push((name.to_owned(), vec![sample])),
        }
    }

    /// A contender's samples in the order of the rounds. Empty if there is no such contender.
    fn of(&self, name: &str) -> &[f64] {
        self.0.iter().find(|(known, _)| known == name).map_or(&[], |(_, samples)| samples)
    }

    pub fn spread(&self, name: &str) -> Option<Spread> {
        Spread::of(self.of(name).to_vec())
    }

    /// The median of each round's ratio. Unlike a ratio of medians, it never sets a figure from one of the host's fast
    /// minutes against a figure from a slow one.
    pub fn ratio(&self, name: &str, other: &str) -> f64 {
        median(self.of(name).iter().zip(self.of(other)).map(|(sample, other)| sample / other))
    }

    /// Turns nanoseconds a message into messages a second.
    pub fn into_rates(mut self) -> Self {
        self.0.iter_mut().flat_map(|(_, samples)| samples).for_each(|sample| *sample = 1e9 / *sample);
        self
    }

    pub fn get(&self, name: &str) -> Option<f64> {
        self.spread(name).map(|spread| spread.median)
    }

    /// The median of a contender that was measured.
    pub fn median(&self, name: &str) -> f64 {
        self.get(name).unwrap_or_else(|| panic!("{name} was not measured"))
    }

    pub fn medians(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, _)| (&**name, self.median(name)))
    }

    /// The median, and half the distance between the quartiles: `12.3 ±4%`. Empty if there is no such contender.
    pub fn cell(&self, name: &str, show: impl Fn(f64) -> String) -> String {
        let cell = |Spread { min, p25, median, p75, max }| {
            let was_repeated = min < max;
            if was_repeated { format!("{} ±{:.0}%", show(median), 50.0 * (p75 - p25) / median) } else { show(median) }
        };
        self.spread(name).map(cell).unwrap_or_default()
    }
}

/// The order in which `count` contenders go in a round. Each round starts with the next one.
pub fn turns(round: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |turn| (round + turn) % count)
}

pub fn interleave<'a>(rounds: usize, trials: impl IntoIterator<Item = Trial<'a>>) -> Result<Samples> {
    let (mut trials, mut samples) = (Vec::from_iter(trials), Samples::default());
    for round in 0..rounds {
        for turn in turns(round, trials.len()) {
            let Trial { name, measure } = &mut trials[turn];
            samples.add(name, measure().with_context(|| name.clone())?);
        }
    }
    Ok(samples)
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    Spread::of(samples.into_iter().collect()).map_or(f64::NAN, |spread| spread.median)
}

pub fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

pub fn least(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::NAN, f64::min)
}

pub fn greatest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::NAN, f64::max)
}
