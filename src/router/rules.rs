//! RabbitMQ's rules for names, for redeclaring, and for the identity of a binding.

use crate::hash::hash_any;
use crate::topology::{GENERATED_PREFIX, RESERVED_PREFIX};
use crate::{ExchangeOptions, Headers, QueueOptions, TopologyError};

pub(super) fn check_not_default(exchange: &str) -> Result<(), TopologyError> {
    if exchange.is_empty() { Err(TopologyError::DefaultExchange) } else { Ok(()) }
}

pub(super) fn check_not_reserved(name: &str) -> Result<(), TopologyError> {
    if name.starts_with(RESERVED_PREFIX) { Err(TopologyError::ReservedName(name.into())) } else { Ok(()) }
}

pub(super) fn generated_queue_name(serial: u32) -> String {
    format!("{GENERATED_PREFIX}{:016x}{serial:x}", hash_any(serial))
}

/// Arguments sorted by name, since their order is no part of a binding's identity.
pub(super) fn in_order(arguments: &Headers) -> Headers {
    if arguments.is_sorted_by_key(|(name, _)| name) {
        return arguments.clone();
    }
    let mut sorted = arguments.to_vec();
    sorted.sort_by(|(a, _), (b, _)| a.cmp(b));
    sorted.into_iter().collect()
}

pub(super) fn check_same_exchange(
    name: &str,
    old: &ExchangeOptions,
    new: &ExchangeOptions,
) -> Result<(), TopologyError> {
    check_same(
        name,
        [
            ("type", old.kind == new.kind && old.declared_type == new.declared_type),
            ("durable", old.durable == new.durable),
            ("auto_delete", old.auto_delete == new.auto_delete),
            ("internal", old.internal == new.internal),
            ("alternate-exchange", old.alternate == new.alternate),
        ],
    )
}

pub(super) fn check_same_queue(name: &str, old: &QueueOptions, new: &QueueOptions) -> Result<(), TopologyError> {
    check_same(name, old.first_difference(new).map(|property| (property, false)))
}

fn check_same(name: &str, properties: impl IntoIterator<Item = (&'static str, bool)>) -> Result<(), TopologyError> {
    match properties.into_iter().find(|&(_, is_same)| !is_same) {
        Some((property, _)) => Err(TopologyError::Redeclared { name: name.into(), property }),
        None => Ok(()),
    }
}
