//! A diagram in Graphviz's language.

use std::fmt::{self, Display};

use super::diagram::{Diagram, Role};
use super::outline::{Arrow, Outline, Shape, Stroke};

const PREAMBLE: &str = r##"digraph topology {
  rankdir=LR; nodesep=0.2;
  node [fontname="Helvetica", fontsize=11, color="#616a76", fillcolor="#f3f5f9"];
  edge [fontname="Courier", fontsize=10, color="#2a63d4", arrowsize=0.7];"##;

pub fn write(diagram: &Diagram) -> impl Display {
    fmt::from_fn(|f| {
        let Outline { shapes, arrows } = Outline::of(diagram);
        writeln!(f, "{PREAMBLE}")?;
        for Shape { id, is_queue, role, lines } in shapes {
            let (style, more) = match role {
                Role::Declared => ("solid", ""),
                Role::Focus => ("solid", ", penwidth=3"),
                Role::Group => ("dashed", ""),
                Role::Missing => ("dashed", r##", color="#cb2431", fontcolor="#cb2431""##),
            };
            let kind = if is_queue { "" } else { "rounded,filled," };
            writeln!(f, r#"  {id} [label="{}", shape=box, style="{kind}{style}"{more}];"#, label(&lines))?;
        }
        for Arrow { from, to, stroke, lines } in arrows {
            let style = match stroke {
                Stroke::Binding => "",
                Stroke::Alternate => r##", style=dotted, color="#8250df", fontcolor="#8250df""##,
                Stroke::DeadLetters => r##", style=dashed, color="#c2570c", fontcolor="#c2570c""##,
            };
            writeln!(f, r#"  {from} -> {to} [label="{}"{style}];"#, label(&lines))?;
        }
        writeln!(f, "}}")
    })
}

/// In a quoted label, Graphviz acts on backslashes and on HTML's entities.
fn label(lines: &[String]) -> String {
    let quoted = |line: &String| line.replace('\\', r"\\").replace('"', r#"\""#).replace('&', "&amp;");
    lines.iter().map(quoted).collect::<Vec<_>>().join(r"\n")
}
