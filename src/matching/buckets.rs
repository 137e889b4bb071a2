//! Which destination owns each bucket of a hashing exchange.
//!
//! Each destination, or *owner*, has a rank and holds a run of consecutive buckets. The runs lie in the order of the
//! ranks, so adding or removing an owner renumbers all later buckets. To make that cheap, the owners are the leaves of
//! a B-tree in which each node numbers its own buckets from zero. A change then copies one node on each level.

use super::targets::Target;
use std::sync::Arc;

/// The most runs in a node. A wider node is slower to copy in an edit, and a narrower one adds levels to every lookup.
const WIDTH: usize = 32;

#[derive(Clone)]
enum Holder<R> {
    Owner(Target),
    Node(Buckets<R>),
}

#[derive(Clone)]
struct Run<R> {
    /// Every owner in this run has at least this rank, and every owner in the earlier runs has a lower rank.
    least_rank: R,
    /// How many buckets the node has up to the end of this run.
    end: u64,
    holder: Holder<R>,
}

/// A node of the tree. All owners lie at the same depth below the node.
#[derive(Clone, Default)]
pub(super) struct Buckets<R>(Arc<Vec<Run<R>>>);

impl<R: Clone + Ord> Buckets<R> {
    pub(super) fn count(&self) -> u64 {
        start(&self.0, self.0.len())
    }

    pub(super) fn owner(&self, bucket: u64) -> Option<Target> {
        let at = self.0.partition_point(|run| run.end <= bucket);
        match &self.0.get(at)?.holder {
            Holder::Owner(target) => Some(*target),
            Holder::Node(node) => node.owner(bucket - start(&self.0, at)),
        }
    }

    /// Gives an owner `weight` buckets, which must be at least one. No other owner may have the same rank.
    pub(super) fn insert(&mut self, rank: R, target: Target, weight: u64) {
        if let Some(upper) = self.insert_and_split(rank, target, weight) {
            let total = self.count() + upper.count();
            self.0 = Arc::new(vec![self.clone().into_run(self.count()), upper.into_run(total)]);
        }
    }

    /// Inserts an owner below this node. If the node then has too many runs, splits it and returns the upper half.
    fn insert_and_split(&mut self, rank: R, target: Target, weight: u64) -> Option<Self> {
        let runs = Arc::make_mut(&mut self.0);
        let after = runs.partition_point(|run| run.least_rank < rank);
        let within = runs.partition_point(|run| run.least_rank <= rank).saturating_sub(1);
        if let Some(Run { least_rank, holder: Holder::Node(node), .. }) = runs.get_mut(within) {
            *least_rank = least_rank.clone().min(rank.clone());
            let upper = node.insert_and_split(rank, target, weight);
            runs[within..].iter_mut().for_each(|run| run.end += weight);
            if let Some(upper) = upper {
                let end = runs[within].end;
                runs[within].end -= upper.count();
                runs.insert(within + 1, upper.into_run(end));
            }
        } else {
            runs.insert(after, Run { least_rank: rank, end: start(runs, after), holder: Holder::Owner(target) });
            runs[after..].iter_mut().for_each(|run| run.end += weight);
        }
        (runs.len() > WIDTH).then(|| {
            let (below, mut upper) = (start(runs, WIDTH / 2), runs.split_off(WIDTH / 2));
            upper.iter_mut().for_each(|run| run.end -= below);
            Self(Arc::new(upper))
        })
    }

    fn into_run(self, end: u64) -> Run<R> {
        Run { least_rank: self.0[0].least_rank.clone(), end, holder: Holder::Node(self) }
    }

    /// Removes the owner with this rank, and returns how many buckets it had.
    pub(super) fn remove(&mut self, rank: &R) -> u64 {
        let taken = self.take_buckets_of(rank);
        while let [Run { holder: Holder::Node(only), .. }] = &self.0[..] {
            *self = only.clone();
        }
        taken
    }

    fn take_buckets_of(&mut self, rank: &R) -> u64 {
        let runs = Arc::make_mut(&mut self.0);
        let at = runs.partition_point(|run| run.least_rank <= *rank) - 1;
        let size = runs[at].end - start(runs, at);
        let taken = match &mut runs[at].holder {
            Holder::Owner(_) => size,
            Holder::Node(node) => node.take_buckets_of(rank),
        };
        runs[at..].iter_mut().for_each(|run| run.end -= taken);
        if taken == size {
            runs.remove(at);
        }
        taken
    }
}

fn start<R>(runs: &[Run<R>], at: usize) -> u64 {
    runs[..at].last().map_or(0, |run| run.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::prelude::*;

    #[test]
    fn agrees_with_a_flat_list_as_it_grows_and_empties() {
        let (mut rng, mut buckets, mut flat) = (SmallRng::seed_from_u64(0), Buckets::default(), Vec::new());
        for step in 1..12_000 {
            let share_of_binds = if (3000..11_000).contains(&step) { 0.3 } else { 0.9 };
            if flat.is_empty() || rng.random_bool(share_of_binds) {
                let (rank, weight) = (rng.random_range(0..5000), rng.random_range(1..4));
                if let Err(at) = flat.binary_search(&rank) {
                    buckets.insert(rank, Target(rank), weight);
                    flat.splice(at..at, (0..weight).map(|_| rank));
                }
            } else {
                let leaver = *flat.choose(&mut rng).unwrap();
                buckets.remove(&leaver);
                flat.retain(|&owner| owner != leaver);
            }
            assert_eq!(buckets.count(), flat.len() as u64);
            if step % 500 == 0 {
                let owners = (0..).map_while(|bucket| buckets.owner(bucket));
                assert!(owners.map(|owner| owner.0).eq(flat.iter().copied()));
            }
        }
    }
}
