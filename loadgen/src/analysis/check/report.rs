//! The findings of a whole file, and how they are printed.

use std::io::{self, Write};

use serde::Serialize;

use super::finding::{Finding, Severity};
use crate::routing::describe;
use crate::support::terminal::{self, Palette, Tone, counted, quote, thousands};

#[derive(Default, Serialize)]
pub(super) struct Report<'a> {
    pub errors: usize,
    pub warnings: usize,
    pub notes: usize,
    /// The version that the file was judged for.
    pub rabbitmq: Option<&'static str>,
    pub vhosts: usize,
    pub queues: usize,
    pub bindings: usize,
    pub messages: usize,
    /// What the check has assumed or left out, as sentences.
    pub assumptions: Vec<String>,
    pub findings: Vec<Located<'a>>,
}

#[derive(Serialize)]
pub(super) struct Located<'a> {
    #[serde(flatten)]
    pub finding: Finding,
    /// `None` if it is about the file as a whole.
    pub vhost: Option<&'a str>,
}

impl Report<'_> {
    /// Puts the findings in order, and counts them.
    pub fn tally(&mut self) {
        self.findings.sort_by_key(|located| located.finding.rank());
        let count = |severity| self.findings.iter().filter(|located| located.finding.severity == severity).count();
        [self.errors, self.warnings, self.notes] = [Severity::Error, Severity::Warning, Severity::Note].map(count);
    }

    pub fn print(&self, shown_per_rule: usize) -> io::Result<()> {
        let (mut out, palette) = (terminal::stdout(), Palette::stdout());
        for alike in self.findings.chunk_by(|a, b| a.finding.rank() == b.finding.rank()) {
            let Finding { rule, severity, .. } = alike[0].finding;
            let label = match severity {
                Severity::Error => palette.paint(Tone::Bad, format!("error[{rule}]")),
                Severity::Warning => palette.paint(Tone::Warning, format!("warning[{rule}]")),
                Severity::Note => palette.paint(Tone::Strong, format!("note[{rule}]")),
            };
            for Located { finding, vhost } in alike.iter().take(shown_per_rule) {
                let place = vhost.filter(|_| self.vhosts > 1).map(|vhost| format!(" in vhost {}", quote(vhost)));
                writeln!(out, "{label}{}: {}", place.unwrap_or_default(), finding.message)?;
                if let Some(example) = example(finding) {
                    writeln!(out, "  {} {example}", palette.paint(Tone::Strong, "example:"))?;
                }
                writeln!(out, "  {} {}\n", palette.paint(Tone::Strong, "fix:"), finding.remedy)?;
            }
            if alike.len() > shown_per_rule {
                let more = thousands((alike.len() - shown_per_rule) as u64);
                writeln!(out, "{label}: {more} more like these; --all or --json lists them\n")?;
            }
        }
        for assumption in &self.assumptions {
            writeln!(out, "{assumption}")?;
        }
        writeln!(out, "{}.", self.summary())?;
        out.flush()
    }

    fn summary(&self) -> String {
        let mut summary = match self.errors + self.warnings {
            0 => "No mistakes found".into(),
            _ => format!("{} and {}", counted(self.errors, "error"), counted(self.warnings, "warning")),
        };
        if self.vhosts > 0 {
            summary += &format!(" in {} and {}", counted(self.queues, "queue"), counted(self.bindings, "binding"));
        }
        if self.messages > 0 {
            summary += &format!(", with {}", counted(self.messages, "message"));
        }
        if self.notes > 0 {
            summary += &format!("; {}", counted(self.notes, "note"));
        }
        summary
    }
}

fn example(finding: &Finding) -> Option<String> {
    let published = describe::message(finding.example.as_ref()?).to_string();
    let deaths = finding.deaths.iter().map(|death| describe::death(&death.queue, death.reason));
    Some([published].into_iter().chain(deaths).collect::<Vec<_>>().join(", "))
}
