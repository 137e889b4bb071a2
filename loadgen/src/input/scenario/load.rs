//! `[load]` and `[[phase]]`: how fast to publish, and for how long.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use super::fields::{Allowance, Count, Rate, Time};
use super::limits::{MAX_COUNT, MAX_PAYLOAD_BYTES, MAX_THREADS};
use super::text::Text;
use crate::support::units::LONGEST;

/// The scenario's values for the flags of `run`. A flag that is given overrides its field.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    pub duration: Option<Duration>,
    pub count: Option<u64>,
    pub warmup: Option<Duration>,
    pub drain: Option<Duration>,
    pub rate: Option<f64>,
    /// In place of `rate` and `duration`.
    pub phases: Vec<Phase>,
    pub arrival: Arrival,
    pub publishers: Option<usize>,
    pub consumers: Option<usize>,
    pub workers: Option<usize>,
    pub size: Option<usize>,
    pub churn: Option<f64>,
    pub max_p99: Option<Duration>,
    pub min_rate: Option<f64>,
    pub max_dropped: Option<Allowance>,
}

/// A stretch of time at one rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Phase {
    /// Messages a second. Zero is a pause.
    pub rate: f64,
    pub duration: Duration,
}

impl Phase {
    pub fn messages(&self) -> f64 {
        self.rate * self.duration.as_secs_f64()
    }

    /// The phases until `left` has passed.
    pub fn cut_short(phases: &[Self], mut left: Duration) -> Vec<Self> {
        let mut kept = Vec::new();
        for phase in phases {
            if left.is_zero() {
                break;
            }
            kept.push(Self { duration: phase.duration.min(left), ..*phase });
            left = left.saturating_sub(phase.duration);
        }
        kept
    }

    /// Refuses a series that cannot be played.
    pub fn check_all(phases: &[Self]) -> Result<(), &'static str> {
        if phases.iter().any(|phase| phase.duration.is_zero()) {
            Err("a phase's duration must be more than zero")
        } else if phases.iter().map(|phase| phase.duration).sum::<Duration>() > LONGEST {
            Err("the phases together are limited to one year")
        } else if !phases.is_empty() && phases.iter().all(|phase| phase.rate == 0.0) {
            Err("every phase's rate is zero")
        } else {
            Ok(())
        }
    }
}

/// How messages are spread over time. The mean rate is the same for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arrival {
    /// Evenly spaced.
    #[default]
    Steady,
    /// Independent of each other, as from many users.
    Poisson,
    /// This many fall due at once.
    Burst(NonZeroU32),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoadTable {
    duration: Option<Spanned<Time>>,
    count: Option<Count<1, MAX_COUNT>>,
    warmup: Option<Time>,
    drain: Option<Time>,
    rate: Option<Spanned<Rate>>,
    arrival: Option<Spanned<ArrivalName>>,
    burst: Option<Spanned<Count<1, { u32::MAX as u64 }>>>,
    publishers: Option<Count<1, MAX_THREADS>>,
    consumers: Option<Count<1, MAX_THREADS>>,
    workers: Option<Count<0, MAX_THREADS>>,
    size: Option<Count<0, MAX_PAYLOAD_BYTES>>,
    churn: Option<Rate>,
    max_p99: Option<Time>,
    min_rate: Option<Rate>,
    max_dropped: Option<Allowance>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ArrivalName {
    Steady,
    Poisson,
    Burst,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PhaseTable {
    rate: Rate,
    duration: Spanned<Time>,
}

impl LoadTable {
    pub fn read(&self, phases: &[PhaseTable], text: &Text) -> Result<Load> {
        if let Some(rate) = self.rate.as_ref().filter(|rate| rate.get_ref().0 == 0.0) {
            return Err(text.error_at(rate.span(), "rate must be above 0; leave it out to publish flat out"));
        }
        if let Some(duration) = self.duration.as_ref().filter(|duration| duration.get_ref().0.is_zero()) {
            return Err(text.error_at(duration.span(), "duration must be more than zero"));
        }
        Ok(Load {
            duration: self.duration.as_ref().map(|time| time.get_ref().0),
            count: self.count.map(|count| count.0),
            warmup: self.warmup.map(|time| time.0),
            drain: self.drain.map(|time| time.0),
            rate: self.rate.as_ref().map(|rate| rate.get_ref().0),
            phases: self.phases(phases, text)?,
            arrival: self.arrival(text)?,
            publishers: self.publishers.map(|count| count.0 as usize),
            consumers: self.consumers.map(|count| count.0 as usize),
            workers: self.workers.map(|count| count.0 as usize),
            size: self.size.map(|size| size.0 as usize),
            churn: self.churn.map(|rate| rate.0),
            max_p99: self.max_p99.map(|time| time.0),
            min_rate: self.min_rate.map(|rate| rate.0),
            max_dropped: self.max_dropped,
        })
    }

    fn phases(&self, tables: &[PhaseTable], text: &Text) -> Result<Vec<Phase>> {
        let Some(last) = tables.last() else { return Ok(Vec::new()) };
        if let Some(span) = self.rate.as_ref().map(Spanned::span).or(self.duration.as_ref().map(Spanned::span)) {
            return Err(text.error_at(span, "phases take the place of rate and duration in [load]"));
        }
        let phase = |table: &PhaseTable| Phase { rate: table.rate.0, duration: table.duration.get_ref().0 };
        let phases: Vec<_> = tables.iter().map(phase).collect();
        let blamed = tables.iter().find(|table| phase(table).duration.is_zero()).unwrap_or(last);
        Phase::check_all(&phases).map_err(|cause| text.error_at(blamed.duration.span(), cause))?;
        Ok(phases)
    }

    fn arrival(&self, text: &Text) -> Result<Arrival> {
        match (self.arrival.as_ref().map(|name| (*name.get_ref(), name.span())), &self.burst) {
            (None | Some((ArrivalName::Steady, _)), None) => Ok(Arrival::Steady),
            (Some((ArrivalName::Poisson, _)), None) => Ok(Arrival::Poisson),
            (None | Some((ArrivalName::Burst, _)), Some(size)) => {
                Ok(Arrival::Burst((size.get_ref().0 as u32).try_into()?))
            }
            (Some((ArrivalName::Burst, span)), None) => {
                Err(text.error_at(span, "say how many messages come at once, such as burst = 500"))
            }
            (Some(_), Some(size)) => Err(text.error_at(size.span(), r#"burst goes with arrival = "burst""#)),
        }
    }
}
