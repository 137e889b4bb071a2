//! A run's result on one screen.

use std::fmt::{self, Display, Formatter};

use super::caveats::Caveats;
use super::latency::{ABOUT_LATENCY, ABOUT_UNCORRECTED};
use super::per_queue::{DELAYED, HELD_DEAD_LETTERS, PARKED};
use super::queue_table::QueueTable;
use super::run_result::{HeldBack, Latency, QueueResult, RunResult, list_counts};
use crate::support::provenance::Provenance;
use crate::support::terminal::{Palette, Tone, clip, counted, escape, thousands};
use crate::support::units::{nanoseconds, seconds, short};

/// How many entries of each list are shown, and how many characters of each name.
const SHOWN: usize = 3;
const NAME_WIDTH: usize = 40;
const QUEUES_SHOWN: usize = 6;

pub const ABOUT_COPIES: &str = "a message makes one copy for each queue that it reaches";
pub const IN_PROCESS: &str = "In-process rates do not predict a broker's: measure one with --uri.";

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
        writeln!(f, "{}", QueueTable { queues: &result.per_queue, rows: QUEUES_SHOWN, palette })?;
        write_ending(f, palette, &result.failures, result)
    }
}

pub fn write_warnings(f: &mut Formatter, palette: Palette, warnings: &[String]) -> fmt::Result {
    warnings.iter().try_for_each(|text| writeln!(f, "{} {}", palette.paint(Tone::Warning, "warning:"), escape(text)))
}

pub fn write_failures(f: &mut Formatter, palette: Palette, failures: &[String]) -> fmt::Result {
    failures.iter().try_for_each(|text| writeln!(f, "{} {}", palette.paint(Tone::Bad, "failed:"), escape(text)))
}

/// The source's warnings are left out, because loading the source has printed them.
pub fn write_caveats(f: &mut Formatter, palette: Palette, caveats: &Caveats) -> fmt::Result {
    write_warnings(f, palette, &Vec::from_iter(caveats.not_modelled.iter().map(|it| format!("not modelled: {it}"))))?;
    let label = palette.paint(Tone::Strong, "assumed:");
    caveats.assumptions.iter().try_for_each(|text| writeln!(f, "{label} {}", escape(text)))
}

/// The caveats, the failures, when and where the figures were measured, and for the in-process engine a word on
/// what they are not.
pub fn write_ending(f: &mut Formatter, palette: Palette, failures: &[String], result: &RunResult) -> fmt::Result {
    write_caveats(f, palette, &result.caveats)?;
    write_failures(f, palette, failures)?;
    write_provenance(f, palette, &result.provenance, result.workers.map(|_| IN_PROCESS))
}

/// When and where the figures were measured, and what they do not tell.
pub fn write_provenance(f: &mut Formatter, palette: Palette, origin: &Provenance, caveat: Option<&str>) -> fmt::Result {
    writeln!(f, "{}", palette.paint(Tone::Faint, escape(&format!("Measured {origin}."))))?;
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
        write!(f, "{}: {}", escape(&result.describe_target()), result.describe_load())
    }
}

impl Summary<'_> {
    fn figures(&self, f: &mut Formatter) -> fmt::Result {
        let Self { result, palette } = *self;
        let rate = |rate: f64| palette.paint(Tone::Strong, format!("{}/s", short(rate)));
        let seconds = seconds(result.seconds);
        let cores = result.cpu_seconds / result.seconds;
        let published = thousands(result.published);
        let messages =
            format!("{:<8} {published} in {seconds}, using {cores:.1} cores", rate(result.messages_per_second));
        write_rows(f, "Messages", [messages])?;

        let fan_out = result.copies.expected as f64 / result.published.max(1) as f64;
        let delivered = thousands(result.copies.received());
        write_rows(
            f,
            "Deliveries",
            [format!(
                "{:<8} {delivered}; a message reaches {fan_out:.2} queues on average",
                rate(result.deliveries_per_second)
            )],
        )?;
        write_rows(f, "Latency", self.latency())?;
        if let Some(uncorrected) = &result.uncorrected_latency_ns {
            let meaning = palette.paint(Tone::Faint, format!("latency {ABOUT_UNCORRECTED}")).to_string();
            write_rows(f, "Uncorrected", [percentiles(uncorrected), meaning])?;
        }
        write_rows(f, "Copies", self.copies())?;
        let churn = result.churn.map(|churn| {
            format!("{} binding changes, {}/s", thousands(churn.changes), short(churn.changes_per_second))
        });
        write_rows(f, "Churn", churn)
    }

    fn latency(&self) -> Vec<String> {
        let latency = &self.result.latency_ns;
        if latency.samples == 0 {
            return vec!["no delivery was timed".into()];
        }
        let meaning = if latency.saturated {
            "under saturation, so mostly time spent in full queues: set a --rate"
        } else {
            ABOUT_LATENCY
        };
        let sampled = match latency.sampled_one_in {
            1 => String::new(),
            one_in => format!("; 1 message in {one_in} timed"),
        };
        vec![percentiles(latency), self.palette.paint(Tone::Faint, format!("{meaning}{sampled}")).to_string()]
    }

    fn copies(&self) -> Vec<String> {
        let copies = &self.result.copies;
        let faults = copies.faults().map(|(name, count)| format!("{} {name}", thousands(count))).join(", ");
        let faults =
            match (copies.fault_count(), copies.gone() + copies.queued + copies.held_dead_letters + copies.delayed) {
                (0, 0) => self.palette.paint(Tone::Good, faults).to_string(),
                (0, _) => faults,
                _ => self.palette.paint(Tone::Bad, faults).to_string(),
            };
        let fates = list_counts([
            ("processed", copies.processed),
            (PARKED, copies.parked),
            ("dropped", copies.dropped),
            ("refused", copies.rejected),
            ("still queued", copies.queued),
            (HELD_DEAD_LETTERS, copies.held_dead_letters),
            (DELAYED, copies.delayed),
            ("unconfirmed", copies.unconfirmed),
        ]);
        let is_eventful = copies.processed != copies.expected || copies.dead_lettered > 0;
        let dead_letters = (copies.dead_lettered > 0)
            .then(|| format!("; {} on the way", counted(copies.dead_lettered as usize, "dead letter")));
        let fates = is_eventful.then(|| fates + &dead_letters.unwrap_or_default());
        fates.into_iter().chain([faults, self.palette.paint(Tone::Faint, ABOUT_COPIES).to_string()]).collect()
    }

    fn rankings(&self, f: &mut Formatter) -> fmt::Result {
        let result = self.result;
        let share = |part: f64, whole: f64| format!("{:.1}%", 100.0 * part / whole);
        let delivered = result.copies.delivered as f64;
        let hottest = queue_list(&result.hottest_queues, |queue| share(queue.copies.delivered as f64, delivered));
        write_rows(f, "Hottest", hottest.map(|list| list + " of the deliveries"))?;
        let deepest = queue_list(&result.deepest_queues, |queue| thousands(queue.peak_depth));
        write_rows(f, "Deepest", deepest.map(|list| list + " waiting at the peak"))?;

        let held = result.held_back.iter().filter(|held| held.seconds >= result.seconds / 1000.0).take(2);
        let held = held.map(|HeldBack { cause, seconds, engine_only }| {
            let aside = if *engine_only { " (RabbitMQ would not wait)" } else { "" };
            format!("publishers waited {} of the time: {}{aside}", share(*seconds, result.seconds), clip(cause, 60))
        });
        write_rows(f, "Waiting", held)?;

        if result.unroutable > 0 {
            let unroutable = share(result.unroutable as f64, result.published as f64);
            let keys = result.unroutable_keys.iter().take(SHOWN).map(|key| {
                format!("{} to {} ({})", name(&key.routing_key), name(&key.exchange), thousands(key.messages))
            });
            let total = format!("{} messages ({unroutable}), most often:", thousands(result.unroutable));
            write_rows(f, "Unroutable", [total].into_iter().chain(keys))?;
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
        write_rows(f, "Bindings", [total].into_iter().chain(idle))
    }
}

/// Lines beside a label. With no lines, there is no label either.
pub fn write_rows(f: &mut Formatter, label: &str, lines: impl IntoIterator<Item = String>) -> fmt::Result {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(lines).try_for_each(|(label, line)| writeln!(f, "  {label:<12}{line}"))
}

fn percentiles(latency: &Latency) -> String {
    let figures = [("p50", latency.p50), ("p99", latency.p99), ("p99.9", latency.p999), ("max", latency.max)];
    figures.map(|(name, ns)| format!("{name} {}", nanoseconds(ns as f64))).join("   ")
}

fn name(text: &str) -> String {
    format!("\"{}\"", clip(text, NAME_WIDTH))
}

fn queue_list(queues: &[QueueResult], figure: impl Fn(&QueueResult) -> String) -> Option<String> {
    let entries = queues.iter().take(SHOWN).map(|queue| format!("{} {}", clip(&queue.name, 24), figure(queue)));
    (!queues.is_empty()).then(|| entries.collect::<Vec<_>>().join(", "))
}
