//! The buckets of an `x-consistent-hash` exchange.

use super::placement;
use super::targets::Target;
use crate::persistent::{Pair, Table};
use crate::{Header, Headers, TopologyError, Value, headers};
use std::sync::Arc;

#[derive(Clone)]
enum Input {
    RoutingKey,
    Header(Arc<str>),
    /// Messages here have no AMQP properties, so the one to hash is always missing.
    Property,
}

#[derive(Clone)]
pub(super) struct ConsistentHash {
    input: Input,
    /// Each destination in bind order, with the number of buckets up to and including its own.
    owners: Arc<Vec<(Target, u64)>>,
    is_owner: Table<Pair<()>>,
    bindings_made: u32,
}

/// How many buckets a binding with this key asks for.
pub(crate) fn parse_weight(key: &str) -> Result<u32, TopologyError> {
    key.parse().ok().filter(|&weight| weight > 0).ok_or_else(|| TopologyError::BadWeight(key.into()))
}

impl ConsistentHash {
    pub(super) fn new(arguments: &Headers) -> Self {
        let input = match arguments.get("hash-header").and_then(Value::as_str) {
            Some(name) => Input::Header(name.into()),
            None if arguments.get("hash-property").is_some() => Input::Property,
            None => Input::RoutingKey,
        };
        Self { input, owners: Arc::default(), is_owner: Table::default(), bindings_made: 0 }
    }

    pub(super) fn reads_headers(&self) -> bool {
        matches!(self.input, Input::Header(_))
    }

    /// Returns the binding's place in bind order. A second binding to one destination adds no buckets.
    pub(super) fn add(&mut self, key: &str, target: Target) -> Result<u32, TopologyError> {
        let weight = parse_weight(key)?;
        if self.is_owner.get(target.member_key()).is_none() {
            self.is_owner.put(target.member_key(), Some(()));
            let end = self.buckets() + u64::from(weight);
            Arc::make_mut(&mut self.owners).push((target, end));
        }
        self.bindings_made = self.bindings_made.wrapping_add(1);
        Ok(self.bindings_made)
    }

    /// Removing any binding to a destination removes all its buckets.
    pub(super) fn remove(&mut self, target: Target) {
        let Some(at) = self.owners.iter().position(|&(owner, _)| owner == target) else { return };
        self.is_owner.put(target.member_key(), None);
        let owners = Arc::make_mut(&mut self.owners);
        let weight = owners.remove(at).1 - owners[..at].last().map_or(0, |&(_, end)| end);
        owners[at..].iter_mut().for_each(|(_, end)| *end -= weight);
    }

    fn buckets(&self) -> u64 {
        self.owners.last().map_or(0, |&(_, end)| end)
    }

    pub(super) fn find(&self, key: &[u8], headers: &[Header]) -> Option<Target> {
        if self.owners.is_empty() {
            return None;
        }
        let seed = match &self.input {
            Input::RoutingKey => placement::seed_of_bytes(key),
            Input::Header(name) => match headers::find(headers, name).filter(|_| **name != *"BCC") {
                Some(Value::Int(number)) => *number,
                Some(Value::Str(text)) => placement::seed_of_bytes(text.as_bytes()),
                Some(Value::Bytes(bytes)) => placement::seed_of_bytes(bytes),
                _ => placement::MISSING_HEADER_SEED,
            },
            Input::Property => placement::MISSING_HEADER_SEED,
        };
        let bucket = placement::bucket(seed, self.buckets());
        Some(self.owners[self.owners.partition_point(|&(_, end)| end <= bucket)].0)
    }
}
