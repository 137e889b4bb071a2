//! A run's result on one screen.

use std::fmt::{self, Display, Formatter};

use super::result::{QueueResult, RunResult};
use crate::terminal::{Palette, Tone, clip, counted, escape, thousands};
use crate::units::{nanoseconds, short};

/// How many entries of each list are shown, and how many characters of each name.
const SHOWN: usize = 3;
const NAME_WIDTH: usize = 40;

pub struct Summary<'a> {
    pub result: &'a RunResult,
    pub palette: Palette,
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { result, palette } = *self;
        write_warnings(f, palette, &result.warnings)?;
        writeln!(f, "{}\n", Heading { result, palette })?;
        self.figures(f)?;
        self.rankings(f)?;
        writeln!(f)?;
        write_ending(f, palette, &result.failures, result)
    }
}

pub fn write_warnings(f: &mut Formatter, palette: Palette, warnings: &[String]) -> fmt::Result {
    warnings.iter().try_for_each(|text| writeln!(f, "{} {}", palette.paint(Tone::Warning, "warning:"), escape(text)))
}

/// The failures, and for the in-process engine a word on what its figures are not.
pub fn write_ending(f: &mut Formatter, palette: Palette, failures: &[String], result: &RunResult) -> fmt::Result {
    for failure in failures {
        writeln!(f, "{} {}", palette.paint(Tone::Bad, "failed:"), escape(failure))?;
    }
    let caveat = result.workers.map(|_| "In-process rates do not predict a broker's: measure one with --uri.");
    caveat.map_or(Ok(()), |caveat| writeln!(f, "{}", palette.paint(Tone::Faint, caveat)))
}

/// What was tested, and with what, in two lines.
struct Heading<'a> {
    result: &'a RunResult,
    palette: Palette,
}

impl Display for Heading<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { result, palette } = *self;
        let sizes = [(result.exchanges, "exchange"), (result.queues, "queue"), (result.bindings, "binding")];
        let sizes = sizes.map(|(count, noun)| counted(count as usize, noun)).join(", ");
        writeln!(f, "{}: {sizes}", palette.paint(Tone::Strong, escape(&result.source)))?;
        let threads =
            [(Some(result.publishers), "publisher"), (result.workers, "worker"), (Some(result.consumers), "consumer")];
        let threads: Vec<_> = threads.into_iter().filter_map(|(count, noun)| Some(counted(count?, noun))).collect();
        let pace = result.rate.map_or("flat out".into(), |rate| format!("{}/s", short(rate)));
        write!(
            f,
            "{}: {}, {}-byte payloads, {pace}",
            escape(&result.target),
            threads.join(", "),
            thousands(result.size as u64)
        )
    }
}

impl Summary<'_> {
    fn figures(&self, f: &mut Formatter) -> fmt::Result {
        let Self { result, palette } = *self;
        let rate = |rate: f64| palette.paint(Tone::Strong, format!("{}/s", short(rate)));
        let seconds = nanoseconds(result.seconds * 1e9);
        let cores = result.cpu_seconds / result.seconds;
        let published = thousands(result.published);
        let messages =
            format!("{:<8} {published} in {seconds}, using {cores:.1} cores", rate(result.messages_per_second));
        self.rows(f, "Messages", [messages])?;

        let fan_out = result.copies.expected as f64 / result.published.max(1) as f64;
        let delivered = thousands(result.copies.delivered);
        self.rows(
            f,
            "Deliveries",
            [format!("{:<8} {delivered}, fan-out {fan_out:.2}", rate(result.deliveries_per_second))],
        )?;
        self.rows(f, "Latency", self.latency())?;
        self.rows(f, "Copies", self.copies())?;
        let churn = result.churn.map(|churn| {
            format!("{} binding changes, {}/s", thousands(churn.changes), short(churn.changes_per_second))
        });
        self.rows(f, "Churn", churn)
    }

    fn latency(&self) -> Vec<String> {
        let latency = &self.result.latency_ns;
        if latency.samples == 0 {
            return vec!["no delivery was timed".into()];
        }
        let figures = [("p50", latency.p50), ("p99", latency.p99), ("p99.9", latency.p999), ("max", latency.max)];
        let figures = figures.map(|(name, ns)| format!("{name} {}", nanoseconds(ns as f64))).join("   ");
        let meaning =
            if latency.saturated { "queueing under saturation: set a --rate" } else { "from when each was due" };
        let sampled = match latency.sampled_one_in {
            1 => String::new(),
            one_in => format!("; 1 message in {one_in} timed"),
        };
        vec![figures, self.palette.paint(Tone::Faint, format!("{meaning}{sampled}")).to_string()]
    }

    fn copies(&self) -> Vec<String> {
        let copies = &self.result.copies;
        let list = |counts: &[(&str, u64)]| {
            counts.iter().map(|&(name, count)| format!("{} {name}", thousands(count))).collect::<Vec<_>>().join(", ")
        };
        let tone = if copies.fault_count() == 0 { Tone::Good } else { Tone::Bad };
        let mut others =
            vec![("dropped", copies.dropped), ("rejected", copies.rejected), ("unconfirmed", copies.unconfirmed)];
        others.retain(|&(_, count)| count > 0);
        let others = (!others.is_empty()).then(|| format!("{} of {}", list(&others), thousands(copies.expected)));
        [self.palette.paint(tone, list(&copies.faults())).to_string()].into_iter().chain(others).collect()
    }

    fn rankings(&self, f: &mut Formatter) -> fmt::Result {
        let result = self.result;
        let share = |part: f64, whole: f64| format!("{:.1}%", 100.0 * part / whole);
        let delivered = result.copies.delivered as f64;
        let hottest = queue_list(&result.hottest_queues, |queue| share(queue.copies.delivered as f64, delivered));
        self.rows(f, "Hottest", hottest)?;
        self.rows(f, "Deepest", queue_list(&result.deepest_queues, |queue| thousands(queue.peak_depth)))?;

        let held = result.held_back.iter().filter(|held| held.seconds >= result.seconds / 1000.0).take(2);
        let held =
            held.map(|held| format!("{} of the time: {}", share(held.seconds, result.seconds), clip(&held.cause, 60)));
        self.rows(f, "Held back", held)?;

        if result.unroutable > 0 {
            let unroutable = share(result.unroutable as f64, result.published as f64);
            let keys = result.unroutable_keys.iter().take(SHOWN).map(|key| {
                format!("{} to {} ({})", name(&key.routing_key), name(&key.exchange), thousands(key.messages))
            });
            let total = format!("{} messages ({unroutable}), most often:", thousands(result.unroutable));
            self.rows(f, "Unroutable", [total].into_iter().chain(keys))?;
        }

        let idle = result.bindings_never_hit.iter().take(SHOWN).map(|binding| {
            let test = if binding.arguments.is_empty() {
                name(&binding.routing_key)
            } else {
                clip(&binding.arguments, NAME_WIDTH)
            };
            format!("{} -> {} by {test}", name(&binding.source), name(&binding.destination))
        });
        let total = match result.bindings - result.bindings_hit {
            0 => format!("all {} hit", thousands(result.bindings)),
            never => format!("{} of {} never hit, such as:", thousands(never), thousands(result.bindings)),
        };
        self.rows(f, "Bindings", [total].into_iter().chain(idle))
    }

    /// Lines beside a label. With no lines, there is no label either.
    fn rows(&self, f: &mut Formatter, label: &str, lines: impl IntoIterator<Item = String>) -> fmt::Result {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        labels.zip(lines).try_for_each(|(label, line)| writeln!(f, "  {label:<12}{line}"))
    }
}

fn name(text: &str) -> String {
    format!("\"{}\"", clip(text, NAME_WIDTH))
}

fn queue_list(queues: &[QueueResult], figure: impl Fn(&QueueResult) -> String) -> Option<String> {
    let entries = queues.iter().take(SHOWN).map(|queue| format!("{} {}", clip(&queue.name, 24), figure(queue)));
    (!queues.is_empty()).then(|| entries.collect::<Vec<_>>().join(", "))
}
