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
const INLET: f64 = 76.0;
const BOX: (f64, f64) = (148.0, 38.0);
const COLUMN_GAP: f64 = 76.0;
/// How far from the middle of a box's side an edge meets it, where there are two.
const PORT_OFFSET: f64 = 9.0;
const CORNER: f64 = 8.0;
const SHORTEST_TRUNK: f64 = 40.0;
/// The width of the queues' column: names, marks, bars and counts.
const QUEUES: f64 = 310.0;
const BAR: f64 = 56.0;
const THICKEST_EDGE: f64 = 12.0;
const BADGE: f64 = 18.0;
const MOST_BADGES: usize = 3;
/// Names are set in a fixed-width font, and these many characters fit.
const EXCHANGE_NAME: usize = 18;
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
                        @for &(_, to, edge, main) in edges.iter().filter(|it| it.0 == index) {
                            (self.edge(index, to, edge, main))
                        }
                        (self.trunk(index))
                        (self.exchange(index, exchange))
                    }
                }
                @for index in 0..self.graph.exchanges.len() { (self.passed_in(index)) }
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
        format!("{:.1}", (THICKEST_EDGE * (messages as f64 / self.heaviest as f64).sqrt()).clamp(1.0, THICKEST_EDGE))
    }

    /// Where publishers' messages enter an exchange. Past the first column, that is above the other exchanges' edges.
    fn inlet(&self, index: usize, exchange: &ExchangeNode) -> Markup {
        let ((x, y), published) = (self.entrance(index), exchange.traffic.published);
        let y = if x > left_of(0) { y - PORT_OFFSET } else { y };
        html! {
            @if published > 0 {
                path.inlet d=(format!("M0 {y}H{x}")) stroke-width=(self.thickness(published)) {
                    title { (thousands(published)) " published to " (clip(&exchange.name, TIP_TEXT)) }
                }
                text.count y=(y - 9.0) { (short(published as f64)) }
            }
        }
    }

    /// Where the edges to queues part from their exchange's trunk.
    fn fork(&self) -> f64 {
        left_of(self.layout.columns - 1) + BOX.0 + SHORTEST_TRUNK
    }

    /// All of an exchange's edges to queues as one line, until they are clear of the other exchanges.
    fn trunk(&self, from: usize) -> Markup {
        let to_queues = self.graph.edges.range((from, End::Queue(0))..(from, End::Exchange(0)));
        let Some(copies) = to_queues.map(|(_, edge)| edge.messages).reduce(u64::saturating_add) else {
            return html! {};
        };
        let (x, y) = self.entrance(from);
        let path = format!("M{} {y}H{}", x + BOX.0, self.fork());
        html! {
            path.flowing.idle[copies == 0] d=(path) stroke-width=(self.thickness(copies)) {
                title { (thousands(copies)) " sent on to queues" }
            }
            @if copies > 0 {
                text.count x=(self.fork() - 4.0) y=(y - 10.0) text-anchor="end" { (short(copies as f64)) }
            }
        }
    }

    /// From one exchange to another: along its own band, up or down the gap before the other's column, and in.
    fn elbow(&self, from: usize, to: usize) -> String {
        let ((left, y), (x, level)) = (self.entrance(from), self.entrance(to));
        let (y, level) = (if from == to { y - PORT_OFFSET } else { y + PORT_OFFSET }, level + PORT_OFFSET);
        // Neighbouring sources keep to different lanes, so that their edges can be told apart.
        let lane = x - COLUMN_GAP + 18.0 + 9.0 * (from % 3) as f64;
        let (start, across) = if x > left { (left + BOX.0, CORNER) } else { (left, -CORNER) };
        let down = CORNER.copysign(level - y);
        format!(
            "M{start} {y}H{}q{across} 0 {across} {down}V{}q0 {down} {CORNER} {down}H{x}",
            lane - across,
            level - down
        )
    }

    fn edge(&self, from: usize, to: End, edge: &Edge, main: bool) -> Markup {
        let (path, target) = match to {
            End::Queue(queue) => {
                let (start, y) = (self.fork(), self.entrance(from).1);
                let (end, level) = (WIDTH - QUEUES, level_of(self.layout.queues[queue]));
                let middle = start.midpoint(end);
                (format!("M{start} {y}C{middle} {y} {middle} {level} {end} {level}"), &self.graph.queues[queue].name)
            }
            End::Exchange(to) | End::Alternate(to) => (self.elbow(from, to), &self.graph.exchanges[to].name),
        };
        let class = match (edge.marked, to) {
            (Some(severity), _) => tone(severity),
            (None, End::Alternate(_)) => "alternate",
            (None, _) => "flowing",
        };
        html! {
            path.(class).idle[edge.messages == 0].minor[!main] d=(path) stroke-width=(self.thickness(edge.messages)) {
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

    /// The count where edges from other exchanges enter this one together.
    fn passed_in(&self, exchange: usize) -> Markup {
        let entries = [End::Exchange(exchange), End::Alternate(exchange)];
        let edges = self.graph.edges.iter().filter(|((_, to), _)| entries.contains(to));
        let (messages, (x, y)) = (edges.map(|(_, edge)| edge.messages).sum::<u64>(), self.entrance(exchange));
        html! {
            @if messages > 0 {
                text.count x=(x - 5.0) y=(y + PORT_OFFSET + 16.0) text-anchor="end" { (short(messages as f64)) }
            }
        }
    }

    fn exchange(&self, index: usize, exchange: &ExchangeNode) -> Markup {
        let ((x, y), traffic) = (self.entrance(index), exchange.traffic);
        html! {
            g.exchange.group[exchange.kind.is_none()] transform=(format!("translate({x} {y})")) {
                title {
                    (clip(&exchange.name, TIP_TEXT))
                    @if exchange.kind.is_some() {
                        "\n" (thousands(traffic.arrived)) " in, " (thousands(traffic.unmatched)) " unmatched"
                    }
                }
                rect y=(-BOX.1 / 2.0) width=(BOX.0) height=(BOX.1) rx="7" {}
                // An inner picture cuts off what is wider than counting characters foresaw.
                svg y=(-BOX.1 / 2.0) width=(BOX.0 - 3.0) height=(BOX.1) {
                    @let baseline = if exchange.kind.is_some() { 16 } else { 23 };
                    text.name x="10" y=(baseline) { (clip(&exchange.name, EXCHANGE_NAME)) }
                    @if let Some(kind) = &exchange.kind {
                        text.kind x="10" y="30" {
                            (clip(kind, EXCHANGE_NAME))
                            @if traffic.unmatched > 0 {
                                " · " tspan.fault { (short(traffic.unmatched as f64)) " unmatched" }
                            }
                        }
                    }
                }
                (self.badges(&exchange.marks, (BOX.0 - 4.0, -BOX.1 / 2.0), -BADGE))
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
