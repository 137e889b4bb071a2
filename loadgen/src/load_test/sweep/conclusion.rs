//! What a sweep's points add up to: its answer, its warnings and its failures.

use super::result::{SweepResult, Vary, is_sustained};
use crate::load_test::results::{RunResult, Shortfall};
use crate::support::units::{nanoseconds, short};

impl SweepResult {
    /// The point with the highest fixed rate that was sustained.
    pub(super) fn best_point(&self) -> Option<usize> {
        let sustained = self.points.iter().enumerate().filter(|(_, point)| is_sustained(point));
        let rates = sustained.filter_map(|(index, point)| Some((index, point.rate?)));
        rates.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
    }

    pub(super) fn conclude(&mut self, min_rate: Option<f64>) {
        let best = self.best_point().and_then(|best| self.points[best].rate);
        let failed_above = |point: &RunResult| point.rate > best && !point.partial;
        self.max_sustained_rate = best;
        self.at_least = self.vary == Vary::Rate && best.is_some() && !self.points.iter().any(failed_above);
        let telling = self.confirmation.as_ref().or(self.points.last());
        self.per_queue = telling.map(|run| run.per_queue.clone()).unwrap_or_default();
        self.caveats = telling.map(|run| run.caveats.clone()).unwrap_or_default();

        // Passing a limit is how a sweep of rates finds its answer, so there only faults fail a point.
        for (&value, point) in self.values.iter().zip(&self.points) {
            let faulty = point.copies.fault_count() > 0 || point.partial;
            let failures = point.failures.iter().filter(|_| faulty || self.vary != Vary::Rate);
            self.failures.extend(failures.map(|failure| format!("at {}: {failure}", short(value))));
        }
        if !self.partial {
            self.warnings = self.gather_warnings();
            self.failures.extend(self.missed_limit(min_rate).filter(|_| self.vary == Vary::Rate));
        }
    }

    /// Those that every point gave. If no rate was held, the other ones of the lowest rate say why.
    fn gather_warnings(&self) -> Vec<String> {
        let lowest = self.values.iter().zip(&self.points).min_by(|a, b| a.0.total_cmp(b.0));
        let Some((&value, lowest)) = lowest else { return Vec::new() };
        let is_common = |warning: &String| self.points.iter().all(|point| point.warnings.contains(warning));
        let (mut warnings, others): (Vec<_>, Vec<_>) = lowest.warnings.iter().cloned().partition(is_common);
        if self.vary == Vary::Rate && self.max_sustained_rate.is_none() {
            warnings.extend(others.iter().map(|warning| format!("at {}: {warning}", short(value))));
        }
        warnings
    }

    /// How the answer to a sweep of rates falls short of the limits, if it does.
    fn missed_limit(&self, min_rate: Option<f64>) -> Option<String> {
        let drops = |point: &RunResult| point.shortfall == Some(Shortfall::Drops);
        Some(match (self.max_sustained_rate, self.max_p99_ns, min_rate) {
            (None, None, _) if self.points.iter().any(drops) => {
                "no rate was held without dropping more copies than --max-dropped allows".into()
            }
            (_, _, Some(_)) if self.points.iter().all(|point| point.copies.expected == 0) => {
                "nothing was routed, which is below any --min-rate".into()
            }
            (None, Some(limit), _) => format!("no rate was held with p99 within {}", nanoseconds(limit as f64)),
            (best, _, Some(least)) if best.unwrap_or(0.0) < least => {
                format!("no rate of {} messages a second or more was sustained", short(least))
            }
            _ => return None,
        })
    }
}
