//! `leveret compare` shows two saved results side by side.
//!
//! `saved` reads each file and notes what makes the two hard to compare. `figures` picks the figures to show, and knows
//! for each whether higher or lower is better. `judgement` decides whether a difference is more than noise.

mod figures;
mod judgement;
mod saved;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::figures::{Row, Verdict};
use self::judgement::Tolerance;
use self::saved::{Kind, Saved};
use super::statistics::{FEWEST_ROUNDS, Ratio};
use crate::support::terminal::{self, Palette, Tone, counted, escape};

const EXAMPLES: &str = "\
Examples:
  leveret run definitions.json -r 100k --repeat 16 --json > before.json
  leveret compare before.json after.json
  leveret compare before.json after.json --threshold 25%

A regression exits 1: a rate that fell, or a time, size or share of drops that rose, by more than the threshold,
and by more than the spread of the rounds explains. Single runs have no spread, so they regress only if they are about
twice as bad (a latency ten times), unless you give --threshold.";

const DEFAULT_THRESHOLD_PERCENT: f64 = 10.0;

/// Set two results of run, bench or sweep side by side
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The baseline, as --json printed it
    #[arg(value_name = "A.json")]
    a: PathBuf,
    /// The result to judge against it
    #[arg(value_name = "B.json")]
    b: PathBuf,
    /// How much worse a figure of B may be [default: 10%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    threshold: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let (digits, has_sign) = text.trim().strip_suffix('%').map_or((text, false), |digits| (digits, true));
    match digits.trim().parse::<f64>() {
        Ok(number) if !has_sign && number > 0.0 && number < 1.0 => {
            Err(format!("that could mean {number}% or {:.0}%; add a % sign to say which", number * 100.0))
        }
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
        _ => Err("expected a percentage, such as 10%".into()),
    }
}

#[derive(Serialize)]
struct Report<'a> {
    kind: &'static str,
    threshold_percent: f64,
    /// B ÷ A, for every number that both have and that is not zero in A.
    ratios: BTreeMap<String, f64>,
    /// The confidence intervals of the ratios that were judged, if both results have enough rounds.
    intervals: BTreeMap<&'a str, Ratio>,
    regressions: Vec<&'a str>,
    /// The figures that are worse by more than the threshold, where noise could explain that.
    inconclusive: Vec<&'a str>,
    /// Of A and of B.
    rounds: [usize; 2],
    /// One of the results has too few rounds for a spread.
    single_runs: bool,
    verdict: &'a str,
    warnings: &'a [String],
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let (a, b) = (Saved::read(&args.a)?, Saved::read(&args.b)?);
    let (a_kind, b_kind) = (a.kind.command(), b.kind.command());
    ensure!(
        a.kind == b.kind,
        "{} is a result of `{a_kind}` and {} of `{b_kind}`; compare two of a kind",
        a.name,
        b.name
    );
    let [a_sources, b_sources] = [&a, &b].map(|saved| counted(saved.sources().len(), "source"));
    ensure!(a_sources == b_sources, "{} holds {a_sources} and {} {b_sources}; measure the same ones", a.name, b.name);

    let threshold_percent = args.threshold.unwrap_or(DEFAULT_THRESHOLD_PERCENT);
    let tolerance = Tolerance { threshold: threshold_percent / 100.0, is_chosen: args.threshold.is_some() };
    let rows = figures::rows(&a, &b, tolerance);
    let fields = |verdict| rows.iter().filter(|row| row.verdict == verdict).map(|row| &*row.field).collect::<Vec<_>>();
    let (regressions, inconclusive) = (fields(Verdict::Worse), fields(Verdict::MaybeWorse));
    let status = if regressions.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };

    let mut warnings = saved::caveats(&a, &b);
    if !inconclusive.is_empty() {
        warnings.push(format!("B looks worse in {}, but noise could explain that", inconclusive.join(", ")));
    }
    warnings.iter().for_each(terminal::warn);

    let rounds = [a.rounds(), b.rounds()];
    let single_runs = rounds.iter().any(|&rounds| rounds < FEWEST_ROUNDS);
    let mut verdict = conclusion(regressions.len(), inconclusive.len(), threshold_percent);
    if single_runs {
        verdict = format!("{verdict}\n{}", about_single_runs(a.kind, tolerance));
    }

    if args.json {
        terminal::print_json(&Report {
            kind: a_kind,
            threshold_percent,
            ratios: figures::ratios(&a, &b),
            intervals: rows.iter().filter_map(|row| Some((&*row.field, row.interval?))).collect(),
            regressions,
            inconclusive,
            rounds,
            single_runs,
            verdict: &verdict.replace('\n', " "),
            warnings: &warnings,
        })?;
    } else {
        print([&a, &b], &rows, &verdict)?;
    }
    Ok(status)
}

fn conclusion(regressions: usize, inconclusive: usize, threshold: f64) -> String {
    match (regressions, inconclusive) {
        (0, 0) => format!("No regression past {threshold}%."),
        (0, _) => format!("Inconclusive: {} past {threshold}%, but within the noise.", counted(inconclusive, "figure")),
        _ => format!("{} past {threshold}%.", counted(regressions, "regression")),
    }
}

fn about_single_runs(kind: Kind, tolerance: Tolerance) -> String {
    let rule = if tolerance.is_chosen {
        "--threshold alone decides, and noise can pass it"
    } else {
        "only a figure that is about twice as bad counts, or ten times for a latency"
    };
    let remedy = match kind {
        Kind::Sweep => {
            "A sweep cannot be repeated: compare two of the same, and set --threshold above their difference."
        }
        Kind::Run | Kind::Bench => "Measure both with --repeat 16 for a verdict that the spread supports.",
    };
    format!("Single runs have no spread, so {rule}.\n{remedy}")
}

fn print([a, b]: [&Saved; 2], rows: &[Row], verdict: &str) -> io::Result<()> {
    let (mut out, palette) = (terminal::stdout(), Palette::stdout());
    for (letter, saved) in [("A", a), ("B", b)] {
        let rounds = if saved.rounds() == 1 { "a single run".into() } else { counted(saved.rounds(), "round") };
        let origin = ["date", "broker_version"].map(|field| saved.json[field].as_str());
        let facts: Vec<_> = [Some(&*saved.name), Some(&rounds)].into_iter().chain(origin).flatten().collect();
        writeln!(out, "{letter}: {}", escape(&facts.join(", ")))?;
    }

    let width = rows.iter().map(|row| row.field.len()).max().unwrap_or(0);
    let has_intervals = rows.iter().any(|row| row.interval.is_some());
    let line = |[field, a, b, ratio, range]: [&str; 5]| {
        let range = if has_intervals { format!("  {range:>14}") } else { String::new() };
        format!("{field:width$}  {a:>9}  {b:>9}  {ratio:>7}{range}")
    };
    writeln!(out, "\n{}", palette.paint(Tone::Strong, line(["", "A", "B", "B ÷ A", "99% interval"])))?;

    for row in rows {
        let [a, b] = row.values.map(|value| value.map_or("none".into(), row.format));
        let ratio = row.ratio().map_or("-".into(), |ratio| format!("{ratio:.2}"));
        let range = row.interval.map_or("-".into(), |Ratio { low, high, .. }| format!("{low:.2} to {high:.2}"));
        write!(out, "{}", line([&row.field, &a, &b, &ratio, &range]))?;
        match row.verdict {
            Verdict::Worse => writeln!(out, "  {}", palette.paint(Tone::Bad, "regression")),
            Verdict::MaybeWorse => writeln!(out, "  {}", palette.paint(Tone::Warning, "inconclusive")),
            Verdict::MaybeBetter => writeln!(out, "  {}", palette.paint(Tone::Faint, "inconclusive")),
            Verdict::Better => writeln!(out, "  {}", palette.paint(Tone::Good, "better")),
            Verdict::NotJudged(why) => writeln!(out, "  {}", palette.paint(Tone::Faint, format!("not judged: {why}"))),
            Verdict::Same => writeln!(out),
        }?;
    }
    writeln!(out, "\n{verdict}")?;
    out.flush()
}

#[cfg(test)]
mod tests {
    use super::parse_percent;

    #[test]
    fn a_threshold_is_a_percentage_and_a_bare_fraction_is_ambiguous() {
        assert_eq!(["10%", "25", " 0.5 % ", "0"].map(parse_percent), [10.0, 25.0, 0.5, 0.0].map(Ok));
        assert!(parse_percent("0.1").unwrap_err().contains("0.1% or 10%"));
        assert!(["", "%", "-5%", "NaN", "ten"].into_iter().all(|text| parse_percent(text).is_err()));
    }
}
