//! A diagram as plain nodes and arrows, for the formats that another program lays out.

use std::cmp::Reverse;

use ahash::{AHashSet, RandomState};
use indexmap::IndexMap;

use super::diagram::{Caption, Diagram, End, Role};
use super::labels;

/// AMQP allows no longer name or key.
const LONGEST_TEXT: usize = 255;

pub struct Shape {
    /// Such as `x0` or `q3`, and never a user's text.
    pub id: String,
    pub is_queue: bool,
    pub role: Role,
    pub lines: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stroke {
    Binding,
    Alternate,
    DeadLetters,
}

pub struct Arrow {
    pub from: String,
    pub to: String,
    pub stroke: Stroke,
    pub lines: Vec<String>,
}

fn exchange(index: usize) -> String {
    format!("x{index}")
}

fn queue(index: usize) -> String {
    format!("q{index}")
}

fn shortened(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let lines: Vec<_> = lines.into_iter().collect();
    labels::shorten_apart(&Vec::from_iter(lines.iter().map(AsRef::as_ref)), LONGEST_TEXT)
}

fn shapes_of(captions: Vec<&Caption>, is_queue: bool) -> impl Iterator<Item = Shape> {
    let names = shortened(captions.iter().map(|caption| &caption.name));
    captions.into_iter().zip(names).enumerate().map(move |(index, (Caption { details, role, .. }, name))| {
        let details = (!details.is_empty()).then(|| labels::shorten(details, LONGEST_TEXT));
        let id = if is_queue { queue(index) } else { exchange(index) };
        Shape { id, is_queue, role: *role, lines: [name].into_iter().chain(details).collect() }
    })
}

/// In the order in which messages flow. Both programs lay a graph out best if they are told of it that way.
pub struct Outline {
    pub shapes: Vec<Shape>,
    pub arrows: Vec<Arrow>,
}

impl Outline {
    pub fn of(diagram: &Diagram) -> Self {
        let exchanges = shapes_of(diagram.exchanges.iter().map(|node| &node.caption).collect(), false);
        let queues = shapes_of(diagram.queues.iter().map(|node| &node.caption).collect(), true);
        let mut unplaced: IndexMap<_, _, RandomState> =
            exchanges.chain(queues).map(|shape| (shape.id.clone(), (shape, Vec::new()))).collect();
        let mut is_bound = AHashSet::new();
        for arrow in arrows(diagram) {
            is_bound.extend((arrow.stroke != Stroke::DeadLetters).then(|| arrow.to.clone()));
            unplaced[&arrow.from].1.push(arrow);
        }
        // Depth first, from the exchanges that nothing is bound to, and of those first from the one that feeds most.
        unplaced
            .sort_by_cached_key(|id, (shape, arrows)| (shape.is_queue, is_bound.contains(id), Reverse(arrows.len())));
        let mut pending: Vec<_> = unplaced.keys().rev().cloned().collect();
        let mut outline = Self { shapes: Vec::new(), arrows: Vec::new() };
        while let Some(id) = pending.pop() {
            let Some((shape, arrows)) = unplaced.swap_remove(&id) else { continue };
            pending.extend(arrows.iter().rev().map(|arrow| arrow.to.clone()));
            outline.shapes.push(shape);
            outline.arrows.extend(arrows);
        }
        outline
    }
}

fn arrows(diagram: &Diagram) -> impl Iterator<Item = Arrow> {
    let edges = diagram.edges.iter().map(|(&(from, end), edge)| {
        let (to, stroke) = match end {
            End::Queue(index) => (queue(index), Stroke::Binding),
            End::Exchange(index) => (exchange(index), Stroke::Binding),
            End::Alternate(index) => (exchange(index), Stroke::Alternate),
        };
        Arrow { from: exchange(from), to, stroke, lines: shortened(edge.lines(end)) }
    });
    let dead_letters = diagram.queues.iter().enumerate().filter_map(|(index, node)| {
        let route = node.dead_letters.as_ref()?;
        let lines = shortened(route.lines());
        Some(Arrow { from: queue(index), to: exchange(route.exchange), stroke: Stroke::DeadLetters, lines })
    });
    edges.chain(dead_letters)
}
