//! The findings as workflow commands, which GitHub Actions turns into annotations on a pull request.
//!
//! The runner acts on what a step prints, so no name from a topology may end a command or start another.

use std::io::{self, Write};

use super::Report;
use crate::analysis::check::finding::{Finding, Severity};
use crate::support::terminal::escape;

pub(super) fn write(out: &mut impl Write, report: &Report<'_>) -> io::Result<()> {
    for located in &report.findings {
        let Finding { rule, severity, message, remedy, .. } = &located.finding;
        let command = if *severity == Severity::Note { "notice" } else { severity.name() };
        write!(out, "::{command} ")?;
        if let Some(file) = &located.file {
            write!(out, "file={},", property(file))?;
            located.line.map_or(Ok(()), |line| write!(out, "line={line},"))?;
        }
        // The step's log shows only the text, so the text gives the place too.
        let place = located.place().map(|place| format!("{place}: ")).unwrap_or_default();
        let example = located.example().map(|example| format!("\nexample: {example}")).unwrap_or_default();
        let text = format!("{place}{message}{example}\nfix: {remedy}");
        writeln!(out, "title={}::{}", property(&format!("{rule}{}", report.in_vhost(located))), data(&text))?;
    }
    for assumption in &report.assumptions {
        // The runner also takes an older form of command, anywhere in a line that is no command itself.
        writeln!(out, "{}", assumption.replace("##[", "## ["))?;
    }
    writeln!(out, "{}", report.summary())
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&escape(text)).replace(':', "%3A").replace(',', "%2C")
}
