//! The findings of a whole source, and how they are printed.
//!
//! `baseline` leaves out the findings that are known already, and `locate` gives the rest a file and a line. Then
//! `text`, `github` or `markdown` prints them, or they are printed as JSON.

mod baseline;
mod github;
mod locate;
mod markdown;
mod text;

use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;

pub(super) use self::baseline::Baseline;
use super::finding::{Finding, Severity};
use crate::input::files::DefinitionsFile;
use crate::routing::describe;
use crate::support::terminal::{self, counted, escape, quote, thousands};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum Format {
    /// For a terminal
    #[default]
    Text,
    /// The same as --json
    Json,
    /// Annotations for a pull request, from a step of GitHub Actions
    Github,
    /// A comment for a pull request
    Markdown,
}

#[derive(Default, Serialize)]
pub(super) struct Report<'a> {
    pub errors: usize,
    pub warnings: usize,
    pub notes: usize,
    /// How many findings `--baseline` left out.
    pub baselined: usize,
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
    /// `None` for standard input, and where the source is no file.
    file: Option<Arc<str>>,
    line: Option<usize>,
}

impl<'a> Located<'a> {
    pub fn new(finding: Finding, vhost: Option<&'a str>) -> Self {
        Self { finding, vhost, file: None, line: None }
    }

    /// `orders.yaml:12`, or `line 12` of standard input.
    fn place(&self) -> Option<String> {
        let line = self.line?;
        Some(self.file.as_ref().map_or_else(|| format!("line {line}"), |file| format!("{}:{line}", escape(file))))
    }

    /// The message that shows the mistake, and what has to happen to it first.
    fn example(&self) -> Option<String> {
        let published = describe::message(self.finding.example.as_ref()?).to_string();
        let deaths = self.finding.deaths.iter().map(|death| describe::death(&death.queue, death.reason));
        Some([published].into_iter().chain(deaths).collect::<Vec<_>>().join(", "))
    }
}

impl<'a> Report<'a> {
    /// Puts the findings in order, and counts them.
    pub fn tally(&mut self) {
        self.findings.sort_by_key(|located| located.finding.rank());
        let count = |severity| self.findings.iter().filter(|located| located.finding.severity == severity).count();
        [self.errors, self.warnings, self.notes] = [Severity::Error, Severity::Warning, Severity::Note].map(count);
    }

    pub fn leave_out(&mut self, baseline: Baseline) {
        self.baselined = baseline.remove_from(&mut self.findings);
    }

    /// Gives each finding its file and its line. `is_nameless` tells that the file names no vhost.
    pub fn locate(&mut self, file: &DefinitionsFile, is_nameless: bool) {
        locate::findings(&mut self.findings, file, is_nameless);
    }

    pub fn print(&self, format: Format, shown_per_rule: usize) -> io::Result<()> {
        let mut out = terminal::stdout();
        match format {
            Format::Json => return terminal::print_json(self),
            Format::Text => text::write(&mut out, self, shown_per_rule)?,
            Format::Github => github::write(&mut out, self)?,
            Format::Markdown => markdown::write(&mut out, self, shown_per_rule)?,
        }
        out.flush()
    }

    /// The findings of each rule and severity: the first few, and a sentence that counts the rest if there are more.
    fn by_rule(&self, shown: usize) -> impl Iterator<Item = (&[Located<'a>], Option<String>)> {
        self.findings.chunk_by(|a, b| a.finding.rank() == b.finding.rank()).map(move |alike| {
            let (first, rest) = alike.split_at(shown.min(alike.len()));
            let more = format!("{} more like these; --all or --json lists them", thousands(rest.len() as u64));
            (first, (!rest.is_empty()).then_some(more))
        })
    }

    /// ` in vhost "shop"`, or nothing if only one vhost was checked.
    fn in_vhost(&self, located: &Located<'_>) -> String {
        located.vhost.filter(|_| self.vhosts > 1).map(|vhost| format!(" in vhost {}", quote(vhost))).unwrap_or_default()
    }

    fn summary(&self) -> String {
        let mut summary = match self.errors + self.warnings {
            0 if self.baselined > 0 => "No new mistakes found".into(),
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
        if self.baselined > 0 {
            summary += &format!("; {} in the baseline", counted(self.baselined, "finding"));
        }
        summary + "."
    }
}
