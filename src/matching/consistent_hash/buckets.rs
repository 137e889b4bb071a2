//! Who owns each bucket of a consistent hash.
//!
//! Owners hold consecutive buckets in bind order, and when one leaves, all after it move down. Here they are the
//! leaves of a tree in which each node counts its buckets from zero, so a change copies one node on each level.

use crate::matching::Target;
use std::sync::Arc;

const WIDTH: usize = 32;

#[derive(Clone)]
enum Holder {
    Owner(Target),
    Node(Buckets),
}

#[derive(Clone)]
struct Run {
    /// No owner in this run has an earlier place in bind order, and every owner in the runs before it has.
    first_place: u64,
    /// How many buckets the node has up to the end of this run.
    end: u64,
    holder: Holder,
}

/// A node. All owners are equally deep below it.
#[derive(Clone, Default)]
pub(super) struct Buckets(Arc<Vec<Run>>);

impl Buckets {
    pub(super) fn count(&self) -> u64 {
        self.0.last().map_or(0, |run| run.end)
    }

    pub(super) fn owner(&self, bucket: u64) -> Option<Target> {
        let at = self.0.partition_point(|run| run.end <= bucket);
        match &self.0.get(at)?.holder {
            Holder::Owner(target) => Some(*target),
            Holder::Node(node) => node.owner(bucket - start(&self.0, at)),
        }
    }

    /// Adds an owner whose place is after all others.
    pub(super) fn push(&mut self, place: u64, target: Target, weight: u64) {
        if let Some(sibling) = self.push_or_spill(place, target, weight) {
            let first = Run { first_place: 0, end: self.count(), holder: Holder::Node(self.clone()) };
            let second = Run { first_place: place, end: self.count() + weight, holder: Holder::Node(sibling) };
            self.0 = Arc::new(vec![first, second]);
        }
    }

    /// If this node is full, returns a new one of the same height that holds the owner.
    fn push_or_spill(&mut self, place: u64, target: Target, weight: u64) -> Option<Self> {
        let end = self.count() + weight;
        let runs = Arc::make_mut(&mut self.0);
        let holder = match runs.last_mut() {
            Some(Run { holder: Holder::Node(last), end: last_end, .. }) => {
                let Some(sibling) = last.push_or_spill(place, target, weight) else {
                    *last_end = end;
                    return None;
                };
                Holder::Node(sibling)
            }
            _ => Holder::Owner(target),
        };
        if runs.len() == WIDTH {
            return Some(Self(Arc::new(vec![Run { first_place: place, end: weight, holder }])));
        }
        runs.push(Run { first_place: place, end, holder });
        None
    }

    pub(super) fn remove(&mut self, place: u64) {
        self.take_buckets_of(place);
        while let [Run { holder: Holder::Node(only), .. }] = &self.0[..] {
            *self = only.clone();
        }
    }

    /// Returns how many there were.
    fn take_buckets_of(&mut self, place: u64) -> u64 {
        let runs = Arc::make_mut(&mut self.0);
        let at = runs.partition_point(|run| run.first_place <= place) - 1;
        let size = runs[at].end - start(runs, at);
        let taken = match &mut runs[at].holder {
            Holder::Owner(_) => size,
            Holder::Node(node) => node.take_buckets_of(place),
        };
        runs[at..].iter_mut().for_each(|run| run.end -= taken);
        if taken == size {
            runs.remove(at);
        }
        taken
    }
}

fn start(runs: &[Run], at: usize) -> u64 {
    runs[..at].last().map_or(0, |run| run.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::prelude::*;

    #[test]
    fn agrees_with_a_flat_list_as_it_grows_and_empties() {
        let (mut rng, mut buckets, mut flat) = (SmallRng::seed_from_u64(0), Buckets::default(), Vec::new());
        for place in 1..12_000 {
            let share_of_binds = if (3000..11_000).contains(&place) { 0.3 } else { 0.9 };
            if flat.is_empty() || rng.random_bool(share_of_binds) {
                let weight = rng.random_range(1..4);
                buckets.push(place, Target(place), weight);
                flat.extend((0..weight).map(|_| place));
            } else {
                let leaver = *flat.choose(&mut rng).unwrap();
                buckets.remove(leaver);
                flat.retain(|&owner| owner != leaver);
            }
            assert_eq!(buckets.count(), flat.len() as u64);
            if place % 500 == 0 {
                let owners = (0..).map_while(|bucket| buckets.owner(bucket));
                assert!(owners.map(|owner| owner.0).eq(flat.iter().copied()));
            }
        }
    }
}
