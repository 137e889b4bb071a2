//! Text with `{…}` placeholders that are drawn anew for each message.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use rand::Rng;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand_distr::Zipf;
use serde::Deserialize;

use crate::input::traffic::random;
use crate::support::suggest;
use crate::support::terminal::quote;

const FORMS: &str = "{a|b}, {a=3|b}, {1..100}, {zipf 1..100}, {zipf a|b}, {id}, {uuid} and {seq}; {{ is a brace";

/// What placeholders draw from.
pub struct Draws {
    pub rng: SmallRng,
    /// The message's place in the cycle.
    pub sequence: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Choice(Vec<String>, Odds),
    Range { first: i64, width: usize, odds: Odds },
    Id,
    Uuid,
    Sequence,
}

/// The chances of a number of outcomes.
#[derive(Clone, Debug)]
enum Odds {
    Even(u64),
    Weighted(WeightedIndex<f64>),
    Zipf(Zipf<f64>, u64),
}

impl Odds {
    fn new(outcomes: u64, zipf_exponent: Option<f64>) -> Result<Self> {
        let Some(exponent) = zipf_exponent else { return Ok(Self::Even(outcomes)) };
        Ok(Self::Zipf(Zipf::new(outcomes as f64, exponent).map_err(anyhow::Error::msg)?, outcomes))
    }

    fn draw(&self, rng: &mut SmallRng) -> u64 {
        match self {
            Self::Even(outcomes) => rng.random_range(0..*outcomes),
            Self::Weighted(weights) => rng.sample(weights) as u64,
            Self::Zipf(ranks, outcomes) => (rng.sample::<f64, _>(ranks) as u64).clamp(1, *outcomes) - 1,
        }
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).map_err(|error| format!("{error:#}"))
    }
}

impl Template {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some(brace) = rest.find(['{', '}']) {
            let (before, from_brace) = rest.split_at(brace);
            if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
                parts.push(Part::Text(rest[..=brace].to_owned()));
                rest = &from_brace[2..];
                continue;
            }
            let (inside, after) = from_brace
                .strip_prefix('{')
                .and_then(|inside| inside.split_once('}'))
                .filter(|(inside, _)| !inside.contains('{'))
                .with_context(|| format!("unmatched brace in {}; double a brace to keep it", quote(text)))?;
            let part = Part::parse(inside.trim()).with_context(|| format!("in {{{inside}}}"))?;
            parts.extend([Part::Text(before.to_owned()), part]);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }

    pub fn draw(&self, draws: &mut Draws) -> String {
        let (mut text, rng) = (String::new(), &mut draws.rng);
        for part in &self.0 {
            let written = match part {
                Part::Text(fixed) => text.write_str(fixed),
                Part::Choice(options, odds) => text.write_str(&options[odds.draw(rng) as usize]),
                Part::Range { first, width, odds } => {
                    write!(text, "{:0width$}", first.saturating_add_unsigned(odds.draw(rng)))
                }
                // The low 24 bits are the message's place, so no two in a cycle are equal.
                Part::Id => write!(text, "{:06x}{:06x}", rng.random::<u32>() >> 8, draws.sequence),
                Part::Uuid => write!(text, "{}", random::uuid(rng)),
                Part::Sequence => write!(text, "{}", draws.sequence),
            };
            written.expect("a string takes any text");
        }
        text
    }
}

impl Part {
    fn parse(placeholder: &str) -> Result<Self> {
        let (exponent, body) = split_zipf(placeholder)?;
        match (body, body.split_once("..")) {
            _ if body.contains('|') => Self::choice(body, exponent),
            (_, Some((first, last))) => Self::range(first.trim(), last.trim(), exponent),
            ("id", _) if exponent.is_none() => Ok(Self::Id),
            ("uuid", _) if exponent.is_none() => Ok(Self::Uuid),
            ("seq", _) if exponent.is_none() => Ok(Self::Sequence),
            _ => bail!("unknown placeholder{}\nThe forms are {FORMS}", suggest::hint(body, ["id", "uuid", "seq"])),
        }
    }

    fn choice(body: &str, zipf_exponent: Option<f64>) -> Result<Self> {
        let weighed = |option: &str| match option.rsplit_once('=') {
            None => Ok((option.trim().to_owned(), 1.0)),
            Some((text, weight)) => match weight.trim().parse::<f64>() {
                Ok(number) if (0.0..=1e12).contains(&number) => Ok((text.trim().to_owned(), number)),
                _ => bail!("the weight {} is not a number from 0 to 1e12", quote(weight)),
            },
        };
        let (options, weights): (Vec<_>, Vec<_>) = body.split('|').map(weighed).collect::<Result<_>>()?;
        let odds = if body.contains('=') {
            ensure!(zipf_exponent.is_none(), "give weights or zipf, not both");
            Odds::Weighted(WeightedIndex::new(weights).ok().context("every weight is zero")?)
        } else {
            Odds::new(options.len() as u64, zipf_exponent)?
        };
        Ok(Self::Choice(options, odds))
    }

    fn range(first: &str, last: &str, zipf_exponent: Option<f64>) -> Result<Self> {
        const WIDEST: usize = 64;
        let number = |text: &str| {
            text.replace('_', "").parse::<i64>().ok().with_context(|| format!("{} is not a whole number", quote(text)))
        };
        let width = if first.starts_with('0') { first.len().min(WIDEST) } else { 0 };
        let (first, last) = (number(first)?, number(last)?);
        ensure!(first <= last, "the range ends before it starts");
        Ok(Self::Range { first, width, odds: Odds::new(last.abs_diff(first).saturating_add(1), zipf_exponent)? })
    }
}

/// Takes `zipf ` or `zipf(EXPONENT) ` off the front.
fn split_zipf(placeholder: &str) -> Result<(Option<f64>, &str)> {
    if let Some(body) = placeholder.strip_prefix("zipf ").or_else(|| placeholder.strip_prefix("zipf:")) {
        return Ok((Some(1.0), body.trim()));
    }
    let Some((exponent, body)) = placeholder.strip_prefix("zipf(").and_then(|rest| rest.split_once(')')) else {
        return Ok((None, placeholder));
    };
    let exponent = exponent.trim().parse().ok().filter(|exponent| (0.0..=10.0).contains(exponent));
    Ok((Some(exponent.context("the exponent must be a number from 0 to 10")?), body.trim()))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::SeedableRng;

    use super::*;

    /// How often each text comes up in 10,000 draws.
    fn tally(template: &str) -> BTreeMap<String, usize> {
        let (template, mut tally) = (Template::parse(template).unwrap(), BTreeMap::new());
        let mut draws = Draws { rng: SmallRng::seed_from_u64(1), sequence: 0 };
        for sequence in 0..10_000 {
            draws.sequence = sequence;
            *tally.entry(template.draw(&mut draws)).or_default() += 1;
        }
        tally
    }

    #[test]
    fn placeholders_keep_their_odds() {
        for (template, expected) in [
            ("a.{x | y}.{{b}}", &[("a.x.{b}", 5000), ("a.y.{b}", 5000)][..]),
            ("{x=3|y|z=0}", &[("x", 7500), ("y", 2500)]),
            ("{09..10}", &[("09", 5000), ("10", 5000)]),
            ("{-1..0}", &[("-1", 5000), ("0", 5000)]),
            ("{zipf 1..3}", &[("1", 5455), ("2", 2727), ("3", 1818)]),
            ("{zipf(2) a|b}", &[("a", 8000), ("b", 2000)]),
        ] {
            let tally = tally(template);
            assert_eq!(tally.len(), expected.len(), "{template}: {tally:?}");
            assert!(expected.iter().all(|&(text, count)| tally[text].abs_diff(count) < 200), "{template}: {tally:?}");
        }
    }

    #[test]
    fn ids_never_repeat() {
        for template in ["{id}", "{uuid}", "{seq}"] {
            assert_eq!(tally(template).len(), 10_000, "{template}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (template, cause) in [
            ("a.{b", "unmatched brace"),
            ("a}", "unmatched brace"),
            ("{uid}", "did you mean"),
            ("{5..1}", "ends before it starts"),
            ("{a..z}", "\"a\" is not a whole number"),
            ("{a=x|b}", "the weight \"x\""),
            ("{zipf(nan) 1..2}", "exponent"),
        ] {
            let error = format!("{:#}", Template::parse(template).unwrap_err());
            assert!(error.contains(cause), "{template}: {error}");
        }
    }
}
