//! The findings as Markdown, for a comment on a pull request or the summary of a job.

use std::io::{self, Write};

use super::Report;
use crate::analysis::check::finding::Finding;

pub(super) fn write(out: &mut impl Write, report: &Report<'_>, shown_per_rule: usize) -> io::Result<()> {
    writeln!(out, "### leveret check\n\n{}\n", report.summary())?;
    for (shown, more) in report.by_rule(shown_per_rule) {
        let Finding { rule, severity, .. } = shown[0].finding;
        let label = format!("- **{}** `{rule}`", severity.name());
        for located in shown {
            let place = located.place().map(|place| format!(" at {place}")).unwrap_or_default();
            let text = format!("{}{place}: {}", report.in_vhost(located), located.finding.message);
            writeln!(out, "{label}{}", inert(&text))?;
            if let Some(example) = located.example() {
                writeln!(out, "  - Example: {}", inert(&example))?;
            }
            writeln!(out, "  - Fix: {}", inert(&located.finding.remedy))?;
        }
        if let Some(more) = more {
            writeln!(out, "{label}: {more}")?;
        }
    }
    if !report.assumptions.is_empty() {
        writeln!(out, "\n<details><summary>What was assumed, or not checked</summary>\n")?;
        for assumption in &report.assumptions {
            writeln!(out, "- {}", inert(assumption))?;
        }
        writeln!(out, "\n</details>")?;
    }
    Ok(())
}

/// `text` as Markdown that shows just that text, when it follows something else on a line.
fn inert(text: &str) -> String {
    let mut markdown = String::with_capacity(text.len());
    for character in text.chars() {
        if "\\`*_[]<>&|~$".contains(character) {
            markdown.push('\\');
        }
        markdown.push(character);
        // A backslash does not keep GitHub from notifying `@name` or linking `#1`, but a comment in between does.
        if "@#".contains(character) {
            markdown.push_str("<!---->");
        }
    }
    markdown.replace("://", ":<!---->//").replace("www.", "www<!---->.")
}
