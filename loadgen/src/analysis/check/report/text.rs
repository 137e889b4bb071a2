//! The findings for a terminal, laid out as a compiler lays out its errors.

use std::io::{self, Write};

use super::Report;
use crate::analysis::check::finding::{Finding, Severity};
use crate::support::terminal::{Palette, Tone};

pub(super) fn write(out: &mut impl Write, report: &Report<'_>, shown_per_rule: usize) -> io::Result<()> {
    let palette = Palette::stdout();
    for (shown, more) in report.by_rule(shown_per_rule) {
        let Finding { rule, severity, .. } = shown[0].finding;
        let tone = match severity {
            Severity::Error => Tone::Bad,
            Severity::Warning => Tone::Warning,
            Severity::Note => Tone::Strong,
        };
        let label = palette.paint(tone, format!("{}[{rule}]", severity.name()));
        for located in shown {
            writeln!(out, "{label}{}: {}", report.in_vhost(located), located.finding.message)?;
            if let Some(place) = located.place() {
                writeln!(out, "  {} {place}", palette.paint(Tone::Strong, "at:"))?;
            }
            if let Some(example) = located.example() {
                writeln!(out, "  {} {example}", palette.paint(Tone::Strong, "example:"))?;
            }
            writeln!(out, "  {} {}\n", palette.paint(Tone::Strong, "fix:"), located.finding.remedy)?;
        }
        if let Some(more) = more {
            writeln!(out, "{label}: {more}\n")?;
        }
    }
    for assumption in &report.assumptions {
        writeln!(out, "{assumption}")?;
    }
    writeln!(out, "{}", report.summary())
}
