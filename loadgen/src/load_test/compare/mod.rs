//! `leveret compare` shows two saved results side by side.
//!
//! `saved` reads each file and notes what makes the two hard to compare. `figures` picks the figures to show, and knows
//! for each whether higher or lower is better.

mod figures;
mod saved;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::figures::{Row, Verdict};
use self::saved::Saved;
use crate::support::terminal::{self, Palette, Tone, counted, escape};

const EXAMPLES: &str = "\
Examples:
  leveret run definitions.json -r 100k --json > before.json
  leveret compare before.json after.json
  leveret compare before.json after.json --threshold 25%

A regression exits 1: a rate that fell, or a time, size or share of drops that rose, by more than the threshold.";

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
    /// How much worse a figure of B may be
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = parse_percent)]
    threshold: f64,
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
    regressions: Vec<&'a str>,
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

    let warnings = saved::caveats(&a, &b);
    warnings.iter().for_each(terminal::warn);
    let rows = figures::rows(&a, &b, args.threshold / 100.0);
    let regressions: Vec<_> = rows.iter().filter(|row| row.verdict == Verdict::Worse).map(|row| &*row.field).collect();
    let status = if regressions.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };

    if args.json {
        let ratios = figures::ratios(&a, &b);
        let threshold_percent = args.threshold;
        terminal::print_json(&Report { kind: a_kind, threshold_percent, ratios, regressions, warnings: &warnings })?;
    } else {
        print([&a, &b], &rows, regressions.len(), args.threshold)?;
    }
    Ok(status)
}

fn print([a, b]: [&Saved; 2], rows: &[Row], regressions: usize, threshold: f64) -> io::Result<()> {
    let (mut out, palette) = (terminal::stdout(), Palette::stdout());
    let width = rows.iter().map(|row| row.field.len()).max().unwrap_or(0);
    writeln!(out, "A: {}\nB: {}\n", escape(&a.name), escape(&b.name))?;
    let heading = format!("{:width$}  {:>9}  {:>9}  {:>7}", "", "A", "B", "B ÷ A");
    writeln!(out, "{}", palette.paint(Tone::Strong, heading))?;

    for row in rows {
        let [a, b] = row.values.map(|value| value.map_or("none".into(), row.format));
        let ratio = row.ratio().map_or("-".into(), |ratio| format!("{ratio:.2}"));
        write!(out, "{:width$}  {a:>9}  {b:>9}  {ratio:>7}", row.field)?;
        match row.verdict {
            Verdict::Worse => writeln!(out, "  {}", palette.paint(Tone::Bad, "regression")),
            Verdict::Better => writeln!(out, "  {}", palette.paint(Tone::Good, "better")),
            Verdict::NotJudged(why) => writeln!(out, "  {}", palette.paint(Tone::Faint, format!("not judged: {why}"))),
            Verdict::Same => writeln!(out),
        }?;
    }

    let found = if regressions == 0 { "No regression".into() } else { counted(regressions, "regression") };
    writeln!(out, "\n{found} past {threshold}%.")?;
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
