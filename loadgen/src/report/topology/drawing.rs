//! A laid-out graph as SVG. Lengths are in pixels at full size.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::graph::{Edge, End, ExchangeNode, Graph, Mark, QueueNode};
use super::layout::Layout;
use super::tone;
use crate::terminal::{clip, counted, thousands};
use crate::units::short;

const WIDTH: f64 = 1120.0;
const TOP: f64 = 30.0;
const ROW: f64 = 21.0;
/// Room on the left for what publishers send.
const INLET: f64 = 64.0;
const BOX: (f64, f64) = (152.0, 38.0);
const COLUMN_GAP: f64 = 60.0;
/// The width of the queues' column: names, marks, bars and counts.
const QUEUES: f64 = 330.0;
const BAR: f64 = 70.0;
const THICKEST_EDGE: f64 = 12.0;
const BADGE: f64 = 18.0;
const MOST_BADGES: usize = 3;
/// Names are set in a fixed-width font, and these many characters fit.
const EXCHANGE_NAME: usize = 19;
const QUEUE_NAME: usize = 26;
const CHARACTER: f64 = 7.25;
/// Where a name or a condition is cut in a tooltip.
const TIP_TEXT: usize = 80;
/// Edges beyond this many are drawn only where they are a node's heaviest.
const MOST_EDGES: usize = 160;

/// Marks link to `#{anchor}-{number}`.
pub fn draw(graph: &Graph, anchor: &str) -> Markup {
    let published = graph.exchanges.iter().map(|exchange| exchange.traffic.published);
    let heaviest = graph.edges.values().map(|edge| edge.messages).chain(published).max().unwrap_or(0).max(1);
    let fullest = graph.queues.iter().filter(|it| !it.is_group).map(|it| it.copies).max().unwrap_or(0).max(1);
    Drawing { graph, layout: Layout::of(graph), anchor, heaviest, fullest }.render()
}

struct Drawing<'a> {
    graph: &'a Graph,
    layout: Layout,
    anchor: &'a str,
    heaviest: u64,
    fullest: u64,
}

fn left_of(column: usize) -> f64 {
    INLET + column as f64 * (BOX.0 + COLUMN_GAP)
}

fn level_of(row: f64) -> f64 {
    (TOP + row * ROW).round()
}

impl Drawing<'_> {
    fn render(&self) -> Markup {
        let edges = self.visible_edges();
        let viewbox = format!("0 0 {WIDTH} {}", level_of(self.layout.rows));
        html! {
            svg.drawing viewBox=(viewbox) role="group" aria-label="Exchanges, queues and the traffic between them" {
                text.heading y="12" { "Published" }
                text.heading x=(left_of(0) + 10.0) y="12" { "Exchanges" }
                text.heading x=(WIDTH - QUEUES + 12.0) y="12" { "Queues" }
                text.heading x=(WIDTH) y="12" text-anchor="end" { "Copies" }
                // An exchange and its edges share a group, so that pointing at one lights them all.
                @for (index, exchange) in self.graph.exchanges.iter().enumerate() {
                    g.source {
                        (self.inlet(index, exchange))
                        @for &(_, to, edge, main) in edges.iter().filter(|it| it.0 == index) { (self.edge(index, to, edge, main)) }
                        (self.exchange(index, exchange))
                    }
                }
                @for &(_, to, edge, _) in edges.iter().filter(|it| it.3 && it.2.messages > 0) { (self.label(to, edge)) }
                @for (index, queue) in self.graph.queues.iter().enumerate() { (self.queue(index, queue)) }
            }
        }
    }

    /// Source, far end, edge, and whether it is the heaviest into that end.
    fn visible_edges(&self) -> Vec<(usize, End, &Edge, bool)> {
        let mut edges: Vec<_> = self.graph.edges.iter().collect();
        edges.sort_by_key(|&(&(from, _), edge)| (Reverse(edge.messages), Reverse(from)));
        let mut entered = std::collections::BTreeSet::new();
        let edges = edges.into_iter().map(|(&(from, to), edge)| {
            let node = if let End::Alternate(exchange) = to { End::Exchange(exchange) } else { to };
            (from, to, edge, entered.insert(node))
        });
        let kept =
            edges.enumerate().filter(|&(rank, (.., edge, main))| rank < MOST_EDGES || main || edge.marked.is_some());
        kept.map(|(_, edge)| edge).collect()
    }

    /// The middle of the left side of an exchange's box.
    fn entrance(&self, exchange: usize) -> (f64, f64) {
        let (column, row) = self.layout.exchanges[exchange];
        (left_of(column), level_of(row))
    }

    /// By the square root, so that an edge with a hundredth of the traffic still shows.
    fn thickness(&self, messages: u64) -> String {
        format!("{:.1}", (THICKEST_EDGE * (messages as f64 / self.heaviest as f64).sqrt()).max(1.0))
    }

    fn inlet(&self, index: usize, exchange: &ExchangeNode) -> Markup {
        let ((x, y), published) = (self.entrance(index), exchange.traffic.published);
        html! {
            @if published > 0 {
                path.inlet d=(format!("M0 {y}H{x}")) stroke-width=(self.thickness(published)) {
                    title { (thousands(published)) " published to " (clip(&exchange.name, TIP_TEXT)) }
                }
                text.count y=(y - 10.0) { (short(published as f64)) }
            }
        }
    }

    fn edge(&self, from: usize, to: End, edge: &Edge, main: bool) -> Markup {
        let (left, y) = self.entrance(from);
        let right = left + BOX.0;
        let bend = |start: f64, end: f64, level: f64| {
            let middle = start.midpoint(end);
            format!("M{right} {y}H{start}C{middle} {y} {middle} {level} {end} {level}")
        };
        let (path, target) = match to {
            End::Queue(queue) => {
                let (start, end) = (left_of(self.layout.columns - 1) + BOX.0, WIDTH - QUEUES);
                let path = bend(start, end - 44.0, level_of(self.layout.queues[queue]));
                (format!("{path}H{end}"), &self.graph.queues[queue].name)
            }
            End::Exchange(exchange) | End::Alternate(exchange) => {
                let (x, level) = self.entrance(exchange);
                let turn = x - 0.7 * COLUMN_GAP;
                let path = match x > left {
                    true => bend(x - COLUMN_GAP, x, level),
                    false if exchange == from => format!("M{x} {}c-30 0 -30 -24 0 -24", y + 12.0),
                    false => format!("M{left} {}H{x}C{turn} {0} {turn} {level} {x} {level}", y + 10.0),
                };
                (path, &self.graph.exchanges[exchange].name)
            }
        };
        let class = match (edge.marked, to) {
            (Some(severity), _) => tone(severity),
            (None, End::Alternate(_)) => "alternate",
            (None, _) => "flowing",
        };
        html! {
            path.edge.(class).idle[edge.messages == 0].minor[!main] d=(path) stroke-width=(self.thickness(edge.messages)) {
                title {
                    (clip(&self.graph.exchanges[from].name, TIP_TEXT)) " → " (clip(target, TIP_TEXT)) "\n"
                    (counted(edge.messages as usize, "message"))
                    @if edge.bindings > 0 { " by " (counted(edge.bindings, "binding")) }
                    @for condition in &edge.conditions { "\n" (clip(condition, TIP_TEXT)) }
                    @if edge.bindings > edge.conditions.len() { "\n…" }
                }
            }
        }
    }

    /// An edge's count, just before the node that it enters.
    fn label(&self, to: End, edge: &Edge) -> Markup {
        let (x, y) = match to {
            End::Queue(queue) => (WIDTH - QUEUES - 6.0, level_of(self.layout.queues[queue]) + 3.5),
            End::Exchange(exchange) | End::Alternate(exchange) => {
                let (x, y) = self.entrance(exchange);
                (x - 8.0, y + 18.0)
            }
        };
        html! { text.count x=(x) y=(y) text-anchor="end" { (short(edge.messages as f64)) } }
    }

    fn exchange(&self, index: usize, exchange: &ExchangeNode) -> Markup {
        let ((x, y), traffic) = (self.entrance(index), exchange.traffic);
        html! {
            g.exchange.group[exchange.kind.is_none()] transform=(format!("translate({x} {y})")) {
                title {
                    (clip(&exchange.name, TIP_TEXT))
                    @if exchange.kind.is_some() { "\n" (thousands(traffic.arrived)) " in, " (thousands(traffic.unmatched)) " unmatched" }
                }
                rect y=(-BOX.1 / 2.0) width=(BOX.0) height=(BOX.1) rx="7" {}
                // An inner picture cuts off what is wider than counting characters foresaw.
                svg y=(-BOX.1 / 2.0) width=(BOX.0 - 3.0) height=(BOX.1) {
                    text.name x="10" y=(if exchange.kind.is_some() { 16 } else { 23 }) { (clip(&exchange.name, EXCHANGE_NAME)) }
                    @if let Some(kind) = &exchange.kind {
                        text.kind x="10" y="30" {
                            (clip(kind, EXCHANGE_NAME))
                            @if traffic.unmatched > 0 { " · " tspan.fault { (short(traffic.unmatched as f64)) " unmatched" } }
                        }
                    }
                }
                (self.badges(&exchange.marks, (BOX.0 - 4.0, 2.0 - BOX.1 / 2.0), -BADGE))
            }
        }
    }

    fn queue(&self, index: usize, queue: &QueueNode) -> Markup {
        let badges = queue.marks.len().min(MOST_BADGES);
        let name = clip(&queue.name, QUEUE_NAME - (badges as f64 * BADGE / CHARACTER).ceil() as usize);
        let after_name = 12.0 + CHARACTER * name.chars().count() as f64;
        let bar_start = QUEUES - BAR - 44.0;
        let place = format!("translate({} {})", WIDTH - QUEUES, level_of(self.layout.queues[index]));
        html! {
            g.queue.group[queue.is_group].idle[queue.copies == 0] transform=(place) {
                title { (clip(&queue.name, TIP_TEXT)) "\n" (counted(queue.copies as usize, "message")) }
                rect.port y="-7" width="4" height="14" rx="2" {}
                svg y="-10" width=(bar_start - 4.0) height="20" { text.name x="12" y="14" { (name) } }
                (self.badges(&queue.marks, (after_name + 13.0, 0.0), BADGE))
                @if !queue.is_group && queue.copies > 0 {
                    @let length = (BAR * queue.copies as f64 / self.fullest as f64).max(1.5);
                    rect.bar x=(bar_start) y="-4" width=(format!("{length:.1}")) height="8" rx="2" {}
                }
                text.total x=(QUEUES) y="4" text-anchor="end" { (short(queue.copies as f64)) }
            }
        }
    }

    fn badges(&self, marks: &[Mark], (x, y): (f64, f64), step: f64) -> Markup {
        html! {
            @for (place, &(number, severity)) in marks.iter().take(MOST_BADGES).enumerate() {
                @let x = x + step * place as f64;
                a.badge.(tone(severity)) href={ "#" (self.anchor) "-" (number) } {
                    circle cx=(x) cy=(y) r="8" {}
                    text x=(x) y=(y + 3.5) text-anchor="middle" { (number) }
                }
            }
        }
    }
}
