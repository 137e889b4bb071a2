//! An `x-modulus-hash` exchange: the hash of a message's keys, modulo the number of bindings, picks one of them.

use super::buckets::Buckets;
use super::consistent_hash::hash_of_list;
use super::targets::Target;
use crate::persistent::{Pair, Table};
use std::sync::Arc;

/// RabbitMQ's order of destinations: exchanges before queues, and then by name.
type Rank = (bool, Arc<str>);

#[derive(Clone, Default)]
pub(crate) struct ModulusHash {
    /// A destination has a bucket for each of its bindings.
    buckets: Buckets<Rank>,
    ranks: Table<Pair<Rank>>,
}

impl ModulusHash {
    pub(super) fn add(&mut self, target: Target, name: &str) {
        let bindings = self.take(target).map_or(0, |(_, bindings)| bindings);
        self.give(target, (target.is_queue(), name.into()), bindings + 1);
    }

    pub(super) fn remove(&mut self, target: Target) {
        if let Some((rank, bindings @ 2..)) = self.take(target) {
            self.give(target, rank, bindings - 1);
        }
    }

    /// Removes a destination's buckets. Returns the destination's rank, and how many bindings led to the destination.
    fn take(&mut self, target: Target) -> Option<(Rank, u64)> {
        let rank = self.ranks.get(target.member_key())?.clone();
        self.ranks.put(target.member_key(), None);
        let bindings = self.buckets.remove(&rank);
        Some((rank, bindings))
    }

    fn give(&mut self, target: Target, rank: Rank, bindings: u64) {
        self.ranks.put(target.member_key(), Some(rank.clone()));
        self.buckets.insert(rank, target, bindings);
    }

    /// `keys` are the routing key and the keys in `CC` and `BCC`.
    #[inline(never)]
    pub(crate) fn find<'k>(&self, keys: impl IntoIterator<Item = &'k [u8]>) -> Option<Target> {
        self.buckets.owner(u64::from(hash_of_list(keys)).checked_rem(self.buckets.count())?)
    }
}
