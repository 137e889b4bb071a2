//! Places a diagram's nodes: exchanges in columns by depth, and queues in one column on the right. Lengths are pixels.
//!
//! Each exchange gets a band to itself, beside the queues that it feeds most. No other exchange lies level with it, so
//! its edges can run straight out past the later columns without crossing a box. Each edge enters its node at a level
//! of its own, where its keys are written.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::bands::{Bands, MOST_COLUMNS};
use super::diagram::{Caption, Diagram, Edge, End};
use super::labels;

/// Edges beyond this many are drawn only where they are a node's heaviest. That is for pictures of traffic.
const MOST_EDGES: usize = 160;
/// How many characters of a name, of its details and of a key are shown.
const NAME: usize = 40;
const DETAILS: usize = 48;
const KEY: usize = 32;

/// The width of a character of a name, and of smaller text.
pub const CHARACTER: f64 = 7.25;
pub const SMALL_CHARACTER: f64 = 6.05;
pub const LINE: f64 = 12.0;
pub const PADDING: f64 = 10.0;
pub const BADGE: f64 = 18.0;
pub const MOST_BADGES: usize = 3;
/// The room for a queue's bar and count.
pub const COPIES: f64 = 96.0;
const TOP: f64 = 40.0;
const EXCHANGE_HEIGHT: f64 = 38.0;
const QUEUE_HEIGHT: f64 = 30.0;
/// Between bands. Edges leave an exchange just below it, and dead letters come back just above its band.
const BAND_GAP: f64 = 24.0;
const INLET: f64 = 62.0;
const LANE: f64 = 8.0;
const MOST_LANES: usize = 10;
const TRUNK: f64 = 36.0;
const CURVES: f64 = 90.0;

#[derive(Clone, Copy, Default)]
pub struct Area {
    pub left: f64,
    pub top: f64,
    pub width: f64,
    pub height: f64,
}

impl Area {
    pub fn right(self) -> f64 {
        self.left + self.width
    }

    pub fn middle(self) -> f64 {
        self.top + self.height / 2.0
    }

    pub fn bottom(self) -> f64 {
        self.top + self.height
    }
}

/// An exchange or a queue.
#[derive(Default)]
pub struct Place {
    pub name: String,
    pub details: String,
    pub area: Area,
    /// The level at which publishers' messages enter an exchange.
    pub inlet: Option<f64>,
    /// Where dead letters for an exchange run up or down, and then back to it.
    pub dead_letter_corner: (f64, f64),
    /// Indices into [`Layout::wires`], from the top.
    inputs: Vec<usize>,
}

/// An edge that is drawn.
pub struct Wire<'a> {
    pub from: usize,
    pub to: End,
    pub edge: &'a Edge,
    /// It is the heaviest into its node.
    pub is_main: bool,
    pub lines: Vec<String>,
    /// Where it enters.
    pub level: f64,
    /// Where it runs up or down on its way to an exchange.
    pub lane: f64,
}

#[derive(Default)]
pub struct Layout<'a> {
    pub exchanges: Vec<Place>,
    pub queues: Vec<Place>,
    pub wires: Vec<Wire<'a>>,
    /// Each queue's dead-letter key.
    pub dead_letter_keys: Vec<Vec<String>>,
    /// Where the edges to queues part from their exchange's trunk, and where they run level again.
    pub curves: (f64, f64),
    pub width: f64,
    pub height: f64,
}

/// The width of a box around these lines of small text.
pub fn chip_width(lines: &[String]) -> f64 {
    lines.iter().map(|line| (labels::width(line) as f64 * SMALL_CHARACTER + 8.0).ceil()).fold(0.0, f64::max)
}

fn widest(widths: impl Iterator<Item = f64>) -> f64 {
    widths.fold(0.0, f64::max).ceil()
}

impl<'a> Layout<'a> {
    pub fn of(diagram: &'a Diagram) -> Self {
        let keys = diagram.queues.iter().map(|queue| queue.dead_letters.iter().flat_map(|it| &it.key));
        let mut layout = Self {
            exchanges: places(diagram.exchanges.iter().map(|node| &node.caption).collect()),
            queues: places(diagram.queues.iter().map(|node| &node.caption).collect()),
            wires: wires(diagram),
            dead_letter_keys: keys.map(|key| key.map(|key| labels::shorten(key, KEY)).collect()).collect(),
            height: TOP,
            ..Self::default()
        };
        let bands =
            Bands::of(diagram, layout.wires.iter().filter(|wire| wire.is_main).map(|wire| (wire.from, wire.to)));
        let mut inputs: Vec<_> = (0..layout.wires.len()).collect();
        inputs.sort_by_key(|&wire| bands.ranks[layout.wires[wire].from]);
        // All that have one alternate share a lane and a level, since a policy can give it to hundreds.
        let (mut leaders, mut followers) = (BTreeMap::new(), Vec::new());
        for wire in inputs {
            match layout.wires[wire].to {
                End::Alternate(exchange) if *leaders.entry(exchange).or_insert(wire) != wire => {
                    followers.push((wire, leaders[&exchange]));
                }
                End::Queue(queue) => layout.queues[queue].inputs.push(wire),
                End::Exchange(exchange) | End::Alternate(exchange) => layout.exchanges[exchange].inputs.push(wire),
            }
        }
        for &exchange in &bands.order {
            layout.add_band(Some(exchange), &bands.queues[exchange], diagram);
        }
        layout.add_band(None, &bands.unbound, diagram);
        layout.add_exchange_columns(&bands, diagram);
        layout.add_queue_column(diagram);
        layout.add_dead_letter_lanes(&bands, diagram);
        for (wire, leader) in followers {
            let Wire { level, lane, .. } = layout.wires[leader];
            (layout.wires[wire].level, layout.wires[wire].lane) = (level, lane);
        }
        layout
    }

    fn inputs_height(&self, place: &Place) -> f64 {
        place.inputs.iter().map(|&wire| self.wires[wire].height()).sum()
    }

    /// Gives the wires into a node their levels, around its `middle`.
    fn spread(wires: &mut [Wire<'_>], inputs: &[usize], middle: f64) {
        let mut level = middle - inputs.iter().map(|&wire| wires[wire].height()).sum::<f64>() / 2.0;
        for &wire in inputs {
            wires[wire].level = level + wires[wire].height() / 2.0;
            level += wires[wire].height();
        }
    }

    fn add_band(&mut self, exchange: Option<usize>, queues: &[usize], diagram: &Diagram) {
        let heights: Vec<_> =
            queues.iter().map(|&it| QUEUE_HEIGHT.max(self.inputs_height(&self.queues[it]) + 4.0)).collect();
        let (top, stack) = (self.height, heights.iter().sum::<f64>());
        let mut band = stack;
        if let Some(exchange) = exchange {
            let inlet = if diagram.exchanges[exchange].traffic.published > 0 { 2.0 * LINE } else { 0.0 };
            let inputs = inlet + self.inputs_height(&self.exchanges[exchange]);
            let (place, height) = (&mut self.exchanges[exchange], EXCHANGE_HEIGHT.max(inputs + 6.0));
            band = band.max(height);
            (place.area.top, place.area.height) = (top + (band - height) / 2.0, height);
            place.inlet = (inlet > 0.0).then_some(place.area.middle() - (inputs - inlet) / 2.0);
            place.dead_letter_corner.1 = top - BAND_GAP / 2.0 + 1.0;
            Self::spread(&mut self.wires, &place.inputs, place.area.middle() + inlet / 2.0);
        }
        let mut level = top + (band - stack) / 2.0;
        for (&queue, height) in queues.iter().zip(heights) {
            let place = &mut self.queues[queue];
            (place.area.top, place.area.height) = (level, height);
            Self::spread(&mut self.wires, &place.inputs, place.area.middle());
            level += height;
        }
        self.height += if band > 0.0 { band + BAND_GAP } else { 0.0 };
    }

    /// Before each column come a lane for each exchange that is bound to it and for each alternate, then the keys.
    fn add_exchange_columns(&mut self, bands: &Bands, diagram: &Diagram) {
        self.width = if diagram.has_traffic { INLET } else { 2.0 };
        let owner = |wire: &Wire<'_>| match wire.to {
            End::Alternate(to) => (true, bands.ranks[to]),
            _ => (false, bands.ranks[wire.from]),
        };
        for column in 0..MOST_COLUMNS {
            let members: Vec<_> = (0..self.exchanges.len()).filter(|&it| bands.columns[it] == column).collect();
            let inputs: Vec<_> = members.iter().flat_map(|&it| &self.exchanges[it].inputs).copied().collect();
            let mut owners: Vec<_> = inputs.iter().map(|&wire| owner(&self.wires[wire])).collect();
            owners.sort_unstable();
            owners.dedup();
            for &wire in &inputs {
                let lane = owners.partition_point(|&other| other < owner(&self.wires[wire])) % MOST_LANES;
                self.wires[wire].lane = self.width + 2.0 * LANE + lane as f64 * LANE;
            }
            if !inputs.is_empty() {
                let keys = widest(inputs.iter().map(|&wire| chip_width(&self.wires[wire].lines)));
                self.width += (owners.len().min(MOST_LANES) + 3) as f64 * LANE + keys + 1.5 * PADDING;
            }
            let text = |&it: &usize| {
                let unmatched =
                    if diagram.exchanges[it].traffic.unmatched > 0 { " · 100k unmatched".len() } else { 0 };
                self.exchanges[it].text_width(0, unmatched) + 2.0 * PADDING
            };
            let width = widest(members.iter().map(text));
            for member in members {
                (self.exchanges[member].area.left, self.exchanges[member].area.width) = (self.width, width);
            }
            self.width += width;
        }
    }

    fn add_queue_column(&mut self, diagram: &Diagram) {
        self.curves = (self.width + TRUNK, self.width + TRUNK + CURVES);
        let inputs = self.queues.iter().flat_map(|queue| &queue.inputs);
        let left = self.curves.1 + widest(inputs.map(|&wire| chip_width(&self.wires[wire].lines))) + PADDING;
        let texts =
            self.queues.iter().zip(&diagram.queues).map(|(place, node)| place.text_width(node.caption.marks.len(), 0));
        let width = widest(texts) + 2.0 * PADDING + if diagram.has_traffic { COPIES } else { 0.0 };
        self.queues.iter_mut().for_each(|queue| (queue.area.left, queue.area.width) = (left, width));
        self.width = left + width;
    }

    /// After the queues come their dead-letter keys, and then a lane for each exchange that takes dead letters.
    fn add_dead_letter_lanes(&mut self, bands: &Bands, diagram: &Diagram) {
        let mut targets: Vec<_> =
            diagram.queues.iter().filter_map(|it| Some(it.dead_letters.as_ref()?.exchange)).collect();
        targets.sort_unstable_by_key(|&exchange| bands.ranks[exchange]);
        targets.dedup();
        if targets.is_empty() {
            return;
        }
        self.width += widest(self.dead_letter_keys.iter().map(|lines| chip_width(lines))) + 3.0 * PADDING;
        for (lane, &exchange) in targets.iter().enumerate() {
            self.exchanges[exchange].dead_letter_corner.0 = self.width + (lane % MOST_LANES) as f64 * LANE;
        }
        self.width += targets.len().min(MOST_LANES) as f64 * LANE;
    }
}

impl Place {
    /// With so many marks after the name, and so many characters after the details.
    pub fn text_width(&self, marks: usize, more_details: usize) -> f64 {
        /// Details are set in a proportional font, which is narrower.
        const DETAIL_CHARACTER: f64 = 5.3;
        let name = labels::width(&self.name) as f64 * CHARACTER + marks.min(MOST_BADGES) as f64 * BADGE;
        name.max((labels::width(&self.details) + more_details) as f64 * DETAIL_CHARACTER)
    }
}

impl Wire<'_> {
    fn height(&self) -> f64 {
        self.lines.len().max(1) as f64 * LINE + 4.0
    }
}

fn places(captions: Vec<&Caption>) -> Vec<Place> {
    let names = labels::shorten_apart(&Vec::from_iter(captions.iter().map(|caption| &*caption.name)), NAME);
    let place = |(name, caption): (_, &Caption)| Place {
        name,
        details: labels::shorten(&caption.details, DETAILS),
        ..Place::default()
    };
    names.into_iter().zip(captions).map(place).collect()
}

/// The heaviest first.
fn wires(diagram: &Diagram) -> Vec<Wire<'_>> {
    let mut edges: Vec<_> = diagram.edges.iter().collect();
    edges.sort_by_key(|&(&(from, _), edge)| (Reverse(edge.messages), Reverse(edge.bindings), from));
    let (mut entered, mut wires) = (BTreeSet::new(), Vec::new());
    for (rank, (&(from, to), edge)) in edges.into_iter().enumerate() {
        let is_main = entered.insert(if let End::Alternate(exchange) = to { End::Exchange(exchange) } else { to });
        if !diagram.has_traffic || rank < MOST_EDGES || is_main || edge.marked.is_some() {
            let lines = labels::shorten_apart(&Vec::from_iter(edge.lines(to).iter().map(String::as_str)), KEY);
            wires.push(Wire { from, to, edge, is_main, lines, level: 0.0, lane: 0.0 });
        }
    }
    wires
}
