//! A diagram as a Mermaid flowchart.

use std::fmt::{self, Display};

use super::diagram::{Diagram, Role};
use super::outline::{Arrow, Outline, Shape, Stroke};

/// Past either of these, Mermaid with its default settings shows an error in place of the chart.
const MOST_ARROWS: usize = 500;
const LONGEST_TEXT: usize = 50_000;

pub fn fits(diagram: &Diagram) -> bool {
    let dead_letters = diagram.queues.iter().filter(|queue| queue.dead_letters.is_some());
    diagram.edges.len() + dead_letters.count() < MOST_ARROWS && write(diagram).to_string().len() < LONGEST_TEXT
}

pub fn write(diagram: &Diagram) -> impl Display {
    fmt::from_fn(|f| {
        let Outline { shapes, arrows } = Outline::of(diagram);
        writeln!(f, "flowchart LR")?;
        for Shape { id, is_queue, role, lines } in shapes {
            let (open, close) = if is_queue { ("[", "]") } else { ("([", "])") };
            writeln!(f, r#"  {id}{open}"{}"{close}"#, node_label(&lines))?;
            match role {
                Role::Declared => {}
                Role::Focus => writeln!(f, "  style {id} stroke-width:4px")?,
                Role::Group => writeln!(f, "  style {id} stroke-dasharray:4")?,
                Role::Missing => writeln!(f, "  style {id} stroke:#cb2431,stroke-dasharray:4")?,
            }
        }
        let mut strokes = Vec::new();
        for Arrow { from, to, stroke, lines } in arrows {
            let line = if stroke == Stroke::Binding { "-->" } else { "-.->" };
            match lines[..] {
                [] => writeln!(f, "  {from} {line} {to}")?,
                _ => writeln!(f, r#"  {from} {line}|"{}"| {to}"#, label(&lines))?,
            }
            strokes.push(stroke);
        }
        for (stroke, colour) in [(Stroke::Alternate, "#8250df"), (Stroke::DeadLetters, "#c2570c")] {
            let places: Vec<_> =
                (0..strokes.len()).filter(|&it| strokes[it] == stroke).map(|it| it.to_string()).collect();
            if !places.is_empty() {
                writeln!(f, "  linkStyle {} stroke:{colour}", places.join(","))?;
            }
        }
        Ok(())
    })
}

fn label(lines: &[String]) -> String {
    // Mermaid looks for these anywhere on a line, and takes a space, a colon or a dot near them for its own.
    const KEYWORDS: [&str; 5] = ["direction", "style", "classdef", ":fa-", "www."];
    let whole = lines.concat().to_ascii_lowercase();
    let has_keyword = KEYWORDS.iter().any(|keyword| whole.contains(keyword));
    lines.iter().map(|line| as_text(line, has_keyword)).collect::<Vec<_>>().join("<br>")
}

/// Some versions turn a node's character codes back into characters and then read Markdown, but not inside a block.
fn node_label(lines: &[String]) -> String {
    let label = label(lines);
    if label.contains('#') { format!("<div>{label}</div>") } else { label }
}

/// Mermaid reads HTML, Markdown, icons and directives even inside quotes, so all but what is surely harmless becomes a
/// character code.
fn as_text(line: &str, has_keyword: bool) -> String {
    /// These it finds even in codes (formulas, line breaks and its own marks), unless a word joiner parts them.
    const PAIRS: [[char; 2]; 4] = [['$', '$'], ['\\', 'n'], ['ﬂ', '°'], ['¶', 'ß']];

    let (mut text, mut chars, mut previous) = (String::new(), line.chars().peekable(), None);
    while let Some(c) = chars.next() {
        let next = chars.peek().copied();
        let is_harmless = match c {
            ' ' => !has_keyword,
            ':' | '_' => !has_keyword && [previous, next].iter().all(|c| c.is_some_and(char::is_alphanumeric)),
            '.' | '-' => !has_keyword && previous.is_some() && next.is_some_and(|next| next != ' '),
            ')' => line.starts_with('('),
            _ => c.is_alphanumeric() || matches!(c, '(' | '=' | ',' | '/' | '·' | '…'),
        };
        if is_harmless {
            text.push(c)
        } else {
            text += &code(c)
        }
        if next.is_some_and(|next| PAIRS.contains(&[c, next])) {
            text += &code('\u{2060}');
        }
        previous = Some(c);
    }
    text
}

fn code(c: char) -> String {
    format!("#{};", u32::from(c))
}
