//! What a section reports: prose, tables and charts, the targets it judged, and the cases that Leveret lost.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::chart::Chart;

#[derive(Default, Serialize, Deserialize)]
pub struct Page {
    pub title: String,
    /// What a reader needs to know to read the table of targets, which it precedes wherever that table is shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preface: Option<String>,
    pub targets: Vec<Target>,
    pub losses: Vec<String>,
    /// Markdown.
    #[serde(skip)]
    pub body: String,
    /// File names and SVG.
    #[serde(skip)]
    pub charts: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Target {
    measure: String,
    target: String,
    measured: String,
    pub met: bool,
}

impl Target {
    const COLUMNS: [&str; 4] = ["Measure", "Target", "Measured", "Verdict"];

    fn row(&self) -> Vec<String> {
        let verdict = if self.met { "met" } else { "**missed**" };
        [&*self.measure, &self.target, &self.measured, verdict].map(str::to_owned).into()
    }
}

/// `2.5` as `2.50×`.
pub fn times(ratio: f64) -> String {
    format!("{ratio:.2}×")
}

pub fn percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

/// A Markdown table.
fn table(columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: &[String]| format!("| {} |\n", cells.join(" | "));
    let head = [columns.iter().map(|&column| column.to_owned()).collect(), vec!["---".to_owned(); columns.len()]];
    head.into_iter().chain(rows).map(|cells| line(&cells)).collect()
}

impl Page {
    pub fn new(title: &str) -> Self {
        Self { title: title.to_owned(), ..Self::default() }
    }

    /// Adds a paragraph, or any other block of Markdown.
    pub fn text(&mut self, markdown: impl Display) {
        self.body += &format!("\n{}\n", markdown.to_string().trim_end());
    }

    pub fn heading(&mut self, heading: &str) {
        self.text(format_args!("## {heading}"));
    }

    pub fn table(&mut self, columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        self.text(table(columns, rows));
    }

    pub fn chart(&mut self, name: &str, chart: &Chart) {
        self.text(format_args!("![{}]({name}.svg)", chart.title));
        self.charts.push((format!("{name}.svg"), chart.to_string()));
    }

    pub fn target(&mut self, measure: impl Display, target: impl Display, measured: impl Display, met: bool) {
        let [measure, target, measured] = [measure.to_string(), target.to_string(), measured.to_string()];
        self.targets.push(Target { measure, target, measured, met });
    }

    pub fn at_least(&mut self, measure: impl Display, measured: f64, bound: f64, show: fn(f64) -> String) {
        self.target(measure, format_args!("at least {}", show(bound)), show(measured), measured >= bound);
    }

    pub fn at_most(&mut self, measure: impl Display, measured: f64, bound: f64, show: fn(f64) -> String) {
        self.target(measure, format_args!("at most {}", show(bound)), show(measured), measured <= bound);
    }

    pub fn loss(&mut self, case: impl Display) {
        self.losses.push(case.to_string());
    }

    /// The table of targets, if there are any.
    pub fn verdicts(&self) -> String {
        if self.targets.is_empty() {
            return String::new();
        }
        let preface = self.preface.as_ref().map(|preface| format!("{preface}\n\n")).unwrap_or_default();
        preface + &table(&Target::COLUMNS, self.targets.iter().map(Target::row))
    }
}
