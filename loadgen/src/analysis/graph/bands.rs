//! The order of exchanges from top to bottom, their columns, and the queues that lie beside each.

use super::diagram::{Diagram, End};

/// Exchanges further from a publisher than this share the last column.
pub const MOST_COLUMNS: usize = 2;

pub struct Bands {
    /// Exchanges from the top, and the place of each in that order.
    pub order: Vec<usize>,
    pub ranks: Vec<usize>,
    pub columns: Vec<usize>,
    pub queues: Vec<Vec<usize>>,
    pub unbound: Vec<usize>,
}

impl Bands {
    /// `main_edges` has the source and the end of at most one edge into each node.
    pub fn of(diagram: &Diagram, main_edges: impl Iterator<Item = (usize, End)>) -> Self {
        let count = diagram.exchanges.len();
        let (mut feeders, mut parents) = (vec![None; diagram.queues.len()], vec![None; count]);
        for (from, to) in main_edges {
            match to {
                End::Queue(queue) => feeders[queue] = Some(from),
                End::Exchange(child) | End::Alternate(child) => parents[child] = Some(from),
            }
        }
        let ((queues, unbound), (children, roots)) = (grouped(&feeders, count), grouped(&parents, count));
        let mut bands =
            Self { order: Vec::new(), ranks: vec![usize::MAX; count], columns: vec![0; count], queues, unbound };
        // Depth first, so that a band follows that of the exchange that feeds it. A cycle has no root, so it comes last.
        let mut pending: Vec<_> = roots.into_iter().chain(0..count).rev().map(|root| (root, 0)).collect();
        while let Some((exchange, column)) = pending.pop() {
            if bands.ranks[exchange] == usize::MAX {
                (bands.ranks[exchange], bands.columns[exchange]) = (bands.order.len(), column);
                bands.order.push(exchange);
                pending
                    .extend(children[exchange].iter().rev().map(|&child| (child, (column + 1).min(MOST_COLUMNS - 1))));
            }
        }
        bands
    }
}

/// The indices that belong to each of `count` owners, and those that have none.
fn grouped(owners: &[Option<usize>], count: usize) -> (Vec<Vec<usize>>, Vec<usize>) {
    let (mut owned, mut rest) = (vec![Vec::new(); count], Vec::new());
    for (index, owner) in owners.iter().enumerate() {
        owner.map_or(&mut rest, |owner| &mut owned[owner]).push(index);
    }
    (owned, rest)
}
