//! A sweep as a table, with each point's latency drawn beside its throughput.

use std::fmt::{self, Display, Formatter};

use super::result::{ABOUT_HOLDING, SweepResult, Vary, is_sustained, remark};
use crate::load_test::results::{RunResult, write_ending, write_warnings};
use crate::support::terminal::{Palette, Tone, escape};
use crate::support::units::{nanoseconds, seconds, short};

/// The bars' scale is logarithmic: this many characters for each power of ten above 100 ns, up to 10 s.
const PER_DECADE: f64 = 3.0;
const BAR_WIDTH: usize = 24;

pub struct Table<'a> {
    pub result: &'a SweepResult,
    pub palette: Palette,
}

impl Display for Table<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { result, palette } = *self;
        write_warnings(f, palette, &result.warnings)?;
        let Some(first) = result.points.first() else { return Ok(()) };
        let flat_out = result.flat_out_rate.map(|rate| format!(", {} messages/s flat out", short(rate)));
        let source = palette.paint(Tone::Strong, escape(&result.source));
        writeln!(f, "{source} on {}{}\n", escape(&first.describe_target()), flat_out.unwrap_or_default())?;

        let varied = match result.vary {
            Vary::Rate => "rate",
            Vary::Workers => "workers",
            Vary::Size => "size",
        };
        writeln!(f, "{varied:>8} {:>11} {:>9} {:>9}  █ p50 ░ p99, log scale", "messages/s", "p50", "p99")?;
        for (&value, point) in result.values.iter().zip(&result.points) {
            let [p50, p99] = [point.latency_ns.p50, point.latency_ns.p99].map(|ns| nanoseconds(ns as f64));
            let tone = if is_sustained(point) { Tone::Good } else { Tone::Bad };
            let drawn = palette.paint(tone, format!("{} {}", bar(point), remark(point)).trim_end().to_owned());
            writeln!(f, "{:>8} {:>11} {p50:>9} {p99:>9}  {drawn}", short(value), short(point.messages_per_second))?;
        }
        if result.points.iter().any(|point| point.rate.is_some()) {
            writeln!(f, "{}", palette.paint(Tone::Faint, ABOUT_HOLDING))?;
        }
        writeln!(f)?;

        if let Some(answer) = result.answer() {
            let limit = result.max_p99_ns.map(|limit| format!(" with p99 within {}", nanoseconds(limit as f64)));
            let rate = palette.paint(Tone::Strong, format!("{answer} messages/s"));
            let confirmed =
                result.confirmation.as_ref().map(|run| format!(", confirmed over {}", seconds(run.seconds)));
            writeln!(f, "Highest rate held{}: {rate}{}", limit.unwrap_or_default(), confirmed.unwrap_or_default())?;
        } else if result.vary == Vary::Rate {
            writeln!(f, "{}", palette.paint(Tone::Bad, "No rate was held."))?;
        } else if first.latency_ns.saturated {
            writeln!(f, "Flat out, latency is only the time spent in queues that are kept full: set a --rate.")?;
        }
        write_ending(f, palette, &result.failures, first)
    }
}

fn bar(point: &RunResult) -> String {
    let length = |ns: u64| ((((ns as f64).log10() - 2.0) * PER_DECADE).round() as usize).min(BAR_WIDTH);
    let (p50, p99) = (length(point.latency_ns.p50), length(point.latency_ns.p99));
    "█".repeat(p50) + &"░".repeat(p99 - p50)
}
