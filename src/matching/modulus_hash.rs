//! An `x-modulus-hash` exchange: the hash of a message's keys, modulo the number of bindings, picks one of them.

use super::consistent_hash::hash_of_list;
use super::targets::Target;
use std::sync::Arc;

#[derive(Clone, Default)]
pub(crate) struct ModulusHash {
    /// The destination of each binding, in RabbitMQ's order: exchanges before queues, and then by name.
    destinations: Arc<Vec<(Target, Arc<str>)>>,
}

impl ModulusHash {
    pub(super) fn add(&mut self, target: Target, name: &str) {
        let destinations = Arc::make_mut(&mut self.destinations);
        let place =
            destinations.partition_point(|(it, its_name)| (it.is_queue(), &**its_name) < (target.is_queue(), name));
        destinations.insert(place, (target, name.into()));
    }

    pub(super) fn remove(&mut self, target: Target) {
        if let Some(place) = self.destinations.iter().position(|&(it, _)| it == target) {
            Arc::make_mut(&mut self.destinations).remove(place);
        }
    }

    /// `keys` are the routing key and those in `CC` and `BCC`.
    #[inline(never)]
    pub(crate) fn find<'k>(&self, keys: impl IntoIterator<Item = &'k [u8]>) -> Option<Target> {
        let place = (hash_of_list(keys) as usize).checked_rem(self.destinations.len())?;
        Some(self.destinations[place].0)
    }
}
