//! A diagram as SVG, on its own or in the report.

use maud::{Markup, PreEscaped, html};

use super::diagram::{Caption, Diagram, End, Mark, Role};
use super::labels::{self, shorten};
use super::layout::{BADGE, CHARACTER, COPIES, LINE, Layout, MOST_BADGES, PADDING, Place, Wire, chip_width};
use crate::support::terminal::{counted, thousands};
use crate::support::units::short;

const STYLE: &str = include_str!("style.css");
/// A page defines these, for light and dark. A file has them spelt out, since not every viewer knows variables.
const PALETTE: [(&str, &str); 8] = [
    ("card", "#fff"),
    ("ink", "#1c2128"),
    ("faint", "#616a76"),
    ("wash", "#f3f5f9"),
    ("blue", "#2a63d4"),
    ("violet", "#8250df"),
    ("orange", "#c2570c"),
    ("error", "#cb2431"),
];

const CORNER: f64 = 6.0;
const THICKEST_EDGE: f64 = 12.0;
const BAR: f64 = 48.0;
/// Where a name or a condition is cut in a tooltip.
const TIP_TEXT: usize = 255;
/// In a page, a drawing shrinks to fit until its text would be too small to read, and then scrolls.
const LEAST_SCALE: f64 = 0.82;
const MARGIN: f64 = 16.0;
const LEGEND: (f64, f64) = (420.0, 20.0);

/// A file of its own.
pub fn document(diagram: &Diagram) -> String {
    let drawing = Drawing::new(diagram, "");
    let (width, height) =
        (drawing.layout.width.max(LEGEND.0) + 2.0 * MARGIN, drawing.layout.height + LEGEND.1 + MARGIN);
    let style =
        PALETTE.iter().fold(STYLE.to_owned(), |css, (name, colour)| css.replace(&format!("var(--{name})"), colour));
    let svg = html! {
        svg.drawing xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } {
            style { (PreEscaped(style)) }
            rect width=(width) height=(height) fill="#fff" {}
            g transform={ "translate(" (MARGIN) " " (MARGIN) ")" } { (drawing.contents()) (legend(drawing.layout.height)) }
        }
    };
    svg.into_string() + "\n"
}

/// For a page. Marks link to `#{anchor}-{number}`.
pub fn inline(diagram: &Diagram, anchor: &str) -> Markup {
    let drawing = Drawing::new(diagram, anchor);
    let Layout { width, height, .. } = drawing.layout;
    let size = format!("min-width: {:.0}px; max-width: {:.0}px", width * LEAST_SCALE, width / LEAST_SCALE);
    html! {
        svg.drawing viewBox={ "0 0 " (width) " " (height) } style=(size) role="group"
            aria-label="Exchanges, queues and the traffic between them" {
            style { (PreEscaped(STYLE)) }
            (drawing.contents())
        }
    }
}

fn legend(level: f64) -> Markup {
    html! {
        @for (left, class, name) in [(0, "flowing", "binding"), (100, "alternate", "alternate exchange"), (260, "dead", "dead letters")] {
            path.(class) d={ "M" (left) " " (level) "h24" } stroke-width="1.5" {}
            text x=(left + 30) y=(level + 4.0) { (name) }
        }
    }
}

struct Drawing<'a> {
    diagram: &'a Diagram,
    layout: Layout<'a>,
    anchor: &'a str,
    heaviest: u64,
    fullest: u64,
}

/// A path through `points`, which lie level with or above one another, with rounded corners.
fn rounded(points: &[(f64, f64)]) -> String {
    let towards = |(x, y): (f64, f64), (other_x, other_y): (f64, f64)| {
        let step = |from: f64, to: f64| from + ((to - from) / 2.0).clamp(-CORNER, CORNER);
        format!("{} {}", step(x, other_x), step(y, other_y))
    };
    let corners = points.array_windows().map(|&[before, corner, after]| {
        format!("L{}Q{} {} {}", towards(corner, before), corner.0, corner.1, towards(corner, after))
    });
    let ((x, y), (end_x, end_y)) = (points[0], points[points.len() - 1]);
    format!("M{x} {y}{}L{end_x} {end_y}", corners.collect::<String>())
}

/// Lines of small text in a box that ends at `right`.
fn chip(lines: &[String], right: f64, level: f64) -> Markup {
    let (width, height) = (chip_width(lines), lines.len() as f64 * LINE + 1.0);
    html! {
        @if !lines.is_empty() {
            g.chip transform={ "translate(" (right - width) " " (level - height / 2.0) ")" } {
                rect width=(width) height=(height) rx="3" {}
                @for (place, line) in lines.iter().enumerate() { text x="4" y=(place as f64 * LINE + 10.0) { (line) } }
            }
        }
    }
}

fn class_of(role: Role) -> &'static str {
    match role {
        Role::Declared => "declared",
        Role::Focus => "focus",
        Role::Group => "group",
        Role::Missing => "missing",
    }
}

impl<'a> Drawing<'a> {
    fn new(diagram: &'a Diagram, anchor: &'a str) -> Self {
        let published = diagram.exchanges.iter().map(|exchange| exchange.traffic.published);
        let heaviest = diagram.edges.values().map(|edge| edge.messages).chain(published).max().unwrap_or(0).max(1);
        let queues = diagram.queues.iter().filter(|queue| queue.caption.role != Role::Group);
        let fullest = queues.map(|queue| queue.copies).max().unwrap_or(0).max(1);
        Self { diagram, layout: Layout::of(diagram), anchor, heaviest, fullest }
    }

    fn contents(&self) -> Markup {
        let Layout { exchanges, queues, wires, .. } = &self.layout;
        let mut by_source = vec![Vec::new(); exchanges.len()];
        wires.iter().for_each(|wire| by_source[wire.from].push(wire));
        html! {
            @if self.diagram.has_traffic { text.heading y="12" { "PUBLISHED" } }
            @if let Some(left) = exchanges.iter().map(|place| place.area.left).reduce(f64::min) {
                text.heading x=(left + PADDING) y="12" { "EXCHANGES" }
            }
            @if let Some(Place { area, .. }) = queues.first() {
                text.heading x=(area.left + PADDING) y="12" { "QUEUES" }
                @if self.diagram.has_traffic { text.heading x=(area.right()) y="12" text-anchor="end" { "COPIES" } }
            }
            @for index in 0..queues.len() { (self.dead_letters(index)) }
            // An exchange and its edges share a group, so that pointing at one lights them all.
            @for (index, wires) in by_source.iter().enumerate() {
                g.source {
                    (self.inlet(index))
                    @for wire in wires { (self.wire(wire)) }
                    (self.trunk(index, wires))
                    (self.exchange(index))
                }
            }
            @for index in 0..queues.len() { (self.queue(index)) }
        }
    }

    /// By the square root, so that an edge with a hundredth of the traffic still shows.
    fn thickness(&self, messages: u64) -> String {
        format!("{:.1}", (THICKEST_EDGE * (messages as f64 / self.heaviest as f64).sqrt()).clamp(1.3, THICKEST_EDGE))
    }

    fn is_idle(&self, messages: u64) -> bool {
        self.diagram.has_traffic && messages == 0
    }

    fn exchange_tip(&self, index: usize) -> String {
        shorten(&self.diagram.exchanges[index].caption.name, TIP_TEXT)
    }

    fn queue_tip(&self, index: usize) -> String {
        shorten(&self.diagram.queues[index].caption.name, TIP_TEXT)
    }

    /// Where publishers' messages enter an exchange.
    fn inlet(&self, index: usize) -> Markup {
        let (place, published) = (&self.layout.exchanges[index], self.diagram.exchanges[index].traffic.published);
        html! {
            @if let Some(level) = place.inlet {
                path.inlet d={ "M0 " (level) "H" (place.area.left) } stroke-width=(self.thickness(published)) {
                    title { (thousands(published)) " published to " (self.exchange_tip(index)) }
                }
                text.count y=(level - 9.0) { (short(published as f64)) }
            }
        }
    }

    /// All of an exchange's edges to queues as one line, until they are clear of the other exchanges.
    fn trunk(&self, from: usize, wires: &[&Wire<'_>]) -> Markup {
        let to_queues = wires.iter().filter(|wire| matches!(wire.to, End::Queue(_)));
        let Some(copies) = to_queues.map(|wire| wire.edge.messages).reduce(u64::saturating_add) else {
            return html! {};
        };
        let (area, fork) = (self.layout.exchanges[from].area, self.layout.curves.0);
        let path = format!("M{} {}H{fork}", area.right(), area.middle());
        html! {
            path.flowing.idle[self.is_idle(copies)] d=(path) stroke-width=(self.thickness(copies)) {
                @if self.diagram.has_traffic { title { (thousands(copies)) " sent on to queues" } }
            }
            @if copies > 0 {
                text.count x=(fork - 2.0) y=(area.middle() - 10.0) text-anchor="end" { (short(copies as f64)) }
            }
        }
    }

    fn wire(&self, &Wire { from, to, edge, is_main, ref lines, level, lane }: &Wire<'_>) -> Markup {
        let source = self.layout.exchanges[from].area;
        let (path, end, target) = match to {
            End::Queue(queue) => {
                let ((fork, straight), y, end) =
                    (self.layout.curves, source.middle(), self.layout.queues[queue].area.left);
                let middle = fork.midpoint(straight);
                (
                    format!("M{fork} {y}C{middle} {y} {middle} {level} {straight} {level}H{end}"),
                    end,
                    self.queue_tip(queue),
                )
            }
            // Out below the box, along its own band, up or down a lane, and in.
            End::Exchange(to) | End::Alternate(to) => {
                let (x, below) = (source.left + 2.0 * PADDING, source.bottom() + 7.0);
                let end = self.layout.exchanges[to].area.left;
                let points = [(x, source.bottom()), (x, below), (lane, below), (lane, level), (end - 6.0, level)];
                (rounded(&points), end, self.exchange_tip(to))
            }
        };
        let class = match (edge.marked, to) {
            (Some(class), _) => class,
            (None, End::Alternate(_)) => "alternate",
            (None, _) => "flowing",
        };
        html! {
            g {
                title {
                    (self.exchange_tip(from)) " → " (target)
                    @if self.diagram.has_traffic {
                        "\n" (counted(edge.messages as usize, "message"))
                        @if edge.bindings > 0 { " by " (counted(edge.bindings, "binding")) }
                    }
                    @for line in edge.lines(to) { "\n" (shorten(&line, TIP_TEXT)) }
                }
                path.(class).idle[self.is_idle(edge.messages)].minor[!is_main] d=(path)
                    stroke-width=(self.thickness(edge.messages)) {}
                @if !matches!(to, End::Queue(_)) {
                    polygon.(class) points=(format!("{end},{level} {0},{1} {0},{2}", end - 7.0, level - 4.0, level + 4.0)) {}
                }
                (chip(lines, end - PADDING, level))
            }
        }
    }

    /// Out to the right of the queue, up or down a lane, back above the exchange's band, and in from above.
    fn dead_letters(&self, queue: usize) -> Markup {
        let Some(route) = &self.diagram.queues[queue].dead_letters else { return html! {} };
        let (place, key) = (&self.layout.queues[queue], &self.layout.dead_letter_keys[queue]);
        let Place { area: target, dead_letter_corner: (lane, above), .. } = self.layout.exchanges[route.exchange];
        let after_text = place.area.left + place.text_width(0, 0) + 2.0 * PADDING;
        let start = if self.diagram.has_traffic { place.area.right() + 4.0 } else { after_text };
        let (level, x, top) = (place.area.middle(), target.right() - 3.0 * PADDING, target.top);
        html! {
            g.source {
                title {
                    (self.queue_tip(queue)) " → " (self.exchange_tip(route.exchange))
                    @for line in route.lines() { "\n" (shorten(&line, TIP_TEXT)) }
                }
                path.dead d=(rounded(&[(start, level), (lane, level), (lane, above), (x, above), (x, top - 4.0)])) {}
                polygon.dead points=(format!("{x},{top} {},{2} {},{2}", x - 4.0, x + 4.0, top - 7.0)) {}
                (chip(key, place.area.right() + PADDING + chip_width(key), level))
            }
        }
    }

    /// The name and the details of a node. An inner picture cuts off what is wider than counting characters foresaw.
    fn caption(place: &Place, width: f64, more_details: Markup) -> Markup {
        html! {
            svg x=(place.area.left) y=(place.area.middle() - 15.0) width=(width) height="30" {
                text.name x=(PADDING) y=(if place.details.is_empty() { 19 } else { 13 }) { (place.name) }
                text.kind x=(PADDING) y="25" { (place.details) (more_details) }
            }
        }
    }

    fn exchange(&self, index: usize) -> Markup {
        let (place, node) = (&self.layout.exchanges[index], &self.diagram.exchanges[index]);
        let (area, traffic, Caption { role, marks, .. }) = (place.area, node.traffic, &node.caption);
        let unmatched = html! {
            @if traffic.unmatched > 0 { " · " tspan.fault { (short(traffic.unmatched as f64)) " unmatched" } }
        };
        html! {
            g.exchange.(class_of(*role)) {
                title {
                    (self.exchange_tip(index))
                    @if self.diagram.has_traffic && *role == Role::Declared {
                        "\n" (thousands(traffic.arrived)) " in, " (thousands(traffic.unmatched)) " unmatched"
                    }
                }
                rect x=(area.left) y=(area.top) width=(area.width) height=(area.height) rx="7" {}
                (Self::caption(place, area.width - 2.0, unmatched))
                (self.badges(marks, (area.right() - 4.0, area.top), -BADGE))
            }
        }
    }

    fn queue(&self, index: usize) -> Markup {
        let (place, node) = (&self.layout.queues[index], &self.diagram.queues[index]);
        let (area, copies, Caption { role, marks, .. }) = (place.area, node.copies, &node.caption);
        let bar_start = area.right() - if self.diagram.has_traffic { COPIES } else { 0.0 };
        let after_name = area.left + PADDING + CHARACTER * labels::width(&place.name) as f64;
        html! {
            g.queue.(class_of(*role)).idle[self.is_idle(copies)] {
                title {
                    (self.queue_tip(index))
                    @if self.diagram.has_traffic { "\n" (counted(copies as usize, "message")) }
                }
                rect.port x=(area.left) y=(area.top + 3.0) width="4" height=(area.height - 6.0) rx="2" {}
                (Self::caption(place, bar_start - area.left, html! {}))
                (self.badges(marks, (after_name + 12.0, area.middle() - 6.0), BADGE))
                @if *role != Role::Group && copies > 0 {
                    @let length = (BAR * copies as f64 / self.fullest as f64).max(1.5);
                    rect.bar x=(bar_start) y=(area.middle() - 4.0) width=(format!("{length:.1}")) height="8" rx="2" {}
                }
                @if self.diagram.has_traffic {
                    text.total x=(area.right()) y=(area.middle() + 4.0) text-anchor="end" { (short(copies as f64)) }
                }
            }
        }
    }

    fn badges(&self, marks: &[Mark], (x, y): (f64, f64), step: f64) -> Markup {
        html! {
            @for (place, &(number, class)) in marks.iter().take(MOST_BADGES).enumerate() {
                @let x = x + step * place as f64;
                a.badge.(class) href={ "#" (self.anchor) "-" (number) } {
                    circle cx=(x) cy=(y) r="8" {}
                    text x=(x) y=(y + 3.5) text-anchor="middle" { (number) }
                }
            }
        }
    }
}
