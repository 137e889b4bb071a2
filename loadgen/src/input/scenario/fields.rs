//! The types of a scenario's fields. Each checks its own range, so that an error comes with its line.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::limits::RATES;
use crate::support::terminal::thousands;
use crate::support::units;

/// A number as it would be typed after a flag.
fn typed(value: toml::Value) -> String {
    match value {
        toml::Value::Integer(number) => number.to_string(),
        toml::Value::Float(number) => number.to_string(),
        toml::Value::String(text) => text,
        _ => String::new(),
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Time(pub Duration);

impl TryFrom<toml::Value> for Time {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = value.as_str().ok_or(r#"expected a time with its unit, in quotes, such as "10s" or "250us""#)?;
        units::parse_duration(text).map(Self)
    }
}

/// The time that a consumer spends on a message: `10ms`, or `10ms..80ms` for a time that varies evenly in that range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Delay {
    pub least: Duration,
    pub most: Duration,
}

impl Delay {
    pub const fn fixed(time: Duration) -> Self {
        Self { least: time, most: time }
    }

    pub fn mean(self) -> Duration {
        (self.least + self.most) / 2
    }
}

impl FromStr for Delay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        let (least, most) = (units::parse_duration(least)?, units::parse_duration(most)?);
        if least <= most { Ok(Self { least, most }) } else { Err("the range ends before it starts".into()) }
    }
}

impl TryFrom<toml::Value> for Delay {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value.as_str().ok_or(r#"expected a time with its unit, in quotes, such as "10ms" or "10ms..80ms""#)?.parse()
    }
}

/// Events a second.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Rate(pub f64);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rate = units::parse_quantity(text)?;
        if rate == 0.0 || RATES.contains(&rate) { Ok(Self(rate)) } else { Err("a rate is from 0.001 to 10G".into()) }
    }
}

impl TryFrom<toml::Value> for Rate {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        typed(value).parse()
    }
}

/// A whole number in a range.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Count<const LEAST: u64, const MOST: u64>(pub u64);

impl<const LEAST: u64, const MOST: u64> FromStr for Count<LEAST, MOST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = units::parse_count(text).ok().filter(|count| (LEAST..=MOST).contains(count));
        count.map(Self).ok_or_else(|| format!("expected a whole number from {LEAST} to {}", thousands(MOST)))
    }
}

impl<const LEAST: u64, const MOST: u64> TryFrom<toml::Value> for Count<LEAST, MOST> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        typed(value).parse()
    }
}

/// From 0 to 1, written so or as a percentage.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Share(pub f64);

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (digits, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
        let number = digits.trim().parse::<f64>().ok().filter(|number| (0.0..=whole).contains(number));
        let share = number.map(|number| Self(number / whole));
        share.ok_or_else(|| r#"expected a share from 0 to 1, such as 0.02, or a percentage, such as "2%""#.into())
    }
}

impl TryFrom<toml::Value> for Share {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        typed(value).parse()
    }
}

/// How many copies may be dropped: a number, or a percentage of those expected.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Allowance {
    Copies(u64),
    Share(f64),
}

impl Allowance {
    pub const NONE: Self = Self::Copies(0);

    pub fn of(self, expected: u64) -> u64 {
        match self {
            Self::Copies(copies) => copies,
            // 29% of 100 comes out a hair below 29.
            Self::Share(share) => (share * expected as f64 + 1e-6) as u64,
        }
    }
}

impl FromStr for Allowance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowance = if text.trim().ends_with('%') {
            text.parse().map(|Share(share)| Self::Share(share))
        } else {
            units::parse_count(text).map(Self::Copies)
        };
        allowance.map_err(|_| r#"expected a number of copies, such as 100, or a percentage, such as "0.5%""#.into())
    }
}

impl TryFrom<toml::Value> for Allowance {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        typed(value).parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowance_is_a_count_or_a_percentage_and_a_bare_fraction_is_neither() {
        let allowed = |text: &str| text.parse().ok().map(|allowance: Allowance| allowance.of(100));
        assert_eq!(["0", "1k", "29%", " 0.5 % ", "100%"].map(allowed), [0, 1000, 29, 0, 100].map(Some));
        assert_eq!(["0.5", "101%", "-1", "%", "NaN%"].map(allowed), [None; 5]);
    }
}
