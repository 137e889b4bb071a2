//! Places a graph's nodes on a grid: exchanges in columns by depth, and queues in one column on the right.
//!
//! Each exchange gets a band of rows to itself, beside the queues that it feeds most. No other exchange lies level with
//! it, so its edges can run straight out past the later columns without crossing a box.

use std::cmp::Reverse;

use super::graph::{End, Graph};

/// Exchanges further from a publisher than this share the last column.
const MOST_COLUMNS: usize = 3;
/// An exchange's box is about this many rows high.
const LEAST_BAND: f64 = 2.0;
const BAND_GAP: f64 = 0.5;

pub struct Layout {
    /// Each exchange's column, and the row of its middle.
    pub exchanges: Vec<(usize, f64)>,
    /// The row of each queue's middle.
    pub queues: Vec<f64>,
    pub columns: usize,
    pub rows: f64,
}

impl Layout {
    pub fn of(graph: &Graph) -> Self {
        let (mut feeder, mut parent) = (vec![None; graph.queues.len()], vec![None; graph.exchanges.len()]);
        let mut heaviest_first: Vec<_> = graph.edges.iter().collect();
        heaviest_first.sort_by_key(|&(&(from, _), edge)| (Reverse(edge.messages), Reverse(from)));
        for (&(from, to), _) in heaviest_first {
            match to {
                End::Queue(queue) => feeder[queue] = feeder[queue].or(Some(from)),
                End::Exchange(child) | End::Alternate(child) => {
                    let closes_cycle = std::iter::successors(Some(from), |&at| parent[at]).any(|at| at == child);
                    parent[child] = parent[child].or(Some(from).filter(|_| !closes_cycle));
                }
            }
        }

        let exchanges = vec![(0, 0.0); parent.len()];
        let mut layout = Self { exchanges, queues: vec![0.0; feeder.len()], columns: 1, rows: 0.0 };
        // Depth first, so that an exchange's band follows that of the exchange that feeds it.
        let mut pending: Vec<_> = belonging_to(None, &parent).rev().map(|root| (root, 0)).collect();
        while let Some((exchange, column)) = pending.pop() {
            let middle = layout.add_band(&belonging_to(Some(exchange), &feeder).collect::<Vec<_>>());
            layout.exchanges[exchange] = (column, middle);
            layout.columns = layout.columns.max(column + 1);
            let next = (column + 1).min(MOST_COLUMNS - 1);
            pending.extend(belonging_to(Some(exchange), &parent).rev().map(|child| (child, next)));
        }
        let unbound: Vec<_> = belonging_to(None, &feeder).collect();
        if !unbound.is_empty() {
            layout.add_band(&unbound);
        }
        layout
    }

    /// Adds rows for `queues`, and returns their middle.
    fn add_band(&mut self, queues: &[usize]) -> f64 {
        let count = queues.len() as f64;
        let middle = self.rows + count.max(LEAST_BAND) / 2.0;
        for (place, &queue) in queues.iter().enumerate() {
            self.queues[queue] = middle - count / 2.0 + place as f64 + 0.5;
        }
        self.rows += count.max(LEAST_BAND) + BAND_GAP;
        middle
    }
}

/// The indices at which `owners` holds `owner`.
fn belonging_to(owner: Option<usize>, owners: &[Option<usize>]) -> impl DoubleEndedIterator<Item = usize> {
    (0..owners.len()).filter(move |&index| owners[index] == owner)
}
