//! Draws the topology in a report, with the run's traffic on its edges and the findings of `check` marked.
//!
//! `flow` routes the messages again to count how many took each edge. The drawing itself comes from the code of
//! `leveret graph`.

mod flow;

use std::cmp::Reverse;

use anyhow::Result;
use maud::{Markup, html};

use super::page::name;
use crate::analysis::check::{self, Finding, Severity};
use crate::analysis::graph::{self, Room, Subject, svg};
use crate::load_test::plan::Plan;
use crate::routing::Publish;
use crate::routing::vhost::{self, Vhost};
use crate::support::terminal::{clip, counted, thousands};

const VHOSTS_DRAWN: usize = 3;
const ROOM: Room = Room { exchanges: 16, queues: 48, conditions: 3 };
/// If there are more findings than this, only the first few of each rule are listed.
const MOST_FINDINGS: usize = 24;
const FINDINGS_PER_RULE: usize = 3;
const LONGEST_FINDING: usize = 600;

/// A drawing and a list of findings for each of the busiest vhosts.
pub fn sections(plan: &Plan, times_sent: &[u64]) -> Result<Markup> {
    let mut sent: Vec<_> = (0..plan.vhosts.len()).map(|vhost| (vhost, Vec::new())).collect();
    for (position, &times) in times_sent.iter().enumerate().filter(|&(_, &times)| times > 0) {
        sent[plan.message(position).vhost].1.push((position, times));
    }
    sent.sort_by_cached_key(|(_, sent)| Reverse(sent.iter().map(|&(_, times)| times).sum::<u64>()));
    Ok(html! {
        @for (vhost, sent) in sent.iter().take(VHOSTS_DRAWN) { (section(plan, *vhost, sent)?) }
        @if sent.len() > VHOSTS_DRAWN {
            p.faint { "Not drawn: " (counted(sent.len() - VHOSTS_DRAWN, "quieter vhost")) "." }
        }
    })
}

/// `sent` holds positions in the plan's cycle, and how often each was published.
fn section(plan: &Plan, vhost: usize, sent: &[(usize, u64)]) -> Result<Markup> {
    let (source, vhost_name) = (plan.source, plan.vhosts[vhost].name);
    // The plan's own topology has the run's additions, such as the queue for churn.
    let topology = &source.definitions.vhosts[vhost_name];
    let snapshot = &vhost::load(topology)?;

    // Traffic made from the bindings says nothing about what applications send.
    let real = if source.messages.is_some() { sent } else { &[] };
    let sample = real.iter().map(|&(position, _)| plan.message(position)).map(|message| {
        Publish::new(message.exchange, message.routing_key).headers(leveret::Headers::from_static(message.headers))
    });
    let sample: Vec<_> = sample.collect();
    let findings = check::inspect_with(topology, snapshot, &sample.iter().collect::<Vec<_>>())?;
    let by_rule = findings.chunk_by(|a, b| (a.severity, a.rule) == (b.severity, b.rule));
    let per_rule = if findings.len() > MOST_FINDINGS { FINDINGS_PER_RULE } else { MOST_FINDINGS };
    let listed: Vec<&Finding> = by_rule.flat_map(|alike| alike.iter().take(per_rule)).collect();

    let flow = flow::trace(snapshot, plan, sent)?;
    let marks: Vec<_> = listed.iter().copied().map(mark).collect();
    let subject = Subject { vhost: Vhost { topology, snapshot }, focus: None, flow: Some(&flow), findings: &marks };
    let diagram = subject.diagram(ROOM);
    let anchor = format!("finding-{vhost}");
    Ok(html! {
        section.card.topology {
            h2 { "Topology" @if plan.vhosts.len() > 1 { " of " (name(vhost_name)) } }
            p {
                "Published messages along each edge"
                @if flow.estimated { ", estimated from a sample" }
                @if diagram.abridged { ". Only the busiest are drawn" }
                " " span.key.flowing { "binding" }
                " " span.key.alternate { "alternate exchange" }
                " " span.key.dead { "dead letters" }
                " " span.key.idle { "no traffic" }
            }
            p.when-narrow { "Scroll sideways for the queues →" }
            div.scroll tabindex="0" { (svg::inline(&diagram, &anchor)) }
        }
        (list(&listed, findings.len(), &anchor))
    })
}

fn mark(finding: &Finding) -> graph::Finding<'_> {
    let (exchange, queue) = (finding.exchange.as_deref(), finding.queue.as_deref());
    graph::Finding { exchange, queue, class: tone(finding.severity) }
}

fn list(listed: &[&Finding], total: usize, anchor: &str) -> Markup {
    html! {
        section.card.findings {
            h2 { "Findings" }
            p {
                @if total == 0 { "No mistakes in the topology, according to " }
                @else if total == listed.len() { "Mistakes in the topology, from " }
                @else { (listed.len()) " of " (thousands(total as u64)) " mistakes. For all of them, run " }
                code { "leveret check" }
            }
            ol {
                @for (number, finding) in (1..).zip(listed) {
                    li.(tone(finding.severity)) id={ (anchor) "-" (number) } {
                        span.badge { (number) }
                        div {
                            h3 { (tone(finding.severity)) " · " (finding.rule) }
                            p { (clip(&finding.message, LONGEST_FINDING)) }
                            p.faint { (clip(&finding.remedy, LONGEST_FINDING)) }
                        }
                    }
                }
            }
        }
    }
}

fn tone(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "error",
        Severity::Warning | Severity::Note => "warning",
    }
}
