//! The parts that every page is made of.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::load_test::results::{ABOUT_COPIES, Caveats, RunResult};
use crate::support::provenance::Provenance;
use crate::support::terminal::{clip, counted, escape};

const STYLE: &str = include_str!("style.css");

/// Where a name is cut, so that a page stays small whatever its names.
pub const LONGEST_NAME: usize = 160;

/// The headline, and whether it is good news.
pub enum Verdict {
    Good(String),
    Doubtful(String),
    Bad(String),
}

impl Verdict {
    /// Good news is in doubt if what was played differs from what RabbitMQ would make of the source.
    pub fn given(self, caveats: &Caveats) -> Self {
        match (self, caveats.not_modelled.len()) {
            (Self::Good(_), ignored @ 1..) => Self::Doubtful(format!("{} not modelled", counted(ignored, "setting"))),
            (Self::Good(_), _) if !caveats.source_warnings.is_empty() => {
                Self::Doubtful("Read the warnings first".into())
            }
            (verdict, _) => verdict,
        }
    }
}

/// What a page is about.
pub struct Subject<'a> {
    pub kind: &'a str,
    pub source: &'a str,
    /// What the messages went through.
    pub target: String,
    /// What its figures do not tell.
    pub caveat: Option<&'a str>,
    pub seed: u64,
    pub provenance: &'a Provenance,
}

impl<'a> Subject<'a> {
    pub fn of_run(kind: &'a str, run: &'a RunResult) -> Self {
        const IN_PROCESS: &str =
            "These are the rates of an in-process engine, with no network or disk. They do not predict a broker’s.";
        let (target, caveat) = (run.describe_target(), run.workers.map(|_| IN_PROCESS));
        Self { kind, source: &run.source, target, caveat, seed: run.seed, provenance: &run.provenance }
    }
}

pub fn document(subject: &Subject, verdict: &Verdict, body: Markup) -> String {
    let (tone, verdict) = match verdict {
        Verdict::Good(text) => ("good", text),
        Verdict::Doubtful(text) => ("warning", text),
        Verdict::Bad(text) => ("error", text),
    };
    let (source, origin) = (clip(subject.source, LONGEST_NAME), subject.provenance);
    let day = origin.date.split('T').next().unwrap_or_default();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (source) " · Leveret " (subject.kind) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    div {
                        p.eyebrow { "Leveret " (subject.kind) " · " (escape(&subject.target)) " · " (day) }
                        h1 { (source) }
                    }
                    p.verdict.(tone) { (verdict) }
                }
                main { (body) }
                footer {
                    p { "Queues count copies: " (ABOUT_COPIES) "." }
                    @if let Some(caveat) = subject.caveat { p { (caveat) } }
                    p { code { (escape(&origin.command.join(" "))) } }
                    p { "Leveret " (origin.leveret_version) " · seed " (subject.seed) " · " (origin) }
                }
            }
        }
    };
    page.into_string()
}

/// What to know before trusting the figures.
pub fn notices(failures: &[String], warnings: &[String], caveats: &Caveats) -> Markup {
    html! {
        @for failure in failures { p.notice.error { (escape(failure)) } }
        @for warning in caveats.source_warnings.iter().chain(warnings) { p.notice.warning { (escape(warning)) } }
        @for setting in &caveats.not_modelled { p.notice.warning { "Not modelled: " (escape(setting)) } }
        @for assumption in &caveats.assumptions { p.notice.assumed { "Assumed: " (escape(assumption)) } }
    }
}

/// A headline figure.
pub fn tile(label: &str, figure: &str, detail: &str) -> Markup {
    html! { div.tile { dt { (label) } dd.figure { (figure) } dd.detail { (detail) } } }
}

/// A user's name or key, with any character that would not show spelt out.
pub fn name(text: &str) -> Markup {
    html! { @if text.is_empty() { span.faint { "(empty)" } } @else { code { (clip(text, LONGEST_NAME)) } } }
}

pub fn exchange_name(text: &str) -> Markup {
    html! { @if text.is_empty() { span.faint { "(default)" } } @else { (name(text)) } }
}

/// A titled table, or nothing if it has no rows. Columns from `first_number` on are set as figures.
pub fn table(
    title: &str,
    headings: impl IntoIterator<Item: AsRef<str>>,
    first_number: usize,
    rows: impl IntoIterator<Item: IntoIterator<Item = Markup>>,
) -> Markup {
    let mut rows = rows.into_iter().peekable();
    html! {
        @if rows.peek().is_some() {
            section.card {
                h2 { (title) }
                div.scroll {
                    table {
                        thead { tr {
                            @for (column, heading) in headings.into_iter().enumerate() {
                                th.number[column >= first_number] { (heading.as_ref()) }
                            }
                        } }
                        tbody { @for row in rows { tr {
                            @for (column, cell) in row.into_iter().enumerate() {
                                td.number[column >= first_number] { (cell) }
                            }
                        } } }
                    }
                }
            }
        }
    }
}

/// A table of what became of the copies, under a heading that says what a copy is.
pub fn accounting(rows: impl IntoIterator<Item = [Markup; 2]>) -> Markup {
    table("Accounting", ["What became of them", "Copies, one for each queue reached"], 1, rows)
}

/// Plain text as a table's cell.
pub fn cell(text: impl AsRef<str>) -> Markup {
    html! { (text.as_ref()) }
}
