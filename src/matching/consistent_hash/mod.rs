//! An `x-consistent-hash` exchange, which sends each message to one destination.
//!
//! A binding's key is a weight, and gives the destination that many [buckets](Buckets), in the order in which the
//! bindings were made. A hash of the routing key or of a header [picks a bucket](placement), and the message goes to
//! the bucket's owner.

mod placement;

pub(super) use placement::hash_of_list;

use super::buckets::Buckets;
use crate::matching::targets::Target;
use crate::persistent::{Pair, Table};
use crate::{Header, Headers, TopologyError, Value, headers};
use std::sync::Arc;

#[derive(Clone)]
enum Input {
    RoutingKey,
    Header(Arc<str>),
    /// Messages here have no AMQP properties, so the property to hash is always missing.
    Property,
}

#[derive(Clone)]
pub(crate) struct ConsistentHash {
    input: Input,
    buckets: Buckets<u64>,
    /// Each owner's place in bind order.
    places: Table<Pair<u64>>,
    bindings_made: u64,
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
        Self { input, buckets: Buckets::default(), places: Table::default(), bindings_made: 0 }
    }

    pub(super) fn reads_headers(&self) -> bool {
        matches!(self.input, Input::Header(_))
    }

    /// Returns the binding's place in bind order. A second binding to one destination adds no buckets.
    pub(super) fn add(&mut self, key: &str, target: Target) -> Result<u64, TopologyError> {
        let weight = parse_weight(key)?;
        self.bindings_made += 1;
        if self.places.get(target.member_key()).is_none() {
            self.places.put(target.member_key(), Some(self.bindings_made));
            self.buckets.insert(self.bindings_made, target, weight.into());
        }
        Ok(self.bindings_made)
    }

    /// Removing any binding to a destination removes all its buckets.
    pub(super) fn remove(&mut self, target: Target) {
        if let Some(&place) = self.places.get(target.member_key()) {
            self.places.put(target.member_key(), None);
            self.buckets.remove(&place);
        }
    }

    pub(super) fn find(&self, key: &[u8], headers: &[Header]) -> Option<Target> {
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
        self.buckets.owner(placement::bucket(seed, self.buckets.count()))
    }
}
